"""What `fit` returns."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.data.table import Frame, Table
from mlxgp_pymc.logic import Beliefs
from mlxgp_pymc.mlxgp import comparison, labels
from mlxgp_pymc.mlxgp.estimate import ALGORITHMS, Estimate
from mlxgp_pymc.mlxgp.mcmc import SampledMLxGP
from mlxgp_pymc.mlxgp.posterior import Draw
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.result import MLxGPResult
from mlxgp_pymc.results.base import FittedResult, Model
from mlxgp_pymc.results.comparison.answers import Answers

DRAWN_VARIABLES, FEWEST_WORLDS, MOST_WORLDS = 5_000_000, 50, 1000


class FittedMLxGP[M: Model](MLxGPResult[M], FittedResult[M]):
    """The result of `MLxGP.fit`. Its `model` holds the learned rule weights, if any."""

    kind = "mlxgp-fitted"

    def __init__(self, model: M, estimate: Estimate) -> None:
        super().__init__(model, estimate.problem)
        self.estimate, self.solution = estimate, estimate.solution
        self.algorithm = ALGORITHMS[estimate.method]
        self.converged = estimate.settled and self.solution.converged
        self.seconds = estimate.seconds
        self.default_gate = "paper" if estimate.method == "paper" else "joint"

    @cached_property
    def beliefs(self) -> Beliefs:
        return self.problem.gate.beliefs(self.solution)

    @property
    def site_probabilities(self) -> Floats:
        return self.estimate.probabilities

    @cached_property
    def draws(self) -> list[Draw]:
        return [Draw(self.estimate.unconstrained, self.estimate.influence)]

    def worlds(self) -> Ints:
        n_variables = len(self.problem.gate.network.cardinalities)
        size = int(np.clip(DRAWN_VARIABLES // n_variables, FEWEST_WORLDS, MOST_WORLDS))
        return self.solution.sample(np.random.default_rng(0), size)

    def joint_weights(self, new: Table) -> Floats:
        return self.problem.gate.weights_at(new, self.solution)[:, None]

    def notes(self) -> list[str]:
        estimate, solution = self.estimate, self.solution
        outcome = (
            f"Converged after {estimate.iterations} iterations."
            if estimate.settled
            else f"Did not converge in {estimate.iterations} iterations; raise max_iterations."
        )
        logic = solution.method + ("" if solution.converged else ", which did not converge")
        notes = [outcome, f"Logic: {logic}. Gaussian solver: {self.solver}."]
        if estimate.scoring == "windows" and estimate.method == "em":
            notes.append(
                "Sites were scored by windows of neighbours, which suits uneven errors. "
                "sample() follows the joint model, as does fit(scoring='joint')."
            )
        priors = (prior for p in self.problem.processes for prior in p.parameters.priors.values())
        if any(prior.has_discrete_parent for prior in priors):
            notes.append("A prior with a discrete parent was replaced by a Normal summary.")
        return notes

    @cached_property
    def idata(self) -> xr.DataTree:  # type: ignore[override]
        """The estimates as a posterior of one draw; `expert` is from the most probable world."""
        problem, n_sites = self.problem, len(self.site_probabilities)
        variables: dict[str, Any] = {
            "expert": ("site", self.solution.best_world()[:n_sites]),
            "expert_probability": (("site", "expert_name"), self.site_probabilities),
        }
        for k, process in enumerate(problem.processes):
            values = process.hyperparameters(self.draws[0].unconstrained[k])
            for parameter in process.parameters.slices:
                name, dim = process.variable(parameter)
                variables[name] = dim or (), values[parameter]
        posterior = xr.Dataset(variables).expand_dims(chain=[0], draw=[0])
        coords = {
            dim: values for dim, values in labels.coords(problem).items() if dim in posterior.dims
        }
        groups = {"posterior": posterior.assign_coords(coords)} | labels.data_groups(problem)
        return xr.DataTree.from_dict(groups)

    def answers_beside(self, mcmc: SampledMLxGP[M], new: Frame | None) -> Answers:
        return comparison.answers(self, self.estimate, mcmc, new)

    def to_state(self) -> dict[str, Any]:
        return {"model": self.problem.to_state(), "estimate": self.estimate.to_state()}

    @classmethod
    def from_state(
        cls, model: M, problem: Problem, tree: xr.DataTree, state: Mapping[str, Any]
    ) -> Self:
        """The result that `save` wrote."""
        result = cls(model, Estimate.from_state(problem, state["estimate"]))
        result.idata = tree
        return result
