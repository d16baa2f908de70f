"""Exact regression with any kernel, by a Cholesky factor for each group."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy.linalg import lapack

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.conditioning import Conditioned, cholesky, normal_log_density
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.solvers.solver import Innovations, Solver

ROWS_AT_ONCE = 2048


class Dense(Solver):
    """Conditions each point on all of its group. Subclasses choose smaller contexts."""

    name = "dense"

    def innovations(self, trials: Values) -> Innovations:
        each = [{name: trials[name][t] for name in trials} for t in range(len(trials["noise"]))]
        # Finite differences move one entry at a time, so much of the work can be shared.
        moved = [{name for name in trials if (v[name] != each[0][name]).any()} for v in each[1:]]
        residual = self._residual(trials)
        noise = self.points.variance(trials["noise"])
        error, variance = np.empty((2, len(each), len(self.kept)))
        order, done = np.empty_like(self.kept), 0
        for context, n_own in self._chain(each[0]):
            own, x = slice(done, done + n_own), self.points.x[context]
            order[own], done = context[-n_own:], own.stop
            first_matrix = self.kernel.matrix(each[0], x)
            first_factor = self._factor(each[0], first_matrix, noise[0], context)
            for t, (values, names) in enumerate(zip(each, [set(), *moved], strict=True)):
                factor = first_factor
                if names & self.kernel.priors.keys():
                    factor = self._factor(values, self.kernel.matrix(values, x), noise[t], context)
                elif names & {"amplitude", "noise"}:
                    factor = self._factor(values, first_matrix, noise[t], context)
                errors, variances = Conditioned(factor, residual[t, context]).innovations()
                error[t, own], variance[t, own] = errors[-n_own:], variances[-n_own:]
        about = self.points[order], self.weights[order], np.ones(len(order))
        return Innovations(error, variance, trials["noise"], *about)

    def leave_point_out(self, values: Values) -> tuple[Floats, Floats]:
        points, noise = self.points, self.points.variance(values["noise"])
        mean, variance = np.empty((2, len(points)))
        for fit, context, asked in self._conditioned(values, points.x, points.group):
            kept, others = asked[self.weights[asked] > 0], asked[self.weights[asked] == 0]
            mean[others], variance[others] = self._moments(values, fit, context, points.x[others])
            place = np.searchsorted(context, kept)
            error, total = fit.each_left_out()
            mean[kept] = points.y[kept] - error[place]
            variance[kept] = np.maximum(total[place] - noise[kept] / self.weights[kept], 0.0)
        return mean, variance

    def leave_site_out(self, values: Values) -> tuple[Floats, Floats]:
        points = self.points
        if points.one_per_site:
            return super().leave_site_out(values)
        terms, variance = np.empty((2, len(points)))
        for fit, context, asked in self._conditioned(values, points.x, points.group):
            for rows in split_by(points.site[asked]):
                site = asked[rows]
                terms[site], variance[site] = self._site_left_out(values, fit, context, site)
        return terms + points.log_density_of_scatter(values["noise"]), variance

    def predict(self, values: Values, x: Floats, group: Ints) -> tuple[Floats, Floats]:
        mean, variance = np.empty((2, len(x)))
        for fit, context, asked in self._conditioned(values, x, group, generous=True):
            mean[asked], variance[asked] = self._moments(values, fit, context, x[asked])
        return mean, variance

    def _draw_prior(self, values: Values, x: Floats, group: Ints, rng: Generator) -> Floats:
        draw = np.empty(len(x))
        for rows in split_by(group):
            distinct, place = np.unique(x[rows], axis=0, return_inverse=True)
            draw[rows] = _draw_normal(self.kernel.matrix(values, distinct), rng)[place]
        return values["amplitude"] * draw

    def draw_with_nugget(
        self, values: Values, x: Floats, group: Ints, rows: Ints, rng: Generator
    ) -> Floats:
        """`draw` for a kernel that tells equal inputs apart. Point i is row `rows[i]` of `x`."""
        known, weights, own = self._known, self.weights[self.kept], rows[self.kept]
        draw, noise = np.empty(len(x)), known.variance(values["noise"]) / weights
        for members in split_by(group):
            draw[members] = _draw_normal(self.kernel.matrix(values, x[members]), rng)
        draw *= values["amplitude"]
        misfit = replace(known, y=known.y - rng.normal(draw[own], np.sqrt(noise)))
        regression = type(self)(self.kernel, misfit, weights, self.mean)
        correction = regression.predict(values, x, group)[0]
        mean, variance = regression.leave_point_out(values)
        correction[own] = mean + variance / (variance + noise) * (misfit.y - mean)
        return draw + correction

    def _chain(self, values: Values) -> list[tuple[Ints, int]]:
        """Sets of kept points, each with how many of its last are scored there."""
        if not len(self.kept):
            return []
        group = self.points.group[self.kept]
        if group[0] == group[-1]:
            return [(self.kept, len(self.kept))]
        return [(self.kept[members], len(members)) for members in split_by(group)]

    def _contexts(
        self, values: Values, x: Floats, group: Ints, *, generous: bool = False
    ) -> Iterator[tuple[Ints, Ints]]:
        """Sets of kept points, each with the rows of `x` that are predicted from it."""
        kept_group = self.points.group[self.kept]
        for asked in split_by(group):
            first, last = np.searchsorted(kept_group, group[asked[0]] + np.arange(2))
            yield self.kept[first:last], asked

    def _conditioned(
        self, values: Values, x: Floats, group: Ints, *, generous: bool = False
    ) -> Iterator[tuple[Conditioned, Ints, Ints]]:
        """Each of `_contexts`, after the GP given its points."""
        residual, noise = self._residual(values), self.points.variance(values["noise"])
        for context, asked in self._contexts(values, x, group, generous=generous):
            matrix = self.kernel.matrix(values, self.points.x[context])
            factor = self._factor(values, matrix, noise, context)
            yield Conditioned(factor, residual[context]), context, asked

    def _residual(self, values: Values) -> Floats:
        return self.points.y - self.mean(values, self.points.x)

    def _factor(self, values: Values, matrix: Floats, noise: Floats, context: Ints) -> Floats:
        covariance = values["amplitude"] ** 2 * matrix
        covariance.flat[:: len(context) + 1] += noise[context] / self.weights[context]
        return cholesky(covariance)

    def _project(
        self, values: Values, fit: Conditioned, context: Ints, x: Floats
    ) -> tuple[Floats, Floats]:
        """`Conditioned.project` for the function at `x`."""
        cross = self.kernel.matrix(values, x, self.points.x[context])
        cross *= values["amplitude"] ** 2
        shift, projected = fit.project(cross)
        return self.mean(values, x) + shift, projected

    def _moments(
        self, values: Values, fit: Conditioned, context: Ints, x: Floats
    ) -> tuple[Floats, Floats]:
        """The function's mean and variance at each row of `x`."""
        mean = np.empty(len(x))
        variance = values["amplitude"] ** 2 * self.kernel.diagonal(values, x)
        for first in range(0, len(x), ROWS_AT_ONCE):
            rows = slice(first, first + ROWS_AT_ONCE)
            mean[rows], projected = self._project(values, fit, context, x[rows])
            variance[rows] -= np.einsum("ij,ij->j", projected, projected)
        return mean, np.maximum(variance, 0.0)

    def _site_left_out(
        self, values: Values, fit: Conditioned, context: Ints, asked: Ints
    ) -> tuple[Floats, Floats]:
        """`leave_site_out` for the means of points that share a site."""
        site = self.points[asked]
        noise = site.variance(values["noise"])
        if self.weights[asked[0]] > 0:
            leaving = np.flatnonzero(self.points.site[context] == site.site[0])
            error, total = fit.left_out_together(leaving)
            place = np.searchsorted(context[leaving], asked)
            error = error[place]
            covariance = total[np.ix_(place, place)] - np.diag(noise / self.weights[asked])
        else:
            mean, projected = self._project(values, fit, context, site.x)
            prior = values["amplitude"] ** 2 * self.kernel.matrix(values, site.x)
            error, covariance = site.y - mean, prior - projected.T @ projected
        spread, axes = np.linalg.eigh(covariance + np.diag(noise))
        terms = normal_log_density(error @ axes, np.maximum(spread, noise.min()))
        return terms, np.maximum(covariance.diagonal(), 0.0)


def _draw_normal(covariance: Floats, rng: Generator) -> Floats:
    # Pivoting copes with the near-singular matrices of smooth kernels.
    factor, pivots, rank, _ = lapack.dpstrf(covariance, lower=True)
    return (np.tril(factor)[:, :rank] @ rng.standard_normal(rank))[np.argsort(pivots)]


def split_by(labels: Ints) -> list[Ints]:
    """The positions of each distinct label, in order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else []
