"""Non-reversible parallel tempering (Syed, Bouchard-Cote, Deligiannidis and Doucet 2022).

Each chain has a replica at each inverse temperature, and neighbours trade worlds. Hard rules hold
at every temperature. A ladder of one rung is plain Markov chain Monte Carlo.
"""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.compiled import interrupted, jit
from mlxgp_pymc.logic.inference.factor_graph import (
    FactorGraph,
    cluster_move,
    entries_of,
    gibbs_sweep,
)
from mlxgp_pymc.logic.inference.propagating_moves import make_moves

# Not zero, which times an impossible state would be NaN.
FIRST_LADDER = np.append(np.geomspace(1, 1e-3, 15), 1e-9)
REJECTION_RATE = 0.5
SEEDED_SHARE = 0.8  # of the random propagating moves
# How many variables may always follow a move, along hard tables and along strong ones.
SURE_LENGTHS = (128, 8)
# A table is strong if its entries differ by this much, so that single changes seldom cross it.
# Variables follow it only in pairs and chains: beyond two such tables, cluster moves do better.
STRONG, MOST_STRONG_TABLES = 1.25, 2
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
    guide : (table entries,)
        The values, with -inf also at the poor entries of strong tables.
    tied, coupled
        The variables in a table with an impossible entry, and those in a few strong ones.
    flipped
        The Boolean atoms among both.
    """

    graph: FactorGraph
    values: Floats
    unary: Floats
    guide: Floats
    tied: Ints
    coupled: Ints
    flipped: Ints

    @classmethod
    def of(cls, graph: FactorGraph, values: Floats, unary: Floats, atoms: Bools) -> "Landscape":
        tables, sizes = graph.tables, np.diff(graph.tables.firsts, append=len(values))
        is_hard = np.minimum.reduceat(values, tables.firsts) == -np.inf
        bars = np.where(is_hard, -np.inf, np.maximum.reduceat(values, tables.firsts) - STRONG)
        guide = np.where(values < bars.repeat(sizes), -np.inf, values)
        is_strong = ~is_hard & (np.minimum.reduceat(guide, tables.firsts) == -np.inf)
        owners = tables.table_of_items()
        tied = np.unique(tables.variables[is_hard[owners]])
        coupled, degrees = np.unique(tables.variables[is_strong[owners]], return_counts=True)
        coupled = coupled[degrees <= MOST_STRONG_TABLES]
        booleans = np.flatnonzero(atoms & (np.diff(graph.offsets) == 2))
        flipped = np.intersect1d(np.append(tied, coupled), booleans)
        return cls(graph, values, unary, guide, tied, coupled, flipped)


class Tally(NamedTuple):
    """What a run adds to, in place.

    Attributes
    ----------
    marginals, joints : (total states,), (table entries,)
        Unnormalised.
    flips : (2, 2, variables)
        For propagating moves along hard tables, and along strong ones too: the chance p of ending
        true, and p (1 - p).
    rejections : (rungs - 1,)
        The sum of the probabilities of refusing a trade.
    kept : (worlds, variables)
        Evenly spaced draws.
    """

    marginals: Floats
    joints: Floats
    flips: Floats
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
    graph, values, unary, guide, tied, coupled, flipped = landscape
    offsets, nothing, work = graph.offsets, np.zeros(0), 0
    widths = offsets[1:] - offsets[:-1]
    cost, period = 0, max(len(betas), CLUSTER_PERIOD)
    for variable, width in enumerate(widths):
        cost += width * (STATE_COST + 2 * (graph.starts[variable + 1] - graph.starts[variable]))
    # A few strongly coupled variables would set the pace for all, and cost little to move again.
    repeats = min(1 + len(widths) // (8 * len(coupled)), 16) if len(coupled) else 0
    entries = [entries_of(graph.tables, world) for world in worlds]
    scores, holders = np.empty(len(betas)), np.arange(len(betas))
    for sweep in range(sweeps):
        for rung, beta in enumerate(betas):
            if interrupted():
                return work
            world, own = worlds[holders[rung]], entries[holders[rung]]
            for turn in range(1 + repeats if len(tied) + len(coupled) else 0):
                kind, share = min(turn, 1), 1 / repeats if turn else 1.0
                each, some = (coupled, tied[:0]) if kind else (flipped, tied)
                moves, thresholds = _proposals(each, some, widths, SURE_LENGTHS[kind], beta, rng)
                _, expected, looked = make_moves(
                    graph, values, unary, world, own, moves, thresholds, guide if kind else values
                )
                work += FOLLOWING_COST * (looked + STATE_COST * len(moves))
                for move, p in enumerate(expected[: 0 if rung else len(each)]):
                    tally.flips[kind, 0, each[move]] += share * p
                    tally.flips[kind, 1, each[move]] += share * p * (1 - p)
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
    flipped: Ints, tied: Ints, widths: Ints, length: int, beta: float, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Moves from each of `flipped` under Barker's rule, then from random `tied` variables."""
    count = len(flipped) + int(
        rng.random() * ((widths[tied] - 1.5).sum() * 0.5 + 2 * bool(len(tied)))
    )
    moves, thresholds = np.zeros((count, 4), np.int64), np.empty(count)
    for move in range(count):
        is_random, uniform = move >= len(flipped), rng.random()
        variable = tied[int(rng.random() * len(tied))] if is_random else flipped[move]
        moves[move, 0] = variable
        moves[move, 1] = 1 + int(rng.random() * (widths[variable] - 1))
        moves[move, 2] = int(length / (1 - rng.random()))
        moves[move, 3] = (
            int(rng.random() * 2**48) if is_random and rng.random() < SEEDED_SHARE else 0
        )
        thresholds[move] = np.log(uniform if is_random else uniform / (1 - uniform)) / beta
    return moves, thresholds
