"""Turn labelled databases into the examples from which weights are learned."""

from dataclasses import replace

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.logic.errors import RuleError
from mlxgp_pymc.logic.evidence import Database
from mlxgp_pymc.logic.grounding.context import Context
from mlxgp_pymc.logic.grounding.ground import ground, unary_terms
from mlxgp_pymc.logic.grounding.grounding import Grounding
from mlxgp_pymc.logic.grounding.plans import Compiler
from mlxgp_pymc.logic.grounding.relations import UNKNOWN
from mlxgp_pymc.logic.grounding.schema import infer_schema, unknown_predicate
from mlxgp_pymc.logic.grounding.templates import expand_templates
from mlxgp_pymc.logic.inference import engine_for, feasible_world
from mlxgp_pymc.logic.language.program import Program
from mlxgp_pymc.logic.language.syntax import Rule
from mlxgp_pymc.logic.learning import Example, LearnedWeights, learn_weights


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
    schema = infer_schema(program, databases, Context())
    for name in (query or set()) | hidden:
        if name not in schema.predicates:
            raise RuleError(unknown_predicate(name, schema.predicates))
    rules = expand_templates(program.rules, Compiler(schema.predicates, Context(), program.dialect))
    learned = _to_learn(rules)
    started = tuple(replace(rule, weight=rule.weight or 0.0, learned=False) for rule in rules)
    # A predicate that only some of the databases mention must be known in all.
    complete = replace(program, rules=started, declarations=schema.declarations)
    explained = hidden | (set(schema.predicates) - schema.closed if query is None else query)
    closed = set(schema.predicates) - hidden
    examples = [_example(complete, database, closed, explained) for database in databases]
    result = learn_weights(examples, np.array([*learned, False]), prior_sd)
    pairs = zip(started, result.weights.tolist(), strict=False)
    return replace(program, rules=tuple(replace(rule, weight=w) for rule, w in pairs)), result


def _to_learn(rules: tuple[Rule, ...]) -> list[bool]:
    marked = [rule.learned or rule.weight is None for rule in rules]
    return marked if any(marked) else [not (rule.hard or rule.fixed) for rule in rules]


def _example(
    program: Program, database: Database, closed: set[str], explained: set[str]
) -> Example:
    labelled = ground(program, database, closed, Context())
    with labelled.explaining():
        feasible_world(labelled.network)
    blank = ground(program, database, closed, Context(), withheld=explained)
    return Example(engine_for(blank.network, reused=True), _observed(blank, labelled))


def _observed(blank: Grounding, labelled: Grounding) -> Floats:
    """The labels, as log likelihoods of the states of the network that does not know them."""
    observed = unary_terms(labelled.universe, blank.numbering)
    for relation in labelled.universe.relations.values():
        predicate = relation.predicate
        keys = blank.numbering.keys(predicate)
        known = relation.known_states(keys)
        starts = blank.network.offsets[blank.numbering.variables(predicate, keys[known != UNKNOWN])]
        observed[starts[:, None] + np.arange(predicate.cardinality)] = -np.inf
        observed[starts + known[known != UNKNOWN]] = 0
    return observed
