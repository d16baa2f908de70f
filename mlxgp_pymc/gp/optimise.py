"""Find the posterior mode of hyperparameters: by Fisher scoring, or by L-BFGS given a gradient.

Forward differences of each point's prediction error and variance give the gradient and the Fisher
information together, so a solver needs no derivative code, and a kernel only its values.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import OptimizeResult, minimize

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.gp import hierarchy
from mlxgp_pymc.gp.conditioning import LOG_2PI
from mlxgp_pymc.gp.hierarchy import Differentiable
from mlxgp_pymc.gp.parameters import Parameters

DIFFERENCE_STEP = 1e-5  # in prior standard deviations
LONGEST_STEP = 1.5  # in the log of a positive parameter
HALVINGS = 8
MOST_STEPS = 200
REACH = 8.0  # prior standard deviations, beyond which the algebra may overflow


class Innovations(NamedTuple):
    """A likelihood, factored into Normal terms.

    Attributes
    ----------
    error, variance : (trials, terms)
        At each trial of the hyperparameters.
    power : (terms,)
        How many times each term counts.
    constant
        What the log likelihood has beyond these terms, at the first trial.
    """

    error: Floats
    variance: Floats
    power: Floats
    constant: float = 0.0


class Mode(NamedTuple):
    """Where Fisher scoring ended.

    Attributes
    ----------
    unconstrained : (size,)
    log_posterior
        The weighted log marginal likelihood plus the log prior, there.
    information : (size, size)
        The Fisher information, prior included, where the last step began.
    gain
        How much that step promised to add.
    """

    unconstrained: Floats
    log_posterior: float
    information: Floats
    gain: float

    @property
    def log_volume(self) -> float:
        """What Laplace's method adds to the log posterior to integrate it."""
        return (len(self.unconstrained) * LOG_2PI - np.linalg.slogdet(self.information)[1]) / 2


class Objective:
    """The log posterior of the unconstrained vector of `parameters`.

    `innovations` takes trials of that vector, (trials, size), and gives the likelihood's factors.
    """

    def __init__(
        self,
        parameters: Parameters,
        innovations: Callable[[Floats], Sequence[Innovations]],
    ) -> None:
        self.parameters, self.innovations = parameters, innovations
        self._steps, self._offsets = _differences(parameters)

    def log_likelihood(self, point: Floats) -> float:
        """It is -inf where a covariance is not valid."""
        with suppress(np.linalg.LinAlgError):
            if math.isfinite(value := self._sum(point[None], np.empty(0))[0]):
                return value
        return -np.inf

    def log_posterior(self, point: Floats) -> float:
        return self.log_likelihood(point) + self.parameters.log_prior(point)[0]

    def likelihood_score(self, point: Floats) -> tuple[float, Floats, Floats]:
        """The log likelihood, its gradient, and its Fisher information."""
        return self._sum(point + self._offsets, self._steps)

    def score(self, point: Floats) -> tuple[float, Floats, Floats]:
        """The same with the prior included."""
        value, gradient, information = self.likelihood_score(point)
        log_prior, prior_gradient = self.parameters.log_prior(point)
        information.flat[:: len(point) + 1] += self.parameters.scale**-2
        return value + log_prior, gradient + prior_gradient, information

    def step(self, point: Floats, tolerance: float) -> Mode:
        """One scoring step, shortened until it gains; none if it promises under `tolerance`."""
        value, gradient, information = self.score(point)
        direction = lapack.dgesv(information, gradient)[2] if len(point) else gradient
        gain = float(gradient @ direction) / 2
        if gain > tolerance:
            longest = np.abs(direction[self.parameters.is_bounded]).max(initial=LONGEST_STEP)
            direction *= LONGEST_STEP / longest
            for halving in range(HALVINGS):
                trial = point + direction / 2**halving
                if (reached := self.log_posterior(trial)) > value:
                    return Mode(trial, reached, information, min(gain, reached - value))
        return Mode(point, value, information, 0.0)

    def optimise(self, start: Floats, steps: int, tolerance: float) -> Mode:
        """Step until the gain falls below `tolerance`, or `steps` have been taken."""
        mode = self.step(start, tolerance)
        for _ in range(steps - 1):
            if mode.gain <= tolerance:
                break
            mode = self.step(mode.unconstrained, tolerance)
        return mode

    def _sum(self, trials: Floats, steps: Floats) -> tuple[float, Floats, Floats]:
        value, gradient, information = 0.0, np.zeros(len(steps)), np.zeros((len(steps),) * 2)
        for error, variance, power, constant in self.innovations(trials):
            value += constant + _score(error, variance, power, steps, gradient, information)
        return value, gradient, information


