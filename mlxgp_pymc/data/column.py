"""One column of a table, read as the type that is wanted or refused by its first bad cell."""

import datetime
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Bools, Floats, Ints

type InputKind = Literal["numbers", "durations", "dates", "dates with a time zone"]

TRUTH_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "+1"], 1.0),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "-1", "-1.0"], 0.0),
}


class Column:
    """Each reading is made once, and kept.

    Attributes
    ----------
    given
        The values as the user gave them, with the name and the index that errors quote.
    """

    def __init__(self, given: pd.Series) -> None:
        self.given = given

    def __len__(self) -> int:
        return len(self.given)

    @cached_property
    def cells(self) -> pd.Series:
        """The values with text stripped of outer spaces, and blank cells made missing.

        A period becomes its first moment, and a time of day the duration since midnight.
        """
        values = self.given
        if isinstance(values.dtype, pd.CategoricalDtype):
            values = values.astype(object)
        if values.dtype.kind not in "OU":
            return values
        return values.astype(object).map(_tidy).infer_objects()

    @cached_property
    def missing(self) -> Bools:
        return self.cells.isna().to_numpy()

    @cached_property
    def kind(self) -> InputKind:
        """What the column holds, if it is an input."""
        first = next(iter(self.cells.iloc[:1]), None)
        if isinstance(first, datetime.date):
            return "dates with a time zone" if getattr(first, "tzinfo", None) else "dates"
        return "durations" if isinstance(first, datetime.timedelta) else "numbers"

    @cached_property
    def numbers(self) -> Floats:
        """Finite floats, with NaN for an empty cell."""
        if self.cells.dtype.kind in "mMc":
            self.reject(~self.missing, "is not a real number")
        parsed = pd.to_numeric(self.cells, errors="coerce")
        floats = parsed.to_numpy(float, na_value=np.nan, copy=True)
        self.reject(
            np.isnan(floats) & ~self.missing,
            "is not a number. Convert the column first: dates with pandas.to_datetime, clock times "
            "with pandas.to_timedelta, and numbers with the `decimal`, `thousands` or `na_values` "
            "option of pandas.read_csv",
        )
        self.reject(np.isinf(floats), "is infinite")
        return floats

    @cached_property
    def coordinates(self) -> Floats:
        """An input as floats, none missing. Durations become seconds, and dates since 1970."""
        cells = self.complete().cells
        if pd.api.types.infer_dtype(cells) in ("date", "datetime", "datetime64"):
            return (_moments(cells) - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        if cells.dtype.kind == "m":
            return cells.to_numpy() / np.timedelta64(1, "s")
        return self.numbers

    @property
    def holds_truths(self) -> bool:
        """Whether every cell that is not empty spells true or false."""
        return not (np.isnan(self._spelt_truths) & ~self.missing).any()

    @cached_property
    def truths(self) -> Floats:
        """1.0 for true, 0.0 for false and NaN for an empty cell."""
        self.reject(
            np.isnan(self._spelt_truths) & ~self.missing,
            "is not true or false (use True/False, yes/no, 1/0 or +1/-1)",
        )
        return self._spelt_truths

    def take(self, rows: slice | Bools | Ints) -> "Column":
        """The cells at these positions."""
        part = Column(self.given.iloc[rows])
        part.cells = self.cells.iloc[rows]
        return part

    def complete(self) -> "Column":
        """Itself, unless a cell is empty."""
        self.reject(self.missing, "is missing, and every row needs a value here")
        return self

    def require_one_case(self) -> None:
        """Refuse categories such as Grass and grass together, unless a Categorical has both."""
        if isinstance(self.given.dtype, pd.CategoricalDtype):
            return
        seen = dict[str, str]()
        for cell in self.cells.unique():
            # Short codes, such as the genotypes AA and Aa, often differ by case on purpose.
            is_word = isinstance(cell, str) and len(cell) > 2
            if is_word and (first := seen.setdefault(cell.casefold(), cell)) != cell:
                self.reject(
                    self.cells.isin([cell]).to_numpy(),
                    f"differs from {first!r} only in case. Spell them alike, or keep both with "
                    "astype('category')",
                )

    def require_kind(self, kind: InputKind) -> None:
        """Refuse to compare numbers with dates, or dates in a time zone with dates in none."""
        if len(self) and self.kind != kind:
            raise ValueError(
                f"Column {self.given.name!r} holds {self.kind} in the new rows, but {kind} in the "
                "data."
            )

    def reject(self, bad: Bools, problem: str) -> None:
        """Raise an error that names the column and its first `bad` row, if it has one."""
        if bad.any():
            first = self.given.iloc[[int(np.argmax(bad))]]
            (label,), (cell,) = first.index.tolist(), first.tolist()
            raise ValueError(f"Column {self.given.name!r}, row {label!r}: {cell!r} {problem}.")

    @cached_property
    def _spelt_truths(self) -> Floats:
        codes, distinct = pd.factorize(self.cells)
        by_code = [TRUTH_WORDS.get(str(cell).lower(), np.nan) for cell in distinct]
        return np.array([*by_code, np.nan])[codes]


def _moments(dates: pd.Series) -> np.ndarray:
    """Dates in UTC at their own resolution: nanoseconds reach back only to 1677."""
    if dates.dtype == object:
        return np.array([pd.Timestamp(date).to_datetime64() for date in dates])
    return pd.to_datetime(dates, utc=True).dt.tz_localize(None).to_numpy()


def _tidy(cell: object) -> object:
    if isinstance(cell, str):
        return cell.strip() or None
    if isinstance(cell, datetime.time):
        return pd.Timedelta(cell.replace(tzinfo=None).isoformat())
    return cell.start_time if isinstance(cell, pd.Period) else cell
