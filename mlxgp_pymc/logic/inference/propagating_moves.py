"""Propagating moves: change some variables, and let those that hard rules tie to them follow.

A move counts only if changing the first variables back undoes it. It is then an involution, which
makes it a symmetric proposal for a sampler (Tierney 1998) and a valid term of a pseudo-likelihood.
Equalities, exclusions (Kempe chains) and defined variables all follow in this way. Under a finite
`bar`, variables follow strong rules too.

A move with a seed chooses who follows greedily, with ties broken by the seed.
"""

import numpy as np
from scipy import sparse

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import interrupted, jit
from mlxgp_pymc.logic.inference.factor_graph import (
    FactorGraph,
    ScoredWorld,
    in_place,
    shift_and_score,
    shift_state,
)
from mlxgp_pymc.ragged import ranges

# The most that may follow is this over a uniform number. A tied set of any size so gets a few
# tries, at a small mean cost.
SURE_LENGTH = 32
# Rows of the scratch array: the steps of a move, the same of its undoing, and two by variable.
# These are NumPy's integers because numba compiles a function again for each of Python's.
MOVED, SHIFTS, UNDOING, _, MARKS, OWED, SCRATCH_ROWS = np.arange(7)
NO_SEED, ONE = np.arange(2)
STEP_COST = 8  # in tables looked at


def moves_of(variables: Ints, turns: Ints, uniforms: Floats) -> Ints:
    """(moves, 3) a variable, how many states it turns on by, and the most that may follow."""
    return np.column_stack([variables, turns, (SURE_LENGTH / (1 - uniforms)).astype(np.int64)])


def all_moves(graph: FactorGraph, variables: Ints, rng: np.random.Generator) -> Ints:
    """A move to each other state of each of `variables`."""
    others = np.diff(graph.offsets)[variables] - 1
    turns = ranges(np.ones_like(others), others)
    return moves_of(np.repeat(variables, others), turns, rng.random(len(turns)))


def changes(graph: FactorGraph, moves: Ints, values: Floats, world: Ints) -> sparse.csr_array:
    """(variables, moves) how each move alone would shift the states of `world`."""
    chain = ScoredWorld.at(graph, values, np.zeros(graph.offsets[-1]), world.copy())
    rows = make_moves(chain, moves, np.full(len(moves), -np.inf)).reshape(-1, 3)
    return sparse.csr_array((rows[:, 2], rows[:, :2].T), shape=(len(world), len(moves)))


@jit()
def make_moves(chain: ScoredWorld, moves: Ints, thresholds: Floats) -> Ints:
    """Make each move whose gain in log score exceeds its threshold.

    Logistic thresholds give Barker's rule, and thresholds of zero climb. A move whose threshold is
    -inf is taken back, and returned as triples (variable, move, shift of state).
    """
    offsets, world, listed = chain.graph.offsets, chain.world, [0][:0]
    scratch = np.zeros((SCRATCH_ROWS, len(world)), np.int64)
    for move, threshold in enumerate(thresholds):
        if not move % 64 and interrupted():
            break
        first = moves[move, 0]
        state = (world[first] + moves[move, 1]) % (offsets[first + 1] - offsets[first])
        scratch[MOVED, 0], scratch[SHIFTS, 0] = first, state - world[first]
        length, gain, _ = propose(chain, scratch, ONE, moves[move, 2], NO_SEED, threshold)
        if not -np.inf < threshold < gain:
            take_back(chain, scratch, length, MOVED)
        for step in range(length if threshold == -np.inf < gain else 0):
            listed.append(scratch[MOVED, step])
            listed.append(move)
            listed.append(scratch[SHIFTS, step])
    return np.array(listed)


