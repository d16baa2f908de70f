"""Read which pairs or entities a user asks about, new entities included."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.data.table import Frame, Table, is_frame, to_pandas, to_series
from mlxgp_pymc.mrgp.observations.dataset import RelationalData
from mlxgp_pymc.mrgp.observations.entities import locate, whole_table
from mlxgp_pymc.mrgp.observations.values import read_covariates
from mlxgp_pymc.mrgp.terms.structure import Predictor

type NewEntities = Mapping[str, Frame] | None


class RowQuery(NamedTuple):
    """`rows`, (m, ends), of `predictor`, with the dimension and labels of the answer."""

    predictor: Predictor
    rows: Ints
    dim: str
    coords: dict[Any, Any]
    covariates: pd.DataFrame | None = None

    def labelled(self, answers: Mapping[str, Floats]) -> xr.Dataset:
        """Arrays of shape (m,) or (m, classes) as a Dataset."""
        observed = self.predictor.target.observed
        dims = self.dim, observed.name
        arrays = {name: (dims[: array.ndim], array) for name, array in answers.items()}
        dataset = xr.Dataset(arrays, self.coords)
        if observed.name not in dataset.dims or observed.is_relation:
            return dataset
        return dataset.assign_coords({observed.name: pd.Index(observed.classes).to_numpy()})


def with_new(
    data: RelationalData, predictor: Predictor, new: NewEntities
) -> tuple[Predictor, dict[str, pd.Index]]:
    """`predictor` with the `new` entities, and all ids by type."""
    added, ids = data.read_new(new or {}), {name: e.ids for name, e in data.entities.items()}
    ids |= {name: ids[name].append(entities.ids) for name, entities in added.items()}
    return predictor.extended(added) if added else predictor, ids


def read_query(
    data: RelationalData, predictor: Predictor, asked: Any, new: NewEntities = None
) -> RowQuery:
    """`asked` is a frame with the id columns, or for a label also ids, or None for everyone."""
    observed, (predictor, known) = predictor.target.observed, with_new(data, predictor, new)
    if observed.is_relation:
        if asked is None:
            raise TypeError(
                f"Say which pairs of {observed.name!r} to predict, as a DataFrame with the columns "
                f"{list(observed.columns)}. For the best pairs of each entity, use top()."
            )
        names = [] if observed.covariates is None else list(observed.covariates)
        table = Table(asked, [*observed.columns, *names], "the pairs")
        ends = zip(observed.entities, observed.columns, strict=True)
        rows = [locate(known[e], e, table[name].given, "the pairs") for e, name in ends]
        labels = table.frame.index.to_flat_index().rename("row")
        covariates = read_covariates(table, names)
        return RowQuery(predictor, np.column_stack(rows), "row", {"row": labels}, covariates)
    (entity,) = observed.entities
    if asked is None:
        asked = known[entity][-predictor.added[0] :]
    elif is_frame(asked):
        table = whole_table(to_pandas(asked), "the ids to predict")
        has_index = isinstance(asked, pd.DataFrame) and entity not in table
        asked = asked.index if has_index else table[entity].given
    at = locate(known[entity], entity, to_series(asked).rename(None), "the ids to predict")
    return RowQuery(predictor, at[:, None], entity, {entity: known[entity][at].to_numpy()})


def read_values(predictor: Predictor, rows: Frame) -> Floats:
    """The observed values in `rows`: in the column that the model was given, or in `value`."""
    observed, title = predictor.target.observed, "the observations"
    name = observed.value_column
    if observed.is_relation:
        table = Table(rows, [name], title)
    else:
        table = whole_table(to_pandas(rows, title), title)
    return observed.coded(table["value" if name not in table and "value" in table else name])
