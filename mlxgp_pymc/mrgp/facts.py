"""Read relations and labels into checked arrays."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.data.tables import (
    column,
    holds_truths,
    numbers,
    reject_rows,
    require_one_case,
    tidy,
    trimmed,
    truths,
)
from mlxgp_pymc.mrgp.entities import Entities, without_blank_end
from mlxgp_pymc.mrgp.schema import Label, Relation, check_choice
from mlxgp_pymc.wording import suggestion

type Kind = Literal["links", "binary", "classes", "real"]

MOST_NUMBERED_CLASSES = 30


@dataclass(frozen=True, eq=False)
class Facts:
    """What one relation (with two ends) or one label (with one) says.

    Attributes
    ----------
    entities, columns
        For each end, its entity type and the name of its id column.
    rows : (m, ends)
        Positions in the entity tables. An undirected pair has the smaller one first.
    values : (m,)
        0 or 1, the index of a class, or a real number. NaN is unknown.
    classes
        What each index stands for, if the values are not real.
    closed
        Whether pairs with no row are false.
    """

    name: str
    kind: Kind
    entities: tuple[str, ...]
    columns: tuple[Hashable, ...]
    rows: Ints
    values: Floats
    classes: tuple[Any, ...] = (False, True)
    symmetric: bool = False
    closed: bool = False
    value_column: Hashable = "value"
    by_class: bool | None = None

    @property
    def is_relation(self) -> bool:
        return len(self.entities) == 2

    @property
    def known(self) -> Bools:
        return ~np.isnan(self.values)

    @property
    def lists_links(self) -> bool:
        """Whether its rows are the links that exist, rather than the pairs that were looked at."""
        return self.kind == "links" or self.closed

    @property
    def within_type(self) -> bool:
        """Whether it joins entities of one type."""
        return self.is_relation and self.entities[0] == self.entities[1]

    @property
    def is_directed(self) -> bool:
        return self.within_type and not self.symmetric

    @property
    def roles(self) -> tuple[str, ...]:
        """A name for each end. The ends of an undirected relation play the same role."""
        return tuple(map(str, self.columns)) if self.is_directed else self.entities

    @property
    def description(self) -> str:
        """The entity types, with an arrow if the order matters."""
        return (" -> " if self.is_directed else " - ").join(self.entities)

    def name_at(self, end: int) -> str:
        """A name for the relation as an entity at `end` sees it."""
        return f"{self.name}_{self.roles[end]}" if self.is_directed else self.name

    def coded(self, cells: pd.Series) -> Floats:
        """Values in a user's form, in the form of `values`. None may be missing."""
        if self.kind == "real":
            return numbers(cells)
        if self.kind == "binary" and holds_truths(pd.Series(self.classes)):
            codes = np.nan_to_num(truths(cells), nan=-1)
        else:
            codes = 1.0 * pd.Index(self.classes).get_indexer(pd.Index(tidy(cells)))
        reject_rows(cells, codes < 0, f"is not one of {list(self.classes)}")
        return codes

    def decoded(self, values: Floats) -> np.ndarray:
        """The inverse of `coded`."""
        return (
            values if self.kind == "real" else pd.Index(self.classes).to_numpy()[values.astype(int)]
        )


def read_relation(name: str, relation: Relation, entities: Mapping[str, Entities]) -> Facts:
    """Check `relation` against the entity tables."""
    title = f"the relation {name!r}"
    check_choice(relation.unlisted, ("unknown", "false"), f"In {title}, `unlisted`")
    check_choice(relation.kind, (None, "binary", "real"), f"In {title}, `kind`")
    types = tuple(_entity_type(entity, entities, title) for entity in relation.between.values())
    symmetric = _is_symmetric(relation, types, title)
    names = [*relation.between, *([] if relation.value is None else [relation.value])]
    table = trimmed(relation.table, names, title)
    cells = [column(table, column_name, title) for column_name in names]
    # Spreadsheets often have rows that are wholly empty.
    filled = np.any([cell.notna() for cell in cells], axis=0)
    cells = [cell[filled] for cell in cells]
    rows = np.column_stack([entities[types[end]].locate(cells[end], title) for end in (0, 1)])
    closed = relation.unlisted == "false"
    if relation.value is None:
        kind: Kind = "binary" if closed else "links"
        rows = pd.DataFrame(np.sort(rows, axis=1) if symmetric else rows).drop_duplicates().values
        values: Floats = np.ones(len(rows))
    else:
        kind = relation.kind or _relation_kind(cells[2], title)
        values = truths(cells[2]) if kind == "binary" else numbers(cells[2], allow_missing=True)
        if symmetric:
            rows, values = _without_mirror_images(rows, values)
    if closed and kind == "real":
        raise ValueError(f'unlisted="false" needs true or false values, but {title} holds numbers.')
    columns = tuple(relation.between)
    facts = Facts(name, kind, types, columns, rows, values, symmetric=symmetric, closed=closed)
    return facts if relation.value is None else replace(facts, value_column=relation.value)


