"""All the data of a model, checked, with the matrices that kernels are made from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.data.column import Column
from mlxgp_pymc.data.table import Frame, Table
from mlxgp_pymc.mrgp.observations.entities import EntityTable, table_of_ids
from mlxgp_pymc.mrgp.observations.schema import Label, Relation
from mlxgp_pymc.mrgp.observations.values import (
    ObservedValues,
    read_label,
    read_relation,
    require_both_values,
    with_more,
)
from mlxgp_pymc.mrgp.records import record
from mlxgp_pymc.wording import suggestion


@record
@dataclass(frozen=True, eq=False)
class RelationalData:
    """Entities by type, and relations and labels by name."""

    entities: dict[str, EntityTable]
    observed: dict[str, ObservedValues]

    @classmethod
    def read(
        cls,
        tables: Mapping[str, Frame],
        relations: Mapping[str, Relation],
        labels: Mapping[str, Label],
    ) -> "RelationalData":
        """Check a user's tables against each other, and copy what is needed of them."""
        _check_names(tables, relations, labels)
        ends = [end for relation in relations.values() for end in relation.between.items()]
        tables = {**tables, **_implied_tables(tables, relations, labels)}
        entities = {
            name: EntityTable.read(name, table, {header for header, at in ends if at == name})
            for name, table in tables.items()
        }
        observed = {name: read_relation(name, found, entities) for name, found in relations.items()}
        for relation in observed.values():
            require_both_values(relation)
        observed |= {name: read_label(name, found, entities) for name, found in labels.items()}
        return cls(entities, observed)

    def read_new(self, tables: Mapping[str, Frame]) -> dict[str, EntityTable]:
        """Entities that are not in the data, by type."""
        new = {}
        for name, table in tables.items():
            if name not in self.entities:
                hint = suggestion(name, self.entities)
                raise ValueError(f"There is no entity type {name!r}.{hint}")
            relations = (observed for observed, _ in self.ends_at(name))
            ends = (end for r in relations for end in zip(r.columns, r.entities, strict=True))
            headers = [header for header, entity in ends if entity == name]
            new[name] = self.entities[name].read_new(table, headers)
        return new

    def sizes(self, observed: ObservedValues) -> tuple[int, ...]:
        """The number of entities at each end."""
        return tuple(len(self.entities[entity]) for entity in observed.entities)

    def ends_at(self, entity: str) -> Iterator[tuple[ObservedValues, int]]:
        """Each role that the type `entity` plays in a relation, as the relation and its end."""
        for observed in self.observed.values():
            for end, found in enumerate(observed.role_types.values()):
                if observed.is_relation and found == entity:
                    yield observed, end

    def matrix(
        self, observed: ObservedValues, end: int, kept: Bools, weights: Floats | None = None
    ) -> Any:
        """The `kept` rows of a relation, with a row for each entity at `end`.

        Cells hold the sum of `weights`, or else 1 for a pair however often it is listed.
        """
        rows = observed.rows[kept]
        cells = np.ones(len(rows)) if weights is None else weights
        matrix = sparse.csr_array((cells, tuple(rows.T)), self.sizes(observed))
        if observed.symmetric:
            matrix = matrix + matrix.T
        matrix = sparse.csr_array(matrix.T if end else matrix)
        return matrix.sign() if weights is None else matrix

    def pattern(self, observed: ObservedValues, end: int) -> sparse.csr_array:
        """The links that a relation lists, or else the pairs whose value it knows."""
        kept = observed.values == 1 if observed.lists_links else observed.known
        return self.matrix(observed, end, kept)

    def graphs(self, observed: ObservedValues, end: int) -> dict[str, sparse.csr_array]:
        """The graphs that a relation draws, each under a suffix for its name.

        Values draw two, so that it does not matter which of them is coded as true.
        """
        if observed.lists_links:
            return {"": self.pattern(observed, end)}
        is_real = observed.kind == "real"
        middle = np.nanmean(observed.values) if is_real else 0.5
        names = ("_high", "_low") if is_real else ("_true", "_false")
        sides = zip(names, (observed.values > middle, observed.values < middle), strict=True)
        return {suffix: self.matrix(observed, end, kept) for suffix, kept in sides}

    def vectors(self, observed: ObservedValues, end: int, with_values: bool) -> sparse.csr_array:
        """Each entity's relation vector: its row of `pattern`, or of the standardised values."""
        if observed.lists_links or not with_values:
            return self.pattern(observed, end)
        known = observed.values[observed.known]
        standard = (known - known.mean()) / (known.std() or 1.0)
        return self.matrix(observed, end, observed.known, standard)

    def ids(self, observed: ObservedValues, rows: Ints) -> pd.DataFrame:
        """The ids at `rows`, (m, ends), in the columns of `observed`."""
        ends = zip(observed.columns, observed.entities, rows.T, strict=True)
        return pd.DataFrame({name: self.entities[entity].ids[at] for name, entity, at in ends})

    def with_links(self) -> "RelationalData":
        """With each true-or-false relation that knows most of its pairs as a list of links.

        The links are the pairs with the rarer value, so that every encoding gives one list.
        """
        found = {name: self._as_links(observed) for name, observed in self.observed.items()}
        return replace(self, observed=found)

    def _as_links(self, observed: ObservedValues) -> ObservedValues:
        sizes, known = self.sizes(observed), observed.known
        pairs = sizes[0] * (sizes[-1] - observed.within_type) / (1 + observed.symmetric)
        # A closed relation lists its links already, unless most pairs are true.
        stated = (observed.values != 0).sum() if observed.closed else known.sum()
        if not observed.is_relation or observed.kind != "binary" or 2 * stated < pairs:
            return observed
        trues, counts = (
            self.matrix(observed, 0, known, weights).toarray()
            for weights in (observed.values[known], np.ones(known.sum()))
        )
        cells = np.divide(trues, counts, out=np.full(sizes, np.nan), where=counts > 0)
        if observed.closed:
            cells[(counts == 0) & (self.matrix(observed, 0, ~known).toarray() == 0)] = 0
        is_pair = np.ones(sizes, bool)
        if observed.within_type:
            is_pair = np.triu(is_pair, 1) if observed.symmetric else ~np.eye(sizes[0], dtype=bool)
        values = cells[is_pair & ~np.isnan(cells)]
        if 2 * len(values) < pairs or not len(values):
            return observed
        if values.mean() > 0.5 or (values.mean() == 0.5 and values[0] > 0.5):
            cells = 1 - cells
        rows = np.argwhere(is_pair & ~(cells <= 0.5))
        return replace(observed, rows=rows, values=np.ceil(cells[tuple(rows.T)]), closed=True)

    def with_rows(self, rows: Mapping[str, Any], new: Mapping[str, Frame]) -> "RelationalData":
        """With `new` entities, and more `rows` of some relations and labels, by name."""
        added = self.read_new(new)
        entities = self.entities | {n: self.entities[n].followed_by(added[n]) for n in added}
        observed = dict(self.observed)
        for name, given in rows.items():
            if name not in observed:
                hint = suggestion(name, observed)
                raise ValueError(f"There is no relation or label {name!r}.{hint}")
            observed[name] = with_more(observed[name], given, entities)
        return RelationalData(entities, observed)

    def same_as(self, other: "RelationalData") -> bool:
        """Whether both hold the same data."""
        return self._contents() == other._contents()

    def _contents(self) -> list[str | bytes]:
        """The data as bytes and text, which saving and loading leave as they are."""
        contents: list[str | bytes] = []
        for name, entities in self.entities.items():
            coded = entities.attributes.coded
            contents.append(repr((name, list(map(str, entities.ids)))))
            contents.append(_bytes(coded.data, coded.indices))
        for name, observed in self.observed.items():
            shape = name, observed.entities, observed.kind, observed.symmetric, observed.closed
            contents += [repr(shape), _bytes(observed.rows, observed.values)]
            contents.append("" if observed.covariates is None else observed.covariates.to_csv())
        return contents


