"""Ground a program and its evidence into a `Network` (Richardson and Domingos 2006).

Types are inferred and the facts coded. Each rule is then compiled to a plan, its open groundings
are found by joins, their circuit is encoded, and those that share a truth table form a block.
"""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.errors import RuleError
from mlxgp_pymc.logic.grounding.algebra import SERIES, Bindings, position_in
from mlxgp_pymc.logic.grounding.evidence import (
    UNKNOWN,
    CodedFacts,
    PredicateEvidence,
    combine_facts,
)
from mlxgp_pymc.logic.grounding.explanations import RuleContradiction, quote_grounding
from mlxgp_pymc.logic.grounding.ground_network import Grounding, Numbering
from mlxgp_pymc.logic.grounding.joins import JoinPlanner
from mlxgp_pymc.logic.grounding.plans import Compiler
from mlxgp_pymc.logic.grounding.templates import read_templates
from mlxgp_pymc.logic.grounding.truth_tables import GroundBlock, tabulate
from mlxgp_pymc.logic.grounding.tseitin import TseitinEncoder
from mlxgp_pymc.logic.grounding.types.bare_names import settle_bare_names
from mlxgp_pymc.logic.grounding.types.context import Context
from mlxgp_pymc.logic.grounding.types.schema import (
    NO_WEIGHT,
    Schema,
    infer_schema,
    unknown_predicate,
)
from mlxgp_pymc.logic.grounding.universe import Universe
from mlxgp_pymc.logic.inference import require_room_for
from mlxgp_pymc.logic.language.databases import Database
from mlxgp_pymc.logic.language.program import Program
from mlxgp_pymc.logic.language.syntax import Node
from mlxgp_pymc.logic.limits import MAX_GROUNDINGS, MAX_LISTED_ATOMS, MAX_STATES
from mlxgp_pymc.logic.network import Factors, Network
from mlxgp_pymc.ragged import starts_of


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
    universe = Universe(_evidence(schema, closed, withheld, context), context)

    encoder, blocks, size, atoms = TseitinEncoder(schema.next_id), [], 0, 0
    totals, settled = np.zeros(len(plans) + 1), np.zeros(len(plans) + 1)
    for number, plan in enumerate(plans):
        planner = JoinPlanner(universe, plan)
        truth, totals[number] = planner.rarer_truth(), _count_groundings(planner)
        rows = planner.candidates(Bindings(), plan.formula, truth)
        found, true, false = ground_rows(planner, rows, number, encoder, len(plans))
        if plan.rule.hard and false.any():
            refuted = rows.take(np.flatnonzero(false)[:1])
            text, facts = quote_grounding(universe, plan, refuted, program.dialect)
            raise RuleContradiction.quoting([text], facts)
        settled[number] = true.sum() + (0 if truth else totals[number] - rows.size)
        blocks += found
        require_room_for(atoms := atoms + sum(block.variables.size for block in found))
        if (size := size + sum(block.rows.size for block in found)) > MAX_GROUNDINGS:
            raise plan.rule.place.error(
                f"With this rule the groundings pass the limit of {MAX_GROUNDINGS:,} in all."
            )

    numbering = Numbering(schema.predicates, _variable_ids(universe, blocks), encoder.next_id)
    atoms = sum(len(numbering.keys(predicate)) for predicate in schema.predicates.values())
    network = Network(
        numbering.cardinalities(numbering.ids),
        unary_terms(universe, numbering),
        tuple(
            Factors(b.rule, np.searchsorted(numbering.ids, b.variables), b.truth) for b in blocks
        ),
        np.array([plan.rule.weight for plan in plans] + [math.inf]),
        auxiliary=range(atoms, len(numbering.ids)),
    )
    rows_of = tuple(block.rows for block in blocks)
    return Grounding(
        program,
        [len(template.choices) for template in templates],
        compiler,
        plans,
        universe,
        numbering,
        network,
        rows_of,
        encoder.chains,
        totals,
        settled,
    )


def closed_by_default(program: Program, database: Database) -> set[str]:
    """The predicates that the dialect closes for having evidence."""
    return {facts.predicate for facts in database.facts if program.dialect.closes_evidence}


