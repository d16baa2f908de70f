"""The loops over observed pairs that message passing runs.

An entity's vector is its effect followed by its factors. Given the other end b of a pair, the
latent is linear in the vector a of this end:

    xi = x . a + b[0],  with the direction x = (1, signs * b[1:]).

So each end of each pair holds one Gaussian site on x . a (Stern, Herbrich and Graepel 2009).
"""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import jit

LEAST_CAVITY_SHARE = 1e-6


class EntityMoments(NamedTuple):
    """Each entity's mean, (n, k), and covariance, (n, k, k)."""

    mean: Floats
    covariance: Floats


class PairEnds(NamedTuple):
    """One end of each of m pairs: its entity, and its site along one of `directions`, (m, k)."""

    entity: Ints
    directions: Floats
    precision: Floats
    shift: Floats


@jit(fastmath=True, inline="always")
def _cavity(
    end: PairEnds, posterior: EntityMoments, pair: int, mean: Floats, pull: Floats
) -> float:
    """Take a site out of its posterior. The covariance grows by the result times pull pull'."""
    i, along, variance = end.entity[pair], 0.0, 0.0
    for k in range(len(mean)):
        total = 0.0
        for n in range(len(mean)):
            total += posterior.covariance[i, k, n] * end.directions[pair, n]
        pull[k] = total
        variance += total * end.directions[pair, k]
        along += posterior.mean[i, k] * end.directions[pair, k]
    kept = max(1 - end.precision[pair] * variance, LEAST_CAVITY_SHARE)
    step = (end.shift[pair] - end.precision[pair] * along) / kept
    for k in range(len(mean)):
        mean[k] = posterior.mean[i, k] - step * pull[k]
    return end.precision[pair] / kept


@jit(fastmath=True)
def pair_moments(
    own: PairEnds, ours: EntityMoments, other: PairEnds, theirs: EntityMoments, signs: Floats
) -> tuple[Floats, Floats]:
    """The latent of each pair under the cavities of both ends. `signs` is (k,) and starts with 0.

    Returns
    -------
    directions : (m, k)
        x, from the other end's cavity.
    moments : (4, m)
        The mean and variance of x . a, then the mean and variance of the rest of xi.
    """
    count, size = own.directions.shape
    directions, moments = np.empty((count, size)), np.empty((4, count))
    a, b, a_pull, b_pull = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    x, w = np.empty(size), np.empty(size)
    for pair in range(count):
        i, j = own.entity[pair], other.entity[pair]
        a_growth = _cavity(own, ours, pair, a, a_pull)
        b_growth = _cavity(other, theirs, pair, b, b_pull)
        for k in range(size):
            x[k], w[k] = signs[k] * b[k], signs[k] * a[k]
        x[0] = w[0] = 1.0
        mean = variance = rest = a_overlap = b_overlap = 0.0
        for k in range(size):
            for n in range(size):
                own_cell, other_cell = ours.covariance[i, k, n], theirs.covariance[j, k, n]
                variance += x[k] * x[n] * own_cell
                rest += (w[k] * w[n] + signs[k] * signs[n] * own_cell) * other_cell
            directions[pair, k] = x[k]
            mean += x[k] * a[k]
            a_overlap += x[k] * a_pull[k]
            b_overlap += w[k] * b_pull[k]
        moments[0, pair], moments[1, pair] = mean, variance + a_growth * a_overlap**2
        moments[2, pair], moments[3, pair] = b[0], rest + b_growth * b_overlap**2
    return directions, moments


@jit(fastmath=True)
def add_sites(ends: PairEnds, totals: Floats, shifts: Floats) -> None:
    """Add each site to its entity's precision `totals`, (n, k, k), and `shifts`, (n, k)."""
    entity, directions, precision, shift = ends
    count, size = directions.shape
    for pair in range(count):
        i = entity[pair]
        for k in range(size):
            shifts[i, k] += shift[pair] * directions[pair, k]
            scaled = precision[pair] * directions[pair, k]
            for n in range(size):
                totals[i, k, n] += scaled * directions[pair, n]
