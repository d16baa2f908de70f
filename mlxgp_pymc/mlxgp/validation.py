"""Cross-validate the `y` of an MLxGP. A hidden row keeps its place in the rules, and evidence."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Bools, Ints
from mlxgp_pymc.mlxgp.predictive import summarise_and_score
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.result import MLxGPResult
from mlxgp_pymc.results.base import Model
from mlxgp_pymc.results.validation.task import INTERVAL, HeldOut, Task

type FitWithout[M: Model] = Callable[[Bools, dict[str, Any]], MLxGPResult[M]]


def task[M: Model](
    problem: Problem, target: str | None, truth: str | None, fit_without: FitWithout[M]
) -> Task:
    """`truth` is the column that names each row's true expert, if there is one.

    Whole rows are hidden, unless `target` names one output, which the others then help to predict.
    """
    outputs = problem.roles.outputs if target is None else [target]
    suffixes = {name: f"[{name}]" * (len(outputs) > 1) for name in outputs}
    values = {f"observed{suffix}": problem.outputs[name].y for name, suffix in suffixes.items()}
    rows, frame = problem.observations, problem.table.frame
    known, true_expert = pd.DataFrame(values, frame.index), None
    scored = known.notna().any(axis=1).to_numpy()
    if truth is not None:
        column = problem.table[truth]
        true_expert = pd.Index(problem.names).get_indexer(pd.Index(column.cells))
        unknown = (true_expert < 0) & scored
        column.reject(unknown, f"is not one of the experts {problem.names}")
        known["truth"] = column.cells.to_numpy()
    groups = None if problem.roles.group is None else rows.group
    hold_out = partial(_hold_out, problem, suffixes, fit_without, true_expert)
    return Task(frame, known, scored, np.zeros(len(frame), int), rows.site, groups, hold_out)


def _hold_out[M: Model](
    problem: Problem,
    suffixes: dict[str, str],
    fit_without: FitWithout[M],
    true_expert: Ints | None,
    hidden: Bools,
    level: float,
    options: dict[str, Any],
) -> HeldOut:
    outputs = problem.roles.outputs
    cells = np.outer(hidden, [name in suffixes for name in outputs])
    result, rows = fit_without(cells, options), problem.table.take(hidden)
    scored = np.where(cells[hidden].T, problem.new_measurements(rows), np.nan)
    predicted, logs = summarise_and_score(result, rows, scored, level)
    columns = {
        part + suffix: getattr(predicted, part)[:, outputs.index(name)]
        for name, suffix in suffixes.items()
        for part in INTERVAL
    }
    columns["log_density"] = logs
    if true_expert is not None:
        columns["expert"] = np.array(problem.names)[predicted.weight.argmax(axis=1)]
        columns["truth_probability"] = predicted.weight[np.arange(len(rows)), true_expert[hidden]]
    return HeldOut(columns, result.converged, result.seconds)
