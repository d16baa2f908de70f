"""Proposal adaptation: what the pilot runs learn. It never alters the target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.logic.inference import variable_graph
from mlxgp_pymc.mlxgp.mcmc.cluster_moves import fit_guide
from mlxgp_pymc.mlxgp.mcmc.laplace import Laplace, LaplaceCache
from mlxgp_pymc.mlxgp.mcmc.mixture_proposal import MixtureProposal
from mlxgp_pymc.mlxgp.mcmc.target import ChainState, TargetDensity

type History = Sequence[ChainState]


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
    """

    caches: tuple[LaplaceCache, ...]
    graph: sparse.csr_array
    alike: list[list[int]]
    guides: tuple[Floats, ...]
    n_switches: float
    weights: Laplace
    mixture: MixtureProposal | None = None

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
