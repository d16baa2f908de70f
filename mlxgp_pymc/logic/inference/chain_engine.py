"""Forward-backward (Rabiner, 1989) for a network that is a Markov chain.

It gives marginals, log Z and expected counts without the junction tree, which is built only
when something else is asked.
"""

from functools import cached_property, reduce

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.logic.inference.engine import EngineSettings, Solution
from mlxgp_pymc.logic.inference.junction_tree import JunctionTree, build_tree, summing_cliques
from mlxgp_pymc.logic.inference.scopes import Nesting, Scopes
from mlxgp_pymc.logic.inference.sum_product import Collected, distribute
from mlxgp_pymc.logic.inference.tree_engine import TreeEngine, TreeSolution
from mlxgp_pymc.logic.network import Network

# While no transition is less likely than this, in logs, a state that underflows can never matter.
WIDEST_RANGE = 150.0


def is_chain(network: Network) -> bool:
    """Whether all that joins variables is soft, and lies on the same consecutive pairs."""
    sizes, links = network.cardinalities, _links(network)
    if not links or (sizes != sizes[:1]).any():
        return False
    if any(network.weights[b.rule] == np.inf for b in network.factors if b.truth.ndim != 1):
        return False
    pairs, *others = links
    if pairs.shape[1] != 2 or not all(np.array_equal(each, pairs) for each in others):
        return False
    return bool((pairs[:, 1] == pairs[:, 0] + 1).all() and (np.bincount(pairs[:, 1]) <= 1).all())


def _links(network: Network) -> list[Ints]:
    """The variables of the network's pairs, and of each block that is not of one variable."""
    blocks = [block.variables for block in network.factors if block.truth.ndim != 1]
    return [network.pairs, *blocks] if len(network.pairs) else blocks


class ChainEngine(TreeEngine):
    """For a network that `is_chain`. The tree takes over if a link is very strong."""

    def __init__(self, network: Network, settings: EngineSettings) -> None:
        self.network, self.settings, self.budget = network, settings, settings.budget

    @property
    def size(self) -> int:
        return int((self.network.cardinalities**2).sum())

    @cached_property
    def tree(self) -> JunctionTree:  # type: ignore[override]
        sizes = self.network.cardinalities.astype(np.int64)
        scopes = Scopes.of_blocks(self.network.factors).with_pairs(self.network)
        return build_tree(sizes, scopes, summing_cliques(sizes, scopes, self.budget))

    @cached_property
    def factors(self) -> Nesting:  # type: ignore[override]
        return self.tree.nest(Scopes.of_blocks(self.network.factors))

    @cached_property
    def pairs(self) -> Nesting:  # type: ignore[override]
        count = sum(len(block.variables) for block in self.network.factors)
        return self.tree.nest(Scopes.of_pairs(self.network), count)

    @cached_property
    def link_of(self) -> Ints:
        """(variables,) the table that links each to the one before, or -1. A pair has its own."""
        pairs, link_of = _links(self.network)[0], np.full(len(self.network.cardinalities), -1)
        link_of[pairs[:, 1]] = np.arange(len(pairs)) if len(self.network.pairs) else 0
        return link_of

    def _solve(self, network: Network, start: Solution | None) -> Solution:
        unary = network.unary.reshape(len(self.link_of), -1).copy()
        link = np.zeros((1, unary.shape[1], unary.shape[1]))
        for block in network.factors:
            table = block.log_table(network.weights[block.rule])
            if table.ndim == 2:
                link += table
            else:
                np.add.at(unary, block.variables[:, 0], table)
        links = link + network.pairwise if len(network.pairs) else link
        highest, tops = links.max(), reduce(np.maximum, unary.T)
        log_z = tops.sum() + highest * len(_links(network)[0])
        if np.isfinite(log_z) and links.min() > highest - WIDEST_RANGE:
            for column in unary.T:
                column -= tops
            scaled = np.exp(unary, out=unary), np.exp(links - highest)
            beliefs, changes = np.empty_like(unary), np.zeros_like(links)
            log_z += _forward_backward(*scaled, self.link_of, beliefs, changes)
            return ChainSolution(self, network, log_z, beliefs, changes)
        return super()._solve(network, start)


class ChainSolution(TreeSolution):
    """`marginals` are (variables, states), and `changes` counts the transitions of each table."""

    def __init__(
        self,
        engine: ChainEngine,
        network: Network,
        log_z: float,
        marginals: Floats,
        changes: Floats,
    ) -> None:
        self.engine, self.network, self.method = engine, network, engine.method
        self.unary, self.weights, self.pairwise = network.unary, network.weights, network.pairwise
        self.log_z, self.marginals, self._changes = float(log_z), marginals.ravel(), changes

    @cached_property
    def collected(self) -> Collected:  # type: ignore[override]
        return self.engine.collect(self.network)[0]

    @cached_property
    def separators(self) -> Floats:  # type: ignore[override]
        return distribute(self.engine.tree, self.collected)[0]

    def pair_marginals(self) -> Floats:
        return self._changes if len(self.pairwise) else self.pairwise

    def expected_counts(self) -> Floats:
        counts, changes = np.zeros(len(self.weights)), self._changes.sum(axis=0)
        marginals = self.marginals.reshape(-1, len(changes))
        for block in self.network.factors:
            is_link = block.truth.ndim == 2
            own = changes if is_link else marginals[block.variables[:, 0]].sum(axis=0)
            counts[block.rule] += own[block.truth].sum()
        return counts


@jit(_nrt=False, error_model="numpy")
def _forward_backward(
    unary: Floats, links: Floats, link_of: Ints, beliefs: Floats, changes: Floats
) -> float:
    """Give log Z from factors that are not in logs, fill `beliefs`, and add to `changes`.

    `unary` is overwritten, first by the states' predicted probabilities.
    """
    (count, states), log_z = unary.shape, 0.0
    for t in range(count):
        link, total = link_of[t], 0.0
        for k in range(states):
            predicted = 1.0 if link < 0 else 0.0
            for j in range(0 if link < 0 else states):
                predicted += beliefs[t - 1, j] * links[link, j, k]
            beliefs[t, k], unary[t, k] = predicted * unary[t, k], predicted
            total += beliefs[t, k]
        for k in range(states):
            beliefs[t, k] /= total
        log_z += np.log(total)
    for t in range(count - 1, 0, -1):
        link = link_of[t]
        if link < 0:
            continue
        for k in range(states):
            unary[t, k] = beliefs[t, k] / unary[t, k]
        total = 0.0
        for j in range(states):
            smoothed = 0.0
            for k in range(states):
                joint = beliefs[t - 1, j] * links[link, j, k] * unary[t, k]
                changes[link, j, k] += joint
                smoothed += joint
            beliefs[t - 1, j], total = smoothed, total + smoothed
        # Rounding must not lift a certain state above 1, nor leave it below.
        for j in range(states):
            beliefs[t - 1, j] /= total
    return log_z
