"""Markov chain moves on a factor graph: Gibbs sweeps, and cluster moves that cross modes.

Throughout, `beta` is the inverse temperature.
"""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.logic.inference.scopes import Scopes
from mlxgp_pymc.logic.inference.sum_product import pick
from mlxgp_pymc.ragged import grouped, starts_of

# A table with more variables that could flip always binds them, which saves trying each subset.
MOST_FLIPS_TRIED = 4
# For a loop that allocates nothing. Counting references to its arrays would take most of its time.
in_place = jit(_nrt=False, forceinline=True, error_model="numpy")


class FactorGraph(NamedTuple):
    """Tables, and the tables around each variable.

    Attributes
    ----------
    offsets : (variables + 1,)
    tables
    starts : (variables + 1,)
        Each variable's stretch of `around`, its tables, and of its `strides` in them.
    """

    offsets: Ints
    tables: Scopes
    starts: Ints
    around: Ints
    strides: Ints

    @classmethod
    def of(cls, cardinalities: Ints, tables: Scopes) -> "FactorGraph":
        starts, items = grouped(tables.variables, len(cardinalities))
        around = tables.table_of_items()[items].astype(np.uint32)
        strides = tables.strides[items].astype(np.int32)
        return cls(starts_of(cardinalities), tables, starts, around, strides)


class ScoredWorld(NamedTuple):
    """A world, and the log terms that it is drawn from.

    Attributes
    ----------
    graph
    values, unary : (table entries,), (total states,)
    world : (variables,)
    entries : (tables,)
        Where the world falls in each table, which every move keeps up.
    bar
        A table counts as broken if its value is no higher.
    """

    graph: FactorGraph
    values: Floats
    unary: Floats
    world: Ints
    entries: Ints
    bar: float

    @classmethod
    def at(cls, graph: FactorGraph, values: Floats, unary: Floats, world: Ints) -> "ScoredWorld":
        """A chain that moves `world` in place."""
        return cls(graph, values, unary, world, graph.tables.entries_of(world), -np.inf)


@in_place
def shift_state(chain: ScoredWorld, variable: int, shift: int) -> None:
    graph, _, _, world, entries, _ = chain
    world[variable] += shift
    for place in range(graph.starts[variable], graph.starts[variable + 1]):
        entries[graph.around[place]] += shift * graph.strides[place]


@in_place
def shift_and_score(chain: ScoredWorld, variable: int, shift: int) -> tuple[float, int]:
    """Returns the gain in the tables' finite terms and the unary, and in the broken tables."""
    graph, values, unary, world, entries, bar = chain
    state = graph.offsets[variable] + world[variable]
    gain, broken = unary[state + shift] - unary[state], 0
    world[variable] += shift
    for place in range(graph.starts[variable], graph.starts[variable + 1]):
        table = graph.around[place]
        entry, step = entries[table], shift * graph.strides[place]
        entries[table], before, after = entry + step, values[entry], values[entry + step]
        gain += (after if after > -np.inf else 0.0) - (before if before > -np.inf else 0.0)
        broken += int(after <= bar) - int(before <= bar)
        broken += (int(after == -np.inf) - int(before == -np.inf)) << 32  # outweighs all others
    return gain, broken


@in_place
def gain_of(chain: ScoredWorld, variable: int, shift: int) -> float:
    """What shifting one variable of a feasible world would add to the log score."""
    graph, values, unary, world, entries, _ = chain
    state = graph.offsets[variable] + world[variable]
    gain = unary[state + shift] - unary[state]
    for place in range(graph.starts[variable], graph.starts[variable + 1]):
        entry = entries[graph.around[place]]
        gain += values[entry + shift * graph.strides[place]] - values[entry]
        if gain == -np.inf:
            break
    return gain


