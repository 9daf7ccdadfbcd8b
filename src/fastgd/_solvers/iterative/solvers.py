"""The routes that run conjugate gradients (CG). They differ only in their preconditioner.

Each gives up with `TOO_SLOW` once the rest of its way looks longer than its `pass_budget`, which
is in passes over X.
"""

import math
from dataclasses import dataclass

from fastgd._solvers.base import Solver, Task
from fastgd._solvers.fixed_effects.schur import eliminate
from fastgd._solvers.iterative.cg import conjugate_gradients
from fastgd._solvers.iterative.preconditioners import CallersUnits, Jacobi, float32_cholesky
from fastgd._solvers.prices import Prices
from fastgd._solvers.result import Result, Status
from fastgd._solvers.routes import Route


@dataclass(frozen=True)
class _PreconditionedCG(Solver):
    name = "cg"
    pass_budget: float = math.inf


@dataclass(frozen=True)
class JacobiCG(_PreconditionedCG):
    """CG on standardised columns, which is Jacobi's preconditioner. It needs no set-up."""

    route = Route.JACOBI_CG
    # The budget for going from an optimum to that of least norm, if it is to be larger. A better
    # preconditioner would be no help with that.
    least_norm_budget: float = 0

    def _run(self, task: Task) -> Result:
        jacobi = Jacobi(task.problem)
        return conjugate_gradients(task, jacobi, self.pass_budget, self.least_norm_budget)


class RowSpaceCG(_PreconditionedCG):
    """CG from zero in the caller's units. It stays in X's row space, and so has least norm."""

    route = Route.ROW_SPACE_CG

    def _run(self, task: Task) -> Result:
        return conjugate_gradients(task, CallersUnits(task.problem), self.pass_budget)


class Float32FactorCG(_PreconditionedCG):
    """CG preconditioned by a Cholesky factor of XᵀX that was computed in float32."""

    route = Route.FLOAT32_FACTOR_CG

    def _run(self, task: Task) -> Result:
        factor = float32_cholesky(task.problem)
        if factor is None:
            return task.fell_short(Status.NO_PRECONDITIONER)
        return conjugate_gradients(task, factor, self.pass_budget)


class FixedEffectsCG(_PreconditionedCG):
    """CG preconditioned by eliminating the levels of X's categories from XᵀX."""

    route = Route.FIXED_EFFECTS_CG

    def _run(self, task: Task) -> Result:
        eliminated = eliminate(task.problem)
        if eliminated is None:
            return task.fell_short(Status.NO_PRECONDITIONER)
        return conjugate_gradients(task, eliminated, self.pass_budget)


@dataclass(frozen=True)
class SparseFactorCG(_PreconditionedCG):
    """CG preconditioned by a Cholesky factor of a sparse XᵀX.

    The price of that factor depends on its fill-in, and is known only once the sparse rows have
    been eliminated. If it proves dearer than the planner expected, Jacobi's preconditioner is first
    given as many passes as the factor would cost. So neither choice can cost more than about twice
    the other.
    """

    route = Route.SPARSE_FACTOR_CG
    expected_price: float = math.inf  # of the factor, in passes over X

    def _run(self, task: Task) -> Result:
        problem = task.problem
        eliminated = eliminate(problem)
        if eliminated is None:
            return task.fell_short(Status.NO_PRECONDITIONER)
        price = eliminated.factor_seconds / Prices.of(problem.loss.data).seconds_per_pass
        if self.expected_price < price < math.inf:
            budget = min(price, self.pass_budget)
            result = conjugate_gradients(task, Jacobi(problem), budget, self.pass_budget)
            has_answer = result.is_final or result.status is Status.RANK_UNCERTAIN
            if has_answer or budget == self.pass_budget:
                return result
        if price == math.inf or not eliminated.factorise():
            return task.fell_short(Status.NO_PRECONDITIONER)
        return conjugate_gradients(task, eliminated, self.pass_budget)
