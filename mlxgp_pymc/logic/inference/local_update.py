"""The small part of a calibrated junction tree that an edit touches, with messages at its edge.

Logs are kept as a finite part and a count of zeros, so that a hard factor can be taken out again.
"""

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.logic.inference.belief_propagation import (
    LoopyBeliefs,
    LoopySubgraph,
    add_cavities,
    beliefs_of,
    join_zeros,
    split_zeros,
)
from mlxgp_pymc.logic.inference.engine import Solution
from mlxgp_pymc.logic.inference.scopes import Nesting, Scopes, log_tables
from mlxgp_pymc.logic.inference.sum_product import TreeLayout
from mlxgp_pymc.ragged import items_of, starts_of


class CaseTables(NamedTuple):
    """For each case, log tables whose product is the belief about the variables that it touches.

    Attributes
    ----------
    tables
    values : (solutions, entries)
    cases : (tables,)
    """

    tables: Scopes
    values: Floats
    cases: Ints

    @classmethod
    def joined(cls, *parts: "CaseTables") -> "CaseTables":
        firsts = starts_of(np.array([part.values.shape[1] for part in parts]))
        tables = [
            part.tables._replace(firsts=part.tables.firsts + first)
            for part, first in zip(parts, firsts, strict=False)
        ]
        values = np.concatenate([part.values for part in parts], axis=1)
        return cls(Scopes.joined(tables), values, np.concatenate([part.cases for part in parts]))


