"""Moves along the differences between earlier worlds (ter Braak 2006; Houdayer 2001).

Where two worlds differ, the variables that interact strongly form clusters. A move exchanges the
two settings of one cluster, so a barrier that the chains have been on both sides of is crossed in
one step. It is made as a propagating move, from a list that is fixed for the time being.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.inference.factor_graph import FactorGraph, in_place
from mlxgp_pymc.logic.inference.propagating_moves import MOVED, SHIFTS
from mlxgp_pymc.ragged import grouped, runs

# In logs. Each pair of worlds has its own bar for a strong interaction, between these.
WEAKEST, STRONGEST = 0.25, 4.0


class Differences(NamedTuple):
    """Clusters, each a stretch of `variables` and of their two `states`, (items, 2).

    Each variable leads a stretch of the `clusters` that have more than one member.
    """

    starts: Ints
    variables: Ints
    states: Ints
    lead_starts: Ints
    clusters: Ints


def differences(
    graph: FactorGraph, values: Floats, pairs: Ints, atoms: Bools, rng: np.random.Generator
) -> Differences:
    """The clusters in which `pairs` of feasible worlds, (2, pairs, variables), differ.

    They hold only the variables that `atoms` marks. The others are defined by those, and follow.
    """
    tables, (pair, variables) = graph.tables, np.nonzero((pairs[0] != pairs[1]) & atoms)
    states = pairs[:, pair, variables].T
    node, places = runs(graph.starts[variables], np.diff(graph.starts)[variables])
    table, steps = graph.around[places], np.diff(states)[node, 0] * graph.strides[places]
    one, other = (tables.entries_of(worlds)[pair[node], table] for worlds in pairs)
    # How much a variable's gain depends on whether the rest of the table has changed.
    interactions = (values[one + steps] - values[one]) - (values[other] - values[other - steps])
    binds = np.abs(interactions) > np.geomspace(WEAKEST, STRONGEST, pairs.shape[1])[pair[node]]
    bonds = np.unique_inverse((pair[node] * len(tables.firsts) + table)[binds])[1] + len(pair)
    size = len(pair) + len(bonds)
    links = sparse.csr_array((np.ones(len(bonds), bool), (node[binds], bonds)), (size, size))
    count, labels = connected_components(links, directed=False)
    starts, order = grouped(labels[: len(pair)], count)
    variables, states = variables[order], states[order]
    clusters = np.flatnonzero(np.diff(starts) > 1)
    leaders = variables[rng.integers(starts[clusters], starts[clusters + 1])]
    lead_starts, led = grouped(leaders, pairs.shape[2])
    return Differences(starts, variables, states, lead_starts, clusters[led])


@in_place
def list_steps(found: Differences, cluster: int, world: Ints, scratch: Ints) -> int:
    """List the steps to a cluster's other setting, and count them; 0 if it has neither setting."""
    first, count = found.starts[cluster], found.starts[cluster + 1] - found.starts[cluster]
    now = int(world[found.variables[first]] == found.states[first, 1])
    for step in range(count):
        variable, state = found.variables[first + step], found.states[first + step, now]
        if world[variable] != state:
            return 0
        scratch[MOVED, step] = variable
        scratch[SHIFTS, step] = found.states[first + step, 1 - now] - state
    return count
