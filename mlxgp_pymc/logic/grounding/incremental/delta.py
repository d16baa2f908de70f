"""Ground again only what added sites touch, for all the cases at once.

This is incremental view maintenance (Gupta, Mumick and Subrahmanian 1993). The joins of each rule
start from the sites that a case touches; what they find replaces the old groundings there.
"""

from dataclasses import replace

import numpy as np

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.logic.grounding.algebra import CASE, SERIES, Bindings, Join, stack
from mlxgp_pymc.logic.grounding.ground_network import Grounding
from mlxgp_pymc.logic.grounding.grounder import ground_rows
from mlxgp_pymc.logic.grounding.incremental.chains import IncrementalEncoder, growing_site
from mlxgp_pymc.logic.grounding.incremental.insertions import ExtendedUniverse, Insertions
from mlxgp_pymc.logic.grounding.joins import JoinPlanner
from mlxgp_pymc.logic.grounding.plans import Plan
from mlxgp_pymc.logic.grounding.truth_tables import GroundBlock
from mlxgp_pymc.logic.inference import Contradiction
from mlxgp_pymc.logic.language.syntax import Atom, Node, Quantified, find
from mlxgp_pymc.ragged import runs, split_by

SITE, ROW = "#site", "#row"


def insert_sites(
    grounding: Grounding, insertions: Insertions, *, splice: bool, whole_series: bool = True
) -> tuple[list[GroundBlock], Ints]:
    """The groundings that the cases add; and those that they remove, as in `Edits.removed`.

    Parameters
    ----------
    splice
        As in `IncrementalEncoder`. It suits a solution, and not worlds that are already drawn.
    whole_series
        Whether the rules that quantify over sites apply.
    """
    before = grounding.universe
    after = ExtendedUniverse(before.evidence, before.context, insertions)
    encoder = IncrementalEncoder(grounding, insertions, splice=splice)
    added: list[GroundBlock] = []
    removed: list[Ints] = [np.zeros((0, 3), np.int64)]
    for rule, plan in enumerate(grounding.plans):
        names = plan.free(plan.formula)
        if SERIES not in names or (plan.quantifies_sites(plan.formula) and not whole_series):
            continue
        planner = JoinPlanner(after, plan)
        seeds = _seeds(JoinPlanner(before, plan), planner, insertions)
        truth = planner.rarer_truth()
        found = [planner.candidates(_in_range(planner, s), plan.formula, truth) for s in seeds]
        rows = stack(found).distinct([CASE, *names])
        blocks, _, false = ground_rows(planner, rows, rule, encoder, grounding.definitions)
        if plan.rule.hard and false.any():
            raise Contradiction(cases=np.unique(rows[CASE][false]).tolist())
        for index, factors in enumerate(grounding.network.factors):
            if factors.rule == rule:
                removed.append(_replace(grounding, index, seeds, blocks))
        added += [block for block in blocks if block.rows.size]
    added += encoder.added + _observations(grounding, insertions)
    return added, np.concatenate(removed + encoder.removed)


def is_local(grounding: Grounding, plan: Plan) -> bool:
    """Whether the rule's sites are neighbours, or are those of one chain that can grow."""
    sites = sum(needs.pin is None for needs in plan.site_ranges)
    context, atoms = grounding.universe.context, find(plan.formula, Atom)
    if joins := sum(atom.predicate in context.derived and len(atom.parts) > 1 for atom in atoms):
        return sites <= 1 + joins
    return sites <= 1 and all(
        (plan, node.variables) in grounding.chains and growing_site(plan, node, context)
        for node in find(plan.formula, Quantified)
        if any(map(plan.is_site, node.variables))
    )


def _observations(grounding: Grounding, insertions: Insertions) -> list[GroundBlock]:
    """Hard factors that hold variables to their observed states."""
    blocks = []
    for name, (cases, keys, states) in insertions.observed.items():
        predicate = grounding.numbering.predicates[name]
        for alike in split_by(states):
            truth = np.arange(predicate.cardinality) == states[alike[0]]
            rows = Bindings(len(alike), {CASE: cases[alike]})
            variables = predicate.first_id + keys[alike, None]
            blocks.append(GroundBlock(grounding.definitions, variables, truth, rows))
    return blocks


