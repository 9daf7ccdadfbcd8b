"""Choosing alpha by cross-validation. `search.py` is the way in."""
