from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mlxgp_pymc.logic.inference import (
    engine_for,
)
from mlxgp_pymc.logic.inference.redundant_factors import without_redundant
from mlxgp_pymc.logic.inference.scopes import Scopes, log_tables
from tests.logic.networks import (
    Enumeration,
    chain_pairs,
    complete_pairs,
    noise,
    pairwise,
    with_hard,
)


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


def test_leaving_out_redundant_factors_keeps_the_set_of_feasible_worlds():
    dropped = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        pairs = rng.permuted(complete_pairs(5)[rng.random(10) < 0.9], axis=1)
        network = pairwise(pairs, np.zeros((5, 3)), np.inf, rng.random((3, 3)) < 0.6)
        network = with_hard(network, pairs, rng.random((3, 3)) < 0.8)
        truth, factors = Enumeration(network), Scopes.of_blocks(network.factors)
        kept, _ = without_redundant(network, factors)
        entries = kept.firsts[:, None] + kept.stride_matrix(5) @ truth.worlds.T
        scores = log_tables(network.factors, network.weights)[entries].sum(axis=0)
        assert_array_equal(scores, truth.scores)
        dropped += truth.feasible and (kept.arities == 0).any()
    assert dropped > 20
