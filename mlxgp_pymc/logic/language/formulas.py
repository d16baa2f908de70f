"""Turn a statement's parse tree into a formula, by the conventions of a dialect."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

from lark import Token, Tree

from mlxgp_pymc.logic.constants import canonical, read_constant
from mlxgp_pymc.logic.errors import Place
from mlxgp_pymc.logic.language.dialects import Dialect
from mlxgp_pymc.logic.language.grammar import CONNECTIVES
from mlxgp_pymc.logic.language.source import marks_variables
from mlxgp_pymc.logic.language.syntax import (
    AND,
    EXIST,
    FORALL,
    IFF,
    IMPLIES,
    NOT,
    OR,
    Arithmetic,
    Atom,
    Compared,
    Constant,
    Measurement,
    Node,
    Quantified,
    Variable,
    compound,
    depth,
)
from mlxgp_pymc.logic.limits import MAX_NESTING

type Parsed = Tree[Token] | Token

_SPELLINGS = {
    **{",": AND, "∧": AND, "\N{LOGICAL OR}": OR, "⇒": IMPLIES, "→": IMPLIES, "⇔": IFF, "↔": IFF},
    **{"==": "=", "=/=": "!=", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">="},
}
_ALCHEMY_FUNCTIONS = {"plus": "+", "minus": "-", "times": "*", "dividedBy": "/", "mod": "%"}
_ALCHEMY_COMPARISONS = {
    "greaterThan": ">",
    "lessThan": "<",
    "greaterThanEq": ">=",
    "lessThanEq": "<=",
}
BUILT_IN_FUNCTIONS = {"succ", *_ALCHEMY_FUNCTIONS}
_HYBRID = "Hybrid (real-valued) terms"


def read_formula(tree: Parsed, place: Place, dialect: Dialect) -> Node:
    """The formula that `tree` spells."""
    return _FormulaReader(place, dialect).formula(tree)


class _FormulaReader:
    """Reads one statement."""

    def __init__(self, place: Place, dialect: Dialect) -> None:
        self.place, self.dialect = place, dialect
        self.is_prac = dialect.marked_variables or marks_variables(place.text)
        or_first = dialect.pracmln_rules and not self.is_prac
        self.loosest_first = (IFF, IMPLIES, AND, OR) if or_first else (IFF, IMPLIES, OR, AND)

    def formula(self, tree: Parsed) -> Node:
        match tree:
            case Tree("bracket", [inner]):
                return self.formula(inner)
            case Tree("chain", items):
                return self._chain(items)
            case Tree("operand"):
                return self._chain([tree])
            case Tree("comparison", [left, sign, right]):
                parts = (self.term(left), self.term(right))
                return Compared(_SPELLINGS.get(str(sign), str(sign)), parts=parts)
            case Tree("call", [None, name, left, right]) if name in _ALCHEMY_COMPARISONS:
                parts = (self.term(left), self.term(right))
                return Compared(_ALCHEMY_COMPARISONS[str(name)], parts=parts)
            case Tree("call", [star, name, *arguments]) if str(name)[0] != "?":
                return self._atom(str(name), arguments, starred=star is not None)
            case Token(type="NAME") if tree[0] != "?":
                return Atom(str(tree))
            case Tree("sum" | "product") if any(tree.find_data("call")):
                raise self.place.unsupported(_HYBRID)
        raise self.place.error("Syntax error: a number or a term stands where a formula should.")

    def term(self, tree: Parsed) -> Node:
        match tree:
            case Token(type="NAME") if self.dialect.reads_as_variable(tree):
                return Variable(str(tree))
            case Token():
                return Constant(read_constant(str(tree)))
            case Tree("bracket", [inner]):
                return self.term(inner)
            case Tree("signed", [sign, inner]):
                return self._signed(str(sign), self.term(inner))
            case Tree("step", [name, step]):
                return Arithmetic(str(step)[0], parts=(self.term(name), Constant(1)))
            case Tree("sum" | "product", [first, *rest]):
                term = self.term(first)
                for sign, other in zip(rest[::2], rest[1::2], strict=True):
                    term = Arithmetic(str(sign), parts=(term, self.term(other)))
                return self._shallow(term)
            case Tree("call", [None, "succ", inner]):
                return Arithmetic("+", parts=(self.term(inner), Constant(1)))
            case Tree("call", [None, name, left, right]) if name in _ALCHEMY_FUNCTIONS:
                parts = (self.term(left), self.term(right))
                return Arithmetic(_ALCHEMY_FUNCTIONS[str(name)], parts=parts)
            case Tree("call", [None, name, *arguments]) if "|" not in str(name):
                return Measurement(str(name), parts=tuple(map(self.term, arguments)))
        raise self.place.error("Syntax error: a formula stands where a term should.")

    def _signed(self, sign: str, term: Node) -> Node:
        match term:
            case Constant(int(number) | float(number)):
                return Constant(canonical(-number if sign == "-" else number))
            case Variable(name) if sign == "+":
                return Variable(name, template=True)
        return Arithmetic(sign, parts=(Constant(0), term))

    def _atom(self, predicate: str, arguments: Sequence[Any], *, starred: bool) -> Atom:
        marked = [
            item.children if isinstance(item, Tree) and item.data == "argument" else (item, " ")
            for item in arguments
        ]
        terms = tuple(self.term(term) for term, _ in marked)
        if "|" in predicate and not (self.is_prac or self.dialect.pracmln_rules):
            raise self.place.error(f"Syntax error at {predicate!r}.{CONNECTIVES}")
        marks = "".join(str(mark) for _, mark in marked).replace("¬", NOT)
        return Atom(predicate, marks if marks.strip() else "", starred, parts=terms)

    def _chain(self, items: Sequence[Parsed]) -> Node:
        """Read operands from the right, so that a quantifier can take all that follows it."""
        operands: list[Node] = []
        signs = [_SPELLINGS.get(str(sign), str(sign)) for sign in items[1::2]]
        for prefixes, core in reversed([self._operand(item) for item in items[::2]]):
            operands.insert(0, core)
            for prefix in reversed(prefixes):
                if isinstance(prefix, Tree) and not self.dialect.pracmln_rules:
                    before = len(signs) + 1 - len(operands)
                    operands, signs = [self._join(operands, signs[before:])], signs[:before]
                operands[0] = self._shallow(self._prefixed(prefix, operands[0]))
        return self._shallow(self._join(operands, signs))

    def _operand(self, item: Parsed) -> tuple[Sequence[Parsed], Node]:
        """The negations and quantifiers in front of an operand, and what follows them."""
        if isinstance(item, Tree) and item.data == "operand":
            return item.children[:-1], self.formula(item.children[-1])
        return [], self.formula(item)

    def _prefixed(self, prefix: Parsed, body: Node) -> Node:
        if isinstance(prefix, Token):
            return compound(NOT, body)
        word, *names = map(str, prefix.children)
        for name in names:
            if not self.dialect.reads_as_variable(name):
                raise self.place.error(
                    f"{word} needs a variable, and {name} is a constant. {self.dialect.convention}"
                )
        quantifier = FORALL if word.upper() in {FORALL, "∀"} else EXIST
        return Quantified(quantifier, tuple(dict.fromkeys(names)), parts=(body,))

    def _join(self, operands: list[Node], signs: list[str]) -> Node:
        """Split at the loosest connective; `=>` and `<=>` group from the left."""
        if not signs:
            return operands[0]
        loosest = next(sign for sign in self.loosest_first if sign in signs)
        cuts = [0, *(at + 1 for at, sign in enumerate(signs) if sign == loosest), len(operands)]
        parts = [self._join(operands[a:b], signs[a : b - 1]) for a, b in pairwise(cuts)]
        if loosest in {AND, OR}:
            return compound(loosest, *parts)
        return reduce(lambda left, right: compound(loosest, left, right), parts)

    def _shallow(self, node: Node) -> Node:
        if depth(node) > MAX_NESTING:
            raise self.place.error(
                f"The rule is nested deeper than the limit of {MAX_NESTING} levels."
            )
        return node
