"""Read relations and labels into checked arrays."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from narwhals.dependencies import is_into_series

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.data.column import Column
from mlxgp_pymc.data.table import Table, is_frame, to_series
from mlxgp_pymc.mrgp.observations.entities import EntityTable, without_blank_end
from mlxgp_pymc.mrgp.observations.schema import Label, Relation, as_list, check_choice
from mlxgp_pymc.mrgp.records import record
from mlxgp_pymc.wording import suggestion

type ValueKind = Literal["links", "binary", "classes", "real"]

MOST_NUMBERED_CLASSES = 30


@record
@dataclass(frozen=True, eq=False)
class ObservedValues:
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
    covariates : (m, columns)
    """

    name: str
    kind: ValueKind
    entities: tuple[str, ...]
    columns: tuple[Hashable, ...]
    rows: Ints
    values: Floats
    classes: tuple[Any, ...] = (False, True)
    symmetric: bool = False
    closed: bool = False
    value_column: Hashable = "value"
    by_class: bool | None = None
    covariates: pd.DataFrame | None = None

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
    def role_types(self) -> dict[str, str]:
        """The entity type of each distinct role."""
        return dict(zip(self.roles, self.entities, strict=True))

    @property
    def description(self) -> str:
        """The entity types, with an arrow if the order matters."""
        return (" -> " if self.is_directed else " - ").join(self.entities)

    def name_at(self, end: int) -> str:
        """A name for the relation as an entity at `end` sees it."""
        return f"{self.name}_{self.roles[end]}" if self.is_directed else self.name

    def coded(self, column: Column) -> Floats:
        """Values in a user's form, in the form of `values`. None may be missing."""
        if self.kind == "real":
            return column.complete().numbers
        if self.kind == "binary" and Column(pd.Series(self.classes)).holds_truths:
            codes = np.nan_to_num(column.truths, nan=-1)
        else:
            codes = 1.0 * pd.Index(self.classes).get_indexer(pd.Index(column.cells))
        column.reject(codes < 0, f"is not one of {list(self.classes)}")
        return codes

    def decoded(self, values: Floats | Ints) -> np.ndarray:
        """The inverse of `coded`."""
        if self.kind == "real":
            return values
        return pd.Index(self.classes).to_numpy()[values.astype(int)]


def read_relation(
    name: str, relation: Relation, entities: Mapping[str, EntityTable]
) -> ObservedValues:
    """Check `relation` against the entity tables."""
    title = f"the relation {name!r}"
    check_choice(relation.unlisted, ("unknown", "false"), f"In {title}, `unlisted`")
    check_choice(relation.kind, (None, "binary", "real"), f"In {title}, `kind`")
    types = tuple(_entity_type(entity, entities, title) for entity in relation.between.values())
    symmetric, closed = _is_symmetric(relation, types, title), relation.unlisted == "false"
    names = [*relation.between, *([] if relation.value is None else [relation.value])]
    covariates = as_list(relation.covariates)
    if covariates and (closed or relation.value is None or set(covariates) & set(names)):
        raise ValueError(
            f"The covariates of {title} must be columns besides its ids and `value`, and every "
            'pair needs them: list the false pairs too, in place of unlisted="false".'
        )
    table = Table(relation.table, names + covariates, title)
    # Spreadsheets often have rows that are wholly empty.
    table = table.take(np.any([table[header].given.notna() for header in names], axis=0))
    ends = zip(types, relation.between, strict=True)
    rows = np.column_stack([entities[at].locate(table[header].given, title) for at, header in ends])
    kind: ValueKind = "binary" if closed else "links"
    values: Floats = np.ones(len(rows))
    if relation.value is not None:
        kind = relation.kind or _relation_kind(table[relation.value], title)
        values = table[relation.value].truths if kind == "binary" else table[relation.value].numbers
    if closed and kind == "real":
        raise ValueError(f'unlisted="false" needs true or false values, but {title} holds numbers.')
    kept = _without_mirror_images(rows, values) if symmetric else np.ones(len(rows), bool)
    rows = np.sort(rows, axis=1) if symmetric else rows
    if relation.value is None:
        kept = ~pd.DataFrame(rows).duplicated().to_numpy()
    return ObservedValues(
        name,
        kind,
        types,
        tuple(relation.between),
        rows[kept],
        values[kept],
        symmetric=symmetric,
        closed=closed,
        value_column="value" if relation.value is None else relation.value,
        covariates=read_covariates(table.take(kept), covariates),
    )


