"""From a fit and its data to a `Summary`.

`summarise` checks the request, estimates the model (`model.py`), estimates its covariance
(`covariance/`), and gathers what follows from the two. Only the checks look at how θ was fitted.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from fastgd._data import Block, StoredRows
from fastgd._inference.covariance.base import CovarianceEstimate
from fastgd._inference.covariance.classical import classical
from fastgd._inference.covariance.clustered import cluster_robust
from fastgd._inference.covariance.clusters import count_clusters
from fastgd._inference.covariance.heteroskedastic import LEVERAGE_POWERS, heteroskedasticity_robust
from fastgd._inference.design import absorbed_features
from fastgd._inference.goodness_of_fit import goodness_of_fit
from fastgd._inference.intervals import Spread
from fastgd._inference.model import Model, Specification, estimate
from fastgd._inference.significance import f_test, t_tests
from fastgd._inference.singletons import without_singletons
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.dataset import host_array
from fastgd._inputs.groups import Clusters
from fastgd._inputs.settings import check_choice
from fastgd._solution import Solution
from fastgd._summary import Summary


class Fit(NamedTuple):
    """A solved problem, and how the user's table was read for it."""

    solution: Solution
    names: list[str]  # of that table's columns
    coding: Coding  # which of them are categories, and their levels


class Request(NamedTuple):
    """The options of `summary` that can be checked before any data is read."""

    cov_type: str
    frequency_weights: bool  # Each weight counts copies of its row, and is not a precision.

    @classmethod
    def of(cls, cov_type: str | None, has_groups: bool, weight_type: str) -> Self:
        """Check the options as the user gave them, and fill in the default covariance."""
        if cov_type is None:
            cov_type = "cluster" if has_groups else "nonrobust"
        check_choice("cov_type", cov_type, ("nonrobust", *LEVERAGE_POWERS, "cluster"))
        check_choice("weight_type", weight_type, ("precision", "frequency"))
        if cov_type == "cluster" and not has_groups:
            raise ValueError("cov_type='cluster' needs groups: a label for each row")
        if cov_type != "cluster" and has_groups:
            raise ValueError(f"cov_type={cov_type!r} would ignore groups; leave one of them out")
        return cls(cov_type, weight_type == "frequency")


def _has_whole_weights(block: Block, start: int) -> bool:
    return not (host_array(block.weight, "sample_weight") % 1 > 0).any()


def _check(data: StoredRows, solution: Solution, request: Request, absorbs: bool) -> None:
    """Raise ValueError if the statistics would not hold for this fit, or cannot be had."""
    if solution.positive:
        raise ValueError("summary needs positive=False: t tests do not hold under a constraint")
    if solution.alpha:
        raise ValueError("summary needs alpha=0: a penalty biases the coefficients and their tests")
    if data.n_targets > 1:
        raise ValueError("summary takes one target; fit a model to each column of y")
    if absorbs and LEVERAGE_POWERS.get(request.cov_type):
        raise ValueError(
            f"{request.cov_type} needs each row's leverage, which absorb does not find. Use HC1 or "
            "groups, or absorb nothing."
        )
    has_frequencies = request.frequency_weights and data.weight is not None
    if has_frequencies and not data.in_blocks(_has_whole_weights, min, data.count_rows()):
        raise ValueError("weight_type='frequency' counts rows, so sample_weight must be whole")


def _covariance_estimator(
    cov_type: str, clusterings: list[Clusters], data: StoredRows, n_singletons: int
) -> Callable[[Model], CovarianceEstimate]:
    """Return the function that estimates this kind of covariance, if the rows allow it."""
    if cov_type == "nonrobust":
        return classical
    if cov_type in LEVERAGE_POWERS:
        return functools.partial(heteroskedasticity_robust, cov_type=cov_type)
    counts = count_clusters(data, clusterings)
    if 1 in counts:
        after = f" once {n_singletons} singletons are dropped" if n_singletons else ""
        raise ValueError(
            f"groups makes only one cluster{after}, and clustered errors need two or more"
        )
    return functools.partial(cluster_robust, clusterings=clusterings, counts=counts)


def _absorbed_levels(model: Model) -> tuple[tuple[str, int], ...]:
    """Return each absorbed category's name, with the number of its levels that have rows."""
    if not model.absorbed:
        return ()
    names = [model.specification.names[j] for j in model.specification.absorbed_features]
    return tuple(zip(names, model.absorbed.levels.counts.tolist(), strict=True))


@np.errstate(all="ignore")
def summary_of(model: Model, errors: CovarianceEstimate, n_singletons: int) -> Summary:
    """Gather the statistics of a model, under one estimate of its covariance."""
    regression = model.regression
    tests = t_tests(regression, errors)
    wald = f_test(regression, errors, tests)
    return Summary(
        names=model.row_names,
        params=tests.params,
        stderr=tests.stderr,
        t_values=tests.t_values,
        p_values=tests.p_values,
        cov_type=errors.cov_type,
        f_value=wald.value,
        f_p_value=wald.p_value,
        rank=regression.rank,
        n_rows=regression.n_rows,
        df_resid=regression.df_resid,
        n_singletons=n_singletons,
        **goodness_of_fit(model)._asdict(),
        _about_zero=not (regression.loss.fit_intercept or regression.has_implicit_constant),
        _exact=regression.is_exact,
        _n_tested=wald.n_tested,
        _cluster_counts=errors.cluster_counts,
        _absorbed=_absorbed_levels(model),
        _references=tuple(model.design.references),
        _counts_copies=regression.frequency_weights,
        _rank_is_exact=model.absorbed is None or model.absorbed.rank.is_exact,
        _confined=tuple(np.flatnonzero(tests.is_confined).tolist()),
        _without_variance=tuple(np.flatnonzero(tests.lacks_variance).tolist()),
        _spread=Spread.of(model, errors.covariance)._asdict(),
    )


@np.errstate(all="ignore")  # What the data cannot estimate comes out as NaN, by design.
def summarise(
    data: StoredRows, fit: Fit, request: Request, absorb: object, clusters: list[Clusters]
) -> Summary:
    """Return the statistics of an unpenalised fit, given the data that it was fitted on.

    `absorb` names the categories that are fixed effects, as the user gave them. `clusters` holds
    one or two clusterings of the rows if the covariance is cluster-robust, and is otherwise empty.
    """
    solution = fit.solution
    features = absorbed_features(absorb, fit.names, fit.coding)
    _check(data, solution, request, absorbs=bool(features))
    specification = Specification(
        fit.names, fit.coding, solution.fit_intercept, features, request.frequency_weights
    )
    data, n_singletons = without_singletons(
        data, specification.absorbed_spans, frequency_weights=request.frequency_weights
    )
    estimate_covariance = _covariance_estimator(request.cov_type, clusters, data, n_singletons)

    theta = np.append(solution.intercept, solution.coef)[None]
    model = estimate(data, specification, theta)
    return summary_of(model, estimate_covariance(model), n_singletons)
