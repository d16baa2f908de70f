"""PyMC's own objects as priors and kernels, submodels, options of sampling, and threads."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

import mlxgp_pymc as mx
from mlxgp_pymc.mrgp import nuts
from tests.mrgp.data import likes, ratings
from tests.mrgp.test_pymc_model import INTERPRETED, QUIET

cov = pm.gp.cov
ENTITIES, ROWS = ratings()
RNG = np.random.default_rng(0)
X = RNG.normal(size=(25, 2)).round(0)  # with repeats
Y = np.sin(X[:, 0]) + 0.2 * RNG.normal(size=25)
FIXED = {"y_mean": 0.0, "y_noise": 0.3, "y_point_profile": 1.0}


def regression(kernel, **priors):
    labels, options = {"y": mx.Label("point", pd.Series(Y))}, {"kernels": {"point": kernel}}
    return mx.MRGP(
        {"point": pd.DataFrame(X)},
        labels=labels,
        structure="paper",
        priors=FIXED | priors,
        **options,
    )


def evidence(covariance, noise=0.3):
    matrix = covariance(X).eval(**INTERPRETED) + noise**2 * np.eye(25)
    return pytest.approx(stats.multivariate_normal.logpdf(Y, cov=matrix), abs=2e-3)


def as_posterior(built, draws=3):
    tree = pm.sample_prior_predictive(draws, built, random_seed=0, compile_kwargs=INTERPRETED)
    groups = {name: group.to_dataset() for name, group in tree.children.items()}
    return xr.DataTree.from_dict(groups | {"posterior": groups["prior"]})


@pytest.mark.parametrize(
    ("kernel", "covariance"),
    [
        (mx.Kernel(cov.Matern52, ls_inv=0.25), cov.Matern52(2, ls=4)),
        (mx.Kernel(cov.ExpQuad, ls=2, active_dims=[0]), cov.ExpQuad(2, 2, active_dims=[0])),
        (mx.Kernel(cov.RatQuad, ls=2, alpha=0.5), cov.RatQuad(2, 0.5, 2)),
        (cov.ExpQuad(2, 1) + cov.WhiteNoise(0.4),) * 2,
    ],
)
def test_a_kernel_is_pymcs_covariance(kernel, covariance):
    model = regression(kernel)
    fit = model.fit()
    assert fit.log_evidence == evidence(covariance)
    matrix = covariance(X).eval(**INTERPRETED)
    means = matrix @ np.linalg.solve(matrix + 0.09 * np.eye(25), Y)
    np.testing.assert_allclose(fit.predict()["mean"], means, atol=1e-4)
    np.testing.assert_allclose(fit.predict(rows=[3, 3, 1])["mean"], means[[3, 3, 1]], atol=1e-4)
    built = model.build()
    effect = pytensor.function(
        [built["y_point_profile_field"]], built["y_point_effect"], **INTERPRETED
    )
    root = np.column_stack([effect(unit) for unit in np.eye(25)])
    np.testing.assert_allclose(root @ root.T, matrix, atol=1e-4)


@pytest.mark.parametrize("structure", ["auto", "paper"])
def test_a_class_with_more_than_a_lengthscale_gets_priors_for_all(structure):
    fit = likes(ENTITIES, ROWS, kernels={"movie": cov.RatQuad}, structure=structure).fit()
    assert any(name.endswith("_alpha") for name in fit.hyperparameters)


def test_data_and_constants_are_their_present_values():
    with pm.Model() as mine:
        noise, ls = pm.Data("s", 5.0), pm.Data("ls", 1.0)
        model = regression(cov.ExpQuad(2, ls), y_noise=noise, y_mean=pt.constant(0.0))
        first = model.fit()
        model.build()
        pm.set_data({"s": 0.5, "ls": 2.0})
    assert first.hyperparameters["y_noise"] == 5
    assert first.log_evidence == evidence(cov.ExpQuad(2, 1.0), 5.0)
    assert model.fit().log_evidence == evidence(cov.ExpQuad(2, 2.0), 0.5)
    with pm.Model(model=None):
        fresh = regression(cov.ExpQuad(2, 2.0), y_noise=0.5).build()
    point = {"y_point_profile_field": RNG.normal(size=25)}
    logps = [each.compile_logp(**INTERPRETED)(point) for each in (mine, fresh)]
    assert logps[0] == pytest.approx(logps[1])


def test_a_model_variable_in_a_kernel_is_learned():
    with pm.Model() as mine:
        model = regression(cov.ExpQuad(2, pm.LogNormal("ls", 2.0, 1.0)))
        model.build()
    plain = regression(mx.Kernel(cov.ExpQuad, ls=pm.LogNormal.dist(2.0, 1.0))).fit()
    assert model.fit().log_evidence == pytest.approx(plain.log_evidence, abs=0.1)
    assert {rv.name for rv in mine.free_RVs} == {"ls", "y_point_profile_field"}


def two_labels(**options):
    labels = {name: mx.Label("point", pd.Series(sign * Y)) for name, sign in (("y", 1), ("z", -2))}
    return mx.MRGP({"point": pd.DataFrame(X)}, labels=labels, **options)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_variable_that_two_targets_share_is_drawn_once_or_refused():
    with pm.Model():
        scale = pm.LogNormal("scale", 0, 1)
    model = two_labels(priors={"y_noise": scale, "z_noise": 2 * scale})
    with pytest.raises(ValueError, match="y_noise and z_noise both depend on scale"):
        model.fit()
    with pytest.raises(ValueError, match="both depend on scale"):
        two_labels(kernels={"point": cov.ExpQuad(2, scale)}).fit()
    options = {"nuts": {"max_treedepth": 2}, "nuts_sampler": "pymc", "compile_kwargs": INTERPRETED}
    drawn = model.sample(5, tune=5, chains=1, **options, **QUIET).idata["posterior"]
    np.testing.assert_allclose(2 * drawn["y_noise"], drawn["z_noise"])
    joint = two_labels(priors={"y_noise": scale, "z_noise": 2 * scale}, structure="paper").fit()
    assert 2 * joint.hyperparameters["y_noise"] == pytest.approx(joint.hyperparameters["z_noise"])


def test_fit_refuses_a_prior_with_a_discrete_parent():
    prior = pm.LogNormal.dist(pm.Bernoulli.dist(0.5), 1)
    with pytest.raises(ValueError, match="fit cannot learn y_noise"):
        two_labels(priors={"y_noise": prior}).fit()


def test_a_distribution_is_shared_only_as_a_parent():
    parent, own = pm.Normal.dist(0, 1), pm.HalfNormal.dist(1) + 0.1
    with pytest.raises(ValueError, match="both depend on one parent"):
        two_labels(priors={f"{name}_noise": pm.LogNormal.dist(parent, 1) for name in "yz"}).fit()
    assert two_labels(priors={"y_noise": own, "z_noise": own}).fit().converged


@pytest.mark.parametrize("structure", ["auto", "paper"])
def test_transformed_and_hierarchical_priors_are_followed(structure):
    def noise(prior):
        model = likes(ENTITIES, ROWS, "stars", structure=structure, priors={"likes_noise": prior})
        return model.fit().hyperparameters["likes_noise"]

    assert 1 < noise(pm.HalfNormal.dist(1) + 1) < 1.2
    nested = pm.LogNormal.dist(pm.Normal.dist(0, 1), 0.1)
    assert noise(nested) == pytest.approx(noise(pm.LogNormal.dist(0, 1.005)), rel=0.05)


@pytest.mark.parametrize("prior", [pm.Uniform.dist(5, 6), pm.HalfNormal.dist(1) + 5])
def test_the_mean_keeps_to_its_priors_support(prior):
    fit = likes(ENTITIES, ROWS, "stars", priors={"likes_mean": prior}).fit()
    assert 5 < fit.hyperparameters["likes_mean"] < 6
    assert abs(fit.predict(ROWS)["mean"] - ROWS["stars"].to_numpy()).mean() < 1


def test_single_precision_works():
    with pytensor.config.change_flags(floatX="float32"):
        model = regression(mx.Kernel(cov.RatQuad, ls=pm.Gamma.dist(400, 200), alpha=0.5))
        fit, built = model.fit(), model.build()
        assert np.isfinite(built.compile_logp(**INTERPRETED)(built.initial_point()))
    ls = fit.hyperparameters["y_point_profile_ls"]
    assert fit.log_evidence == evidence(cov.RatQuad(2, 0.5, ls))


def test_two_models_are_built_in_named_submodels():
    models = {
        "small": likes(ENTITIES, ROWS, rank=1),
        "large": likes(*ratings(1, 15, 9, 70), rank=2),
    }
    with pm.Model() as outer:
        for name, model in models.items():
            with pm.Model(name):
                model.build()
    tree = as_posterior(outer)
    for name, model in models.items():
        logs = model.result_from(tree, name).idata["log_likelihood"][f"{name}::likes"]
        assert logs.shape == (1, 3, len(model.observations()))


def test_a_hyperparameter_may_be_set_by_intervention():
    model = likes(ENTITIES, ROWS, "stars", rank=0)
    result = model.result_from(as_posterior(pm.do(model.build(), {"likes_noise": 0.7})))
    assert result.hyperparameters["likes_noise"] == pytest.approx(0.7)
    assert "likes_noise" not in result.diagnostics.index


def test_var_names_that_would_lose_the_result_are_refused_at_once(monkeypatch):
    monkeypatch.delattr(pm, "sample")
    with pytest.raises(ValueError, match="var_names leaves out"):
        likes(ENTITIES, ROWS).sample(var_names=["likes_mean"])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_options_of_nuts_are_passed_on():
    model = regression(cov.ExpQuad(2, 1), y_noise=pm.LogNormal.dist(pm.Normal.dist(-1, 1), 0.1))
    options = {"nuts": {"target_accept": 0.99, "max_treedepth": 2}, "nuts_sampler": "pymc"}
    draws = model.sample(10, tune=10, chains=1, compile_kwargs=INTERPRETED, **options, **QUIET)
    assert draws.idata["sample_stats"]["n_steps"].max() <= 3
    assert draws.idata["posterior"]["y_noise"].shape == (1, 10)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_ctrl_c_stops_every_chain_and_returns_the_draws_so_far():
    def sample(stop_at):
        def press(trace, draw):
            if draw.chain == 0 and draw.draw_idx == stop_at:
                signal.raise_signal(signal.SIGINT)

        options = {"nuts_sampler": "pymc", "compile_kwargs": INTERPRETED, "callback": press}
        return regression(cov.ExpQuad(2, 1)).sample(50, tune=5, chains=2, **options, **QUIET)

    assert sample(14).idata["log_likelihood"]["y"].shape == (1, 10, 25)
    with pytest.raises(KeyboardInterrupt):
        sample(2)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_the_draws_before_an_interrupt_are_kept():
    drawn = np.where(np.arange(10) < np.array([[10], [7], [0]]), 1.0, np.nan)
    group = xr.Dataset({"x": (("chain", "draw"), drawn)})
    tree = xr.DataTree.from_dict({"posterior": group, "sample_stats": group})
    assert nuts._completed(tree, "x")["sample_stats"]["x"].shape == (2, 7)
    with pytest.raises(KeyboardInterrupt):
        nuts._completed(xr.DataTree.from_dict({"posterior": group.isel(chain=[2])}), "x")


def test_fits_on_threads_equal_those_in_turn():
    kernel = mx.Kernel(cov.RatQuad, ls=pm.Gamma.dist(4, 0.5), alpha=1.0)
    models = [likes(*ratings(seed), kernels={"movie": kernel}) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda model: model.fit().log_evidence, models))
    assert together == [model.fit().log_evidence for model in models]
