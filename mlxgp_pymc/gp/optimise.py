"""Fit hyperparameters by Fisher scoring on a solver's factored likelihood.

Forward differences of each point's prediction error and variance give the gradient and the Fisher
information together, so a solver needs no derivative code, and a kernel only its values.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.gp.parameters import Parameters
from mlxgp_pymc.gp.solvers.points import LOG_2PI
from mlxgp_pymc.gp.solvers.solver import AMPLITUDE, MEAN, NOISE, Innovations

DIFFERENCE_STEP = 1e-5  # in prior standard deviations
LONGEST_STEP = 1.5  # in the log of a positive parameter
HALVINGS = 8


class Mode(NamedTuple):
    """Where a climb ended.

    Attributes
    ----------
    free : (size,)
    log_posterior
        The weighted log marginal likelihood plus the log prior, at `free`.
    information : (size, size)
        The Fisher information, prior included, where the last step began.
    gain
        How much that step promised to add.
    """

    free: Floats
    log_posterior: float
    information: Floats
    gain: float


class Objective(NamedTuple):
    """The log posterior of the hyperparameters under one set of weights."""

    parameters: Parameters
    thetas: Callable[[Floats], Floats]
    innovations: Callable[[Floats], Innovations]

    def log_likelihood(self, free: Floats) -> float:
        """log of the integral of p(f) prod_i N(y_i; f_i, noise^2)^w_i over f."""
        thetas = self.thetas(free[None])
        try:
            value = _score(*self.innovations(thetas), thetas, np.empty(0))[0]
        except np.linalg.LinAlgError:
            return -np.inf
        return value if math.isfinite(value) else -np.inf

    def log_posterior(self, free: Floats) -> float:
        return self.log_likelihood(free) + self.parameters.log_prior(free)[0]

    def along_mean(self, free: Floats) -> tuple[float, float, float]:
        """The log likelihood, which is quadratic in the mean, with its slope and curvature."""
        thetas = self.thetas(free[None]).repeat(2, axis=0)
        steps = thetas[:1, AMPLITUDE] + thetas[:1, NOISE]
        thetas[1, MEAN] += steps[0]
        try:
            value, slope, curvature = _score(*self.innovations(thetas), thetas, steps)
        except np.linalg.LinAlgError:
            return -np.inf, 0.0, 0.0
        return (value, slope[0], curvature[0, 0]) if math.isfinite(value) else (-np.inf, 0.0, 0.0)

    def score(self, free: Floats) -> tuple[float, Floats, Floats]:
        """The log posterior, its gradient, and the Fisher information."""
        scale = self.parameters.scale
        steps = DIFFERENCE_STEP * scale
        thetas = self.thetas(free + np.eye(len(free) + 1, len(free), -1) * steps)
        value, gradient, information = _score(*self.innovations(thetas), thetas, steps)
        log_prior, prior_gradient = self.parameters.log_prior(free)
        information.flat[:: len(free) + 1] += scale**-2
        return value + log_prior, gradient + prior_gradient, information

    def step(self, free: Floats, tolerance: float) -> Mode:
        """One scoring step, shortened until it gains; none if it promises under `tolerance`."""
        value, gradient, information = self.score(free)
        direction = np.linalg.solve(information, gradient)
        gain = float(gradient @ direction) / 2
        if gain > tolerance:
            longest = np.abs(direction[self.parameters.is_bounded]).max(initial=LONGEST_STEP)
            direction *= LONGEST_STEP / longest
            for halving in range(HALVINGS):
                trial = free + direction / 2**halving
                if (reached := self.log_posterior(trial)) > value:
                    return Mode(trial, reached, information, min(gain, reached - value))
        return Mode(free, value, information, 0.0)

    def climb(self, free: Floats, steps: int, tolerance: float) -> Mode:
        """Step until the gain falls below `tolerance`, or `steps` have been taken."""
        mode = self.step(free, tolerance)
        for _ in range(steps - 1):
            if mode.gain <= tolerance:
                break
            mode = self.step(mode.free, tolerance)
        return mode


@jit(error_model="numpy")
def _score(
    error: Floats,
    variance: Floats,
    weight: Floats,
    count: Floats,
    scatter: Floats,
    power: Floats,
    thetas: Floats,
    steps: Floats,
) -> tuple[float, Floats, Floats]:
    """Row 0 of `thetas` is the point of interest, and row 1 + j has moved by steps[j]."""
    size, noise = len(steps), thetas[0, NOISE] ** 2
    value, gradient, information = 0.0, np.zeros(size), np.zeros((size, size))
    d_error, d_log_variance = np.empty(size), np.empty(size)
    rows = pooled = by_log_noise = replicates = 0.0
    for t in range(len(weight)):
        e, v, w = error[0, t], variance[0, t], weight[t]
        inflation = v * w * count[t] / noise
        value -= 0.5 * power[t] * (e * e / v + np.log(inflation))
        rows += power[t] * w * count[t]
        pooled += power[t] * w * scatter[t] / noise
        by_log_noise += power[t] * (1 - w * count[t])
        replicates += power[t] * w * (count[t] - 1)
        # A light point's variance is mostly inflated noise, which says little about the noise.
        telling = 0.5 * (1 - (1 - w) / inflation)
        for i in range(size):
            d_error[i] = (error[1 + i, t] - e) / steps[i]
            d_log_variance[i] = (variance[1 + i, t] / v - 1) / steps[i]
            gradient[i] += power[t] * (
                0.5 * (e * e / v - 1) * d_log_variance[i] - e * d_error[i] / v
            )
            for j in range(i + 1):
                information[i, j] += power[t] * (
                    d_error[i] * d_error[j] / v + telling * d_log_variance[i] * d_log_variance[j]
                )
    value -= 0.5 * (pooled + rows * (LOG_2PI + np.log(noise)))
    for i in range(size):
        d_log_variance[i] = (thetas[1 + i, NOISE] ** 2 / noise - 1) / steps[i]
        gradient[i] += 0.5 * (pooled + by_log_noise) * d_log_variance[i]
        for j in range(i + 1):
            information[i, j] += 0.5 * replicates * d_log_variance[i] * d_log_variance[j]
            information[j, i] = information[i, j]
    return value, gradient, information
