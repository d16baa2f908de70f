"""Beliefs from a mixture of solutions, against the mixture of every world's probability."""

import itertools

import numpy as np
import pytest
from scipy.special import softmax

import mlxgp_pymc as mx
from mlxgp_pymc.logic.solved import SolvedBeliefs

RULES = "thing = {T}\na(thing)\nb(thing)\nc(thing)\n1.2 a(x) => b(x)\nb(x) v c(x)."
A, B, C = np.array(list(itertools.product([False, True], repeat=3))).T
SHARES = [0.5, 0.3, 0.2]


@pytest.fixture(scope="module")
def mixture():
    single = mx.KnowledgeBase(RULES + "\n0.1 a(x)\n0.2 b(x)\n0.3 c(x)").infer("", [])
    weights = np.random.default_rng(0).normal(0, 2, (3, 6))
    weights[:, [1, 5]] = np.inf  # the last defines the atoms that stand for subformulas
    scores = weights[:, [0, 2, 3, 4]] @ np.array([~A | B, A, B, C]) + np.where(B | C, 0, -np.inf)
    solutions = [single.solution.engine.solve(weights=each) for each in weights]
    return SolvedBeliefs(single.grounding, solutions, SHARES), SHARES @ softmax(scores, axis=1)


def test_what_is_given_also_weighs_the_solutions(mixture):
    beliefs, chances = mixture
    assert beliefs.probability("a(T)") == pytest.approx(chances @ A)
    assert beliefs.probability("a(T) ^ !c(T)") == pytest.approx(chances @ (A & ~C))
    expected = chances @ (C & (A | ~B)) / (chances @ (A | ~B))
    assert beliefs.probability("c(T)", "a(T) v !b(T)") == pytest.approx(expected)


def test_what_no_solution_allows_cannot_be_given(mixture):
    with pytest.raises(mx.RuleError, match="b\\(T\\)"):
        mixture[0].probability("a(T)", "!b(T) ^ !c(T)")
