"""The default fit: race EM from several starts, and run the best to convergence."""

from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mlxgp import em
from mlxgp_pymc.mlxgp.starts import ROUGH_GAIN, agree, starts
from mlxgp_pymc.progress import track

if TYPE_CHECKING:
    from mlxgp_pymc.mlxgp.model import MLxGP

# Each heat: how many states run in it, and for how many iterations.
HEATS = ((None, 1), (3, 5))
JUDGING_STEPS = 3
BLUR, BLURRED_SHARE = 0.1, 0.75
SHARPNESS = 10.0
RESTART_RULE_SHIFT = 1.0


def search(model: "MLxGP", max_iterations: int, progressbar: bool) -> em.State:
    """The best state found. It has converged if its `change` is under 1."""
    learned, rule_weights = model.gate.learned, model.gate.network.weights
    state = _finish(model, _race(model, rule_weights, [], progressbar), max_iterations, progressbar)
    if (
        np.abs(state.rule_weights[learned] - rule_weights[learned]).max(initial=0)
        > RESTART_RULE_SHIFT
    ):
        # The starts were found under weights far from those learned, so find them again.
        winner = _race(model, state.rule_weights, [state], progressbar)
        state = _finish(model, winner, max_iterations, progressbar)
    return state


def _race(model: "MLxGP", rule_weights: Floats, known: list[em.State], show: bool) -> em.State:
    field = known + list(track(starts(model, rule_weights), "Finding starts", show=show))
    for places, iterations in HEATS:
        runners, field = field[:places], []
        for state in track(runners, "Comparing starts", total=len(runners), show=show):
            state = em.run(model.processes, model.gate, state, iterations)
            if not any(agree(state.weights, other.weights) for other in field):
                field.append(state)
        if len(field) > 1:
            field.sort(key=lambda state: -round(merit(model, state), 4))
    return field[0]


def _finish(model: "MLxGP", state: em.State, max_iterations: int, show: bool) -> em.State:
    steps = em.steps_to_convergence(model.processes, model.gate, _with_best_modes(model, state))
    for state in track(islice(steps, max_iterations + 1), "EM", show=show):  # noqa: B007, B020
        pass
    return state


def merit(model: "MLxGP", state: em.State) -> float:
    """How well the state's most probable division of the sites explains the data.

    It averages the log joint density as it stands with one in which no expert may have less noise
    than a tenth of the data's spread. Real signals are never equally smooth throughout, and
    without the blur that fine texture outvotes the regimes that anyone sees in a plot.
    """
    insistence = SHARPNESS * np.log(state.weights + 1e-30)
    solution = model.gate.solve(insistence, state.rule_weights)
    weights = em.expert_marginals(solution, insistence.shape)
    total = solution.log_z - (weights * insistence).sum()
    for k, process in enumerate(model.processes):
        for view, share in ((process, 1 - BLURRED_SHARE), (process.blurred(BLUR), BLURRED_SHARE)):
            total += (
                share
                * view.climb(state.free[k], weights[:, k], JUDGING_STEPS, ROUGH_GAIN).log_posterior
            )
    return total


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