def main_effects(
    rows: Ints, y: Floats, sizes: tuple[int, ...], symmetric: bool
) -> tuple[list[Floats], Floats]:
    """Rough, shrunken effects of the entities at each end on `y`, and what they leave of it."""
    effects: list[Floats] = [np.zeros(size) for size in sizes]
    residual = y - y.mean()
    for end in (0, 1) * 3:
        at = rows.ravel() if symmetric else rows[:, end]
        totals = np.bincount(at, np.repeat(residual, 2) if symmetric else residual, sizes[end])
        effect = effects[0 if symmetric else end]
        step = (totals - 3 * effect) / (np.bincount(at, minlength=sizes[end]) + 3)
        step /= 1 + symmetric
        effect += step
        residual = residual - (step[rows].sum(axis=1) if symmetric else step[at])
    return effects, residual


def _implied_tables(
    tables: Mapping[str, Frame], relations: Mapping[str, Relation], labels: Mapping[str, Label]
) -> dict[str, pd.DataFrame]:
    """A table of the ids in the relations, for each type that has none."""
    found: dict[str, list[pd.Series]] = {}
    for name, relation in relations.items():
        for end, (header, entity) in enumerate(relation.between.items()):
            if entity not in tables and relation._ids:
                found.setdefault(entity, []).append(Column(relation._ids[end].to_series()).cells)
            elif entity not in tables:
                column = Table(relation.table, relation.between, f"the relation {name!r}")[header]
                found.setdefault(entity, []).append(Column(column.given.drop_duplicates()).cells)
    used = {label.entity for label in labels.values()}
    used |= {entity for relation in relations.values() for entity in relation.between.values()}
    for entity in found:
        if hint := suggestion(entity, tables.keys() - used):
            raise ValueError(f"There is no table for the entity type {entity!r}.{hint}")
    return {entity: table_of_ids(entity, columns) for entity, columns in found.items()}


def _bytes(*arrays: np.ndarray) -> bytes:
    return b"".join(np.asarray(array, float).tobytes() for array in arrays)


def _check_names(
    tables: Mapping[str, Any], relations: Mapping[str, Any], labels: Mapping[str, Any]
) -> None:
    groups = {"entities": (tables, object), "relations": (relations, Relation)}
    taken: dict[str, str] = {}
    for argument, (group, expected) in (groups | {"labels": (labels, Label)}).items():
        if not isinstance(group, Mapping):
            raise TypeError(f"`{argument}` must be a dict by name, not {type(group).__name__}.")
        for name, member in group.items():
            if not isinstance(name, str):
                raise TypeError(f"The names in `{argument}` must be text, not {name!r}.")
            if not isinstance(member, expected):
                raise TypeError(f"Wrap {argument}[{name!r}] in mx.{expected.__name__}(...).")
            if name in taken:
                raise ValueError(f"The name {name!r} is in both `{taken[name]}` and `{argument}`.")
            taken[name] = argument
    for name, relation in relations.items():
        if not isinstance(relation.between, Mapping) or len(relation.between) != 2:
            raise ValueError(
                f"In the relation {name!r}, `between` must map two id columns to their entity "
                'types, as in {"user_id": "user", "movie_id": "movie"}.'
            )
