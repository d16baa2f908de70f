"""Function symbols, against the same rules with their values written out."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import expit

import mlxgp_pymc as mx
from mlxgp_pymc.logic import KnowledgeBase, RuleError

PEOPLE = "person = {A, B, C, D}\nS(person)\nperson mother(person)\nint age(person)\n-0.4 S(x)\n"
MOTHERS = "A = mother(B)\nA = mother(C)\nB = mother(D)\n"
AGES = {"age": pd.DataFrame({"who": list("ABCD"), "years": [70, 45, 40, 20]})}


@pytest.mark.parametrize(
    ("rule", "written_out"),
    [
        ("1 S(mother(x)) => S(x)", "1 S(A) => S(B)\n1 S(A) => S(C)\n1 S(B) => S(D)"),
        ("1 S(mother(x)) ^ S(x)", "1 S(A) ^ S(B)\n1 S(A) ^ S(C)\n1 S(B) ^ S(D)"),
        ("S(mother(mother(x))) <=> !S(x).", "S(A) <=> !S(D)."),
        ("1 S(mother(+x))", "2 S(A)\n1 S(B)"),
        ("2 EXIST x S(mother(x))", "2 S(A) v S(B)"),
        ("2 S(D) v FORALL x S(mother(x))", "2 S(D) v S(A) ^ S(B)"),
        ("1 EXIST y S(y) ^ y = mother(x)", "2 S(A)\n1 S(B)"),
        ("1 S(x) <=> age(mother(x)) - age(x) > 26", "1 !S(B)\n1 S(C)\n1 !S(D)"),
        ("1 S(mother(x)) v S(mother(y))", "4 S(A)\n4 S(A) v S(B)\n1 S(B)"),
    ],
)
def test_a_function_stands_for_its_values(rule, written_out):
    expected = KnowledgeBase(PEOPLE + written_out).infer()
    beliefs = KnowledgeBase(str(KnowledgeBase(PEOPLE + rule))).infer([MOTHERS, AGES])
    assert beliefs.marginals == pytest.approx(expected.marginals)
    assert beliefs.log_z == pytest.approx(expected.log_z)
    assert beliefs.probability("S(mother(D))") == pytest.approx(expected.probability("S(B)"))


def test_arithmetic_in_an_argument():
    beliefs = KnowledgeBase("n = {1,...,5}\nP(n)\nQ(n)\n1 Q(x) => P(2*x)\nQ(x).").infer()
    assert beliefs.query("P").probability.tolist() == pytest.approx(expit([0, 1, 0, 1, 0]))
    assert beliefs.grounding.totals[0] == 2


def test_functions_cost_only_their_tables():
    people = np.arange(30_000)
    rules = "S(n)\n*F(n, n)\nn f(n)\n1 F(x, y) => S(f(x)) v S(f(y))"
    table = pd.DataFrame({"of": people, "is": people // 2})
    beliefs = KnowledgeBase(rules).infer(["F(8, 9)", {"f": table}])
    assert beliefs.probability("S(4)") == pytest.approx(expit(1))
    assert beliefs.grounding.totals[0] == 30_000**2


def test_weights_are_learned_through_a_function():
    rules = KnowledgeBase("S(person)\nperson mother(person)\n? S(mother(x))")
    world = "S(A)\nS(B)\n!S(C)\nA = mother(X)\nB = mother(Y)\nC = mother(Z)"
    assert rules.learn(world, prior_sd=1e3).rules.weight[0] == pytest.approx(np.log(2), abs=1e-3)


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ("A = mother(B)\nC = mother(B)", r"(?s)two values.*line 1.*line 2"),
        ("0.5 mother(B, A)", "must be certain"),
        ("A = mothr(B)", "Did you mean 'mother'"),
        ("E = mother(B)", "E is not a constant of type person"),
    ],
)
def test_faulty_tables(evidence, message):
    with pytest.raises(RuleError, match=message):
        KnowledgeBase(PEOPLE).infer(evidence)


def test_a_query_needs_the_value():
    with pytest.raises(RuleError, match="needs a function's value"):
        KnowledgeBase(PEOPLE).infer(MOTHERS).probability("S(mother(A))")


def test_functions_gate_experts_and_are_saved(tmp_path):
    data = pd.DataFrame({"x": range(8), "y": [0.1, 0.0, 0.2, 0.1, 3.1, 2.9, 3.0, 3.2]})
    rules = "expert other(expert)\nsite twin(site)\n2 expert(e, t) => expert(other(e), twin(t))"
    facts = ["A = other(B)\nB = other(A)\nexpert(A, 1)", {"twin": pd.DataFrame([[1, 6]])}]
    model = mx.MLxGP(data, "x", "y", ["A", "B"], rules=rules, evidence=facts)
    assert model.rules_alone().probability("expert(B, 6)") == pytest.approx(expit(2))
    fit, new = model.fit(), pd.DataFrame({"x": [2.5, 6]})
    fit.save(tmp_path / "fit.nc")
    loaded = mx.load(tmp_path / "fit.nc")
    xr.testing.assert_allclose(loaded.predict(new), fit.predict(new), rtol=1e-12, atol=0)
