"""The methods, written once for every kind of data. Only `plan.py` chooses among them."""
