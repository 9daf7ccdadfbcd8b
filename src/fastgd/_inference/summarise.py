"""From a fit and its data to a `Summary`."""

import functools
import math
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from fastgd._data import Data
from fastgd._data.selection import Selection
from fastgd._inference import absorption
from fastgd._inference.absorption import Absorbed
from fastgd._inference.analysis import (
    LEVERAGE_POWERS,
    Analysis,
    check_rank,
    count_rows,
    identified_beside_levels,
)
from fastgd._inference.clusters import count_clusters, nested
from fastgd._inference.confined_columns import confined_columns
from fastgd._inference.design import Design, absorbed_features, contrasts
from fastgd._inference.singletons import without_singletons
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.dataset import host_array
from fastgd._inputs.groups import Clusters
from fastgd._inputs.settings import check_choice
from fastgd._linalg import condition_number
from fastgd._model.loss import DataLoss
from fastgd._solution import Solution
from fastgd._solvers.planning.factors import require_factorable
from fastgd._summary import Summary
from fastgd._types import Array

_MOST_LEFT_OUT = 4  # clusters of each way, since each costs about as much as a summary


class Fit(NamedTuple):
    solution: Solution
    names: list[str]  # of the table's columns
    coding: Coding


class Request(NamedTuple):
    cov_type: str
    counts_copies: bool  # with its weights

    @classmethod
    def of(cls, cov_type: str | None, has_groups: bool, weight_type: str) -> Self:
        cov_type = ("cluster" if has_groups else "nonrobust") if cov_type is None else cov_type
        check_choice("cov_type", cov_type, ("nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"))
        check_choice("weight_type", weight_type, ("precision", "frequency"))
        if cov_type == "cluster" and not has_groups:
            raise ValueError("cov_type='cluster' needs groups: a label for each row")
        if cov_type != "cluster" and has_groups:
            raise ValueError(f"cov_type={cov_type!r} would ignore groups; leave one of them out")
        return cls(cov_type, weight_type == "frequency")


def _has_whole_weights(block: Data, start: int) -> bool:
    return not (host_array(block.weight, "sample_weight") % 1 > 0).any()


def _check(data: Data, solution: Solution, request: Request, absorbs: bool) -> None:
    if solution.positive:
        raise ValueError("summary needs positive=False: t tests do not hold under a constraint")
    if solution.alpha:
        raise ValueError("summary needs alpha=0: a penalty biases the coefficients and their tests")
    if data.n_targets > 1:
        raise ValueError("summary takes one target; fit a model to each column of y")
    if absorbs and request.cov_type in LEVERAGE_POWERS:
        raise ValueError(
            f"{request.cov_type} needs each row's leverage, which absorb does not find. Use HC1 or "
            "groups, or absorb nothing."
        )
    counts_copies = request.counts_copies and data.weight is not None
    if counts_copies and not data.in_blocks(_has_whole_weights, min, data.count_rows()):
        raise ValueError("weight_type='frequency' counts rows, so sample_weight must be whole")


def _design(
    data: Data, fit: Fit, request: Request, features: list[int]
) -> tuple[Design, Absorbed | None]:
    """With those features absorbed."""
    solution, d, spans = fit.solution, data.n_columns, fit.coding.columns_of()
    theta, hidden = np.append(solution.intercept, solution.coef)[None], [spans[j] for j in features]
    if not spans:
        require_factorable(d, "summary", "Select fewer columns, or bootstrap with fit.")
        columns = np.arange(d)
        return Design(columns, theta, fit.names, columns, [], columns), None
    n_shown = d - len(spans) - sum(span.stop - span.start - 1 for span in hidden)
    require_factorable(n_shown, "summary", "Name the large categories in absorb.")
    loss, has_constant = DataLoss(data, True, gram=False), solution.fit_intercept or bool(hidden)
    design = contrasts(theta, fit.names, fit.coding, loss.x_mean.high, features, has_constant)
    check = functools.partial(check_rank, count_rows(loss, request.counts_copies))
    return design, absorption.absorb(loss, theta, hidden, design, check) if hidden else None


def _analysis(
    data: Data, design: Design, absorbed: Absorbed | None, fit: Fit, request: Request
) -> tuple[Analysis, Array]:
    """And the columns of X that it has. With none to show, it has one that does not vary."""
    columns, theta, has_intercept = design.columns, design.theta.copy(), fit.solution.fit_intercept
    rows = np.append(np.zeros(int(has_intercept and not absorbed), int), 1 + design.order)
    if not len(columns):
        columns, theta = np.arange(1), np.pad(theta, ((0, 0), (0, 1)))
    if absorbed:
        data, theta[0, 0], has_intercept = absorbed.data, 0, True
    elif data.categories:
        data = data.select(Selection(columns))
    analysis = Analysis(
        data,
        theta,
        rows,
        has_intercept=has_intercept,
        counts_copies=request.counts_copies,
        absorbed=absorbed,
    )
    analysis.is_identified[0] |= not len(design.columns)
    return analysis, columns


