"""Any text ends in beliefs or in a located error."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlxgp_pymc.logic import KnowledgeBase, RuleError
from mlxgp_pymc.logic.constants import canonical, read_constant, write_constant
from mlxgp_pymc.logic.language.dialects import DIALECTS
from tests.logic.grounding.fixtures import seeds

HEADER = "n = {1,...,3}\nc = {X, Y}\nA(c)\nB(c, n)\nE(c!, n)\n"
RULES = [
    "1.5 A( x ) ^ B( x , t ) => B( x , t + 1 )",
    "A( x ) <=> EXIST t ( B( x , t ) v t > 2 ) .",
    "log( 0.5 / 2 ) ! E( + x , t ) v x != Y",
    "2 ? FORALL x B( x ! , t ) ^ * A( X )",
    "d = { 1 , ... , 4 }",
    "F( c ? , n )",
]
FACTS = ["A( X )", "! B( Y , 2 )", "0.3 E( X , 1 )", "? A( Y )", "c = { Z }", "E( Y , 3 )"]
TOKENS = sorted({token for line in RULES + FACTS for token in line.split()})
TOKENS += [
    '"',
    "'",
    "\n",
    "/*",
    "//",
    "#",
    "@",
    "-",
    "%",
    "0",
    "inf",
    "1e400",
    "é",
    "?x",
    "succ(",
    "\\",
]


def mutated(rng, lines):
    tokens = lines[rng.integers(len(lines))].split()
    for _ in range(rng.integers(3)):
        at = rng.integers(len(tokens) + 1)
        tokens[at : at + rng.integers(2)] = rng.choice(TOKENS, rng.integers(3)).tolist()
    return rng.choice([" ", " ", ""]).join(tokens)


def check(rules, evidence, dialect="default"):
    try:
        knowledge_base = KnowledgeBase(rules, dialect)
        assert KnowledgeBase(str(knowledge_base)).program == knowledge_base.program
    except RuleError as error:
        assert "rules, line" in str(error) or "UTF-8" in str(error)  # noqa: PT017
        return
    try:
        assert np.isfinite(knowledge_base.infer(evidence).marginals).all()
    except RuleError as error:
        assert ", line" in str(error) or "UTF-8" in str(error)  # noqa: PT017


@pytest.mark.parametrize("seed", seeds(4))
def test_mutated_rules_and_facts(seed):
    rng = np.random.default_rng(seed)
    for _ in range(300):
        rules, evidence = HEADER + mutated(rng, RULES), mutated(rng, FACTS)
        try:
            check(rules, evidence * (rng.random() < 0.5), rng.choice(list(DIALECTS)))
        except BaseException:
            print(repr(rules), repr(evidence))
            raise


@settings(max_examples=150)
@given(st.text(max_size=30))
def test_arbitrary_text(text):
    check(HEADER + text, "")
    check(HEADER, text)


@given(
    st.text(st.characters(exclude_categories=["Cc", "Cs"]))
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
)
def test_constants_read_back(value):
    constant = canonical(value)
    assert read_constant(write_constant(constant)) == constant
