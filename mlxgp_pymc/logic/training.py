"""Turn labelled databases into the examples from which weights are learned."""

from dataclasses import replace

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.constants import Value
from mlxgp_pymc.logic.errors import RuleError
from mlxgp_pymc.logic.grounding import (
    UNKNOWN,
    Compiler,
    Context,
    Grounding,
    Plan,
    Schema,
    Template,
    TypeDomain,
    ground,
    infer_schema,
    read_templates,
    settle_bare_names,
    unary_terms,
    unknown_predicate,
)
from mlxgp_pymc.logic.inference import engine_for, feasible_world
from mlxgp_pymc.logic.language.databases import Database, written
from mlxgp_pymc.logic.language.program import Program
from mlxgp_pymc.logic.language.syntax import Rule
from mlxgp_pymc.logic.learning import Example, LearnedWeights, learn_weights
from mlxgp_pymc.logic.network import Factors, Network
from mlxgp_pymc.progress import track
from mlxgp_pymc.ragged import split_by


def train(
    program: Program,
    databases: list[Database],
    query: set[str] | None,
    hidden: set[str],
    prior_sd: float,
) -> tuple[Program, LearnedWeights]:
    """The program with its templates expanded and its weights learned."""
    if not any(database.facts for database in databases):
        raise RuleError("There are no facts to learn from.")
    program = settle_bare_names(program, databases, Context())
    schema = infer_schema(program, databases, Context())
    for name in (query or set()) | hidden:
        if name not in schema.predicates:
            raise RuleError(unknown_predicate(name, schema.predicates))
    templates = read_templates(
        program.rules, Compiler(schema.predicates, Context(), program.dialect)
    )
    rules = [rule for template in templates for rule in template.copies()]
    start = np.array([rule.weight or 0.0 for rule in rules] + [np.inf])

    shared, constants = _shared_by_databases(program, schema, templates)
    explained = hidden | (set(schema.predicates) - schema.closed if query is None else query)
    closed, examples = set(schema.predicates) - hidden, []
    for database in track(databases, "Grounding worlds", total=len(databases)):
        listed = {name: [*constants[name], *database.domains.get(name, [])] for name in constants}
        database = replace(database, domains=database.domains | listed, bare_names={})
        labelled = ground(shared, database, closed, Context())
        with labelled.explaining():
            feasible_world(labelled.network)
        blank = ground(shared, database, closed, Context(), withheld=explained)
        engine = engine_for(_by_copy(blank, templates, start), reused=True)
        examples.append(Example(engine, _observed(blank, labelled)))

    result = learn_weights(examples, np.array([*_to_learn(rules), False]), prior_sd)
    pairs = zip(rules, result.weights.tolist(), strict=False)
    learned = tuple(replace(rule, weight=weight, learned=False) for rule, weight in pairs)
    return replace(program, rules=learned), result


def _to_learn(rules: list[Rule]) -> list[bool]:
    marked = [rule.learned or rule.weight is None for rule in rules]
    return marked if any(marked) else [not (rule.hard or rule.fixed) for rule in rules]


def _shared_by_databases(
    program: Program, schema: Schema, templates: list[Template]
) -> tuple[Program, dict[str, list[Value]]]:
    """What every database is grounded with: all predicates declared, and the constants of `+`.

    A template is grounded as one rule, which is much faster than copy by copy.
    """
    names: dict[TypeDomain, str] = {}
    for domain in (d for predicate in schema.predicates.values() for d in predicate.domains):
        name = str(domain.name)
        names.setdefault(domain, f"{name} {len(names)}" if name in names.values() else name)
    declarations = {
        name: replace(schema.declarations[name], types=tuple(names[d] for d in predicate.domains))
        for name, predicate in schema.predicates.items()
    }
    rules = tuple(replace(each.unmarked(), weight=each.rule.weight or 0.0) for each in templates)
    constants = {names[d]: d.scale.constants for each in templates for d in each.domains.values()}
    return replace(program, declarations=declarations, rules=rules), constants


def _by_copy(grounding: Grounding, templates: list[Template], weights: Floats) -> Network:
    """The network with each template's groundings handed to the copies that they belong to."""
    firsts = np.cumsum([0, *(len(template.choices) for template in templates)]).tolist()
    copies = [
        _copy_table(each, plan) for each, plan in zip(templates, grounding.plans, strict=True)
    ]
    factors = []
    for block, rows in zip(grounding.network.factors, grounding.bindings, strict=True):
        if block.rule == len(templates):
            factors.append(replace(block, rule=firsts[-1]))
            continue
        chosen = tuple(rows[name] for name in templates[block.rule].domains)
        copy = np.broadcast_to(copies[block.rule][chosen], rows.size)
        factors += [
            Factors(firsts[block.rule] + int(copy[alike[0]]), block.variables[alike], block.truth)
            for alike in split_by(copy)
            if copy[alike[0]] >= 0
        ]
    return replace(grounding.network, factors=tuple(factors), weights=weights)


def _copy_table(template: Template, plan: Plan) -> Ints:
    """The copy for each choice of constants, as one database codes them; -1 if there is none."""
    own = {name: plan.ranges[name].domain for name in template.domains}
    table = np.full([domain.size for domain in own.values()], -1)
    codes = [
        own[name].scale.codes(written(domain.scale.constants))[chosen]
        for (name, domain), chosen in zip(template.domains.items(), template.choices.T, strict=True)
    ]
    table.flat[np.ravel_multi_index(codes, table.shape) if codes else [0]] = range(
        len(template.choices)
    )
    return table


def _observed(blank: Grounding, labelled: Grounding) -> Floats:
    """The labels, as log likelihoods of the states of the network that does not know them."""
    observed = unary_terms(labelled.universe, blank.numbering)
    for relation in labelled.universe.evidence.values():
        predicate = relation.predicate
        keys = blank.numbering.keys(predicate)
        known = relation.known_states(keys)
        starts = blank.network.offsets[blank.numbering.variables(predicate, keys[known != UNKNOWN])]
        observed[starts[:, None] + np.arange(predicate.cardinality)] = -np.inf
        observed[starts + known[known != UNKNOWN]] = 0
    return observed