def read_covariates(table: Table, names: Iterable[Hashable]) -> pd.DataFrame | None:
    """These columns of `table`, if there are any."""
    columns = [table[name].given for name in names]
    return pd.concat(columns, axis="columns") if columns else None


def require_both_values(observed: ObservedValues) -> None:
    """Refuse a list of links that was given as a relation with values."""
    is_open = observed.is_relation and observed.kind == "binary" and not observed.closed
    if is_open and (observed.values == 1).any() and not (observed.values == 0).any():
        raise ValueError(
            f"Column {observed.value_column!r} of the relation {observed.name!r} is true in every "
            "row, so every pair would be predicted true. If the pairs with no row are false, pass "
            'unlisted="false". If the links only inform other targets, leave `value` out.'
        )


def read_label(name: str, label: Label, entities: Mapping[str, EntityTable]) -> ObservedValues:
    """Check `label` against the entity tables."""
    title = f"the label {name!r}"
    check_choice(label.kind, (None, "classes", "real"), f"In {title}, `kind`")
    table = entities[_entity_type(label.entity, entities, title)]
    if name in table.table.columns:
        raise ValueError(
            f"{name!r} is both a label and an attribute of {label.entity!r}, which would give "
            "its answers away. Drop the column from the entity table."
        )
    series = _by_id(label.values, table, title).rename(name)
    rows, cells = table.locate(series.index.to_series().rename(None), title), Column(series)
    if (label.kind or _label_kind(cells)) == "real":
        kind: ValueKind = "real"
        values, classes = cells.numbers, ()
    else:
        values, classes = _read_classes(cells, title)
        kind = "binary" if len(classes) == 2 else "classes"
    ends = (label.entity,)
    observed = ObservedValues(name, kind, ends, ends, rows[:, None], values, classes)
    return replace(observed, value_column=name, by_class=label.by_class)


def with_more(
    observed: ObservedValues, given: Any, entities: Mapping[str, EntityTable]
) -> ObservedValues:
    """`observed` with more rows, in the form that the model was given or of `observations`."""
    name, title = observed.name, f"the new rows of {observed.name!r}"
    if observed.is_relation:
        table = Table(given, [observed.value_column], title)
        named = [header for header in (observed.value_column, "value") if header in table]
        value = named[0] if named else observed.value_column
        if observed.kind == "links" or (observed.closed and not named):
            value = None
        relation = Relation(
            given,
            dict(zip(observed.columns, observed.entities, strict=True)),
            value,
            directed=observed.is_directed,
            kind="real" if observed.kind == "real" else "binary",
            covariates=() if observed.covariates is None else list(observed.covariates),
        )
        more = read_relation(name, relation, entities)
    else:
        known = entities[observed.entities[0]]
        series = _by_id(given, known, title).rename(name).dropna()
        rows = known.locate(series.index.to_series().rename(None), title)[:, None]
        more = replace(observed, rows=rows, values=observed.coded(Column(series)))
    old, fresh = (pd.MultiIndex.from_arrays(list(each.rows.T)) for each in (observed, more))
    # A new row settles a pair that was unknown, and in a list of links a repeat counts once.
    kept = ~old.isin(fresh) | (observed.known & (not observed.lists_links))
    rows = np.vstack([observed.rows[kept], more.rows])
    merged = replace(observed, rows=rows, values=np.append(observed.values[kept], more.values))
    if observed.covariates is None:
        return merged
    return replace(merged, covariates=pd.concat([observed.covariates[kept], more.covariates]))


