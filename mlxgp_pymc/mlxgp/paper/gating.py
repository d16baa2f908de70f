"""The paper's gate at new inputs: a GP for each expert's weight, and a softmax (equation 4)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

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


class GatingGP(NamedTuple):
    """What was fitted to one expert's weights."""

    solver: str
    hyperparameters: dict[str, Floats]


def fit_gating(problem: Problem, site_probabilities: Floats) -> list[GatingGP]:
    found, everywhere = [], np.ones(len(problem.table))
    for process in _processes(problem, site_probabilities):
        solver, parameters = _solver(process.output), process.parameters
        mode = process.with_solver(solver).optimise(parameters.start, everywhere)
        found.append(GatingGP(solver, process.hyperparameters(mode.unconstrained)))
    return found


def gating_weights(
    problem: Problem, site_probabilities: Floats, gating: Sequence[GatingGP], rows: Observations
) -> Floats:
    """The weight of each expert at new rows: (rows, experts)."""
    pairs = zip(_processes(problem, site_probabilities), gating, strict=True)
    means = [
        process.output.with_solver(solver).predict(values, np.ones(len(problem.table)), rows)[0]
        for process, (solver, values) in pairs
    ]
    return special.softmax(HARDNESS * np.column_stack(means), axis=1)


def _processes(problem: Problem, site_probabilities: Floats) -> Iterator[Process]:
    known, recipe = problem.observations, {**Gaussian.constants, **problem.processes[0].recipe}
    # Rows at one site and input repeat one weight. Unpooled, Fisher scoring would stop at a
    # slightly different point, and so move the answers of format 1, which does not hold it.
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
        yield Process("gate", expert, pooled, recipe)


def _solver(output: Output) -> str:
    """Not `choose_solver`, whose default may change under a saved result."""
    points = output.points
    is_small = np.bincount(points.group).max() <= EXACT_POINTS_PER_INPUT * np.clip(
        points.x.shape[1], 2, 4
    )
    return "exact" if is_small or (points.x.shape[1] == 1 and points.one_per_site) else "neighbours"
