"""One measured column under one expert: a Gaussian process over the rows that it is given."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Bools, Floats
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.gp.covariances import Covariance
from mlxgp_pymc.gp.likelihoods.robust import is_typical
from mlxgp_pymc.gp.optimise import Innovations
from mlxgp_pymc.gp.parameters import Parameters, Values
from mlxgp_pymc.gp.priors import Prior, PriorRecipe
from mlxgp_pymc.gp.solvers.choice import choose_solver
from mlxgp_pymc.gp.solvers.dense import Dense
from mlxgp_pymc.gp.solvers.points import Points
from mlxgp_pymc.gp.solvers.solver import Solver
from mlxgp_pymc.mlxgp.density import Powers, row_term
from mlxgp_pymc.mlxgp.expert import Expert
from mlxgp_pymc.mlxgp.observations import Observations


class Cavity(NamedTuple):
    """An expert's prediction of each site from its other sites.

    Attributes
    ----------
    terms : (sites,)
        The site's log term in the density, with outliers summed out; 0 if it has no measurement.
    leverage : (sites,)
        The precision of its measurements over that of their prediction.
    inliers, as_inlier : (..., rows)
        The chance that a measurement is no outlier, and its log term if so.
    """

    terms: Floats
    leverage: Floats
    inliers: Floats
    as_inlier: Floats


class Output:
    """Methods take the `values` of `hyperparameters`, and a weight in [0, 1] for each row.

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
        self.mean, self.likelihood = expert.mean_function, observations.likelihood
        self.kernel = kernel = expert.complete_kernel(observations, recipe).with_priors(
            priors or {}
        )
        x = observations.x
        is_stationary = kernel.is_stationary(x.shape[1])
        self._origin = (x.min(axis=0) + x.max(axis=0)) / 2 if is_stationary else 0.0
        self._nodes = kernel.graph.numbering(observations.label) if kernel.graph else None
        self.inputs = self.inputs_of(observations)
        completed = expert.complete_priors(observations, recipe, kernel, self.inputs)
        self.parameters = Parameters(completed | dict(priors or {}))
        self._typical = self.parameters.values(self.parameters.start)
        measured = self.likelihood.pseudo_observations(observations.y)
        rows = self.inputs, observations.group, observations.site, *measured
        self.points = Points.of(*rows)
        if has_nugget is None:
            has_nugget = kernel.has_nugget(self._typical, self.points.x)
        if has_nugget:
            self.points = Points.of(*rows, apart=True)
        self.has_nugget, self.solver_class = has_nugget, choose_solver(kernel, self.points)
        kernel_sd = float(kernel.diagonal(self._typical, self.inputs).max()) ** 0.5
        floor, spread = recipe["noise_floor"], self.likelihood.spread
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

    @cached_property
    def typical(self) -> Bools:
        """(rows,) false for a measurement that is plainly an outlier, whoever has it."""
        typical = np.ones(len(self.inputs), bool)
        if self.likelihood.log_inlier < 0:
            typical[self.points.row] = is_typical(self.points.y)
        return typical

    def solver(self, weights: Floats) -> Solver:
        return self.solver_class(self.kernel, self.mean, self.points, weights)

    def innovations(
        self, weights: Floats, powers: Powers, doubt: Floats | None = None
    ) -> Callable[[Floats], list[Innovations]]:
        """The factored likelihood, as a function of trials of the unconstrained vector.

        A row's terms count by its weight. So does its precision when it informs later rows, after
        `doubt`, (rows,), has been added to its variance.
        """
        solver = plain = self.solver(weights)
        counted, added = weights[plain.known.row], np.zeros(len(plain.known.row))
        if doubt is not None:
            points = replace(self.points, variance=self.points.variance + doubt[self.points.row])
            solver = self.solver_class(self.kernel, self.mean, points, weights)
            added = doubt[plain.known.row]

        def factored(unconstrained: Floats) -> list[Innovations]:
            trials = self.hyperparameters(unconstrained)
            error, variance = solver.innovations(trials)
            terms = [Innovations(error, variance - added, powers.process * counted)]
            if powers.level:
                alone = self._given_nothing(trials, plain.known)
                terms.append(Innovations(*alone, powers.level * counted))
            return terms

        return factored

    def cavity(self, values: Values, weights: Floats, inliers: Floats, powers: Powers) -> Cavity:
        """Within a site, a row informs the later ones as far as it is one of the `inliers`."""
        points, n_sites = self.points, self.observations.n_sites
        error, variance = self.solver(weights).leave_site_out(values, inliers[points.row])
        alone = self._given_nothing({name: value[None] for name, value in values.items()}, points)
        log_outlier = self.likelihood.log_outlier(points.y)
        by_row = np.zeros((3, len(weights)))
        by_row[:, points.row] = _row_terms(
            error, variance, alone[0][0], alone[1][0], log_outlier, powers
        )
        site, leverage = points.site[points.point], np.zeros(n_sites)
        np.maximum.at(leverage, site, variance / (values["noise"] ** 2 + points.variance) - 1)
        terms = np.bincount(site, by_row[0, points.row], n_sites)
        return Cavity(terms, leverage * np.bincount(site, minlength=n_sites), *by_row[1:])

    def leave_row_out(self, values: Values, weights: Floats) -> Floats:
        """log p(a row's y | the other rows), for every row; NaN where `y` is missing."""
        function, row = self.solver(weights).leave_row_out(values), self.points.row
        density = np.full(len(weights), np.nan)
        density[row] = self.likelihood.log_density(values, self.observations.y[row], *function)
        return density

    def _given_nothing(self, trials: Values, points: Points) -> tuple[Floats, Floats]:
        """Each measurement's error and variance under the prior: (trials, measurements)."""
        noise = trials["noise"]
        variance = np.repeat(trials["amplitude"][:, None] ** 2, len(points), axis=1)
        for t in range(0 if self.kernel.stationary_class else len(noise)):
            variance[t] *= self.kernel.diagonal(
                {name: trials[name][t] for name in trials}, points.x
            )
        mean = self.mean(trials, points.x) + np.zeros(len(points))
        return points.in_turn(mean, variance, noise, np.zeros(len(points.y)))

    def predict(self, values: Values, weights: Floats, rows: Observations) -> tuple[Floats, Floats]:
        """The mean and variance, noise included, of a new measurement at each row."""
        function = self.solver(weights).predict(values, self.inputs_of(rows), rows.group)
        return self.likelihood.moments(values, *function)

    def draw_function(self, values: Values, weights: Floats, rng: np.random.Generator) -> Floats:
        """A posterior draw of the function, mean included, at every row of the data."""
        solver, rows = self.solver(weights), self.observations
        if self.has_nugget and isinstance(solver, Dense):
            return solver.draw_with_nugget(values, self.inputs, rows.group, rng)
        return solver.draw(values, self.inputs, rows.group, rng)


@jit(error_model="numpy")
def _row_terms(
    error: Floats,
    variance: Floats,
    level_error: Floats,
    level_variance: Floats,
    log_outlier: Floats,
    powers: Powers,
) -> Floats:
    """(3, measurements) both results of `row_term`, and the term of a row that is no outlier."""
    found = np.empty((3, len(error)))
    for i in range(len(error)):
        e, v, level_e, level_v = error[i], variance[i], level_error[i], level_variance[i]
        found[0, i], found[1, i] = row_term(e, v, level_e, level_v, log_outlier[i], powers)
        found[2, i] = row_term(e, v, level_e, level_v, -np.inf, powers)[0]
    return found
