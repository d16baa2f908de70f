"""The distinct values of a data column, in order, and where other values fall among them."""

import bisect
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.data.column import Column
from mlxgp_pymc.logic.constants import Value, canonical, natural_order

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class Scale:
    """Sorted distinct values: numbers, here; times and labels in the subclasses."""

    def __init__(self, values: pd.Index) -> None:
        self.values = values

    @staticmethod
    def of(column: Column) -> "Scale":
        """The scale of the cells that are not empty. Text is read as labels."""
        given = column.given
        if isinstance(given.dtype, pd.CategoricalDtype) and given.cat.ordered:
            return Labels(pd.Index(Column(pd.Series(given.cat.categories)).cells), sort=False)
        cells = column.cells.dropna()
        is_decimal = pd.api.types.infer_dtype(cells) == "decimal"
        if cells.dtype.kind in "iuf" or is_decimal or _holds_times(cells):
            return Scale.of_quantities(column)
        return Labels(pd.Index(cells.unique()), sort=True)

    @staticmethod
    def of_quantities(column: Column) -> "Scale":
        """The scale of a column of numbers or times, however it stores them."""
        cells = column.cells.dropna()
        if cells.dtype.kind == "m":
            return Times(pd.TimedeltaIndex(cells.unique()).sort_values())
        if _holds_times(cells):
            zone = getattr(next(iter(cells.iloc[:1]), None), "tzinfo", None)
            times = pd.DatetimeIndex(pd.to_datetime(cells.unique(), utc=True)).tz_convert(zone)
            return Times(times.unique().sort_values())
        numbers = column.numbers[~column.missing]
        exact = _plain_numbers(cells) if cells.dtype.kind in "iuf" else numbers
        return Scale(pd.Index(np.unique(exact)))

    def to_state(self) -> dict[str, Any]:
        """The values in their order, and how others are placed among them."""
        return {"kind": "times" if isinstance(self, Times) else "numbers", "values": self.values}

    @staticmethod
    def from_state(state: Mapping[str, Any]) -> "Scale":
        if state["kind"] != "labels":
            return {"numbers": Scale, "times": Times}[state["kind"]](state["values"])
        labels = Labels(state["values"], sort=False)  # saved codes follow the saved order
        labels.sorted = state["sorted"]
        return labels

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def numbers(self) -> Floats:
        """(values,) what rules compare when they compare these values."""
        return self.values.to_numpy(float)

    def constant(self, code: int) -> Value:
        """One value, as it is written in an atom."""
        return canonical(self.values[code])

    def code(self, value: object) -> int:
        """The index of one value, or -1 if it is not on the scale."""
        return int(self.codes(single(value))[0])

    def codes(self, given: Column) -> Ints:
        """(cells,) the index of each value, or -1 if it is not on the scale."""
        return whole_ranks(self.ranks(given))

    def ranks(self, given: Column) -> Floats:
        """(cells,) the index of each value: a half if it falls in a gap, NaN if of another kind.

        A float matches a value that differs only by rounding, so 0.3 finds 0.1 + 0.2.
        """
        read, known = _plain_numbers(given.cells), self.values.to_numpy()
        if not len(known):
            return np.where(np.isfinite(read), -0.5, np.nan)
        above = np.searchsorted(known, read)
        low, high = np.maximum(above - 1, 0), np.minimum(above, len(known) - 1)
        nearest = np.where(abs(known[high] - read) <= abs(known[low] - read), high, low)
        rounding = max(np.finfo(a.dtype).eps if a.dtype.kind == "f" else 0 for a in (known, read))
        matched = abs(known[nearest] - read) <= 2 * rounding * abs(known[nearest])
        return np.where(np.isfinite(read), np.where(matched, nearest, above - 0.5), np.nan)

    def numbers_of(self, given: Column) -> Floats:
        """(cells,) the values as rules compare them; NaN for one of another kind."""
        codes = self.codes(given)
        on_scale = np.append(self.numbers, np.nan)[codes]
        return np.where(codes >= 0, on_scale, _plain_numbers(given.cells))


