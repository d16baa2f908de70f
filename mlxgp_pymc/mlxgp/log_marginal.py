"""One output's terms in the density, on the rows that an expert is given, at one point.

This is the inner loop of sampling. Each point's measurements are pooled into one, and the function
is then integrated out by a Kalman filter or a Cholesky factor. The result is exactly quadratic in a
shift of the mean, so its slope and curvature come along with it.

Counts have no such formula. Their function is integrated out by importance sampling around its
Laplace approximation (Durbin and Koopman 1997), which is unbiased.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.gp.conditioning import LOG_2PI, normal_log_density
from mlxgp_pymc.gp.likelihoods.counts import tilt
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.solvers import kalman
from mlxgp_pymc.gp.solvers.kalman import FORGOTTEN, predict, set_transition, update
from mlxgp_pymc.gp.solvers.points import Points
from mlxgp_pymc.mlxgp.density import Powers
from mlxgp_pymc.mlxgp.output import Output
from mlxgp_pymc.ragged import split_by

type Quadratic = tuple[float, float, float]  # a value, its slope, and minus its second derivative

RESIDUAL, PRECISION, CONSTANT = range(3)
NEWTON_STEPS = 4
NO_VARIANCE: Floats = np.empty(0)  # only the level term reads the function's
NO_DENSITY = -np.inf, 0.0, 0.0


def log_marginal(
    output: Output, values: Values, y: Floats, rows: Bools, powers: Powers, seeds: Sequence[int]
) -> Quadratic:
    """The process's term and the level term of `rows`, with their powers; -inf if no number.

    `y` is (rows,). For counts there is no slope or curvature, and `seeds` drive the estimate.
    """
    if not np.count_nonzero(rows):
        return 0.0, 0.0, 0.0
    try:
        if output.likelihood.is_normal:
            found = _of_normal(output, values, y, rows, powers)
        elif output.is_plain:
            found = float(inlier_terms(output, values, y, powers)[rows].sum()), 0.0, 0.0
        else:
            found = _of_counts(output, values, y, rows, seeds), 0.0, 0.0
    except np.linalg.LinAlgError:
        return NO_DENSITY
    return found if math.isfinite(sum(found)) else NO_DENSITY


def inlier_terms(output: Output, values: Values, y: Floats, powers: Powers) -> Floats:
    """(rows,): for an output of amplitude 0, the term of each that is no outlier; 0 if missing."""
    terms, row, likelihood = np.zeros(len(y)), output.points.row, output.likelihood
    mean = output.mean(values, row)
    if likelihood.is_normal:
        variance = values["noise"] ** 2 + output.points.variance
        terms[row] = normal_log_density(y[row] - mean, variance)
    else:
        terms[row] = likelihood.log_predictive(y[row], mean, np.zeros(1))
    return sum(powers) * terms


def pool(
    output: Output,
    values: Values,
    y: Floats,
    rows: Bools,
    powers: Powers,
    place: Ints,
    tables: Floats,
) -> Quadratic:
    """Add each set of `rows`, (sets, rows), to its table. Return the sum of their constant terms.

    `tables` is (sets, 3, places): the mean residual, its precision, and the terms that do not
    involve f. `place` is (measurements,).
    """
    points, noise, signal = output.points, float(values["noise"]), float(values["amplitude"]) ** 2
    residual = y - (output.mean(values) if output.linear.names else float(values["mean"]))
    variance = NO_VARIANCE
    if powers.level:
        variance = signal * output.kernel.diagonal(values, points.x)[points.point]
    return _pool(
        residual, points.variance, points.row, place, rows, noise, variance, *powers, tables
    )


def _integrated(output: Output, values: Values, points: Points, table: Floats) -> Quadratic:
    """The log of the prior expectation of exp(-precision (residual - f)^2 / 2) over all points."""
    if output.solver_class is kalman.StateSpace:
        speed, signal, *dynamics = kalman.state_space_form(output.kernel, values)
        return _filtered(points.x.ravel(), points.group, table, speed[0], signal[0], *dynamics)
    if output.is_plain:
        residual, precision = table[RESIDUAL], table[PRECISION]
        return -0.5 * precision @ residual**2, precision @ residual, precision.sum()
    return _factorised(output, values, points, table)


def _of_normal(output: Output, values: Values, y: Floats, rows: Bools, powers: Powers) -> Quadratic:
    points, tables = output.points, np.zeros((1, 3, len(output.points.x)))
    value, slope, curvature = pool(output, values, y, rows[None], powers, points.point, tables)
    terms, power = _integrated(output, values, points, tables[0]), powers.process
    return value + power * terms[0], slope + power * terms[1], curvature + power * terms[2]


def _of_counts(
    output: Output, values: Values, y: Floats, rows: Bools, seeds: Sequence[int]
) -> float:
    """Each seed gives an antithetic pair of draws."""
    solver = output.solver_class(output.kernel, output.points, rows * 1.0)
    points, smoothed = solver.known, _smoother(output, values, solver.known)
    y, mean, point = y[points.row], output.mean(values, points.row), points.point
    counts = output.likelihood.link, y, mean, point
    function, logs = output.likelihood.pseudo_observations(y)[0] - mean, []
    for _ in range(NEWTON_STEPS):
        table, _ = _expanded(*counts, function)
        residual, precision = table
        mode = smoothed(residual, precision)
        function = mode[point]
    for rng in map(np.random.default_rng, seeds):
        prior = solver.draw_prior(values, points.x, points.group, rng)
        noise = rng.standard_normal(len(points)) / np.sqrt(precision)
        deviation = prior - smoothed(prior + noise, precision)
        for f in (mode + deviation, mode - deviation):
            logs.append(_expanded(*counts, f[point])[1] + 0.5 * precision @ (residual - f) ** 2)
    normal = _integrated(output, values, points, table)[0]
    return normal + np.logaddexp.reduce(logs) - np.log(len(logs))


def _smoother(output: Output, values: Values, points: Points) -> Callable[[Floats, Floats], Floats]:
    """From a residual and a precision at each point, to the function's posterior mean there."""
    if output.solver_class is kalman.StateSpace:
        x, form = points.x.ravel(), kalman.state_space_form(output.kernel, values)

        def by_filter(residual: Floats, precision: Floats) -> Floats:
            mean, variance = kalman.leave_one_out(x, points.group, residual, precision, form)
            return residual + (mean - residual) / (1 + variance * precision)

        return by_filter
    groups, signal = split_by(points.group), values["amplitude"] ** 2
    blocks = [(own, signal * output.kernel.matrix(values, points.x[own])) for own in groups]

    def by_solving(residual: Floats, precision: Floats) -> Floats:
        pulls = [
            np.linalg.solve(covariance + np.diag(1 / precision[own]), residual[own])
            for own, covariance in blocks
        ]
        return residual - np.concatenate(pulls) / precision

    return by_solving


