"""Proposal adaptation: what pilot runs and warm-up learn. It never alters the target."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mlxgp.mcmc.cluster_moves import fit_guide, variable_graph
from mlxgp_pymc.mlxgp.mcmc.label_swaps import cut_weights
from mlxgp_pymc.mlxgp.mcmc.laplace import Laplace, LaplaceCache
from mlxgp_pymc.mlxgp.mcmc.target import ChainState, Position, TargetDensity

type History = Sequence[ChainState]

LEAST_SPREAD = 0.05  # in prior standard deviations
SHARE_OF_CANDIDATES = 0.3


class Candidate(NamedTuple):
    """A state proposed in a pilot run. The further and the likelier, the more it is worth."""

    state: ChainState
    worth: float


@dataclass(frozen=True)
class ModeCentres:
    """Where pilot runs found the rule weights and the hyperparameters, end to end.

    Attributes
    ----------
    centres : (modes, size)
    metric : (size,)
        One over the spread within a mode; 0 for entries that other steps move.
    """

    centres: Floats
    metric: Floats

    @classmethod
    def of(cls, target: TargetDensity, histories: Sequence[History]) -> "ModeCentres":
        points = np.array([_points(history) for history in histories])
        ones, experts = np.ones(len(target.drawn)), target.experts
        scale = np.concatenate([ones, *(e.process.parameters.scale for e in experts)])
        masks = (np.isin(np.arange(e.process.parameters.size), e.moving) for e in experts)
        is_moving = np.concatenate([ones, *masks], dtype=float)
        spread = points.std(axis=1).mean(axis=0) + LEAST_SPREAD * scale
        return cls(points.mean(axis=1), is_moving / spread)

    def including(self, history: History) -> "ModeCentres":
        return ModeCentres(np.vstack([self.centres, _points(history).mean(axis=0)]), self.metric)

    def dart(self, rng: np.random.Generator, at: Position) -> Position | None:
        """Smart darting (Andricioaei, Straub and Voter 2001), which is a symmetric proposal.

        It shifts from the nearest centre to another, unless the same rule would not lead back.
        """
        parts = [at.weights, *at.theta]
        here = np.concatenate(parts)
        start, end = self._nearest(here), rng.integers(len(self.centres))
        there = here + (self.centres[end] - self.centres[start]) * (self.metric > 0)
        if start == end or self._nearest(there) != end:
            return None
        weights, *theta = np.split(there, np.cumsum([len(part) for part in parts])[:-1])
        return at._replace(weights=weights, theta=theta)

    def _nearest(self, point: Floats) -> int:
        return int(np.square((point - self.centres) * self.metric).sum(axis=1).argmin())


def _fit_weights(states: History) -> Laplace:
    """With one more draw, of unit spread, in case they are few."""
    weights = np.array([state.at.weights for state in states])
    strayed, size = weights - weights.mean(axis=0), weights.shape[1]
    covariance = (strayed.T @ strayed + np.eye(size)) / len(weights)
    return Laplace.of(np.arange(size), weights.mean(axis=0), np.linalg.inv(covariance))


def _points(history: History) -> Floats:
    return np.array([np.concatenate([state.at.weights, *state.at.theta]) for state in history])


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
    cuts
        Where the segments that experts exchange are likely to end.
    weights
        An approximation to the posterior of the rule weights.
    """

    caches: tuple[LaplaceCache, ...]
    graph: sparse.csr_array
    alike: list[list[int]]
    guides: tuple[Floats, ...]
    cuts: Floats
    modes: ModeCentres
    weights: Laplace

    @classmethod
    def of_start(
        cls, target: TargetDensity, start: ChainState, alike: list[list[int]]
    ) -> "Adaptation":
        return cls(
            tuple(LaplaceCache(expert, target.measured.shape) for expert in target.experts),
            variable_graph(target.network),
            alike,
            (np.zeros_like(target.tilt),),
            cut_weights(target, [start.at.world]),
            ModeCentres.of(target, [[start]]),
            _fit_weights([start]),
        )

    def adapted_to(
        self, target: TargetDensity, histories: Sequence[History], candidates: Sequence[Candidate]
    ) -> "Adaptation":
        """`candidates` keep in the guide those minor modes that `histories` happen to miss."""
        worlds = [state.at.world for history in histories for state in history]
        worth = np.array([candidate.worth for candidate in candidates])
        even = np.full(len(worlds), (1 - SHARE_OF_CANDIDATES) / len(worlds))
        shares = np.concatenate([even, SHARE_OF_CANDIDATES * worth / max(worth.sum(), 1.0)])
        proposed = [candidate.state.at.world for candidate in candidates]
        guide = fit_guide(target, worlds + proposed, shares / shares.sum())
        return replace(
            self,
            guides=(self.guides[0], guide / 2, guide),
            cuts=cut_weights(target, worlds),
            modes=ModeCentres.of(target, histories),
            weights=_fit_weights([state for history in histories for state in history]),
        )

    def detached(self) -> "Adaptation":
        """A copy whose caches can grow without changing these."""
        return replace(self, caches=tuple(map(copy, self.caches)))
