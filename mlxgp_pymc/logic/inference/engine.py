"""What every method of inference offers: an `Engine` for a network, and its `Solution`s."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.inference.sat import Contradiction, find_contradiction
from mlxgp_pymc.logic.inference.sum_product import Collected, SummingTree, collect, distribute
from mlxgp_pymc.logic.network import Edits, Factors, Network


class EngineSettings(NamedTuple):
    """How an engine was built.

    Attributes
    ----------
    method, budget
        As given to `engine_for`, or as it resolved them.
    rebuild
        Gives the engine for another network.
    hard_rules
        Rules on whose hardness the structure rests.
    """

    method: str
    budget: int
    rebuild: Callable[[Network], "Engine"]
    hard_rules: Collection[int]


class Engine(ABC):
    """Holds a network's structure, and solves it again and again with new numbers.

    No answer depends on an earlier call: what is remembered only saves repeating work. Several
    threads may use one engine.
    """

    exact, method = True, "junction tree"
    solution_type: type["Solution"]

    def __init__(self, network: Network, tree: SummingTree, settings: EngineSettings) -> None:
        self.network, self.tree = network, tree
        self.settings, self.budget = settings, settings.budget

    @property
    def size(self) -> int:
        """The entries of all its tables, to which the time of a solve is proportional."""
        return self.tree.layout.size

    def solve(
        self,
        unary: Floats | None = None,
        weights: Floats | None = None,
        start: "Solution | None" = None,
        *,
        pairwise: Floats | None = None,
    ) -> "Solution":
        """Marginals and log Z, with `unary`, `weights` and `pairwise` in place of the network's.

        It is for inner loops. Unless the engine is `exact` it is unchecked belief propagation,
        which begins at `start`, a solution of a similar problem.
        """
        network = self.network_with(unary, weights, pairwise)
        if self._softens(network):
            return self._rebuilt(network).solve()
        return self._solve(network, start)

    def infer(
        self,
        unary: Floats | None = None,
        weights: Floats | None = None,
        *,
        pairwise: Floats | None = None,
    ) -> "Solution":
        """As `solve`, but by a method whose `error` is small: the answer to report."""
        network = self.network_with(unary, weights, pairwise)
        return self._rebuilt(network).infer() if self._softens(network) else self._infer(network)

    def draw(
        self,
        rng: np.random.Generator,
        world: Ints,
        unary: Floats | None = None,
        weights: Floats | None = None,
    ) -> Ints:
        """One reversible Markov chain move from a feasible `world`, which is left unchanged.

        If the engine is `exact` it is an independent draw.
        """
        collected, _ = self.collect(self.network_with(unary, weights))
        return self.descend(collected, rng.random((1, len(self.tree.order))))[0]

    def collect(self, network: Network, *, maximise: bool = False) -> tuple[Collected, float]:
        """The upward pass, and the part of log Z that it takes out of the messages."""
        potentials, constant = self.potentials(network)
        collected = collect(self.tree, potentials, network.unary, maximise=maximise)
        log_z = constant + float(collected.shifts.sum())
        if not -np.inf < log_z < np.inf or not self.exact:
            if not (network.unary < np.inf).all() or not np.isfinite(network.pairwise).all():
                raise ValueError("A likelihood given to the rules is NaN or infinite.")
            if not np.isfinite(log_z):
                raise find_contradiction(network)
        return collected, log_z

    def network_with(
        self, unary: Floats | None, weights: Floats | None = None, pairwise: Floats | None = None
    ) -> Network:
        """The network with copies of these numbers in place of its own."""
        own, numbers = self.network, {}
        for name, given in (("unary", unary), ("weights", weights), ("pairwise", pairwise)):
            numbers[name] = np.array(getattr(own, name) if given is None else given, dtype=float)
            if numbers[name].shape != (shape := getattr(own, name).shape):
                raise ValueError(f"Expected {name} of shape {shape}, not {numbers[name].shape}.")
        if not all(weight > -np.inf for weight in numbers["weights"].tolist()):
            raise ValueError("A rule's weight is NaN or minus infinity.")
        unary, weights, pairwise = numbers.values()
        return Network(
            own.cardinalities, unary, own.factors, weights, own.pairs, pairwise, own.auxiliary
        )

    @abstractmethod
    def potentials(self, network: Network) -> tuple[Floats, float]:
        """(entries,) the log factors in the tree's tables, and a constant that they leave out."""

    @abstractmethod
    def descend(self, collected: Collected, uniforms: Floats) -> Ints:
        """(worlds, variables) the worlds that `uniforms`, of the same shape, pick."""

    def _solve(self, network: Network, start: "Solution | None") -> "Solution":
        collected, log_z = self.collect(network)
        solution = self.solution_type(self, network, collected, *distribute(self.tree, collected))
        solution.log_z = log_z
        return solution

    def _infer(self, network: Network) -> "Solution":
        return self._solve(network, None)

    def _softens(self, network: Network) -> bool:
        return any(network.weights[rule] < np.inf for rule in self.settings.hard_rules)

    def _rebuilt(self, network: Network) -> "Engine":
        """For a network in which hard rules are soft. Those whose weight is now 0 are left out."""
        idle = {rule for rule in self.settings.hard_rules if not network.weights[rule]}
        kept = tuple(block for block in network.factors if block.rule not in idle)
        return self.settings.rebuild(replace(network, factors=kept))


