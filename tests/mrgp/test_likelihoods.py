import numpy as np
import pytest
from scipy import integrate, special, stats

from mlxgp_pymc.mrgp.ep.sites import EPSites, Normals
from mlxgp_pymc.mrgp.likelihoods import LogisticLink, MultinomialProbit, ProbitLink

LINKS = [(LogisticLink(), special.log_expit), (ProbitLink(), special.log_ndtr)]


@pytest.mark.parametrize(("likelihood", "log_link"), LINKS)
@pytest.mark.parametrize("y", [0.0, 1.0])
@pytest.mark.parametrize("mean", [-40, -6, -0.4, 2])
@pytest.mark.parametrize("variance", [0.01, 1, 30])
def test_tilted_moments_match_quadrature(likelihood, log_link, y, mean, variance):
    x = np.linspace(-130, 60, 190_001)
    logs = log_link((2 * y - 1) * x) + stats.norm.logpdf(x, mean, variance**0.5)
    weights = special.softmax(logs)
    first = weights @ x
    log_z, slope, curvature = likelihood.tilted(
        np.array([y]), np.array([[mean]]), np.array([[variance]])
    )
    assert log_z[0] == pytest.approx(special.logsumexp(logs) + np.log(x[1] - x[0]), abs=1e-4)
    assert mean + variance * slope[0, 0] == pytest.approx(first, abs=1e-4 * variance**0.5)
    assert variance - variance**2 * curvature[0, 0] == pytest.approx(
        weights @ (x - first) ** 2, rel=2e-4
    )


@pytest.mark.parametrize("likelihood", [LogisticLink(), ProbitLink()])
@pytest.mark.parametrize("mean", [-800.0, -40.0, 40.0, 800.0])
def test_a_site_far_from_its_label_is_finite(likelihood, mean):
    cavity = Normals(np.array([[mean]]), np.array([[2.0]]))
    tilted = likelihood.tilted(np.ones(1), *cavity)
    sites = EPSites.matching(cavity, tilted.slope, tilted.curvature, 1.0)
    assert np.isfinite([tilted.log_z[0], *np.ravel(sites)]).all()
    assert sites.precision[0, 0] > 0


def test_multinomial_probit_matches_quadrature_and_its_own_differences():
    likelihood, y = MultinomialProbit(3), np.array([1.0])
    mean, variance = np.array([[0.5, -0.3, 1.0]]), np.array([[0.5, 1.2, 2.0]])
    sd = np.sqrt(1 + variance[0])

    def integrand(t):
        below = special.ndtr((t - mean[0]) / sd)
        return stats.norm.pdf(t, mean[0, 1], sd[1]) * below[0] * below[2]

    tilted = likelihood.tilted(y, mean, variance)
    assert np.exp(tilted.log_z[0]) == pytest.approx(integrate.quad(integrand, -20, 20)[0], abs=1e-6)
    up, down = (
        likelihood.tilted(
            np.repeat(y, 3), mean + step * np.eye(3), variance.repeat(3, axis=0)
        ).log_z
        for step in (1e-3, -1e-3)
    )
    np.testing.assert_allclose(tilted.slope[0], (up - down) / 2e-3, atol=1e-4)
    np.testing.assert_allclose(
        tilted.curvature[0], (2 * tilted.log_z - up - down) / 1e-6, atol=1e-4
    )


@pytest.mark.parametrize("classes", [10, 60, 300])
@pytest.mark.parametrize("spread", [0.0, 3.0])
def test_the_winners_moments_match_a_fine_grid_among_many_classes(classes, spread):
    rng = np.random.default_rng(classes)
    mean, variance = rng.normal(0, spread, classes), rng.uniform(1, 4, classes)
    sd, t = np.sqrt(1 + variance), np.linspace(-30, 30, 6001)
    logs = stats.norm.logcdf(t[:, None], mean[1:], sd[1:]).sum(axis=1)
    logs += stats.norm.logpdf(t, mean[0], sd[0])
    weights = special.softmax(logs)
    log_z, slope, curvature = MultinomialProbit(classes).tilted(
        np.zeros(1), mean[None], variance[None]
    )
    assert log_z[0] == pytest.approx(special.logsumexp(logs) + np.log(t[1] - t[0]), abs=1e-4)
    assert mean[0] + sd[0] ** 2 * slope[0, 0] == pytest.approx(weights @ t, abs=1e-3)
    assert sd[0] ** 2 - sd[0] ** 4 * curvature[0, 0] == pytest.approx(
        weights @ (t - weights @ t) ** 2, rel=2e-3
    )
    assert slope.sum() == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("likelihood", [LogisticLink(), ProbitLink(), MultinomialProbit(3)])
def test_draws_follow_the_stated_probabilities(likelihood):
    latent = np.array([[0.8, -0.2, 0.1]])[:, : likelihood.width]
    draws = likelihood.draw(np.random.default_rng(0), latent.repeat(40_000, axis=0))
    stated = likelihood.probabilities(latent, 0 * latent)[0]
    np.testing.assert_allclose(np.bincount(draws.astype(int)) / len(draws), stated, atol=0.01)


def test_the_quick_logistic_moments_are_close_to_the_careful_ones():
    rng = np.random.default_rng(0)
    y, mean, variance = (
        rng.integers(2, size=3000) * 1.0,
        rng.normal(0, 9, (3000, 1)),
        rng.exponential(3, (3000, 1)),
    )
    quick, careful = (
        LogisticLink().quickly_tilted(y, mean, variance),
        LogisticLink().tilted(y, mean, variance),
    )
    for found, expected in zip(quick, careful, strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-3)


def test_many_classes_share_a_grid_at_no_cost_in_accuracy():
    rng = np.random.default_rng(0)
    mean, variance = rng.normal(0, 2, (20, 15)), rng.uniform(0, 3, (20, 15))
    shared, by_class = (MultinomialProbit(15, n).probabilities(mean, variance) for n in (10, 15))
    np.testing.assert_allclose(shared, by_class, atol=1e-3)
