"""What every solver offers.

Methods take the hyperparameters by name: `mean`, `noise`, `amplitude`, and those of
the kernel. A row's weight scales its precision, so weights of 0 and 1 give the ordinary GP on a
subset of the rows.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.kernels import Kernel
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.solvers.points import Points


class Solver(ABC):
    """A GP conditioned on `points`, with a weight for each row of the data.

    Attributes
    ----------
    known, kept
        The measurements that have any weight, and the indices of their points.
    """

    name: ClassVar[str]

    def __init__(self, kernel: Kernel, points: Points, weights: Floats) -> None:
        self.kernel, self.points, self.weights = kernel, points, weights
        self.known, self.kept = points.select(weights[points.row] > 0)
        self._known_weights = weights[self.known.row]

    def innovations(self, trials: Values, trend: Floats | None = None) -> tuple[Floats, Floats]:
        """The error and variance of each known measurement, predicted from those before it.

        Every hyperparameter has a leading axis of trials, and so have the results. A `trend`,
        (trials, rows), is taken from the measurements first.
        """
        known, prior_mean = self.known, trials["mean"][:, None]
        if trend is not None:
            known = replace(known, y=known.y - trend.take(known.row, axis=1))
        y, precision = known.pooled(trials["noise"], self._known_weights)
        shift, variance = self._given_earlier(trials, y - prior_mean, precision)
        shift += prior_mean
        return known.in_turn(shift, variance, trials["noise"], self._known_weights)

    def leave_site_out(self, values: Values, within: Floats) -> tuple[Floats, Floats]:
        """The error and variance of every measurement, given the other sites and the earlier
        measurements at its own. Those count with the weights `within`, (measurements,)."""
        mean, variance = self.leave_point_out(values)
        error, total = self.points.in_turn(
            mean[None], variance[None], values["noise"][None], within
        )
        return error[0], total[0]

    def leave_row_out(self, values: Values) -> tuple[Floats, Floats]:
        """The function's mean and variance at every measurement, given all the others."""
        points, weights = self.points, self.weights[self.points.row]
        mean, variance = (moment[points.point] for moment in self.leave_point_out(values))
        y, total = (part[points.point] for part in points.pooled(values["noise"], weights))
        own = weights / (values["noise"] ** 2 + points.variance)
        variance /= 1 + variance * (total - own)
        return mean + variance * (total * (y - mean) - own * (points.y - mean)), variance

    def draw(self, values: Values, x: Floats, group: Ints, rng: Generator) -> Floats:
        """One posterior draw of the function: a prior draw, corrected by Matheron's rule."""
        known = self.known
        everywhere = np.concatenate([x, known.x]), np.concatenate([group, known.group])
        prior = self.draw_prior(values, *everywhere, rng)
        if not len(known):
            return values["mean"] + prior
        spread = np.sqrt((values["noise"] ** 2 + known.variance) / self._known_weights)
        misfit = replace(known, y=known.y - rng.normal(prior[len(x) + known.point], spread))
        correction = type(self)(self.kernel, misfit, self.weights)
        return prior[: len(x)] + correction.predict(values, x, group)[0]

    @abstractmethod
    def leave_point_out(self, values: Values) -> tuple[Floats, Floats]:
        """The function's mean and variance at every point, given all the others."""

    @abstractmethod
    def predict(self, values: Values, x: Floats, group: Ints) -> tuple[Floats, Floats]:
        """The function's posterior mean and variance at new inputs."""

    @abstractmethod
    def _given_earlier(
        self, trials: Values, residual: Floats, precision: Floats
    ) -> tuple[Floats, Floats]:
        """The mean, less the prior's, and the variance of the function at each known point, given
        the earlier ones in an order of the solver's choosing. All are (trials, known points)."""

    @abstractmethod
    def draw_prior(self, values: Values, x: Floats, group: Ints, rng: Generator) -> Floats:
        """One draw of the function, less its mean."""

    def _observed(self, values: Values) -> tuple[Floats, Floats]:
        """At each known point: the pooled value less the prior's mean, and its precision."""
        y, precision = self.known.pooled(values["noise"], self._known_weights)
        return y - values["mean"], precision
