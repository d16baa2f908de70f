"""Facts from text and from tables."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from mlxgp_pymc.logic import KnowledgeBase, RuleError

RULES = KnowledgeBase("""
    colour = {Red, Green, Blue, Grey}
    Smokes(person)
    Friends(person, person)
    Wears(person, colour!)
    1 Friends(x, y) ^ Smokes(x) => Smokes(y)
""")


def wears(evidence):
    return RULES.infer(evidence).query("Wears").probability.tolist()


def test_a_probability_is_a_likelihood():
    beliefs = KnowledgeBase("attr(object)\nlog(2) attr(x)").infer("object = {P}\n0.1 attr(O)")
    assert beliefs.query("attr").values.tolist() == [
        ["O", pytest.approx(2 / 11)],
        ["P", pytest.approx(2 / 3)],
    ]


def test_unlisted_values_share_the_remainder():
    assert wears("0.5 Wears(Ann, Red)\n0.2 Wears(Ann, Blue)") == pytest.approx(
        [0.5, 0.15, 0.2, 0.15]
    )
    assert wears("!Wears(Ann, Red)") == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3])
    assert wears("0.7 Wears(Ann, Red)\n0.3 Wears(Ann, Blue)") == pytest.approx([0.7, 0, 0.3, 0])
    colours = ["Red", "Green", "Blue", "Grey"]
    table = pd.DataFrame({"person": "Ann", "colour": colours, "probability": [1, 0.5, 0.5, 0]})
    assert wears({"Wears": table}) == pytest.approx([0.5, 0.25, 0.25, 0])


def test_closed_world_and_unknown_facts():
    evidence = "Smokes(Ann)\nFriends(Ann, Bob)\n?Friends(Ann, Cy)"
    beliefs = RULES.infer(evidence, closed=["Friends"])
    assert beliefs.probability("Friends(Bob, Ann)") == 0
    assert beliefs.probability("Friends(Ann, Cy)") == pytest.approx((1 + np.e) / (1 + 3 * np.e))
    assert 0 < RULES.infer(evidence).probability("Friends(Bob, Ann)") < 1


def test_predicted_links_are_soft_evidence():
    links = pd.DataFrame({"a": [1, 1], "b": [2, 3], "probability": [0.9, np.nan]}, index=["x", "x"])
    original = links.copy()
    beliefs = RULES.infer([{"Friends": links}, "Smokes(1)\n!Smokes(2)"], closed="Friends")
    assert beliefs.probability("Friends(1, 2)") == pytest.approx(expit(logit(0.9) - 1))
    assert beliefs.query("Smokes").person.tolist() == [1, 2, 3]
    pd.testing.assert_frame_equal(links, original)


def test_a_query_reads_back_as_evidence_in_any_column_order():
    asked = RULES.infer("0.7 Wears(Ann, Red)").query("Wears")
    assert wears({"Wears": asked[["probability", "colour", "person"]]}) == pytest.approx(
        asked.probability.tolist()
    )


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_table_cells_are_tidied(dtype):
    table = pd.DataFrame({"who": [" ann ", None, "Mary Jane"], "Unnamed: 1": None}, dtype=dtype)
    beliefs = RULES.infer({"Smokes": table})
    assert beliefs.probability('Smokes("Mary Jane") ^ Smokes(ann)') == 1


def test_a_rule_may_add_a_constant_but_not_misspell_one():
    evidence = "Smokes(Anna)"
    assert len(KnowledgeBase("1 Smokes(Bob)").infer(evidence).query("Smokes")) == 2
    with pytest.raises(RuleError, match=r"(?s)Did you mean 'Anna'.*line 1"):
        KnowledgeBase("1 Smokes(Ana)").infer(evidence)


def test_repeated_facts():
    assert RULES.infer("0.3 Smokes(Ann)\n0.3 Smokes(Ann)").query("Smokes").probability[
        0
    ] == pytest.approx(0.3)
    with pytest.raises(RuleError, match=r"(?s)line 1: Smokes\(Ann\).*line 3: !Smokes\(Ann\)"):
        RULES.infer("Smokes(Ann)\nSmokes(Bob)\n!Smokes(Ann)")


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ("Smokes(Ann)\nFreinds(Ann, Bob)", "Did you mean 'Friends'.*line 2"),
        ("Wears(Ann, Gren)", "Did you mean 'Green'.*line 1"),
        ("Friends(Ann)", "takes 2 argument.*line 1"),
        ("Smokes(x)", "x is read as a variable.*line 1"),
        ("Smokes(Ann) Smokes(Bob)", "line 1"),
        ("Smokes(Ann) => Smokes(Bob)", "line 1"),
        ("Friends(Ann Bob, Cy)", "quotes.*line 1"),
        ("Friends(Ann,, Bob)", "line 1"),
        ("1.5 Smokes(Ann)", "between 0 and 1.*line 1"),
        ("Smokes(Ann) 0.5", "Hybrid.*line 1"),
        ("Wears(Ann, Red)\nWears(Ann, Blue)", "several are true.*line 1.*line 2"),
        ("0.8 Wears(Ann, Red)\n0.7 Wears(Ann, Blue)", "more than 1.*line 1.*line 2"),
        ("Smokes(Ann)\n---\nSmokes(Bob)", "2 databases"),
        ({"Smokes": pd.DataFrame({"who": ["Ann"], "p": [0.5]})}, "`probability` column"),
        ({"Smokes": pd.DataFrame({"who": ["Ann"], "probability": [80]})}, "row 0.*not a probab"),
        ({"Friends": pd.DataFrame({"a": ["Ann"], "b": [None]})}, "'b', row 0.*missing"),
    ],
)
def test_faulty_evidence_is_located(evidence, message):
    with pytest.raises(RuleError, match=f"(?s){message}"):
        RULES.infer(evidence)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda beliefs: beliefs.query("Smoke"), "Did you mean 'Smokes'"),
        (lambda beliefs: beliefs.probability("Smokes(Anne)"), "Did you mean 'Ann'"),
        (lambda beliefs: beliefs.probability("Smokes(x)"), "x is a free variable"),
        (lambda beliefs: beliefs.probability("Smokes(Ann)", given="!Smokes(Ann)"), "zero"),
        (lambda beliefs: beliefs.probability("Smokes(Ann)", group=1), "no groups"),
        (lambda beliefs: RULES.infer(closed=["Friend"]), "Did you mean 'Friends'"),
    ],
)
def test_faulty_questions(ask, message):
    with pytest.raises(RuleError, match=message):
        ask(RULES.infer("Smokes(Ann)"))


def test_what_is_given_reaches_far_atoms_of_a_wide_network():
    rules = KnowledgeBase("n = {1,...,60}\nA(n)\n0.005 A(x) <=> A(y)")
    beliefs = rules.infer()
    assert beliefs.method == "belief propagation"
    conditional = beliefs.probability("A(1)", given="A(2) ^ A(3)")
    assert conditional == pytest.approx(rules.infer("A(2)\nA(3)").probability("A(1)"), abs=1e-5)
    assert conditional > 0.505


@pytest.mark.parametrize("library", ["polars.DataFrame", "pyarrow.table"])
def test_evidence_may_be_a_frame_of_another_library(library):
    module, maker = library.split(".")
    frame = getattr(pytest.importorskip(module), maker)(
        {"person": ["Ann", " Bo"], "probability": [0.8, 0.25]}
    )
    found = KnowledgeBase("Smokes(person)").infer({"Smokes": frame}).query("Smokes")
    assert found.person.tolist() == ["Ann", "Bo"]
    assert found.probability.tolist() == pytest.approx([0.8, 0.25])
