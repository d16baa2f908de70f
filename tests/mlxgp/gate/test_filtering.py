"""Filtering, against solving again with the measurements up to each site."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mlxgp_pymc.data.table import Table
from mlxgp_pymc.logic.inference import engine_for
from mlxgp_pymc.mlxgp.gate import filtering
from mlxgp_pymc.mlxgp.gate.gate import Gate
from tests.mlxgp.gate.test_new_rows import DATA, RULES, STAY, gate

RUNS = DATA.assign(run=np.arange(20) // 13, door=[True, None, None, False] * 5)


def filtered(made, log_likelihood, pairs=None, pairwise=None):
    """Behind another network, whose numbers must leave no trace."""
    network = (
        made.network if pairs is None else replace(made.network, pairs=pairs, pairwise=pairwise)
    )
    other = replace(network, weights=2 * network.weights, pairwise=-network.pairwise)
    logs = np.array([0 * log_likelihood, log_likelihood])
    return filtering.filtered([other, network], made.sites.domain, logs)[1]


def one_solve_each(made, log_likelihood, pairs, pairwise):
    engine = engine_for(replace(made.network, pairs=pairs, pairwise=pairwise))
    for site in range(len(log_likelihood)):
        unary, known = made.network.unary.copy(), log_likelihood[: site + 1].ravel()
        unary[: len(known)] += known
        solution = engine.solve(unary, pairwise=pairwise * (pairs[:, 1] <= site)[:, None, None])
        yield solution.marginals[3 * site : 3 * site + 3]


@pytest.mark.parametrize("name", [*RULES, "minimum durations"])
def test_each_site_sees_only_the_measurements_so_far(name):
    options = {} if name in RULES else {"min_durations": {"A": 3, "B": 5}}
    made = gate(RULES.get(name, STAY), RUNS, group="run", evidence="0.9 expert(B, 7)", **options)
    rng, earlier = np.random.default_rng(0), np.delete(np.arange(19), 12)
    terms = 3 * rng.normal(size=(20, 3)), earlier[:, None] + [0, 1], rng.normal(size=(18, 3, 3))
    np.testing.assert_allclose(
        filtered(made, *terms), list(one_solve_each(made, *terms)), atol=1e-9
    )


def test_wide_rules_are_solved_again_for_each_site(monkeypatch):
    made, log_likelihood = gate(STAY, RUNS, group="run"), np.random.default_rng(0).random((20, 3))
    expected = filtered(made, log_likelihood)
    monkeypatch.setattr(filtering, "filtered_marginals", lambda *_: None)
    np.testing.assert_allclose(filtered(made, log_likelihood), expected)
    monkeypatch.setattr(filtering, "MOST_SOLVES", 5)
    with pytest.raises(ValueError, match=r"13 sites.*limit is 5"):
        filtered(made, log_likelihood)


def test_sites_need_an_order():
    data = pd.DataFrame({"a": [1, 2], "b": [3, 1], "y": 0.0})
    with pytest.raises(ValueError, match="no order"):
        filtered(Gate.of(Table(data), ["a", "b"], "y", "AB"), np.zeros((2, 2)))
