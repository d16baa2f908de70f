"""The same questions, answered by a fit and by MCMC. Index 0 is the fit's answer and 1 MCMC's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from mlxgp_pymc import wording
from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.scores import rmse

# Overconfident: an error that MCMC finds this likely, and this many times likelier than the fit.
NOTABLE_RISK, RISK_RATIO = 0.05, 3.0
NARROW_SD = 0.8
LEVEL = 0.95
TAILS = (1 - LEVEL) / 2, (1 + LEVEL) / 2


@dataclass(frozen=True)
class PairedEstimate:
    """One number's point estimate, and its posterior draws."""

    point: float
    draws: Floats

    @property
    def quantile(self) -> float:
        return float(np.mean(self.draws <= self.point))


@dataclass(frozen=True)
class Probabilities:
    """Distributions over the states of many discrete items.

    Attributes
    ----------
    values : (2, total states)
        Item after item.
    starts : (items,)
        Where each item's states begin.
    label
        Names an item.
    """

    values: Floats
    starts: Ints
    label: Callable[[int], str]

    @classmethod
    def of_table(cls, values: Floats, label: Callable[[int], str]) -> "Probabilities":
        """From `values` of shape (2, items, states)."""
        return cls(values.reshape(2, -1), np.arange(values.shape[1]) * values.shape[2], label)

    @property
    def distance(self) -> Floats:
        """(items,): the total variation, which for two states is the difference in probability."""
        return np.add.reduceat(np.abs(self.values[0] - self.values[1]), self.starts) / 2

    @cached_property
    def confidence(self) -> Floats:
        """(2, items): the probability of the state that the fit favours."""
        item = np.searchsorted(self.starts, np.arange(self.values.shape[1]), side="right")
        return self.values[:, np.lexsort((-self.values[0], item))[self.starts]]

    @property
    def overconfident(self) -> Bools:
        claimed, found = 1 - self.confidence
        return (found > NOTABLE_RISK) & (found > RISK_RATIO * claimed)


@dataclass(frozen=True)
class Predictions:
    """The `means` and `sds`, each (2, items), of continuous quantities."""

    means: Floats
    sds: Floats
    label: Callable[[int], str]

    @property
    def distance(self) -> Floats:
        """(items,): the difference between the means, in MCMC's standard deviations."""
        return np.abs(self.means[0] - self.means[1]) / self.sds[1]

    @property
    def overconfident(self) -> Bools:
        return self.sds[0] < NARROW_SD * self.sds[1]


@dataclass(frozen=True)
class Answers:
    """Everything that is compared, by name. Each score is a pair, and `remarks` are sentences."""

    estimates: dict[str, PairedEstimate]
    probabilities: dict[str, Probabilities]
    predictions: dict[str, Predictions]
    scores: dict[str, tuple[float, float]]
    remarks: tuple[str, ...] = ()


def paired_scores(
    fast: Mapping[str, float], full: Mapping[str, float]
) -> dict[str, tuple[float, float]]:
    return {name: (fast[name], full[name]) for name in fast}


def scores_of_real(y: Floats, predicted: xr.Dataset) -> dict[str, float]:
    is_covered = (predicted["lower"] <= y) & (y <= predicted["upper"])
    return {"RMSE": rmse(y, predicted["mean"]), "95% interval coverage": float(is_covered.mean())}


def name_row(rows: pd.DataFrame, index: int) -> str:
    return ", ".join(f"{name} = {wording.label(rows[name].iloc[index])}" for name in rows)


def estimates(points: xr.Dataset, posterior: xr.Dataset) -> dict[str, PairedEstimate]:
    """Pair each entry of `points`, which hold one draw, with its draws in `posterior`."""
    paired, labels = {}, {dim: points[dim].to_numpy().tolist() for dim in points.dims}
    for name in map(str, points.data_vars):
        point = points.variables[name].isel(chain=0, draw=0)
        draws = posterior.variables[name].transpose("chain", "draw", ...).to_numpy()
        for index in np.ndindex(point.shape):
            entry = ", ".join(str(labels[d][i]) for d, i in zip(point.dims, index, strict=True))
            found = PairedEstimate(float(point[index]), draws[:, :, *index].ravel())
            paired[f"{name}[{entry}]" if entry else name] = found
    return paired
