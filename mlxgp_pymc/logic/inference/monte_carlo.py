"""Marginals of a loopy subgraph from independent chains, run until their spread is small.

The chains start at opposite ends and at random. If they mix slowly they get rivals: first with more
of the network summed out, then tempered. Whichever is expected to finish soonest does the work.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.inference.difference_moves import differences
from mlxgp_pymc.logic.inference.sat import worlds_like
from mlxgp_pymc.logic.inference.scan import Scan, proposals_for, visits_for
from mlxgp_pymc.logic.inference.tempering import FIRST_LADDER, Tally, respace, run_chain
from mlxgp_pymc.logic.inference.tree_engine import TreeEngine
from mlxgp_pymc.logic.network import Network
from mlxgp_pymc.progress import track
from mlxgp_pymc.ragged import normalise_rows, ranges, rows_of

CHAINS = 16
# The error that is aimed at while work is cheap, and the one that will do after that.
CHEAP_ERROR, TARGET_ERROR = 0.01, 0.015
# In look-ups in a table, of which a second holds some hundreds of millions.
LEAST_WORK, CHEAP_WORK, MOST_WORK = 2e7, 2e8, 2.2e10
# A rival is tried once the work expected is this share of the most, and a quarter of that is spent.
COLLAPSE_AT, TEMPER_AT = 1 / 32, 1 / 2
TUNING_SWEEPS = (8, 8, 16, 32)
# Chains are apart if they differ this many times more, in variance, than each does from itself.
APART = 16
# Worlds that are kept: the most, and the states that they may hold in all.
MOST_KEPT, KEPT_STATES = 4096, 2**24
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


class Simulation(NamedTuple):
    """The last two batches together, and the estimated largest `error` of a marginal."""

    marginals: Floats
    joints: Floats
    worlds: Ints
    error: float


def simulate[Summing: TreeEngine](
    network: Network, engine: Summing, collapse: Callable[[], Summing]
) -> tuple[Summing, Simulation]:
    """Run batches of doubling length, with a fixed seed, until the error or the work is reached.

    `collapse` gives an engine that sums out more. Returns the engine whose chains did best.
    """
    rng = np.random.default_rng(0)
    starts = np.array(list(worlds_like(network, _likings(network, rng))))
    with closing(each for each in track(range(100), "Sampling worlds", total=100)) as percents:
        meter, untried = _WorkMeter(percents), [COLLAPSE_AT, TEMPER_AT]
        rivals = [_Chains(network, engine, starts, rng, meter).started()]
        while True:
            best = min(rivals, key=lambda each: each.found.error)
            target = CHEAP_ERROR if meter.spent < CHEAP_WORK else TARGET_ERROR
            soonest = min(rivals, key=_Chains.work_expected)
            affordable = int((MOST_WORK - meter.spent) / soonest.sweep_cost)
            if best.found.error <= target or affordable < soonest.late.sweeps:
                return best.engine, best.found
            if (
                not untried
                or min(soonest.work_expected(), 4 * meter.spent) < untried[0] * MOST_WORK
            ):
                sweeps = 2 * soonest.late.sweeps
                soonest.go_on(sweeps if affordable > 2 * sweeps else affordable)
            elif untried.pop(0) == COLLAPSE_AT:
                if len((collapsed := collapse()).tree.loopy) < 0.75 * len(engine.tree.loopy):
                    rivals.append(_Chains(network, collapsed, starts, rng, meter).started())
            elif sum(TUNING_SWEEPS) * len(FIRST_LADDER) < affordable / 8:
                rivals.append(soonest.tempered().started())


def largest_error(estimates: Floats) -> float:
    """What the largest error in the mean of independent `estimates`, (chains, states), stays under.

    It is the 99.5% point of a multiplier bootstrap (Chernozhukov, Chetverikov and Kato 2013), which
    allows for the many states and for how they vary together. It is widened as Student's
    interval is, since the spread is itself estimated.
    """
    count, deviations = len(estimates), estimates - estimates.mean(axis=0)
    noisiest = np.argsort(np.square(deviations).sum(axis=0))[-2000:]
    multipliers = np.random.default_rng(0).standard_normal((1000, count))
    largest = np.abs(multipliers @ deviations[:, noisiest]).max(axis=1, initial=0.0)
    student = stdtrit(count - 1, 0.9975) / ndtri(0.9975)
    return float(student * np.quantile(largest, 0.995) / np.sqrt(count * (count - 1)))


class _WorkMeter:
    def __init__(self, percents: Iterator[int]) -> None:
        self.percents, self.spent, self.shown = percents, 0, 0

    def add(self, work: int) -> None:
        self.spent += work
        while self.shown < min(100 * self.spent / MOST_WORK, 99):
            self.shown = next(self.percents) + 1


class _Chains[Summing: TreeEngine]:
    """Chains on an engine's loopy subgraph. Each batch sets the scan of the next."""

    late: Batch
    found: Simulation

    def __init__(
        self,
        network: Network,
        engine: Summing,
        starts: Ints,
        rng: np.random.Generator,
        meter: _WorkMeter,
    ) -> None:
        self.engine, self.rng, self.meter, loopy = engine, rng, meter, engine.loopy
        self.collected = engine.collect(network)[0]
        atoms = ~np.isin(np.arange(len(network.cardinalities)), network.auxiliary)
        self.asked, self.atoms = atoms.repeat(network.cardinalities), atoms[loopy.tree.loopy]
        values, unary = loopy.centred(self.collected, network.unary)
        # Equal tables are read from one place, which keeps them in the processor's cache.
        graph = loopy.factor_graph._replace(tables=loopy.regions.sharing(values))
        self.terms, self.is_tied = (graph, values, unary), np.zeros(len(loopy.cardinalities), bool)
        self.is_tied[loopy.regions.take(loopy.hard_regions(self.collected)).variables] = True
        singles = loopy.regions.take(np.flatnonzero(loopy.regions.arities == 1))
        firsts = singles.firsts, graph.offsets[singles.variables]
        self.singles = [ranges(each, loopy.cardinalities[singles.variables]) for each in firsts]

        self.betas, self.worlds = np.ones(1), starts[:, None, loopy.tree.loopy].copy()
        self.rates, self.chances = np.ones(len(self.is_tied)), np.ones(len(unary))
        self.seen, self.sweep_cost, self.exchange_rate = self.worlds[:1, 0], 1.0, 1.0
        most = min(MOST_KEPT, KEPT_STATES // len(network.cardinalities))
        self.most_kept = max(most // (2 * CHAINS), 8)

    def started(self) -> "_Chains[Summing]":
        """Warm up, and find a first answer."""
        self._batch(2)
        sweeps = max(2, int(LEAST_WORK / self.sweep_cost))
        self._batch(sweeps)
        self.late = self._batch(sweeps)
        self.go_on(2 * sweeps)
        return self

    def go_on(self, sweeps: int) -> None:
        early, self.late = self.late, self._batch(sweeps)
        self.found = _combine(early, self.late, self.asked)

    def work_expected(self) -> float:
        """That of a batch which would reach the target."""
        return self.sweep_cost * self.late.sweeps * (self.found.error / TARGET_ERROR) ** 2

    def tempered(self) -> "_Chains[Summing]":
        """A copy in which each chain has a ladder of replicas, at tuned temperatures."""
        own, betas = copy.copy(self), FIRST_LADDER
        for sweeps in TUNING_SWEEPS:
            nearest = np.abs(betas[:, None] - own.betas).argmin(axis=1)
            own.betas, own.worlds = betas, own.worlds.take(nearest, axis=1)
            own._batch(sweeps)
            betas = respace(betas, own.rejections / (CHAINS * sweeps))
        return own

    def _batch(self, sweeps: int) -> Batch:
        (graph, values, unary), loopy = self.terms, self.engine.loopy
        work = np.zeros((CHAINS, 2), np.int64)
        scan, places = self._scan(sweeps), loopy.regions.firsts - graph.tables.firsts
        self.rejections, pooled = np.zeros(len(self.betas) - 1), np.zeros(len(values))
        kept = np.empty((CHAINS, min(sweeps, self.most_kept), len(self.rates)), np.int64)
        marginals = np.empty((CHAINS, len(self.asked)), np.float32)
        for chain, worlds in enumerate(self.worlds):
            sums = np.zeros(len(unary)), np.zeros(len(values))
            tally = Tally(*sums, places, self.rejections, kept[chain], work[chain])
            replicas = self.betas, worlds, graph.tables.entries_of(worlds)
            run_chain(self.terms, replicas, scan, self.rng, sweeps, tally)
            self.meter.add(int(tally.work.sum()))
            own, joints = normalise_rows(tally.marginals, graph.offsets), tally.joints / sweeps
            joints[self.singles[0]] = own[self.singles[1]]  # what hangs there then agrees with it
            marginals[chain] = loopy.distribute(self.collected, joints, own)[1]
            pooled += joints / CHAINS
        # Difference moves may have as much of the work as all the others.
        self.exchange_rate = min(
            self.exchange_rate * work[:, 0].sum() / (1 + work[:, 1].sum()), 1.0
        )
        self.sweep_cost = work.sum() / sweeps
        self.seen = kept.reshape(-1, kept.shape[2])
        self._adapt(marginals, np.bincount(scan.visits.ravel()))
        return Batch(sweeps, marginals, pooled, self.seen)

    def _scan(self, sweeps: int) -> Scan:
        graph, values, _ = self.terms
        count = min(CHAINS + sweeps, MOST_PAIRS, COMPARED_TABLES // (1 + len(graph.around)))
        pairs = self.rng.choice(self.seen, (2, count))
        found = differences(graph, values, pairs, self.atoms, self.rng)
        proposals = proposals_for(self.chances, graph.offsets)
        return Scan(
            visits_for(self.rates, sweeps), self.is_tied, proposals, found, self.exchange_rate
        )

    def _adapt(self, marginals: Floats, visits: Ints) -> None:
        """Visit each variable in proportion to the spread that one visit leaves (Neyman 1934)."""
        loopy, variances = self.engine.loopy, marginals.var(axis=0, dtype=float)
        variances[~self.asked] = variances[~self.asked].clip(max=np.median(variances[self.asked]))
        largest = np.maximum.reduceat(variances[loopy.states], loopy.factor_graph.offsets[:-1])
        self.rates = np.sqrt(visits * largest)
        self.chances = marginals[:, loopy.states].mean(axis=0, dtype=float)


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
    return Simulation(mean, joints, worlds, min(float(max(errors)), 1.0))
