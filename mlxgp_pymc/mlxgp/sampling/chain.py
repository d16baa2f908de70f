"""One Markov chain: a sweep through every move, and the moves that jump between modes."""

from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.mlxgp.sampling.atlas import Atlas
from mlxgp_pymc.mlxgp.sampling.elliptical import update_hyperparameters
from mlxgp_pymc.mlxgp.sampling.gibbs import redraw_comb, redraw_through_functions
from mlxgp_pymc.mlxgp.sampling.replicas import pieces
from mlxgp_pymc.mlxgp.sampling.target import State, Target, accepts

# Tolerances and limits on the atlas entries for rows that are proposed, and that are visited.
PROPOSED_TOLERANCE, PROPOSED_LIMIT = 0.15, 40
VISITED_TOLERANCE, VISITED_LIMIT = 0.03, 100
TRADES_PER_REPLICA = 3


@dataclass(frozen=True)
class Survey:
    """What is known of the posterior's shape. It steers proposals and never alters the target.

    Attributes
    ----------
    atlases
        One for each expert.
    graph
        Which variables share a factor.
    guides
        The terms (total states,) of each replica. Zeros give the rules alone.
    alike
        Classes of interchangeable experts.
    """

    atlases: tuple[Atlas, ...]
    graph: sparse.csr_array
    guides: tuple[Floats, ...]
    alike: list[list[int]]

    def detached(self) -> "Survey":
        """A copy whose atlases can grow without changing these."""
        return Survey(tuple(map(copy, self.atlases)), self.graph, self.guides, self.alike)


class Chain:
    """Holds a state and moves it.

    Attributes
    ----------
    exploring
        Whether proposals may add to the atlases. The chain is exact only while they do not.
    """

    def __init__(
        self, target: Target, survey: Survey, state: State, rng: np.random.Generator
    ) -> None:
        self.target, self.survey, self.state, self.rng = target, survey, state, rng
        self.exploring = False
        self._replicas = [state.world.copy() for _ in survey.guides]

    def sweep(self) -> int:
        """Make every kind of move, and return the number of jumps that were accepted."""
        target, rng, jumps = self.target, self.rng, 0
        if target.n_experts > 1 or len(self.state.world) > target.n_sites:
            self.state = redraw_through_functions(rng, target, self.state)
            self.state = redraw_comb(rng, target, self.state)
            jumps = sum(map(self._trade_pieces, range(len(self._replicas)))) + self._swap_experts()
        for k, atlas in enumerate(self.survey.atlases):
            approximation = atlas.nearest(self.state.rows[k])
            self.state = update_hyperparameters(rng, target, self.state, k, approximation)
        return jumps

    def chart(self) -> None:
        """Make sure that the atlases describe the place where the chain is. For warm-up only."""
        state = self.state
        for atlas, rows, free in zip(self.survey.atlases, state.rows, state.free, strict=True):
            if len(atlas) < VISITED_LIMIT:
                atlas.cover(rows, VISITED_TOLERANCE, free)

    def _trade_pieces(self, index: int) -> int:
        """Redraw a replica, and offer the chain a few of the pieces in which it differs."""
        guide = self.survey.guides[index]
        replica = self.target.draw_world(self.rng, self._replicas[index], guide)
        piece = pieces(self.survey.graph, replica != self.state.world)
        # Atoms that no site follows are drawn exactly elsewhere, unless a user's terms need them.
        offered = np.unique(piece if self.target.extra else piece[: self.target.n_sites])
        jumps = 0
        for label in self.rng.permutation(offered[offered >= 0])[:TRADES_PER_REPLICA]:
            old = self.state.world
            new = np.where(piece == label, replica, old)
            if self._jump(new, -self.target.gain(guide, old, new)):
                replica = np.where(piece == label, old, replica)
                jumps += 1
        self._replicas[index] = replica
        return jumps

    def _swap_experts(self) -> bool:
        """Propose that two experts exchange their sites, in one series or in all."""
        target, old = self.target, self.state.world
        if target.n_experts == 1:
            return False
        a, b = self.rng.permutation(target.n_experts)[:2]
        series = target.gate.sites.group
        chosen = (series == series[self.rng.integers(len(series))]) | (self.rng.random() < 0.5)
        if chosen.all() and any(a in alike and b in alike for alike in self.survey.alike):
            return False
        new, experts = old.copy(), old[: target.n_sites]
        new[: target.n_sites] += chosen * (b - a) * ((experts == a) * 1 - (experts == b))
        by_rules = target.network.log_score(new) - target.network.log_score(old)
        return by_rules > -np.inf and self._jump(new, by_rules)

    def _jump(self, world: Ints, correction: float) -> bool:
        """Propose `world`, each hyperparameter keeping its place within its Laplace approximation.

        `correction` is the rules' and the proposal's part of the log acceptance ratio.
        """
        state, free = self.state, list(self.state.free)
        rows = self.target.rows(world)
        for k in np.flatnonzero((rows != state.rows).any(axis=1)):
            atlas = self.survey.atlases[k]
            if self.exploring and len(atlas) < PROPOSED_LIMIT:
                atlas.cover(rows[k], PROPOSED_TOLERANCE)
            here, there = atlas.nearest(state.rows[k]), atlas.nearest(rows[k])
            if there is not here:
                free[k] = there.place(here.standardise(free[k]), free[k])
                correction += there.log_volume - here.log_volume
        proposal = self.target.state(world, free, state)
        accepted = accepts(self.rng, state, proposal, correction)
        if accepted:
            self.state = proposal
        return accepted
