from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import comb, logsumexp, softmax

from mlxgp_pymc.logic.inference import Contradiction, engine_for, tree_engine, weights_after
from mlxgp_pymc.logic.inference import edits as editing
from mlxgp_pymc.logic.network import Edits, Factors, LogTables
from tests.logic.networks import (
    Enumeration,
    chain_pairs,
    complete_pairs,
    diagram_for,
    grid_pairs,
    pairwise,
    random_blocks,
    random_network,
)


def random_edits(network, rng, cases=4):
    """Each case brings two Boolean variables, adds factors anywhere and removes up to three."""
    old = len(network.cardinalities)
    cardinalities = np.append(network.cardinalities, np.full(2 * cases, 2))
    groundings = [(b, g) for b, f in enumerate(network.factors) for g in range(len(f.variables))]
    targets, added, removed = [], [], []
    for case in range(cases):
        pool = np.append(rng.choice(old, 3, replace=False), old + 2 * case + np.arange(2))
        targets.append(rng.choice(pool[cardinalities[pool] == 2]))
        for block in random_blocks(rng, cardinalities, rng.integers(4), 2, pool):
            added.append((block, np.full(len(block.variables), case)))
        removed += [(case, *row) for row in rng.permutation(groundings)[: rng.integers(4)]]
    removed = np.array(removed, dtype=int).reshape(-1, 3)
    return Edits(cardinalities[old:], np.array(targets), tuple(added), removed)


def applied(network, edits, case):
    """The whole network after one case, without the other cases' variables."""
    old = len(network.cardinalities)
    each = len(edits.cardinalities) // len(edits.targets)

    def renumbered(variables):
        return np.where(variables >= old, variables - each * case, variables)

    gone = edits.removed[edits.removed[:, 0] == case]
    blocks = [
        replace(block, variables=np.delete(block.variables, gone[gone[:, 1] == b, 2], axis=0))
        for b, block in enumerate(network.factors)
    ]
    blocks += [replace(f, variables=renumbered(f.variables[c == case])) for f, c in edits.added]
    network = replace(
        network,
        cardinalities=np.append(network.cardinalities, edits.cardinalities[:each]),
        unary=np.append(network.unary, np.zeros(edits.cardinalities[:each].sum())),
        factors=tuple(blocks),
    )
    target = renumbered(edits.targets[case])
    return network, slice(*network.offsets[target : target + 2])


@pytest.mark.parametrize("build", [engine_for, diagram_for])
def test_marginals_after_equal_enumeration(monkeypatch, build):
    monkeypatch.setattr(editing, "ENTRIES_AT_ONCE", 400)
    compared = refused = 0
    for seed in range(160):
        network = random_network(seed, groundings=2 + seed % 4, scale=[1.5, 800][seed % 5 == 0])
        if not Enumeration(network).feasible:
            continue
        edits = random_edits(network, np.random.default_rng(seed))
        after = [applied(network, edits, case) for case in range(4)]
        truths = [Enumeration(edited) for edited, _ in after]
        solution = build(network).solve()
        if impossible := [case for case in range(4) if not truths[case].feasible]:
            with pytest.raises(Contradiction) as raised:
                solution.marginals_after(edits)
            assert raised.value.cases == impossible
            refused += 1
        else:
            expected = [t.marginals[states] for t, (_, states) in zip(truths, after, strict=True)]
            assert_allclose(solution.marginals_after(edits)[:, 0], expected, atol=1e-9)
            compared += 1
    assert compared > 60
    assert refused > 3


@pytest.mark.parametrize("build", [engine_for, diagram_for])
@pytest.mark.parametrize("room", [60, 10**6])
def test_solutions_that_share_an_edit_each_equal_enumeration(monkeypatch, build, room):
    monkeypatch.setattr(tree_engine, "CALIBRATED_AT_ONCE", room)
    for seed in range(15):
        network, rng = random_network(seed, hard=0), np.random.default_rng(seed)
        edits, engine = random_edits(network, rng), build(network)
        numbers = rng.normal(size=(5, len(network.unary))), rng.normal(size=(5, 6))
        first, *others = solutions = list(map(engine.solve, *numbers))
        for case, found in enumerate(first.marginals_after(edits, others)):
            after = [applied(each.network, edits, case) for each in solutions]
            expected = [Enumeration(edited).marginals[states] for edited, states in after]
            assert_allclose(found, expected, atol=1e-9)


def test_weights_after_equal_the_change_in_log_score():
    for seed in range(40):
        network = random_network(seed, variables=5)
        before = Enumeration(network)
        feasible = np.isfinite(before.scores)
        if not feasible.any():
            continue
        edits = random_edits(network, np.random.default_rng(seed))
        logs, views = weights_after(network, edits, before.worlds[feasible])
        for case in range(4):
            edited, states = applied(network, edits, case)
            after = Enumeration(edited)
            target = np.searchsorted(edited.offsets, states.start)
            used = np.concatenate([[target], *(f.variables.ravel() for f in edited.factors)])
            idle = np.log(2) * np.sum(~np.isin([5, 6], used))
            for state in range(2):
                scores = np.where(after.worlds[:, target] == state, after.scores, -np.inf)
                summed = logsumexp(scores.reshape(-1, 4), axis=1)[feasible] - idle
                expected = summed - before.scores[feasible]
                assert_allclose(logs[views[case], state], expected, atol=1e-9)


