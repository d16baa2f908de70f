"""What `fit` returns."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.data.table import Frame, Table
from mlxgp_pymc.logic import Beliefs
from mlxgp_pymc.logic.inference import Solution
from mlxgp_pymc.logic.solved import SolvedBeliefs
from mlxgp_pymc.mlxgp import comparison, labels
from mlxgp_pymc.mlxgp.em.held import Held
from mlxgp_pymc.mlxgp.estimate import ALGORITHMS, Estimate
from mlxgp_pymc.mlxgp.mcmc import SampledMLxGP
from mlxgp_pymc.mlxgp.posterior import Draw
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.reports.explanation import outliers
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
        self.algorithm = ALGORITHMS.get(estimate.method, "the parameters of another result")
        self.converged = estimate.settled and self.solution.converged
        self.seconds = estimate.seconds
        self.default_gate = "paper" if estimate.method == "paper" else "joint"

    @cached_property
    def beliefs(self) -> Beliefs:
        shares, solutions = zip(*self.solutions, strict=True)
        return SolvedBeliefs(self.problem.gate.grounding, solutions, shares)

    @property
    def log_evidence(self) -> float:
        """The log probability of the measurements, given the rules and the evidence.

        Experts and atoms are summed out, and hyperparameters and learned weights are integrated by
        Laplace's method. It compares rule sets and counts of experts, at one value of `levels`.
        """
        if self.estimate.log_evidence is None:
            raise AttributeError("This result holds no log_evidence; model.fit() gives one.")
        return self.estimate.log_evidence

    @property
    def site_probabilities(self) -> Floats:
        return self.estimate.probabilities

    @cached_property
    def draws(self) -> list[Draw]:
        components = self.estimate.components
        return [Draw(each.unconstrained, each.row_weights(self.problem)) for each in components]

    @property
    def central(self) -> tuple[Floats, ...]:
        return self.estimate.unconstrained

    @property
    def solutions(self) -> list[tuple[float, Solution]]:
        return [(each.probability, each.solution) for each in self.estimate.components]

    @property
    def held(self) -> Held:
        return [(c.probability, c.parameters(self.problem)) for c in self.estimate.components]

    def worlds(self) -> Ints:
        n_variables = len(self.problem.gate.network.cardinalities)
        size = int(np.clip(DRAWN_VARIABLES // n_variables, FEWEST_WORLDS, MOST_WORLDS))
        rng, components = np.random.default_rng(0), self.estimate.components
        ends = np.round(size * np.cumsum([0, *(each.probability for each in components)]))
        counts = zip(components, np.diff(ends).astype(int).tolist(), strict=True)
        return np.concatenate([each.solution.sample(rng, count) for each, count in counts if count])

    def joint_weights(self, new: Table) -> Floats:
        shares, solutions = zip(*self.solutions, strict=True)
        weights = self.problem.gate.weights_by_solution(new, solutions)
        # A new row goes to an expert that is out of use only if the hard rules insist.
        used = weights * [each.prior.in_use for each in self.estimate.components]
        weights = np.where(used.any(axis=2, keepdims=True), used, weights)
        return weights * (shares / weights.sum(axis=2))[..., None]

    def notes(self) -> list[str]:
        estimate, solution = self.estimate, self.solution
        outcome = (
            f"Converged after {estimate.iterations} iterations."
            if estimate.settled
            else f"Did not converge in {estimate.iterations} iterations; raise max_iterations."
        )
        if estimate.method == "held":
            outcome = "Nothing was learned here." + " It did not converge." * (not estimate.settled)
        logic = solution.method + ("" if solution.converged else ", which did not converge")
        logic += f", with an error of about {solution.error:.1g}" * (solution.error > 0)
        notes = [outcome, f"Logic: {logic}. Gaussian solver: {self.solver}.", *estimate.notes]
        return [*notes, *outliers(self)]

    @cached_property
    def idata(self) -> xr.DataTree:  # type: ignore[override]
        """The estimates as a posterior of one draw; `expert` is from the most probable world."""
        problem, n_sites = self.problem, len(self.site_probabilities)
        variables: dict[str, Any] = {
            "expert": ("site", self.solution.best_world()[:n_sites]),
            "expert_probability": (("site", "expert_name"), self.site_probabilities),
        }
        for k, process in enumerate(problem.processes):
            values = process.hyperparameters(self.central[k])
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
        return comparison.answers(self, mcmc, new)

    def to_state(self) -> dict[str, Any]:
        return super().to_state() | {"estimate": self.estimate.to_state()}

    @classmethod
    def from_state(
        cls, model: M, problem: Problem, tree: xr.DataTree, state: Mapping[str, Any]
    ) -> Self:
        """The result that `save` wrote."""
        result = cls(model, Estimate.from_state(problem, state["estimate"]))
        result.idata = tree
        return result
