"""Beliefs from drawn worlds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlxgp_pymc.arrays import Bools, Ints
from mlxgp_pymc.logic.beliefs import Beliefs
from mlxgp_pymc.logic.grounding import (
    CASE,
    UNKNOWN,
    Bindings,
    Grounding,
    Numbering,
    TseitinEncoder,
    Universe,
    bounds,
)
from mlxgp_pymc.logic.inference.monte_carlo import CHAINS, largest_error
from mlxgp_pymc.logic.queries import Question

STATES_AT_ONCE = 1_000_000


class SampledBeliefs(Beliefs):
    """Frequencies over `worlds`, of shape (draws, variables). Batch means give the error."""

    def __init__(self, grounding: Grounding, worlds: Ints) -> None:
        network, batches = grounding.network, np.array_split(worlds, min(CHAINS, len(worlds)))
        counts = np.zeros((len(batches), len(network.unary)))
        for own, batch in zip(counts, batches, strict=True):
            for world in batch:
                own[network.offsets[:-1] + world] += 1
        super().__init__(grounding, counts.sum(axis=0) / len(worlds), "MCMC", converged=True)
        self.worlds, self._means = worlds, counts / [[len(batch)] for batch in batches]

    @cached_property
    def error(self) -> float:
        least = 3 / len(self.worlds)
        return min(max(largest_error(self._means), least), 1.0) if least < 1 else 1.0

    def _best_world(self) -> Ints:
        """The world that was drawn most often; among equals, the one with the likeliest states."""
        worlds, counts = np.unique(self.worlds, axis=0, return_counts=True)
        worlds, starts = worlds[counts == counts.max()], self.grounding.network.offsets[:-1]
        return max(worlds, key=lambda world: np.log(self.marginals[starts + world]).sum())

    def _probability(self, asked: Question, supposed: Question | None) -> float:
        holds = self._holds(asked)
        if supposed is None:
            return float(holds.mean())
        relevant = self._holds(supposed)
        if not relevant.any():
            raise supposed.plan.rule.place.error(
                f"What is given holds in none of the {len(relevant):,} draws."
            )
        return float(holds[relevant].mean())

    def _holds(self, question: Question) -> Bools:
        grounding, (draws, variables) = self.grounding, self.worlds.shape
        base, step = grounding.universe, max(STATES_AT_ONCE // max(variables, 1), 1)
        universe = _DrawnUniverse(base.evidence, base.context, grounding.numbering, self.worlds)
        batches = [range(first, min(first + step, draws)) for first in range(0, draws, step)]
        circuits = (question.circuit(universe, TseitinEncoder(0), batch) for batch in batches)
        return np.concatenate([bounds(circuit)[0] for circuit in circuits])


@dataclass(frozen=True)
class _DrawnUniverse(Universe):
    """Each case is a draw, in which everything is known."""

    numbering: Numbering
    worlds: Ints

    def informative(self, predicate: str) -> bool:
        return True

    def known_states(self, predicate: str, keys: Ints, rows: Bindings) -> Ints:
        layout = self.numbering.predicates[predicate]
        states = super().known_states(predicate, keys, rows)
        variables = self.numbering.variables(layout, keys)
        drawn = variables >= 0
        states[drawn] = self.worlds[rows[CASE][drawn], variables[drawn]]
        # An atom outside the network is independent of it, and has the same draws in every look-up.
        for key in np.unique(keys[states == UNKNOWN]):
            rng = np.random.default_rng(layout.first_id + key)
            uniform = rng.integers(layout.cardinality, size=len(self.worlds))
            states[keys == key] = uniform[rows[CASE][keys == key]]
        return states
