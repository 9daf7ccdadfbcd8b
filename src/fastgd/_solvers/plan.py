"""Chooses the method: the cheapest that reaches the optimum, and can prove it.

A *plan* is a generator. It yields each solver with the reason for it, is sent back the result of
one that falls short, and returns the result that stands if they all do.
"""

import functools
import math
from collections.abc import Generator
from typing import cast

from fastgd._data import Data
from fastgd._inputs.settings import Settings
from fastgd._linalg import MAX_FACTORED_COLUMNS
from fastgd._model.loss import DataLoss, Loss
from fastgd._model.penalty import Penalty
from fastgd._model.problem import Problem
from fastgd._model.standardised import Standardised
from fastgd._solvers.base import LEAST_TOL, Solver, Task
from fastgd._solvers.block_elimination import BlockElimination, heavy_columns, odd_columns
from fastgd._solvers.cg import ConjugateGradients
from fastgd._solvers.direct import QR, Cholesky
from fastgd._solvers.dual import DualCholesky
from fastgd._solvers.factor import Factorisation
from fastgd._solvers.gd import GradientDescent
from fastgd._solvers.preconditioners import CallersUnits, Jacobi, float32_cholesky, schur_complement
from fastgd._solvers.result import Result, Status
from fastgd._solvers.trace import Trace

Plan = Generator[tuple[Solver, str], Result, Result]

_MAX_WIDE_ELEMENTS = 1e8  # unless X fits densely: a wide factor is as large as that
_SMALL_ELEMENTS = 2**18
_LAST_DIGIT = 1e-24  # of a small coefficient, or of the intercept, beside the largest
_LAPACK_FLOPS, _SECONDS_PER_COEFFICIENT = 7e10, 5e-9
_PRECONDITIONED_PASSES, _LANCZOS_PASSES = 4, 60


def _factor_seconds(size: float) -> float:
    """Besides its d³ operations, a factor is copied and scanned a few times."""
    return size**3 / 3 / _LAPACK_FLOPS + 3e-9 * size**2


class Prices:
    """What each method costs, in passes over X; infinity where it cannot be used."""

    def __init__(self, data: Data) -> None:
        costs, d, k = data.costs, data.n_columns, data.n_targets
        n, read = costs.n_rows, costs.n_bytes / costs.bytes_per_second + costs.latency
        # A conjugate step carries the probe beside the targets.
        seconds = max(read, (k + 1) * costs.per_vector) + (k + 1) * d * _SECONDS_PER_COEFFICIENT
        short, long = sorted((n, d))
        factor = _factor_seconds(short) if short <= MAX_FACTORED_COLUMNS else math.inf
        self.can_recombine, self.is_small = costs.can_recombine, n * (d + k - 1) <= _SMALL_ELEMENTS
        # Even independent columns are correlated by chance, and that sets the rate of descent.
        self._best_rate = min(math.sqrt(short / long), 0.9)
        self.cholesky = (costs.gram + factor + read) / seconds if n > d else math.inf
        self.dual = (costs.row_gram + factor) / seconds + 1 if n <= d else math.inf
        self.qr = math.inf
        if factor < math.inf and (n > d or n * d <= _MAX_WIDE_ELEMENTS or costs.fits_densely):
            # Any column might be dependent, which takes an SVD to settle.
            self.qr = (2 * long + 20 * d) * short**2 / _LAPACK_FLOPS / seconds
        dense = costs.single_precision_gram + factor / 2 + read if n > d else math.inf
        sparse = costs.sparse_gram + _factor_seconds(d / 2) if n > d else math.inf
        self.precondition = float32_cholesky if dense < sparse else schur_complement
        self.preconditioned = min(dense, sparse) / seconds + _PRECONDITIONED_PASSES
        self._has_single = costs.single_precision_gram < math.inf

    def suits_float32_dual(self, tol: float) -> bool:
        """It saves half the price, and each step of two passes then gains about six digits."""
        return self._has_single and self.dual / 2 > 1 + 2 * math.log(max(tol, LEAST_TOL), 1e-6)

    def descent(self, tol: float) -> float:
        """Jacobi's, at its very best."""
        return 1 + math.log(min(max(tol, LEAST_TOL), 0.1), self._best_rate)

    def reason_to_factor(self, tol: float) -> str | None:
        """There is one if a factor costs little more than descent."""
        if self.is_small:
            return "X is small"
        factor, descent = min(self.cholesky, self.dual, self.qr), self.descent(tol)
        reason = f"a factor costs {factor:.1f} passes over X, and descent at least {descent:.0f}"
        return reason if factor <= min(1.5 * descent, self.preconditioned) else None


def _conjugate_gradients(task: Task, prices: Prices) -> Plan:
    problem, direct = task.problem, min(prices.cholesky + 2, prices.dual, prices.qr)
    budget = min(prices.preconditioned, direct) if problem.is_tall else direct
    if task.least_norm and problem.is_underdetermined:
        reason = "X is wide, and descent in its own units has least norm"
        return (yield ConjugateGradients(CallersUnits, budget), reason)
    cost = f"costs {direct:.0f} passes over X" if direct < math.inf else "is too large"
    reason = f"an approximate factor costs {budget:.0f} passes"
    if budget < min(direct, prices.descent(task.tol)):
        return (yield ConjugateGradients(prices.precondition, direct), reason)
    result = yield ConjugateGradients(Jacobi, budget), f"a factor {cost}"
    if result.status is Status.RANK_UNCERTAIN or budget == direct:
        return result
    better = yield ConjugateGradients(prices.precondition, direct), reason
    if better.status is not Status.NO_PRECONDITIONER:
        return better
    if result.status is Status.TOO_SLOW and direct == math.inf:
        return (yield ConjugateGradients(Jacobi), "no factor can be built")
    return result


