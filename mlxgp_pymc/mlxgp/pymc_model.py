"""The MLxGP model as a PyMC model."""

import logging
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.graph.traversal import graph_inputs

from mlxgp_pymc.gp.distributions import INTERPRETED
from mlxgp_pymc.gp.priors import Prior, from_free
from mlxgp_pymc.mlxgp import labels
from mlxgp_pymc.mlxgp.mcmc.binding import ATOMS, EXPERT, BuiltMLxGP
from mlxgp_pymc.mlxgp.mcmc.step import claim
from mlxgp_pymc.mlxgp.pymc_rules import add_rules, add_world_part

if TYPE_CHECKING:
    from mlxgp_pymc.mlxgp.fitted import FittedMLxGP
    from mlxgp_pymc.mlxgp.model import MLxGP
    from mlxgp_pymc.mlxgp.process import Process

HELD_WEIGHTS = "Learned rule weights are held at their EM values: their uncertainty is left out."


def build(model: "MLxGP") -> pm.Model:
    """Add the joint density to the current PyMC model, or to a new one."""
    fitted = model.fit()
    if model.gate.learned.any():
        logging.getLogger("mlxgp_pymc").warning(HELD_WEIGHTS)
    pymc_model = pm.Model.get_context(error_if_none=False) or pm.Model()
    with pymc_model:
        add_model(pymc_model, fitted)
    return pymc_model


def with_learned_weights(model: "MLxGP") -> "MLxGP":
    """The model whose rules carry the weights that EM learns, if any are to be learned."""
    return model.fit().model if model.gate.learned.any() else model


def require_standalone(model: "MLxGP", pymc_function: str) -> None:
    """Refuse priors that only the user's own PyMC model can evaluate."""
    for process in model.processes:
        for name, prior in process.parameters.priors.items():
            if prior.in_model:
                raise ValueError(
                    f"The {name} of {process.name!r} depends on a variable of your PyMC model. "
                    f"Call build() inside that model, and then {pymc_function}."
                )


def add_model(pymc_model: pm.Model, fitted: "FittedMLxGP") -> BuiltMLxGP:
    """Add the model that was `fitted`, whose rules carry any learned weights."""
    model, name_for = fitted.model, pymc_model.name_for
    gate, n_sites = model.gate, model.gate.sites.count
    pymc_model.add_coords({name_for(dim): names for dim, names in dimensions(model).items()})
    values = [_add_hyperparameters(process, pymc_model) for process in model.processes]

    start, nothing = fitted.solution.best_world(), pt.as_tensor(np.empty(0, "int64"))
    parts = [add_world_part(EXPERT, name_for("site"), gate, nothing, start, slice(n_sites))]
    if len(start) > n_sites:
        hidden = slice(n_sites, None)
        parts.append(add_world_part(ATOMS, name_for("atom"), gate, parts[0], start, hidden))
    rules = add_rules(gate, pt.concatenate(parts))
    observed = _add_measurements(model, values, parts[0], name_for("row"))

    layout = BuiltMLxGP(fitted, pymc_model.prefix, [term.name for term in (*parts, *rules, observed)])
    movable = [
        value[name]
        for process, value in zip(model.processes, values, strict=True)
        for name, prior in process.parameters.priors.items()
        if _is_on_the_free_scale(pymc_model, value[name], prior)
    ]
    claim([*parts, *movable], layout)
    return layout


def dimensions(model: "MLxGP") -> dict[str, Any]:
    """The labels of each dimension that the model's variables have."""
    known = labels.coords(model)
    used = {"site": known["site"], "row": known["row"]}
    if atoms := list(model.gate.variable_names[model.gate.sites.count :]):
        used["atom"] = atoms
    for process in model.processes:
        for name, prior in process.parameters.priors.items():
            if dim := process.variable(name)[1]:
                used[dim] = known.get(dim, np.arange(prior.size))
    return used


def _add_hyperparameters(process: "Process", pymc_model: pm.Model) -> dict[str, pt.TensorVariable]:
    values = {}
    for parameter, prior in process.parameters.priors.items():
        name, dim = process.variable(parameter)
        values[parameter] = prior.register(name, dim and pymc_model.name_for(dim))
    return values


def _add_measurements(
    model: "MLxGP", values: list[dict[str, pt.TensorVariable]], expert: pt.TensorVariable, dim: str
) -> pt.TensorVariable:
    """The marginal GPs as one Normal: two rows covary only if they share expert and series."""
    seen = model.observations.observed
    rows = model.observations[seen]
    means, covariances = [], []
    for k, (process, given) in enumerate(zip(model.processes, values, strict=True)):
        value = {name: _within(given[name], p) for name, p in process.parameters.priors.items()}
        owns = pt.eq(expert[rows.site], k)
        noise = pt.maximum(value["noise"], process.noise_floor(value["amplitude"]))
        signal = process.covariance(value)(process.inputs[seen]) * pt.outer(owns, owns)
        means.append(owns * value["mean"])
        covariances.append(signal + pt.diag(owns * noise**2))
    covariance = reduce(pt.add, covariances)
    if rows.group.any():
        covariance *= pt.eq(pt.as_tensor(rows.group)[:, None], rows.group)
    name = labels.observed_name(model)
    return pm.MvNormal(name, reduce(pt.add, means), covariance, observed=rows.y, dims=dim)


def _within(value: pt.TensorVariable, prior: Prior) -> pt.TensorVariable:
    """A user's own variable may stray below zero, where a scale has no density."""
    if prior.in_model and prior.lower == 0:
        return check_parameters(value, value > 0, msg="a scale must be positive")
    return value


def _is_on_the_free_scale(pymc_model: pm.Model, variable: pt.TensorVariable, prior: Prior) -> bool:
    """Whether PyMC samples this variable on the scale that our step works on."""
    if variable not in pymc_model.free_RVs:
        return False
    if prior.source is None:
        return True
    probe = np.ones(prior.shape)
    value, transform = pt.constant(probe, dtype="float64"), pymc_model.rvs_to_transforms[variable]
    value = transform.backward(value, *variable.owner.inputs) if transform else value
    if not all(isinstance(source, pt.TensorConstant) for source in graph_inputs([value])):
        return False
    return np.allclose(value.eval(mode=INTERPRETED), from_free(probe, prior.lower, prior.upper))
