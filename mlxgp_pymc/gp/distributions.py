"""Look inside a PyMC distribution: its family, support, density and a recipe to rebuild it."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.abstract import MeasurableOp
from pymc.pytensorf import compile as compile_graph
from pytensor.graph.traversal import ancestors

from mlxgp_pymc.arrays import Floats

# These graphs hold a few scalars, so compiling them to machine code costs more than it saves.
INTERPRETED = pytensor.compile.Mode(linker="py", optimizer="fast_compile")
SUMMARY_DRAWS = 500


@cache
def _families() -> dict[type, str]:
    """The name in `pymc` of each kind of random variable."""
    classes = {name: getattr(pm.distributions, name) for name in pm.distributions.__all__}
    return {
        family.rv_type: family.__name__
        for family in reversed(classes.values())
        if isinstance(getattr(family, "rv_type", None), type) and "rv_op" in vars(family)
    }


def family_of_op(source: pt.TensorVariable) -> str | None:
    """The name of the distribution; None for an expression that is not one."""
    if source.owner is None or not isinstance(source.owner.op, MeasurableOp):
        return None
    return _families().get(type(source.owner.op), type(source.owner.op).__name__)


def family(source: pt.TensorVariable) -> str | None:
    """The name of the distribution, if it stands alone, outside any model."""
    return None if is_in_model(source) else family_of_op(source)


def is_in_model(source: pt.TensorVariable) -> bool:
    """Whether `source` is, or is computed from, a model's variable. Those have names."""
    return family_of_op(source) is None or any(
        node.name and (node.owner or isinstance(node, pytensor.compile.SharedVariable))
        for node in ancestors([source])
        if isinstance(node, pt.TensorVariable)
    )


def _evaluate(expression: pt.TensorVariable) -> Floats:
    if isinstance(expression, pt.TensorConstant):
        return np.array(expression.data, float)
    return np.array(expression.eval(mode=INTERPRETED), float)


def arguments(source: pt.TensorVariable) -> list[Floats]:
    """The distribution's parameters, in the order of its PyTensor op."""
    return [_evaluate(argument) for argument in source.owner.op.dist_params(source.owner)]


def shape(source: pt.TensorVariable) -> tuple[int, ...]:
    static = source.type.shape
    return tuple(int(n) for n in _evaluate(source.shape)) if None in static else static


def support(source: pt.TensorVariable) -> tuple[float, float]:
    """The interval that the distribution's values lie in."""
    transform = family_of_op(source) and _default_transform(source.owner.op, source)
    if not transform:
        return -np.inf, np.inf
    ends = [
        _evaluate(transform.backward(pt.constant(end, dtype="float64"), *source.owner.inputs))
        for end in (-np.inf, np.inf)
    ]
    lower, upper = np.sort(ends, axis=0)
    if isinstance(source.owner.op, TruncatedRV):  # its transform forgets the base's own bounds
        least, most = support(_untruncated(source))
        lower, upper = np.maximum(lower, least), np.minimum(upper, most)
    if np.ptp(np.nan_to_num(lower)) or np.ptp(np.nan_to_num(upper)):
        raise ValueError("The entries of a vector prior must share their bounds.")
    return float(lower.min()), float(upper.max())


def _untruncated(source: pt.TensorVariable) -> pt.TensorVariable:
    return source.owner.op.base_rv_op.make_node(*source.owner.inputs[:-2]).outputs[-1]


def draws(source: pt.TensorVariable, name: str) -> Floats:
    """Seeded draws, from which the prior's location and spread are read."""
    try:
        return pm.draw(source, SUMMARY_DRAWS, random_seed=0, mode=INTERPRETED)
    except (NotImplementedError, ValueError) as error:
        raise ValueError(
            f"The prior on {name} must be a proper distribution with valid parameters."
        ) from error


def compile_free_density(
    source: pt.TensorVariable, lower: float, upper: float
) -> Callable[[Floats], list[Floats]]:
    """A function from free values to their log density, Jacobian included, and its gradient."""
    free = pt.dvector("free")
    if np.isfinite([lower, upper]).any():
        bounds = [end if np.isfinite(end) else None for end in (lower, upper)]
        transform = pm.distributions.transforms.Interval(*bounds)
        # PyMC maps an upper bound alone by upper - exp(free); ours increases with `free`.
        signed = free if np.isfinite(lower) else -free
        value, jacobian = transform.backward(signed), transform.log_jac_det(signed).sum()
    else:
        value, jacobian = free, 0.0
    density = pm.logp(source, value.reshape(shape(source))).sum() + jacobian
    return compile_graph([free], [density, pytensor.grad(density, free)], mode=INTERPRETED)


def to_recipe(source: pt.TensorVariable) -> dict[str, Any] | None:
    """The family and parameters as plain data; None for a distribution that holds code."""
    op = source.owner.op
    if isinstance(op, TruncatedRV):
        lower, upper = source.owner.inputs[-2:]
        base = to_recipe(_untruncated(source))
        bounds = [str(float(_evaluate(end).flat[0])) for end in (lower, upper)]
        return base and {**base, "truncated": bounds}
    nested = any(family_of_op(node) for node in ancestors(source.owner.inputs))
    if nested or type(op) not in _families():
        return None
    return {
        "family": family_of_op(source),
        "arguments": [argument.astype(str).tolist() for argument in arguments(source)],
        "shape": list(shape(source)),
    }


def from_recipe(recipe: dict[str, Any]) -> pt.TensorVariable:
    """The distribution that `to_recipe` described."""
    if recipe["family"] not in _families().values():
        raise ValueError(f"PyMC has no distribution named {recipe['family']!r}.")
    parameters = [pt.as_tensor(np.array(text, float)) for text in recipe["arguments"]]
    size = tuple(recipe["shape"]) or None
    # The base class's `dist` takes the op's own parameters, which a family's `dist` may rename.
    source = pm.Distribution.dist.__func__(getattr(pm, recipe["family"]), parameters, size=size)
    if "truncated" in recipe:
        return pm.Truncated.dist(source, *map(float, recipe["truncated"]))
    return source
