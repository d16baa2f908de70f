"""Relational algebra on columns of integers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mlxgp_pymc.arrays import Bools, Ints
from mlxgp_pymc.ragged import runs

# Columns of `Bindings` that no rule can name.
SERIES, CASE = "#series", "#case"


@dataclass(frozen=True)
class Bindings:
    """A table with a column for each bound variable and a row for each grounding."""

    size: int = 1
    columns: dict[str, Ints] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Ints:
        return self.columns[name]

    def take(self, rows: Ints) -> "Bindings":
        """The given rows, which may repeat."""
        return Bindings(len(rows), {name: codes[rows] for name, codes in self.columns.items()})

    def where(self, kept: Bools) -> "Bindings":
        """The rows that are marked."""
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def with_column(self, name: str, codes: Ints) -> "Bindings":
        """The table with one more column."""
        return Bindings(self.size, {**self.columns, name: codes})

    def only(self, names: Iterable[str]) -> "Bindings":
        """Those of the named columns that the table has."""
        return Bindings(self.size, {name: self[name] for name in names if name in self.columns})

    def distinct(self, names: Iterable[str]) -> "Bindings":
        """The distinct rows of the named columns, sorted."""
        kept = self.only(names)
        keys = row_keys(list(kept.columns.values()), self.size)
        return kept.take(np.unique(keys, return_index=True)[1])


def stack(tables: Sequence[Bindings]) -> Bindings:
    """Tables with the same columns, one below the other."""
    columns = {name: np.concatenate([t[name] for t in tables]) for name in tables[0].columns}
    return Bindings(sum(table.size for table in tables), columns)


def row_keys(columns: Sequence[Ints], size: int) -> Ints:
    """One integer for each row of non-negative `columns`, which sorts as the rows do."""
    keys, span = np.zeros(size, np.int64), 1
    for codes in columns if size else ():
        radix = int(codes.max()) + 1
        if span * radix >= 2**62:
            keys, codes = np.unique_inverse(keys)[1], np.unique_inverse(codes)[1]
            span, radix = int(keys.max()) + 1, int(codes.max()) + 1
        keys, span = keys * radix + codes, span * radix
    return keys


def distinct_rows(columns: Sequence[Ints], size: int) -> tuple[Ints, Ints]:
    """The first row of each kind, (kinds,) in sorted order, and the kind of each row, (size,)."""
    return np.unique(row_keys(columns, size), return_index=True, return_inverse=True)[1:]


class Join:
    """A sort-merge join: the pairs of a left and a right row that agree in every column.

    Their number, `size`, is known before they are formed.
    """

    def __init__(self, pairs: Sequence[tuple[Ints, Ints]], left_size: int, right_size: int) -> None:
        keys = row_keys([np.concatenate(pair) for pair in pairs], left_size + right_size)
        left, right = keys[:left_size], keys[left_size:]
        self._order = np.argsort(right, kind="stable")
        right = right[self._order]
        self._starts = np.searchsorted(right, left, "left")
        self._counts = np.searchsorted(right, left, "right") - self._starts
        self.size = int(self._counts.sum())

    def rows(self) -> tuple[Ints, Ints]:
        """The left and the right row of each pair."""
        left, right = runs(self._starts, self._counts)
        return left, self._order[right]


def position_in(known: Ints, keys: Ints) -> Ints:
    """Where each key stands in the sorted array `known`; -1 if it is not there."""
    if not len(known):
        return np.full(np.shape(keys), -1)
    at = np.minimum(np.searchsorted(known, keys), len(known) - 1)
    return np.where(known[at] == keys, at, -1)
