"""A particle filter over the experts of a sequence, with their Markov functions integrated out.

This is the conditional discrete particle filter with backward sampling of Whiteley, Andrieu and
Doucet (2010). A particle is a history of experts and outliers, with a Kalman filter for each
function. There is at most one particle for each *cell*: an expert, and the number of sites since
the last switch or outlier. A switch costs much at once and may pay only later, so it keeps a cell
of its own instead of competing for survival. Cells with little of their expert's weight are thinned
at random, as in Fearnhead and Clifford (2003).

A belief about a function's state is (3, 4), as in `kalman`. What later sites say of a state x is
stored as [R | d], also (3, 4), for the likelihood exp(-|R x - d|^2 / 2).
"""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.gp.solvers.kalman import log_density, predict, update

# An expert's cells: so many sites after a switch, so many after an outlier, and one for the rest.
AFTER_SWITCH, AFTER_OUTLIER = 5, 3
CELLS = AFTER_SWITCH + AFTER_OUTLIER + 1
THINNED_BELOW = -7.0  # the log of a cell's weight over that of its expert's best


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


class Filtered(NamedTuple):
    """The particles at every site. Most have most of their past in common, so they share beliefs.

    Attributes
    ----------
    weights : (sites, cells)
        In logs. With no path, the last site's sum is an unbiased estimate of the sum over paths.
    held : (sites, cells, functions)
        Where a particle's belief about each function lies in `beliefs`, (distinct, 3, 4).
    """

    weights: Floats
    held: Ints
    beliefs: Floats


