"""What the estimators share: scikit-learn's conventions for a fitted linear model."""

import functools
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils.validation import check_is_fitted

from fastgd._data import Data, wrap, wrap_labelled
from fastgd._inputs.categories.coding import Categories, Coding
from fastgd._inputs.columns import Header
from fastgd._inputs.frames.column_names import are_positions, check_labels, check_names, check_width
from fastgd._inputs.settings import check_choice, check_n_threads
from fastgd._kernels.fastgd_driver import plain_predict
from fastgd._model.score import r_squared
from fastgd._solution import Solution
from fastgd._types import Array, ArrayLike


def _are_feature_names(header: Header) -> bool:
    return bool(header.names) and all(isinstance(name, str) for name in header.names)


class LinearModel(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    l1_ratio: float
    n_threads: int | None
    handle_unknown: str
    coef_: Array
    intercept_: Any
    solver_: str | None
    n_iter_: int
    converged_: bool
    loss_curve_: Array
    n_features_in_: int
    feature_names_in_: Array
    _categories: Categories

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"handle_unknown": "error"} | state)  # Older pickles lack it.

    @property
    def penalty(self) -> str | None:
        """The kind of penalty, in scikit-learn's words: "l1", "l2", "elasticnet" or None.

        That is how `SelectFromModel` knows a lasso, and so keeps every column that it uses.
        """
        if not getattr(self, "alpha", True):  # A search has no such setting, and has a penalty.
            return None
        return "l1" if self.l1_ratio == 1 else "elasticnet" if self.l1_ratio else "l2"

    def _state(self) -> dict[str, Any]:
        return self.__dict__

    def _copy(self, state: dict[str, Any]) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = state.copy()
        return twin

    def _column_names(self) -> Any:
        return vars(self).get("feature_names_in_", vars(self).get("_column_labels"))

    def _feature_names(self) -> list[str]:
        """To show."""
        names = self._column_names()
        if "feature_names_in_" not in vars(self) and (names is None or are_positions(names)):
            return [f"x{j}" for j in range(self.n_features_in_)]
        return list(names)

    @functools.cached_property
    def coef_names_(self) -> list[str]:
        """The name of each entry of `coef_`. A category's are as in "city[Oslo]"."""
        check_is_fitted(self)
        return self._coding().coef_names(self._feature_names())

    def _coding(self, handle_unknown: str | None = None) -> Coding:
        if not (categories := vars(self).get("_categories", {})):
            return Coding({}, self.n_features_in_, self._column_names())
        check_choice("handle_unknown", self.handle_unknown, ("error", "ignore"))
        handling = handle_unknown or self.handle_unknown
        return Coding(categories, self.n_features_in_, self._column_names(), handling)

    def _check_columns(self, data: Data) -> None:
        """Compare the columns of X and y with the fit's, without reading any row."""
        X, name = data.headers.X, type(self).__name__
        given, fitted = _are_feature_names(X), "feature_names_in_" in vars(self)
        if given and fitted:
            check_names(X, self.feature_names_in_.tolist())
        else:
            names = self._column_names()
            check_labels(X, names)
            if (given or fitted) and (names is None or X.names_as_text != names.tolist()):
                warnings.warn(
                    f"X has feature names, but {name} was fitted without feature names"
                    if given
                    else f"X does not have valid feature names, but {name} was fitted with "
                    "feature names",
                    stacklevel=4,
                )
        check_width(data.n_features, self.n_features_in_, name)
        if data.target_shape:
            check_labels(data.headers.y, vars(self).get("_target_labels"))

    def _draft(self, data: Data, reset: bool) -> Self:
        """A copy to fit, so that an error or Ctrl-C leaves this estimator as it was."""
        draft, (X, y, _) = self._copy(self.__dict__), data.headers
        if reset:
            draft._forget({"feature_names_in_", "_column_labels", "_target_labels", "_categories"})
            draft.n_features_in_ = data.n_features
            if _are_feature_names(X):
                draft.feature_names_in_ = np.array(X.names_as_text, object)
        else:
            draft._check_columns(data)
        draft._forget({"coef_names_"})
        if data.coding is not None:
            draft._categories = data.coding.categories
        # Names that come only with a later chunk bind the chunks after it.
        if X.names and draft._column_names() is None:
            draft._column_labels = np.array(X.names_as_text, object)
        if y.names and data.target_shape:
            draft.__dict__.setdefault("_target_labels", np.array(y.names_as_text, object))
        return draft

    def _forget(self, names: set[str]) -> None:
        for name in names & vars(self).keys():
            del self.__dict__[name]

    def _record(self, solution: Solution) -> None:
        self.coef_, self.intercept_ = solution.coef, solution.intercept
        self.n_iter_, self.converged_ = solution.n_iter, solution.converged
        self.loss_curve_, self.solver_ = solution.loss_curve.copy(), solution.solver
        # Settings can change after a fit; summary and the plots need those of the fit.
        self._fitted_alpha, self._fitted_rate = solution.alpha, solution.learning_rate
        self._fitted_intercept = solution.fit_intercept
        self._fitted_penalty = solution.l1_ratio, solution.positive, solution.standardize

    def _solution(self) -> Solution:
        check_is_fitted(self)
        return Solution(
            self.coef_,
            self.intercept_,
            float(self.loss_curve_[-1]),
            self.n_iter_,
            self.converged_,
            self.loss_curve_,
            self._state().get("path_"),
            self._fitted_alpha,
            self._fitted_intercept,
            self._fitted_rate,
            self.solver_,
            *self._fitted_penalty,
            tuple(self._coding()),
        )

    def _fitted_data(
        self, X: ArrayLike, *labels: ArrayLike, handle_unknown: str | None = None
    ) -> tuple[Data, Array, Array]:
        """X, with y and the weights if given, checked against the fit; its intercepts; its coef."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        check_n_threads(self.n_threads)
        # One state for the levels and coef_, since another thread's chunk may bring more of both.
        (y, weight), state = labels or (None, None), self._state()
        coding = self._copy(state)._coding(handle_unknown)
        data = (wrap_labelled if labels else wrap)(X, y, weight, self.n_threads, coding)
        self._check_columns(data)
        coef = np.atleast_2d(np.asarray(state["coef_"], float))
        if labels and data.n_targets != len(coef):
            raise ValueError(f"y has {data.n_targets} targets, but the model has {len(coef)}")
        return data, np.full(len(coef), state["intercept_"], float), coef

    def predict(self, X: ArrayLike) -> Array:
        """intercept_ + X @ coef_.T in float64: lazy for Dask's X, and on the GPU for CUDA's."""
        state, n_threads = vars(self), self.n_threads
        if n_threads is not None:
            check_n_threads(n_threads)
        # An array would be warned of after a fit with names, and holds levels after one with those.
        if "feature_names_in_" not in state and "_categories" not in state:
            plain = plain_predict(X, state.get("coef_"), state.get("intercept_"), n_threads)
            if plain is not None:
                return plain
        data, intercept, coef = self._fitted_data(X)
        predictions: Array = data.predict(coef, intercept, np.shape(self.coef_)[:-1])
        return predictions

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R², averaged over targets, as `sklearn.metrics.r2_score` defines it."""
        scores, n_rows = r_squared(*self._fitted_data(X, y, sample_weight))
        if n_rows < 2:
            warnings.warn("R² needs two samples or more.", UndefinedMetricWarning, stacklevel=2)
            return float("nan")
        return float(scores.mean())
