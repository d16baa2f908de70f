"""Read the columns of users' tables, or say which cell cannot be read."""

import datetime
import difflib
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Bools, Floats

TRUTH_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "+1"], 1.0),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "-1", "-1.0"], 0.0),
}


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence offering the known name nearest to a mistyped one; empty if none is near."""
    spellings = {str(option).strip().casefold(): option for option in known}
    nearest = difflib.get_close_matches(str(name).strip().casefold(), spellings, n=1, cutoff=0.5)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""


def column(table: pd.DataFrame, name: Hashable, table_name: str = "the data") -> pd.Series:
    """The one column of `table` called `name`."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"Expected {table_name} as a pandas DataFrame, not {type(table).__name__}.")
    if name not in table.columns:
        hint = suggestion(name, table.columns) or f" Its columns are {list(table.columns)[:10]}."
        raise ValueError(f"There is no column {name!r} in {table_name}.{hint}")
    found = table[name]
    if isinstance(found, pd.DataFrame):
        raise ValueError(f"There are {found.shape[1]} columns named {name!r} in {table_name}.")
    return found


def tidy(values: pd.Series) -> pd.Series:
    """The column with its text stripped of outer spaces, and blank cells made missing."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    if values.dtype.kind not in "OU":
        return values
    cells = values.astype(object).map(
        lambda cell: (cell.strip() or None) if isinstance(cell, str) else cell
    )
    return cells.infer_objects()


def reject_rows(values: pd.Series, bad: Bools, problem: str) -> None:
    """Raise an error that names the column and its first `bad` row, if it has one."""
    if bad.any():
        row = int(np.argmax(bad))
        label, cell = (
            values.index[row : row + 1].tolist()[0],
            values.iloc[row : row + 1].tolist()[0],
        )
        raise ValueError(f"Column {values.name!r}, row {label!r}: {cell!r} {problem}.")


def numbers(values: pd.Series, *, allow_missing: bool = False) -> Floats:
    """The column as finite floats, with NaN for an empty cell where that is allowed."""
    cells = tidy(values)
    empty = cells.isna().to_numpy()
    if cells.dtype.kind in "mMc":
        reject_rows(values, ~empty, "is not a real number")
    parsed = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan, copy=True)
    reject_rows(
        values,
        np.isnan(parsed) & ~empty,
        "is not a number. Convert the column first, for example with the `decimal`, "
        "`thousands`, `na_values` or `parse_dates` option of pandas.read_csv",
    )
    reject_rows(values, np.isinf(parsed), "is infinite")
    if not allow_missing:
        reject_rows(values, empty, "is missing, and every row needs a value here")
    return parsed


def coordinates(values: pd.Series) -> Floats:
    """An input column as floats. Dates and durations become seconds, in any time zone."""
    cells = tidy(values)
    if pd.api.types.infer_dtype(cells) in ("date", "datetime", "datetime64"):
        cells = pd.to_datetime(cells, utc=True) - pd.Timestamp(0, tz="UTC")
    if cells.dtype.kind == "m":
        cells = pd.Series(cells.to_numpy() / np.timedelta64(1, "s"), cells.index, name=cells.name)
    return numbers(cells)


def require_same_kinds(new: pd.DataFrame, known: pd.DataFrame, names: Iterable[Hashable]) -> None:
    """Refuse to compare numbers with dates, or dates in a time zone with dates in none."""
    for name in names:
        kinds = [_kind(table[name]) for table in (new, known)]
        if len(new) and kinds[0] != kinds[1]:
            raise ValueError(
                f"Column {name!r} holds {kinds[0]} in the new rows, but {kinds[1]} in the data."
            )


def _kind(values: pd.Series) -> str:
    first = values.iloc[0] if len(values) else None
    if isinstance(first, datetime.date):
        return "dates with a time zone" if getattr(first, "tzinfo", None) else "dates"
    return "durations" if isinstance(first, datetime.timedelta) else "numbers"


def _read_truths(values: pd.Series) -> tuple[Floats, Bools]:
    codes, distinct = pd.factorize(tidy(values))
    known = np.array([TRUTH_WORDS.get(str(cell).lower(), np.nan) for cell in distinct] + [np.nan])
    return known[codes], np.isnan(known[codes]) & (codes >= 0)


def holds_truths(values: pd.Series) -> bool:
    """Whether every cell that is not empty spells true or false."""
    return not _read_truths(values)[1].any()


def truths(values: pd.Series) -> Floats:
    """The column as 1.0 for true, 0.0 for false and NaN for an empty cell."""
    parsed, unreadable = _read_truths(values)
    reject_rows(values, unreadable, "is not true or false (use True/False, yes/no, 1/0 or +1/-1)")
    return parsed
