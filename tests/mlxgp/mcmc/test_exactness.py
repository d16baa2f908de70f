"""The sampler, and each of its moves alone, against enumeration and quadrature."""

from itertools import product

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import mlxgp_pymc as mx
from mlxgp_pymc.logic.inference import engine_for
from mlxgp_pymc.mlxgp.mcmc.chain import MarkovChain
from mlxgp_pymc.mlxgp.mcmc.gibbs import collapsed_gibbs
from mlxgp_pymc.mlxgp.mcmc.particle_gibbs import ParticleGibbs
from mlxgp_pymc.mlxgp.mcmc.pilot_runs import run_pilots
from mlxgp_pymc.mlxgp.mcmc.target import Position, TargetDensity
from tests.mlxgp.mcmc import tiny, two_series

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


MARKOV, DENSE = (pm.gp.cov.Matern52, pm.gp.cov.Matern32), (pm.gp.cov.ExpQuad,) * 2
START = -1.2
NOISES, WEIGHTS = np.linspace(-3.2, 0.8, 11), np.linspace(-17, 19, 37)


def chain_of(model, method="auto"):
    problem = model.problem
    problem.gate.engine = engine_for(problem.gate.network, method)
    centres = problem.gate.network.weights[problem.gate.learned]
    target = TargetDensity(problem, [np.arange(1), np.arange(0)], centres)
    world = np.zeros(len(target.network.cardinalities), int)
    at = Position(world, ~target.typical, centres, [np.array([START]), np.empty(0)])
    return target, target.state(at), np.random.default_rng(0)


def averaged(move, state, steps):
    """As `two_series.posterior` gives them."""
    total = 0
    for _ in range(steps):
        state = move(state)
        at, flags = state.at, state.at.outliers[0, two_series.DATA["y"].notna()]
        total += np.concatenate([at.world[:7], flags, at.unconstrained[0], at.weights / 10])
    return total / steps


def particle_gibbs(rng, target, state, proposals=()):
    return ParticleGibbs(target)(rng, state, proposals)[0]


@pytest.mark.parametrize(
    ("move", "method", "levels"),
    [
        (particle_gibbs, "auto", False),
        (particle_gibbs, "auto", True),
        (collapsed_gibbs, "auto", True),
        (collapsed_gibbs, "approximate", False),
    ],
)
def test_each_redraw_keeps_the_posterior(move, method, levels):
    model = two_series.model(MARKOV, levels)
    target, state, rng = chain_of(model, method)
    assert target.engine.exact == (method == "auto")
    found = averaged(lambda state: move(rng, target, state), state, 4000)
    np.testing.assert_allclose(found, two_series.posterior(model, [START]), atol=0.055)


def test_particles_judge_other_hyperparameters_and_weights_rightly():
    model = two_series.model(MARKOV, levels=True, weight="1?")
    target, state, rng = chain_of(model)

    def propose(rng, at):
        noise, weight = at.unconstrained[0] + rng.normal(0, 0.7), at.weights + rng.normal(0, 6)
        return at._replace(unconstrained=[noise, np.empty(0)], weights=weight), 0.0

    def move(state):
        return particle_gibbs(rng, target, state, [propose] * 2)

    exact = two_series.posterior(model, NOISES, WEIGHTS)
    np.testing.assert_allclose(averaged(move, state, 3000), exact, atol=0.06)


@pytest.mark.parametrize(
    ("kernels", "method", "weight"),
    [
        (MARKOV, "auto", "1?"),
        (DENSE, "auto", "1?"),
        pytest.param(DENSE, "approximate", "1", marks=pytest.mark.slow),
    ],
)
def test_whole_sweeps_keep_the_posterior(kernels, method, weight):
    model = two_series.model(kernels, levels=True, weight=weight)
    target, start, rng = chain_of(model, method)
    chain = MarkovChain(target, run_pilots(rng, target, start, [], 10)[0], start, rng)

    def move(state):
        chain.sweep()
        return chain.state

    exact = two_series.posterior(model, NOISES, WEIGHTS if "?" in weight else None)
    sweeps = 2000 if kernels is MARKOV else 12_000  # without particles, the weight mixes slowly
    np.testing.assert_allclose(averaged(move, start, sweeps), exact, atol=0.07)


def test_a_weight_that_bears_on_an_atom_matches_quadrature():
    rules = tiny.RULES.replace("1.2 tired", "1.2? tired")
    model = mx.MLxGP(tiny.DATA, "x", "y", tiny.model().experts, rules, **tiny.PAPER)
    result = model.sample(2000, tune=50, chains=1, random_seed=0, quiet=True)
    holds = (tiny.WORLDS[:, 6] == 0) | (tiny.WORLDS[:, 5] == 1)
    added = np.outer(WEIGHTS - 1.2, holds)
    log_z = special.logsumexp(list(map(tiny.log_rules, tiny.WORLDS)) + added, axis=1)
    logs = tiny.log_joints() + added + (stats.norm.logpdf(WEIGHTS, 1.2, 5) - log_z)[:, None]
    posterior, shares = result.sampled["posterior"], special.softmax(logs).sum(axis=1)
    np.testing.assert_allclose(tiny.sampled_marginals(posterior), tiny.marginals(logs), atol=0.06)
    assert posterior["learned_weights"].mean() == pytest.approx(shares @ WEIGHTS, abs=0.6)
    assert result.problem.gate.network.weights[2] == pytest.approx(shares @ WEIGHTS, abs=0.6)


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
