"""How an observed value depends on its latent values xi.

Latent arrays have the shape (..., width): a column for each class of a multi-class label, and one
column otherwise.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.gp.conditioning import LOG_2PI, normal_log_density
from mlxgp_pymc.mrgp.matrices import chunks
from mlxgp_pymc.mrgp.records import record

# A least-squares fit of the logistic function by sum(share * Phi(x / scale)), good to 1e-6.
LOGISTIC_SCALES = np.array([0.88954689, 1.22666381, 1.67032382, 2.25655964, 3.01446295, 4.02305777])
LOGISTIC_SHARES = np.array([0.04277491, 0.26710868, 0.39673131, 0.23526109, 0.05515259, 0.00297142])

NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
LOG_NODE_WEIGHTS = np.log(NODE_WEIGHTS / NODE_WEIGHTS.sum())
NEAR_THE_MODE = 0.25  # a squared step, in standard deviations
WINNER_GRID = np.linspace(0, 1, 48)
GRID_STEP, GRID = 0.8, 0.8 * np.arange(-7, 9)
GRID_WEIGHTS = special.softmax(-0.5 * GRID**2)


class Tilted(NamedTuple):
    """log Z = log of the integral of p(y | xi) N(xi; mean, variance), and its derivatives.

    `log_z` is (m,). `slope` and `curvature`, (m, width), are its first derivative by the mean,
    and minus its second.
    """

    log_z: Floats
    slope: Floats
    curvature: Floats


class ValueLikelihood(ABC):
    """A likelihood. Where the latent is uncertain, its mean and variance are (m, width)."""

    name: str
    width: int = 1
    noise_sd = 1.0  # Of the noise whose addition to the latent decides a discrete value.

    @abstractmethod
    def tilted(self, y: Floats, mean: Floats, variance: Floats) -> Tilted:
        """Average the likelihood of `y`, (m,), over a Gaussian latent."""

    def quickly_tilted(self, y: Floats, mean: Floats, variance: Floats) -> Tilted:
        """`tilted`, to about three digits."""
        return self.tilted(y, mean, variance)

    @abstractmethod
    def draw(self, rng: np.random.Generator, latent: Floats) -> Floats:
        """Values, (...), given latents, (..., width)."""

    @abstractmethod
    def observe(self, name: str, latent: pt.TensorVariable, noise: Any, **data: Any) -> None:
        """Add the observed variable to the current PyMC model."""

    def probabilities(self, mean: Floats, variance: Floats) -> Floats:
        """The probability of each class, (m, classes), for a discrete value."""
        if self.width == 1:
            true = np.minimum(np.exp(self.tilted(np.ones(len(mean)), mean, variance).log_z), 1)
            return np.column_stack([1 - true, true])
        logs = [self.tilted(np.full(len(mean), y), mean, variance).log_z for y in range(self.width)]
        return special.softmax(np.column_stack(logs), axis=1)


@record
@dataclass(frozen=True)
class LogisticLink(ValueLikelihood):
    """P(true) = sigmoid(xi) (equation 10), averaged through a mixture of probits (Monahan and
    Stefanski 1992)."""

    name = "logistic"
    noise_sd = np.pi / np.sqrt(3)

    def tilted(self, y: Floats, mean: Floats, variance: Floats) -> Tilted:
        sign, v = 2 * y - 1, variance[:, 0]
        margin = sign * mean[:, 0]
        # sigmoid(x) = exp(x) sigmoid(-x) turns a tiny Z into one that the mixture gets right.
        reflect = margin < -v / 2
        precision = 1 / (LOGISTIC_SCALES[:, None] ** 2 + v)
        root = np.sqrt(precision)
        point = np.where(reflect, -margin - v, margin)
        z = np.maximum(point * root, -35)
        density = np.exp(-0.5 * z * z - LOG_2PI / 2)
        total = LOGISTIC_SHARES @ special.ndtr(z)
        slope = LOGISTIC_SHARES @ (density * root) / total
        curvature = slope**2 + LOGISTIC_SHARES @ (density * z * precision) / total
        log_z = np.log(total) + np.where(reflect, margin + v / 2, 0)
        slope = sign * np.where(reflect, 1 - slope, slope)
        return Tilted(log_z, slope[:, None], curvature[:, None])

    def quickly_tilted(self, y: Floats, mean: Floats, variance: Floats) -> Tilted:
        found = _easy_logistic(y, np.ravel(mean), np.ravel(variance))
        if len(hard := np.flatnonzero(np.isnan(found[0]))):
            found[:, hard] = np.column_stack(self.tilted(y[hard], mean[hard], variance[hard])).T
        return Tilted(found[0], found[1, :, None], found[2, :, None])

    def draw(self, rng: np.random.Generator, latent: Floats) -> Floats:
        return 1.0 * (latent + rng.logistic(size=latent.shape) > 0)[..., 0]

    def observe(self, name: str, latent: pt.TensorVariable, noise: Any, **data: Any) -> None:
        pm.Bernoulli(name, logit_p=latent[:, 0], **data)


@record
@dataclass(frozen=True)
class ProbitLink(ValueLikelihood):
    """P(true) = Phi(xi)."""

    name = "probit"

    def tilted(self, y: Floats, mean: Floats, variance: Floats) -> Tilted:
        scale = (2 * y - 1)[:, None] / np.sqrt(1 + variance)
        log_z, slope, curvature = _log_cdf(scale * mean)
        return Tilted(log_z[:, 0], scale * slope, scale**2 * curvature)

    def draw(self, rng: np.random.Generator, latent: Floats) -> Floats:
        return 1.0 * (rng.normal(latent) > 0)[..., 0]

    def observe(self, name: str, latent: pt.TensorVariable, noise: Any, **data: Any) -> None:
        log_odds = _symbolic_log_cdf(latent[:, 0]) - _symbolic_log_cdf(-latent[:, 0])
        pm.Bernoulli(name, logit_p=log_odds, **data)


@record
@dataclass(frozen=True)
class MultinomialProbit(ValueLikelihood):
    """The class is the one whose latent, plus standard Normal noise, is largest."""

    width: int
    by_class_up_to: int = 10  # With more classes, `probabilities` shares one grid among them.
    newton_steps: int = 30  # at most, towards the integrand's mode
    name = "multinomial probit"

    def probabilities(self, mean: Floats, variance: Floats) -> Floats:
        if self.width <= self.by_class_up_to:
            return super().probabilities(mean, variance)
        pieces = []
        for run in chunks(len(mean), 4 * self.width * len(WINNER_GRID)):
            centre, sd = mean[run, :, None], np.sqrt(1 + variance[run, :, None])
            low, high = ((centre + reach * sd).max(axis=1, keepdims=True) for reach in (-5, 6))
            z = (low + WINNER_GRID * (high - low) - centre) / sd
            log_cdf = special.log_ndtr(z)
            logs = log_cdf.sum(axis=1, keepdims=True) - log_cdf - 0.5 * z**2 - np.log(sd)
            pieces.append(special.softmax(special.logsumexp(logs, axis=2), axis=1))
        return np.vstack(pieces)

    def tilted(self, y: Floats, mean: Floats, variance: Floats) -> Tilted:
        runs = chunks(len(y), 4 * self.width * len(NODES))
        parts = [self._tilted(y[run], mean[run], variance[run]) for run in runs]
        return Tilted(*map(np.concatenate, zip(*parts, strict=True)))

    def _tilted(self, y: Floats, mean: Floats, variance: Floats) -> Tilted:
        """Z = E[product over rivals of Phi(gap + ratio u)], for the winner's standardised noisy
        latent u. The nodes follow the integrand (Liu and Pierce 1994), which many rivals narrow."""
        wins, sd = y[:, None] == np.arange(self.width), np.sqrt(1 + variance)
        gap, ratio = (mean[wins][:, None] - mean) / sd, sd[wins][:, None] / sd

        def of_rivals(u: Floats) -> list[Floats]:
            return [~wins * part for part in _log_cdf(gap + ratio * u[..., None])]

        mode, precision = np.zeros(len(y)), np.ones(len(y))
        for _ in range(self.newton_steps):
            _, slope, curvature = of_rivals(mode)
            precision = 1 + np.vecdot(curvature, ratio**2)
            mode += (step := (np.vecdot(slope, ratio) - mode) / precision)
            if not (precision * step**2 > NEAR_THE_MODE).any():
                break
        u = mode + NODES[:, None] / np.sqrt(precision)
        log_cdf, slope, curvature = of_rivals(u)
        logs = LOG_NODE_WEIGHTS[:, None] + (NODES[:, None] ** 2 - u**2 - np.log(precision)) / 2
        logs += log_cdf.sum(axis=2)
        log_z = special.logsumexp(logs, axis=0)
        slope, curvature = -slope / sd, curvature / sd**2
        slope[:, wins], curvature[:, wins] = u / sd[wins], sd[wins] ** -2
        weights = np.exp(logs - log_z)[..., None]
        average = (weights * slope).sum(axis=0)
        return Tilted(log_z, average, (weights * (curvature - (slope - average) ** 2)).sum(axis=0))

    def draw(self, rng: np.random.Generator, latent: Floats) -> Floats:
        return rng.normal(latent).argmax(axis=-1).astype(float)

    def observe(self, name: str, latent: pt.TensorVariable, noise: Any, **data: Any) -> None:
        # `pm.Categorical` needs every class's probability, in time quadratic in their number.
        pm.CustomDist(
            name,
            latent,
            logp=_log_chance_of_winning,
            dist=lambda latent, size: pm.Normal.dist(latent).argmax(axis=-1),
            signature="(classes)->()",
            dtype="int64",
            **data,
        )


@record
@dataclass(frozen=True)
class GaussianValue(ValueLikelihood):
    """A real value. Callers fold its noise into the latent's variance."""

    name = "Gaussian"

    def tilted(self, y: Floats, mean: Floats, variance: Floats) -> Tilted:
        residual = y[:, None] - mean
        log_z = normal_log_density(residual, variance)
        return Tilted(log_z[:, 0], residual / variance, 1 / variance)

    def draw(self, rng: np.random.Generator, latent: Floats) -> Floats:
        return latent[..., 0]

    def observe(self, name: str, latent: pt.TensorVariable, noise: Any, **data: Any) -> None:
        pm.Normal(name, latent[:, 0], pt.sqrt(noise), **data)


