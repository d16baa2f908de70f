"""Everything that grounding looks up: constants, their order and numbers, and the evidence."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.grounding.algebra import SERIES, Bindings, runs
from mlxgp_pymc.logic.grounding.evidence import PredicateEvidence
from mlxgp_pymc.logic.grounding.types.context import Context
from mlxgp_pymc.logic.grounding.types.domains import SiteDomain, TypeDomain


@dataclass(frozen=True)
class Universe:
    """Look-ups for the rows of some `Bindings`. Subclasses answer differently in each case."""

    evidence: dict[str, PredicateEvidence]
    context: Context

    @property
    def sites(self) -> SiteDomain:
        """The sites, which exist whenever a rule mentions one."""
        assert self.context.sites is not None
        return self.context.sites

    def informative(self, predicate: str) -> bool:
        """Whether the truth of any of the predicate's atoms is known."""
        return self.evidence[predicate].informative

    def known_states(self, predicate: str, keys: Ints, rows: Bindings) -> Ints:
        """The state of each variable, or `UNKNOWN`."""
        return self.evidence[predicate].known_states(keys)

    def possible(self, predicate: str) -> Iterator[tuple[list[Ints], Ints | None]]:
        """Tables of the atoms that may be true, each with its cases unless it holds in all."""
        yield self.evidence[predicate].possible, None

    def shift(self, domain: TypeDomain, codes: Ints, steps: int, rows: Bindings) -> Ints:
        """The constants `steps` places on; -1 where there is none."""
        return domain.shift(codes, steps)

    def numbers(self, domain: TypeDomain, codes: Ints, rows: Bindings) -> Floats:
        """The constants as rules compare them."""
        return domain.numbers[codes]

    def measure(self, column: str, sites: Ints, rows: Bindings) -> Floats:
        """A numeric column at each site."""
        return self.context.measurements[column][1][sites]

    def has_value(self, sites: Ints, value_code: int, rows: Bindings) -> Bools:
        """Whether each site is the one with this value in its series."""
        return self.sites.value_codes[sites] == value_code

    def series_of(self, sites: Ints, rows: Bindings) -> Ints:
        """The series of each site."""
        return self.sites.series[sites]

    def sites_in_series(self, rows: Bindings, pin: int | None) -> tuple[Ints, Ints]:
        """Pairs of a row and a site of its series; only the site of value `pin`, if given."""
        series = rows[SERIES]
        if pin is None:
            return runs(self.sites.starts[series], np.diff(self.sites.starts)[series])
        found = self.sites.find(series, np.full(rows.size, pin))
        return np.flatnonzero(found >= 0), found[found >= 0]
