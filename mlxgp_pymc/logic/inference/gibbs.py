"""Blocked Gibbs sampling in a wide core, with everything outside it summed out."""

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.inference.blocks import split_into_blocks, tied_units
from mlxgp_pymc.logic.inference.cascades import Cascades
from mlxgp_pymc.logic.inference.core import Core
from mlxgp_pymc.logic.inference.passes import Collected

PARTITIONS = 3
MOST_CLIMBS = 20


class Gibbs:
    """Moves among the core's worlds that leave their distribution unchanged.

    Variables that hard rules tie together share a block, so every feasible world is within reach.
    Where such a set is too wide for a block, its variables also move by cascades.

    Parameters
    ----------
    collected
        The upward pass for the network's own numbers, which shows which regions are hard.
    """

    def __init__(self, core: Core, collected: Collected) -> None:
        rng = np.random.default_rng(0)
        hard = np.minimum.reduceat(core.tables(collected), core.regions.firsts) == -np.inf
        units, too_wide = tied_units(core.cardinalities, core.regions, hard)
        self.core, self.tangled = core, np.flatnonzero(too_wide)
        self.cascades = Cascades.of(core.cardinalities, core.regions) if too_wide.any() else None
        self.partitions = [
            split_into_blocks(core.cardinalities, core.regions, units, rng)
            for _ in range(PARTITIONS)
        ]

    def sweep(
        self, rng: np.random.Generator, world: Ints, collected: Collected, unary: Floats
    ) -> None:
        """Move the core's `world` in place. The order is random, which makes it reversible."""
        values, unary = self.core.tables(collected), unary[self.core.states]
        blocks = self.partitions[rng.integers(PARTITIONS)]
        for turn in rng.permutation(len(blocks) + 1):
            if turn < len(blocks):
                blocks[turn].update(world, values, unary, rng)
            elif self.cascades:
                variables = rng.permutation(self.tangled)
                turns = rng.integers(1, self.core.cardinalities[variables])
                moves = self.cascades.moves(variables, turns, rng)
                self.cascades.make(moves, rng.logistic(size=len(moves)), values, unary, world)

    def climb(self, world: Ints, collected: Collected, unary: Floats) -> None:
        """Improve the core's `world` in place, until no block or cascade can."""
        values, unary = self.core.tables(collected), unary[self.core.states]
        rng = np.random.default_rng(0)
        for _ in range(MOST_CLIMBS):
            before = world.copy()
            if self.cascades:
                moves = self.cascades.all_moves(self.tangled, rng)
                self.cascades.make(moves, np.zeros(len(moves)), values, unary, world)
            for blocks in self.partitions:
                for block in blocks:
                    block.update(world, values, unary, None)
            if (world == before).all():
                return
