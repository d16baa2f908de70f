"""Sweeps that spend their moves where the error is (Latuszynski, Roberts and Rosenthal 2013).

A scan is fixed for a whole batch of sweeps, and is chosen from the batch before.
"""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.inference.difference_moves import Differences, list_steps
from mlxgp_pymc.logic.inference.factor_graph import ScoredWorld, gibbs_update, in_place
from mlxgp_pymc.logic.inference.propagating_moves import (
    MOVED,
    NO_SEED,
    ONE,
    SHIFTS,
    propose,
    take_back,
)
from mlxgp_pymc.logic.inference.sum_product import pick
from mlxgp_pymc.ragged import normalise_rows, runs

# No variable is visited, and no state proposed, less than once in this many times the average.
UNEVENNESS = 16
SURE_LENGTH = 128  # of a propagating move
STATES_A_MOVE = 3  # a tied variable makes a random propagating move for so many of its states
# The work of drawing a state, and of a table that a move of several variables meets. The unit is a
# look-up in a table. Work is counted, not timed, so that answers repeat.
STATE_COST, MOVING_COST = 12, 2


class Scan(NamedTuple):
    """What the sweeps of a batch do.

    Attributes
    ----------
    visits : (sweeps of a cycle, variables)
    is_tied : (variables,)
        Whether each is in a table with an impossible entry, and so makes propagating moves.
    proposals : (total states,)
        The probability that such a move proposes each state of its variable.
    differences, exchange_rate
        A visit proposes one of these moves with this probability.
    """

    visits: Ints
    is_tied: Bools
    proposals: Floats
    differences: Differences
    exchange_rate: float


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


@in_place
def sweep(
    chain: ScoredWorld,
    scan: Scan,
    turn: int,
    beta: float,
    rng: np.random.Generator,
    marginals: Floats,
    scratch: tuple[Ints, Floats],
) -> tuple[int, int]:
    """Make the visits of one `turn`. Returns the work of the others, and of difference moves.

    Unless it is empty, `marginals` gains conditional probabilities, which vary less than counts.
    """
    (offsets, _, starts, _, _), (steps, chances) = chain.graph, scratch
    work, exchanging = 0, 0
    for visit in range(len(chain.world)):
        variable = scan.visits[turn % len(scan.visits), visit]
        first, width = offsets[variable], offsets[variable + 1] - offsets[variable]
        if width == 2 and scan.is_tied[variable]:
            work += MOVING_COST * _flip(chain, variable, beta, rng, steps, chances)
        else:
            gibbs_update(chain, variable, beta, rng.random(), chances)
            work += STATE_COST * width + (width - 1) * (starts[variable + 1] - starts[variable])
        for state in range(width if len(marginals) else 0):
            marginals[first + state] += chances[state]
        for _ in range(1 + width // STATES_A_MOVE if scan.is_tied[variable] else 0):
            work += MOVING_COST * _move_at_random(chain, variable, scan.proposals, beta, rng, steps)
        exchanging += MOVING_COST * _exchange(chain, variable, scan, beta, rng, steps)
    return work, exchanging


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
    return work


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
    if first == last or rng.random() > scan.exchange_rate:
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
    return work


@in_place
def _limit(rng: np.random.Generator) -> int:
    return int(SURE_LENGTH / (1 - rng.random()))