def ground_rows(
    planner: JoinPlanner, rows: Bindings, rule: int, encoder: TseitinEncoder, definitions: int
) -> tuple[list[GroundBlock], Bools, Bools]:
    """As `tabulate`, with the blocks that define auxiliary variables under rule `definitions`."""
    plan = planner.plan
    circuit = encoder.circuit(planner, plan.formula, rows)
    blocks, true, false = tabulate(circuit, rows, rule, plan.rule.place)
    return blocks + encoder.tabulate_definitions(definitions, plan.rule.place), true, false


def _count_groundings(planner: JoinPlanner) -> float:
    """How many groundings a rule has, whatever the evidence says of their truth."""
    plan, names = planner.plan, planner.plan.free(planner.plan.formula)
    per_series = np.ones(planner.universe.sites.series_count if SERIES in names else 1)
    # Variables are counted apart, unless a condition ties them together.
    tied: list[tuple[set[str], list[Node]]] = [({name}, []) for name in set(names) - {SERIES}]
    for condition in plan.conditions:
        met = [group for group in tied if not group[0].isdisjoint(plan.free(condition))]
        variables = {name for own, _ in met for name in own}
        conditions = [each for _, own in met for each in own] + [condition]
        tied = [group for group in tied if group not in met] + [(variables, conditions)]
    for variables, conditions in tied:
        rows = Bindings()
        for condition in conditions:
            rows = planner.candidates(rows, condition, True)
        rows = planner.extend(rows, variables)
        if SERIES in rows.columns:
            per_series *= np.bincount(rows[SERIES], minlength=len(per_series))
        else:
            per_series *= rows.size
    return float(per_series.sum())


def _evidence(
    schema: Schema, closed: Collection[str], withheld: Collection[str], context: Context
) -> dict[str, PredicateEvidence]:
    for name in closed:
        if name not in schema.predicates:
            raise RuleError(f"In closed=: {unknown_predicate(name, schema.predicates)}")
    facts = [f for f in (*context.facts, *schema.databases[0].facts) if f.predicate not in withheld]
    return {
        name: combine_facts(
            CodedFacts.of(predicate, [each for each in facts if each.predicate == name]),
            closed=(name in closed or name in schema.closed) and name not in withheld,
            kept=name == context.leading,
            covers_new_sites=name in context.categories or not predicate.site_positions,
        )
        for name, predicate in schema.predicates.items()
    }


def _variable_ids(universe: Universe, blocks: list[GroundBlock]) -> Ints:
    """Every unknown atom; of a very large predicate, those that something mentions."""
    ids = [np.zeros(0, np.int64)]
    for name, evidence in universe.evidence.items():
        predicate, keys = evidence.predicate, evidence.keys
        small = predicate.variable_count <= MAX_LISTED_ATOMS or name == universe.context.leading
        if evidence.default == UNKNOWN and small:
            keys = predicate.all_keys()
        ids.append(predicate.first_id + keys[evidence.known_states(keys) == UNKNOWN])
    listed = np.concatenate(ids)
    others = [block.variables[position_in(listed, block.variables) < 0] for block in blocks]
    return np.sort(np.concatenate([listed, np.unique(np.concatenate([ids[0], *others]))]))


def unary_terms(universe: Universe, numbering: Numbering) -> Floats:
    """(total states,) the log likelihoods of the evidence that leaves a variable unknown."""
    offsets = starts_of(numbering.cardinalities(numbering.ids))
    if offsets[-1] > MAX_STATES:
        predicates = numbering.predicates.values()
        largest = max(predicates, key=lambda each: len(numbering.keys(each)) * each.cardinality)
        raise RuleError(
            f"There are {offsets[-1]:,} unknown atoms, most of them of {largest.name}, and the "
            f"limit is {MAX_STATES:,}."
        )
    unary = np.zeros(offsets[-1])
    for evidence in universe.evidence.values():
        predicate = evidence.predicate
        variables = numbering.variables(predicate, evidence.keys[evidence.states == UNKNOWN])
        states = offsets[variables, None] + np.arange(predicate.cardinality)
        with np.errstate(divide="ignore"):
            unary[states] = np.log(evidence.likelihoods)
    return unary