class Solution(ABC):
    """The distribution over the worlds of `network`, which holds the numbers that were solved.

    Attributes
    ----------
    separators : (separator entries,)
        The probability of each entry of the tree's separators.
    marginals : (total states,)
        Laid out like `unary`.
    log_z
        The log of the sum of all worlds' scores; Bethe's approximation unless the engine is exact.
    error
        An estimate of the largest error in a marginal.
    """

    log_z: float
    error, converged = 0.0, True

    def __init__(
        self,
        engine: Engine,
        network: Network,
        collected: Collected,
        separators: Floats,
        marginals: Floats,
    ) -> None:
        self.engine, self.network, self.method = engine, network, engine.method
        self.collected, self.separators, self.marginals = collected, separators, marginals
        self.unary, self.weights, self.pairwise = network.unary, network.weights, network.pairwise

    @cached_property
    def joints(self) -> Floats:
        """(entries,) the probability of each entry of the tree's tables."""
        layout = self.engine.tree.layout
        widths = layout.widths.repeat(np.diff(layout.messages))
        return self.collected.conditionals * self.separators.repeat(widths)

    def refined(self, state: Mapping[str, Any] | None = None) -> "Solution":
        """What `Engine.infer` gives for the same numbers; this solution, if that is as good.

        With the `state` that an earlier such answer gave, it is that answer again.
        """
        return self

    def to_state(self) -> dict[str, Any] | None:
        """What the network's numbers do not settle: the findings of Monte Carlo, if it was run."""
        return None

    def expected_counts(self) -> Floats:
        """(rules,) the expected number of true groundings: the gradient of log Z."""
        rules = np.repeat(self._blocks[0], self._blocks[1])
        return np.bincount(rules, self._truths, len(self.weights)).astype(float)

    def truth_probabilities(self, factors: Factors) -> Floats:
        """(groundings,) the probability that each grounding in a block of the network holds."""
        blocks = (block is factors for block in self.network.factors)
        end = next(compress(np.cumsum(self._blocks[1]), blocks))
        return self._truths[end - len(factors.variables) : end].clip(0.0, 1.0)

    def best_world(self) -> Ints:
        """The most probable world; unless exact, one that no block of variables can better."""
        collected, _ = self.engine.collect(self.network, maximise=True)
        return self.engine.descend(collected, np.zeros((1, len(self.engine.tree.order))))[0]

    def sample(self, rng: np.random.Generator, size: int, burn_in: int = 30) -> Ints:
        """(size, variables) feasible worlds, which are independent if the engine is exact."""
        return self.engine.descend(self.collected, rng.random((size, len(self.engine.tree.order))))

    def marginals_after(self, edits: Edits, others: Sequence["Solution"] = ()) -> Floats:
        """(cases, solutions, states) the marginal of each case's target, had it alone been applied.

        The solutions are this one, and then `others` of the same engine, which share the work.
        """
        if not len(edits.targets):
            return np.zeros((0, 1 + len(others), 0))
        answers = self._after(edits, others)
        if impossible := np.flatnonzero(np.isnan(answers[..., 0]).any(axis=1)).tolist():
            raise Contradiction(cases=impossible)
        return answers

    def probability_after(self, edits: Edits, others: Sequence["Solution"] = ()) -> Floats:
        """(solutions,) that the Boolean target of one case, which removes nothing, is true.

        It is NaN where no world is possible.
        """
        return self._after(edits, others)[0, :, 1]

    @abstractmethod
    def pair_marginals(self) -> Floats:
        """(pairs, states, states) the joint probabilities of the network's `pairs`."""

    @abstractmethod
    def _after(self, edits: Edits, others: Sequence["Solution"]) -> Floats:
        """As `marginals_after`, with NaN where no world is possible."""

    @abstractmethod
    def _truth_probabilities(self) -> Floats:
        """(groundings,) of all the blocks in turn."""

    @cached_property
    def _truths(self) -> Floats:
        return self._truth_probabilities()

    @cached_property
    def _blocks(self) -> Ints:
        """(2, blocks) the rule of each, and its number of groundings."""
        sizes = [(block.rule, len(block.variables)) for block in self.network.factors]
        return np.array(sizes, dtype=np.int64).reshape(-1, 2).T
