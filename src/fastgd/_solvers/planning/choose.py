"""Chooses the methods for one fit: the cheapest first, then those that are surer.

Every function here is pure. It sees only facts and runs no solver, though one fact, `collinearity`,
reads a small sample of X when it is first asked for. A choice can cost time but never accuracy,
since each solver checks its own answer. So the constants are all heuristics.

Start at `choose`. Prices are in passes over X, and are infinite where a method cannot be used. "CG"
is conjugate gradients. The *primal* methods factor XᵀX or X, and the *dual* one factors X·Xᵀ. A
factor's *contraction* is what each step of iterative refinement with it multiplies the error by.

An `Attempt` holds a method, the reason that `verbose` gives for it, and perhaps a set of statuses,
`after`. It is then skipped unless the last attempt that ran ended with one of those.
"""

import math

from fastgd._data.summaries import SINGLE_PRECISION_ERROR
from fastgd._limits import LAST_DIGIT
from fastgd._solvers.active_set.coordinate_descent import SparseCoordinateDescent
from fastgd._solvers.active_set.method import ActiveSetMethod
from fastgd._solvers.active_set.projected_cg import ProjectedConjugateGradients
from fastgd._solvers.base import LEAST_TOL
from fastgd._solvers.direct.dual import DualCholesky
from fastgd._solvers.direct.refinement import QR, Cholesky
from fastgd._solvers.iterative.block_elimination import BlockElimination, HeavyColumns, OddColumns
from fastgd._solvers.iterative.solvers import (
    FixedEffectsCG,
    Float32FactorCG,
    JacobiCG,
    RowSpaceCG,
    SparseFactorCG,
)
from fastgd._solvers.planning.facts import MAX_COLLINEARITY, DataFacts, Facts
from fastgd._solvers.planning.plan import ANY_FAILURE, Attempt, Plan
from fastgd._solvers.result import Status

# What a fit without a factorisation is expected to cost, where nothing better is known.
ITERATIVE_PASSES = 200
# A factorisation is worth this many times the expected price of CG, since its own price is sure.
_CERTAINTY_PREMIUM = 1.5
# The passes that iterative refinement adds to a Cholesky factorisation.
_REFINEMENT_PASSES = 2
# A small problem goes on to QR unless Cholesky's contraction is under this.
_SMALL_CONTRACTION = 1e-8
# What all the rounds of working sets usually cost, for each target.
_WORKING_SET_PASSES = 12
# How many such rounds there usually are, each with a Gram matrix of its own.
_WORKING_SET_ROUNDS = 4
# A violator is a column that breaks its KKT condition at coef = 0. With more than this many, their
# Gram matrix is dear, so a rough start pays for itself.
_MANY_VIOLATORS = 400
# Sparse coordinate descent does not centre X, so it loses its digits if a column's root mean square
# is more than this many times its standard deviation.
_MAX_UNCENTRED_OFFSET = 1e3

# The ways in which CG fails that a few troublesome columns can explain.
_COLUMN_TROUBLE = frozenset(
    {
        Status.ILL_CONDITIONED,
        Status.STALLED,
        Status.STRAYED,
        Status.NOT_LEAST_NORM,
        Status.RANK_UNCERTAIN,
    }
)


def choose(facts: Facts) -> Plan:
    """Return the methods to try on a problem, in order."""
    if not facts.has_varying_columns:
        return Plan((Attempt(Cholesky(), "no column varies"),))
    if not facts.is_smooth:
        return Plan(tuple(_nonsmooth_attempts(facts)))

    facts = _with_dual_if_usable(facts)
    attempts = []
    reason = _reason_to_factor(facts.data, facts.tol, facts.has_gram, facts.wants_rank)
    if reason and facts.data.prices.dual_cholesky < math.inf:
        attempts += _dual_attempts(facts, reason)
        # What follows is the plan that would be made without it.
        facts = _without_dual(facts)
        reason = _reason_to_factor(facts.data, facts.tol, facts.has_gram, facts.wants_rank)

    prices = facts.data.prices
    if not reason:
        may_set_aside = facts.data.is_sparse and facts.wants_least_norm
        attempts += _iterative_attempts(facts, may_set_aside=may_set_aside)
        reason = "conjugate gradients fell short"
        if prices.dual_cholesky < math.inf:
            attempts += _dual_attempts(facts, reason)
        if min(prices.cholesky, prices.qr) == math.inf:
            return Plan(tuple(attempts), accepts_uncertain_rank=prices.direct == math.inf)
    return Plan((*attempts, *_primal_attempts(facts, reason)))


