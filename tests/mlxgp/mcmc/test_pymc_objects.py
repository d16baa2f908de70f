"""Data, model variables and unusual priors and kernels give what they mean in PyMC."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats

import mlxgp_pymc as mx
from mlxgp_pymc.gp.tensors import INTERPRETED
from tests.mlxgp.mcmc import tiny

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(not converged|too few draws)", "ignore:Numba will use"
)

QUICK = {"chains": 1, "random_seed": 1, "quiet": True, "compute_convergence_checks": False}
WORLD = {"expert": np.array([0, 0, 1, 1, 0, 1]), "atoms": np.array([1])}
INDEX = tiny.WORLDS.tolist().index([*WORLD["expert"], *WORLD["atoms"]])
NEW = pd.DataFrame({"x": [0.5, 6.0]})


def assert_same_answers(found, expected):
    np.testing.assert_array_equal(found.worlds(), expected.worlds())
    xr.testing.assert_allclose(found.predict(NEW), expected.predict(NEW))
    pd.testing.assert_frame_equal(found.diagnostics, expected.diagnostics)


def drawn_by_pymc(model, built):
    return model.result_from(pm.sample(30, tune=5, model=built, **QUICK))


def assert_matches_quadrature(result, draws, grid, logs):
    """`draws` is (draws, quantities), `grid` (points, quantities) and `logs` (points, worlds)."""
    found = tiny.sampled_marginals(result.sampled["posterior"])
    np.testing.assert_allclose(found, tiny.marginals(logs), atol=0.06)
    weights = special.softmax(logs).sum(axis=1)
    mean = weights @ grid
    sd = np.sqrt(weights @ (grid - mean) ** 2)
    np.testing.assert_allclose((draws.mean(axis=0) - mean) / sd, 0, atol=0.2)
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=0.15)


def columns(group, *names):
    return np.column_stack([np.ravel(group[name]) for name in names])


def test_a_built_model_follows_set_data():
    with pm.Model():
        noise = pm.Data("s", 5.0)
    model = tiny.model(High_noise=noise / 10, Low_mean=pt.constant(0.25))
    built = model.build()
    logp = built.compile_logp(mode=INTERPRETED)
    for value in (5.0, 1.0):
        pm.set_data({"s": value}, model=built)
        values = {"High_noise": value / 10, "Low_mean": 0.25}
        assert logp(WORLD) == pytest.approx(tiny.log_joints(**values)[INDEX])
    plain = tiny.model(**values)
    assert_same_answers(drawn_by_pymc(model, built), drawn_by_pymc(plain, plain.build()))


def test_a_sample_keeps_the_data_that_it_was_drawn_under(tmp_path):
    with pm.Model() as holder:
        model = tiny.model(High_noise=pm.Data("s", 5.0))
    pm.set_data({"s": 0.1}, model=holder)
    result, prior = model.sample(30, tune=5, **QUICK), model.sample_prior_predictive(5, 0)
    pm.set_data({"s": 2.0}, model=holder)
    result.save(tmp_path / "sampled.nc")
    plain = tiny.model(High_noise=0.1)
    expected = plain.sample(30, tune=5, **QUICK)
    for found in (result, model.result_from(result.sampled), mx.load(tmp_path / "sampled.nc")):
        assert_same_answers(found, expected)
    xr.testing.assert_allclose(
        prior["prior_predictive"]["y"], plain.sample_prior_predictive(5, 0)["prior_predictive"]["y"]
    )


@pytest.mark.parametrize("intervene", [pm.do, pm.observe])
def test_a_hyperparameter_that_pymc_fixes_is_fixed_in_the_result(intervene, tmp_path):
    model, plain = tiny.model(High_noise=pm.LogNormal.dist(0, 1)), tiny.model(High_noise=0.1)
    changed = intervene(model.build(), {"High_noise": 0.1})
    result = model.result_from(pm.sample(1000, tune=20, model=changed, **QUICK))
    exact = tiny.marginals(tiny.log_joints(High_noise=0.1))
    np.testing.assert_allclose(result.worlds().mean(axis=0), exact, atol=0.06)
    assert result.hyperparameters.loc["High", "noise"] == pytest.approx(0.1)
    result.save(tmp_path / "sampled.nc")
    assert_same_answers(mx.load(tmp_path / "sampled.nc"), plain.result_from(result.sampled))


def test_a_result_has_the_levels_that_its_draws_were_made_under():
    def model(levels):
        return mx.MLxGP(tiny.DATA, "x", "y", tiny.model().experts, tiny.RULES, levels=levels)

    idata = pm.sample(30, tune=5, model=model(True).build(), **QUICK)
    assert model("auto").result_from(idata).problem.levels is True
    with pytest.raises(ValueError, match="levels=False"):
        model(False).result_from(idata)


def with_shared_parent():
    """The tiny model with two means about one random level, and the means' joint prior."""
    level = pm.Normal.dist(0.5, 0.5)
    model = tiny.model(Low_mean=pm.Normal.dist(level, 0.4), High_mean=pm.Normal.dist(level, 0.4))
    return model, stats.multivariate_normal([0.5, 0.5], 0.25 + 0.16 * np.eye(2))


