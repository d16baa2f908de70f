"""A user's frame, of any library, as columns that are each read once."""

import copy
from collections.abc import Hashable, Iterable

import narwhals
import numpy as np
import pandas as pd
from narwhals.dependencies import is_into_dataframe, is_into_series
from narwhals.typing import IntoDataFrame, IntoSeries

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.data.column import Column
from mlxgp_pymc.wording import suggestion

type Frame = IntoDataFrame
type Series = IntoSeries


class Table:
    """A frame without the blank rows and padded headers that spreadsheets leave.

    Parameters
    ----------
    frame
        Of pandas, polars or Arrow.
    names
        The columns that will be asked for. A padded header is respelt as it is here.
    title
        What errors call the table.

    Attributes
    ----------
    frame
        A pandas copy.
    """

    def __init__(
        self, frame: Frame, names: Iterable[Hashable] = (), title: str = "the data"
    ) -> None:
        rows = _respelt(to_pandas(frame, title), names)
        # In a table of one column, an empty cell is a missing value rather than a blank row.
        length = filled_length(rows) or None if rows.shape[1] > 1 else None
        self.frame, self.title = rows.iloc[:length].copy(), title
        self._columns: dict[Hashable, Column] = {}

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, name: Hashable) -> bool:
        return name in self.frame.columns

    def __getitem__(self, name: Hashable) -> Column:
        """The one column called `name`."""
        if name not in self._columns:
            self._columns[name] = Column(self._series(name))
        return self._columns[name]

    def require(self, name: Hashable) -> None:
        """Refuse a table without exactly one column called `name`."""
        self._series(name)

    def coordinates(self, names: Iterable[Hashable]) -> Floats:
        """(rows, names) these columns as inputs."""
        return np.column_stack([self[name].coordinates for name in names])

    def take(self, rows: slice | Bools | Ints) -> "Table":
        """The rows at these positions, with the readings made so far."""
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        part = copy.copy(self)
        part.frame = self.frame.iloc[rows]
        part._columns = {name: column.take(rows) for name, column in self._columns.items()}
        return part

    def _series(self, name: Hashable) -> pd.Series:
        headers = self.frame.columns
        if name not in headers:
            hint = suggestion(name, headers) or f" Its columns are {list(headers)[:10]}."
            if name in self.frame.index.names:
                hint = " It is the index: call reset_index() first."
            raise ValueError(f"There is no column {name!r} in {self.title}.{hint}")
        found = self.frame[name]
        if isinstance(found, pd.DataFrame):
            raise ValueError(f"There are {found.shape[1]} columns named {name!r} in {self.title}.")
        return found


def is_frame(given: object) -> bool:
    """Whether `given` is a table of pandas, polars or Arrow."""
    return is_into_dataframe(given)


def to_pandas(frame: Frame, title: str = "the data") -> pd.DataFrame:
    """`frame` in pandas. One of another library gets the index 0, 1, 2 and so on."""
    if isinstance(frame, pd.DataFrame):
        return frame
    if not is_frame(frame):
        raise TypeError(
            f"Expected {title} as a DataFrame of pandas or polars, or an Arrow table, "
            f"not {type(frame).__module__.split('.')[0]}.{type(frame).__name__}."
        )
    return narwhals.from_native(frame, eager_only=True).to_pandas()


def to_series(values: object, name: Hashable = None) -> pd.Series:
    """A series of any library, or a sequence, in pandas."""
    if is_into_series(values):
        values = narwhals.from_native(values, series_only=True).to_pandas()
    return pd.Series(values, name=name)


def filled_length(frame: pd.DataFrame) -> int:
    """The number of rows before the blank ones that a spreadsheet leaves at the end."""
    if not len(frame) or any(not Column(cell).missing[0] for _, cell in frame.iloc[-1:].items()):
        return len(frame)
    filled = [~Column(values).missing for _, values in frame.items()]
    return int(np.flatnonzero(np.any(filled, axis=0)).max(initial=-1)) + 1


def _respelt(frame: pd.DataFrame, names: Iterable[Hashable]) -> pd.DataFrame:
    named = [name for name in names if isinstance(name, str)]
    wanted = {name.strip(): name for name in named if name not in frame}
    spellings = {
        header: wanted[header.strip()]
        for header in frame.columns
        if isinstance(header, str) and header.strip() in wanted and header not in named
    }
    return frame.rename(columns=spellings) if spellings else frame
