"""The backends: one implementation of `Data` for each way in which X can be stored.

Start at `local.py`, which picks among them, and then read `dense.py`. There are two families.

Data that is one matrix in this process derives from `Rows`:

    rows.py         the algorithms that only need to slice rows: moments, R factor, leave-one-out
    native.py       the part shared by the three backends that the compiled kernels read in place
    dense.py        NumPy arrays and memory maps
    sparse.py       SciPy's sparse matrices
    coded.py        tables with categories, stored as codes; `cell_factor.py` is their R factor
    cuda/           arrays on a GPU

Data that is a sequence of such matrices derives from `Partitioned`:

    partitioned.py  asks every block of rows, and merges the answers
    dense.py        large arrays that must be converted a block at a time
    dask.py         Dask arrays and data frames, with `dask_blocks.py` and `dask_tasks.py`

This file imports nothing, so that SciPy, Dask and CuPy are loaded only for data that needs them.
"""
