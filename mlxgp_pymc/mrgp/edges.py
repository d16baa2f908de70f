"""The loops over observed pairs that message passing runs.

An entity's vector is its effect followed by its factors. Given the other end b of a pair, the
latent is linear in the vector a of this end:

    xi = x . a + b[0],  with the direction x = (1, signs * b[1:]).

So each end of each pair holds one Gaussian site on x . a.
"""

import numba
import numpy as np

from mlxgp_pymc.arrays import Floats, Ints

LEAST_CAVITY_SHARE = 0.02


@numba.njit(cache=True, fastmath=True)
def pair_moments(
    own: Ints,
    other: Ints,
    own_mean: Floats,
    own_covariance: Floats,
    other_mean: Floats,
    other_covariance: Floats,
    signs: Floats,
    other_directions: Floats,
    other_precision: Floats,
    other_shift: Floats,
) -> tuple[Floats, Floats]:
    """For each of m pairs, take the other end's site out of its belief and look along x.

    Returns
    -------
    directions : (m, k)
        x, from the other end's cavity.
    moments : (4, m)
        The mean and variance of x . a, then the mean and variance of the rest of xi.
    """
    count, size = other_directions.shape
    directions, moments = np.empty((count, size)), np.empty((4, count))
    both_signs = np.empty((size, size))
    for k in range(size):
        for n in range(size):
            both_signs[k, n] = signs[k - 1] * signs[n - 1] if k and n else 0.0
    for pair in range(count):
        i, j = own[pair], other[pair]
        variance = mean = trace = 0.0
        for k in range(size):
            pull = 0.0
            for n in range(size):
                pull += other_covariance[j, k, n] * other_directions[pair, n]
                trace += both_signs[k, n] * own_covariance[i, k, n] * other_covariance[j, k, n]
            directions[pair, k] = pull
            variance += pull * other_directions[pair, k]
            mean += other_mean[j, k] * other_directions[pair, k]
        kept = max(1 - other_precision[pair] * variance, LEAST_CAVITY_SHARE)
        step = (other_shift[pair] - other_precision[pair] * mean) / kept
        moments[2, pair] = other_mean[j, 0] - step * directions[pair, 0]
        moments[3, pair] = variance / kept + trace
        directions[pair, 0] = 1.0
        for k in range(1, size):
            directions[pair, k] = signs[k - 1] * (other_mean[j, k] - step * directions[pair, k])
        variance = mean = 0.0
        for k in range(size):
            pull = 0.0
            for n in range(size):
                pull += own_covariance[i, k, n] * directions[pair, n]
            variance += pull * directions[pair, k]
            mean += own_mean[i, k] * directions[pair, k]
        moments[0, pair], moments[1, pair] = mean, variance
    return directions, moments


@numba.njit(cache=True, fastmath=True)
def add_sites(
    own: Ints, directions: Floats, precision: Floats, shift: Floats, totals: Floats, shifts: Floats
) -> None:
    """Add each site to its entity's precision `totals`, (n, k, k), and `shifts`, (n, k)."""
    count, size = directions.shape
    for pair in range(count):
        i = own[pair]
        for k in range(size):
            shifts[i, k] += shift[pair] * directions[pair, k]
            scaled = precision[pair] * directions[pair, k]
            for n in range(size):
                totals[i, k, n] += scaled * directions[pair, n]
