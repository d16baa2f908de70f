"""Proposal adaptation: what pilot runs and warm-up learn. It never alters the target."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.logic.inference import variable_graph
from mlxgp_pymc.mlxgp.mcmc.cluster_moves import fit_guide
from mlxgp_pymc.mlxgp.mcmc.laplace import Laplace, LaplaceCache
from mlxgp_pymc.mlxgp.mcmc.mixture_proposal import MixtureProposal, joined
from mlxgp_pymc.mlxgp.mcmc.target import ChainState, TargetDensity

type History = Sequence[ChainState]

LAG = 5


def autocorrelation_time(histories: Sequence[History]) -> float:
    """Of the ranks of the slowest hyperparameter or weight, as if they were AR(1)."""
    points = np.array([[joined(state.at) for state in history] for history in histories])
    flat = points.reshape(points.shape[0] * points.shape[1], -1)
    ranks = flat.argsort(axis=0).argsort(axis=0).reshape(points.shape) / len(flat)
    if points.shape[1] <= LAG:
        return 1.0
    moves = ((ranks[:, LAG:] - ranks[:, :-LAG]) ** 2).mean(axis=(0, 1))[np.ptp(flat, axis=0) > 0]
    correlation = (1 - 6 * moves).max(initial=0.0) ** (1 / LAG)
    return float((1 + correlation) / (1 - correlation))


def _count_switches(target: TargetDensity, states: History) -> float:
    experts = np.array([state.at.world[: target.n_sites] for state in states])
    return np.count_nonzero(np.diff(experts)) / len(states)


def _fit_weights(states: History) -> Laplace:
    """With one more draw, of unit spread, in case they are few."""
    weights = np.array([state.at.weights for state in states])
    strayed, size = weights - weights.mean(axis=0), weights.shape[1]
    covariance = (strayed.T @ strayed + np.eye(size)) / len(weights)
    return Laplace.of(np.arange(size), weights.mean(axis=0), covariance)


@dataclass(frozen=True)
class Adaptation:
    """All that the proposals have learned.

    Attributes
    ----------
    caches
        One for each expert.
    graph
        Which variables share a factor.
    alike
        Classes of interchangeable experts.
    guides
        The terms (total states,) of each replica. Zeros give the rules alone, and half a guide
        reaches further than the whole.
    n_switches
        How often a typical world changes its expert.
    weights
        An approximation to the posterior of the rule weights.
    slowness
        How many sweeps of the pilots made one independent draw.
    """

    caches: tuple[LaplaceCache, ...]
    graph: sparse.csr_array
    alike: list[list[int]]
    guides: tuple[Floats, ...]
    n_switches: float
    weights: Laplace
    mixture: MixtureProposal | None = None
    slowness: float = 1.0

    @classmethod
    def of_start(
        cls, target: TargetDensity, start: ChainState, alike: list[list[int]]
    ) -> "Adaptation":
        return cls(
            tuple(LaplaceCache(expert, target.measured.shape) for expert in target.experts),
            variable_graph(target.network),
            alike,
            (np.zeros_like(target.tilt),),
            _count_switches(target, [start]),
            _fit_weights([start]),
        )

    def adapted_to(self, target: TargetDensity, states: History) -> "Adaptation":
        guide = fit_guide(target, [state.at.world for state in states])
        return replace(
            self,
            guides=(self.guides[0], guide / 2, guide),
            n_switches=_count_switches(target, states),
            weights=_fit_weights(states),
        )

    def detached(self) -> "Adaptation":
        """A copy whose caches can grow without changing these."""
        return replace(self, caches=tuple(map(copy, self.caches)))