class CalibratedTree:
    """All messages of a tree, in both directions (Shenoy and Shafer 1990), for some `solutions`.

    They are exact, or else there is one, whose beliefs were `propagated`.

    Attributes
    ----------
    totals : (2, solutions, clique entries)
        Each clique's factors, unary term and messages from its children.
    downward : (solutions, separator entries)
        What the rest of the network says of each separator.
    """

    def __init__(
        self,
        solutions: Sequence[Solution],
        factors: Scopes,
        loopy: LoopySubgraph,
        propagated: LoopyBeliefs | None,
    ) -> None:
        self.tree, self.factors, self.loopy = loopy.tree, factors, loopy
        self.network, self.is_exact = solutions[0].network, propagated is None
        self.weights = np.array([each.weights for each in solutions])
        self.factor_values = split_zeros(log_tables(self.network.factors, self.weights))
        self.upward = split_zeros(np.array([each.collected.messages for each in solutions]))
        self.totals = self._totals(solutions)
        self.downward = np.zeros(self.upward.shape[1:])
        if propagated:
            self.loopy_messages = messages = propagated.messages
            self.loopy_beliefs = beliefs_of(loopy.graph, self.network.unary[loopy.states], messages)
            regions = self.downward[0, loopy.first_message :]
            add_cavities(loopy.graph, self.loopy_beliefs, messages, regions)
        for at, downward in enumerate(self.downward):
            _send_down(self.tree.layout, *self.totals[:, at], *self.upward[:, at], downward)

    def cover(self, cases: Ints, variables: Ints, removed: Ints) -> CaseTables:
        """Cover each case's `variables`, leaving out its `removed` rows of (case, factor)."""
        tree, count = self.tree, len(self.tree.layout.widths)
        homes = removed[:, 0] * count + tree.homes[removed[:, 1]]
        chosen, is_top = self._subtrees(cases, variables, removed)
        case_of, cliques = np.divmod(chosen, count)
        scopes = tree.cliques.take(cliques)
        sizes = np.diff(tree.layout.tables)[cliques]
        tables = scopes._replace(firsts=starts_of(sizes)[:-1])
        parts = self.totals.take(items_of(tree.layout.tables, cliques), axis=2)

        def nest(inner: Scopes, places: Ints) -> Nesting:
            return Nesting(tree.cardinalities, inner, tables, places)

        inside = ~is_top & (tree.layout.parents[cliques] >= 0)
        parents = case_of[inside] * count + tree.layout.parents[cliques[inside]]
        repeated = nest(tree.separators.take(cliques[inside]), np.searchsorted(chosen, parents))
        dropped = nest(self.factors.take(removed[:, 1]), np.searchsorted(chosen, homes))
        parts -= dropped.add(self.factor_values, repeated.add(self.upward, np.zeros(parts.shape)))
        tops = nest(tree.separators.take(cliques[is_top]), np.flatnonzero(is_top))
        local = CaseTables(tables, tops.add(self.downward, join_zeros(parts)), case_of)
        if self.is_exact:
            return local
        return self._with_loopy(local, cases, variables, cliques, is_top)

    def _totals(self, solutions: Sequence[Solution]) -> Floats:
        tree = self.tree
        steps, children = np.arange(len(tree.order)), np.flatnonzero(tree.layout.parents >= 0)
        own = Scopes.singles(tree.order, tree.layout.states[steps])
        sent = tree.separators.take(children), tree.cliques, tree.layout.parents[children]
        pairs = tree.nest(Scopes.of_pairs(self.network), len(self.factors.firsts))
        totals = tree.nest(self.factors).add(
            self.factor_values, np.zeros((2, len(solutions), tree.layout.size))
        )
        pairs.add(np.array([each.pairwise.ravel() for each in solutions]), totals[0])
        unary = split_zeros(np.array([each.unary for each in solutions]))
        Nesting(tree.cardinalities, own, tree.cliques, steps).add(unary, totals)
        return Nesting(tree.cardinalities, *sent).add(self.upward, totals)

    def _subtrees(self, cases: Ints, variables: Ints, removed: Ints) -> tuple[Ints, Bools]:
        """The sorted keys `case * cliques + clique` of the subtrees needed, and their tops."""
        tree, count = self.tree, len(self.tree.layout.widths)
        steps = np.full(len(tree.cardinalities), count)
        steps[tree.order] = np.arange(len(tree.order))
        cliques = np.concatenate([steps[variables], tree.homes[removed[:, 1]]])
        variables = np.concatenate([variables, np.full(len(removed), -1)])

        # Components are covered apart. The loopy subgraph and all that hangs from it count as one.
        roots = np.append(tree.layout.parents, -1)
        roots = np.where(roots < 0, np.arange(count + 1), roots)
        while (roots != roots[roots]).any():
            roots = roots[roots]
        components = np.minimum(roots, len(tree.order))[cliques]
        groups = np.concatenate([cases, removed[:, 0]]) * (count + 1) + components
        order = np.lexsort((cliques, groups))
        groups, cliques, is_top = _paths_up(
            tree.cliques,
            tree.layout.parents,
            len(tree.cardinalities),
            *(column[order] for column in (groups, cliques, variables)),
        )
        keys = groups // (count + 1) * count + cliques
        order = np.argsort(keys)
        return keys[order], is_top[order] > 0

    def _with_loopy(
        self, local: CaseTables, cases: Ints, variables: Ints, cliques: Ints, is_top: Bools
    ) -> CaseTables:
        """Where no one separator cuts a case off, take its loopy variables as independent."""
        tree, graph, count = self.tree, self.loopy.graph, len(self.tree.cardinalities)
        keys = local.cases[local.tables.table_of_items()] * count + local.tables.variables
        cut_off = keys[items_of(local.tables.starts, np.flatnonzero(is_top))]
        keys = np.setdiff1d(np.concatenate([keys, cases * count + variables]), cut_off)
        keys = keys[np.isin(keys % count, tree.loopy)]
        members = np.searchsorted(tree.loopy, keys % count)
        starts = starts_of(graph.cardinalities[members])
        parts = self.loopy_beliefs.take(items_of(graph.offsets, members), axis=1)

        # A region that is among the local tables must not speak through its messages as well.
        opened = np.flatnonzero(~is_top & (cliques >= len(tree.order)))
        items = items_of(graph.regions.starts, cliques[opened] - len(tree.order))
        owners = np.repeat(local.cases[opened], local.tables.arities[opened])
        spoken_to = owners * count + tree.loopy[graph.regions.variables[items]]
        places = items_of(starts, np.searchsorted(keys, spoken_to))
        messages = split_zeros(self.loopy_messages[items_of(graph.slots, items)])
        parts -= [np.bincount(places, part, starts[-1]) for part in messages]
        singles = Scopes.singles(keys % count, starts[:-1])
        return CaseTables.joined(local, CaseTables(singles, join_zeros(parts)[None], keys // count))


@jit()
def _send_down(
    layout: TreeLayout,
    totals: Floats,
    zeros: Floats,
    upward: Floats,
    upward_zeros: Floats,
    downward: Floats,
) -> None:
    """Messages from parents to children, which never divide by a zero."""
    sums = np.zeros(len(downward))
    for child in range(len(layout.parents) - 1, -1, -1):
        parent = layout.parents[child]
        if parent < 0:
            continue
        slots = range(layout.messages[child], layout.messages[child + 1])
        for slot in slots:
            downward[slot] = -np.inf
        for place in range(layout.tables[parent + 1] - layout.tables[parent]):
            entry, slot = layout.tables[parent] + place, layout.messages[child]
            slot += layout.entries[layout.links[child] + place]
            score = totals[entry] - upward[slot]
            score += downward[layout.messages[parent] + place // layout.widths[parent]]
            if zeros[entry] > upward_zeros[slot] or score == -np.inf:
                continue
            if score > downward[slot]:
                sums[slot] = 1.0 + sums[slot] * np.exp(downward[slot] - score)
                downward[slot] = score
            else:
                sums[slot] += np.exp(score - downward[slot])
        peak = -np.inf
        for slot in slots:
            peak = max(peak, downward[slot])
        for slot in slots:
            if sums[slot]:
                downward[slot] += np.log(sums[slot]) - peak


@jit()
def _paths_up(
    scopes: Scopes, parents: Ints, count: int, groups: Ints, cliques: Ints, variables: Ints
) -> tuple[Ints, Ints, Ints]:
    """Go up from each group's needed cliques, lowest first, until the paths have met.

    A need is a clique, sorted within its group, and the variable for which it is wanted (or -1).
    It lapses once a chosen clique holds that variable, so a hub never draws a path to the root.
    Paths that meet only through the loopy subgraph end in regions, and have no top.
    """
    covered = np.full(count + 1, -1)
    chosen_groups, chosen, is_top = [0][:0], [0][:0], [0][:0]
    beyond, need = len(parents), 0
    while need < len(groups):
        group, frontier, reached_loopy = groups[need], [beyond], False
        end = need
        while end < len(groups) and groups[end] == group:
            end += 1
        while True:
            clique = min(frontier[0], cliques[need] if need < end else beyond)
            if clique == beyond:
                break
            while frontier[0] == clique:
                heappop(frontier)
            for item in range(scopes.starts[clique], scopes.starts[clique + 1]):
                covered[scopes.variables[item]] = group
            while need < end and (cliques[need] == clique or covered[variables[need]] == group):
                need += 1
            have_met = need == end and len(frontier) == 1 and not reached_loopy
            chosen_groups.append(group)
            chosen.append(clique)
            is_top.append(int(have_met))
            if parents[clique] < 0:
                reached_loopy = True
            elif not have_met:
                heappush(frontier, parents[clique])
        need = end
    return np.array(chosen_groups), np.array(chosen), np.array(is_top)
