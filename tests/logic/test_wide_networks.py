from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import mlxgp_pymc as mx
from mlxgp_pymc.logic.inference import (
    Contradiction,
    blocks,
    engine_for,
    feasible_world,
    propagation,
)
from mlxgp_pymc.logic.inference.ragged import softmax_rows
from mlxgp_pymc.logic.inference.scopes import Scopes, log_tables
from mlxgp_pymc.logic.inference.thinning import thinned
from mlxgp_pymc.logic.network import Factors
from tests.logic.networks import (
    Enumeration,
    chain_pairs,
    complete_pairs,
    frequencies,
    grid_pairs,
    pairwise,
    random_network,
)


def noise(variables, states, seed=0):
    return np.random.default_rng(seed).normal(size=(variables, states))


def with_hard(network, pairs, truth):
    factors = (*network.factors, Factors(len(network.weights), np.asarray(pairs), truth))
    return replace(network, factors=factors, weights=np.append(network.weights, np.inf))


def wide_cases(count, **options):
    for seed in range(count):
        network = random_network(seed, variables=8, rules=9, **options)
        engine, truth = engine_for(network, "approximate"), Enumeration(network)
        if truth.feasible and not engine.exact:
            yield network, engine, truth


def textbook_propagation(pairs, unary, table):
    arcs = [*map(tuple, pairs), *map(tuple, pairs[:, ::-1])]
    messages = {arc: np.ones(len(table)) for arc in arcs}

    def belief(node, without=None):
        arriving = [m for (s, t), m in messages.items() if t == node and s != without]
        product = np.exp(unary[node]) * np.prod(arriving, axis=0)
        return product / product.sum()

    for _ in range(200):
        messages = {(s, t): belief(s, t) @ table for s, t in arcs}
    return np.concatenate([belief(node) for node in range(len(unary))])


def test_propagation_reaches_the_textbook_fixed_point():
    pairs, unary = complete_pairs(6), noise(6, 3)
    solution = engine_for(pairwise(pairs, unary, 0.6), "approximate").solve()
    assert (solution.method, solution.converged) == ("belief propagation", True)
    expected = textbook_propagation(pairs, unary, np.exp(0.6 * np.eye(3)))
    assert_allclose(solution.marginals, expected, atol=1e-5)


def test_a_rule_grounded_both_ways_counts_as_one_factor():
    pairs, unary = grid_pairs(6, 6), noise(36, 2)
    twice = engine_for(pairwise(np.vstack([pairs, pairs[:, ::-1]]), unary, 0.4), "approximate")
    once = engine_for(pairwise(pairs, unary, 0.8), "approximate")
    assert_allclose(twice.solve().marginals, once.solve().marginals, atol=1e-5)


def test_weak_rules_of_any_arity_are_nearly_exact():
    cases = list(wide_cases(40, hard=0, scale=0.25))
    assert len(cases) > 15
    for network, engine, truth in cases:
        solution = engine.solve()
        assert_allclose(solution.marginals, truth.marginals, atol=0.01)
        assert solution.log_z == pytest.approx(truth.log_z, abs=0.05)
        counts = truth.probabilities @ network.counts(truth.worlds)
        assert_allclose(solution.expected_counts(), counts, atol=0.1)


@pytest.mark.parametrize("scale", [1.5, 800])
def test_hard_rules_stay_hard(scale):
    rng = np.random.default_rng(0)
    for network, engine, truth in wide_cases(60, scale=scale):
        solution = engine.solve()
        possible = frequencies(network, truth.worlds[np.isfinite(truth.scores)]) > 0
        assert not solution.marginals[~possible].any()
        assert_allclose(np.add.reduceat(solution.marginals, network.offsets[:-1]), 1)
        for world in (solution.best_world(), *solution.sample(rng, 3)):
            assert np.isfinite(network.log_score(world))


def test_a_contradiction_that_messages_cannot_see_is_found():
    three_colours = pairwise(complete_pairs(4), noise(4, 3), np.inf, ~np.eye(3, dtype=bool))
    with pytest.raises(Contradiction) as raised:
        engine_for(three_colours, "approximate").solve()
    assert len(raised.value.factors) == 6


