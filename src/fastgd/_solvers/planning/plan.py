"""Chooses the method: the cheapest that reaches the optimum, and can prove it.

A *plan* is a generator. It yields each solver with the reason for it, is sent back the result of
one that falls short, and returns the result that stands if they all do.
"""

import functools
import itertools
import math
from collections.abc import Generator, Iterable
from typing import cast

import numpy as np

from fastgd._data import Data
from fastgd._data.summaries import RFactor
from fastgd._inputs.settings import Settings
from fastgd._limits import DOUBLE_TOL, FACTORISATION_ERROR, LAST_DIGIT, MAX_CONTRACTION
from fastgd._linalg import MAX_FACTORED_COLUMNS
from fastgd._model.loss import DataLoss, is_safe
from fastgd._model.penalty import Penalty
from fastgd._model.problem import Problem
from fastgd._model.standardised import Standardised
from fastgd._solvers.active_set.column_descent import ColumnDescent, is_worth_a_start
from fastgd._solvers.active_set.coordinate_descent import CoordinateDescent
from fastgd._solvers.active_set.projected_cg import ProjectedConjugateGradients
from fastgd._solvers.base import LEAST_TOL, Solver, Task
from fastgd._solvers.direct.cholesky_qr import cholesky_r_factor, sharpened
from fastgd._solvers.direct.constant_columns import constants_among, suspect_columns
from fastgd._solvers.direct.dual import DualCholesky
from fastgd._solvers.direct.factor import Factorisation
from fastgd._solvers.direct.refinement import QR, Cholesky, Float32Cholesky
from fastgd._solvers.fixed_effects.schur import by_levels
from fastgd._solvers.gd import GradientDescent
from fastgd._solvers.iterative.block_elimination import BlockElimination, heavy_columns, odd_columns
from fastgd._solvers.iterative.cg import ConjugateGradients
from fastgd._solvers.iterative.preconditioners import CallersUnits, Jacobi
from fastgd._solvers.planning.by_target import one_by_one
from fastgd._solvers.planning.prices import DESCENT_PASSES, Prices
from fastgd._solvers.result import Result, Status
from fastgd._solvers.trace import Trace
from fastgd._types import Array

Step = tuple[Solver, str]
Plan = Generator[Step, Result, Result]

_LANCZOS_PASSES, _ACTIVE_SET_ROUNDS = 60, 4
_ENOUGH_SPARE_ROWS = 20  # to estimate the noise from
_FACE_PATIENCE = 8  # with Jacobi's descent, since one like it has already found the face


def _conjugate_gradients(task: Task, prices: Prices, set_aside: Iterable[Step] = ()) -> Plan:
    problem, direct = task.problem, min(prices.cholesky + 2, prices.dual, prices.qr)
    if problem.loss.data.categories and prices.preconditioned < math.inf:
        reason = "the levels of a category share no row, and so are cheap to eliminate"
        eliminated = yield ConjugateGradients(by_levels, direct), reason
        if eliminated.status not in (Status.NO_PRECONDITIONER, Status.NOT_LEAST_NORM):
            return eliminated
        prices.preconditioned = math.inf
    if task.least_norm and problem.is_underdetermined:
        reason = "X is wide, and descent in its own units has least norm"
        return (yield ConjugateGradients(CallersUnits, direct), reason)
    budget = min(prices.preconditioned, direct) if problem.is_tall else direct
    cost = f"costs {direct:.0f} passes over X" if direct < math.inf else "is too large"
    reason = f"an approximate factor costs {budget:.0f} passes"
    result = None
    if budget == direct or not prices.is_worth(budget):
        result = yield ConjugateGradients(Jacobi, budget, direct), f"a factor {cost}"
        if result.status is Status.RANK_UNCERTAIN or budget == direct:
            return result
        if result.status is Status.ILL_CONDITIONED:  # Found so soon, it is down to a few columns.
            for step in itertools.islice(set_aside, 1):  # noqa: UP028
                yield step
    precondition, price = prices.precondition(problem)
    if budget < price < math.inf and (result is None or result.status is Status.TOO_SLOW):
        budget, reason = min(price, direct), f"an approximate factor costs {price:.0f} passes more"
        result = yield ConjugateGradients(Jacobi, budget, direct), reason
        if result.status is Status.RANK_UNCERTAIN or budget == direct:
            return result
    better = yield ConjugateGradients(precondition, direct), reason
    if better.status is not Status.NO_PRECONDITIONER:
        return better
    if direct == math.inf and (result is None or result.status is Status.TOO_SLOW):
        return (yield ConjugateGradients(Jacobi), "no factor can be built")
    return result or better


