"""Cross-validate one target of an MRGP. The kernels are rebuilt without the hidden values."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Bools
from mlxgp_pymc.mrgp.observations.targets import TrainingSet
from mlxgp_pymc.mrgp.results.base import MRGPResult
from mlxgp_pymc.results.validation.task import INTERVAL, HeldOut, Task

type FitWithout = Callable[[Bools, dict[str, Any]], MRGPResult]


def task(table: pd.DataFrame, target: TrainingSet, fit_without: FitWithout) -> Task:
    """`table` holds the observations of `target`: its id columns and `value`."""
    n_rows, known = len(table), table.rename(columns={"value": "observed"})
    strata = np.zeros(n_rows, int) if target.is_real else target.y.astype(int)
    if target.observed.kind == "binary":
        known["is_true"] = strata == 1
    hold_out = partial(_hold_out, fit_without, table, target)
    return Task(table, known, np.ones(n_rows, bool), strata, np.arange(n_rows), None, hold_out)


def _hold_out(
    fit_without: FitWithout,
    table: pd.DataFrame,
    target: TrainingSet,
    hidden: Bools,
    level: float,
    options: dict[str, Any],
) -> HeldOut:
    result, rows, observed = fit_without(hidden, options), table[hidden], target.observed
    predicted = result.predict(target.name, rows, level=level)
    if observed.kind == "real":
        columns = {name: predicted[name].to_numpy() for name in INTERVAL}
    else:
        p = predicted["probability"].to_numpy()
        by_class = np.column_stack([1 - p, p]) if p.ndim == 1 else p
        columns = {"predicted": observed.decoded(by_class.argmax(axis=1).astype(float))}
        if observed.kind == "binary":
            columns["probability"] = by_class[:, 1]
    columns["log_density"] = result.log_density(target.name, rows).to_numpy()
    return HeldOut(columns, result.converged, result.seconds)
