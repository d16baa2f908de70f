"""The ground network in PyTensor: random variables for a world, and a Potential for each rule."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.random.op import RandomVariable

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.pymc_private import logprob_dispatch, support_point_dispatch
from mlxgp_pymc.logic.network import Factors, Network
from mlxgp_pymc.mlxgp.gate.gate import Gate


class WorldPart(RandomVariable):
    """The next variables of a world, after those that are `given`.

    Its log density is that of the evidence on single variables: the rules are Potentials. Its
    random draws come from the whole network, so PyMC's prior predictive obeys the rules as well.
    The second input is a feasible value, and the third the evidence, (variables, most states).
    """

    __props__ = (*RandomVariable.__props__, "gate")
    name = "world"
    signature = "(g),(v),(v,s)->(v)"
    dtype = "int64"
    _print_name = ("MarkovLogic", r"\operatorname{MarkovLogic}")

    def __init__(self, gate: Gate, **kwargs: Any) -> None:
        self.gate = gate
        super().__init__(**kwargs)

    def rng_fn(
        self, rng: np.random.Generator, given: Ints, start: Ints, evidence: Floats, size: Any
    ) -> Ints:
        first, count = given.shape[-1], start.shape[-1]
        shape = given.shape[:-1] if size is None else tuple(size)
        givens = np.broadcast_to(given, (*shape, first))
        worlds = [complete(rng, self.gate, givens[index]) for index in np.ndindex(shape)]
        return np.reshape(worlds, (*shape, -1))[..., first : first + count]


@support_point_dispatch.register(WorldPart)
def _feasible_start(op: WorldPart, rv: Any, rng: Any, size: Any, *inputs: Any) -> Any:
    return inputs[1]


@logprob_dispatch.register(WorldPart)
def _log_evidence(op: WorldPart, values: Any, *inputs: Any, **kwargs: Any) -> Any:
    [value], evidence = values, inputs[-1]
    is_chosen = pt.eq(value[..., None], pt.arange(evidence.shape[-1]))
    return pt.switch(is_chosen, evidence, -np.inf).max(axis=-1).sum(axis=-1)


def complete(rng: np.random.Generator, gate: Gate, given: Ints) -> Ints:
    """A world from the rules whose first variables are `given`."""
    network = gate.network
    unary, kept = network.unary.copy(), network.offsets[: len(given)] + given
    unary[: network.offsets[len(given)]] = -np.inf
    unary[kept] = network.unary[kept]
    return gate.engine.solve(unary).sample(rng, 1)[0]


def add_world_part(
    name: str, dim: str, gate: Gate, given: pt.TensorVariable, start: Ints, variables: slice
) -> pt.TensorVariable:
    """Add the `variables` of the network to the current PyMC model."""
    network = gate.network
    cardinalities, offsets = network.cardinalities[variables], network.offsets[:-1][variables]
    states = np.arange(cardinalities.max())
    exists = states < cardinalities[:, None]
    evidence = np.where(exists, network.unary[offsets[:, None] + states * exists], -np.inf)
    inputs, rng = (
        (given, start[variables].astype("int64"), evidence),
        pt.random.shared_rng(seed=None),
    )
    _, part = WorldPart(gate)(*inputs, rng=rng, return_next_rng=True)
    return pm.modelcontext(None).register_rv(part, name, dims=(dim,))


def add_rules(gate: Gate, world: pt.TensorVariable) -> list[pt.TensorVariable]:
    """Add w_i n_i(world), equation 1 without log Z, as the Potentials `rule_1`, `rule_2`, ..."""
    network, settled = gate.network, gate.grounding.settled
    potentials = []
    for rule, weight in enumerate(network.weights):
        blocks = [block for block in network.factors if block.rule == rule]
        # The last weight is no formula's: it ties auxiliary atoms to their definitions.
        is_formula = rule < len(network.weights) - 1
        if blocks or is_formula:
            constant = weight * settled[rule] if np.isfinite(weight) else 0.0
            score = sum(
                (_block_score(network, block, world) for block in blocks),
                pt.constant(constant, dtype="float64"),
            )
            name = f"rule_{rule + 1}" if is_formula else "rule_definitions"
            potentials.append(pm.Potential(name, score))
    return potentials


def _block_score(network: Network, block: Factors, world: pt.TensorVariable) -> pt.TensorVariable:
    table = block.log_table(network.weights[block.rule])
    strides = np.cumprod((*table.shape, 1)[::-1])[::-1][1:]
    entry = (world[block.variables] * strides).sum(axis=1)
    # A state out of range has no density already, and must not index past the table.
    return pt.as_tensor(table.ravel())[pt.clip(entry, 0, table.size - 1)].sum()
