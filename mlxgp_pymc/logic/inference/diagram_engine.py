"""Exact inference on a decision diagram."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import interrupted, jit
from mlxgp_pymc.logic.inference.conjunctions import BROKEN
from mlxgp_pymc.logic.inference.decision_diagram import DecisionDiagram
from mlxgp_pymc.logic.inference.diagram_edits import EditedDiagram
from mlxgp_pymc.logic.inference.engine import Engine, Solution
from mlxgp_pymc.logic.inference.sum_product import Collected, TreeLayout, pick
from mlxgp_pymc.logic.network import Edits, Network
from mlxgp_pymc.progress import track


class DiagramSolution(Solution):
    """A solved diagram. An edit compiles again only the layers that it touches."""

    engine: "DiagramEngine"

    def pair_marginals(self) -> Floats:
        return self._ended[len(self._ended) - self.pairwise.size :].reshape(self.pairwise.shape)

    def _truth_probabilities(self) -> Floats:
        return 1 - self._ended[BROKEN + 1 : len(self._ended) - self.pairwise.size]

    def _after(self, edits: Edits, others: Sequence[Solution]) -> Floats:
        solutions = cast(list[DiagramSolution], [self, *others])
        messages = [(each.forward, each.collected.messages) for each in solutions]
        networks = [each.network for each in solutions]
        edited = EditedDiagram(self.engine.tree, networks, np.array(messages), edits)
        count = len(edits.targets)
        cases = track(range(count), "Adding rows", total=count)
        return np.array([edited.marginal(case) for case in cases])

    @cached_property
    def forward(self) -> Floats:
        """(nodes,) the log weight of all that leads to each."""
        layout, edges = self.engine.tree.layout, self.engine.tree.edges(self.network)
        return forward_pass(layout, edges, self.unary, self.collected.messages)[0]

    @cached_property
    def _ended(self) -> Floats:
        """(terms,) the probability of each."""
        diagram = self.engine.tree
        return np.bincount(diagram.kinds, self.joints, diagram.endings.shape[0]) @ diagram.endings


class DiagramEngine(Engine):
    """A decision diagram: a junction tree that holds only what the hard rules allow."""

    tree: DecisionDiagram
    solution_type = DiagramSolution

    def potentials(self, network: Network) -> tuple[Floats, float]:
        all_true = [network.weights[block.rule] * len(block.variables) for block in network.factors]
        constant = float(np.sum(all_true, where=np.isfinite(all_true)))
        return self.tree.edges(network), constant

    def descend(self, collected: Collected, uniforms: Floats) -> Ints:
        worlds = np.zeros(uniforms.shape, dtype=np.int64)
        _follow_edges(self.tree.layout, self.tree.order, collected.conditionals, uniforms, worlds)
        return worlds


@jit()
def forward_pass(
    layout: TreeLayout, edges: Floats, unary: Floats, backward: Floats
) -> tuple[Floats, Floats]:
    """Log weights: of all that leads to each node, and of each state with `backward` after it."""
    logs, forward = np.full(len(unary), -np.inf), np.full(len(backward), -np.inf)
    forward[-1] = 0.0
    for clique in range(len(layout.widths) - 1, -1, -1):  # the first layer is the last clique
        for edge in range(layout.tables[clique + 1] - layout.tables[clique]):
            node, state = divmod(edge, layout.widths[clique])
            state += layout.states[clique]
            weight = forward[layout.messages[clique] + node] + unary[state]
            weight += edges[layout.tables[clique] + edge]
            if clique:
                child = (
                    layout.messages[clique - 1] + layout.entries[layout.links[clique - 1] + edge]
                )
                forward[child] = np.logaddexp(forward[child], weight)
                weight += backward[child]
            logs[state] = np.logaddexp(logs[state], weight)
        if clique:
            following = forward[layout.messages[clique - 1] : layout.messages[clique]]
            following -= following.max()
    return forward, logs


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
                node = layout.entries[layout.links[clique - 1] + node * width + state]
