"""What `sample` returns, and how it behaves on the way."""

import pickle
import re

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special

import mlxgp_pymc as mx
from mlxgp_pymc.results.diagnostics import verdict
from tests.mlxgp.mcmc import tiny

pytestmark = pytest.mark.filterwarnings("ignore:.*(not converged|too few draws)")


def step_series(**options):
    rng, x = np.random.default_rng(0), np.arange(24.0)
    data = pd.DataFrame(
        {"x": x, "y": np.where(x < 12, 0.05, 1.0) * rng.normal(size=24) + 3 * (x >= 12)}
    )
    return mx.MLxGP(data, "x", "y", ["A", "B"], **options)


def test_loo_equals_leaving_each_row_out(sampled):
    whole, y = special.logsumexp(tiny.log_joints()), tiny.DATA["y"]
    exact = [
        whole - special.logsumexp(tiny.log_joints(tiny.DATA.assign(y=y.mask(y.index == row))))
        for row in y.dropna().index
    ]
    np.testing.assert_allclose(az.loo(sampled.idata, pointwise=True).elpd_i, exact, atol=0.05)


def test_predictions_equal_the_exact_predictive_density(sampled):
    new = pd.DataFrame({"x": [3.0], "y": [0.8]})
    joint = tiny.log_joints(pd.concat([tiny.DATA, new]))
    exact = special.logsumexp(joint) - special.logsumexp(tiny.log_joints())
    assert sampled.log_density(new).item() == pytest.approx(exact, abs=0.03)
    np.testing.assert_allclose(sampled.predict()["weight"], sampled.assignments, atol=1e-9)


def test_every_method_of_a_fit_answers(sampled):
    assert sampled.converged
    assert sampled.query("tired")["probability"].item() == sampled.worlds()[:, 6].mean()
    assert sampled.probability("expert(High, 0)", given="tired(Anna)") == 0
    assert len(sampled.rule_report()) == 4
    assert "High" in sampled.explain()
    assert sampled.plot().get_ylabel() == "y"
    assert "The chains agree" in sampled._repr_html_()


def test_predictive_draws_obey_the_rules_and_have_the_right_moments(sampled):
    prior = tiny.model(High_noise=pm.Uniform.dist(0.1, 0.2)).sample_prior_predictive(500, 0)
    worlds = np.concatenate([prior["prior"]["expert"], prior["prior"]["atoms"]], axis=-1)[0]
    assert min(map(tiny.log_rules, worlds)) > -np.inf
    assert prior["prior"]["High_noise"].std() == pytest.approx(0.1 / 12**0.5, rel=0.1)
    first = prior["prior_predictive"]["y"].to_numpy()[0, worlds[:, 0] == 0, 0]
    np.testing.assert_allclose([first.mean(), first.std()], [0.2, 0.5], atol=0.07)

    tree, predicted = sampled.sample_posterior_predictive(0), sampled.predict()
    drawn = xr.concat([tree["posterior_predictive"]["y"], tree["predictions"]["y"]], "row")
    np.testing.assert_allclose(
        drawn.sortby("row").mean(("chain", "draw")), predicted["mean"], atol=0.04
    )
    np.testing.assert_allclose(
        drawn.sortby("row").std(("chain", "draw")), predicted["sd"], rtol=0.07
    )


def test_a_saved_or_pickled_result_answers_alike(tmp_path):
    result = step_series(likelihood="robust", levels=True).sample(
        30, tune=20, chains=2, random_seed=0, quiet=True
    )
    result.save(tmp_path / "sampled.nc")
    new = pd.DataFrame({"x": [3.0, 11.5, 30.0]})
    assert "learned_weights" in result.diagnostics.index
    for other in (mx.load(tmp_path / "sampled.nc"), pickle.loads(pickle.dumps(result))):
        xr.testing.assert_allclose(other.predict(new), result.predict(new))
        assert other.notes() == result.notes()


