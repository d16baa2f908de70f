"""A particle filter over the experts of a sequence, with their Markov functions integrated out.

This is the conditional discrete particle filter with backward sampling of Whiteley, Andrieu and
Doucet (2010). A particle is a history of experts, with a Kalman filter for each expert. There is
one particle for each *cell*: an expert, and the length of its current run. A switch costs much at
once and may pay only later, so it keeps a cell of its own instead of competing for survival.

A belief about a function's state is (3, 4), as in `kalman`. What later sites say of a state x is
stored as [R | d], also (3, 4), for the likelihood exp(-|R x - d|^2 / 2).
"""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.gp.solvers.kalman import log_density, predict, update

RUN_LENGTHS = 6  # the last cell of each expert holds every longer run too


class SwitchingSystem(NamedTuple):
    """A density over paths, which give an expert to each site.

    Attributes
    ----------
    links : (sites, experts, experts)
        The log weight of each expert at the site before, and each at this one.
    moves : (sites, experts, 3, 3)
        The transition of each expert's state from the site before.
    shocks : (sites, experts, 3, 3)
        The covariance that each transition adds.
    measured : (sites, experts, 2)
        y less the expert's mean, and its precision, which is 0 where there is no y.
    """

    links: Floats
    moves: Floats
    shocks: Floats
    measured: Floats


@jit(error_model="numpy")
def filter_forward(system: SwitchingSystem, path: Ints, uniforms: Floats) -> tuple[Floats, Floats]:
    """Run the particles, one of which follows `path` (sites,) unless it is empty.

    `uniforms` is (sites, experts, 2).

    Returns
    -------
    weights : (sites, cells)
        In logs. With no path, the last site's sum is an unbiased estimate of the sum over paths.
    filters : (sites, cells, experts, 3, 4)
    """
    links, moves, shocks, measured = system
    n_sites, n_experts = links.shape[:2]
    n_cells = n_experts * RUN_LENGTHS
    weights = np.full((n_sites, n_cells), -np.inf)
    filters = np.empty((n_sites, n_cells, n_experts, 3, 4))
    predicted, work = np.empty((n_cells, n_experts, 3, 4)), np.empty((3, 3))
    offers = np.empty((n_cells, n_cells))  # to each cell, from each particle
    # Before the first site there is one particle, whose children all begin a run.
    previous, previous_filters = np.full(n_cells, -np.inf), np.zeros((n_cells, n_experts, 3, 4))
    previous[0], kept = 0.0, 0
    for t in range(n_sites):
        offers[:] = -np.inf
        for parent in range(n_cells):
            for k in range(n_experts if previous[parent] > -np.inf else 0):
                belief = predicted[parent, k]
                predict(previous_filters[parent, k], moves[t, k], shocks[t, k], belief, work)
                link = links[t, parent // RUN_LENGTHS, k]
                offers[_child(parent, k, t), parent] = (
                    previous[parent]
                    + link
                    + log_density(belief, measured[t, k, 0], measured[t, k, 1])
                )
        kept_parent, kept = kept, _child(kept, path[t], t) if len(path) else -1
        for cell in range(n_cells):
            # Only the first and last cells of an expert have a choice of parents.
            k = cell // RUN_LENGTHS
            parent, weights[t, cell] = _choose(
                offers[cell], uniforms[t, k, min(cell % RUN_LENGTHS, 1)]
            )
            source = predicted[kept_parent if cell == kept else parent]
            for entry in range(source.size if weights[t, cell] > -np.inf else 0):
                filters[t, cell].flat[entry] = source.flat[entry]
            update(filters[t, cell, k], measured[t, k, 0], measured[t, k, 1])
        previous, previous_filters = weights[t], filters[t]
    return weights, filters


@jit(error_model="numpy")
def draw_backward(
    system: SwitchingSystem, weights: Floats, filters: Floats, uniforms: Floats
) -> Ints:
    """A path (sites,) from the particles of `filter_forward`. `uniforms` is (sites,)."""
    links, moves, shocks, measured = system
    n_sites, n_cells, n_experts = filters.shape[:3]
    drawn, scores = np.empty(n_sites, np.int64), np.empty(n_cells)
    later, whitened, root = np.zeros((n_experts, 3, 4)), np.empty((4, 4)), np.empty((3, 3))
    shock = np.zeros((3, 4))
    for t in range(n_sites - 1, -1, -1):
        for cell in range(n_cells):
            scores[cell] = weights[t, cell]
            if t + 1 < n_sites:
                scores[cell] += links[t + 1, cell // RUN_LENGTHS, drawn[t + 1]]
            for k in range(n_experts if scores[cell] > -np.inf else 0):
                scores[cell] += _whiten(later[k], filters[t, cell, k], whitened, root)
        drawn[t] = _choose(scores, uniforms[t])[0] // RUN_LENGTHS
        _absorb(later[drawn[t]], measured[t, drawn[t]], whitened)
        for k in range(n_experts):
            for i, j in np.ndindex(3, 3):
                shock[i, j] = shocks[t, k, i, j]
            _whiten(later[k], shock, whitened, root)
            for i in range(3):
                for j in range(3):
                    later[k, i, j] = _dot(whitened[i], moves[t, k, :, j])
                later[k, i, 3] = whitened[i, 3]
    return drawn


@jit(inline="always")
def _child(cell: int, expert: int, t: int) -> int:
    """The cell that a particle moves to, if site `t` goes to `expert`."""
    if t == 0 or cell // RUN_LENGTHS != expert:
        return expert * RUN_LENGTHS
    return min(cell + 1, (expert + 1) * RUN_LENGTHS - 1)


@jit(error_model="numpy")
def _choose(logs: Floats, uniform: float) -> tuple[int, float]:
    """An index drawn in proportion to exp(`logs`), and the log of their sum."""
    top, total, chosen = -np.inf, 0.0, 0
    for log in logs:
        top = max(top, log)
    for log in logs:
        total += np.exp(log - top) if log > -np.inf else 0.0
    left = uniform * total
    for index, log in enumerate(logs):
        if log > -np.inf and left >= 0:
            chosen, left = index, left - np.exp(log - top)
    return chosen, top + np.log(total)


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
def _absorb(later: Floats, measured: Floats, work: Floats) -> None:
    """Add a measurement as a fourth row of [R | d], and rotate it away again."""
    for i in range(4):
        for column in range(4):
            work[i, column] = later[i, column] if i < 3 else 0.0
    work[3, 0] = np.sqrt(measured[1])
    work[3, 3] = work[3, 0] * measured[0]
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
