"""The small part of a solved junction tree that an edit touches, with messages at its edge.

Logs are kept as a finite part and a count of zeros, so that a hard factor can be taken out again.
"""

from heapq import heappop, heappush
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.logic.inference.propagation import (
    add_cavities,
    beliefs_of,
    join_zeros,
    split_zeros,
)
from mlxgp_pymc.logic.inference.ragged import items_of, starts_of
from mlxgp_pymc.logic.inference.scopes import Nesting, Scopes, log_tables
from mlxgp_pymc.logic.inference.tree import Wiring

if TYPE_CHECKING:
    from mlxgp_pymc.logic.inference.solution import Solution


class Patches(NamedTuple):
    """For each case, log tables whose product is the belief about the variables that it touches.

    Attributes
    ----------
    tables, values
    cases : (tables,)
    """

    tables: Scopes
    values: Floats
    cases: Ints


class Surroundings:
    """All messages of a solution, in both directions.

    Attributes
    ----------
    totals : (2, clique entries)
        Each clique's factors, unary term and messages from its children.
    downward : (separator entries,)
        What the rest of the network says of each separator.
    """

    def __init__(self, solution: "Solution") -> None:
        engine = solution.engine
        self.tree, self.factors, self.core = engine.tree, engine.nesting.inner, engine.core
        self.is_exact = engine.exact
        self.factor_values = split_zeros(log_tables(engine.network.factors, solution.weights))
        self.upward = split_zeros(solution.collected.messages)
        self.totals = self._totals(split_zeros(solution.unary))
        self.downward = np.zeros(self.upward.shape[1])
        self.core_messages = solution.propagated.messages if solution.propagated else np.zeros(0)
        self.core_beliefs: Floats = np.zeros((2, 0))
        if solution.propagated:
            channels, messages = self.core.channels, self.core_messages
            self.core_beliefs = beliefs_of(channels, solution.unary[self.core.states], messages)
            regions = self.downward[self.core.first_message :]
            add_cavities(channels, self.core_beliefs, messages, regions)
        _send_down(self.tree.wiring, self.totals, self.upward, self.downward)

    def patches(self, cases: Ints, variables: Ints, removed: Ints) -> Patches:
        """Cover each case's `variables`, leaving out its `removed` rows of (case, factor)."""
        tree, count = self.tree, len(self.tree.wiring.widths)
        homes = removed[:, 0] * count + tree.homes[removed[:, 1]]
        chosen, is_top = self._cover(cases, variables, removed)
        case_of, cliques = np.divmod(chosen, count)
        scopes = tree.cliques.take(cliques)
        sizes = np.diff(tree.wiring.tables)[cliques]
        tables = scopes._replace(firsts=starts_of(sizes)[:-1])
        parts = self.totals.take(items_of(tree.wiring.tables, cliques), axis=1)

        def nest(inner: Scopes, places: Ints) -> Nesting:
            return Nesting(tree.cardinalities, inner, tables, places)

        inside = ~is_top & (tree.wiring.parents[cliques] >= 0)
        parents = case_of[inside] * count + tree.wiring.parents[cliques[inside]]
        repeated = nest(tree.separators.take(cliques[inside]), np.searchsorted(chosen, parents))
        dropped = nest(self.factors.take(removed[:, 1]), np.searchsorted(chosen, homes))
        for part, upward, factor_values in zip(parts, self.upward, self.factor_values, strict=True):
            part -= dropped.add(factor_values, repeated.add(upward, np.zeros(len(part))))
        tops = nest(tree.separators.take(cliques[is_top]), np.flatnonzero(is_top))
        patches = Patches(tables, tops.add(self.downward, join_zeros(parts)), case_of)
        if self.is_exact:
            return patches
        return self._with_core(patches, cases, variables, cliques, is_top)

    def _totals(self, unary: Floats) -> Floats:
        tree = self.tree
        steps, children = np.arange(len(tree.order)), np.flatnonzero(tree.wiring.parents >= 0)
        own = Scopes.singles(tree.order, tree.wiring.states[steps])
        sent = tree.separators.take(children), tree.wiring.parents[children]
        totals = np.zeros((2, tree.wiring.tables[-1]))
        for (inner, homes), values in (
            ((self.factors, tree.homes), self.factor_values),
            ((own, steps), unary),
            (sent, self.upward),
        ):
            for part, total in zip(values, totals, strict=True):
                Nesting(tree.cardinalities, inner, tree.cliques, homes).add(part, total)
        return totals

    def _cover(self, cases: Ints, variables: Ints, removed: Ints) -> tuple[Ints, Bools]:
        """The sorted keys `case * cliques + clique` of the subtrees needed, and their tops."""
        tree, count = self.tree, len(self.tree.wiring.widths)
        steps = np.full(len(tree.cardinalities), count)
        steps[tree.order] = np.arange(len(tree.order))
        cliques = np.concatenate([steps[variables], tree.homes[removed[:, 1]]])
        variables = np.concatenate([variables, np.full(len(removed), -1)])

        # Components are covered apart. The core and all that hangs from it count as one.
        roots = np.append(tree.wiring.parents, -1)
        roots = np.where(roots < 0, np.arange(count + 1), roots)
        while (roots != roots[roots]).any():
            roots = roots[roots]
        components = np.minimum(roots, len(tree.order))[cliques]
        groups = np.concatenate([cases, removed[:, 0]]) * (count + 1) + components
        order = np.lexsort((cliques, groups))
        groups, cliques, is_top = _climb(
            tree.cliques,
            tree.wiring.parents,
            len(tree.cardinalities),
            *(column[order] for column in (groups, cliques, variables)),
        )
        keys = groups // (count + 1) * count + cliques
        order = np.argsort(keys)
        return keys[order], is_top[order] > 0

    def _with_core(
        self, patches: Patches, cases: Ints, variables: Ints, cliques: Ints, is_top: Bools
    ) -> Patches:
        """Where no one separator cuts a case off, take its core variables as independent."""
        tree, channels, count = self.tree, self.core.channels, len(self.tree.cardinalities)
        keys = patches.cases[patches.tables.table_of_items()] * count + patches.tables.variables
        cut_off = keys[items_of(patches.tables.starts, np.flatnonzero(is_top))]
        keys = np.setdiff1d(np.concatenate([keys, cases * count + variables]), cut_off)
        keys = keys[np.isin(keys % count, tree.core)]
        members = np.searchsorted(tree.core, keys % count)
        starts = starts_of(channels.cardinalities[members])
        parts = self.core_beliefs.take(items_of(channels.offsets, members), axis=1)

        # A region that is among the patches must not speak through its messages as well.
        opened = np.flatnonzero(~is_top & (cliques >= len(tree.order)))
        items = items_of(channels.regions.starts, cliques[opened] - len(tree.order))
        places = items_of(
            starts,
            np.searchsorted(
                keys,
                np.repeat(patches.cases[opened], patches.tables.arities[opened]) * count
                + tree.core[channels.regions.variables[items]],
            ),
        )
        messages = split_zeros(self.core_messages[items_of(channels.slots, items)])
        parts -= [np.bincount(places, part, starts[-1]) for part in messages]
        singles = Scopes.singles(keys % count, len(patches.values) + starts[:-1])
        return Patches(
            Scopes.joined([patches.tables, singles]),
            np.concatenate([patches.values, join_zeros(parts)]),
            np.concatenate([patches.cases, keys // count]),
        )


@jit()
def _send_down(wiring: Wiring, totals: Floats, upward: Floats, downward: Floats) -> None:
    """Shafer and Shenoy's messages from parents to children, which never divide by a zero."""
    sums = np.zeros(len(downward))
    for child in range(len(wiring.parents) - 1, -1, -1):
        parent = wiring.parents[child]
        if parent < 0:
            continue
        slots = range(wiring.messages[child], wiring.messages[child + 1])
        for slot in slots:
            downward[slot] = -np.inf
        for place in range(wiring.links[child + 1] - wiring.links[child]):
            entry, slot = wiring.tables[parent] + place, wiring.entries[wiring.links[child] + place]
            score = totals[0, entry] - upward[0, slot]
            score += downward[wiring.messages[parent] + place // wiring.widths[parent]]
            if totals[1, entry] > upward[1, slot] or score == -np.inf:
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
def _climb(
    scopes: Scopes, parents: Ints, count: int, groups: Ints, cliques: Ints, variables: Ints
) -> tuple[Ints, Ints, Ints]:
    """Climb from each group's needed cliques, lowest first, until the paths have met.

    A need is a clique, sorted within its group, and the variable for which it is wanted (or -1).
    It lapses once a chosen clique holds that variable, so a hub never draws a path to the root.
    Paths that meet only through the core end in regions, and have no top.
    """
    covered = np.full(count + 1, -1)
    chosen_groups, chosen, is_top = [0][:0], [0][:0], [0][:0]
    beyond, need = len(parents), 0
    while need < len(groups):
        group, frontier, reached_core = groups[need], [beyond], False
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
            have_met = need == end and len(frontier) == 1 and not reached_core
            chosen_groups.append(group)
            chosen.append(clique)
            is_top.append(int(have_met))
            if parents[clique] < 0:
                reached_core = True
            elif not have_met:
                heappush(frontier, parents[clique])
        need = end
    return np.array(chosen_groups), np.array(chosen), np.array(is_top)
