"""Several outputs, counts, and plain and linear experts, against enumeration and quadrature."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import mlxgp_pymc as mx
from mlxgp_pymc.gp.tensors import INTERPRETED

pytestmark = pytest.mark.filterwarnings("ignore:.*(not converged|too few draws)")

DATA = pd.DataFrame(
    {
        "x": [0.0, 1, 2, 3],
        "height": [0.1, np.nan, 0.9, 1.2],
        "count": [0, 1, np.nan, 4],
        "event": [False, True, None, True],
        "heat": [1.0, -1, 0.5, 2],
    }
)
WORLDS = np.array(list(product([0, 1], repeat=4)))
RULES, STAYS = "0.7 expert(e, t) => expert(e, t+1)", (np.diff(WORLDS) == 0).sum(axis=1)
MEANS = np.linspace(-3, 4, 29)
DISCRETE = {"count": "poisson", "event": "bernoulli"}
CORRELATIONS = {
    pm.gp.cov.Matern12: lambda r: np.exp(-r),
    pm.gp.cov.ExpQuad: lambda r: np.exp(-(r**2) / 2),
}
QUICK = {"tune": 20, "chains": 1, "random_seed": 0, "quiet": True}


def model(amplitude, outputs=("height", "count"), likelihood="normal", kernel=pm.gp.cov.Matern12):
    """Only B's mean is unknown, for each output."""
    experts = {
        name: mx.Expert(kernel, mean, amplitude, 2.0, 0.4 if "height" in outputs else None)
        for name, mean in {"A": 0.0, "B": pm.Normal.dist(0.5, 1)}.items()
    }
    likelihoods = {name: DISCRETE.get(name, likelihood) for name in outputs}
    return mx.MLxGP(DATA, "x", list(outputs), experts, RULES, likelihood=likelihoods, levels=False)


def log_marginal(column, own, mean, amplitude, kernel=pm.gp.cov.Matern12):
    x, y = DATA.loc[own, ["x", column]].dropna().to_numpy(float).T
    if not len(x):
        return 0.0
    correlation = CORRELATIONS[kernel](abs(x[:, None] - x) / 2)
    if column == "height":
        covariance = amplitude**2 * correlation + 0.16 * np.eye(len(x))
        return stats.multivariate_normal(cov=covariance).logpdf(y - mean)
    nodes, weights = special.roots_hermitenorm(14)
    grid = np.array(list(product(range(14), repeat=len(x))))
    f = mean + amplitude * nodes[grid] @ np.linalg.cholesky(correlation).T
    shares = (weights / weights.sum())[grid].prod(axis=1)
    normaliser = np.exp(f) + special.gammaln(y + 1) if column == "count" else np.logaddexp(0, f)
    return special.logsumexp((y * f - normaliser).sum(axis=1), b=shares)


def log_terms(column, amplitude, means=MEANS, kernel=pm.gp.cov.Matern12):
    """(means of B, worlds), with the mean's prior."""
    of_a = [log_marginal(column, world == 0, 0.0, amplitude, kernel) for world in WORLDS]
    of_b = [
        [log_marginal(column, world == 1, m, amplitude, kernel) for world in WORLDS] for m in means
    ]
    return np.add(of_a, of_b) + stats.norm.logpdf(means, 0.5)[:, None]


@pytest.mark.parametrize("amplitude", [0.0, pytest.param(0.8, marks=pytest.mark.slow)])
def test_a_sensor_and_counts_with_missing_cells_match_quadrature(amplitude):
    outputs = "height", "count"
    result = model(amplitude, outputs).sample(700, **QUICK)
    height, count = (log_terms(column, amplitude) for column in outputs)
    shares = special.softmax(height[:, None] + count + 0.7 * STAYS)
    posterior = result.sampled["posterior"]
    exact = shares.sum(axis=(0, 1)) @ WORLDS
    np.testing.assert_allclose(result.worlds().mean(axis=0), exact, atol=0.07)
    found = [posterior[f"B_{name}_mean"].mean() for name in outputs]
    exact = [shares.sum(axis=(1, 2)) @ MEANS, shares.sum(axis=(0, 2)) @ MEANS]
    np.testing.assert_allclose(found, exact, atol=0.12)


@pytest.mark.parametrize(
    ("column", "amplitude", "kernel"),
    [
        ("event", 0.0, pm.gp.cov.Matern12),
        ("event", 2.0, pm.gp.cov.Matern12),
        ("count", 1.2, pm.gp.cov.Matern12),
        pytest.param("event", 2.0, pm.gp.cov.ExpQuad, marks=pytest.mark.slow),
        pytest.param("count", 1.2, pm.gp.cov.ExpQuad, marks=pytest.mark.slow),
    ],
)
def test_booleans_and_counts_match_quadrature(column, amplitude, kernel):
    result = model(amplitude, [column], kernel=kernel).sample(1000, **QUICK)
    shares = special.softmax(log_terms(column, amplitude, kernel=kernel) + 0.7 * STAYS)
    np.testing.assert_allclose(result.worlds().mean(axis=0), shares.sum(axis=0) @ WORLDS, atol=0.06)
    means, by_mean = result.sampled["posterior"][f"B_{column}_mean"], shares.sum(axis=1)
    assert means.mean() == pytest.approx(by_mean @ MEANS, abs=0.12)
    assert (means**2).mean() == pytest.approx(by_mean @ MEANS**2, rel=0.15)


