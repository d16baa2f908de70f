"""The estimate for counts and Booleans under a Gaussian process, against quadrature."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import mlxgp_pymc as mx
from mlxgp_pymc.mlxgp.density import PAPER
from mlxgp_pymc.mlxgp.log_marginal import log_marginal
from tests.mlxgp.mcmc.two_series import CORRELATIONS

# Two rows share an input, the fourth is another expert's, and the last is a series of its own.
DATA = pd.DataFrame({"x": [0.0, 1, 1, 2, 3, 0], "g": list("aaaaab"), "heat": [1.0, -1, 2, 0, 1, 0]})
ROWS, POINT = np.array([1, 1, 1, 0, 1, 1], bool), [0, 1, 1, 2, 3]
MEASURED = {"poisson": [0, 3, 1, 9, 12, 2], "bernoulli": [0, 1, 0, 1, 1, 0]}


@pytest.mark.parametrize("kernel", [pm.gp.cov.Matern52, pm.gp.cov.ExpQuad])
@pytest.mark.parametrize("likelihood", MEASURED)
def test_the_estimate_is_unbiased(likelihood, kernel):
    y, expert = np.array(MEASURED[likelihood]), mx.Expert(kernel, 0.5, 0.8, 1.5, linear=["heat"])
    model = mx.MLxGP(DATA.assign(y=y), "x", "y", {"A": expert}, group="g", likelihood=likelihood)
    output = model.problem.processes[0].output
    values = output.hyperparameters(np.array([0.3]))

    x, (nodes, weights) = np.array([0.0, 1, 3, 1000]), special.roots_hermitenorm(28)
    root = np.linalg.cholesky(CORRELATIONS[kernel](abs(x[:, None] - x) / 1.5))
    grid = np.array(list(product(range(len(nodes)), repeat=len(x))))
    f = output.mean(values)[ROWS] + 0.8 * (nodes[grid] @ root.T)[:, POINT]
    given = (
        stats.poisson(np.exp(f)) if likelihood == "poisson" else stats.bernoulli(special.expit(f))
    )
    exact = (weights / weights.sum())[grid].prod(axis=1) @ given.pmf(y[ROWS]).prod(axis=1)

    found = log_marginal(output, values, y * 1.0, ROWS, PAPER, range(1000))[0]
    assert found == pytest.approx(np.log(exact), abs=0.015)
