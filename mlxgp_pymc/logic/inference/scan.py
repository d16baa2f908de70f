"""Sweeps that spend their moves where the error is (Latuszynski, Roberts and Rosenthal 2013).

A scan is fixed for a whole batch of sweeps, and is chosen from the batch before.
"""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.compiled import interrupted, jit
from mlxgp_pymc.logic.inference.difference_moves import Differences, list_steps
from mlxgp_pymc.logic.inference.factor_graph import (
    ScoredWorld,
    cluster_move,
    gibbs_update,
    in_place,
)
from mlxgp_pymc.logic.inference.propagating_moves import (
    MOVED,
    NO_SEED,
    ONE,
    SCRATCH_ROWS,
    SHIFTS,
    propose,
    take_back,
)
from mlxgp_pymc.logic.inference.sum_product import pick
from mlxgp_pymc.ragged import normalise_rows, runs

# No variable is visited, and no state proposed, less than once in this many times the average.
UNEVENNESS = 16
STRONG = 3.0  # a penalty that a change of one variable seldom overcomes
SURE_LENGTH_IN_SWEEPS = 128  # in place of `propagating_moves.SURE_LENGTH`
STATES_A_MOVE = 3  # a tied variable makes a random propagating move for so many of its states
CLUSTER_PERIOD = 3  # sweeps from one cluster move to the next, which costs several of them
# The work of drawing a state, and of a table met by a propagating move or a cluster move. The unit
# is a look-up in a table. Work is counted, not timed, so that answers repeat.
STATE_COST, MOVING_COST, BOND_COST = 12, 2, 20


class Scan(NamedTuple):
    """What the sweeps of a batch do.

    Attributes
    ----------
    visits : (sweeps of a cycle, variables)
    is_tied, is_coupled : (variables,)
        Whether each is in a table with an impossible entry, and in one with a STRONG penalty.
        Such a variable makes propagating moves.
    proposals : (total states,)
        The probability that such a move proposes each state of its variable.
    differences
    shares : (2,)
        The share that is made of the moves along strong tables, and of difference moves.
    """

    visits: Ints
    is_tied: Bools
    is_coupled: Bools
    proposals: Floats
    differences: Differences
    shares: Floats


class Tally(NamedTuple):
    """What a run adds to, in place.

    Attributes
    ----------
    marginals, joints : (total states,), (table entries,)
        Unnormalised. The first gains conditional probabilities, which vary less than counts.
    places : (tables,)
        How far each table's joints lie from the values that it reads.
    kept : (worlds, variables)
        Evenly spaced draws.
    work : (3,)
        That of the moves that are always made, and of each of `Scan.shares`.
    """

    marginals: Floats
    joints: Floats
    places: Ints
    kept: Ints
    work: Ints


def visits_for(rates: Floats, sweeps: int) -> Ints:
    """Each variable in proportion to its rate, and at least once in so many `sweeps`."""
    cycle, totals = min(sweeps, UNEVENNESS), np.append(0, np.cumsum(rates + 1e-12))
    counts = 1 + np.diff(np.round((cycle - 1) * len(rates) * totals / totals[-1])).astype(np.int64)
    variables, turns = runs(np.zeros_like(counts), counts)
    times = (turns + (variables + 0.5) / len(counts)) / counts[variables]
    return variables[np.argsort(times, kind="stable")].reshape(cycle, -1)


def proposals_for(marginals: Floats, offsets: Ints) -> Floats:
    widths = np.diff(offsets)
    return normalise_rows(marginals + 1 / (UNEVENNESS * widths.repeat(widths)), offsets)


