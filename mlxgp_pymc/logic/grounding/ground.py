"""Ground a program and its evidence into a `Network`."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.errors import RuleError
from mlxgp_pymc.logic.evidence import Database
from mlxgp_pymc.logic.grounding.casing import settle_bare_names
from mlxgp_pymc.logic.grounding.context import Context
from mlxgp_pymc.logic.grounding.explanations import refuted
from mlxgp_pymc.logic.grounding.grounding import Grounding, Numbering
from mlxgp_pymc.logic.grounding.plans import Compiler
from mlxgp_pymc.logic.grounding.relations import UNKNOWN, Relation, relate
from mlxgp_pymc.logic.grounding.schema import NO_WEIGHT, Schema, infer_schema, unknown_predicate
from mlxgp_pymc.logic.grounding.search import Search
from mlxgp_pymc.logic.grounding.statements import Statements
from mlxgp_pymc.logic.grounding.tabulation import Block, tabulate
from mlxgp_pymc.logic.grounding.templates import read_templates
from mlxgp_pymc.logic.grounding.tuples import SERIES, Bindings, position_in
from mlxgp_pymc.logic.grounding.universe import Universe
from mlxgp_pymc.logic.grounding.wiring import Wiring
from mlxgp_pymc.logic.language.program import Program
from mlxgp_pymc.logic.limits import MAX_GROUNDINGS, MAX_LISTED_ATOMS, MAX_STATES
from mlxgp_pymc.logic.network import Factors, Network


def ground(
    program: Program,
    database: Database,
    closed: Collection[str],
    context: Context,
    withheld: Collection[str] = (),
) -> Grounding:
    """Apply the evidence, and make a factor of each grounding that it does not settle.

    The facts of `withheld` predicates supply their constants, and are otherwise left out.
    """
    program = settle_bare_names(program, [database], context)
    schema = infer_schema(program, [database], context)
    compiler = Compiler(schema.predicates, context, program.dialect)
    templates = read_templates(program.rules, compiler)
    program = replace(program, rules=tuple(rule for each in templates for rule in each.copies()))
    plans = [compiler.compile(rule) for rule in (*program.rules, *schema.implied)]
    for plan in plans:
        if plan.rule.weight is None:
            raise plan.rule.place.error(NO_WEIGHT)
    universe = Universe(_relations(schema, closed, withheld, context), context)

    last = list(schema.predicates.values())[-1:]
    first_auxiliary = sum(predicate.first_id + predicate.key_span for predicate in last)
    wiring, blocks, size = Wiring(first_auxiliary), [], 0
    totals, settled = np.zeros(len(plans) + 1), np.zeros(len(plans) + 1)
    for number, plan in enumerate(plans):
        search = Search(universe, plan)
        truth, totals[number] = search.rarer_truth(), _count_groundings(search)
        rows = search.candidates(Bindings(), plan.formula, truth)
        found, true, false = ground_rows(search, rows, number, wiring, len(plans))
        if plan.rule.hard and false.any():
            raise refuted(universe, plan, rows.take(np.flatnonzero(false)[:1]), program.dialect)
        settled[number] = true.sum() + (0 if truth else totals[number] - rows.size)
        blocks += found
        if (size := size + sum(block.rows.size for block in found)) > MAX_GROUNDINGS:
            raise plan.rule.place.error(
                f"With this rule the groundings pass the limit of {MAX_GROUNDINGS:,} in all."
            )

    numbering = Numbering(schema.predicates, _variable_ids(universe, blocks), wiring.next_id)
    network = Network(
        numbering.cardinalities(numbering.ids),
        unary_terms(universe, numbering),
        tuple(
            Factors(b.rule, np.searchsorted(numbering.ids, b.variables), b.truth) for b in blocks
        ),
        np.array([plan.rule.weight for plan in plans] + [math.inf]),
    )
    rows_of = tuple(block.rows for block in blocks)
    return Grounding(
        program,
        compiler,
        plans,
        universe,
        numbering,
        network,
        rows_of,
        wiring.chains,
        totals,
        settled,
    )


def closed_by_default(program: Program, database: Database) -> set[str]:
    """The predicates that the dialect closes for having evidence."""
    return {facts.predicate for facts in database.facts if program.dialect.closes_evidence}


def ground_rows(
    search: Search, rows: Bindings, rule: int, wiring: Wiring, definitions: int
) -> tuple[list[Block], Bools, Bools]:
    """As `tabulate`, with the blocks that define auxiliary variables under rule `definitions`."""
    plan = search.plan
    circuit = wiring.circuit(search, plan.formula, rows)
    blocks, true, false = tabulate(circuit, rows, rule, plan.rule.place)
    return blocks + wiring.tabulate_definitions(definitions, plan.rule.place), true, false


def _count_groundings(search: Search) -> float:
    """How many groundings a rule has, whatever the evidence says of their truth."""
    names = search.plan.free(search.plan.formula)
    per_series = np.ones(search.universe.sites.series_count if SERIES in names else 1)
    for name in set(names) - {SERIES}:
        rows = search.extend(Bindings(), [name])
        is_site = search.plan.is_site(name)
        per_series *= np.bincount(rows[SERIES], minlength=len(per_series)) if is_site else rows.size
    return float(per_series.sum())


def _relations(
    schema: Schema, closed: Collection[str], withheld: Collection[str], context: Context
) -> dict[str, Relation]:
    for name in closed:
        if name not in schema.predicates:
            raise RuleError(f"In closed=: {unknown_predicate(name, schema.predicates)}")
    facts = [f for f in (*context.facts, *schema.databases[0].facts) if f.predicate not in withheld]
    return {
        name: relate(
            Statements.of(predicate, [each for each in facts if each.predicate == name]),
            closed=(name in closed or name in schema.closed) and name not in withheld,
            kept=name == context.leading,
            covers_new_sites=name in context.categories or not predicate.site_positions,
        )
        for name, predicate in schema.predicates.items()
    }


def _variable_ids(universe: Universe, blocks: list[Block]) -> Ints:
    """Every unknown atom; of a very large predicate, those that something mentions."""
    ids = [np.zeros(0, np.int64)]
    for name, relation in universe.relations.items():
        predicate, keys = relation.predicate, relation.keys
        small = predicate.variable_count <= MAX_LISTED_ATOMS or name == universe.context.leading
        if relation.default == UNKNOWN and small:
            keys = predicate.all_keys()
        ids.append(predicate.first_id + keys[relation.known_states(keys) == UNKNOWN])
    listed = np.concatenate(ids)
    others = [block.variables[position_in(listed, block.variables) < 0] for block in blocks]
    return np.sort(np.concatenate([listed, np.unique(np.concatenate([ids[0], *others]))]))


def unary_terms(universe: Universe, numbering: Numbering) -> Floats:
    """(total states,) the log likelihoods of the evidence that leaves a variable unknown."""
    offsets = np.concatenate([[0], np.cumsum(numbering.cardinalities(numbering.ids))])
    if offsets[-1] > MAX_STATES:
        predicates = numbering.predicates.values()
        largest = max(predicates, key=lambda each: len(numbering.keys(each)) * each.cardinality)
        raise RuleError(
            f"There are {offsets[-1]:,} unknown atoms, most of them of {largest.name}, and the "
            f"limit is {MAX_STATES:,}."
        )
    unary = np.zeros(offsets[-1])
    for relation in universe.relations.values():
        predicate = relation.predicate
        variables = numbering.variables(predicate, relation.keys[relation.states == UNKNOWN])
        states = offsets[variables, None] + np.arange(predicate.cardinality)
        with np.errstate(divide="ignore"):
            unary[states] = np.log(relation.likelihoods)
    return unary
