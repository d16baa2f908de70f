"""Markov chain moves on a factor graph: Gibbs sweeps, and cluster moves that cross modes.

A chain is its `world` with the `entries` that it picks in each table, which every move keeps up.
`values` and `unary` are logs, and `beta` is the inverse temperature.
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
        around = tables.table_of_items()[items]
        return cls(starts_of(cardinalities), tables, starts, around, tables.strides[items])


@jit()
def entries_of(tables: Scopes, world: Ints) -> Ints:
    """(tables,) where the world falls in each."""
    starts, variables, strides, firsts = tables
    entries = firsts.copy()
    for table in range(len(entries)):
        for item in range(starts[table], starts[table + 1]):
            entries[table] += strides[item] * world[variables[item]]
    return entries


@jit()
def assign(graph: FactorGraph, world: Ints, entries: Ints, variable: int, state: int) -> None:
    shift, world[variable] = state - world[variable], state
    for place in range(graph.starts[variable], graph.starts[variable + 1] if shift else 0):
        entries[graph.around[place]] += shift * graph.strides[place]


@jit(error_model="numpy")
def gibbs_sweep(
    graph: FactorGraph,
    values: Floats,
    unary: Floats,
    beta: float,
    world: Ints,
    entries: Ints,
    rng: np.random.Generator,
    marginals: Floats,
    joints: Floats,
) -> None:
    """Draw each variable given the rest (Geman and Geman 1984).

    Unless they are empty, `marginals` and `joints` gain the conditional probabilities of the
    states and of the tables' entries, which vary less than counts would.
    """
    offsets, _, starts, around, strides = graph
    chances, tallies = np.empty(len(unary)), len(marginals) > 0
    for variable in range(len(world)):
        first, width = offsets[variable], offsets[variable + 1] - offsets[variable]
        places = range(starts[variable], starts[variable + 1])
        now = world[variable]
        uniform = rng.random()
        if width == 2:  # the commonest case, twice as fast without loops over states
            gain, shift = unary[first + 1 - now] - unary[first + now], 1 - 2 * now
            for place in places:
                entry = entries[around[place]]
                gain += values[entry + shift * strides[place]] - values[entry]
            chances[now] = 1.0 / (1.0 + np.exp(beta * gain))
            chances[1 - now] = 1.0 - chances[now]
            chosen = int(uniform >= chances[0])
        else:
            peak, total = -np.inf, 0.0
            for state in range(width):
                score = unary[first + state]
                for place in places:
                    score += values[entries[around[place]] + (state - now) * strides[place]]
                chances[state], peak = score, max(peak, score)
            for state in range(width):
                chances[state] = np.exp(beta * (chances[state] - peak))
                total += chances[state]
            for state in range(width):
                chances[state] /= total
            chosen = pick(chances, 0, width, uniform)
        for state in range(width if tallies else 0):
            marginals[first + state] += chances[state]
            for place in places:
                joints[entries[around[place]] + (state - now) * strides[place]] += chances[state]
        if chosen != now:
            world[variable] = chosen
            for place in places:
                entries[around[place]] += (chosen - now) * strides[place]


@jit(error_model="numpy")
def cluster_move(
    graph: FactorGraph,
    values: Floats,
    unary: Floats,
    beta: float,
    world: Ints,
    entries: Ints,
    rng: np.random.Generator,
) -> None:
    """Swendsen and Wang's move, for any tables (Edwards and Sokal 1988; Kandel and Domany 1991).

    States are paired at random, and to flip is to take the paired state. A table is the least value
    that flips can give it, plus an excess. In proportion to the excess it binds its variables, and
    otherwise it is dropped. The clusters are then independent, and each flips by its own odds.
    """
    offsets, (starts, variables, strides, _) = graph.offsets, graph.tables
    shifts = _pair_states(offsets, world, rng)
    gains = np.zeros(len(world))
    roots = np.arange(len(world))
    for variable in range(len(world)):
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
            assign(graph, world, entries, variable, world[variable] + shifts[variable])


@jit()
def _pair_states(offsets: Ints, world: Ints, rng: np.random.Generator) -> Ints:
    """(variables,) the step to each one's paired state. Equal cardinalities share a pairing."""
    widths = offsets[1:] - offsets[:-1]
    firsts, partners = np.full(widths.max() + 1, -1), [0][:0]
    shifts = np.empty(len(world), np.int64)
    for variable, width in enumerate(widths):
        if firsts[width] < 0:
            firsts[width] = first = len(partners)
            unpaired = [state for state in range(width)]  # noqa: C416 (numba)
            partners.extend(unpaired)
            while len(unpaired) > 1:
                one = unpaired.pop(int(rng.random() * len(unpaired)))
                other = unpaired.pop(int(rng.random() * len(unpaired)))
                partners[first + one], partners[first + other] = other, one
        shifts[variable] = partners[firsts[width] + world[variable]] - world[variable]
    return shifts


@jit(inline="always")
def _root(roots: Ints, variable: int) -> int:
    while roots[variable] != variable:
        roots[variable] = roots[roots[variable]]
        variable = roots[variable]
    return variable
