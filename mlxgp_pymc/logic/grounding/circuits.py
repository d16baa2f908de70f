"""A formula over many groundings at once: connectives above arrays of ground literals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from mlxgp_pymc.arrays import Bools, Ints
from mlxgp_pymc.logic.language.syntax import AND, IFF, NOT, OR

KNOWN = -1


@dataclass(frozen=True, eq=False)
class GroundLiteral:
    """In each grounding, "`variables` is in `states`", or a known truth.

    Attributes
    ----------
    variables, states : (groundings,)
        Where the variable is `KNOWN`, the state is the truth itself.
    """

    variables: Ints
    states: Ints
    cardinality: int = 2

    @classmethod
    def known(cls, truth: Bools) -> "GroundLiteral":
        """A literal that needs no variable."""
        return cls(np.full(truth.shape, KNOWN), truth.astype(np.int32))

    @classmethod
    def of_booleans(cls, variables: Ints) -> "GroundLiteral":
        """That each variable is true; false where it is `KNOWN`."""
        return cls(variables, (variables != KNOWN).astype(np.int32))


@dataclass(frozen=True, eq=False)
class Connective:
    """`NOT`, `AND`, `OR`, `IFF` or `EXACTLY_ONE` of some circuits."""

    operator: str
    parts: tuple["Circuit", ...]


type Circuit = GroundLiteral | Connective


def literals(circuit: Circuit) -> list[GroundLiteral]:
    """The leaves, from left to right."""
    if isinstance(circuit, GroundLiteral):
        return [circuit]
    return [leaf for part in circuit.parts for leaf in literals(part)]


def map_literals(circuit: Circuit, change: Callable[[GroundLiteral], GroundLiteral]) -> Circuit:
    """The circuit with each leaf changed."""
    if isinstance(circuit, GroundLiteral):
        return change(circuit)
    return Connective(circuit.operator, tuple(map_literals(p, change) for p in circuit.parts))


def take(circuit: Circuit, rows: Ints) -> Circuit:
    """The circuit for some of its groundings."""
    return map_literals(
        circuit,
        lambda leaf: GroundLiteral(leaf.variables[rows], leaf.states[rows], leaf.cardinality),
    )


def spread(circuit: Circuit, rows: Ints) -> Circuit:
    """As `take`, but false where the row is -1."""
    present = rows >= 0
    if not present.any():
        return GroundLiteral.known(present)
    taken = take(circuit, rows)
    for leaf in literals(taken):
        leaf.variables[~present], leaf.states[~present] = KNOWN, 0
    return taken if present.all() else Connective(AND, (GroundLiteral.known(present), taken))


def bounds(circuit: Circuit) -> tuple[Bools, Bools]:
    """(groundings,) where the evidence makes the circuit surely true, and where it may be true.

    This is Kleene's three-valued logic, so it misses a tautology such as `a v !a`. Leaves of
    other shapes broadcast together.
    """
    if isinstance(circuit, GroundLiteral):
        known = circuit.variables == KNOWN
        surely = known & (circuit.states == 1)
        return surely, surely | ~known
    sure, possible = zip(*map(bounds, circuit.parts), strict=True)
    if circuit.operator == NOT:
        return ~possible[0], ~sure[0]
    if circuit.operator == IFF:
        decided, agree = (sure[0] == possible[0]) & (sure[1] == possible[1]), sure[0] == sure[1]
        return decided & agree, ~decided | agree
    if circuit.operator in {AND, OR}:
        join = np.logical_and if circuit.operator == AND else np.logical_or
        return reduce(join, sure), reduce(join, possible)
    fewest, most = sum(sure, np.array(0)), sum(possible, np.array(0))
    return (fewest == 1) & (most == 1), (fewest <= 1) & (most >= 1)


def first_uses(leaves: list[GroundLiteral]) -> list[Ints]:
    """For each leaf, in each grounding: the first leaf with the same variable; -1 if known."""
    uses: list[Ints] = []
    for at, leaf in enumerate(leaves):
        first = np.full(len(leaf.variables), at, np.int16)
        for earlier in reversed(range(at)):
            if leaves[earlier].cardinality == leaf.cardinality:
                first[leaves[earlier].variables == leaf.variables] = earlier
        first[leaf.variables == KNOWN] = -1
        uses.append(first)
    return uses
