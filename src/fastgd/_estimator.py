"""`GDRegressor`, the scikit-learn estimator.

`fit` solves at once. `partial_fit` only stores its chunk, since a solve for each of many small
chunks would dominate the time. An estimator that is fed by chunks is in one of two states:

- It has `_backlog`, a pair of the `Backlog` of its rows and the `Settings` at the last chunk. It
  then has no `coef_` or other results.
- It has `_stream`, in which all those rows are merged, and the results.

Reading any result goes through `__getattr__` to `_state`, which turns the first into the second.
"""

import dataclasses
import operator
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from fastgd._data import Data, wrap_labelled
from fastgd._inference.summarise import Fit, Request, summarise
from fastgd._inputs.categories.coding import Coding
from fastgd._inputs.groups import read_clusters
from fastgd._inputs.settings import Settings, check_flag, uses_textbook
from fastgd._locks import lock_of
from fastgd._regressor import LinearModel
from fastgd._solution import Solution
from fastgd._solve import first_theta, solve_data
from fastgd._stream import Backlog, add_chunk, solve_stream
from fastgd._summary import Summary
from fastgd._types import Array, ArrayLike

# The attributes that solving sets. `partial_fit` deletes them, and the next use computes them.
_SOLVED = frozenset(
    {"coef_", "intercept_", "solver_", "n_iter_", "converged_", "loss_curve_", "path_"}
    | {"_fitted_alpha", "_fitted_rate", "_fitted_intercept", "_fitted_penalty"}
)
# This returns an estimator's hyperparameters in the order that `Settings` takes them.
_get_settings = operator.attrgetter(*(field.name for field in dataclasses.fields(Settings)))


def _can_stream(model: GDRegressor) -> bool:
    """Return True if the model offers `partial_fit`, or raise AttributeError to say why not."""
    if uses_textbook(model.solver, model.learning_rate):
        raise AttributeError(
            "partial_fit is not available with the textbook solver, whose every step needs all "
            "the rows. Use solver='auto' with learning_rate='auto'."
        )
    state = vars(model)
    if "coef_" in state and "_stream" not in state and "_backlog" not in state:
        raise AttributeError(
            "partial_fit is not available after fit, which keeps no record of its rows, so they "
            "would be forgotten. Start from a clone, and pass every chunk to partial_fit."
        )
    return True


