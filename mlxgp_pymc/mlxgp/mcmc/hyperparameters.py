"""Elliptical slice and independence moves of hyperparameters and rule weights: no step sizes."""

from collections.abc import Callable
from math import cos, log1p, pi, sin, sqrt

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mlxgp.mcmc.laplace import Laplace
from mlxgp_pymc.mlxgp.mcmc.target import ChainState, Position, TargetDensity, accepts

DEGREES_OF_FREEDOM = 4.0
MAX_SHRINKS = 40
ONE_ENTRY = 0.6


def slice_expert(
    rng: np.random.Generator,
    target: TargetDensity,
    state: ChainState,
    k: int,
    approximation: Laplace,
) -> ChainState:
    """Move the hyperparameters of expert `k`."""

    def evaluate(noncentred: Floats) -> tuple[float, ChainState]:
        proposal = _moved(target, state, k, noncentred)
        return proposal.noncentred_log_density, proposal

    here = state.noncentred_log_density, state
    return elliptical_slice(rng, approximation, state.fits[k].noncentred, here, evaluate)


def slice_weights(
    rng: np.random.Generator, target: TargetDensity, state: ChainState, approximation: Laplace
) -> ChainState:
    """Move the rule weights with the atoms summed out, and then redraw those."""
    old, sites = state.at, np.arange(target.n_sites)
    has_atoms = len(old.world) > len(sites)
    unary = target.network.unary_holding(sites, old.world[sites])

    def given(at: Position, by_gate: float) -> tuple[float, ChainState]:
        rules = target.rules(at.weights)
        score = (
            target.engine.solve(unary, rules.weights).log_z
            if has_atoms
            else rules.log_score(old.world)
        )
        return by_gate + score, state._replace(at=at, by_gate=by_gate)

    def evaluate(weights: Floats) -> tuple[float, ChainState]:
        at = old._replace(weights=weights)
        return given(at, target.by_gate(at))

    proposal = elliptical_slice(
        rng, approximation, old.weights, given(old, state.by_gate), evaluate
    )
    world = old.world
    if has_atoms:
        world = target.engine.draw(rng, world, unary, target.rules(proposal.at.weights).weights)
    proposal = target.changed(proposal, world=world)
    return proposal if accepts(rng, proposal.extra - state.extra) else state


def elliptical_slice(
    rng: np.random.Generator,
    approximation: Laplace,
    point: Floats,
    current: tuple[float, ChainState],
    evaluate: Callable[[Floats], tuple[float, ChainState]],
) -> ChainState:
    """Generalised elliptical slice sampling (Nishihara, Murray and Adams 2014).

    The density is written as a Student t around the approximation, times a remainder. The closer
    the approximation, the fewer the evaluations and the more independent the draw. `evaluate`
    gives a point's log density and its state; `current` is that of `point`.
    """
    here = approximation.standardise(point)
    if not here.size:
        return current[1]
    level = current[0] - _log_student(here) - rng.standard_exponential()
    variance = (DEGREES_OF_FREEDOM + here @ here) / rng.chisquare(DEGREES_OF_FREEDOM + here.size)
    across = sqrt(variance) * rng.standard_normal(here.size)
    angle = 2 * pi * rng.random()
    low, high = angle - 2 * pi, angle
    for _ in range(MAX_SHRINKS):
        there = cos(angle) * here + sin(angle) * across
        log_density, found = evaluate(approximation.place(there, point))
        if log_density - _log_student(there) > level:
            return found
        low, high = (angle, high) if angle < 0 else (low, angle)
        angle = low + (high - low) * rng.random()
    return current[1]


def redraw_from_prior(
    rng: np.random.Generator, target: TargetDensity, state: ChainState, k: int
) -> ChainState:
    """An independence sampler (Tierney 1994) of a few entries, from the priors' Normal summaries.

    Below some level the data cannot tell one noise or amplitude from another. That leaves a long
    plateau, shaped by the prior, which the curvature at the mode does not show.
    """
    expert, fit = target.experts[k], state.fits[k]
    parameters = expert.process.parameters
    if not len(expert.centred):
        return state
    chosen = rng.permutation(expert.centred)[: rng.geometric(ONE_ENTRY)]
    noncentred = fit.noncentred.copy()
    start, scale = parameters.start[chosen], parameters.scale[chosen]
    old, new = (noncentred[chosen] - start) / scale, rng.standard_normal(len(chosen))
    noncentred[chosen] = start + scale * new
    proposal, by_proposal = _moved(target, state, k, noncentred), 0.5 * (new @ new - old @ old)
    log_ratio = proposal.noncentred_log_density - state.noncentred_log_density + by_proposal
    return proposal if accepts(rng, log_ratio) else state


def _moved(target: TargetDensity, state: ChainState, k: int, noncentred: Floats) -> ChainState:
    fits = list(state.fits)
    fits[k] = target.experts[k].at(noncentred, fits[k].rows, state.at.seed, is_noncentred=True)
    return target.assemble(state.at, fits, state)


def _log_student(standard: Floats) -> float:
    exponent = -0.5 * (DEGREES_OF_FREEDOM + standard.size)
    return exponent * log1p(standard.dot(standard) / DEGREES_OF_FREEDOM)
