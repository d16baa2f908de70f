"""Random rules on two series: against enumeration, and new rows against grounding afresh."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax

from mlxgp_pymc.data.table import Table
from mlxgp_pymc.logic import RuleError
from mlxgp_pymc.mlxgp.gate import new_rows as new_rows_module
from tests.logic.grounding.fixtures import seeds, use_auxiliary_variables
from tests.mlxgp.gate import problems
from tests.mlxgp.gate.problems import weights_at


@pytest.mark.parametrize("seed", seeds(12))
@pytest.mark.parametrize("auxiliary", [False, True])
def test_experts_equal_enumeration(seed, auxiliary, monkeypatch):
    if auxiliary:
        use_auxiliary_variables(monkeypatch)
    rng = np.random.default_rng(seed)
    data, rules = problems.random_data(rng), problems.random_rules(rng, hard_share=0.1)
    log_likelihood = rng.normal(size=(len(data), 2))
    worlds, totals = problems.enumerate_worlds(data, rules, log_likelihood)
    shuffled = data.sample(frac=1, random_state=seed)
    if worlds.scores.max() == -np.inf:
        with pytest.raises(RuleError, match="contradict"):
            problems.gate_of(shuffled, rules)
        return
    gate = problems.gate_of(shuffled, rules)
    assert gate.grounding.totals[:-1].tolist() == totals
    for row in gate.beliefs(gate.solve(log_likelihood)).query("expert").itertuples():
        expected = worlds.mean(worlds.truth["expert", row.expert, (row.run, row.x)])
        assert row.probability == pytest.approx(expected, abs=1e-9)


def afresh(data, row, rules, closed, gate, log_likelihood):
    """The last row's weights, from a gate on the data with `row` added; None if impossible."""
    try:
        larger = problems.gate_of(pd.concat([data, row]), rules, closed)
    except RuleError as error:
        assert "contradict" in str(error)  # noqa: PT017
        return None
    moved = np.zeros((larger.sites.count, 2))
    moved[larger.sites.of_row[: len(data)]] = log_likelihood[gate.sites.of_row]
    site = larger.sites.of_row[-1]
    return larger.solve(moved).marginals[2 * site : 2 * site + 2]


def new_rows(rng, data):
    """Before, between and after the sites, in an unseen group, and at known sites."""
    new = problems.random_rows(rng, [0, 0, 0, 0, 1, 1, 9], [0, 1.5, 3, 6, 5, 1, 2])
    blanks = problems.random_rows(rng, data.run, data.x)
    return pd.concat([new, data.fillna(blanks).iloc[[1, 2, 5]]], ignore_index=True)


@pytest.mark.parametrize("seed", seeds(12))
@pytest.mark.parametrize("auxiliary", [False, True])
def test_new_rows_equal_grounding_afresh(seed, auxiliary, monkeypatch):
    if auxiliary:
        use_auxiliary_variables(monkeypatch)
    rng = np.random.default_rng(1000 + seed)
    data, rules = problems.random_data(rng), problems.random_rules(rng, hard_share=0.15)
    closed = ["hidden"] * (seed % 2)
    try:
        gate = problems.gate_of(data, rules, closed)
    except RuleError:
        rules = [(1.0, formula) for _, formula in rules]
        gate = problems.gate_of(data, rules, closed)
    log_likelihood, new = rng.normal(size=(len(data), 2)), new_rows(rng, data)
    solution = gate.solve(log_likelihood)
    expected = {
        row: afresh(data, new.iloc[[row]], rules, closed, gate, log_likelihood) for row in new.index
    }
    for row in [row for row in expected if expected[row] is None]:
        with pytest.raises(RuleError, match=f"Row {row} of the new rows cannot be added"):
            weights_at(gate, Table(new.iloc[[row]]), solution)
        del expected[row]
    possible, expected = new.iloc[list(expected)], np.reshape(list(expected.values()), (-1, 2))
    np.testing.assert_allclose(weights_at(gate, Table(possible), solution), expected, atol=1e-9)


@pytest.mark.parametrize("seed", seeds(12))
def test_far_rows_equal_grounding_afresh_with_the_sites_between(seed, monkeypatch):
    monkeypatch.setattr(new_rows_module, "FEW_BLANKS", 0)
    rng = np.random.default_rng(3000 + seed)
    data = problems.random_rows(rng, [0] * 6 + [1] * 2, [1, 2, 3, 4, 5, 21, 2, 7])
    rules = problems.random_rules(rng, hard_share=0)[: 1 + seed % 2]
    closed, log_likelihood = ["hidden"] * (seed % 3 == 0), rng.normal(size=(len(data), 2))
    gate = problems.gate_of(data, rules, closed)
    solution, blank = gate.solve(log_likelihood), data[:0].reindex(range(15))
    filled = pd.concat([data, blank.assign(run=0, x=range(6, 21))])
    if not problems.gate_of(filled, rules, closed).engine.exact:
        pytest.skip("the rules are wide once the gap is filled")
    new = problems.random_rows(rng, [0, 0, 0, 0, 1], [23, 30, -7, 13, 22])
    between = [[22], range(22, 30), range(-6, 1), [*range(6, 13), *range(14, 21)], [12, 17]]
    found = weights_at(gate, Table(new), solution)
    for row, values in enumerate(between):
        blank = pd.DataFrame({"run": new.run[row], "x": list(values), "y": np.nan})
        rows = pd.concat([blank, new.iloc[[row]]])[data.columns].astype(data.dtypes)
        expected = afresh(data, rows, rules, closed, gate, log_likelihood)
        np.testing.assert_allclose(found[row], expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_weights_given_drawn_worlds_average_to_the_exact_ones(seed):
    rng = np.random.default_rng(2000 + seed)
    data, rules = problems.random_data(rng), problems.random_rules(rng, hard_share=0)
    gate, new = problems.gate_of(data, [(w / 2, f) for w, f in rules]), new_rows(rng, data)
    solution = gate.solve(rng.normal(size=(len(data), 2)))
    logs = gate.log_weights_at(Table(new), solution.sample(rng, 4000))
    estimate = softmax(logsumexp(logs, axis=0), axis=1)
    np.testing.assert_allclose(estimate, weights_at(gate, Table(new), solution), atol=0.06)
