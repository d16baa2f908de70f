"""The default fit: find starts, pick how sites are scored, and run the best to convergence."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mlxgp.em import em
from mlxgp_pymc.mlxgp.em.multistart import Multistart
from mlxgp_pymc.mlxgp.em.residual_test import errors_are_uneven
from mlxgp_pymc.mlxgp.em.starts import ROUGH_GAIN, WINDOW_SLACK, match_experts, starts
from mlxgp_pymc.mlxgp.em.window_scorer import WindowScorer
from mlxgp_pymc.mlxgp.em.windows import Windows
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.process import optimise_together
from mlxgp_pymc.parallel import map_jobs
from mlxgp_pymc.progress import track

WINDOW_ITERATIONS = 15


@dataclass(frozen=True)
class EMFit:
    """One fit of `problem`. A state that it returns has converged if its `change` is under 1."""

    problem: Problem
    max_iterations: int
    progressbar: bool

    def run(self, scoring: str) -> tuple[em.EMState, str]:
        """The best state, and how its sites were scored: "joint" or "windows"."""
        learned, given = self.problem.gate.learned, self.problem.gate.network.weights
        state, scored = self._round(given, scoring, [])
        shifts = np.abs(state.rule_weights[learned] - given[learned])
        if (shifts > np.maximum(np.abs(given[learned]), 1)).any():
            # The starts were found under weights far from those learned, so find them again.
            scoring = "windows" if scored == "windows" else scoring
            state, scored = self._round(state.rule_weights, scoring, [state])
        return state, scored

    def _round(
        self, rule_weights: Floats, scoring: str, known: list[em.EMState]
    ) -> tuple[em.EMState, str]:
        candidates = known + starts(self.problem, rule_weights, self.progressbar)
        if scoring != "windows":
            state = Multistart(self.problem, candidates, self.progressbar).best()
            if scoring == "joint" or not self._needs_windows(state):
                return self._by_joint_model(state), "joint"
        return self._by_windows(candidates), "windows"

    def _needs_windows(self, state: em.EMState) -> bool:
        processes = self.problem.processes
        # Windows know nothing of a custom kernel, so they cannot judge in its place.
        can_judge = len(processes) > 1 and all(process.is_plain for process in processes)
        return can_judge and errors_are_uneven(processes, state)

    def _by_joint_model(self, state: em.EMState) -> em.EMState:
        problem = self.problem
        state = self._converge(partial(em.step, problem.processes, problem.gate), state)
        if not problem.is_hierarchical:
            return state
        # So far each prior that depends on other variables has been taken alone, as a Normal.
        return self._converge(self._hierarchical_step, replace(state, change=np.inf))

    def _hierarchical_step(self, state: em.EMState) -> em.EMState:
        processes = self.problem.processes
        mode = optimise_together(processes, state.unconstrained, state.influence)
        return em.e_step(processes, self.problem.gate, state, mode, gain=0.0)

    def _by_windows(self, candidates: list[em.EMState]) -> em.EMState:
        stand_ins = [process.stand_in() for process in self.problem.processes]
        windows = Windows.narrow(stand_ins[0].output.points)
        scorers = [WindowScorer.final(process, windows) for process in stand_ins]
        run = partial(self._window_run, scorers)
        runs = map_jobs(run, candidates, "Scoring by windows", self.progressbar)
        best = max(runs, key=lambda run: run[0])[1]
        return self._refitted(self._converge(partial(em.step, scorers, self.problem.gate), best))

    def _window_run(
        self, scorers: list[WindowScorer], start: em.EMState
    ) -> tuple[float, em.EMState]:
        """EM on windows from `start`, with the log posterior that it reaches."""
        gate, from_priors = self.problem.gate, [scorer.parameters.start for scorer in scorers]
        state = em.initial_state(from_priors, start.weights, start.rule_weights)
        state = em.run(scorers, gate, state, WINDOW_ITERATIONS, WINDOW_SLACK)
        state = em.run(
            scorers,
            gate,
            match_experts(self.problem, scorers, state),
            WINDOW_ITERATIONS,
            WINDOW_SLACK,
        )
        log_prior = sum(
            s.parameters.log_prior(state.unconstrained[k])[0] for k, s in enumerate(scorers)
        )
        return round(state.solved.log_z + log_prior, 4), state

    def _refitted(self, state: em.EMState) -> em.EMState:
        """Fit each whole expert to the sites that the windows gave it."""
        unconstrained, influence = [], state.weights.copy()
        for k, process in enumerate(self.problem.processes):
            start = state.unconstrained[k] if process.is_plain else process.parameters.start
            likely = 1.0 * (state.weights[:, k] > 0.5)
            rough = process.optimise(start, likely, tolerance=ROUGH_GAIN).unconstrained
            influence[:, k] = em.influence_of(state.weights[:, k], process.cavity(rough, likely)[1])
            unconstrained.append(process.optimise(rough, influence[:, k]).unconstrained)
        if self.problem.is_hierarchical:
            unconstrained = optimise_together(self.problem.processes, unconstrained, influence)
        return replace(state, unconstrained=tuple(unconstrained), influence=influence)

    def _converge(
        self, advance: Callable[[em.EMState], em.EMState], state: em.EMState
    ) -> em.EMState:
        steps = em.steps_to_convergence(advance, self.problem.gate, state)
        limited = islice(steps, self.max_iterations + 1)
        return deque(track(limited, "EM", show=self.progressbar), maxlen=1)[0]
