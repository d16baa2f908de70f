"""Answer small what-if changes to a solved decision diagram, by compiling a few layers again."""

from collections.abc import Sequence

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
    networks
        That were solved. They differ only in their numbers.
    messages : (networks, 2, nodes)
        The log weight of all that leads to each node, and of all that follows it.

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
        networks: Sequence[Network],
        messages: Floats,
        edits: Edits,
    ) -> None:
        self.diagram, self.messages, self.targets = diagram, messages, edits.targets
        self.network = network = networks[0]
        self.unary = np.array([each.unary for each in networks])
        self.sequence, old, cases = diagram.order[::-1], len(diagram.order), len(edits.targets)
        self.widths = np.append(diagram.cardinalities, edits.cardinalities).astype(np.int64)
        self.removed = edits.removed_groundings(network)
        self.places, self.touched = self._place(network, edits)
        blocks, numbers = [block for block, _ in edits.added], np.arange(len(self.widths))
        turns = numbers if edits.runs is None else self._place_runs(edits.runs, blocks)
        self.ranks = np.argsort(np.lexsort((turns, numbers < old, self.places)))

        tables = [each.logs.ravel() for each in edits.tables]
        self.values = np.array(
            [
                np.concatenate([term_values(n), *costs_of(blocks, n.weights), *tables])
                for n in networks
            ]
        )
        term, patterns = (old_terms := diagram.endings.shape[1]), []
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
        self.by_table = grouped(diagram.conjunctions.tables, old_terms)
        self.removal_starts = np.searchsorted(self.removed[:, 0], np.arange(cases + 1))

    def marginal(self, case: int) -> Floats:
        """(networks, states) of the case's target; NaN if no world is possible."""
        removed = self.removed[self.removal_starts[case] : self.removal_starts[case + 1], 1]
        conjunctions, (starts, listed) = self.diagram.conjunctions, self.by_table
        closed = conjunctions.heads[listed[items_of(starts, removed)]]
        np.subtract.at(self.openings, closed, 1)
        logs = self._walk(case)
        np.add.at(self.openings, closed, 1)
        with np.errstate(invalid="ignore"):
            return np.exp(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))

    def _walk(self, case: int) -> Floats:
        old, target = len(self.sequence), self.targets[case]
        touched = self.touched[1][self.touched[0][case] : self.touched[0][case + 1]]
        first, last = self.places[touched].min(), (self.places[touched] + (touched < old)).max()
        window = np.union1d(self.sequence[first:last], touched)
        nodes = self._old_nodes(int(first))
        logs = self._messages_at(int(first))[0].repeat(self.widths[target], axis=2)
        for variable in window[np.argsort(self.ranks[window])]:
            nodes, logs = self._set(case, variable, nodes, logs)
        for layer in range(last, old + 1):
            known = self._old_nodes(layer)
            numbers = number_rows(np.concatenate([known, nodes]))[0][len(known) :]
            if (numbers < len(known)).all():
                break
            nodes, logs = self._set(case, self.sequence[layer], nodes, logs)
        logs = logs + self._messages_at(layer)[1, numbers]
        return np.logaddexp.reduce(logs, axis=0, initial=-np.inf)

    def _set(self, case: int, variable: int, nodes: Ints, logs: Floats) -> tuple[Ints, Floats]:
        """The nodes after one more variable, and their log weights: (nodes, networks, states)."""
        own, width = self.diagram.conjunctions, self.widths[variable]
        require_memory(32 * nodes.size * width, "This question", "Ask about fewer atoms at once.")
        key = case * len(self.widths) + self.ranks[variable]
        added = slice(*self.added.layers.searchsorted([key, key + 1]))
        tests, opens = self.added.tests[added], self.added_opens[added]
        unary = np.zeros((width, *logs.shape[1:]))
        if variable < len(self.sequence):
            layer = self.places[variable]
            kept = own.tests[slice(*own.layers.searchsorted([layer, layer + 1]))]
            tests = np.concatenate([kept, tests])
            opens = np.concatenate([self.openings[kept[:, TAIL]] > 0, opens])
            unary += self.unary.T[self.network.offsets[variable] :][:width, :, None]
        if variable == self.targets[case]:
            unary += np.where(np.eye(width), 0.0, -np.inf)[:, None]
        nodes, children, kinds, ended = advance(nodes, tests, opens, width)
        logs = _carry(logs, self.values, ended, kinds, unary, children, len(nodes))
        alive = logs.max(axis=(1, 2)) > -np.inf
        return nodes[alive], logs[alive]

    def _messages_at(self, layer: int) -> Floats:
        """(2, nodes, networks, 1)."""
        starts, clique = self.diagram.layout.messages, len(self.sequence) - 1 - layer
        if clique < 0:
            return np.zeros((2, 1, len(self.messages), 1))
        return self.messages[:, :, starts[clique] : starts[clique + 1], None].transpose(1, 2, 0, 3)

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
def _carry(
    logs: Floats,
    values: Floats,
    ended: Ints,
    kinds: Ints,
    unary: Floats,
    children: Ints,
    count: int,
) -> Floats:
    """Log weights a layer on, as `advance` leads there. The best under each network is 0.

    `values` is (networks, terms), and `unary` is (states, networks, target's states).
    """
    carried = np.full((count, *logs.shape[1:]), -np.inf)
    for at in range(len(values)):
        edges, peak = np.zeros(len(kinds)), -np.inf
        for kind, term in ended:
            edges[kind] += values[at, term]
        for edge, kind in enumerate(kinds):
            (node, state), child = divmod(edge, len(unary)), children[edge]
            for k in range(logs.shape[2] if edges[kind] > -np.inf else 0):
                weight = logs[node, at, k] + edges[kind] + unary[state, at, k]
                carried[child, at, k] = np.logaddexp(carried[child, at, k], weight)
                peak = max(peak, weight)
        for child in range(count if peak > -np.inf else 0):
            for k in range(logs.shape[2]):
                carried[child, at, k] -= peak
    return carried
