"""Marginals of a loopy subgraph from independent chains, run until their spread is small.

The chains start at opposite ends and at random. If they mix slowly a second run starts, for which
more of the network is summed out. Whichever is expected to finish sooner does the work.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.inference.ensemble import Batch, Ensemble
from mlxgp_pymc.logic.inference.sat import worlds_like
from mlxgp_pymc.logic.inference.tree_engine import TreeEngine
from mlxgp_pymc.logic.network import Network
from mlxgp_pymc.progress import track
from mlxgp_pymc.ragged import rows_of

CHAINS = 16
# The error that is aimed at while work is cheap, after that, and once an eighth of all is spent.
CHEAP_ERROR, TARGET_ERROR, COSTLY_ERROR = 0.01, 0.015, 0.018
# In look-ups in a table, of which a second holds some hundreds of millions.
LEAST_WORK, CHEAP_WORK, MOST_WORK = 2e7, 2e8, 2.2e10
# Chains are apart if they differ this many times more, in variance, than each does from itself.
APART = 16


class Simulation(NamedTuple):
    """The last two batches together, and the estimated largest `error` of a marginal.

    `joints` and `worlds` are of the loopy subgraph of `engine`.
    """

    marginals: Floats
    joints: Floats
    worlds: Ints
    error: float
    engine: TreeEngine


def simulate(
    network: Network, engine: TreeEngine, collapse: Callable[[], TreeEngine]
) -> Simulation:
    """Run batches of growing length, with a fixed seed, until the error or the work is reached.

    `collapse` gives an engine that sums out more.
    """
    rng, has_collapsed = np.random.default_rng(0), False
    starts = np.array(list(worlds_like(network, _likings(network, rng))))
    with closing(each for each in track(range(100), "Sampling worlds", total=100)) as percents:
        meter = _WorkMeter(percents)
        runs = [_Run(Ensemble(network, engine, starts, rng, meter.add))]
        while True:
            best = min((each.found for each in runs), key=lambda found: found.error)
            soonest = min(runs, key=_Run.work_expected)
            affordable = int((MOST_WORK - meter.spent) / soonest.chains.sweep_cost)
            target = TARGET_ERROR if meter.spent < MOST_WORK / 8 else COSTLY_ERROR
            is_enough = best.error <= (CHEAP_ERROR if meter.spent < CHEAP_WORK else target)
            if is_enough or affordable < soonest.late.sweeps:
                return best
            if not has_collapsed and min(meter.spent, soonest.work_expected() / 4) > CHEAP_WORK:
                has_collapsed, collapsed = True, collapse()
                if len(collapsed.tree.loopy) < 0.75 * len(engine.tree.loopy):
                    runs.append(_Run(Ensemble(network, collapsed, starts, rng, meter.add)))
            else:
                soonest.go_on(min(soonest.sweeps_for(target), affordable))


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


class _Run:
    """Chains that have warmed up, their latest batch, and what they have `found`."""

    def __init__(self, chains: Ensemble) -> None:
        chains.batch(2)
        sweeps = max(2, int(LEAST_WORK / chains.sweep_cost))
        chains.batch(sweeps)
        self.chains, self.late = chains, chains.batch(sweeps)
        self.go_on(2 * sweeps)

    def go_on(self, sweeps: int) -> None:
        early, self.late = self.late, self.chains.batch(sweeps)
        self.found = _combine(early, self.late, self.chains)

    def sweeps_for(self, error: float) -> int:
        """Enough to reach the `error` with a fifth to spare, within limits."""
        return int(self.late.sweeps * np.clip(1.8 * (self.found.error / error) ** 2 - 1, 1, 2))

    def work_expected(self) -> float:
        """That of a batch which would reach the target."""
        return self.chains.sweep_cost * self.late.sweeps * (self.found.error / TARGET_ERROR) ** 2


class _WorkMeter:
    def __init__(self, percents: Iterator[int]) -> None:
        self.percents, self.spent, self.shown = percents, 0, 0

    def add(self, work: int) -> None:
        self.spent += work
        while self.shown < min(100 * self.spent / MOST_WORK, 99):
            self.shown = next(self.percents) + 1


def _likings(network: Network, rng: np.random.Generator) -> Iterator[Floats]:
    """Where each chain starts: half with every variable in the same state, and half at random."""
    variables = rows_of(network.offsets)
    states = np.arange(len(variables)) - network.offsets[variables]
    for chain in range(CHAINS):
        is_liked = states == chain // 2 % network.cardinalities[variables]
        yield rng.random(len(states)) + (chain % 2 == 0) * is_liked


def _combine(early: Batch, late: Batch, chains: Ensemble) -> Simulation:
    sweeps = early.sweeps + late.sweeps
    share, change = early.sweeps / sweeps, late.marginals - early.marginals
    marginals = late.marginals - share * change
    mean = marginals.mean(axis=0, dtype=float)
    marginals, change = marginals * chains.asked, change * chains.asked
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
    return Simulation(mean, joints, worlds, min(float(max(errors)), 1.0), chains.engine)
