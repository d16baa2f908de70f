"""The posterior of a problem as arrays, and the predictive mixture that follows from it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.gp.mixture import Mixture
from mlxgp_pymc.logic import Beliefs
from mlxgp_pymc.mlxgp.observations import Observations
from mlxgp_pymc.mlxgp.paper.gating import gating_weights
from mlxgp_pymc.mlxgp.problem import Problem

type GateName = Literal["joint", "paper"]

COMPONENTS_AT_ONCE = 5_000_000


class Draw(NamedTuple):
    """One state of the experts: their hyperparameters, and each one's weights on the rows."""

    unconstrained: tuple[Floats, ...]
    weights: Floats


class PredictiveSummary(NamedTuple):
    """Of a new measurement at each row. `weight` is (rows, experts), and the others (rows,)."""

    mean: Floats
    sd: Floats
    lower: Floats
    upper: Floats
    weight: Floats


class MixturePosterior(ABC):
    """What a fit and a sample both provide. Reports read it, and a result labels it."""

    problem: Problem
    converged: bool
    default_gate: GateName = "joint"

    @property
    @abstractmethod
    def beliefs(self) -> Beliefs:
        """The posterior over all atoms."""

    @property
    @abstractmethod
    def site_probabilities(self) -> Floats:
        """The probability of each expert at each site: (sites, experts)."""

    @property
    @abstractmethod
    def draws(self) -> Sequence[Draw]:
        """The states that predictions average over."""

    @property
    def central(self) -> tuple[Floats, ...]:
        """One unconstrained vector for each expert: by default, the median of the `draws`."""
        by_expert = zip(*(draw.unconstrained for draw in self.draws), strict=True)
        return tuple(np.median(vectors, axis=0) for vectors in by_expert)

    @abstractmethod
    def worlds(self) -> Ints:
        """Posterior draws of every variable of the ground network: (draws, variables)."""

    @abstractmethod
    def joint_weights(self, new: Table) -> Floats:
        """The probability of each of `draws` and expert at new rows: (rows, draws, experts)."""


def summarise(
    posterior: MixturePosterior, new: Table, level: float = 0.95, gate: GateName | None = None
) -> PredictiveSummary:
    """The predictive moments at new rows, and the central interval of probability `level`."""
    require_level(level)
    tail, shape = (1 - level) / 2, (-1, len(posterior.draws), len(posterior.problem.processes))
    parts = [
        (
            mixture.mean(),
            mixture.sd(),
            mixture.quantile(tail),
            mixture.quantile(1 - tail),
            mixture.weights.reshape(shape).sum(axis=1),
        )
        for _, mixture in _mixtures(posterior, new, gate)
    ]
    return PredictiveSummary(*map(np.concatenate, zip(*parts, strict=True)))


def log_density(posterior: MixturePosterior, new: Table, gate: GateName | None = None) -> Floats:
    """(rows,) the log predictive density of each new row's `y`."""
    y = new[posterior.problem.roles.y].complete().numbers
    likelihood, parts = posterior.problem.observations.likelihood, []
    for rows, mixture in _mixtures(posterior, new, gate):
        widened = np.sqrt(mixture.sds**2 + likelihood.extra_variance(y[rows])[:, None])
        parts.append(replace(mixture, sds=widened).log_density(y[rows]))
    return np.logaddexp(np.concatenate(parts), likelihood.log_outlier(y)) + likelihood.log_inlier


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level is a probability between 0 and 1, not {level!r}.")


def _mixtures(
    posterior: MixturePosterior, new: Table, gate: GateName | None
) -> Iterator[tuple[slice, Mixture]]:
    """Mixtures over draws and experts, for as many rows at a time as memory comfortably holds."""
    gate = gate or posterior.default_gate
    if gate not in ("joint", "paper"):
        raise ValueError(f"gate must be 'joint' or 'paper', not {gate!r}.")
    problem, n_draws = posterior.problem, len(posterior.draws)
    everything = problem.new_observations(new)
    n_components = n_draws * len(problem.processes)
    if not len(new):
        yield slice(0), Mixture(*np.empty((3, 0, n_components)))
    size = max(COMPONENTS_AT_ONCE // n_components, 1)
    for first in range(0, len(new), size):
        part = slice(first, first + size)
        rows = everything[part]
        if gate == "joint":
            weights = posterior.joint_weights(new.take(part))
        else:
            shares = gating_weights(problem, posterior.site_probabilities, rows) / n_draws
            weights = np.repeat(shares[:, None], n_draws, axis=1)
        means, variances = _moments(posterior, rows)
        yield part, Mixture(weights.reshape(-1, n_components), means, np.sqrt(variances))


def _moments(posterior: MixturePosterior, rows: Observations) -> Floats:
    """Each component's mean and variance: (2, rows, draws x experts)."""
    moments = [
        process.predict(draw.unconstrained[k], draw.weights[k], rows)
        for draw in posterior.draws
        for k, process in enumerate(posterior.problem.processes)
    ]
    return np.moveaxis(np.array(moments), 0, -1)
