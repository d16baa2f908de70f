"""Other systems' conventions, and their public files."""

import re

import pandas as pd
import pytest
from scipy.special import expit

from mlxgp_pymc.logic import KnowledgeBase, RuleError
from mlxgp_pymc.logic.language.databases import read_databases

THINGS = "thing = {A, B}\nG(thing)\nQ(thing)\nS(thing)\n"


@pytest.mark.parametrize(
    ("rule", "evidence", "whole", "split"),
    [
        ("2 G(x) <=> Q(x)", "Q(A)", expit(2), expit(1)),
        ("2 S(x) => G(x) ^ Q(x)", "S(A)", 0.8074, expit(1)),
        ("2 G(x) ^ Q(x)", "", 0.8074, 0.8074),
        ("3 G(x) ^ Q(x) ^ (S(x) v S(y))", "S(A)\nS(B)\nQ(A)", expit(6), expit(1.5)),
    ],
)
def test_alchemy_splits_weights_over_clauses(rule, evidence, whole, split):
    alchemy = KnowledgeBase(THINGS + rule, "alchemy")
    for rules, expected in [
        (KnowledgeBase(THINGS + rule), whole),
        (alchemy, split),
        (KnowledgeBase(str(alchemy)), split),
    ]:
        assert rules.infer(evidence).probability("G(A)") == pytest.approx(expected, abs=1e-4)


def test_alchemy_closes_what_has_evidence_unless_it_is_queried():
    rules = THINGS + "2 G(x) => Q(x)"
    open_world, alchemy = KnowledgeBase(rules).infer("G(A)"), KnowledgeBase(rules, "alchemy")
    assert open_world.probability("Q(B)") == pytest.approx(0.638, abs=1e-3)
    assert alchemy.infer("G(A)").probability("Q(B)") == pytest.approx(0.5)
    assert alchemy.infer("G(A)").query("G").equals(open_world.query("G"))
    assert alchemy.infer("G(A)", query=["Q", "G"]).query("Q").equals(open_world.query("Q"))
    assert alchemy.infer("G(A)", query="Q").probability("G(B)") == 0


def test_alchemy_opens_a_queried_predicate_that_a_hard_rule_needs():
    beliefs = KnowledgeBase(THINGS + "G(x) => Q(x).", "alchemy").infer("G(A)\nG(B)\nQ(A)")
    assert beliefs.probability("Q(B)") == 1


def test_pracmln_precedence():
    rules, evidence = THINGS + "3 G(x) ^ Q(x) v S(x)", "!G(A)\n!Q(A)"
    assert KnowledgeBase(rules).infer(evidence).probability("S(A)") == pytest.approx(expit(3))
    assert KnowledgeBase(rules, "pracmln").infer(evidence).probability("S(A)") == pytest.approx(0.5)
    scoped = KnowledgeBase(THINGS + "EXIST y (G(y)) => S(A).", "pracmln")
    assert scoped.infer("G(B)").probability("S(A)") == 1


def test_bare_names_beside_marked_variables_are_constants_where_the_evidence_has_such():
    rules = KnowledgeBase("word(place, token)\nnoun(place)\n2 word(?p, fly) => noun(?p)")
    beliefs = rules.infer("word(p0, fly)\nword(p1, the)", closed="word")
    assert beliefs.query("noun").probability.tolist() == pytest.approx([expit(2), 0.5])


def test_prolog_case_reads_the_same_model():
    paper = """
        object = {plate, cup}
        time = {1, ..., 3}
        segment(object, time)
        10.0 segment(O!, T)
        1.0 segment(O, T) ⇔ segment(O, T+1)
    """
    ours = re.sub(r"\b[OT]\b|plate|cup", lambda name: name[0][0].swapcase() + name[0][1:], paper)
    expected = KnowledgeBase(ours).infer("segment(Cup, 1)").probability("segment(Cup, 3)")
    prolog = KnowledgeBase(paper, "prolog")
    for rules in (prolog, KnowledgeBase(str(prolog))):
        assert rules.infer("segment(cup, 1)").probability("segment(cup, 3)") == expected
    assert 0.5 < expected < 1


def test_tuffy_closes_starred_predicates():
    rules = KnowledgeBase("*G(thing)\nQ(thing)\n@2 G(x) => Q(x)")
    assert rules.infer("G(A)\n?Q(B)").query("Q").probability.tolist() == pytest.approx(
        [expit(2), 0.5]
    )


@pytest.mark.parametrize("dialect", ["default", "alchemy", "pracmln", "tuffy"])
@pytest.mark.parametrize("name", ["Stop-Motion", "Kid's", "Cup.n.01", "B-52"])
def test_names_with_punctuation(dialect, name):
    predicate = f"x-{name}"
    rules = KnowledgeBase(f"{predicate}(film-id, kind)\n1 {predicate}(x, {name})", dialect)
    for each in (rules, KnowledgeBase(str(rules))):
        beliefs = each.infer(f"!{predicate}(B, {name})\nfilm-id = {{A}}")
        assert beliefs.probability(f"{predicate}(A, {name})") == pytest.approx(expit(1))
        assert beliefs.probability(f"{predicate}(B, {name})") == 0


