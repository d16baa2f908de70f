"""A particle filter over the experts of a sequence, with their Markov functions integrated out.

This is the conditional discrete particle filter with backward sampling of Whiteley, Andrieu and
Doucet (2010). A particle is a history of experts and outliers, with a Kalman filter for each
function. There is one particle for each *cell*: an expert, and either the length of its current
run or an outlier. A switch costs much at once and may pay only later, so it keeps a cell of its own
instead of competing for survival.

A belief about a function's state is (3, 4), as in `kalman`. What later sites say of a state x is
stored as [R | d], also (3, 4), for the likelihood exp(-|R x - d|^2 / 2).
"""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.gp.solvers.kalman import log_density, predict, update

RUN_LENGTHS = 6  # the last of these cells holds every longer run too
CELLS = RUN_LENGTHS + 1
NEGLIGIBLE = -37.0  # the log of a share that rounding removes from a sum


class SwitchingSystem(NamedTuple):
    """A density over paths. A path has twice each site's expert, plus its outlier flag.

    The functions are each expert's outputs in turn.

    Attributes
    ----------
    links : (sites, experts, experts)
        The log weight of each expert at the site before, and each at this one.
    moves, shocks : (functions, sites, 3, 3)
        The transition of each state from the site before, and the covariance that it adds.
    measured : (functions, flags, 3, sites)
        Its first two rows are y less the mean, and its precision, which is 0 where there is no y.
    constants : (experts, flags, sites)
        The log terms that do not involve the functions.
    power
        On the terms that do.
    """

    links: Floats
    moves: Floats
    shocks: Floats
    measured: Floats
    constants: Floats
    power: float


