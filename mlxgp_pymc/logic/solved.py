"""Beliefs from a solved network."""

import numpy as np

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.logic.beliefs import Beliefs
from mlxgp_pymc.logic.grounding import (
    CASE,
    KNOWN,
    Bindings,
    Grounding,
    GroundLiteral,
    TseitinEncoder,
    position_in,
    tabulate,
)
from mlxgp_pymc.logic.inference import Contradiction, Solution
from mlxgp_pymc.logic.queries import Question


class SolvedBeliefs(Beliefs):
    """Exact where that is affordable, and otherwise with an estimate of the error."""

    def __init__(self, grounding: Grounding, solution: Solution) -> None:
        self.solution = found = solution.refined()
        super().__init__(
            grounding, found.marginals, found.method, converged=found.converged, error=found.error
        )

    @property
    def log_z(self) -> float:
        """The log of equation 1's normaliser, over the worlds that agree with the evidence."""
        soft = np.isfinite(self.solution.weights)
        return self.solution.log_z + float(
            self.solution.weights[soft] @ self.grounding.settled[soft]
        )

    def _best_world(self) -> Ints:
        return self.solution.best_world()

    def _probability(self, asked: Question, supposed: Question | None) -> float:
        """Add a variable that equals the formula, and a hard factor for what is supposed."""
        grounding, row = self.grounding, Bindings(1, {CASE: np.zeros(1, int)})
        encoder, hard = TseitinEncoder(grounding.numbering.next_id), len(grounding.plans)
        circuit = asked.circuit(grounding.universe, encoder)
        if supposed is None and isinstance(circuit, GroundLiteral):
            if circuit.variables[0] == KNOWN:
                return float(circuit.states[0])
            if (variable := position_in(grounding.numbering.ids, circuit.variables)[0]) >= 0:
                return self.marginals[grounding.network.offsets[variable] + circuit.states[0]]

        target, place = encoder.fresh(1), asked.plan.rule.place
        encoder.define(target, circuit, row)
        if supposed is None:
            edits = grounding.edits(encoder.tabulate_definitions(hard, place), target)
            return self.solution.probability_after(edits)
        blocks, _, false = tabulate(supposed.circuit(grounding.universe, encoder), row, hard, place)
        if false.any():
            raise supposed.impossible()
        edits = grounding.edits(blocks + encoder.tabulate_definitions(hard, place), target)
        try:
            return self.solution.probability_after(edits)
        except Contradiction:
            raise supposed.impossible() from None
