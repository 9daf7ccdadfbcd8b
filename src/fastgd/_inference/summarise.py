"""From a fit and its data to a `Summary`."""

import functools
import math
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from fastgd._data import Data
from fastgd._data.selection import Selection
from fastgd._inference import absorption, estimates
from fastgd._inference.absorption import Absorbed
from fastgd._inference.coordinates import Coordinates
from fastgd._inference.design import Design, absorbed_features, contrasts
from fastgd._inference.intervals import Spread, null_vectors
from fastgd._inference.optimum import refined
from fastgd._inference.sandwich import Sandwich, count_clusters
from fastgd._inputs.coding import Coding
from fastgd._inputs.dataset import host_array
from fastgd._inputs.groups import Clusters
from fastgd._inputs.settings import check_choice
from fastgd._linalg import condition_number, norms
from fastgd._model.loss import DataLoss
from fastgd._solution import Solution
from fastgd._solvers.plan import factorise, require_factorable
from fastgd._summary import Summary
from fastgd._types import Array

_COVARIANCE_ERROR = 1e-8  # by a pessimistic bound; past it, QR takes over from Cholesky
_EXACT = 1e-8  # of y's deviation: larger residuals are noise, even if rounding made them
_LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}


class Fit(NamedTuple):
    solution: Solution
    names: list[str]  # of the table's columns
    coding: Coding


class Request(NamedTuple):
    cov_type: str | None
    has_groups: bool
    weight_type: str

    def checked(self) -> Self:
        default = "cluster" if self.has_groups else "nonrobust"
        cov_type = default if self.cov_type is None else self.cov_type
        check_choice("cov_type", cov_type, ("nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"))
        check_choice("weight_type", self.weight_type, ("precision", "frequency"))
        if cov_type == "cluster" and not self.has_groups:
            raise ValueError("cov_type='cluster' needs groups: a label for each row")
        if cov_type != "cluster" and self.has_groups:
            raise ValueError(f"cov_type={cov_type!r} would ignore groups; leave one of them out")
        return self._replace(cov_type=cov_type)


def _has_whole_weights(block: Data, start: int) -> bool:
    return not (host_array(block.weight, "sample_weight") % 1 > 0).any()


def _check(data: Data, solution: Solution, request: Request, absorbs: bool) -> None:
    if solution.positive:
        raise ValueError("summary needs positive=False: t tests do not hold under a constraint")
    if solution.alpha:
        raise ValueError("summary needs alpha=0: a penalty biases the coefficients and their tests")
    if data.n_targets > 1:
        raise ValueError("summary takes one target; fit a model to each column of y")
    if absorbs and request.cov_type in _LEVERAGE_POWERS:
        raise ValueError(
            f"{request.cov_type} needs each row's leverage, which absorb does not find. Use HC1 or "
            "groups, or absorb nothing."
        )
    counts_copies = request.weight_type == "frequency" and data.weight is not None
    if counts_copies and not data.in_blocks(_has_whole_weights, min, data.count_rows()):
        raise ValueError("weight_type='frequency' counts rows, so sample_weight must be whole")


def _n_rows(loss: DataLoss, request: Request) -> int:
    if request.weight_type == "frequency":
        return round(float(np.ldexp(loss.moments.weight, loss.exponents.weight)))
    return loss.moments.n_rows


def _check_rank(n_rows: int, rank: int) -> None:
    if n_rows <= rank:
        raise ValueError(
            f"summary needs more rows than parameters: {n_rows} rows are fitted exactly by rank "
            f"{rank}, which leaves nothing to estimate the noise from"
        )


def _design(
    data: Data, fit: Fit, request: Request, absorbed: list[int]
) -> tuple[Design, Absorbed | None]:
    solution, d = fit.solution, data.n_columns
    theta, advice = np.append(solution.intercept, solution.coef)[None], "Select fewer columns."
    if not data.categories:
        require_factorable(d, "summary", advice)
        return Design(np.arange(d), theta, fit.names, np.arange(d), []), None
    spans = fit.coding.columns_of()
    n_shown = d - len(spans) - sum(spans[j].stop - spans[j].start - 1 for j in absorbed)
    require_factorable(n_shown, "summary", "Name the large categories in absorb.")
    loss, has_constant = DataLoss(data, True, gram=False), solution.fit_intercept or bool(absorbed)
    design = contrasts(theta, fit.names, fit.coding, loss.x_mean.high, absorbed, has_constant)
    if absorbed:
        check = functools.partial(_check_rank, _n_rows(loss, request))
        return design, absorption.absorb(loss, theta, [spans[j] for j in absorbed], design, check)
    return design, None


