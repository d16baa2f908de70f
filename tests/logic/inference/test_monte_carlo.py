from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import comb, softmax

from mlxgp_pymc.logic.inference import (
    engine_for,
    feasible_world,
    loopy_engine,
    monte_carlo,
    sat,
)
from mlxgp_pymc.logic.inference.ensemble import Ensemble
from mlxgp_pymc.logic.inference.factor_graph import ScoredWorld, cluster_move
from mlxgp_pymc.logic.inference.scan import visits_for
from mlxgp_pymc.logic.network import Edits, Factors, Network
from tests.logic.networks import (
    Enumeration,
    chain_pairs,
    complete_pairs,
    frequencies,
    grid_pairs,
    noise,
    pairwise,
    random_network,
    simulator_for,
    with_hard,
)


@pytest.fixture(autouse=True)
def little_work(monkeypatch):
    monkeypatch.setattr(monte_carlo, "LEAST_WORK", 1e6)
    monkeypatch.setattr(monte_carlo, "CHEAP_WORK", 1e7)
    monkeypatch.setattr(monte_carlo, "MOST_WORK", 1e9)


def loopy_cases(count, **options):
    for seed in range(count):
        network = random_network(seed, variables=7, rules=9, **options)
        engine, truth = simulator_for(network), Enumeration(network)
        if truth.feasible and not engine.exact:
            yield network, engine, truth


def two_modes():
    """Thirty atoms that agree, and the probability of each: a sum over how many are true."""
    true = np.arange(31)
    chances = softmax(np.log(comb(30, true)) - 0.6 * true * (30 - true) + 0.02 * true)
    return pairwise(complete_pairs(30), np.tile([0, 0.02], (30, 1)), 0.6), chances @ true / 30


def test_the_error_covers_the_truth_and_only_forced_atoms_are_certain():
    misses = []
    for network, engine, truth in loopy_cases(40, scale=2.5):
        solution = engine.infer()
        assert solution.converged
        if solution.method == "Monte Carlo":
            misses.append(np.abs(solution.marginals - truth.marginals).max() > solution.error)
        assert_allclose(solution.marginals, truth.marginals, atol=0.02)
        possible = frequencies(network, truth.worlds[np.isfinite(truth.scores)]) > 0
        assert_array_equal(solution.marginals > 0, possible)
        counts = truth.probabilities @ network.counts(truth.worlds)
        assert_allclose(solution.expected_counts(), counts, atol=0.1)
        for world in (solution.best_world(), *solution.sample(np.random.default_rng(0), 3)):
            assert np.isfinite(network.log_score(world))
    assert len(misses) > 20
    assert sum(misses) <= 1


def test_a_state_that_is_never_met_is_not_impossible():
    network = pairwise(complete_pairs(30), np.tile([0, 900.0], (30, 1)), 1)
    marginals = engine_for(network).infer().marginals
    assert 0 < marginals.min() < marginals.max() < 1


def test_cluster_moves_are_in_detailed_balance():
    rng, moved = np.random.default_rng(0), 0
    for network, engine, truth in list(loopy_cases(12, hard=0.15, scale=0.8))[:5]:
        graph, loopy = engine.loopy.factor_graph, engine.tree.loopy
        terms = engine.loopy.centred(engine.collect(network)[0], network.unary)
        before = rng.choice(truth.worlds, 6000, p=truth.probabilities)[:, loopy].copy()
        after = before.copy()
        for world in after:
            cluster_move(ScoredWorld.at(graph, *terms, world), 1.0, rng)
        shape = network.cardinalities[loopy]
        flows = np.zeros((shape.prod(),) * 2)
        np.add.at(flows, tuple(np.ravel_multi_index(each.T, shape) for each in (before, after)), 1)
        assert (np.abs(flows - flows.T) <= 4.5 * np.sqrt(flows + flows.T)).all()
        moved += (before != after).any(axis=1).sum()
    assert moved > 3000


