"""Quantiles of a mixture against SciPy's root finder."""

import numpy as np
import pytest
from scipy import optimize, stats

from mlxgp_pymc.gp.mixture import Mixture


@pytest.mark.parametrize("probability", [1e-6, 0.025, 0.5, 0.9])
@pytest.mark.parametrize(("spread", "offset"), [(0.1, 0), (3, 0), (100, 0), (10, 1e9)])
def test_quantiles_are_the_roots_of_the_distribution_function(probability, spread, offset):
    rng = np.random.default_rng(0)
    weights = rng.dirichlet(np.full(5, 0.5), 10)
    means, sds = rng.normal(0, spread, weights.shape), rng.lognormal(0, 1, weights.shape)

    def excess(y, row):
        return weights[row] @ stats.norm.cdf(y, means[row], sds[row]) - probability

    expected = [optimize.brentq(excess, -1e4, 1e4, args=row) for row in range(10)]
    found = Mixture(weights, offset + means, sds).quantile(probability) - offset
    np.testing.assert_allclose(found, expected, atol=1e-8 + 1e-15 * offset)


def test_a_component_without_weight_has_no_say():
    mixture = Mixture(np.array([[1.0, 0.0]]), np.array([[2.0, -1e300]]), np.array([[3.0, 1.0]]))
    assert mixture.quantile(0.1) == pytest.approx(stats.norm.ppf(0.1, 2, 3))
