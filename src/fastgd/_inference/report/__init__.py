"""The numbers that a `Summary` holds, and how they are shown.

`statistics.py` lists the numbers. `table.py` lays them out as text or as HTML, and `notes.py`
writes the lines under that table. Nothing here reads X.
"""
