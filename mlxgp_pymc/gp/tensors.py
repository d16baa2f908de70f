"""Evaluate PyTensor graphs, and find the random variables and the data that they depend on."""

import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, walk
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.sharedvar import TensorSharedVariable

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import interruptible
from mlxgp_pymc.gp import pymc_private

type Tensor = pt.TensorVariable

# Small graphs, and those run a few times, cost more to compile to machine code than that saves.
INTERPRETED = pytensor.compile.Mode(linker="py", optimizer="fast_compile")
_LOCK = threading.RLock()


@contextmanager
def exclusive() -> Iterator[None]:
    """Use PyTensor, whose compiler and functions serve one thread at a time."""
    with _LOCK, interruptible():
        yield


def evaluate(expression: Tensor) -> Floats:
    if isinstance(expression, pt.TensorConstant):
        return np.array(expression.data, float)
    with exclusive():
        return np.array(pytensor.function([], expression, mode=INTERPRETED)(), float)


def gather(tensor: Tensor, places: Ints) -> Tensor:
    """`tensor[places]`. Given a NumPy index, PyTensor would inspect each entry in Python."""
    return tensor[pt.constant(places)]


def substitute(expression: Tensor, values: Mapping[Tensor, Any]) -> Tensor:
    """`expression` with each key replaced by its value, in the key's own dtype."""
    new = {old: pt.cast(pt.as_tensor(value), old.dtype) for old, value in values.items()}
    if expression in new:
        return new[expression]
    changed = {old: value for old, value in new.items() if value is not old}
    return graph_replace(expression, changed, strict=False) if changed else expression


def is_random(variable: Tensor) -> bool:
    """Whether this is itself a distribution, rather than an expression or a number."""
    return bool(variable.owner) and isinstance(variable.owner.op, pymc_private.MeasurableOp)


def random_inputs(*expressions: Tensor) -> list[Tensor]:
    """The nearest random variables that the expressions' values are computed from."""

    def inputs(variable: Tensor) -> list[Tensor]:
        if not variable.owner or isinstance(variable.owner.op, Shape | Shape_i):
            return []
        return [] if is_random(variable) else variable.owner.inputs[::-1]

    return [variable for variable in walk(expressions, inputs, bfs=False) if is_random(variable)]


def data_inputs(expression: Tensor, blockers: Sequence[Tensor] = ()) -> list[Tensor]:
    """The `pm.Data` that it depends on, other than through `blockers`."""
    found = ancestors([expression], blockers)
    return [each for each in found if isinstance(each, TensorSharedVariable)]


def with_observations(expression: Tensor) -> Tensor:
    """`expression` with a model's observed variables at their data."""
    observed = {each: pymc_private.observations(each) for each in ancestors([expression])}
    return substitute(expression, {k: data for k, data in observed.items() if data is not None})


def frozen(expression: Tensor) -> Tensor:
    """`expression` at the values that its `pm.Data` has now."""
    return substitute(expression, {data: data.get_value() for data in data_inputs(expression)})


def identity(variable: Tensor) -> str:
    """A key that a random variable shares with its copies, be they pickled or saved."""
    if not hasattr(variable.tag, "identity"):
        if variable.name:
            return variable.name
        variable.tag.identity = uuid.uuid4().hex
    return variable.tag.identity
