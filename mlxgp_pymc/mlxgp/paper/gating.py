"""The paper's gate at new inputs: a GP for each expert's weight, and a softmax (equation 4)."""

from dataclasses import replace

import numpy as np
from scipy import special

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mlxgp.expert import Expert
from mlxgp_pymc.mlxgp.observations import Observations
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.process import Process

HARDNESS = 6.0  # the paper's r
JITTER = 0.01  # the paper treats the weights as free of noise


def gating_weights(
    problem: Problem, site_probabilities: Floats, rows: Observations, hardness: float = HARDNESS
) -> Floats:
    """The weight of each expert at new rows: (rows, experts)."""
    known, everywhere = problem.observations, np.ones(len(site_probabilities))
    means = []
    for weights, dummy in zip(site_probabilities.T, problem.gate.dummy_belief(), strict=True):
        expert = Expert(mean=dummy, noise=JITTER)
        process = Process("gate", expert, replace(known, y=weights[known.site]))
        unconstrained = process.optimise(process.parameters.start, everywhere).unconstrained
        means.append(process.predict(unconstrained, everywhere, rows)[0])
    return special.softmax(hardness * np.column_stack(means), axis=1)
