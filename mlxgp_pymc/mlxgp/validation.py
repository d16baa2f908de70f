"""Cross-validate the `y` of an MLxGP. A hidden row keeps its place in the rules, and evidence."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Bools, Ints
from mlxgp_pymc.data import tables
from mlxgp_pymc.mlxgp.observations import Observations
from mlxgp_pymc.mlxgp.result import MLxGPResult
from mlxgp_pymc.results.validation.task import INTERVAL, HeldOut, Task

type FitWithout = Callable[[Bools, dict[str, Any]], MLxGPResult]


def task(
    table: pd.DataFrame,
    rows: Observations,
    groups: Ints | None,
    experts: list[str],
    truth: str | None,
    fit_without: FitWithout,
) -> Task:
    """`truth` is the column that names each row's true expert, if there is one."""
    known, true_expert = pd.DataFrame({"observed": rows.y}, table.index), None
    if truth is not None:
        names = tables.tidy(tables.column(table, truth))
        true_expert = pd.Index(experts).get_indexer(pd.Index(names))
        unknown = (true_expert < 0) & rows.observed
        tables.reject_rows(names, unknown, f"is not one of the experts {experts}")
        known["truth"] = names.to_numpy()
    hold_out = partial(_hold_out, fit_without, table, true_expert)
    return Task(table, known, rows.observed, np.zeros(len(table), int), rows.site, groups, hold_out)


def _hold_out(
    fit_without: FitWithout,
    table: pd.DataFrame,
    true_expert: Ints | None,
    hidden: Bools,
    level: float,
    options: dict[str, Any],
) -> HeldOut:
    result, rows = fit_without(hidden, options), table[hidden]
    predicted = result.predict(rows, level=level)
    columns = {name: predicted[name].to_numpy() for name in INTERVAL}
    columns["log_density"] = result.log_density(rows).to_numpy()
    if true_expert is not None:
        weights = predicted["weight"].to_numpy()
        columns["expert"] = predicted["expert"].to_numpy()[weights.argmax(axis=1)]
        columns["truth_probability"] = weights[np.arange(len(rows)), true_expert[hidden]]
    return HeldOut(columns, result.converged, result.seconds)
