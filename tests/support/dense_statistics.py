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
    df_t: int  # the degrees of freedom of the t tests
    is_doubtful: np.ndarray | bool = False  # Beside absorbed levels, such an error may be NaN.


def _is_not_singleton(table, absorb):
    """Mark the rows that are left once those alone in a level are dropped, again and again."""
    is_kept = np.ones(len(table), bool)
    while True:
        is_alone = np.zeros(len(table), bool)
        for name in absorb:
            codes = table[name].cat.codes
            is_alone |= is_kept & (np.bincount(codes, is_kept)[codes] == 1)
        if not is_alone.any():
            return is_kept
        is_kept &= ~is_alone


def _shown_columns(shown, rows):
    """Return the table's columns in these rows, and for each its reference level's, or itself."""
    columns, references = [], []
    for name in shown:
        block = dummies(shown[[name]])[rows]
        first = block.any(axis=0).argmax()
        reference = block[:, first]
        if shown[name].dtype == "category":
            block = np.delete(block, first, axis=1)
        columns += list(block.T)
        references += [reference] * block.shape[1]
    return columns, references


def _group_sums(values, *labels):
    return pd.DataFrame(values).groupby(list(labels)).sum().to_numpy()


def _clustered_variances(scores, clusterings):
    """Return the diagonal of Cameron, Gelbach and Miller's covariance, with no correction."""

    def meat(*labels):
        return (_group_sums(scores, *labels) ** 2).sum(axis=0)

    one_way = sum(map(meat, clusterings))
    return one_way - meat(*clusterings) if len(clusterings) == 2 else one_way


def _rank_of_nested(fixed_effects, clusterings):
    """Return the rank of a constant beside the categories whose levels each lie in one cluster."""
    nested = []
    for name in fixed_effects:
        codes = fixed_effects[name].cat.codes
        pairs = (set(zip(codes, clusters, strict=True)) for clusters in clusterings)
        if len(set(codes)) in map(len, pairs):
            nested.append(name)
    return np.linalg.matrix_rank(dummies(fixed_effects[nested])) if nested else 1


def _is_in_one_cluster(column, clusterings):
    return any(len(set(clusters[column != 0])) <= 1 for clusters in clusterings)


def _unseen_shares(influence, basis, clusterings):
    """Return the share of each classical variance that lies where a cluster has a leverage of 1."""
    shares = np.zeros(len(influence))
    for clusters in clusterings:
        for rows in pd.Series(clusters).groupby(clusters).indices.values():
            vectors, singular, _ = np.linalg.svd(basis[rows], full_matrices=False)
            shares += ((influence[:, rows] @ vectors[:, singular > 1 - 1e-10]) ** 2).sum(axis=1)
    return shares / (influence**2).sum(axis=1)


def statistics(table, y, weight, absorb, cov_type, clusterings):
    """Return the statistics of a model with an intercept, or None if `summary` must refuse it.

    `cov_type` is "nonrobust", "HC1" or "cluster". Each category that is not in `absorb` is shown
    against its first level that has any rows.
    """
    has_weight = weight > 0
    table = table[has_weight].reset_index(drop=True)
    rows = _is_not_singleton(table, absorb)
    n = rows.sum()
    y, sqrt_weight = y[has_weight][rows], np.sqrt(weight[has_weight][rows])
    clusterings = [clusters[has_weight][rows] for clusters in clusterings]
    n_clusters = min((len(set(clusters)) for clusters in clusterings), default=n)

    columns, references = _shown_columns(table.drop(columns=absorb), rows)
    intercept = [] if absorb else [np.ones(n)]
    fixed_effects = table.loc[rows, absorb]
    levels = [dummies(fixed_effects)] if absorb else []
    design = sqrt_weight[:, None] * np.column_stack([*intercept, *columns, *levels])
    target = sqrt_weight * y
    n_shown = len(intercept) + len(columns)

    basis = linalg.orth(design, 1e-11)
    rank = basis.shape[1]
    if n <= rank or n_clusters < 2:
        return None
    influence = np.linalg.pinv(design, 1e-11)[:n_shown]  # It takes the target to the parameters.
    is_identified = np.linalg.norm(linalg.null_space(design, 1e-11)[:n_shown], axis=1) < 1e-9
    params = np.where(is_identified, influence @ target, np.nan)
    residuals = target - basis @ (target @ basis)
    classical = (influence**2).sum(axis=1) * (residuals @ residuals) / (n - rank)
    if cov_type == "nonrobust":
        stderr = np.where(is_identified, classical**0.5, np.nan)
        return Statistics(params, stderr, rank, n, n - rank)

    scores = (influence * residuals).T
    if clusterings:
        df_t = n_clusters - 1
        K = rank - (_rank_of_nested(fixed_effects, clusterings) - 1)
        correction = n_clusters / df_t * (n - 1) / (n - K)
        variances = correction * _clustered_variances(scores, clusterings)
    else:
        df_t = n - rank
        variances = (scores**2).sum(axis=0) * n / df_t

    # Take away the errors that the docs say cannot be had.
    each_row = [np.arange(n)]
    units = clusterings or each_row
    is_confined = [False] * len(intercept) + [
        _is_in_one_cluster(column, units) or _is_in_one_cluster(reference, units)
        for column, reference in zip(columns, references, strict=True)
    ]
    with np.errstate(invalid="ignore"):
        is_known = is_identified & ~np.array(is_confined) & (variances > 1e-12 * classical)
        is_known &= _unseen_shares(influence, basis, each_row) < 0.501
        is_doubtful = _unseen_shares(influence, basis, units) > 1e-8
    if not absorb:
        is_known &= ~is_doubtful
    stderr = np.sqrt(np.where(is_known, variances, np.nan))
    return Statistics(params, stderr, rank, n, df_t, is_doubtful)
