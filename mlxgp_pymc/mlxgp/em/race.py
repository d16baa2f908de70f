"""Choose among starts by the joint model, spending little on those that fall behind."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlxgp_pymc.mlxgp.em import em
from mlxgp_pymc.mlxgp.em.pilot import Pilot
from mlxgp_pymc.mlxgp.em.starts import ROUGH_GAIN, agree, distinct
from mlxgp_pymc.mlxgp.em.stretches import stretch_likelihoods
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.parallel import map_jobs

FINALISTS, FINAL_ITERATIONS = 3, 5
# A start this many nats behind the leader, plus so many for each site, will not catch up.
HOPELESS, HOPELESS_PER_SITE = 100.0, 0.03
JUDGING_STEPS = 3
SHARPNESS = 10.0
MOST_TRADES, TRADE_ITERATIONS, LEAST_TRADE_GAIN = 6, 3, 0.5
NO_TRADE_SHARE = 0.995


@dataclass(frozen=True)
class Race:
    """A short heat for every start, and a longer final for the best."""

    problem: Problem
    starts: list[em.State]
    progressbar: bool

    def winner(self) -> em.State:
        heat = map_jobs(self._run, self.starts, "Comparing starts", self.progressbar)
        finalists = self._leaders(heat)[:FINALISTS]
        traded = map_jobs(self._final, finalists, "Refining starts", self.progressbar)
        # Pilots may have seen only part of the data, so no state counts as settled yet.
        return replace(self._with_best_modes(self._leaders(traded)[0]), change=np.inf)

    def merit(self, state: em.State) -> float:
        """The log joint density of the state's most probable division of the sites."""
        insistence = SHARPNESS * np.log(state.weights + 1e-30)
        solution = self.problem.gate.solve(insistence, state.rule_weights)
        weights = em.expert_marginals(solution, insistence.shape)
        total = solution.log_z - (weights * insistence).sum()
        for k, pilot in enumerate(self._pilots):
            free = pilot.climb(state.free[k], weights[:, k], JUDGING_STEPS, ROUGH_GAIN).free
            total += pilot.process.objective(weights[:, k]).log_posterior(free)
        return total

    @cached_property
    def _pilots(self) -> list[Pilot]:
        return [Pilot(process) for process in self.problem.processes]

    def _run(self, state: em.State, iterations: int = 1) -> em.State:
        return em.run(self._pilots, self.problem.gate, state, iterations)

    def _final(self, state: em.State) -> em.State:
        return self._trade_stretches(self._run(state, FINAL_ITERATIONS))

    def _leaders(self, states: list[em.State]) -> list[em.State]:
        """The distinct states that can still win, best first."""
        field = distinct(states)
        if len(field) == 1:
            return field
        merits = np.round([self.merit(state) for state in field], 4)
        least = merits.max() - HOPELESS - HOPELESS_PER_SITE * self.problem.gate.sites.count
        return [field[i] for i in np.argsort(-merits, kind="stable") if merits[i] >= least]

    def _trade_stretches(self, state: em.State) -> em.State:
        """Let the experts of a series trade whole stretches for as long as that pays."""
        processes, best = self.problem.processes, None
        is_series = all(p.inputs.shape[1] == 1 and p.kernel.has_distances for p in processes)
        for _ in range(MOST_TRADES if is_series and len(processes) > 1 else 0):
            opinions = [other.weights for other in (state, *self.starts)]
            offers = stretch_likelihoods(processes, state.free, opinions)
            solution = self.problem.gate.solve(offers, state.rule_weights)
            weights = em.expert_marginals(solution, offers.shape)
            if agree(weights, state.weights, NO_TRADE_SHARE):
                break
            traded = self._run(em.begin(state.free, weights, state.rule_weights), TRADE_ITERATIONS)
            best = self.merit(state) if best is None else best
            if (reached := self.merit(traded)) < best + LEAST_TRADE_GAIN:
                break
            state, best = traded, reached
        return state

    def _with_best_modes(self, state: em.State) -> em.State:
        """Try each expert as a quick signal with little noise, which a smooth fit can hide."""
        free = []
        for k, pilot in enumerate(self._pilots):
            weights = state.influence[:, k]
            settled = pilot.climb(state.free[k], weights, JUDGING_STEPS, ROUGH_GAIN)
            rival = pilot.climb(
                pilot.process.wiggly_start(), weights, 2 * JUDGING_STEPS, ROUGH_GAIN
            )
            is_better = rival.log_posterior > settled.log_posterior + ROUGH_GAIN
            free.append((rival if is_better else settled).free)
        return replace(state, free=tuple(free))
