"""Read and check what users pass in: arrays, tables, group labels and settings.

Start at `dataset.py`, which turns X, y and the weights into a `Dataset` for the layers above. It
reads each argument with `reading.py`, or with `gpu.py` if X is on a GPU. `frames/` handles data
frames, and `categories/` their categorical columns. `settings.py` checks the hyperparameters, and
`groups.py` the labels for cross-validation and clustered errors.

Shapes and dtypes are checked here. A search for NaN would cost a reading of X, so it is left to the
first pass. No optional library is imported unless the caller has passed one of its objects.
"""
