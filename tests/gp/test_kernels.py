"""Kernels' values against PyMC's, and their gradients against finite differences."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy.optimize import approx_fprime

from mlxgp_pymc.gp.kernels import Kernel
from mlxgp_pymc.gp.parameters import Parameters
from mlxgp_pymc.gp.stationary import CLOSED_FORMS
from mlxgp_pymc.gp.tensors import INTERPRETED, evaluate

cov = pm.gp.cov
KERNELS = [
    *(Kernel(family, **p) for family in CLOSED_FORMS for p in ({"ls": 2}, {"ls_inv": [1, 0.3]})),
    Kernel(lambda a, ls: a * cov.Matern32(2, ls) + cov.Linear(2, 0), a=2.0, ls=[1.0, 3.0]),
]


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_values_and_gradient(kernel):
    rng, parameters = np.random.default_rng(0), Parameters(kernel.priors)
    X, cotangent = rng.normal(size=(6, 2)), rng.normal(size=(6, 6))
    flat, named = parameters.flat(parameters.start), parameters.named
    with pytensor.config.change_flags(mode=INTERPRETED):
        expected = evaluate(kernel.covariance(named(flat), 2)(X, X[:4] + 0.5))
        np.testing.assert_allclose(kernel.matrix(named(flat), X, X[:4] + 0.5), expected, atol=1e-6)
        numeric = approx_fprime(
            flat, lambda v: np.sum(cotangent * kernel.matrix(named(v), X)), 1e-6
        )
        gradient = kernel.gradient(named(flat), X, cotangent)
    assert np.hstack(list(gradient.values())) == pytest.approx(numeric, abs=1e-4)
    assert kernel.is_stationary(2) == (kernel.name != "custom")
