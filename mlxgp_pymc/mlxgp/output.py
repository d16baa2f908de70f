"""One measured column under one expert: a Gaussian process over the sites that it is given."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.covariances import Covariance
from mlxgp_pymc.gp.parameters import Parameters, Values
from mlxgp_pymc.gp.priors import Prior, PriorRecipe
from mlxgp_pymc.gp.solvers.choice import choose_solver
from mlxgp_pymc.gp.solvers.dense import Dense
from mlxgp_pymc.gp.solvers.points import Points
from mlxgp_pymc.gp.solvers.solver import Innovations, Solver
from mlxgp_pymc.mlxgp.expert import Expert
from mlxgp_pymc.mlxgp.observations import Observations


class Output:
    """Methods take the `values` of `hyperparameters`, and a weight in [0, 1] for each site.

    Attributes
    ----------
    parameters
        Those of the mean function, the likelihood, the amplitude and the kernel, in that order.
    inputs : (rows, inputs)
        What the kernel sees: centred for a stationary one, whose distances lose digits otherwise.
        A graph kernel sees the row's node in a last column.
    has_nugget
        Whether the function differs between rows at one input, which are then not pooled.
    """

    def __init__(
        self,
        expert: Expert,
        observations: Observations,
        recipe: PriorRecipe,
        priors: Mapping[str, Prior] | None = None,
        has_nugget: bool | None = None,
    ) -> None:
        """`priors` and `has_nugget`, if they are given, take the place of what the data suggest."""
        self.observations = observations
        self.mean, self.likelihood = expert.mean_function, expert.likelihood
        self.kernel = kernel = expert.complete_kernel(observations, recipe).with_priors(
            priors or {}
        )
        x, seen = observations.x, observations.observed
        is_stationary = kernel.is_stationary(x.shape[1])
        self._origin = (x.min(axis=0) + x.max(axis=0)) / 2 if is_stationary else 0.0
        self._nodes = kernel.graph.numbering(observations.label) if kernel.graph else None
        self.inputs = self.inputs_of(observations)
        completed = expert.complete_priors(observations, recipe, kernel, self.inputs)
        self.parameters = Parameters(completed | dict(priors or {}))
        self._typical = self.parameters.values(self.parameters.start)
        self._pseudo = self.likelihood.pseudo_observations(observations.y[seen])
        places = self.inputs[seen], observations.group[seen], observations.site[seen]
        self.points = Points.pool(*places, *self._pseudo)
        if has_nugget is None:
            has_nugget = kernel.has_nugget(self._typical, self.points.x)
        if has_nugget:
            self.points = Points.pool(*places, *self._pseudo, apart=True)
        self.has_nugget, self.solver_class = has_nugget, choose_solver(kernel, self.points)
        kernel_sd = float(kernel.diagonal(self._typical, self.inputs).max()) ** 0.5
        floor, spread = recipe["noise_floor"], observations.level_and_spread[1]
        self._floor = floor * kernel_sd, 0.1 * floor * spread

    @property
    def is_series(self) -> bool:
        """Whether the points are the distinct values of one input, at each site."""
        return self.inputs.shape[1] == 1 and self.kernel.has_distances and not self.has_nugget

    def with_solver(self, wanted: str) -> "Output":
        other = copy.copy(self)
        other.solver_class = choose_solver(self.kernel, self.points, wanted)
        return other

    def kernel_sample(self) -> Floats:
        return self.kernel.sample(self._typical, self.points.x)

    def inputs_of(self, rows: Observations) -> Floats:
        if self._nodes is None:
            return rows.x - self._origin
        nodes = self._nodes.get_indexer(pd.Index(np.asarray(rows.label)))[:, None].astype(float)
        return nodes if self.kernel.name == "graph" else np.hstack([rows.x - self._origin, nodes])

    def noise_floor(self, amplitude: Any) -> Any:
        """The least noise that the algebra takes, for a number or a tensor."""
        return amplitude * self._floor[0] + self._floor[1]

    def covariance(self, values: Values) -> Covariance:
        """The function's PyMC covariance over `inputs`, at values that may be symbolic."""
        return self.kernel.covariance(values, self.inputs.shape[1]) * values["amplitude"] ** 2

    def hyperparameters(self, unconstrained: Floats) -> dict[str, Floats]:
        """By name, with the noise kept above its floor. Leading axes are kept."""
        values = self.parameters.values(unconstrained)
        np.maximum(values["noise"], self.noise_floor(values["amplitude"]), out=values["noise"])
        return values

    def solver(self, site_weights: Floats) -> Solver:
        weights = site_weights[self.points.site]
        return self.solver_class(self.kernel, self.points, weights, self.mean)

    def innovations(self, site_weights: Floats) -> Callable[[Floats], Innovations]:
        """The factored likelihood, as a function of trials of the unconstrained vector."""
        solver = self.solver(site_weights)
        return lambda trials: solver.innovations(self.hyperparameters(trials))

    def by_site(self, terms: Floats) -> Floats:
        """Sum a number for each point into one for each site."""
        return np.bincount(self.points.site, terms, minlength=self.observations.n_sites)

    def cavity(self, values: Values, site_weights: Floats) -> tuple[Floats, Floats]:
        """As `Process.cavity`."""
        terms, variance = self.solver(site_weights).leave_site_out(values)
        return self.by_site(terms), self.by_site(variance / self.points.variance(values["noise"]))

    def leave_row_out(self, values: Values, site_weights: Floats) -> Floats:
        """log p(a row's y | the other rows), for every row; NaN where `y` is missing."""
        rows, point, (own, precision) = self.observations, self.points.of_row, self._pseudo
        mean, variance = (m[point] for m in self.solver(site_weights).leave_point_out(values))
        # Bring back the other rows that were pooled with this one.
        ratio = site_weights[rows.site[rows.observed]] * variance / values["noise"] ** 2
        total = self.points.precision[point]
        pull = total * (self.points.y[point] - mean) - precision * (own - mean)
        shrink = 1 / (1 + ratio * (total - precision))
        density = np.full(len(rows.y), np.nan)
        density[rows.observed] = self.likelihood.log_density(
            values, rows.y[rows.observed], mean + ratio * pull * shrink, variance * shrink
        )
        return density

    def predict(
        self, values: Values, site_weights: Floats, rows: Observations
    ) -> tuple[Floats, Floats]:
        """The mean and variance, noise included, of a new measurement at each row."""
        function = self.solver(site_weights).predict(values, self.inputs_of(rows), rows.group)
        return self.likelihood.moments(values, *function)

    def draw_function(
        self, values: Values, site_weights: Floats, rng: np.random.Generator
    ) -> Floats:
        """A posterior draw of the function, mean included, at every row of the data."""
        solver, rows = self.solver(site_weights), self.observations
        if self.has_nugget and isinstance(solver, Dense):
            of_point = np.flatnonzero(rows.observed)[np.argsort(self.points.of_row)]
            return solver.draw_with_nugget(values, self.inputs, rows.group, of_point, rng)
        return solver.draw(values, self.inputs, rows.group, rng)