@jit(_nrt=False)
def propose(
    chain: ScoredWorld, scratch: Ints, given: int, limit: int, seed: int, least: float
) -> tuple[int, float, int]:
    """Make the `given` steps in `scratch`, and up to `limit` more. The caller may `take_back` all.

    Returns
    -------
    length
        How many variables moved.
    gain
        In log score; -inf if the move fails, or gains no more than `least`.
    work
        How many tables were looked at.
    """
    length, gain, work = _follow(chain, scratch, given, limit, seed, MOVED)
    if gain <= least or length == given:  # most moves need not try the way back
        return length, gain if gain > least else -np.inf, work
    for step in range(length):
        variable, shift = scratch[MOVED, step], -scratch[SHIFTS, step]
        scratch[UNDOING + MOVED, step], scratch[UNDOING + SHIFTS, step] = variable, shift
        scratch[OWED, variable] = shift
    undone, loss, looked = _follow(chain, scratch, given, limit, seed, UNDOING)
    take_back(chain, scratch, undone, UNDOING)
    for step in range(length):
        scratch[OWED, scratch[MOVED, step]] = 0
    return length, gain if undone == length and loss > -np.inf else -np.inf, work + looked


@in_place
def take_back(chain: ScoredWorld, scratch: Ints, length: int, row: int) -> None:
    for step in range(length):
        shift_state(chain, scratch[row + MOVED, step], -scratch[row + SHIFTS, step])


@in_place
def _follow(
    chain: ScoredWorld, scratch: Ints, given: int, limit: int, seed: int, row: int
) -> tuple[int, float, int]:
    """Make the given steps, then mend each broken table through a variable yet to move.

    The steps are listed from `row` on. In an undoing they must be the ones that are OWED.
    """
    (_, _, starts, around, _), values, _, world, entries, bar = chain
    moved, shifts = row + MOVED, row + SHIFTS
    pair, gain, broken = 2 * world[scratch[moved, 0]] + scratch[shifts, 0], 0.0, 0
    length, done, place, work = 0, 0, starts[scratch[moved, 0]], 0
    while length < given or (broken > 0 and length < given + limit):
        if length >= given:
            while place == starts[scratch[moved, done] + 1] or values[entries[around[place]]] > bar:
                place += 1
                if place > starts[scratch[moved, done] + 1]:
                    done += 1
                    place = starts[scratch[moved, done]]
            variable, shift = _mend(chain, around[place], pair, seed, scratch)
            if not shift or (row == UNDOING and shift != scratch[OWED, variable]):
                break
            scratch[moved, length], scratch[shifts, length] = variable, shift
        variable = scratch[moved, length]
        gained, broke = shift_and_score(chain, variable, scratch[shifts, length])
        scratch[MARKS, variable], length = 1, length + 1
        gain, broken = gain + gained, broken + broke
        work += starts[variable + 1] - starts[variable] + STEP_COST
    for step in range(length):
        scratch[MARKS, scratch[moved, step]] = 0
    return length, -np.inf if broken else gain, work


@in_place
def _mend(chain: ScoredWorld, table: int, pair: int, seed: int, scratch: Ints) -> tuple[int, int]:
    """A variable and a shift that mend a table; a shift of 0 if there is none."""
    (offsets, (starts, variables, strides, _), _, _, _), values, _, world, entries, bar = chain
    entry, is_greedy = entries[table], seed != NO_SEED and starts[table + 1] - starts[table] > 2
    mender, shift, best = 0, 0, -(2**62)
    for item in range(starts[table], starts[table + 1]):
        other = variables[item]
        for k in range(0 if scratch[MARKS, other] else offsets[other + 1] - offsets[other]):
            if values[entry + (k - world[other]) * strides[item]] <= bar:
                continue
            # Defined variables come after their arguments, so the last one mends it; if possible
            # by exchanging the same two states as the first, whose sum is `pair`.
            exchanges = int(k + world[other] == pair)
            merit = 2 * other + exchanges
            if is_greedy:
                lot = ((other + seed) * 0x2545F491 ^ seed) * 0x4F6CDD1D >> 20 & 0xFFFF
                merit = ((2 * _mended(chain, other, k - world[other]) + exchanges) << 16) + lot
            if merit > best:
                mender, shift, best = other, k - world[other], merit
    return mender, shift


@in_place
def _mended(chain: ScoredWorld, variable: int, shift: int) -> int:
    """How many fewer tables would be broken if the variable's state were shifted."""
    (_, _, starts, around, strides), values, _, _, entries, bar = chain
    mended = 0
    for place in range(starts[variable], starts[variable + 1]):
        entry = entries[around[place]]
        mended += int(values[entry] <= bar)
        mended -= int(values[entry + shift * strides[place]] <= bar)
    return mended
