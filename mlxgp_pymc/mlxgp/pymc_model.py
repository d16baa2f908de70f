"""An MLxGP's joint density as a PyMC model, with the experts' functions integrated out."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.graph.traversal import graph_inputs
from scipy import special

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp import tensors
from mlxgp_pymc.gp.priors import Prior, constrain
from mlxgp_pymc.gp.pymc_private import check_parameters
from mlxgp_pymc.gp.tensors import Tensor
from mlxgp_pymc.logic.learning import PRIOR_SD
from mlxgp_pymc.logic.pymc.potentials import log_normaliser, rule_scores
from mlxgp_pymc.logic.pymc.world import WorldPart
from mlxgp_pymc.mlxgp import labels
from mlxgp_pymc.mlxgp.estimate import Estimate
from mlxgp_pymc.mlxgp.in_use import InUsePrior
from mlxgp_pymc.mlxgp.observations import Observations
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.process import Process
from mlxgp_pymc.mlxgp.pymc_measurements import MeasurementModel, Measurements

EXPERT, ATOMS, OUTLIER = "expert", "atoms", "outlier"
LEARNED_WEIGHTS, KEEPS_LEVELS = "learned_weights", "keeps_levels"
LIKELIHOOD_POWER, ROUGH_KERNEL = "likelihood_power", "rough_kernel"


@dataclass(frozen=True, eq=False)
class BuiltMLxGP:
    """Where one MLxGP lies within a PyMC model. It holds names, which outlive a model's cloning.

    Attributes
    ----------
    problem
        With any learned rule weights.
    start
        Each expert's unconstrained vector, as EM estimated them.
    weight_centres
        Of the learned weights' priors. It is empty if they are held.
    prefix
        The name of the nested PyMC model, if any.
    terms
        The names of the `variables`, the rules' Potentials and the measurements.
    """

    problem: Problem
    start: tuple[Floats, ...]
    weight_centres: Floats
    prefix: str
    terms: list[str]

    def name(self, local: str) -> str:
        return prefixed(self.prefix, local)

    @cached_property
    def variables(self) -> list[str]:
        """Those that only our step can sample, without the prefix."""
        names = EXPERT, ATOMS, OUTLIER, LEARNED_WEIGHTS
        return [name for name in names if self.name(name) in self.terms]


def prefixed(prefix: str, name: str) -> str:
    """What PyMC calls the variable `name` of a model named `prefix`."""
    return f"{prefix}::{name}" if prefix else name


def add_model(given: Problem, found: Estimate) -> tuple[BuiltMLxGP, list[Tensor]]:
    """Add the problem that EM solved to the current PyMC model. `given` is what EM began with.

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
    centres = given.gate.network.weights[gate.learned & draws_weights(problem)]
    weights, drawn, normaliser = _add_weights(problem, centres)
    parts = [part.register(EXPERT, name_for("site"), weights, world[:n_sites])]
    if len(world) > n_sites:
        parts.append(part.register(ATOMS, name_for("atom"), weights, world[n_sites:], parts[0]))
    scores = rule_scores(gate.grounding, weights, pt.concatenate(parts))
    rules = [pm.Potential(name, score) for name, score in scores.items()]
    rules += _add_experts_in_use(problem, weights, parts[0])
    _add_constant(KEEPS_LEVELS, float(problem.levels))
    if problem.tempering < 1:
        _add_constant(LIKELIHOOD_POWER, problem.tempering)
    if problem.is_rough:
        _add_constant(ROUGH_KERNEL, 1.0)
    outlier = _add_outliers(problem)
    observed = _add_measurements(problem, values, parts[0], outlier)

    movable = [
        value[name]
        for process, value in zip(problem.processes, values, strict=True)
        for name, prior in process.parameters.priors.items()
        if _has_our_transform(pymc_model, value[name], prior)
    ]
    ours = [*parts, *outlier, *drawn]
    terms = [term.name for term in (*ours, *rules, *normaliser, *observed)]
    built = BuiltMLxGP(problem, found.unconstrained, centres, pymc_model.prefix, terms)
    return built, [*ours, *movable]


def draws_weights(problem: Problem) -> bool:
    """Whether there are learned rule weights, and their normaliser can be computed."""
    return bool(problem.gate.learned.any() and problem.gate.engine.exact)


def dimensions(problem: Problem) -> dict[str, Any]:
    """The labels of each dimension that the model's variables have."""
    known = labels.coords(problem)
    used = {"site": known["site"], "row": known["row"]}
    if atoms := list(problem.gate.variable_names[problem.gate.sites.count :]):
        used["atom"] = atoms
    if len(problem.outputs) > 1:
        for column, rows in problem.outputs.items():
            used[row_dimension(problem, column)] = np.flatnonzero(rows.observed)
        if count := problem.may_be_outlier.sum():
            used["cell"] = np.arange(count)
    if draws_weights(problem):
        used["learned_rule"] = 1 + np.flatnonzero(problem.gate.learned)
    for process in problem.processes:
        for name, prior in process.parameters.priors.items():
            if dim := process.variable(name)[1]:
                used[dim] = known.get(dim, np.arange(prior.size))
    return used


def row_dimension(problem: Problem, column: str) -> str:
    """Of the variable for one output, which leaves out its missing cells."""
    is_whole = np.array_equal(problem.outputs[column].observed, problem.measured)
    return "row" if is_whole else f"{labels.observed_name(problem, column)}_row"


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
    has = {ATOMS: has_atoms, OUTLIER: problem.may_be_outlier.any()}
    has[LEARNED_WEIGHTS] = draws_weights(problem)
    return [*names, EXPERT, *(name for name in has if has[name])]


