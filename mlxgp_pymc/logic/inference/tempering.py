"""Non-reversible parallel tempering (Syed, Bouchard-Cote, Deligiannidis and Doucet 2022).

Each chain has a replica at each inverse temperature, and neighbours trade worlds. Hard rules hold
at every temperature. A ladder of one rung is plain Markov chain Monte Carlo.
"""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import interrupted, jit
from mlxgp_pymc.logic.inference.factor_graph import FactorGraph, ScoredWorld, cluster_move
from mlxgp_pymc.logic.inference.propagating_moves import SCRATCH_ROWS
from mlxgp_pymc.logic.inference.scan import Scan, sweep

# Not zero, which times an impossible state would be NaN.
FIRST_LADDER = np.append(np.geomspace(1, 1e-3, 15), 1e-9)
REJECTION_RATE = 0.5
# Sweeps from one cluster move to the next, which costs several of them.
CLUSTER_PERIOD = 3
BOND_COST = 20  # the work of a cluster move, for each table


class Tally(NamedTuple):
    """What a run adds to, in place.

    Attributes
    ----------
    marginals, joints : (total states,), (table entries,)
        Unnormalised.
    places : (tables,)
        How far each table's joints lie from the values that it reads.
    rejections : (rungs - 1,)
        The sum of the probabilities of refusing a trade.
    kept : (worlds, variables)
        Evenly spaced draws.
    work : (2,)
        As `sweep` counts it.
    """

    marginals: Floats
    joints: Floats
    places: Ints
    rejections: Floats
    kept: Ints
    work: Ints


def respace(betas: Floats, rejection_rates: Floats) -> Floats:
    """A ladder between the same ends, on which every trade is refused equally often."""
    barrier = np.append(0, np.cumsum(rejection_rates + 1e-9))
    rungs = int(barrier[-1] / REJECTION_RATE) + 2
    return np.interp(np.linspace(0, barrier[-1], rungs), barrier, betas)


@jit()
def run_chain(
    terms: tuple[FactorGraph, Floats, Floats],
    replicas: tuple[Floats, Ints, Ints],
    scan: Scan,
    rng: np.random.Generator,
    sweeps: int,
    tally: Tally,
) -> None:
    """Move the `replicas`: their betas, worlds and entries, coldest first."""
    (graph, values, unary), (betas, worlds, entries) = terms, replicas
    count, period = worlds.shape[1], max(len(betas), CLUSTER_PERIOD)
    scratch = np.zeros((SCRATCH_ROWS, count), np.int64), np.empty(len(unary))
    scores, holders = np.zeros(len(betas)), np.arange(len(betas))
    for turn in range(sweeps):
        for rung, beta in enumerate(betas):
            if interrupted():
                return
            chain = ScoredWorld(graph, values, unary, worlds[holders[rung]], entries[holders[rung]])
            if (turn + rung) % period == 0:
                cluster_move(chain, beta, rng)
                tally.work[0] += BOND_COST * len(chain.entries)
            marginals = tally.marginals[: 0 if rung else len(unary)]
            for kind, work in enumerate(sweep(chain, scan, turn, beta, rng, marginals, scratch)):
                tally.work[kind] += work
            score = 0.0
            if len(betas) > 1:
                for entry in chain.entries:
                    score += values[entry]
                for variable, state in enumerate(chain.world):
                    score += unary[graph.offsets[variable] + state]
            scores[rung] = score
        for table, entry in enumerate(entries[holders[0]]):
            tally.joints[entry + tally.places[table]] += 1.0
        for variable in range(count):
            tally.kept[turn * len(tally.kept) // sweeps, variable] = worlds[holders[0], variable]
        for rung in range(len(betas) - 1):
            gain = (betas[rung] - betas[rung + 1]) * (scores[rung + 1] - scores[rung])
            refusal = -np.expm1(min(gain, 0.0))
            tally.rejections[rung] += refusal
            if rung % 2 == turn % 2 and rng.random() >= refusal:
                holders[rung], holders[rung + 1] = holders[rung + 1], holders[rung]
    moved = worlds.copy()
    for rung, holder in enumerate(holders):
        for variable in range(count):
            worlds[rung, variable] = moved[holder, variable]
