"""Exact Matern regression on one input in linear time, by Kalman filtering.

The state is the function and its first derivatives, with time in units of the kernel's decay
rate (Hartikainen and Sarkka, 2010). Rougher kernels leave the last of three places empty.
A *belief* about the state is a Gaussian stored as (3, 4): the covariance, then the mean.
"""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from numpy.random import Generator

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.gp.kernels import Kernel
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.solvers.solver import Solver


class Dynamics(NamedTuple):
    """The transition over a scaled time t is exp(-t) (series[0] + t series[1] + t^2 series[2])."""

    rate: float
    series: Floats
    stationary: Floats


class StateSpaceForm(NamedTuple):
    """A kernel's `Dynamics`, with its decay rate and variance at each trial: two of (trials,)."""

    speed: Floats
    signal: Floats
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


def is_markov(kernel: Kernel) -> bool:
    """Whether the kernel has a state-space form on one input."""
    return kernel.stationary_class in DYNAMICS


def transitions(kernel: Kernel, values: Values, x: Floats, group: Ints) -> tuple[Floats, Floats]:
    """For sorted inputs `x`, (n,): the matrix that carries the state to each from the one before,
    and the covariance that it gains on the way, both (n, 3, 3). Each group starts afresh."""
    speed, signal, series, stationary = state_space_form(kernel, values)
    moves, shocks = _transitions(x, group, speed[0], series, stationary)
    return moves, signal * shocks


def state_space_form(kernel: Kernel, values: Values) -> StateSpaceForm:
    rate, series, stationary = DYNAMICS[kernel.stationary_class]
    speed, signal = rate / kernel.lengthscale(values).ravel(), values["amplitude"].ravel() ** 2
    return StateSpaceForm(speed, signal, series, stationary)


class StateSpace(Solver):
    """Needs a kernel that `is_markov`, one input, and one point at each site."""

    name = "state-space"

    def leave_point_out(self, values: Values) -> tuple[Floats, Floats]:
        residual, precision = np.zeros((2, len(self.points)))
        residual[self.kept], precision[self.kept] = self._observed(values)
        return self._smooth(values, self.points.x, self.points.group, residual, precision)

    def predict(self, values: Values, x: Floats, group: Ints) -> tuple[Floats, Floats]:
        new = x, group, np.zeros(len(x)), np.zeros(len(x))
        known = self.known.x, self.known.group, *self._observed(values)
        columns: list[Any] = [np.concatenate(pair) for pair in zip(new, known, strict=True)]
        order = np.lexsort((columns[0][:, 0], columns[1]))
        moments = np.empty((2, len(order)))
        moments[:, order] = self._smooth(values, *(column[order] for column in columns))
        return moments[0, : len(x)], moments[1, : len(x)]

    def _given_earlier(
        self, trials: Values, residual: Floats, precision: Floats
    ) -> tuple[Floats, Floats]:
        series = self.known.x.ravel(), self.known.group, residual, precision
        predicted = _filter(*series, *state_space_form(self.kernel, trials))
        return predicted[3], predicted[0]

    def _smooth(
        self, values: Values, x: Floats, group: Ints, residual: Floats, precision: Floats
    ) -> tuple[Floats, Floats]:
        form = state_space_form(self.kernel, values)
        shift, variance = leave_one_out(x.ravel(), group, residual, precision, form)
        return values["mean"] + shift, variance

    def draw_prior(self, values: Values, x: Floats, group: Ints, rng: Generator) -> Floats:
        speed, _, series, stationary = state_space_form(self.kernel, values)
        order = np.lexsort((x[:, 0], group))
        moves, shocks = _transitions(x[order, 0], group[order], speed[0], series, stationary)
        draw = np.empty(len(x))
        draw[order] = _simulate(moves, shocks, rng.standard_normal((len(x), 3)))
        return values["amplitude"] * draw


