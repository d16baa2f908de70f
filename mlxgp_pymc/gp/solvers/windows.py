"""The likelihood of small windows of neighbouring points, each window taken alone."""

from dataclasses import dataclass

import numba
import numpy as np
from scipy.spatial import KDTree

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.solvers.points import LOG_2PI, Points
from mlxgp_pymc.gp.solvers.solver import AMPLITUDE, KERNEL, MEAN, NOISE, Innovations

MOST_FITTED = 1500


@dataclass(frozen=True)
class Windows:
    """A window around each point, scored under a Matern 5/2 kernel, per point that it holds.

    Attributes
    ----------
    members : (points, width)
    """

    points: Points
    members: Ints

    @classmethod
    def around(cls, points: Points, width: int) -> "Windows":
        """Windows of at most `width` points, which stay within a group where it has enough."""
        width, group = min(width, len(points)), points.group
        if points.x.shape[1] == 1:
            first, stop = (np.searchsorted(group, group, side) for side in ("left", "right"))
            start = np.clip(np.arange(len(points)) - width // 2, first, stop - width).clip(0)
            return cls(points, start[:, None] + np.arange(width))
        extent = np.ptp(points.x, axis=0)
        places = np.column_stack([points.x / np.where(extent > 0, extent, 1), 1e3 * group])
        return cls(points, KDTree(places).query(places, np.arange(1, width + 1))[1])

    def log_density(self, theta: Floats) -> Floats:
        """Of each point's window, divided by the width."""
        points = self.points
        error, variance = _factor(points.x, points.y, points.count, self.members, theta[None])
        terms = -0.5 * (error**2 / variance + np.log(variance) + LOG_2PI)
        terms = (
            terms.reshape(self.members.shape)
            + points.log_density_of_scatter(theta[NOISE])[self.members]
        )
        return terms.mean(axis=1)

    def innovations(self, weights: Floats, thetas: Floats) -> Innovations:
        """The sum of `log_density` times `weights`, estimated from an even sample if it is long."""
        chosen = np.flatnonzero(weights > 0.02)
        stride = len(chosen) // MOST_FITTED + 1
        chosen = chosen[::stride]
        points, members = self.points, self.members[chosen]
        error, variance = _factor(points.x, points.y, points.count, members, thetas)
        power = np.repeat(weights[chosen] * stride / members.shape[1], members.shape[1])
        count, scatter = points.count[members.ravel()], points.scatter[members.ravel()]
        return Innovations(error, variance, np.ones(len(power)), count, scatter, power)


@numba.njit(cache=True, error_model="numpy")
def _factor(
    x: Floats, y: Floats, count: Floats, members: Ints, thetas: Floats
) -> tuple[Floats, Floats]:
    """Each member's prediction error and variance given those before it, by Gaussian elimination."""
    n_windows, width = members.shape
    error, variance = np.empty((2, len(thetas), n_windows * width))
    correlation, covariance = np.eye(width), np.empty((width, width))
    lengthscales = np.ascontiguousarray(thetas[:, KERNEL]) * np.ones((1, x.shape[1]))
    for window in range(n_windows):
        own, offset = members[window], window * width
        for row in range(len(thetas)):
            changed = row == 0
            for d in range(x.shape[1]):
                changed |= lengthscales[row, d] != lengthscales[row - 1, d]
            for i in range(width if changed else 0):
                for j in range(i):
                    squared = 0.0
                    for d in range(x.shape[1]):
                        squared += ((x[own[i], d] - x[own[j], d]) / lengthscales[row, d]) ** 2
                    r = np.sqrt(5 * squared)
                    correlation[i, j] = (1 + r + r * r / 3) * np.exp(-r)
            for i in range(width):
                error[row, offset + i] = y[own[i]] - thetas[row, MEAN]
                for j in range(i + 1):
                    covariance[i, j] = thetas[row, AMPLITUDE] ** 2 * correlation[i, j]
                covariance[i, i] += thetas[row, NOISE] ** 2 / count[own[i]]
            for k in range(width):
                variance[row, offset + k] = covariance[k, k]
                for i in range(k + 1, width):
                    gain = covariance[i, k] / covariance[k, k]
                    error[row, offset + i] -= gain * error[row, offset + k]
                    for j in range(k + 1, i + 1):
                        covariance[i, j] -= gain * covariance[j, k]
    return error, variance
