from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from mlxgp_pymc.logic.inference import feasible_world
from mlxgp_pymc.logic.inference.factor_graph import FactorGraph, ScoredWorld
from mlxgp_pymc.logic.inference.propagating_moves import all_moves, changes, make_moves, moves_of
from mlxgp_pymc.logic.inference.scopes import Scopes, log_tables
from tests.logic.networks import (
    Enumeration,
    complete_pairs,
    frequencies,
    noise,
    pairwise,
    random_network,
)


def graph_of(network):
    return FactorGraph.of(network.cardinalities, Scopes.of_blocks(network.factors))


def test_propagating_moves_alone_keep_the_distribution_and_reach_all_of_it():
    """Four variables that must all differ, which no change of a single one allows."""
    network = pairwise(complete_pairs(4), noise(4, 4), np.inf, ~np.eye(4, dtype=bool))
    graph, rng = graph_of(network), np.random.default_rng(0)
    values, world, worlds = network.factors[0].log_table(np.inf).ravel(), np.arange(4), []
    for _ in range(4000):
        moves = moves_of(rng.permutation(4), rng.integers(1, 4, 4), rng.random(4))
        chain = ScoredWorld.at(graph, values, network.unary, world)
        make_moves(chain, moves, rng.logistic(size=4))
        worlds.append(world.copy())
    seen = frequencies(network, np.array(worlds))
    assert_allclose(seen, Enumeration(network).marginals, atol=0.04)


def test_every_propagating_move_is_feasible_and_undone_by_its_reverse():
    rng, longer = np.random.default_rng(0), 0
    for seed in range(60):
        network = random_network(seed, variables=6, rules=5, groundings=9, hard=1)
        network = replace(network, unary=np.zeros(len(network.unary)))
        if not Enumeration(network).feasible:
            continue
        graph, world = graph_of(network), feasible_world(network, rng)
        values = log_tables(network.factors, network.weights)
        moves = all_moves(graph, np.arange(len(world)), rng)
        shifts = changes(graph, moves, values, world).toarray().T
        for move, shift in zip(moves[shifts.any(axis=1)], shifts[shifts.any(axis=1)], strict=True):
            assert np.isfinite(network.log_score(world + shift))
            reverse = np.array([[move[0], network.cardinalities[move[0]] - move[1], *move[2:]]])
            undone = changes(graph, reverse, values, world + shift).toarray()
            assert_array_equal(undone[:, 0], -shift)
            longer += np.count_nonzero(shift) > 1
    assert longer > 10
