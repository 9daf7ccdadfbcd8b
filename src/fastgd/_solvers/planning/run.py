"""Carries out a plan: tries its solvers in turn, and says which result stands.

It also runs the two methods that are made of subproblems with plans of their own: block
elimination, and solving each target apart. θ has shape (k, 1 + d): for each of k targets, the
intercept and then d coefficients.
"""

import math

import numpy as np

from fastgd._model.problem import Problem
from fastgd._solvers.base import Task
from fastgd._solvers.direct.refinement import QR
from fastgd._solvers.iterative.block_elimination import BlockElimination, Split
from fastgd._solvers.planning.choose import choose_iterative, solves_targets_apart
from fastgd._solvers.planning.facts import DataFacts, Facts
from fastgd._solvers.planning.plan import Attempt, Plan
from fastgd._solvers.planning.planner import PLANNER
from fastgd._solvers.result import Halt, Result, Status
from fastgd._solvers.trace import Trace
from fastgd._types import Array


def minimise(problem: Problem, trace: Trace, tol: float, *, least_norm: bool = True) -> Result:
    """Minimise the problem by the default solver, starting from the trace's θ."""
    task = Task.begin(problem, trace, tol, least_norm=least_norm)
    return plan_and_run(task, PLANNER.get().survey(problem.loss.data))


def plan_and_run(task: Task, data: DataFacts, *, wants_rank: bool = False) -> Result:
    """Choose a plan for a task whose data has these facts, and run it."""
    facts = Facts.of(task, data, wants_rank=wants_rank)
    if solves_targets_apart(facts):
        task.trace.report("each target is solved apart, because it may need only a few columns")
        return _each_target_apart(task)
    return run(PLANNER.get().choose(facts), task)


def run(plan: Plan, task: Task) -> Result:
    """Make the plan's attempts in order, until one is final. No method is tried twice."""
    trace = task.trace
    if trace.settings.verbose:
        trace.report(f"the methods that may be needed are: {plan}")
    results: list[Result] = []
    tried = []
    for attempt in plan.attempts:
        is_called_for = not results or any(result.status in attempt.after for result in results)
        if attempt.method in tried or not is_called_for:
            continue
        tried.append(attempt.method)
        result = _attempt(attempt, task)
        if result is None:
            continue
        if result.status in (Status.CONVERGED, Status.STOPPED):
            _report_success(result, trace)
            return result
        trace.report(f"it stopped: {result.status.value}")
        results.append(result)
        if result.is_final:
            break
    return _best_of(results, plan)


def _report_success(result: Result, trace: Trace) -> None:
    """Tell a `verbose` caller that the fit has converged, or that the callback has ended it."""
    if trace.settings.verbose:
        bound = f"; its error is at most {result.error_bound:.0e}"
        trace.report(result.status.value + (bound if result.status is Status.CONVERGED else ""))


def _best_of(results: list[Result], plan: Plan) -> Result:
    """Return the result that stands when every attempt has fallen short.

    A later solver may start afresh, and so stop at a worse point than an earlier one. The point of
    least loss then stands, with its own solver's status.
    """
    if plan.accepts_uncertain_rank and results[-1].status is not Status.OUT_OF_STEPS:
        for result in results:
            if result.status is Status.RANK_UNCERTAIN and result.error_bound < math.inf:
                return result._replace(status=Status.CONVERGED)
    # A start that no solver has stepped from is the last resort: its intercept may be wrong.
    return min(reversed(results), key=lambda result: (not result.n_iter, result.loss))


def _attempt(attempt: Attempt, task: Task) -> Result | None:
    """Run one attempt. Return None if it is a block elimination with no column to set aside."""
    method = attempt.method
    news = f"trying {method.route.value}, because {attempt.reason}"
    if not isinstance(method, BlockElimination):
        task.trace.report(news)
        return method.solve(task)
    border = method.border(task.problem)
    if not len(border):
        return None
    task.trace.report(news)
    task.trace.hand_to(method.name)
    try:
        return _eliminate_block(Split(task, border))
    except Halt as halt:
        return task.fell_short(halt.status)


def _eliminate_block(split: Split) -> Result:
    """Solve the two subproblems of block elimination, and take one step to the optimum."""
    task, inner = split.task, split.regression_task
    facts = Facts.of(inner, PLANNER.get().survey(inner.problem.loss.data))
    regression = run(choose_iterative(facts), inner)
    # If it has only run out of steps, what it has gained is still worth a step of the fit.
    if not regression.is_final:
        return task.fell_short(regression.status)

    reduced_task, basis = split.reduced(regression.theta)
    # Only QR applies the rule for rank under any penalty. Others would fit the basis's rounding.
    reduced = QR().solve(reduced_task)
    if reduced.status is Status.STALLED:
        return task.fell_short(reduced.status)
    # The parts' bounds are in coordinates of their own, so together they show no more than tol.
    reduced = reduced._replace(error_bound=max(reduced.error_bound, task.tol))
    coef = np.einsum("ij,kj->ik", reduced.theta[:, 1:], basis)
    return _step_to(task, np.column_stack([reduced.theta[:, 0], coef]), [reduced, regression])


def _each_target_apart(task: Task) -> Result:
    """Solve each target by a plan of its own. Together they make one step of the fit."""
    results = []
    for target, start in enumerate(task.trace.theta):
        trace = task.trace.aside(start[None], task.trace.max_iter)
        problem = task.problem.part(target=target)
        results.append(minimise(problem, trace, task.tol, least_norm=task.least_norm))
    # This is the first that fell short, if any did.
    worst = min(results, key=lambda result: result.status is Status.CONVERGED)
    task.trace.hand_to(worst.solver)
    theta = np.vstack([result.theta for result in results])
    try:
        return _step_to(task, theta, results, loss=sum(result.loss for result in results))
    except Halt as halt:
        return task.fell_short(halt.status)


def _step_to(task: Task, theta: Array, parts: list[Result], loss: float | None = None) -> Result:
    """Record a θ that was assembled from the results of subproblems, and is right if they all are.

    The loss at θ is by default the first part's.
    """
    task.trace.add(theta, parts[0].loss if loss is None else loss)
    for part in parts:
        if part.status is not Status.CONVERGED:
            return task.fell_short(part.status)
    return task.converged(max(part.error_bound for part in parts))
