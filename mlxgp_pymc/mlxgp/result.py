"""What a fitted or sampled MLxGP can tell: predictions, beliefs, and a reading of the data."""

import re
from abc import abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, cast

import pandas as pd
import xarray as xr

from mlxgp_pymc import display
from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.data.table import Frame, Table
from mlxgp_pymc.logic.language.databases import EvidenceLike
from mlxgp_pymc.mlxgp.em.held import Held, filtered
from mlxgp_pymc.mlxgp.posterior import GateName, MixturePosterior
from mlxgp_pymc.mlxgp.predictive import log_density, summarise
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.reports import explanation, plots, rules, segmentation
from mlxgp_pymc.resources import one_blas_thread
from mlxgp_pymc.results.base import Model, Result
from mlxgp_pymc.wording import IN_SECONDS

if TYPE_CHECKING:
    from matplotlib.axes import Axes


LEARNED_WEIGHT = re.compile(r"^-?\d[-+.\de]*(?=\?)", re.MULTILINE)


class MakesResults(Protocol):
    def _result_at(self, problem: Problem, held: Held) -> "MLxGPResult[Any]": ...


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
        names = (output.solver_class.name for output in self.problem.all_outputs)
        return ", ".join(dict.fromkeys(names))

    @property
    def assignments(self) -> xr.DataArray:
        """The probability of each expert at each row: `DataArray(row, expert)`."""
        return self._per_row(self.site_probabilities, "assignments")

    @property
    def filtered(self) -> xr.DataArray:
        """As `assignments`, from only the measurements up to each row's site.

        Hyperparameters and rule weights are held, and all the rules and evidence count.
        """
        return self._per_row(self._filtered, "filtered")

    def apply(self, data: Frame, evidence: EvidenceLike = None) -> "MLxGPResult[M]":
        """A result for other measurements, with nothing relearned.

        Hyperparameters and rule weights are held, at their draws if they were sampled. The rows
        are a recording of their own: each expert's function there is inferred from them alone.

        Parameters
        ----------
        data
            The columns that the model reads, `y` among them.
        evidence
            Facts about these rows. The model's own facts that name no site carry over.
        """
        problem = self.problem.applied(data, evidence)
        return cast(MakesResults, self.model)._result_at(problem, self.held)

    @property
    def hyperparameters(self) -> pd.DataFrame:
        """Each expert's hyperparameters (posterior medians, if sampled) and expected rows."""
        problem, table = self.problem, {}
        rows = self.site_probabilities[problem.observations.site[problem.measured]].sum(axis=0)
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
            The `x` columns, and any `site`, `group`, `linear` and evidence columns.
            By default, the model's own rows. A `y` here is not read: `apply` does that.
        level
            The probability between `lower` and `upper`.
        gate
            "joint" weighs the experts by the joint model; "paper" by the paper's gating GPs.

        Returns
        -------
        xarray.Dataset
            `mean`, `sd`, `lower` and `upper` by row, noise included, and `weight(row, expert)`.
            `expert_mean(row, expert)` and `expert_sd` suppose that the row is that expert's.
            If `y` is a list, all but `weight` have the dimension `output` too.
        """
        table, roles = self.problem.new_table(new), self.problem.roles
        variables = {
            name: ((*("row", "expert")[: values.ndim - 1], "output"), values)
            for name, values in summarise(self, table, level, gate)._asdict().items()
        }
        variables["weight"] = ("row", "expert"), variables["weight"][1]
        coords = self._coords(table) | {"output": roles.outputs}
        found = xr.Dataset(variables, coords, {"level": level})
        if new is not None and any(name in table for name in roles.outputs):
            found.attrs["note"] = "The new rows' measurements were not read; apply() does that."
        return found if roles.has_output_axis else found.squeeze("output", drop=True)

    def log_density(self, new: Frame, *, gate: GateName | None = None) -> xr.DataArray:
        """The log predictive density of each row's `y`, outputs together: `DataArray(row)`."""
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

    def plot(self, ax: Any = None, *, group: object = None, output: str | None = None) -> Any:
        """The data coloured by expert: with each one's curve and the prediction, or as a map.

        Several outputs get a panel each, unless `output` names one, and then `ax` and the answer
        are arrays of axes.
        """
        return plots.plot_fit(self, ax, group, output)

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
        beliefs = self.problem.gate.rules_alone if rules_alone else self.beliefs
        return plots.plot_beliefs(self.problem, beliefs, predicate, ax, group)

    def to_state(self) -> dict[str, Any]:
        has_gating = self.default_gate == "paper" or "gating" in vars(self)
        gating = [each._asdict() for each in self.gating] if has_gating else None
        return {"model": self.problem.to_state(), "gating": gating}

    @cached_property
    def _filtered(self) -> Floats:
        if not self.problem.gate.sites.ordered:
            raise ValueError("filtered needs sites in an order: one input column, or `site=`.")
        with one_blas_thread():
            return filtered(self.problem, self.held)

    def _per_row(self, by_site: Floats, name: str) -> xr.DataArray:
        coords, site = self._coords(self.problem.table), self.problem.observations.site
        return xr.DataArray(by_site[site], coords, ("row", "expert"), name)

    def _coords(self, rows: Table) -> dict[str, Any]:
        labels = rows.frame.index.to_flat_index().rename("row")
        return {"row": labels, "expert": self.problem.names}

    def _by_output(self, table: pd.DataFrame) -> pd.DataFrame:
        """`hyperparameters` with a row for each expert and output, if there are several."""
        if not self.problem.roles.has_output_axis:
            return table
        parts = {
            (process.name, name): {"rows": table["rows"][process.name]} | output.labelled(values)
            for process, point in zip(self.problem.processes, self.central, strict=True)
            for name, (output, values) in zip(
                self.problem.outputs, process.each(point), strict=True
            )
        }
        return pd.DataFrame.from_dict(parts, orient="index").rename_axis(["expert", "output"])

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
            "Experts" + IN_SECONDS * self.problem.lengthscale_in_seconds: self._by_output(table),
            "Rules": LEARNED_WEIGHT.sub(lambda found: f"{float(found[0]):.4g}", in_force),
        }
