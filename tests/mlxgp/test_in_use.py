"""The prior on the experts in use is one in `build`, `sample` and the prior draws."""

from itertools import combinations, product
from math import comb

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import mlxgp_pymc as mx
from mlxgp_pymc.gp.tensors import INTERPRETED

pytestmark = pytest.mark.filterwarnings("ignore:.*not converged")

DATA = pd.DataFrame({"x": range(4), "y": [0, 1, 5, 2]})
WORLDS = np.array(list(product(range(3), repeat=4)))
STAYS, USED = (np.diff(WORLDS) == 0).sum(axis=1), np.array([len({*world}) for world in WORLDS])
MEANS, WEIGHTS = np.linspace(-5, 5, 101), np.linspace(-19, 21, 81)
PERSISTENCE = "1? expert(e, t) => expert(e, t+1)"


def model(rules=PERSISTENCE, amplitude=0.0, likelihood="poisson"):
    experts = dict.fromkeys("ABC", mx.Expert(mean=pm.Normal.dist(0, 1), amplitude=amplitude))
    return mx.MLxGP(DATA, "x", "y", experts, rules, likelihood=likelihood, levels=False)


def prior_of_worlds(weight, allowed=True):
    """(worlds,) by a sum over the sets of experts in use."""
    total = np.zeros(len(WORLDS))
    for count in (1, 2, 3):
        for in_use in combinations(range(3), count):
            odds = np.exp(weight * STAYS) * np.isin(WORLDS, in_use).all(axis=1) * allowed
            total += np.exp(count) / comb(3, count) * odds / (odds.sum() or 1)
    return total / total.sum()


def by_count(shares):
    return np.bincount(USED, shares, 4)[1:]


def counts_in(group):
    used = sum((group["expert"] == k).any("site") for k in range(3))
    return np.bincount(np.ravel(used), minlength=4)[1:] / used.size


def test_the_built_density_sums_over_the_sets_in_use():
    logp = model().build().compile_logp(mode=INTERPRETED)
    means, found, exact = np.array([0.0, 0.5, 1.0]), [], []
    point = {f"{name}_mean": np.array(mean) for name, mean in zip("ABC", means, strict=True)}
    by_data = stats.poisson.logpmf(DATA["y"], np.exp(means)[WORLDS]).sum(axis=1)
    for weight in (-1.0, 2.0):
        point["learned_weights"] = np.array([weight])
        found += [logp(point | {"expert": world}) for world in WORLDS[::4]]
        exact += [
            *(np.log(prior_of_worlds(weight)) + by_data + stats.norm.logpdf(weight, 1, 5))[::4]
        ]
    np.testing.assert_allclose(np.diff(found), np.diff(exact), atol=1e-9)


def test_the_papers_model_has_no_such_prior():
    potentials = model(likelihood="normal").build().potentials
    assert {each.name for each in potentials} == {"rule_1", "rule_normaliser"}


def test_prior_draws_have_only_counts_that_the_hard_rules_allow():
    rules = "1 expert(e, t) => expert(e, t+1)\nexpert(e, 0) => !expert(e, 3)."
    prior = model(rules).sample_prior_predictive(2000, random_seed=0)["prior"]
    exact = by_count(prior_of_worlds(1.0, WORLDS[:, 0] != WORLDS[:, 3]))
    np.testing.assert_allclose(counts_in(prior), exact, atol=0.03)


@pytest.mark.parametrize("amplitude", [0.0, pytest.param(1e-3, marks=pytest.mark.slow)])
def test_sample_matches_enumeration(amplitude):
    """An amplitude too small to matter takes the particle filter away."""
    terms = stats.poisson.logpmf(DATA["y"].to_numpy()[:, None], np.exp(MEANS))
    by_data = sum(special.logsumexp((k == WORLDS) @ terms - MEANS**2 / 2, axis=1) for k in range(3))
    priors = np.log([prior_of_worlds(weight) for weight in WEIGHTS])
    shares = special.softmax(priors + by_data + stats.norm.logpdf(WEIGHTS, 1, 5)[:, None])
    result = model(amplitude=amplitude).sample(3000, tune=40, chains=1, random_seed=0, quiet=True)
    posterior = result.sampled["posterior"]
    np.testing.assert_allclose(counts_in(posterior), by_count(shares.sum(axis=0)), atol=0.05)
    assert posterior["learned_weights"].mean() == pytest.approx(
        shares.sum(axis=1) @ WEIGHTS, abs=0.6
    )


def test_an_expert_that_is_not_needed_gets_no_rows_old_or_new():
    data = pd.DataFrame({"x": range(300), "y": np.random.default_rng(0).normal(size=300)})
    experts = dict.fromkeys("AB", mx.Expert(amplitude=0))
    noise = mx.MLxGP(data, "x", "y", experts, "3 expert(e, t) => expert(e, t+1)")
    result = noise.sample(100, tune=60, chains=1, random_seed=0, quiet=True)
    assert result.assignments.sel(expert="A").min() > 0.9
    assert result.predict(pd.DataFrame({"x": [1000]}))["weight"].sel(expert="A") > 0.9
    assert result.apply(data).assignments.sel(expert="A").min() > 0.9
