"""Cross-validate one target of an MRGP. The terms are rebuilt without the hidden values."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.mrgp.observations.targets import TrainingSet
from mlxgp_pymc.mrgp.results.base import MRGPResult
from mlxgp_pymc.mrgp.terms.paths import cells_at
from mlxgp_pymc.results.validation.task import INTERVAL, HeldOut, Task

RIVALS_IN_ALL, FEWEST_RIVALS = 500_000, 100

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
        if observed.kind == "binary" and observed.is_relation:
            columns |= _rank_measures(result, target, hidden, by_class[:, 1])
    columns["log_density"] = result.log_density(target.name, rows).to_numpy()
    return HeldOut(columns, result.converged, result.seconds)


def _rank_measures(
    result: MRGPResult, target: TrainingSet, hidden: Bools, probability: Floats
) -> dict[str, Floats]:
    """For each hidden link, the means over its two ends of 1 / rank and of rank <= 10.

    A link is ranked among the false pairs that share that end, which is the filtered rank of
    Bordes et al. (2013). Ties count by half. Other rows get NaN.
    """
    links = np.flatnonzero(target.y[hidden] == 1)
    rows, ranks = target.rows[hidden][links], np.ones((2, len(links)))
    for end in (0, 1) if len(links) else ():
        owners, scores, weight = _rivals(result, target, rows[:, end], end, hidden, probability)
        by_owner = pd.Series(scores).groupby(owners).indices
        for at, (owner, score) in enumerate(zip(rows[:, end], probability[links], strict=True)):
            rivals = scores[by_owner.get(owner, [])]
            ranks[end, at] += weight * ((rivals > score).sum() + (rivals == score).sum() / 2)
    measures = np.full((2, len(probability)), np.nan)
    measures[:, links] = (1 / ranks).mean(axis=0), (ranks <= 10).mean(axis=0)
    return {"reciprocal_rank": measures[0], "hit_at_10": measures[1]}


def _rivals(
    result: MRGPResult,
    target: TrainingSet,
    owners: Ints,
    end: int,
    hidden: Bools,
    probability: Floats,
) -> tuple[Ints, Floats, float]:
    """The owners and scores of false pairs, and how many each stands for.

    They are the hidden false rows, unless unlisted pairs are false. Then they are all the false
    pairs of `owners`, or those with a sample of partners if that would be too many.
    """
    observed, data = target.observed, result.problem.data
    if not observed.closed:
        rows, scores = (side[target.y[hidden] == 0] for side in (target.rows[hidden], probability))
        if observed.symmetric:
            return rows.T.ravel(), np.tile(scores, 2), 1.0
        return rows[:, end], scores, 1.0
    owners, size = np.unique(owners), target.sizes[1 - end]
    count = min(size, max(FEWEST_RIVALS, RIVALS_IN_ALL // len(owners)))
    partners = np.random.default_rng(0).permutation(size)[:count]
    pairs = np.column_stack([owners.repeat(count), np.tile(partners, len(owners))])
    is_false = cells_at(data.matrix(observed, end, observed.values != 0), pairs) == 0
    pairs = pairs[is_false & ((pairs[:, 0] != pairs[:, 1]) | (not observed.within_type))]
    asked = data.ids(observed, pairs[:, ::-1] if end else pairs)
    return pairs[:, 0], result.predict(target.name, asked)["probability"].to_numpy(), size / count
