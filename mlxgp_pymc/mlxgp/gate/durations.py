"""Minimum durations, as hard rules over a built-in predicate.

`min_duration(e, t, s)` holds when `s` comes after `t` by less than the least duration of `e`.
"""

import datetime
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from numbers import Real

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.data.column import Column
from mlxgp_pymc.logic import KnowledgeBase
from mlxgp_pymc.logic.grounding import NUMBER, CaseStates, Context, Grounding, Insertions
from mlxgp_pymc.logic.language.databases import Facts, written
from mlxgp_pymc.logic.language.program import Declaration
from mlxgp_pymc.logic.language.syntax import Rule
from mlxgp_pymc.logic.limits import MAX_GROUNDINGS
from mlxgp_pymc.mlxgp.gate.sites import Sites
from mlxgp_pymc.ragged import runs

type Duration = float | datetime.timedelta | np.timedelta64

NAME = "min_duration"
RULES = f"""{NAME}(e, t, s) ^ expert(e, t) ^ !expert(e, t-1) => expert(e, s).
{NAME}(e, t, s) ^ expert(e, t) ^ first(t) => expert(e, s)."""
ROUNDING = 1e-6  # a stretch that is shorter by this share is long enough


def read_durations(given: Mapping[str, Duration | None], sites: Sites) -> dict[str, float]:
    """By expert, in the units of the sites: seconds, if they are times."""
    durations: dict[str, float] = {}
    for expert, duration in given.items():
        if duration is None:
            continue
        name, whose = sites.domain.name, f"The min_duration of {expert!r}"
        if not sites.has_distances:
            raise ValueError(
                f"{whose} needs sites that are numbers or times. Name such a column with site=."
            )
        if isinstance(duration, datetime.timedelta | np.timedelta64):
            if sites.domain.scale.values.dtype.kind not in "mM":
                raise ValueError(f"{whose} is a timedelta, but {name!r} holds numbers.")
            duration = pd.Timedelta(duration) / pd.Timedelta(seconds=1)
        if not isinstance(duration, Real) or not 0 <= float(duration) < np.inf:
            raise ValueError(f"{whose} must be a number or a timedelta from 0, not {duration!r}.")
        if duration:
            durations[expert] = float(duration)
    return durations


@cache
def duration_rules() -> tuple[Rule, ...]:
    rules = KnowledgeBase(RULES).program.rules
    return tuple(replace(rule, place=replace(rule.place, source=NAME)) for rule in rules)


def with_durations(context: Context, durations: Mapping[str, float]) -> Context:
    """`context` with the predicate and its facts."""
    assert context.sites is not None
    context.declarations[NAME] = Declaration(NAME, ("expert", "site", "site"), closed=True)
    sites = _keys(context.sites.series, context.sites.numbers)
    for expert, duration in durations.items():
        earlier, later = _within(sites, sites, 0, duration)
        experts = written([expert]).take(np.zeros_like(earlier))
        columns = [experts, Column(pd.Series(earlier)), Column(pd.Series(later))]
        facts = Facts(NAME, dict(enumerate(columns)), np.ones(len(earlier)), NAME, sites_coded=True)
        context.facts.append(facts)
    return replace(context, derived=(*context.derived, NAME))


def added_facts(
    grounding: Grounding, durations: Mapping[str, float], insertions: Insertions
) -> CaseStates:
    """The facts that have an added site."""
    domain, predicate = grounding.universe.sites, grounding.numbering.predicates[NAME]
    added = insertions.members[1] >= domain.size
    cases, sites = (column[added] for column in insertions.members)
    numbers = insertions.attributes[NUMBER][added]
    old, new = _keys(domain.series, domain.numbers), _keys(insertions.series[cases], numbers)
    own, found = _keys(cases, numbers), []
    for expert, duration in durations.items():
        (a, after), (b, before) = _within(new, old, 0, duration), _within(new, old, duration, 0)
        c, among = _within(own, own, 0, duration)
        earlier, later = np.r_[sites[a], before, sites[c]], np.r_[after, sites[b], sites[among]]
        experts = np.full(len(later), predicate.domains[0].scale.code(expert))
        found.append((cases[np.r_[a, b, c]], predicate.keys([experts, earlier, later], len(later))))
    cases, keys = map(np.concatenate, zip(*found, strict=True))
    return CaseStates(cases, keys, np.ones_like(keys))


def _keys(series: Ints, numbers: Floats) -> np.ndarray:
    """Complex numbers, which sort by one part and then the other."""
    return series + 1j * numbers


def _within(keys: np.ndarray, known: np.ndarray, back: float, on: float) -> tuple[Ints, Ints]:
    """Pairs of a key and a sorted `known` one, less than `back` before it or `on` after it."""
    low = np.searchsorted(known, keys - 1j * back * (1 - ROUNDING), "right")
    high = np.searchsorted(known, keys + 1j * on * (1 - ROUNDING), "left")
    counts = np.maximum(high - low, 0)
    if counts.sum() > MAX_GROUNDINGS:
        raise ValueError(
            f"A min_duration of {max(back, on):g} ties {counts.sum():,} pairs of sites, and the "
            f"limit is {MAX_GROUNDINGS:,}. Shorten it, or use fewer sites."
        )
    return runs(low, counts)