def test_a_parent_that_experts_share_is_one_variable():
    model, joint = with_shared_parent()
    assert len(model.build().free_RVs) == len(["parent", "Low", "High", "expert", "atoms"])
    prior = columns(model.sample_prior_predictive(600, 0)["prior"], "Low_mean", "High_mean")
    np.testing.assert_allclose(np.cov(prior.T), joint.cov, atol=0.07)


@pytest.mark.slow
def test_a_parent_that_experts_share_is_sampled():
    model, joint = with_shared_parent()
    result = model.sample(2000, tune=200, target_accept=0.85, **QUICK)
    grid = np.array(list(product(np.linspace(-1.5, 2.7, 15), repeat=2)))
    logs = np.array([tiny.log_joints(Low_mean=low, High_mean=high) for low, high in grid])
    draws = columns(result.sampled["posterior"], "Low_mean", "High_mean")
    assert_matches_quadrature(result, draws, grid, logs + joint.logpdf(grid)[:, None])


def experts_with(covariance):
    """The tiny model, with one finished covariance for both experts."""
    keys = "mean", "amplitude", "noise"
    experts = {
        name: mx.Expert(covariance, **{key: values[key] for key in keys})
        for name, values in tiny.FIXED.items()
    }
    return mx.MLxGP(tiny.DATA, "x", "y", experts, tiny.RULES, **tiny.PAPER)


@pytest.mark.parametrize("is_enclosing", [True, False])
def test_a_variable_within_a_covariance_is_in_the_built_density(is_enclosing):
    with pm.Model() as own:
        model = experts_with(pm.gp.cov.ExpQuad(1, pm.LogNormal("ls", 0, 1)))
    with own if is_enclosing else pm.Model():
        built = model.build()
    assert {rv.name for rv in built.free_RVs} == {"ls", "expert", "atoms"}
    logp = built.compile_logp(mode=INTERPRETED)(WORLD | {"ls_log__": np.log(3.0)})
    exact = tiny.log_joints(Low_lengthscale=3.0, High_lengthscale=3.0)[INDEX]
    assert logp == pytest.approx(exact + stats.norm.logpdf(np.log(3.0)))


@pytest.mark.slow
def test_a_variable_within_a_covariance_is_sampled():
    with pm.Model():
        model = experts_with(pm.gp.cov.ExpQuad(1, pm.LogNormal("ls", 0, 1)))
    result = model.sample(1000, tune=200, **QUICK)
    grid = np.linspace(-4, 4, 21)[:, None]
    logs = [tiny.log_joints(Low_lengthscale=ls, High_lengthscale=ls) for [ls] in np.exp(grid)]
    draws = np.log(columns(result.sampled["posterior"], "ls"))
    assert_matches_quadrature(result, draws, grid, logs + stats.norm.logpdf(grid))


