"""The syntax tree of rules. Every inner node keeps its children in `parts`."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from operator import is_

from mlxgp_pymc.logic.constants import Value
from mlxgp_pymc.logic.errors import Place

NOT, AND, OR, IMPLIES, IFF = "!", "^", "v", "=>", "<=>"
EXIST, FORALL, EXACTLY_ONE = "EXIST", "FORALL", "EXACTLY ONE"


@dataclass(frozen=True)
class Node:
    """A term or a formula."""

    parts: tuple["Node", ...] = field(default=(), kw_only=True)


@dataclass(frozen=True)
class Variable(Node):
    """A logical variable; `+x` makes its rule a template, with one copy for each constant."""

    name: str
    template: bool = False


@dataclass(frozen=True)
class Constant(Node):
    """A name or a number."""

    value: Value


@dataclass(frozen=True)
class Arithmetic(Node):
    """Two terms joined by `+ - * / %`."""

    operator: str


@dataclass(frozen=True)
class Measurement(Node):
    """A declared function, or the number that a column holds at a site, as in `times(t) < 10`."""

    column: str


@dataclass(frozen=True)
class Atom(Node):
    """A predicate and its arguments.

    `marks` has a character for each argument: "!" for exactly one, "?" for at most one, or a
    space; it is empty if none is marked. A star asks for a copy of the rule with each sign,
    and `a|b` for one with each predicate.
    """

    predicate: str
    marks: str = ""
    starred: bool = False


@dataclass(frozen=True)
class Compared(Node):
    """Two terms joined by `= != < <= > >=`."""

    operator: str


@dataclass(frozen=True)
class Compound(Node):
    """Formulas joined by a connective."""

    operator: str


@dataclass(frozen=True)
class Quantified(Node):
    """One formula under a quantifier."""

    operator: str
    variables: tuple[str, ...]


@dataclass(frozen=True)
class Rule:
    """A formula and its weight.

    Attributes
    ----------
    weight
        `inf` for a hard rule, and None until a weight is given or learned.
    learned
        Whether the weight is marked `?`, to be learned.
    fixed
        Whether the weight is marked to be kept when the others are learned.
    unique
        Template variables whose copies are made in one order only.
    """

    formula: Node
    weight: float | None
    place: Place = field(compare=False)
    learned: bool = False
    fixed: bool = False
    unique: tuple[str, ...] = ()

    @property
    def hard(self) -> bool:
        """Whether a world that breaks this rule is impossible."""
        return self.weight == math.inf


def compound(operator: str, *parts: Node) -> Node:
    """`parts` joined by a connective; a conjunction or disjunction of one formula is itself."""
    if len(parts) == 1 and operator != NOT:
        return parts[0]
    return Compound(operator, parts=parts)


def walk(node: Node) -> Iterator[Node]:
    """`node` and all that is below it, from left to right."""
    pending = [node]
    while pending:
        current = pending.pop()
        yield current
        pending += current.parts[::-1]


def find[Kind](node: Node, kind: type[Kind]) -> list[Kind]:
    """The nodes of one `kind` in a formula, from left to right."""
    return [found for found in walk(node) if isinstance(found, kind)]


def map_parts(node: Node, change: Callable[[Node], Node]) -> Node:
    """`node` with `change` applied to each of its children."""
    parts = tuple(map(change, node.parts))
    return node if all(map(is_, parts, node.parts)) else replace(node, parts=parts)


def substitute(node: Node, terms: Mapping[str, Node]) -> Node:
    """`node` with the free variables named in `terms` replaced."""
    if isinstance(node, Variable):
        return terms.get(node.name, node)
    if isinstance(node, Quantified):
        terms = {name: term for name, term in terms.items() if name not in node.variables}
    return map_parts(node, lambda part: substitute(part, terms))


def depth(node: Node) -> int:
    """How many levels the tree has, found without recursion."""
    levels, level = 0, [node]
    while level:
        levels, level = levels + 1, [part for above in level for part in above.parts]
    return levels
