from functools import partial

import numpy as np
import pytest

import mlxgp_pymc as mx
from benchmarks import wide_networks as wide
from tests.logic.networks import diagram_for, grid_pairs, pairwise

EXACT = {
    "equivalence": partial(wide.partitions, 8, 0.1),
    "linkage": partial(wide.record_linkage, 8, 2.0),
    "matching": partial(wide.matching, 10, 2.0),
    "durations": partial(wide.durations, 150, 3, 30),
}


@pytest.mark.parametrize("name", EXACT)
def test_few_feasible_states_are_exact_at_any_width(name):
    case = EXACT[name](seed=0)
    beliefs = case.infer(method="exact")
    assert beliefs.error == 0
    assert case.error_of(beliefs) < 1e-9


@pytest.mark.parametrize(("sites", "least"), [(200, 20), (200, 40), (400, 40)])
def test_durations_take_entries_linear_in_both_sizes(sites, least):
    beliefs = mx.KnowledgeBase(wide.declare(sites, 2) + wide.duration_rules(least)).infer()
    assert 2 * sites * least < beliefs.solution.engine.tree.layout.size < 5 * sites * least


def test_formulas_over_matched_records_are_ratios_of_bell_numbers():
    rules = mx.KnowledgeBase("record = {1,...,7}" + wide.EQUIVALENCE)
    beliefs = rules.infer("Same(1, 2)\nSame(2, 3)")
    assert beliefs.probability("Same(1, 4) ^ Same(7, 6)") == pytest.approx(5 / 52)
    assert beliefs.probability("Same(5, 6)", given="Same(1, 4)") == pytest.approx(5 / 15)
    assert beliefs.probability("EXIST x (x > 3 ^ Same(1, x))") == pytest.approx(1 - 15 / 52)


@pytest.mark.parametrize(
    ("case", "method"),
    [
        (partial(wide.clique, 40, 2, 0.5), "belief propagation"),
        (partial(wide.clique, 30, 2, 3.0), "Monte Carlo"),
        (partial(wide.clique, 30, 3, 2.8), "Monte Carlo"),
        pytest.param(partial(wide.partitions, 14, 0.0), "Monte Carlo", marks=pytest.mark.slow),
        pytest.param(partial(wide.own_seats, 40, 0.0), "Monte Carlo", marks=pytest.mark.slow),
    ],
)
def test_a_wide_network_is_within_its_error(case, method):
    case = case(seed=0)
    beliefs = case.infer()
    assert (beliefs.method, beliefs.converged) == (method, True)
    assert case.error_of(beliefs) < beliefs.error < 0.02


def test_a_formula_over_two_modes_is_simulated():
    beliefs = mx.KnowledgeBase("p = {1,...,30} \n S(p) \n 0.3 S(a) <=> S(b) \n 0.02 S(a)").infer()
    assert beliefs.probability("S(1) ^ S(2)") == pytest.approx(1 / (1 + np.exp(-0.6)), abs=0.02)
    assert 0.99 < beliefs.probability("S(1)", given="S(2)") < 1


def test_a_diagram_sweeps_a_shuffled_strip_from_one_end():
    """The least linked variable hangs from the middle, where two fronts would square the size."""
    names = np.random.default_rng(0).permutation(241)
    pairs = names[np.vstack([grid_pairs(40, 6), [[123, 240]]])]
    diagram = diagram_for(pairwise(pairs, np.zeros((241, 2)), 1)).tree
    assert max(len(nodes) for nodes in diagram.nodes) <= 2**9
