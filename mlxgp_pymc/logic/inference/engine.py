"""An engine holds a network's structure, and solves it again and again with new numbers."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.inference.cascades import Cascades
from mlxgp_pymc.logic.inference.core import Core
from mlxgp_pymc.logic.inference.gibbs import Gibbs
from mlxgp_pymc.logic.inference.ordering import HUB_DEGREE
from mlxgp_pymc.logic.inference.passes import Collected, collect, descend, distribute
from mlxgp_pymc.logic.inference.satisfiability import find_contradiction, impossible_states
from mlxgp_pymc.logic.inference.scopes import Scopes, log_tables
from mlxgp_pymc.logic.inference.solution import Solution
from mlxgp_pymc.logic.inference.thinning import thinned
from mlxgp_pymc.logic.inference.tree import Tree, build_tree
from mlxgp_pymc.logic.network import Network
from mlxgp_pymc.resources import require_memory

# Table entries that exact inference may use: a base, and more for each variable, up to a ceiling.
BUDGET_FOR_ONE_USE = 2**25
BUDGET_FOR_REUSE = 2**19
BUDGET_PER_VARIABLE = 2**11
LARGEST_BUDGET = 2**26
# Belief propagation is at its worst on hard or strong rules, so exactness is then worth more.
STRONG_WEIGHT, STRONG_RULES_ALLOWANCE = 5.0, 4
BYTES_PER_ENTRY = 32
BYTES_PER_GROUND_ATOM = 300  # the peak, while the tree and its messages are laid out
_REMEDY = "Use fewer constants or rules."


def engine_for(network: Network, method: str = "auto", *, reused: bool = False) -> "Engine":
    """Build the structure on which a network is solved.

    Parameters
    ----------
    method
        "auto" is exact wherever that is affordable. "exact" refuses a network that is too wide.
        "approximate" sums out only the variables with at most two neighbours.
    reused
        Whether it will be solved hundreds of times, as in EM, so that less is affordable.
    """
    if method not in ("auto", "exact", "approximate"):
        raise ValueError(f"method must be 'auto', 'exact' or 'approximate', not {method!r}.")
    atoms = sum(block.variables.size for block in network.factors)
    require_memory(BYTES_PER_GROUND_ATOM * atoms, "Inference", _REMEDY)
    cardinalities = np.array(network.cardinalities, dtype=np.int64)
    budget = LARGEST_BUDGET if method == "exact" else _budget(network, reused)
    factors = Scopes.of_blocks(network.factors)
    most_neighbours = 2 if method == "approximate" else HUB_DEGREE
    tree, thinned_rules = build_tree(cardinalities, factors, budget, most_neighbours), list[int]()
    if len(tree.core) and method != "approximate":
        factors, thinned_rules = thinned(network, factors)
        tree = build_tree(cardinalities, factors, budget) if thinned_rules else tree
    if method == "exact" and len(tree.core):
        raise ValueError(
            f"The rules link {len(tree.core):,} atoms too densely for exact inference: the "
            f"junction tree would exceed {budget:,} entries. Use method='auto' to approximate."
        )
    require_memory(BYTES_PER_ENTRY * tree.wiring.tables[-1], "Inference", _REMEDY)
    return Engine(network, factors, tree, thinned_rules)


def _budget(network: Network, reused: bool) -> int:
    budget = BUDGET_FOR_REUSE if reused else BUDGET_FOR_ONE_USE
    budget += BUDGET_PER_VARIABLE * len(network.cardinalities)
    if any(abs(network.weights[block.rule]) >= STRONG_WEIGHT for block in network.factors):
        budget *= STRONG_RULES_ALLOWANCE
    return min(budget, LARGEST_BUDGET)


class Engine:
    """A junction tree, with belief propagation or Gibbs sampling in its core if it has one.

    No answer depends on an earlier call: what is remembered only saves repeating work.

    Attributes
    ----------
    exact
        Whether the tree covers the whole network.
    method
        "junction tree" or "belief propagation".
    """

    def __init__(
        self, network: Network, factors: Scopes, tree: Tree, thinned_rules: list[int]
    ) -> None:
        self._thinned_rules = thinned_rules
        self.network, self.tree, self.nesting = network, tree, tree.nest(factors)
        self.exact = not len(tree.core)
        self.method = "junction tree" if self.exact else "belief propagation"
        self._last_potentials: tuple[bytes, Floats] | None = None
        self._last_impossible: tuple[bytes, Bools] | None = None

    def solve(
        self,
        unary: Floats | None = None,
        weights: Floats | None = None,
        start: Solution | None = None,
    ) -> Solution:
        """Marginals and log Z, with `unary` and `weights` in place of the network's own.

        `start`, a solution of a similar problem, is where belief propagation begins.
        """
        unary, weights = self._numbers(unary, weights)
        if any(weights[rule] < np.inf for rule in self._thinned_rules):
            # The factors that were left out are implied only while these rules are hard.
            return engine_for(self.network_with(unary, weights), reused=True).solve()
        collected, log_z = self.collect(unary, weights)
        if self.exact:
            joints, marginals = distribute(self.tree, collected, 1.0)
            return Solution(self, unary, weights, marginals, log_z, collected, joints, None)
        propagated = self.core.propagate(
            collected,
            np.where(self._impossible(unary, weights), -np.inf, unary),
            start.propagated.messages if start and start.propagated else None,
        )
        log_z += float(propagated.log_z.sum())
        if log_z == -np.inf:
            raise find_contradiction(self.network_with(unary, weights))
        joints, marginals = self.core.distribute(collected, propagated)
        return Solution(self, unary, weights, marginals, log_z, collected, joints, propagated)

    def draw(self, rng: np.random.Generator, world: Ints, unary: Floats | None = None) -> Ints:
        """One exact Markov chain move from a feasible `world`, which is left unchanged.

        With no core it is an independent draw; otherwise a blocked Gibbs sweep over the core.
        """
        unary, weights = self._numbers(unary, None)
        collected, _ = self.collect(unary, weights)
        worlds = np.array(world, dtype=np.int64, ndmin=2)
        if not self.exact:
            states = worlds[0, self.tree.core]
            self.gibbs.sweep(rng, states, collected, unary)
            worlds[0, self.tree.core] = states
        return descend(self.tree, collected, worlds, rng.random((1, len(self.tree.order))))[0]

    def collect(
        self, unary: Floats, weights: Floats, *, maximise: bool = False
    ) -> tuple[Collected, float]:
        """The upward pass, and the part of log Z that it takes out of the messages."""
        collected = collect(self.tree, self._potentials(weights), unary, maximise=maximise)
        log_z = float(collected.shifts.sum())
        if not -np.inf < log_z < np.inf or not self.exact:
            if not (unary < np.inf).all():
                raise ValueError("A likelihood given to the rules is NaN or infinite.")
            if not np.isfinite(log_z):
                raise find_contradiction(self.network_with(unary, weights))
        return collected, log_z

    def network_with(self, unary: Floats, weights: Floats) -> Network:
        return replace(self.network, unary=unary, weights=weights)

    @cached_property
    def core(self) -> Core:
        return Core(self.tree)

    @cached_property
    def gibbs(self) -> Gibbs:
        return Gibbs(self.core, self.collect(*self._numbers(None, None))[0])

    @cached_property
    def truths(self) -> Floats:
        """The blocks' truth tables, end to end, as 0 and 1."""
        return log_tables(self.network.factors, np.ones(len(self.network.weights)))

    @cached_property
    def cascades(self) -> Cascades:
        return Cascades.of(self.tree.cardinalities, self.nesting.inner)

    def _numbers(self, unary: Floats | None, weights: Floats | None) -> tuple[Floats, Floats]:
        network = self.network
        unary = np.array(network.unary if unary is None else unary, dtype=float)
        weights = np.array(network.weights if weights is None else weights, dtype=float)
        if unary.shape != network.unary.shape or weights.shape != network.weights.shape:
            raise ValueError(
                f"Expected {len(network.unary)} unary terms and {len(network.weights)} weights, "
                f"not shapes {unary.shape} and {weights.shape}."
            )
        return unary, weights

    def _potentials(self, weights: Floats) -> Floats:
        key, last = weights.tobytes(), self._last_potentials
        if last is None or last[0] != key:
            if not (weights > -np.inf).all():
                raise ValueError("A rule's weight is NaN or minus infinity.")
            values = log_tables(self.network.factors, weights)
            last = key, self.nesting.add(values, np.zeros(self.tree.wiring.tables[-1]))
            self._last_potentials = last
        return last[1]

    def _impossible(self, unary: Floats, weights: Floats) -> Bools:
        """States that the hard rules exclude, which belief propagation alone may overlook."""
        excluded, hard = unary == -np.inf, weights == np.inf
        if not any(hard[block.rule] for block in self.network.factors):
            return excluded
        key, last = excluded.tobytes() + hard.tobytes(), self._last_impossible
        if last is None or last[0] != key:
            last = key, impossible_states(self.network_with(unary, weights))
            self._last_impossible = last
        return last[1]
