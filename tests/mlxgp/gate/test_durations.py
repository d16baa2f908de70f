"""Minimum durations, against listing every sequence of experts."""

import datetime
import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from mlxgp_pymc.data.table import Table
from mlxgp_pymc.logic import KnowledgeBase, RuleError
from mlxgp_pymc.mlxgp.gate.gate import Gate
from tests.mlxgp.gate.problems import weights_at

STAY = "0.7 expert(e, t) => expert(e, t+1)"
DATA = pd.DataFrame({"x": np.arange(8) / 10, "z": 0, "y": 0.0, "day": list("abcdefgh")})


def gate(durations, data=DATA, x=("x",), rules=STAY, **options):
    return Gate.of(Table(data), x, "y", "ABC", rules=rules, min_durations=durations, **options)


def enumerated(x, least, log_likelihood):
    """(sites, experts) for one series."""
    worlds = np.array(list(itertools.product(range(3), repeat=len(x))))
    scores = log_likelihood[np.arange(len(x)), worlds].sum(axis=1)
    for number, world in enumerate(worlds):
        starts = np.r_[0, 1 + np.flatnonzero(np.diff(world))]
        too_short = (np.diff(x[starts]) < least[world[starts[:-1]]] - 1e-9).any()
        scores[number] -= np.inf if too_short else 0.7 * len(starts)
    return np.einsum("w,wse->se", softmax(scores), np.eye(3)[worlds])


@pytest.mark.parametrize("seed", range(4))
def test_uneven_series_and_new_rows_equal_enumeration(seed):
    rng = np.random.default_rng(seed)
    x, least = np.cumsum(rng.uniform(0.5, 1.5, (2, 6)), axis=1), rng.uniform(1, 4, 3) * [1, 1, 0]
    data = pd.DataFrame({"run": np.repeat([0, 1], 6), "x": x.ravel(), "y": 0.0})
    made = gate(dict(zip("ABC", least, strict=True)), data, group="run")
    log_likelihood = rng.normal(size=(2, 6, 3))
    solution = Gate.from_state(Table(data), made.to_state()).solve(log_likelihood.reshape(-1, 3))
    expected = [enumerated(x[run], least, log_likelihood[run]) for run in (0, 1)]
    np.testing.assert_allclose(solution.marginals, np.ravel(expected), atol=1e-9)

    new = pd.DataFrame({"run": 1, "x": [x[1, 0] - 0.5, x[1, 2] + 0.2, x[1, -1] + 0.5]})
    for at, value, found in zip(
        (0, 3, 6), new.x, weights_at(made, Table(new), solution), strict=True
    ):
        silent = np.insert(log_likelihood[1], at, 0, axis=0)
        np.testing.assert_allclose(found, enumerated(np.insert(x[1], at, value), least, silent)[at])


def test_a_duration_of_three_steps_is_three_rows_in_any_units():
    log_likelihood = np.random.default_rng(0).normal(size=(8, 3))
    expected = enumerated(np.arange(8), np.array([3, 0, 0]), log_likelihood).ravel()
    dates = DATA.assign(x=pd.date_range("2024-01-01", periods=8, freq="min"))
    for duration, data in [
        (0.3, DATA),
        (datetime.timedelta(minutes=3), dates),
        (np.timedelta64(3, "m"), dates),
        (180, dates),
    ]:
        made = gate({"A": duration, "B": None}, data)
        np.testing.assert_allclose(made.solve(log_likelihood).marginals, expected)


@pytest.mark.parametrize("dialect", ["default", "prolog"])
def test_the_rules_stay_the_users(dialect):
    text = {"default": "1 expert(A, t)", "prolog": '1 expert("A", T)'}[dialect]
    rules = KnowledgeBase(text, dialect)
    made = gate({"A": 0.3}, rules=rules)
    assert str(made.knowledge_base) == str(rules)
    assert made.grounding.formula(1).startswith("min_duration(e, t, s)")


@pytest.mark.parametrize(
    ("duration", "options", "message"),
    [
        (-1, {}, "min_duration of 'A' must be a number"),
        ("10min", {}, "min_duration of 'A' must be a number"),
        (datetime.timedelta(1), {}, "timedelta, but 'x' holds numbers"),
        (2, {"site": "day"}, "numbers or times"),
        (2, {"x": ["x", "z"]}, "numbers or times"),
    ],
)
def test_faults_name_their_cause(duration, options, message):
    with pytest.raises(ValueError, match=message):
        gate({"A": duration}, **options)


def test_evidence_of_a_short_stretch_is_a_contradiction():
    with pytest.raises(RuleError, match=r"(?s)contradict.*min_duration.*expert\(A, 0.2\)"):
        gate({"A": 0.3}, evidence="expert(B, 0.1)\nexpert(A, 0.2)\nexpert(B, 0.4)")