@jit(error_model="numpy")
def filter_forward(system: SwitchingSystem, path: Ints, uniforms: Floats) -> tuple[Floats, Floats]:
    """Run the particles, one of which follows `path` (sites,) unless it is empty.

    `uniforms` is (sites, experts, 3).

    Returns
    -------
    weights : (sites, cells)
        In logs. With no path, the last site's sum is an unbiased estimate of the sum over paths.
    filters : (sites, cells, functions, 3, 4)
    """
    links, moves, shocks, measured, constants, power = system
    (n_sites, n_experts), n_functions = links.shape[:2], len(moves)
    n_cells, n_outputs = n_experts * CELLS, n_functions // n_experts
    weights = np.full((n_sites + 1, n_cells), -np.inf)
    filters = np.empty((n_sites + 1, n_cells, n_functions, 3, 4))
    predicted, work = np.empty((n_cells, n_functions, 3, 4)), np.empty((3, 3))
    offers = np.empty((n_cells, n_cells))  # to each cell, from each particle
    # Before the first site there is one particle.
    weights[0, 0], filters[0], kept = 0.0, 0.0, 0
    for t in range(n_sites):
        offers[:] = -np.inf
        for parent in range(n_cells):
            if weights[t, parent] == -np.inf:
                continue
            for j in range(n_functions):
                predict(
                    filters[t, parent, j], moves[j, t], shocks[j, t], predicted[parent, j], work
                )
            for k in range(n_experts):
                for flag in range(2):
                    offer = (
                        weights[t, parent] + links[t, parent // CELLS, k] + constants[k, flag, t]
                    )
                    for j in range(k * n_outputs, (k + 1) * n_outputs):
                        value, precision = measured[j, flag, 0, t], measured[j, flag, 1, t]
                        if precision > 0 and offer > -np.inf:
                            offer += power * log_density(predicted[parent, j], value, precision)
                    offers[_child(parent, k, flag), parent] = offer
        kept_parent, kept = kept, _child(kept, path[t] // 2, path[t] % 2) if len(path) else -1
        for cell in range(n_cells):
            k, flag = cell // CELLS, int(cell % CELLS == RUN_LENGTHS)
            # Only the first run length, the last and the outlier have a choice of parents.
            uniform = uniforms[t, k, min(cell % CELLS, 1) + flag]
            parent, weights[t + 1, cell] = _choose(offers[cell], uniform)
            if weights[t + 1, cell] == -np.inf:
                continue
            parent = kept_parent if cell == kept else parent
            for j in range(n_functions):
                for row in range(3):
                    for column in range(4):
                        filters[t + 1, cell, j, row, column] = predicted[parent, j, row, column]
            for j in range(k * n_outputs, (k + 1) * n_outputs):
                update(filters[t + 1, cell, j], measured[j, flag, 0, t], measured[j, flag, 1, t])
    return weights[1:], filters[1:]


@jit(error_model="numpy")
def draw_backward(
    system: SwitchingSystem, weights: Floats, filters: Floats, uniforms: Floats
) -> Ints:
    """A path (sites,) from the particles of `filter_forward`. `uniforms` is (sites,)."""
    links, moves, shocks, measured, _, power = system
    n_sites, n_cells, n_functions = filters.shape[:3]
    n_outputs = n_functions // links.shape[1]
    drawn, scores = np.empty(n_sites, np.int64), np.empty(n_cells)
    later, whitened, root = np.zeros((n_functions, 3, 4)), np.empty((4, 4)), np.empty((3, 3))
    shock = np.zeros((3, 4))
    for t in range(n_sites - 1, -1, -1):
        for cell in range(n_cells):
            scores[cell] = weights[t, cell]
            if t + 1 < n_sites:
                scores[cell] += links[t + 1, cell // CELLS, drawn[t + 1] // 2]
            for j in range(n_functions if scores[cell] > -np.inf else 0):
                scores[cell] += power * _whiten(later[j], filters[t, cell, j], whitened, root)
        cell = _choose(scores, uniforms[t])[0]
        k, flag = cell // CELLS, int(cell % CELLS == RUN_LENGTHS)
        drawn[t] = 2 * k + flag
        for j in range(n_functions):
            if j // n_outputs == k:
                _absorb(later[j], measured[j, flag, 0, t], measured[j, flag, 1, t], whitened)
            for row in range(3):
                for column in range(3):
                    shock[row, column] = shocks[j, t, row, column]
            _whiten(later[j], shock, whitened, root)
            for row in range(3):
                for column in range(3):
                    later[j, row, column] = _dot(whitened[row], moves[j, t, :, column])
                later[j, row, 3] = whitened[row, 3]
    return drawn


@jit(inline="always")
def _child(cell: int, expert: int, flag: int) -> int:
    """The cell that a particle moves to, if the next site has this `expert` and outlier `flag`."""
    if flag or cell // CELLS != expert:
        return expert * CELLS + flag * RUN_LENGTHS
    return min(cell + 1, expert * CELLS + RUN_LENGTHS - 1)


@jit(error_model="numpy")
def _choose(logs: Floats, uniform: float) -> tuple[int, float]:
    """An index drawn in proportion to exp(`logs`), and the log of their sum. They are used up."""
    chosen = int(np.argmax(logs))
    top, total = logs[chosen], 0.0
    for index, log in enumerate(logs):
        logs[index] = 1.0 if log == top else np.exp(log - top) if log - top > NEGLIGIBLE else 0.0
        total += logs[index]
    left = uniform * total
    for index, share in enumerate(logs):
        if share > 0 and left >= 0:
            chosen, left = index, left - share
    return chosen, top + np.log(total) if total > 1 else top


@jit(inline="always")
def _dot(a: Floats, b: Floats) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@jit(error_model="numpy")
def _whiten(later: Floats, belief: Floats, out: Floats, root: Floats) -> float:
    """The log likelihood of the later sites under `belief`, up to a constant.

    With L L' = I + R P R', it leaves L^-1 [R | d - R m] in `out`.
    """
    squares, volume = 0.0, 1.0
    for i in range(3):
        spread = _dot(later[i], belief[0]), _dot(later[i], belief[1]), _dot(later[i], belief[2])
        for column in range(3):
            out[i, column] = later[i, column]
        out[i, 3] = later[i, 3] - _dot(later[i], belief[:, 3])
        pivot = 1 + _dot(spread, later[i])
        for j in range(i):
            known = root[i, 0] * root[j, 0] if j else 0.0
            root[i, j] = (_dot(spread, later[j]) - known) / root[j, j]
            pivot -= root[i, j] ** 2
            for column in range(4):
                out[i, column] -= root[i, j] * out[j, column]
        root[i, i] = np.sqrt(max(pivot, 1.0))
        for column in range(4):
            out[i, column] /= root[i, i]
        squares, volume = squares + out[i, 3] ** 2, volume * root[i, i]
    return -0.5 * squares - np.log(volume)


@jit(error_model="numpy")
def _absorb(later: Floats, value: float, precision: float, work: Floats) -> None:
    """Add a measurement as a fourth row of [R | d], and rotate it away again."""
    for i in range(4):
        for column in range(4):
            work[i, column] = later[i, column] if i < 3 else 0.0
    work[3, 0] = np.sqrt(precision)
    work[3, 3] = work[3, 0] * value
    for i in range(3):
        for below in range(i + 1, 4):
            length = np.sqrt(work[i, i] ** 2 + work[below, i] ** 2)
            cosine, sine = (work[i, i] / length, work[below, i] / length) if length else (1.0, 0.0)
            for column in range(4):
                upper, lower = work[i, column], work[below, column]
                work[i, column] = cosine * upper + sine * lower
                work[below, column] = cosine * lower - sine * upper
        for column in range(4):
            later[i, column] = work[i, column]
