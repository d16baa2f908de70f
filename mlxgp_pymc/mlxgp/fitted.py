"""Fit an MLxGP deterministically, and the result of doing so."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic import Beliefs
from mlxgp_pymc.logic.inference import Solution
from mlxgp_pymc.mlxgp import comparison, labels
from mlxgp_pymc.mlxgp.em import em
from mlxgp_pymc.mlxgp.em.search import Search
from mlxgp_pymc.mlxgp.paper import learning
from mlxgp_pymc.mlxgp.result import Draw, MLxGPResult
from mlxgp_pymc.resources import one_blas_thread
from mlxgp_pymc.results.base import FittedResult
from mlxgp_pymc.results.comparison.answers import Answers
from mlxgp_pymc.wording import suggestion

if TYPE_CHECKING:
    from mlxgp_pymc.mlxgp.model import MLxGP

ALGORITHMS = {"em": "EM", "paper": "the paper's EM"}
SCORINGS = ("auto", "joint", "windows")
DRAWN_VARIABLES, FEWEST_WORLDS, MOST_WORLDS = 5_000_000, 50, 1000


@dataclass(frozen=True)
class Estimate:
    """All that a fit finds. Arrays have shape (sites, experts).

    Attributes
    ----------
    free, influence, log_likelihood
        As in `em.State`.
    probabilities
        Of each expert at each site.
    """

    method: str
    scoring: str
    solver: str
    free: tuple[Floats, ...]
    influence: Floats
    log_likelihood: Floats
    probabilities: Floats
    iterations: int
    settled: bool
    seconds: float


def fit(
    model: "MLxGP", method: str, scoring: str, solver: str, max_iterations: int, progressbar: bool
) -> "FittedMLxGP":
    """The work of `MLxGP.fit`."""
    if method not in ALGORITHMS:
        raise ValueError(f"method must be 'em' or 'paper'.{suggestion(method, ALGORITHMS)}")
    if scoring not in SCORINGS:
        raise ValueError(f"scoring must be one of {SCORINGS}.{suggestion(scoring, SCORINGS)}")
    if max_iterations < 1:
        raise ValueError(f"max_iterations must be at least 1, not {max_iterations!r}.")
    started = time.perf_counter()
    solver = "dense" if method == "paper" and solver == "auto" else solver
    model = model.with_solver(solver)
    with one_blas_thread():
        state, scoring = Search(model, max_iterations, progressbar).run(scoring)
        state = _in_order_of_appearance(model, state)
        if method == "paper":
            state = learning.learn(model, state, max_iterations, progressbar)
    if model.gate.learned.any():
        model = model.with_rule_weights(state.rule_weights)
    solution = model.gate.solve(state.log_likelihood)
    joint = em.expert_marginals(solution, state.weights.shape)
    estimate = Estimate(
        method=method,
        scoring=scoring,
        solver=solver,
        free=state.free,
        influence=state.influence,
        log_likelihood=state.log_likelihood,
        probabilities=state.weights if method == "paper" else np.minimum(joint, 1.0),
        iterations=state.iterations,
        settled=bool(state.change < 1),
        seconds=time.perf_counter() - started,
    )
    return FittedMLxGP(model, estimate, solution)


def _in_order_of_appearance(model: "MLxGP", state: em.State) -> em.State:
    """Name the experts that nothing tells apart in the order in which they first lead."""
    leads = state.weights.argmax(axis=1)[:, None] == np.arange(len(state.free))
    first = np.where(leads.any(axis=0), leads.argmax(axis=0), len(leads))
    order = np.arange(len(state.free))
    for alike in model.interchangeable:
        order[alike] = sorted(alike, key=lambda k: first[k])
    return replace(
        state,
        free=tuple(state.free[k] for k in order),
        weights=state.weights[:, order],
        influence=state.influence[:, order],
        log_likelihood=state.log_likelihood[:, order],
    )


class FittedMLxGP(MLxGPResult, FittedResult[Any]):
    """The result of `MLxGP.fit`. Its `model` holds the learned rule weights, if any."""

    kind = "mlxgp-fitted"

    def __init__(self, model: "MLxGP", estimate: Estimate, solution: Solution) -> None:
        self.model, self.estimate, self.solution = model, estimate, solution
        self.algorithm = ALGORITHMS[estimate.method]
        self.converged = estimate.settled and solution.converged
        self.seconds = estimate.seconds
        self.default_gate = "paper" if estimate.method == "paper" else "joint"

    @cached_property
    def beliefs(self) -> Beliefs:
        return self.model.gate.beliefs(self.solution)

    @property
    def site_probabilities(self) -> Floats:
        return self.estimate.probabilities

    @property
    def draws(self) -> list[Draw]:
        return [Draw(self.estimate.free, self.estimate.influence)]

    def worlds(self) -> Ints:
        n_variables = len(self.model.gate.network.cardinalities)
        size = int(np.clip(DRAWN_VARIABLES // n_variables, FEWEST_WORLDS, MOST_WORLDS))
        return self.solution.sample(np.random.default_rng(0), size)

    def joint_weights(self, new: pd.DataFrame) -> Floats:
        return self.model.gate.weights_at(new, self.solution)[:, None]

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
        priors = (prior for p in self.model.processes for prior in p.parameters.priors.values())
        if any(prior.in_model for prior in priors):
            notes.append("Priors that depend on a PyMC model were replaced by Normal summaries.")
        return notes

    @cached_property
    def idata(self) -> xr.DataTree:  # type: ignore[override]
        """The estimates as a posterior of one draw; `expert` is from the most probable world."""
        model, n_sites = self.model, len(self.site_probabilities)
        variables: dict[str, Any] = {
            "expert": ("site", self.solution.best_world()[:n_sites]),
            "expert_probability": (("site", "expert_name"), self.site_probabilities),
        }
        for process, free in zip(model.processes, self.estimate.free, strict=True):
            values = process.parameters.named(process.thetas(free))
            for parameter in process.parameters.slices:
                name, dim = process.variable(parameter)
                variables[name] = dim or (), values[parameter]
        posterior = xr.Dataset(variables).expand_dims(chain=[0], draw=[0])
        coords = {
            dim: values for dim, values in labels.coords(model).items() if dim in posterior.dims
        }
        groups = {"posterior": posterior.assign_coords(coords)} | labels.data_groups(model)
        return xr.DataTree.from_dict(groups)

    def answers_beside(self, mcmc: Any, new: Any) -> Answers:
        return comparison.answers(self, mcmc, new)

    def to_state(self) -> dict[str, Any]:
        return {"model": self.model.to_state(), "estimate": vars(self.estimate)}

    @classmethod
    def restore(
        cls, tree: xr.DataTree, state: Mapping[str, Any], kernels: Mapping[str, Any]
    ) -> "FittedMLxGP":
        from mlxgp_pymc.mlxgp.model import MLxGP

        estimate = Estimate(**state["estimate"])
        model = MLxGP.from_state(state["model"], kernels).with_solver(estimate.solver)
        result = cls(model, estimate, model.gate.solve(estimate.log_likelihood))
        result.idata = tree
        return result
