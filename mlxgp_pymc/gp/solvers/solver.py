"""What every solver offers.

Methods take the hyperparameters by name: `noise`, `amplitude`, and those of the mean function and
the kernel. A point of weight w has its likelihood raised to the power w, so weights of 0 and 1
give the ordinary GP on a subset of the points.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.kernels import Kernel
from mlxgp_pymc.gp.means import ConstantMean, MeanFunction
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.solvers.points import Points

NEGLIGIBLE_WEIGHT = 1e-3


class Innovations(NamedTuple):
    """The likelihood, factored into one Normal for each point given the points before it.

    Attributes
    ----------
    error, variance : (trials, terms)
        Of each point's prediction, the noise included, at each trial of the hyperparameters.
    noise : (trials,)
    points, weight : (terms,)
        The point behind each term, and its weight.
    power : (terms,)
        How many times each term counts.
    """

    error: Floats
    variance: Floats
    noise: Floats
    points: Points
    weight: Floats
    power: Floats


class Solver(ABC):
    """A GP conditioned on `points`, each with its weight. `kept` lists those that have any."""

    name: ClassVar[str]

    def __init__(
        self, kernel: Kernel, points: Points, weights: Floats, mean: MeanFunction | None = None
    ) -> None:
        self.kernel, self.points, self.mean = kernel, points, mean or ConstantMean()
        self.weights = np.where(weights > NEGLIGIBLE_WEIGHT, weights, 0.0)
        self.kept = np.flatnonzero(self.weights)

    @abstractmethod
    def innovations(self, trials: Values) -> Innovations:
        """The factored likelihood. Every hyperparameter has a leading axis of trials."""

    @abstractmethod
    def leave_point_out(self, values: Values) -> tuple[Floats, Floats]:
        """The function's mean and variance at every point, given all the others."""

    @abstractmethod
    def predict(self, values: Values, x: Floats, group: Ints) -> tuple[Floats, Floats]:
        """The function's posterior mean and variance at new inputs."""

    @abstractmethod
    def _draw_prior(self, values: Values, x: Floats, group: Ints, rng: Generator) -> Floats:
        """One draw of the function, less its mean."""

    def leave_site_out(self, values: Values) -> tuple[Floats, Floats]:
        """For each point, given the other sites: a term of the log density of its site's rows,
        and the function's variance."""
        mean, variance = self.leave_point_out(values)
        return self.points.log_density(mean, variance, values["noise"]), variance

    def draw(self, values: Values, x: Floats, group: Ints, rng: Generator) -> Floats:
        """One posterior draw of the function: a prior draw, corrected by Matheron's rule."""
        known, weights = self._known, self.weights[self.kept]
        everywhere = np.concatenate([x, known.x]), np.concatenate([group, known.group])
        prior = self._draw_prior(values, *everywhere, rng)
        simulated = rng.normal(prior[len(x) :], np.sqrt(known.variance(values["noise"]) / weights))
        misfit = replace(known, y=known.y - simulated)
        correction = type(self)(self.kernel, misfit, weights, self.mean)
        return prior[: len(x)] + correction.predict(values, x, group)[0]

    @cached_property
    def _known(self) -> Points:
        return self.points[self.kept]