@jit(error_model="numpy")
def _expanded(
    link: int, y: Floats, mean: Floats, point: Ints, function: Floats
) -> tuple[Floats, float]:
    """The counts' log likelihood at `mean` + `function`, which are (measurements,).

    Its second-order expansion there comes first: a residual and a precision, (2, points).
    """
    table, total = np.zeros((2, point[-1] + 1)), 0.0
    for i, p in enumerate(point):
        term, value, variance = tilt(link, y[i], mean[i] + function[i], 0.0)
        table[PRECISION, p] += 1 / variance
        error = value - mean[i] - table[RESIDUAL, p]
        table[RESIDUAL, p] += error / (variance * table[PRECISION, p])
        total += term
    return table, total


def _factorised(output: Output, values: Values, points: Points, table: Floats) -> Quadratic:
    (known,) = table[PRECISION].nonzero()
    by_group, signal = [known], float(values["amplitude"]) ** 2
    if points.group[known[0]] != points.group[known[-1]]:
        by_group = np.split(known, np.flatnonzero(np.diff(points.group[known])) + 1)
    value = slope = curvature = 0.0
    for members in by_group:
        correlation = output.kernel.matrix(values, points.x.take(members, axis=0))
        terms = _whitened(signal * correlation, table, members)
        value, slope, curvature = value + terms[0], slope + terms[1], curvature + terms[2]
    return value, slope, curvature


