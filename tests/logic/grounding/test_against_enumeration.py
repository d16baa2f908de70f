"""Random small knowledge bases, against a sum over all their worlds."""

from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp

from mlxgp_pymc.logic import KnowledgeBase, RuleError
from mlxgp_pymc.logic.sampled import SampledBeliefs
from tests.logic.grounding import oracle
from tests.logic.grounding.fixtures import seeds, use_auxiliary_variables

CONSTANTS = {"person": ["Ann", "Bob"], "colour": ["Red", "Green", "Blue"], "site": [1, 2, 3]}
SIGNATURES = {
    "Smokes": ("person",),
    "Knows": ("person", "person"),
    "Sees": ("person", "site"),
    "Next": ("site", "site"),
    "Busy": ("site",),
    "Wears": ("colour", "person"),
}
HEADER = """
    person = {Ann, Bob}
    colour = {Red, Green, Blue}
    time = {1, ..., 3}
    Smokes(person)
    Knows(person, person)
    Sees(person, time)
    Next(time, time)
    Busy(time)
    Wears(colour!, person)
"""


def key(predicate, arguments):
    return predicate, *(a if isinstance(a, str) else (0, a) for a in arguments)


def random_problem(seed):
    """Rule text, evidence text, closed predicates, and the enumerated worlds."""
    rng = np.random.default_rng(seed)
    closed = ["Next", "Sees", *(["Knows"] if rng.random() < 0.5 else [])]
    facts, known, choices, soft = [], {}, [], {}
    for predicate, types in list(SIGNATURES.items())[:-1]:
        for arguments in product(*(CONSTANTS[kind] for kind in types)):
            atom, written = key(predicate, arguments), oracle.text(("atom", predicate, arguments))
            draw = rng.random()
            if draw < 0.3:
                known[atom] = bool(draw < 0.22)
                facts.append(written if known[atom] else f"!{written}")
            elif draw < 0.37:
                soft[atom] = round(rng.uniform(0.1, 0.9), 2)
                facts.append(f"{soft[atom]} {written}")
            elif draw < 0.4:
                facts.append(f"?{written}")
            if draw >= 0.3 and (draw < 0.4 or predicate not in closed):
                choices.append([None, atom])
    choices += [
        [("Wears", c, person) for c in CONSTANTS["colour"]] for person in CONSTANTS["person"]
    ]
    worlds = oracle.Worlds(CONSTANTS, [CONSTANTS["site"]], known, choices)
    for atom, probability in soft.items():
        worlds.scores += np.log(np.where(worlds.truth[atom], probability, 1 - probability))
    if rng.random() < 0.5:
        facts.append("0.6 Wears(Red, Ann)")
        worlds.scores += np.log(np.where(worlds.truth["Wears", "Red", "Ann"], 0.6, 0.2))
    if rng.random() < 0.3:
        facts.append("Wears(Blue, Bob)")
        worlds.weigh(("Wears", "Red", "Bob"), -np.inf)
        worlds.weigh(("Wears", "Green", "Bob"), -np.inf)
    rules = [
        (
            np.inf if rng.random() < 0.12 else round(rng.normal(), 2),
            oracle.random_formula(rng, SIGNATURES, CONSTANTS, depth=rng.integers(1, 4)),
        )
        for _ in range(4)
    ]
    counts = [worlds.add_rule(*rule) for rule in rules]
    return HEADER + oracle.rule_text(rules), "\n".join(facts), closed, worlds, counts


def closed_formula(rng):
    formula = oracle.random_formula(rng, SIGNATURES, CONSTANTS, depth=2)
    for name in sorted(oracle.free_variables(formula)):
        formula = ("EXIST" if rng.random() < 0.6 else "FORALL", name, formula)
    return formula


@pytest.mark.parametrize("seed", seeds(40))
@pytest.mark.parametrize("auxiliary", [False, True])
def test_beliefs_equal_enumeration(seed, auxiliary, monkeypatch):
    if auxiliary:
        use_auxiliary_variables(monkeypatch)
    rules, evidence, closed, worlds, counts = random_problem(seed)
    knowledge_base = KnowledgeBase(str(KnowledgeBase(rules)) if seed % 2 else rules)
    if worlds.scores.max() == -np.inf:
        with pytest.raises(RuleError, match=r"(?s)contradict.*rules, line"):
            knowledge_base.infer(evidence, closed)
        return
    beliefs = knowledge_base.infer(evidence, closed)

    for predicate in SIGNATURES:
        for *arguments, probability in beliefs.query(predicate).itertuples(index=False):
            truth = worlds.truth.get(key(predicate, arguments), np.zeros(len(worlds.scores)))
            assert probability == pytest.approx(worlds.mean(truth), abs=1e-9)

    grounding = beliefs.grounding
    expected = beliefs.solution.expected_counts() + grounding.settled
    assert grounding.totals[:-1].tolist() == [total for _, total in counts]
    np.testing.assert_allclose(expected[:-1], [worlds.mean(n) for n, _ in counts], atol=1e-8)

    best, chosen = np.ones(len(worlds.scores), bool), beliefs.most_likely()
    for (predicate, *values), truth in worlds.truth.items():
        arguments = [value if isinstance(value, str) else value[1] for value in values]
        best &= truth == chosen[oracle.text(("atom", predicate, arguments))]
    assert worlds.scores[best].item() == pytest.approx(worlds.scores.max())

    rng = np.random.default_rng(seed)
    asked, given = closed_formula(rng), closed_formula(rng)
    holds, relevant = worlds.holds(asked, {}, 0), worlds.holds(given, {}, 0)
    assert beliefs.probability(oracle.text(asked)) == pytest.approx(worlds.mean(holds), abs=1e-9)
    if worlds.mean(relevant) == 0:
        with pytest.raises(RuleError, match="probability zero"):
            beliefs.probability(oracle.text(asked), given=oracle.text(given))
        return
    conditional = beliefs.probability(oracle.text(asked), given=oracle.text(given))
    assert conditional == pytest.approx(worlds.mean(holds, relevant), abs=1e-9)

    if worlds.mean(relevant) > 0.3:
        sampled = SampledBeliefs(grounding, beliefs.solution.sample(rng, 4000))
        frequency = sampled.probability(oracle.text(asked), given=oracle.text(given))
        assert frequency == pytest.approx(conditional, abs=0.06)


def test_log_z_counts_the_groundings_that_evidence_settles():
    beliefs = KnowledgeBase("thing = {X, Y}\nA(thing)\nB(thing)\n1.5 A(x) => B(x)").infer("!A(X)")
    assert beliefs.log_z == pytest.approx(logsumexp([1.5, 1.5]) + logsumexp([1.5, 1.5, 1.5, 0]))
