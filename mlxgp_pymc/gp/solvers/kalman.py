"""Exact Matern regression on one input in linear time, by Kalman filtering.

The state is the function and its first derivatives, with time in units of the kernel's decay
rate (Hartikainen and Sarkka, 2010). Rougher kernels leave the last of three places empty.
"""

from typing import NamedTuple

import numpy as np
import pymc as pm
from numpy.random import Generator

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.gp.solvers.solver import AMPLITUDE, KERNEL, MEAN, NOISE, Innovations, Solver


class Dynamics(NamedTuple):
    """The transition over a scaled time t is exp(-t) (series[0] + t series[1] + t^2 series[2])."""

    rate: float
    series: Floats
    stationary: Floats


def _dynamics(rate: float, drift: list[list[float]], stationary: list[list[float]]) -> Dynamics:
    nilpotent = np.array(drift) + np.eye(len(drift))
    series = np.array([np.eye(len(drift)), nilpotent, nilpotent @ nilpotent / 2])
    empty = (0, 3 - len(drift))
    return Dynamics(rate, np.pad(series, ((0, 0), empty, empty)), np.pad(stationary, empty))


DYNAMICS = {
    pm.gp.cov.Exponential: _dynamics(0.5, [[-1]], [[1.0]]),
    pm.gp.cov.Matern12: _dynamics(1.0, [[-1]], [[1.0]]),
    pm.gp.cov.Matern32: _dynamics(3**0.5, [[0, 1], [-1, -2]], [[1.0, 0], [0, 1]]),
    pm.gp.cov.Matern52: _dynamics(
        5**0.5,
        [[0, 1, 0], [0, 0, 1], [-1, -3, -3]],
        [[1, 0, -1 / 3], [0, 1 / 3, 0], [-1 / 3, 0, 1]],
    ),
}
FORGOTTEN = 700.0  # a scaled time after which exp(-t) is zero in floating point


class StateSpace(Solver):
    """Needs a kernel of `DYNAMICS`, one input, and one point at each site."""

    name = "state-space"

    def innovations(self, thetas: Floats) -> Innovations:
        points, kept = self.points, self.kept
        weight = self.weights[kept] * points.count[kept]
        series = points.x[kept, 0], points.group[kept], points.y[kept], weight
        error, variance = _innovations(*series, thetas, *DYNAMICS[self.kernel.recipe])
        return self._factored(error, variance, kept)

    def leave_point_out(self, theta: Floats) -> tuple[Floats, Floats]:
        points = self.points
        series = points.x[:, 0], points.group, points.y, self.weights * points.count
        return _leave_one_out(*series, theta, *DYNAMICS[self.kernel.recipe])

    def predict(self, theta: Floats, x: Floats, group: Ints) -> tuple[Floats, Floats]:
        known, blank = self.points[self.kept], np.zeros(len(x))
        columns = (
            np.concatenate([x[:, 0], known.x[:, 0]]),
            np.concatenate([group, known.group]),
            np.concatenate([blank, known.y]),
            np.concatenate([blank, self.weights[self.kept] * known.count]),
        )
        order = np.lexsort(columns[:2])
        merged = (column[order] for column in columns)
        moments = np.empty((2, len(order)))
        moments[:, order] = _leave_one_out(*merged, theta, *DYNAMICS[self.kernel.recipe])
        return moments[0, : len(x)], moments[1, : len(x)]

    def _draw_prior(self, theta: Floats, x: Floats, group: Ints, rng: Generator) -> Floats:
        rate, series, stationary = DYNAMICS[self.kernel.recipe]
        order = np.lexsort((x[:, 0], group))
        times = np.diff(x[order, 0], prepend=0.0) * rate / theta[KERNEL][0]
        times[np.diff(group[order], prepend=group.min() - 1) != 0] = FORGOTTEN
        draw = np.empty(len(x))
        draw[order] = _simulate(times, series, stationary, rng.standard_normal((len(x), 3)))
        return theta[AMPLITUDE] * draw


@jit(inline="always")
def _set_transition(transition: Floats, series: Floats, time: float) -> None:
    decay = np.exp(-time) if time < FORGOTTEN else 0.0
    for i in range(3):
        for j in range(3):
            power_series = series[0, i, j] + time * (series[1, i, j] + time * series[2, i, j])
            transition[i, j] = decay * power_series


@jit(inline="always")
def _carry(transition: Floats, vector: Floats, matrix: Floats, work: Floats) -> None:
    """In place: vector = A vector, and matrix = A matrix A'."""
    a, b, c = vector[0], vector[1], vector[2]
    for i in range(3):
        first, second, third = transition[i, 0], transition[i, 1], transition[i, 2]
        vector[i] = first * a + second * b + third * c
        for j in range(3):
            work[i, j] = first * matrix[0, j] + second * matrix[1, j] + third * matrix[2, j]
    for i in range(3):
        for j in range(i + 1):
            matrix[i, j] = matrix[j, i] = (
                work[i, 0] * transition[j, 0]
                + work[i, 1] * transition[j, 1]
                + work[i, 2] * transition[j, 2]
            )