@jit(error_model="numpy")
def run_chain(
    chain: ScoredWorld,
    centred: ScoredWorld,
    scan: Scan,
    beta: float,
    rng: np.random.Generator,
    sweeps: int,
    tally: Tally,
) -> None:
    """Move a chain by so many sweeps. Cluster moves see the same world with `centred` terms."""
    count, coupled = len(chain.world), ScoredWorld(*chain[:-1], -STRONG)
    steps, chances = np.zeros((SCRATCH_ROWS, count), np.int64), np.empty(len(chain.unary))
    (offsets, _, starts, _, _), proposals = chain.graph, scan.proposals
    marginals, joints, places, kept, work = tally
    for sweep in range(sweeps):
        if interrupted():
            return
        if sweep % CLUSTER_PERIOD == 0:
            cluster_move(centred, beta, rng)
            work[0] += BOND_COST * len(chain.entries)
        for variable in scan.visits[sweep % len(scan.visits)]:
            first, width = offsets[variable], offsets[variable + 1] - offsets[variable]
            if width == 2 and scan.is_tied[variable]:
                work[0] += _flip(chain, variable, beta, rng, steps, chances)
            else:
                gibbs_update(chain, variable, beta, rng.random(), chances)
                tables = starts[variable + 1] - starts[variable]
                work[0] += STATE_COST * width + (width - 1) * tables
            for state in range(width):
                marginals[first + state] += chances[state]
            for _ in range(1 + width // STATES_A_MOVE):
                if scan.is_tied[variable]:
                    work[0] += _move_at_random(chain, variable, proposals, beta, rng, steps)
                if scan.is_coupled[variable] and rng.random() < scan.shares[0]:
                    work[1] += _move_at_random(coupled, variable, proposals, beta, rng, steps)
            work[2] += _exchange(chain, variable, scan, beta, rng, steps)
        for table, entry in enumerate(chain.entries):
            joints[entry + places[table]] += 1.0
        for variable in range(count):
            kept[sweep * len(kept) // sweeps, variable] = chain.world[variable]


@in_place
def _flip(
    chain: ScoredWorld,
    variable: int,
    beta: float,
    rng: np.random.Generator,
    steps: Ints,
    chances: Floats,
) -> int:
    """As `gibbs_update` for a Boolean variable, with those tied to it following (Barker 1965)."""
    now = chain.world[variable]
    steps[MOVED, 0], steps[SHIFTS, 0] = variable, 1 - 2 * now
    length, gain, work = propose(chain, steps, ONE, _limit(rng), NO_SEED, -np.inf)
    chances[now] = 1 / (1 + np.exp(beta * gain))
    chances[1 - now] = 1 - chances[now]
    if rng.random() < chances[now]:
        take_back(chain, steps, length, MOVED)
    return MOVING_COST * work


@in_place
def _move_at_random(
    chain: ScoredWorld,
    variable: int,
    proposals: Floats,
    beta: float,
    rng: np.random.Generator,
    steps: Ints,
) -> int:
    """A propagating move with a seed, under the rule of Metropolis and Hastings."""
    first, now = chain.graph.offsets[variable], chain.world[variable]
    state = pick(proposals, first, chain.graph.offsets[variable + 1] - first, rng.random())
    if state == now:
        return STATE_COST
    steps[MOVED, 0], steps[SHIFTS, 0] = variable, state - now
    least = np.log(rng.random() * proposals[first + state] / proposals[first + now]) / beta
    return STATE_COST + _attempt(chain, steps, ONE, 1 + int(rng.random() * 2**24), least, rng)


@in_place
def _exchange(
    chain: ScoredWorld,
    leader: int,
    scan: Scan,
    beta: float,
    rng: np.random.Generator,
    steps: Ints,
) -> int:
    """Propose the other setting of a cluster that a variable leads, under Barker's rule."""
    found = scan.differences
    first, last = found.lead_starts[leader], found.lead_starts[leader + 1]
    if first == last or rng.random() > scan.shares[1]:
        return 0
    cluster = found.clusters[first + int(rng.random() * (last - first))]
    given = list_steps(found, cluster, chain.world, steps)
    if not given:
        return STATE_COST
    return STATE_COST + _attempt(chain, steps, given, NO_SEED, rng.logistic() / beta, rng)


@in_place
def _attempt(
    chain: ScoredWorld, steps: Ints, given: int, seed: int, least: float, rng: np.random.Generator
) -> int:
    length, gain, work = propose(chain, steps, given, _limit(rng), seed, least)
    if gain == -np.inf:
        take_back(chain, steps, length, MOVED)
    return MOVING_COST * work


@in_place
def _limit(rng: np.random.Generator) -> int:
    return int(SURE_LENGTH_IN_SWEEPS / (1 - rng.random()))