@jit(error_model="numpy")
def filter_forward(system: SwitchingSystem, path: Ints, uniforms: Floats) -> Filtered:
    """Run the particles, one of which follows `path` (sites,) unless it is empty.

    `uniforms` is (sites, cells, 2). Those along the path are changed to ones that would choose it.
    """
    links, moves, shocks, measured, constants, power = system
    (n_sites, n_experts), n_functions = links.shape[:2], len(moves)
    n_cells, n_outputs = n_experts * CELLS, n_functions // n_experts
    weights = np.full((n_sites + 1, n_cells), -np.inf)
    held = np.empty((n_sites + 1, n_cells, n_functions), np.int32)
    most = n_cells * (n_functions + n_outputs)  # beliefs at one site
    beliefs, work = np.empty((n_functions + n_sites * most, 3, 4)), np.empty((3, 3))
    # For each belief of the last site: where its prediction lies, and its log term with each flag.
    predicted, terms = np.empty(most, np.int64), np.empty((most, 2))
    offers = np.empty(2 * n_cells * n_experts)
    ends = np.empty((2, 2 * n_cells * n_experts), np.int64)
    parents, totals = np.zeros(n_cells, np.int64), np.empty(n_cells)
    # Before the first site there is one particle.
    weights[0, 0], kept, first, end = 0.0, 0, 0, n_functions
    for j in range(n_functions):
        held[0, 0, j], beliefs[j] = j, 0.0
    for t in range(n_sites):
        predicted[: end - first] = -1
        count, last, first = 0, first, end
        for parent in range(n_cells):
            if weights[t, parent] == -np.inf:
                continue
            for j in range(n_functions):
                old = held[t, parent, j]
                if predicted[old - last] >= 0:
                    continue
                predict(beliefs[old], moves[j, t], shocks[j, t], beliefs[end], work)
                for flag in range(2):
                    value, precision = measured[j, flag, 0, t], measured[j, flag, 1, t]
                    term = log_density(beliefs[end], value, precision) if precision > 0 else 0.0
                    terms[old - last, flag] = power * term
                predicted[old - last], end = end, end + 1
            for k in range(n_experts):
                linked = weights[t, parent] + links[t, parent // CELLS, k]
                for flag in range(2):
                    offer = linked + constants[k, flag, t]
                    if not offer > -np.inf:
                        continue
                    for j in range(k * n_outputs, (k + 1) * n_outputs):
                        offer += terms[held[t, parent, j] - last, flag]
                    offers[count], ends[0, count] = offer, parent
                    ends[1, count], count = _child(parent, k, flag), count + 1
        kept_parent, kept = kept, _child(kept, path[t] // 2, path[t] % 2) if len(path) else -1
        _resample(
            offers[:count], ends, uniforms[t], kept_parent, kept, weights[t + 1], parents, totals
        )
        for cell in range(n_cells):
            if weights[t + 1, cell] == -np.inf:
                continue
            k, flag = cell // CELLS, int(cell % CELLS == AFTER_SWITCH)
            parent = kept_parent if cell == kept else parents[cell]
            for j in range(n_functions):
                held[t + 1, cell, j] = predicted[held[t, parent, j] - last]
            for j in range(k * n_outputs, (k + 1) * n_outputs):
                if measured[j, flag, 1, t] > 0:
                    for row in range(3):
                        for column in range(4):
                            beliefs[end, row, column] = beliefs[held[t + 1, cell, j], row, column]
                    update(beliefs[end], measured[j, flag, 0, t], measured[j, flag, 1, t], 1.0)
                    held[t + 1, cell, j], end = end, end + 1
    return Filtered(weights[1:], held[1:], beliefs[:end])


@jit(error_model="numpy")
def draw_backward(system: SwitchingSystem, filtered: Filtered, exponentials: Floats) -> Ints:
    """A path (sites,) from the particles of `filter_forward`, given (sites, cells) variates."""
    links, moves, shocks, measured, _, power = system
    weights, held, beliefs = filtered
    n_sites, n_cells, n_functions = held.shape
    n_outputs = n_functions // links.shape[1]
    drawn = np.empty(n_sites, np.int64)
    later, whitened, root = np.zeros((n_functions, 3, 4)), np.empty((4, 4)), np.empty((3, 3))
    shock, terms = np.zeros((3, 4)), np.full(len(beliefs), np.nan)
    for t in range(n_sites - 1, -1, -1):
        cell, best = 0, -np.inf
        for other in range(n_cells):
            score = weights[t, other]
            if t + 1 < n_sites:
                score += links[t + 1, other // CELLS, drawn[t + 1] // 2]
            if score == -np.inf:
                continue
            for j in range(n_functions):
                at = held[t, other, j]
                if np.isnan(terms[at]):
                    terms[at] = power * _whiten(later[j], beliefs[at], whitened, root)
                score += terms[at]
            score -= np.log(exponentials[t, other])  # the Gumbel-max draw
            if score > best:
                cell, best = other, score
        k, flag = cell // CELLS, int(cell % CELLS == AFTER_SWITCH)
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
        return expert * CELLS + flag * AFTER_SWITCH
    last = (expert + 1) * CELLS - 1
    return last if cell % CELLS == AFTER_SWITCH - 1 else min(cell + 1, last)


@jit(inline="always", error_model="numpy")
def _resample(
    offers: Floats,
    ends: Ints,
    uniforms: Floats,
    kept_parent: int,
    kept: int,
    weights: Floats,
    parents: Ints,
    totals: Floats,
) -> None:
    """Give each cell the sum of its `offers`, and one of their parents, then thin all but `kept`.

    `ends` is (2, offers): the parent and the cell of each. `weights` come as -inf.
    """
    for i in range(len(offers)):
        if offers[i] > weights[ends[1, i]]:
            weights[ends[1, i]] = offers[i]
    for cell in range(len(totals)):
        totals[cell] = 0.0
    for i in range(len(offers)):
        offers[i] = _exp(offers[i] - weights[ends[1, i]])
        if ends[0, i] == kept_parent and ends[1, i] == kept:
            uniforms[kept, 0] = totals[kept] + uniforms[kept, 0] * offers[i]
        totals[ends[1, i]] += offers[i]
    if kept >= 0:
        uniforms[kept, 0] /= totals[kept]
    for cell in range(len(totals)):
        if totals[cell] > 1:
            weights[cell] += np.log(totals[cell])
        totals[cell] *= uniforms[cell, 0]
    for i in range(len(offers)):
        if offers[i] > 0 and totals[ends[1, i]] >= 0:
            parents[ends[1, i]] = ends[0, i]
            totals[ends[1, i]] -= offers[i]
    for first in range(0, len(weights), CELLS):
        least = -np.inf
        for cell in range(first, first + CELLS):
            least = max(least, weights[cell] + THINNED_BELOW)
        for cell in range(first, first + CELLS):
            if -np.inf < weights[cell] < least:
                chance = _exp(weights[cell] - least)
                if cell == kept:
                    uniforms[cell, 1] *= chance
                weights[cell] = least if cell == kept or uniforms[cell, 1] < chance else -np.inf


@jit(inline="always")
def _exp(log: float) -> float:
    """Of a share of a sum. Below e^-37 rounding would remove it."""
    return 1.0 if log == 0 else np.exp(log) if log > -37 else 0.0


@jit(inline="always")
def _dot(a: Floats, b: Floats) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@jit(inline="always", error_model="numpy")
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
