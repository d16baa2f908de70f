"""The universe as each of many cases sees it, with one site added or newly measured."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.grounding.algebra import CASE, SERIES, Bindings, Join
from mlxgp_pymc.logic.grounding.evidence import possible_atoms
from mlxgp_pymc.logic.grounding.types.domains import SiteDomain, TypeDomain
from mlxgp_pymc.logic.grounding.universe import Universe


class Overrides(NamedTuple):
    """States, or `UNKNOWN`, that variables of one predicate take in one case only."""

    cases: Ints
    keys: Ints
    states: Ints


@dataclass(frozen=True)
class Insertions:
    """One site for each case.

    Attributes
    ----------
    sites : (cases,)
        An existing site, or the number of sites for a new one: every case uses that code.
    changes : (cases,)
        Whether the site is new or has a number that it lacked. If not, no grounding changes.
    series : (cases,)
        The number of series stands for a new one, which holds only the new site.
    positions : (cases,)
        The existing site that a new site goes in front of.
    value_codes, numbers : (cases,)
        The new site's value; its code is -1 if no other series has that value.
    measurements : (cases,) for each numeric column
    """

    sites: Ints
    changes: Bools
    series: Ints
    positions: Ints
    value_codes: Ints
    numbers: Floats
    measurements: dict[str, Floats]
    overrides: dict[str, Overrides]


@dataclass(frozen=True)
class EditedUniverse(Universe):
    """Answers each row of some bindings for that row's case."""

    insertions: Insertions

    def informative(self, predicate: str) -> bool:
        return predicate in self.insertions.overrides or super().informative(predicate)

    def known_states(self, predicate: str, keys: Ints, rows: Bindings) -> Ints:
        states = super().known_states(predicate, keys, rows)
        if changed := self.insertions.overrides.get(predicate):
            pairs = [(rows[CASE], changed.cases), (keys, changed.keys)]
            at, override = Join(pairs, rows.size, len(changed.keys)).rows()
            states[at] = changed.states[override]
        return states

    def possible(self, predicate: str) -> Iterator[tuple[list[Ints], Ints | None]]:
        yield from super().possible(predicate)
        if changed := self.insertions.overrides.get(predicate):
            layout = self.evidence[predicate].predicate
            rows, arguments = possible_atoms(layout, changed.keys, changed.states)
            yield arguments, changed.cases[rows]

    def shift(self, domain: TypeDomain, codes: Ints, steps: int, rows: Bindings) -> Ints:
        if not isinstance(domain, SiteDomain):
            return domain.shift(codes, steps)
        case, new = rows[CASE], domain.size
        added, position = self.insertions.sites[case] == new, self.insertions.positions[case]
        series, starts = self.insertions.series[case], np.append(domain.starts, new)
        rank = np.where(codes == new, position, codes + (added & (codes >= position))) + steps
        inside = (rank >= starts[series]) & (rank < starts[series + 1] + added)
        moved = np.where(added & (rank == position), new, rank - (added & (rank > position)))
        return np.where(inside, moved, -1)

    def numbers(self, domain: TypeDomain, codes: Ints, rows: Bindings) -> Floats:
        if not isinstance(domain, SiteDomain):
            return domain.numbers[codes]
        return self._at(domain.numbers, self.insertions.numbers, codes, rows)

    def measure(self, column: str, sites: Ints, rows: Bindings) -> Floats:
        old = self.context.measurements[column][1]
        return self._at(old, self.insertions.measurements[column], sites, rows)

    def has_value(self, sites: Ints, value_code: int, rows: Bindings) -> Bools:
        codes = self._at(self.sites.value_codes, self.insertions.value_codes, sites, rows)
        return np.equal(codes, value_code)

    def series_of(self, sites: Ints, rows: Bindings) -> Ints:
        return self._at(self.sites.series, self.insertions.series, sites, rows)

    def sites_in_series(self, rows: Bindings, pin: int | None) -> tuple[Ints, Ints]:
        in_old_series = np.flatnonzero(rows[SERIES] < self.sites.series_count)
        at, sites = super().sites_in_series(rows.take(in_old_series), pin)
        added = np.flatnonzero(self.insertions.sites[rows[CASE]] == self.sites.size)
        new = np.full(len(added), self.sites.size)
        return np.concatenate([in_old_series[at], added]), np.concatenate([sites, new])

    def _at[A: (Ints, Floats)](self, by_site: A, by_case: A, sites: Ints, rows: Bindings) -> A:
        """The case's own value at its site, and the usual one at every other."""
        own = sites == self.insertions.sites[rows[CASE]]
        return np.where(own, by_case[rows[CASE]], by_site.take(sites, mode="clip"))
