"""The entities of one type: their ids and their attributes."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.data.column import Column
from mlxgp_pymc.data.table import Frame, Table, filled_length, is_frame, to_pandas
from mlxgp_pymc.mrgp.observations.attributes import EncodedAttributes, encode
from mlxgp_pymc.mrgp.records import record


@record
@dataclass(frozen=True, eq=False)
class EntityTable:
    """A copy of a user's `table` of the entity type `name`, with its attributes encoded."""

    name: str
    ids: pd.Index
    table: pd.DataFrame
    attributes: EncodedAttributes

    @classmethod
    def read(cls, name: str, frame: Frame, id_columns: Collection[Hashable] = ()) -> "EntityTable":
        """`id_columns` are the names under which relations refer to this type."""
        ids, columns = _read(name, frame, id_columns, f"the entity table {name!r}")
        return cls(name, ids, columns.frame, encode(columns))

    def read_new(self, frame: Frame, id_columns: Collection[Hashable] = ()) -> "EntityTable":
        """Other entities of this type, encoded in the same way."""
        title = f"the new rows of the entity table {self.name!r}"
        ids, columns = _read(self.name, frame, {*id_columns, self.ids.name} - {None}, title)
        if len(repeats := ids.intersection(self.ids)):
            raise ValueError(
                f"The new {self.name} {repeats.tolist()[0]!r} is already in the model. Its id "
                f"is its index or, in a table with no index, its column '{self.name}_id'."
            )
        attributes = self.attributes.encoder.encode(columns)
        return EntityTable(self.name, ids, columns.frame, attributes)

    def followed_by(self, new: "EntityTable") -> "EntityTable":
        """These entities and then the `new` ones."""
        coded = sparse.vstack([self.attributes.coded, new.attributes.coded], format="csr")
        table = pd.concat([self.table, new.table[self.table.columns]])
        attributes = EncodedAttributes(self.attributes.encoder, coded)
        return EntityTable(self.name, self.ids.append(new.ids), table, attributes)

    def __len__(self) -> int:
        return len(self.ids)

    def locate(self, ids: pd.Series, table_name: str) -> Ints:
        """The position of each of `ids`, which come from the table called `table_name`."""
        return locate(self.ids, self.name, ids, table_name)


def _read(
    name: str, frame: Frame, id_columns: Collection[Hashable], title: str
) -> tuple[pd.Index, Table]:
    if not is_frame(frame):
        raise TypeError(
            f"Expected {title} as a DataFrame indexed by id, not {type(frame).__name__}. "
            "For entities with no attributes, pass pd.DataFrame(index=ids)."
        )
    table = without_blank_end(_indexed(name, frame, id_columns, title))
    ids = _checked_ids(table.index, title)
    is_numbered = isinstance(table.index, pd.RangeIndex) and table.index.name is None
    copies = _named(table, [*id_columns, *(["id", f"{name}_id"] if is_numbered else [])])
    copies += [header for header in table.columns if str(header).startswith("Unnamed: ")]
    for header in copies:
        column = Column(table[header])
        if not column.missing.all() and not np.array_equal(column.cells.to_numpy(), ids.to_numpy()):
            raise ValueError(
                f"The ids of {title} seem to be in its column {header!r}, but they must be its "
                f"index. Pass table.set_index({header!r}), or else rename or drop that column."
            )
    return ids, whole_table(table.drop(columns=copies) if copies else table, title)


def table_of_ids(entity: str, columns: list[pd.Series]) -> pd.DataFrame:
    """An entity table with the ids in `columns`, in order, and no attributes."""
    cells = pd.concat(columns).dropna().drop_duplicates().infer_objects()
    if cells.dtype.kind == "f" and (cells % 1 == 0).all():
        cells = cells.astype(int)
    if cells.map(type).nunique() > 1 and (twins := cells.map(_spelling).duplicated(False)).any():
        raise ValueError(
            f"The relations' ids of {entity!r} include {cells[twins].tolist()[:4]}: give the ids "
            "one type in all tables."
        )
    cells = cells.sort_values(key=(lambda ids: ids.map(str)) if cells.dtype == object else None)
    return pd.DataFrame(index=pd.Index(cells.rename(None)))


