"""What is estimated: the model behind a summary, whichever covariance it is then given.

`estimate` needs only the rows, a `Specification` and the fitted coefficients. It chooses the
columns of X that get a row in the summary's table, takes out any absorbed categories, and sets up
the regression on what is left.

Absorbing rests on the Frisch-Waugh-Lovell theorem. See Frisch and Waugh (1933), "Partial Time
Regressions as Compared with Individual Trends", and Lovell (1963), "Seasonal Adjustment of Economic
Time Series and Multiple Regression Analysis".
"""

import functools
from typing import NamedTuple

import numpy as np

from fastgd._data import StoredRows
from fastgd._data.selection import Selection
from fastgd._inference.absorption import Absorbed, absorb
from fastgd._inference.design import Design, all_columns, contrasts
from fastgd._inference.regression import Regression, check_rank, count_observations
from fastgd._inputs.categories.coding import Coding
from fastgd._model.loss import DataLoss
from fastgd._solvers.planning.factors import require_factorable
from fastgd._types import Array


class Specification(NamedTuple):
    """The form of a model. A *feature* is a column as the user gave it: numbers, or a category."""

    names: list[str]  # of the features
    coding: Coding  # which features are categories, and their levels
    has_intercept: bool
    absorbed_features: list[int]  # the positions of the categories that are fixed effects
    frequency_weights: bool  # Each weight counts copies of its row, and is not a precision.

    @property
    def absorbed_spans(self) -> list[slice]:
        """For each absorbed category, the columns of X that are its levels' dummies."""
        spans = self.coding.columns_of()
        return [spans[j] for j in self.absorbed_features]


class Model(NamedTuple):
    """An estimated model, which is all that an estimator of its covariance needs."""

    specification: Specification
    data: StoredRows  # all the columns of X as they were given, and y
    design: Design  # those that the table shows
    absorbed: Absorbed | None  # those, and y, with the fixed effects taken out
    columns: Array  # the columns of X in the regression: the design's, or else one placeholder
    regression: Regression

    @property
    def row_names(self) -> list[str]:
        """The name of each of the table's rows."""
        names = ["intercept", *self.design.names]
        return [names[entry] for entry in self.regression.entries]


def _design(
    data: StoredRows, specification: Specification, theta: Array
) -> tuple[Design, Absorbed | None]:
    """Choose the columns that the table shows, and take any fixed effects out of them and of y."""
    names, coding = specification.names, specification.coding
    if not coding.categories:
        require_factorable(
            data.n_columns, "summary", "Select fewer columns, or bootstrap with fit."
        )
        return all_columns(theta, names), None

    # Each category loses its reference level, and an absorbed one all its other levels too.
    spans = specification.absorbed_spans
    n_hidden = len(coding.categories) + sum(span.stop - span.start - 1 for span in spans)
    require_factorable(data.n_columns - n_hidden, "summary", "Name the large categories in absorb.")

    loss = DataLoss(data, True, gram=False)
    has_constant = specification.has_intercept or bool(spans)
    features = specification.absorbed_features
    design = contrasts(theta, names, coding, loss.x_mean.high, features, has_constant)
    if not spans:
        return design, None
    n_rows = count_observations(loss, specification.frequency_weights)
    return design, absorb(loss, theta, spans, design, functools.partial(check_rank, n_rows))


def estimate(data: StoredRows, specification: Specification, theta: Array) -> Model:
    """Set up the model whose least-squares optimum is θ, or raise ValueError if θ is not that.

    θ = [intercept, coef] has shape (1, 1 + d), with a coefficient for every level of a category.
    The data must have no singletons left in the absorbed categories: see `singletons.py`.
    """
    design, absorbed = _design(data, specification, theta)
    columns, shown_theta = design.columns, design.theta.copy()
    if not len(columns):
        # The solvers need a column, and one that does not vary changes nothing. If any category is
        # absorbed, demeaning supplies zeros. If not, every feature is a category of one level.
        columns = np.arange(1)
        shown_theta = np.pad(shown_theta, ((0, 0), (0, 1)))

    entries = 1 + design.order
    shown: StoredRows | Absorbed
    if absorbed:
        # The fixed effects span the constant. Its coefficient is zero once they are taken out.
        shown = absorbed
        shown_theta[0, 0] = 0
    else:
        shown = data.select(Selection(columns)) if data.categories else data
        if specification.has_intercept:
            entries = np.append(0, entries)

    regression = Regression(
        shown,
        shown_theta,
        entries,
        has_intercept=specification.has_intercept or absorbed is not None,
        frequency_weights=specification.frequency_weights,
    )
    return Model(specification, data, design, absorbed, columns, regression)
