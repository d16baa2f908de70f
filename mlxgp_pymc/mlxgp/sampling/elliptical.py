"""Update one expert's hyperparameters, with no gradient and no step size to tune.

This is generalised elliptical slice sampling (Nishihara, Murray and Adams 2014). The density is
written as a Student t around the Laplace approximation, times a remainder. The closer the
approximation, the fewer the evaluations and the more independent the draw.
"""

from math import cos, log1p, pi, sin, sqrt

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mlxgp.sampling.atlas import Laplace
from mlxgp_pymc.mlxgp.sampling.target import State, Target

DEGREES_OF_FREEDOM = 4.0
MAX_SHRINKS = 40


def update_hyperparameters(
    rng: np.random.Generator, target: Target, state: State, k: int, approximation: Laplace
) -> State:
    """A draw that leaves p(theta_k | world, y) invariant."""
    here = approximation.standardise(state.free[k])
    if not here.size:
        return state
    level = state.log_density - _log_student(here) - rng.standard_exponential()
    variance = (DEGREES_OF_FREEDOM + here @ here) / rng.chisquare(DEGREES_OF_FREEDOM + here.size)
    across = sqrt(variance) * rng.standard_normal(here.size)
    angle = 2 * pi * rng.random()
    low, high = angle - 2 * pi, angle
    free = list(state.free)
    for _ in range(MAX_SHRINKS):
        there = cos(angle) * here + sin(angle) * across
        free[k] = approximation.place(there, state.free[k])
        proposal = target.state(state.world, free, state)
        if proposal.log_density - _log_student(there) > level:
            return proposal
        low, high = (angle, high) if angle < 0 else (low, angle)
        angle = low + (high - low) * rng.random()
    return state


def _log_student(standard: Floats) -> float:
    exponent = -0.5 * (DEGREES_OF_FREEDOM + standard.size)
    return exponent * log1p(standard @ standard / DEGREES_OF_FREEDOM)
