"""Elliptical slice and independence moves of one expert's hyperparameters, with no step size."""

from math import cos, log1p, pi, sin, sqrt

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mlxgp.mcmc.laplace import Laplace
from mlxgp_pymc.mlxgp.mcmc.target import ChainState, TargetDensity, accepts

DEGREES_OF_FREEDOM = 4.0
MAX_SHRINKS = 40
ONE_ENTRY = 0.6


def elliptical_slice(
    rng: np.random.Generator,
    target: TargetDensity,
    state: ChainState,
    k: int,
    approximation: Laplace,
) -> ChainState:
    """Generalised elliptical slice sampling (Nishihara, Murray and Adams 2014).

    The density is written as a Student t around the Laplace approximation, times a remainder. The
    closer the approximation, the fewer the evaluations and the more independent the draw.
    """
    fit = state.fits[k]
    here = approximation.standardise(fit.noncentred)
    if not here.size:
        return state
    level = state.noncentred_log_density - _log_student(here) - rng.standard_exponential()
    variance = (DEGREES_OF_FREEDOM + here @ here) / rng.chisquare(DEGREES_OF_FREEDOM + here.size)
    across = sqrt(variance) * rng.standard_normal(here.size)
    angle = 2 * pi * rng.random()
    low, high = angle - 2 * pi, angle
    for _ in range(MAX_SHRINKS):
        there = cos(angle) * here + sin(angle) * across
        proposal = target.moved(state, k, approximation.place(there, fit.noncentred))
        if proposal.noncentred_log_density - _log_student(there) > level:
            return proposal
        low, high = (angle, high) if angle < 0 else (low, angle)
        angle = low + (high - low) * rng.random()
    return state


def redraw_from_prior(
    rng: np.random.Generator, target: TargetDensity, state: ChainState, k: int
) -> ChainState:
    """An independence sampler (Tierney 1994) of a few entries, from the priors' Normal summaries.

    Below some level the data cannot tell one noise or amplitude from another. That leaves a long
    plateau, shaped by the prior, which the curvature at the mode does not show.
    """
    expert, fit = target.experts[k], state.fits[k]
    parameters, candidates = (
        expert.process.parameters,
        expert.moving[expert.moving != expert.mean],
    )
    if not len(candidates):
        return state
    chosen = rng.permutation(candidates)[: rng.geometric(ONE_ENTRY)]
    noncentred = fit.noncentred.copy()
    noncentred[chosen] = parameters.draw(rng)[chosen]
    proposal = target.moved(state, k, noncentred)
    old, new = (
        (point - parameters.start) / parameters.scale for point in (fit.noncentred, noncentred)
    )
    by_proposal = 0.5 * (new[chosen] ** 2 - old[chosen] ** 2).sum()
    log_ratio = proposal.noncentred_log_density - state.noncentred_log_density + by_proposal
    return proposal if accepts(rng, log_ratio) else state


def _log_student(standard: Floats) -> float:
    exponent = -0.5 * (DEGREES_OF_FREEDOM + standard.size)
    return exponent * log1p(standard @ standard / DEGREES_OF_FREEDOM)
