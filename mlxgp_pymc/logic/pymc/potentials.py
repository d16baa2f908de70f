"""Equation 1 of the MLxGP paper in PyTensor: each rule's score, and the normaliser."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.gp.pymc_private import run_in_python
from mlxgp_pymc.gp.tensors import Tensor, gather
from mlxgp_pymc.logic.grounding import Grounding
from mlxgp_pymc.logic.inference import Engine
from mlxgp_pymc.logic.inference.scopes import Scopes
from mlxgp_pymc.logic.language.weights import MAX_WEIGHT
from mlxgp_pymc.logic.network import Factors
from mlxgp_pymc.ragged import split_by


def rule_scores(
    grounding: Grounding, weights: Tensor, world: Tensor, numbers: Ints | None = None
) -> dict[str, Tensor]:
    """w_i n_i(world) for each rule, by the name of its Potential: `rule_1`, `rule_2`, ...

    Rules that share one of `numbers`, as the copies of a template may, are added together.
    """
    network, last = grounding.network, grounding.definitions
    numbers = np.arange(1, last + 1) if numbers is None else numbers
    names = [*(f"rule_{number}" for number in numbers), "rule_definitions"]
    blocks: dict[str, list[Factors]] = {}
    for block in network.factors:
        blocks.setdefault(names[block.rule], []).append(block)
    scores = {}
    definitions = [np.array([last])] if names[last] in blocks else []
    for rules in split_by(numbers) + definitions:
        holds, rule = _truths(blocks.get(names[rules[0]], []), world)
        if network.weights[rules[0]] == np.inf:
            score = pt.switch(holds.all(), 0.0, -np.inf).astype("float64")
        else:
            settled = weights[rules] @ grounding.settled[rules]
            score = (gather(weights, rule) * holds).sum() + settled
        scores[names[rules[0]]] = score
    return scores


def log_normaliser(grounding: Grounding, engine: Engine, weights: Tensor) -> Tensor:
    """log Z over the worlds that agree with the evidence, from an `engine` that is exact."""
    soft = np.flatnonzero(np.isfinite(grounding.network.weights))
    log_z, _ = LogPartition(engine)(weights)
    return log_z + weights[soft] @ grounding.settled[soft]


class LogPartition(Op):
    """From (rules,) weights to a network's log Z, and its gradient: the expected counts."""

    __props__ = ("engine",)

    def __init__(self, engine: Engine) -> None:
        self.engine, self._soft = engine, np.isfinite(engine.network.weights)

    def make_node(self, weights: Tensor) -> Apply:
        run_in_python(LogPartition)
        return Apply(self, [pt.cast(weights, "float64")], [pt.dscalar(), pt.dvector()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        [weights] = inputs
        log_z, counts = np.nan, weights * np.nan  # so that a diverging trajectory is rejected
        if (abs(weights[self._soft]) < MAX_WEIGHT).all():
            solution = self.engine.solve(weights=weights)
            log_z, counts = solution.log_z, solution.expected_counts()
        outputs[0][0], outputs[1][0] = np.array(log_z), np.where(self._soft, counts, 0.0)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        if not isinstance(cotangents[1].type, DisconnectedType):
            return [grad_not_implemented(self, 0, inputs[0], "log Z has no second derivative.")]
        return [cotangents[0] * outputs[1]]


def _truths(blocks: list[Factors], world: Tensor) -> tuple[Tensor, Ints]:
    """Whether each grounding of the blocks holds, by one look-up; and the rule of each."""
    sizes, tables = [len(block.variables) for block in blocks], Scopes.of_blocks(blocks)
    is_used = np.arange(tables.arities.max(initial=1)) < tables.arities[:, None]
    variables, strides = np.zeros((2, *is_used.shape), np.int64)
    variables[is_used], strides[is_used] = tables.variables, tables.strides
    table = np.concatenate([*(block.truth.ravel() for block in blocks), [False]])
    entries = tables.firsts + (gather(world, variables) * strides).sum(axis=1)
    rules = np.repeat(np.array([block.rule for block in blocks], np.int64), sizes)
    # A state out of range has no density already, and must not index past the table.
    return pt.as_tensor(table)[pt.clip(entries, 0, len(table) - 1)], rules
