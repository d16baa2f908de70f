"""Read the columns of users' tables, or say which cell cannot be read."""

import datetime
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Bools, Floats
from mlxgp_pymc.wording import suggestion

TRUTH_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "+1"], 1.0),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "-1", "-1.0"], 0.0),
}


def trimmed(
    table: pd.DataFrame, names: Iterable[Hashable], table_name: str = "the data"
) -> pd.DataFrame:
    """`table` without blank rows at its end, and with its padded headers spelt as in `names`."""
    _require_frame(table, table_name)
    named = [name for name in names if isinstance(name, str)]
    wanted = {name.strip(): name for name in named if name not in table}
    spellings = {
        header: wanted[header.strip()]
        for header in table.columns
        if isinstance(header, str) and header.strip() in wanted and header not in named
    }
    table = table.rename(columns=spellings) if spellings else table
    # In a table of one column, an empty cell is a missing value rather than a blank row.
    return table.iloc[: filled_length(table) or None] if table.shape[1] > 1 else table


def filled_length(table: pd.DataFrame) -> int:
    """The number of rows before the blank ones that a spreadsheet leaves at the end."""
    length = 0
    for _, values in table.items():
        length += int(np.flatnonzero(tidy(values.iloc[length:]).notna()).max(initial=-1)) + 1
        if length == len(table):
            break
    return length


def _require_frame(table: object, table_name: str) -> None:
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"Expected {table_name} as a pandas DataFrame, not {type(table).__name__}.")


def column(table: pd.DataFrame, name: Hashable, table_name: str = "the data") -> pd.Series:
    """The one column of `table` called `name`."""
    _require_frame(table, table_name)
    if name not in table.columns:
        hint = suggestion(name, table.columns) or f" Its columns are {list(table.columns)[:10]}."
        if name in table.index.names:
            hint = " It is the index: call reset_index() first."
        raise ValueError(f"There is no column {name!r} in {table_name}.{hint}")
    found = table[name]
    if isinstance(found, pd.DataFrame):
        raise ValueError(f"There are {found.shape[1]} columns named {name!r} in {table_name}.")
    return found


def tidy(values: pd.Series) -> pd.Series:
    """The column with its text stripped of outer spaces, and blank cells made missing.

    A period becomes its first moment, and a time of day the duration since midnight.
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    if values.dtype.kind not in "OU":
        return values
    return values.astype(object).map(_tidy_cell).infer_objects()


def _tidy_cell(cell: object) -> object:
    if isinstance(cell, str):
        return cell.strip() or None
    if isinstance(cell, datetime.time):
        return pd.Timedelta(cell.replace(tzinfo=None).isoformat())
    return cell.start_time if isinstance(cell, pd.Period) else cell


def reject_rows(values: pd.Series, bad: Bools, problem: str) -> None:
    """Raise an error that names the column and its first `bad` row, if it has one."""
    if bad.any():
        row = int(np.argmax(bad))
        label, cell = (
            values.index[row : row + 1].tolist()[0],
            values.iloc[row : row + 1].tolist()[0],
        )
        raise ValueError(f"Column {values.name!r}, row {label!r}: {cell!r} {problem}.")


def require_one_case(values: pd.Series) -> None:
    """Refuse categories such as Grass and grass together, unless a Categorical declares both."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return
    cells, seen = tidy(values), dict[str, str]()
    for cell in cells.unique():
        # Short codes, such as the genotypes AA and Aa, often differ by case on purpose.
        is_word = isinstance(cell, str) and len(cell) > 2
        if is_word and (first := seen.setdefault(cell.casefold(), cell)) != cell:
            reject_rows(
                values,
                cells.isin([cell]).to_numpy(),
                f"differs from {first!r} only in case. Spell them alike, or keep both with "
                "astype('category')",
            )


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
        "is not a number. Convert the column first: dates with pandas.to_datetime, clock times "
        "with pandas.to_timedelta, and numbers with the `decimal`, `thousands` or `na_values` "
        "option of pandas.read_csv",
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
        kinds = [kind_of(table[name]) for table in (new, known)]
        if len(new) and kinds[0] != kinds[1]:
            raise ValueError(
                f"Column {name!r} holds {kinds[0]} in the new rows, but {kinds[1]} in the data."
            )


def kind_of(values: pd.Series) -> str:
    """Whether an input column holds "numbers", "durations" or dates."""
    first = next(iter(tidy(values.iloc[:1])), None)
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
