"""`apply` and `filtered`, which read measurements under parameters that are held."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import mlxgp_pymc as mx
from mlxgp_pymc.mlxgp.em import sequential
from mlxgp_pymc.mlxgp.em.em import EM
from tests.mlxgp.test_outputs import PERSISTENCE, PLAIN, simulate

EXPERTS = {
    "plain": mx.Expert(amplitude=0, linear=["u"]),
    "state-space": mx.Expert(),
    "dense": mx.Expert(pm.gp.cov.ExpQuad),
}


@pytest.fixture(scope="module", params=EXPERTS)
def fit(request):
    data, experts = simulate(90).assign(night=lambda d: d["t"] < 5), EXPERTS[request.param]
    rules = "night(t) => expert(A, t).\n3? expert(e, t) => expert(e, t+1)"
    options = {"likelihood": {"count": "poisson"}}
    return mx.MLxGP(
        data, "t", ["level", "count"], {"A": experts, "B": experts}, rules, **options
    ).fit()


def test_applied_to_its_own_rows_a_fit_gives_its_own_answer(fit):
    np.testing.assert_allclose(fit.apply(fit.model.data).assignments, fit.assignments, atol=0.02)


def test_other_rows_are_labelled_under_their_own_evidence_with_nothing_relearned(fit):
    later = simulate(70, seed=1).assign(t=lambda d: d["t"] + 500, night=lambda d: d["t"] == 545)
    applied = fit.apply(later[::-1], "expert(B, 510)")
    found = applied.assignments.sortby("row").sel(expert="B")
    assert (found[45], found[10]) == (0, 1)
    assert ((found > 0.5) == later["z"]).mean() > 0.85
    pd.testing.assert_frame_equal(*(r.hyperparameters.drop(columns="rows") for r in (fit, applied)))
    assert applied.model.rules == fit.model.rules


def test_filtering_does_not_look_ahead(fit):
    data = simulate(70, seed=1).assign(night=False)
    changed = data.assign(
        level=data["level"].where(data["t"] < 32, -1.0),
        count=data["count"].where(data["t"] < 32, 0),
    )
    first, second = fit.apply(data), fit.apply(changed)
    xr.testing.assert_allclose(first.filtered[:32], second.filtered[:32], atol=1e-9)
    assert abs(first.assignments[:32] - second.assignments[:32]).max() > 1e-3
    np.testing.assert_allclose(first.filtered[-1], first.assignments[-1], atol=0.02)


def test_a_recording_may_lack_an_output_but_not_its_column(fit):
    later = simulate(60, seed=1).assign(night=False, level=np.nan)
    applied = fit.apply(later)
    assert (applied.assignments.argmax("expert") == later["z"]).mean() > 0.9
    assert np.isfinite(applied.predict()["upper"]).all()
    assert np.isfinite(applied.filtered).all()
    with pytest.raises(ValueError, match="no column 'level'"):
        fit.apply(later.drop(columns="level"))


def test_sequential_terms_of_one_expert_factor_its_likelihood(monkeypatch):
    monkeypatch.setattr(sequential, "BLOCK_SITES", 4)
    data = simulate(40).assign(t=np.arange(40) % 20 // 2, series=np.arange(40) // 20)
    expert = mx.Expert(pm.gp.cov.ExpQuad, mean=0.5, amplitude=1, lengthscale=2, noise=0.8)
    model = mx.MLxGP(
        data, "t", "level", {"A": expert}, group="series", likelihood="normal", levels=False
    )
    terms = sequential.sequential_terms(model.problem, (np.empty(0),), EM(model.problem).prior)
    t, series = data["t"].to_numpy(), data["series"].to_numpy()
    K = np.exp(-(np.subtract.outer(t, t) ** 2) / 8) * np.equal.outer(series, series)
    normal = stats.multivariate_normal(np.full(40, 0.5), K + 0.64 * np.eye(40))
    assert terms.sum() == pytest.approx(normal.logpdf(data["level"]))


def test_a_sample_is_applied_at_its_draws():
    experts = {
        "A": mx.Expert(amplitude=0, mean=pm.Normal.dist(0, 0.5), noise=1),
        "B": mx.Expert(amplitude=0, mean=2, noise=1),
    }
    model = mx.MLxGP(simulate(6), "t", "level", experts, PERSISTENCE, likelihood="normal")
    sampled = model.sample(150, tune=50, chains=1, random_seed=0, quiet=True)
    means = sampled.idata["posterior"]["A_mean"].to_numpy().ravel()
    expected = special.expit(stats.norm.logpdf(-1, 2) - stats.norm.logpdf(-1, means)).mean()
    applied = sampled.apply(pd.DataFrame({"t": [9], "level": [-1.0]}))
    assert applied.assignments[0, 1] == pytest.approx(expected, rel=0.01)
    np.testing.assert_allclose(sampled.filtered[-1], sampled.assignments[-1], atol=0.1)


def test_filtering_needs_an_order():
    with pytest.raises(ValueError, match="in an order"):
        mx.MLxGP(simulate(20), ["t", "u"], "level", {"A": PLAIN}).fit().filtered  # noqa: B018
