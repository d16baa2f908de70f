"""The sampler, and each of its moves alone, against enumeration and quadrature."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import mlxgp_pymc as mx
from mlxgp_pymc.logic.inference import engine_for
from mlxgp_pymc.mlxgp.mcmc.chain import MarkovChain
from mlxgp_pymc.mlxgp.mcmc.gibbs import blocked_gibbs, collapsed_gibbs
from mlxgp_pymc.mlxgp.mcmc.particle_gibbs import particle_gibbs
from mlxgp_pymc.mlxgp.mcmc.pilot_runs import run_pilots
from mlxgp_pymc.mlxgp.mcmc.target import TargetDensity
from tests.mlxgp.mcmc import tiny

pytestmark = pytest.mark.filterwarnings("ignore:.*not converged")


def test_marginals_match_enumeration(sampled):
    found = tiny.sampled_marginals(sampled.idata["posterior"])
    np.testing.assert_allclose(found, tiny.marginals(tiny.log_joints()), atol=0.035)
    worlds = np.unique(sampled.worlds(), axis=0)
    assert min(map(tiny.log_rules, worlds)) > -np.inf


def test_hyperparameters_and_worlds_match_quadrature():
    model = tiny.model(High_mean=pm.Normal.dist(1, 1), High_amplitude=pm.LogNormal.dist(-1, 1))
    posterior = model.sample(1500, tune=100, chains=2, random_seed=2, quiet=True).sampled[
        "posterior"
    ]
    grid = np.array(list(product(np.linspace(-2.5, 4.5, 29), np.linspace(-4.5, 2.5, 11))))
    logs = np.array([tiny.log_joints(High_mean=m, High_amplitude=np.exp(a)) for m, a in grid])
    logs += stats.norm.logpdf(grid, [1, -1]).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(tiny.sampled_marginals(posterior), tiny.marginals(logs), atol=0.04)
    weights = special.softmax(logs).sum(axis=1)
    draws = np.array([posterior["High_mean"], np.log(posterior["High_amplitude"])]).reshape(2, -1)
    np.testing.assert_allclose(draws.mean(axis=1), weights @ grid, atol=0.06)
    np.testing.assert_allclose(draws.var(axis=1), weights @ (grid - weights @ grid) ** 2, rtol=0.15)


def two_series(kernels, method="auto"):
    """Uneven inputs, tied rows, a missing `y`, and a rule that reaches past the next site."""
    data = pd.DataFrame(
        {
            "x": [0.0, 0.7, 2.0, 2.0, 2.5, 3.6, 0.0, 1.0],
            "y": [0.1, -0.3, 0.6, 0.4, np.nan, 0.2, 0.5, -0.2],
            "g": list("aaaaaabb"),
        }
    )
    experts = {
        "A": mx.Expert(kernels[0], 0.0, 0.6, 3.0, pm.LogNormal.dist(-1.2, 0.5)),
        "B": mx.Expert(kernels[1], 0.3, 0.6, 1.0, 0.1),
    }
    rules = "1 expert(e, t) => expert(e, t+1)\n0.6 expert(A, t) => expert(B, s) v !(t < s)"
    model = mx.MLxGP(data, "x", "y", experts, rules, group="g")
    model.problem.gate.engine = engine_for(model.problem.gate.network, method)
    return TargetDensity(model.problem, [np.arange(1), np.arange(0)])


def enumerated(target, log_noises):
    """P(site is B), and the mean log noise of A, over a grid of that noise."""
    worlds = np.array(list(product([0, 1], repeat=target.n_sites)))
    logs = [
        [target.state(w, [np.array([n]), np.empty(0)]).log_density for w in worlds]
        for n in log_noises
    ]
    weights = special.softmax(np.add(logs, list(map(target.network.log_score, worlds))))
    return np.append(weights.sum(axis=0) @ worlds, weights.sum(axis=1) @ log_noises)


def averaged(move, target, steps):
    state, total = target.state(np.zeros(target.n_sites, int), [np.array([-1.2]), np.empty(0)]), 0
    for _ in range(steps):
        state = move(state)
        total += np.append(state.world, state.theta[0])
    return total / steps


MARKOV = pm.gp.cov.Matern52, pm.gp.cov.Matern32


@pytest.mark.parametrize(
    ("move", "method"),
    [
        (particle_gibbs, "auto"),
        (collapsed_gibbs, "auto"),
        (collapsed_gibbs, "approximate"),
        (blocked_gibbs, "approximate"),
    ],
)
def test_each_redraw_keeps_the_posterior(move, method):
    target, rng = two_series(MARKOV, method), np.random.default_rng(0)
    assert target.engine.exact == (method == "auto")
    found = averaged(lambda state: move(rng, target, state), target, 4000)
    np.testing.assert_allclose(found, enumerated(target, [-1.2]), atol=0.055)


def test_particles_judge_other_hyperparameters_rightly():
    target, rng = two_series(MARKOV), np.random.default_rng(0)

    def move(state):
        return particle_gibbs(rng, target, state, [state.theta[0] + rng.normal(), np.empty(0)])

    exact = enumerated(target, np.linspace(-3.2, 0.8, 11))
    np.testing.assert_allclose(averaged(move, target, 4000), exact, atol=0.05)


@pytest.mark.parametrize("method", ["auto", "approximate"])
def test_jumps_that_carry_hyperparameters_keep_the_posterior(method, monkeypatch):
    target, rng = two_series([pm.gp.cov.ExpQuad] * 2, method), np.random.default_rng(0)
    start = target.state(np.zeros(target.n_sites, int), [np.array([-1.2]), np.empty(0)])
    chain = MarkovChain(target, run_pilots(rng, target, start, [], 10)[0], start, rng)
    monkeypatch.setattr(chain, "_redraw_world", lambda: None)

    def move(state):
        chain.sweep()
        return chain.state

    exact = enumerated(target, np.linspace(-3.2, 0.8, 11))
    np.testing.assert_allclose(averaged(move, target, 1200), exact, atol=0.055)


def test_one_expert_is_a_plain_gp():
    expert = mx.Expert(pm.gp.cov.ExpQuad, **tiny.FIXED["Low"] | {"mean": pm.Normal.dist(0, 1)})
    result = mx.MLxGP(tiny.DATA, "x", "y", {"Only": expert}).sample(
        1000, tune=20, random_seed=0, quiet=True
    )
    grid, (x, y) = np.linspace(-2, 3, 101), tiny.DATA.dropna().to_numpy().T
    logs = [tiny.log_marginal(x, y, **tiny.FIXED["Low"] | {"mean": m}) - m**2 / 2 for m in grid]
    assert result.sampled["posterior"]["Only_mean"].mean() == pytest.approx(
        special.softmax(logs) @ grid, abs=0.025
    )
