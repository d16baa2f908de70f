"""The names, dimensions and coordinates that the PyMC graph and every `idata` share."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from mlxgp_pymc.mrgp.structure import Part
from mlxgp_pymc.mrgp.targets import Target

if TYPE_CHECKING:
    from mlxgp_pymc.mrgp.model import MRGP


def entity_dim(entity: str) -> str:
    """xarray allows no slash in a dimension's name."""
    return entity.replace("/", "|")


def effect(part: Part, role: str) -> tuple[str, tuple[str, ...]]:
    """The name and dimensions of the summed effects in `role`."""
    classes = (part.target.variable("class"),) * (part.width > 1)
    return part.target.variable(role, "effect"), (entity_dim(part.roles[role]), *classes)


def factors(part: Part, role: str) -> tuple[str, tuple[str, ...]]:
    """The name and dimensions of the latent factors in `role`."""
    dims = entity_dim(part.roles[role]), part.target.variable("factor")
    return part.target.variable(role, "factors"), dims


def hyperparameter_dims(model: "MRGP") -> dict[str, tuple[str, ...]]:
    """The dimensions of each hyperparameter."""
    named = {name: dim for component in model.components for name, dim in component.dims.items()}
    named |= {
        part.target.variable("mean"): part.target.variable("class") for part in model.parts.values()
    }
    return {
        name: (named.get(name, f"{name}_entry"),) * len(prior.shape)
        for name, prior in model.priors.items()
    }


def coords(model: "MRGP") -> dict[str, Any]:
    """The labels along every dimension but those of the fields' weights."""
    labels: dict[str, Any] = {}
    for part in model.parts.values():
        target = part.target
        for entity in target.facts.entities:
            labels[entity_dim(entity)] = model.domain.entities[entity].ids.to_numpy()
        labels[target.variable("row")] = np.arange(len(target.y))
        if part.width > 1:
            labels[target.variable("class")] = target.facts.decoded(np.arange(float(part.width)))
        if part.rank:
            labels[target.variable("factor")] = np.arange(part.rank)
    for name, dims in hyperparameter_dims(model).items():
        for dim in dims:
            labels.setdefault(dim, np.arange(model.priors[name].size))
    return labels


def observed(target: Target) -> np.ndarray:
    """The observed values as PyMC takes them: a class is its index."""
    return target.y if target.is_real else target.y.astype(int)


def dataset(model: "MRGP", arrays: Mapping[str, tuple[tuple[str, ...], Any]]) -> xr.Dataset:
    """A group of an `idata`, labelled along each of its dimensions."""
    group, labels = xr.Dataset(arrays), coords(model)
    sizes = group.sizes.items()
    return group.assign_coords({dim: labels.get(str(dim), np.arange(n)) for dim, n in sizes})


def observed_data(model: "MRGP") -> xr.Dataset:
    """Each target's values, in the order of `MRGP.observations`."""
    targets = [part.target for part in model.parts.values()]
    return dataset(model, {t.variable(): ((t.variable("row"),), observed(t)) for t in targets})