@jit(forceinline=True)
def set_transition(move: Floats, series: Floats, time: float) -> None:
    """Fill `move`, (3, 3), with the transition over a scaled `time`."""
    decay = np.exp(-time) if time < FORGOTTEN else 0.0
    for i in range(3):
        for j in range(3):
            power_series = series[0, i, j] + time * (series[1, i, j] + time * series[2, i, j])
            move[i, j] = decay * power_series


@jit(forceinline=True)
def predict(belief: Floats, move: Floats, shock: Floats, out: Floats, work: Floats) -> None:
    """Set `out`, which may be `belief`, to [A P A' + Q | A m]. `work` is (3, 3)."""
    a, b, c = belief[0, 3], belief[1, 3], belief[2, 3]
    for i in range(3):
        first, second, third = move[i, 0], move[i, 1], move[i, 2]
        out[i, 3] = first * a + second * b + third * c
        for j in range(3):
            work[i, j] = first * belief[0, j] + second * belief[1, j] + third * belief[2, j]
    for i in range(3):
        for j in range(i + 1):
            carried = work[i, 0] * move[j, 0] + work[i, 1] * move[j, 1] + work[i, 2] * move[j, 2]
            out[i, j] = out[j, i] = carried + shock[i, j]


@jit(forceinline=True)
def update(belief: Floats, value: float, precision: float, chance: float = 1.0) -> None:
    """Condition `belief`, in place, on a measurement of the function. `precision` may be 0.

    If the measurement holds only with some `chance`, the result has the mixture's moments.
    """
    shrunk = precision / (1 + precision * belief[0, 0])
    slope = shrunk * (value - belief[0, 3])
    curvature = chance * (shrunk - (1 - chance) * slope**2)
    a, b, c = belief[0, 0], belief[0, 1], belief[0, 2]
    for i, covariance in enumerate((a, b, c)):
        belief[i, 0] -= curvature * covariance * a
        belief[i, 1] -= curvature * covariance * b
        belief[i, 2] -= curvature * covariance * c
        belief[i, 3] += chance * covariance * slope


@jit(forceinline=True)
def log_density(belief: Floats, value: float, precision: float) -> float:
    """Of a measurement, less the normalising constant that it would have if f were known."""
    inflation = 1 + precision * belief[0, 0]
    return -0.5 * (precision * (value - belief[0, 3]) ** 2 / inflation + np.log(inflation))


@jit(forceinline=True)
def elapsed(x: Floats, group: Ints, t: int, speed: float) -> float:
    """The scaled time from input t - 1 to input t."""
    follows = t > 0 and group[t] == group[t - 1]
    return min(speed * (x[t] - x[t - 1]), FORGOTTEN) if follows else FORGOTTEN


@jit(error_model="numpy")
def _transitions(
    x: Floats, group: Ints, speed: float, series: Floats, stationary: Floats
) -> tuple[Floats, Floats]:
    """`transitions` at unit variance. The shock is S - A S A', for the stationary covariance S."""
    moves, shocks = np.empty((len(x), 3, 3)), np.empty((len(x), 3, 4))
    negated, work = np.zeros((3, 4)), np.empty((3, 3))
    for i, j in np.ndindex(3, 3):
        negated[i, j] = -stationary[i, j]
    for t in range(len(x)):
        set_transition(moves[t], series, elapsed(x, group, t, speed))
        predict(negated, moves[t], stationary, shocks[t], work)
    return moves, shocks[:, :, :3]


