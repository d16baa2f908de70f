"""Add rules and evidence to the current PyMC model, as a prior over their atoms."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.gp.tensors import INTERPRETED, Tensor, exclusive, random_inputs
from mlxgp_pymc.logic.errors import RuleError
from mlxgp_pymc.logic.grounding import (
    Context,
    Grounding,
    Predicate,
    TypeDomain,
    column_names,
    ground,
)
from mlxgp_pymc.logic.inference import Engine, engine_for
from mlxgp_pymc.logic.language.databases import Database, written
from mlxgp_pymc.logic.language.program import Program
from mlxgp_pymc.logic.language.weights import MAX_WEIGHT
from mlxgp_pymc.logic.limits import MAX_LISTED_ATOMS
from mlxgp_pymc.logic.pymc.potentials import log_normaliser, rule_scores
from mlxgp_pymc.logic.pymc.step import World


def build(
    program: Program, database: Database, closed: Collection[str], given: Mapping[int, Any]
) -> dict[str, Tensor]:
    """Each predicate's atoms. `given` holds weights by the number of their rule, from 1."""
    model = pm.modelcontext(None)
    grounding = ground(_weighted(program, given), database, closed, Context())
    numbers = np.repeat(np.arange(len(program.rules)) + 1, grounding.copies)
    weights, random = pt.as_tensor(grounding.network.weights, dtype="float64"), []
    for number, value in given.items():
        copies = np.flatnonzero(numbers == number)
        weight = _weight(model, number, value, len(copies))
        weights = weights[copies].set(weight)
        if random_inputs(weight):
            random.append(number)

    world = pt.zeros(0, "int64")
    if len(grounding.numbering.ids):
        with grounding.explaining():
            engine = _engine(grounding, program, random)
            start = engine.solve().best_world()
        dim = _dimension(model, model.name_for("atom"), grounding.variable_names())
        world = World(engine).register(_unused(model, "world"), dim, weights, start)
        # PyMC runs steps in this order, and ours alone can leave a start that the data rule out.
        model.root.free_RVs.sort(key=lambda variable: variable is not world)
        scores = rule_scores(grounding, weights, world, numbers)
        if random:
            scores["rule_normaliser"] = -log_normaliser(grounding, engine, weights)
        for name, score in scores.items():
            pm.Potential(_unused(model, name), score)
    return {
        name: _atoms(model, grounding, predicate, world)
        for name, predicate in grounding.numbering.predicates.items()
        if math.prod(domain.size for domain in predicate.domains) <= MAX_LISTED_ATOMS
    }


def _weighted(program: Program, given: Mapping[int, Any]) -> Program:
    """The program, in which every rule that is given a weight has some number for one."""
    rules = dict(enumerate(program.rules, 1))
    for number in given:
        if number not in rules:
            raise RuleError(
                f"In weights=: there is no rule {number!r}. They count from 1 to {len(rules)}, "
                "in the order of KnowledgeBase.rules."
            )
        if rules[number].hard:
            raise rules[number].place.error(f"Rule {number} is hard, so it takes no weight.")
        rules[number] = replace(rules[number], weight=rules[number].weight or 0.0)
    return replace(program, rules=tuple(rules.values()))


def _weight(model: pm.Model, number: int, value: Any, copies: int) -> Tensor:
    weight = pt.as_tensor(value if isinstance(value, pt.Variable) else np.asarray(value, float))
    if weight.type.shape not in {(), (1,), (None,), (copies,)}:
        raise ValueError(
            f"The weight of rule {number} has the shape {weight.type.shape}. Give a scalar, or a "
            f"vector for the rule's {copies} copies."
        )
    if not set(parents := random_inputs(weight)) <= set(model.root.basic_RVs):
        raise ValueError(
            f"The weight of rule {number} is random, but no variable of this model. Give it a "
            'name, as in pm.Normal("weight", 0, 1).'
        )
    with exclusive():
        if not parents and not (abs(weight.eval(mode=INTERPRETED)) < MAX_WEIGHT).all():
            raise ValueError(f"The weight of rule {number} is not a finite number.")
    return weight


def _engine(grounding: Grounding, program: Program, random: list[int]) -> Engine:
    engine = engine_for(grounding.network, reused=True)
    if random and not engine.exact:
        engine = engine_for(grounding.network)
    if random and not engine.exact:
        raise program.rules[random[0] - 1].place.error(
            f"The weight of rule {random[0]} is a random variable, which needs the exact "
            "normaliser, but the rules link their atoms too densely for exact inference. Give "
            "a number, or use fewer constants."
        )
    return engine


def _atoms(model: pm.Model, grounding: Grounding, predicate: Predicate, world: Tensor) -> Tensor:
    """0 or 1 for each atom, with a dimension for each argument."""
    orders = [_order(model, domain) for domain in predicate.domains]
    titles = column_names([domain.name for domain in predicate.domains], [])
    dims = [
        _dimension(model, str(title), labels)
        for title, (_, labels) in zip(titles, orders, strict=True)
    ]
    shape = [domain.size for domain in predicate.domains]
    arguments = [grid.ravel() for grid in np.meshgrid(*(o for o, _ in orders), indexing="ij")]
    keys, states = (f(arguments, math.prod(shape)) for f in (predicate.keys, predicate.states))
    known = grounding.universe.evidence[predicate.name].known_states(keys) == states
    variables = grounding.numbering.variables(predicate, keys)
    name, unknown = _unused(model, predicate.name), np.flatnonzero(variables >= 0)
    if not len(unknown):
        constant = pt.constant(known.reshape(shape), model.name_for(name), dtype="int64")
        model.register_data_var(constant, tuple(dims))
        return constant
    truths = pt.eq(world[variables[unknown]], states[unknown])
    atoms = pt.as_tensor(known.astype("int64"))[unknown].set(truths)
    return pm.Deterministic(name, atoms.reshape(shape), dims=tuple(dims))


def _order(model: pm.Model, domain: TypeDomain) -> tuple[Ints, list[Any]]:
    """A type's codes and labels, in the order of the model's dimension if it has the same ones."""
    labels, every = list(model.coords.get(domain.name) or ()), np.arange(domain.size)
    codes = domain.scale.codes(written(labels))
    if np.array_equal(np.sort(codes), every):
        return codes, labels
    return every, list(domain.labels(every))


def _dimension(model: pm.Model, name: str, labels: list[Any]) -> str:
    """A dimension with these labels: `name`, numbered if that already means something else."""
    others = {dim for dim, own in model.coords.items() if own != tuple(labels)}
    dim = next(n for n in _numbered(name) if n not in others and n not in model.root.named_vars)
    model.add_coord(dim, labels)
    return dim


def _unused(model: pm.Model, name: str) -> str:
    """`name`, numbered if the model has it already."""
    taken = {*model.root.named_vars, *model.coords}
    return next(each for each in _numbered(name) if model.name_for(each) not in taken)


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}_{number}" for number in count(2))
