"""Propagating moves: change one variable, and let those that hard rules tie to it follow.

A move counts only if changing the first variable back undoes it. It is then an involution, which
makes it a symmetric proposal for a sampler (Tierney 1998) and a valid term of a pseudo-likelihood.
Equalities, exclusions (Kempe chains) and defined variables all follow in this way.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.logic.inference.interrupts import interrupted
from mlxgp_pymc.logic.inference.ragged import grouped, ranges, starts_of
from mlxgp_pymc.logic.inference.scopes import Scopes

SURE_LENGTH = 32


class PropagatingMoves(NamedTuple):
    """A factor graph with the tables around each variable.

    Attributes
    ----------
    offsets : (variables + 1,)
    tables
    starts, around
        Each variable's stretch of `around`, which lists its tables.
    """

    offsets: Ints
    tables: Scopes
    starts: Ints
    around: Ints

    @classmethod
    def of(cls, cardinalities: Ints, tables: Scopes) -> "PropagatingMoves":
        starts, items = grouped(tables.variables, len(cardinalities))
        return cls(starts_of(cardinalities), tables, starts, tables.table_of_items()[items])

    def moves(self, variables: Ints, turns: Ints, rng: np.random.Generator) -> Ints:
        """(moves, 3) rows of a variable, how many states it turns on by, and most that may move.

        The limits have a heavy tail: a tied set of any size gets a few tries, at a small mean cost.
        """
        limits = np.minimum(SURE_LENGTH / (1 - rng.random(len(variables))), len(self.offsets))
        return np.column_stack([variables, turns, limits.astype(np.int64)])

    def all_moves(self, variables: Ints, rng: np.random.Generator) -> Ints:
        """A move to each other state of each of `variables`."""
        others = np.diff(self.offsets)[variables] - 1
        turns = ranges(np.ones_like(others), others)
        return self.moves(np.repeat(variables, others), turns, rng)

    def make(
        self, moves: Ints, thresholds: Floats, values: Floats, unary: Floats, world: Ints
    ) -> None:
        """Make in `world` each move whose gain in log score exceeds its threshold.

        Logistic thresholds give Barker's rule, and thresholds of zero climb.
        """
        _try(self, moves, thresholds, values, unary, world)

    def changes(self, moves: Ints, values: Floats, world: Ints) -> sparse.csr_array:
        """(variables, moves) how each move alone would shift the states of `world`."""
        never, unary = np.full(len(moves), np.inf), np.zeros(self.offsets[-1])
        rows = _try(self, moves, never, values, unary, world.copy()).reshape(-1, 3)
        return sparse.csr_array((rows[:, 2], rows[:, :2].T), shape=(len(world), len(moves)))


@jit()
def _try(
    graph: PropagatingMoves,
    moves: Ints,
    thresholds: Floats,
    values: Floats,
    unary: Floats,
    world: Ints,
) -> Ints:
    """Returns the triples (variable, move, shift of state) of moves with an infinite threshold."""
    count = len(world)
    moved, before, after = np.empty((3, count), np.int64)
    back, back_from, marks = np.zeros((3, count), np.int64)
    scored = np.full(len(graph.tables.firsts), -1)
    listed = [0][:0]
    for move in range(len(moves)):
        if interrupted():
            break
        first, turn, limit = moves[move, 0], moves[move, 1], moves[move, 2]
        state = (world[first] + turn) % (graph.offsets[first + 1] - graph.offsets[first])
        length, valid = _follow(graph, values, world, first, state, limit, moved, before, marks)
        for i in range(length):
            after[i] = world[moved[i]]
        if valid and length > 1:
            undone, valid = _follow(
                graph, values, world, first, before[0], limit, back, back_from, marks
            )
            valid = valid and undone == length
            for i in range(length):
                valid = valid and world[moved[i]] == before[i]
            for i in range(undone):
                world[back[i]] = back_from[i]

        gain = 0.0
        for side in range(2 if valid and thresholds[move] < np.inf else 0):
            sign, states = (-1.0, before) if side == 0 else (1.0, after)
            for i in range(length):
                world[moved[i]] = states[i]
                gain += sign * unary[graph.offsets[moved[i]] + states[i]]
            for i in range(length):
                for place in range(graph.starts[moved[i]], graph.starts[moved[i] + 1]):
                    if scored[graph.around[place]] != 2 * move + side:
                        scored[graph.around[place]] = 2 * move + side
                        entry: int = _entry(graph.tables, graph.around[place], world)
                        gain += sign * values[entry]
        for i in range(0 if valid and gain > thresholds[move] else length):
            world[moved[i]] = before[i]
            if valid and thresholds[move] == np.inf:
                listed.append(moved[i])
                listed.append(move)
                listed.append(after[i] - before[i])
    return np.array(listed)


@jit()
def _follow(
    graph: PropagatingMoves,
    values: Floats,
    world: Ints,
    first: int,
    state: int,
    limit: int,
    moved: Ints,
    before: Ints,
    marks: Ints,
) -> tuple[int, bool]:
    """Set `first` to `state`, then mend each broken table through a variable yet to move.

    Returns how many variables moved, which are in `moved`, and whether the world is now feasible.
    """
    tables, pair = graph.tables, world[first] + state
    moved[0], before[0], marks[first], world[first] = first, world[first], 1, state
    length, done, feasible = 1, 0, True
    while done < length and feasible:
        for place in range(graph.starts[moved[done]], graph.starts[moved[done] + 1]):
            table = graph.around[place]
            entry = _entry(tables, table, world)
            if values[entry] > -np.inf:
                continue
            # The last variable that can mend it does, since defined variables come after their
            # arguments; and if possible by exchanging the same two states as the first.
            mender, mending = -1, -1
            for item in range(tables.starts[table], tables.starts[table + 1]):
                other = tables.variables[item]
                for k in range(graph.offsets[other + 1] - graph.offsets[other]):
                    mends = values[entry + (k - world[other]) * tables.strides[item]] > -np.inf
                    better = other > mender or (other == mender and k + world[other] == pair)
                    if mends and better and not marks[other]:
                        mender, mending = other, k
            if mender < 0 or length == limit:
                feasible = False
                break
            moved[length], before[length], marks[mender] = mender, world[mender], 1
            world[mender] = mending
            length += 1
        done += 1
    for i in range(length):
        marks[moved[i]] = 0
    return length, feasible


@jit(inline="always")
def _entry(tables: Scopes, table: int, world: Ints) -> int:
    entry = tables.firsts[table]
    for item in range(tables.starts[table], tables.starts[table + 1]):
        entry += tables.strides[item] * world[tables.variables[item]]
    return entry
