"""The deterministic fit of a problem, by our EM or by the paper's."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.logic.inference import Solution
from mlxgp_pymc.mlxgp.em import em
from mlxgp_pymc.mlxgp.em.fit import EMFit
from mlxgp_pymc.mlxgp.paper import learning
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.resources import one_blas_thread
from mlxgp_pymc.wording import suggestion

ALGORITHMS = {"em": "EM", "paper": "the paper's EM"}
SCORINGS = ("auto", "joint", "windows")


@dataclass(frozen=True)
class FittedParameters:
    """What a fit learns that does not belong to any row, so it can be taken to other data.

    Attributes
    ----------
    hyperparameters
        By expert and then by name, in the data's own units.
    rule_weights : (weights,)
    """

    hyperparameters: dict[str, dict[str, Floats]]
    rule_weights: Floats

    @classmethod
    def of(cls, problem: Problem, unconstrained: Sequence[Floats]) -> "FittedParameters":
        """From each expert's unconstrained vector, and the weights on the problem's rules."""
        pairs = zip(problem.processes, unconstrained, strict=True)
        values = {process.name: process.parameters.values(vector) for process, vector in pairs}
        return cls(values, problem.gate.network.weights)

    def unconstrained(self, problem: Problem) -> tuple[Floats, ...]:
        """The vector that each of the problem's experts takes."""
        return tuple(
            p.parameters.unconstrained(self.hyperparameters[p.name]) for p in problem.processes
        )


@dataclass(frozen=True)
class Estimate:
    """All that a fit finds. Arrays have shape (sites, experts).

    Attributes
    ----------
    problem
        With the solver that was used, and any learned rule weights.
    parameters
    influence, log_likelihood
        As in `EMState`.
    solution
        The rules' answer to `log_likelihood`.
    probabilities
        Of each expert at each site.
    """

    problem: Problem
    parameters: FittedParameters
    influence: Floats
    log_likelihood: Floats
    solution: Solution
    probabilities: Floats
    method: str
    scoring: str
    iterations: int
    settled: bool
    seconds: float

    @property
    def unconstrained(self) -> tuple[Floats, ...]:
        return self.parameters.unconstrained(self.problem)

    def to_state(self) -> dict[str, Any]:
        """All but what the problem's own state holds or implies."""
        state = vars(self) | {"hyperparameters": self.parameters.hyperparameters}
        return {
            key: state[key] for key in state if key not in ("problem", "parameters", "solution")
        }

    @classmethod
    def from_state(cls, problem: Problem, state: Mapping[str, Any]) -> "Estimate":
        saved = dict(state)
        parameters = FittedParameters(saved.pop("hyperparameters"), problem.gate.network.weights)
        solution = problem.gate.solve(saved["log_likelihood"])
        return cls(problem, parameters, solution=solution, **saved)


def estimate(
    problem: Problem,
    method: str = "em",
    scoring: str = "auto",
    solver: str = "auto",
    max_iterations: int = 200,
    progressbar: bool = True,
) -> Estimate:
    """Fit the problem. The other arguments are those of `MLxGP.fit`."""
    if method not in ALGORITHMS:
        raise ValueError(f"method must be 'em' or 'paper'.{suggestion(method, ALGORITHMS)}")
    if scoring not in SCORINGS:
        raise ValueError(f"scoring must be one of {SCORINGS}.{suggestion(scoring, SCORINGS)}")
    if max_iterations < 1:
        raise ValueError(f"max_iterations must be at least 1, not {max_iterations!r}.")
    started = time.perf_counter()
    solver = "dense" if method == "paper" and solver == "auto" else solver
    problem = problem.current().with_solver(solver)
    with one_blas_thread():
        state, scoring = EMFit(problem, max_iterations, progressbar).run(scoring)
        state = _in_order_of_appearance(problem, state)
        if method == "paper":
            state = learning.learn(problem, state, max_iterations, progressbar)
    if problem.gate.learned.any():
        problem = problem.with_rule_weights(state.rule_weights)
    solution = problem.gate.solve(state.log_likelihood)
    joint = em.expert_marginals(solution, problem.shape)
    return Estimate(
        problem=problem,
        parameters=FittedParameters.of(problem, state.unconstrained),
        influence=state.influence,
        log_likelihood=state.log_likelihood,
        solution=solution,
        probabilities=state.weights if method == "paper" else np.minimum(joint, 1.0),
        method=method,
        scoring=scoring,
        iterations=state.iterations,
        settled=bool(state.change < 1),
        seconds=time.perf_counter() - started,
    )


def _in_order_of_appearance(problem: Problem, state: em.EMState) -> em.EMState:
    """Name the experts that nothing tells apart in the order in which they first lead."""
    leads = state.weights.argmax(axis=1)[:, None] == np.arange(len(state.unconstrained))
    first = np.where(leads.any(axis=0), leads.argmax(axis=0), len(leads))
    order = np.arange(len(state.unconstrained))
    for alike in problem.interchangeable:
        order[alike] = sorted(alike, key=lambda k: first[k])
    return replace(
        state,
        unconstrained=tuple(state.unconstrained[k] for k in order),
        weights=state.weights[:, order],
        influence=state.influence[:, order],
        log_likelihood=state.log_likelihood[:, order],
    )
