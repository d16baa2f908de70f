"""The constants of a type, each coded by an integer."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.constants import Value, canonical, write_constant
from mlxgp_pymc.logic.grounding.types.scales import Labels, Scale, single
from mlxgp_pymc.wording import suggestion

MOST_ADDED_SITES = 2001
_SCALES = ("scale", "groups")


class Constants:
    """An ordinary type. It is `declared` if its constants were listed, which fixes their order."""

    def __init__(self, name: str, labels: Iterable[object], *, declared: bool) -> None:
        self.name, self.declared = name, declared
        self.scale = Labels(pd.Index(list(labels), dtype=object), sort=not declared)
        self.size = self.radix = len(self.scale)
        self.numeric = not any(isinstance(constant, str) for constant in self.scale.constants)

    @cached_property
    def numbers(self) -> Floats:
        """(size,) what rules compare: the constants if they are numbers, or else their order."""
        return np.array(self.scale.constants, float) if self.numeric else self.scale.numbers

    def constant(self, code: int) -> Value:
        """The constant that `code` stands for."""
        return self.scale.constants[code]

    def labels(self, codes: Ints) -> pd.Index:
        """The constants as the user gave them."""
        return self.scale.values[codes]

    def shift(self, codes: Ints, steps: int) -> Ints:
        """The code of `x + steps` for each `x`; -1 if there is none."""
        if self.numeric:
            return pd.Index(self.numbers).get_indexer(pd.Index(self.numbers + steps))[codes]
        return np.where((codes + steps >= 0) & (codes + steps < self.size), codes + steps, -1)

    def unknown(self, value: object) -> str:
        """A sentence saying that `value` is not one of these constants."""
        known = self.scale.constants
        hint = suggestion(value, known[:10_000]) or f" Its constants are {known[:10]}."
        if not self.declared:
            hint += f" If it is new, list all the constants, as in {self.name} = {{A, B}}."
        return f"{write_constant(canonical(value))} is not a constant of type {self.name}.{hint}"


@dataclass(frozen=True, eq=False)
class SiteDomain:
    """The sites of one or several series, sorted by series and then, if `ordered`, by value.

    A grounding takes all its sites from one series. The codes from `size` on are kept for sites
    that are added later.

    Attributes
    ----------
    value_codes, series : (sites,)
        Each site's index into `scale`, and into `groups` if there are any.
    ordered
        Whether the order of the values means something.
    """

    name: Hashable
    scale: Scale
    value_codes: Ints
    series: Ints
    ordered: bool
    group_name: Hashable | None = None
    groups: Scale | None = None

    def to_state(self) -> dict[str, Any]:
        state = {each.name: getattr(self, each.name) for each in fields(self)}
        return state | {name: state[name].to_state() for name in _SCALES if state[name] is not None}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "SiteDomain":
        scales = {name: Scale.from_state(state[name]) for name in _SCALES if state[name]}
        return cls(**{**state, **scales})

    @property
    def size(self) -> int:
        return len(self.series)

    @property
    def radix(self) -> int:
        return self.size + MOST_ADDED_SITES

    @property
    def series_count(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def starts(self) -> Ints:
        """(series + 1,) the first site of each series."""
        return np.concatenate([[0], np.cumsum(np.bincount(self.series))])

    @cached_property
    def numbers(self) -> Floats:
        """(sites,) the values as rules compare them."""
        return self.scale.numbers[self.value_codes]

    def constant(self, code: int) -> Value:
        """A site as it is written in an atom."""
        return self.scale.constant(self.value_codes[code])

    def labels(self, codes: Ints) -> pd.Index:
        """The values of sites."""
        return self.scale.values[self.value_codes[codes]]

    def position(self, series: Ints, ranks: Floats | Ints) -> Ints:
        """The first site that is not before the value of each rank, in each series."""
        return np.searchsorted(self._keys.to_numpy(), series * self._span + ranks)

    def find(self, series: Ints, value_codes: Ints) -> Ints:
        """The site with each value in each series; -1 if there is none."""
        return self._keys.get_indexer(pd.Index(series * self._span + value_codes))

    def series_named(self, series: int) -> str:
        """Words that name a series; none if there are no groups."""
        if self.groups is None:
            return ""
        return f" in {self.group_name} {self.groups.constant(series)!r}"

    def unknown(self, value: object) -> str:
        """A sentence saying that no site has this `value`."""
        rank = self.scale.ranks(single(value))[0]
        nearest = self.scale.constant(0 if np.isnan(rank) else int(max(rank, 0)))
        return (
            f"No site has the value {write_constant(canonical(value))}. A site is written as its "
            f"value of {self.name!r}, such as {write_constant(nearest)}. To use another value, "
            "add a row for it to the data, with y missing."
        )

    @property
    def _span(self) -> int:
        return len(self.scale) + 1

    @cached_property
    def _keys(self) -> pd.Index:
        return pd.Index(self.series * self._span + self.value_codes)


type TypeDomain = Constants | SiteDomain