@pytest.mark.parametrize("amplitude", [0.0, 0.8])
def test_the_built_density_is_a_sum_over_the_outputs(amplitude):
    logp = model(amplitude).build().compile_logp(mode=INTERPRETED)
    means = {"B_height_mean": np.array(0.3), "B_count_mean": np.array(1.0)}
    exact = log_terms("height", amplitude, [0.3]) + log_terms("count", amplitude, [1.0])
    found = [logp(means | {"expert": world}) for world in WORLDS]
    np.testing.assert_allclose(
        found, exact[0] + 0.7 * (STAYS + 3), atol=0.05 if amplitude else 1e-9
    )


def test_two_sensors_match_enumeration():
    experts = {
        name: mx.Expert(pm.gp.cov.Matern12, mean, 0.8, 2.0, 0.4)
        for name, mean in {"A": 0.0, "B": 1.0}.items()
    }
    options = {"likelihood": "normal", "levels": False}
    data = DATA.assign(again=DATA["height"].to_numpy()[::-1])
    result = mx.MLxGP(data, "x", ["height", "again"], experts, RULES, **options).sample(
        1500, **QUICK
    )
    logs = [sum(log_marginal("height", w == k, k, 0.8) for k in (0, 1)) for w in WORLDS]
    backwards = np.array(logs)[WORLDS[:, ::-1] @ [8, 4, 2, 1]]
    exact = special.softmax(logs + backwards + 0.7 * STAYS) @ WORLDS
    np.testing.assert_allclose(result.worlds().mean(axis=0), exact, atol=0.05)


def test_plain_experts_under_a_rule_that_skips_a_site_match_enumeration():
    """Particles cannot carry such a rule, so every site is redrawn at once by Gibbs sampling."""
    experts = {name: mx.Expert(mean=k, amplitude=0, noise=0.6) for k, name in enumerate("AB")}
    rules = f"{RULES}\nexpert(A, 0) <=> expert(A, 2)."
    tied = mx.MLxGP(DATA, "x", "height", experts, rules, likelihood="normal", levels=False)
    logs = np.nansum(stats.norm.logpdf(DATA["height"], WORLDS, 0.6), axis=1) + 0.7 * STAYS
    exact = special.softmax(np.where(WORLDS[:, 0] == WORLDS[:, 2], logs, -np.inf)) @ WORLDS
    np.testing.assert_allclose(tied.sample(1000, **QUICK).worlds().mean(axis=0), exact, atol=0.05)


def test_a_slope_has_its_conjugate_posterior():
    options = {"likelihood": "normal", "levels": False}
    expert = mx.Expert(mean=0.5, amplitude=0, noise=0.4, linear=["heat"])
    result = mx.MLxGP(DATA, "x", "height", {"A": expert}, **options).sample(1000, **QUICK)
    heat, height = DATA[["heat", "height"]].dropna().to_numpy().T
    heat = heat - heat.mean()
    prior = result.problem.processes[0].parameters.priors["slope_heat"]
    precision = heat @ heat / 0.16 + prior.scale**-2
    slopes = result.sampled["posterior"]["A_slope_heat"]
    assert slopes.mean() == pytest.approx(heat @ (height - 0.5) / 0.16 / precision, abs=0.05)
    assert slopes.std() == pytest.approx(precision**-0.5, rel=0.1)


def test_every_group_has_each_output_and_a_saved_result_answers_alike(tmp_path):
    mixed = model(0.0, likelihood="robust")
    result = mixed.sample(20, **QUICK)
    assert result.sampled["posterior"]["outlier"].shape == (1, 20, 3)
    predictive = result.sample_posterior_predictive(0)["posterior_predictive"]
    for group in (predictive, mixed.sample_prior_predictive(20, 0)["prior_predictive"]):
        assert group["height"].shape == (1, 20, 4)
        assert (group["count"] % 1 == 0).all()
    assert np.isfinite(result.idata["log_likelihood"]["height_count"]).all()
    result.save(tmp_path / "sampled.nc")
    loaded = mx.load(tmp_path / "sampled.nc")
    xr.testing.assert_allclose(loaded.predict(), result.predict())
    xr.testing.assert_allclose(mixed.result_from(loaded.idata).assignments, result.assignments)
    xr.testing.assert_allclose(loaded.apply(DATA).assignments, result.apply(DATA).assignments)
