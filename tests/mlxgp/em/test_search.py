"""Modes that one run of EM would miss, and experts that are not needed."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, signal, stats

import mlxgp_pymc as mx
from models import motorcycle, regimes

X = np.arange(300)
BLOCKS = X // 50 % 2


def fitted(y, experts=2, rules=None, x=None, **options):
    data = pd.DataFrame({"x": np.arange(len(y)) if x is None else x, "y": y})
    return mx.MLxGP(data, "x", "y", experts, rules, **options).fit()


def right(fit, truth, relabel=True):
    return regimes.share_right(fit, pd.Series(truth), relabel=relabel)


def test_experts_take_the_names_that_their_priors_give():
    rng, t = np.random.default_rng(1), np.arange(2000.0)
    truth = np.repeat(np.cumsum(rng.integers(1, 3, 40)) % 3, rng.integers(60, 300, 40))[:2000]
    y = np.choose(truth, [np.sin(t / 90), 3 + np.sin(t / 4), -3 + 0 * t])
    y += rng.normal(0, np.array([0.1, 0.2, 0.8])[truth])
    experts = {n: mx.Expert(mean=pm.Normal.dist(m, 1)) for n, m in [("A", 0), ("B", 3), ("C", -3)]}
    assert right(fitted(y, experts, regimes.PERSISTENCE), truth, relabel=False) > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_lines_that_cross_keep_their_own_tails(seed):
    rng = np.random.default_rng(seed)
    x, rises = rng.uniform(0, 10, 200), rng.integers(2, size=200)
    y = np.where(rises, 2 * x, 15 - x) + rng.normal(0, 0.7, 200)
    assert right(fitted(y, rules="", x=x), rises) > 0.9


def test_the_one_change_that_the_rules_allow_is_at_the_peak():
    rules = "first(t) => expert(A, t).\nlast(t) => expert(B, t).\nexpert(B, t) => expert(B, t+1)."
    y = 75 - 3 * abs(np.arange(50) - 25) + np.random.default_rng(3).normal(0, 0.6, 50)
    change = fitted(y, ["A", "B"], rules).change_points().iloc[0]
    assert 22 <= change["lower"] <= 25 <= change["upper"] <= 28


def test_spare_experts_do_not_copy_brief_regimes():
    rng = np.random.default_rng(0)
    path = np.cumsum(rng.random(300) < 0.12) % 2
    assert (fitted(rng.normal(2 * path, 0.4), 5).hyperparameters["rows"] > 5).sum() == 2


def test_a_change_is_moved_past_a_lesser_mode():
    """MCMC gives the impact 0.7 at this time. The starts alone all end it at 35."""
    fit = motorcycle.model().with_rows_hidden(np.arange(133) % 5 == 4).fit()
    assert fit.probability("expert(Impact, 36.2)") == pytest.approx(0.7, abs=0.2)


def test_a_quick_signal_is_not_taken_for_noise():
    y = np.sin(np.arange(1000)) + np.random.default_rng(0).normal(0, 0.05, 1000)
    assert fitted(y, 1).hyperparameters["noise"].item() < 0.2


def test_a_weight_is_learned_for_each_transition():
    rng, moves, path = np.random.default_rng(3), [[0.97, 0.03], [0.2, 0.8]], [0]
    for _ in range(999):
        path.append(rng.choice(2, p=moves[path[-1]]))
    rules = "? expert(+a, t) ^ expert(+b, t+1)"
    fit = fitted(5 * np.array(path) + rng.normal(size=1000), ["Calm", "Burst"], rules)
    assert right(fit, path, relabel=False) > 0.99
    prior = fit.model.rules_alone()
    leaves = [
        prior.probability(f"expert({after}, 500)", given=f"expert({before}, 499)")
        for before, after in [("Calm", "Burst"), ("Burst", "Calm")]
    ]
    counted = pd.crosstab(np.array(path[:-1]), np.array(path[1:]), normalize="index").to_numpy()
    assert leaves == pytest.approx([counted[0, 1], counted[1, 0]], rel=0.15)


@pytest.mark.parametrize("correlation", [0, 0.8])
def test_noise_has_no_change(correlation):
    for seed in range(5):
        y = np.random.default_rng(seed).normal(size=300)
        fit = fitted(pd.Series(y).ewm(alpha=1 - correlation, adjust=False).mean()[20:].to_numpy())
        assert fit.change_points().empty
        assert "There is no change of regime." in fit.explain()


def test_experts_that_are_not_needed_get_no_rows_and_lower_the_evidence():
    y = 4 * BLOCKS + np.random.default_rng(0).normal(0, 0.4, 300)
    fits = {count: fitted(y, count) for count in (1, 2, 5)}
    rows = fits[5].hyperparameters["rows"]
    assert list(rows.index) == [f"Expert{k}" for k in range(1, 6)]
    assert rows.tolist() == pytest.approx([150, 150, 0, 0, 0], abs=0.01)
    assert not fits[5].predict(pd.DataFrame({"x": [400]}))["weight"][0, 2:].any()
    assert fits[1].log_evidence + 50 < fits[5].log_evidence < fits[2].log_evidence


def test_an_expert_that_the_hard_rules_need_stays_in_use():
    fit = fitted(np.ones(12), rules="expert(e, t) => !expert(e, t+1).")
    assert fit.hyperparameters["rows"].tolist() == pytest.approx([6, 6])


def test_the_evidence_integrates_the_hyperparameters():
    y = np.random.default_rng(0).normal(1, 0.5, 40)
    expert = mx.Expert(mean=1.0, amplitude=1e-6, lengthscale=1.0, noise=pm.LogNormal.dist(0, 1))

    def joint(log_noise):
        return np.exp(stats.norm.logpdf(y, 1, np.exp(log_noise)).sum()) * stats.norm.pdf(log_noise)

    expected = np.log(integrate.quad(joint, -2, 1, epsabs=0)[0])
    fit = fitted(y, {"All": expert}, likelihood="normal")
    assert fit.log_evidence == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("seed", [1, 2, 4])
def test_a_spare_expert_costs_no_more_than_its_prior_odds(seed):
    """On this noise, the start with one expert stalls at white noise, and two experts do not."""
    shocks = np.random.default_rng(0).normal(size=(5, 1200))[seed]
    y = signal.lfilter([1], [1, -1.7 * np.cos(2 * np.pi / 5), 0.85**2], shocks)[200:]
    data = pd.DataFrame({"t": range(1000), "y": y})
    one, two = (mx.MLxGP(data, "t", "y", count, levels=False).fit() for count in (1, 2))
    assert two.log_evidence > one.log_evidence - 2
