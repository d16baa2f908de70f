"""Read a whole rule file: domains, predicate declarations and rules."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, product
from typing import Any

from mlxgp_pymc.logic.constants import NAME, Value
from mlxgp_pymc.logic.errors import Place, RuleError
from mlxgp_pymc.logic.language.clauses import split_into_clauses
from mlxgp_pymc.logic.language.dialects import DEFAULT, DIALECTS, PRAC_GRAMMAR, PRACMLN, Dialect
from mlxgp_pymc.logic.language.formulas import BUILT_IN_FUNCTIONS, read_formula
from mlxgp_pymc.logic.language.grammar import parse_tree
from mlxgp_pymc.logic.language.source import SourceText, marks_variables, read_domain, statements
from mlxgp_pymc.logic.language.syntax import NOT, Atom, Node, Rule, compound, find, map_parts
from mlxgp_pymc.logic.language.weights import read_weight
from mlxgp_pymc.logic.limits import MAX_RULES

_TYPE = rf"\s*({NAME})(?:\s+{NAME})?\s*(?:([!?])\s*)?"  # Tuffy may name the argument too
_DECLARATION = re.compile(
    rf"(?:(?P<star>\*)\s*|(?!(?i:exists?|forall|inf|infinity)\s)(?P<result>{NAME})\s+(?=.*\())?"
    rf"(?P<name>{NAME})\s*(?:\((?P<types>{_TYPE}(?:,{_TYPE})*|\s*)\))?"
)
MAX_COPIES = 1024


@dataclass(frozen=True)
class Declaration:
    """A predicate's argument types.

    `marks` is as in `Atom`. A type of None is left to be inferred from the rules. A `function` is
    the closed predicate that is its table, with the value as the last argument.
    """

    predicate: str
    types: tuple[str | None, ...]
    marks: str = ""
    closed: bool = False
    place: Place | None = field(default=None, compare=False)
    function: bool = False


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

    @cached_property
    def functions(self) -> set[str]:
        return {name for name, declared in self.declarations.items() if declared.function}

    def reread(self, dialect: Dialect) -> "Program":
        """The same statements and weights in another dialect, which makes as many rules."""
        places = {id(rule.place): rule.place for rule in self.rules}.values()
        read = [copy for place in places for copy in _copies(_read_rule(place, dialect))]
        rules = (
            replace(old, formula=new.formula) for old, new in zip(self.rules, read, strict=True)
        )
        return replace(self, dialect=dialect, rules=tuple(rules))


def read_program(sources: Sequence[SourceText], dialect: Dialect) -> Program:
    """Parse a rule file. A predicate's first bare appearance declares it, as in Alchemy."""
    domains: dict[str, list[Value]] = {}
    declarations: dict[str, Declaration] = {}
    rules: list[Rule] = []
    directives: dict[str, Any] = {}
    places = list(chain.from_iterable(map(statements, sources)))
    if places and places[0].text.startswith("#dialect"):
        dialect = _read_dialect(places.pop(0), dialect)
    if dialect == PRACMLN and any(marks_variables(place.text) for place in places):
        dialect = PRAC_GRAMMAR
    for place in places:
        if place.text.startswith("#"):
            directives |= _read_directive(place)
        elif domain := read_domain(place):
            name, constants = domain
            domains[name] = list(dict.fromkeys([*domains.get(name, []), *constants]))
        elif declaration := _read_declaration(place, declarations):
            declarations[declaration.predicate] = declaration
        else:
            for rule in _copies(replace(_read_rule(place, dialect), **directives)):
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
    if asked_for != DEFAULT and not named.name.startswith(asked_for.name):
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
    name, arguments = found["name"], re.findall(_TYPE, found["types"] or "")
    types, marks = tuple(t for t, _ in arguments), "".join(mark or " " for _, mark in arguments)
    if "!" in marks and "?" in marks:
        raise place.error("Mark a predicate's arguments with ! or with ?, not with both.")
    if found["result"]:
        function = Declaration(name, (*types, found["result"]), "", True, place, function=True)
        if marks.strip() or name in BUILT_IN_FUNCTIONS or known.get(name, function) != function:
            raise place.error("A function needs a name of its own, and takes no ! or ? marks.")
        return function
    declaration = Declaration(
        name, types, marks if marks.strip() else "", bool(found["star"]), place
    )
    return declaration if known.get(name, declaration) == declaration else None


def _read_rule(place: Place, dialect: Dialect) -> Rule:
    fixed, weighting, learned, tree, stop = parse_tree(place, dialect).children
    weight = None if weighting is None else read_weight(weighting, place)
    formula = read_formula(tree, place, dialect)
    hard = stop is not None or weight == math.inf
    if hard and (learned or weight not in {None, math.inf}):
        raise place.error(
            "The rule has both a weight and a final full stop. Keep the weight for a soft rule, "
            "or the full stop for a hard one."
        )
    return Rule(formula, math.inf if hard else weight, place, bool(learned), bool(fixed))


def _copies(rule: Rule) -> list[Rule]:
    """A copy of the rule for each sign of its starred atoms, and each predicate of `a|b(x)`."""
    readings = [_readings(atom) for atom in find(rule.formula, Atom)]
    if math.prod(map(len, readings)) > MAX_COPIES:
        raise rule.place.error(
            f"With * and | the rule has over the limit of {MAX_COPIES:,} copies."
        )
    if all(len(each) == 1 for each in readings):
        return [rule]
    choices = product(*readings)
    return [replace(rule, formula=_with_atoms(rule.formula, iter(atoms))) for atoms in choices]


def _readings(atom: Atom) -> list[Node]:
    plain: list[Node] = [
        Atom(name, atom.marks, parts=atom.parts) for name in atom.predicate.split("|")
    ]
    return plain + [compound(NOT, each) for each in plain if atom.starred]


def _with_atoms(node: Node, atoms: Iterator[Node]) -> Node:
    if isinstance(node, Atom):
        return next(atoms)
    return map_parts(node, lambda part: _with_atoms(part, atoms))