def test_a_seed_gives_the_same_draws_on_any_number_of_cores():
    model = step_series(rules="2 expert(e, t) => expert(e, t+1)")
    one, two = (
        model.sample(20, tune=20, chains=3, cores=n, random_seed=3, quiet=True) for n in (1, 2)
    )
    xr.testing.assert_equal(
        one.sampled["posterior"].to_dataset(), two.sampled["posterior"].to_dataset()
    )
    assert len(np.unique(one.sampled["posterior"]["A_noise"][:, 0])) == 3


def test_chains_start_apart_and_feasible():
    with tiny.model().build():
        idata = pm.sample(1, tune=0, chains=8, cores=1, random_seed=0, quiet=True)
    worlds = np.concatenate([idata["posterior"]["expert"], idata["posterior"]["atoms"]], axis=-1)[
        :, 0
    ]
    assert len(np.unique(worlds, axis=0)) > 3
    assert min(map(tiny.log_rules, worlds)) > -np.inf


def test_interchangeable_experts_are_aligned():
    model = step_series(rules="3 expert(e, t) => expert(e, t+1)")
    result = model.sample(100, tune=60, chains=2, random_seed=0, quiet=True)
    assert result.assignments.sel(expert="A")[:12].min() > 0.9
    posterior = result.sampled["posterior"].to_dataset()
    names = {
        f"{a}_{p}": f"{b}_{p}"
        for a, b in ("AB", "BA")
        for p in ("mean", "noise", "amplitude", "lengthscale")
    }
    swapped = posterior.rename(names).assign(expert=1 - posterior["expert"])
    mixed = xr.DataTree.from_dict(
        {"posterior": posterior.where(posterior["draw"] % 3 > 0, swapped)}
    )
    found = model.result_from(mixed).sampled["posterior"].to_dataset()
    xr.testing.assert_allclose(found, posterior, rtol=1e-12, atol=0)


@pytest.mark.parametrize("frozen", [[0], [0, 1]], ids=["one chain", "every chain alike"])
def test_a_stuck_chain_is_noticed(sampled, frozen):
    idata = sampled.sampled.copy(deep=True)
    for name in ("expert", "atoms"):
        idata["posterior"][name].values[frozen] = idata["posterior"][name].values[0, 0]
    with pytest.warns(UserWarning, match=r"assignments at site .* \(stuck\)"):
        result = sampled.model.result_from(idata)
    assert not result.converged


def test_the_warning_names_only_the_worst_quantities():
    table = pd.DataFrame({"r_hat": [1.02, 1.5, 1.03, 1.2, 1.1]}, index=list("abcde"))
    said = verdict(table.assign(ess_bulk=50.0, stuck=False, ok=False, where=""))
    assert re.findall(r"(\w) \(R-hat", said) == ["b", "d", "e"]
    assert "and 2 more" in said


def test_a_saved_result_keeps_its_answers_when_defaults_change(sampled, tmp_path, monkeypatch):
    sampled.save(tmp_path / "sampled.nc")
    monkeypatch.setattr("mlxgp_pymc.mlxgp.mcmc.result.PREDICTION_DRAWS", 3)
    monkeypatch.setattr("mlxgp_pymc.results.diagnostics.FEWEST_EFFECTIVE_DRAWS", 1e9)
    loaded = mx.load(tmp_path / "sampled.nc")
    assert loaded.converged
    assert len(loaded.draws) == len(sampled.draws) > 3
    pd.testing.assert_frame_equal(loaded.diagnostics, sampled.diagnostics)


def test_saved_draws_with_their_atoms_in_other_places_are_refused():
    rules = "person = {Anna, Bob}\ntired(person)\n3 tired(Anna)\n-3 tired(Bob)"
    experts = tiny.model().experts
    result = mx.MLxGP(tiny.DATA, "x", "y", experts, rules).sample(50, tune=0, chains=1, quiet=True)
    state = result.to_state()
    reversed_atoms = result.idata.copy()
    reversed_atoms["posterior"] = result.idata["posterior"].to_dataset().isel(atom=[1, 0])
    with pytest.raises(ValueError, match="other atoms"):
        result.from_state(result.model, result.problem, reversed_atoms, state)
