"""Alchemy's reading of a weight: shared equally among the clauses of the formula."""

import math
from dataclasses import replace
from itertools import chain, product

from mlxgp_pymc.logic.errors import Place
from mlxgp_pymc.logic.language.syntax import (
    AND,
    EXIST,
    FORALL,
    NOT,
    OR,
    Compound,
    Node,
    Quantified,
    Rule,
    compound,
)

type Clause = tuple[Node, ...]

MAX_CLAUSES = 1_000


def split_into_clauses(rule: Rule) -> list[Rule]:
    """One rule for each clause. As in Alchemy, the single literals stay together as one."""
    if rule.hard:
        return [rule]
    formula = rule.formula
    while isinstance(formula, Quantified) and formula.operator == FORALL:
        formula = formula.parts[0]
    clauses = _without_repeats(_clauses(formula, True, rule.place))
    formulas = [compound(OR, *clause) for clause in clauses if len(clause) > 1]
    if units := [clause[0] for clause in clauses if len(clause) == 1]:
        formulas.append(compound(AND, *units))
    if len(formulas) <= 1:
        return [replace(rule, formula=formulas[0])] if formulas else [rule]
    share = None if rule.weight is None else rule.weight / len(formulas)
    return [replace(rule, formula=formula, weight=share) for formula in formulas]


def _clauses(formula: Node, positive: bool, place: Place) -> list[Clause]:
    """The conjunctive normal form of `formula`, or of its negation."""
    match formula:
        case Compound("!", parts=[inner]):
            return _clauses(inner, not positive, place)
        case Compound("=>", parts=[left, right]):
            return _clauses(compound(OR, compound(NOT, left), right), positive, place)
        case Compound("<=>", parts=[left, right]):
            right = right if positive else compound(NOT, right)
            both_ways = compound("=>", left, right), compound("=>", right, left)
            return _clauses(compound(AND, *both_ways), True, place)
        case Compound(operator, parts=parts):
            each = [_clauses(part, positive, place) for part in parts]
            conjunction = (operator == AND) == positive
            if (sum if conjunction else math.prod)(map(len, each)) > MAX_CLAUSES:
                raise place.error(f"The rule has more than the limit of {MAX_CLAUSES:,} clauses.")
            if conjunction:
                return list(chain(*each))
            return [tuple(chain(*choice)) for choice in product(*each)]
        case Quantified(operator, variables, parts=[body]):
            inner_clauses = _clauses(body, positive, place)
            if (operator == EXIST) != positive or len(inner_clauses) > 1:
                raise place.unsupported(
                    "In the alchemy dialect, weighted quantifiers that expand into several clauses"
                )
            return [(Quantified(EXIST, variables, parts=(compound(OR, *inner_clauses[0]),)),)]
    return [(formula if positive else compound(NOT, formula),)]


def _without_repeats(clauses: list[Clause]) -> list[Clause]:
    """Drop repeated literals, repeated clauses, and clauses that are always true."""
    distinct = {frozenset(clause): tuple(dict.fromkeys(clause)) for clause in clauses}
    return [
        clause
        for literals, clause in distinct.items()
        if not any(compound(NOT, literal) in literals for literal in literals)
    ]
