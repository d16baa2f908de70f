"""Exact regression with any kernel, by a Cholesky factor for each group."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy.linalg import lapack

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.solvers.points import LOG_2PI
from mlxgp_pymc.gp.solvers.regression import Regression
from mlxgp_pymc.gp.solvers.solver import AMPLITUDE, KERNEL, MEAN, NOISE, Innovations, Solver


class Dense(Solver):
    """Conditions each point on all of its group. Subclasses choose smaller contexts."""

    name = "dense"

    def innovations(self, thetas: Floats) -> Innovations:
        error, variance = np.empty((2, len(thetas), len(self.kept)))
        order, done = np.empty_like(self.kept), 0
        # Finite differences move one entry at a time, so much of the work can be shared.
        moved = ((thetas != thetas[0]) * np.arange(thetas.shape[1])).max(axis=1)
        for context, n_own in self._chain(thetas[0]):
            own = slice(done, done + n_own)
            order[own], done = context[-n_own:], own.stop
            first_matrix = self._correlation(thetas[0], context)
            first_fit = self._condition(thetas[0], context, first_matrix)
            for row, theta in enumerate(thetas):
                if moved[row] == MEAN:
                    fit = replace(first_fit, theta=theta)
                else:
                    shared = first_matrix if moved[row] <= AMPLITUDE else None
                    fit = self._condition(theta, context, shared)
                pivots = fit.factor.diagonal()[-n_own:]
                error[row, own], variance[row, own] = pivots * fit.whitened[-n_own:], pivots**2
        return self._factored(error, variance, order)

    def leave_point_out(self, theta: Floats) -> tuple[Floats, Floats]:
        points = self.points
        mean, variance = np.empty((2, len(points)))
        for context, asked in self._contexts(theta, points.x, points.group):
            fit = self._condition(theta, context)
            kept, others = asked[self.weights[asked] > 0], asked[self.weights[asked] == 0]
            mean[others], variance[others] = fit.moments(points.x[others])
            place = np.searchsorted(context, kept)
            error, total = fit.each_left_out()
            mean[kept] = points.y[kept] - error[place]
            variance[kept] = np.maximum(total[place] - self._noise_of(theta, kept), 0.0)
        return mean, variance

    def leave_site_out(self, theta: Floats) -> tuple[Floats, Floats]:
        points = self.points
        if points.one_per_site:
            return super().leave_site_out(theta)
        terms, variance = np.empty((2, len(points)))
        for context, asked in self._contexts(theta, points.x, points.group):
            fit = self._condition(theta, context)
            for rows in split_by(points.site[asked]):
                site = asked[rows]
                terms[site], variance[site] = self._site_left_out(theta, fit, context, site)
        return terms + points.log_density_of_scatter(theta[NOISE]), variance

    def predict(self, theta: Floats, x: Floats, group: Ints) -> tuple[Floats, Floats]:
        mean, variance = np.empty((2, len(x)))
        for context, asked in self._contexts(theta, x, group, generous=True):
            mean[asked], variance[asked] = self._condition(theta, context).moments(x[asked])
        return mean, variance

    def _draw_prior(self, theta: Floats, x: Floats, group: Ints, rng: Generator) -> Floats:
        draw = np.empty(len(x))
        for rows in split_by(group):
            distinct, place = np.unique(x[rows], axis=0, return_inverse=True)
            correlation = self.kernel.matrix(self.kernel.named(theta[KERNEL]), distinct)
            # Pivoting copes with the near-singular matrices of smooth kernels.
            factor, pivots, rank, _ = lapack.dpstrf(correlation, lower=True)
            values = np.tril(factor)[:, :rank] @ rng.standard_normal(rank)
            draw[rows] = values[np.argsort(pivots)][place]
        return theta[AMPLITUDE] * draw

    def _chain(self, theta: Floats) -> list[tuple[Ints, int]]:
        """Sets of kept points, each with how many of its last are scored there."""
        if not len(self.kept):
            return []
        group = self.points.group[self.kept]
        if group[0] == group[-1]:
            return [(self.kept, len(self.kept))]
        return [(self.kept[members], len(members)) for members in split_by(group)]

    def _contexts(
        self, theta: Floats, x: Floats, group: Ints, *, generous: bool = False
    ) -> Iterator[tuple[Ints, Ints]]:
        """Sets of kept points, each with the rows of `x` that are predicted from it."""
        kept_group = self.points.group[self.kept]
        for asked in split_by(group):
            first, last = np.searchsorted(kept_group, group[asked[0]] + np.arange(2))
            yield self.kept[first:last], asked

    def _correlation(self, theta: Floats, context: Ints) -> Floats:
        return self.kernel.matrix(self.kernel.named(theta[KERNEL]), self.points.x[context])

    def _condition(
        self, theta: Floats, context: Ints, correlation: Floats | None = None
    ) -> Regression:
        covariance = theta[AMPLITUDE] ** 2 * (
            self._correlation(theta, context) if correlation is None else correlation
        )
        covariance.flat[:: len(context) + 1] += self._noise_of(theta, context)
        factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError(
                f"The {self.kernel.name} kernel is not positive definite on these inputs."
            )
        return Regression(
            self.kernel, theta, self.points.x[context], self.points.y[context], factor
        )

    def _site_left_out(
        self, theta: Floats, fit: Regression, context: Ints, asked: Ints
    ) -> tuple[Floats, Floats]:
        """`leave_site_out` for the means of points that share a site."""
        site = self.points[asked]
        if self.weights[asked[0]] > 0:
            leaving = np.flatnonzero(self.points.site[context] == site.site[0])
            error, total = fit.left_out_together(leaving)
            place = np.searchsorted(context[leaving], asked)
            error = error[place]
            covariance = total[np.ix_(place, place)] - np.diag(self._noise_of(theta, asked))
        else:
            mean, covariance = fit.joint(site.x)
            error = site.y - mean
        noise = theta[NOISE] ** 2 / site.count
        spread, axes = np.linalg.eigh(covariance + np.diag(noise))
        spread = np.maximum(spread, noise.min())
        terms = -0.5 * ((error @ axes) ** 2 / spread + np.log(spread) + LOG_2PI)
        return terms, np.maximum(covariance.diagonal(), 0.0)


def split_by(labels: Ints) -> list[Ints]:
    """The positions of each distinct label, in order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else []
