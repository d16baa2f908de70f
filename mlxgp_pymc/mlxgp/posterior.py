"""The posterior of a problem as arrays, and the predictive mixture that follows from it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.checks import require_level
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.logic import Beliefs
from mlxgp_pymc.logic.inference import Solution
from mlxgp_pymc.mlxgp.em.held import Held
from mlxgp_pymc.mlxgp.observations import Observations
from mlxgp_pymc.mlxgp.paper.gating import GatingGP, fit_gating, gating_weights
from mlxgp_pymc.mlxgp.problem import Problem

type GateName = Literal["joint", "paper"]

COMPONENTS_AT_ONCE = 5_000_000


class Draw(NamedTuple):
    """One state of the experts: their hyperparameters, and each one's weights on the rows."""

    unconstrained: tuple[Floats, ...]
    weights: Floats


class PredictiveSummary(NamedTuple):
    """Of a new measurement at each row.

    Attributes
    ----------
    mean, sd, lower, upper : (rows, outputs)
    weight : (rows, experts)
    expert_mean, expert_sd : (rows, experts, outputs)
        Were the row that expert's.
    """

    mean: Floats
    sd: Floats
    lower: Floats
    upper: Floats
    weight: Floats
    expert_mean: Floats
    expert_sd: Floats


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

    @property
    def solutions(self) -> Sequence[tuple[float, Solution]]:
        """The solved networks that it is a mixture of, with their probabilities; none if drawn."""
        return []

    @property
    @abstractmethod
    def held(self) -> Held:
        """The settings of the parameters that other measurements are read under."""

    @cached_property
    def gating(self) -> list[GatingGP]:
        """The paper's gate, which is fitted when it is first used or saved."""
        return fit_gating(self.problem, self.site_probabilities)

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
    tail, problem, parts = (1 - level) / 2, posterior.problem, []
    shape = -1, len(posterior.draws), len(problem.processes)
    for _, weights, moments in _components(posterior, new, gate):
        by_draw, columns = weights.reshape(shape), []
        # An expert that has no weight at a row still has a curve there.
        given = by_draw + 1e-200 * by_draw.sum(axis=2, keepdims=True)
        given /= given.sum(axis=1, keepdims=True)
        for rows, own in zip(problem.outputs.values(), moments, strict=True):
            mixture = rows.likelihood.mixture(weights, *own)
            means, sds = mixture.means.reshape(shape), mixture.sds.reshape(shape)
            mean = (given * means).sum(axis=1)
            sd = np.sqrt((given * (sds**2 + (means - mean[:, None]) ** 2)).sum(axis=1))
            interval = mixture.quantile(tail), mixture.quantile(1 - tail)
            columns.append((mixture.mean(), mixture.sd(), *interval, mean, sd))
        stacked = [np.stack(column, axis=-1) for column in zip(*columns, strict=True)]
        parts.append([*stacked[:4], by_draw.sum(axis=1), *stacked[4:]])
    return PredictiveSummary(*map(np.concatenate, zip(*parts, strict=True)))


def log_density(
    posterior: MixturePosterior,
    new: Table,
    gate: GateName | None = None,
    measured: Floats | None = None,
) -> Floats:
    """(rows,) the log predictive density of each new row's measurements, taken together.

    They are its own, unless `measured`, (outputs, rows), is given.
    """
    problem, parts = posterior.problem, []
    measured = problem.new_measurements(new) if measured is None else measured
    new[problem.roles.outputs[0]].reject(
        np.isnan(measured).all(axis=0), "is missing, and every row needs a value here"
    )
    for part, weights, moments in _components(posterior, new, gate):
        with np.errstate(divide="ignore"):
            logs = np.log(weights)
        for rows, y, own in zip(problem.outputs.values(), measured[:, part], moments, strict=True):
            seen = ~np.isnan(y)
            logs[seen] += rows.likelihood.log_predictive(y[seen], *own[:, seen].swapaxes(1, 2)).T
        parts.append(special.logsumexp(logs, axis=1))
    return np.concatenate(parts)


def _components(
    posterior: MixturePosterior, new: Table, gate: GateName | None
) -> Iterator[tuple[slice, Floats, Floats]]:
    """The weights and `_moments` of all draws and experts, for as many rows at a time as memory
    comfortably holds."""
    gate = gate or posterior.default_gate
    if gate not in ("joint", "paper"):
        raise ValueError(f"gate must be 'joint' or 'paper', not {gate!r}.")
    problem, n_draws = posterior.problem, len(posterior.draws)
    everything = problem.new_observations(new)
    n_components, n_outputs = n_draws * len(problem.processes), len(problem.outputs)
    if not len(new):
        yield slice(0), np.empty((0, n_components)), np.empty((n_outputs, 2, 0, n_components))
    size = max(COMPONENTS_AT_ONCE // (n_components * n_outputs), 1)
    for first in range(0, len(new), size):
        part = slice(first, first + size)
        rows = everything[part]
        if gate == "joint":
            weights = posterior.joint_weights(new.take(part))
        else:
            shares = gating_weights(problem, posterior.site_probabilities, posterior.gating, rows)
            weights = np.repeat(shares[:, None] / n_draws, n_draws, axis=1)
        yield part, weights.reshape(-1, n_components), _moments(posterior, rows)


def _moments(posterior: MixturePosterior, rows: Observations) -> Floats:
    """The `predictive` mean and variance of each component: (outputs, 2, rows, draws x experts)."""
    moments = [
        process.predict(draw.unconstrained[k], draw.weights[k], rows)
        for draw in posterior.draws
        for k, process in enumerate(posterior.problem.processes)
    ]
    return np.moveaxis(np.array(moments), 0, -1)
