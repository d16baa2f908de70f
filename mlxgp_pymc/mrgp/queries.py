"""Read which pairs or entities a user asks about, new entities included."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.data.tables import column, require_same_kinds, tidy, trimmed
from mlxgp_pymc.mrgp.domain import Domain
from mlxgp_pymc.mrgp.entities import Entities, locate
from mlxgp_pymc.mrgp.structure import Part
from mlxgp_pymc.wording import suggestion

type NewEntities = Mapping[str, pd.DataFrame] | None


class Query(NamedTuple):
    """`rows`, (m, ends), of `part`, with the dimension and coordinates that label the answer."""

    part: Part
    rows: Ints
    dim: str
    coords: dict[Any, Any]

    def labelled(self, answers: Mapping[str, Floats]) -> xr.Dataset:
        """Arrays of shape (m,) or (m, classes) as a Dataset."""
        facts = self.part.target.facts
        dims = self.dim, facts.name
        dataset = xr.Dataset(
            {name: (dims[: a.ndim], a) for name, a in answers.items()}, self.coords
        )
        has_classes = facts.name in dataset.dims and not facts.is_relation
        return dataset.assign_coords(
            {facts.name: pd.Index(facts.classes).to_numpy()} if has_classes else {}
        )


def read_query(domain: Domain, part: Part, asked: Any, new: NewEntities = None) -> Query:
    """`asked` is a frame with the id columns, or for a label also ids, or None for everyone."""
    facts, added = part.target.facts, _read_new(domain, new or {})
    known = {name: entities.ids for name, entities in domain.entities.items()}
    known |= {name: known[name].append(entities.ids) for name, entities in added.items()}
    if added:
        part = part.extended({name: entities.features for name, entities in added.items()})
    if facts.is_relation:
        if asked is None:
            raise TypeError(
                f"Say which pairs of {facts.name!r} to predict, as a DataFrame with the columns "
                f"{list(facts.columns)}. For the best pairs of each entity, use top()."
            )
        asked = trimmed(asked, facts.columns, "the pairs")
        ends = zip(facts.entities, facts.columns, strict=True)
        rows = [
            locate(known[e], e, column(asked, name, "the pairs"), "the pairs") for e, name in ends
        ]
        return Query(
            part, np.column_stack(rows), "row", {"row": asked.index.to_flat_index().rename("row")}
        )
    (entity,) = facts.entities
    if asked is None:
        asked = added[entity].ids if entity in added else known[entity]
    elif isinstance(asked, pd.DataFrame):
        asked = asked[entity] if entity in asked.columns else asked.index
    at = locate(known[entity], entity, pd.Series(asked).rename(None), "the ids to predict")
    return Query(part, at[:, None], entity, {entity: known[entity][at].to_numpy()})


def read_values(part: Part, table: pd.DataFrame) -> Floats:
    """The observed values in `table`: in the column that the model was given, or in `value`."""
    facts = part.target.facts
    table = trimmed(table, [facts.value_column], "the observations") if facts.is_relation else table
    has_own = not isinstance(table, pd.DataFrame) or facts.value_column in table.columns
    name = facts.value_column if has_own or "value" not in table.columns else "value"
    return facts.coded(column(table, name, "the observations"))


def _read_new(domain: Domain, new: Mapping[str, pd.DataFrame]) -> dict[str, Entities]:
    added = {}
    for name, table in new.items():
        if name not in domain.entities:
            raise ValueError(
                f"There is no entity type {name!r}.{suggestion(name, domain.entities)}"
            )
        old = domain.entities[name]
        added[name] = Entities(name, table, encoder=old.features.encoder)
        _require_same_kinds(added[name].table, old)
        if len(repeats := added[name].ids.intersection(old.ids)):
            raise ValueError(f"The new {name} {repeats.tolist()[0]!r} is already in the model.")
    return added


def _require_same_kinds(table: pd.DataFrame, old: Entities) -> None:
    """Dates and numbers are both encoded as floats, so a mix-up would go unnoticed."""
    for name, levels in old.features.encoder.levels.items():
        if levels is None and table[name].dtype != old.table[name].dtype:
            new, known = (tidy(each[name]).dropna().to_frame() for each in (table, old.table))
            require_same_kinds(new, known, [name])
