"""Translate between a PyMC model's points and the sampler's states, whatever a user has added."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.blocking import PointType
from pytensor.graph.traversal import ancestors

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp import tensors
from mlxgp_pymc.gp.parameters import Parameters
from mlxgp_pymc.gp.priors import Prior, unconstrain
from mlxgp_pymc.mlxgp import labels
from mlxgp_pymc.mlxgp.in_use import InUsePrior
from mlxgp_pymc.mlxgp.mcmc.target import Position
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.process import Process
from mlxgp_pymc.mlxgp.pymc_model import (
    ATOMS,
    EXPERT,
    LEARNED_WEIGHTS,
    OUTLIER,
    BuiltMLxGP,
    are_measurements,
    priors_by_variable,
    with_fixed,
)

# Stands for a user's -inf, so that a start which breaks several constraints can mend one at a time.
IMPOSSIBLE = -1e10


class Slot(NamedTuple):
    """One hyperparameter: its PyMC variable, and its place in an expert's unconstrained vector."""

    variable: pt.TensorVariable
    prior: Prior
    expert: int
    place: slice


class Binding:
    """Reads and writes the variables of one built MLxGP that were given to our step.

    Other hyperparameters, such as a user's own variables, are read but left to other steps.

    Attributes
    ----------
    problem
        With those hyperparameters fixed that the PyMC model fixes, by `pm.Data` or `pm.do`.
    start
        The fields of a `Position` but the world, as EM estimated them.
    weight_centres
        Of the priors of the rule weights that are drawn.
    in_use
        As it was built: `pm.do` may have told its experts apart since.
    moving
        For each expert, the entries of its unconstrained vector that are ours to move.
    is_extended
        Whether a user's terms depend on our variables.
    is_shared
        Whether other steps move some of the hyperparameters.
    """

    def __init__(
        self,
        built: BuiltMLxGP,
        pymc_model: pm.Model,
        values: Sequence[pt.TensorVariable],
        compile_kwargs: dict[str, Any],
    ) -> None:
        ours = {pymc_model.values_to_rvs[value]: value.name for value in values}
        _check_unchanged(built, pymc_model, {rv.name for rv in ours})
        self.problem = with_fixed(built.problem, _constants(built, pymc_model)).with_solver("exact")
        per_expert = zip(built.problem.processes, self.problem.processes, built.start, strict=True)
        self.weight_centres, self._built = built.weight_centres, built
        self.in_use, gate = InUsePrior(built.problem), self.problem.gate
        self.start: dict[str, Any] = {
            "outliers": ~self.problem.typical,
            "weights": gate.network.weights[gate.learned][: len(self.weight_centres)],
            "unconstrained": [_carried(*each) for each in per_expert],
        }
        self._point: PointType = {}
        slots = list(_slots(built, self.problem, pymc_model))
        self._owned = {ours[slot.variable]: slot for slot in slots if slot.variable in ours}
        self._held = [slot for slot in slots if slot.variable not in ours]
        is_moving = [np.zeros(process.parameters.size, bool) for process in self.problem.processes]
        for slot in self._owned.values():
            is_moving[slot.expert][slot.place] = True
        self.moving = [np.flatnonzero(mask) for mask in is_moving]

        self._stand_ins = [
            (slot, Parameters({"": slot.prior}))
            for slot in self._owned.values()
            if _stands_in(slot)
        ]
        priors = [slot.variable.name for slot in self._owned.values() if not _stands_in(slot)]
        added = [
            term
            for term in (*pymc_model.basic_RVs, *pymc_model.potentials)
            if term.name not in built.terms + priors and ours.keys() & ancestors([term])
        ]
        self.is_extended, self.is_shared = bool(added), bool(self._held)
        if added:
            logs = pymc_model.logp(added, sum=False)
            total = sum(pt.switch(log > IMPOSSIBLE, log, IMPOSSIBLE).sum() for log in logs)
            self._added = _compile(pymc_model, [total], compile_kwargs)
        if self._held:
            held = pymc_model.replace_rvs_by_values([slot.variable for slot in self._held])
            self._held_values = _compile(pymc_model, held, compile_kwargs)

    @property
    def is_alone(self) -> bool:
        """Whether the rest of the PyMC model has no bearing on our variables."""
        return not (self.is_extended or self.is_shared)

    def read(self, point: PointType) -> Position:
        """Our variables at `point`, on which `extra` and `write` then build."""
        self._point = point
        unconstrained: list[Floats] = [
            np.empty(process.parameters.size) for process in self.problem.processes
        ]
        for name, slot in self._owned.items():
            unconstrained[slot.expert][slot.place] = point[name]
        if self._held:
            for slot, value in zip(self._held, self._held_values(point), strict=True):
                unconstrained[slot.expert][slot.place] = unconstrain(
                    value, slot.prior.lower, slot.prior.upper
                )
        own = {local: point[self._built.name(local)] for local in self._built.variables}
        world = np.concatenate([own[name] for name in (EXPERT, ATOMS) if name in own])
        outliers = self.problem.may_be_outlier.copy()
        outliers[self.problem.may_be_outlier] = own.get(OUTLIER, False)
        return Position(
            world, outliers, np.array(own.get(LEARNED_WEIGHTS, ()), float), unconstrained
        )

    def write(self, at: Position, point: PointType | None = None) -> PointType:
        """The `point`, or the one that was last read, with our variables replaced."""
        point = point or self._point
        built, n_sites = self._built, self.problem.gate.sites.count
        parts = {
            EXPERT: at.world[:n_sites],
            ATOMS: at.world[n_sites:],
            OUTLIER: at.outliers[self.problem.may_be_outlier],
            LEARNED_WEIGHTS: at.weights,
        }
        values = {built.name(local): parts[local] for local in built.variables}
        for name, slot in self._owned.items():
            values[name] = at.unconstrained[slot.expert][slot.place].reshape(slot.prior.shape)
        return point | {n: value.astype(point[n].dtype) for n, value in values.items()}

    def share_held_variables(self, experts: list[int]) -> bool:
        """Whether every hyperparameter of `experts` that other steps move is common to them all."""
        sources = [
            [(slot.place, _source(slot.variable)) for slot in self._held if slot.expert == k]
            for k in experts
        ]
        return all(source == sources[0] for source in sources)

    def extra(self, at: Position) -> float:
        """The user's terms, less the stand-ins for those priors that the terms include."""
        total = float(self._added(self.write(at))[0])
        for slot, prior in self._stand_ins:
            total -= prior.log_prior(at.unconstrained[slot.expert][slot.place])[0]
        return total


