"""What rule text means, and how faulty text is refused."""

import math
import pickle
from pathlib import Path

import pytest
from scipy.special import expit

from mlxgp_pymc.logic import KnowledgeBase, RuleError

THINGS = "thing = {X, Y}\nA(thing)\nB(thing)\nC(thing)\n"
SMOKERS = """\
person = {Anna, Zoë}
Smokes(person)
Friends(person, person)
1.5 Friends(x, y) => (Smokes(x) <=> Smokes(y))
-0.5 Smokes(x)
"""


def probability(rules, formula, evidence=None, dialect="default", **options):
    return KnowledgeBase(rules, dialect).infer(evidence, **options).probability(formula)


@pytest.mark.parametrize(
    ("rule", "formula", "expected"),
    [
        ("A(x) ^ B(x).", "A(X) ^ B(Y)", 1),
        ("1 A(x)", "A(X)", expit(1)),
        ("1 A(?x)", "A(X)", expit(1)),
        ("40 A(x)\n-39 A(x)", "A(X)", expit(1)),
        ("800 A(x) <=> B(x)\n800 !B(x)\n801 A(x)", "A(X)", 2 / (2 + 1 / math.e)),
        ("log(0.8) A(x)", "A(X)", 0.8 / 1.8),
        ("-2*log(0.9/0.1) A(x)", "A(X)", 1 / 82),
        ("5e-1 A(x)", "A(X)", expit(0.5)),
        (".5 (A(x))", "A(X)", expit(0.5)),
        ("inf A(x)", "A(X)", 1),
        ("2 FORALL x A(x)", "A(X)", expit(2)),
        ("EXIST x A(x).", "A(X)", 2 / 3),
        ("A(x!).", "A(X) ^ A(Y)", 0),
        ("A(x?).", "A(X)", 1 / 3),
        ("log(3) A(x!)", "A(X) ^ A(Y)", 1 / 8),
        ("A(x) ^ A(y) => x = y.", "A(X)", 1 / 3),
        ("x != X => A(x).", "A(Y)", 1),
        ("A(X) ^ B(X) v C(X).", "C(X)", 4 / 5),
        ("A(X) => B(X) => C(X).", "C(X)", 4 / 5),
        ("A(X) v EXIST y B(y) ^ C(y).", "A(X)", 16 / 23),
        ("¬A(X) ∧ B(X) ⇒ C(X).", "C(X)", 4 / 7),
        ("1 *A(x) ^ B(x)", "B(X)", expit(1)),
        ("A(?x) => B(y).", "B(Y)", 5 / 7),
        ("1 A(u) ^ A(v) ^ u != v\n1 B(x)", "B(X)", expit(1)),
        ("A(X) v\n B(X)\n v C(X).", "A(X)", 4 / 7),
        ("1 A(+x)", "A(Y)", expit(1)),
        ("1 A(v) v A(v)", "A(X)", expit(1)),
        ("A(X), B(X) => C(X).", "C(X)", 4 / 7),
        ("A(x),\n A(y),\n x <> y => B(x).\n!B(x).", "A(X)", 1 / 3),
        ('A(x), [x <> "X" AND NOT (x = X) || x = X] => B(x).', "B(Y)", 2 / 3),
        ("!A(x) v !A(y) v [x = y].", "A(X)", 1 / 3),
        ("1 *A|B(?x) ^ C(?x)", "C(X)", expit(2)),
    ],
)
def test_meaning(rule, formula, expected):
    assert probability(THINGS + rule, formula) == pytest.approx(expected, abs=1e-12)
    written = str(KnowledgeBase(THINGS + rule))
    assert probability(written, formula) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("step", ["x+1", "succ(x)", "x++", "plus(x, 1)"])
def test_a_step_off_the_end_is_dropped(step):
    beliefs = KnowledgeBase(f"n = {{1,...,3}}\nQ(n)\n2 Q(x) => Q({step})").infer()
    assert beliefs.query("Q").probability.tolist() == pytest.approx([0.305, 0.5, 0.695], abs=5e-3)
    assert beliefs.grounding.totals[0] == 2


def test_arithmetic_and_declared_order():
    rules = "n = {1,...,4}\nsize = {S, M, L}\nQ(n, n)\nR(size)\nx + 2*y > 10 <=> Q(x, y).\n"
    beliefs = KnowledgeBase(rules + "s > S <=> R(s).").infer()
    assert beliefs.query("Q").query("probability == 1").values[:, :2].tolist() == [[3, 4], [4, 4]]
    assert beliefs.query("R").probability.tolist() == [0, 1, 1]


def test_predicates_without_arguments():
    assert probability("Rain\nWet\nRain => Wet.", "Wet") == pytest.approx(2 / 3)


def test_types_are_inferred_when_nothing_is_declared():
    beliefs = KnowledgeBase("1.5 Smokes(p) => Cancer(p)").infer("Smokes(Anna)")
    assert beliefs.query("Cancer").values.tolist() == [["Anna", pytest.approx(expit(1.5))]]


