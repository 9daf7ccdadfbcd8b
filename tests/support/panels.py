"""Tables with categories, in the shapes that trouble a solver; and the same as dense dummies.

Each shape returns the codes of its categories, for `n` rows and about `size` levels in the largest.
"""

import numpy as np
import pandas as pd
from sklearn.preprocessing import OneHotEncoder


def _crossed(rng, n, size):
    """Three categories are drawn independently, with many, fewer and five levels."""
    return [rng.integers(count, size=n) for count in (size, size // 3, 5)]


def _nested(rng, n, size):
    """The levels of the second category lie within the first's, and those within the third's."""
    a = rng.integers(size, size=n)
    return [a // 4, a, a // 20]


def _islands(rng, n, size):
    """The graph of the two categories has many small connected components."""
    island = rng.integers(size // 8, size=n)
    return [island * 8 + rng.integers(8, size=n), island * 3 + rng.integers(3, size=n)]


def _chain(rng, n, size):
    """The graph of the two categories is one long path, which is the worst conditioned."""
    link = np.arange(n) % (2 * size - 1)
    return [rng.permutation(size)[link // 2], rng.permutation(size + 1)[(link + 1) // 2]]


def _singletons(rng, n, size):
    """Each of three categories has a few large levels, and many with one row."""
    is_alone = rng.random((3, n)) < size / n / 3
    return list(np.where(is_alone, 9 + np.arange(n), rng.integers(9, size=(3, n))))


def _cohorts(rng, n, size):
    """Age, period and cohort have a linear trend in common, which no graph shows."""
    age, period = rng.integers(size // 4, size=(2, n))
    return [age, period, period - age]


def _saturated(rng, n, size):
    """The first category has a level for almost every row."""
    return [np.arange(n) % (n - 3), rng.integers(size // 3, size=n)]


def _scattered(rng, n, size):
    """Three categories have about three rows a level, and so have null vectors to peel."""
    return list(rng.integers(n // 3, size=(3, n)))


SHAPES = {
    make.__name__[1:]: make
    for make in (_crossed, _nested, _islands, _chain, _singletons, _cohorts, _saturated, _scattered)
}


def panel(shape="crossed", n=600, size=60, seed=0):
    """Return a table and y. The categories c0, c1, ... lie between the numbers x0 and x1."""
    rng = np.random.default_rng(seed)
    codes = SHAPES[shape](rng, n, size)
    effects = sum(rng.standard_normal(np.ptp(c) + 1)[c - c.min()] for c in codes)
    x0, x1 = rng.standard_normal(n) + effects / 2, 50 + 10 * rng.standard_normal(n)
    categories = {f"c{i}": pd.Categorical(c) for i, c in enumerate(codes)}
    y = x0 - x1 / 20 + effects + rng.standard_normal(n) * (1 + abs(x0) / 2)
    return pd.DataFrame({"x0": x0, **categories, "x1": x1}), y


def dummies(frame, drop=None, weight=None):
    """Return the table as a dense matrix, with a dummy column for each level.

    `drop` is `OneHotEncoder`'s. A level whose rows all have a `weight` of 0 gets no column.
    """

    def columns(name):
        if frame[name].dtype != "category":
            return frame[[name]].to_numpy(float)
        found = OneHotEncoder(drop=drop, sparse_output=False).fit_transform(frame[[name]])
        return found if weight is None else found[:, weight @ found > 0]

    return np.hstack([columns(name) for name in frame])


def partitioned(frame, n_partitions=3):
    """Return the table as a Dask data frame."""
    import dask.dataframe as dd

    return dd.from_pandas(frame, npartitions=n_partitions)
