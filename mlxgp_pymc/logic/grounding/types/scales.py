"""The distinct values of a data column, in order, and where other values fall among them."""

import bisect
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.data.tables import coordinates, tidy
from mlxgp_pymc.logic.constants import Value, canonical, natural_order


class Scale:
    """Sorted distinct values: numbers, here; times and labels in the subclasses."""

    def __init__(self, values: pd.Index) -> None:
        self.values = values

    @staticmethod
    def of(column: pd.Series) -> "Scale":
        """The scale of the cells of `column` that are not empty."""
        if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
            return Labels(pd.Index(tidy(pd.Series(column.cat.categories))), sort=False)
        cells = tidy(column).dropna()
        kind = pd.api.types.infer_dtype(cells)
        if cells.dtype.kind == "m":
            return Times(pd.TimedeltaIndex(cells.unique()).sort_values())
        if cells.dtype.kind == "M" or kind in {"date", "datetime", "datetime64"}:
            zoned = getattr(cells.iloc[0], "tzinfo", None)
            times = pd.DatetimeIndex(pd.to_datetime(cells.unique(), utc=True)).tz_convert(zoned)
            return Times(times.unique().sort_values())
        if cells.dtype.kind in "iuf" or kind == "decimal":
            return Scale(pd.Index(np.unique(_plain_numbers(cells))))
        return Labels(pd.Index(cells.unique()), sort=True)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def numbers(self) -> Floats:
        """(values,) what rules compare when they compare these values."""
        return self._as_numbers(self.values)

    def constant(self, code: int) -> Value:
        """One value, as it is written in an atom."""
        return canonical(self.values[code])

    def codes(self, given: pd.Series) -> Ints:
        """The index of each given value, or -1 if it is not on the scale."""
        ranks = self.ranks(given)
        return np.where(ranks % 1 == 0, ranks, -1).astype(np.int64)

    def ranks(self, given: pd.Series) -> Floats:
        """The index of each given value: a half if it falls in a gap, NaN if of another kind.

        A float matches a value that differs only by rounding, so 0.3 finds 0.1 + 0.2.
        """
        read = _plain_numbers(pd.to_numeric(tidy(given), errors="coerce"))
        known = self.values.to_numpy()
        if not len(known):
            return np.where(np.isfinite(read), -0.5, np.nan)
        above = np.searchsorted(known, read)
        low, high = np.maximum(above - 1, 0), np.minimum(above, len(known) - 1)
        nearest = np.where(abs(known[high] - read) <= abs(known[low] - read), high, low)
        rounding = max(np.finfo(a.dtype).eps if a.dtype.kind == "f" else 0 for a in (known, read))
        matched = abs(known[nearest] - read) <= 2 * rounding * abs(known[nearest])
        return np.where(np.isfinite(read), np.where(matched, nearest, above - 0.5), np.nan)

    def numbers_of(self, given: pd.Series) -> Floats:
        """The given values as rules compare them; NaN for one of another kind."""
        codes = self.codes(given)
        return np.where(codes >= 0, np.append(self.numbers, np.nan)[codes], self._measure(given))

    def _measure(self, given: pd.Series) -> Floats:
        return _plain_numbers(pd.to_numeric(tidy(given), errors="coerce")).astype(float)

    def _as_numbers(self, values: pd.Index) -> Floats:
        return values.to_numpy(float)


class Times(Scale):
    """Dates or durations. A date given without a time zone is read in the scale's own."""

    def ranks(self, given: pd.Series) -> Floats:
        read = self._read(given)
        ranks = np.full(len(read), np.nan)
        unit = max(read.unit, self.values.unit, key=["s", "ms", "us", "ns"].index)  # type: ignore[attr-defined]
        known, valid = self.values.as_unit(unit), read[read.notna()].as_unit(unit)  # type: ignore[attr-defined]
        sides = known.searchsorted(valid, "left") + known.searchsorted(valid, "right")
        ranks[read.notna()] = (sides - 1) / 2
        return ranks

    def _measure(self, given: pd.Series) -> Floats:
        return self._as_numbers(self._read(given))

    def _as_numbers(self, values: pd.Index) -> Floats:
        seconds = np.full(len(values), np.nan)
        seconds[values.notna()] = coordinates(pd.Series(values.dropna()))
        return seconds

    def _read(self, given: pd.Series) -> Any:
        cells = tidy(given)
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

    def ranks(self, given: pd.Series) -> Floats:
        codes, distinct = pd.factorize(given)
        return np.array([self._rank(canonical(cell)) for cell in distinct] + [np.nan])[codes]

    def _rank(self, constant: Value) -> float:
        if constant in self.index:
            return self.index[constant]
        if not self.sorted or constant == "":
            return np.nan
        return bisect.bisect(self.constants, natural_order(constant), key=natural_order) - 0.5

    def _measure(self, given: pd.Series) -> Floats:
        return self.ranks(given)

    def _as_numbers(self, values: pd.Index) -> Floats:
        return np.arange(len(values), dtype=float)


def _plain_numbers(cells: pd.Series) -> Any:
    """A NumPy array that keeps whole numbers exact and single precision recognisable."""
    if cells.dtype.kind in "iu" and not cells.hasnans:
        return cells.to_numpy(np.int64)
    single = cells.dtype.kind == "f" and getattr(cells.dtype, "itemsize", 8) == 4
    return cells.to_numpy(np.float32 if single else float, na_value=np.nan)