def _iterative(task: Task, prices: Prices) -> Plan:
    def regress(part: Task) -> Result:
        return _follow(_conjugate_gradients(part, Prices(part.problem.loss.data, part.tol)), part)

    problem, can_split = task.problem, prices.can_recombine and task.least_norm
    if can_split and problem.is_underdetermined and len(border := heavy_columns(problem)):
        yield BlockElimination(border, regress), f"{len(border)} heavy columns can be set aside"
    set_aside = (
        (BlockElimination(border, regress), f"{len(border)} odd columns can be set aside")
        for border in (odd_columns(problem) if can_split else ())
    )
    result = yield from _conjugate_gradients(task, prices, set_aside)
    if result.status is not Status.TOO_SLOW:
        for step in set_aside:  # noqa: UP028  (`yield from` would send it each result.)
            yield step
    return result


def _dual(task: Task, prices: Prices, reason: str) -> Plan:
    if prices.is_small:
        return (yield DualCholesky(LAST_DIGIT), f"{reason}, and wide")
    if not prices.has_gram and prices.suits_float32(prices.dual, 2):
        yield DualCholesky(single=True), f"{reason}, if X is multiplied by Xᵀ in float32"
    return (yield DualCholesky(), f"{reason}, if X is multiplied by Xᵀ")


def affords_matrix(problem: Problem, by_root: bool, patience: float = 1) -> bool:
    """Whether a `Quadratic` can be had, for no more than so many times the price of descent.

    A root is asked for only where descent would do no better.
    """
    if problem.loss.has_gram and not by_root:
        return True
    prices = Prices(problem.loss.data, LEAST_TOL)
    return prices.qr < math.inf if by_root else prices.active_set < patience * DESCENT_PASSES


def suits_dual(problem: Problem) -> bool:
    """It keeps to the caller's units, and needs the same kind of ridge on every column."""
    is_spared = not (problem.penalty.is_plain_ridge or problem.ridge.all())
    return problem.loss.data is problem.loss.callers_data and not is_spared


def _on_face(task: Task) -> Result:
    prices = Prices(task.problem.loss.data, task.tol)
    # The only factor that can follow is the active set's.
    prices.cholesky = prices.dual = prices.qr = _ACTIVE_SET_ROUNDS * prices.active_set
    prices.preconditioned *= _FACE_PATIENCE
    return _follow(_conjugate_gradients(task, prices), task)


def _nonsmooth(task: Task, prices: Prices) -> Plan:
    at_any_price = functools.partial(affords_matrix, patience=math.inf)
    if prices.suits_whole_gram:
        return (yield CoordinateDescent(at_any_price, whole=True), "X's Gram matrix is cheap")
    affords = affords_matrix
    if prices.suits_column_descent and is_worth_a_start(task.problem):
        yield ColumnDescent(), "X has few entries"
        affords = functools.partial(affords_matrix, patience=_ACTIVE_SET_ROUNDS)  # It needs one.
    result = yield CoordinateDescent(affords), "few columns may be needed"
    if result.status is not Status.TOO_LARGE:
        return result

    def pass_budget(part: Problem) -> float:
        return _ACTIVE_SET_ROUNDS * Prices(part.loss.data, task.tol).active_set

    yield ProjectedConjugateGradients(_on_face, pass_budget), "it needs no matrix"
    return (yield CoordinateDescent(at_any_price), "descent fell short")


def _default(task: Task, prices: Prices) -> Plan:
    problem = task.problem
    if not len(problem.varying):
        return (yield Cholesky(), "no column varies")
    if not problem.penalty.is_smooth:
        return (yield from _nonsmooth(task, prices))
    if problem.is_tall or not task.least_norm or not suits_dual(problem):
        prices.dual = math.inf  # It starts from zero.
    if prices.dual < math.inf and (reason := prices.reason_to_factor()):
        yield from _dual(task, prices, reason)
        prices.dual = math.inf
    if problem.is_tall and prices.starts_in_float32():
        yield Float32Cholesky(), "X looks well conditioned, so a float32 factor should do"
        prices.note_float32_gram()
    if not (reason := prices.reason_to_factor()):
        result, reason = (yield from _iterative(task, prices)), "descent fell short"
        if prices.dual < math.inf:
            yield from _dual(task, prices, reason)
        if min(prices.cholesky, prices.qr) == math.inf:
            # Leaving directions out takes a factor. With all of them kept it is still the optimum.
            is_optimum = result.status is Status.RANK_UNCERTAIN and prices.dual == math.inf
            return result._replace(status=Status.CONVERGED) if is_optimum else result
    goal = LAST_DIGIT if prices.is_small else None
    if prices.cholesky < math.inf and problem.is_tall:
        yield Cholesky(goal, 1e-8) if prices.is_small else Cholesky(), reason
        reason = "it never squares X"
    return (yield QR(goal), reason)


