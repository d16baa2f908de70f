"""Multistart: choose among starts by the joint model, spending little on those that fall behind.

Short runs select the start of a long one, as in Biernacki, Celeux and Govaert (2003).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlxgp_pymc.mlxgp.em import em
from mlxgp_pymc.mlxgp.em.segment_moves import segment_likelihoods
from mlxgp_pymc.mlxgp.em.starts import ROUGH_GAIN, agree, distinct
from mlxgp_pymc.mlxgp.em.subsampling import SubsampledExpert
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.parallel import map_jobs

SHORTLIST, REFINING_ITERATIONS = 3, 5
# A start this many nats behind the leader, plus so many for each site, will not catch up.
HOPELESS, HOPELESS_PER_SITE = 100.0, 0.03
JUDGING_STEPS = 3
SHARPNESS = 10.0
MOST_MOVES, MOVE_ITERATIONS, LEAST_MOVE_GAIN = 6, 3, 0.5
NO_MOVE_SHARE = 0.995


@dataclass(frozen=True)
class Multistart:
    """One step from every start, and several from the best few."""

    problem: Problem
    starts: list[em.EMState]
    progressbar: bool

    def best(self) -> em.EMState:
        stepped = map_jobs(self._run, self.starts, "Comparing starts", self.progressbar)
        shortlist = self._ranked(stepped)[:SHORTLIST]
        moved = map_jobs(self._refine, shortlist, "Refining starts", self.progressbar)
        # The experts may have seen only part of the data, so no state counts as settled yet.
        return replace(self._with_best_modes(self._ranked(moved)[0]), change=np.inf)

    def log_joint(self, state: em.EMState) -> float:
        """The log joint density of the state's most probable division of the sites."""
        insistence = SHARPNESS * np.log(state.weights + 1e-30)
        solution = self.problem.gate.solve(insistence, state.rule_weights)
        weights = em.expert_marginals(solution, insistence.shape)
        total = solution.log_z - (weights * insistence).sum()
        for k, expert in enumerate(self._experts):
            unconstrained = expert.optimise(
                state.unconstrained[k], weights[:, k], JUDGING_STEPS, ROUGH_GAIN
            ).unconstrained
            total += expert.process.objective(weights[:, k]).log_posterior(unconstrained)
        return total

    @cached_property
    def _experts(self) -> list[SubsampledExpert]:
        return [SubsampledExpert(process) for process in self.problem.processes]

    def _run(self, state: em.EMState, iterations: int = 1) -> em.EMState:
        return em.run(self._experts, self.problem.gate, state, iterations)

    def _refine(self, state: em.EMState) -> em.EMState:
        return self._move_segments(self._run(state, REFINING_ITERATIONS))

    def _ranked(self, states: list[em.EMState]) -> list[em.EMState]:
        """The distinct states that may yet be the best, best first."""
        states = distinct(states)
        if len(states) == 1:
            return states
        scores = np.round([self.log_joint(state) for state in states], 4)
        least = scores.max() - HOPELESS - HOPELESS_PER_SITE * self.problem.gate.sites.count
        return [states[i] for i in np.argsort(-scores, kind="stable") if scores[i] >= least]

    def _move_segments(self, state: em.EMState) -> em.EMState:
        """Move whole segments of a series between experts for as long as that pays."""
        outputs, best = [process.output for process in self.problem.processes], None
        is_series = all(output.is_series for output in outputs)
        for _ in range(MOST_MOVES if is_series and len(outputs) > 1 else 0):
            candidates = [other.weights for other in (state, *self.starts)]
            log_likelihood = segment_likelihoods(outputs, state.unconstrained, candidates)
            solution = self.problem.gate.solve(log_likelihood, state.rule_weights)
            weights = em.expert_marginals(solution, log_likelihood.shape)
            if agree(weights, state.weights, NO_MOVE_SHARE):
                break
            moved = self._run(
                em.initial_state(state.unconstrained, weights, state.rule_weights), MOVE_ITERATIONS
            )
            best = self.log_joint(state) if best is None else best
            if (reached := self.log_joint(moved)) < best + LEAST_MOVE_GAIN:
                break
            state, best = moved, reached
        return state

    def _with_best_modes(self, state: em.EMState) -> em.EMState:
        """Try each expert as a quick signal with little noise, which a smooth fit can hide."""
        unconstrained = []
        for k, expert in enumerate(self._experts):
            weights = state.influence[:, k]
            settled = expert.optimise(state.unconstrained[k], weights, JUDGING_STEPS, ROUGH_GAIN)
            rival = expert.optimise(
                expert.process.wiggly_start(), weights, 2 * JUDGING_STEPS, ROUGH_GAIN
            )
            is_better = rival.log_posterior > settled.log_posterior + ROUGH_GAIN
            unconstrained.append((rival if is_better else settled).unconstrained)
        return replace(state, unconstrained=tuple(unconstrained))
