"""New rows as edits of the ground network: each row's site is added alone, with its evidence."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.data import tables
from mlxgp_pymc.logic.grounding.algebra import CASE, Bindings
from mlxgp_pymc.logic.grounding.circuits import GroundLiteral
from mlxgp_pymc.logic.grounding.evidence import UNKNOWN
from mlxgp_pymc.logic.grounding.ground_network import Grounding
from mlxgp_pymc.logic.grounding.incremental.chains import growing_site
from mlxgp_pymc.logic.grounding.incremental.delta import reground
from mlxgp_pymc.logic.grounding.incremental.insertions import Insertions, Overrides
from mlxgp_pymc.logic.grounding.plans import Plan
from mlxgp_pymc.logic.grounding.truth_tables import GroundBlock, tabulate
from mlxgp_pymc.logic.language.syntax import Atom, Quantified, find
from mlxgp_pymc.logic.network import Edits
from mlxgp_pymc.mlxgp.gate.columns import BUILT_IN, NamedColumn, Use, read_cells
from mlxgp_pymc.mlxgp.gate.sites import NEW_ROWS, Sites
from mlxgp_pymc.mlxgp.observations import read_inputs

ROWS_AT_ONCE = 20_000
GROUNDINGS_AT_ONCE = 100_000
DISAGREES = "disagrees with the data at the same site"


class _Evidence(NamedTuple):
    """What the columns of new rows say: of new sites, and of unknown atoms at known sites."""

    measurements: dict[str, Floats]
    overrides: dict[str, Overrides]
    observations: list[GroundBlock]


def edits_for_rows(
    grounding: Grounding,
    sites: Sites,
    columns: dict[str, NamedColumn],
    new: pd.DataFrame,
    *,
    splice: bool,
    lone_ends: bool,
) -> Edits:
    """One case for each row. Its target is the expert at that row's site.

    `lone_ends` says whether the one site of an unseen group is its first and last, or neither.
    """
    domain, located, series = sites.domain, sites.locate(new), sites.group_codes(new)
    own = np.where(located < 0, sites.count, located)
    series = np.where(series < 0, domain.series_count, series)
    value_codes, numbers = np.full(len(new), -1), np.full(len(new), np.nan)
    positions = domain.starts[series]
    if sites.ordered:
        values = tables.column(new, sites.column)
        value_codes, numbers = domain.scale.codes(values), domain.scale.numbers_of(values)
        positions = domain.position(series, sites.ranks(new))
    value_codes = np.where(located < 0, value_codes, domain.value_codes[located])
    positions = np.where(located < 0, positions, located)

    evidence = _read_evidence(grounding, _other_columns(grounding, new) | columns, new, own)
    overrides = evidence.overrides | _neighbours(
        grounding, sites, new, located < 0, series, positions, lone_ends
    )
    changes = located < 0
    for name, measured in evidence.measurements.items():
        changes |= np.isnan(grounding.universe.context.measurements[name][1][located]) & ~np.isnan(
            measured
        )
    insertions = Insertions(
        own, changes, series, positions, value_codes, numbers, evidence.measurements, overrides
    )
    rules = list(range(len(grounding.plans)))
    added, removed = reground(grounding, insertions, rules, splice=splice)
    return grounding.edits(added + evidence.observations, own, removed)


def rows_at_once(grounding: Grounding) -> int:
    """How many new rows to add together: few, if a rule may tie each to its whole series."""
    if all(_is_local(grounding, plan) for plan in grounding.plans):
        return ROWS_AT_ONCE
    return max(GROUNDINGS_AT_ONCE // int(np.diff(grounding.universe.sites.starts).max()), 1)


def _is_local(grounding: Grounding, plan: Plan) -> bool:
    """Whether the rule's sites are joined by `near`, or are those of one chain that can grow."""
    sites = sum(plan.is_site(name) and needs.pin is None for name, needs in plan.ranges.items())
    if joins := sum(atom.predicate == "near" for atom in find(plan.formula, Atom)):
        return sites <= 1 + joins
    return sites <= 1 and all(
        (plan, node.variables) in grounding.chains
        and growing_site(plan, node, grounding.universe.context)
        for node in find(plan.formula, Quantified)
        if any(map(plan.is_site, node.variables))
    )


def edits_for_dummy(grounding: Grounding, sites: Sites) -> Edits:
    """One case: a site with no value, no neighbours and no evidence, as in section 5.2."""
    own, blank = np.array([sites.count]), np.array([np.nan])
    measurements = dict.fromkeys(grounding.universe.context.measurements, blank)
    series = np.array([sites.domain.series_count])
    insertions = Insertions(
        own, np.array([True]), series, own, np.array([-1]), blank, measurements, {}
    )
    # The dummy is no series of its own, so rules about whole series do not bind it.
    local = [n for n, plan in enumerate(grounding.plans) if not plan.quantifies_sites(plan.formula)]
    added, removed = reground(grounding, insertions, local, splice=False)
    return grounding.edits(added, own, removed)


