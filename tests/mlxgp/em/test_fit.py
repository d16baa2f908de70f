"""What `fit` finds, on real data and on data simulated with a known answer."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import (
    RBF,
    ConstantKernel,
    ExpSineSquared,
    Matern,
    WhiteKernel,
)

import mlxgp_pymc as mx
from benchmarks.mlxgp_accuracy import held_out_nlpd
from models import motorcycle, regimes

cov = pm.gp.cov


def switches(result):
    return int((np.diff(result.assignments.argmax("expert")) != 0).sum())


@pytest.mark.parametrize(
    ("options", "peer", "n_inputs"),
    [
        ({"lengthscale": 1.3}, Matern(1.3, nu=2.5), 1),
        ({"kernel": cov.ExpQuad, "lengthscale": [1.3, 2.0]}, RBF([1.3, 2.0]), 2),
        (
            {"kernel": mx.Kernel(lambda p: cov.Periodic(1, p, 0.5) * cov.ExpQuad(1, 4), p=3.0)},
            ExpSineSquared(1.0, 3.0) * RBF(4),
            1,
        ),
    ],
)
def test_one_expert_is_scikit_learns_gp(options, peer, n_inputs):
    rng, names = np.random.default_rng(0), ["a", "b"][:n_inputs]
    rows = pd.DataFrame(rng.uniform(0, 8, (60, n_inputs)), columns=names)
    rows["y"] = np.sin(rows["a"]) + rng.normal(2, 0.3, 60)
    train, new = rows[:40], rows[40:]
    expert = mx.Expert(mean=2.0, amplitude=1.5, noise=0.3, **options)
    found = mx.MLxGP(train, names, "y", {"All": expert}).fit().predict(new)
    gp = GaussianProcessRegressor(ConstantKernel(2.25) * peer + WhiteKernel(0.09), optimizer=None)
    mean, sd = gp.fit(train[names], train["y"] - 2).predict(new[names], return_std=True)
    np.testing.assert_allclose([found["mean"], found["sd"]], [mean + 2, sd], atol=1e-7)


def test_motorcycle_is_predicted_well():
    assert held_out_nlpd(motorcycle.model(), np.arange(133) % 10) < 4.25


def test_fit_is_deterministic_and_leaves_the_model_alone():
    model = mx.MLxGP(regimes.simulate_series(400), "time", "value", ["A", "B", "C"])
    before, first = repr(model), model.fit()
    assert first.converged
    assert first.assignments.identical(model.fit().assignments)
    assert repr(model) == before
    assert first.model.rules != model.rules


def test_too_few_iterations_are_reported():
    result = motorcycle.model().fit("paper", max_iterations=1)
    assert not result.converged
    assert "Did not converge" in repr(result)


@pytest.mark.parametrize("rules", [regimes.PERSISTENCE, regimes.LEARNED_PERSISTENCE])
def test_running_is_found_in_the_run_log(public_data, rules):
    run = public_data("run_log")
    running = run["stage"].isin(list("1234"))
    assert regimes.share_right(regimes.run_log(run, rules).fit(), running) >= 0.98
    by_name = mx.MLxGP(run, "seconds", "pace", ["A", "B"], rules).fit()
    assert regimes.share_right(by_name, running, relabel=True) >= 0.95


@pytest.mark.parametrize("rules", [regimes.PERSISTENCE, regimes.LEARNED_PERSISTENCE])
def test_rest_is_found_in_the_gesture_videos(public_data, rules):
    videos = public_data("gestures").query("frame % 3 == 0").groupby("video")
    shares = [
        regimes.share_right(regimes.gesture(v, rules).fit(), v["phase"] != "Rest")
        for _, v in videos
    ]
    assert np.mean(shares) >= 0.85


@pytest.mark.parametrize("seed", range(3))
def test_three_simulated_regimes_are_found_by_the_joint_model(seed):
    data = regimes.simulate_series(1500, seed)
    result = mx.MLxGP(data, "time", "value", ["A", "B", "C"], regimes.PERSISTENCE).fit()
    assert result.problem.levels is False
    assert regimes.share_right(result, data["regime"], relabel=True) >= 0.95


def test_persistence_weight_is_recovered_across_series():
    rng, stay = np.random.default_rng(0), 0.92
    regime = np.cumsum(rng.random((4, 300)) > stay, axis=1).ravel() % 2
    data = pd.DataFrame({"series": np.arange(1200) // 300, "t": np.arange(1200) % 300})
    data["y"] = rng.normal(3 * regime, 0.7)
    model = mx.MLxGP(data, "t", "y", ["A", "B"], regimes.LEARNED_PERSISTENCE, group="series")
    learned = model.fit().model.problem.gate.network.weights[0]
    assert learned == pytest.approx(np.log(stay / (1 - stay)), abs=0.3)


def test_two_surfaces_are_found_on_a_grid():
    data = regimes.simulate_ground(24, seed=1)
    held, inputs = np.arange(len(data)) % 10 == 3, ["east", "north"]
    mixture = mx.MLxGP(data, inputs, "height", ["A", "B"], regimes.NEIGHBOURS_AGREE)
    result = mixture.with_rows_hidden(held).fit()
    one_gp = mx.MLxGP(data[~held], inputs, "height", ["All"]).fit()
    assert regimes.share_right(result, data["regime"], relabel=True) >= 0.95
    assert result.log_density(data[held]).mean() > one_gp.log_density(data[held]).mean()


@pytest.mark.parametrize("seed", range(4))
def test_smooth_then_wiggly_without_rules(seed):
    x = np.linspace(0, 1, 60)
    y = np.where(x < 0.5, np.sin(2 * x), np.sin(45 * x)) + np.random.default_rng(seed).normal(
        0, 0.05, 60
    )
    result = mx.MLxGP(pd.DataFrame({"x": x, "y": y}), "x", "y", ["First", "Second"]).fit()
    assert regimes.share_right(result, pd.Series(x >= 0.5)) >= 0.93


@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_step_is_one_switch_without_ringing(noise):
    x = np.arange(60.0)
    y = (x >= 30) + np.random.default_rng(0).normal(0, noise, 60)
    result = mx.MLxGP(
        pd.DataFrame({"x": x, "y": y}), "x", "y", ["Low", "High"], regimes.PERSISTENCE
    ).fit()
    grid = pd.DataFrame({"x": np.linspace(0, 59, 300)}).query("x <= 29 or x >= 30")
    assert switches(result) == 1
    assert np.abs(result.predict(grid)["mean"] - (grid["x"] >= 30).to_numpy()).max() < 0.06


def test_an_expert_without_rows_keeps_its_prior_and_says_so():
    data = pd.DataFrame({"x": range(40), "y": np.random.default_rng(0).normal(size=40)})
    experts = {
        "Here": mx.Expert(),
        "Far": mx.Expert(mean=pm.Normal.dist(500, 1), amplitude=1, noise=1),
    }
    result = mx.MLxGP(data, "x", "y", experts).fit()
    assert result.hyperparameters.loc["Far", "mean"] == pytest.approx(500)
    assert "Far has no rows, so it keeps its prior" in repr(result)


def test_a_few_labels_name_the_experts():
    data = regimes.simulate_series(900)
    labels = data.groupby("regime")["time"].nth(20)
    facts = "\n".join(f"expert({'XYZ'[data['regime'][i]]}, {t})" for i, t in labels.items())
    model = mx.MLxGP(data, "time", "value", ["X", "Y", "Z"], regimes.PERSISTENCE, evidence=facts)
    assert regimes.share_right(model.fit(), data["regime"]) >= 0.95


def test_whole_days_are_assigned_when_they_are_the_sites():
    rng, busy = np.random.default_rng(0), np.array([0, 0, 1, 0, 1, 1, 0, 0, 1, 0])
    data = pd.DataFrame({"hour": np.arange(120.0), "day": np.arange(120) // 12})
    data["y"] = rng.normal(0, np.where(busy[data["day"]], 1.0, 0.1))
    result = mx.MLxGP(data, "hour", "y", ["Quiet", "Busy"], "", site="day").fit()
    assert regimes.share_right(result, pd.Series(busy[data["day"]])) == 1


def test_custom_kernels_tell_periods_apart():
    x = np.arange(160.0)
    is_slow = x // 40 % 2 == 1
    y = np.sin(2 * np.pi * x / np.where(is_slow, 13, 5)) + np.random.default_rng(0).normal(
        0, 0.1, 160
    )
    experts = {
        name: mx.Expert(mx.Kernel(cov.Periodic, period=period, ls=1.0))
        for name, period in [("Fast", 5.0), ("Slow", 13.0)]
    }
    result = mx.MLxGP(pd.DataFrame({"x": x, "y": y}), "x", "y", experts, regimes.PERSISTENCE).fit()
    assert regimes.share_right(result, pd.Series(is_slow)) >= 0.97


def test_a_graph_kernel_shares_values_along_links(tmp_path):
    rng = np.random.default_rng(0)
    ring = rng.permutation(40)
    data = pd.DataFrame({"town": [f"T{i}" for i in ring], "size": rng.random(40)})
    data["y"] = np.sin(2 * np.pi * np.arange(40) / 40) + rng.normal(0, 0.05, 40)
    links = pd.DataFrame({"a": data["town"], "b": np.roll(data["town"], 1)})
    experts, held = {"All": mx.Expert(mx.GraphKernel(links))}, np.arange(40) % 4 == 0
    result = mx.MLxGP(data[~held], "size", "y", experts, site="town").fit()
    predicted = result.predict(data[held])
    assert np.abs(predicted["mean"] - data["y"][held].to_numpy()).max() < 0.25
    stranger = result.predict(pd.DataFrame({"town": ["Elsewhere"], "size": [0.5]}))
    assert stranger["sd"].item() > predicted["sd"].max()
    result.save(tmp_path / "graph.nc")
    assert mx.load(tmp_path / "graph.nc").predict(data[held]).identical(predicted)


def test_interleaved_curves_are_told_apart():
    rng, x = np.random.default_rng(0), np.linspace(0, 10, 200)
    is_upper = rng.random(200) < 0.5
    data = pd.DataFrame({"x": x, "y": 3 * np.sin(x) + is_upper + rng.normal(0, 0.05, 200)})
    result = mx.MLxGP(data, "x", "y", ["A", "B"], rules="").fit()
    assert regimes.share_right(result, pd.Series(is_upper), relabel=True) >= 0.98
