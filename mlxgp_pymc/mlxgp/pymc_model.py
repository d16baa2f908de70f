"""An MLxGP's joint density as a PyMC model, with the experts' functions integrated out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.distributions.dist_math import check_parameters
from pytensor.graph.traversal import graph_inputs

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp import tensors
from mlxgp_pymc.gp.priors import Prior, constrain
from mlxgp_pymc.logic.pymc.potentials import rule_scores
from mlxgp_pymc.logic.pymc.world import WorldPart
from mlxgp_pymc.mlxgp import labels
from mlxgp_pymc.mlxgp.estimate import Estimate
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.process import Process

EXPERT, ATOMS, LEARNED_WEIGHTS = "expert", "atoms", "learned_weights"


@dataclass(frozen=True, eq=False)
class BuiltMLxGP:
    """Where one MLxGP lies within a PyMC model. It holds names, which outlive a model's cloning.

    Attributes
    ----------
    problem
        With any learned rule weights.
    start
        Each expert's unconstrained vector, as EM estimated them.
    prefix
        The name of the nested PyMC model, if any.
    terms
        The names of the world's parts, the rules' Potentials and the measurements.
    """

    problem: Problem
    start: tuple[Floats, ...]
    prefix: str
    terms: list[str]

    def name(self, local: str) -> str:
        return prefixed(self.prefix, local)

    @property
    def world_names(self) -> list[str]:
        return [name for name in map(self.name, (EXPERT, ATOMS)) if name in self.terms]


def prefixed(prefix: str, name: str) -> str:
    """What PyMC calls the variable `name` of a model named `prefix`."""
    return f"{prefix}::{name}" if prefix else name


def add_model(found: Estimate) -> tuple[BuiltMLxGP, list[pt.TensorVariable]]:
    """Add the problem that EM solved to the current PyMC model.

    Returns
    -------
    built
    movable
        The variables that PyMC holds on the scales that our sampler works on.
    """
    problem, pymc_model = found.problem, pm.modelcontext(None)
    gate, n_sites, name_for = problem.gate, problem.gate.sites.count, pymc_model.name_for
    pymc_model.add_coords({name_for(dim): names for dim, names in dimensions(problem).items()})
    values = [_add_hyperparameters(process, pymc_model) for process in problem.processes]

    world, part = found.solution.best_world(), WorldPart(gate.engine)
    weights = pt.as_tensor(gate.network.weights, dtype="float64")
    parts = [part.register(EXPERT, name_for("site"), weights, world[:n_sites])]
    if len(world) > n_sites:
        parts.append(part.register(ATOMS, name_for("atom"), weights, world[n_sites:], parts[0]))
    scores = rule_scores(gate.grounding, weights, pt.concatenate(parts))
    rules = [pm.Potential(name, score) for name, score in scores.items()]
    if gate.learned.any():  # the draws then say which weights they were made under
        learned = gate.network.weights[gate.learned]
        pymc_model.register_data_var(
            pt.constant(learned, name_for(LEARNED_WEIGHTS), dtype="float64")
        )
    observed = _add_measurements(problem, values, parts[0], name_for("row"))

    movable = [
        value[name]
        for process, value in zip(problem.processes, values, strict=True)
        for name, prior in process.parameters.priors.items()
        if _has_our_transform(pymc_model, value[name], prior)
    ]
    terms = [term.name for term in (*parts, *rules, observed)]
    return BuiltMLxGP(problem, found.unconstrained, pymc_model.prefix, terms), [*parts, *movable]


def dimensions(problem: Problem) -> dict[str, Any]:
    """The labels of each dimension that the model's variables have."""
    known = labels.coords(problem)
    used = {"site": known["site"], "row": known["row"]}
    if atoms := list(problem.gate.variable_names[problem.gate.sites.count :]):
        used["atom"] = atoms
    for process in problem.processes:
        for name, prior in process.parameters.priors.items():
            if dim := process.variable(name)[1]:
                used[dim] = known.get(dim, np.arange(prior.size))
    return used


def with_fixed(problem: Problem, known: Mapping[str, Floats]) -> Problem:
    """The problem at today's `pm.Data`, with the hyperparameters that are `known`, by variable."""
    processes = []
    for process in problem.current().processes:
        variables = {name: process.variable(name)[0] for name in process.parameters.priors}
        values = {name: known[each] for name, each in variables.items() if each in known}
        processes.append(process.with_fixed(values))
    return replace(problem, processes=tuple(processes))


def priors_by_variable(problem: Problem) -> dict[str, Prior]:
    return {
        p.variable(name)[0]: prior
        for p in problem.processes
        for name, prior in p.parameters.priors.items()
    }


def variable_names(problem: Problem) -> list[str]:
    """Of the variables that a result reads from the draws."""
    names = [name for name, prior in priors_by_variable(problem).items() if not prior.fixed]
    has_atoms = len(problem.gate.network.cardinalities) > problem.gate.sites.count
    return [*names, EXPERT, *[ATOMS] * has_atoms]


def are_measurements(problem: Problem, observed: ArrayLike) -> bool:
    """Whether `observed` is the problem's `y`, to the precision that PyMC's `floatX` left it."""
    observed, rows = np.asarray(observed), problem.observations
    return np.array_equal(observed, rows.y[rows.observed].astype(observed.dtype))


def _add_hyperparameters(process: Process, pymc_model: pm.Model) -> dict[str, pt.TensorVariable]:
    values = {}
    for parameter, prior in process.parameters.priors.items():
        name, dim = process.variable(parameter)
        values[parameter] = prior.register(name, dim and pymc_model.name_for(dim))
        for data in tensors.data_inputs(values[parameter]):
            if data.name and data.name not in pymc_model.named_vars:  # for `pm.set_data` to find
                pymc_model.register_data_var(data)
    return values


def _add_measurements(
    problem: Problem,
    values: list[dict[str, pt.TensorVariable]],
    expert: pt.TensorVariable,
    dim: str,
) -> pt.TensorVariable:
    """The marginal GPs as one Normal: two rows covary only if they share expert and series."""
    seen = problem.observations.observed
    rows = problem.observations[seen]
    means, covariances = [], []
    for k, (process, given) in enumerate(zip(problem.processes, values, strict=True)):
        value = {name: _within(given[name], p) for name, p in process.parameters.priors.items()}
        output, owns = process.output, pt.eq(expert[rows.site], k)
        noise = pt.maximum(value["noise"], output.noise_floor(value["amplitude"]))
        signal = output.covariance(value)(output.inputs[seen]) * pt.outer(owns, owns)
        means.append(owns * output.mean(value, output.inputs[seen]))
        covariances.append(signal + pt.diag(owns * noise**2))
    covariance = reduce(pt.add, covariances)
    if rows.group.any():
        covariance *= pt.eq(pt.as_tensor(rows.group)[:, None], rows.group)
    name = labels.observed_name(problem)
    return pm.MvNormal(name, reduce(pt.add, means), covariance, observed=rows.y, dims=dim)


def _within(value: pt.TensorVariable, prior: Prior) -> pt.TensorVariable:
    """A user's own variable may stray below zero, where a scale has no density."""
    if prior.is_hierarchical and prior.lower == 0:
        return check_parameters(value, value > 0, msg="a scale must be positive")
    return value


def _has_our_transform(pymc_model: pm.Model, variable: pt.TensorVariable, prior: Prior) -> bool:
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
    return np.allclose(tensors.evaluate(value), constrain(probe, prior.lower, prior.upper))
