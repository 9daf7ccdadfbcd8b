"""Fits at descending alphas with an L1 term or `positive`. Each starts from the last."""

from dataclasses import dataclass

import numpy as np

from fastgd._limits import PATH_TOL, STRAY
from fastgd._model.loss import DataLoss
from fastgd._model.penalty import Penalty, Terms
from fastgd._model.problem import Problem
from fastgd._model.rows import CentredRows
from fastgd._solvers.active_set import working_set
from fastgd._solvers.active_set.optimality import allowed_slope
from fastgd._solvers.active_set.quadratic import Optima, Quadratic, is_affordable
from fastgd._solvers.routes import Route
from fastgd._types import Array, DoubleDouble

# Heuristics.
_FIRST_STRETCH = 12  # alphas that one pass checks
_MAX_STRAY = 1e-10


def _n_trusted(model: Quadratic, found: Optima, terms: Terms, strengths: Array, size: Array) -> int:
    """How many of the fits, from the first, are right for every target."""
    is_right = ~np.isnan(found.inverse_norm)
    # A root is as good as QR, unless a faint ridge must split a sum among dependent columns.
    if model.has_ridge or not model.is_root:
        is_right &= found.inverse_norm * found.noise <= PATH_TOL * size
    if not model.is_root:
        is_right &= found.inverse_norm * found.noise**2 <= PATH_TOL**2 * found.value
    u, residual_rms = found.u.swapaxes(0, 1), np.sqrt(found.value.T)
    objective = residual_rms**2 / 2 + strengths[:, None] * terms.value(u)
    allowed = allowed_slope(model.problem, u, objective, residual_rms, PATH_TOL)
    is_right &= found.slope + found.noise <= allowed.T
    return int(np.append(is_right.all(axis=0), False).argmin())


def _follow(model: Quadratic, u: Array, terms: Terms, strengths: Array) -> Array:
    found = model.minimise(model.expansion(u), terms, strengths)
    size = model.problem.size(found.u.swapaxes(0, 1)).T
    stray = np.clip(found.inverse_norm * found.noise, STRAY * size, _MAX_STRAY * size)
    found.u[abs(found.u) <= stray[..., None]] = 0
    return found.u[:, : _n_trusted(model, found, terms, strengths, size)]


def in_all_columns(
    problem: Problem, start: Array, terms: Terms, strengths: Array, matrix_budget: float
) -> Array:
    """u for each target and strength, as far as the Gram matrix, and then the root, can go."""
    has_ridge, paths = bool(problem.penalty.l2), [np.empty((len(start), 0, start.shape[1]))]
    by_root = Quadratic.needs_root(start.shape[1], problem.loss.max_rank, has_ridge)
    for is_root in (False, True)[by_root:]:
        if not (len(strengths) and is_affordable(problem, is_root, matrix_budget)):
            break
        model = Quadratic(problem, has_ridge=has_ridge, by_root=is_root)
        paths.append(path := _follow(model, start, terms, strengths))
        start, strengths = path[:, -1] if path.size else start, strengths[path.shape[1] :]
    return np.concatenate(paths, axis=1)


def _gradients(problem: Problem, part: Problem, u: Array, columns: Array) -> Array:
    """At each row of the part's u, for the one target, in one pass."""
    if problem.loss.data.costs.row_gram < np.inf and part.loss.data.costs.row_gram < np.inf:
        # The residuals need only the part's columns, which halves the work.
        rows, coef = CentredRows(part), part.coef_of(u)
        y_mean = DoubleDouble(*(half.repeat(len(u)) for half in part.loss.y_mean))
        misfit = rows.misfit(coef, part.loss.intercepts(coef, y_mean), rows.y, compensated=False)
        sums = CentredRows(problem).combine(misfit, compensated=False)
        return np.asarray(problem.of_columns(sums) / -problem.scale)
    whole = np.zeros((len(u), len(problem.varying)))
    whole[:, columns] = u
    return np.asarray(problem.hessp(whole, penalised=slice(0))[0] - problem.cross)


def by_working_sets(
    problem: Problem, u: Array, terms: Terms, strengths: Array, matrix_budget: float
) -> Array:
    """The same for one target. A stretch of alphas shares a working set, and then one pass checks
    them all. Where it fails, it shows which columns the next set needs."""
    l1, d = terms.l1, len(problem.varying)
    path, done, stretch = np.zeros((len(strengths), d)), 0, _FIRST_STRETCH
    needed = u[0] != 0
    size = max(working_set.first_size(d), 2 * int(needed.sum()))
    gradient = _gradients(problem, problem, u, np.arange(d)) if needed.any() else -problem.cross
    priority = terms._replace(l1=l1 * strengths[:stretch][-1]).violations(gradient)[0]
    while done < len(strengths):
        columns = working_set.foremost(np.where(needed, np.inf, priority), size)
        part, ahead = working_set.on_columns(problem, columns), strengths[done:][:stretch]
        ahead = strengths[done:] if part is problem else ahead
        found = in_all_columns(part, u[:, columns], terms.on(columns), ahead, matrix_budget)[0]
        if not len(found):
            break
        tried = path[done : done + len(found)]
        tried[:, columns] = found
        if part is problem:
            return path[None, : done + len(found)]

        gradients, noise = _gradients(problem, part, found, columns), part.hessp_error(found)
        noise += problem.summing_error(problem.loss.moments) * problem.y_std
        thresholds = l1 * ahead[: len(found), None]
        excess = terms._replace(l1=thresholds).violations(gradients)
        # A tie, such as a copy of a column in use, is left out unless rounding could hide a gain.
        is_wanted = excess + working_set.ROUNDING_MARGIN * noise[:, None] >= PATH_TOL * thresholds
        is_wanted[:, columns] = False
        n_right = int(np.append(is_wanted.any(axis=1), True).argmax())
        used, priority = int(np.count_nonzero(found[-1])), excess[-1]
        u, done = tried[[n_right - 1]] if n_right else u, done + n_right
        needed = (u[0] != 0) | tried[n_right:].any(axis=0) | is_wanted[n_right : n_right + 1].any(0)
        size = max(int(needed.sum()) + used + len(columns) // 8, size if n_right else size * 5 // 4)
        stretch = stretch * 3 // 2 if n_right == stretch else max(stretch - n_right, _FIRST_STRETCH)
        tried[n_right:] = 0
    return path[None, :done]


@dataclass(frozen=True)
class ActiveSetPath:
    """The active-set method at each alpha in turn, on all the columns or on working sets."""

    route = Route.ACTIVE_SET_PATH
    matrix_budget: float = np.inf  # the most that a working set's matrix may cost, in passes
    whole: bool = False

    def follow(
        self, loss: DataLoss, penalty: Penalty, alphas: Array, start: Array, out: Array
    ) -> int:
        """Write the coef at each descending alpha to `out`, and return how many are right."""
        alphas = alphas[alphas > 0]
        if not len(alphas):
            return 0
        problem = Problem(loss, penalty._replace(alpha=alphas[-1]))
        if not len(problem.varying):
            return len(alphas)
        terms, strengths = problem.terms(penalty._replace(alpha=alphas[0])), alphas / alphas[0]
        u, budget = problem.u_of(start), self.matrix_budget
        if self.whole:
            paths = list(in_all_columns(problem, u, terms, strengths, budget))
        else:
            paths = [
                by_working_sets(
                    problem.part(target=t), u[[t]], terms._replace(l1=l1[None]), strengths, budget
                )[0]
                for t, l1 in enumerate(terms.l1)
            ]
        for target, path in enumerate(paths):
            out[: len(path), target] = problem.coef_of(path)
        return min(map(len, paths))
