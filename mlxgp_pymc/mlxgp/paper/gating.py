"""The paper's gate at new inputs: a GP for each expert's weight, and a softmax (equation 4).

These GPs are fitted when they are asked for, so they rely on no default that a saved result lacks.
"""

from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
from scipy import special

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.likelihoods import Gaussian
from mlxgp_pymc.mlxgp.expert import Expert
from mlxgp_pymc.mlxgp.observations import Observations
from mlxgp_pymc.mlxgp.output import Output
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.process import Process

HARDNESS = 6.0  # the paper's r
JITTER = 0.01  # the paper treats the weights as free of noise
EXACT_POINTS_PER_INPUT = 750


@dataclass(frozen=True, eq=False)
class _Pooled(Gaussian):
    """Each row has a further `variance`, so that one row can stand for several alike."""

    variance: Floats

    def pseudo_observations(self, y: Floats) -> tuple[Floats, Floats]:
        return y, self.variance


def gating_weights(problem: Problem, site_probabilities: Floats, rows: Observations) -> Floats:
    """The weight of each expert at new rows: (rows, experts)."""
    known, everywhere = problem.observations, np.ones(len(problem.table))
    means, recipe = [], {**Gaussian.constants, **problem.processes[0].recipe}
    # Rows at one site and input repeat one weight. Unpooled, Fisher scoring would stop at a
    # slightly different point, and so move the answers of saved results.
    places = np.column_stack([known.site, known.x])
    _, first, place, counts = np.unique(
        places, axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    is_first, noise = first[place] == np.arange(len(place)), JITTER / np.sqrt(counts.max())
    variance = np.maximum(JITTER**2 / counts[place] - noise**2, 0)
    for weights, dummy in zip(site_probabilities.T, problem.gate.dummy_belief(), strict=True):
        expert = Expert(pm.gp.cov.Matern52, mean=dummy, noise=noise)
        y = weights[known.site]
        likelihood = _Pooled(**vars(Gaussian.of(y)), variance=variance)
        pooled = replace(known, y=np.where(is_first, y, np.nan), likelihood=likelihood)
        process = Process("gate", expert, pooled, recipe)
        process = process.with_solver(_solver(process.output))
        unconstrained = process.optimise(process.parameters.start, everywhere).unconstrained
        means.append(process.predict(unconstrained, everywhere, rows)[0, 0])
    return special.softmax(HARDNESS * np.column_stack(means), axis=1)


def _solver(output: Output) -> str:
    """Not `choose_solver`, whose default may change under a saved result."""
    points = output.points
    is_small = np.bincount(points.group).max() <= EXACT_POINTS_PER_INPUT * np.clip(
        points.x.shape[1], 2, 4
    )
    return "exact" if is_small or (points.x.shape[1] == 1 and points.one_per_site) else "neighbours"