def _confined_rows(
    data: Data, design: Design, rows: Array, request: Request, clusters: list[Clusters]
) -> Array:
    """Mark the table's rows whose column, or whose reference level, is confined."""
    if request.cov_type == "nonrobust":
        return np.zeros(len(rows), bool)
    both = np.array([design.columns, design.reference_columns])
    found = confined_columns(data, np.unique(both), clusters, counts_copies=request.counts_copies)
    return np.asarray(np.append(False, np.isin(both, found).any(axis=0))[rows])


def _needs_one_cluster(
    data: Data, design: Design, spans: list[slice], analysis: Analysis, way: Clusters, known: Array
) -> Array:
    """Mark the table's rows that are not identified without a cluster that dominates them.

    `spans` are the absorbed categories, and `known` marks the rows that are already confined.
    """
    marked, theta = known.copy(), np.zeros((1, 1 + data.n_columns))
    for code in analysis.dominant_clusters(way, known)[:_MOST_LEFT_OUT]:
        rest = data.select(Selection(counted=(np.flatnonzero(way.codes != code),)))
        loss = DataLoss(rest, True, gram=False)
        absorbed = absorption.absorb(loss, theta, spans, design, check_rank=lambda rank: None)
        marked |= ~identified_beside_levels(absorbed)[analysis.rows]
    return marked


@np.errstate(all="ignore")
def summarise(
    data: Data, fit: Fit, request: Request, absorb: object, clusters: list[Clusters]
) -> Summary:
    features = absorbed_features(absorb, fit.names, fit.coding)
    _check(data, fit.solution, request, bool(features))
    spans, n_singletons = [fit.coding.columns_of()[j] for j in features], 0
    if spans:
        data, n_singletons = without_singletons(data, spans, counts_copies=request.counts_copies)
    cluster_counts = count_clusters(data, clusters) if clusters else []
    if 1 in cluster_counts:
        after = f" once {n_singletons} singletons are dropped" if n_singletons else ""
        raise ValueError(
            f"groups makes only one cluster{after}, and clustered errors need two or more"
        )
    design, absorbed = _design(data, fit, request, features)
    analysis, columns = _analysis(data, design, absorbed, fit, request)

    is_confined = _confined_rows(data, design, analysis.rows, request, clusters)
    df_t, n_slopes = analysis.n - analysis.rank, analysis.L.shape[1]
    if clusters:
        df_t, K = min(cluster_counts) - 1, analysis.rank
        if absorbed:
            is_nested = nested(data, spans, clusters)
            of_nested = absorbed.rank if is_nested.all() else absorbed.levels.rank(is_nested)
            K = max(K - (of_nested.value - 1), n_slopes + 1)
            # Levels that lie within clusters leave a confined column confined.
            for way in [] if is_nested.all() and len(clusters) == 1 else clusters:
                is_confined = _needs_one_cluster(data, design, spans, analysis, way, is_confined)
        analysis.make_clustered(clusters, df_t + 1, K)
    elif request.cov_type != "nonrobust":
        analysis.make_robust(request.cov_type)
    tests = analysis.tests(is_confined)
    # The scores of G clusters add up to zero, and so span only G − 1 directions.
    f_value, n_tested = analysis.wald(tests, most_tested=df_t if clusters else math.inf)

    is_full, counts = n_slopes == len(columns), absorbed.levels.counts.tolist() if absorbed else []
    return Summary(
        names=np.array(["intercept", *design.names], object)[analysis.rows].tolist(),
        params=tests.params,
        stderr=tests.stderr,
        t_values=tests.t_values,
        p_values=2 * special.stdtr(df_t, -abs(tests.t_values)),
        condition_number=condition_number(analysis.L, data.n_threads) if is_full else math.inf,
        cov_type=request.cov_type,
        f_value=f_value,
        f_p_value=float(special.fdtrc(n_tested, df_t, f_value)),
        **analysis.fit_statistics(0.0 if request.counts_copies else data.sum_of_log_weights()),
        n_singletons=n_singletons,
        _n_tested=n_tested,
        _cluster_counts=tuple(cluster_counts),
        _absorbed=tuple((fit.names[j], count) for j, count in zip(features, counts, strict=True)),
        _references=tuple(design.references),
        _counts_copies=request.counts_copies,
        _rank_is_exact=absorbed is None or absorbed.rank.is_exact,
        _confined=tuple(np.flatnonzero(tests.is_confined).tolist()),
        _without_variance=tuple(np.flatnonzero(tests.lacks_variance).tolist()),
        _spread=analysis.spread(columns, fit.coding)._asdict(),
    )
