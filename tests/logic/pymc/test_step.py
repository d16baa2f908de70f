"""Plain `pm.sample` on built rules, against enumeration and quadrature."""

import itertools

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit, softmax

from mlxgp_pymc import KnowledgeBase
from mlxgp_pymc.gp.tensors import INTERPRETED
from mlxgp_pymc.logic.pymc.step import WorldStep

CHAIN = "n = {{1,...,{}}}\nA(n)\nB(n)\n4 A(x) <=> A(x+1)\nA(x) <=> B(x)."
Y = np.array([0.9, 1.2, 0.1, 0.6, -0.4, 0.3])
WORLDS = np.array(list(itertools.product([0, 1], repeat=6)))
AGREEMENTS = (np.diff(WORLDS) == 0).sum(axis=1)


def sample(draws=1000, mode=INTERPRETED, **options):
    settings = {"tune": 150, "chains": 1, "random_seed": 0, "compute_convergence_checks": False}
    return pm.sample(
        draws, progressbar=False, compile_kwargs={"mode": mode}, **(settings | options)
    )


def means(idata, name):
    return idata.posterior[name].mean(("chain", "draw")).values


@pytest.mark.parametrize(
    ("log_likelihood", "factorised"),
    [
        (lambda a: -((Y - a) ** 2), True),
        (lambda a: -((Y - a) ** 2).sum(axis=-1, keepdims=True), True),
        (lambda a: -4 * (a.sum(axis=-1, keepdims=True) - 2) ** 2 + Y * a / 2, False),
        (lambda a: np.log(1.0 * (a[..., :1] > a[..., 3:4])), False),
    ],
)
def test_any_likelihood_under_hard_and_strong_rules(log_likelihood, factorised):
    with pm.Model():
        pm.Potential("y", log_likelihood(KnowledgeBase(CHAIN.format(6)).build()["B"]))
        idata = sample(1000, None, initvals={"world": np.tile([1, 0, 0, 0, 0, 0], 2)})
    with np.errstate(divide="ignore"):
        expected = softmax(4 * AGREEMENTS + log_likelihood(WORLDS).sum(axis=1)) @ WORLDS
    assert means(idata, "A") == pytest.approx(expected, abs=0.06)
    assert (idata.posterior["A"] == idata.posterior["B"]).all()
    assert (idata.sample_stats["factorised"] == factorised).all()


def test_an_effect_that_starts_at_zero_is_found_and_states_are_told_apart():
    rng, rules = np.random.default_rng(0), "n = {1,...,60}\nc = {R, G, B}\nIs(n, c!)\n"
    truth = np.repeat([0, 2, 1], 20)
    with pm.Model():
        colour = KnowledgeBase(rules + "3 Is(x, c) => Is(x+1, c)").build("Is(30, B)")["Is"]
        mean = pm.Normal("effect") * (colour @ np.arange(3))
        pm.Normal("y", mean, 0.2, observed=rng.normal(truth, 0.2))
        idata = sample(50)
    assert idata.sample_stats["factorised"].all()
    assert (means(idata, "Is").argmax(axis=1) == truth).all()


def test_a_random_weight_matches_quadrature_when_compiled_and_pickled():
    with pm.Model() as model:
        atoms = KnowledgeBase(CHAIN.format(6)).build(weights={1: pm.HalfNormal("w", 2)})
        pm.Normal("y", atoms["B"], 0.4, observed=Y)
    with cloudpickle.loads(cloudpickle.dumps(model)):
        idata = sample(1500, mode=None)
    grid, likelihood = np.arange(0.005, 12, 0.01), stats.norm.pdf(Y, WORLDS, 0.4).prod(axis=1)
    joint = softmax(np.outer(grid, AGREEMENTS), axis=1) * likelihood
    joint *= stats.norm.pdf(grid, 0, 2)[:, None]
    joint /= joint.sum()
    quartiles = grid[np.searchsorted(joint.sum(axis=1).cumsum(), [0.25, 0.5, 0.75])]
    assert np.quantile(idata.posterior["w"], [0.25, 0.5, 0.75]) == pytest.approx(quartiles, abs=0.1)
    assert means(idata, "A") == pytest.approx(joint.sum(axis=0) @ WORLDS, abs=0.04)