@pytest.mark.parametrize("states", [2, 4])
def test_all_moves_together_keep_the_distribution(states):
    network = pairwise(complete_pairs(8), noise(8, states), 0.2)
    network = with_hard(network, chain_pairs(4), np.triu(np.ones((states, states), bool)))
    strong = Factors(2, 3 + chain_pairs(5), ~np.eye(states, dtype=bool))
    weights = np.array([0.2, np.inf, 3.2])
    network = replace(network, factors=(*network.factors, strong), weights=weights)
    engine, rng = engine_for(network, "approximate"), np.random.default_rng(0)
    chains = Ensemble(network, engine, np.zeros((16, 8), int), rng, lambda _: None)
    chains.batch(100)
    assert chains.is_tied.sum() == 4
    assert chains.is_coupled.sum() >= 4
    assert len(chains._scan(100).differences.clusters) > 20
    found = chains.batch(10_000).marginals.mean(axis=0)
    assert_allclose(found, Enumeration(network).marginals, atol=0.004)


def test_slow_chains_get_a_second_run_that_sums_out_more():
    network = pairwise(grid_pairs(14, 14), noise(196, 2), 1.5)
    engine = engine_for(network, budget=60_000)
    solution, expected = engine.infer(), engine_for(network).solve()
    assert len(solution.engine.tree.loopy) < len(engine.tree.loopy) / 2
    assert np.abs(solution.marginals - expected.marginals).max() < solution.error < 0.02
    assert_allclose(solution.expected_counts(), expected.expected_counts(), rtol=0.005)


def test_a_strong_soft_rule_is_crossed_as_a_hard_one_is():
    """Six records, whose matches are transitive at a weight of 8: every partition is a mode."""
    pairs = {pair: at for at, pair in enumerate(combinations(range(6), 2))}
    triples = np.array([[pairs[p] for p in combinations(c, 2)] for c in combinations(range(6), 3)])
    transitive = Factors(0, triples, np.indices((2, 2, 2)).sum(axis=0) != 2)
    network = Network(np.full(15, 2), noise(15, 2).ravel(), (transitive,), np.array([8.0]))
    solution = simulator_for(network).infer()
    assert np.abs(solution.marginals - Enumeration(network).marginals).max() < solution.error < 0.02


def test_visits_follow_the_rates_and_leave_nobody_out():
    visits = visits_for(np.array([0.0, 1.0, 2.0, 0.0]), 100)
    assert visits.shape == (16, 4)
    assert_array_equal(np.bincount(visits.ravel()), [1, 21, 41, 1])


def test_a_restored_solution_answers_the_same_without_simulating(monkeypatch):
    network = with_hard(two_modes()[0], [[0, 1], [1, 2]], np.eye(2, dtype=bool))
    links = Factors(0, np.array([[30, 0], [30, 9]]), np.eye(2, dtype=bool))
    added, nothing = ((links, np.zeros(2, int)),), np.zeros((0, 3), int)
    edits = Edits(np.array([2]), np.array([30]), added, nothing)

    def answers(solution):
        worlds = solution.best_world(), solution.sample(np.random.default_rng(0), 5)
        return *worlds, solution.error, solution.expected_counts(), solution.marginals_after(edits)

    first = simulator_for(network).infer()
    monkeypatch.delattr(loopy_engine, "simulate")
    restored = simulator_for(network).solve().refined(first.to_state())
    assert restored.method == "Monte Carlo"
    for found, expected in zip(answers(restored), answers(first), strict=True):
        assert_array_equal(found, expected)


def test_modes_are_weighed_and_the_answer_repeats():
    network, expected = two_modes()
    engine = engine_for(network)
    assert engine.solve().marginals[1] > 0.99
    solution = engine.solve().refined()
    assert abs(solution.marginals[1] - expected) < solution.error < 0.02
    assert_array_equal(engine.infer().marginals, solution.marginals)


