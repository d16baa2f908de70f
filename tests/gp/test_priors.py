"""Priors against SciPy's densities, and after saving."""

import json

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.optimize import approx_fprime

from mlxgp_pymc.gp import hierarchy
from mlxgp_pymc.gp.parameters import Parameters
from mlxgp_pymc.gp.priors import Prior

CASES = {
    "normal": (pm.Normal.dist(1, 2), False, stats.norm(1, 2)),
    "positive normal": (pm.Normal.dist(1, 2), True, stats.truncnorm(-0.5, np.inf, 1, 2)),
    "lognormal": (pm.LogNormal.dist([0, 1], 0.5), True, stats.lognorm(0.5, scale=np.exp([0, 1]))),
    "gamma": (pm.Gamma.dist(2, 4), True, stats.gamma(2, scale=0.25)),
    "uniform": (pm.Uniform.dist(1, 3), True, stats.uniform(1, 2)),
    "shifted": (pm.HalfNormal.dist(2) + 1, True, stats.halfnorm(1, 2)),
    "reflected": (3 - pm.Exponential.dist(1), False, stats.weibull_max(1, 3)),
    "reciprocal": (1 / pm.Gamma.dist(3, 2), True, stats.invgamma(3, scale=2)),
    "skewed": (pm.SkewNormal.dist(alpha=2, mu=1, sigma=3), False, stats.skewnorm(2, 1, 3)),
    "circular": (pm.VonMises.dist(0, 2), False, stats.vonmises(2)),
    "multivariate": (
        pm.MvNormal.dist([1, 2], [[1, 0.5], [0.5, 2]]),
        False,
        stats.multivariate_normal([1, 2], [[1, 0.5], [0.5, 2]]),
    ),
    "mixture": (
        pm.Mixture.dist([0.3, 0.7], [pm.Uniform.dist(1, 3), pm.Uniform.dist(2, 5)]),
        True,
        stats.Mixture([stats.Uniform(a=1, b=3), stats.Uniform(a=2, b=5)], weights=[0.3, 0.7]),
    ),
    "upper bound": (pm.TruncatedNormal.dist(0, 1, upper=1), False, stats.truncnorm(-np.inf, 1)),
    "truncated": (pm.Truncated.dist(pm.Exponential.dist(1), upper=2), True, stats.truncexpon(2)),
}


@pytest.mark.parametrize(("given", "positive", "peer"), CASES.values(), ids=CASES)
def test_free_density_and_its_saved_form(given, positive, peer):
    prior = Prior.of(given, "a", positive=positive)
    for form in (prior, Prior.from_state(json.loads(json.dumps(prior.to_state())), "a", {})):
        parameters = Parameters({"fixed": Prior.of(3, "fixed"), "a": form})
        free = parameters.start + 0.3
        values = parameters.values(free)
        slope = np.diag(np.atleast_2d(approx_fprime(free, lambda f, p=parameters: p.flat(f)[1:])))
        density, gradient = parameters.log_prior(free)
        assert density == pytest.approx(
            np.sum(peer.logpdf(values["a"])) + np.log(slope).sum(), abs=1e-5
        )
        numeric = approx_fprime(free, lambda f, p=parameters: p.log_prior(f)[0])
        assert gradient == pytest.approx(numeric, abs=1e-5)
        assert parameters.pull_back(free, {"a": 1.0}) == pytest.approx(slope, abs=1e-5)
        assert parameters.unconstrained(values) == pytest.approx(free)


def test_draws_keep_to_the_bounds_and_share_a_parent():
    parent, rng = pm.Normal.dist(0, 1), np.random.default_rng(0)
    given = {name: pm.LogNormal.dist(parent, 0.5) for name in "ab"}
    given["c"] = pm.NormalMixture.dist([0.5, 0.5], [0, 0], sigma=1)
    priors = {name: Prior.of(prior, name, positive=True) for name, prior in given.items()}
    drawn = hierarchy.draw(priors, 1000, rng)
    assert np.corrcoef(np.log([drawn["a"], drawn["b"]]))[0, 1] == pytest.approx(0.8, abs=0.04)
    assert stats.kstest(drawn["c"], stats.halfnorm.cdf).pvalue > 0.01


def test_one_distribution_serves_many_models():
    given = pm.Gamma.dist(2, 4)
    for name in ("first", "second"):
        with pm.Model() as model:
            Prior.of(given, name).register(name)
        assert [variable.name for variable in model.free_RVs] == [name]
    assert given.name is None


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (-1, "positive"),
        (np.nan, "finite"),
        ("2", "takes a number"),
        (pm.Gamma, "takes a number"),
        (pm.Poisson.dist(3), "continuous"),
        (pm.Censored.dist(pm.Normal.dist(), 1, None), "continuous"),
        (pm.Normal.dist(-50, 1) + 1, "no mass"),
        (pm.HalfFlat.dist(), "proper"),
    ],
)
def test_an_unusable_prior_is_refused(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Prior.of(given, "noise", positive=True)


FAMILIES = [
    pm.Beta.dist(2, 3),
    pm.Cauchy.dist(1, 2),
    pm.Gumbel.dist(1, 2),
    pm.HalfCauchy.dist(2),
    pm.HalfStudentT.dist(3, 2),
    pm.InverseGamma.dist(3, 2),
    pm.Kumaraswamy.dist(2, 3),
    pm.Laplace.dist(1, 2),
    pm.LogitNormal.dist(1, 2),
    pm.NormalMixture.dist([0.3, 0.7], [0, 2], sigma=1, shape=2),
    pm.Pareto.dist(3, 2),
    pm.StudentT.dist(4, mu=[1, 2], sigma=2),
    pm.Triangular.dist(1, 4, 2),
    pm.Wald.dist(1, 2),
    pm.Weibull.dist(2, 3),
    pm.math.exp(pm.StudentT.dist(4) / 2),
]


@pytest.mark.parametrize("given", FAMILIES, ids=str)
def test_a_saved_prior_keeps_its_density(given):
    prior = Prior.of(given, "a", positive=True)
    again = Prior.from_state(json.loads(json.dumps(prior.to_state())), "a", {})
    point = np.ravel(prior.centre + 0.7 * prior.scale)
    assert again.exact_log_density(point)[0] == pytest.approx(prior.exact_log_density(point)[0])


def test_a_vector_prior_adds_only_its_own_dimension():
    with pm.Model(coords={"input": ["a", "b"]}) as model:
        Prior.of(pm.Gamma.dist([2, 3], 1), "ls").register("ls", "input")
    assert list(model.coords) == ["input"]
    assert model.named_vars_to_dims["ls"] == ("input",)
