"""What every solver offers.

Hyperparameters travel as one flat vector, `theta`: the mean, the noise's standard deviation, the
amplitude, and then the kernel's own parameters. A point of weight w has its likelihood raised to
the power w, so weights of 0 and 1 give the ordinary GP on a subset of the points.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.kernels import Kernel
from mlxgp_pymc.gp.solvers.points import Points

MEAN, NOISE, AMPLITUDE, KERNEL = 0, 1, 2, slice(3, None)
NEGLIGIBLE_WEIGHT = 1e-3


class Innovations(NamedTuple):
    """The likelihood, factored into one Normal for each point given the points before it.

    Attributes
    ----------
    error, variance : (thetas, terms)
        Of each point's prediction, the noise included.
    weight, n_rows, scatter : (terms,)
        Of the point behind each term.
    power : (terms,)
        How many times each term counts.
    """

    error: Floats
    variance: Floats
    weight: Floats
    n_rows: Floats
    scatter: Floats
    power: Floats


class Solver(ABC):
    """A GP conditioned on `points`, each with its weight."""

    name: ClassVar[str]

    def __init__(self, kernel: Kernel, points: Points, weights: Floats) -> None:
        self.kernel = kernel
        self.points = points
        self.weights = np.where(weights > NEGLIGIBLE_WEIGHT, weights, 0.0)
        self.kept = np.flatnonzero(self.weights)

    @abstractmethod
    def innovations(self, thetas: Floats) -> Innovations:
        """The factored likelihood at each row of `thetas`."""

    @abstractmethod
    def leave_point_out(self, theta: Floats) -> tuple[Floats, Floats]:
        """The function's mean and variance at every point, given all the others."""

    @abstractmethod
    def predict(self, theta: Floats, x: Floats, group: Ints) -> tuple[Floats, Floats]:
        """The function's posterior mean and variance at new inputs."""

    @abstractmethod
    def _draw_prior(self, theta: Floats, x: Floats, group: Ints, rng: Generator) -> Floats:
        """One draw of the function, less its mean."""

    def leave_site_out(self, theta: Floats) -> tuple[Floats, Floats]:
        """For each point, given the other sites: a term of the log density of its site's rows,
        and the function's variance."""
        mean, variance = self.leave_point_out(theta)
        return self.points.log_density(mean, variance, theta[NOISE]), variance

    def draw(self, theta: Floats, x: Floats, group: Ints, rng: Generator) -> Floats:
        """One posterior draw of the function: a prior draw, corrected by regression."""
        known = self.points[self.kept]
        everywhere = np.concatenate([x, known.x]), np.concatenate([group, known.group])
        prior = self._draw_prior(theta, *everywhere, rng)
        simulated = rng.normal(prior[len(x) :], np.sqrt(self._noise_of(theta, self.kept)))
        misfit = replace(known, y=known.y - simulated)
        correction = type(self)(self.kernel, misfit, self.weights[self.kept])
        return prior[: len(x)] + correction.predict(theta, x, group)[0]

    def _noise_of(self, theta: Floats, which: Ints) -> Floats:
        return theta[NOISE] ** 2 / (self.weights[which] * self.points.count[which])

    def _factored(self, error: Floats, variance: Floats, order: Ints) -> Innovations:
        count, scatter = self.points.count[order], self.points.scatter[order]
        return Innovations(
            error, variance, self.weights[order], count, scatter, np.ones(len(order))
        )
