"""The entities of one type: their ids and their attributes."""

from collections.abc import Collection, Hashable

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.data.tables import filled_length, tidy
from mlxgp_pymc.mrgp.attributes import Encoder


class Entities:
    """A copy of a user's entity table, with its attributes encoded.

    Parameters
    ----------
    id_columns
        The names under which relations refer to this type. A column so named is not an attribute.
    encoder
        The encoding of an earlier table of this type, which new entities must follow.
    """

    def __init__(
        self,
        name: str,
        table: pd.DataFrame,
        id_columns: Collection[Hashable] = (),
        encoder: Encoder | None = None,
    ) -> None:
        self.name = name
        title = f"the entity table {name!r}"
        if not isinstance(table, pd.DataFrame):
            raise TypeError(
                f"Expected {title} as a DataFrame indexed by id, not {type(table).__name__}. "
                "For entities with no attributes, pass pd.DataFrame(index=ids)."
            )
        table = without_blank_end(table)
        self.ids = _checked_ids(table.index, title)
        copies = _id_copies(table, name, id_columns)
        for column in copies:
            cells = tidy(table[column])
            if cells.notna().any() and not np.array_equal(cells.to_numpy(), self.ids.to_numpy()):
                raise ValueError(
                    f"The ids of {title} seem to be in its column {column!r}, but they must be its "
                    f"index. Pass table.set_index({column!r}), or else rename or drop that column."
                )
        self.table = (table.drop(columns=copies) if copies else table).copy()
        self.features = encoder.encode(self.table) if encoder else Encoder(self.table, title).first

    def __len__(self) -> int:
        return len(self.ids)

    def locate(self, ids: pd.Series, table_name: str) -> Ints:
        """The position of each of `ids`, which come from the table called `table_name`."""
        return locate(self.ids, self.name, ids, table_name)


def without_blank_end[T: (pd.DataFrame, pd.Series)](table: T) -> T:
    """`table` without the rows at its end that have neither an id nor a value."""
    length = filled_length(table.index.to_frame(index=False))
    if length == len(table) or filled_length(pd.DataFrame(table.iloc[length:])):
        return table
    ids = table.index[:length]
    # The blanks made pandas read whole numbers as floats.
    is_whole = ids.dtype.kind == "f" and (ids.to_numpy() % 1 == 0).all()
    return table.iloc[:length].set_axis(ids.astype(int) if is_whole else ids)


def _id_copies(table: pd.DataFrame, name: str, id_columns: Collection[Hashable]) -> list[Hashable]:
    """The columns that name the rows, or have no header, and so describe nothing."""
    spellings = {str(column).strip().casefold() for column in id_columns}
    if isinstance(table.index, pd.RangeIndex) and table.index.name is None:
        spellings |= {"id", f"{name}_id".casefold()}
    return [
        header
        for header in table.columns
        if str(header).strip().casefold() in spellings or str(header).startswith("Unnamed: ")
    ]


def locate(known: pd.Index, entity: str, ids: pd.Series, table_name: str) -> Ints:
    """The positions of `ids` among the `known` ids of the type `entity`."""
    codes, distinct = pd.factorize(ids)
    cleaned = tidy(pd.Series(distinct))
    positions = np.append(known.get_indexer(pd.Index(cleaned)), -1)[codes]
    if (positions >= 0).all():
        return positions
    row = int(np.argmin(positions))
    place = table_name if ids.name is None else f"column {ids.name!r} of {table_name}"
    if codes[row] < 0 or pd.isna(stranger := cleaned.tolist()[codes[row]]):
        raise ValueError(f"An id is missing in {place}, row {ids.index.tolist()[row]!r}.")
    twins = known[known.map(_spelling) == _spelling(stranger)].tolist()
    hint = (
        f"It has {twins[0]!r}: give the ids one type in both tables."
        if twins
        else "Every entity needs a row there, even one with no attributes."
    )
    raise ValueError(
        f"The id {stranger!r} in {place} is not in the entity table {entity!r}. {hint}"
    )


def _spelling(identifier: object) -> str:
    return str(identifier).removesuffix(".0").lstrip("0")


def _checked_ids(index: pd.Index, title: str) -> pd.Index:
    if isinstance(index, pd.MultiIndex):
        raise ValueError(f"The index of {title} has several levels. Give each entity one id.")
    ids = pd.Index(tidy(index.to_series()), name=index.name)
    if ids.empty:
        raise ValueError(f"There are no rows in {title}.")
    if ids.hasnans:
        raise ValueError(f"Row {np.argmax(ids.isna())} of {title} has no id in the index.")
    if ids.has_duplicates:
        raise ValueError(f"The id {ids[ids.duplicated()].tolist()[0]!r} appears twice in {title}.")
    return ids
