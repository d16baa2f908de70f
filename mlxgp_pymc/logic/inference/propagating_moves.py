"""Propagating moves: change one variable, and let those that hard rules tie to it follow.

A move counts only if changing the first variable back undoes it. It is then an involution, which
makes it a symmetric proposal for a sampler (Tierney 1998) and a valid term of a pseudo-likelihood.
Equalities, exclusions (Kempe chains) and defined variables all follow in this way.

A move with a seed other than 0 chooses who follows greedily, with ties broken by the seed. If the
seed is odd the move is undone from one of the variables that moved, picked at random, so that a
member can pass straight from one class to another.
"""

import numpy as np
from scipy import sparse

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import interrupted, jit
from mlxgp_pymc.logic.inference.factor_graph import FactorGraph, assign, entries_of
from mlxgp_pymc.ragged import ranges

SURE_LENGTH = 32


def moves_of(variables: Ints, turns: Ints, uniforms: Floats) -> Ints:
    """(moves, 4) a variable, how many states it turns on by, the most that may move, and a seed.

    The limits have a heavy tail: a tied set of any size gets a few tries, at a small mean cost.
    """
    limits = (SURE_LENGTH / (1 - uniforms)).astype(np.int64)
    return np.column_stack([variables, turns, limits, np.zeros_like(limits)])


def all_moves(graph: FactorGraph, variables: Ints, rng: np.random.Generator) -> Ints:
    """A move to each other state of each of `variables`."""
    others = np.diff(graph.offsets)[variables] - 1
    turns = ranges(np.ones_like(others), others)
    return moves_of(np.repeat(variables, others), turns, rng.random(len(turns)))


def changes(graph: FactorGraph, moves: Ints, values: Floats, world: Ints) -> sparse.csr_array:
    """(variables, moves) how each move alone would shift the states of `world`."""
    never, unary = np.full(len(moves), np.inf), np.zeros(graph.offsets[-1])
    entries = entries_of(graph.tables, world)
    listed, _, _ = make_moves(graph, values, unary, world.copy(), entries, moves, never, values)
    rows = listed.reshape(-1, 3)
    return sparse.csr_array((rows[:, 2], rows[:, :2].T), shape=(len(world), len(moves)))


@jit()
def make_moves(
    graph: FactorGraph,
    values: Floats,
    unary: Floats,
    world: Ints,
    entries: Ints,
    moves: Ints,
    thresholds: Floats,
    guide: Floats,
) -> tuple[Ints, Floats, int]:
    """Make each move whose gain in log score exceeds its threshold.

    Logistic thresholds give Barker's rule, and thresholds of zero climb. Variables follow
    where the `guide` is -inf: it is the `values`, or those with more entries ruled out.

    Returns
    -------
    listed
        The triples (variable, move, shift of state) of moves with an infinite threshold.
    expected : (moves,)
        The mean state of the first variable after each move, under Barker's rule.
    work
        How many tables were looked at.
    """
    offsets, _, starts, around, strides = graph
    widths = offsets[1:] - offsets[:-1]
    scratch = np.zeros((6, len(world)), np.int64)
    moved, before, after = scratch[0], scratch[1], scratch[2]
    back, back_from, marks = scratch[3], scratch[4], scratch[5]
    scored, listed, work = np.full(len(entries), -1), [0][:0], 0
    expected = np.zeros(len(moves))
    for move in range(len(moves)):
        if not move % 64 and interrupted():
            break
        first, turn, limit, seed = moves[move, 0], moves[move, 1], moves[move, 2], moves[move, 3]
        state = (world[first] + turn) % widths[first]
        if thresholds[move] < np.inf:  # most moves need nothing to follow, and take one look
            shift, is_alone, is_sound = state - world[first], True, True
            gain = unary[offsets[first] + state] - unary[offsets[first] + world[first]]
            for place in range(starts[first], starts[first + 1]):
                entry, step = entries[around[place]], shift * strides[place]
                gain += values[entry + step] - values[entry]
                is_alone &= guide[entry + step] > -np.inf
                is_sound &= guide[entry] > -np.inf
            if is_alone:
                gain = gain if is_sound else -np.inf  # or the way back would not be alone
                expected[move] = world[first] + shift / (1.0 + np.exp(-gain))
                assign(
                    graph, world, entries, first, world[first] + shift * (gain > thresholds[move])
                )
                work += (starts[first + 1] - starts[first]) // 3
                continue
        length, valid = _follow(
            graph, guide, world, entries, first, state, limit, seed, moved, before, marks
        )
        for i in range(length):
            after[i] = world[moved[i]]
            work += starts[moved[i] + 1] - starts[moved[i]]
        if valid and length > 1:
            at = (seed % 2**24 >> 1) % length if seed & 1 else 0
            last, state = moved[at], before[at]
            undone, valid = _follow(
                graph, guide, world, entries, last, state, length, seed, back, back_from, marks
            )
            valid = valid and undone == length and widths[last] == widths[first]
            for i in range(length):
                valid = valid and world[moved[i]] == before[i]
            for i in range(0 if valid else undone):
                assign(graph, world, entries, back[i], back_from[i])

        gain = 0.0
        for side in range(2 if valid and thresholds[move] < np.inf else 0):
            sign = 1.0 if side else -1.0
            for i in range(length):
                assign(graph, world, entries, moved[i], after[i] if side else before[i])
                gain += sign * unary[offsets[moved[i]] + world[moved[i]]]
            for i in range(length):
                for place in range(starts[moved[i]], starts[moved[i] + 1]):
                    if scored[around[place]] != 2 * move + side:
                        scored[around[place]] = 2 * move + side
                        gain += sign * float(values[entries[around[place]]])
        expected[move] = before[0] + valid * (after[0] - before[0]) / (1.0 + np.exp(-gain))
        for i in range(0 if valid and gain > thresholds[move] else length):
            assign(graph, world, entries, moved[i], before[i])
            if valid and thresholds[move] == np.inf:
                listed.append(moved[i])
                listed.append(move)
                listed.append(after[i] - before[i])
    return np.array(listed), expected, work