def _best_of(last: Result, earlier: list[Result]) -> Result:
    """Return the last result; or, if it fell short, the point of least loss that any reached.

    A fallback may start afresh, and so stop at a worse point than it was given. The earlier point
    then stands, with the reason why the fallback could not improve on it.
    """
    if last.status in (Status.CONVERGED, Status.STOPPED):
        return last
    best = min([last, *earlier], key=lambda result: (not result.n_iter, result.loss))
    return best._replace(status=last.status)


def _follow(plan: Plan, task: Task) -> Result:
    solver, reason = next(plan)
    earlier: list[Result] = []
    while True:
        task.trace.report(f"{solver.name}, because {reason}")
        if (result := solver.solve(task)).is_final:
            return _best_of(result, earlier)
        task.trace.report(f"{solver.name} fell short: {result.status.value}")
        earlier.append(result)
        try:
            solver, reason = plan.send(result)
        except StopIteration as end:
            return _best_of(cast(Result, end.value), earlier)


def _solve(task: Task, prices: Prices) -> Result:
    problem = task.problem
    prices.has_gram = problem.loss.has_gram or problem.loss.kept_row_gram is not None
    if problem.penalty.is_smooth or prices.suits_whole_gram or len(problem.y_std) == 1:
        return _follow(_default(task, prices), task)
    task.trace.report("each target is solved apart, because few columns may be needed")
    return one_by_one(task, lambda part: _solve(part, Prices(part.problem.loss.data, part.tol)))


def minimise(problem: Problem, trace: Trace, tol: float, *, least_norm: bool = True) -> Result:
    """By the default solver, from trace.theta."""
    task = Task.begin(problem, trace, tol, least_norm=least_norm)
    return _solve(task, Prices(problem.loss.data, tol))


def _cheaper_factor(problem: Problem) -> Factorisation:
    factor = Cholesky().factorise(problem) if problem.is_tall else None
    return factor or QR().factorise(problem)


def with_constants_held(loss: DataLoss, penalty: Penalty) -> DataLoss:
    """Return the loss, with any column that is constant but for rounding made a constant."""
    if not (is_suspect := suspect_columns(loss, penalty)).any():
        return loss
    if not loss.fit_intercept:  # Such a column then serves as one, and only its penalty changes.
        return loss.with_constants(is_suspect)
    # The other columns sharpen the test, if they leave rows enough to estimate the noise.
    is_cheap = loss.has_gram or Prices(loss.data, LEAST_TOL).cholesky < DESCENT_PASSES
    n_varying = int(np.count_nonzero(loss.x_std))
    together = is_cheap and loss.max_rank - n_varying >= min(n_varying, _ENOUGH_SPARE_ROWS)
    is_constant = constants_among(is_suspect, loss, _cheaper_factor, with_other_columns=together)
    return loss.with_constants(is_constant)


def _quick(data: Data, settings: Settings, trace: Trace, tol: float) -> Result | None:
    if settings.standardize and settings.alpha:
        return None
    penalty = Penalty.of(settings)
    name = Cholesky.name if penalty.is_smooth else CoordinateDescent.name
    terms = penalty.l1, penalty.l2, penalty.positive
    steps = data.quick_fit(terms, settings.fit_intercept, max(tol, LEAST_TOL))
    if not steps or len(steps.thetas) > trace.max_iter:
        return None
    trace.report(f"{name}, because X has a short side and is well conditioned")
    status = trace.replay(name, steps.thetas, steps.losses)
    return trace.result(status)._replace(rank=steps.rank)


def _textbook(data: Data, settings: Settings, trace: Trace, tol: float) -> Result:
    # λmax comes from a Gram matrix if that is cheaper than Lanczos's method. A given rate may not
    # need it, so then the first pass takes one only if it is all but free.
    is_free = data.n_columns < 32
    by_gram = is_free or (data.n_columns < 2000 and Prices(data, tol).cholesky < _LANCZOS_PASSES)
    rate = None if settings.learning_rate == "auto" else float(settings.learning_rate)
    loss = DataLoss(data, settings.fit_intercept, gram=is_free or (by_gram and rate is None))
    solver = GradientDescent(rate, functools.partial(minimise, least_norm=False), by_gram)
    trace.report(f"{solver.name}, because solver or learning_rate asks for it")
    penalty = Penalty.of(settings)
    return solver.solve(Task(Problem(with_constants_held(loss, penalty), penalty), trace, tol))