def choose_iterative(facts: Facts) -> Plan:
    """Return a plan of CG alone, for the regression that block elimination begins with."""
    return Plan(tuple(_iterative_attempts(_with_dual_if_usable(facts), may_set_aside=False)))


def starts_with_gram(data: DataFacts, tol: float, *, is_smooth: bool) -> bool:
    """Say whether the first pass should gather XᵀX, because the first method will need it."""
    if not is_smooth:
        return _is_gram_cheap(data)
    return data.prices.cholesky < math.inf and bool(_reason_to_factor(data, tol))


def solves_targets_apart(facts: Facts) -> bool:
    """Say whether each target should have a plan of its own, since it needs its own columns."""
    shares_gram = facts.has_gram or _is_gram_cheap(facts.data)
    return facts.data.n_targets > 1 and not (facts.is_smooth or shares_gram)


# Least squares and ridge


def _without_dual(facts: Facts) -> Facts:
    prices = facts.data.prices._replace(dual_cholesky=math.inf)
    return facts._replace(data=facts.data._replace(prices=prices))


def _with_dual_if_usable(facts: Facts) -> Facts:
    """Rule out the method on X·Xᵀ where it would not give the optimum that is wanted.

    It always starts from zero, and so cannot find the optimum nearest to another start.
    """
    is_usable = facts.has_dual_form and facts.wants_least_norm and not facts.is_tall
    if is_usable or facts.data.prices.dual_cholesky == math.inf:
        return facts
    return _without_dual(facts)


def _reason_to_factor(
    data: DataFacts, tol: float, has_gram: bool = False, wants_rank: bool = False
) -> str | None:
    """Return why a direct solver should go first, or None if CG should."""
    price = data.prices.direct
    if data.is_small:
        return "X is small"
    if price == math.inf:
        return None
    if wants_rank:
        return "the rank is asked for"
    is_cheapest = price <= _preconditioned_price(data, tol) and _beats_plain_cg(price, data, tol)
    if is_cheapest and (has_gram or not _suits_float32_cg(data, tol)):
        return f"it costs only {price:.0f} passes over X"
    return "the Gram matrix is at hand" if has_gram else None


def _dual_attempts(facts: Facts, reason: str) -> list[Attempt]:
    """Return Cholesky on X·Xᵀ, first in float32 if that looks good enough."""
    reason = f"X is wide and {reason}"
    if facts.data.is_small:
        return [Attempt(DualCholesky(LAST_DIGIT), reason)]
    attempts = []
    price = facts.data.prices.dual_cholesky
    if not facts.has_gram and _repays_float32(price, facts.data, facts.tol):
        looks_easy = f"{reason}, and it looks well conditioned"
        attempts.append(Attempt(DualCholesky(single=True), looks_easy))
    return [*attempts, Attempt(DualCholesky(), reason)]


def _primal_attempts(facts: Facts, reason: str) -> list[Attempt]:
    """Return Cholesky on XᵀX, if X is tall, and then QR."""
    goal = LAST_DIGIT if facts.data.is_small else None
    if not (facts.is_tall and facts.data.prices.cholesky < math.inf):
        return [Attempt(QR(goal), reason)]
    cholesky = Cholesky(goal, _SMALL_CONTRACTION) if facts.data.is_small else Cholesky()
    return [Attempt(cholesky, reason), Attempt(QR(goal), "it does not square X's condition number")]


