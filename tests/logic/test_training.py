"""Learning weights from labelled databases."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from mlxgp_pymc.logic import KnowledgeBase, RuleError

DECLARATIONS = "Smokes(person)\nCancer(person)\n"
DATABASE = "\n".join(
    [f"Smokes(P{n})" for n in range(40)]
    + [f"Cancer(P{n})" for n in range(30)]
    + [f"!Smokes(P{n})" for n in range(40, 50)]
)


def test_a_conditional_weight_is_the_log_odds():
    rules = KnowledgeBase(DECLARATIONS + "? Smokes(x) => Cancer(x)\n0 Cancer(x)")
    learned = rules.learn(DATABASE, query="Cancer", prior_sd=1e4)
    assert learned.rules.weight.tolist() == pytest.approx([logit(0.75), 0], abs=1e-4)
    assert learned.learning.converged
    assert np.isnan(rules.rules.weight[0])


def test_all_soft_rules_are_learned_if_none_is_marked_but_the_fixed():
    rules = KnowledgeBase(DECLARATIONS + "0 Smokes(x)\n#fixweight\n1 Cancer(x)\n@2 Cancer(x)")
    learned = rules.learn(DATABASE, prior_sd=1e4)
    assert learned.rules.weight.tolist() == pytest.approx([logit(0.8), 1, 2], abs=1e-4)


def test_unknown_and_hidden_atoms_are_summed_out():
    rules = KnowledgeBase(DECLARATIONS + "? Cancer(x)")
    unknown = "".join(f"\n?Cancer(P{n})" for n in range(40, 50))
    weight = rules.learn(DATABASE + unknown, prior_sd=1e4).rules.weight[0]
    assert weight == pytest.approx(logit(0.75), abs=1e-4)
    weight = rules.learn(DATABASE + "\n!Cancer(P44)", hidden="Cancer", prior_sd=1e4).rules.weight[0]
    assert weight == pytest.approx(logit(30 / 31), abs=1e-3)


def test_templates_span_all_databases_and_read_back(tmp_path):
    rules = KnowledgeBase("Outcome(throw, face!)\nOutcome(t, +f)")
    throws = "Outcome(1, Two)\nOutcome(2, Two)\nOutcome(3, One)\n---\nOutcome(1, Two)"
    learned = rules.learn([throws, {"Outcome": pd.DataFrame([[1, "six"]])}], prior_sd=1e3)
    learned.write(tmp_path / "die.mln")
    read = KnowledgeBase(tmp_path / "die.mln")
    assert read.program == learned.program
    table = read.infer("throw = {9}").query("Outcome")
    assert dict(table[["face", "probability"]].values) == pytest.approx(
        {"One": 0.2, "Two": 0.6, "six": 0.2}, abs=1e-4
    )


def test_unique_templates_keep_one_order():
    rules = KnowledgeBase("Has(thing, kind)\n#unique{+a, +b}\n0 Has(x, +a) ^ Has(x, +b)")
    learned = rules.learn("Has(X, K)\nHas(Y, K)\nHas(Y, L)")
    assert learned.rules.formula.tolist() == [
        "Has(x, K) ^ Has(x, K)",
        "Has(x, K) ^ Has(x, L)",
        "Has(x, L) ^ Has(x, L)",
    ]
    assert learned.rules.weight[0] > 1


def test_weights_are_recovered_from_simulated_worlds():
    rng = np.random.default_rng(0)
    smokes = rng.random(6000) < 0.4
    cancer = rng.random(6000) < expit(-1 + 2 * smokes)
    tables = {
        "Smokes": pd.DataFrame({"person": range(6000), "probability": smokes}),
        "Cancer": pd.DataFrame({"person": np.flatnonzero(cancer)}),
    }
    learned = KnowledgeBase("? Smokes(x) => Cancer(x)\n? Cancer(x)").learn(tables, "Cancer")
    assert learned.rules.weight.tolist() == pytest.approx([2, -1], abs=0.15)


def test_labels_that_break_a_hard_rule_are_quoted():
    rules = KnowledgeBase(DECLARATIONS + "Smokes(x) => Cancer(x).\n? Smokes(x)")
    with pytest.raises(RuleError, match=r"(?s)line 3.*Smokes\(P30\)"):
        rules.learn(DATABASE)
