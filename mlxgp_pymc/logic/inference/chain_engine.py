"""Forward-backward (Rabiner, 1989) for a long network that is one homogeneous Markov chain.

It gives marginals, log Z and expected counts without the junction tree, which is built only
when something else is asked.
"""

from functools import cached_property

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.logic.inference.engine import EngineSettings, Solution
from mlxgp_pymc.logic.inference.junction_tree import JunctionTree, build_tree, summing_cliques
from mlxgp_pymc.logic.inference.scopes import Nesting, Scopes
from mlxgp_pymc.logic.inference.sum_product import Collected, distribute
from mlxgp_pymc.logic.inference.tree_engine import TreeEngine, TreeSolution
from mlxgp_pymc.logic.network import Network

SHORTEST = 500  # variables, below which the tree is as quick
# While no transition is less likely than this, in logs, a state that underflows can never matter.
WIDEST_RANGE = 150.0


def is_chain(network: Network) -> bool:
    """Whether every block is of one variable, or soft and of the same consecutive pairs."""
    sizes, links = network.cardinalities, [b for b in network.factors if b.truth.ndim != 1]
    if len(sizes) < SHORTEST or len(network.pairs) or not links or (sizes != sizes[0]).any():
        return False
    if any(network.weights[block.rule] == np.inf for block in links):
        return False
    pairs = links[0].variables
    if pairs.shape[1] != 2 or not all(np.array_equal(block.variables, pairs) for block in links):
        return False
    return bool((pairs[:, 1] == pairs[:, 0] + 1).all() and np.bincount(pairs[:, 1]).max() == 1)


class ChainEngine(TreeEngine):
    """For a network that `is_chain`. The tree takes over if a link is very strong."""

    def __init__(self, network: Network, settings: EngineSettings) -> None:
        self.network, self.settings, self.budget = network, settings, settings.budget

    @cached_property
    def tree(self) -> JunctionTree:  # type: ignore[override]
        sizes = self.network.cardinalities.astype(np.int64)
        scopes = Scopes.of_blocks(self.network.factors)
        return build_tree(sizes, scopes, summing_cliques(sizes, scopes, self.budget))

    @cached_property
    def factors(self) -> Nesting:  # type: ignore[override]
        return self.tree.nest(Scopes.of_blocks(self.network.factors))

    @cached_property
    def pairs(self) -> Nesting:  # type: ignore[override]
        count = sum(len(block.variables) for block in self.network.factors)
        return self.tree.nest(Scopes.of_pairs(self.network), count)

    @cached_property
    def is_linked(self) -> Bools:
        """(variables,) whether each has a link from the one before."""
        pairs = next(block.variables for block in self.network.factors if block.truth.ndim == 2)
        return np.bincount(pairs[:, 1], minlength=len(self.network.cardinalities)) > 0

    def _solve(self, network: Network, start: Solution | None) -> Solution:
        unary = network.unary.reshape(len(self.is_linked), -1).copy()
        link = np.zeros((unary.shape[1],) * 2)
        for block in network.factors:
            table = block.log_table(network.weights[block.rule])
            if table.ndim == 2:
                link += table
            else:
                np.add.at(unary, block.variables[:, 0], table)
        if link.min() > link.max() - WIDEST_RANGE:
            log_z = _shift(unary) + link.max() * self.is_linked.sum()
            if np.isfinite(log_z):
                scaled = np.exp(unary, out=unary), np.exp(link - link.max())
                total, marginals, changes = _forward_backward(*scaled, self.is_linked)
                return ChainSolution(self, network, log_z + total, marginals, changes)
        return super()._solve(network, start)


class ChainSolution(TreeSolution):
    """`marginals` are (variables, states), and `changes` counts each transition."""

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

    def expected_counts(self) -> Floats:
        counts = np.zeros(len(self.weights))
        marginals = self.marginals.reshape(-1, len(self._changes))
        for block in self.network.factors:
            is_link = block.truth.ndim == 2
            own = self._changes if is_link else marginals[block.variables[:, 0]].sum(axis=0)
            counts[block.rule] += own[block.truth].sum()
        return counts


@jit()
def _shift(logs: Floats) -> float:
    """Take its maximum from each row, in place, and give their sum; NaN if any entry is."""
    total = 0.0
    for t in range(len(logs)):
        top = -np.inf
        for k in range(logs.shape[1]):
            top = max(top, logs[t, k])
        for k in range(logs.shape[1]):
            logs[t, k] -= top
            if np.isnan(logs[t, k]):
                return np.nan
        total += top
    return total


@jit(error_model="numpy")
def _forward_backward(
    unary: Floats, link: Floats, is_linked: Bools
) -> tuple[float, Floats, Floats]:
    """From factors that are not in logs: log Z, the marginals, and the expected transitions."""
    count, states = unary.shape
    beliefs, predicted, log_z = np.empty(unary.shape), np.ones(unary.shape), 0.0
    for t in range(count):
        total = 0.0
        for k in range(states):
            if is_linked[t]:
                reached = 0.0
                for j in range(states):
                    reached += beliefs[t - 1, j] * link[j, k]
                predicted[t, k] = reached
            total += predicted[t, k] * unary[t, k]
        for k in range(states):
            beliefs[t, k] = predicted[t, k] * unary[t, k] / total
        log_z += np.log(total)
    changes, ratios = np.zeros(link.shape), np.empty(states)
    for t in range(count - 1, 0, -1):
        if is_linked[t]:
            for k in range(states):
                ratios[k] = beliefs[t, k] / predicted[t, k]
            for j in range(states):
                total = 0.0
                for k in range(states):
                    joint = beliefs[t - 1, j] * link[j, k] * ratios[k]
                    changes[j, k] += joint
                    total += joint
                beliefs[t - 1, j] = min(total, 1.0)
    return log_z, beliefs, changes
