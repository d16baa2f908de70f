"""Counts and Booleans, whose function is a log rate or log odds.

Solvers see each as the Normal pseudo-observation that moves a belief about the function as the
measurement itself does: the site of expectation propagation (Minka, 2001). Where the function is
known, that is the working response of a generalised linear model, and nothing is approximated.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy import special

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.data.column import Column
from mlxgp_pymc.gp.conditioning import normal_log_density
from mlxgp_pymc.gp.likelihoods.likelihood import Likelihood
from mlxgp_pymc.gp.mixture import Mixture
from mlxgp_pymc.gp.optimise import Innovations
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.priors import Prior, PriorRecipe

LOG, LOGIT = 1, 2
NODES, NODE_WEIGHTS = special.roots_hermitenorm(20)
CDF_NODES = special.roots_hermitenorm(5)
LARGEST_LOG = 100.0  # of a rate, so that its square is finite
LEAST_PRECISION = 1e-6  # of a pseudo-observation, whose value is lost to rounding otherwise


class Discrete(Likelihood):
    """`level` and `spread` are on the function's scale. There is no noise, and no outlier."""

    constants: ClassVar[PriorRecipe] = {}
    distribution: ClassVar[type[pm.Discrete]]

    @abstractmethod
    def arguments(self, function: Any) -> dict[str, Any]:
        """Of `distribution`, for a tensor."""

    def default_priors(self, recipe: PriorRecipe) -> dict[str, Prior]:
        return {"noise": Prior.of(0.0, "noise")}

    def predictive(self, values: Values, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        return mean, variance

    def log_predictive(self, y: Floats, mean: Floats, variance: Floats) -> Floats:
        return self.sites(y, mean, variance)[0]

    def sites(self, y: ArrayLike, mean: ArrayLike, variance: ArrayLike) -> Floats:
        """The three results of `tilt`, stacked, for arrays that broadcast."""
        given = np.array(np.broadcast_arrays(y, mean, variance), float)
        return _tilt_each(self.link, given.reshape(3, -1)).reshape(given.shape)

    def innovations(self, y: Floats, mean: Floats, variance: Floats, power: Floats) -> Innovations:
        """The terms log p(y), given beliefs about the function at each trial, (trials, terms).

        Their Normal form has the right value and gradient at the first trial.
        """
        log_z, value, own = self.sites(y, mean[0], variance[0])
        error, total = value - mean, own + variance
        excess = log_z - normal_log_density(error[0], total[0])
        return Innovations(error, total, power, float(power @ excess))


class Poisson(Discrete):
    """y ~ Poisson(exp(f))."""

    name, link, distribution = "poisson", LOG, pm.Poisson

    @staticmethod
    def read(column: Column) -> Floats:
        y = column.numbers
        column.reject(y < 0, "is negative, so it is not a count")
        column.reject(y % 1 > 0, "is not a whole number, so it is not a count")
        return y

    @classmethod
    def of(cls, y: Floats) -> Self:
        spread = max(float(np.log(np.sort(y) + 0.5).std()), 1.0)
        return cls(float(np.log((y.sum() + 0.5) / len(y))), spread)

    def arguments(self, function: Any) -> dict[str, Any]:
        return {"mu": pm.math.exp(function)}

    def pseudo_observations(self, y: Floats) -> tuple[Floats, Floats]:
        return np.log(y + 0.5), 1 / (y + 0.5)

    def mixture(self, weights: Floats, mean: Floats, variance: Floats) -> Mixture:
        rate = np.exp(np.minimum(mean + variance / 2, LARGEST_LOG))
        sds = np.sqrt(rate + rate**2 * np.expm1(np.minimum(variance, LARGEST_LOG)))
        return PoissonMixture(weights, rate, sds, mean, variance)

    def draw(self, values: Values, function: Floats, rng: Generator) -> Floats:
        return rng.poisson(np.exp(np.minimum(function, 40.0))).astype(float)  # NumPy's limit


class Bernoulli(Discrete):
    """y ~ Bernoulli(1 / (1 + exp(-f)))."""

    name, link, distribution = "bernoulli", LOGIT, pm.Bernoulli

    @staticmethod
    def read(column: Column) -> Floats:
        return column.truths

    @classmethod
    def of(cls, y: Floats) -> Self:
        # This spread of the log odds makes the probability about uniform.
        return cls(float(special.logit((y.sum() + 0.5) / (len(y) + 1))), np.pi / 3**0.5)

    def arguments(self, function: Any) -> dict[str, Any]:
        return {"logit_p": function}

    def pseudo_observations(self, y: Floats) -> tuple[Floats, Floats]:
        return 4 * y - 2, np.full(len(y), 4.0)

    def mixture(self, weights: Floats, mean: Floats, variance: Floats) -> Mixture:
        true, false = (np.exp(self.sites(y, mean, variance)[0]) for y in (1, 0))
        return BernoulliMixture(weights, true, np.sqrt(true * false))

    def draw(self, values: Values, function: Floats, rng: Generator) -> Floats:
        return 1.0 * (rng.random(function.shape) < special.expit(function))


class BernoulliMixture(Mixture):
    def quantile(self, probability: float) -> Floats:
        return 1.0 * (1 - self.mean() < probability)


@dataclass(frozen=True)
class PoissonMixture(Mixture):
    """Each component's log rate is Normal, with the moments `centres` and `variances`."""

    centres: Floats
    variances: Floats

    def quantile(self, probability: float) -> Floats:
        # Cantelli's inequality bounds the count, and bisection of its log finds it.
        high = np.ceil(self.mean() + self.sd() * (probability / (1 - probability)) ** 0.5)
        low, high = np.full(len(high), -1.0), np.minimum(high, 1e14)
        while (high - low > 1).any():
            middle = np.floor(np.sqrt((low + 2) * (high + 2))) - 2
            middle = np.minimum(np.maximum(middle, low + 1), high)
            is_reached = self._cdf(middle[:, None]) >= probability
            low, high = np.where(is_reached, low, middle), np.where(is_reached, middle, high)
        return high

    def _cdf(self, count: Floats) -> Floats:
        """It is the chance that a Gamma(count + 1) variable exceeds the rate. The quadrature is
        over whichever of the two is surer."""
        sds, total = np.sqrt(self.variances), np.zeros(self.weights.shape)
        is_sure = self.variances < special.polygamma(1, count + 1)
        counts = np.broadcast_to(count, is_sure.shape)[is_sure]
        nodes, weights = CDF_NODES if sds.any() else (np.zeros(1), np.ones(1))
        for node, weight in zip(nodes, weights / weights.sum(), strict=True):
            log_gamma = np.log(special.gammaincinv(count + 1, special.ndtr(node)))
            below = special.ndtr((log_gamma - self.centres) / np.where(is_sure, 1, sds))
            rates = np.exp(np.minimum(self.centres + node * sds, LARGEST_LOG))
            below[is_sure] = special.pdtr(counts, rates[is_sure])
            total += weight * below
        return (self.weights * total).sum(axis=1)


@jit(error_model="numpy")
def tilt(link: int, y: float, mean: float, variance: float) -> tuple[float, float, float]:
    """For f ~ N(mean, variance): log p(y), and the value and variance of y's pseudo-observation.

    The integrals are by Gauss-Hermite quadrature about the posterior mode (Liu and Pierce, 1994).
    """
    constant = -math.lgamma(y + 1) if link == LOG else 0.0
    if variance < 1e-12:
        log_p, slope, precision = _derivatives(link, y, mean)
        precision = max(precision, LEAST_PRECISION)
        return log_p + constant, mean + slope / precision, 1 / precision
    mode = mean
    if link == LOG:
        mode += (np.log(y + 0.5) - mean) / (1 + 1 / (variance * (y + 0.5)))
    for _ in range(100):
        top, slope, precision = _derivatives(link, y, mode)
        step = (variance * slope + mean - mode) / (variance * precision + 1)
        if abs(step) < 1e-9:
            break
        mode += min(max(step, -2.0), 2.0)
    sd, centre_slope = (precision + 1 / variance) ** -0.5, slope
    top -= (mode - mean) ** 2 / (2 * variance)
    total = shift = square = pull = cross = 0.0
    for i in range(len(NODES)):
        gap = sd * NODES[i]
        log_p, slope, _ = _derivatives(link, y, mode + gap)
        log_p -= (mode + gap - mean) ** 2 / (2 * variance)
        weight = NODE_WEIGHTS[i] * np.exp(min(log_p - top + NODES[i] ** 2 / 2, LARGEST_LOG))
        total, shift, square = total + weight, shift + weight * gap, square + weight * gap**2
        pull += weight * (slope - centre_slope)
        cross += weight * (slope - centre_slope) * gap
    shift, pull = shift / total, pull / total
    # By Stein's lemma, the regression of the slope on f gives the site without a subtraction.
    precision = max((shift * pull - cross / total) / (square / total - shift**2), LEAST_PRECISION)
    log_z = top + constant + np.log(total * sd / np.sqrt(2 * np.pi * variance))
    return log_z, mode + shift + (centre_slope + pull) / precision, 1 / precision


@jit(inline="always", error_model="numpy")
def _derivatives(link: int, y: float, f: float) -> tuple[float, float, float]:
    """log p(y | f) but for a constant, its slope, and minus its curvature."""
    if link == LOG:
        rate = np.exp(min(f, LARGEST_LOG))
        return y * min(f, LARGEST_LOG) - rate, y - rate, rate
    odds = np.exp(-abs(f))
    chance = (1.0 if f > 0 else odds) / (1 + odds)
    return y * f - max(f, 0.0) - np.log1p(odds), y - chance, odds / (1 + odds) ** 2


@jit()
def _tilt_each(link: int, given: Floats) -> Floats:
    found = np.empty(given.shape)
    for i in range(given.shape[1]):
        found[0, i], found[1, i], found[2, i] = tilt(link, given[0, i], given[1, i], given[2, i])
    return found