def fit(
    data: Data, settings: Settings, trace: Trace, tol: float, *, by_factor: bool = False
) -> Result:
    """`by_factor` rules out descent wherever a factor can be had, since that shows the rank."""
    penalty = Penalty.of(settings)
    is_cold = not settings.textbook and not np.count_nonzero(trace.theta)
    if is_cold and (result := _quick(data, settings, trace, tol)):
        return result
    # A working set leaves empty columns out anyway, unless they outweigh the entries.
    narrows = penalty.is_smooth or settings.textbook or data.costs.n_bytes < 50 * data.n_columns
    if narrows and (narrower := data.without_empty_columns(trace.theta[:, 1:])):
        data = narrower[0]
        trace.narrow(narrower[1])
    if settings.textbook:
        return _textbook(data, settings, trace, tol)
    prices = Prices(data, tol)
    gram = prices.starts_with_gram() if penalty.is_smooth else prices.suits_whole_gram
    loss = with_constants_held(DataLoss(data, settings.fit_intercept, gram=gram), penalty)
    task = Task.begin(Problem(loss, penalty), trace, tol)
    if loss.data.costs != prices.costs:  # It has been rescaled, or Dask has learnt its length.
        prices = Prices(loss.data, tol)
    prices.by_factor = by_factor
    return _solve(task, prices)


def r_factor_of(data: Data) -> RFactor:
    """By Cholesky where that is as accurate, and else by QR. It raises for NaN or infinity."""
    prices = Prices(data, LEAST_TOL)
    tries_cholesky = (
        prices.cholesky < math.inf and not data.categories and prices.looks_well_conditioned
    )
    if not is_safe(moments := data.moments(gram=tries_cholesky)):
        data.magnitudes()
    elif tries_cholesky and (r_factor := cholesky_r_factor(moments, data.n_threads)):
        return r_factor
    return data.r_factor()


def fit_factored(data: Data, settings: Settings, trace: Trace) -> Result:
    """Fit a stream's rows, with no L1 term or `positive`, from their R factor alone."""
    trace.report(f"{QR.name}, because a stream keeps only its R factor")
    loss, penalty = DataLoss(data, settings.fit_intercept, gram=False), Penalty.of(settings)
    return QR.solve_factored(Standardised(with_constants_held(loss, penalty), penalty), trace)


def factorise(
    data: Data,
    fit_intercept: bool,
    error: float,
    noise: Array | float = 0.0,
    rounding: Array | float = 0.0,
) -> tuple[Problem, Factorisation]:
    """Without a penalty, by the cheaper of Cholesky and QR that gives A⁻¹ to within `error`.

    A column that was computed from another has the `noise` of that computation, and the other's
    `rounding`. Both are in the caller's units.
    """
    prices = Prices(data, error)
    error = min(error, DOUBLE_TOL) if prices.is_small else error  # QR then costs next to nothing.
    loss = DataLoss(data, fit_intercept, gram=prices.cholesky < math.inf)
    inherited = np.ldexp(rounding, -loss.exponents.x) / np.where(loss.x_rms, loss.x_rms, np.inf)
    loss.rounding = np.maximum(loss.rounding, inherited)
    relative = np.ldexp(noise, -loss.exponents.x) / loss.x_std
    problem = Problem(loss, Penalty(), np.fmax(relative, FACTORISATION_ERROR))
    cholesky = Cholesky(max_contraction=MAX_CONTRACTION if prices.suits_sharpening else error)
    factor = cholesky.factorise(problem) if problem.is_tall else None
    if factor and factor.contraction > error:
        factor = sharpened(problem, factor, error)
    return problem, factor or QR().factorise(problem)


def can_factor(data: Data) -> bool:
    prices = Prices(data, LEAST_TOL)
    return min(prices.cholesky, prices.dual, prices.qr) < math.inf


def require_factorable(n_columns: int, what: str, alternative: str) -> None:
    if n_columns > MAX_FACTORED_COLUMNS:
        raise ValueError(
            f"{what} needs a d × d matrix, so it takes at most {MAX_FACTORED_COLUMNS:,} columns; "
            f"X has {n_columns:,}. {alternative}"
        )
