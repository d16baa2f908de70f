"""The likelihood of small windows of neighbouring points, each window taken alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.gp.solvers.points import LOG_2PI, Points
from mlxgp_pymc.gp.solvers.solver import AMPLITUDE, KERNEL, MEAN, NOISE, Innovations

MOST_FITTED = 1500
LEAST_POWER = 0.005


@dataclass(frozen=True)
class Windows:
    """A window around each point, scored under a Matern 5/2 kernel.

    Attributes
    ----------
    members : (points, width)
        Each window's points, nearest first.
    """

    points: Points
    members: Ints

    @classmethod
    def around(cls, points: Points, width: int) -> "Windows":
        """Windows of at most `width` points, which stay within a group where it has enough."""
        width, group, own = min(width, len(points)), points.group, np.arange(len(points))
        if points.x.shape[1] == 1:
            first, stop = np.searchsorted(group, group), np.searchsorted(group, group, "right")
            members = np.clip(own - width // 2, first, stop - width).clip(0)[:, None] + np.arange(
                width
            )
            nearest = np.argsort(np.abs(members - own[:, None]), axis=1, kind="stable")
            return cls(points, np.take_along_axis(members, nearest, axis=1))
        places = points.places()
        return cls(points, KDTree(places).query(places, np.arange(1, width + 1))[1])

    @classmethod
    def narrow(cls, points: Points) -> "Windows":
        """Each point with a neighbour on either side, along every input."""
        return cls.around(points, 2 * points.x.shape[1] + 1)

    @property
    def width(self) -> int:
        return self.members.shape[1]

    def log_densities(self, theta: Floats) -> Floats:
        """Of each member given the nearer ones: (points, width). A row sums to its window's."""
        points = self.points
        error, variance = _factor(points.x, points.y, points.count, self.members, theta[None])
        of_means = -0.5 * (error**2 / variance + np.log(variance) + LOG_2PI)
        of_scatter = points.log_density_of_scatter(theta[NOISE])
        return of_means.reshape(self.members.shape) + of_scatter[self.members]

    def weighted(self, powers: Floats) -> Callable[[Floats], Innovations]:
        """The sum of `log_densities` times `powers`, from an even sample of many windows."""
        chosen = np.flatnonzero(powers[:, 0] > LEAST_POWER)
        stride = len(chosen) // MOST_FITTED + 1
        points, members = self.points, self.members[chosen[::stride]]
        terms, power = members.ravel(), stride * powers[chosen[::stride]].ravel()
        about = np.ones(len(terms)), points.count[terms], points.scatter[terms], power
        return lambda thetas: Innovations._make(
            _factor(points.x, points.y, points.count, members, thetas) + about
        )


@jit(error_model="numpy")
def _factor(
    x: Floats, y: Floats, count: Floats, members: Ints, thetas: Floats
) -> tuple[Floats, Floats]:
    """Each member's prediction error and variance given those before it, by elimination."""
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