def read_label(name: str, label: Label, entities: Mapping[str, Entities]) -> Facts:
    """Check `label` against the entity tables."""
    title = f"the label {name!r}"
    check_choice(label.kind, (None, "classes", "real"), f"In {title}, `kind`")
    table = entities[_entity_type(label.entity, entities, title)]
    if name in table.table.columns:
        raise ValueError(
            f"{name!r} is both a label and an attribute of {label.entity!r}, which would give "
            "its answers away. Drop the column from the entity table."
        )
    if not isinstance(label.values, pd.Series):
        raise TypeError(f"Expected {title} as a Series by id, not {type(label.values).__name__}.")
    cells = without_blank_end(label.values).rename(name)
    rows = table.locate(cells.index.to_series().rename(None), title)
    if (label.kind or _label_kind(cells)) == "real":
        kind: Kind = "real"
        values, classes = numbers(cells, allow_missing=True), ()
    else:
        values, classes = _read_classes(cells, title)
        kind = "binary" if len(classes) == 2 else "classes"
    ends = (label.entity,)
    facts = Facts(name, kind, ends, ends, rows[:, None], values, classes)
    return replace(facts, value_column=name, by_class=label.by_class)


def _entity_type(name: str, entities: Mapping[str, Entities], title: str) -> str:
    if name not in entities:
        hint = suggestion(name, entities) or f" The types are {list(entities)}."
        raise ValueError(f"There is no entity type {name!r}, which {title} names.{hint}")
    return name


def _is_symmetric(relation: Relation, types: tuple[str, ...], title: str) -> bool:
    if relation.directed not in (None, True, False):
        raise TypeError(f"In {title}, `directed` must be True or False, not {relation.directed!r}.")
    if types[0] == types[1] and relation.directed is None:
        raise ValueError(
            f"Both ends of {title} are of the type {types[0]!r}, so say whether their order "
            "matters: pass directed=True or directed=False."
        )
    return types[0] == types[1] and not relation.directed


def _without_mirror_images(rows: Ints, values: Floats) -> tuple[Ints, Floats]:
    """Drop each row (j, i) that repeats a row (i, j) with the same value."""
    ordered = np.sort(rows, axis=1)
    table = pd.DataFrame({"i": ordered[:, 0], "j": ordered[:, 1], "value": values})
    keys = [*table.columns, rows[:, 0] > rows[:, 1]]
    kept = ~table.assign(copy=table.groupby(keys, dropna=False).cumcount()).duplicated().to_numpy()
    return ordered[kept], values[kept]


def _mixes_codings(cells: pd.Series) -> bool:
    """Whether both 0 and -1 occur, so that they cannot both mean false."""
    return {0, -1} <= set(pd.to_numeric(pd.Series(cells.unique()), errors="coerce").dropna())


def _parsed(cells: pd.Series) -> pd.Series:
    """The cells that are meant as numbers, decimal commas included, with NaN for the others."""
    if cells.dtype.kind in "iuf":
        return cells
    return pd.to_numeric(cells.astype(str).str.replace(",", "."), errors="coerce")


def _relation_kind(values: pd.Series, title: str) -> Kind:
    cells = tidy(values).dropna()
    if not holds_truths(cells):
        return "real" if _parsed(cells).notna().any() else "binary"
    if _mixes_codings(cells):
        raise ValueError(
            f"Column {values.name!r} of {title} holds both 0 and -1. If 0 means unknown, leave "
            'those cells empty. Otherwise pass kind="binary" (both are false) or kind="real".'
        )
    return "binary"


def _label_kind(values: pd.Series) -> Kind:
    cells = tidy(values).dropna()
    if isinstance(values.dtype, pd.CategoricalDtype) or holds_truths(cells):
        return "classes"
    parsed = _parsed(cells)
    distinct = np.unique(parsed.dropna())
    if parsed.notna().mean() <= 0.5:
        return "classes"
    numbered = distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
    few = len(distinct) <= MOST_NUMBERED_CLASSES and (numbered or 2 * len(distinct) <= len(cells))
    return "classes" if few and (distinct == np.round(distinct)).all() else "real"


def _read_classes(values: pd.Series, title: str) -> tuple[Floats, tuple[Any, ...]]:
    cells = tidy(values)
    declared = values.dtype.categories if isinstance(values.dtype, pd.CategoricalDtype) else cells
    known = tidy(pd.Series(declared)).dropna().infer_objects().drop_duplicates()
    if holds_truths(known) and not _mixes_codings(known):
        meanings = truths(known)
        if sorted(meanings) == [0, 1]:
            return truths(cells), tuple(known.iloc[np.argsort(meanings)].tolist())
        if len(set(meanings)) == 2 or known.astype(str).str.lower().nunique() <= 1:
            return truths(cells), (False, True)
    require_one_case(values)
    if len(known) < 2:
        raise ValueError(
            f"Only the class {known.tolist()[0]!r} occurs in {title}, so there is nothing to tell "
            "it from. Label an entity of another class, or name all classes in a pd.Categorical."
        )
    if declared is cells:
        known = known.sort_values(key=None if known.dtype != object else lambda c: c.astype(str))
    codes = pd.Index(known).get_indexer(pd.Index(cells))
    return np.where(codes >= 0, codes, np.nan), tuple(known.tolist())
