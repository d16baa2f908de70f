import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mlxgp_pymc.logic.inference import Contradiction, engine_for, feasible_world
from mlxgp_pymc.logic.network import Factors, Network
from tests.logic.networks import (
    Enumeration,
    chain_pairs,
    complete_pairs,
    diagram_for,
    frequencies,
    grid_pairs,
    pairwise,
    random_network,
)

NETWORKS = [random_network(seed, scale=[1.5, 40, 800][seed % 3]) for seed in range(150)]
CASES = [(network, Enumeration(network)) for network in NETWORKS]
FEASIBLE = [(network, truth) for network, truth in CASES if truth.feasible]
INFEASIBLE = [network for network, truth in CASES if not truth.feasible]


@pytest.mark.parametrize("build", [engine_for, diagram_for])
def test_everything_equals_enumeration(build):
    assert len(FEASIBLE) > 80
    for network, truth in FEASIBLE:
        solution = build(network).solve()
        assert (solution.method, solution.converged) == ("junction tree", True)
        assert_allclose(solution.marginals, truth.marginals, atol=1e-10)
        assert solution.log_z == pytest.approx(truth.log_z, abs=1e-9)
        counts = truth.probabilities @ network.counts(truth.worlds)
        assert_allclose(solution.expected_counts(), counts, atol=1e-9)
        block = network.factors[0]
        holds = truth.probabilities @ block.hold(truth.worlds)
        assert_allclose(solution.truth_probabilities(block), holds, atol=1e-10)
        assert network.log_score(solution.best_world()) == pytest.approx(truth.scores.max())


@pytest.mark.parametrize("build", [engine_for, diagram_for])
def test_what_hard_rules_exclude_has_probability_zero(build):
    for network, truth in FEASIBLE:
        possible = frequencies(network, truth.worlds[np.isfinite(truth.scores)]) > 0
        assert not build(network).solve().marginals[~possible].any()


@pytest.mark.parametrize("build", [engine_for, diagram_for])
def test_samples_and_draws_follow_the_joint_distribution(build):
    rng = np.random.default_rng(0)
    for network, truth in FEASIBLE[:9]:
        engine = build(network)
        drawn = np.array([engine.draw(rng, truth.worlds[0]) for _ in range(3000)])
        for worlds in (engine.solve().sample(rng, 3000), drawn):
            places = np.ravel_multi_index(worlds.T, network.cardinalities)
            assert np.isfinite(truth.scores[places]).all()
            seen = np.bincount(places, minlength=len(truth.worlds)) / len(worlds)
            assert_allclose(seen, truth.probabilities, atol=0.035)


@pytest.mark.parametrize("build", [engine_for, diagram_for])
def test_new_numbers_replace_the_networks_own_and_leave_no_trace(build):
    network, rng = random_network(3, hard=0), np.random.default_rng(1)
    engine = build(network)
    before = engine.solve()
    unary, weights = rng.normal(size=len(network.unary)), rng.normal(size=len(network.weights))
    truth = Enumeration(replace(network, unary=unary, weights=weights))
    assert_allclose(engine.solve(unary, weights).marginals, truth.marginals, atol=1e-12)
    assert_array_equal(engine.solve().marginals, before.marginals)
    assert_array_equal(pickle.loads(pickle.dumps(before)).best_world(), before.best_world())


def test_huge_unary_terms_cost_no_digits():
    unary = np.random.default_rng(0).integers(-8, 8, (3000, 3)) / 4
    engine = engine_for(pairwise(chain_pairs(3000), unary, 800))
    assert_allclose(engine.solve(unary.ravel() - 1e6).marginals, engine.solve().marginals, atol=0)
    torn = np.array([[0, -1e6], [-1e6 - 1, 0]])
    marginals = engine_for(pairwise([[0, 1]], torn, np.inf)).solve().marginals
    assert_allclose(marginals, [0.2689414213699951, 0.7310585786300049] * 2, atol=1e-9)


def test_the_tree_of_a_chain_with_a_hub_grows_linearly():
    count = 20_000
    hub = np.column_stack([np.arange(count), np.full(count, count)])
    network = pairwise(np.vstack([chain_pairs(count), hub]), np.zeros((count + 1, 2)), 1)
    engine = engine_for(network)
    assert engine.exact
    assert engine.tree.layout.size <= 8 * count


def test_a_long_strip_is_no_wider_than_its_cross_section():
    pairs = np.random.default_rng(0).permutation(8 * 200)[grid_pairs(8, 200)]
    tree = engine_for(pairwise(pairs, np.zeros((8 * 200, 2)), 1)).tree
    assert (len(tree.loopy), tree.cliques.arities.max()) == (0, 9)


def test_a_network_with_no_variables_has_one_world():
    block = Factors(0, np.zeros((3, 0), dtype=int), np.array(True))
    for blocks, log_z in (((block,), 6), ((), 0)):
        network = Network(np.zeros(0, dtype=int), np.zeros(0), blocks, np.array([2.0]))
        solution = engine_for(network).solve()
        assert solution.log_z == log_z
        assert solution.best_world().shape == feasible_world(network).shape == (0,)


def test_exact_refuses_a_wide_network():
    with pytest.raises(ValueError, match="too densely"):
        engine_for(pairwise(complete_pairs(60), np.zeros((60, 2)), 1), "exact")


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("state", range(4))
def test_a_broken_likelihood_is_an_error(bad, state):
    unary = np.zeros(4)
    unary[state] = bad
    with pytest.raises(ValueError, match="NaN or infinite"):
        engine_for(pairwise([[0, 1]], np.zeros((2, 2)), 1)).solve(unary)


def test_feasible_worlds_are_feasible_and_vary():
    rng = np.random.default_rng(0)
    for network, truth in FEASIBLE:
        worlds = [feasible_world(network), *(feasible_world(network, rng) for _ in range(6))]
        assert all(np.isfinite(network.log_score(world)) for world in worlds)
        assert len(np.unique(worlds, axis=0)) > 1 or np.isfinite(truth.scores).sum() < 8


def reduced_to(network, factors, variables):
    unary = np.zeros(len(network.unary))
    for variable in variables:
        states = slice(*network.offsets[variable : variable + 2])
        unary[states] = network.unary[states]
    blocks = [
        replace(network.factors[b], variables=network.factors[b].variables[[g]]) for b, g in factors
    ]
    return replace(network, unary=unary, factors=tuple(blocks))


@pytest.mark.parametrize(
    "attempt",
    [
        feasible_world,
        lambda network: engine_for(network).solve(),
        lambda network: diagram_for(network).solve(),
        lambda network: engine_for(network, budget=4).infer(),
        lambda network: engine_for(network, "approximate").solve(),
    ],
)
def test_a_contradiction_names_a_minimal_cause(attempt):
    assert len(INFEASIBLE) > 10
    for network in INFEASIBLE:
        with pytest.raises(Contradiction) as raised:
            attempt(network)
        error = pickle.loads(pickle.dumps(raised.value))
        factors, variables = set(error.factors), set(error.variables)
        assert not Enumeration(reduced_to(network, factors, variables)).feasible
        for part in factors | variables:
            assert Enumeration(reduced_to(network, factors - {part}, variables - {part})).feasible
