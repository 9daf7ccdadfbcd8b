"""Read data frames and series: from pandas, polars, Arrow, Dask and whatever else Narwhals wraps.

Start at `tables.py`, which opens a table in memory and has `numeric_columns.py` convert it. Only
these two import Narwhals. `partitions.py` reads the blocks of a Dask collection.

The other files guard against a silent mismatch: `column_names.py` between a table and an earlier
fit, and `row_labels.py` and `shuffles.py` between the rows of X, y and the weights.
"""