def whole_table(frame: pd.DataFrame, title: str) -> Table:
    """`frame` with all its rows: one with no attributes is an entity all the same."""
    table = Table(pd.DataFrame(), title=title)
    table.frame = frame.copy()
    return table


def _indexed(name: str, frame: Frame, id_columns: Collection[Hashable], title: str) -> pd.DataFrame:
    """A frame of polars or Arrow has no index. Its ids are the column so named, or row numbers."""
    table, spellings = to_pandas(frame, title), [*id_columns, "id", f"{name}_id", name]
    if table is frame:
        return table
    named = _named(table, spellings)
    if len(named) == 1:
        return table.set_index(named[0])
    counting = np.arange(len(table))
    for header, cells in table.select_dtypes("integer").items():
        if len(table) > 2 and any(np.array_equal(np.sort(cells), counting + n) for n in (0, 1)):
            named.append(header)
    if named:
        raise ValueError(
            f"There is no index in {title}, and its ids may be in {named}. Name exactly one "
            f"column '{name}_id', 'id', or as a relation names these ids."
        )
    return table


def _named(table: pd.DataFrame, names: Collection[Hashable]) -> list[Hashable]:
    spellings = {str(name).strip().casefold() for name in names}
    return [header for header in table.columns if str(header).strip().casefold() in spellings]


def without_blank_end[T: (pd.DataFrame, pd.Series)](table: T) -> T:
    """`table` without the rows at its end that have neither an id nor a value."""
    length = filled_length(table.index.to_frame(index=False))
    if length == len(table) or filled_length(pd.DataFrame(table.iloc[length:])):
        return table
    ids = table.index[:length]
    # The blanks made pandas read whole numbers as floats.
    is_whole = ids.dtype.kind == "f" and (ids.to_numpy() % 1 == 0).all()
    return table.iloc[:length].set_axis(ids.astype(int) if is_whole else ids)


def locate(known: pd.Index, entity: str, ids: pd.Series, table_name: str) -> Ints:
    """The positions of `ids` among the `known` ids of the type `entity`."""
    codes, distinct = pd.factorize(ids)
    cleaned = Column(pd.Series(distinct)).cells
    positions = np.append(known.get_indexer(pd.Index(cleaned)), -1)[codes]
    if (positions >= 0).all():
        return positions
    row = int(np.argmin(positions))
    place = table_name if ids.name is None else f"column {ids.name!r} of {table_name}"
    if codes[row] < 0 or pd.isna(stranger := cleaned.tolist()[codes[row]]):
        raise ValueError(f"An id is missing in {place}, row {ids.index.tolist()[row]!r}.")
    twins = known[known.map(_spelling) == _spelling(stranger)].tolist()
    hint = "Every entity needs a row there, even one with no attributes."
    if twins:
        hint = f"It has {twins[0]!r}: give the ids one type in both tables."
    elif known.equals(pd.RangeIndex(len(known))):
        hint += f" Its ids are its index or, if it has none, its column '{entity}_id'."
    raise ValueError(
        f"The id {stranger!r} in {place} is not in the entity table {entity!r}. {hint}"
    )


def _spelling(identifier: object) -> str:
    return str(identifier).removesuffix(".0").lstrip("0")


def _checked_ids(index: pd.Index, title: str) -> pd.Index:
    if isinstance(index, pd.MultiIndex):
        raise ValueError(f"The index of {title} has several levels. Give each entity one id.")
    ids = pd.Index(Column(index.to_series()).cells, name=index.name)
    if ids.empty:
        raise ValueError(f"There are no rows in {title}.")
    if ids.hasnans:
        raise ValueError(f"Row {np.argmax(ids.isna())} of {title} has no id in the index.")
    if ids.has_duplicates:
        raise ValueError(f"The id {ids[ids.duplicated()].tolist()[0]!r} appears twice in {title}.")
    return ids
