"""Priors against SciPy's densities, and kernels' gradients against finite differences."""

import json

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.optimize import approx_fprime

from mlxgp_pymc.gp.kernels import Kernel
from mlxgp_pymc.gp.parameters import Parameters
from mlxgp_pymc.gp.priors import Prior

CASES = {
    "normal": (pm.Normal.dist(1, 2), False, stats.norm(1, 2)),
    "positive normal": (pm.Normal.dist(1, 2), True, stats.truncnorm(-0.5, np.inf, 1, 2)),
    "lognormal": (pm.LogNormal.dist([0, 1], 0.5), True, stats.lognorm(0.5, scale=np.exp([0, 1]))),
    "gamma": (pm.Gamma.dist(2, 4), True, stats.gamma(2, scale=0.25)),
    "uniform": (pm.Uniform.dist(1, 3), True, stats.uniform(1, 2)),
    "upper bound": (pm.TruncatedNormal.dist(0, 1, upper=1), False, stats.truncnorm(-np.inf, 1)),
    "truncated": (pm.Truncated.dist(pm.Exponential.dist(1), upper=2), True, stats.truncexpon(2)),
}


@pytest.mark.parametrize(("given", "positive", "peer"), CASES.values(), ids=CASES)
def test_free_density_and_its_saved_form(given, positive, peer):
    prior = Prior.of(given, "a", positive=positive)
    for form in (prior, Prior.from_json(json.loads(json.dumps(prior.to_json())))):
        parameters = Parameters({"fixed": Prior.of(3, "fixed"), "a": form})
        free = parameters.start + 0.3
        values = parameters.values(free)
        slope = np.diag(np.atleast_2d(approx_fprime(free, lambda f, p=parameters: p.flat(f)[1:])))
        density, gradient = parameters.log_prior(free)
        assert density == pytest.approx(np.sum(peer.logpdf(values["a"]) + np.log(slope)), abs=1e-5)
        numeric = approx_fprime(free, lambda f, p=parameters: p.log_prior(f)[0])
        assert gradient == pytest.approx(numeric, abs=1e-5)
        assert parameters.pull_back(free, {"a": 1.0}) == pytest.approx(slope, abs=1e-5)
        assert parameters.unconstrained(values) == pytest.approx(free)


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
        (pm.HalfFlat.dist(), "proper"),
    ],
)
def test_an_unusable_prior_is_refused(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Prior.of(given, "noise", positive=True)


def test_kernel_gradient():
    kernel = Kernel(
        lambda a, ls: a * pm.gp.cov.Matern32(2, ls) + pm.gp.cov.Linear(2, 0), a=2.0, ls=[1.0, 3.0]
    )
    rng = np.random.default_rng(0)
    X, cotangent, flat = rng.normal(size=(6, 2)), rng.normal(size=(6, 6)), np.array([2.0, 1.0, 3.0])
    numeric = approx_fprime(flat, lambda v: np.sum(cotangent * kernel.matrix(kernel.named(v), X)))
    gradient = kernel.gradient(kernel.named(flat), X, cotangent)
    assert np.hstack(list(gradient.values())) == pytest.approx(numeric, abs=1e-4)
    assert not kernel.is_stationary(2)


def test_a_vector_prior_adds_only_its_own_dimension():
    with pm.Model(coords={"input": ["a", "b"]}) as model:
        Prior.of(pm.Gamma.dist([2, 3], 1), "ls").register("ls", "input")
    assert list(model.coords) == ["input"]
    assert model.named_vars_to_dims["ls"] == ("input",)
