"""One measured column under one expert: a Gaussian process over the rows that it is given."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.gp.covariances import Covariance
from mlxgp_pymc.gp.likelihoods.robust import is_typical
from mlxgp_pymc.gp.means import LinearMean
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

NEGLIGIBLE_POWER = 1e-8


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
    is_plain
        Whether the amplitude is 0, so that the rows are independent.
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
        linear: LinearMean | None = None,
    ) -> None:
        """The last three, if they are given, take the place of what the data suggest."""
        self.observations, self.likelihood = observations, observations.likelihood
        self.expert = expert if self.likelihood.is_normal else replace(expert, noise=None)
        self.is_plain, columns = expert.is_plain, observations.columns
        self.linear = linear or LinearMean.of(expert.columns, columns, observations.observed)
        self.kernel = kernel = expert.complete_kernel(observations, recipe).with_priors(
            priors or {}
        )
        x = observations.x
        is_stationary = kernel.is_stationary(x.shape[1])
        self._origin = (x.min(axis=0) + x.max(axis=0)) / 2 if is_stationary else 0.0
        self._nodes = kernel.graph.numbering(observations.label) if kernel.graph else None
        self.inputs = self.inputs_of(observations)
        completed = self.expert.complete_priors(
            observations, recipe, self.linear, kernel, self.inputs
        )
        self.parameters = Parameters(completed | dict(priors or {}))
        self._typical = self.parameters.values(self.parameters.start)
        measured = self.likelihood.pseudo_observations(observations.y)
        rows = self.inputs, observations.group, observations.site, *measured
        order = None if kernel.graph else observations.order
        self.points = Points.of(*rows, order)
        if has_nugget is None:
            has_nugget = kernel.has_nugget(self._typical, self.points.x)
        if has_nugget:
            self.points = Points.of(*rows, order, apart=True)
        self.has_nugget = has_nugget
        self.solver_class = choose_solver(None if self.is_plain else kernel, self.points)
        kernel_sd = float(kernel.diagonal(self._typical, self.inputs).max()) ** 0.5
        floor, spread = recipe["noise_floor"] * self.likelihood.is_normal, self.likelihood.spread
        self._floor = floor * kernel_sd, 0.1 * floor * spread

    @property
    def is_series(self) -> bool:
        """Whether the points are the distinct values of one input, at each site."""
        return self.inputs.shape[1] == 1 and self.kernel.has_distances and not self.has_nugget

    @property
    def unused(self) -> list[str]:
        """Fixed hyperparameters that are not shown, since only solvers need them."""
        idle = ["lengthscale"] * self.is_plain + ["noise"] * (not self.likelihood.is_normal)
        return idle + self.kernel.unlisted

    def with_solver(self, wanted: str) -> "Output":
        other = copy.copy(self)
        other.solver_class = choose_solver(
            None if self.is_plain else self.kernel, self.points, wanted
        )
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

    def mean(self, values: Values, rows: Ints | slice = slice(None)) -> Any:
        """At those rows of the data, (..., rows), for values that may be symbolic."""
        level = values["mean"][..., None] + np.zeros(len(self.observations.y[rows]))
        columns = {name: self.observations.columns[name][rows] for name in self.linear.names}
        return level + self.linear.trend(values, columns) if columns else level

    def covariance(self, values: Values) -> Covariance:
        """The function's PyMC covariance over `inputs`, at values that may be symbolic."""
        return self.kernel.covariance(values, self.inputs.shape[1]) * values["amplitude"] ** 2

    def hyperparameters(self, unconstrained: Floats) -> dict[str, Floats]:
        """By name, with the noise kept above its floor. Leading axes are kept."""
        values = self.parameters.values(unconstrained)
        np.maximum(values["noise"], self.noise_floor(values["amplitude"]), out=values["noise"])
        return values

    def labelled(self, values: Values) -> dict[str, float]:
        """Those that are used, with a vector's entries as `name[i]`."""
        unused = self.unused
        return {
            f"{name}[{i}]" if value.ndim else name: float(entry)
            for name, value in values.items()
            if name not in unused
            for i, entry in enumerate(value.flat)
        }

    @cached_property
    def typical(self) -> Bools:
        """(rows,) false for a measurement that is plainly an outlier, whoever has it."""
        return self.in_bulk(strict=False)

    def in_bulk(self, *, strict: bool) -> Bools:
        """(rows,) `is_typical`, if the likelihood has outliers."""
        typical = np.ones(len(self.inputs), bool)
        if self.likelihood.log_inlier < 0 and len(self.points):
            typical[self.points.row] = is_typical(self.points.y, strict=strict)
        return typical

    def solver(self, weights: Floats, values: Values | None = None) -> Solver:
        """Given `values`, it sees y less the trend, or the pseudo-observations of counts."""
        points = self.points if values is None else self.pseudo_points(values, weights)
        return self.solver_class(self.kernel, points, weights)

    def pseudo_points(self, values: Values, weights: Floats) -> Points:
        """The Normal observations that the measurements amount to, less the trend."""
        if not self.linear.names:
            return self.points
        return replace(self.points, y=self.points.y - self._trend(values)[self.points.row])

    def innovations(
        self, weights: Floats, powers: Powers, doubt: Floats | None = None
    ) -> Callable[[Floats], list[Innovations]]:
        """The factored likelihood, as a function of trials of the unconstrained vector.

        A row's terms count by its weight. So does its precision when it informs later rows, after
        `doubt`, (rows,), has been added to its variance.
        """
        if self.is_plain:
            return self._plain_innovations(sum(powers) * weights)
        doubt = np.zeros(len(weights)) if doubt is None else doubt
        return self._process_innovations(weights, powers, doubt)

    def cavity(self, values: Values, weights: Floats, inliers: Floats, powers: Powers) -> Cavity:
        """Within a site, a row informs the later ones as far as it is one of the `inliers`."""
        solver, n_sites = self.solver(weights, values), self.observations.n_sites
        points, by_row = solver.points, np.zeros((3, len(weights)))
        error, variance = solver.leave_site_out(values, inliers[points.row])
        by_row[:, points.row] = self._terms(values, points, error, variance, powers)
        site, leverage = points.site[points.point], np.zeros(n_sites)
        np.maximum.at(leverage, site, variance / (values["noise"] ** 2 + points.variance) - 1)
        terms = np.bincount(site, by_row[0, points.row], n_sites)
        return Cavity(terms, leverage * np.bincount(site, minlength=n_sites), *by_row[1:])

    def plain_terms(self, values: Values, powers: Powers) -> tuple[Floats, Floats]:
        """For a plain expert, (rows,): each log term, and the chance that it is of no outlier."""
        y, own, log_outlier = self._by_row
        error, variance = y - self.mean(values), values["noise"] ** 2 + own
        terms, inliers, _ = _row_terms(error, variance, error, variance, log_outlier, powers)
        return terms * self.observations.observed, inliers

    def leave_row_out(self, values: Values, weights: Floats) -> Floats:
        """log p(a row's y | the other rows), for every row; NaN where `y` is missing."""
        mean, variance = self.solver(weights, values).leave_row_out(values)
        density, mean = np.full(len(weights), np.nan), mean + self._trend_at(values)
        density[self.points.row] = self.likelihood.log_density(
            values, self._measured, mean, variance
        )
        return density

    def predict(self, values: Values, weights: Floats, rows: Observations) -> tuple[Floats, Floats]:
        """The likelihood's `predictive` mean and variance at each row."""
        solver = self._unconditioned if self.is_plain else self.solver(weights, values)
        mean, variance = solver.predict(values, self.inputs_of(rows), rows.group)
        mean += self.linear.trend(values, rows.columns)
        return self.likelihood.predictive(values, mean, variance)

    def draw_function(self, values: Values, weights: Floats, rng: np.random.Generator) -> Floats:
        """A posterior draw of the function, mean included, at every row of the data."""
        solver, group = self.solver(weights, values), self.observations.group
        if self.has_nugget and isinstance(solver, Dense):
            return solver.draw_with_nugget(values, self.inputs, group, rng) + self._trend(values)
        return solver.draw(values, self.inputs, group, rng) + self._trend(values)

    @cached_property
    def _unconditioned(self) -> Solver:
        return self.solver(np.zeros(len(self.inputs)))

    @cached_property
    def _measured(self) -> Floats:
        """(measurements,) y in the order of `points`."""
        return self.observations.y[self.points.row]

    @cached_property
    def _by_row(self) -> Floats:
        """(3, rows) y, with 0 where it is missing; its own variance; and its term as an outlier."""
        y = np.nan_to_num(self.observations.y)
        own = self.likelihood.pseudo_observations(y)[1]
        return np.array([y, own, self.likelihood.log_outlier(y)])

    def _trend(self, values: Values) -> Any:
        return self.linear.trend(values, self.observations.columns)

    def _trend_at(self, values: Values) -> Any:
        """At the measurements."""
        return self._trend(values)[self.points.row] if self.linear.names else 0.0

    def _plain_innovations(self, weights: Floats) -> Callable[[Floats], list[Innovations]]:
        rows = np.flatnonzero((weights > NEGLIGIBLE_POWER) & self.observations.observed)
        (y, own, _), power = self._by_row.take(rows, axis=1), weights[rows]
        columns = {name: self.observations.columns[name][rows] for name in self.linear.names}

        def factored(unconstrained: Floats) -> list[Innovations]:
            trials = self.hyperparameters(unconstrained)
            mean = trials["mean"][:, None] + self.linear.trend(trials, columns)
            return [self._plain_factors(y, own, mean, trials["noise"][:, None], power)]

        return factored

    def _plain_factors(
        self, y: Floats, own: Floats, mean: Floats, noise: Floats, power: Floats
    ) -> Innovations:
        return Innovations(y - mean, noise**2 + own, power)

    def _process_innovations(
        self, weights: Floats, powers: Powers, doubt: Floats
    ) -> Callable[[Floats], list[Innovations]]:
        solver = self._doubting(self.points, weights, doubt)
        counted, added = weights[solver.known.row], doubt[solver.known.row]
        known = replace(solver.known, variance=self._by_row[1, solver.known.row])

        def factored(unconstrained: Floats) -> list[Innovations]:
            trials = self.hyperparameters(unconstrained)
            trend = self._trend(trials) if self.linear.names else None
            error, variance = solver.innovations(trials, trend)
            terms = [Innovations(error, variance - added, powers.process * counted)]
            if powers.level:
                alone = self._given_nothing(trials, known)
                terms.append(Innovations(*alone, powers.level * counted))
            return terms

        return factored

    def _doubting(self, points: Points, weights: Floats, doubt: Floats) -> Solver:
        doubted = replace(points, variance=points.variance + doubt[points.row])
        return self.solver_class(self.kernel, doubted, weights)

    def _terms(
        self, values: Values, points: Points, error: Floats, variance: Floats, powers: Powers
    ) -> Floats:
        """`_row_terms`, given the error and variance of each of `pseudo_points`."""
        trials = {name: value[None] for name, value in values.items()}
        (level_error,), (level_variance,) = self._given_nothing(trials, self.points)
        log_outlier = self._by_row[2, points.row]
        return _row_terms(error, variance, level_error, level_variance, log_outlier, powers)

    def _given_nothing(self, trials: Values, points: Points) -> tuple[Floats, Floats]:
        """Each measurement's error and variance under the prior: (trials, measurements)."""
        variance = np.repeat(trials["amplitude"][:, None] ** 2, len(points), axis=1)
        for t in range(0 if self.kernel.stationary_class else len(variance)):
            variance[t] *= self.kernel.diagonal(
                {name: trials[name][t] for name in trials}, points.x
            )
        noise = trials["noise"][:, None] ** 2 + points.variance
        error = points.y - self.mean(trials, points.row)
        return error, variance.take(points.point, axis=1) + noise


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
