"""Exact inference on a junction tree."""

from functools import cached_property

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.inference.belief_propagation import LoopyBeliefs, LoopySubgraph
from mlxgp_pymc.logic.inference.edits import marginals_after
from mlxgp_pymc.logic.inference.engine import Engine, EngineSettings, Solution
from mlxgp_pymc.logic.inference.junction_tree import JunctionTree
from mlxgp_pymc.logic.inference.local_update import CalibratedTree
from mlxgp_pymc.logic.inference.scopes import Nesting, Scopes, log_tables
from mlxgp_pymc.logic.inference.sum_product import Collected
from mlxgp_pymc.logic.network import Edits, Network


class TreeSolution(Solution):
    """A solved junction tree. An edit solves again only the cliques that it touches."""

    engine: "TreeEngine"
    propagated: LoopyBeliefs | None = None

    def pair_marginals(self) -> Floats:
        joint = self.engine.pairs.marginalise(self.joints, self.pairwise.size)
        return joint.reshape(self.pairwise.shape)

    def _after(self, edits: Edits) -> Floats:
        return marginals_after(self.network, self._calibrated, edits)

    def _truth_probabilities(self) -> Floats:
        return self.engine.factors.expectations(self.engine.truths, self.joints)

    @cached_property
    def _calibrated(self) -> CalibratedTree:
        factors, loopy = self.engine.factors.inner, self.engine.loopy
        return CalibratedTree(self.network, factors, loopy, self.collected, self.propagated)


class TreeEngine(Engine):
    """A junction tree, which holds the network's groundings, `factors`, and then its pairs."""

    tree: JunctionTree
    solution_type = TreeSolution
    _last_potentials: tuple[bytes, Floats | None] = b"", None

    def __init__(
        self, network: Network, tree: JunctionTree, settings: EngineSettings, factors: Scopes
    ) -> None:
        super().__init__(network, tree, settings)
        self.factors = tree.nest(factors)
        self.pairs = tree.nest(Scopes.of_pairs(network), len(factors.firsts))

    @cached_property
    def loopy(self) -> LoopySubgraph:
        return LoopySubgraph(self.tree)

    @cached_property
    def truths(self) -> Floats:
        """The blocks' truth tables, end to end, as 0 and 1."""
        return log_tables(self.network.factors, np.ones(len(self.network.weights)))

    @cached_property
    def _folded(self) -> tuple[Nesting, Ints]:
        """`factors` without each block that lies on the same variables as the one before, and the
        value that each value is added to. Persistence has such a block for each expert."""
        blocks, whole = self.network.factors, self.factors
        is_kept, places, end = [], [np.zeros(0, np.int64)], 0
        for before, block in zip((None, *blocks), blocks, strict=False):
            is_soft = self.network.weights[block.rule] < np.inf
            follows = before is not None and before.rule == block.rule and is_soft
            is_kept.append(not (follows and np.array_equal(before.variables, block.variables)))  # type: ignore[union-attr]
            places.append(end + np.arange(block.truth.size) if is_kept[-1] else places[-1])
            end += block.truth.size
        kept = np.flatnonzero(np.repeat(is_kept, [len(block.variables) for block in blocks]))
        folded = whole._replace(inner=whole.inner.take(kept), homes=whole.homes[kept])
        return folded, np.concatenate(places)

    def potentials(self, network: Network) -> tuple[Floats, float]:
        key, (last_key, last) = network.weights.tobytes(), self._last_potentials
        if key == last_key and last is not None:
            potentials = last.copy()
        else:
            nesting, places = self._folded
            values = np.bincount(places, log_tables(network.factors, network.weights)).astype(float)
            potentials = nesting.add(values, np.zeros(self.tree.size))
            # They are as large as the tree, so they are kept only for weights that come again.
            self._last_potentials = key, potentials.copy() if key == last_key else None
        if len(network.pairs):
            self.pairs.add(network.pairwise.ravel(), potentials)
        return potentials, 0.0

    def descend(self, collected: Collected, uniforms: Floats) -> Ints:
        return self.tree.descend(collected, uniforms)
