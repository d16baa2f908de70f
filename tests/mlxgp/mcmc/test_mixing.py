"""Long runs: the sampler crosses between modes, and is calibrated."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import mlxgp_pymc as mx
from models import kitchen
from tests.mlxgp.mcmc import motorcycle

pytestmark = pytest.mark.filterwarnings("ignore:.*not converged")

PERSISTENCE = "3 expert(e, t) => expert(e, t+1)"


def test_the_motorcycle_chain_keeps_crossing_to_the_minor_mode():
    result = motorcycle.model().sample(500, chains=1, random_seed=0, quiet=True)
    after = motorcycle.change_points(result.sampled["posterior"]["expert"])["first_of_after"]
    is_minor = after.to_numpy()[0] < 30
    assert 0.03 < is_minor.mean() < 0.18
    assert np.count_nonzero(np.diff(is_minor)) > 15


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 6))
def test_motorcycle_change_points_match_the_exact_posterior(seed):
    posterior = motorcycle.model().sample(random_seed=seed, quiet=True).sampled["posterior"]
    assert motorcycle.cdf_error(motorcycle.change_points(posterior["expert"])) < 0.05


@pytest.mark.slow
def test_kitchen_mixes():
    result = kitchen.model(kitchen.simulate()).sample(random_seed=1, quiet=True)
    assert result.diagnostics["r_hat"].max() <= 1.01
    assert result.converged


@pytest.mark.slow
def test_kitchen_at_fixed_unary_terms_matches_the_junction_tree():
    """With no amplitude to speak of, each site's likelihood is its own."""
    means = np.array([100.0, 92.0])
    data = pd.DataFrame({"time": range(20), "height": np.repeat([98.0, 94, 98], [7, 6, 7])})
    experts = {
        name: mx.Expert(mean=mean, amplitude=1e-6, lengthscale=1.0, noise=6.0)
        for name, mean in zip(["Cupboard", "Counter"], means, strict=True)
    }
    facts = [f"inCupboard({item})" for item in kitchen.IN_CUPBOARD] + ["segment(Plate, 0)"]
    options = {"evidence": "\n".join(facts), "closed": ["inCupboard"]}
    model = mx.MLxGP(data, "time", "height", experts, kitchen.RULES, **options)
    gate = model.problem.gate
    exact = gate.solve(stats.norm.logpdf(data[["height"]], means, 6.0)).marginals
    states = gate.network.offsets[:-1] + model.sample(2500, random_seed=1, quiet=True).worlds()
    sampled = np.bincount(states.ravel(), minlength=len(exact)) / len(states)
    assert ((exact > 0.2) & (exact < 0.8)).any()
    np.testing.assert_allclose(sampled, exact, atol=0.02)


@pytest.mark.slow
def test_recurring_regimes_mix(public_data):
    model = mx.MLxGP(public_data("run_log"), "seconds", "pace", ["A", "B"], PERSISTENCE)
    diagnostics = model.sample(random_seed=1, quiet=True).diagnostics
    assert diagnostics["r_hat"].max() <= 1.01
    assert diagnostics["ess_bulk"].min() > 400


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [pm.gp.cov.Matern52, pm.gp.cov.ExpQuad])
def test_simulation_based_calibration(kernel):
    """The rank of a truth drawn from the prior, among the posterior's draws, is uniform.

    The model has the default likelihood and levels, and a rule weight that is drawn.
    """
    scales = {"amplitude": (-0.5, 0.7), "lengthscale": (1.0, 0.7), "noise": (-1.5, 0.7)}
    priors = {name: pm.LogNormal.dist(*prior) for name, prior in scales.items()}
    experts = {
        n: mx.Expert(kernel, pm.Normal.dist(m, 1), **priors) for n, m in (("A", 0), ("B", 1))
    }
    rules = "calm(site)\n1.5? expert(e, t) => expert(e, t+1)\nfirst(t) ^ calm(t) => expert(A, t)."
    data = pd.DataFrame(
        {"x": [0.0, 1, 2, 2, 3, 4, 5, 6, 0, 1, 2, 3], "g": list("aaaaaaaabbbb"), "y": 0.0}
    )
    rng, ranks = np.random.default_rng(0), []
    prior = mx.MLxGP(
        data.assign(y=rng.normal(size=12)), "x", "y", experts, rules, group="g"
    ).sample_prior_predictive(120, rng)
    for draw, y in enumerate(prior["prior_predictive"]["y"].to_numpy()[0]):
        model = mx.MLxGP(data.assign(y=y), "x", "y", experts, rules, group="g")
        posterior = model.sample(95, tune=40, chains=1, random_seed=rng, quiet=True).sampled[
            "posterior"
        ]
        truth, draws = summaries(prior["prior"], rng)[:, draw], summaries(posterior, rng)[:, ::5]
        ranks.append((draws < truth[:, None]).sum(axis=1))
    uniform = (np.array(ranks) + rng.random(np.shape(ranks))) / 20
    p_values = stats.kstest(uniform, "uniform").pvalue
    assert p_values.min() > 0.01 / len(p_values)
    assert uniform.var() == pytest.approx(1 / 12, rel=0.12)


def summaries(group, rng):
    """(quantities, draws) of one chain. A little noise breaks ties between counts."""
    names = sorted(set(group.data_vars) - {"expert", "atoms", "outlier"})
    experts, atoms = group["expert"].to_numpy()[0], group["atoms"].to_numpy()[0]
    counts = np.array(
        [experts.sum(axis=1), np.count_nonzero(np.diff(experts), axis=1), atoms.sum(axis=1)]
    )
    return np.vstack(
        [*(np.ravel(group[name]) for name in names), counts + rng.random(counts.shape) / 2]
    )
