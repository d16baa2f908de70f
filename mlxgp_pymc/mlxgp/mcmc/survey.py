"""What is known of the posterior's shape. It steers proposals, and never alters the target."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mlxgp.mcmc.atlas import Atlas
from mlxgp_pymc.mlxgp.mcmc.replicas import fit_guide, variable_graph
from mlxgp_pymc.mlxgp.mcmc.swaps import cut_weights
from mlxgp_pymc.mlxgp.mcmc.target import State, Target

type Trail = Sequence[State]

LEAST_SPREAD = 0.05  # in prior standard deviations
SHARE_OF_LEADS = 0.3


class Lead(NamedTuple):
    """A state that a scout was offered. The further and the likelier, the more it is worth."""

    state: State
    worth: float


@dataclass(frozen=True)
class Modes:
    """Where pilot runs found the hyperparameters, those of all experts end to end.

    Attributes
    ----------
    centres : (modes, size)
    metric : (size,)
        One over the spread within a mode; 0 for entries that other steps move.
    """

    centres: Floats
    metric: Floats

    @classmethod
    def of(cls, target: Target, trails: Sequence[Trail]) -> "Modes":
        points = np.array([_points(trail) for trail in trails])
        scale = np.concatenate([process.parameters.scale for process in target.processes])
        is_moving = np.concatenate([expert.is_moving for expert in target.experts])
        spread = points.std(axis=1).mean(axis=0) + LEAST_SPREAD * scale
        return cls(points.mean(axis=1), is_moving / spread)

    def including(self, trail: Trail) -> "Modes":
        return Modes(np.vstack([self.centres, _points(trail).mean(axis=0)]), self.metric)

    def dart(self, rng: np.random.Generator, free: Sequence[Floats]) -> list[Floats] | None:
        """A symmetric proposal: the shift from the nearest centre to another, if it leads back."""
        here = np.concatenate(free)
        start, end = self._nearest(here), rng.integers(len(self.centres))
        there = here + (self.centres[end] - self.centres[start]) * (self.metric > 0)
        if start == end or self._nearest(there) != end:
            return None
        return np.split(there, np.cumsum([len(own) for own in free])[:-1])

    def _nearest(self, point: Floats) -> int:
        return int(np.square((point - self.centres) * self.metric).sum(axis=1).argmin())


def _points(trail: Trail) -> Floats:
    return np.array([np.concatenate(state.free) for state in trail])


@dataclass(frozen=True)
class Survey:
    """All that the proposals have learned.

    Attributes
    ----------
    atlases
        One for each expert.
    graph
        Which variables share a factor.
    alike
        Classes of interchangeable experts.
    guides
        The terms (total states,) of each replica. Zeros give the rules alone, and half a guide
        reaches further than the whole.
    cuts
        Where the stretches that experts exchange are likely to end.
    """

    atlases: tuple[Atlas, ...]
    graph: sparse.csr_array
    alike: list[list[int]]
    guides: tuple[Floats, ...]
    cuts: Floats
    modes: Modes

    @classmethod
    def of_start(cls, target: Target, start: State, alike: list[list[int]]) -> "Survey":
        return cls(
            tuple(Atlas(expert, target.n_sites) for expert in target.experts),
            variable_graph(target.network),
            alike,
            (np.zeros_like(target.tilt),),
            cut_weights(target, [start.world]),
            Modes.of(target, [[start]]),
        )

    def taught_by(self, target: Target, trails: Sequence[Trail], leads: Sequence[Lead]) -> "Survey":
        """`leads` keep in the guide those minor modes that `trails` happen to miss."""
        worlds = [state.world for trail in trails for state in trail]
        worth = np.array([lead.worth for lead in leads])
        shares = np.concatenate(
            [
                np.full(len(worlds), (1 - SHARE_OF_LEADS) / len(worlds)),
                SHARE_OF_LEADS * worth / max(worth.sum(), 1.0),
            ]
        )
        guide = fit_guide(
            target, worlds + [lead.state.world for lead in leads], shares / shares.sum()
        )
        return replace(
            self,
            guides=(self.guides[0], guide / 2, guide),
            cuts=cut_weights(target, worlds),
            modes=Modes.of(target, trails),
        )

    def detached(self) -> "Survey":
        """A copy whose atlases can grow without changing these."""
        return replace(self, atlases=tuple(map(copy, self.atlases)))