def test_sample_does_not_overlook_other_terms_of_an_enclosing_model():
    with pm.Model():
        level = pm.Normal("level")
        pm.Normal("sensor", level, observed=2.0)
        with pytest.raises(ValueError, match=r"'sensor'.*build\(\)"):
            tiny.model(Low_mean=level).sample()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "prior", "density", "ends"),
    [
        ("High_noise", pm.HalfNormal.dist(0.3) + 0.1, stats.halfnorm(0.1, 0.3).pdf, (0.1, 1.5)),
        (
            "High_mean",
            pm.NormalMixture.dist([0.3, 0.7], mu=[0.0, 1.5], sigma=0.2),
            lambda mean: stats.norm.pdf(mean[:, None], [0.0, 1.5], 0.2) @ [0.3, 0.7],
            (-1, 2.5),
        ),
        (
            "High_noise",
            pm.Mixture.dist([0.5, 0.5], [pm.Beta.dist(2, 8), pm.Beta.dist(8, 3)]),
            lambda noise: stats.beta.pdf(noise[:, None], [2, 8], [8, 3]).sum(axis=1),
            (0, 1),
        ),
    ],
    ids=["shifted", "mixture of Normals", "mixture of Betas"],
)
def test_unusual_priors_give_their_posterior(name, prior, density, ends):
    result = tiny.model(**{name: prior}).sample(800, tune=100, **QUICK)
    grid = np.linspace(*ends, 81)[1::2]
    logs = [tiny.log_joints(**{name: value}) for value in grid] + np.log(density(grid))[:, None]
    draws = columns(result.sampled["posterior"], name)
    assert_matches_quadrature(result, draws, grid[:, None], logs)
    assert ends[0] < draws.min()


def test_white_noise_is_independent_between_rows_that_share_an_input():
    model = experts_with(pm.gp.cov.ExpQuad(1, 1.5) + pm.gp.cov.WhiteNoise(1.0))
    same = {f"{name}_lengthscale": 1.5 for name in tiny.FIXED}
    same |= {f"{n}_noise": np.hypot(v["noise"], v["amplitude"]) for n, v in tiny.FIXED.items()}
    logs = tiny.log_joints(**same)
    assert model.build().compile_logp(mode=INTERPRETED)(WORLD) == pytest.approx(logs[INDEX])
    result = model.sample(1500, tune=20, **QUICK)
    np.testing.assert_allclose(result.worlds().mean(axis=0), tiny.marginals(logs), atol=0.05)
    expected = tiny.model(**same).result_from(result.sampled).idata["log_likelihood"]["y"]
    np.testing.assert_allclose(result.idata["log_likelihood"]["y"], expected, atol=1e-6)
    drawn = model.sample_prior_predictive(1500, 0)
    is_low = drawn["prior"]["expert"].to_numpy()[0, :, 1] == 0
    tied = drawn["prior_predictive"]["y"].to_numpy()[0, is_low, 1:3]
    assert np.diff(tied).std() == pytest.approx(2**0.5 * same["Low_noise"], rel=0.1)


@pytest.mark.slow
def test_float32_gives_the_same_posterior():
    with pytensor.config.change_flags(floatX="float32"):
        model = tiny.model(High_noise=pm.Gamma.dist(2, 5))
        own = model.sample(600, tune=50, **QUICK)
        by_pymc = model.result_from(pm.sample(600, tune=50, model=model.build(), **QUICK))
        assert np.isfinite(own.sample_posterior_predictive(0)["posterior_predictive"]["y"]).all()
        assert np.isfinite(model.sample_prior_predictive(5, 0)["prior_predictive"]["y"]).all()
    grid = np.linspace(0, 2, 81)[1::2]
    logs = [tiny.log_joints(High_noise=noise) for noise in grid]
    logs += stats.gamma.logpdf(grid, 2, scale=0.2)[:, None]
    for result in (own, by_pymc):
        draws = columns(result.sampled["posterior"], "High_noise")
        assert_matches_quadrature(result, draws, grid[:, None], logs)