@pytest.mark.parametrize(
    ("dialect", "comparison", "expected"),
    [
        ("alchemy", "x / 2 = 1", [2, 3]),
        ("alchemy", "dividedBy(x, 2) = 0", [-1, 0, 1]),
        ("alchemy", "mod(x, 2) = -1", [-3, -1]),
        ("alchemy", "x / 1.5 = 2", [3]),
        ("default", "x / 2 = 1", [2]),
        ("default", "x % 2 = 1", [-3, -1, 1, 3]),
        ("alchemy", "x-1 = 2", [3]),
        ("default", "EXIST y y = 1 ^ x-y*2 = 1", [3]),
        ("default", "EXIST y y = 1 ^ x-succ(y) = 0", [2]),
    ],
)
def test_arithmetic(dialect, comparison, expected):
    rules = KnowledgeBase(f"n = {{-3,...,3}}\nP(n)\nP(x) <=> {comparison}.", dialect)
    for each in (rules, KnowledgeBase(str(rules))):
        assert each.infer().query("P").query("probability > 0.99")["n"].tolist() == expected


@pytest.mark.parametrize(
    ("rules", "evidence", "atom", "expected"),
    [
        ("0 a(?x)\na(X) ^ b(X) v c(X).", "", "a(X)", 0.6),
        ("a(X) ^ b(X) v c(X).", "", "a(X)", 1),
        ("a(tea) ^ b(tea) v c(tea).", "a(milk)", "a(tea)", 0.6),
        ("2 a(tea)", "", "a(tea)", expit(2)),
        ("t = {tea, milk}\n2 a(tea)", "", "a(milk)", 0.5),
        ("2 a(x)", "b(tea)", "a(tea)", expit(2)),
        ("2 a(drink)", "b(Tea)", "a(Tea)", expit(2)),
        ("2 a(cup.n.01) ^ b(2nd)\n1 c(cup-1)\n0 c(?x)", "b(2nd)", "a(cup.n.01)", expit(2)),
        ("1 a|b(?x)", "c(2nd)", "a(2nd) ^ b(2nd)", expit(1) ** 2),
    ],
)
def test_pracmln_has_one_grammar_for_a_file(rules, evidence, atom, expected):
    beliefs = KnowledgeBase("a(t)\nb(t)\nc(t)\n" + rules, "pracmln").infer(evidence)
    in_force = str(KnowledgeBase.of_program(beliefs.grounding.program))
    for each in (beliefs, KnowledgeBase(in_force, "pracmln").infer(evidence)):
        assert each.probability(atom) == pytest.approx(expected)


@pytest.mark.parametrize("dialect", ["alchemy", "pracmln", "tuffy"])
def test_other_systems_add_constants_to_a_declared_type(dialect):
    rules = "person = {Anna}\nS(person p)\nC(person)\n1 S(x) => C(x)\n0 C(Ana)"
    people = KnowledgeBase(rules, dialect).infer("S(Bob)").query("C")["person"]
    assert people.tolist() == ["Anna", "Ana", "Bob"]


def largest_error(folder, rules, evidence, closed, expected):
    beliefs = KnowledgeBase(folder / rules).infer(folder / evidence, closed)
    table = pd.read_csv(folder / expected, sep="\t")
    return max(abs(beliefs.probability(atom) - probability) for atom, probability in table.values)


@pytest.mark.parametrize(
    ("name", "closed", "tolerance"),
    [
        ("kitchen-20", ["next", "inCupboard"], 1e-9),
        ("smokers-sparse-50", ["Friends"], 1e-9),
        ("smokers-open-50", [], 0.01),
    ],
)
def test_reference_marginals(shared, name, closed, tolerance):
    folder = shared / "reference" / name
    assert largest_error(folder, "rules.mln", "evidence.db", closed, "expected.tsv") < tolerance


def test_public_marginals(shared):
    tables = sorted((shared / "mln").rglob("expected*.tsv"))
    assert tables
    for table in tables:
        note = rf"{table.name}: .*model=(\S+); evidence=(\S+);.*closed-world=(\S+);"
        rules, evidence, closed = re.search(note, (table.parent / "README").read_text()).groups()
        closed = set(closed.split(",")) - {"none"}
        assert largest_error(table.parent, rules, evidence, closed, table.name) < 1e-9, table


def test_public_files_are_read_or_refused_by_construct(shared):
    refusals = {}
    for path in [*(shared / "mln").rglob("*.mln"), *(shared / "mln").rglob("*.db")]:
        try:
            if path.suffix == ".db":
                assert read_databases(path)[0].facts
            else:
                rules = KnowledgeBase(path)
                assert KnowledgeBase(str(rules)).program == rules.program, path
        except RuleError as error:
            named = re.match(r"(?s)(\w+).* are not supported.*, line \d+: ", str(error))
            refusals[f"{path.parent.name}/{path.name}"] = named[1]
    assert refusals == {
        "marketing/marketing.mln": "Utilities",
        "robotmap/robotmap.mln": "Hybrid",
        "robotmap/robotmap-train.db": "Hybrid",
        "activity/theory.mln": "Definite",
        "definitions/meeting.mln": "Definite",
        "definitions/moving.mln": "Definite",
        "yale-shooting/theory.mln": "Definite",
        "taxonomies/senses_and_roles.mln": "Fuzzy",
        "taxonomies/wts.learned.taxonomy.mln": "Fuzzy",
    }