def test_narrow_components_and_hanging_pieces_stay_exact():
    ladder, hanging = 60 + grid_pairs(3, 3), 69 + grid_pairs(3, 3)
    unary = noise(78, 2)
    network = pairwise(np.vstack([complete_pairs(60), ladder, hanging, [[0, 69]]]), unary, 1.0)
    engine = engine_for(network)
    assert_array_equal(engine.tree.core, np.arange(60))
    alone = Enumeration(pairwise(ladder - 60, unary[60:69], 1.0))
    assert_allclose(engine.solve().marginals[120:138], alone.marginals, atol=1e-12)


def test_a_start_is_explicit_and_does_not_change_the_answer():
    engine = engine_for(pairwise(grid_pairs(40, 40), noise(1600, 2), 0.7), reused=True)
    first, other = engine.solve(), engine.solve(noise(1600, 2, seed=1).ravel())
    assert not engine.exact
    assert_array_equal(engine.solve().marginals, first.marginals)
    assert_allclose(engine.solve(start=other).marginals, first.marginals, atol=1e-4)


def test_a_run_that_does_not_settle_says_so(monkeypatch):
    monkeypatch.setattr(propagation, "SWEEPS_IN_A_STAGE", 2)
    monkeypatch.setattr(propagation, "MOST_STAGES", 1)
    network = pairwise(grid_pairs(8, 8), noise(64, 2), 1.0)
    assert not engine_for(network, "approximate").solve().converged


def test_best_world_of_a_grid_is_the_exact_one():
    network = pairwise(grid_pairs(8, 8), noise(64, 2), 0.8)
    wide, narrow = engine_for(network, "approximate"), engine_for(network)
    assert_array_equal(wide.solve().best_world(), narrow.solve().best_world())


def chain_of_draws(engine, length):
    rng, worlds = np.random.default_rng(0), [feasible_world(engine.network)]
    for _ in range(length):
        worlds.append(engine.draw(rng, worlds[-1]))
    return np.array(worlds[1:])


def test_gibbs_draws_match_enumeration():
    for network, engine, truth in list(wide_cases(20, scale=0.8))[:4]:
        assert_allclose(
            frequencies(network, chain_of_draws(engine, 2500)), truth.marginals, atol=0.04
        )


@pytest.mark.parametrize("largest", [2, 4096], ids=["by cascades", "within a block"])
def test_gibbs_moves_variables_that_hard_rules_tie(largest, monkeypatch):
    monkeypatch.setattr(blocks, "LARGEST_TIED_CLIQUE", largest)
    network = pairwise(complete_pairs(9), 0.3 * noise(9, 3), 0.05)
    ties = np.vstack([complete_pairs(4), 4 + chain_pairs(3)])
    network = with_hard(network, ties, np.eye(3, dtype=bool))
    worlds = chain_of_draws(engine_for(network, "approximate"), 3000)
    assert_allclose(frequencies(network, worlds), Enumeration(network).marginals, atol=0.04)


def test_gibbs_flips_a_wide_set_that_must_all_agree():
    unary = 0.1 * noise(40, 3)
    worlds = chain_of_draws(
        engine_for(pairwise(complete_pairs(40), unary, np.inf), "approximate"), 600
    )
    assert (worlds == worlds[:, :1]).all()
    assert_allclose(np.bincount(worlds[:, 0]) / 600, softmax(unary.sum(axis=0)), atol=0.06)


def test_cascades_alone_keep_the_distribution_and_reach_all_of_it():
    """Four variables that must all differ, which no change of a single one allows."""
    network = pairwise(complete_pairs(4), noise(4, 4), np.inf, ~np.eye(4, dtype=bool))
    cascades, rng = engine_for(network).cascades, np.random.default_rng(0)
    values, world, worlds = network.factors[0].log_table(np.inf).ravel(), np.arange(4), []
    for _ in range(4000):
        moves = cascades.moves(rng.permutation(4), rng.integers(1, 4, 4), rng)
        cascades.make(moves, rng.logistic(size=4), values, network.unary, world)
        worlds.append(world.copy())
    seen = frequencies(network, np.array(worlds))
    assert_allclose(seen, Enumeration(network).marginals, atol=0.04)


