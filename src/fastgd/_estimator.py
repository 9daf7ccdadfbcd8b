"""The scikit-learn estimator."""

import dataclasses
import operator
import os
import threading
import weakref
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from fastgd._data import Data, wrap_labelled
from fastgd._inference.summarise import Fit, Request, summarise
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.groups import read_clusters
from fastgd._inputs.settings import Settings, check_flag, uses_textbook
from fastgd._regressor import LinearModel
from fastgd._solution import Solution
from fastgd._solve import first_theta, solve_data
from fastgd._stream import Backlog, add_chunk, solve_stream
from fastgd._summary import Summary
from fastgd._types import Array, ArrayLike

_SOLVED = frozenset(
    {"coef_", "intercept_", "solver_", "n_iter_", "converged_", "loss_curve_", "path_"}
    | {"_fitted_alpha", "_fitted_rate", "_fitted_intercept", "_fitted_penalty"}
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


def _can_stream(model: GDRegressor) -> bool:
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


class GDRegressor(LinearModel):
    """Linear least squares. `alpha` scales the penalty; the textbook's α is `learning_rate`.

    It minimises

        J = ½ Σ wᵢ (intercept + xᵢ·coef − yᵢ)²
            + alpha · (l1_ratio · Σ |sⱼ coefⱼ| + ½ (1 − l1_ratio) · Σ (sⱼ coefⱼ)²).

    J is a sum, not a mean. So `Ridge(a)` is `GDRegressor(alpha=a)`, but `Lasso(a)` is
    `GDRegressor(alpha=a * n, l1_ratio=1)`, with n the number of rows, or their total weight.

    Parameters
    ----------
    alpha : float, default=0.0
        The intercept is never penalised.
    l1_ratio : float, default=0.0
        0 is ridge, 1 is the lasso, and between them is the elastic net.
    positive : bool, default=False
        Keep `coef_` at zero or more. The intercept stays free.
    standardize : bool, default=False
        Take sⱼ as the column's weighted standard deviation, not 1, so that units do not sway the
        penalty. `coef_` stays in the caller's units.
    fit_intercept : bool, default=True
    handle_unknown : {"error", "ignore"}, default="error"
        Whether a level that the fit never saw is refused, or adds nothing to a prediction.
    solver : {"auto", "gd"}, default="auto"
        "auto" picks a method for the data, whatever its units. "gd" is the textbook update
        θ ← θ − learning_rate · ∇J(θ), on the columns as given, and then any proximal step.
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
        A category column has an entry for each level that has weight, in order of value.
    coef_names_ : list of str
    intercept_ : numpy.float64 or ndarray of shape (k,)
    solver_ : {"cholesky", "qr", "cg", "cd", "gd"}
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

    path_: Array

    def __init__(
        self,
        *,
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        positive: bool = False,
        standardize: bool = False,
        fit_intercept: bool = True,
        handle_unknown: Literal["error", "ignore"] = "error",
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
        self.l1_ratio = l1_ratio
        self.positive = positive
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.handle_unknown = handle_unknown
        self.solver = solver
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.store_path = store_path
        self.n_threads = n_threads
        self.verbose = verbose

    def __sklearn_is_fitted__(self) -> bool:
        state = vars(self)
        return "coef_" in state or ("_backlog" in state and state["_backlog"][0].n_rows > 0)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Version 0.1 had only a ridge penalty, and did not record the method.
        if "coef_" in state:
            state = {"solver_": None, "_fitted_penalty": (0.0, False, False)} | state
        added = {"l1_ratio": 0.0, "positive": False, "standardize": False}
        super().__setstate__(added | state)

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

    def _record(self, solution: Solution) -> None:
        super()._record(solution)
        if solution.path is not None:
            self.path_ = solution.path.copy()

    def _warm_coef(self, data: Data) -> Array:
        """A level starts from its own last coefficient, or from zero if it is new."""
        coef, last, now = self.coef_, self._coding(), data.coding or Coding()
        if last.categories.keys() != now.categories.keys():
            raise ValueError("warm_start needs the last fit's category columns, and no others")
        if last.categories and last.width == now.width:
            padding = [(0, 0)] * (coef.ndim - 1) + [(0, 1)]
            coef = np.pad(coef, padding)[..., now.places_in(last)]
        if coef.shape != (*data.target_shape, data.n_columns):
            raise ValueError(
                f"warm_start needs X and y of the last fit's widths: coef_ has shape "
                f"{coef.shape}, not {(*data.target_shape, data.n_columns)}"
            )
        return coef

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to X of shape (n, d) and y of shape (n,) or (n, k), forgetting any earlier fit.

        X may be an array of any real dtype, a memory map, a sparse matrix, a data frame, or a
        Dask or CUDA array. A weight of k counts as k copies of the row.
        """
        settings = self._settings()
        data = wrap_labelled(X, y, sample_weight, self.n_threads, Coding())
        warm = self.warm_start and self.__sklearn_is_fitted__()
        start = (
            (self._warm_coef(data), self.intercept_ * self.fit_intercept) if warm else (None, None)
        )
        draft = self._draft(data, reset=not warm)
        draft._forget({"_stream", "_backlog", "path_"})
        draft._record(solve_data(data, settings, first_theta(data, settings, *start)))
        self.__dict__ = draft.__dict__
        return self

    @available_if(_can_stream)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add a chunk of rows. The model then equals `fit` on all the chunks so far.

        A chunk may bring new levels. Threads may call it at once: they take turns.
        """
        settings = self._settings()
        with _locks.of(self):
            state = vars(self)
            backlog = state["_backlog"][0] if "_backlog" in state else None
            backlog = Backlog.of(state["_stream"]) if "_stream" in state else backlog
            coding = Coding() if backlog is None else self._coding("add")
            data = wrap_labelled(X, y, sample_weight, self.n_threads, coding)
            if backlog is None and data.has_levels_but_no_weight():
                return self
            draft = self._draft(data, reset=backlog is None)
            draft._forget({"_stream", *_SOLVED})
            draft._backlog = add_chunk(backlog, coding, data), settings
            self.__dict__ = draft.__dict__
        return self

    def summary(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        cov_type: Literal["nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"] | None = None,
        groups: ArrayLike | None = None,
        absorb: Hashable | Iterable[Hashable] = (),
        weight_type: Literal["precision", "frequency"] = "precision",
    ) -> Summary:
        """Standard errors, tests and the likelihood, given the data that the model was fitted on.

        A category shows each level against its first, in its declared order if it has one.
        Rows of weight 0 are dropped.

        Parameters
        ----------
        cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"}, optional
            By default "cluster" if there are `groups`, and else "nonrobust".
        groups : a label of any type for each row, or two columns of them, optional
            The corrections are fixest's: the factor G / (G − 1) · (n − 1) / (n − K), and t on
            G − 1 degrees of freedom. G is the smaller count of clusters, and K is the rank, less
            the absorbed levels that are nested in the clusters.
        absorb : names of category columns
            They stay in the model but get no rows, nor does the intercept. Rows that are alone in
            one of their levels are dropped, until none is left.
        weight_type : {"precision", "frequency"}, default="precision"
            Precisions are as in statsmodels' WLS. Frequencies count copies of a row.
        """
        request = Request.of(cov_type, groups is not None, weight_type)
        model = self._copy(self._state())
        data = model._fitted_data(X, y, sample_weight, handle_unknown="error")[0]
        fit = Fit(model._solution(), model._feature_names(), model._coding())
        given = {"X": X, "y": y, "sample_weight": sample_weight}
        clusters = [] if groups is None else read_clusters(groups, data.count_rows(), **given)
        return summarise(data, fit, request, absorb, clusters)
