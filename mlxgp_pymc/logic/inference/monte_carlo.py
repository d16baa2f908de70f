"""Marginals of a loopy subgraph from independent chains, run until their spread is small.

The chains start at opposite ends and at random. If they mix too slowly they are tempered.
"""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.inference.belief_propagation import LoopySubgraph
from mlxgp_pymc.logic.inference.sat import worlds_like
from mlxgp_pymc.logic.inference.sum_product import Collected
from mlxgp_pymc.logic.inference.tempering import FIRST_LADDER, Landscape, Tally, respace, run_chain
from mlxgp_pymc.logic.network import Network
from mlxgp_pymc.progress import track
from mlxgp_pymc.ragged import normalise_rows, ranges, rows_of

CHAINS = 16
# The error that is aimed at, and the one that will do once a sixteenth of the work is spent.
CHEAP_ERROR, TARGET_ERROR = 0.01, 0.015
# In look-ups in a table, of which a second holds some hundreds of millions.
LEAST_WORK, MOST_WORK = 2e7, 2.2e10
CACHED_ENTRIES = 2**17  # beyond which a look-up takes twice as long
# Tempering multiplies the cost of a sweep, so it pays only if an independent draw takes this many.
SLOW_MIXING = 100
TUNING_SWEEPS = (8, 8, 16, 32)
# Chains are apart if they differ this many times more, in variance, than each does from itself.
APART = 16
# Worlds that are kept: the most, and the states that they may hold in all.
MOST_KEPT, KEPT_STATES = 4096, 2**24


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


class Simulation(NamedTuple):
    """The last two batches together, and the estimated largest `error` of a marginal."""

    marginals: Floats
    joints: Floats
    worlds: Ints
    error: float
    autocorrelation: float


def simulate(network: Network, loopy: LoopySubgraph, collected: Collected) -> Simulation:
    """Run batches of doubling length, with a fixed seed, until the error or the work is reached."""
    with closing(each for each in track(range(100), "Sampling worlds", total=100)) as percents:
        chains = _Chains(network, loopy, collected, percents)
        plain = chains.run(may_give_up=True)
        if plain.error <= TARGET_ERROR or chains.work > MOST_WORK / 2:
            return plain
        chains.temper()
        return min(plain, chains.run(may_give_up=False), key=lambda each: each.error)


def largest_error(estimates: Floats) -> float:
    """What the largest error in the mean of independent `estimates`, (chains, states), stays under.

    It is the 99.5% point of a multiplier bootstrap (Chernozhukov, Chetverikov and Kato 2013), which
    allows for the many states and for how they vary together.
    """
    count, deviations = len(estimates), estimates - estimates.mean(axis=0)
    noisiest = np.argsort(np.square(deviations).sum(axis=0))[-2000:]
    multipliers = np.random.default_rng(0).standard_normal((1000, count))
    largest = np.abs(multipliers @ deviations[:, noisiest]).max(axis=1, initial=0.0)
    return float(np.quantile(largest, 0.995) / np.sqrt(count * (count - 1)))


