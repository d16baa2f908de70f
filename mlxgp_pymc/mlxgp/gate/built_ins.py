"""The built-in predicates: `expert`, and `first`, `last` and `near`, which the sites decide."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.data.column import Column
from mlxgp_pymc.logic.grounding import (
    UNORDERED,
    CaseStates,
    Constants,
    Context,
    Insertions,
    Predicate,
    SiteDomain,
)
from mlxgp_pymc.logic.language.databases import Database, Facts
from mlxgp_pymc.logic.language.program import Declaration, Program
from mlxgp_pymc.mlxgp.gate.neighbours import Neighbourhood
from mlxgp_pymc.ragged import runs

DERIVED = ("first", "last", "near")
BUILT_IN = ("expert", *DERIVED)


def built_in_context(
    sites: SiteDomain, experts: Sequence[str], neighbourhood: Neighbourhood | None
) -> Context:
    """The built-in types and predicates, with their facts."""
    names = Constants("expert", experts, declared=True)
    if names.size < len(experts):
        raise ValueError(f"Rules could not tell these experts apart: {list(experts)}.")
    context = Context(
        sites,
        {str(sites.name): sites, "site": sites, "expert": names},
        {"expert": Declaration("expert", ("expert", "site"), "! ")},
        leading="expert",
        derived=DERIVED,
        other_names=[*BUILT_IN],
    )
    atoms = {"first": [sites.starts[:-1]], "last": [sites.starts[1:] - 1]} if sites.ordered else {}
    if neighbourhood is not None:
        atoms["near"] = _both_ways(*neighbourhood.pairs.T)
    for name, arguments in atoms.items():
        context.declarations[name] = Declaration(name, ("site",) * len(arguments), closed=True)
        columns = [Column(pd.Series(codes)) for codes in arguments]
        true = np.ones(len(columns[0]))
        context.facts.append(Facts(name, dict(enumerate(columns)), true, name, sites_coded=True))
    return context


def check_uses(sites: SiteDomain, program: Program, database: Database) -> None:
    """Refuse facts about what the sites decide, and the ends of sites that have no order."""
    for facts in database.facts:
        if facts.predicate in DERIVED and len(facts.probability):
            problem = f"{facts.predicate} is built in. Give your own predicate another name."
            raise facts.error(0, problem)
    for name in ("first", "last"):
        if name in program.predicates and not sites.ordered:
            raise program.predicates[name].error(UNORDERED)


def moved_ends(
    sites: SiteDomain, insertions: Insertions, *, lone_ends: bool
) -> dict[str, CaseStates]:
    """How each case changes `first` and `last`.

    `lone_ends` says whether the one site of an unseen group is its first and last, or neither.
    """
    series, positions = insertions.series, insertions.positions
    starts, has_sites, facts = np.append(sites.starts, sites.size), series < sites.series_count, {}
    for name, end in (("first", 0), ("last", 1)):
        at_end = (insertions.firsts == sites.size) & (positions == starts[series + end])
        gains = np.flatnonzero(at_end & (has_sites | lone_ends))
        loses, outermost = gains[has_sites[gains]], sites.size + end * (insertions.counts - 1)
        facts[name] = _flips(gains, outermost[gains], loses, positions[loses] - end)
    return facts


def moved_links(
    near: Predicate, neighbourhood: Neighbourhood, insertions: Insertions, points: Floats
) -> CaseStates:
    """How each case changes `near`. Its target is at its row of `points` (cases, inputs).

    Several added sites lie on a line, so each is linked to the next.
    """
    size = near.domains[0].size
    cases = np.flatnonzero(insertions.firsts == size)
    linked, cut = neighbourhood.changes(points[cases], insertions.series[cases])
    joins, old, loses = cases[linked[:, 0]], linked[:, 1], cases[cut[:, 0]]
    outermost = size + (old >= insertions.positions[joins]) * (insertions.counts[joins] - 1)
    follows, later = runs(insertions.firsts + 1, insertions.counts - 1)
    gains = np.concatenate([joins, follows])
    return _flips(
        np.tile(gains, 2),
        near.keys(_both_ways(np.r_[old, later - 1], np.r_[outermost, later]), 2 * len(gains)),
        np.tile(loses, 2),
        near.keys(_both_ways(cut[:, 1], cut[:, 2]), 2 * len(loses)),
    )


def _both_ways(first: Ints, second: Ints) -> list[Ints]:
    return [np.concatenate([first, second]), np.concatenate([second, first])]


def _flips(true_cases: Ints, true_keys: Ints, false_cases: Ints, false_keys: Ints) -> CaseStates:
    states = np.repeat([1, 0], [len(true_keys), len(false_keys)])
    cases, keys = np.concatenate([true_cases, false_cases]), np.concatenate([true_keys, false_keys])
    return CaseStates(cases, keys, states)
