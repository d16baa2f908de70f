"""Answer small what-if changes to a solved decision diagram, by compiling a few layers again."""

from collections.abc import Callable

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.logic.inference.conjunctions import (
    OUTCOME,
    SLOT,
    TAIL,
    advance,
    conjunctions_of,
    number_rows,
)
from mlxgp_pymc.logic.inference.decision_diagram import (
    DecisionDiagram,
    costs_of,
    entry_patterns,
    order_around,
    term_values,
    violations,
)
from mlxgp_pymc.logic.inference.scopes import Scopes
from mlxgp_pymc.logic.network import Edits, Factors, Network
from mlxgp_pymc.ragged import grouped, items_of, rows_of
from mlxgp_pymc.resources import require_memory


class EditedDiagram:
    """Walks each case from the first layer that it touches until its nodes are all old ones.

    Parameters
    ----------
    forward, backward
        Of the solved `network`, as in `DiagramSolution`.

    Attributes
    ----------
    places : (all variables,)
        The layer of an old variable, and for a new one the layer before which it is set.
    ranks : (all variables,)
        When each is set.
    added
        The conjunctions of all cases, at the layers `case * all variables + rank`.
    """

    def __init__(
        self,
        diagram: DecisionDiagram,
        network: Network,
        forward: list[Floats],
        backward: Callable[[int], Floats],
        edits: Edits,
    ) -> None:
        self.diagram, self.network, self.targets = diagram, network, edits.targets
        self.forward, self.backward = forward, backward
        self.sequence, old, cases = diagram.order[::-1], len(diagram.order), len(edits.targets)
        self.widths = np.append(diagram.cardinalities, edits.cardinalities).astype(np.int64)
        self.removed = edits.removed_groundings(network)
        self.places, self.touched = self._place(network, edits)
        blocks, numbers = [block for block, _ in edits.added], np.arange(len(self.widths))
        turns = numbers if edits.runs is None else self._place_runs(edits.runs, blocks)
        self.ranks = np.argsort(np.lexsort((turns, numbers < old, self.places)))

        old_values, patterns = term_values(network), []
        self.values = np.concatenate(
            [
                old_values,
                *costs_of(blocks, network.weights),
                *(each.logs.ravel() for each in edits.tables),
            ]
        )
        term = len(old_values)
        for block, owners in edits.added:
            bases = owners.astype(np.int64) * len(self.widths)
            anchor = bases + self.ranks[self.targets[owners]], self.widths[self.targets[0]]
            layers = bases[:, None] + self.ranks[block.variables]
            patterns.append(violations(block, network.weights, layers, term, anchor))
            term += len(owners)
        for variables, logs, owners in edits.tables:
            layers = owners.astype(np.int64)[:, None] * len(self.widths) + self.ranks[variables]
            patterns += entry_patterns(layers, logs, term)
            term += logs.size
        added = conjunctions_of(patterns)
        assert added is not None
        self.added, self.added_opens = added, added.openings()[added.tests[:, TAIL]] > 0
        for column in added.tests[:, SLOT], added.tests[:, OUTCOME]:
            column[column >= 0] += 64 * diagram.conjunctions.words

        self.openings = diagram.conjunctions.openings()
        self.by_table = grouped(diagram.conjunctions.tables, len(old_values))
        self.removal_starts = np.searchsorted(self.removed[:, 0], np.arange(cases + 1))

    def marginal(self, case: int) -> Floats:
        """(states,) of the case's target; NaN if no world is possible."""
        removed = self.removed[self.removal_starts[case] : self.removal_starts[case + 1], 1]
        conjunctions, (starts, listed) = self.diagram.conjunctions, self.by_table
        closed = conjunctions.heads[listed[items_of(starts, removed)]]
        np.subtract.at(self.openings, closed, 1)
        logs = self._walk(case)
        np.add.at(self.openings, closed, 1)
        with np.errstate(invalid="ignore"):
            return np.exp(logs - np.logaddexp.reduce(logs))

    def _walk(self, case: int) -> Floats:
        old, target = len(self.sequence), self.targets[case]
        touched = self.touched[1][self.touched[0][case] : self.touched[0][case + 1]]
        first, last = self.places[touched].min(), (self.places[touched] + (touched < old)).max()
        window = np.union1d(self.sequence[first:last], touched)
        nodes = self._old_nodes(int(first))
        logs = self.forward[first].repeat(self.widths[target], axis=1)
        for variable in window[np.argsort(self.ranks[window])]:
            nodes, logs = self._set(case, variable, nodes, logs)
        for layer in range(last, old + 1):
            known = self._old_nodes(layer)
            numbers = number_rows(np.concatenate([known, nodes]))[0][len(known) :]
            if (numbers < len(known)).all():
                break
            nodes, logs = self._set(case, self.sequence[layer], nodes, logs)
        logs = logs + self.backward(layer)[numbers, None]
        return np.logaddexp.reduce(logs, axis=0, initial=-np.inf)

    def _set(self, case: int, variable: int, nodes: Ints, logs: Floats) -> tuple[Ints, Floats]:
        """The nodes after one more variable, and (nodes, target's states) their log weights."""
        own, width = self.diagram.conjunctions, self.widths[variable]
        require_memory(32 * nodes.size * width, "This question", "Ask about fewer atoms at once.")
        key = case * len(self.widths) + self.ranks[variable]
        added = slice(*self.added.layers.searchsorted([key, key + 1]))
        tests, opens = self.added.tests[added], self.added_opens[added]
        unary = np.zeros((width, logs.shape[1]))
        if variable < len(self.sequence):
            layer = self.places[variable]
            kept = own.tests[slice(*own.layers.searchsorted([layer, layer + 1]))]
            tests = np.concatenate([kept, tests])
            opens = np.concatenate([self.openings[kept[:, TAIL]] > 0, opens])
            unary += self.network.unary[self.network.offsets[variable] :][:width, None]
        if variable == self.targets[case]:
            unary[~np.eye(width, dtype=bool)] = -np.inf
        nodes, children, kinds, ended = advance(nodes, tests, opens, width)
        edges = np.bincount(ended[:, 0], self.values[ended[:, 1]], len(kinds)).astype(float)[kinds]
        logs = _carry(logs, edges, unary, children, len(nodes))
        alive = logs.max(axis=1) > -np.inf
        return nodes[alive], logs[alive]

    def _old_nodes(self, layer: int) -> Ints:
        nodes = self.diagram.nodes[layer]
        return np.hstack([nodes, np.zeros((len(nodes), self.added.words), dtype=np.int64)])

    def _place(self, network: Network, edits: Edits) -> tuple[Ints, tuple[Ints, Ints]]:
        """`places`, and the variables that each case touches as ragged rows.

        A new variable is set as soon as the old variables of one of its groundings are.
        """
        old, count = len(self.sequence), len(self.widths)
        places = np.append(np.argsort(self.sequence), np.full(count - old, old + 1))
        keys = []
        for variables, cases in edits.scopes(network):
            keys.append((cases.astype(np.int64)[:, None] * count + variables).ravel())
            is_new = variables >= old
            after = np.where(is_new, -1, places[variables]).max(axis=1, initial=-1) + 1
            waits = is_new & (after > 0)[:, None]
            np.minimum.at(places, variables[waits], after[np.nonzero(waits)[0]])
        cases, touched = np.divmod(np.unique(np.concatenate(keys)), count)
        unplaced, latest = places[touched] > old, np.zeros(len(self.targets), dtype=np.int64)
        np.maximum.at(latest, cases[~unplaced], places[touched[~unplaced]])
        places[touched[unplaced]] = latest[cases[unplaced]]
        return places, (np.searchsorted(cases, np.arange(len(self.targets) + 1)), touched)

    def _place_runs(self, runs: Ints, blocks: list[Factors]) -> Ints:
        """Put each case's new variables together. Returns (all variables,) their turns there."""
        old, (starts, touched) = len(self.sequence), self.touched
        new, cases = touched[touched >= old], rows_of(starts)[touched >= old]
        self.places[new] = self.places[runs[cases, 0]] + 1
        in_run = np.zeros(len(self.widths), bool)
        in_run[new] = np.arange(len(new)) - np.searchsorted(cases, cases) < runs[cases, 1]
        scopes = Scopes.of_blocks(blocks)
        return np.argsort(order_around(in_run, scopes.only(scopes.variables >= old)))


@jit()
def _carry(logs: Floats, edges: Floats, unary: Floats, children: Ints, count: int) -> Floats:
    """(count, columns) log weights a layer on. `unary` is (states, columns). The best is 0."""
    carried = np.full((count, logs.shape[1]), -np.inf)
    for edge in range(len(edges)):
        node, state = divmod(edge, len(unary))
        for column in range(logs.shape[1] if edges[edge] > -np.inf else 0):
            weight = logs[node, column] + edges[edge] + unary[state, column]
            carried[children[edge], column] = np.logaddexp(carried[children[edge], column], weight)
    peak = carried.max() if count else 0.0
    return carried - peak if peak > -np.inf else carried
