"""What a fitted or sampled MLxGP can tell: predictions, beliefs, and a reading of the data."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from mlxgp_pymc import display
from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.data import tables
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.gp.mixture import Mixture
from mlxgp_pymc.logic import Beliefs
from mlxgp_pymc.mlxgp import reports
from mlxgp_pymc.mlxgp.observations import Observations
from mlxgp_pymc.mlxgp.paper.gating import gating_weights
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.reports import plots
from mlxgp_pymc.results.base import Model, Result
from mlxgp_pymc.wording import IN_SECONDS

if TYPE_CHECKING:
    from matplotlib.axes import Axes


type GateName = Literal["joint", "paper"]

COMPONENTS_AT_ONCE = 5_000_000
LEARNED_WEIGHT = re.compile(r"^-?\d[-+.\de]*(?=\?)", re.MULTILINE)


class Draw(NamedTuple):
    """One state of the experts: each one's free vector, and its weight at each site."""

    free: tuple[Floats, ...]
    site_weights: Floats


class MLxGPResult[M: Model](Result[M]):
    """The answer of `fit` or `sample`. Numbers are in the data's own units and row order.

    Attributes
    ----------
    model
    algorithm
        The method that ran.
    converged
    seconds
        How long it took.
    idata
        An `xarray.DataTree` for ArviZ.
    """

    default_gate: GateName = "joint"

    def __init__(self, model: M, problem: Problem) -> None:
        self.model, self.problem = model, problem

    @cached_property
    def problem(self) -> Problem:
        return self.model.problem

    @property
    @abstractmethod
    def beliefs(self) -> Beliefs:
        """The posterior over all atoms."""

    @property
    @abstractmethod
    def site_probabilities(self) -> Floats:
        """The probability of each expert at each site: (sites, experts)."""

    @property
    @abstractmethod
    def draws(self) -> Sequence[Draw]:
        """The equally likely states that predictions average over."""

    @abstractmethod
    def worlds(self) -> Ints:
        """Posterior draws of every variable of the ground network: (draws, variables)."""

    @abstractmethod
    def joint_weights(self, new: pd.DataFrame) -> Floats:
        """The probability of each of `draws` and expert at new rows: (rows, draws, experts)."""

    @abstractmethod
    def notes(self) -> list[str]:
        """Plain statements about how the computation went."""

    @property
    def solver(self) -> str:
        """How the experts' Gaussian algebra is done."""
        return ", ".join(dict.fromkeys(p.solver_class.name for p in self.model.processes))

    @property
    def assignments(self) -> xr.DataArray:
        """The probability of each expert at each row: `DataArray(row, expert)`."""
        probabilities = self.site_probabilities[self.model.observations.site]
        coords = self._coords(self.model.data)
        return xr.DataArray(probabilities, coords, ("row", "expert"), "assignments")

    @property
    def hyperparameters(self) -> pd.DataFrame:
        """Each expert's hyperparameters (posterior medians, if sampled) and expected rows."""
        model, table = self.model, {}
        rows = self.assignments.to_numpy()[model.observations.observed].sum(axis=0)
        for k, process in enumerate(model.processes):
            free = np.median([draw.free[k] for draw in self.draws], axis=0)
            table[process.name] = {"rows": rows[k]} | process.labelled(free)
        return pd.DataFrame.from_dict(table, orient="index").rename_axis("expert")

    def predict(
        self, new: pd.DataFrame | None = None, *, level: float = 0.95, gate: GateName | None = None
    ) -> xr.Dataset:
        """The distribution of a new measurement at each row.

        Parameters
        ----------
        new
            The `x` columns, the `site` and `group` columns if any, and any evidence columns.
            By default, the model's own rows.
        level
            The probability between `lower` and `upper`.
        gate
            "joint" weighs the experts by the joint model; "paper" by the paper's gating GPs.

        Returns
        -------
        xarray.Dataset
            `mean`, `sd`, `lower` and `upper` by row, noise included, and `weight(row, expert)`.
        """
        if not 0 < level < 1:
            raise ValueError(f"level is a probability between 0 and 1, not {level!r}.")
        new = self.model.trimmed(new)
        tail, n_experts = (1 - level) / 2, len(self.model.processes)
        parts = [
            (
                mixture.mean(),
                mixture.sd(),
                mixture.quantile(tail),
                mixture.quantile(1 - tail),
                mixture.weights.reshape(-1, len(self.draws), n_experts).sum(axis=1),
            )
            for _, mixture in self._mixtures(new, gate)
        ]
        *columns, weight = map(np.concatenate, zip(*parts, strict=True))
        names = ("mean", "sd", "lower", "upper")
        variables: dict[str, Any] = {n: ("row", c) for n, c in zip(names, columns, strict=True)}
        variables["weight"] = ("row", "expert"), weight
        return xr.Dataset(variables, self._coords(new), {"level": level})

    def log_density(self, new: pd.DataFrame, *, gate: GateName | None = None) -> xr.DataArray:
        """The log predictive density of each row's `y`: `DataArray(row)`."""
        new = self.model.trimmed(new)
        y = tables.numbers(tables.column(new, self.model.y, "the new rows"))
        parts = [mixture.log_density(y[rows]) for rows, mixture in self._mixtures(new, gate)]
        coords = {"row": self._coords(new)["row"]}
        return xr.DataArray(np.concatenate(parts), coords, "row", "log_density")

    def query(self, predicate: str) -> pd.DataFrame:
        """Every atom of `predicate`: a column for each argument, and `probability`."""
        return self.beliefs.query(predicate)

    def probability(self, formula: str, given: str | None = None, group: object = None) -> float:
        """The probability of a ground formula, supposing the formula `given`, in one `group`."""
        return self.beliefs.probability(formula, given=given, group=group)

    def change_points(self, level: float = 0.95) -> pd.DataFrame:
        """Each boundary between experts, with an interval."""
        return reports.change_points(self, level)

    def explain(self) -> str:
        """The result in a few plain sentences, with their uncertainty."""
        return reports.explain(self)

    def rule_report(self) -> pd.DataFrame:
        """For each rule: how often and where it is broken, and whether the data support it."""
        return reports.rule_report(self)

    def plot(self, ax: "Axes | None" = None, *, group: object = None) -> "Axes":
        """The data coloured by expert: with the prediction and its band, or as a map."""
        return plots.plot_fit(self, ax, group)

    def plot_gate(
        self, ax: "Axes | None" = None, *, group: object = None, gate: GateName | None = None
    ) -> "Axes":
        """Each expert's weight along the input."""
        return plots.plot_gate(self, ax, group, gate)

    def plot_beliefs(
        self,
        predicate: str = "expert",
        ax: "Axes | None" = None,
        *,
        group: object = None,
        rules_alone: bool = False,
    ) -> "Axes":
        """The probability of a predicate's atoms along the sites, or what the rules alone give."""
        beliefs = self.model.rules_alone() if rules_alone else self.beliefs
        return reports.plot_beliefs(self, beliefs, predicate, ax, group)

    def _mixtures(
        self, new: pd.DataFrame, gate: GateName | None
    ) -> Iterator[tuple[slice, Mixture]]:
        """The predictive mixtures, as many rows at a time as memory comfortably holds."""
        gate = gate or self.default_gate
        if gate not in ("joint", "paper"):
            raise ValueError(f"gate must be 'joint' or 'paper', not {gate!r}.")
        everything = self.problem.new_observations(Table(new, title="the new rows"))
        n_components = len(self.draws) * len(self.model.processes)
        if not len(new):
            yield slice(0), Mixture(*np.empty((3, 0, n_components)))
        size = max(COMPONENTS_AT_ONCE // n_components, 1)
        for first in range(0, len(new), size):
            part = slice(first, first + size)
            rows = everything[part]
            if gate == "joint":
                weights = self.joint_weights(new.iloc[part])
            else:
                shares = gating_weights(self.problem, self.site_probabilities, rows) / len(
                    self.draws
                )
                weights = np.repeat(shares[:, None], len(self.draws), axis=1)
            means, variances = self._moments(rows)
            yield part, Mixture(weights.reshape(-1, n_components), means, np.sqrt(variances))

    def _moments(self, rows: Observations) -> Floats:
        """Each component's mean and variance: (2, rows, draws x experts)."""
        moments = [
            process.predict(draw.free[k], draw.site_weights[:, k], rows)
            for draw in self.draws
            for k, process in enumerate(self.model.processes)
        ]
        return np.moveaxis(np.array(moments), 0, -1)

    def _coords(self, rows: pd.DataFrame) -> dict[str, Any]:
        labels = rows.index.to_flat_index().rename("row")
        return {"row": labels, "expert": list(self.model.experts)}

    def _view(self) -> tuple[str, display.Sections]:
        table = self.hyperparameters
        idle = [
            f"{name} has no rows, so it keeps its prior."
            for name in table.index[table["rows"] < 0.5]
        ]
        return f"{self.model.title}, by {self.algorithm}", {
            "Status": "\n".join(self.notes() + idle),
            "Experts" + IN_SECONDS * self.model.lengthscale_in_seconds: table,
            "Rules": LEARNED_WEIGHT.sub(lambda found: f"{float(found[0]):.4g}", self.model.rules),
        }