def of(kind: str, classes: int, link: str) -> ValueLikelihood:
    """The likelihood of a `kind` of value."""
    if kind == "real":
        return GaussianValue()
    if kind == "classes":
        return MultinomialProbit(classes)
    return LogisticLink() if link == "logistic" else ProbitLink()


@jit(error_model="numpy", fastmath={"reassoc", "contract"})
def _easy_logistic(y: Floats, mean: Floats, variance: Floats) -> Floats:
    """`Tilted`, (3, m), in the far tail, or by the trapezoid rule. Elsewhere it is NaN."""
    found, odds = np.full((3, len(y)), np.nan), np.empty(len(GRID))
    for at in range(len(y)):
        sign, v = 2 * y[at] - 1, variance[at]
        margin = sign * mean[at]
        if margin - 1.5 * v > 9:
            miss = np.exp(v / 2 - margin)
            found[0, at], found[1, at], found[2, at] = -miss, sign * miss, miss
        elif 0 <= v < 4 and margin > -30:
            odds[0], ratio = np.exp(GRID[0] * np.sqrt(v) - margin), np.exp(GRID_STEP * np.sqrt(v))
            for node in range(1, len(GRID)):
                odds[node] = odds[node - 1] * ratio
            total = first = second = 0.0
            for node in range(len(GRID)):
                p = 1 / (1 + odds[node])
                total += GRID_WEIGHTS[node] * p
                first += GRID_WEIGHTS[node] * p * p * odds[node]
                second += GRID_WEIGHTS[node] * p * p * odds[node] * (1 - 2 * p)
            found[0, at], found[1, at] = np.log(total), sign * first / total
            found[2, at] = (first / total) ** 2 - second / total
    return found


def _log_cdf(z: Floats) -> tuple[Floats, Floats, Floats]:
    """log Phi(z), its first derivative, and minus its second."""
    log_cdf = special.log_ndtr(z)
    ratio = np.exp(-0.5 * z * z - LOG_2PI / 2 - log_cdf)
    return log_cdf, ratio, ratio * (z + ratio)


def _log_chance_of_winning(y: pt.TensorVariable, latent: pt.TensorVariable) -> pt.TensorVariable:
    wins = pt.eq(y[..., None], pt.arange(latent.shape[-1]))
    gaps = (wins * latent).sum(axis=-1, keepdims=True) - latent
    logs = _symbolic_log_cdf(gaps[..., None] + NODES).sum(axis=-2)
    return pt.logsumexp(logs - special.log_ndtr(NODES) + LOG_NODE_WEIGHTS, axis=-1)


def _symbolic_log_cdf(z: pt.TensorVariable) -> pt.TensorVariable:
    return pm.logcdf(pm.Normal.dist(), z)
