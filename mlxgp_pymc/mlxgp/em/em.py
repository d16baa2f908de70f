"""Expectation maximisation for MLxGP: one step from state to state, and the loop around it.

A generalised EM (Dempster, Laird and Rubin, 1977). The E-step gives the rules each site's
leave-one-out density under each expert (Rasmussen and Williams, 2006, section 5.4.2). The M-step is
one step of Fisher scoring on each expert's weighted marginal likelihood.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.optimise import Mode
from mlxgp_pymc.logic.inference import Solution
from mlxgp_pymc.logic.learning import reweigh
from mlxgp_pymc.mlxgp.gate.gate import Gate

FIRST_M_STEPS = 4
LEAST_GAIN = 2e-3
# A state has settled when a step moves this many sites' worth of weight, plus a share of all.
SETTLED_SITES, SETTLED_SHARE = 0.01, 5e-5
SETTLED_RULE_WEIGHT = 0.02
STEPS_BETWEEN_REWEIGHING = 3
RECOVERING_STEPS = 30  # after these a slowed site stays slow, so that every cycle dies out


class Scorer(Protocol):
    """What EM needs of an expert: `Process`, or a cheaper one that finds starts."""

    def optimise(
        self, unconstrained: Floats, site_weights: Floats, steps: int, tolerance: float
    ) -> Mode: ...

    def cavity(self, unconstrained: Floats, site_weights: Floats) -> tuple[Floats, Floats]: ...


@dataclass(frozen=True)
class EMState:
    """Where EM stands. Arrays have shape (sites, experts).

    Attributes
    ----------
    unconstrained
        Each expert's hyperparameters.
    weights
        The probability of each expert, damped.
    influence
        The power to which each expert raises each site's likelihood.
    rule_weights : (rules,)
    log_likelihood, solution
        The last E-step's unary terms, and the rules' answer to them.
    move, step_size
        The last change in `weights`, and the share of its full change that each site makes.
    change
        The size of the last step, in units of the tolerance.
    """

    unconstrained: tuple[Floats, ...]
    weights: Floats
    influence: Floats
    rule_weights: Floats
    log_likelihood: Floats
    solution: Solution | None = None
    move: Floats | float = 0.0
    step_size: Floats | float = 1.0
    change: float = np.inf
    iterations: int = 0

    @property
    def solved(self) -> Solution:
        """The solution, of a state that has taken a step."""
        assert self.solution is not None
        return self.solution


def initial_state(
    unconstrained: Sequence[Floats], weights: Floats, rule_weights: Floats
) -> EMState:
    return EMState(tuple(unconstrained), weights, weights, rule_weights, np.zeros_like(weights))


def expert_marginals(solution: Solution, shape: tuple[int, ...]) -> Floats:
    """The probability of each expert at each site, which are the network's first variables."""
    return solution.marginals[: shape[0] * shape[1]].reshape(shape)


def influence_of(weights: Floats, leverage: Floats) -> Floats:
    """The power on a site's likelihood that matches the variance of "the expert's, or not".

    A site that is the expert's with probability w removes the share w of the variance that it
    would remove if certain. Its likelihood to the power w would remove far more.
    """
    return weights / (1 + (1 - weights) * leverage)


def step(experts: Sequence[Scorer], gate: Gate, state: EMState) -> EMState:
    """An M-step of one scoring move for each expert, then an E-step."""
    n_steps = 1 if state.iterations else FIRST_M_STEPS
    modes = [
        expert.optimise(state.unconstrained[k], state.influence[:, k], n_steps, LEAST_GAIN)
        for k, expert in enumerate(experts)
    ]
    gain = sum(mode.gain for mode in modes)
    return e_step(experts, gate, state, [mode.unconstrained for mode in modes], gain)


def e_step(
    experts: Sequence[Scorer],
    gate: Gate,
    state: EMState,
    unconstrained: Sequence[Floats],
    gain: float,
) -> EMState:
    """Weigh the sites under the hyperparameters of an M-step that gained `gain` nats."""
    cavities = [e.cavity(unconstrained[k], state.influence[:, k]) for k, e in enumerate(experts)]
    log_likelihood, leverage = np.array(cavities).transpose(1, 2, 0)
    solution = gate.solve(log_likelihood, state.rule_weights, start=state.solution)

    # All sites move at once, so neighbours can swap back and forth. Those that do are slowed.
    wanted = expert_marginals(solution, state.weights.shape) - state.weights
    turned = (wanted * state.move).sum(axis=1, keepdims=True) < 0
    recovery = 1.1 if state.iterations < RECOVERING_STEPS else 1.0
    step_size = np.where(turned, 0.5 * state.step_size, np.minimum(recovery * state.step_size, 1.0))
    move = step_size * wanted
    weights = np.clip(state.weights + move, 0.0, 1.0)
    tolerance = SETTLED_SITES + SETTLED_SHARE * len(weights)
    change = max(np.abs(move).sum() / 2, gain) / tolerance
    return EMState(
        unconstrained=tuple(unconstrained),
        weights=weights,
        influence=influence_of(weights, leverage),
        rule_weights=state.rule_weights,
        log_likelihood=log_likelihood,
        solution=solution,
        move=move,
        step_size=step_size,
        change=change,
        iterations=state.iterations + 1,
    )


def run(
    experts: Sequence[Scorer], gate: Gate, state: EMState, iterations: int, slack: float = 1.0
) -> EMState:
    """Step until the change is under `slack` tolerances, at most `iterations` times."""
    for _ in range(iterations):
        if state.change < slack:
            break
        state = step(experts, gate, state)
    return state


def steps_to_convergence(
    advance: Callable[[EMState], EMState], gate: Gate, state: EMState
) -> Iterator[EMState]:
    """Each further state until one has settled, learning the marked rules' weights on the way."""
    learns = gate.learned.any()
    while True:
        is_due = state.change < 1 or state.iterations % STEPS_BETWEEN_REWEIGHING == 0
        if learns and is_due and state.solution is not None:
            rule_weights = reweigh(state.solution, gate.learned)
            shift = np.abs(rule_weights[gate.learned] - state.rule_weights[gate.learned]).max()
            if shift > SETTLED_RULE_WEIGHT:
                state = replace(state, rule_weights=rule_weights, change=np.inf)
        yield state
        if state.change < 1:
            return
        state = advance(state)