def test_draws_cross_modes():
    (network, expected), rng = two_modes(), np.random.default_rng(0)
    engine, worlds = engine_for(network), [np.zeros(30, int)]
    for _ in range(500):
        worlds.append(engine.draw(rng, worlds[-1]))
    assert np.mean(worlds) == pytest.approx(expected, abs=0.07)


def test_chains_that_stay_apart_are_joined_by_difference_moves():
    """Two matchings are far better than all others, and no swap leads from one to the other."""
    unary = 4.0 * (np.eye(8) + 0.97 * np.roll(np.eye(8), 1, axis=1))
    network = pairwise(complete_pairs(8), 4 * unary, np.inf, ~np.eye(8, dtype=bool))
    expected = engine_for(network).solve().marginals
    solution = simulator_for(network).infer()
    assert np.abs(solution.marginals - expected).max() < solution.error < 0.02


def test_propagation_is_kept_only_where_its_estimate_covers_its_error():
    methods = []
    for scale in (0.005, 0.02, 0.05, 0.3):
        for _, engine, truth in loopy_cases(12, hard=0, scale=scale):
            solution = engine.infer()
            methods.append(solution.method)
            if solution.method == "belief propagation":
                assert np.abs(solution.marginals - truth.marginals).max() < solution.error + 1e-6
    assert 15 < methods.count("belief propagation") < len(methods) - 8


def test_a_recorded_method_keeps_propagation():
    solution = engine_for(two_modes()[0], "propagation").infer()
    assert (solution.method, solution.error) == ("belief propagation", 1)


def test_atoms_that_rules_make_equal_get_one_answer():
    network = pairwise(grid_pairs(4, 4), noise(16, 2), 0.8)
    implies = np.array([[True, True], [False, True]])
    network = with_hard(network, [[0, 15], [15, 0], [5, 10]], implies)
    engine = engine_for(network, budget=200)
    solution = engine.infer()
    assert len(solution.engine.tree.loopy) < len(engine.tree.loopy)
    assert solution.marginals[1] == pytest.approx(solution.marginals[31], abs=1e-6)
    assert_allclose(solution.marginals, Enumeration(network).marginals, atol=solution.error)


@pytest.mark.parametrize("method", ["solve", "infer"])
def test_an_edit_that_needs_a_world_that_was_impossible_is_no_contradiction(method):
    """State 1 of the first variable is ruled out through its neighbours, until one is freed."""
    network = pairwise(grid_pairs(4, 4), noise(16, 2), 0.3)
    network = with_hard(network, [[0, 5], [5, 10]], np.eye(2, dtype=bool))
    network = with_hard(network, [[10]], np.array([True, False]))
    needs = Factors(1, np.array([[0]]), np.array([False, True]))
    edits = Edits(np.zeros(0, int), np.array([1]), ((needs, np.array([0])),), np.array([[0, 2, 0]]))
    found = getattr(simulator_for(network), method)().marginals_after(edits)[0, 0]
    assert_allclose(found, Enumeration(edits.applied_to(network)).marginals[2:4], atol=0.02)


def test_new_sites_follow_the_modes():
    (network, expected), agree = two_modes(), np.eye(2, dtype=bool)
    links = Factors(0, np.column_stack([np.full(30, 30), np.arange(30)]), agree)
    added, nothing = ((links, np.zeros(30, int)),), np.zeros((0, 3), int)
    solution = engine_for(network).infer()
    answers = solution.marginals_after(Edits(np.array([2]), np.array([30, 4]), added, nothing))
    assert answers[0, 0, 1] == pytest.approx(expected, abs=0.03)
    assert answers[1, 0, 1] == solution.marginals[9]


def test_local_search_finds_a_matching_when_the_solver_gives_up(monkeypatch):
    def give_up(*_):
        raise sat.Undecided

    monkeypatch.setattr(sat, "_choose", give_up)
    network = pairwise(complete_pairs(30), np.zeros((30, 30)), np.inf, ~np.eye(30, dtype=bool))
    assert sorted(feasible_world(network)) == list(range(30))
