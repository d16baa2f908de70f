"""New rows as insertions: the sites that each adds, with the evidence in its columns."""

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.data.column import Column
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.logic.grounding import (
    NUMBER,
    SERIES,
    UNKNOWN,
    VALUE,
    CaseStates,
    Grounding,
    Insertions,
    Scale,
    whole_ranks,
)
from mlxgp_pymc.mlxgp.gate.built_ins import BUILT_IN
from mlxgp_pymc.mlxgp.gate.columns import NamedColumn, Use
from mlxgp_pymc.mlxgp.gate.sites import Placement

DISAGREES = "disagrees with the data at the same site"


def insertions_for(
    grounding: Grounding,
    columns: dict[str, NamedColumn],
    new: Table,
    placed: Placement,
    blanks: Ints,
) -> Insertions:
    """One case for each row, with what its columns say. A column that it lacks is empty.

    `blanks` (rows, 2) counts the sites without evidence that come just before and after the row's.
    """
    domain, is_new = grounding.universe.sites, placed.sites < 0
    firsts = np.where(is_new, domain.size, placed.sites)
    series = np.where(placed.series < 0, domain.series_count, placed.series)
    targets, counts = firsts + blanks[:, 0], 1 + blanks.sum(axis=1)
    insertions = Insertions(targets, series, placed.positions, firsts, counts)
    cases, sites = insertions.members
    is_target, attributes = sites == targets[cases], insertions.attributes
    values = np.where(is_new, whole_ranks(placed.ranks), domain.value_codes[placed.sites])
    attributes[SERIES], attributes[VALUE] = series[cases], np.where(is_target, values[cases], -1)
    attributes[NUMBER] = placed.numbers[cases] + (sites - targets[cases]) * placed.steps[cases]

    empty = Column(pd.Series(np.nan, new.frame.index))
    for name, named in (_other_columns(grounding, new) | columns).items():
        is_given = named.label in new
        column = new[named.label] if is_given else empty
        if named.use == "number":
            scale, at_sites = grounding.universe.context.measurements[name]
            old = np.where(is_new, np.nan, at_sites[placed.sites])
            at_blanks = attributes[NUMBER] if named.label == domain.name else np.nan
            numbers = _numbers(named, column, scale, old)
            attributes[name] = np.where(is_target, numbers[cases], at_blanks)
            continue
        evidence = grounding.universe.evidence[name]
        old_states = evidence.known_states(targets)
        states = _states(named, column, evidence.predicate.domains[0].scale)
        filled, is_open = states != UNKNOWN, old_states == UNKNOWN
        column.reject(filled & ~is_new & ~is_open & (old_states != states), DISAGREES)
        added, seen = np.flatnonzero(is_new[cases]), np.flatnonzero(filled & ~is_new & is_open)
        stated = np.where(is_target & filled[cases], states[cases], evidence.default)
        insertions.facts[name] = CaseStates(cases[added], sites[added], stated[added])
        insertions.observed[name] = CaseStates(seen, targets[seen], states[seen])
    return insertions


def dummy_insertion(grounding: Grounding) -> Insertions:
    """One case: a site with no value, no neighbours and no evidence, as in section 5.2."""
    domain = grounding.universe.sites
    own, series = np.array([domain.size]), np.array([domain.series_count])
    blank = dict.fromkeys(grounding.universe.attributes, np.array([np.nan]))
    attributes = blank | {SERIES: series, VALUE: np.array([-1])}
    return Insertions(own, series, own, own, np.array([1]), attributes)


def _other_columns(grounding: Grounding, new: Table) -> dict[str, NamedColumn]:
    """Columns of `new` for predicates that the data have no column for, but could have."""
    uses: dict[tuple[int, str], Use] = {(1, ""): "truth", (2, "! "): "category"}
    found = {}
    for name, place in grounding.program.predicates.items():
        predicate = grounding.numbering.predicates[name]
        arity = len(predicate.domains)
        use = uses.get((arity, predicate.marks))
        if use and name in new and name not in BUILT_IN and predicate.site_positions == [arity - 1]:
            found[name] = NamedColumn(name, use, place)
    return found


def _numbers(named: NamedColumn, column: Column, scale: Scale, old: Floats) -> Floats:
    """(rows,) the column's numbers, or the `old` ones of the sites where it is empty."""
    numbers, filled = scale.numbers_of(column), ~column.missing
    with named.reading():
        column.reject(filled & ~np.isfinite(numbers), "is not like the data's values")
    column.reject(filled & ~np.isnan(old) & (old != numbers), DISAGREES)
    return np.where(filled, numbers, old)


def _states(named: NamedColumn, column: Column, categories: Scale) -> Ints:
    """(rows,) the state that each cell gives its variable; `UNKNOWN` if it is empty."""
    if named.use == "truth":
        with named.reading():
            return np.nan_to_num(column.truths, nan=UNKNOWN).astype(np.int64)
    states, known = categories.codes(column), categories.values[:10].tolist()
    column.reject(~column.missing & (states < 0), f"is not one of the categories {known}")
    return states
