"""Counts and Booleans against adaptive quadrature."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from mlxgp_pymc.gp.likelihoods import Bernoulli, Poisson

PMF = {
    Poisson: lambda y, f: stats.poisson.pmf(y, np.exp(f)),
    Bernoulli: lambda y, f: stats.bernoulli.pmf(y, special.expit(f)),
}


def tilted(kind, y, mean, variance):
    f = mean + variance**0.5 * np.linspace(-12, 12, 200_001)
    density = PMF[kind](y, f) * stats.norm.pdf(f, mean, variance**0.5)
    total = integrate.trapezoid(density, f)
    centre = integrate.trapezoid(f * density, f) / total
    return np.log(total), centre, integrate.trapezoid((f - centre) ** 2 * density, f) / total


@pytest.mark.parametrize(
    ("kind", "y"), [(Poisson, 0), (Poisson, 3), (Poisson, 500), (Bernoulli, 0), (Bernoulli, 1)]
)
@pytest.mark.parametrize(("mean", "variance"), [(1.0, 0.5), (-2.0, 4.0), (6.0, 0.3)])
def test_a_site_moves_a_belief_as_its_measurement_does(kind, y, mean, variance):
    log_z, value, own = kind(0.0, 1.0).sites(y, mean, variance)
    gain = variance / (variance + own)
    found = log_z, mean + gain * (value - mean), (1 - gain) * variance
    assert found == pytest.approx(tilted(kind, y, mean, variance), abs=2e-3, rel=2e-3)


@pytest.mark.parametrize("kind", PMF)
def test_a_known_function_gives_the_probability_itself(kind):
    f = np.array([-8.0, 0.3, 4.0])
    found = kind(0.0, 1.0).log_predictive(np.ones(3), f, np.zeros(3))
    assert found == pytest.approx(np.log(PMF[kind](1, f)), abs=1e-12)


@pytest.mark.parametrize("variances", [(0.0, 0.0), (0.01, 0.02), (0.8, 0.3)])
def test_a_mixture_of_counts_has_the_moments_and_quantiles_of_its_probabilities(variances):
    likelihood, counts = Poisson(0.0, 1.0), np.arange(3000.0)
    weights, means, variances = np.array([[[0.7, 0.3]], [[0.5, 3.5]], [variances]])
    pmf = np.exp(likelihood.log_predictive(counts[:, None], means, variances)) @ weights[0]
    mixture, mean = likelihood.mixture(weights, means, variances), pmf @ counts
    assert mixture.mean() == pytest.approx([mean], rel=1e-4)
    assert mixture.sd() == pytest.approx([np.sqrt(pmf @ (counts - mean) ** 2)], rel=1e-4)
    for probability in (0.025, 0.3, 0.9, 0.975):
        assert mixture.quantile(probability) == [np.searchsorted(pmf.cumsum(), probability)]
