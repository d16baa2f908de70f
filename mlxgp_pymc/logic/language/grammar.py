"""The grammar of one statement."""

import re
import threading
from functools import cache

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from mlxgp_pymc.logic.constants import DATE, NAME, STRING
from mlxgp_pymc.logic.errors import Place
from mlxgp_pymc.logic.language.source import CONNECTIVE, without_strings
from mlxgp_pymc.logic.limits import MAX_NESTING, MAX_STATEMENT_CHARACTERS

# Terms and formulas share the rules below, because a bracket may open either. Operators are read
# as flat chains: precedence depends on the dialect, and long chains then need no recursion.
GRAMMAR = rf"""
statement: [FIXED] [sum] [LEARN] chain [STOP]
?chain: operand (CONNECTIVE operand)*
?operand: (NOT | quantifier)* comparison
quantifier: QUANTIFIER NAME ("," NAME)*
?comparison: sum (COMPARE sum)?
?sum: product (ADD product)*
?product: signed (MULTIPLY signed)*
?signed: ADD? primary
?primary: NUMBER | STRING | DATE | NAME
        | NAME STEP                                         -> step
        | [STAR] NAME "(" (argument ("," argument)*)? ")"   -> call
        | "(" chain ")"                                     -> bracket
?argument: sum (NOT | LEARN)?

CONNECTIVE.3: /{CONNECTIVE}/
QUANTIFIER.3: /(?i:exists?|forall)\b(?!\()|[∃∀]/
COMPARE.2: /=\/=|==|!=|<=|>=|[=<>≠≤≥]/
STEP.2: "++" | "--"
STAR.2: /(?<![\w)])\*(?=[^\W\d])/
DATE.3: /{DATE}/
NUMBER.2: /([0-9]+(\.[0-9]+|\.(?=\s))?|\.[0-9]+)([eE][-+]?[0-9]+)?|inf(inity)?\b|∞/
NAME.1: /\??{NAME}/
STRING: /{STRING.replace(r"\n", "")}/
ADD: "+" | "-"
MULTIPLY: "*" | "/" | "%"
NOT: "!" | "¬"
LEARN: "?"
FIXED: "@"
STOP: "."
%ignore /\s+/
"""

_FOREIGN_CONSTRUCTS = {
    "Utilities (weight:utility)": re.compile(r"^[-+\d.eE]*\s*:\s*[-+]?\.?\d"),
    "Definite clauses (Head :- Body)": re.compile(r":-"),
    "Function declarations": re.compile(
        r"^(?!(?i:exists?|forall|inf|infinity)\s)[^\W\d]\w*\s+[^\W\d]\w*\([\w\s,]*\)$"
    ),
    "Formulas in square brackets": re.compile(r"\[.*\]"),
}
_HINTS = {
    r",\d": " Write a number with a decimal point, as in 1.5.",
    r"[\u2018\u2019\u201c\u201d\u201e]": ' Use straight quotes, as in "wet grass".',
    r"[&|~,>]|(?i:and|or|not|v)\b": " The connectives are ! (not), ^ (and), v (or), => and <=>.",
}

# Lark finishes building its lexers as it parses, so threads take turns.
_PARSING = threading.Lock()


@cache
def _parser() -> Lark:
    return Lark(GRAMMAR, start="statement", parser="lalr")


def parse_tree(place: Place) -> Tree[Token]:
    """The parse tree of a statement, whose children are those of `statement` in the grammar."""
    _check_size(place)
    bare = without_strings(place.text)
    for construct, pattern in _FOREIGN_CONSTRUCTS.items():
        if pattern.search(bare):
            raise place.unsupported(construct)
    try:
        with _PARSING:
            return _parser().parse(place.text)
    except (UnexpectedCharacters, UnexpectedToken) as error:
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            raise place.error("Syntax error: the statement ends too soon.") from None
        rest = place.text[error.pos_in_stream :][:20]
        hint = next((hint for start, hint in _HINTS.items() if re.match(start, rest)), "")
        raise place.error(f"Syntax error at {rest!r}.{hint}") from None


def _check_size(place: Place) -> None:
    level = 0
    for bracket in re.findall(r"[()]", without_strings(place.text)):
        level += 1 if bracket == "(" else -1
        if level > MAX_NESTING:
            raise place.error(f"The rule is nested deeper than the limit of {MAX_NESTING} levels.")
    if len(place.text) > MAX_STATEMENT_CHARACTERS:
        raise place.error(
            f"The rule is longer than the limit of {MAX_STATEMENT_CHARACTERS:,} characters."
        )
