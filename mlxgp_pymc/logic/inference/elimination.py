"""Elimination orders by greedy minimum fill (Kjaerulff 1990), which stop at a cost limit."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.compiled import interrupted, jit
from mlxgp_pymc.logic.inference.scopes import Scopes
from mlxgp_pymc.ragged import reduce_rows, rows_of, starts_of

HUB_DEGREE = 64
_NEVER = 2**63 - 1


class Elimination(NamedTuple):
    """The variables that can be summed out, in order.

    Attributes
    ----------
    starts, variables
        One clique for each step: the variable summed out, then its neighbours at that time.
    fills : (steps,)
        How many pairs of those neighbours the step linked for the first time.
    """

    starts: Ints
    variables: Ints
    fills: Ints


def eliminate(
    cardinalities: Ints,
    factors: Scopes,
    largest: int,
    most_neighbours: int = HUB_DEGREE,
    levels: Ints | None = None,
) -> Elimination:
    """Greedy minimum-fill elimination of the variables of `factors`.

    A variable is left in place while its clique would exceed `largest` entries or it has more than
    `most_neighbours`. Such a variable costs nothing to look at, so hubs and dense graphs take
    time linear in their edges. With `levels`, steps that add links go level by level.
    """
    count, room = len(cardinalities), 2 * len(cardinalities) + 64
    if cardinalities.max(initial=1) ** 2 <= largest and (steps := _along_chains(count, factors)):
        return steps
    most_neighbours = min(most_neighbours, int(largest).bit_length())
    levels = np.zeros(count, dtype=np.int64) if levels is None else levels
    problem = cardinalities, factors, largest, most_neighbours, levels
    while True:
        room *= 4  # for edges
        edges = np.zeros(1 << (3 * room // 2).bit_length(), np.int64)
        arcs, members = np.empty((2 * room, 2), np.int32), np.empty(count + room, np.int64)
        graph = _PrimalGraph(edges, arcs, np.full(count + 1, -1), np.zeros(count, np.int64))
        steps = Elimination(np.zeros(count + 1, np.int64), members, np.zeros(count, np.int64))
        done = _minimum_fill(*problem, graph, np.full((2 * count + 2, 3), _NEVER), steps)
        if done >= 0:
            starts = steps.starts[: done + 1]
            return Elimination(starts, members[: starts[-1]], steps.fills[:done])


def _along_chains(count: int, factors: Scopes) -> Elimination | None:
    """The variables in their own order, if each is linked at most to those on either side."""
    first = reduce_rows(np.minimum, factors.variables, factors.starts, 0)
    last = reduce_rows(np.maximum, factors.variables, factors.starts, 0)
    if (last - first > 1).any():
        return None
    sizes = np.ones(count, np.int64)
    sizes[first[last > first]] = 2
    starts = starts_of(sizes)
    steps = rows_of(starts)
    return Elimination(starts, steps + np.arange(starts[-1]) - starts[steps], 0 * sizes)


def sweep_levels(count: int, factors: Scopes) -> Ints:
    """(variables,) how many links from one end of its component each variable lies, hubs aside.

    Minimum fill alone eats into a long strip everywhere at once, and each hole then has two
    fronts. A sweep from one end has one, which halves the width.
    """
    links = factors.adjacency(count)
    ordinary = sparse.diags_array(1.0 * (np.diff(links.indptr) <= HUB_DEGREE))
    links = ordinary @ links @ ordinary
    components, levels = connected_components(links, directed=False)[1], np.zeros(count)
    for _ in range(2):  # the first round finds an end, as the point farthest from anywhere
        order = np.lexsort((-levels, components))
        ends = order[np.unique(components[order], return_index=True)[1]]
        levels = dijkstra(links, indices=ends, unweighted=True, min_only=True)
    return levels.astype(np.int64)


class _PrimalGraph(NamedTuple):
    """A graph that gains edges. numba's own sets, lists and heaps take seconds to compile.

    Attributes
    ----------
    edges
        A hash table.
    arcs : (room, 2)
        Linked lists of neighbours: a variable, and the next arc.
    heads : (variables + 1,)
        Each variable's first arc, and then the last arc in use.
    degrees : (variables,)
        -1 once a variable is summed out.
    """

    edges: Ints
    arcs: Ints
    heads: Ints
    degrees: Ints


@jit(_nrt=False)
def _minimum_fill(
    cardinalities: Ints,
    factors: Scopes,
    largest: int,
    most_neighbours: int,
    levels: Ints,
    graph: _PrimalGraph,
    queue: Ints,
    steps: Elimination,
) -> int:
    """Fill in `steps` and count them; -1 if the graph runs out of room.

    `queue` is a tournament tree of (score, variable, fill), with the best at 1.
    """
    (edges, _, _, degrees), (starts, members, fills) = graph, steps
    count, done = len(cardinalities), 0
    for factor in range(len(factors.firsts)):
        if not factor % 1024 and interrupted():
            return 0
        if not _link(graph, factors.variables, factors.starts[factor], factors.starts[factor + 1]):
            return -1
    while not interrupted():
        # Score all variables at first, and then those of the last clique.
        free = starts[done]
        for item in range(starts[done - 1], free) if done else range(count):
            variable, score, fill = members[item] if done else item, _NEVER, 0
            if 0 <= degrees[variable] <= most_neighbours:
                size, last = (
                    cardinalities[variable],
                    _list_neighbours(graph, variable, members, free),
                )
                for i in range(free, last):
                    size = min(size * cardinalities[members[i]], largest + 1)
                if size <= largest:
                    for i in range(free, last):
                        for j in range(free, i):
                            fill += not edges[_slot(edges, members[i], members[j])]
                    rank = fill + levels[variable] * most_neighbours**2 if fill else 0
                    score = rank * (largest + 1) + size
            node = count + variable
            queue[node, 0], queue[node, 1], queue[node, 2] = score, variable, fill
            while node > 1:
                if (queue[node ^ 1, 0], queue[node ^ 1, 1]) < (score, variable):
                    score, variable = queue[node ^ 1, 0], queue[node ^ 1, 1]
                node //= 2
                queue[node, 0], queue[node, 1] = score, variable
        if queue[1, 0] == _NEVER:
            break
        members[free] = variable = queue[1, 1]
        starts[done + 1] = last = _list_neighbours(graph, variable, members, free + 1)
        fills[done], degrees[variable] = queue[count + variable, 2], -1
        for i in range(free + 1, last):
            degrees[members[i]] -= 1
        if fills[done] and not _link(graph, members, free + 1, last):
            return -1
        done += 1
    return done


@jit(_nrt=False)
def _link(graph: _PrimalGraph, variables: Ints, first: int, last: int) -> bool:
    """Join every two of a stretch of `variables`, if there is room."""
    edges, arcs, heads, degrees = graph
    if heads[-1] + (last - first) ** 2 >= len(arcs):
        return False
    for i in range(first, last):
        for j in range(first, i):
            one, other = variables[i], variables[j]
            slot = _slot(edges, one, other)
            if not edges[slot]:
                edges[slot] = min(one, other) << 32 | max(one, other) + 1
                for source in (one, other):
                    heads[-1] += 1
                    arcs[heads[-1], 0], arcs[heads[-1], 1] = one + other - source, heads[source]
                    heads[source] = heads[-1]
                    degrees[source] += 1
    return True


@jit(_nrt=False)
def _slot(edges: Ints, one: int, other: int) -> int:
    """Where an edge is, or would go."""
    key = min(one, other) << 32 | max(one, other) + 1
    slot = key * 0x2545F4914F6CDD1D >> 32
    while edges[slot & len(edges) - 1] and edges[slot & len(edges) - 1] != key:
        slot += 1
    return slot & len(edges) - 1


@jit(_nrt=False)
def _list_neighbours(graph: _PrimalGraph, variable: int, listed: Ints, place: int) -> int:
    """List them from `place` on, and return the end. Those summed out are dropped for good."""
    _, arcs, heads, degrees = graph
    arc, heads[variable] = heads[variable], -1
    while arc >= 0:
        neighbour, after = arcs[arc, 0], arcs[arc, 1]
        if degrees[neighbour] >= 0:
            listed[place], place = neighbour, place + 1
            arcs[arc, 1], heads[variable] = heads[variable], arc
        arc = after
    return place
