"""The universe as each of many cases sees it, with one site added or newly described."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.grounding.algebra import CASE, SERIES, Bindings, Join
from mlxgp_pymc.logic.grounding.evidence import possible_atoms
from mlxgp_pymc.logic.grounding.universe import NUMBER, VALUE, Universe


class CaseStates(NamedTuple):
    """States, or `UNKNOWN`, that variables of one predicate take in one case only."""

    cases: Ints
    keys: Ints
    states: Ints


@dataclass(frozen=True)
class Insertions:
    """One site for each case. No case sees another's.

    Attributes
    ----------
    sites : (cases,)
        An existing site, or the number of sites for a new one: every case uses that code.
    series : (cases,)
        The number of series stands for a new one, which holds only the new site.
    positions : (cases,)
        The existing site, or the one that a new site goes in front of.
    value_codes, numbers : (cases,)
        The site's value; its code is -1 if no site of the data has that value.
    measurements : (cases,) for each numeric column
    facts
        By predicate, the evidence that a new site brings or changes.
    observed
        By predicate, the states that are found for variables of the network.
    """

    sites: Ints
    series: Ints
    positions: Ints
    value_codes: Ints
    numbers: Floats
    measurements: dict[str, Floats]
    facts: dict[str, CaseStates] = field(default_factory=dict)
    observed: dict[str, CaseStates] = field(default_factory=dict)

    def attribute(self, name: str) -> NDArray[Any]:
        """(cases,) as in `Universe.attributes`."""
        own = {SERIES: self.series, VALUE: self.value_codes, NUMBER: self.numbers}
        return self.measurements[name] if name in self.measurements else np.asarray(own[name])


@dataclass(frozen=True)
class ExtendedUniverse(Universe):
    """Answers each row of some bindings for that row's case."""

    insertions: Insertions

    def informative(self, predicate: str) -> bool:
        return predicate in self.insertions.facts or super().informative(predicate)

    def known_states(self, predicate: str, keys: Ints, rows: Bindings) -> Ints:
        states = super().known_states(predicate, keys, rows)
        if facts := self.insertions.facts.get(predicate):
            pairs = [(rows[CASE], facts.cases), (keys, facts.keys)]
            at, fact = Join(pairs, rows.size, len(facts.keys)).rows()
            states[at] = facts.states[fact]
        return states

    def possible(self, predicate: str) -> Iterator[tuple[list[Ints], Ints | None]]:
        yield from super().possible(predicate)
        if facts := self.insertions.facts.get(predicate):
            layout = self.evidence[predicate].predicate
            rows, arguments = possible_atoms(layout, facts.keys, facts.states)
            yield arguments, facts.cases[rows]

    def attribute(self, name: str, sites: Ints, rows: Bindings) -> NDArray[Any]:
        own, usual = self.insertions.attribute(name), self.attributes[name].take(sites, mode="clip")
        return np.where(sites == self.insertions.sites[rows[CASE]], own[rows[CASE]], usual)

    def shift(self, sites: Ints, steps: int, rows: Bindings) -> Ints:
        case, new = rows[CASE], self.sites.size
        added, position = self.insertions.sites[case] == new, self.insertions.positions[case]
        series, starts = self.insertions.series[case], np.append(self.sites.starts, new)
        rank = np.where(sites == new, position, sites + (added & (sites >= position))) + steps
        inside = (rank >= starts[series]) & (rank < starts[series + 1] + added)
        moved = np.where(added & (rank == position), new, rank - (added & (rank > position)))
        return np.where(inside, moved, -1)

    def sites_in_series(self, rows: Bindings, pin: int | None) -> tuple[Ints, Ints]:
        in_old_series = np.flatnonzero(rows[SERIES] < self.sites.series_count)
        at, sites = super().sites_in_series(rows.take(in_old_series), pin)
        added = np.flatnonzero(self.insertions.sites[rows[CASE]] == self.sites.size)
        new = np.full(len(added), self.sites.size)
        return np.concatenate([in_old_series[at], added]), np.concatenate([sites, new])