class _Analysis:
    """The regression on the design's columns. Sizes are in its loss's units."""

    def __init__(
        self, data: Data, design: Design, absorbed: Absorbed | None, fit: Fit, request: Request
    ) -> None:
        theta, has_intercept, self.absorbed = design.theta, fit.solution.fit_intercept, absorbed
        noise: Array | float = 0.0
        if absorbed:
            data, has_intercept, noise = (
                absorbed.data,
                True,
                np.resize(absorbed.noise, absorbed.data.n_columns),
            )
            theta = np.append(0.0, theta[0, 1:] if len(design.columns) else 0.0)[None]
        elif data.categories and len(design.columns):
            data = data.select(Selection(design.columns))
        elif data.categories:  # Each has one level, and the intercept is all that there is.
            data = data.select(Selection(np.arange(1)))
            theta = np.append(theta, 0.0)[None]
        problem, factor = factorise(data, has_intercept, _COVARIANCE_ERROR, noise)
        self.problem, self.factor = problem, factor._replace(inverse=factor.inverse.explicit())
        self.L, loss = self.factor.inverse.explicit().L, problem.loss
        self.n = _n_rows(loss, request)
        self.n_copies = self.n if request.weight_type == "frequency" else None
        self.rank = self.L.shape[1] + (absorbed.rank() if absorbed else int(has_intercept))
        _check_rank(self.n, self.rank)
        whole = (absorbed.y_std, absorbed.size, absorbed.noise[-1]) if absorbed else (0, 0, 0)
        y_std, size, y_noise = np.ldexp(whole, -loss.exponents.y[0])
        self.optimum = refined(problem, self.factor, theta, self.n - self.rank, size)
        self.y_std, self.rounding = y_std or loss.y_std[0], max(self.optimum.rounding, y_noise)
        self.is_exact = math.sqrt(self.optimum.value) <= min(self.rounding, _EXACT * self.y_std)
        self.unit = math.sqrt(self.optimum.value / (self.n - self.rank))  # classical, of each γ
        self.coordinates = Coordinates.of(problem, self.L)

    def sandwich(self, cov_type: str, clusters: list[Clusters], n_clusters: int, K: int) -> Array:
        """Over unit²."""
        sandwich, n = Sandwich(self.problem, self.factor, self.optimum.coef, self.unit or 1), self.n
        if clusters:
            correction = n_clusters / (n_clusters - 1) * (n - 1) / (n - K)
            return sandwich.of_all_clusters(clusters) * correction
        C = sandwich.of_rows(_LEVERAGE_POWERS.get(cov_type, 0), self.n_copies)
        return C * (n / (n - self.rank)) if cov_type == "HC1" else C

    def goodness(self, log_weights: float) -> dict[str, float]:
        loss, value, n, rank = self.problem.loss, self.optimum.value, self.n, self.rank
        (_, y, weight_exponent), weight = loss.exponents, loss.moments.weight
        about_mean = estimates.fits_constant(self.problem, self.factor)
        is_uncentred = about_mean and not loss.fit_intercept
        total = loss.moments.squares[-1] / weight if is_uncentred else self.y_std**2
        log_rss = np.log(value * weight) + (2 * y[0] + weight_exponent) * math.log(2)
        root_rss = np.ldexp(math.sqrt(value * weight), y[0] + weight_exponent // 2)
        log_likelihood = float(log_weights - n * (log_rss + math.log(2 * math.pi / n) + 1)) / 2
        return {
            "sigma": float(root_rss / math.sqrt(n - rank)),
            "sigma_mle": float(root_rss / math.sqrt(n)),
            "log_likelihood": log_likelihood,
            "aic": 2 * rank - 2 * log_likelihood,
            "bic": math.log(n) * rank - 2 * log_likelihood,
            "r_squared": float(1 - np.divide(value, total)),
            "_about_zero": not about_mean,
        }

    def spread(self, C: Array | None, rows: Array, design: Design, coding: Coding) -> Spread:
        loss, (shift, gap, basis) = self.problem.loss, self.coordinates
        x, y, _ = loss.exponents
        return Spread(
            np.ldexp(shift, x),
            np.ldexp(gap, x),
            np.ldexp(basis, -x[:, None]),
            C,
            float(np.ldexp(self.unit, y[0])),
            loss.fit_intercept,
            rows,
            tuple(coding),
            design.columns if len(design.columns) else np.arange(1),
            np.ldexp(self.optimum.coef[0], y[0] - x),
            float(np.ldexp(loss.y_mean.high[0], y[0])),
            np.ldexp(null_vectors(self.problem, self.factor), -x[:, None]),
        )


@np.errstate(all="ignore")
def summarise(
    data: Data, fit: Fit, request: Request, absorb: object, clusters: list[Clusters]
) -> Summary:
    features = absorbed_features(absorb, fit.names, fit.coding)
    _check(data, fit.solution, request, bool(features))
    cluster_counts = count_clusters(data, clusters) if clusters else []
    if 1 in cluster_counts:
        raise ValueError("groups makes only one cluster, and clustered errors need two or more")
    design, absorbed = _design(data, fit, request, features)
    analysis = _Analysis(data, design, absorbed, fit, request)
    problem, factor, loss = analysis.problem, analysis.factor, analysis.problem.loss
    n, rank, n_threads, cov_type = analysis.n, analysis.rank, data.n_threads, str(request.cov_type)

    K, df_t = rank, min(cluster_counts) - 1 if clusters else n - rank
    if absorbed and clusters:
        spans = [fit.coding.columns_of()[j] for j in features]
        K -= absorbed.rank(absorption.nested(data, spans, clusters)) - 1
        K = max(K, analysis.L.shape[1] + 1)
    C = None if cov_type == "nonrobust" else analysis.sandwich(cov_type, clusters, df_t + 1, K)

    shows_intercept = fit.solution.fit_intercept and not absorbed
    rows = np.append(np.zeros(int(shows_intercept), int), 1 + design.order)
    is_identified = estimates.identified(problem, factor)
    is_identified[0] |= not len(design.columns)
    T = estimates.loadings(analysis.coordinates, loss.fit_intercept)[rows]
    exponents = (loss.exponents.y - np.pad(loss.exponents.x, (1, 0)))[rows]
    variances, classical = estimates.variances(T, C, n_threads), norms(T)
    is_negative = (variances < -1e-9 * classical**2) & is_identified[rows]
    if is_mended := len(clusters) == 2 and bool(is_negative.any()):
        assert C is not None
        in_units = np.ldexp(T, (exponents - exponents.max())[:, None])[is_identified[rows]]
        C = estimates.without_negative_variance(in_units, C, n_threads)
        variances = estimates.variances(T, C, n_threads)
    errors = np.where(is_identified[rows], np.sqrt(np.maximum(variances, 0)), np.nan)
    stderr, params = np.ldexp(errors * analysis.unit, exponents), analysis.optimum.theta[0, rows]
    # Rounding need not average out over the rows, as noise does.
    resolution = np.ldexp(classical * analysis.rounding, exponents)
    t_values = np.where(analysis.is_exact & (abs(params) <= resolution), np.nan, params / stderr)

    # A column of ones that the caller brought is an intercept too.
    is_tested = problem.of_columns(is_identified[1:] & (loss.x_std_about_mean > 0))
    n_tested, f_value = int(is_tested.sum()), math.nan
    if n_tested and not (clusters and n_tested > df_t):  # G scores add up to 0, so span G − 1.
        f_value = estimates.wald(problem, factor, is_tested, C, analysis.unit)
    is_full = analysis.L.shape[1] == len(design.columns) > 0
    return Summary(
        names=np.array(["intercept", *design.names], object)[rows].tolist(),
        params=params,
        stderr=stderr,
        t_values=t_values,
        p_values=2 * special.stdtr(df_t, -abs(t_values)),
        **analysis.goodness(0.0 if analysis.n_copies else data.sum_of_log_weights()),  # type: ignore[arg-type]
        rank=rank,
        condition_number=condition_number(analysis.L, n_threads) if is_full else math.inf,
        n_rows=n,
        df_resid=n - rank,
        _exact=bool(analysis.is_exact),
        cov_type=cov_type,
        f_value=f_value,
        f_p_value=float(special.fdtrc(n_tested, df_t, f_value)),
        _n_tested=n_tested,
        _cluster_counts=tuple(cluster_counts),
        _absorbed=tuple(
            zip([fit.names[j] for j in features], absorbed.level_counts.tolist(), strict=True)
        )
        if absorbed
        else (),
        _references=tuple(design.references),
        _counts_copies=analysis.n_copies is not None,
        _is_mended=is_mended,
        _spread=analysis.spread(C, rows, design, fit.coding)._asdict(),
    )
