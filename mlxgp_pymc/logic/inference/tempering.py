"""Non-reversible parallel tempering (Syed, Bouchard-Cote, Deligiannidis and Doucet 2022).

Each chain has a replica at each inverse temperature, and neighbours trade worlds. Hard rules hold
at every temperature. A ladder of one rung is plain Markov chain Monte Carlo.
"""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import interrupted, jit
from mlxgp_pymc.logic.inference.factor_graph import (
    FactorGraph,
    cluster_move,
    entries_of,
    gibbs_sweep,
)
from mlxgp_pymc.logic.inference.propagating_moves import SURE_LENGTH, make

# Not zero, which times an impossible state would be NaN.
FIRST_LADDER = np.append(np.geomspace(1, 1e-3, 15), 1e-9)
REJECTION_RATE = 0.5
SEEDED_SHARE = 0.6  # of the propagating moves
# Sweeps from one cluster move to the next, which costs several of them.
CLUSTER_PERIOD = 3
# Look-ups in a table that take as long as: drawing a state, a table of a cluster move, and a table
# met by a propagating move. Work is counted, not timed, so that answers repeat.
STATE_COST, BOND_COST, FOLLOWING_COST = 8, 10, 6


class Landscape(NamedTuple):
    """The distribution to draw from.

    Attributes
    ----------
    graph
    values, unary : (table entries,), (total states,)
    tied
        The variables that are in a table with an impossible entry.
    """

    graph: FactorGraph
    values: Floats
    unary: Floats
    tied: Ints


class Tally(NamedTuple):
    """What a run adds to, in place.

    Attributes
    ----------
    marginals, joints : (total states,), (table entries,)
        Unnormalised.
    rejections : (rungs - 1,)
        The sum of the probabilities of refusing a trade.
    kept : (worlds, variables)
        Evenly spaced draws.
    """

    marginals: Floats
    joints: Floats
    rejections: Floats
    kept: Ints


def respace(betas: Floats, rejection_rates: Floats) -> Floats:
    """A ladder between the same ends, on which every trade is refused equally often."""
    barrier = np.append(0, np.cumsum(rejection_rates + 1e-9))
    rungs = int(barrier[-1] / REJECTION_RATE) + 2
    return np.interp(np.linspace(0, barrier[-1], rungs), barrier, betas)


@jit()
def run_chain(
    landscape: Landscape,
    betas: Floats,
    worlds: Ints,
    rng: np.random.Generator,
    sweeps: int,
    tally: Tally,
) -> int:
    """Move the replicas' `worlds`, (rungs, variables) with the coldest first. Returns the work."""
    graph, values, unary, tied = landscape
    offsets, nothing, work = graph.offsets, np.zeros(0), 0
    widths = offsets[1:] - offsets[:-1]
    cost, period = 0, max(len(betas), CLUSTER_PERIOD)
    for variable, width in enumerate(widths):
        cost += width * (STATE_COST + graph.starts[variable + 1] - graph.starts[variable])
    entries = [entries_of(graph.tables, world) for world in worlds]
    scores, holders = np.empty(len(betas)), np.arange(len(betas))
    for sweep in range(sweeps):
        for rung, beta in enumerate(betas):
            if interrupted():
                return work
            world, own = worlds[holders[rung]], entries[holders[rung]]
            if len(tied):
                moves, thresholds = _proposals(tied, widths, beta, rng)
                work += (
                    FOLLOWING_COST * make(graph, values, unary, world, own, moves, thresholds)[1]
                )
            if (sweep + rung) % period == 0:
                cluster_move(graph, values, unary, beta, world, own, rng)
                work += BOND_COST * len(own)
            marginals = nothing if rung else tally.marginals
            gibbs_sweep(graph, values, unary, beta, world, own, rng, marginals, tally.joints)
            work, score = work + cost, 0.0
            if len(betas) > 1:
                for entry in own:
                    score += values[entry]
                for variable, state in enumerate(world):
                    score += unary[offsets[variable] + state]
            scores[rung] = score
        for variable in range(len(widths)):
            tally.kept[sweep * len(tally.kept) // sweeps, variable] = worlds[holders[0], variable]
        for rung in range(len(betas) - 1):
            gain = (betas[rung] - betas[rung + 1]) * (scores[rung + 1] - scores[rung])
            refusal = -np.expm1(min(gain, 0.0))
            tally.rejections[rung] += refusal
            if rung % 2 == sweep % 2 and rng.random() >= refusal:
                holders[rung], holders[rung + 1] = holders[rung + 1], holders[rung]
    moved = worlds.copy()
    for rung, holder in enumerate(holders):
        for variable in range(len(widths)):
            worlds[rung, variable] = moved[holder, variable]
    return work


@jit()
def _proposals(
    tied: Ints, widths: Ints, beta: float, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Up to one propagating move for each other tied state, with Metropolis's thresholds."""
    count = int(rng.random() * (widths[tied].sum() - len(tied) + 1))
    moves, thresholds = np.zeros((count, 4), np.int64), np.empty(count)
    for move in range(count):
        variable = tied[int(rng.random() * len(tied))]
        moves[move, 0], moves[move, 2] = variable, int(SURE_LENGTH / (1 - rng.random()))
        moves[move, 1] = 1 + int(rng.random() * (widths[variable] - 1))
        moves[move, 3] = int(rng.random() * 2**48) if rng.random() < SEEDED_SHARE else 0
        thresholds[move] = np.log(rng.random()) / beta
    return moves, thresholds
