"""What a fitted or sampled MLxGP can tell: predictions, beliefs, and a reading of the data."""

import re
from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from mlxgp_pymc import display
from mlxgp_pymc.data.table import Frame, Table
from mlxgp_pymc.mlxgp.posterior import GateName, MixturePosterior, log_density, summarise
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.reports import explanation, plots, rules, segmentation
from mlxgp_pymc.results.base import Model, Result
from mlxgp_pymc.wording import IN_SECONDS

if TYPE_CHECKING:
    from matplotlib.axes import Axes


LEARNED_WEIGHT = re.compile(r"^-?\d[-+.\de]*(?=\?)", re.MULTILINE)


class MLxGPResult[M: Model](MixturePosterior, Result[M]):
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

    def __init__(self, model: M, problem: Problem) -> None:
        self.model, self.problem = model, problem

    @abstractmethod
    def notes(self) -> list[str]:
        """Plain statements about how the computation went."""

    @property
    def solver(self) -> str:
        """How the experts' Gaussian algebra is done."""
        return ", ".join(dict.fromkeys(p.output.solver_class.name for p in self.problem.processes))

    @property
    def assignments(self) -> xr.DataArray:
        """The probability of each expert at each row: `DataArray(row, expert)`."""
        probabilities = self.site_probabilities[self.problem.observations.site]
        coords = self._coords(self.problem.table)
        return xr.DataArray(probabilities, coords, ("row", "expert"), "assignments")

    @property
    def hyperparameters(self) -> pd.DataFrame:
        """Each expert's hyperparameters (posterior medians, if sampled) and expected rows."""
        problem, table = self.problem, {}
        seen = problem.observations[problem.observations.observed]
        rows = self.site_probabilities[seen.site].sum(axis=0)
        for process, count, point in zip(problem.processes, rows, self.central, strict=True):
            table[process.name] = {"rows": count} | process.labelled(point)
        return pd.DataFrame.from_dict(table, orient="index").rename_axis("expert")

    def predict(
        self, new: Frame | None = None, *, level: float = 0.95, gate: GateName | None = None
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
        table = self.problem.new_table(new)
        variables = {
            name: (("row", "expert")[: values.ndim], values)
            for name, values in summarise(self, table, level, gate)._asdict().items()
        }
        return xr.Dataset(variables, self._coords(table), {"level": level})

    def log_density(self, new: Frame, *, gate: GateName | None = None) -> xr.DataArray:
        """The log predictive density of each row's `y`: `DataArray(row)`."""
        table = self.problem.new_table(new)
        coords = {"row": self._coords(table)["row"]}
        return xr.DataArray(log_density(self, table, gate), coords, "row", "log_density")

    def query(self, predicate: str) -> pd.DataFrame:
        """Every atom of `predicate`: a column for each argument, and `probability`."""
        return self.beliefs.query(predicate)

    def probability(self, formula: str, given: str | None = None, group: object = None) -> float:
        """The probability of a ground formula, supposing the formula `given`, in one `group`."""
        return self.beliefs.probability(formula, given=given, group=group)

    def change_points(self, level: float = 0.95) -> pd.DataFrame:
        """Each boundary between experts, with an interval."""
        return segmentation.change_points(self, level)

    def explain(self) -> str:
        """The result in a few plain sentences, with their uncertainty."""
        return explanation.explain(self)

    def rule_report(self) -> pd.DataFrame:
        """For each rule: how often and where it is broken, and whether the data support it."""
        return rules.rule_report(self)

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
        beliefs = self.problem.rules_alone() if rules_alone else self.beliefs
        return plots.plot_beliefs(self.problem, beliefs, predicate, ax, group)

    def _coords(self, rows: Table) -> dict[str, Any]:
        labels = rows.frame.index.to_flat_index().rename("row")
        return {"row": labels, "expert": self.problem.names}

    def _view(self) -> tuple[str, display.Sections]:
        table = self.hyperparameters
        idle = [
            f"{name} has no rows, so it keeps its prior."
            for name in table.index[table["rows"] < 0.5]
        ]
        in_force = str(self.problem.gate.knowledge_base)
        return f"{self.model.title}, by {self.algorithm}", {
            "Status": "\n".join(self.notes() + idle),
            "Model": self.problem.description,
            "Experts" + IN_SECONDS * self.problem.lengthscale_in_seconds: table,
            "Rules": LEARNED_WEIGHT.sub(lambda found: f"{float(found[0]):.4g}", in_force),
        }
