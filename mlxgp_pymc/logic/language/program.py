"""Read a whole rule file: domains, predicate declarations and rules."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count, product
from typing import Any

from mlxgp_pymc.logic.constants import NAME, Value
from mlxgp_pymc.logic.errors import Place, RuleError
from mlxgp_pymc.logic.language.clauses import split_into_clauses
from mlxgp_pymc.logic.language.dialects import DEFAULT, DIALECTS, Dialect
from mlxgp_pymc.logic.language.formulas import read_formula
from mlxgp_pymc.logic.language.grammar import parse_tree
from mlxgp_pymc.logic.language.source import SourceText, read_domain, statements
from mlxgp_pymc.logic.language.syntax import NOT, Atom, Node, Rule, compound, find, map_parts
from mlxgp_pymc.logic.language.weights import read_weight
from mlxgp_pymc.logic.limits import MAX_RULES

_TYPE = rf"\s*{NAME}\s*(?:[!?]\s*)?"
_DECLARATION = re.compile(rf"(\*?)\s*({NAME})\s*(?:\(({_TYPE}(?:,{_TYPE})*|\s*)\))?")
MAX_STARS = 10


@dataclass(frozen=True)
class Declaration:
    """A predicate's argument types.

    `marks` is as in `Atom`. A type of None is left to be inferred from the rules.
    """

    predicate: str
    types: tuple[str | None, ...]
    marks: str = ""
    closed: bool = False
    place: Place | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Program:
    """What a rule file says."""

    dialect: Dialect
    domains: dict[str, list[Value]]
    declarations: dict[str, Declaration]
    rules: tuple[Rule, ...]

    @cached_property
    def predicates(self) -> dict[str, Place]:
        """Those that the rules use, each with the first rule that does."""
        return {a.predicate: r.place for r in self.rules[::-1] for a in find(r.formula, Atom)}


def read_program(sources: Sequence[SourceText], dialect: Dialect) -> Program:
    """Parse a rule file. A predicate's first bare appearance declares it, as in Alchemy."""
    domains: dict[str, list[Value]] = {}
    declarations: dict[str, Declaration] = {}
    rules: list[Rule] = []
    directives: dict[str, Any] = {}
    for number, place in enumerate(chain.from_iterable(map(statements, sources))):
        if number == 0 and place.text.startswith("#dialect"):
            dialect = _read_dialect(place, dialect)
        elif place.text.startswith("#"):
            directives |= _read_directive(place)
        elif domain := read_domain(place):
            name, constants = domain
            domains[name] = list(dict.fromkeys([*domains.get(name, []), *constants]))
        elif declaration := _read_declaration(place, declarations):
            declarations[declaration.predicate] = declaration
        else:
            for rule in _with_both_signs(replace(_read_rule(place, dialect), **directives)):
                rules += split_into_clauses(rule) if dialect.splits_clauses else [rule]
            directives = {}
        if len(rules) > MAX_RULES:
            raise place.error(f"There are more than the limit of {MAX_RULES:,} rules.")
    return Program(dialect, domains, declarations, tuple(rules))


def read_query(text: str, dialect: Dialect) -> Rule:
    """Parse a formula that is asked about."""
    if not isinstance(text, str):
        raise TypeError(f"Expected a formula as text, not {type(text).__name__}.")
    places = list(statements(SourceText("query", text)))
    if len(places) != 1:
        raise RuleError(f"Expected one formula, not {text!r}. Join several with ^ or v.")
    rule = _read_rule(places[0], dialect)
    if rule.learned or not (rule.weight is None or rule.hard):
        raise rule.place.error("A query takes no weight.")
    return rule


def _read_dialect(place: Place, asked_for: Dialect) -> Dialect:
    """The dialect that a first line such as `#dialect prolog` names."""
    named = DIALECTS.get(place.text.removeprefix("#dialect").strip())
    if named is None:
        raise place.error(f"Name one of the dialects {list(DIALECTS)}.")
    if asked_for not in {DEFAULT, named}:
        raise place.error(f"The rules are in the {named.name} dialect, not {asked_for.name}.")
    return named


def _read_directive(place: Place) -> dict[str, Any]:
    """What one of pracmln's directives changes in the next rule."""
    if place.text == "#fixweight":
        return {"fixed": True}
    if unique := re.fullmatch(r"#unique\s*\{(.*)\}", place.text):
        return {"unique": tuple(name.strip(" \t+") for name in unique[1].split(","))}
    if place.text == "#fuzzy":
        raise place.unsupported("Fuzzy logic predicates (#fuzzy)")
    raise place.error(
        f"The directive {place.text.split()[0]} is not supported. A comment starts with // or "
        "with # and a space."
    )


def _read_declaration(place: Place, known: dict[str, Declaration]) -> Declaration | None:
    found = _DECLARATION.fullmatch(place.text)
    if not found:
        return None
    star, predicate, listed = found.groups("")
    arguments = [argument.strip() for argument in listed.split(",") if argument.strip()]
    marks = "".join(argument[-1] if argument[-1] in "!?" else " " for argument in arguments)
    if "!" in marks and "?" in marks:
        raise place.error("Mark a predicate's arguments with ! or with ?, not with both.")
    types = tuple(argument.rstrip("!? \t") for argument in arguments)
    declaration = Declaration(predicate, types, marks if marks.strip() else "", bool(star), place)
    return declaration if known.get(predicate, declaration) == declaration else None


def _read_rule(place: Place, dialect: Dialect) -> Rule:
    fixed, weighting, learned, tree, stop = parse_tree(place).children
    weight = None if weighting is None else read_weight(weighting, place)
    formula = read_formula(tree, place, dialect)
    hard = stop is not None or weight == math.inf
    if hard and (learned or weight not in {None, math.inf}):
        raise place.error(
            "The rule has both a weight and a final full stop. Keep the weight for a soft rule, "
            "or the full stop for a hard one."
        )
    return Rule(formula, math.inf if hard else weight, place, bool(learned), bool(fixed))


def _with_both_signs(rule: Rule) -> list[Rule]:
    """A copy of the rule for each way of negating its starred atoms."""
    stars = sum(atom.starred for atom in find(rule.formula, Atom))
    if stars > MAX_STARS:
        raise rule.place.error(f"The rule has more than the limit of {MAX_STARS} starred atoms.")
    if not stars:
        return [rule]
    choices = product((False, True), repeat=stars)
    return [replace(rule, formula=_signed(rule.formula, signs, count())) for signs in choices]


def _signed(node: Node, negated: tuple[bool, ...], star: "count[int]") -> Node:
    if isinstance(node, Atom) and node.starred:
        atom = replace(node, starred=False)
        return compound(NOT, atom) if negated[next(star)] else atom
    return map_parts(node, lambda part: _signed(part, negated, star))
