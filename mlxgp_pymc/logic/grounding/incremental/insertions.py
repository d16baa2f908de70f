"""The universe as each of many cases sees it, with sites added, or one newly described."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.logic.grounding.algebra import CASE, SERIES, Bindings, Join
from mlxgp_pymc.logic.grounding.evidence import possible_atoms
from mlxgp_pymc.logic.grounding.universe import Universe
from mlxgp_pymc.ragged import runs


class CaseStates(NamedTuple):
    """States, or `UNKNOWN`, that variables of one predicate take in one case only."""

    cases: Ints
    keys: Ints
    states: Ints


@dataclass(frozen=True)
class Insertions:
    """Each case adds a run of sites to a series, or describes a site. No case sees another's.

    Added sites take the codes from the number of sites on, in every case.

    Attributes
    ----------
    targets : (cases,)
        The site that the case asks about.
    series : (cases,)
        The number of series stands for a new one, which holds only the added sites.
    positions : (cases,)
        The existing site, or the one that the added sites go in front of.
    firsts, counts : (cases,)
        The run of sites.
    attributes
        As in `Universe.attributes`, for each of `members`.
    facts
        By predicate, the evidence that a new site brings or changes.
    observed
        By predicate, the states that are found for variables of the network.
    """

    targets: Ints
    series: Ints
    positions: Ints
    firsts: Ints
    counts: Ints
    attributes: dict[str, NDArray[Any]] = field(default_factory=dict)
    facts: dict[str, CaseStates] = field(default_factory=dict)
    observed: dict[str, CaseStates] = field(default_factory=dict)

    @cached_property
    def members(self) -> tuple[Ints, Ints]:
        """The case and the code of every site of the runs."""
        return runs(self.firsts, self.counts)

    def member(self, cases: Ints, sites: Ints) -> Ints:
        """The index into `members` of each site; -1 if it is not in its case's run."""
        ranks, starts = sites - self.firsts[cases], np.cumsum(self.counts) - self.counts
        return np.where((ranks >= 0) & (ranks < self.counts[cases]), starts[cases] + ranks, -1)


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
        at, own = self.insertions.member(rows[CASE], sites), self.insertions.attributes[name]
        return np.where(at >= 0, own[at], self.attributes[name].take(sites, mode="clip"))

    def shift(self, sites: Ints, steps: int, rows: Bindings) -> Ints:
        case, new, starts = rows[CASE], self.sites.size, np.r_[self.sites.starts, self.sites.size]
        series, position = self.insertions.series[case], self.insertions.positions[case]
        added = self._added[case]
        rank = np.where(sites >= new, position + sites - new, sites + added * (sites >= position))
        rank += steps
        inside = (rank >= starts[series]) & (rank < starts[series + 1] + added)
        later = np.where(rank < position + added, new + rank - position, rank - added)
        return np.where(inside, np.where(rank < position, rank, later), -1)

    def sites_in_series(self, rows: Bindings, pin: int | None) -> tuple[Ints, Ints]:
        in_old_series = np.flatnonzero(rows[SERIES] < self.sites.series_count)
        at, sites = super().sites_in_series(rows.take(in_old_series), pin)
        added, new = runs(np.full(rows.size, self.sites.size), self._added[rows[CASE]])
        return np.concatenate([in_old_series[at], added]), np.concatenate([sites, new])

    @cached_property
    def _added(self) -> Ints:
        """(cases,) how many sites each adds."""
        return self.insertions.counts * (self.insertions.firsts == self.sites.size)
