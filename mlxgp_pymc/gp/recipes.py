"""Write a distribution as plain data, and rebuild it without running anything from the data.

A recipe is a constant, as nested lists of numbers in text, or a dict: a PyMC `family` or an
elementwise `operation`, with recipes as its `arguments`.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.elemwise import DimShuffle

from mlxgp_pymc.gp import distributions, pymc_private, tensors
from mlxgp_pymc.gp.tensors import Tensor

OPERATIONS = {"add", "sub", "mul", "true_div", "neg", "pow", "sqr", "sqrt", "exp", "log", "sigmoid"}


def write(source: Tensor) -> Any:
    """The recipe of `source`. Raises `NotImplementedError` if it holds code."""
    places: dict[Tensor, int] = {}
    shared = [
        p for variable in distributions.lineage(source) for p in distributions.parents(variable)
    ]

    def part(variable: Tensor) -> Any:
        if not tensors.random_inputs(variable):
            return tensors.evaluate(variable).astype(str).tolist()
        if tensors.is_random(variable):
            return distribution(variable)
        op, inputs = variable.owner.op, variable.owner.inputs
        if isinstance(op, DimShuffle) and op.is_left_expand_dims:
            return part(inputs[0])
        for name in OPERATIONS:
            if op == getattr(pt, name):
                return {"operation": name, "arguments": [part(each) for each in inputs]}
        raise NotImplementedError(op)

    def distribution(variable: Tensor) -> Any:
        is_shared = variable.name or variable in shared
        if type(variable.owner.op) not in distributions.families():
            if pymc_private.is_expression(variable) and not is_shared:
                return part(pymc_private.as_expression(variable))
            raise NotImplementedError(variable.owner.op)
        if (family := distributions.family(variable)) == "Truncated":
            arguments = [pymc_private.untruncated(variable), *variable.owner.inputs[-2:]]
        else:
            arguments = distributions.arguments(variable)
        size = distributions.shape(variable)[: variable.ndim - variable.owner.op.ndim_supp]
        recipe = {"family": family, "arguments": [part(a) for a in arguments], "size": list(size)}
        if is_shared:
            return recipe | {"name": variable.name, "identity": tensors.identity(variable)}
        return recipe | {"place": places.setdefault(variable, len(places))}

    return part(source)


def read(recipe: Any, made: dict[Any, Tensor] | None = None) -> Tensor:
    """The inverse of `write`. `made` collects the variables that may occur more than once."""
    if not isinstance(recipe, dict):
        return pt.as_tensor(pm.pytensorf.floatX(np.array(recipe, float)))
    made = {} if made is None else made
    if (key := recipe.get("identity", recipe.get("place"))) in made:
        return made[key]
    arguments = [read(argument, made) for argument in recipe["arguments"]]
    if recipe.get("operation") in OPERATIONS:
        return getattr(pt, recipe["operation"])(*arguments)
    if (family := recipe.get("family", "")) not in distributions.families().values():
        raise ValueError(f"PyMC has no distribution named {family!r}.")
    if family == "Truncated":
        variable = pm.Truncated.dist(*arguments)
    else:
        size = tuple(recipe["size"]) or None
        variable = pymc_private.from_parameters(getattr(pm, family), arguments, size)
    if "identity" in recipe:
        variable.name, variable.tag.identity = recipe["name"], key
    if key is not None:
        made[key] = variable
    return variable


def checked(source: Tensor) -> Any:
    """The recipe of `source`, or None unless `read` can rebuild it."""
    try:
        recipe = write(source)
        return recipe if distributions.shape(read(recipe)) == distributions.shape(source) else None
    except (NotImplementedError, TypeError, ValueError):
        return None
