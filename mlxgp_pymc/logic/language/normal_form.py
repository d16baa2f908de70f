"""Rewrite a formula with fewer constructs, and with a name of its own for each variable."""

from collections.abc import Iterator
from itertools import count

from mlxgp_pymc.logic.errors import Place
from mlxgp_pymc.logic.language.syntax import (
    EXACTLY_ONE,
    EXIST,
    FORALL,
    NOT,
    OR,
    Arithmetic,
    Atom,
    Compound,
    Constant,
    Node,
    Quantified,
    Variable,
    compound,
    map_parts,
    substitute,
)


def normal_form(formula: Node, place: Place, *, query: bool = False) -> Node:
    """The formula without `=>`, FORALL or marked arguments.

    In a rule, the variables of an outermost FORALL are free: each grounding has the weight.
    """
    while not query and isinstance(formula, Quantified) and formula.operator == FORALL:
        formula = formula.parts[0]
    return _rewrite(formula, place, count())


def plain_name(variable: str) -> str:
    """A variable's name as the user wrote it."""
    return variable.partition("#")[0]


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
