"""The scikit-learn estimator."""

import dataclasses
import operator
import os
import threading
import warnings
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from fastgd._data import Data, wrap, wrap_labelled
from fastgd._inputs.column_names import are_positions, check_labels, check_names
from fastgd._inputs.columns import Header
from fastgd._inputs.settings import Settings, check_flag, check_n_threads, uses_textbook
from fastgd._kernels.fastgd_driver import plain_predict
from fastgd._model.score import r_squared
from fastgd._solution import Solution
from fastgd._solve import first_theta, solve_data
from fastgd._stream import Backlog, absorb, solve_stream
from fastgd._summary import Summary, summarise
from fastgd._types import Array, ArrayLike

_SOLVED = frozenset(
    {"coef_", "intercept_", "solver_", "n_iter_", "converged_", "loss_curve_", "path_"}
    | {"_fitted_alpha", "_fitted_rate", "_fitted_intercept"}
)
_SETTINGS = operator.attrgetter(*(field.name for field in dataclasses.fields(Settings)))


class _Locks:
    """A lock for each estimator that is in use, kept out of its state, which is pickled."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._guard = threading.Lock()
        self._by_id: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def of(self, model: object) -> Any:
        with self._guard:
            return self._by_id.setdefault(id(model), threading.Lock())


_locks = _Locks()
if hasattr(os, "register_at_fork"):  # The threads that held them do not exist in the child.
    os.register_at_fork(after_in_child=_locks.forget)


def _are_feature_names(header: Header) -> bool:
    return bool(header.names) and all(isinstance(name, str) for name in header.names)


def _can_stream(model: "GDRegressor") -> bool:
    if uses_textbook(model.solver, model.learning_rate):
        raise AttributeError(
            "partial_fit is not available with the textbook solver, whose every step needs all "
            "the rows. Use solver='auto' with learning_rate='auto'."
        )
    if "coef_" in (state := vars(model)) and not state.keys() & {"_stream", "_backlog"}:
        raise AttributeError(
            "partial_fit is not available after fit, which keeps no record of its rows, so they "
            "would be forgotten. Start from a clone, and pass every chunk to partial_fit."
        )
    return True


class GDRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Linear least squares. `alpha` is the ridge penalty; the textbook's α is `learning_rate`.

    Minimises J = ½ Σ wᵢ (intercept + xᵢ·coef − yᵢ)² + ½ alpha ‖coef‖², a sum and not a mean.

    Parameters
    ----------
    alpha : float, default=0.0
        As in scikit-learn's `Ridge`. The intercept is never penalised.
    fit_intercept : bool, default=True
    solver : {"auto", "gd"}, default="auto"
        "auto" reaches the optimum of any data, in any units. "gd" is the textbook update
        θ ← θ − learning_rate · ∇J(θ), on the columns as given.
    learning_rate : float or "auto", default="auto"
        A number selects "gd". With "gd", "auto" is 1 / λmax, which is sure to converge.
    max_iter : int, default=10_000
    tol : float or "auto", default="auto"
        Bounds max |Δcoef · std| over the larger of max |coef · std| and y's std, where std is a
        column's standard deviation. "auto" is 1e-12, or 1e-6 for float32 X or for "gd".
        With "gd", 0 takes exactly `max_iter` steps.
    warm_start : bool, default=False
        Start `fit` from the last fit's coefficients.
    store_path : bool, default=False
        Keep θ after each step in `path_`.
    n_threads : int, optional
        By default, every core that the process may use.
    verbose : bool, default=False
        Say which method is chosen and why, and show a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (d,), or (k, d) when y is (n, k)
    intercept_ : numpy.float64 or ndarray of shape (k,)
    solver_ : {"cholesky", "qr", "cg", "gd"}
        The method that gave the answer.
    n_iter_ : int
    converged_ : bool
    loss_curve_ : ndarray of shape (n_iter_ + 1,)
        J at the start and after each step.
    path_ : ndarray of shape (n_iter_ + 1, p) or (n_iter_ + 1, k, p)
        θ likewise, intercept first when there is one. Only with `store_path`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (d,)
        Only when X is a data frame whose column names are strings.
    """

    coef_: Array
    intercept_: Any
    solver_: str | None
    n_iter_: int
    converged_: bool
    loss_curve_: Array
    path_: Array
    n_features_in_: int
    feature_names_in_: Array

    def __init__(
        self,
        *,
        alpha: float = 0.0,
        fit_intercept: bool = True,
        solver: Literal["auto", "gd"] = "auto",
        learning_rate: float | Literal["auto"] = "auto",
        max_iter: int = 10_000,
        tol: float | Literal["auto"] = "auto",
        warm_start: bool = False,
        store_path: bool = False,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.store_path = store_path
        self.n_threads = n_threads
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        state = vars(self)
        return "coef_" in state or ("_backlog" in state and state["_backlog"][0].n_rows > 0)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Version 0.1 did not record the method.
        super().__setstate__({"solver_": None} | state if "coef_" in state else state)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name == "partial_fit":  # available_if puts a stock message in place of the reason.
                _can_stream(self)
            if name in _SOLVED and name in (state := self._state()):
                return state[name]
            return super().__getattribute__(name)

    def __dir__(self) -> Iterable[str]:
        self._state()
        return list(super().__dir__())

    def __getstate__(self) -> dict[str, Any]:
        return dict(super(GDRegressor, self._copy(self._state())).__getstate__())

    def _copy(self, state: dict[str, Any]) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = state.copy()
        return twin

    def _state(self) -> dict[str, Any]:
        """The attributes, once any stream has been solved. That waits until they are asked for.

        Another thread's chunk replaces them whole, and never changes them.
        """
        if "_backlog" not in (state := self.__dict__):
            return state
        draft = self._copy(state)
        backlog, settings = draft.__dict__.pop("_backlog")
        draft._stream = backlog.settled()
        if backlog.n_rows:
            draft._record(solve_stream(draft._stream, settings))
        # Whatever has been assigned since the last chunk stands.
        solved = vars(draft) | {name: state[name] for name in _SOLVED if name in state}
        if (lock := _locks.of(self)).acquire(blocking=False):
            if vars(self) is state:
                self.__dict__ = solved
            lock.release()
        return solved

    def _settings(self) -> Settings:
        check_flag("warm_start", self.warm_start)
        return Settings(*_SETTINGS(self))

    def _column_names(self) -> Any:
        return vars(self).get("feature_names_in_", vars(self).get("_column_labels"))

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
        if data.n_columns != self.n_features_in_:
            raise ValueError(
                f"X has {data.n_columns} features, but {name} is expecting "
                f"{self.n_features_in_} features as input."
            )
        if data.target_shape:
            check_labels(data.headers.y, vars(self).get("_target_labels"))

    def _draft(self, data: Data, reset: bool) -> Self:
        """A copy to fit, so that an error or Ctrl-C leaves this estimator as it was."""
        draft, (X, y, _) = self._copy(self.__dict__), data.headers
        if reset:
            draft._forget({"feature_names_in_", "_column_labels", "_target_labels"})
            draft.n_features_in_ = data.n_columns
            if _are_feature_names(X):
                draft.feature_names_in_ = np.array(X.names_as_text, object)
        else:
            draft._check_columns(data)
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
        if solution.path is not None:
            self.path_ = solution.path.copy()
        # Settings can change after a fit; summary and the plots need those of the fit.
        self._fitted_alpha, self._fitted_rate = solution.alpha, solution.learning_rate
        self._fitted_intercept = solution.fit_intercept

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
        )

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to X of shape (n, d) and y of shape (n,) or (n, k), forgetting any earlier fit.

        X may be an array of any real dtype, a memory map, a sparse matrix, a data frame, or a
        Dask or CUDA array. A weight of k counts as k copies of the row.
        """
        settings = self._settings()
        data = wrap_labelled(X, y, sample_weight, self.n_threads)
        warm = self.warm_start and self.__sklearn_is_fitted__()
        if warm and self.coef_.shape != (*data.target_shape, data.n_columns):
            raise ValueError(
                f"warm_start needs X and y of the last fit's widths: coef_ has shape "
                f"{self.coef_.shape}, not {(*data.target_shape, data.n_columns)}"
            )
        draft = self._draft(data, reset=not warm)
        draft._forget({"_stream", "_backlog", "path_"})
        start = (self.coef_, self.intercept_ * self.fit_intercept) if warm else (None, None)
        draft._record(solve_data(data, settings, first_theta(data, settings, *start)))
        self.__dict__ = draft.__dict__
        return self

    @available_if(_can_stream)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add a chunk of rows. The model then equals `fit` on all the chunks so far.

        Threads may call it at once: they take turns.
        """
        settings = self._settings()
        data = wrap_labelled(X, y, sample_weight, self.n_threads)
        with _locks.of(self):
            state = vars(self)
            backlog = state["_backlog"][0] if "_backlog" in state else None
            backlog = Backlog.of(state["_stream"]) if "_stream" in state else backlog
            draft = self._draft(data, reset=backlog is None)
            draft._forget({"_stream", *_SOLVED})
            draft._backlog = absorb(backlog, data), settings
            self.__dict__ = draft.__dict__
        return self

    def _fitted_data(self, X: ArrayLike, *labels: ArrayLike) -> tuple[Data, Array, Array]:
        """X, with y and the weights if given, checked against the fit; its intercepts; its coef."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        check_n_threads(self.n_threads)
        y, weight = labels or (None, None)
        data = (wrap_labelled if labels else wrap)(X, y, weight, self.n_threads)
        self._check_columns(data)
        state = self._state()
        coef = np.atleast_2d(np.asarray(state["coef_"], float))
        if labels and data.n_targets != len(coef):
            raise ValueError(f"y has {data.n_targets} targets, but the model has {len(coef)}")
        return data, np.full(len(coef), state["intercept_"], float), coef

    def predict(self, X: ArrayLike) -> Array:
        """intercept_ + X @ coef_.T in float64: lazy for Dask's X, and on the GPU for CUDA's."""
        state, n_threads = vars(self), self.n_threads
        if n_threads is not None:
            check_n_threads(n_threads)
        if "feature_names_in_" not in state:  # An array would then be warned of.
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

    def summary(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Summary:
        """Standard errors, tests and the likelihood, given the data that the model was fitted on.

        Here weights are precisions, as in statsmodels' WLS; rows of weight 0 are dropped.
        """
        data, intercept, coef = self._fitted_data(X, y, sample_weight)
        theta = np.column_stack([intercept, coef])
        names = self._column_names()
        if "feature_names_in_" not in vars(self) and (names is None or are_positions(names)):
            names = [f"x{j}" for j in range(data.n_columns)]
        return summarise(data, theta, list(names), self._fitted_alpha, self._fitted_intercept)