def _other_columns(grounding: Grounding, new: pd.DataFrame) -> dict[str, NamedColumn]:
    """Columns of `new` for predicates that the data have no column for, but could have."""
    uses: dict[tuple[int, str], Use] = {(1, ""): "truth", (2, "! "): "category"}
    found = {}
    for rule in grounding.rules:
        for name in {atom.predicate for atom in find(rule.formula, Atom)} - set(BUILT_IN):
            predicate = grounding.numbering.predicates[name]
            arity = len(predicate.domains)
            use = uses.get((arity, predicate.marks))
            if use and name in new.columns and predicate.site_positions == [arity - 1]:
                found[name] = NamedColumn(name, use, rule.place)
    return found


def _read_evidence(
    grounding: Grounding, columns: dict[str, NamedColumn], new: pd.DataFrame, own: Ints
) -> _Evidence:
    evidence, universe = _Evidence({}, {}, []), grounding.universe
    is_new = own == universe.sites.size
    for name, named in columns.items():
        absent = pd.Series(np.nan, new.index, name=named.label)
        given = tables.column(new, named.label, NEW_ROWS) if named.label in new.columns else absent
        cells = read_cells(named, given)
        filled = cells.notna().to_numpy()
        if named.use == "number":
            scale, at_sites = universe.context.measurements[name]
            old, numbers = np.append(at_sites, np.nan)[own], scale.numbers_of(cells)
            tables.reject_rows(given, filled & np.isnan(numbers), "is not like the data's values")
            tables.reject_rows(given, filled & ~np.isnan(old) & (old != numbers), DISAGREES)
            evidence.measurements[name] = np.where(filled, numbers, old)
            continue
        relation = universe.evidence[name]
        predicate, old = relation.predicate, relation.known_states(own)
        if named.use == "truth":
            states = cells.fillna(UNKNOWN).to_numpy(np.int64)
        else:
            states = predicate.domains[0].scale.codes(cells)
            known = predicate.domains[0].scale.values[:10].tolist()
            tables.reject_rows(
                given, filled & (states < 0), f"is not one of the categories {known}"
            )
        tables.reject_rows(given, filled & ~is_new & (old != UNKNOWN) & (old != states), DISAGREES)

        cases = np.flatnonzero(is_new)
        evidence.overrides[name] = Overrides(
            cases, own[cases], np.where(filled, states, old)[cases]
        )
        cases = np.flatnonzero(filled & ~is_new & (old == UNKNOWN))
        seen = GroundLiteral(predicate.first_id + own[cases], states[cases], predicate.cardinality)
        rows = Bindings(len(cases), {CASE: cases})
        evidence.observations.extend(tabulate(seen, rows, len(grounding.plans), named.place)[0])
    return evidence


def _neighbours(
    grounding: Grounding,
    sites: Sites,
    new: pd.DataFrame,
    is_new: Bools,
    series: Ints,
    positions: Ints,
    lone_ends: bool,
) -> dict[str, Overrides]:
    """How each new site changes `first`, `last` and `near`."""
    predicates, own, overrides = grounding.numbering.predicates, sites.count, {}
    starts = np.append(sites.domain.starts, own)
    has_sites = series < sites.domain.series_count
    for name, end, displaced in (("first", 0, positions), ("last", 1, positions - 1)):
        if sites.ordered:
            at_end = is_new & (positions == starts[series + end])
            gains = np.flatnonzero(at_end & (has_sites | lone_ends))
            loses = gains[has_sites[gains]]
            overrides[name] = _flips(gains, np.full(len(gains), own), loses, displaced[loses])
    if "near" in predicates:
        cases = np.flatnonzero(is_new)
        points = read_inputs(new, sites.x, NEW_ROWS)[cases]
        linked, cut = sites.neighbourhood.changes(points, series[cases])

        def both_ways(first: Ints, second: Ints) -> Ints:
            ends = [np.concatenate([first, second]), np.concatenate([second, first])]
            return predicates["near"].keys(ends, 2 * len(first))

        overrides["near"] = _flips(
            np.tile(cases[linked[:, 0]], 2),
            both_ways(linked[:, 1], np.full(len(linked), own)),
            np.tile(cases[cut[:, 0]], 2),
            both_ways(cut[:, 1], cut[:, 2]),
        )
    return overrides


def _flips(true_cases: Ints, true_keys: Ints, false_cases: Ints, false_keys: Ints) -> Overrides:
    states = np.repeat([1, 0], [len(true_keys), len(false_keys)])
    cases, keys = np.concatenate([true_cases, false_cases]), np.concatenate([true_keys, false_keys])
    return Overrides(cases, keys, states)
