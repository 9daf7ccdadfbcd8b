"""The lines under the summary's table: the fit as a whole, cautions, and why a cell is empty."""

import math
from collections.abc import Iterator

from fastgd._inference.report import numbers
from fastgd._inference.report.statistics import Statistics

_MOST_REFERENCES = 8  # reference levels that are named
_ENOUGH_CLUSTERS = 30  # a common rule of thumb, for cluster-robust errors to be trusted


def notes(statistics: Statistics, n_hidden: int) -> list[str]:
    """Return the lines under a table that leaves out `n_hidden` of its rows."""
    return [
        _kind_of_errors(statistics),
        *_fit(statistics),
        *_categories(statistics),
        *_cautions(statistics, n_hidden),
        *_reasons_for_blanks(statistics),
    ]


def _kind_of_errors(statistics: Statistics) -> str:
    if statistics._cluster_counts:
        counts = " and ".join(map(str, statistics._cluster_counts))
        return (
            f"standard errors: clustered, {counts} clusters, "
            f"t on {statistics._df_t} degrees of freedom"
        )
    if statistics.cov_type == "nonrobust":
        return "standard errors: nonrobust"
    return f"standard errors: {statistics.cov_type}, robust to unequal variances"


def _fit(statistics: Statistics) -> Iterator[str]:
    """Yield the sizes of the problem, its goodness of fit and its F test."""
    weights = " (weights are frequencies)" if statistics._counts_copies else ""
    yield (
        f"rows {statistics.n_rows}{weights}, rank {statistics.rank}, "
        f"condition number {statistics.condition_number:.3g}"
    )
    label = "uncentred R-squared (about zero)" if statistics._about_zero else "R-squared"
    yield (
        f"{label} {statistics.r_squared:.6g}, adjusted {statistics.adj_r_squared:.6g}, "
        f"sigma {statistics.sigma:.6g} on {statistics.df_resid} degrees of freedom"
    )
    if not math.isnan(statistics.f_value):
        yield (
            f"F({statistics._n_tested}, {statistics._df_t}) {statistics.f_value:.6g}, "
            f"p {numbers.p_value(statistics.f_p_value)}"
        )
    yield (
        f"log-likelihood {statistics.log_likelihood:.8g}, "
        f"AIC {statistics.aic:.8g}, BIC {statistics.bic:.8g}"
    )


def _categories(statistics: Statistics) -> Iterator[str]:
    """Yield the reference levels, the absorbed categories and the count of singletons."""
    if statistics._references:
        named = ", ".join(statistics._references[:_MOST_REFERENCES])
        more = ", ..." if len(statistics._references) > _MOST_REFERENCES else ""
        yield f"levels are shown against {named}{more}"
    if statistics._absorbed:
        absorbed = (f"{name} ({count} levels)" for name, count in statistics._absorbed)
        yield f"absorbed: {', '.join(absorbed)}"
    if statistics.n_singletons:
        yield f"singletons dropped: {statistics.n_singletons}, each alone in an absorbed level"


def _cautions(statistics: Statistics, n_hidden: int) -> Iterator[str]:
    """Yield what a reader should know before trusting the numbers that are shown."""
    if n_hidden:
        yield f"{n_hidden} rows are left out here; to_frame() has them all"
    if len(statistics._absorbed) > 2 and not statistics._rank_is_exact:
        yield "the rank of so many absorbed levels is an upper bound: it may be high, never low"
    fewest = min(statistics._cluster_counts, default=_ENOUGH_CLUSTERS)
    if fewest < _ENOUGH_CLUSTERS:
        yield (
            f"too few clusters to trust: with only {fewest}, errors and p-values tend to be "
            f"too small; {_ENOUGH_CLUSTERS} or more are usually asked for"
        )
    if statistics._is_mended:
        yield "a two-way variance was negative, so negative eigenvalues were raised to zero"


def _reasons_for_blanks(statistics: Statistics) -> Iterator[str]:
    """Yield the cause of each kind of number that is missing."""
    if statistics._confined:
        unit = "cluster" if statistics._cluster_counts else "row"
        yield f"no std err: the estimate rests on one {unit}, whose noise the fit absorbs"
        yield f"  as when a column, or its reference level, is in one {unit} only"
    if statistics._without_variance:
        is_two_way = len(statistics._cluster_counts) == 2
        fault = "negative or only rounding" if is_two_way else "only rounding"
        yield f"no std err: the estimate of its variance is {fault}"
    if statistics._n_tested and math.isnan(statistics.f_value) and not statistics._exact:
        yield "no F test: too few clusters, or rows, bear on some of what it would test"
    if statistics._is_unidentified().any():
        yield "not identified: other values fit equally well, as columns are dependent"
        if statistics._absorbed:
            culprit = "columns that do not vary within the absorbed levels"
        else:
            culprit = "column that is constant, or a combination of others"
        yield f"  to mend it, make dummies with drop_first=True, and drop any {culprit}"
    if statistics._exact:
        yield "exact fit: the residuals are only rounding, so there is no noise to test by"