def test_a_weight_mixes_though_the_atoms_of_two_worlds_pin_it():
    rules = KnowledgeBase("n = {1,...,300}\nA(n)\n? A(x)")
    with pm.Model():
        w = pm.Normal("w")
        first, _ = rules.build(weights={1: w}), rules.build(weights={1: w})
        pm.Bernoulli("y", 0.1 + 0.8 * first["A"][:3], observed=[1, 1, 1])
        drawn = sample(300, tune=100).posterior["w"].values
    grid = np.linspace(-6, 6, 1001)
    density = stats.norm.pdf(grid) * (0.1 + 0.8 * expit(grid)) ** 3
    assert az.ess(drawn) > 100
    assert drawn.mean() == pytest.approx(np.average(grid, weights=density), abs=0.15)


def test_a_start_that_the_data_rule_out_is_left_before_other_steps_run():
    with pm.Model():
        w = pm.HalfNormal("w")
        with pm.Model("inner"):
            atoms = KnowledgeBase("n = {1,...,3}\nA(n)\n1 !A(x)").build(weights={1: w})
        pm.Bernoulli("seen", 0.7 * atoms["A"], observed=[1, 0, 1])
        assert means(sample(20, tune=20), "inner::A")[[0, 2]].tolist() == [1, 1]


def test_a_likelihood_that_no_world_meets_is_refused():
    with pm.Model():
        atoms = KnowledgeBase(CHAIN.format(2)).build()
        pm.Bernoulli("seen", atoms["A"] * (1 - atoms["B"]), observed=[1, 1])
        with pytest.raises(pm.exceptions.SamplingError, match="No world was found"):
            sample(5, tune=2)


def test_a_wide_network_with_a_weight_that_is_data():
    clique, count = KnowledgeBase("n = {1,...,30}\nA(n)\n1 x < y ^ (A(x) <=> A(y))"), np.arange(31)
    with pm.Model():
        atoms = clique.build(weights={1: pm.Data("w", 0.0)})
        pm.Potential("y", 0.05 * atoms["A"])
        pm.set_data({"w": 0.04})
        totals = sample(600).posterior["A"].sum("n")
    logs = stats.binom.logpmf(count, 30, 0.5) - 0.04 * count * (30 - count) + 0.05 * count
    assert totals.mean() == pytest.approx(softmax(logs) @ count, abs=0.8)
    assert totals.std() == pytest.approx(
        np.cov(count, aweights=softmax(logs), ddof=0) ** 0.5, abs=0.6
    )


@pytest.mark.filterwarnings("ignore:The effect of Potentials")
def test_prior_and_posterior_draws_cross_the_modes_of_a_wide_network():
    rules = KnowledgeBase("n = {1,...,30}\nA(n)\n0.3 x < y ^ (A(x) <=> A(y))\n0.01 A(x)")
    with pm.Model():
        atoms = rules.build()["A"]
        prior = pm.draw(atoms, 400, random_seed=0, mode=INTERPRETED)
        pm.Potential("y", -0.04 * atoms)
        posterior = means(sample(400, tune=10), "A")
    assert prior.mean() == pytest.approx(expit(0.3), abs=0.08)
    assert posterior.mean() == pytest.approx(expit(-0.9), abs=0.08)


@pytest.mark.slow
def test_random_weights_are_calibrated():
    """Simulation-based calibration, on data from a Markov chain that is simulated directly."""
    rng, size, ranks = np.random.default_rng(0), 30, []
    with pm.Model():
        w, y = pm.Normal("w", 1, 1), pm.Data("y", np.zeros(size))
        atoms = KnowledgeBase(CHAIN.format(size)).build(weights={1: w})
        pm.Normal("seen", atoms["B"], 0.5, observed=y)
        steps = [pm.NUTS([w]), WorldStep([pm.modelcontext(None)["world"]])]
        for seed in range(200):
            truth = rng.normal(1, 1)
            states = (rng.integers(2) + np.cumsum(rng.random(size) > expit(truth))) % 2
            pm.set_data({"y": rng.normal(states, 0.5)})
            drawn = sample(57, tune=50, step=steps, random_seed=seed).posterior["w"].values
            ranks.append((drawn[0, ::3] < truth).sum())
    assert stats.chisquare(np.bincount(np.array(ranks) // 2, minlength=10)).pvalue > 0.01
