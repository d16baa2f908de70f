"""The likelihood of small windows of neighbouring points, each window taken alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.gp.conditioning import eliminate, normal_log_density
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.solvers.points import Points
from mlxgp_pymc.gp.solvers.solver import Innovations
from mlxgp_pymc.gp.stationary import matern52

MOST_FITTED = 1500
LEAST_POWER = 0.005


@dataclass(frozen=True)
class Windows:
    """A window around each point, scored under a constant mean and a Matern 5/2 kernel.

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

    def log_densities(self, values: Values) -> Floats:
        """Of each member given the nearer ones: (points, width). A row sums to its window's."""
        trials = {name: value[None] for name, value in values.items()}
        of_means = normal_log_density(*self._innovations(self.members, trials))
        of_scatter = self.points.log_density_of_scatter(values["noise"])
        return of_means.reshape(self.members.shape) + of_scatter[self.members]

    def weighted(self, powers: Floats) -> Callable[[Values], Innovations]:
        """The sum of `log_densities` times `powers`, from an even sample of many windows."""
        chosen = np.flatnonzero(powers[:, 0] > LEAST_POWER)
        stride = len(chosen) // MOST_FITTED + 1
        members, power = self.members[chosen[::stride]], stride * powers[chosen[::stride]].ravel()
        points, weight = self.points[members.ravel()], np.ones(members.size)

        def innovations(trials: Values) -> Innovations:
            error, variance = self._innovations(members, trials)
            return Innovations(error, variance, trials["noise"], points, weight, power)

        return innovations

    def _innovations(self, members: Ints, trials: Values) -> tuple[Floats, Floats]:
        points, noise = self.points, trials["noise"]
        values = trials["mean"], trials["amplitude"], noise
        lengthscales = trials["lengthscale"].reshape(len(noise), -1)
        return _factor(
            points.x, points.y, points.precision, members, np.array(values), lengthscales
        )


@jit(error_model="numpy")
def _factor(
    x: Floats, y: Floats, precision: Floats, members: Ints, levels: Floats, lengthscales: Floats
) -> tuple[Floats, Floats]:
    """Each member's prediction error and variance given those before it: (trials, terms).

    `levels` holds the mean, amplitude and noise, (3, trials). `lengthscales` is (trials, inputs)
    or (trials, 1).
    """
    lengthscales = lengthscales * np.ones((1, x.shape[1]))
    (n_windows, width), (n_trials, n_inputs) = members.shape, lengthscales.shape
    errors, variances = np.empty((2, n_trials, n_windows * width))
    error, variance = np.empty(width), np.empty(width)
    correlation, covariance = np.eye(width), np.empty((width, width))
    for window in range(n_windows):
        own = members[window]
        for trial in range(n_trials):
            changed = trial == 0
            for d in range(n_inputs):
                changed |= lengthscales[trial, d] != lengthscales[trial - 1, d]
            for i in range(width if changed else 0):
                for j in range(i):
                    squared = 0.0
                    for d in range(n_inputs):
                        squared += ((x[own[i], d] - x[own[j], d]) / lengthscales[trial, d]) ** 2
                    correlation[i, j] = matern52(squared)
            mean, amplitude, noise = levels[0, trial], levels[1, trial], levels[2, trial]
            for i in range(width):
                error[i] = y[own[i]] - mean
                for j in range(i + 1):
                    covariance[i, j] = amplitude**2 * correlation[i, j]
                covariance[i, i] += noise**2 / precision[own[i]]
            eliminate(covariance, error, variance)
            for i in range(width):
                errors[trial, window * width + i] = error[i]
                variances[trial, window * width + i] = variance[i]
    return errors, variances
