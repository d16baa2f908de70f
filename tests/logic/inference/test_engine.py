from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import mlxgp_pymc as mx
from mlxgp_pymc.logic.inference import (
    engine_for,
)
from mlxgp_pymc.logic.network import Edits
from tests.logic.networks import (
    Enumeration,
    chain_pairs,
    diagram_for,
    grid_pairs,
    noise,
    pairwise,
    with_hard,
)


def test_a_network_too_large_for_the_free_memory_is_refused(monkeypatch):
    rules = mx.KnowledgeBase("thing = {1, ..., 300} \n A(thing) \n 0.001 A(a) ^ A(b)")
    monkeypatch.setattr("mlxgp_pymc.resources._free_bytes", lambda: 3e7)
    with pytest.raises(MemoryError, match="Inference needs about"):
        rules.infer()


@pytest.mark.parametrize("method", ["auto", "approximate"])
def test_threads_that_share_an_engine_get_the_serial_answers(method):
    differ = ~np.eye(3, dtype=bool)
    network = with_hard(pairwise(grid_pairs(6, 6), noise(36, 3), 0.1), grid_pairs(6, 6), differ)

    def answer(engine, seed):
        unary = noise(36, 3, seed).ravel()
        unary[seed] = -np.inf
        solution = engine.solve(unary, np.array([seed / 50, np.inf]))
        worlds = solution.sample(np.random.default_rng(seed), 2)
        return [*solution.marginals, *solution.best_world(), *worlds.ravel()]

    serial = [answer(engine_for(network, method), seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as threads:
        shared = threads.map(partial(answer, engine_for(network, method)), range(8))
    assert list(shared) == serial


@pytest.mark.parametrize("build", [engine_for, diagram_for])
def test_likelihoods_of_pairs_equal_enumeration(build):
    rng = np.random.default_rng(0)
    base = pairwise(chain_pairs(6), noise(6, 3), 0.7)
    pairs = np.array([[0, 1], [2, 1], [5, 0], [3, 4]])
    engine = build(replace(base, pairs=pairs, pairwise=np.zeros((4, 3, 3))))
    solution = engine.solve(pairwise=rng.normal(size=(4, 3, 3)))
    network, truth = solution.network, Enumeration(solution.network)
    assert_allclose(solution.marginals, truth.marginals)
    assert solution.log_z == pytest.approx(truth.log_z)
    assert network.log_score(solution.best_world()) == pytest.approx(truth.scores.max())
    for (one, other), joint in zip(pairs, solution.pair_marginals(), strict=True):
        cells = 3 * truth.worlds[:, one] + truth.worlds[:, other]
        assert_allclose(joint.ravel(), np.bincount(cells, truth.probabilities))
    unchanged = Edits(np.zeros(0, int), np.arange(6), (), np.zeros((0, 3), int))
    assert_allclose(solution.marginals_after(unchanged).ravel(), truth.marginals)
    first = network.conditionals(truth.worlds[0])[:3]
    assert_allclose(softmax(first), softmax(truth.scores[:: 3**5]))
