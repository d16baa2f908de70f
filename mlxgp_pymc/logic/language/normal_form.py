"""Rewrite a formula with fewer constructs, and with a name of its own for each variable."""

import re
from collections.abc import Collection, Iterator
from itertools import count

from mlxgp_pymc.logic.errors import Place
from mlxgp_pymc.logic.language.syntax import (
    AND,
    EXACTLY_ONE,
    EXIST,
    FORALL,
    NOT,
    OR,
    Arithmetic,
    Atom,
    Compared,
    Compound,
    Constant,
    Measurement,
    Node,
    Quantified,
    Variable,
    compound,
    find,
    map_parts,
    substitute,
    walk,
)
from mlxgp_pymc.logic.language.writing import write_formula

VALUE_OF = "#="  # starts the name of a variable that stands for a term


def normal_form(
    formula: Node, place: Place, functions: Collection[str], *, query: bool = False
) -> tuple[Node, int]:
    """The formula without `=>`, FORALL, marks or functions; and how many conditions it has.

    In a rule, the variables of an outermost FORALL are free: each grounding has the weight.

    An argument such as `mother(x)` or `2*x` becomes a variable `v`, under the condition
    `mother(x, v)` or `v = 2*x`. The formula comes back as a disjunction, which
    begins with the negation of each condition.
    """
    while not query and isinstance(formula, Quantified) and formula.operator == FORALL:
        formula = formula.parts[0]
    conditions: dict[str, Node] = {}
    formula = _rewrite(formula, place, count())
    if any(isinstance(node, Measurement | Arithmetic) for node in walk(formula)):
        formula = _flatten(formula, functions, conditions)
    unmet = [compound(NOT, condition) for condition in conditions.values()]
    return compound(OR, *unmet, formula), len(unmet)


def plain_name(variable: str) -> str:
    """A variable's name as the user wrote it."""
    return re.sub(r"#\d+", "", variable.removeprefix(VALUE_OF))


def shifted_variable(term: Node) -> tuple[str, int] | None:
    """The name and the steps of a term such as `t`, `t+1` or `t-2`; None for any other."""
    match term:
        case Variable(name):
            return name, 0
        case Arithmetic("+" | "-" as sign, parts=[inner, Constant(int(steps))]) | Arithmetic(
            "+" as sign, parts=[Constant(int(steps)), inner]
        ) if abs(steps) < 2**31 and (found := shifted_variable(inner)):
            return found[0], found[1] + (steps if sign == "+" else -steps)
    return None


def _rewrite(node: Node, place: Place, fresh: Iterator[int]) -> Node:
    match node:
        case Compound("=>", parts=[left, right]):
            return _rewrite(compound(OR, compound(NOT, left), right), place, fresh)
        case Quantified("FORALL", variables, parts=[body]):
            exception = Quantified(EXIST, variables, parts=(compound(NOT, body),))
            return compound(NOT, _rewrite(exception, place, fresh))
        case Quantified(operator, variables, parts=[body]):
            renamed = {name: f"{plain_name(name)}#{next(fresh)}" for name in variables}
            body = substitute(body, {old: Variable(new) for old, new in renamed.items()})
            parts = (_rewrite(body, place, fresh),)
            return Quantified(operator, tuple(renamed.values()), parts=parts)
        case Atom(marks=marks) if marks:
            return _rewrite(_counted(node, place), place, fresh)
    return map_parts(node, lambda part: _rewrite(part, place, fresh))


def _flatten(node: Node, functions: Collection[str], conditions: dict[str, Node]) -> Node:
    """Replace terms with variables, adding to `conditions` the one that defines each."""
    if isinstance(node, Quantified):
        inner: dict[str, Node] = {}
        body, bound, own = _flatten(node.parts[0], functions, inner), list(node.variables), []
        for name, condition in inner.items():
            if any(variable.name in bound for variable in find(condition, Variable)):
                bound.append(name)
                own.append(condition)
            else:
                conditions[name] = condition
        return Quantified(node.operator, tuple(bound), parts=(compound(AND, *own, body),))

    def argument(term: Node) -> Node:
        if not isinstance(term, Arithmetic) or shifted_variable(term):
            return term
        value = Variable(VALUE_OF + write_formula(term))
        conditions[value.name] = Compared("=", parts=(value, term))
        return value

    name = VALUE_OF + write_formula(node) if isinstance(node, Measurement) else ""
    node = map_parts(node, lambda part: _flatten(part, functions, conditions))
    node = map_parts(node, argument) if isinstance(node, Atom | Measurement) else node
    if isinstance(node, Measurement) and node.column in functions:
        conditions[name] = Atom(node.column, parts=(*node.parts, Variable(name)))
        return Variable(name)
    return node


def _counted(atom: Atom, place: Place) -> Node:
    """`segment(o!, t)` as "exactly one `o` has `segment(o, t)`"; `o?` also allows none."""
    marked = [term for term, mark in zip(atom.parts, atom.marks, strict=True) if mark != " "]
    names = tuple(dict.fromkeys(term.name for term in marked if isinstance(term, Variable)))
    if len(names) < len(marked) or {"!", "?"} <= set(atom.marks):
        raise place.error("Only distinct variables can be marked, either all with ! or all with ?.")
    plain = (Atom(atom.predicate, parts=atom.parts),)
    one = Quantified(EXACTLY_ONE, names, parts=plain)
    if "?" in atom.marks:
        return compound(OR, one, compound(NOT, Quantified(EXIST, names, parts=plain)))
    return one