def test_every_cascade_is_feasible_and_undone_by_its_reverse():
    rng, longer = np.random.default_rng(0), 0
    for seed in range(60):
        network = random_network(seed, variables=6, rules=5, groundings=9, hard=1)
        network = replace(network, unary=np.zeros(len(network.unary)))
        if not Enumeration(network).feasible:
            continue
        cascades, world = engine_for(network).cascades, feasible_world(network, rng)
        values = log_tables(network.factors, network.weights)
        moves = cascades.all_moves(np.arange(len(world)), rng)
        shifts = cascades.changes(moves, values, world).toarray().T
        for move, shift in zip(moves[shifts.any(axis=1)], shifts[shifts.any(axis=1)], strict=True):
            assert np.isfinite(network.log_score(world + shift))
            reverse = np.array([[move[0], network.cardinalities[move[0]] - move[1], move[2]]])
            undone = cascades.changes(reverse, values, world + shift).toarray()
            assert_array_equal(undone[:, 0], -shift)
            longer += np.count_nonzero(shift) > 1
    assert longer > 10


def test_an_order_stated_for_every_pair_is_solved_exactly():
    unary, never_back = noise(80, 3), np.triu(np.ones((3, 3), dtype=bool))
    engine = engine_for(pairwise(complete_pairs(80)[:, ::-1], unary, np.inf, never_back.T))
    chain = engine_for(pairwise(chain_pairs(80), unary, np.inf, never_back)).solve()
    solution = engine.solve()
    assert engine.exact
    assert_allclose(solution.marginals, chain.marginals, atol=1e-12)
    assert solution.log_z == pytest.approx(chain.log_z)
    assert_allclose(solution.expected_counts(), [80 * 79 / 2])
    softened = engine_for(replace(engine.network, weights=np.array([0.01]))).solve()
    assert_allclose(engine.solve(weights=np.array([0.01])).marginals, softened.marginals)


def test_thinning_keeps_the_set_of_feasible_worlds():
    dropped = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        pairs = rng.permuted(complete_pairs(5)[rng.random(10) < 0.9], axis=1)
        network = pairwise(pairs, np.zeros((5, 3)), np.inf, rng.random((3, 3)) < 0.6)
        network = with_hard(network, pairs, rng.random((3, 3)) < 0.8)
        truth, factors = Enumeration(network), Scopes.of_blocks(network.factors)
        kept, _ = thinned(network, factors)
        entries = kept.firsts[:, None] + kept.stride_matrix(5) @ truth.worlds.T
        scores = log_tables(network.factors, network.weights)[entries].sum(axis=0)
        assert_array_equal(scores, truth.scores)
        dropped += truth.feasible and (kept.arities == 0).any()
    assert dropped > 20


def test_conditionals_match_the_scores_of_changed_worlds():
    for network, _, truth in wide_cases(12):
        world = truth.worlds[truth.scores.argmax()]
        scores = [
            network.log_score(np.where(np.arange(len(world)) == variable, state, world))
            for variable, count in enumerate(network.cardinalities)
            for state in range(count)
        ]
        expected = softmax_rows(np.array(scores), network.offsets)[0]
        assert_allclose(softmax_rows(network.conditionals(world), network.offsets)[0], expected)


def test_a_network_too_large_for_the_free_memory_is_refused(monkeypatch):
    rules = mx.KnowledgeBase("thing = {1, ..., 300} \n A(thing) \n 0.001 A(a) ^ A(b)")
    monkeypatch.setattr("mlxgp_pymc.resources._free_bytes", lambda: 3e7)
    with pytest.raises(MemoryError, match="Inference needs about"):
        rules.infer()
