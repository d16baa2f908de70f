"""An output of counts or Booleans, whose function is integrated out by expectation propagation."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.conditioning import normal_log_density
from mlxgp_pymc.gp.likelihoods import Discrete
from mlxgp_pymc.gp.optimise import Innovations
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.solvers.points import Points
from mlxgp_pymc.mlxgp.density import Powers
from mlxgp_pymc.mlxgp.output import Output

# Propagation ends when no belief's mean moves by more, and is damped if it takes long.
TOLERANCE, UNDAMPED_SWEEPS, MOST_SWEEPS = 1e-4, 6, 60


class CountOutput(Output):
    """It has no outliers and no level term. A plain expert's answers are exact."""

    likelihood: Discrete

    def pseudo_points(self, values: Values, weights: Floats) -> Points:
        return self._propagate(values, weights)[0]

    def plain_terms(self, values: Values, powers: Powers) -> tuple[Floats, Floats]:
        terms = self.likelihood.log_predictive(self._by_row[0], self.mean(values), np.zeros(1))
        return terms * self.observations.observed, np.ones(len(terms))

    def _plain_factors(
        self, y: Floats, own: Floats, mean: Floats, noise: Floats, power: Floats
    ) -> Innovations:
        return self.likelihood.innovations(y, mean, np.zeros((len(mean), 1)), power)

    def _process_innovations(
        self, weights: Floats, powers: Powers, doubt: Floats
    ) -> Callable[[Floats], list[Innovations]]:
        def factored(unconstrained: Floats) -> list[Innovations]:
            # The gradient needs no new sites, so every trial has those of the first.
            trials = self.hyperparameters(unconstrained)
            first = {name: value[0] for name, value in trials.items()}
            points, excess = self._propagate(first, weights)
            solver = self._doubting(points, weights, doubt)
            trend = self._trend(trials) - self._trend(first) if self.linear.names else None
            (error, variance), row = solver.innovations(trials, trend), solver.known.row
            constant = float(weights[points.row] @ excess)
            return [Innovations(error, variance - doubt[row], weights[row], constant)]

        return factored

    def _terms(
        self, values: Values, points: Points, error: Floats, variance: Floats, powers: Powers
    ) -> Floats:
        belief = points.y - error + self._trend_at(values), variance - points.variance
        terms = self.likelihood.log_predictive(self._measured, *belief)
        return np.array([terms, np.ones(len(terms)), terms])

    def _propagate(self, values: Values, weights: Floats) -> tuple[Points, Floats]:
        """All sites move at once. The second result is the log factor by which each one's Normal
        density falls short of its measurement's probability."""
        points, trend, y = self.points, self._trend_at(values), self._measured
        mean = np.full(len(y), values["mean"])
        variance = values["amplitude"] ** 2 * self.kernel.diagonal(values, points.x)[points.point]
        for sweep in range(MOST_SWEEPS):
            log_z, value, own = self.likelihood.sites(y, mean + trend, variance)
            value -= trend
            if sweep >= UNDAMPED_SWEEPS:
                value += own / (own + points.variance) * (points.y - value)
                own = 2 / (1 / own + 1 / points.variance)
            points, last = replace(points, y=value, variance=own), (mean, variance)
            if self.is_plain or not len(y):
                break
            mean, variance = self.solver_class(self.kernel, points, weights).leave_row_out(values)
            if sweep and np.abs(mean - last[0]).max() < TOLERANCE:
                break
        return points, log_z - normal_log_density(value - last[0], own + last[1])
