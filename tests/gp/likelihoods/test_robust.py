"""Outliers, rounding and repeated values move nothing."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, stats

import mlxgp_pymc as mx
from mlxgp_pymc.gp.likelihoods import Robust
from models import regimes

X = np.arange(300)
TRUTH = pd.Series(X // 50 % 2)
Y = 4 * TRUTH.to_numpy() + 0.5 * np.sin(X / 9) + np.random.default_rng(3).normal(0, 0.3, 300)
WORKING_HOURS = "night(t) => expert(Empty, t)"


def fitted(y, experts=2):
    return mx.MLxGP(pd.DataFrame({"x": np.arange(len(y)), "y": y}), "x", "y", experts).fit()


def test_rounding_has_the_variance_of_its_step_and_continuous_values_none():
    y = np.random.default_rng(0).uniform(0, 10, 2000)
    assert not Robust.of(y).pseudo_observations(y)[1].any()
    rounded = np.floor(2 * y) / 2
    stairs, hopping = (Robust.of(v).pseudo_observations(v)[1] for v in (np.sort(rounded), rounded))
    assert np.median(stairs) == pytest.approx(0.25 / 12)
    assert stats.norm.pdf(0, scale=np.sqrt(np.median(hopping))) == pytest.approx(1 / 0.5)


def test_the_density_of_a_new_measurement_integrates_to_one():
    fit, angles = fitted(Y), np.linspace(-np.pi / 2, np.pi / 2, 20_001)[1:-1]
    density = np.exp(fit.log_density(pd.DataFrame({"x": 20, "y": np.tan(angles)})))
    assert integrate.trapezoid(density / np.cos(angles) ** 2, angles) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("spike", [30, -1e7])
def test_an_outlier_counts_as_a_missing_row(spike):
    with_it, without = (fitted(np.where(X == 77, value, Y)) for value in (spike, np.nan))
    np.testing.assert_allclose(with_it.assignments, without.assignments, atol=0.01)
    np.testing.assert_allclose(with_it.predict()["mean"], without.predict()["mean"], atol=0.02)
    assert "outliers: 1 measurement." in with_it.explain()
    assert "outliers: 1 measurement." in repr(with_it)
    assert "outliers" not in without.explain()
    noises = with_it.hyperparameters["noise"], without.hyperparameters["noise"]
    np.testing.assert_allclose(*noises, rtol=0.01)


@pytest.mark.parametrize("rows", [X[7::25], X[120:132]], ids=["scattered", "in a run"])
def test_many_error_codes_take_no_expert(rows):
    fit = fitted(np.where(np.isin(X, rows), -999, Y))
    assert regimes.share_right(fit, TRUTH) > 0.97


def test_one_expert_follows_a_plateau_and_passes_over_spikes_and_error_codes():
    y = np.random.default_rng(0).normal((X >= 100) & (X < 112), 0.02)
    y[[40, 41]], y[200:210] = 3, -999
    mean = fitted(y, 1).predict()["mean"]
    np.testing.assert_allclose(mean[[40, 105, 205]], [0, 1, 0], atol=0.15)


def test_rounded_regimes_are_found():
    assert regimes.share_right(fitted(Y.round()), TRUTH) == 1


@pytest.mark.parametrize("means", [(None, None), (2, 4.3)])
def test_short_and_long_eruptions_alternate(shared, means):
    duration = pd.read_csv(shared / "data/small/geyser.csv")["duration"]
    priors = zip("AB", (m and pm.Normal.dist(m, 0.5) for m in means), strict=True)
    fit = fitted(duration, {name: mx.Expert(mean=prior) for name, prior in priors})
    assert regimes.share_right(fit, duration > 3, relabel=True) >= 0.98
    assert fit.problem.gate.network.weights[0] < 0


@pytest.fixture
def office(public_data):
    rows = public_data("occupancy").query("recording == 'training'")[::10]
    when = rows["date"].dt
    return rows.assign(night=(when.day_of_week > 4) | ~when.hour.between(7, 18))


def test_an_office_that_is_dark_at_night_supports_the_rule(office):
    rules = f"{regimes.PERSISTENCE}\n 5 {WORKING_HOURS}"
    fit = mx.MLxGP(office, "date", "Light", ["Empty", "Occupied"], rules).fit()
    assert fit.rule_report()["verdict"][1] == "supported"
    assert regimes.share_right(fit, office["Occupancy"]) > 0.97


def test_a_spike_in_a_sensor_leaves_its_noise_alone(office):
    rules, spiked = f"{regimes.PERSISTENCE}\n 5 {WORKING_HOURS}", office.copy()
    spiked.loc[office.index[400], "CO2"] += 600
    fits = (
        mx.MLxGP(rows, "date", "CO2", ["Empty", "Occupied"], rules).fit()
        for rows in (office, spiked)
    )
    np.testing.assert_allclose(*(fit.hyperparameters["noise"] for fit in fits), rtol=0.1)