def _iterative(task: Task, prices: Prices) -> Plan:
    def regress(part: Task) -> Result:
        return _follow(_conjugate_gradients(part, Prices(part.problem.loss.data)), part)

    problem, can_split = task.problem, prices.can_recombine and task.least_norm
    if can_split and problem.is_underdetermined and len(border := heavy_columns(problem)):
        yield BlockElimination(border, regress), f"{len(border)} heavy columns can be set aside"
    result = yield from _conjugate_gradients(task, prices)
    if can_split and result.status is not Status.TOO_SLOW:
        for border in odd_columns(problem):
            yield BlockElimination(border, regress), f"{len(border)} odd columns can be set aside"
    return result


def _dual(task: Task, prices: Prices, reason: str) -> Plan:
    if prices.is_small:
        return (yield DualCholesky(_LAST_DIGIT), f"{reason}, and wide")
    if prices.suits_float32_dual(task.tol):
        yield DualCholesky(single=True), f"{reason}, if X is multiplied by Xᵀ in float32"
    return (yield DualCholesky(), f"{reason}, if X is multiplied by Xᵀ")


def _default(task: Task, prices: Prices) -> Plan:
    problem = task.problem
    if not len(problem.varying):
        return (yield Cholesky(), "no column varies")
    if problem.is_tall or not task.least_norm or problem.loss.data is not problem.loss.callers_data:
        prices.dual = math.inf  # It keeps to the caller's units, and starts from zero.
    if prices.dual < math.inf and (reason := prices.reason_to_factor(task.tol)):
        yield from _dual(task, prices, reason)
        prices.dual = math.inf
    if not (reason := prices.reason_to_factor(task.tol)):
        result, reason = (yield from _iterative(task, prices)), "descent fell short"
        if prices.dual < math.inf:
            yield from _dual(task, prices, reason)
            result = result._replace(theta=task.trace.theta)
        if min(prices.cholesky, prices.qr) == math.inf:
            # Leaving directions out takes a factor. With all of them kept it is still the optimum.
            is_optimum = result.status is Status.RANK_UNCERTAIN and prices.dual == math.inf
            return result._replace(status=Status.CONVERGED) if is_optimum else result
    goal = _LAST_DIGIT if prices.is_small else None
    if prices.cholesky < math.inf and problem.is_tall:
        yield Cholesky(goal, 1e-8) if prices.is_small else Cholesky(), reason
        reason = "it never squares X"
    return (yield QR(goal), reason)


def _follow(plan: Plan, task: Task) -> Result:
    solver, reason = next(plan)
    while True:
        task.trace.report(f"{solver.name}, because {reason}")
        if (result := solver.solve(task)).is_final:
            return result
        task.trace.report(f"{solver.name} fell short: {result.status.value}")
        try:
            solver, reason = plan.send(result)
        except StopIteration as end:
            return cast(Result, end.value)


def minimise(problem: Problem, trace: Trace, tol: float, *, least_norm: bool = True) -> Result:
    """By the default solver, from trace.theta."""
    task = Task.begin(problem, trace, tol, least_norm=least_norm)
    return _follow(_default(task, Prices(problem.loss.data)), task)


def fit(data: Data, settings: Settings, trace: Trace, tol: float) -> Result:
    penalty, d = Penalty(settings.alpha), data.n_columns
    if not settings.textbook:
        prices = Prices(data)
        gram = prices.cholesky < math.inf and bool(prices.reason_to_factor(tol))
        loss = DataLoss(data, settings.fit_intercept, gram=gram)
        return minimise(Problem(loss, penalty), trace, tol)
    gram = d < 32 or (d < 2000 and Prices(data).cholesky < _LANCZOS_PASSES)  # for λmax
    problem = Problem(DataLoss(data, settings.fit_intercept, gram=gram), penalty)
    rate = None if settings.learning_rate == "auto" else float(settings.learning_rate)
    solver = GradientDescent(rate, functools.partial(minimise, least_norm=False))
    trace.report(f"{solver.name}, because solver or learning_rate asks for it")
    return solver.solve(Task(problem, trace, tol))


def fit_factored(loss: Loss, penalty: Penalty, trace: Trace) -> Result:
    trace.report(f"{QR.name}, because a stream keeps only its R factor")
    return QR.solve_factored(Standardised(loss, penalty), trace)


def factorise(data: Data, fit_intercept: bool, error: float) -> tuple[Problem, Factorisation]:
    """Without a penalty, by the cheaper of Cholesky and QR that gives A⁻¹ to within `error`."""
    gram = Prices(data).cholesky < math.inf
    problem = Problem(DataLoss(data, fit_intercept, gram=gram), Penalty(0))
    factor = Cholesky(max_contraction=error).factorise(problem) if problem.is_tall else None
    return problem, factor or QR().factorise(problem)


def require_factorable(n_columns: int, what: str, alternative: str) -> None:
    if n_columns > MAX_FACTORED_COLUMNS:
        raise ValueError(
            f"{what} needs a d × d matrix, so it takes at most {MAX_FACTORED_COLUMNS:,} columns; "
            f"X has {n_columns:,}. {alternative}"
        )