def test_wide_quantifiers_need_no_large_table():
    rules = "n = {1,...,300}\nA(n)\nB(n)\n-6 A(x)\nEXIST x A(x).\n-3 B(x)\n2 B(x!)"
    beliefs = KnowledgeBase(rules).infer()
    assert beliefs.method == "junction tree"
    assert beliefs.probability("A(7)") == pytest.approx(expit(-6) / (1 - expit(6) ** 300))
    one = 300 * expit(-3) * expit(3) ** 299
    assert beliefs.probability("B(x!)") == pytest.approx(expit(2 + math.log(one / (1 - one))))


def test_a_long_clause_needs_no_large_table():
    clause = " v ".join(f"A({n})" for n in range(60))
    beliefs = KnowledgeBase(f"n = {{0,...,59}}\nA(n)\n-5 A(x)\n{clause}.").infer()
    assert beliefs.probability("A(3)") == pytest.approx(expit(-5) / (1 - expit(5) ** 60))


def test_closed_predicates_and_equalities_avoid_the_cross_product():
    rules = """n = {1,...,30000}
        A(n)
        Link(n, n)
        Edge(n, n)
        1 Link(x, y) v Link(y, x) => Edge(x, y)
        1 y = x+1 ^ A(x) => A(y)"""
    beliefs = KnowledgeBase(rules).infer("Link(1, 9)", closed="Link")
    assert beliefs.grounding.totals[0] == 30000**2
    assert beliefs.query("Edge").probability.tolist() == pytest.approx([expit(1)] * 2)
    assert beliefs.probability("Edge(2, 3) ^ Edge(9, 1)") == pytest.approx(expit(1) / 2)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" ", "\N{NO-BREAK SPACE}"),
        lambda text: text.replace("ë", "e\N{COMBINING DIAERESIS}"),
        lambda text: text.replace("\n", " // it's (a) \"note\n\n"),
        lambda text: text.replace("\n", " # a note\n"),
        lambda text: text.replace(",", " /* a\nnote */ ,"),
        lambda text: text.replace("=> (", "=>\n (").replace("<=>", "\n<=>").replace(", Z", ",\nZ"),
        lambda text: text.replace("Anna", '"Anna"').replace("Zoë", "'Zoë'"),
        str.strip,
    ],
)
def test_files_as_people_save_them(save, tmp_path):
    evidence = "Friends(Anna, Zoë)\nSmokes(Anna)\n"
    (tmp_path / "a.mln").write_bytes(save(SMOKERS).encode())
    (tmp_path / "a.db").write_bytes(save(evidence).encode())
    expected = probability(SMOKERS, "Smokes(Zoë)", evidence)
    assert probability(tmp_path / "a.mln", "Smokes(Zoë)", tmp_path / "a.db") == expected
    assert probability(save(SMOKERS), "Smokes(Zoë)", save(evidence)) == expected


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_named(encoding, tmp_path):
    (tmp_path / "a.mln").write_text(SMOKERS, encoding=encoding)
    with pytest.raises(RuleError, match=r"a\.mln is not UTF-8"):
        KnowledgeBase(tmp_path / "a.mln")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("1 Smoks(x)", "Did you mean 'Smokes'"),
        ("1 Smokes(Ana)", "Did you mean 'Anna'"),
        ("1 Smokes(x, y)", "takes 1 argument"),
        ("day = {Mon}\nSunny(day)\n1 Sunny(x) => Smokes(x)", "type day, but Smokes takes"),
        ("1 Smokes(anna)", "write Anna. Variables start in lower case"),
        ("1 Smokes(X)", "Variables start in lower case"),
        ("1 Smokes(x) & Smokes(y)", r"The connectives are"),
        ("1 Smokes(x) -> Smokes(y)", r"The connectives are"),
        ("1 Smokes(x) Smokes(y)", "Syntax error"),
        ("1 Smokes(x) =>", "ends too soon"),
        ("1 (Smokes(x)\n1 Smokes(x)", "never closed"),
        ("/* Smokes", "never closed"),
        ("1 Smokes(x).", "both a weight and a final full stop"),
        ("Smokes(x) => Smokes(y)", "has no weight"),
        ("log(0) Smokes(x)", "not a finite number"),
        ("1e999 Smokes(x)", "not a finite number"),
        ("1,5 Smokes(x)", "decimal point"),
        ("print(1) Smokes(x)", "Syntax error"),
        ("__import__('os').getcwd() Smokes(x)", "Syntax error"),
        ("1 EXIST y Smokes(x)", "y is not an argument"),
        ("n = {9,...,1}", "Write a range"),
        ("1 Smokes(boss(x))", "Unknown function 'boss'"),
        ("person Smokes(person)", "A function needs a name of its own"),
        ("Smokes(x) := Friends(x, y)", "Scoping rules"),
        ("1 [Smokes(x) v Smokes(y)]", "square brackets"),
        ("1 Friends|Smokes(x)", "The connectives are"),
        ("Smokes(x) :- Friends(x, y)", "Definite clauses"),
        ("1:20 Smokes(x)", "Utilities"),
        ("#fuzzy", "Fuzzy logic"),
        ("1 Smokes(x) * (Age(x) = 3)", "Hybrid"),
        ('#include "functions.cpp"', "Linked C"),
        ("1 " + "(" * 10_000 + "Smokes(x)" + ")" * 10_000, "limit of 40 levels"),
        ("1 " + "!" * 10_000 + "Smokes(x)", "limit of 40 levels"),
        ("1 " + " => ".join(["Smokes(x)"] * 1000), "limit of 40 levels"),
        ("1 " + " v ".join(["Smokes(x)"] * 5000), "limit of 20,000 characters"),
        ("n = {1,...,1000000000000}", "at most 1,000,000"),
        ("n = {1,...,1000}\nP(n)\n1 P(a) ^ P(b) ^ P(c) => P(d)", r"1e\+12 groundings.*20,000,000"),
        ("n = {1,...,1000}\nP(n)\n1 P(+a) => P(+b)", "limit of 100,000 rules"),
    ],
    ids=lambda value: value[:30],
)
def test_faults_are_refused_with_their_line(rule, message):
    line = 5 + (1 if "never closed" in message else len(rule.splitlines()))
    with pytest.raises(RuleError, match=rf"(?s){message}.*rules, line {line}: "):
        KnowledgeBase(SMOKERS + rule).infer()


