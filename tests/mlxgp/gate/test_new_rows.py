"""Forecasts: a far row is weighed as if the rows between were there."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax

from mlxgp_pymc.data.table import Table
from mlxgp_pymc.logic import RuleError
from mlxgp_pymc.mlxgp.gate import new_rows
from mlxgp_pymc.mlxgp.gate.gate import Gate
from mlxgp_pymc.storage.format_1.gate import migrate
from tests.mlxgp.gate.problems import weights_at

DATA = pd.DataFrame({"x": [*range(10), *range(40, 50)], "y": 0.0, "door": [True, False] * 10})
STAY = "3 expert(e, t) => expert(e, t+1)\n"
RULES = {
    "persistence": STAY,
    "transitions": STAY + "1 expert(A, t) => expert(B, t+1)\n0.1 expert(C, t)",
    "one way": STAY + "expert(B, t) => !expert(A, t+1).\nexpert(C, t-1) => expert(C, t).",
    "ends": STAY + "first(t) => expert(A, t).\n2 last(t) => expert(B, t)",
    "a column": "3 !door(t) ^ expert(e, t) => expert(e, t+1)\n1 door(t) ^ expert(A, t)",
    "a hidden chain": STAY + "1 door(t) => door(t+1)\n1 door(t) => expert(A, t)",
    "two steps": STAY + "1 expert(A, t) => expert(B, t+2)",
    "the site's value": STAY + "0.5 t % 7 < 2 => expert(A, t)\n0.2 x(t) > 60 => expert(B, t)",
    "near": "1.5 near(s, t) ^ expert(e, s) => expert(e, t)\n0.1 expert(A, t)",
    "exist": STAY + "EXIST t expert(C, t).\n-2 expert(C, t)",
    "a shared atom": "busy(shop)\nshop = {One}\n" + STAY + "0.1 busy(One) => expert(A, t)",
}
BETWEEN = {50: [], 53: [50, 51, 52], 80: range(50, 80), -20: range(-19, 0), 25: range(10, 40)}


@pytest.fixture(autouse=True)
def _use_transfer_matrices(monkeypatch):
    """Even for short runs, on which they can be checked."""
    monkeypatch.setattr(new_rows, "FEW_BLANKS", 0)


def gate(rules, data=DATA, experts="ABC", **options):
    return Gate.of(Table(data), ["x"], "y", list(experts), rules=rules, **options)


def with_rows(rules, x, between, log_likelihood, **options):
    """The weights at `x`, from a gate on data that have the rows."""
    added = pd.DataFrame({"x": [*between, x], "y": np.nan, "door": None})
    larger = gate(rules, pd.concat([DATA, added], ignore_index=True), **options)
    moved = np.zeros((larger.sites.count, 3))
    moved[larger.sites.of_row[: len(DATA)]] = log_likelihood
    return larger.solve(moved).marginals[3 * larger.sites.of_row[-1] :][:3]


@pytest.mark.parametrize("name", [*RULES, "minimum durations"])
def test_far_rows_are_weighed_as_if_those_between_were_there(name):
    rules, options = RULES.get(name, STAY), {} if name in RULES else {"min_durations": {"A": 3}}
    made, log_likelihood = gate(rules, **options), np.random.default_rng(0).normal(size=(20, 3))
    found = weights_at(made, Table(pd.DataFrame({"x": BETWEEN.keys()})), made.solve(log_likelihood))
    expected = [with_rows(rules, *case, log_likelihood, **options) for case in BETWEEN.items()]
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("name", ["transitions", "two steps", "one way", "exist", "a shared atom"])
def test_drawn_worlds_give_the_same_forecasts(name):
    made, rng = gate(RULES[name].replace("3 ", "1.5 ")), np.random.default_rng(0)
    solution, new = made.solve(rng.normal(size=(20, 3))), Table(pd.DataFrame({"x": [*BETWEEN][1:]}))
    logs = made.log_weights_at(new, solution.sample(rng, 4000))
    estimate = softmax(logsumexp(logs, axis=0), axis=1)
    np.testing.assert_allclose(estimate, weights_at(made, new, solution), atol=0.04)


def test_long_durations_and_hidden_atoms_stay_narrow_across_a_run():
    rules, options = STAY + "1 door(t) => expert(A, t)", {"min_durations": {"A": 15, "B": 12}}
    made, log_likelihood = gate(rules, **options), np.random.default_rng(0).normal(size=(20, 3))
    found = weights_at(made, Table(pd.DataFrame({"x": BETWEEN.keys()})), made.solve(log_likelihood))
    expected = [with_rows(rules, *case, log_likelihood, **options) for case in BETWEEN.items()]
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_any_horizon_follows_the_closed_form():
    made, steps = gate("20 expert(e, t) => expert(e, t+1)", experts="AB"), 10 ** np.arange(13)
    solution = made.solve(np.tile([50.0, 0], (20, 1)))
    weights = weights_at(made, Table(pd.DataFrame({"x": 49 + steps})), solution)
    np.testing.assert_allclose(weights[:, 0], (1 + np.tanh(10) ** steps) / 2, rtol=1e-6)


def test_long_runs_without_a_matrix_are_rounded():
    rules = "5.5 expert(e, t) => expert(e, t+1)\n0.1 expert(e, t) => expert(e, t+2)"
    made, log_likelihood = (
        gate(rules + "\n1 door(t) => expert(B, t)"),
        np.tile([5.0, 0, 0], (20, 1)),
    )
    solution = made.solve(log_likelihood)
    new = pd.DataFrame({"x": [250, 251.2, -400, 250, 10**6], "door": [None] * 3 + [True] * 2})
    found = weights_at(made, Table(new), solution)
    alone = [weights_at(made, Table(new.iloc[[row]]), solution)[0] for row in new.index]
    np.testing.assert_allclose(found, alone)
    made = gate(rules)
    found = weights_at(made, Table(new[:1]), made.solve(log_likelihood))[0]
    np.testing.assert_allclose(
        found, with_rows(rules, 250, range(50, 250), log_likelihood), atol=0.015
    )


def test_a_hard_rule_holds_at_any_horizon():
    made = gate("expert(e, t) => !expert(e, t+1).", experts="AB", evidence="expert(A, 49)")
    new = Table(pd.DataFrame({"x": 49 + np.array([10**9, 10**9 + 1])}))
    assert weights_at(made, new, made.engine.solve())[:, 0].tolist() == [1, 0]
    made = gate("expert(B, t) => expert(B, t+1).\ndoor(t) => expert(A, t).", DATA[::2], "AB")
    new = pd.DataFrame({"x": [10**9], "door": True})
    assert weights_at(made, Table(new), made.engine.solve())[0, 0] == 1
    made = gate("expert(A, t) => expert(A, t+1).\ndoor(t) <=> expert(A, t).", DATA[::2], "AB")
    with pytest.raises(RuleError, match=r"Row 0 of the new rows.*sites between"):
        weights_at(made, Table(new.assign(door=False)), made.engine.solve())


def test_a_far_row_may_be_the_first_of_its_series():
    made = gate(STAY + "first(t) => door(t).", closed="door")
    new = Table(pd.DataFrame({"x": [-1000], "door": True}))
    np.testing.assert_allclose(weights_at(made, new, made.engine.solve()), 1 / 3)


def test_each_series_has_its_own_step_and_rows_do_not_depend_on_each_other():
    start, steps = (
        pd.Timestamp("2024-01-01"),
        {"slow": pd.Timedelta("1D"), "fast": pd.Timedelta("1s")},
    )
    data = pd.DataFrame([(g, start + n * d, 0.0) for g, d in steps.items() for n in range(5)])
    made = gate(STAY, data.set_axis(["run", "x", "y"], axis=1), "AB", group="run")
    solution = made.solve(np.tile([50.0, 0], (10, 1)))
    rows = [(g, start + (4 + n) * d) for g, d in steps.items() for n in (2, 12)] + [("new", start)]
    new = pd.DataFrame(rows, columns=["run", "x"])
    weights = weights_at(made, Table(new), solution)
    expected = (1 + np.tanh(1.5) ** np.array([2, 12, 2, 12, np.inf])) / 2
    np.testing.assert_allclose(weights[:, 0], expected)
    alone = [weights_at(made, Table(new.iloc[[row]]), solution)[0] for row in new.index]
    np.testing.assert_allclose(alone, weights)


def test_the_ordinary_spacings_of_uneven_data_are_one_step():
    x = np.cumsum(np.random.default_rng(0).uniform(0.1, 3, 50))
    sites = gate(STAY, pd.DataFrame({"x": x, "y": 0.0})).sites
    inside = Table(pd.DataFrame({"x": np.linspace(x[0], x[-1], 500)}))
    assert not sites.steps_between(sites.place(inside)).any()


@pytest.mark.parametrize("persistence", [-2, 0, 4, 9])
def test_the_default_rule_fades_to_the_shares_of_the_history(persistence):
    made = gate(None).with_weights([persistence, np.inf])
    experts = np.repeat([0, 1], [16, 4])
    solution, far = made.solve(60.0 * np.eye(3)[experts]), Table(pd.DataFrame({"x": [-1e9, 1e9]}))
    np.testing.assert_allclose(weights_at(made, far, solution), [[0.8, 0.2, 0]] * 2, atol=1e-4)
    drawn = softmax(made.log_weights_at(far, experts[None])[0], axis=1)
    np.testing.assert_allclose(drawn, [[0.8, 0.2, 0]] * 2, atol=1e-4)


def test_rows_without_a_measurement_fade_as_new_rows_do():
    data, log_likelihood = pd.DataFrame({"x": range(60), "y": 0.0}), np.zeros((60, 2))
    log_likelihood[:20] = 60.0 * np.eye(2)[np.repeat([0, 1], [16, 4])]
    short, long = gate(None, data[:20], "AB"), gate(None, data, "AB")
    terms = long.share_terms(softmax(log_likelihood, axis=1), data.x.to_numpy() < 20, [3, np.inf])
    forecast = weights_at(short, Table(data[20:]), short.solve(log_likelihood[:20]))
    np.testing.assert_allclose(
        long.solve(log_likelihood + terms).marginals[40:], forecast.ravel(), atol=1e-5
    )


def test_distance_does_not_count_in_format_1():
    arguments = {"x": ["x"], "y": "y", "experts": "AB", "site": None, "group": None, "closed": []}
    rules = "3? expert(e, t) => expert(e, t+1)"
    state = migrate(arguments | {"data": DATA, "rules": rules, "evidence": []})
    made = Gate.from_state(Table(DATA), Gate.from_state(Table(DATA), state).to_state())
    new = Table(pd.DataFrame({"x": [50, 500]}))
    weights = weights_at(made, new, made.solve(np.tile([50.0, 0], (20, 1))))
    np.testing.assert_allclose(weights[:, 0], (1 + np.tanh(1.5)) / 2)