@jit(error_model="numpy")
def _whitened(covariance: Floats, table: Floats, members: Ints) -> Quadratic:
    """By forward substitution of the residuals and of ones. `covariance` is overwritten."""
    for i, p in enumerate(members):
        covariance[i, i] += 1 / table[PRECISION, p]
    factor, white = np.linalg.cholesky(covariance), np.empty((len(members), 2))
    value = slope = curvature = 0.0
    for i, p in enumerate(members):
        residual, one = table[RESIDUAL, p], 1.0
        for j in range(i):
            residual, one = residual - factor[i, j] * white[j, 0], one - factor[i, j] * white[j, 1]
        residual, one = residual / factor[i, i], one / factor[i, i]
        white[i, 0], white[i, 1] = residual, one
        value -= 0.5 * (residual**2 + np.log(factor[i, i] ** 2 * table[PRECISION, p]))
        slope, curvature = slope + residual * one, curvature + one**2
    return value, slope, curvature


@jit(error_model="numpy")
def _pool(
    residuals: Floats,
    own_variance: Floats,
    row: Ints,
    place: Ints,
    rows: Bools,
    noise: float,
    prior_variance: Floats,
    process_power: float,
    level_power: float,
    tables: Floats,
) -> Quadratic:
    value = slope = curvature = 0.0
    for chosen, table in zip(rows, tables):  # noqa: B905 (numba has no `strict`)
        for i, p in enumerate(place):
            if not chosen[row[i]]:
                continue
            residual, variance = residuals[row[i]], noise**2 + own_variance[i]
            error, earlier = residual - table[RESIDUAL, p], table[PRECISION, p]
            share = 1 / (1 + earlier * variance)
            table[RESIDUAL, p] += share * error
            table[PRECISION, p] += 1 / variance
            term = process_power * (error**2 * earlier * share + np.log(variance) + LOG_2PI)
            if level_power > 0:
                variance += prior_variance[i]
                term += level_power * (residual**2 / variance + np.log(variance) + LOG_2PI)
                slope += level_power * residual / variance
                curvature += level_power / variance
            table[CONSTANT, p] -= 0.5 * term
            value -= 0.5 * term
    return value, slope, curvature


@jit(error_model="numpy")
def _filtered(
    x: Floats,
    group: Ints,
    table: Floats,
    speed: float,
    signal: float,
    series: Floats,
    stationary: Floats,
) -> Quadratic:
    """A Kalman filter of the residuals, with (a, b, c) as the mean of one that measures 1."""
    belief, move, work = np.zeros((3, 4)), np.empty((3, 3)), np.empty((3, 3))
    prior, last, last_time = signal * stationary, -1, -1.0
    value = slope = curvature = a = b = c = 0.0
    for t in range(len(x)):
        residual, precision = table[RESIDUAL, t], table[PRECISION, t]
        if precision == 0:
            continue
        follows = last >= 0 and group[last] == group[t]
        time = min(speed * (x[t] - x[last]), FORGOTTEN) if follows else FORGOTTEN
        if time != last_time:
            set_transition(move, series, time)
        last, last_time = t, time
        for i in range(3):
            for j in range(3):
                belief[i, j] -= prior[i, j]
        predict(belief, move, prior, belief, work)
        a, b, c = (
            move[0, 0] * a + move[0, 1] * b + move[0, 2] * c,
            move[1, 0] * a + move[1, 1] * b + move[1, 2] * c,
            move[2, 0] * a + move[2, 1] * b + move[2, 2] * c,
        )
        shrunk = precision / (1 + precision * belief[0, 0])
        pull = shrunk * (1 - a)
        value += kalman.log_density(belief, residual, precision)
        slope += pull * (residual - belief[0, 3])
        curvature += pull * (1 - a)
        a, b, c = a + pull * belief[0, 0], b + pull * belief[0, 1], c + pull * belief[0, 2]
        update(belief, residual, precision)
    return value, slope, curvature