def _iterative_attempts(facts: Facts, *, may_set_aside: bool) -> list[Attempt]:
    """Return CG under ever stronger preconditioners.

    If `may_set_aside`, block elimination is tried wherever a few columns may be the trouble.
    """
    prices = facts.data.prices
    # CG gives up once the rest of its way looks dearer than a direct solver.
    direct = min(prices.cholesky + _REFINEMENT_PASSES, prices.dual_cholesky, prices.qr)
    preconditioned = _preconditioned_price(facts.data, facts.tol)
    odd = "the trouble may lie in the few columns whose units or means are least like the rest"
    few_odd = BlockElimination(OddColumns(at_least=1, at_most=8))
    more_odd = BlockElimination(OddColumns(at_least=9))

    attempts = []
    if facts.is_underdetermined:
        reason = "they are in far larger units than the rest"
        attempts.append(Attempt(BlockElimination(HeavyColumns()), reason))

    after = ANY_FAILURE  # the statuses that lead on from the attempts so far to the next CG
    if facts.data.has_categories and preconditioned < math.inf:
        reason = "the levels of a category share no row, and so are cheap to eliminate"
        attempts.append(Attempt(FixedEffectsCG(direct), reason))
        after = frozenset({Status.NO_PRECONDITIONER, Status.NOT_LEAST_NORM})
        preconditioned = math.inf  # That was the best preconditioner that there is.

    if facts.wants_least_norm and facts.is_underdetermined:
        reason = "X is wide, and that leads to the optimum of least norm"
        attempts.append(Attempt(RowSpaceCG(direct), reason, after))
    elif not _is_worth_preconditioning(facts, preconditioned, direct):
        cost = f"costs {direct:.0f} passes over X" if direct < math.inf else "would be too large"
        attempts.append(Attempt(JacobiCG(direct), f"the cheapest factorisation left {cost}", after))
    else:
        cost = f"about {preconditioned:.0f} passes over X"
        if not _beats_plain_cg(preconditioned, facts.data, facts.tol):
            reason = f"a preconditioner would cost {cost}"
            attempts.append(Attempt(JacobiCG(preconditioned, least_norm_budget=direct), reason))
            # Ill conditioning that shows so soon comes from a few columns, not from many.
            attempts.append(Attempt(few_odd, odd, frozenset({Status.ILL_CONDITIONED})))
            after = ANY_FAILURE - {Status.RANK_UNCERTAIN}
        reason = f"that factor, at {cost}, looks cheaper than going without"
        if prices.sparse_factor <= prices.float32_factor:
            attempts.append(Attempt(SparseFactorCG(direct, preconditioned), reason, after))
        else:
            attempts.append(Attempt(Float32FactorCG(direct), reason, after))
        if direct == math.inf:
            unbuilt = frozenset({Status.NO_PRECONDITIONER})
            attempts.append(Attempt(JacobiCG(), "no factorisation can be had", unbuilt))

    # `few_odd` may be listed twice, but no method is run twice.
    attempts.append(Attempt(few_odd, odd, _COLUMN_TROUBLE))
    attempts.append(Attempt(more_odd, "more columns may be involved", _COLUMN_TROUBLE))
    return [a for a in attempts if may_set_aside or not isinstance(a.method, BlockElimination)]


def _is_worth_preconditioning(facts: Facts, preconditioned: float, direct: float) -> bool:
    """Say whether CG with an approximate factor of XᵀX is likely to beat a direct solver."""
    return facts.is_tall and (preconditioned < direct or _suits_float32_cg(facts.data, facts.tol))


def _log_tol(tol: float) -> float:
    """Return log(tol), kept within the range where counts of steps follow from it."""
    return math.log(min(max(tol, LEAST_TOL), 0.1))