def _by_id(values: Any, entities: EntityTable, title: str) -> pd.Series:
    """A label's values, indexed by id. A series with no index follows the entity table's rows."""
    if isinstance(values, pd.Series):
        return without_blank_end(values)
    if is_frame(values) and (frame := Table(values, title=title).frame).shape[1] == 2:
        return frame.iloc[:, 1].set_axis(pd.Index(frame.iloc[:, 0]))
    if not is_into_series(values):
        raise TypeError(
            f"Expected {title} as a Series by id, or a frame of two columns, the id and the "
            f"value, not {type(values).__name__}."
        )
    if len(series := to_series(values)) != len(entities):
        raise ValueError(
            f"There is no index in {title}, so it needs a value or a null for each of the "
            f"{len(entities):,} rows of {entities.name!r}. Or pass a frame of ids and values."
        )
    return series.set_axis(entities.ids)


def _entity_type(name: str, entities: Mapping[str, EntityTable], title: str) -> str:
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


def _without_mirror_images(rows: Ints, values: Floats) -> Bools:
    """All rows but each (j, i) that repeats a row (i, j) with the same value."""
    ordered = np.sort(rows, axis=1)
    table = pd.DataFrame({"i": ordered[:, 0], "j": ordered[:, 1], "value": values})
    keys = [*table.columns, rows[:, 0] > rows[:, 1]]
    return ~table.assign(copy=table.groupby(keys, dropna=False).cumcount()).duplicated().to_numpy()


def _mixes_codings(cells: pd.Series) -> bool:
    """Whether both 0 and -1 occur, so that they cannot both mean false."""
    return {0, -1} <= set(pd.to_numeric(pd.Series(cells.unique()), errors="coerce").dropna())


def _parsed(cells: pd.Series) -> pd.Series:
    """The cells that are meant as numbers, decimal commas included, with NaN for the others."""
    if cells.dtype.kind in "iuf":
        return cells
    return pd.to_numeric(cells.astype(str).str.replace(",", "."), errors="coerce")


def _relation_kind(column: Column, title: str) -> ValueKind:
    cells = column.cells.dropna()
    if not column.holds_truths:
        return "real" if _parsed(cells).notna().any() else "binary"
    if _mixes_codings(cells):
        raise ValueError(
            f"Column {cells.name!r} of {title} holds both 0 and -1. If 0 means unknown, leave "
            'those cells empty. Otherwise pass kind="binary" (both are false) or kind="real".'
        )
    return "binary"


def _label_kind(column: Column) -> ValueKind:
    if isinstance(column.given.dtype, pd.CategoricalDtype) or column.holds_truths:
        return "classes"
    parsed = _parsed(column.cells.dropna())
    distinct = np.unique(parsed.dropna())
    if parsed.notna().mean() <= 0.5:
        return "classes"
    numbered = distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
    repeat = 2 * len(distinct) <= len(parsed)
    few = len(distinct) <= MOST_NUMBERED_CLASSES and (numbered or repeat)
    return "classes" if few and (distinct == np.round(distinct)).all() else "real"


def _read_classes(column: Column, title: str) -> tuple[Floats, tuple[Any, ...]]:
    is_declared = isinstance(column.given.dtype, pd.CategoricalDtype)
    named = Column(pd.Series(column.given.cat.categories)) if is_declared else column
    known = named.cells.dropna().infer_objects().drop_duplicates()
    if named.holds_truths and not _mixes_codings(known):
        meanings = Column(known).truths
        if sorted(meanings) == [0, 1]:
            return column.truths, tuple(known.iloc[np.argsort(meanings)].tolist())
        if len(set(meanings)) == 2 or known.astype(str).str.lower().nunique() <= 1:
            return column.truths, (False, True)
    column.require_one_case()
    if len(known) < 2:
        raise ValueError(
            f"Only the class {known.tolist()[0]!r} occurs in {title}, so there is nothing to tell "
            "it from. Label an entity of another class, or name all classes in a pd.Categorical."
        )
    if not is_declared:
        known = known.sort_values(key=None if known.dtype != object else lambda c: c.astype(str))
    codes = pd.Index(known).get_indexer(pd.Index(column.cells))
    return np.where(codes >= 0, codes, np.nan), tuple(known.tolist())
