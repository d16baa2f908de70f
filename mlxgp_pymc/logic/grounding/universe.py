"""What grounding looks up: the evidence, and the order and the attributes of the sites."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.logic.grounding.algebra import SERIES, Bindings
from mlxgp_pymc.logic.grounding.evidence import PredicateEvidence
from mlxgp_pymc.logic.grounding.types.context import Context
from mlxgp_pymc.logic.grounding.types.domains import SiteDomain
from mlxgp_pymc.ragged import runs

# With `SERIES`, the attributes of every site: the code of its value, and that value as a number.
VALUE, NUMBER = "#value", "#number"


@dataclass(frozen=True)
class Universe:
    """Look-ups for the `rows` of some bindings. A subclass may answer for each row's case."""

    evidence: dict[str, PredicateEvidence]
    context: Context

    @property
    def sites(self) -> SiteDomain:
        """The sites, which exist whenever a rule mentions one."""
        assert self.context.sites is not None
        return self.context.sites

    @cached_property
    def attributes(self) -> dict[str, NDArray[Any]]:
        """(sites,) for `SERIES`, `VALUE`, `NUMBER` and each numeric column."""
        sites = self.sites
        measured = {name: numbers for name, (_, numbers) in self.context.measurements.items()}
        return {SERIES: sites.series, VALUE: sites.value_codes, NUMBER: sites.numbers, **measured}

    def informative(self, predicate: str) -> bool:
        """Whether the truth of any of the predicate's atoms is known."""
        return self.evidence[predicate].informative

    def known_states(self, predicate: str, keys: Ints, rows: Bindings) -> Ints:
        """(rows,) the state of each variable, or `UNKNOWN`."""
        return self.evidence[predicate].known_states(keys)

    def possible(self, predicate: str) -> Iterator[tuple[list[Ints], Ints | None]]:
        """Tables of the atoms that may be true, each with its cases unless it holds in all."""
        yield self.evidence[predicate].possible, None

    def attribute(self, name: str, sites: Ints, rows: Bindings) -> NDArray[Any]:
        """(rows,) one of the `attributes` at each site."""
        return self.attributes[name][sites]

    def shift(self, sites: Ints, steps: int, rows: Bindings) -> Ints:
        """(rows,) the site `steps` places on; -1 past either end of the series."""
        moved, series, starts = sites + steps, self.sites.series[sites], self.sites.starts
        return np.where((moved >= starts[series]) & (moved < starts[series + 1]), moved, -1)

    def sites_in_series(self, rows: Bindings, pin: int | None) -> tuple[Ints, Ints]:
        """Pairs of a row and a site of its series; only the site of value `pin`, if given."""
        series = rows[SERIES]
        if pin is None:
            return runs(self.sites.starts[series], np.diff(self.sites.starts)[series])
        found = self.sites.find(series, np.full(rows.size, pin))
        return np.flatnonzero(found >= 0), found[found >= 0]