def attach(network, neighbours, removed=()):
    """One new variable for each row of `neighbours`, under the network's first rule."""
    cases, each = neighbours.shape
    width, old = network.cardinalities[0], len(network.cardinalities)
    owners = np.repeat(np.arange(cases), each)
    block = Factors(0, np.column_stack([old + owners, neighbours.ravel()]), np.eye(width) > 0)
    removed = np.array(removed, dtype=int).reshape(-1, 3)
    new = old + np.arange(cases)
    return Edits(np.full(cases, width), new, ((block, owners),), removed)


def test_a_case_touches_few_cliques_of_a_long_chain_with_a_hub():
    count = 2000
    hub = np.column_stack([np.arange(count), np.full(count, count)])
    network = pairwise(np.vstack([chain_pairs(count), hub]), np.zeros((count + 1, 2)), 1)
    variables = np.column_stack([chain_pairs(count), np.full(count - 1, count)])
    cases = np.arange(count - 1)
    calibrated = engine_for(network).solve().calibrated()
    local = calibrated.cover(cases.repeat(3), variables.ravel(), np.c_[cases, cases])
    assert np.bincount(local.cases).max() <= 3


def test_edits_of_a_wide_network_are_close_to_exact():
    rng = np.random.default_rng(0)
    tail = 35 + chain_pairs(6)
    network = pairwise(np.vstack([grid_pairs(6, 6), tail]), rng.normal(size=(41, 3)), 0.5)
    pairs = network.factors[0].variables
    between = attach(network, pairs, [(case, 0, case) for case in range(len(pairs))])
    anywhere = attach(network, np.array([rng.choice(41, 3, replace=False) for _ in range(60)]))
    wide, narrow = engine_for(network, "approximate").solve(), engine_for(network).solve()
    assert not wide.engine.exact
    assert_allclose(wide.marginals_after(between), narrow.marginals_after(between), atol=0.002)
    assert_allclose(wide.marginals_after(anywhere), narrow.marginals_after(anywhere), atol=0.01)
    logs, views = weights_after(network, between, wide.sample(rng, 3000))
    sampled = softmax(logsumexp(logs[views], axis=1), axis=1)
    assert_allclose(sampled, narrow.marginals_after(between)[:, 0], atol=0.02)


def test_a_removed_hard_factor_frees_a_state_in_a_wide_network():
    network = pairwise(grid_pairs(5, 5), np.zeros((25, 2)), 0.3)
    forced = Factors(1, np.array([[12]]), np.array([False, True]))
    network = replace(network, factors=(*network.factors, forced), weights=np.array([0.3, np.inf]))
    edits = attach(network, np.array([[12, 13], [12, 13]]), [(0, 1, 0)])
    wide = engine_for(network, "approximate").solve().marginals_after(edits)
    assert_allclose(wide, engine_for(network).solve().marginals_after(edits), atol=0.01)
    assert wide[1, 0, 1] > wide[0, 0, 1] + 0.05


def test_a_formula_in_a_wide_network_respects_dependence_and_hard_rules():
    """All 40 variables are alike, so the exact answer is a sum over how many are true."""
    network = pairwise(complete_pairs(40), np.tile([0, -0.1], (40, 1)), 0.035)

    def conjunction(variables, states):
        holds = np.zeros((2,) * len(variables), dtype=bool)
        holds[states] = True
        defined = Factors(1, np.array([[*variables, 40]]), np.stack([~holds, holds], axis=-1))
        added, nothing = ((defined, np.array([0])),), np.zeros((0, 3), dtype=int)
        return Edits(np.array([2]), np.array([40]), added, nothing)

    network, true = replace(network, weights=np.array([0.035, np.inf])), np.arange(41)
    chances = softmax(np.log(comb(40, true)) - 0.1 * true - 0.035 * true * (40 - true))
    exact = chances @ (comb(true, 4) / comb(40, 4))
    solution = engine_for(network).solve()
    [found] = solution.probability_after(conjunction([0, 1, 2, 3], (1, 1, 1, 1)))
    assert abs(found - exact) < 0.25 * abs(solution.marginals[1] ** 4 - exact)

    implications = Factors(1, chain_pairs(3), np.array([[True, True], [False, True]]))
    solution = engine_for(replace(network, factors=(*network.factors, implications))).solve()
    assert solution.probability_after(conjunction([0, 2], (1, 0))) == [0]


@pytest.mark.parametrize("build", [engine_for, diagram_for])
def test_tables_of_any_value_count_in_an_edit(build):
    rng = np.random.default_rng(0)
    network = pairwise(chain_pairs(5), rng.normal(size=(5, 3)), 0.5)
    logs = rng.normal(size=(2, 3, 3))
    logs[0, 1, 2] = -np.inf
    tables = LogTables(np.array([[1, 5], [5, 4]]), logs, np.zeros(2, int))
    edits = replace(attach(network, np.array([[0]]), [(0, 0, 2)]), tables=(tables,))
    without = Enumeration(replace(edits, tables=()).applied_to(network))
    worlds = without.worlds.T
    chances = softmax(
        without.scores + logs[0, worlds[1], worlds[5]] + logs[1, worlds[5], worlds[4]]
    )
    expected = np.bincount(worlds[5], chances)
    assert_allclose(build(network).solve().marginals_after(edits)[0, 0], expected)
    assert_allclose(Enumeration(edits.only(0, 1).applied_to(network)).marginals[-3:], expected)