@jit(error_model="numpy")
def _filter(
    x: Floats,
    group: Ints,
    y: Floats,
    weight: Floats,
    theta: Floats,
    rate: float,
    series: Floats,
    stationary: Floats,
) -> Floats:
    """For each point, given those before: the function's mean, its covariance with the state,
    and the scaled time since the last point."""
    predicted = np.empty((len(x), 5))
    transition, work = np.empty((3, 3)), np.empty((3, 3))
    state, excess = np.zeros(3), np.zeros((3, 3))  # the covariance less the stationary one
    speed, signal, noise = rate / theta[KERNEL][0], theta[AMPLITUDE] ** 2, theta[NOISE] ** 2
    for t in range(len(x)):
        follows = t > 0 and group[t] == group[t - 1]
        predicted[t, 4] = min(speed * (x[t] - x[t - 1]), FORGOTTEN) if follows else FORGOTTEN
        _set_transition(transition, series, predicted[t, 4])
        _carry(transition, state, excess, work)
        predicted[t, 0] = theta[MEAN] + state[0]
        for i in range(3):
            predicted[t, 1 + i] = signal * stationary[0, i] + excess[0, i]
        precision = weight[t] / (weight[t] * predicted[t, 1] + noise)
        error = y[t] - predicted[t, 0]
        for i in range(3):
            gain = predicted[t, 1 + i] * precision
            state[i] += gain * error
            for j in range(3):
                excess[i, j] -= gain * predicted[t, 1 + j]
    return predicted


@jit(error_model="numpy")
def _innovations(
    x: Floats,
    group: Ints,
    y: Floats,
    weight: Floats,
    thetas: Floats,
    rate: float,
    series: Floats,
    stationary: Floats,
) -> tuple[Floats, Floats]:
    error, variance = np.empty((len(thetas), len(x))), np.empty((len(thetas), len(x)))
    for row in range(len(thetas)):
        predicted = _filter(x, group, y, weight, thetas[row], rate, series, stationary)
        for t in range(len(x)):
            error[row, t] = y[t] - predicted[t, 0]
            variance[row, t] = predicted[t, 1] + thetas[row, NOISE] ** 2 / weight[t]
    return error, variance


@jit(error_model="numpy")
def _leave_one_out(
    x: Floats,
    group: Ints,
    y: Floats,
    weight: Floats,
    theta: Floats,
    rate: float,
    series: Floats,
    stationary: Floats,
) -> tuple[Floats, Floats]:
    """The function's mean and variance at each point given all others.

    The backward pass is the modified Bryson-Frazier smoother, which inverts no matrix.
    """
    predicted = _filter(x, group, y, weight, theta, rate, series, stationary)
    mean, variance = np.empty(len(x)), np.empty(len(x))
    transition, work, pulled = np.empty((3, 3)), np.empty((3, 3)), np.empty(3)
    slope, curvature = np.zeros(3), np.zeros((3, 3))  # of the later points' log likelihood
    for t in range(len(x) - 1, -1, -1):
        precision = weight[t] / theta[NOISE] ** 2
        shrink = 1 / (1 + precision * predicted[t, 1])
        shift = explained = 0.0
        for i in range(3):
            pulled[i] = 0.0
            for j in range(3):
                pulled[i] += curvature[i, j] * shrink * predicted[t, 1 + j]
            shift += shrink * predicted[t, 1 + i] * slope[i]
            explained += shrink * predicted[t, 1 + i] * pulled[i]
        error = y[t] - predicted[t, 0]
        residual = shrink * error - shift  # y less the posterior mean
        share = shrink + precision * explained  # 1 less the point's leverage
        mean[t] = y[t] - residual / share
        variance[t] = max(shrink * predicted[t, 1] - explained, 0.0) / share
        slope[0] += precision * residual
        for i in range(3):
            curvature[0, i] -= precision * pulled[i]
            curvature[i, 0] -= precision * pulled[i]
        curvature[0, 0] += precision * share
        _set_transition(transition, series, predicted[t, 4])
        _carry(transition.T, slope, curvature, work)
    return mean, variance


@jit(error_model="numpy")
def _simulate(times: Floats, series: Floats, stationary: Floats, shocks: Floats) -> Floats:
    values, state = np.empty(len(times)), np.zeros(3)
    transition, work = np.empty((3, 3)), np.empty((3, 3))
    for t in range(len(times)):
        _set_transition(transition, series, min(times[t], FORGOTTEN))
        carried = stationary.copy()
        _carry(transition, state, carried, work)
        fresh = stationary - carried
        # A Cholesky factor from the last place up: after a short time the first are rounding.
        for i in range(2, -1, -1):
            if fresh[i, i] > 1e-14:
                for j in range(i + 1):
                    state[j] += fresh[j, i] / np.sqrt(fresh[i, i]) * shocks[t, i]
                for j in range(i):
                    for k in range(i):
                        fresh[j, k] -= fresh[j, i] * fresh[k, i] / fresh[i, i]
        values[t] = state[0]
    return values
