"""Independent chains on a loopy subgraph, run in batches. Each batch sets the moves of the next."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.inference.difference_moves import differences
from mlxgp_pymc.logic.inference.factor_graph import ScoredWorld
from mlxgp_pymc.logic.inference.scan import (
    STRONG,
    Scan,
    Tally,
    proposals_for,
    run_chain,
    visits_for,
)
from mlxgp_pymc.logic.inference.tree_engine import TreeEngine
from mlxgp_pymc.logic.network import Network
from mlxgp_pymc.ragged import normalise_rows, ranges

# Annealing takes this share of a batch's sweeps, in at most this many runs, at these betas.
ANNEALED_SHARE, MOST_ANNEALED, ANNEALING = 0.2, 32, np.geomspace(0.03, 1, 6)
# Worlds that a batch keeps: the most, and the states that they may hold in all.
MOST_KEPT, KEPT_STATES = 2048, 2**23
# Worlds are compared in this many pairs at most, which meet this many tables in all.
MOST_PAIRS, COMPARED_TABLES = 4096, 2**23


class Batch(NamedTuple):
    """What each chain found in the same number of `sweeps`.

    Attributes
    ----------
    marginals : (chains, states of the whole network)
    joints : (region entries,)
        Over all chains.
    worlds : (worlds, loopy variables)
    """

    sweeps: int
    marginals: Floats
    joints: Floats
    worlds: Ints


class Ensemble:
    """A chain from each of the `starts`, (chains, variables). They report their work to `spend`.

    Attributes
    ----------
    seen, annealed : (worlds, loopy variables)
        Those that the last batch kept, and all that annealing has found.
    sweep_cost
        The work of the last batch, for each of its sweeps.
    """

    def __init__(
        self,
        network: Network,
        engine: TreeEngine,
        starts: Ints,
        rng: np.random.Generator,
        spend: Callable[[int], None],
    ) -> None:
        self.engine, self.rng, self.spend, loopy = engine, rng, spend, engine.loopy
        self.collected = engine.collect(network)[0]
        atoms = ~np.isin(np.arange(len(network.cardinalities)), network.auxiliary)
        self.asked, self.atoms = atoms.repeat(network.cardinalities), atoms[loopy.tree.loopy]
        self.values, self.unary = loopy.tables(self.collected), network.unary[loopy.states]
        self.centred = loopy.centred(self.collected, network.unary)
        # Equal tables are read from one place, which keeps them in the processor's cache.
        self.graph = loopy.factor_graph._replace(tables=loopy.regions.sharing(self.values))
        self.is_tied = loopy.touches(self.values == -np.inf)
        self.is_coupled = loopy.touches((-np.inf < self.values) & (self.values <= -STRONG))
        singles = loopy.regions.take(np.flatnonzero(loopy.regions.arities == 1))
        firsts = singles.firsts, self.graph.offsets[singles.variables]
        self.singles = [ranges(each, loopy.cardinalities[singles.variables]) for each in firsts]

        self.worlds = starts.take(loopy.tree.loopy, axis=1)
        self.seen = self.annealed = self.worlds.copy()
        self.rates, self.chances = np.ones(len(self.atoms)), np.ones(len(self.unary))
        self.sweep_cost, self.shares = 1.0, np.full(2, 0.25)
        most = min(MOST_KEPT, KEPT_STATES // len(network.cardinalities))
        self.most_kept = max(most // len(starts), 8)

    def batch(self, sweeps: int) -> Batch:
        """Move every chain by so many sweeps."""
        loopy, scan, count = self.engine.loopy, self._scan(sweeps), len(self.worlds)
        self._anneal(scan, int(ANNEALED_SHARE * count * sweeps) // len(ANNEALING))
        marginals, kept = np.empty((count, len(self.asked)), np.float32), []
        pooled, work = np.zeros(len(self.values)), np.ones(3)
        for chain, world in enumerate(self.worlds):
            tally = self._run(world, scan, 1.0, sweeps)
            own, joints = normalise_rows(tally.marginals, self.graph.offsets), tally.joints / sweeps
            joints[self.singles[0]] = own[self.singles[1]]  # what hangs there then agrees with it
            marginals[chain] = loopy.distribute(self.collected, joints, own)[1]
            pooled, work = pooled + joints / count, work + tally.work
            kept.append(tally.kept)
        # Each kind of optional move may have as much work as those that are always made.
        self.shares = np.minimum(self.shares * work[0] / work[1:], 1.0)
        self.sweep_cost = (1 + ANNEALED_SHARE) * work.sum() / sweeps
        self.seen = np.concatenate(kept)
        self._adapt(marginals, np.bincount(scan.visits.ravel()))
        return Batch(sweeps, marginals, pooled, self.seen)

    def _run(self, world: Ints, scan: Scan, beta: float, sweeps: int) -> Tally:
        tally = Tally(
            np.zeros(len(self.unary)),
            np.zeros(len(self.values)),
            self.engine.loopy.regions.firsts - self.graph.tables.firsts,
            np.empty((min(sweeps, self.most_kept), len(world)), np.int64),
            np.zeros(3, np.int64),
        )
        chain = ScoredWorld.at(self.graph, self.values, self.unary, world)
        centred = chain._replace(values=self.centred[0], unary=self.centred[1])
        run_chain(chain, centred, scan, beta, self.rng, sweeps, tally)
        self.spend(int(tally.work.sum()))
        return tally

    def _anneal(self, scan: Scan, sweeps: int) -> None:
        """Look for other modes (Kirkpatrick, Gelatt and Vecchi 1983), in `sweeps` at each beta."""
        worlds = self.rng.choice(self.seen, min(sweeps // 2, MOST_ANNEALED))
        proposals = proposals_for(0 * self.chances, self.graph.offsets)
        even = scan._replace(visits=np.arange(worlds.shape[1])[None], proposals=proposals)
        for world in worlds:
            for beta in ANNEALING:
                self._run(world, even, beta, sweeps // len(worlds))
        self.annealed = np.concatenate([self.annealed, worlds])

    def _scan(self, sweeps: int) -> Scan:
        graph = self.graph
        count = min(
            len(self.worlds) + sweeps, MOST_PAIRS, COMPARED_TABLES // (1 + len(graph.around))
        )
        pairs = self.rng.choice(self.seen, (2, count))
        # One pair in three leads to a world that annealing found.
        pairs[0, ::3] = self.rng.choice(self.annealed, len(pairs[0, ::3]))
        found = differences(graph, self.values, pairs, self.atoms, self.rng)
        visits, proposals = (
            visits_for(self.rates, sweeps),
            proposals_for(self.chances, graph.offsets),
        )
        return Scan(visits, self.is_tied, self.is_coupled, proposals, found, self.shares)

    def _adapt(self, marginals: Floats, visits: Ints) -> None:
        """Visit each variable in proportion to the spread that one visit leaves (Neyman 1934)."""
        loopy, variances = self.engine.loopy, marginals.var(axis=0, dtype=float)
        variances[~self.asked] = variances[~self.asked].clip(max=np.median(variances[self.asked]))
        largest = np.maximum.reduceat(variances[loopy.states], self.graph.offsets[:-1])
        self.rates = np.sqrt(visits * largest)
        self.chances = marginals[:, loopy.states].mean(axis=0, dtype=float)