def are_measurements(rows: Observations, observed: ArrayLike) -> bool:
    """Whether `observed` is their `y`, to the precision that PyMC's `floatX` left it."""
    observed, y = np.asarray(observed), rows.y[rows.observed]
    given = observed[~np.isnan(observed)]
    return np.array_equal(given, y) or np.array_equal(given, y.astype(np.float32))


def _add_hyperparameters(process: Process, pymc_model: pm.Model) -> dict[str, Tensor]:
    values = {}
    for parameter, prior in process.parameters.priors.items():
        name, dim = process.variable(parameter)
        values[parameter] = prior.register(name, dim and pymc_model.name_for(dim))
        for data in tensors.data_inputs(values[parameter]):
            # So that `pm.set_data` finds it. The length of a dimension is shared data too.
            if data.name and data.name not in (*pymc_model.named_vars, *pymc_model.coords):
                pymc_model.register_data_var(data)
    return values


def _add_weights(problem: Problem, centres: Floats) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    """Every rule's weight and, if some are drawn, their variable and the normaliser."""
    gate, network = problem.gate, problem.gate.network
    weights = pt.as_tensor(network.weights, dtype="float64")
    if not len(centres):
        if gate.learned.any():
            _add_constant(LEARNED_WEIGHTS, network.weights[gate.learned])
        return weights, [], []
    dim = pm.modelcontext(None).name_for("learned_rule")
    drawn = pm.Normal(LEARNED_WEIGHTS, centres, PRIOR_SD, dims=dim)
    weights = weights[np.flatnonzero(gate.learned)].set(drawn)
    log_z = _log_normaliser(problem, weights, ())
    return weights, [drawn], [pm.Potential("rule_normaliser", -log_z)]


def _add_experts_in_use(problem: Problem, weights: Tensor, expert: Tensor) -> list[Tensor]:
    """`InUsePrior`, summed over the sets that the world allows. It is 0 if none is empty."""
    prior, terms = InUsePrior(problem), []
    if not prior.members:
        return []
    has_sites = pt.eq(expert[:, None], np.arange(problem.shape[1])).any(axis=0)
    for counts, unused in prior.choices.items():
        term = prior.log_odds(unused) - _log_normaliser(problem, weights, unused)
        for members, count in zip(prior.classes, counts, strict=True):
            n_empty = np.arange(len(members) + 1)
            n_sets = pt.as_tensor(special.comb(n_empty, len(members) - count))
            term += pt.log(n_sets[(~has_sites[members]).sum()])
        terms.append(term)
    of_all = _log_normaliser(problem, weights, ())
    return [pm.Potential("experts_in_use", pt.logsumexp(pt.stack(terms)) + of_all)]


def _log_normaliser(problem: Problem, weights: Tensor, unused: Iterable[int]) -> Tensor:
    """Without the `unused` experts, and without the soft evidence, which informs the weights."""
    engine = copy(problem.gate.engine)
    engine.network = replace(problem.gate.network, unary=problem.gate.exclusions(unused))
    return log_normaliser(problem.gate.grounding, engine, weights)


def _add_constant(name: str, value: ArrayLike) -> None:
    """The draws then say what they were made under."""
    pymc_model = pm.modelcontext(None)
    pymc_model.register_data_var(pt.constant(value, pymc_model.name_for(name), dtype="float64"))


def _add_outliers(problem: Problem) -> list[Tensor]:
    """The flags of every output in turn, if there are any."""
    log_inliers = [rows.likelihood.log_inlier for rows in problem.outputs.values()]
    shares = np.repeat(-np.expm1(log_inliers), problem.may_be_outlier.sum(axis=1))
    dim = pm.modelcontext(None).name_for("cell" if len(log_inliers) > 1 else "row")
    return [pm.Bernoulli(OUTLIER, shares, dims=dim, dtype="int8")] if len(shares) else []


def _add_measurements(
    problem: Problem, values: list[dict[str, Tensor]], expert: Tensor, outlier: list[Tensor]
) -> list[Tensor]:
    observed, ends = [], np.cumsum([0, *problem.may_be_outlier.sum(axis=1)])
    keys = zip(problem.outputs, problem.processes[0].outputs, ends, ends[1:], strict=False)
    for column, prefix, first, last in keys:
        outputs = [process.outputs[prefix].with_solver("exact") for process in problem.processes]
        flat = [
            _within(given[prefix + name], prior).ravel().astype("float64")
            for output, given in zip(outputs, values, strict=True)
            for name, prior in output.parameters.priors.items()
        ]
        none = np.zeros(problem.outputs[column].observed.sum(), "int64")
        flags = outlier[0][first:last] if last > first else pt.as_tensor(none)
        name, dim = labels.observed_name(problem, column), row_dimension(problem, column)
        variable = Measurements(MeasurementModel(outputs, problem.powers))
        dim = pm.modelcontext(None).name_for(dim)
        observed.append(variable.register(name, dim, pt.concatenate(flat), expert, flags))
    return observed


def _within(value: Tensor, prior: Prior) -> Tensor:
    """A user's own variable may stray below zero, where a scale has no density."""
    if prior.is_hierarchical and prior.lower == 0:
        return check_parameters(value, value > 0, msg="a scale must be positive")
    return value


def _has_our_transform(pymc_model: pm.Model, variable: Tensor, prior: Prior) -> bool:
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