@in_place
def gibbs_update(
    chain: ScoredWorld, variable: int, beta: float, uniform: float, chances: Floats
) -> None:
    """Draw a variable given the rest (Geman and Geman 1984), and leave its `chances` by state."""
    offsets, now = chain.graph.offsets, chain.world[variable]
    width, peak, total = offsets[variable + 1] - offsets[variable], 0.0, 0.0
    for state in range(width):
        chances[state] = gain_of(chain, variable, state - now) if state != now else 0.0
        peak = max(peak, chances[state])
    for state in range(width):
        chances[state] = np.exp(beta * (chances[state] - peak)) if chances[state] < peak else 1.0
        total += chances[state]
    for state in range(width):
        chances[state] /= total
    chosen = pick(chances, 0, width, uniform)
    if chosen != now:
        shift_state(chain, variable, chosen - now)


@jit()
def gibbs_sweep(chain: ScoredWorld, beta: float, uniforms: Floats) -> None:
    """Draw each variable in turn."""
    chances = np.empty(len(chain.unary))
    for variable, uniform in enumerate(uniforms):
        gibbs_update(chain, variable, beta, uniform, chances)


@jit(error_model="numpy")
def cluster_move(chain: ScoredWorld, beta: float, rng: np.random.Generator) -> None:
    """Swendsen and Wang's move, for any tables (Edwards and Sokal 1988; Kandel and Domany 1991).

    States are paired by a random reflection, and to flip is to take the paired state. A table is
    the least value that flips can give it, plus an excess. In proportion to the excess it binds its
    variables, and otherwise it is dropped. Each cluster then flips by its own odds.
    """
    (offsets, (starts, variables, strides, _), _, _, _), values, unary, world, entries, _ = chain
    shifts, gains, roots = np.empty_like(world), np.empty(len(world)), np.arange(len(world))
    mirror = int(rng.random() * 2**30)
    for variable in range(len(world)):
        width, now = offsets[variable + 1] - offsets[variable], world[variable]
        shifts[variable] = 1 - 2 * now if width == 2 else (mirror - now) % width - now
        state = offsets[variable] + world[variable]
        gains[variable] = beta * (unary[state + shifts[variable]] - unary[state])
    steps = np.empty(MOST_FLIPS_TRIED, np.int64)
    for table in range(len(entries)):
        entry, count, across, one = entries[table], 0, 0, 0
        for item in range(starts[table], starts[table + 1]):
            shift = shifts[variables[item]] * strides[item]
            if shift:
                steps[count % MOST_FLIPS_TRIED], one = shift, variables[item]
                count, across = count + 1, across + shift
        now, flipped, least = values[entry], values[entry + across], -np.inf
        if count == 2:
            least = min(now, flipped, values[entry + steps[0]], values[entry + steps[1]])
        elif 2 < count <= MOST_FLIPS_TRIED:
            least = now
            for subset in range(1, 2**count):
                other = entry
                for place in range(count):
                    other += steps[place] * (subset >> place & 1)
                least = min(least, values[other])
        if not count or least == now:
            continue
        dropped = np.exp(beta * (least - now)) if least > -np.inf else 0.0
        if dropped and rng.random() < dropped:
            continue
        if flipped == -np.inf:
            gains[one] = -np.inf
        elif flipped != now:
            gains[one] += beta * (flipped - now)
            if least > -np.inf:
                gains[one] += np.log(
                    np.expm1(beta * (least - flipped)) / np.expm1(beta * (least - now))
                )
        for item in range(starts[table], starts[table + 1]):
            if shifts[variables[item]]:
                roots[_root(roots, variables[item])] = _root(roots, one)
    for variable in range(len(world)):
        if roots[variable] != variable:
            gains[_root(roots, variable)] += gains[variable]
    for variable in range(len(world)):
        if roots[variable] == variable:
            gains[variable] = 1.0 if rng.random() * (1.0 + np.exp(-gains[variable])) < 1.0 else 0.0
    for variable in range(len(world)):
        if gains[_root(roots, variable)]:
            shift_state(chain, variable, shifts[variable])


@in_place
def _root(roots: Ints, variable: int) -> int:
    while roots[variable] != variable:
        roots[variable] = roots[roots[variable]]
        variable = roots[variable]
    return variable
