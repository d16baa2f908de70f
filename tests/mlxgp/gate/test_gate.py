"""Sites, groups and columns, as users give them."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from mlxgp_pymc.data.table import Table
from mlxgp_pymc.logic import KnowledgeBase, RuleError
from mlxgp_pymc.mlxgp.gate.gate import Gate
from tests.mlxgp.gate.problems import weights_at

DATA = pd.DataFrame(
    {
        "x": [0.1 + 0.2, 0.1, 0.2, 0.2, 0.4],
        "y": [1, 2, 3, np.nan, 5],
        "rough": ["yes", "No", None, " TRUE", ""],
        "surface": ["Grass", "Rock", "Rock", None, None],
        "depth": [1.0, np.nan, 5.0, 5.0, 2.0],
    },
    index=list("abcdd"),
)
RUNS = pd.DataFrame({"run": ["b", "a", "a", "b"], "x": [1, 1, 2, 3], "y": 0.0})


def gate(rules=None, data=DATA, x=("x",), experts=("Flat", "Wall"), **options):
    return Gate.of(Table(data), list(x), "y", list(experts), rules=rules, **options)


def beliefs(*arguments, **options):
    made = gate(*arguments, **options)
    return made.beliefs(made.engine.solve())


def wall(*arguments, **options):
    return (
        beliefs(*arguments, **options)
        .query("expert")
        .query("expert == 'Wall'")
        .probability.tolist()
    )


def test_sites_are_distinct_values_in_order():
    sites = gate().sites
    assert sites.of_row.tolist() == [2, 0, 1, 1, 3]
    assert gate().variable_names[:2] == ["expert(?, 0.1)", "expert(?, 0.2)"]
    assert sites.locate(Table(pd.DataFrame({"x": [0.3, 0.25]}))).tolist() == [2, -1]
    assert wall("", evidence="expert(Wall, 0.3)\n0.2 expert(Flat, 0.4)") == [0.5, 0.5, 1, 0.8]


def test_columns_are_evidence():
    assert wall("rough(t) <=> expert(Wall, t).") == [0, 1, 1, 0.5]
    assert wall("rough(t) <=> expert(Wall, t).", closed=["rough"]) == [0, 1, 1, 0]
    assert wall("surface(Rock, t) <=> expert(Wall, t).") == [1, 1, 0, 0.5]
    assert wall("!(depth(t) < 3) <=> expert(Wall, t).") == [0.5, 1, 0, 0]
    assert wall("x(t) <= 0.3 ^ t > 0.1 <=> expert(Wall, t).") == [0, 1, 1, 0]
    inferred = beliefs("surface(Rock, t) <=> expert(Wall, t).", evidence="expert(Wall, 0.4)")
    assert inferred.probability("surface(Rock, 0.4)") == 1


def test_a_column_can_hold_experts():
    data = DATA.assign(label=["Wall", None, None, None, "Flat"])
    assert wall("label(e, t) => expert(e, t).", data) == [0.5, 0.5, 1, 0]


def test_a_column_named_expert_is_not_read():
    assert wall("1 expert(e, t) => expert(e, t+1)", DATA.assign(expert="Wall")) == pytest.approx(
        [0.5] * 4
    )


def test_declared_types_meet_the_sites():
    rules = "atWork(person, day)\nexpert(kind!, day)\nexpert(Wall, t) <=> EXIST p atWork(p, t)."
    table = pd.DataFrame({"who": ["Ann"], "when": [0.2]})
    assert wall(rules, evidence={"atWork": table}, closed="atWork") == [0, 1, 0, 0]


def test_exactly_one_site():
    rules = "peak(site!)\npeak(t) <=> expert(Wall, t)."
    assert wall(rules) == pytest.approx([0.25] * 4)
    made = gate(rules)
    assert weights_at(made, Table(pd.DataFrame({"x": [0.5]})), made.engine.solve())[
        0, 1
    ] == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("values", "written"),
    [
        (pd.date_range("2024-03-30", periods=3), "2024-03-31"),
        (pd.date_range("2024-03-30", periods=3, tz="Europe/Paris"), '"2024-03-31 00:00"'),
        (pd.date_range("2024-03-30", periods=3, tz="Europe/Paris"), "2024-03-30T23:00:00Z"),
        (pd.date_range("2024-03-30", periods=3).date, '"2024-03-31"'),
        (pd.date_range("2024-03-30", periods=3, unit="s"), "2024-03-31"),
        (pd.date_range("2024-03-30", periods=3, tz="dateutil/Europe/Paris"), "2024-03-31"),
        (pd.date_range("2024-03-30", periods=3, unit="ns"), "2024-03-31"),
        (np.array(["1450", "1500", "2400"], "datetime64[s]"), "1500-01-01"),
        ([datetime.date(year, 3, 1) for year in (800, 900, 1700)], "0900-03-01"),
        (pd.to_timedelta([1, 2, 3], unit="h"), '"2h"'),
        (np.float32([0.1, 55.4, 60]), "55.4"),
        (np.array([1, 2, 3]) + 1_700_000_000_000_000_000, "1700000000000000002"),
        (np.array([0.1, 0.2, 0.3]) + 1.7e9, "1700000000.2"),
        (pd.array([-3, -2, 0], "Int64"), "-2"),
        (pd.Categorical([9, 10, 11], [11, 10, 9], ordered=True), "10"),
        (["9", "10", " 11"], "10.0"),
    ],
)
def test_sites_are_written_as_their_values(values, written):
    data = pd.DataFrame({"x": values, "y": 0.0})[::-1]
    rules = "expert(Wall, t) => expert(Wall, t+1)."
    assert wall(rules, data, evidence=f"expert(Wall, {written})") == [0.5, 1, 1]
    assert wall(f"{rules}\nexpert(Wall, {written}).", data) == [0.5, 1, 1]
    made = gate(rules, data)
    assert made.sites.locate(Table(data)).tolist() == [2, 1, 0]
    table = made.beliefs(made.engine.solve()).query("expert")
    assert wall("", data, evidence={"expert": table}) == pytest.approx([0.25, 0.5, 0.75])
    if np.asarray(values).dtype != np.int64:
        assert wall(f"x(t) >= {written} <=> expert(Wall, t).", data) == [0, 1, 1]


def test_a_site_column_of_names_sorts_its_digits_as_numbers():
    data = pd.DataFrame({"x": [1, 2, 3, 4], "y": 0.0, "day": ["D10", "D2", "D2", "D1"]})
    made = gate("last(t) => expert(Wall, t).", data, site="day")
    assert made.sites.table.day.tolist() == ["D1", "D2", "D10"]
    new = pd.DataFrame({"x": 0, "day": ["D3", "D11", "D10"]})
    assert weights_at(made, Table(new), made.engine.solve())[:, 1].tolist() == [0.5, 1, 1]


def test_groups_are_separate_series():
    rules = "tired(person)\nfirst(t) => expert(Flat, t).\nexpert(Wall, t) => tired(Ann)."
    table = pd.DataFrame({"run": ["b"], "expert": ["Wall"], "x": [3]})
    found = beliefs(rules, RUNS, group="run", evidence={"expert": table})
    assert found.query("expert").query("expert == 'Wall'").values[:, 1:].tolist() == [
        [1, "a", 0],
        [2, "a", 0.5],
        [1, "b", 0],
        [3, "b", 1],
    ]
    assert list(found.query("tired")) == ["person", "probability"]
    assert found.probability("tired(Ann)") == 1
    assert found.probability("EXIST t expert(Wall, t)", group="a") == 0.5
    assert wall("", RUNS, group="run", evidence="expert(Wall, 1)") == [1, 0.5, 1, 0.5]
    with pytest.raises(RuleError, match="Say which run"):
        found.probability("expert(Wall, 1)")
    with pytest.raises(RuleError, match="missing in run 'a'"):
        found.probability("expert(Wall, 3)", group="a")
    with pytest.raises(RuleError, match="needs a column 'run'"):
        gate("", RUNS, group="run", evidence={"expert": table.drop(columns="run")})
    with pytest.raises(RuleError, match="no such site in run 'a'"):
        gate("", RUNS, group="run", evidence={"expert": table.assign(run="a")})


def test_the_default_rule_is_shown_and_links_neighbours():
    assert "expert(e, t+1)" in str(gate().knowledge_base)
    assert "near(s, t)" in str(gate(x=["x", "z"], data=DATA.assign(z=1)).knowledge_base)
    assert str(gate(experts=["Only"]).knowledge_base) == ""
    for x in (["x"], ["x", "z"]):
        made = gate(x=x, data=DATA.assign(z=1))
        log_likelihood = np.zeros((made.sites.count, 2))
        log_likelihood[0, 1] = 9
        assert made.solve(log_likelihood).marginals[3] > 0.6


@pytest.mark.parametrize(
    ("rules", "options", "message"),
    [
        ("1 expert(Wal, t)", {}, "Did you mean 'Wall'.*line 1"),
        ("1 expert(wall, T)", {}, "write Wall. Variables start in lower case.*line 1"),
        ("1 expert(Wall, T)", {}, "Variables start in lower case.*line 1"),
        ("\n1 exprt(Wall, t)", {}, "Did you mean 'expert'.*line 2"),
        ("1 rouhg(t)", {}, "Did you mean 'rough'"),
        ("1 neer(s, t)", {}, "Did you mean 'near'"),
        ("1 dept(t) < 3", {}, "Did you mean 'depth'"),
        ("1 surface(Gras, t)", {}, "Did you mean 'Grass'"),
        ("1 expert(t)", {}, "takes 2 argument"),
        ("1 expert(t, Wall)", {}, "No site has the value Wall"),
        ("1 expert(e, t) => rough(e)", {}, "type expert, but rough takes"),
        ("p = {Ann}\nlate(p)\n1 late(t) => expert(Wall, t)", {}, "type p, but expert.*line 3"),
        ("expert(Wall, t)", {}, "has no weight"),
        ("rough(t) => expert(Wall, t)", {}, "has no weight"),
        ("1 y(t) > 0", {}, "cannot name y"),
        ("1 surface(t)", {}, r"'surface', row 'a'.*surface\(Value, t\)"),
        ("1 surface(t) = Grass", {}, r"surface\(Value, t\)"),
        ("1 depth(t) < 1 v depth(t)", {}, "used as depth"),
        ("", {"evidence": "expert(Wall, 2)"}, "add a row.*y missing.*line 1"),
        ("", {"evidence": "exprt(Wall, 0.1)"}, "Did you mean 'expert'"),
        ("", {"evidence": "near(0.1, 0.4)"}, "built in"),
        ("", {"closed": ["expert"]}, "cannot be closed"),
        ("1 rough(t)", {"evidence": "rough(0.1)"}, "column 'rough', row 'b'.*line 1"),
        ("1 rough(t)", {"data": DATA.assign(rough=[1, 1, 1, 0, 1])}, "rows 'c' and 'd'.*disagree"),
        ("1 expert(e, t+1)", {"x": ["x", "z"], "data": DATA.assign(z=1)}, "no order.*near"),
        ("1 first(t)", {"x": ["x", "z"], "data": DATA.assign(z=1)}, "no order.*near"),
        ("", {"group": "surface"}, "'surface', row 'd'.*missing"),
        (
            "expert(Wall, t) => expert(Wall, t+1).\n\nrough(t) => expert(Flat, t).",
            {"evidence": "expert(Wall, 0.1)"},
            r"contradict.*line 1.*line 3.*column 'rough', row.*line 1: expert\(Wall, 0.1\)",
        ),
    ],
)
def test_faults_name_their_cause(rules, options, message):
    with pytest.raises(ValueError, match=f"(?s){message}"):
        gate(rules, **options)


def test_new_rows_bring_their_evidence():
    made = gate("rough(t) => expert(Wall, t).\n2 surface(Rock, t) => expert(Wall, t)")
    solution = made.engine.solve()
    new = pd.DataFrame({"x": [7, 7, 0.4], "rough": [True, False, True], "surface": "Rock"})
    assert weights_at(made, Table(new), solution)[:, 1].tolist() == pytest.approx([1, expit(2), 1])
    assert 0.5 < weights_at(made, Table(new[["x"]]), solution)[0, 1] < 1
    assert weights_at(made, Table(new[:0]), solution).shape == (0, 2)
    with pytest.raises(ValueError, match="'rough', row 0: True disagrees"):
        weights_at(made, Table(new.assign(x=0.1)), solution)
    with pytest.raises(ValueError, match="'surface', row 0: 'Sand' is not one of the categories"):
        weights_at(made, Table(new.assign(surface="Sand")), solution)


@pytest.mark.parametrize("closed", [[], ["wet"]])
def test_new_rows_may_bring_evidence_that_the_data_have_no_column_for(closed):
    made = gate("wet(t) <=> expert(Wall, t).", evidence="wet(0.1)", closed=closed)
    new = pd.DataFrame({"x": 7, "wet": [True, False, None]})
    assert weights_at(made, Table(new), made.engine.solve())[:, 1].tolist() == [
        1,
        0,
        0 if closed else 0.5,
    ]


def test_a_new_row_that_no_expert_can_take_is_named():
    made = gate("x(t) > 90 => expert(Flat, t) ^ expert(Wall, t).", RUNS, group="run")
    new = pd.DataFrame({"run": ["a", "c"], "x": [5, 99]}, index=["fine", "lone"])
    message = "Row 'lone' of the new rows.*series of one site"
    with pytest.raises(RuleError, match=message):
        weights_at(made, Table(new), made.engine.solve())
    with pytest.raises(RuleError, match=message):
        made.log_weights_at(Table(new), np.array([[0, 1, 0, 1]]))


def test_dates_compare_with_dates_and_differ_by_seconds():
    data = pd.DataFrame({"x": pd.date_range("2024-01-01", periods=3), "y": 0.0})
    assert wall("t - 2024-01-01 > 86400 <=> expert(Wall, t).", data) == [0, 0, 1]
    with pytest.raises(RuleError, match='10 cannot be compared with values such as "2024-01-01"'):
        gate("1 t < 10 => expert(Wall, t)", data)


def test_dates_are_placed_among_those_of_a_finer_unit():
    data = pd.DataFrame({"x": pd.to_datetime([0, 1, 2], unit="ns"), "y": 0.0})
    made = gate("first(t) => expert(Wall, t).\nt < 1600-01-01 => expert(Wall, t).", data)
    new = pd.DataFrame({"x": np.array(["1500", "1650", "1970", "2500"], "datetime64[s]")})
    assert made.sites.place(Table(new)).ranks.tolist() == [-0.5, -0.5, 0, 2.5]
    assert weights_at(made, Table(new), made.engine.solve())[:, 1].tolist() == [1, 1, 1, 0.5]


def test_a_rule_about_a_whole_series_is_edited_locally():
    data = pd.DataFrame({"x": np.arange(500), "y": 0.0})
    made = gate(
        "2 expert(e, t) => expert(e, t+1)\nEXIST t expert(Wall, t).\n-7 expert(Wall, t)", data
    )
    new = pd.DataFrame({"x": [250.5]})
    solution, seen = made.engine.solve(), []
    answer = solution.marginals_after
    solution.marginals_after = lambda edits, others: answer(seen.append(edits) or edits, others)
    weights = weights_at(made, Table(new), solution)
    touched = np.concatenate([factors.variables.ravel() for factors, _ in seen[0].added])
    assert len(np.unique(touched)) < 10
    larger = gate(made.knowledge_base, pd.concat([data, new]))
    expected = larger.engine.solve().marginals[2 * 251 : 2 * 252]
    np.testing.assert_allclose(weights[0], expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("rules", "evidence", "classes"),
    [
        ("1 expert(e, t) => expert(e, t+1)", None, [[0, 1, 2]]),
        ("1 expert(e, t) => expert(e, t+1)", "0.6 expert(B, 0.1)", [[0, 2], [1]]),
        ("1 rough(t) => expert(C, t)", None, [[0, 1], [2]]),
        ("1 expert(A, t) => expert(A, t+1)\n1 expert(B, t) => expert(B, t+1)", None, [[0, 1], [2]]),
        (
            "1 expert(A, t) => expert(A, t+1)\n2 expert(B, t) => expert(B, t+1)",
            None,
            [[0], [1], [2]],
        ),
        ("expert(A, t) => !expert(B, t+1).", None, [[0], [1], [2]]),
    ],
)
def test_interchangeable_experts(rules, evidence, classes):
    assert gate(rules, experts="ABC", evidence=evidence).interchangeable() == classes


def test_the_dummy_site_follows_only_rules_about_any_site():
    rules = "1 expert(Wall, t)\nfirst(t) => expert(Flat, t).\nEXIST t expert(Flat, t)."
    assert gate(rules).dummy_belief() == pytest.approx([expit(-1), expit(1)])
    needs_evidence = gate("rough(t).\n1 expert(Wall, t)", DATA.assign(rough=True), closed="rough")
    assert needs_evidence.dummy_belief() == pytest.approx([expit(-1), expit(1)])


def test_the_state_rebuilds_a_gate_with_its_learned_weights(tmp_path):
    (tmp_path / "facts.db").write_text("expert(wall, 0.1)")
    rules = KnowledgeBase("? expert(+E, T) => expert(+E, T+1)\n1 rough(T)", "prolog")
    made = gate(rules, experts=["flat", "wall"], evidence=tmp_path / "facts.db")
    assert made.learned.tolist() == [True, True, False, False]
    learned = made.with_weights([0.25, 1 / 3, 1, np.inf])
    assert "0.25? expert(flat, T) => expert(flat, T+1)" in str(learned.knowledge_base)
    expected = made.engine.solve(weights=learned.network.weights).marginals
    for other in (
        learned,
        Gate.from_state(Table(DATA), learned.to_state()),
        pickle.loads(pickle.dumps(learned)),
    ):
        np.testing.assert_allclose(other.engine.solve().marginals, expected)
    assert made.network.weights[0] == 1


def test_sampled_beliefs_count_worlds():
    made = gate("")
    found = made.sampled_beliefs(np.array([[0, 0, 1, 1], [0, 1, 1, 1], [0, 1, 1, 1], [1, 0, 0, 1]]))
    assert found.query("expert").probability.tolist()[1::2] == [0.25, 0.5, 0.75, 1]
    assert found.probability("expert(Wall, 0.2)", given="expert(Wall, 0.3)") == pytest.approx(2 / 3)
    assert found.most_likely().tolist()[1::2] == [False, True, True, True]
    with pytest.raises(RuleError, match="none of the 4 draws"):
        found.probability("expert(Wall, 0.2)", given="expert(Flat, 0.4)")


def test_rows_that_share_an_expert_for_no_rule_are_pointed_out(recwarn):
    gate()
    gate("", site="x")
    gate("", evidence="expert(Wall, 0.1)")
    gate("", DATA.drop_duplicates("x"))
    assert not recwarn
    with pytest.warns(UserWarning, match="same 'x' are one site.*site="):
        gate("")


@pytest.mark.parametrize("role", ["site", "group"])
def test_a_list_for_one_column_is_refused_by_name(role):
    with pytest.raises(TypeError, match=f"{role}= takes the name of one column"):
        Gate.of(Table(DATA), ["x"], "y", ["A", "B"], **{role: ["x"]})
