"""Work out a weight such as `log(0.9/0.1)` from its parse tree. Nothing is ever executed."""

import math
import operator
from collections.abc import Callable

from lark import Token, Tree

from mlxgp_pymc.logic.errors import Place

_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": operator.mod,
}
_FUNCTIONS: dict[str, Callable[[float], float]] = {
    "log": math.log,
    "logx": lambda value: math.log(value) if value else -100.0,  # as pracmln defines it
    "exp": math.exp,
    "sqrt": math.sqrt,
}
MAX_WEIGHT = 1e100


def read_weight(tree: Tree[Token] | Token, place: Place) -> float:
    """The value of a weight; `inf` makes its rule hard."""
    if isinstance(tree, Token) and tree in {"inf", "infinity", "∞"}:
        return math.inf
    try:
        weight = _evaluate(tree)
    except TypeError:
        raise place.error(
            "Syntax error: what stands before the formula is not a weight, or a connective is "
            "missing. A weight is a number, or arithmetic with log, exp and sqrt."
        ) from None
    except (ValueError, ArithmeticError):
        weight = math.nan
    if not abs(weight) < MAX_WEIGHT:
        raise place.error(
            "The weight is not a finite number. For a hard rule, give no weight and end the "
            "formula with a full stop."
        )
    return weight


def _evaluate(tree: Tree[Token] | Token) -> float:
    match tree:
        case Token(type="NUMBER"):
            return float(tree)
        case Tree("bracket", [inner]):
            return _evaluate(inner)
        case Tree("signed", [sign, inner]):
            return -_evaluate(inner) if sign == "-" else _evaluate(inner)
        case Tree("call", [None, name, inner]) if name in _FUNCTIONS:
            return _FUNCTIONS[str(name)](_evaluate(inner))
        case Tree("sum" | "product", [first, *rest]):
            value = _evaluate(first)
            for sign, inner in zip(rest[::2], rest[1::2], strict=True):
                value = _OPERATORS[str(sign)](value, _evaluate(inner))
            return value
    raise TypeError(tree)