@jit(inline="always")
def _follow(
    graph: FactorGraph,
    values: Floats,
    world: Ints,
    entries: Ints,
    first: int,
    state: int,
    limit: int,
    seed: int,
    moved: Ints,
    before: Ints,
    marks: Ints,
) -> tuple[int, bool]:
    """Set `first` to `state`, then mend each broken table through a variable yet to move.

    Returns how many variables moved, which are in `moved`, and whether the world is now feasible.
    """
    tables, pair, salt = graph.tables, world[first] + state, seed >> 24
    moved[0], before[0], marks[first] = first, world[first], 1
    assign(graph, world, entries, first, state)
    length, done, feasible = 1, 0, True
    while done < length and feasible:
        for place in range(graph.starts[moved[done]], graph.starts[moved[done] + 1]):
            table = graph.around[place]
            entry = entries[table]
            if values[entry] > -np.inf:
                continue
            mender, mending, best = -1, -1, -(2**62)
            for item in range(tables.starts[table], tables.starts[table + 1]):
                other = tables.variables[item]
                width = 0 if marks[other] else graph.offsets[other + 1] - graph.offsets[other]
                for k in range(width):
                    shift = k - world[other]
                    if values[entry + shift * tables.strides[item]] == -np.inf:
                        continue
                    # Defined variables come after their arguments, so the last one mends it; if
                    # possible by exchanging the same two states as the first.
                    exchanges = int(k + world[other] == pair)
                    merit = 2 * other + exchanges
                    if seed:
                        mended = _tables_mended(graph, values, entries, other, shift)
                        lot = ((other + salt) * 0x2545F491 ^ salt) * 0x4F6CDD1D >> 20 & 0xFFFF
                        merit = ((2 * mended + exchanges) << 16) + lot
                    if merit > best:
                        mender, mending, best = other, k, merit
            if mender < 0 or length == limit:
                feasible = False
                break
            moved[length], before[length], marks[mender] = mender, world[mender], 1
            assign(graph, world, entries, mender, mending)
            length += 1
        done += 1
    for i in range(length):
        marks[moved[i]] = 0
    return length, feasible


@jit(inline="always")
def _tables_mended(
    graph: FactorGraph, values: Floats, entries: Ints, variable: int, shift: int
) -> int:
    """How many fewer tables would be broken if the variable's state were shifted."""
    mended = 0
    for place in range(graph.starts[variable], graph.starts[variable + 1]):
        entry = entries[graph.around[place]]
        mended += int(values[entry] == -np.inf)
        mended -= int(values[entry + shift * graph.strides[place]] == -np.inf)
    return mended
