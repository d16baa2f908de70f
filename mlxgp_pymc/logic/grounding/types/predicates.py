"""How the atoms of a predicate are laid out as variables and states."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.logic.grounding.types.domains import SiteDomain, TypeDomain
from mlxgp_pymc.ragged import runs


@dataclass(frozen=True, eq=False)
class Predicate:
    """A typed predicate.

    The unmarked arguments of an atom choose a variable, whose `key` is their mixed-radix number.
    The arguments marked `!` or `?` choose the state in which the atom is true. With none marked
    that is state 1; under `?` a last state stands for none of the atoms being true.

    Attributes
    ----------
    first_id
        Added to a key, it numbers the variables of all predicates without overlap.
    function
        Whether it is the table of a function, whose value is the last argument.
    """

    name: str
    domains: tuple[TypeDomain, ...]
    marks: str
    first_id: int
    function: bool = False

    @cached_property
    def marked(self) -> list[int]:
        """The positions of the arguments that choose the state."""
        return [at for at, mark in enumerate(self.marks) if mark != " "]

    @cached_property
    def unmarked(self) -> list[int]:
        """The positions of the arguments that choose the variable."""
        return [at for at in range(len(self.domains)) if at not in self.marked]

    @cached_property
    def site_positions(self) -> list[int]:
        """The positions of the arguments that are sites."""
        return [at for at, domain in enumerate(self.domains) if isinstance(domain, SiteDomain)]

    @cached_property
    def atom_states(self) -> Ints:
        """The states of a variable in which one of its atoms is true."""
        return np.arange(self._span(self.marked)) if self.marked else np.array([1])

    @cached_property
    def cardinality(self) -> int:
        """How many states each variable has."""
        return self._span(self.marked) + ("?" in self.marks) if self.marked else 2

    @property
    def false_state(self) -> int:
        """The state in which none of a variable's atoms is true; -1 if there is none."""
        return -1 if "!" in self.marks else self.cardinality - 1 if self.marked else 0

    @property
    def key_span(self) -> int:
        """A bound on the keys."""
        return self._span(self.unmarked)

    @cached_property
    def variable_count(self) -> float:
        """How many variables there are, with no evidence."""
        per_series = np.ones(1)
        for domain in (self.domains[at] for at in self.unmarked):
            sizes = np.diff(domain.starts) if isinstance(domain, SiteDomain) else domain.size
            per_series = per_series * sizes
        return float(per_series.sum())

    def keys(self, arguments: Sequence[Ints], size: int) -> Ints:
        """The variable of each atom."""
        return self._number(self.unmarked, arguments, size)

    def states(self, arguments: Sequence[Ints], size: int) -> Ints:
        """The state in which each atom is true."""
        return self._number(self.marked, arguments, size) if self.marked else np.ones(size, int)

    def arguments(self, keys: Ints, states: Ints) -> list[Ints]:
        """The atoms with these keys and states, as a column of codes for each argument."""
        columns = {}
        for positions, numbers in ((self.unmarked, keys), (self.marked, states)):
            for at in reversed(positions):
                numbers, columns[at] = np.divmod(numbers, max(self.domains[at].radix, 1))
        return [columns[at] for at in range(len(self.domains))]

    def all_keys(self) -> Ints:
        """The key of every variable, sorted. Its sites come from one series."""
        keys, series = np.zeros(1, np.int64), None
        for domain in (self.domains[at] for at in self.unmarked):
            if isinstance(domain, SiteDomain) and series is not None:
                rows, codes = runs(domain.starts[series], np.diff(domain.starts)[series])
            else:
                rows, codes = runs(np.zeros_like(keys), np.full(len(keys), domain.size))
            keys = keys[rows] * domain.radix + codes
            if isinstance(domain, SiteDomain):
                series = domain.series[codes]
            elif series is not None:
                series = series[rows]
        return keys

    def _span(self, positions: list[int]) -> int:
        return math.prod(self.domains[at].radix for at in positions)

    def _number(self, positions: list[int], arguments: Sequence[Ints], size: int) -> Ints:
        number = np.zeros(size, np.int64)
        for at in positions:
            number = number * self.domains[at].radix + arguments[at]
        return number


def column_names(type_names: Sequence[Hashable], taken: Sequence[Hashable]) -> list[Hashable]:
    """A name for each argument's column: its type, numbered where that would be ambiguous."""
    everything = [*type_names, *taken, "probability"]
    return [
        name if everything.count(name) == 1 else f"{name}_{type_names[: at + 1].count(name)}"
        for at, name in enumerate(type_names)
    ]
