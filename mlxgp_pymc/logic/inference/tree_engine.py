"""Exact inference on a junction tree."""

from collections.abc import Sequence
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

CALIBRATED_AT_ONCE = 2**22  # clique entries, over all the solutions


class TreeSolution(Solution):
    """A solved junction tree. An edit solves again only the cliques that it touches."""

    engine: "TreeEngine"
    propagated: LoopyBeliefs | None = None
    _last_calibrated: tuple[list[Solution], CalibratedTree] | None = None

    def calibrated(self, others: Sequence[Solution] = ()) -> CalibratedTree:
        """For this solution and `others`. The last one is kept."""
        if (last := self._last_calibrated) is None or last[0] != [*others]:
            parts = self.engine.factors.inner, self.engine.loopy, self.propagated
            last = self._last_calibrated = [*others], CalibratedTree([self, *others], *parts)
        return last[1]

    def pair_marginals(self) -> Floats:
        joint = self.engine.pairs.marginalise(self.joints, self.pairwise.size)
        return joint.reshape(self.pairwise.shape)

    def _after(self, edits: Edits, others: Sequence[Solution]) -> Floats:
        count = CALIBRATED_AT_ONCE // (1 + self.engine.tree.layout.size)
        answers, rest = marginals_after(self.calibrated(others[:count]), edits), others[count:]
        return np.hstack([answers, rest[0]._after(edits, rest[1:])]) if rest else answers

    def _truth_probabilities(self) -> Floats:
        return self.engine.factors.expectations(self.engine.truths, self.joints)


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
            potentials = nesting.add(values, np.zeros(self.tree.layout.size))
            # They are as large as the tree, so they are kept only for weights that come again.
            self._last_potentials = key, potentials.copy() if key == last_key else None
        if len(network.pairs):
            self.pairs.add(network.pairwise.ravel(), potentials)
        return potentials, 0.0

    def descend(self, collected: Collected, uniforms: Floats) -> Ints:
        return self.tree.descend(collected, uniforms)