@lru_cache(maxsize=64)
def _differences(parameters: Parameters) -> tuple[Floats, Floats]:
    """The step along each entry, and the offset of each trial: none, and then each step."""
    steps = DIFFERENCE_STEP * parameters.scale
    return steps, np.eye(parameters.size + 1, parameters.size, -1) * steps


def quasi_newton(
    function: Differentiable, parameters: Parameters, start: Floats, reach: float
) -> Floats:
    """Maximise `function` by L-BFGS-B, within `reach` prior standard deviations, or `start`."""
    centre, scale = parameters.start, parameters.scale

    def loss(standard: Floats) -> tuple[float, Floats]:
        value, gradient = function(centre + scale * standard)
        return -value, -scale * gradient

    if not len(start):
        return start
    standard = (start - centre) / scale
    bounds = [(min(-reach, entry), max(reach, entry)) for entry in standard]
    return centre + scale * minimize(loss, standard, jac=True, method="L-BFGS-B", bounds=bounds).x


class Maximum(NamedTuple):
    """Where `maximise` ended, and how many evaluations it took."""

    values: dict[str, Floats]
    converged: bool
    steps: int


def maximise(
    parameters: Parameters,
    log_likelihood: Callable[[dict[str, Floats]], tuple[float, Mapping[str, Any]]],
) -> Maximum:
    """The posterior mode by L-BFGS. `log_likelihood` gives its gradients by name as well.

    It may be slightly noisy: the search ends once three steps gain under a hundredth of a nat.
    """
    if not parameters.size:
        return Maximum(parameters.values(parameters.start), True, 0)
    reach, history = np.maximum(REACH, REACH / parameters.scale), []

    def likelihood(point: Floats) -> tuple[float, Floats]:
        value, gradients = log_likelihood(parameters.values(point))
        return value, parameters.pull_back(point, gradients)

    def loss(standard: Floats) -> tuple[float, Floats]:
        inside = np.clip(standard, -reach, reach)
        point, beyond = parameters.start + parameters.scale * inside, standard - inside
        (value, gradient), (log_prior, slope) = likelihood(point), parameters.log_prior(point)
        slope = parameters.scale * (slope + gradient)
        return float(beyond @ beyond - value - log_prior), np.where(beyond, 2 * beyond, -slope)

    def stop_when_flat(intermediate_result: OptimizeResult) -> None:
        history.append(intermediate_result.fun)
        if len(history) > 3 and history[-4] - history[-1] < 0.01:
            raise StopIteration

    options = {"maxiter": MOST_STEPS, "ftol": 0, "gtol": 1e-2, "maxcor": 30}
    start = np.zeros(parameters.size)
    best = minimize(
        loss, start, jac=True, method="L-BFGS-B", options=options, callback=stop_when_flat
    )
    point = parameters.start + parameters.scale * np.clip(best.x, -reach, reach)
    if parameters.is_hierarchical:
        point = hierarchy.maximise([parameters], likelihood, point)
    converged = bool(best.nit < MOST_STEPS and np.isfinite(best.fun))
    return Maximum(parameters.values(point), converged, best.nfev)


@jit(error_model="numpy")
def _score(
    error: Floats,
    variance: Floats,
    power: Floats,
    steps: Floats,
    gradient: Floats,
    information: Floats,
) -> float:
    """The log likelihood at trial 0. Trial 1 + i has moved by steps[i]; the gradient and the
    information that this shows are added in place."""
    value, d_error, d_log_variance = 0.0, np.empty(len(steps)), np.empty(len(steps))
    for t, weight in enumerate(power):
        if weight == 0:
            continue
        e, precision = error[0, t], 1 / variance[0, t]
        value -= 0.5 * weight * (e * e * precision + np.log(variance[0, t]) + LOG_2PI)
        for i, step in enumerate(steps):
            d_error[i] = (error[1 + i, t] - e) / step
            d_log_variance[i] = (variance[1 + i, t] * precision - 1) / step
            gradient[i] += weight * (
                0.5 * (e * e * precision - 1) * d_log_variance[i] - e * d_error[i] * precision
            )
            for j in range(i + 1):
                information[i, j] += weight * (
                    d_error[i] * d_error[j] * precision
                    + 0.5 * d_log_variance[i] * d_log_variance[j]
                )
    for i in range(len(steps)):
        for j in range(i):
            information[j, i] = information[i, j]
    return value