class _Chains:
    def __init__(
        self, network: Network, loopy: LoopySubgraph, collected: Collected, percents: Iterator[int]
    ) -> None:
        self.loopy, self.collected, self.percents = loopy, collected, percents
        atoms = ~np.isin(np.arange(len(network.cardinalities)), network.auxiliary)
        self.asked, terms = (
            atoms.repeat(network.cardinalities),
            loopy.centred(collected, network.unary),
        )
        self.landscape = Landscape.of(loopy.factor_graph, *terms, atoms[loopy.tree.loopy])
        singles = loopy.regions.take(np.flatnonzero(loopy.regions.arities == 1))
        firsts = singles.firsts, loopy.factor_graph.offsets[singles.variables]
        self.singles = [ranges(each, loopy.cardinalities[singles.variables]) for each in firsts]
        self.rng, self.betas, self.work, self.shown = np.random.default_rng(0), np.ones(1), 0, 0
        starts = worlds_like(network, _likings(network, self.rng))
        self.worlds = np.array([world[None, loopy.tree.loopy] for world in starts]).copy()
        most = min(MOST_KEPT, KEPT_STATES // len(network.cardinalities))
        self.most_kept = max(most // (2 * CHAINS), 8)

    def run(self, *, may_give_up: bool) -> Simulation:
        """Sample until the error is small, the work is spent, or tempering looks better."""
        before = self.work
        self._batch(2)
        sweeps = max(2, int(2 * LEAST_WORK / (self.work - before)))
        self._batch(sweeps)
        late = self._batch(sweeps)
        while True:
            before, early = self.work, late
            late = self._batch(sweeps := 2 * sweeps)
            found = _combine(early, late, self.asked)
            affordable = (MOST_WORK - self.work) / (self.work - before)
            hopeless = self.work * (found.error / TARGET_ERROR) ** 2 > 2 * MOST_WORK
            is_slow = may_give_up and hopeless and found.autocorrelation > SLOW_MIXING
            target = CHEAP_ERROR if self.work < MOST_WORK / 16 else TARGET_ERROR
            if found.error <= target or affordable < 1 or is_slow:
                return found
            if affordable < 4:  # the last batch takes all that is left
                sweeps = int(sweeps * affordable / 2)

    def temper(self) -> None:
        """Give each chain a ladder of replicas, and tune the temperatures."""
        betas = FIRST_LADDER
        for sweeps in TUNING_SWEEPS:
            nearest = np.abs(betas[:, None] - self.betas).argmin(axis=1)
            self.betas, self.worlds = betas, self.worlds.take(nearest, axis=1)
            self._batch(sweeps)
            betas = respace(betas, self.rejections / (CHAINS * sweeps))

    def _batch(self, sweeps: int) -> Batch:
        (graph, values, unary, *_, flipped), loopy = self.landscape, self.loopy
        self.rejections, pooled = np.zeros(len(self.betas) - 1), np.zeros(len(values))
        kept = np.empty((CHAINS, min(sweeps, self.most_kept), self.worlds.shape[2]), np.int64)
        marginals = np.empty((CHAINS, loopy.tree.cardinalities.sum()), np.float32)
        for chain, worlds in enumerate(self.worlds):
            flips = np.zeros((2, 2, len(loopy.cardinalities)))
            sums = np.zeros(len(unary)), np.zeros(len(values)), flips
            tally = Tally(*sums, self.rejections, kept[chain])
            work = run_chain(self.landscape, self.betas, worlds, self.rng, sweeps, tally)
            self.work += work * (1 + (len(values) > CACHED_ENTRIES))
            # Such an atom is often certain given all else. The move that leaves most open is best.
            true = flips[flips[:, 1, flipped].argmax(axis=0), 0, flipped]
            false: Ints = graph.offsets[flipped]
            tally.marginals[false], tally.marginals[false + 1] = sweeps - true, true
            # What hangs from one variable then agrees with it.
            tally.joints[self.singles[0]] = tally.marginals[self.singles[1]]
            tally.joints[graph.tables.firsts[graph.tables.arities == 0]] = 1
            joints = normalise_rows(tally.joints, np.append(graph.tables.firsts, len(values)))
            marginals[chain] = loopy.distribute(self.collected, joints, tally.marginals / sweeps)[1]
            pooled += joints / CHAINS
            while self.shown < min(100 * self.work / MOST_WORK, 99):
                self.shown = next(self.percents) + 1
        return Batch(sweeps, marginals, pooled, kept.reshape(-1, kept.shape[2]))


def _likings(network: Network, rng: np.random.Generator) -> Iterator[Floats]:
    """Where each chain starts: half with every variable in the same state, and half at random."""
    variables = rows_of(network.offsets)
    states = np.arange(len(variables)) - network.offsets[variables]
    for chain in range(CHAINS):
        is_liked = states == chain // 2 % network.cardinalities[variables]
        yield rng.random(len(states)) + (chain % 2 == 0) * is_liked


def _combine(early: Batch, late: Batch, asked: Bools) -> Simulation:
    sweeps = early.sweeps + late.sweeps
    share, change = early.sweeps / sweeps, late.marginals - early.marginals
    marginals = late.marginals - share * change
    mean = marginals.mean(axis=0, dtype=float)
    marginals, change = marginals * asked, change * asked
    between = marginals.var(axis=0, ddof=1)
    within = share * (1 - share) * np.square(change).mean(axis=0)
    # Where chains stay apart, any of them may be the one that is right.
    apart = between > APART * within
    errors = [
        largest_error(marginals),
        np.abs(marginals[:, apart] - mean[apart]).max(initial=0.0),
        np.abs(change.mean(axis=0)).max() / 2,  # a drift that all chains share
        3 / (CHAINS * sweeps),  # what may have been too rare to meet
    ]
    joints = share * early.joints + (1 - share) * late.joints
    worlds = np.concatenate([early.worlds, late.worlds])
    autocorrelation = float(4 * sweeps * between.max())
    return Simulation(mean, joints, worlds, min(float(max(errors)), 1.0), autocorrelation)
