"""Exact inference on a decision diagram."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import interrupted, jit
from mlxgp_pymc.logic.inference.conjunctions import (
    BROKEN,
    OUTCOME,
    SLOT,
    TAIL,
    advance,
    conjunctions_of,
    distinct_rows,
)
from mlxgp_pymc.logic.inference.decision_diagram import (
    DecisionDiagram,
    costs_of,
    entry_patterns,
    order_around,
    term_values,
    violations,
)
from mlxgp_pymc.logic.inference.engine import Engine, Solution
from mlxgp_pymc.logic.inference.scopes import Scopes
from mlxgp_pymc.logic.inference.sum_product import Collected, TreeLayout, distribute, pick
from mlxgp_pymc.logic.network import Edits, Factors, Network
from mlxgp_pymc.progress import track
from mlxgp_pymc.ragged import grouped, items_of, rows_of
from mlxgp_pymc.resources import require_memory


class DiagramEngine(Engine):
    """A decision diagram: a junction tree that holds only what the hard rules allow."""

    tree: DecisionDiagram

    def potentials(self, network: Network) -> tuple[Floats, float]:
        all_true = [network.weights[block.rule] * len(block.variables) for block in network.factors]
        constant = float(np.sum(all_true, where=np.isfinite(all_true)))
        return (self.tree.endings @ term_values(network))[self.tree.kinds], constant

    def descend(self, collected: Collected, uniforms: Floats) -> Ints:
        worlds = np.zeros(uniforms.shape, dtype=np.int64)
        _follow_edges(self.tree.layout, self.tree.order, collected.conditionals, uniforms, worlds)
        return worlds

    def _solve(self, network: Network, start: Solution | None) -> Solution:
        collected, log_z = self.collect(network)
        solution = DiagramSolution(self, network, collected, *distribute(self.tree, collected))
        solution.log_z = log_z
        return solution


class DiagramSolution(Solution):
    """A solved diagram. An edit compiles again only the layers that it touches."""

    engine: DiagramEngine

    def pair_marginals(self) -> Floats:
        return self._ended[len(self._ended) - self.pairwise.size :].reshape(self.pairwise.shape)

    def _truth_probabilities(self) -> Floats:
        return 1 - self._ended[BROKEN + 1 : len(self._ended) - self.pairwise.size]

    def _after(self, edits: Edits) -> Floats:
        edited, count = _EditedDiagram(self, edits), len(edits.targets)
        cases = track(range(count), "Adding rows", total=count)
        return np.array([edited.marginal(case) for case in cases])

    @cached_property
    def forward(self) -> list[Floats]:
        """For each layer, (nodes, 1) the log weight of all that leads to each node."""
        diagram = self.engine.tree
        forward: list[Floats] = [np.zeros((1, 1))]
        layout, potentials = diagram.layout, self.engine.potentials(self.network)[0]
        for clique in range(len(diagram.order) - 1, -1, -1):
            edges = potentials[layout.tables[clique] : layout.tables[clique + 1]]
            children = np.zeros(len(edges), dtype=np.int32)
            if clique:
                children += layout.entries[layout.links[clique - 1] : layout.links[clique]]
                children -= layout.messages[clique - 1]
            unary = self.unary[layout.states[clique] :][: layout.widths[clique], None]
            count = len(diagram.nodes[len(forward)])
            forward.append(_carry(forward[-1], edges, unary, children, count))
        return forward

    def backward(self, layer: int) -> Floats:
        """(nodes,) the log weight of all that follows each node of a layer."""
        starts, clique = self.engine.tree.layout.messages, len(self.engine.tree.order) - 1 - layer
        if clique < 0:
            return np.zeros(1)
        return self.collected.messages[starts[clique] : starts[clique + 1]]

    @cached_property
    def _ended(self) -> Floats:
        """(terms,) the probability of each."""
        diagram = self.engine.tree
        return np.bincount(diagram.kinds, self.joints, diagram.endings.shape[0]) @ diagram.endings


class _EditedDiagram:
    """Walks each case from the first layer that it touches until its nodes are all old ones.

    Attributes
    ----------
    places : (all variables,)
        The layer of an old variable, and for a new one the layer before which it is set.
    ranks : (all variables,)
        When each is set.
    added
        The conjunctions of all cases, at the layers `case * all variables + rank`.
    """

    def __init__(self, solution: DiagramSolution, edits: Edits) -> None:
        self.solution, self.targets, network = solution, edits.targets, solution.network
        self.diagram = diagram = solution.engine.tree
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
        logs = self.solution.forward[first].repeat(self.widths[target], axis=1)
        for variable in window[np.argsort(self.ranks[window])]:
            nodes, logs = self._set(case, variable, nodes, logs)
        for layer in range(last, old + 1):
            known = self._old_nodes(layer)
            numbers = distinct_rows(np.concatenate([known, nodes]))[0][len(known) :]
            if (numbers < len(known)).all():
                break
            nodes, logs = self._set(case, self.sequence[layer], nodes, logs)
        logs = logs + self.solution.backward(layer)[numbers, None]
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
            unary += self.solution.unary[self.offsets[variable] :][:width, None]
        if variable == self.targets[case]:
            unary[~np.eye(width, dtype=bool)] = -np.inf
        nodes, children, kinds, ended = advance(nodes, tests, opens, width)
        edges = np.bincount(ended[:, 0], self.values[ended[:, 1]], len(kinds)).astype(float)[kinds]
        logs = _carry(logs, edges, unary, children, len(nodes))
        alive = logs.max(axis=1) > -np.inf
        return nodes[alive], logs[alive]

    @cached_property
    def offsets(self) -> Ints:
        return self.solution.network.offsets

    def _old_nodes(self, layer: int) -> Ints:
        nodes = self.diagram.nodes[layer]
        return np.hstack([nodes, np.zeros((len(nodes), self.added.words), dtype=np.int64)])

    def _place(self, network: Network, edits: Edits) -> tuple[Ints, tuple[Ints, Ints]]:
        """`places`, and the variables that each case touches as ragged rows.

        A new variable is set as soon as the old variables of one of its groundings are.
        """
        old, count = len(self.sequence), len(self.widths)
        places = np.append(np.argsort(self.sequence), np.full(count - old, old + 1))
        keys = [np.arange(len(self.targets)) * count + self.targets]
        for variables, cases in chain(self._dropped(network, edits), self._joined(edits)):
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

    @staticmethod
    def _joined(edits: Edits) -> Iterator[tuple[Ints, Ints]]:
        yield from ((block.variables, cases) for block, cases in edits.added)
        yield from ((variables, cases) for variables, _, cases in edits.tables)

    @staticmethod
    def _dropped(network: Network, edits: Edits) -> Iterator[tuple[Ints, Ints]]:
        cases, blocks, groundings = edits.removed.reshape(-1, 3).T
        for block in np.unique(blocks):
            own = blocks == block
            yield network.factors[block].variables[groundings[own]], cases[own]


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


@jit()
def _follow_edges(
    layout: TreeLayout, order: Ints, conditionals: Floats, uniforms: Floats, worlds: Ints
) -> None:
    for world in range(len(worlds)):
        if interrupted():
            return
        node = 0
        for clique in range(len(order) - 1, -1, -1):
            width = layout.widths[clique]
            row = layout.tables[clique] + node * width
            worlds[world, order[clique]] = state = pick(
                conditionals, row, width, uniforms[world, clique]
            )
            if clique:
                link = layout.links[clique - 1] + node * width + state
                node = layout.entries[link] - layout.messages[clique - 1]