@jit(error_model="numpy")
def _filter(
    x: Floats,
    group: Ints,
    y: Floats,
    precision: Floats,
    speed: Floats,
    signal: Floats,
    series: Floats,
    stationary: Floats,
) -> Floats:
    """The first row of the belief at each point, given those before: (4, trials, points).

    `y` and `precision` are (trials, points), and `speed` and `signal` (trials,).
    """
    predicted = np.empty((4, len(y), len(x)))
    move, work, prior = np.empty((3, 3)), np.empty((3, 3)), np.empty((3, 3))
    for k in range(len(y)):
        belief = np.zeros((3, 4))
        for t in range(len(x)):
            set_transition(move, series, elapsed(x, group, t, speed[k]))
            # A (P - S) A' + S is the prediction, and needs no product for the shock.
            for i in range(3):
                for j in range(3):
                    prior[i, j] = signal[k] * stationary[i, j]
                    belief[i, j] -= prior[i, j]
            predict(belief, move, prior, belief, work)
            for j in range(4):
                predicted[j, k, t] = belief[0, j]
            update(belief, y[k, t], precision[k, t], 1.0)
    return predicted


def leave_one_out(
    x: Floats, group: Ints, y: Floats, precision: Floats, form: StateSpaceForm
) -> tuple[Floats, Floats]:
    """The function's mean and variance at each point given all others. `form` has one trial."""
    predicted = _filter(x, group, y[None], precision[None], *form).reshape(4, -1)
    return _backward(x, group, y, precision, form.speed[0], form.series, predicted)


@jit(error_model="numpy")
def _backward(
    x: Floats,
    group: Ints,
    y: Floats,
    precision: Floats,
    speed: float,
    series: Floats,
    predicted: Floats,
) -> tuple[Floats, Floats]:
    """The modified Bryson-Frazier smoother, which inverts no matrix."""
    mean, variance, pulled = np.empty(len(x)), np.empty(len(x)), np.empty(3)
    move, work, no_shock = np.empty((3, 3)), np.empty((3, 3)), np.zeros((3, 3))
    later = np.zeros((3, 4))  # the curvature and slope of the later points' log likelihood
    for t in range(len(x) - 1, -1, -1):
        shrink = 1 / (1 + precision[t] * predicted[0, t])
        shift = explained = 0.0
        for i in range(3):
            pulled[i] = 0.0
            for j in range(3):
                pulled[i] += later[i, j] * shrink * predicted[j, t]
            shift += shrink * predicted[i, t] * later[i, 3]
            explained += shrink * predicted[i, t] * pulled[i]
        residual = shrink * (y[t] - predicted[3, t]) - shift  # y less the posterior mean
        share = shrink + precision[t] * explained  # 1 less the point's leverage
        mean[t] = y[t] - residual / share
        variance[t] = max(shrink * predicted[0, t] - explained, 0.0) / share
        later[0, 3] += precision[t] * residual
        for i in range(3):
            later[0, i] -= precision[t] * pulled[i]
            later[i, 0] -= precision[t] * pulled[i]
        later[0, 0] += precision[t] * share
        set_transition(move, series, elapsed(x, group, t, speed))
        for i, j in ((1, 0), (2, 0), (2, 1)):  # `move.T` would compile `predict` again
            move[i, j], move[j, i] = move[j, i], move[i, j]
        predict(later, move, no_shock, later, work)
    return mean, variance


@jit(error_model="numpy")
def _simulate(moves: Floats, shocks: Floats, normals: Floats) -> Floats:
    """The function along a path of `_transitions`, whose `shocks` are overwritten."""
    values, state = np.empty(len(moves)), np.zeros(3)
    for t in range(len(moves)):
        a, b, c, fresh = state[0], state[1], state[2], shocks[t]
        for i in range(3):
            state[i] = moves[t, i, 0] * a + moves[t, i, 1] * b + moves[t, i, 2] * c
        # A Cholesky factor from the last place up: after a short time the first are rounding.
        for i in range(2, -1, -1):
            if fresh[i, i] > 1e-14:
                for j in range(i + 1):
                    state[j] += fresh[j, i] / np.sqrt(fresh[i, i]) * normals[t, i]
                for j in range(i):
                    for k in range(i):
                        fresh[j, k] -= fresh[j, i] * fresh[k, i] / fresh[i, i]
        values[t] = state[0]
    return values
