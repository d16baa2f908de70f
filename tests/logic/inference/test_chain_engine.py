"""Forward-backward against the junction tree on the same network."""

import numpy as np
import pytest

from mlxgp_pymc.logic.inference import Contradiction, chain_engine, engine_for
from mlxgp_pymc.logic.network import Factors, Network


def network(weights, spread=3.0, count=600):
    rng = np.random.default_rng(0)
    later = np.setdiff1d(np.arange(1, count), [200, 201])
    pairs, some = np.column_stack([later - 1, later]), np.arange(0, count, 7)[:, None]
    factors = (
        Factors(0, pairs, np.eye(3, dtype=bool)),
        Factors(1, pairs, np.tri(3, dtype=bool)),
        Factors(2, some, np.array([True, False, True])),
    )
    return Network(np.full(count, 3), rng.normal(0, spread, 3 * count), factors, np.array(weights))


@pytest.mark.parametrize("spread", [3.0, 2000.0])
@pytest.mark.parametrize(
    ("weights", "is_quick"),
    [([4, -1, 0.5], True), ([140, 1, np.inf], True), ([2, np.inf, 1], False), ([900, 0, 1], False)],
)
def test_it_answers_as_the_tree_does(monkeypatch, weights, is_quick, spread):
    found = engine_for(network(weights, spread)).solve()
    monkeypatch.setattr(chain_engine, "SHORTEST", np.inf)
    expected = engine_for(network(weights, spread)).solve()
    assert isinstance(found, chain_engine.ChainSolution) == is_quick
    assert found.log_z == pytest.approx(expected.log_z, rel=1e-12)
    np.testing.assert_allclose(found.marginals, expected.marginals, atol=1e-9)
    np.testing.assert_allclose(found.expected_counts(), expected.expected_counts(), atol=1e-7)
    np.testing.assert_array_equal(found.joints, expected.joints)
    draws = (each.sample(np.random.default_rng(0), 2) for each in (found, expected))
    np.testing.assert_array_equal(*draws)


@pytest.mark.parametrize(("term", "error"), [(-np.inf, Contradiction), (np.nan, ValueError)])
def test_terms_that_leave_no_world_are_refused(term, error):
    given = network([4.0, 0.0, 0.0])
    with pytest.raises(error):
        engine_for(given).solve(np.where(np.arange(len(given.unary)) // 3 == 5, term, 0.0))
