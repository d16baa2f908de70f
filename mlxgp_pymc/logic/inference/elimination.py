"""Elimination orders by greedy minimum fill (Kjaerulff 1990), which stop at a cost limit."""

from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.compiled import interrupted, jit
from mlxgp_pymc.logic.inference.scopes import Scopes

HUB_DEGREE = 64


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
    most_neighbours = min(most_neighbours, int(largest).bit_length())
    levels = np.zeros(len(cardinalities), dtype=np.int64) if levels is None else levels
    graph = cardinalities, factors.starts, factors.variables
    return Elimination(*_minimum_fill(*graph, largest, most_neighbours, levels))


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


@jit()
def _minimum_fill(
    cardinalities: Ints,
    starts: Ints,
    variables: Ints,
    largest: int,
    most_neighbours: int,
    levels: Ints,
) -> tuple[Ints, Ints, Ints]:
    count = len(cardinalities)
    # The graph: a set of edges for look-up, and a linked list of neighbours for each variable.
    edges = {-1}
    heads, targets, following = np.full(count, -1), [0], [0]
    degrees, gone = np.zeros(count, np.int64), np.zeros(count, np.int64)
    near = np.zeros(most_neighbours, np.int64)
    queue, scores = [(0, 0, 0)][:0], np.full(count, -1)

    def link(one: int, other: int) -> None:
        edge = min(one, other) * count + max(one, other)
        if edge not in edges:
            edges.add(edge)
            for source, target in ((one, other), (other, one)):
                targets.append(target)
                following.append(heads[source])
                heads[source] = len(targets) - 1
                degrees[source] += 1

    def list_neighbours(variable: int) -> None:
        """Fill `near`, and drop eliminated variables from the list so as to pass each once."""
        arc, found = heads[variable], 0
        heads[variable] = -1
        while arc >= 0:
            after = following[arc]
            if not gone[targets[arc]]:
                near[found] = targets[arc]
                found += 1
                following[arc], heads[variable] = heads[variable], arc
            arc = after

    def enqueue(variable: int) -> None:
        scores[variable] = -1
        if degrees[variable] <= most_neighbours:
            list_neighbours(variable)
            size, fill = cardinalities[variable], 0
            for i in range(degrees[variable]):
                size = min(size * cardinalities[near[i]], largest + 1)
            if size <= largest:
                for i in range(degrees[variable]):
                    for j in range(i):
                        fill += min(near[i], near[j]) * count + max(near[i], near[j]) not in edges
                rank = fill + levels[variable] * most_neighbours**2 if fill else 0
                scores[variable] = rank * (largest + 1) + size
                heappush(queue, (scores[variable], variable, fill))

    for factor in range(len(starts) - 1):
        if interrupted():
            return starts, starts, starts
        for i in range(starts[factor], starts[factor + 1]):
            for j in range(starts[factor], i):
                link(variables[i], variables[j])
    for variable in range(count):
        if interrupted():
            return starts, starts, starts
        enqueue(variable)

    clique_starts, members, fills = [0], [0][:0], [0][:0]
    while len(queue) and not interrupted():
        score, variable, fill = heappop(queue)
        if gone[variable] or score != scores[variable]:
            continue
        gone[variable] = 1
        list_neighbours(variable)
        members.append(variable)
        first = len(members)
        for i in range(degrees[variable]):
            members.append(near[i])
            degrees[near[i]] -= 1
            for j in range(i if fill else 0):
                link(near[i], near[j])
        for i in range(first, len(members)):
            enqueue(members[i])
        clique_starts.append(len(members))
        fills.append(fill)
    return np.array(clique_starts), np.array(members), np.array(fills)
