"""Moves that change many variables at once, where hard rules tie more than a block can hold."""

from typing import NamedTuple

import numpy as np
from numba import njit

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.inference.blocks import linked_sets
from mlxgp_pymc.logic.inference.ragged import grouped, items_of, starts_of
from mlxgp_pymc.logic.inference.scopes import Scopes


class Jumps(NamedTuple):
    """Each jump exchanges two states of each of its variables, so it is its own reverse.

    Attributes
    ----------
    starts : (jumps + 1,)
    swaps : (total variables, 3)
        Rows of a variable and its two states.
    table_starts, tables
        The tables that each jump touches.
    """

    starts: Ints
    swaps: Ints
    table_starts: Ints
    tables: Ints


def jumps_between(worlds: Ints, tables: Scopes, hard: Bools) -> Jumps:
    """The smallest changes that lead from each feasible world towards the next.

    Where two feasible worlds differ, each part that hard tables connect can be exchanged alone.
    """
    count = worlds.shape[1]
    ties = tables.take(np.flatnonzero(hard))
    found: dict[bytes, Ints] = {}
    for one, other in zip(worlds, np.roll(worlds, 1, axis=0), strict=True):
        differs = one != other
        parts = linked_sets(count, ties.only(differs[ties.variables]))[differs]
        swaps = np.column_stack([np.arange(count), np.sort([one, other], axis=0).T])[differs]
        starts, order = grouped(parts, count)
        for part in np.flatnonzero(np.diff(starts) > 1):
            swap = swaps[order[starts[part] : starts[part + 1]]]
            found[swap.tobytes()] = swap
    item_starts, items = grouped(tables.variables, count)
    owners = tables.table_of_items()[items]
    touched = [np.unique(owners[items_of(item_starts, swap[:, 0])]) for swap in found.values()]
    return Jumps(
        starts_of(np.array([len(swap) for swap in found.values()], dtype=np.int64)),
        np.concatenate([np.zeros((0, 3), dtype=np.int64), *found.values()]),
        starts_of(np.array([len(row) for row in touched], dtype=np.int64)),
        np.concatenate([np.zeros(0, dtype=np.int64), *touched]),
    )


@njit(cache=True)
def try_jumps(
    jumps: Jumps,
    order: Ints,
    thresholds: Floats,
    tables: Scopes,
    values: Floats,
    offsets: Ints,
    unary: Floats,
    world: Ints,
) -> None:
    """Make each jump in `order` whose gain in log score exceeds its threshold.

    Logistic thresholds give Barker's rule, and thresholds of zero climb.
    """
    for jump in order:
        swaps = jumps.swaps[jumps.starts[jump] : jumps.starts[jump + 1]]
        gain = 0.0
        for sign in (-1.0, 1.0):
            for row in range(len(swaps)):
                gain += sign * unary[offsets[swaps[row, 0]] + world[swaps[row, 0]]]
            for table in jumps.tables[jumps.table_starts[jump] : jumps.table_starts[jump + 1]]:
                entry = tables.firsts[table]
                for item in range(tables.starts[table], tables.starts[table + 1]):
                    entry += tables.strides[item] * world[tables.variables[item]]
                gain += sign * values[entry]
            if sign < 0 or not gain > thresholds[jump]:
                for row in range(len(swaps)):
                    variable, one, other = swaps[row, 0], swaps[row, 1], swaps[row, 2]
                    if world[variable] == one or world[variable] == other:
                        world[variable] = one + other - world[variable]
