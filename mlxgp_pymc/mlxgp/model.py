"""The MLxGP model: data, experts and rules."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.util import RandomState

from mlxgp_pymc import display
from mlxgp_pymc.arrays import Bools, Floats
from mlxgp_pymc.data.table import Frame, Table
from mlxgp_pymc.gp.hierarchy import require_mode
from mlxgp_pymc.logic import Beliefs, KnowledgeBase
from mlxgp_pymc.mlxgp import mcmc, validation
from mlxgp_pymc.mlxgp.em.held import Held
from mlxgp_pymc.mlxgp.estimate import decide_levels, estimate, estimate_at
from mlxgp_pymc.mlxgp.expert import Expert
from mlxgp_pymc.mlxgp.fitted import FittedMLxGP
from mlxgp_pymc.mlxgp.gate.gate import Gate
from mlxgp_pymc.mlxgp.observations import ColumnRoles
from mlxgp_pymc.mlxgp.paper.gating import GatingGP
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.reports.factor_graph import plot_network
from mlxgp_pymc.mlxgp.result import MLxGPResult
from mlxgp_pymc.progress import progress_bars
from mlxgp_pymc.results.base import Model
from mlxgp_pymc.results.validation.task import Task
from mlxgp_pymc.wording import IN_SECONDS

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class MLxGP(Model):
    """A mixture of Gaussian process experts, gated by a Markov logic network.

    After Schiegg, Neumann and Kersting (2012).

    The model holds a copy of its data. Fitting returns a result and leaves the model unchanged.

    Parameters
    ----------
    data
        A table of pandas, polars or Arrow, with one row for each measurement.
        A column that a rule names is evidence about its site.
    x
        The input column, or a list of them. Numbers, dates or durations.
    y
        The measured column, or a list of outputs that share the gate. Any cell may be missing:
        its row stays in the rules and gets a prediction.
    experts
        A count, names, or a mapping from names to `Expert`s that say what each means. Those that
        the data do not need get no rows.
    rules
        Rule text, the `Path` of a rule file, or a `KnowledgeBase`. `expert(e, t)` is built in.
        By default, neighbouring sites tend to share an expert.
    evidence
        Facts as `.db` text, a `Path`, or `{predicate: DataFrame}`.
    closed
        Predicates whose unlisted atoms are false rather than unknown.
    site
        The column whose values are the sites. By default, each distinct `x`, or each row when
        there are several inputs.
    group
        The column that marks separate series, which share hyperparameters and rule weights.
    levels
        Whether each regime keeps to its own level. False is the paper's model, which "auto" keeps
        wherever it fits the data.
    likelihood
        "robust" allows for outliers, rounding and repeated values. "normal" is the paper's noise.
        "poisson" is for counts, and "bernoulli" for Booleans. A dict gives one for each output.
    """

    def __init__(
        self,
        data: Frame,
        x: str | Sequence[str],
        y: str | Sequence[str],
        experts: int | Sequence[str] | Mapping[str, Expert],
        rules: str | Path | KnowledgeBase | None = None,
        *,
        evidence: str | Path | Mapping[str, Frame] | None = None,
        closed: Sequence[str] = (),
        site: str | None = None,
        group: str | None = None,
        levels: bool | Literal["auto"] = "auto",
        likelihood: str | Mapping[str, str] = "robust",
    ) -> None:
        inputs: Any = x if pd.api.types.is_list_like(x) else [x]
        outputs: Any = list(y) if pd.api.types.is_list_like(y) else y
        experts = _read_experts(experts)
        linear = dict.fromkeys(column for expert in experts.values() for column in expert.columns)
        roles = ColumnRoles(list(inputs), outputs, site, group, list(linear))
        table = Table(data, roles.names)
        gate = Gate.of(
            table,
            x=roles.x,
            y=roles.outputs,
            site=site,
            group=group,
            experts=list(experts),
            rules=rules,
            evidence=evidence,
            closed=closed,
            min_durations={name: expert.min_duration for name, expert in experts.items()},
        )
        self._adopt(Problem.of(table, roles, experts, gate, likelihood, levels))

    def _adopt(self, problem: Problem) -> None:
        roles = problem.roles
        self.problem, self.data = problem, problem.table.frame
        self.x, self.y, self.site, self.group = roles.x, roles.y, roles.site, roles.group
        self.experts = {process.name: process.expert for process in problem.processes}

    @classmethod
    def _of(cls, problem: Problem) -> "MLxGP":
        model = cls.__new__(cls)
        model._adopt(problem)
        return model

    @classmethod
    def _result_at(cls, problem: Problem, held: Held) -> "FittedMLxGP[MLxGP]":
        return FittedMLxGP(cls._of(problem), estimate_at(problem, held))

    def fit(
        self,
        method: Literal["em", "paper"] = "em",
        *,
        solver: Literal["auto", "exact", "dense", "state-space", "neighbours"] = "auto",
        max_iterations: int = 200,
        progressbar: bool = True,
    ) -> "FittedMLxGP[MLxGP]":
        """Fit by deterministic EM, from starts of its own choosing.

        Parameters
        ----------
        method
            "paper" runs sections 5.2 and 5.3 of the paper as printed.
        solver
            How the Gaussian algebra is done. By default it follows the kernel and the data's size.
        max_iterations
            Of the final run, after the starts have been compared.
        progressbar
            Whether to show one when the work is long.
        """
        for process in self.problem.processes:
            priors = process.parameters.priors
            require_mode({process.variable(name)[0]: priors[name] for name in priors})
        with progress_bars(progressbar):
            found = estimate(self.problem, method, solver, max_iterations)
        return FittedMLxGP(self._of(found.problem), found)

    def sample(
        self,
        draws: int = 1000,
        *,
        tune: int | None = None,
        chains: int = 4,
        random_seed: RandomState = None,
        **options: Any,
    ) -> "mcmc.SampledMLxGP[MLxGP]":
        """Draw hyperparameters, experts and atoms from their joint posterior.

        Rule weights marked `?` are drawn too where the logic is solved exactly, and are otherwise
        held at their EM values. Ctrl-C returns the draws so far.

        Parameters
        ----------
        draws, tune
            For each chain: the draws to keep, and the warm-up before them. That is 100 by default,
            or 200 with hierarchical priors.
        chains
        random_seed
            The same seed gives the same draws, on any number of cores.
        **options
            Passed to `pm.sample`, such as `cores` and `progressbar`.
        """
        return mcmc.sample(self.problem, self._of, draws, tune, chains, random_seed, options)

    def build(self) -> pm.Model:
        """The joint density as a PyMC model; inside `with pm.Model():` it adds to that one.

        Its variables are `{expert}_{parameter}`, `expert(site)` and, where the model has them,
        `atoms(atom)`, `outlier(row)` and `learned_weights(learned_rule)`. `pm.sample()` chooses
        the right step for them by itself.
        """
        return mcmc.build(self.problem)

    def result_from(self, idata: xr.DataTree, prefix: str = "") -> "mcmc.SampledMLxGP[MLxGP]":
        """Turn what `pm.sample` drew from the built model, extended or not, into a result.

        `prefix` is the name of the PyMC model that `build` added to, if it has one.
        """
        return mcmc.result_from(self.problem, self._of, idata, prefix)

    def sample_prior_predictive(
        self, draws: int = 500, random_seed: RandomState = None
    ) -> xr.DataTree:
        """Draw hyperparameters, worlds that obey the rules, and measurements, from the prior."""
        return mcmc.sample_prior_predictive(self.problem, draws, random_seed)

    def rules_alone(self) -> Beliefs:
        """The beliefs that the rules and evidence give without the measurements."""
        return self.problem.gate.rules_alone

    def plot_network(self, ax: "Axes | None" = None, *, sites: int = 3) -> "Axes":
        """The ground network of the first few `sites`: unknown atoms, and rules that link them."""
        return plot_network(self.problem.gate, ax, sites)

    def with_rows_hidden(self, hidden: Bools) -> "MLxGP":
        """The same model with `y` missing in the rows that a Boolean mask marks.

        A mask of shape (rows, outputs) hides single cells.
        """
        return self._of(self.problem.with_rows_hidden(hidden))

    def with_solver(self, solver: str) -> "MLxGP":
        """The same model with its Gaussian algebra done another way."""
        return self._of(self.problem.with_solver(solver))

    def with_rule_weights(self, weights: Floats) -> "MLxGP":
        """The same model with other weights on its rules."""
        return self._of(self.problem.with_rule_weights(weights))

    def trimmed(self, new: Frame | None) -> pd.DataFrame:
        """The caller's new rows under the data's own headers; by default, the model's rows."""
        return self.problem.new_table(new).frame

    @property
    def rules(self) -> str:
        """The rules in force, as text."""
        return str(self.problem.gate.knowledge_base)

    @property
    def title(self) -> str:
        outputs = ", ".join(map(str, self.problem.roles.outputs))
        return f"MLxGP of {outputs} on {', '.join(map(str, self.x))}"

    def same_as(self, other: object) -> bool:
        """Whether data, priors and ground network agree. Learned weights are a method's own."""
        return isinstance(other, MLxGP) and self.problem.definition == other.problem.definition

    def validation_task(self, target: str | None, truth: str | None) -> Task:
        if target not in (None, *self.problem.roles.outputs):
            raise ValueError(f"An MLxGP predicts {self.y!r}, not {target!r}. Did you mean folds=?")
        return validation.task(self.problem, target, truth, self._fit_without)

    def _fit_without(self, hidden: Bools, options: dict[str, Any]) -> "FittedMLxGP[MLxGP]":
        return self.with_rows_hidden(hidden).fit(**options)

    @cached_property
    def _decided(self) -> Problem:
        return decide_levels(self.problem)

    def _view(self) -> tuple[str, display.Sections]:
        rows, measured = self.problem.observations, self.problem.measured.sum()
        size = f"{len(rows.y):,} rows ({measured:,} measured) at {rows.n_sites:,} sites"
        priors = {process.name: process.described() for process in self._decided.processes}
        return self.title, {
            "Data": size + (f", in {rows.group.max() + 1:,} series" if self.group else ""),
            "Model": self._decided.description,
            "Priors" + IN_SECONDS * self.problem.lengthscale_in_seconds: pd.DataFrame(
                priors
            ).fillna(""),
            "Rules": self.rules,
        }


