"""The distribution of a new measurement: a mixture with a component for each draw and expert."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.checks import require_level
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.mlxgp.observations import Observations
from mlxgp_pymc.mlxgp.paper.gating import gating_weights
from mlxgp_pymc.mlxgp.posterior import GateName, MixturePosterior

COMPONENTS_AT_ONCE = 5_000_000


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


def summarise(
    posterior: MixturePosterior, new: Table, level: float = 0.95, gate: GateName | None = None
) -> PredictiveSummary:
    """The predictive moments at new rows, and the central interval of probability `level`."""
    require_level(level)
    return _joined(batch.summary(level) for batch in _batches(posterior, new, gate))


def log_density(posterior: MixturePosterior, new: Table, gate: GateName | None) -> Floats:
    """(rows,) the log predictive density of each new row's measurements, taken together."""
    measured = posterior.problem.new_measurements(new)
    new[posterior.problem.roles.outputs[0]].reject(
        np.isnan(measured).all(axis=0), "is missing, and every row needs a value here"
    )
    return np.concatenate([batch.log_density(measured) for batch in _batches(posterior, new, gate)])


def summarise_and_score(
    posterior: MixturePosterior, new: Table, measured: Floats, level: float = 0.95
) -> tuple[PredictiveSummary, Floats]:
    """Both of those in one pass, for `measured`: (outputs, rows), with NaN for a cell left out."""
    each = [(b.summary(level), b.log_density(measured)) for b in _batches(posterior, new, None)]
    summaries, logs = zip(*each, strict=True)
    return _joined(summaries), np.concatenate(logs)


def expert_weights(posterior: MixturePosterior, new: Table, gate: GateName | None) -> Floats:
    """(rows, experts)."""
    return np.concatenate([batch.weights.sum(axis=1) for batch in _batches(posterior, new, gate)])


@dataclass(frozen=True)
class _Batch:
    """The mixture at one `part` of the new rows, with `weights` of shape (rows, draws, experts)."""

    posterior: MixturePosterior
    part: slice
    rows: Observations
    weights: Floats

    def summary(self, level: float) -> PredictiveSummary:
        tail, weights, columns = (1 - level) / 2, self.weights, []
        # An expert that has no weight at a row still has a curve there.
        given = weights + 1e-200 * weights.sum(axis=2, keepdims=True)
        given /= given.sum(axis=1, keepdims=True)
        for rows, own in zip(self.posterior.problem.outputs.values(), self._moments, strict=True):
            mixture = rows.likelihood.mixture(weights.reshape(own.shape[1:]), *own)
            means, sds = mixture.means.reshape(weights.shape), mixture.sds.reshape(weights.shape)
            mean = (given * means).sum(axis=1)
            sd = np.sqrt((given * (sds**2 + (means - mean[:, None]) ** 2)).sum(axis=1))
            interval = mixture.quantile(tail), mixture.quantile(1 - tail)
            columns.append((mixture.mean(), mixture.sd(), *interval, mean, sd))
        stacked = [np.stack(column, axis=-1) for column in zip(*columns, strict=True)]
        return PredictiveSummary._make([*stacked[:4], weights.sum(axis=1), *stacked[4:]])

    def log_density(self, measured: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            logs = np.log(self.weights).reshape(self._moments.shape[2:])
        outputs = self.posterior.problem.outputs.values()
        for rows, y, own in zip(outputs, measured[:, self.part], self._moments, strict=True):
            seen = ~np.isnan(y)
            logs[seen] += rows.likelihood.log_predictive(y[seen], *own[:, seen].swapaxes(1, 2)).T
        return special.logsumexp(logs, axis=1)

    @cached_property
    def _moments(self) -> Floats:
        """Each component's `predictive` mean and variance: (outputs, 2, rows, draws x experts)."""
        moments = [
            process.predict(draw.unconstrained[k], draw.weights[k], self.rows)
            for draw in self.posterior.draws
            for k, process in enumerate(self.posterior.problem.processes)
        ]
        return np.moveaxis(np.array(moments), 0, -1)


def _batches(posterior: MixturePosterior, new: Table, gate: GateName | None) -> Iterator[_Batch]:
    """As many rows at a time as memory comfortably holds. There is one batch even of none."""
    gate = gate or posterior.default_gate
    if gate not in ("joint", "paper"):
        raise ValueError(f"gate must be 'joint' or 'paper', not {gate!r}.")
    problem, n_draws = posterior.problem, len(posterior.draws)
    everything, n_experts = problem.new_observations(new), len(problem.processes)
    size = max(COMPONENTS_AT_ONCE // (n_draws * n_experts * len(problem.outputs)), 1)
    if not len(new):
        yield _Batch(posterior, slice(0), everything, np.empty((0, n_draws, n_experts)))
    for first in range(0, len(new), size):
        rows = everything[part := slice(first, first + size)]
        if gate == "joint":
            weights = posterior.joint_weights(new.take(part))
        else:
            shares = gating_weights(problem, posterior.site_probabilities, posterior.gating, rows)
            weights = np.repeat(shares[:, None] / n_draws, n_draws, axis=1)
        yield _Batch(posterior, part, rows, weights)


def _joined(parts: Iterable[PredictiveSummary]) -> PredictiveSummary:
    return PredictiveSummary(*map(np.concatenate, zip(*parts, strict=True)))
