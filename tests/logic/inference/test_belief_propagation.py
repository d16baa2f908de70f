import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mlxgp_pymc.logic.inference import (
    Contradiction,
    belief_propagation,
    engine_for,
)
from tests.logic.networks import (
    Enumeration,
    complete_pairs,
    frequencies,
    grid_pairs,
    noise,
    pairwise,
    wide_cases,
)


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
    assert_array_equal(engine.tree.loopy, np.arange(60))
    alone = Enumeration(pairwise(ladder - 60, unary[60:69], 1.0))
    assert_allclose(engine.solve().marginals[120:138], alone.marginals, atol=1e-12)


def test_a_start_is_explicit_and_does_not_change_the_answer():
    engine = engine_for(pairwise(grid_pairs(40, 40), noise(1600, 2), 0.7), reused=True)
    first, other = engine.solve(), engine.solve(noise(1600, 2, seed=1).ravel())
    assert not engine.exact
    assert_array_equal(engine.solve().marginals, first.marginals)
    assert_allclose(engine.solve(start=other).marginals, first.marginals, atol=1e-4)


def test_a_run_that_does_not_settle_says_so(monkeypatch):
    monkeypatch.setattr(belief_propagation, "SWEEPS_IN_A_STAGE", 2)
    monkeypatch.setattr(belief_propagation, "MOST_STAGES", 1)
    network = pairwise(grid_pairs(8, 8), noise(64, 2), 1.0)
    assert not engine_for(network, "approximate").solve().converged