def test_too_many_unknown_atoms_are_refused():
    with pytest.raises(RuleError, match="most of them of F, and the limit is 100,000,000"):
        KnowledgeBase("n = {1,...,20000}\nF(n, n!)").infer()


@pytest.mark.parametrize("rule", ["1 EXIST y R(x, y)", "1 R(x, y) => R(y, x)"])
def test_what_inference_has_no_room_for_is_refused_while_grounding(rule, monkeypatch):
    monkeypatch.setattr("mlxgp_pymc.resources._free_bytes", lambda: 3e7)
    monkeypatch.delattr("mlxgp_pymc.logic.grounding.grounder.Numbering")
    with pytest.raises(MemoryError, match="Inference needs about"):
        KnowledgeBase(f"d = {{1,...,300}}\nR(d, d)\n{rule}").infer()


def test_an_empty_rule_file_is_refused(tmp_path):
    (tmp_path / "a.mln").write_text("\n")
    with pytest.raises(RuleError, match="is empty"):
        KnowledgeBase(tmp_path / "a.mln")


def test_a_file_name_given_as_text_is_pointed_out():
    with pytest.raises(RuleError, match=r"pass Path\('smokers.mln'\)"):
        KnowledgeBase("smokers.mln")


def test_includes(tmp_path):
    (tmp_path / "things.mln").write_text(THINGS)
    (tmp_path / "main.mln").write_text('#include "things.mln"\n1 A(x)')
    (tmp_path / "loop.mln").write_text('#include "loop.mln"')
    assert probability(tmp_path / "main.mln", "A(X)") == pytest.approx(expit(1))
    with pytest.raises(RuleError, match="includes itself"):
        KnowledgeBase(Path(tmp_path / "loop.mln"))


def test_contradictions_quote_only_the_rules_and_facts_that_clash():
    rules = THINGS + "A(x) => B(x).\nB(x) => C(x).\nA(Y) => C(Y).\n2 B(x)"
    with pytest.raises(RuleError) as error:
        KnowledgeBase(rules).infer("B(Y)\nA(X)\n!C(X)")
    assert str(error.value).splitlines()[1:] == [
        "  rules, line 5: A(x) => B(x).   (with x = X)",
        "  rules, line 6: B(x) => C(x).   (with x = X)",
        "  evidence, line 2: A(X)",
        "  evidence, line 3: !C(X)",
    ]
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)
    with pytest.raises(RuleError, match=r"(?s)line 5.*line 1: A\(X\).*B is closed"):
        KnowledgeBase(rules).infer("A(X)", closed="B")
    with pytest.raises(RuleError, match=r"(?s)hard rules contradict.*line 5.*line 6"):
        KnowledgeBase(THINGS + "A(x).\n!A(X).").infer()


def test_views_show_names_as_text():
    knowledge_base = KnowledgeBase('thing = {"<script>"}\nA(thing)\n1 A(x) <=> A("<script>")')
    beliefs = pickle.loads(pickle.dumps(knowledge_base.infer()))
    for shown in (knowledge_base, beliefs):
        assert "<script>" in repr(shown)
        assert "<script>" not in shown._repr_html_()
        assert "&lt;script&gt;" in shown._repr_html_()
