"""The variables of a ground network as PyMC random variables."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.pymc_private import logprob_dispatch, support_point_dispatch
from mlxgp_pymc.gp.tensors import Tensor
from mlxgp_pymc.logic.inference import Engine, Solution


class WorldPart(pt.random.op.RandomVariable):
    """The next variables of a world, after those that are `given`.

    Its log density is that of the evidence on single variables: the rules are Potentials. Its
    random draws come from the whole network, so PyMC's prior predictive obeys the rules as well.
    Its inputs are `given`, the rules' weights, a feasible value, and the evidence, of shape
    (variables, most states).
    """

    __props__ = (*pt.random.op.RandomVariable.__props__, "engine")
    name = "world"
    signature = "(g),(w),(v),(v,s)->(v)"
    dtype = "int64"
    _print_name = ("MarkovLogic", r"\operatorname{MarkovLogic}")

    def __init__(self, engine: Engine, **kwargs: Any) -> None:
        self.engine = engine
        self._prior: Solution | None = None
        super().__init__(**kwargs)

    def __str__(self) -> str:
        return "MarkovLogic"

    def rng_fn(
        self, rng: np.random.Generator, given: Ints, weights: Floats, start: Ints, _: Any, size: Any
    ) -> Ints:
        first, count = given.shape[-1], start.shape[-1]
        shape = np.broadcast_shapes(
            given.shape[:-1], weights.shape[:-1], () if size is None else size
        )
        given = np.broadcast_to(given, (*shape, first))
        weights = np.broadcast_to(weights, (*shape, weights.shape[-1]))
        worlds = [self._draw(rng, given[at], weights[at]) for at in np.ndindex(shape)]
        return np.reshape(worlds, (*shape, -1))[..., first : first + count]

    def _draw(self, rng: np.random.Generator, given: Ints, weights: Floats) -> Ints:
        if len(given):
            return complete(rng, self.engine, given, weights)
        # A wide network takes seconds to infer, and PyMC asks for one draw at a time.
        if (prior := self._prior) is None or not np.array_equal(prior.weights, weights):
            prior = self._prior = self.engine.infer(weights=weights)
        return prior.sample(rng, 1)[0]

    def register(
        self, name: str, dim: str, weights: Tensor, start: Ints, given: Tensor | None = None
    ) -> Tensor:
        """Add the part that begins at `start` to the current PyMC model."""
        given = pt.as_tensor(np.empty(0, "int64")) if given is None else given
        network, first = self.engine.network, given.type.shape[0]
        variables = np.arange(first, first + len(start))[:, None]
        states = np.arange(network.cardinalities[variables].max())
        exists = states < network.cardinalities[variables]
        logs = network.unary[network.offsets[variables] + states * exists]
        inputs = given, weights, start.astype("int64"), np.where(exists, logs, -np.inf)
        _, part = self(*inputs, rng=pt.random.shared_rng(seed=None), return_next_rng=True)
        return pm.modelcontext(None).register_rv(part, name, dims=(dim,))


@support_point_dispatch.register(WorldPart)
def _feasible_start(op: WorldPart, rv: Any, *inputs: Any) -> Any:
    return inputs[-2]


@logprob_dispatch.register(WorldPart)
def _log_evidence(op: WorldPart, values: Any, *inputs: Any, **kwargs: Any) -> Any:
    [value], evidence = values, inputs[-1]
    is_chosen = pt.eq(value[..., None], pt.arange(evidence.shape[-1]))
    return pt.switch(is_chosen, evidence, -np.inf).max(axis=-1).sum(axis=-1)


def complete(
    rng: np.random.Generator, engine: Engine, given: Ints, weights: Floats | None = None
) -> Ints:
    """A world from the rules whose first variables are `given`."""
    unary = engine.network.unary_holding(np.arange(len(given)), given)
    return engine.solve(unary, weights).sample(rng, 1)[0]
