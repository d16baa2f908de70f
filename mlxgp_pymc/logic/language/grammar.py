"""The grammar of one statement."""

import re
import threading
from functools import cache

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from mlxgp_pymc.logic.constants import DATE, NAME, STRING
from mlxgp_pymc.logic.errors import Place
from mlxgp_pymc.logic.language.dialects import Dialect
from mlxgp_pymc.logic.language.source import CONNECTIVE, without_strings
from mlxgp_pymc.logic.limits import MAX_NESTING, MAX_STATEMENT_CHARACTERS

# Terms and formulas share the rules below, because a bracket may open either. Operators are read
# as flat chains: precedence depends on the dialect, and long chains then need no recursion.
GRAMMAR = rf"""
statement: [FIXED] [sum] [LEARN] chain [STOP]
?chain: operand ((CONNECTIVE | COMMA) operand)*
?operand: (NOT | quantifier)* comparison
quantifier: QUANTIFIER NAME ("," NAME)*
?comparison: sum (COMPARE sum)?
?sum: product (ADD product)*
?product: signed (MULTIPLY signed)*
?signed: ADD? primary
?primary: NUMBER | STRING | DATE | LABEL | NAME
        | NAME STEP                                         -> step
        | [STAR] NAME "(" (argument ("," argument)*)? ")"   -> call
        | "(" chain ")"                                     -> bracket
?argument: sum (NOT | LEARN)?

CONNECTIVE.3: /{CONNECTIVE}/
QUANTIFIER.3: /(?i:exists?|forall)\b(?![-('|])|[∃∀]/
COMPARE.2: /=\/=|==|!=|<>|<=|>=|[=<>≠≤≥]/
STEP.2: "++" | "--"
STAR.2: /(?<![\w)])\*(?=[^\W\d])/
DATE.3: /{DATE}/
LABEL.3: /(?![0-9]+[eE][0-9]+\b)[0-9]+[^\W\d][\w']*(?=\s*[,)])/
NUMBER.2: /([0-9]+(\.[0-9]+|\.(?=\s))?|\.[0-9]+)([eE][-+]?[0-9]+)?|inf(inity)?\b(?!-)|∞/
NAME.1: /\??{NAME}((\|{NAME})+(?=\())?/
STRING: /{STRING.replace(r"\n", "")}/
ADD: "+" | "-"
MULTIPLY: "*" | "/" | "%"
NOT: "!" | "¬"
LEARN: "?"
FIXED: "@"
COMMA: ","
STOP: "."
%ignore /\s+/
"""

_FOREIGN_CONSTRUCTS = {
    "Utilities (weight:utility)": re.compile(r"^[-+\d.eE]*\s*:\s*[-+]?\.?\d"),
    "Definite clauses (Head :- Body)": re.compile(r":-"),
    "Scoping rules (Head := Body)": re.compile(r":="),
    "Formulas in square brackets": re.compile(r"\[.*\]"),
}
CONNECTIVES = " The connectives are ! (not), ^ (and), v (or), => and <=>."
_HINTS = {
    r"[\u2018\u2019\u201c\u201d\u201e]": ' Use straight quotes, as in "wet grass".',
    r"[&|~>]|(?i:and|or|not|v)\b": CONNECTIVES,
}
# Tuffy puts conditions in square brackets, with connectives of their own.
_CONDITION = re.compile(rf"{STRING}|(?<=[,v])\s*\[((?:{STRING}|[^][\"'])*)\]")
_IN_CONDITIONS = {"AND": "^", "&&": "^", "OR": "v", "||": "v", "NOT": "!"}

# Lark finishes building its lexers as it parses, so threads take turns.
_PARSING = threading.Lock()


@cache
def _parser() -> Lark:
    return Lark(GRAMMAR, start="statement", parser="lalr")


def parse_tree(place: Place, dialect: Dialect) -> Tree[Token]:
    """The parse tree of a statement, whose children are those of `statement` in the grammar."""
    _check_size(place)
    text = _CONDITION.sub(_bracketed, place.text) if "[" in place.text else place.text
    bare = without_strings(text)
    for construct, pattern in _FOREIGN_CONSTRUCTS.items():
        if pattern.search(bare):
            raise place.unsupported(construct)
    if re.match(r"[-+]?\d+,\d", text):
        raise place.error("Syntax error. Write a weight with a decimal point, as in 1.5.")
    tree = _parse(text, place)
    differences = _differences(tree, dialect) if re.search(r"[\w']-\w", text) else {}
    for at, name in sorted(differences.items(), reverse=True):
        text = text[:at] + re.sub(r"(?<!\d[eE])-", " - ", name) + text[at + len(name) :]
    return _parse(text, place) if differences else tree


def _parse(text: str, place: Place) -> Tree[Token]:
    try:
        with _PARSING:
            return _parser().parse(text)
    except (UnexpectedCharacters, UnexpectedToken) as error:
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            raise place.error("Syntax error: the statement ends too soon.") from None
        rest = text[error.pos_in_stream :][:20]
        hint = next((hint for start, hint in _HINTS.items() if re.match(start, rest)), "")
        raise place.error(f"Syntax error at {rest!r}.{hint}") from None


def _bracketed(found: re.Match[str]) -> str:
    if found[1] is None:
        return found[0]
    words = rf"{STRING}|\b(?:AND|OR|NOT)\b|&&|\|\|"
    return f" ({re.sub(words, lambda w: f' {_IN_CONDITIONS.get(w[0], w[0])} ', found[1])})"


def _differences(tree: Tree[Token], dialect: Dialect) -> dict[int, str]:
    """The names whose hyphens are minus signs, by where they start.

    They stand in terms, and are steps such as `t-1` or begin with a variable of the statement.
    """
    within = [*tree.find_data("comparison")]
    within += [Tree("arguments", call.children[2:]) for call in tree.find_data("call")]
    tokens = (t for each in within for t in each.scan_values(lambda leaf: leaf is not None))
    names = {t.start_pos or 0: str(t) for t in tokens if t.type == "NAME"}
    stems = (re.fullmatch(r"([^-]+)(-[\d.]+)*", name) for name in names.values())
    variables = {stem[1] for stem in stems if stem and dialect.reads_as_variable(stem[1])}
    return {at: n for at, n in names.items() if "-" in n and n.partition("-")[0] in variables}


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
