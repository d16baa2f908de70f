"""Forward-backward against the junction tree on the same network."""

import numpy as np
import pytest

from mlxgp_pymc.logic.inference import Contradiction, chain_engine, choice, engine_for
from mlxgp_pymc.logic.network import Factors, Network


def network(weights, spread=3.0, pairwise=None, count=60):
    rng = np.random.default_rng(0)
    later = np.setdiff1d(np.arange(1, count), [20, 21])
    pairs, some = np.column_stack([later - 1, later]), np.arange(0, count, 7)[:, None]
    factors = (
        Factors(0, pairs, np.eye(3, dtype=bool)),
        Factors(1, pairs, np.tri(3, dtype=bool)),
        Factors(2, some, np.array([True, False, True])),
    )
    unary = rng.normal(0, spread, 3 * count)
    paired = () if pairwise is None else (pairs, rng.normal(0, pairwise, (len(pairs), 3, 3)))
    return Network(np.full(count, 3), unary, factors, np.array(weights), *paired)


@pytest.mark.parametrize("spread", [3.0, 2000.0])
@pytest.mark.parametrize(
    ("weights", "pairwise", "is_quick"),
    [
        ([4, -1, 0.5], None, True),
        ([4, -1, 0.5], 10.0, True),
        ([4, -1, 0.5], 300.0, False),
        ([140, 1, np.inf], None, True),
        ([2, np.inf, 1], None, False),
        ([900, 0, 1], None, False),
    ],
)
def test_it_answers_as_the_tree_does(monkeypatch, weights, pairwise, is_quick, spread):
    found = engine_for(network(weights, spread, pairwise)).solve()
    monkeypatch.setattr(choice, "is_chain", lambda network: False)
    expected = engine_for(network(weights, spread, pairwise)).solve()
    assert isinstance(found, chain_engine.ChainSolution) == is_quick
    assert found.log_z == pytest.approx(expected.log_z, rel=1e-12)
    np.testing.assert_allclose(found.marginals, expected.marginals, atol=1e-9)
    np.testing.assert_allclose(found.expected_counts(), expected.expected_counts(), atol=1e-7)
    np.testing.assert_allclose(found.pair_marginals(), expected.pair_marginals(), atol=1e-9)
    np.testing.assert_array_equal(found.joints, expected.joints)
    draws = (each.sample(np.random.default_rng(0), 2) for each in (found, expected))
    np.testing.assert_array_equal(*draws)


@pytest.mark.parametrize(("term", "error"), [(-np.inf, Contradiction), (np.nan, ValueError)])
def test_terms_that_leave_no_world_are_refused(term, error):
    given = network([4.0, 0.0, 0.0])
    with pytest.raises(error):
        engine_for(given).solve(np.where(np.arange(len(given.unary)) // 3 == 5, term, 0.0))
