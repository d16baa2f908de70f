import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from mlxgp_pymc.logic.inference import (
    engine_for,
    feasible_world,
    gibbs,
)
from tests.logic.networks import (
    Enumeration,
    chain_pairs,
    complete_pairs,
    frequencies,
    grid_pairs,
    noise,
    pairwise,
    wide_cases,
    with_hard,
)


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


@pytest.mark.parametrize("largest", [2, 4096], ids=["by propagating moves", "within a block"])
def test_gibbs_moves_variables_that_hard_rules_tie(largest, monkeypatch):
    monkeypatch.setattr(gibbs, "LARGEST_TIED_CLIQUE", largest)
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
