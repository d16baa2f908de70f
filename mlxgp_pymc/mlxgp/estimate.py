"""The deterministic fit of a problem, by our EM or by the paper's."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
from scipy import special

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.checks import require_count
from mlxgp_pymc.logic.inference import Solution
from mlxgp_pymc.logic.learning import reweigh
from mlxgp_pymc.mlxgp.em import levels
from mlxgp_pymc.mlxgp.em.components import ModeComponent, completed, mixture
from mlxgp_pymc.mlxgp.em.em import EM, EMState
from mlxgp_pymc.mlxgp.em.held import Held, held_components
from mlxgp_pymc.mlxgp.em.rule_prior import paired_engine
from mlxgp_pymc.mlxgp.em.search import matching, search
from mlxgp_pymc.mlxgp.em.tempering import tempering_for
from mlxgp_pymc.mlxgp.paper import learning
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.progress import track
from mlxgp_pymc.resources import one_blas_thread
from mlxgp_pymc.wording import suggestion

ALGORITHMS = {"em": "EM", "paper": "the paper's EM"}
SETTLED_RULE_WEIGHT = 0.02


@dataclass(frozen=True)
class Estimate:
    """All that a fit finds.

    Attributes
    ----------
    problem
        With `levels` decided, the solver that was used, and any learned rule weights.
    components
        Of the posterior. The first is its best mode.
    probabilities : (sites, experts)
    log_evidence
        None if the method gives none.
    notes
        What else a reader of the result should know.
    """

    problem: Problem
    components: Sequence[ModeComponent]
    probabilities: Floats
    log_evidence: float | None
    method: str
    iterations: int
    settled: bool
    seconds: float
    notes: Sequence[str] = ()

    @property
    def unconstrained(self) -> tuple[Floats, ...]:
        """Each expert's hyperparameters at the best mode."""
        return self.components[0].unconstrained

    @property
    def solution(self) -> Solution:
        """The worlds at the best mode."""
        return self.components[0].solution

    def to_state(self) -> dict[str, Any]:
        """All but what the problem's own state holds or implies."""
        state = {name: value for name, value in vars(self).items() if name != "problem"}
        return state | {"components": [each.to_state(self.problem) for each in self.components]}

    @classmethod
    def from_state(cls, problem: Problem, state: Mapping[str, Any]) -> "Estimate":
        saved, gate = state["components"], problem.gate
        is_paired = any(component["stay"] is not None for component in saved)
        engine = paired_engine(gate) if is_paired else gate.engine
        components = [ModeComponent.from_state(problem, engine, component) for component in saved]
        return cls(problem, **{**state, "components": components})


def estimate(
    problem: Problem,
    method: str = "em",
    solver: str = "auto",
    max_iterations: int = 200,
) -> Estimate:
    """Fit the problem. The other arguments are those of `MLxGP.fit`."""
    if method not in ALGORITHMS:
        raise ValueError(f"method must be 'em' or 'paper'.{suggestion(method, ALGORITHMS)}")
    require_count(max_iterations, "max_iterations")
    if method == "paper":
        learning.require_scope(problem)
        if problem.levels is True:
            raise ValueError("The paper's method fits the paper's model, which is levels=False.")
        problem = replace(problem, levels=False, tempering=1.0)
        solver = "dense" if solver == "auto" else solver
    started = time.perf_counter()
    with one_blas_thread():
        em, modes = _search(problem.current(), solver)
        modes = _finished(em, modes, max_iterations)
        problem, best = em.problem, modes[0]
        log_evidence: float | None
        if method == "paper":
            found = learning.learn(problem, best, max_iterations)
            components, probabilities, log_evidence = [found.component], found.weights, None
            iterations, settled = found.iterations, found.settled
        else:
            mixed = mixture(em, modes if best.prior.engine.exact else [best])
            components, probabilities = completed(problem, mixed)
            log_evidence = _log_evidence(problem, [mode.log_evidence for mode in modes])
            iterations, settled = best.iterations, best.settled
    if problem.gate.learned.any():
        problem = problem.with_rule_weights(best.prior.weights)
    seconds = time.perf_counter() - started
    return Estimate(
        problem, components, probabilities, log_evidence, method, iterations, settled, seconds
    )