class GDRegressor(LinearModel):
    """Linear least squares, with an optional ridge, lasso or elastic-net penalty.

    `alpha` scales the penalty. The step size that textbooks call α is `learning_rate`. For n rows,
    d columns and k targets, the fit minimises for each target

        J = ½ Σ wᵢ (intercept + xᵢ·coef − yᵢ)²
            + alpha · (l1_ratio · Σ |sⱼ coefⱼ| + ½ (1 − l1_ratio) · Σ (sⱼ coefⱼ)²).

    Here wᵢ is a row's weight, and sⱼ is 1 unless `standardize` is set.
    J is a sum, not a mean. So `Ridge(a)` is `GDRegressor(alpha=a)`, but `Lasso(a)` is
    `GDRegressor(alpha=a * n, l1_ratio=1)`, with n the number of rows, or their total weight.

    Parameters
    ----------
    alpha : float, default=0.0
        The strength of the penalty. The intercept is never penalised.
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
        "auto" picks a method for the data, whatever its units. "gd" is textbook gradient descent:
        θ ← θ − learning_rate · ∇J(θ), on the columns as given, and then any proximal step.
    learning_rate : float or "auto", default="auto"
        A number selects "gd". With "gd", "auto" is 1 / λmax, which is sure to converge. λmax is the
        largest eigenvalue of J's Hessian.
    max_iter : int, default=10_000
    tol : float or "auto", default="auto"
        The relative error allowed: max |Δcoef · std| divided by the larger of max |coef · std| and
        y's std. Δcoef is the distance from the optimum, and std a column's standard deviation.
        "auto" is 1e-12, or 1e-6 for float32 X or for "gd".
        With "gd", 0 takes exactly `max_iter` steps.
    warm_start : bool, default=False
        Start `fit` from the last fit's coefficients.
    store_path : bool, default=False
        Keep the intercept and coefficients θ after each step in `path_`.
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
        The method that gave the answer: a Cholesky or a QR factor, conjugate gradients, coordinate
        descent with an active set, or gradient descent.
    n_iter_ : int
    converged_ : bool
    loss_curve_ : ndarray of shape (n_iter_ + 1,)
        J at the start and after each step.
    path_ : ndarray of shape (n_iter_ + 1, p) or (n_iter_ + 1, k, p)
        The p entries of θ at the start and after each step, with the intercept first if there is
        one. It exists only with `store_path`.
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
        if "coef_" in state:
            return True
        return "_backlog" in state and state["_backlog"][0].n_rows > 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Version 0.1 had only a ridge penalty, and did not record the method.
        if "coef_" in state:
            state = {"solver_": None, "_fitted_penalty": (0.0, False, False)} | state
        added = {"l1_ratio": 0.0, "positive": False, "standardize": False}
        super().__setstate__(added | state)

    if not TYPE_CHECKING:  # A type checker that saw this would accept any attribute.

        def __getattr__(self, name: str) -> Any:
            if name == "partial_fit":  # available_if puts a stock message in place of the reason.
                _can_stream(self)
            if name in _SOLVED:
                state = self._state()
                if name in state:
                    return state[name]
            return super().__getattribute__(name)

    def __dir__(self) -> Iterable[str]:
        self._state()
        return list(super().__dir__())

    def __getstate__(self) -> dict[str, Any]:
        # Waiting chunks are merged first, so that a pickle never holds the user's rows.
        solved = self._copy(self._state())
        return dict(super(GDRegressor, solved).__getstate__())

    def _state(self) -> dict[str, Any]:
        """Return the attributes by name, after solving for any new chunks.

        The result is a consistent snapshot: another thread's chunk replaces the whole dict, and
        never changes it.
        """
        state = self.__dict__
        if "_backlog" not in state:
            return state
        draft = self._copy(state)
        backlog, settings = draft.__dict__.pop("_backlog")
        draft._stream = backlog.settled()
        if backlog.n_rows:
            draft._record(solve_stream(draft._stream, settings))
        # A value that the user has assigned since the last chunk, such as coef_, is kept.
        solved = vars(draft) | {name: state[name] for name in _SOLVED if name in state}
        # Store the result, unless another thread is adding a chunk or has added one meanwhile.
        lock = lock_of(self)
        if lock.acquire(blocking=False):
            if vars(self) is state:
                self.__dict__ = solved
            lock.release()
        return solved

    def _settings(self) -> Settings:
        check_flag("warm_start", self.warm_start)
        return Settings(*_get_settings(self))

    def _record(self, solution: Solution) -> None:
        super()._record(solution)
        if solution.path is not None:
            self.path_ = solution.path.copy()

    def _warm_coef(self, data: Data) -> Array:
        """Return the last fit's coefficients as a start for `data`. A new level starts at zero."""
        coef = self.coef_
        old_coding = self._coding()
        new_coding = data.coding or Coding()
        if old_coding.categories.keys() != new_coding.categories.keys():
            raise ValueError("warm_start needs the last fit's category columns, and no others")
        if old_coding.categories and old_coding.width == new_coding.width:
            # A new level has the place −1, which picks the zero that is appended here.
            padding = [(0, 0)] * (coef.ndim - 1) + [(0, 1)]
            coef = np.pad(coef, padding)[..., new_coding.places_in(old_coding)]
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
        coef = intercept = None
        if warm:
            coef = self._warm_coef(data)
            intercept = self.intercept_ * self.fit_intercept
        draft = self._draft(data, reset=not warm)
        draft._forget({"_stream", "_backlog", "path_"})
        start = first_theta(data, settings, coef, intercept)
        draft._record(solve_data(data, settings, start))
        self.__dict__ = draft.__dict__
        return self

    def _earlier_chunks(self) -> Backlog | None:
        """Return the rows that `partial_fit` has been given, or None before its first call."""
        state = vars(self)
        if "_stream" in state:
            return Backlog.of(state["_stream"])
        return state["_backlog"][0] if "_backlog" in state else None

    @available_if(_can_stream)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add a chunk of rows. The model then equals `fit` on all the chunks so far.

        A chunk may bring new levels. Threads may call it at once: they take turns.
        """
        settings = self._settings()
        with lock_of(self):
            backlog = self._earlier_chunks()
            coding = Coding() if backlog is None else self._coding("add")
            data = wrap_labelled(X, y, sample_weight, self.n_threads, coding)
            if backlog is None and data.has_levels_but_no_weight():
                return self  # None of its levels occurs, so it cannot start the stream.
            draft = self._draft(data, reset=backlog is None)
            draft._forget({"_stream", *_SOLVED})
            draft._backlog = (add_chunk(backlog, coding, data), settings)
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
        """Return standard errors, tests and the likelihood. Pass the data of the fit.

        Each level of a category is compared with its first level, in the declared order if there
        is one. Rows of weight 0 are dropped.

        Parameters
        ----------
        cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"}, optional
            By default "cluster" if there are `groups`, and else "nonrobust".
        groups : a label of any type for each row, or two columns of them, optional
            The corrections are fixest's: the factor G / (G − 1) · (n − 1) / (n − K), and t on
            G − 1 degrees of freedom. G is the smaller count of clusters, and K is the rank, less
            the absorbed levels that are nested in the clusters.
        absorb : names of category columns
            These are treated as fixed effects. They stay in the model, but neither they nor the
            intercept are in the table. A row of X that is alone in one of their levels is dropped,
            and this is repeated until there is no such row.
        weight_type : {"precision", "frequency"}, default="precision"
            Precisions are as in statsmodels' WLS. Frequencies count copies of a row.
        """
        request = Request.of(cov_type, groups is not None, weight_type)
        model = self._copy(self._state())
        data, _, _ = model._fitted_data(X, y, sample_weight, handle_unknown="error")
        fit = Fit(model._solution(), model._feature_names(), model._coding())
        given = {"X": X, "y": y, "sample_weight": sample_weight}
        clusters = [] if groups is None else read_clusters(groups, data.count_rows(), **given)
        return summarise(data, fit, request, absorb, clusters)
