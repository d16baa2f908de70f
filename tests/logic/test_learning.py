from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime, minimize

import mlxgp_pymc as mx
from mlxgp_pymc.logic.inference import Contradiction, engine_for
from mlxgp_pymc.logic.learning import Example, PseudoLikelihood, learn_weights, reweigh
from mlxgp_pymc.logic.network import Factors
from tests.logic.networks import Enumeration, chain_pairs, grid_pairs, pairwise, random_network

BOTH = np.array([True, True])


def labels(network, world, hidden=False):
    observed = np.repeat(np.where(hidden, 0.0, np.full(len(world), -np.inf)), network.cardinalities)
    observed[network.offsets[:-1] + world] = 0
    return observed


def sticky(pairs, weights):
    """Neighbours agree, and state 1 has a bias."""
    count = pairs.max() + 1
    network = pairwise(pairs, np.zeros((count, 2)), 0)
    bias = Factors(1, np.arange(count)[:, None], np.array([False, True]))
    return replace(network, factors=(*network.factors, bias), weights=np.array(weights, float))


def simulated(pairs, weights, rng):
    """An engine that starts from weights of zero, and a world drawn under `weights`."""
    engine = engine_for(sticky(pairs, [0, 0]), reused=True)
    return engine, engine.solve(weights=np.array(weights)).sample(rng, 1, burn_in=100)[0]


def test_the_mode_is_that_of_the_enumerated_posterior():
    rng = np.random.default_rng(0)
    network = random_network(4, variables=5)
    network = replace(network, unary=np.zeros(len(network.unary)))
    engine = engine_for(network)
    learned = np.isfinite(network.weights) & (np.arange(6) > 0)
    seen = [labels(network, w, rng.random(5) < 0.3) for w in engine.solve().sample(rng, 4)]

    def loss(free):
        weights = network.weights.copy()
        weights[learned] = free
        prior = replace(network, weights=weights)
        log_p = sum(Enumeration(replace(prior, unary=unary)).log_z for unary in seen)
        penalty = np.sum((free - network.weights[learned]) ** 2) / (2 * 1.5**2)
        return penalty - log_p + len(seen) * Enumeration(prior).log_z

    found = learn_weights([Example(engine, unary) for unary in seen], learned, prior_sd=1.5)
    assert (found.method, found.converged) == ("likelihood", True)
    assert_allclose(found.weights[learned], minimize(loss, network.weights[learned]).x, atol=2e-3)
    assert_array_equal(found.weights[~learned], network.weights[~learned])


def test_pseudo_likelihood_weighs_each_world_against_its_neighbours():
    for seed in range(8):
        network = random_network(seed, hard=0)
        network = replace(network, unary=np.zeros(len(network.unary)))
        truth = Enumeration(network)
        chosen = np.random.default_rng(seed).choice(len(truth.worlds), 3)
        term = PseudoLikelihood(engine_for(network), network.weights, truth.worlds[chosen])
        neighbours = (truth.worlds[chosen, None] != truth.worlds).sum(axis=2) == 1
        gains = (truth.scores - truth.scores[chosen, None])[neighbours]
        value, gradient = term(network.weights)
        assert value == pytest.approx(-np.logaddexp(0, gains).sum() / 3)
        slopes = approx_fprime(network.weights, lambda w, term=term: term(w)[0], 1e-6)
        assert_allclose(gradient, slopes, atol=1e-3)


def test_weights_are_recovered_where_hard_rules_forbid_every_single_change():
    """The rule is stated of defined variables, each the disjunction of two atoms."""
    count, rng = 3600, np.random.default_rng(0)
    cells = np.arange(count)
    either = np.array([[[1, 0], [0, 1]], [[0, 1], [0, 1]]]) > 0
    defined = Factors(1, np.column_stack([cells, count + cells, 2 * count + cells]), either)
    network = pairwise(2 * count + grid_pairs(60, 60), np.zeros((3 * count, 2)), 0)
    network = replace(network, factors=(*network.factors, defined), weights=np.array([0, np.inf]))
    engine = engine_for(network, reused=True)
    world = engine.solve(weights=np.array([0.3, np.inf])).sample(rng, 1)[0]
    found = learn_weights([Example(engine, labels(network, world))], BOTH)
    assert_allclose(found.weights, [0.3, np.inf], atol=0.08)


@pytest.mark.parametrize("hidden", [0, 0.3])
@pytest.mark.parametrize(
    ("pairs", "weights", "method"),
    [
        (chain_pairs(6000), [2.0, -0.2], "likelihood"),
        (grid_pairs(70, 70), [0.7, -0.1], "pseudo-likelihood"),
    ],
    ids=["chain", "grid"],
)
def test_weights_are_recovered_from_a_simulated_world(pairs, weights, method, hidden):
    rng = np.random.default_rng(1)
    engine, world = simulated(pairs, weights, rng)
    observed = labels(engine.network, world, rng.random(len(world)) < hidden)
    found = learn_weights([Example(engine, observed)], BOTH)
    assert (found.method, found.converged) == (method, True)
    assert_allclose(found.weights, weights, atol=0.1)


@pytest.mark.parametrize(
    ("pairs", "weights"),
    [(chain_pairs(6000), [2.5, 0.1]), (grid_pairs(60, 60), [0.75, 0.0])],
    ids=["chain", "grid"],
)
def test_em_steps_recover_weights_from_noisy_data_and_come_to_rest(pairs, weights):
    rng = np.random.default_rng(2)
    engine, world = simulated(pairs, weights, rng)
    y = 2.0 * world + rng.normal(size=len(world))
    unary, current = -0.5 * (y[:, None] - [0, 2]).ravel() ** 2, np.zeros(2)
    for _ in range(30):
        previous, current = current, reweigh(engine.solve(unary, current), BOTH)
    assert_array_equal(previous, current)
    assert_allclose(current, weights, atol=0.15)


def test_a_rule_that_is_never_broken_gets_a_finite_weight():
    engine = engine_for(sticky(chain_pairs(50), [0, 0]))
    observed = labels(engine.network, np.zeros(50, dtype=int))
    weights = learn_weights([Example(engine, observed)], np.array([True, False])).weights
    assert 4 < weights[0] < 8


@pytest.mark.parametrize("method", ["exact", "approximate"])
def test_labels_that_break_a_hard_rule_are_refused(method):
    engine = engine_for(sticky(grid_pairs(5, 5), [np.inf, 0]), method)
    with pytest.raises(Contradiction):
        learn_weights([Example(engine, labels(engine.network, np.arange(25) % 2))], BOTH)


@pytest.mark.slow
def test_thousands_of_weights_are_learned_from_scenes_of_mixed_width(shared):
    folder = shared / "mln" / "pracmln" / "object-recognition"
    rules = mx.KnowledgeBase(folder / "object-detection.mln", "pracmln")
    learned = rules.learn(folder / "scenes-new.db")
    assert (learned.learning.method, learned.learning.converged) == ("pseudo-likelihood", True)
    assert len(learned.rules) > 1000