def _chance_rate(data: DataFacts) -> float:
    """Return the factor by which a step of plain CG cuts the error if X's entries are independent.

    That is (√κ − 1) / (√κ + 1), which the Marchenko-Pastur law makes √(short side / long side).
    The worst directions of a sparse X lie in its rare columns, which any ridge soon settles.
    """
    short, long = sorted((data.n_rows, data.n_columns))
    return min(math.sqrt(short / long), 0.35 if data.is_sparse else 0.9)


def _preconditioned_price(data: DataFacts, tol: float) -> float:
    """Return the price of CG with an approximate factorisation, that factorisation included.

    After four passes to set up, each step gains about two digits and costs a pass and a half.
    """
    factor = min(data.prices.float32_factor, data.prices.sparse_factor)
    return factor + 4 + 1.5 * _log_tol(tol) / math.log(1e-2)


def _beats_plain_cg(price: float, data: DataFacts, tol: float) -> bool:
    """Say whether a method of this price is to be preferred to CG on standardised columns.

    The steps of CG grow as the square root of the condition number.
    """
    passes = _CERTAINTY_PREMIUM * (3 + _log_tol(tol) / math.log(_chance_rate(data)))
    if price <= passes or price > passes * math.sqrt(MAX_COLLINEARITY):
        return price <= passes  # No sample of X could change the answer, so none is read.
    return price <= passes * math.sqrt(data.collinearity())


def _repays_float32(price: float, data: DataFacts, tol: float) -> bool:
    """Say whether halving the price of a Cholesky factor repays the steps that float32 adds.

    The *contraction* is a bound on the factor by which a step cuts the error. The worse X's
    condition, the less a step gains. Each costs about two passes.
    """
    saving = price / 2 - 1.5  # less the passes that check the answer
    if not (data.has_float32_gram and 2 < saving < math.inf):
        return False
    short = min(data.n_rows, data.n_columns)
    contraction = SINGLE_PRECISION_ERROR * math.sqrt(short) / (1 - _chance_rate(data)) ** 2
    contraction *= data.collinearity() ** 1.3  # A sample shows only a part of the collinearity.
    # That bound is pessimistic by a factor of about 30.
    n_steps = math.ceil(_log_tol(tol) / math.log(min(contraction / 30, 0.5)) - 0.3)
    return contraction < 0.1 and saving > 2 * n_steps


def _suits_float32_cg(data: DataFacts, tol: float) -> bool:
    """Say whether X looks so well conditioned that a float32 factor beats one in float64."""
    prices = data.prices
    return prices.float32_factor < prices.cholesky and _repays_float32(prices.cholesky, data, tol)


# An L1 term or bounds


def _is_gram_cheap(data: DataFacts) -> bool:
    """Say whether the Gram matrix of all the columns costs less than working sets would."""
    return data.prices.active_set <= _WORKING_SET_PASSES * data.n_targets


def _nonsmooth_attempts(facts: Facts) -> list[Attempt]:
    """Return the active-set method, and projected CG for when too many columns are in use."""
    if facts.has_gram or _is_gram_cheap(facts.data):
        return [Attempt(ActiveSetMethod(whole=True), "X's Gram matrix is cheap")]

    attempts = []
    matrix_budget = ITERATIVE_PASSES
    can_start_roughly = facts.data.has_quick_cycles and facts.largest_offset < _MAX_UNCENTRED_OFFSET
    if can_start_roughly and facts.n_violators > _MANY_VIOLATORS:
        attempts.append(
            Attempt(
                SparseCoordinateDescent(),
                "X has few entries, so that is a cheap way to a good start",
            )
        )
        matrix_budget *= _WORKING_SET_ROUNDS  # From that start, one round is enough.
    projected = ProjectedConjugateGradients(_WORKING_SET_ROUNDS)
    too_large = frozenset({Status.TOO_LARGE})
    return [
        *attempts,
        Attempt(ActiveSetMethod(matrix_budget), "few columns may be needed"),
        Attempt(projected, "that needs no Gram matrix", too_large),
        Attempt(ActiveSetMethod(), "no cheaper method has succeeded", too_large),
    ]
