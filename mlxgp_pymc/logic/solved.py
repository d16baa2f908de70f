"""Beliefs from a solved network, or from a mixture of its solutions."""

from collections.abc import Sequence

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.beliefs import Beliefs
from mlxgp_pymc.logic.grounding import (
    CASE,
    KNOWN,
    Bindings,
    GroundBlock,
    Grounding,
    GroundLiteral,
    TseitinEncoder,
    position_in,
    tabulate,
)
from mlxgp_pymc.logic.inference import Solution
from mlxgp_pymc.logic.queries import Question


class SolvedBeliefs(Beliefs):
    """Exact where that is affordable, and otherwise with an estimate of the error.

    `shares` weigh the `solutions`. The first of those gives `log_z` and the most probable world.
    """

    def __init__(
        self, grounding: Grounding, solutions: Sequence[Solution], shares: Sequence[float] = (1.0,)
    ) -> None:
        self.solution, *self._others = found = [each.refined() for each in solutions]
        self._shares, self._each = np.array(shares), np.array([each.marginals for each in found])
        marginals, converged = self._shares @ self._each, all(each.converged for each in found)
        super().__init__(grounding, marginals.clip(max=1), found[0].method, converged=converged)

    @property
    def error(self) -> float:
        return float(self._shares @ [each.error for each in (self.solution, *self._others)])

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
        each, shares = self._in_each(asked, supposed), self._shares
        if supposed is not None and self._others:
            shares = shares * self._in_each(supposed, None)
            # What is given may be too rare for a float, and yet possible.
            shares = shares if shares.any() else self._shares
        if not (counts := (shares > 0) & ~np.isnan(each)).any():
            raise (supposed or asked).impossible()
        return each[counts] @ shares[counts] / shares[counts].sum()

    def _in_each(self, asked: Question, supposed: Question | None) -> Floats:
        """(solutions,) from a variable that equals the formula, and a hard factor for what is
        supposed. It is NaN where that is impossible."""
        grounding, row = self.grounding, Bindings(1, {CASE: np.zeros(1, int)})
        encoder, hard = TseitinEncoder(grounding.numbering.next_id), len(grounding.plans)
        circuit = asked.circuit(grounding.universe, encoder)
        if supposed is None and isinstance(circuit, GroundLiteral):
            if circuit.variables[0] == KNOWN:
                return np.full(len(self._shares), float(circuit.states[0]))
            if (variable := position_in(grounding.numbering.ids, circuit.variables)[0]) >= 0:
                return self._each[:, grounding.network.offsets[variable] + circuit.states[0]]
        target, place, blocks = encoder.fresh(1), asked.plan.rule.place, list[GroundBlock]()
        encoder.define(target, circuit, row)
        if supposed is not None:
            circuit = supposed.circuit(grounding.universe, encoder)
            blocks, _, false = tabulate(circuit, row, hard, place)
            if false.any():
                raise supposed.impossible()
        edits = grounding.edits(blocks + encoder.tabulate_definitions(hard, place), target)
        return self.solution.probability_after(edits, self._others)