def restore(
    result_class: "type[FittedMLxGP[MLxGP] | mcmc.SampledMLxGP[MLxGP]]",
    tree: xr.DataTree,
    state: Mapping[str, Any],
    supplied: Mapping[str, Any],
) -> MLxGPResult[MLxGP]:
    """The result that `save` wrote, with its model. `supplied` is what a file cannot hold."""
    problem = Problem.from_state(state["model"], supplied)
    result = result_class.from_state(MLxGP._of(problem), problem, tree, state)
    if state["gating"]:
        result.gating = [GatingGP(**saved) for saved in state["gating"]]
    return result


def _read_experts(experts: int | Sequence[str] | Mapping[str, Expert]) -> dict[str, Expert]:
    if isinstance(experts, Mapping):
        read = dict(experts)
    elif isinstance(experts, int | np.integer):
        read = {f"Expert{k + 1}": Expert() for k in range(experts)}
    elif pd.api.types.is_list_like(experts) and not isinstance(experts, set):
        read = {name: Expert() for name in experts}
        if len(read) < len(experts):
            raise ValueError(f"Each expert needs a name of its own, not {list(experts)}.")
    else:
        raise TypeError(
            f"experts is a count, a list of names or a dict of Experts, not {experts!r}."
        )
    if not read:
        raise ValueError("A model needs at least one expert.")
    for name, expert in read.items():
        if not isinstance(name, str) or not name.strip():
            raise TypeError(f"An expert's name is text, not {name!r}.")
        if not isinstance(expert, Expert):
            raise TypeError(f"Describe the expert {name!r} with mx.Expert(...), not {expert!r}.")
    return {str(name): expert for name, expert in read.items()}
