"""Exact regression with any kernel, by a Cholesky factor for each group."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.linalg import lapack

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.conditioning import Conditioned, cholesky
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.solvers.solver import Solver
from mlxgp_pymc.ragged import split_by

ROWS_AT_ONCE = 2048


class Dense(Solver):
    """Conditions each point on all of its group. Subclasses choose smaller contexts."""

    name = "dense"

    def leave_point_out(self, values: Values) -> tuple[Floats, Floats]:
        points, (residual, precision) = self.points, self._observed(values)
        mean, variance = np.empty((2, len(points)))
        for context, asked in self._contexts(values, points.x, points.group):
            is_known = self._place[asked] >= 0
            others, own = asked[~is_known], asked[is_known]
            # With these last, only a corner of the factor has to be inverted.
            place = self._place[own]
            context = np.append(np.setdiff1d(context, place, assume_unique=True), place)
            fit = self._given(values, context, residual, precision)
            mean[others], variance[others] = self._moments(values, fit, context, points.x[others])
            error, total = fit.each_left_out(len(context) - len(place))
            mean[own] = values["mean"] + residual[place] - error
            variance[own] = np.maximum(total - 1 / precision[place], 0.0)
        return mean, variance

    def leave_site_out(self, values: Values, within: Floats) -> tuple[Floats, Floats]:
        points = self.points
        if points.one_per_site:
            return super().leave_site_out(values, within)
        y, precision = points.pooled(values["noise"], within)
        mean, variance = np.empty((2, 1, len(points)))
        for fit, context, asked in self._conditioned(values, points.x, points.group):
            for rows in split_by(points.site[asked]):
                site = asked[rows]
                belief = self._site_left_out(values, fit, context, site)
                mean[0, site], variance[0, site] = _in_turn(*belief, y[site], precision[site])
        error, total = points.in_turn(mean, variance, values["noise"][None], within)
        return error[0], total[0]

    def predict(self, values: Values, x: Floats, group: Ints) -> tuple[Floats, Floats]:
        mean, variance = np.empty((2, len(x)))
        for fit, context, asked in self._conditioned(values, x, group, generous=True):
            mean[asked], variance[asked] = self._moments(values, fit, context, x[asked])
        return mean, variance

    def _given_earlier(
        self, trials: Values, residual: Floats, precision: Floats
    ) -> tuple[Floats, Floats]:
        each = [{name: trials[name][t] for name in trials} for t in range(len(residual))]
        # Finite differences move one entry at a time, so much of the work can be shared.
        moved = [{name for name in trials if (v[name] != each[0][name]).any()} for v in each[1:]]
        error, total = np.empty((2, *residual.shape))
        for context, n_own in self._chain(each[0]):
            own, x, spread = context[-n_own:], self.known.x[context], 1 / precision[:, context]
            first_matrix = self.kernel.matrix(each[0], x)
            first_factor = _factor(each[0], first_matrix, spread[0])
            for t, (values, names) in enumerate(zip(each, [set(), *moved], strict=True)):
                factor = first_factor
                if names & self.kernel.priors.keys():
                    factor = _factor(values, self.kernel.matrix(values, x), spread[t])
                elif names & {"amplitude", "noise"}:
                    factor = _factor(values, first_matrix, spread[t])
                errors, variances = Conditioned(factor, residual[t, context]).innovations()
                error[t, own], total[t, own] = errors[-n_own:], variances[-n_own:]
        return residual - error, total - 1 / precision

    def draw_prior(self, values: Values, x: Floats, group: Ints, rng: Generator) -> Floats:
        draw = np.empty(len(x))
        for rows in split_by(group):
            distinct, place = np.unique(x[rows], axis=0, return_inverse=True)
            draw[rows] = _draw_normal(self.kernel.matrix(values, distinct), rng)[place]
        return values["amplitude"] * draw

    def draw_with_nugget(self, values: Values, x: Floats, group: Ints, rng: Generator) -> Floats:
        """`draw` at the rows of the data, for a kernel that tells equal inputs apart."""
        known, draw, noise = self.known, np.empty(len(x)), 1 / self._observed(values)[1]
        for members in split_by(group):
            draw[members] = _draw_normal(self.kernel.matrix(values, x[members]), rng)
        draw *= values["amplitude"]
        misfit = replace(known, y=known.y - rng.normal(draw[known.row], np.sqrt(noise)))
        regression = type(self)(self.kernel, misfit, self.weights)
        correction = regression.predict(values, x, group)[0]
        mean, variance = regression.leave_point_out(values)
        correction[known.row] = mean + variance / (variance + noise) * (misfit.y - mean)
        return draw + correction

    @cached_property
    def _place(self) -> Ints:
        """(points,) the index of each among the known ones, or -1."""
        place = np.full(len(self.points), -1)
        place[self.kept] = np.arange(len(self.kept))
        return place

    def _chain(self, values: Values) -> list[tuple[Ints, int]]:
        """Sets of known points, each with how many of its last are scored there."""
        group = self.known.group
        if len(group) and group[0] == group[-1]:
            return [(np.arange(len(group)), len(group))]
        return [(members, len(members)) for members in split_by(group)]

    def _contexts(
        self, values: Values, x: Floats, group: Ints, *, generous: bool = False
    ) -> Iterator[tuple[Ints, Ints]]:
        """Sets of known points, each with the rows of `x` that are predicted from it."""
        for asked in split_by(group):
            yield (
                np.arange(*np.searchsorted(self.known.group, group[asked[0]] + np.arange(2))),
                asked,
            )

    def _conditioned(
        self, values: Values, x: Floats, group: Ints, *, generous: bool = False
    ) -> Iterator[tuple[Conditioned, Ints, Ints]]:
        """Each of `_contexts`, after the GP given its points."""
        observed = self._observed(values)
        for context, asked in self._contexts(values, x, group, generous=generous):
            yield self._given(values, context, *observed), context, asked

    def _given(
        self, values: Values, context: Ints, residual: Floats, precision: Floats
    ) -> Conditioned:
        matrix = self.kernel.matrix(values, self.known.x[context])
        return Conditioned(_factor(values, matrix, 1 / precision[context]), residual[context])

    def _project(
        self, values: Values, fit: Conditioned, context: Ints, x: Floats
    ) -> tuple[Floats, Floats]:
        """`Conditioned.project` for the function at `x`."""
        cross = self.kernel.matrix(values, x, self.known.x[context])
        cross *= values["amplitude"] ** 2
        shift, projected = fit.project(cross)
        return values["mean"] + shift, projected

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
        self, values: Values, fit: Conditioned, context: Ints, site: Ints
    ) -> tuple[Floats, Floats]:
        """The function's mean and covariance at the points of one `site`, given the other sites."""
        x = self.points.x[site]
        cross = values["amplitude"] ** 2 * self.kernel.matrix(values, x, self.known.x[context])
        leaving = np.flatnonzero(self.known.site[context] == self.points.site[site[0]])
        shift, projected = fit.project_without(cross, leaving)
        prior = values["amplitude"] ** 2 * self.kernel.matrix(values, x)
        return values["mean"] + shift, prior - projected.T @ projected


def _draw_normal(covariance: Floats, rng: Generator) -> Floats:
    # Pivoting copes with the near-singular matrices of smooth kernels.
    factor, pivots, rank, _ = lapack.dpstrf(covariance, lower=True)
    return (np.tril(factor)[:, :rank] @ rng.standard_normal(rank))[np.argsort(pivots)]


def _factor(values: Values, correlation: Floats, spread: Floats) -> Floats:
    covariance = values["amplitude"] ** 2 * correlation
    covariance.flat[:: len(spread) + 1] += spread
    return cholesky(covariance)


def _in_turn(
    mean: Floats, covariance: Floats, y: Floats, precision: Floats
) -> tuple[Floats, Floats]:
    """The mean and variance of each entry of a Gaussian, given observations of those before it."""
    root = np.sqrt(precision)
    factor = cholesky(root[:, None] * covariance * root + np.eye(len(y)))
    fit = Conditioned(factor, root * (y - mean))
    earlier = np.triu(fit.project(covariance * root)[1], 1)
    return mean + fit.whitened @ earlier, covariance.diagonal() - (earlier**2).sum(axis=0)