def _slots(built: BuiltMLxGP, problem: Problem, pymc_model: pm.Model) -> Iterator[Slot]:
    for k, process in enumerate(problem.processes):
        for name, place in process.parameters.slices.items():
            variable = pymc_model[built.name(process.variable(name)[0])]
            yield Slot(variable, process.parameters.priors[name], k, place)


def _constants(built: BuiltMLxGP, pymc_model: pm.Model) -> dict[str, Floats]:
    """The values of the hyperparameters that depend on no free variable."""
    found = {}
    for name in priors_by_variable(built.problem):
        variable = pymc_model.named_vars.get(built.name(name))
        if variable is not None and variable not in pymc_model.free_RVs:
            [value] = pymc_model.replace_rvs_by_values([variable])
            if set(pymc_model.value_vars).isdisjoint(ancestors([value])):
                found[name] = tensors.evaluate(value)
    return found


def _carried(old: Process, new: Process, unconstrained: Floats) -> Floats:
    """`unconstrained` under other priors. A value outside their support goes to their centre."""
    if new is old:
        return unconstrained
    with np.errstate(invalid="ignore"):
        unconstrained = new.parameters.unconstrained(old.parameters.values(unconstrained))
    return np.where(np.isfinite(unconstrained), unconstrained, new.parameters.start)


def _stands_in(slot: Slot) -> bool:
    """Whether only the PyMC model knows the density. A cloned model has data of its own."""
    prior = slot.prior
    if prior.live and tensors.data_inputs(prior.live.tensor) != tensors.data_inputs(slot.variable):
        return True
    return prior.is_hierarchical


def _source(variable: pt.TensorVariable) -> pt.TensorVariable:
    """The variable that a Deterministic only renames; any other variable itself."""
    renames = variable.owner and len(variable.owner.inputs) == 1 and variable.owner.op.view_map
    return variable.owner.inputs[0] if renames else variable


def _compile(pymc_model: pm.Model, outputs: list[Any], compile_kwargs: dict[str, Any]) -> Any:
    inputs = pymc_model.value_vars
    return pymc_model.compile_fn(outputs, inputs=inputs, on_unused_input="ignore", **compile_kwargs)


def _check_unchanged(built: BuiltMLxGP, pymc_model: pm.Model, given: set[str]) -> None:
    """The step does not evaluate the model's own terms, so it would overlook a change to them."""
    for name in map(built.name, built.variables):
        if name not in given:
            raise ValueError(
                f"The MLxGP step has to sample {name!r}. To fix experts or atoms, give them to "
                "MLxGP as evidence. To fix a weight, write it in the rule."
            )
    observed = {rv.name: pymc_model.rvs_to_values[rv] for rv in pymc_model.observed_RVs}
    for column, rows in built.problem.outputs.items():
        name = built.name(labels.observed_name(built.problem, column))
        is_intact = are_measurements(rows, getattr(observed.get(name), "data", []))
        if not is_intact or not pymc_model.named_vars.keys() >= set(built.terms):
            raise ValueError(
                f"The rules or the values of {name!r} were changed after build(). Make a new MLxGP."
            )
