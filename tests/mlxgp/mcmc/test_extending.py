"""Plain `pm.sample()` on a built model, with whatever a user has added to it."""

import pickle
from itertools import product

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pymc.step_methods import STEP_METHODS
from scipy import special, stats

import mlxgp_pymc as mx
from mlxgp_pymc.mlxgp.mcmc import MLxGPStep
from tests.mlxgp.mcmc import tiny

pytestmark = pytest.mark.filterwarnings("ignore:.*not converged", "ignore:Numba will use")

QUICK = {"chains": 1, "random_seed": 1, "quiet": True, "compute_convergence_checks": False}


def test_plain_pm_sample_gives_the_outlier_flags_to_our_step():
    data = pd.DataFrame({"x": range(6), "y": [0.1, 0.0, 0.2, 3.1, 2.9, 3.0]})
    model = mx.MLxGP(data, "x", "y", 2)
    with model.build():
        idata = pm.sample(5, tune=4, **QUICK)
    assert model.result_from(idata).idata["posterior"]["outlier"].shape == (1, 5, 6)


def test_plain_pm_sample_is_right():
    model = tiny.model()
    with model.build():
        idata = pm.sample(2000, **QUICK)
    exact = tiny.marginals(tiny.log_joints())
    np.testing.assert_allclose(tiny.sampled_marginals(idata["posterior"]), exact, atol=0.04)
    assert model.result_from(idata).probability("tired(Anna)") == pytest.approx(exact[6], abs=0.04)
    assert "log_likelihood" not in idata.children


def test_a_likelihood_on_an_atom_and_a_hard_constraint_are_respected():
    model = tiny.model()
    with model.build() as built:
        pm.Poisson("yawns", pm.math.switch(built["atoms"][0], 6.0, 2.0), observed=5)
        pm.Potential("differ", pm.math.switch(pm.math.eq(*built["expert"][2:4]), -np.inf, 0.0))
        idata = pm.sample(2000, **QUICK)
    logs = tiny.log_joints() + stats.poisson.logpmf(5, np.where(tiny.WORLDS[:, 6], 6, 2))
    logs[tiny.WORLDS[:, 2] == tiny.WORLDS[:, 3]] = -np.inf
    np.testing.assert_allclose(
        tiny.sampled_marginals(idata["posterior"]), tiny.marginals(logs), atol=0.05
    )
    assert not model.result_from(idata).diagnostics["stuck"].any()


def test_hierarchical_priors_are_respected():
    """One hyperparameter depends on the user's variable, and another is that variable."""
    with pm.Model():
        level = pm.Normal("level", 0.0, 0.5)
        model = tiny.model(Low_mean=level, High_mean=pm.Normal.dist(level + 1, 0.3))
        model.build()
        idata = pm.sample(6000, tune=300, **QUICK)
    grid = np.array(list(product(np.linspace(-1.5, 1.7, 14), np.linspace(-0.6, 2.8, 14))))
    logs = np.array([tiny.log_joints(Low_mean=low, High_mean=high) for low, high in grid])
    logs += (
        stats.norm.logpdf(grid[:, 0], 0, 0.5) + stats.norm.logpdf(np.diff(grid)[:, 0], 1, 0.3)
    )[:, None]
    result = model.result_from(idata)
    posterior = result.sampled["posterior"]
    np.testing.assert_allclose(tiny.sampled_marginals(posterior), tiny.marginals(logs), atol=0.06)
    weights, draws = (
        special.softmax(logs).sum(axis=1),
        np.vstack([posterior["level"], posterior["High_mean"]]),
    )
    np.testing.assert_allclose(draws.mean(axis=1), weights @ grid, atol=0.05)
    np.testing.assert_allclose(draws.var(axis=1), weights @ (grid - weights @ grid) ** 2, rtol=0.25)
    assert np.isfinite(result.predict()["sd"]).all()


@pytest.mark.parametrize(("slope", "is_symmetric"), [(0.0, True), (1.0, False)])
def test_experts_are_aligned_only_if_the_added_terms_treat_them_alike(slope, is_symmetric):
    """The coefficient starts at zero, where both models look symmetric."""
    with mx.MLxGP(tiny.DATA, "x", "y", ["A", "B"], "", site="x").build() as built:
        expert, coefficient = built["expert"], pm.Normal("coefficient")
        seen = slope * expert[0] + pm.math.eq(expert[0], expert[1])
        pm.Normal("sensor", coefficient * seen, observed=1.0)
        step = MLxGPStep(tune=0, compile_kwargs={"mode": "FAST_COMPILE"})
    assert step.step(built.initial_point())[1][0]["symmetric"] == is_symmetric


def test_two_models_live_side_by_side():
    first, second = tiny.model(), tiny.model(High_mean=5.0)
    with pm.Model():
        for name, model in {"a": first, "b": second}.items():
            with pm.Model(name):
                model.build()
        idata = pm.sample(200, tune=20, **QUICK)
    worlds = first.result_from(idata, "a").worlds()
    np.testing.assert_allclose(worlds.mean(axis=0), tiny.marginals(tiny.log_joints()), atol=0.15)
    assert second.result_from(idata, "b").assignments.sel(expert="Low", row="a") > 0.99
    with pytest.raises(ValueError, match="prefix"):
        first.result_from(idata)


def test_a_variable_that_has_no_bearing_on_the_model_is_left_to_its_own_step():
    with tiny.model().build():
        other = pm.Normal("other", 5.0, 1.0, initval=0.0)
        step = pm.Metropolis([other], compile_kwargs={"mode": "FAST_COMPILE"})
        idata = pm.sample(300, tune=100, step=[step], **QUICK)
    assert idata["posterior"]["other"].mean() == pytest.approx(5.0, abs=0.5)


def test_changes_that_the_step_cannot_follow_are_refused():
    built = tiny.model().build()
    with pytest.raises(ValueError, match="evidence"):
        pm.sample(model=pm.do(built, {"atoms": [1]}), **QUICK)
    with pytest.raises(ValueError, match="changed after build"):
        pm.sample(model=pm.observe(built, {"y": np.zeros(6)}), **QUICK)


def test_draws_of_another_model_are_refused(sampled):
    other = mx.MLxGP(
        tiny.DATA.assign(y=tiny.DATA["y"] + 1),
        "x",
        "y",
        sampled.model.experts,
        tiny.RULES,
        **tiny.PAPER,
    )
    with pytest.raises(ValueError, match="other measurements"):
        other.result_from(sampled.idata)


def test_an_unpickled_model_brings_its_step():
    saved = cloudpickle.dumps(tiny.model().build())
    STEP_METHODS.remove(MLxGPStep)
    pickle.loads(saved)
    assert MLxGPStep in STEP_METHODS
