"""The default fit: race EM from several starts, and run the best to convergence."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.solvers.windows import Windows
from mlxgp_pymc.mlxgp import em
from mlxgp_pymc.mlxgp.misfit import errors_are_uneven
from mlxgp_pymc.mlxgp.starts import ROUGH_GAIN, WINDOW_SLACK, agree, named, starts
from mlxgp_pymc.mlxgp.stretches import stretch_likelihoods
from mlxgp_pymc.mlxgp.window_scorer import WindowScorer
from mlxgp_pymc.progress import track

if TYPE_CHECKING:
    from mlxgp_pymc.mlxgp.model import MLxGP

# Each heat: how many states run in it, and for how many iterations.
HEATS = ((None, 1), (3, 5))
JUDGING_STEPS = 3
SHARPNESS = 10.0
MOST_TRADES, TRADE_ITERATIONS, LEAST_TRADE_GAIN = 6, 3, 0.5
WINDOW_ITERATIONS = 15
RESTART_RULE_SHIFT = 1.0


@dataclass(frozen=True)
class Search:
    """One fit of `model`. A state that it returns has converged if its `change` is under 1."""

    model: "MLxGP"
    max_iterations: int
    progressbar: bool

    def run(self, scoring: str) -> tuple[em.State, str]:
        """The best state, and how its sites were scored: "joint" or "windows"."""
        gate = self.model.gate
        state, scored = self._round(gate.network.weights, scoring, [])
        shifts = state.rule_weights[gate.learned] - gate.network.weights[gate.learned]
        if np.abs(shifts).max(initial=0) > RESTART_RULE_SHIFT:
            # The starts were found under weights far from those learned, so find them again.
            scoring = "windows" if scored == "windows" else scoring
            state, scored = self._round(state.rule_weights, scoring, [state])
        return state, scored

    def _round(
        self, rule_weights: Floats, scoring: str, known: list[em.State]
    ) -> tuple[em.State, str]:
        field = known + list(
            track(starts(self.model, rule_weights), "Finding starts", show=self.progressbar)
        )
        if scoring != "windows":
            state = self._race(field)
            if scoring == "joint" or not self._needs_windows(state):
                return self._converge(self.model.processes, state), "joint"
        return self._by_windows(field), "windows"

    def _needs_windows(self, state: em.State) -> bool:
        processes = self.model.processes
        # Windows know nothing of a custom kernel, so they cannot judge in its place.
        can_judge = len(processes) > 1 and all(process.is_plain for process in processes)
        return can_judge and errors_are_uneven(processes, state)

    def _race(self, field: list[em.State]) -> em.State:
        model, opinions = self.model, [state.weights for state in field]
        for places, iterations in HEATS:
            runners, field = field[:places], []
            for state in track(
                runners, "Comparing starts", total=len(runners), show=self.progressbar
            ):
                state = em.run(model.processes, model.gate, state, iterations)
                if places:
                    state = _trade_stretches(model, state, opinions)
                if not any(agree(state.weights, other.weights) for other in field):
                    field.append(state)
            if len(field) > 1:
                field.sort(key=lambda state: -round(merit(model, state), 4))
        return _with_best_modes(model, field[0])

    def _by_windows(self, field: list[em.State]) -> em.State:
        model, stand_ins = self.model, [process.stand_in() for process in self.model.processes]
        windows = Windows.narrow(stand_ins[0].points)
        scorers = [WindowScorer.final(process, windows) for process in stand_ins]
        from_priors = [process.parameters.start for process in stand_ins]
        runs = []
        for start in track(field, "Comparing starts", total=len(field), show=self.progressbar):
            state = em.begin(from_priors, start.weights, start.rule_weights)
            state = em.run(scorers, model.gate, state, WINDOW_ITERATIONS, WINDOW_SLACK)
            state = em.run(
                scorers, model.gate, named(model, scorers, state), WINDOW_ITERATIONS, WINDOW_SLACK
            )
            log_prior = sum(
                s.parameters.log_prior(f)[0] for s, f in zip(scorers, state.free, strict=True)
            )
            runs.append((round(state.solved.log_z + log_prior, 4), state))
        return _refitted(model, self._converge(scorers, max(runs, key=lambda run: run[0])[1]))

    def _converge(self, experts: Sequence[em.Scorer], state: em.State) -> em.State:
        steps = islice(
            em.steps_to_convergence(experts, self.model.gate, state), self.max_iterations + 1
        )
        return deque(track(steps, "EM", show=self.progressbar), maxlen=1)[0]


def merit(model: "MLxGP", state: em.State) -> float:
    """The log joint density of the state's most probable division of the sites."""
    insistence = SHARPNESS * np.log(state.weights + 1e-30)
    solution = model.gate.solve(insistence, state.rule_weights)
    weights = em.expert_marginals(solution, insistence.shape)
    modes = (
        process.climb(state.free[k], weights[:, k], JUDGING_STEPS, ROUGH_GAIN)
        for k, process in enumerate(model.processes)
    )
    return solution.log_z - (weights * insistence).sum() + sum(m.log_posterior for m in modes)


def _trade_stretches(model: "MLxGP", state: em.State, opinions: list[Floats]) -> em.State:
    """Let the experts of a series trade whole stretches for as long as that pays."""
    processes, best = model.processes, None
    is_series = all(p.inputs.shape[1] == 1 and p.kernel.has_distances for p in processes)
    for _ in range(MOST_TRADES if is_series and len(processes) > 1 else 0):
        offers = stretch_likelihoods(processes, state.free, [state.weights, *opinions])
        weights = em.expert_marginals(model.gate.solve(offers, state.rule_weights), offers.shape)
        if agree(weights, state.weights, share=0.995):
            break
        traded = em.run(
            processes,
            model.gate,
            em.begin(state.free, weights, state.rule_weights),
            TRADE_ITERATIONS,
        )
        best = merit(model, state) if best is None else best
        if (reached := merit(model, traded)) < best + LEAST_TRADE_GAIN:
            break
        state, best = traded, reached
    return state


def _with_best_modes(model: "MLxGP", state: em.State) -> em.State:
    """Try each expert as a quick signal with little noise, which a smooth fit can hide."""
    free = list(state.free)
    for k, process in enumerate(model.processes):
        objective = process.objective(state.influence[:, k])
        settled = objective.climb(free[k], JUDGING_STEPS, ROUGH_GAIN)
        rival = objective.climb(process.wiggly_start(), 2 * JUDGING_STEPS, ROUGH_GAIN)
        if rival.log_posterior > settled.log_posterior + ROUGH_GAIN:
            free[k], state = rival.free, replace(state, change=np.inf)
    return replace(state, free=tuple(free))


def _refitted(model: "MLxGP", state: em.State) -> em.State:
    """Fit each whole expert to the sites that the windows gave it."""
    free, influence = [], state.weights.copy()
    for k, process in enumerate(model.processes):
        start = state.free[k] if process.is_plain else process.parameters.start
        rough = process.climb(start, 1.0 * (state.weights[:, k] > 0.5), tolerance=ROUGH_GAIN).free
        leverage = process.cavity(rough, 1.0 * (state.weights[:, k] > 0.5))[1]
        influence[:, k] = em.influence_of(state.weights[:, k], leverage)
        free.append(process.climb(rough, influence[:, k]).free)
    return replace(state, free=tuple(free), influence=influence)
