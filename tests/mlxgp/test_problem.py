"""Tables as pandas reads them from people's files, and times as they are shown."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import mlxgp_pymc as mx
from mlxgp_pymc.results.comparison.answers import name_row
from mlxgp_pymc.wording import duration

STEPS = np.arange(40)
DAYS = pd.date_range("2024-03-01", periods=40)
DATA = pd.DataFrame(
    {
        "x": STEPS,
        "y": np.where(STEPS < 20, 0, 5) + np.random.default_rng(0).normal(0, 0.3, 40),
        "rough": STEPS >= 20,
        "surface": np.where(STEPS < 20, "Grass", "Road"),
    }
)
RULES = """
    3 expert(e, t) => expert(e, t+1)
    2 rough(t) <=> expert(B, t)
    1 surface(Grass, t) => expert(A, t)
"""
NEW = pd.DataFrame({"x": [50, 60], "y": [0.0, 5.0], "rough": [False, True]})
SAVED = {
    "blank rows": lambda text: text + ",,\n,,\n",
    "rows of spaces": lambda text: text + " , , \n",
    "padding": lambda text: text.replace(",", " , "),
    "an empty column": lambda text: text.replace("\n", ",\n"),
}


def fitted(data, experts=("A", "B"), **options):
    return mx.MLxGP(data, "x", "y", experts, RULES, **options).fit()


def reread(table, change):
    return pd.read_csv(io.StringIO(change(table.to_csv(index=False))))


@pytest.fixture(scope="module")
def clean():
    return fitted(DATA)


@pytest.mark.parametrize("change", SAVED.values(), ids=SAVED)
def test_untidy_files_give_the_clean_answer(clean, change):
    data, new = reread(DATA, change), reread(NEW, change)
    before = data.copy(), new.copy()
    result = fitted(data)
    np.testing.assert_allclose(result.predict(new)["weight"], clean.predict(NEW)["weight"], 1e-6)
    np.testing.assert_allclose(result.log_density(new), clean.log_density(NEW), 1e-5)
    assert result.predict(data).equals(result.predict())
    assert data.equals(before[0])
    assert new.equals(before[1])


def test_a_padded_header_may_be_named_as_it_is(clean):
    result = mx.MLxGP(DATA.rename(columns={"x": " x"}), " x", "y", ["A", "B"], RULES).fit()
    np.testing.assert_allclose(result.predict(NEW)["mean"], clean.predict(NEW)["mean"])


def test_an_evidence_header_in_another_case_is_not_ignored(clean):
    with pytest.raises(ValueError, match="Did you mean 'Rough'"):
        clean.predict(NEW.rename(columns={"rough": "Rough"}))


def test_a_missing_input_is_not_taken_for_a_blank_row(clean):
    with pytest.raises(ValueError, match="'x', row 1: nan is missing"):
        clean.predict(pd.DataFrame({"x": [1, np.nan]}))


def test_a_category_typed_in_two_cases_is_refused_unless_declared():
    data = DATA.assign(surface=DATA["surface"].mask(STEPS == 3, "grass"))
    with pytest.raises(ValueError, match="row 3: 'grass' differs from 'Grass' only in case"):
        fitted(data)
    assert fitted(data.astype({"surface": "category"})).probability('surface("grass", 3)') == 1


def test_an_input_in_the_index_is_pointed_out():
    with pytest.raises(ValueError, match="reset_index"):
        fitted(DATA.set_index("x"))


@pytest.mark.parametrize("days", [DAYS.to_period("D"), DAYS.date], ids=["periods", "dates"])
def test_days_stay_dates_in_answers_and_plots(days):
    result = fitted(DATA.assign(x=days))
    assert result.change_points()["at"].tolist() == [DAYS[20]]
    assert result.plot().lines[0].get_xdata()[0] == DAYS[0]
    plt.close("all")


def test_times_of_day_are_durations(clean):
    result = fitted(DATA.assign(x=pd.date_range("2024", periods=40, freq="min").time))
    np.testing.assert_allclose(result.predict()["mean"], clean.predict()["mean"], atol=1e-5)
    assert result.change_points()["at"].tolist() == [pd.Timedelta(minutes=20)]


def test_lengthscales_of_dates_are_shown_with_their_unit(clean):
    experts = {
        name: mx.Expert(lengthscale=pd.Timedelta(days=days), amplitude=1.0, noise=0.3)
        for name, days in {"A": 3, "B": 30}.items()
    }
    result = fitted(DATA.assign(x=DAYS), experts)
    assert "30 days, against 3.0 days" in result.explain()
    assert "in seconds" in str(result)
    assert "in seconds" not in str(clean)
    assert [duration(seconds) for seconds in (0.5, 5400)] == ["0.50 seconds", "90 minutes"]
    assert name_row(pd.DataFrame({"day": DAYS}), 0) == "day = 2024-03-01"


def test_regions_of_numbers_left_as_text_are_described_in_order():
    data = DATA.assign(x=DATA["x"].astype(str), z=STEPS % 2)
    assert "x from 0 to 39" in mx.MLxGP(data, ["x", "z"], "y", ["A"]).fit().explain()


@pytest.mark.parametrize(
    ("rule", "hint"), [("1,5 A(x)", "decimal point"), ("1 A(\u201cwet\u201d)", "straight quotes")]
)
def test_rules_from_a_word_processor_get_a_hint(rule, hint):
    with pytest.raises(ValueError, match=hint):
        mx.KnowledgeBase(f"A(thing)\n{rule}")
