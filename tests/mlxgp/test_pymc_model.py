"""`build` gives the joint density, as a PyMC model that PyMC's own functions get right."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import mlxgp_pymc as mx
from mlxgp_pymc.gp.tensors import INTERPRETED
from tests.mlxgp.mcmc import tiny, two_series


def point_of(world, **values):
    return {"expert": np.array(world[:6]), "atoms": np.array(world[6:]), **values}


def test_logp_is_the_joint_density_worked_out_by_hand():
    built = tiny.model(High_mean=pm.Normal.dist(1, 2), Low_noise=pm.Gamma.dist(2, 5)).build()
    logp = built.compile_logp(jacobian=False, mode=INTERPRETED)
    prior = stats.norm.logpdf(0.7, 1, 2) + stats.gamma.logpdf(0.2, 2, scale=1 / 5)
    found = [logp(point_of(w, High_mean=0.7, Low_noise_log__=np.log(0.2))) for w in tiny.WORLDS]
    np.testing.assert_allclose(found, prior + tiny.log_joints(High_mean=0.7, Low_noise=0.2), 1e-9)
    assert logp(point_of([0, 0, 2, 0, 0, 0, 0], High_mean=0.7, Low_noise_log__=0.0)) == -np.inf


def test_series_are_independent_and_soft_evidence_counts():
    data = pd.DataFrame({"x": [0.0, 1, 0, 1], "y": [0.1, 0.4, 1.0, 0.7], "g": list("aabb")})
    experts = {name: mx.Expert(pm.gp.cov.ExpQuad, **tiny.FIXED[name]) for name in tiny.FIXED}
    soft = {"expert": pd.DataFrame({"e": ["Low"], "t": [1.0], "g": ["b"], "probability": [0.8]})}
    model = mx.MLxGP(data, "x", "y", experts, "", evidence=soft, group="g", **tiny.PAPER)
    logp = model.build().compile_logp(mode=INTERPRETED)
    x, y = data["x"].to_numpy(), data["y"].to_numpy()
    for k, (name, evidence) in enumerate({"Low": 0.8, "High": 0.2}.items()):
        by_series = [tiny.log_marginal(x[r], y[r], **tiny.FIXED[name]) for r in ([0, 1], [2, 3])]
        assert logp({"expert": np.full(4, k)}) == pytest.approx(sum(by_series) + np.log(evidence))


def test_there_is_a_potential_for_each_formula_and_the_start_is_feasible():
    built = tiny.model().build()
    assert [potential.name for potential in built.potentials] == [f"rule_{i}" for i in (1, 2, 3, 4)]
    assert built.named_vars_to_dims == {"expert": ("site",), "atoms": ("atom",), "y": ("row",)}
    assert built.coords.keys() == {"site", "atom", "row"}
    assert built.coords["atom"] == ("tired(Anna)",)
    start = built.initial_point()
    assert tiny.log_rules([*start["expert"], *start["atoms"]]) > -np.inf


def test_build_adds_to_the_enclosing_model():
    with pm.Model() as outer:
        pm.Normal("mine")
        assert tiny.model().build() is outer
    assert {"mine", "expert", "y"} <= outer.named_vars.keys()


def test_names_that_pymc_or_netcdf_forbid_are_adapted():
    data = pd.DataFrame({"x": [0.0, 1, 2], "m/s": [0.1, 0.4, 1.0]})
    built = mx.MLxGP(data, "x", "m/s", ["up/down", "é::"], "").build()
    assert {"up_down_noise", "é__mean", "m_s"} <= built.named_vars.keys()


@pytest.mark.filterwarnings("ignore:.*not converged")
def test_a_lengthscale_for_each_input_has_their_dimension():
    data = tiny.DATA.assign(u=np.arange(7.0) % 3)
    result = mx.MLxGP(data, ["x", "u"], "y", ["A"]).sample(100, tune=20, chains=1, quiet=True)
    assert result.sampled["posterior"]["A_lengthscale"]["input"].values.tolist() == ["x", "u"]


def test_pymc_prior_draws_obey_the_rules():
    built = tiny.model().build()
    experts, atoms = pm.draw([built["expert"], built["atoms"]], 500, 1, mode=INTERPRETED)
    worlds = np.hstack([experts, atoms])
    assert min(map(tiny.log_rules, worlds)) > -np.inf
    exact = tiny.marginals(list(map(tiny.log_rules, tiny.WORLDS)))
    np.testing.assert_allclose(worlds.mean(axis=0), exact, atol=0.08)


@pytest.mark.parametrize("levels", [False, True])
@pytest.mark.parametrize(
    "kernels", [(pm.gp.cov.Matern52, pm.gp.cov.Matern32), (pm.gp.cov.ExpQuad,) * 2]
)
def test_logp_and_its_gradient_follow_levels_outliers_and_learned_weights(kernels, levels):
    model = two_series.model(kernels, levels, weight="1?")
    built, rng = model.build(), np.random.default_rng(0)
    logp = built.compile_logp(mode=INTERPRETED)
    slopes = built.compile_dlogp([built["A_noise"], built["learned_weights"]], mode=INTERPRETED)
    step = np.array([0, -1e-4, 1e-4])
    logs = two_series.log_joints(model, -1 + step, 2 + step)
    for world, flags in rng.integers(len(two_series.BINARY), size=(10, 2)):
        point = {"A_noise_log__": np.array(-1.0), "learned_weights": np.array([2.0])}
        point |= {
            "expert": two_series.BINARY[world],
            "outlier": two_series.BINARY[flags].astype("int8"),
        }
        exact = logs[..., world, flags]
        assert logp(point) == pytest.approx(exact[0, 0])
        differences = np.array([exact[2, 0] - exact[1, 0], exact[0, 2] - exact[0, 1]])
        np.testing.assert_allclose(slopes(point), differences / 2e-4, rtol=1e-5, atol=1e-6)


def test_pymc_draws_measurements_that_follow_their_experts_and_outliers():
    built = two_series.model((pm.gp.cov.Matern52,) * 2, levels=True).build()
    expert, outlier, y = pm.draw(
        [built[name] for name in ("expert", "outlier", "y")], 1000, 1, mode=INTERPRETED
    )
    own = y[(expert[:, 0] == 1) & (outlier[:, 0] == 0), 0]
    np.testing.assert_allclose([own.mean(), own.std()], [0.3, np.hypot(0.6, 0.1)], atol=0.08)
    assert np.abs(y[outlier == 1]).max() > 10 > np.abs(y[outlier == 0]).max()