def _seeds(before: JoinPlanner, after: JoinPlanner, insertions: Insertions) -> list[Bindings]:
    """Partial bindings, one of which every grounding that a case may change agrees with."""
    plan, old = after.plan, before.universe.sites
    touched = _touched_sites(before, insertions)

    def at_touched_sites(names: list[str] | tuple[str, ...]) -> list[Bindings]:
        columns = {CASE: touched[CASE], SERIES: touched[SERIES]}
        return [
            Bindings(touched.size, {**columns, name: touched[SITE]})
            for name in names
            if plan.is_site(name)
        ]

    def under_quantifiers(node: Node) -> list[Bindings]:
        inner = [seed for part in node.parts for seed in under_quantifiers(part)]
        if not isinstance(node, Quantified):
            return inner
        outer = []
        for seed in inner + at_touched_sites(node.variables):
            existed = seed[SERIES] < old.series_count
            for name in filter(plan.is_site, seed.columns):
                existed &= seed[name] < old.size
            for planner, rows in ((before, seed.where(existed)), (after, seed)):
                rows = planner.candidates(_in_range(planner, rows), node.parts[0], True)
                outer.append(rows.distinct(n for n in rows.columns if n not in node.variables))
        return _merged(outer)

    cases = np.flatnonzero(insertions.series == old.series_count)
    new_series = Bindings(len(cases), {CASE: cases, SERIES: insertions.series[cases]})
    seeds = [new_series, *at_touched_sites(plan.free(plan.formula))]
    return seeds + under_quantifiers(plan.formula)


def _touched_sites(before: JoinPlanner, insertions: Insertions) -> Bindings:
    """The sites that a case adds or describes anew, and those within a step's reach of them."""
    plan, sites = before.plan, before.universe.sites
    cases, members = insertions.members
    changes = members >= sites.size
    for name in before.universe.context.measurements:
        old = before.universe.attributes[name].take(members, mode="clip")
        changes |= np.isnan(old) & ~np.isnan(insertions.attributes[name])
    pairs: list[tuple[Ints, Ints]] = [(cases[changes], members[changes])]
    for name in {atom.predicate for atom in find(plan.formula, Atom)} & set(insertions.facts):
        # A grounding that reads an atom is near each of its sites, so any one of them finds it.
        predicate, changed = before.universe.evidence[name].predicate, insertions.facts[name]
        arguments = predicate.arguments(changed.keys, np.zeros_like(changed.keys))
        latest = np.column_stack(arguments)[:, predicate.site_positions].max(axis=1)
        pairs.append((changed.cases[latest < sites.size], latest[latest < sites.size]))
    cases, centres = map(np.concatenate, zip(*pairs, strict=True))

    is_new, series, reach = centres >= sites.size, insertions.series[cases], _reach(plan)
    starts = np.append(sites.starts, sites.size)
    positions = np.where(is_new, insertions.positions[cases], centres)
    low = np.maximum(positions - reach, starts[series])
    at, around = runs(low, np.minimum(positions + reach + ~is_new, starts[series + 1]) - low)
    cases, touched = np.concatenate([cases, cases[at]]), np.concatenate([centres, around])
    rows = Bindings(len(cases), {CASE: cases, SERIES: insertions.series[cases], SITE: touched})
    return rows.distinct(rows.columns)


def _reach(plan: Plan) -> int:
    """The longest step that the rule takes from a site."""
    return max((abs(steps) for needs in plan.site_ranges for steps in needs.steps), default=0)


def _in_range(planner: JoinPlanner, rows: Bindings) -> Bindings:
    for name in set(rows.columns) - {CASE, SERIES}:
        rows = planner.leaves.in_range(name, rows)
    return rows


def _merged(tables: list[Bindings]) -> list[Bindings]:
    """One table for each set of columns."""
    by_columns: dict[frozenset[str], list[Bindings]] = {}
    for table in tables:
        by_columns.setdefault(frozenset(table.columns), []).append(table)
    return [stack(alike).distinct(sorted(names)) for names, alike in by_columns.items()]


def _replace(
    grounding: Grounding, index: int, seeds: list[Bindings], added: list[GroundBlock]
) -> Ints:
    """The removals from one block. A grounding that comes back unchanged leaves `added`."""
    factors, bound = grounding.network.factors[index], grounding.bindings[index]
    hits = []
    for seed in seeds:
        pairs = [(seed[name], bound[name]) for name in seed.columns if name != CASE]
        left, right = Join(pairs, seed.size, bound.size).rows()
        hits.append(Bindings(len(left), {CASE: seed[CASE][left], ROW: right}))
    gone = stack(hits).distinct([CASE, ROW])

    ids = grounding.numbering.ids[factors.variables[gone[ROW]]]
    kind = GroundBlock(factors.rule, ids, factors.truth, gone).kind
    for at, block in enumerate(added):
        if block.kind == kind:
            pairs = [(gone[CASE], block.rows[CASE]), *zip(ids.T, block.variables.T, strict=True)]
            pairs += [(bound[name][gone[ROW]], block.rows[name]) for name in bound.columns]
            same_old, same_new = Join(pairs, gone.size, block.rows.size).rows()
            gone = gone.take(np.delete(np.arange(gone.size), same_old))
            kept = np.delete(np.arange(block.rows.size), same_new)
            added[at] = replace(block, variables=block.variables[kept], rows=block.rows.take(kept))
    return np.column_stack([gone[CASE], np.full(gone.size, index), gone[ROW]])