def estimate_at(problem: Problem, held: Held) -> Estimate:
    """The experts and atoms alone, with all that a fit would learn `held`."""
    started = time.perf_counter()
    with one_blas_thread():
        components, logs, settled = held_components(problem, held)
        found = *completed(problem, components), _log_evidence(problem, logs)
    return Estimate(problem, *found, "held", 0, settled, time.perf_counter() - started)


def decide_levels(problem: Problem) -> Problem:
    """The problem with all that `levels="auto"` leaves open decided, as `estimate` would."""
    if problem.levels != "auto":
        return problem
    with one_blas_thread():
        return _decided(problem.current(), "auto")[0]


def _search(problem: Problem, solver: str) -> tuple[EM, list[EMState]]:
    problem, found = _decided(problem, solver)
    return found or _modes(problem, solver)


def _modes(problem: Problem, solver: str) -> tuple[EM, list[EMState]]:
    em = EM(problem.with_solver(solver))
    return em, search(em)


def _decided(problem: Problem, solver: str) -> tuple[Problem, tuple[EM, list[EMState]] | None]:
    """The problem without "auto", and its search if the decision took that one."""
    if problem.levels != "auto":
        return problem, None
    paper = replace(problem, levels=False)
    if not levels.may_have_levels(problem):
        return paper, None
    found, is_field = levels.find_levels(problem), levels.is_field(problem)
    if (count := levels.count_levels(found)) >= levels.MANY_LEVELS:
        return replace(problem, levels=True), None
    if is_field and count < 2:
        return paper, None
    em, modes = _modes(paper, solver)
    if levels.departs(em.problem, modes[0], found):
        return replace(problem, levels=True), None
    if is_field:
        return paper, (em, modes)
    if levels.is_rough(paper, modes[0]):
        return paper.with_kernel(pm.gp.cov.Matern12), None
    if (tempering := tempering_for(em.problem, modes[0])) < 1:
        return replace(paper, tempering=tempering), None
    return paper, (em, modes)


def _finished(em: EM, modes: list[EMState], max_iterations: int) -> list[EMState]:
    """The best mode run to convergence. Alike experts are named as they first lead in it."""
    best, *rivals = modes
    leads = best.labels[:, None] == np.arange(len(em.alike))
    first = np.where(leads.any(axis=0), leads.argmax(axis=0), len(leads) + ~best.prior.in_use)
    order = np.arange(len(em.alike))
    for members in em.problem.interchangeable:
        order[members] = sorted(members, key=lambda k: first[k])
    best = _converged(em, em.relabelled(best, order), max_iterations)
    if em.problem.is_hierarchical:
        return [best]
    return [best, *(em.relabelled(rival, matching(em, rival, best)) for rival in rivals)]


def _converged(em: EM, state: EMState, max_iterations: int) -> EMState:
    problem, learned = em.problem, em.problem.gate.learned
    if problem.is_hierarchical:
        state = replace(state, change=np.inf)
    for _ in track(range(max_iterations), "EM"):
        if state.settled and learned.any() and not state.prior.engine.exact:
            # In a wide network log Z is too rough to compare weights by, so the search held them.
            weights = reweigh(state.expectation.solution, learned)
            if np.abs(weights[learned] - state.prior.weights[learned]).max() > SETTLED_RULE_WEIGHT:
                state = replace(state, prior=replace(state.prior, weights=weights), change=np.inf)
        if state.settled:
            break
        state = em.step(state, together=problem.is_hierarchical)
    return state


def _log_evidence(problem: Problem, logs: Sequence[float]) -> float:
    """Over all modes. A tempered density is completed so that it follows the units of y."""
    total, tempering = special.logsumexp(logs), sum(problem.powers)
    for output in problem.processes[0].outputs.values():
        likelihood = output.likelihood
        each = tempering * likelihood.log_inlier + (tempering - 1) * np.log(likelihood.spread)
        total += len(output.points.y) * each
    return float(total)
