"""What `summary` should give, by the textbook formulas on dense dummies."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from panels import dummies
from scipy import linalg


class Statistics(NamedTuple):
    params: np.ndarray
    stderr: np.ndarray  # NaN where the docs say that it is
    rank: int
    n_rows: int
    df_t: int
    is_doubtful: np.ndarray | bool = False  # Beside absorbed levels, such an error may be NaN.


def without_singletons(table, absorb, rows):
    """The mask of rows, less those that are alone in a level, again and again."""
    while True:
        counts = [np.bincount(c := table[name].cat.codes, rows)[c] for name in absorb]
        if not (alone := rows & np.any(np.equal(counts, 1), axis=0)).any():
            return rows
        rows = rows & ~alone


def _sums(values, *labels):
    return pd.DataFrame(values).groupby(list(labels)).sum().to_numpy()


def _is_in_one_cluster(column, ways):
    return any(len(set(way[column != 0])) <= 1 for way in ways)


def _unseen_shares(influence, basis, ways):
    """The share of each classical variance that lies where a cluster has a leverage of 1."""
    shares = np.zeros(len(influence))
    for way in ways:
        for rows in pd.Series(way).groupby(way).indices.values():
            vectors, singular, _ = np.linalg.svd(basis[rows], full_matrices=False)
            shares += ((influence[:, rows] @ vectors[:, singular > 1 - 1e-10]) ** 2).sum(axis=1)
    return shares / (influence**2).sum(axis=1)


def statistics(table, y, weight, absorb, cov_type, ways):
    """For a table with an intercept, each of whose shown categories is set against its first."""
    table = table[rows := weight > 0].reset_index(drop=True)
    y, weight, ways = y[rows], weight[rows], [way[rows] for way in ways]
    rows = without_singletons(table, absorb, np.ones(len(y), bool))
    shown, n = table.drop(columns=absorb), rows.sum()
    blocks = [dummies(shown[[name]])[rows] for name in shown]
    references = [block[:, block.any(axis=0).argmax()] for block in blocks]
    blocks = [
        np.delete(block, block.any(axis=0).argmax(), axis=1)
        if shown[name].dtype == "category"
        else block
        for name, block in zip(shown, blocks, strict=True)
    ]
    root, ways = np.sqrt(weight[rows])[:, None], [way[rows] for way in ways]
    columns = np.hstack([np.ones((n, int(not absorb))), *blocks])
    levels = dummies(table.loc[rows, absorb]) if absorb else np.empty((n, 0))

    design, target = root * np.c_[columns, levels], root[:, 0] * y[rows]
    inverse, basis = np.linalg.pinv(design, 1e-11), linalg.orth(design, 1e-11)
    influence, rank = inverse[: columns.shape[1]], basis.shape[1]
    is_identified = (
        np.linalg.norm(linalg.null_space(design, 1e-11)[: len(influence)], axis=1) < 1e-9
    )
    params = np.where(is_identified, influence @ target, np.nan)
    residuals, df_t = target - basis @ (target @ basis), n - rank
    if df_t <= 0 or (ways and min(len(set(way)) for way in ways) < 2):
        return None
    classical = (influence**2).sum(axis=1) * (residuals @ residuals) / df_t
    if cov_type == "nonrobust":
        return Statistics(params, np.where(is_identified, classical**0.5, np.nan), rank, n, df_t)

    scores = (influence * residuals).T
    variances = (scores**2).sum(axis=0) * n / df_t
    if ways:
        terms = [(_sums(scores, *part) ** 2).sum(axis=0) for part in [*zip(ways), ways]]
        variances = terms[0] if len(ways) == 1 else terms[0] + terms[1] - terms[2]
        nested = [
            name
            for name in absorb
            if any(
                len(_sums(y[rows], c := table[name].cat.codes[rows].to_numpy(), way)) == len(set(c))
                for way in ways
            )
        ]
        of_nested = np.linalg.matrix_rank(dummies(table.loc[rows, nested])) if nested else 1
        df_t, K = min(len(set(way)) for way in ways) - 1, rank - (of_nested - 1)
        variances = variances * (df_t + 1) / df_t * (n - 1) / (n - K)
    units = ways or [np.arange(n)]
    is_confined = [False] * (not absorb) + [
        _is_in_one_cluster(column, units) or _is_in_one_cluster(reference, units)
        for block, reference in zip(blocks, references, strict=True)
        for column in block.T
    ]
    with np.errstate(invalid="ignore"):
        is_known = is_identified & ~np.array(is_confined) & (variances > 1e-12 * classical)
        is_doubtful = _unseen_shares(influence, basis, units) > 1e-8
        is_known &= _unseen_shares(influence, basis, [np.arange(n)]) < 0.501
    is_known &= ~is_doubtful | bool(absorb)
    stderr = np.sqrt(np.where(is_known, variances, np.nan))
    return Statistics(params, stderr, rank, n, df_t, is_doubtful)
