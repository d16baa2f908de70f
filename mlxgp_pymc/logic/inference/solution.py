"""A solved network, and the questions that it can answer."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.inference.edits import marginals_after
from mlxgp_pymc.logic.inference.passes import Collected, descend
from mlxgp_pymc.logic.inference.propagation import Propagated
from mlxgp_pymc.logic.inference.satisfiability import world_like
from mlxgp_pymc.logic.inference.surroundings import Surroundings
from mlxgp_pymc.logic.network import Edits, Factors
from mlxgp_pymc.progress import track

if TYPE_CHECKING:
    from mlxgp_pymc.logic.inference.engine import Engine


@dataclass(eq=False)
class Solution:
    """The distribution over worlds for one set of unary terms and weights.

    Attributes
    ----------
    marginals : (total states,)
        Laid out like `unary`.
    log_z
        The log of the sum of all worlds' scores; Bethe's approximation if the network is wide.
    joints : (clique entries,)
        The probability of each entry of each clique.
    propagated
        The beliefs in the core, if there is one.
    """

    engine: "Engine" = field(repr=False)
    unary: Floats = field(repr=False)
    weights: Floats
    marginals: Floats
    log_z: float
    collected: Collected = field(repr=False)
    joints: Floats = field(repr=False)
    propagated: Propagated | None = field(repr=False)

    @property
    def method(self) -> str:
        return self.engine.method

    @property
    def converged(self) -> bool:
        return self.propagated is None or self.propagated.converged

    def expected_counts(self) -> Floats:
        """(rules,) the expected number of true groundings: the gradient of log Z."""
        counts = np.zeros(len(self.weights))
        for block, probabilities in zip(self.engine.network.factors, self._truths, strict=True):
            counts[block.rule] += probabilities.sum()
        return counts

    def truth_probabilities(self, factors: Factors) -> Floats:
        """(groundings,) the probability that each grounding in a block of the network holds."""
        blocks = (block is factors for block in self.engine.network.factors)
        return np.minimum(next(compress(self._truths, blocks)), 1.0)

    def best_world(self) -> Ints:
        """The most probable world; in a wide network, one that no block of variables can better."""
        engine = self.engine
        collected, _ = engine.collect(self.unary, self.weights, maximise=True)
        worlds = np.zeros((1, len(engine.tree.cardinalities)), dtype=np.int64)
        if not engine.exact:
            states = self._feasible_core(self.marginals)
            engine.gibbs.climb(states, collected, self.unary)
            worlds[0, engine.tree.core] = states
        return descend(engine.tree, collected, worlds, np.zeros((1, len(engine.tree.order))))[0]

    def sample(self, rng: np.random.Generator, size: int, burn_in: int = 30) -> Ints:
        """(size, variables) feasible worlds: independent, or a Gibbs chain in a wide network."""
        tree = self.engine.tree
        worlds = np.zeros((size, len(tree.cardinalities)), dtype=np.int64)
        if not self.engine.exact:
            states = self._feasible_core(self.marginals / rng.exponential(size=len(self.unary)))
            for draw in track(range(-burn_in, size), "Sampling worlds", total=burn_in + size):
                self.engine.gibbs.sweep(rng, states, self.collected, self.unary)
                if draw >= 0:
                    worlds[draw, tree.core] = states
        return descend(tree, self.collected, worlds, rng.random((size, len(tree.order))))

    def marginals_after(self, edits: Edits) -> Floats:
        """(cases, states) the marginal of each case's target, had that case alone been applied.

        Exact in a narrow network. In a wide one, the rest of the core keeps its messages.
        """
        network = self.engine.network_with(self.unary, self.weights)
        return marginals_after(network, self._surroundings, edits)

    def _feasible_core(self, liking: Floats) -> Ints:
        network = self.engine.network_with(self.unary, self.weights)
        return world_like(network, liking)[self.engine.tree.core]

    @cached_property
    def _surroundings(self) -> Surroundings:
        return Surroundings(self)

    @cached_property
    def _truths(self) -> list[Floats]:
        engine = self.engine
        probabilities = engine.nesting.expectations(engine.truths, self.joints)
        ends = np.cumsum([len(block.variables) for block in engine.network.factors], dtype=int)
        return np.split(probabilities, ends)[:-1]
