"""The names, dimensions and coordinates that the PyMC graph and every `idata` share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from mlxgp_pymc.mrgp.observations.targets import TrainingSet
from mlxgp_pymc.mrgp.problem import RelationalProblem
from mlxgp_pymc.mrgp.terms.structure import Predictor


def entity_dim(entity: str) -> str:
    """xarray allows no slash in a dimension's name."""
    return entity.replace("/", "|")


def effect(predictor: Predictor, role: str) -> tuple[str, tuple[str, ...]]:
    """The name and dimensions of the summed effects in `role`."""
    classes = (predictor.target.variable("class"),) * (predictor.width > 1)
    return predictor.target.variable(role, "effect"), (entity_dim(predictor.roles[role]), *classes)


def factors(predictor: Predictor, role: str) -> tuple[str, tuple[str, ...]]:
    """The name and dimensions of the latent factors in `role`."""
    dims = entity_dim(predictor.roles[role]), predictor.target.variable("factor")
    return predictor.target.variable(role, "factors"), dims


def hyperparameter_dims(problem: RelationalProblem) -> dict[str, tuple[str, ...]]:
    """The dimensions of each hyperparameter."""
    named = {name: dim for component in problem.components for name, dim in component.dims.items()}
    named |= {
        predictor.target.variable("mean"): predictor.target.variable("class")
        for predictor in problem.predictors.values()
    }
    return {
        name: (named.get(name, f"{name}_entry"),) * len(prior.shape)
        for name, prior in problem.priors.items()
    }


def needed(problem: RelationalProblem) -> list[str]:
    """The variables that a sampled result reads."""
    names = [name for name, prior in problem.priors.items() if not prior.fixed]
    for predictor in problem.predictors.values():
        names += [term.field for term in predictor.all_terms]
        for role in predictor.roles:
            names.append(effect(predictor, role)[0])
            if predictor.rank:
                names.append(factors(predictor, role)[0])
    return names


def coords(problem: RelationalProblem) -> dict[str, Any]:
    """The labels along every dimension but those of the fields' weights."""
    labels: dict[str, Any] = {}
    for predictor in problem.predictors.values():
        target = predictor.target
        for entity in target.observed.entities:
            labels[entity_dim(entity)] = problem.data.entities[entity].ids.to_numpy()
        labels[target.variable("row")] = np.arange(len(target.y))
        if predictor.width > 1:
            labels[target.variable("class")] = target.observed.decoded(np.arange(predictor.width))
        if predictor.rank:
            labels[target.variable("factor")] = np.arange(predictor.rank)
    for name, dims in hyperparameter_dims(problem).items():
        for dim in dims:
            labels.setdefault(dim, np.arange(problem.priors[name].size))
    return labels


def observed(target: TrainingSet) -> np.ndarray:
    """The observed values as PyMC takes them: a class is its index."""
    return target.y if target.is_real else target.y.astype(int)


def dataset(
    problem: RelationalProblem, arrays: Mapping[str, tuple[tuple[str, ...], Any]]
) -> xr.Dataset:
    """A group of an `idata`, labelled along each of its dimensions."""
    group, labels = xr.Dataset(arrays), coords(problem)
    sizes = group.sizes.items()
    return group.assign_coords({dim: labels.get(str(dim), np.arange(n)) for dim, n in sizes})