class Times(Scale):
    """Dates or durations. A date given without a time zone is read in the scale's own."""

    @cached_property
    def numbers(self) -> Floats:
        return _seconds(self.values)

    def ranks(self, given: Column) -> Floats:
        read = self._read(given.cells)
        known, asked = _instants(self.values), _instants(read)
        sides = known.searchsorted(asked, "left") + known.searchsorted(asked, "right")
        return np.where(read.notna(), (sides - 1) / 2, np.nan)

    def numbers_of(self, given: Column) -> Floats:
        return _seconds(self._read(given.cells))

    def _read(self, cells: pd.Series) -> pd.Index:
        if cells.dtype == self.values.dtype:
            return pd.Index(cells)
        codes, distinct = pd.factorize(cells)
        read = [self._read_one(cell) for cell in distinct] + [pd.NaT]
        if isinstance(self.values, pd.DatetimeIndex):
            return pd.to_datetime(read, utc=True).tz_convert(self.values.tz)[codes]
        return pd.to_timedelta(read)[codes]

    def _read_one(self, cell: Any) -> Any:
        if isinstance(cell, int | float | np.number) and not isinstance(cell, np.timedelta64):
            return pd.NaT
        if not isinstance(self.values, pd.DatetimeIndex):
            return pd.to_timedelta(cell, errors="coerce")
        time = pd.to_datetime(cell, errors="coerce", format="ISO8601")
        if time.tzinfo is None:
            return time.tz_localize(self.values.tz, ambiguous="NaT", nonexistent="NaT")
        return time if self.values.tz else pd.NaT


class Labels(Scale):
    """Names, sorted with their digits read as numbers, or in the order of an ordered category."""

    def __init__(self, values: pd.Index, *, sort: bool) -> None:
        labels = dict(zip(map(canonical, values), values, strict=True))
        self.constants = sorted(labels, key=natural_order) if sort else list(labels)
        self.index = {constant: code for code, constant in enumerate(self.constants)}
        self.sorted = sort
        super().__init__(pd.Index([labels[constant] for constant in self.constants]))

    def to_state(self) -> dict[str, Any]:
        return {"kind": "labels", "values": self.values, "sorted": self.sorted}

    @cached_property
    def numbers(self) -> Floats:
        return np.arange(len(self), dtype=float)

    def ranks(self, given: Column) -> Floats:
        codes, distinct = pd.factorize(given.cells)
        return np.array([self._rank(canonical(cell)) for cell in distinct] + [np.nan])[codes]

    def numbers_of(self, given: Column) -> Floats:
        return self.ranks(given)

    def _rank(self, constant: Value) -> float:
        if constant in self.index:
            return self.index[constant]
        if not self.sorted or constant == "":
            return np.nan
        return bisect.bisect(self.constants, natural_order(constant), key=natural_order) - 0.5


def single(value: object) -> Column:
    """One value as a column."""
    return Column(pd.Series([value]))


def whole_ranks(ranks: Floats) -> Ints:
    """The ranks of the values that are on their scale, and -1 for the others."""
    return np.where(ranks % 1 == 0, ranks, -1).astype(np.int64)


def _holds_times(cells: pd.Series) -> bool:
    is_date = pd.api.types.infer_dtype(cells) in {"date", "datetime", "datetime64"}
    return is_date or cells.dtype.kind in "mM"


def _plain_numbers(cells: pd.Series) -> Any:
    """A NumPy array that keeps whole numbers exact and single precision recognisable."""
    if cells.dtype.kind not in "iuf":
        cells = pd.to_numeric(cells, errors="coerce")
    if cells.dtype.kind in "iu" and not cells.hasnans:
        return cells.to_numpy(np.int64)
    is_single = cells.dtype.kind == "f" and getattr(cells.dtype, "itemsize", 8) == 4
    return cells.to_numpy(np.float32 if is_single else float, na_value=np.nan)


def _seconds(times: pd.Index) -> Floats:
    seconds = np.full(len(times), np.nan)
    seconds[times.notna()] = Column(pd.Series(times.dropna())).coordinates
    return seconds


def _instants(times: Any) -> Any:
    """Whole seconds and nanoseconds, as complex numbers, which sort by one part and then the other.

    No one unit will do: nanoseconds reach back only to 1677.
    """
    ticks = TICKS_PER_SECOND[times.unit]
    seconds, rest = np.divmod(times.asi8, ticks)
    return seconds + 1j * (rest * (10**9 // ticks))
