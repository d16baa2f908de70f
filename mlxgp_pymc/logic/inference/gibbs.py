"""Blocked Gibbs sampling in a wide core, with everything outside it summed out."""

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.inference.blocks import split_into_blocks, tied_units
from mlxgp_pymc.logic.inference.core import Core
from mlxgp_pymc.logic.inference.jumps import jumps_between, try_jumps
from mlxgp_pymc.logic.inference.passes import Collected
from mlxgp_pymc.logic.inference.ragged import rows_of, starts_of
from mlxgp_pymc.logic.inference.satisfiability import feasible_worlds
from mlxgp_pymc.logic.network import Network

PARTITIONS = 3
RANDOM_WORLDS = 24
MOST_CLIMBS = 20


class Gibbs:
    """Moves among the core's worlds that leave their distribution unchanged.

    Variables that hard rules tie together share a block, so every feasible world is within reach.
    Where such a set is too wide for a block, jumps between feasible worlds are added.

    Parameters
    ----------
    collected
        The upward pass for the network's own numbers, which shows which regions are hard.
    """

    def __init__(self, network: Network, core: Core, collected: Collected) -> None:
        rng = np.random.default_rng(0)
        self.core, self.offsets = core, starts_of(core.cardinalities)
        hard = np.minimum.reduceat(core.tables(collected), core.regions.firsts) == -np.inf
        units, too_wide = tied_units(core.cardinalities, core.regions, hard)
        self.partitions = [
            split_into_blocks(core.cardinalities, core.regions, units, rng)
            for _ in range(PARTITIONS)
        ]
        self.jumps = None
        if too_wide.any():
            worlds = feasible_worlds(network, _varied_likings(network, rng))[:, core.tree.core]
            self.jumps = jumps_between(np.where(too_wide, worlds, 0), core.regions, hard)

    def sweep(
        self, rng: np.random.Generator, world: Ints, collected: Collected, unary: Floats
    ) -> None:
        """Move the core's `world` in place. The order is random, which makes it reversible."""
        values, unary = self.core.tables(collected), unary[self.core.states]
        blocks = self.partitions[rng.integers(PARTITIONS)]
        for turn in rng.permutation(len(blocks) + 1):
            if turn < len(blocks):
                blocks[turn].update(world, values, unary, rng)
            else:
                self._jump(world, values, unary, rng)

    def climb(self, world: Ints, collected: Collected, unary: Floats) -> None:
        """Improve the core's `world` in place, until no block or jump can."""
        values, unary = self.core.tables(collected), unary[self.core.states]
        for _ in range(MOST_CLIMBS):
            before = world.copy()
            self._jump(world, values, unary, None)
            for blocks in self.partitions:
                for block in blocks:
                    block.update(world, values, unary, None)
            if (world == before).all():
                return

    def _jump(
        self, world: Ints, values: Floats, unary: Floats, rng: np.random.Generator | None
    ) -> None:
        if self.jumps is None:
            return
        count = len(self.jumps.starts) - 1
        order = np.arange(count) if rng is None else rng.permutation(count)
        thresholds = np.zeros(count) if rng is None else rng.logistic(size=count)
        regions = self.core.regions
        try_jumps(self.jumps, order, thresholds, regions, values, self.offsets, unary, world)


def _varied_likings(network: Network, rng: np.random.Generator) -> list[Floats]:
    """Wishes for the SAT solver: each state everywhere at once, then states at random."""
    states = np.arange(len(network.unary)) - network.offsets[rows_of(network.offsets)]
    alike = [1.0 * (states == k) for k in range(min(states.max() + 1, RANDOM_WORLDS))]
    return [*alike, *rng.random((RANDOM_WORLDS, len(states)))]
