"""Build a formula's circuit, with auxiliary variables wherever one table would be too wide.

A wide subformula is named by a variable (Tseitin 1968). A wide quantifier becomes a chain of
running flags, as in the sequential counter of Sinz (2005), which keeps the treewidth small.
"""

import math
from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.logic.errors import Place
from mlxgp_pymc.logic.grounding.algebra import CASE, Bindings, distinct_rows, row_keys
from mlxgp_pymc.logic.grounding.circuits import (
    KNOWN,
    Circuit,
    Connective,
    GroundLiteral,
    bounds,
    first_uses,
    literals,
    spread,
    take,
)
from mlxgp_pymc.logic.grounding.joins import JoinPlanner
from mlxgp_pymc.logic.grounding.plans import Plan, VariableTerm
from mlxgp_pymc.logic.grounding.truth_tables import GroundBlock, tabulate
from mlxgp_pymc.logic.language.syntax import (
    AND,
    EXACTLY_ONE,
    EXIST,
    IFF,
    NOT,
    OR,
    Atom,
    Compound,
    Node,
    Quantified,
)

MAX_VARIABLES = 8
MAX_CELLS = 2**14
MAX_LITERALS = 48
MAX_SIDE_BY_SIDE = 8
OWNER = "#owner"


class OrChain(NamedTuple):
    """A wide EXIST, as a running flag over the instances of each of its `rows`.

    Attributes
    ----------
    last
        The quantifier's truth in each row.
    instances, flags
        The bindings of each instance, sorted by `OWNER`, its row; and its flag.
    """

    rows: Bindings
    last: GroundLiteral
    instances: Bindings
    flags: Ints


type OrChains = dict[tuple[Plan, tuple[str, ...]], OrChain]


class TseitinEncoder:
    """Builds circuits, numbering auxiliary variables from `next_id`.

    Each auxiliary variable is a function of the others, so neither Z nor any marginal changes.

    Attributes
    ----------
    definitions
        Circuits that must hold, each with the case of its groundings if there are cases.
    """

    def __init__(self, next_id: int) -> None:
        self.next_id = next_id
        self.definitions: list[tuple[Circuit, Bindings]] = []
        self.chains: OrChains = {}

    def circuit(self, planner: JoinPlanner, node: Node, rows: Bindings) -> Circuit:
        """The circuit of `node` in `rows`, which bind all its free variables."""
        if isinstance(node, Compound):
            parts = [self.circuit(planner, part, rows) for part in node.parts]
            return self._connect(node.operator, parts, rows)
        if isinstance(node, Quantified):
            return self._shared(planner, node, rows)
        return planner.leaves.literal(node, rows)

    def name(self, circuit: Circuit, rows: Bindings) -> GroundLiteral:
        """A Boolean variable that equals `circuit`, wherever the evidence leaves that open."""
        surely, possibly = bounds(circuit)
        undecided = np.flatnonzero(surely != possibly)
        columns = [c for leaf in literals(circuit) for c in (leaf.variables - KNOWN, leaf.states)]
        columns += rows.only([CASE]).columns.values()
        first, alike = distinct_rows([column[undecided] for column in columns], len(undecided))
        names, variables = self.fresh(len(first)), np.full(rows.size, KNOWN)
        self.define(names, take(circuit, undecided[first]), rows.take(undecided[first]))
        variables[undecided] = names[alike]
        return GroundLiteral(variables, possibly.astype(np.int32))

    def fresh(self, count: int) -> Ints:
        """New Boolean variables."""
        self.next_id += count
        return np.arange(self.next_id - count, self.next_id)

    def define(self, variables: Ints, circuit: Circuit, rows: Bindings) -> None:
        """Make each of these Boolean variables equal to `circuit`."""
        equal = Connective(IFF, (GroundLiteral.of_booleans(variables), circuit))
        self.definitions.append((equal, rows.only([CASE])))

    def tabulate_definitions(self, rule: int, place: Place) -> list[GroundBlock]:
        """The blocks of the definitions made since the last call, as groundings of `rule`."""
        made, self.definitions = self.definitions, []
        return [block for each in made for block in tabulate(*each, rule, place)[0]]

    def _connect(self, operator: str, parts: list[Circuit], rows: Bindings) -> Circuit:
        whole = Connective(operator, tuple(parts))
        if all((leaf.variables == KNOWN).all() for leaf in literals(whole)):
            return GroundLiteral.known(bounds(whole)[0])
        if operator == NOT or _fits(whole):
            return whole
        if operator not in {AND, OR}:
            return Connective(operator, tuple(self._small(part, rows) for part in parts))
        run = parts[:1]
        for part in parts[1:]:
            if not _fits(Connective(operator, (*run, part))):
                run = [self._small(Connective(operator, tuple(run)), rows)]
            fits = _fits(Connective(operator, (*run, part)))
            run.append(part if fits else self._small(part, rows))
        return Connective(operator, tuple(run))

    def _small(self, circuit: Circuit, rows: Bindings) -> Circuit:
        """The circuit over at most one Boolean variable."""
        is_small = [leaf.cardinality for leaf in literals(circuit)] == [2]
        return circuit if is_small else self.name(circuit, rows)

    def _shared(self, planner: JoinPlanner, node: Quantified, rows: Bindings) -> Circuit:
        """A quantifier is built once for each binding of the variables that it really uses."""
        if _holds_by_declaration(planner, node):
            return GroundLiteral.known(np.ones(rows.size, bool))
        used = rows.only([CASE, *planner.plan.free(node)])
        first, shared = distinct_rows(list(used.columns.values()), rows.size)
        return take(self._quantify(planner, node, used.take(first)), shared)

    def _quantify(self, planner: JoinPlanner, node: Quantified, rows: Bindings) -> Circuit:
        body, names = node.parts[0], sorted(node.variables, key=planner.plan.is_site, reverse=True)
        inner = planner.candidates(rows.with_column(OWNER, np.arange(rows.size)), body, True)
        inner = planner.extend(inner, names)
        order = row_keys([inner[name] for name in (OWNER, *names)], inner.size)
        inner = inner.take(np.argsort(order, kind="stable"))
        instances = self.circuit(planner, body, inner)

        surely, possibly = bounds(instances)
        # One sure instance makes EXIST true, and two make "exactly one" false.
        witnesses = np.bincount(inner[OWNER][surely], minlength=rows.size)
        settled = witnesses > (node.operator != EXIST)
        kept = np.flatnonzero(possibly & ~settled[inner[OWNER]])
        instances, inner = take(instances, kept), inner.take(kept)
        counts = np.bincount(inner[OWNER], minlength=rows.size)
        starts = np.cumsum(counts) - counts
        surely_true = GroundLiteral.known(settled & (node.operator == EXIST))
        if counts.max(initial=0) <= MAX_SIDE_BY_SIDE:
            ranks = range(counts.max(initial=0))
            parts = [spread(instances, np.where(counts > r, starts + r, -1)) for r in ranks]
            if node.operator == EXACTLY_ONE and parts:
                parts = [self._connect(EXACTLY_ONE, parts, rows)]
            return self._connect(OR, [surely_true, *parts], rows)

        flags, one_before, some = self._running_or([instances], inner, counts)
        if node.operator == EXACTLY_ONE:
            _, _, several = self._running_or([one_before, instances], inner, counts)
            return Connective(AND, (some, Connective(NOT, (several,))))
        last = GroundLiteral(some.variables, some.states | surely_true.states)
        self.chains[planner.plan, node.variables] = OrChain(rows, last, inner, flags)
        return last

    def _running_or(
        self, step: list[Circuit], inner: Bindings, counts: Ints
    ) -> tuple[Ints, GroundLiteral, GroundLiteral]:
        """Define `flag = previous flag v (all of step)` along the instances of each owner.

        Returns the flags, the one before each, and each owner's last.
        """
        flags, ends = self.fresh(inner.size), np.cumsum(counts)
        previous = flags - 1
        previous[(ends - counts)[counts > 0]] = KNOWN
        before = GroundLiteral.of_booleans(previous)
        holds = self._connect(AND, step, inner)
        self.define(flags, self._connect(OR, [before, holds], inner), inner)
        last = GroundLiteral.of_booleans(np.where(counts > 0, flags[ends - 1], KNOWN))
        return flags, before, last


def _fits(circuit: Circuit) -> bool:
    """Whether every grounding's truth table is small."""
    leaves = literals(circuit)
    if len(leaves) > MAX_LITERALS:
        return False
    if len(leaves) <= MAX_VARIABLES and math.prod(x.cardinality for x in leaves) <= MAX_CELLS:
        return True
    is_new = [first == at for at, first in enumerate(first_uses(leaves))]
    bits = sum(new * math.log2(leaf.cardinality) for new, leaf in zip(is_new, leaves, strict=True))
    variables = np.sum(is_new, axis=0)
    small = (variables <= MAX_VARIABLES) & (bits <= math.log2(MAX_CELLS))
    return bool(np.all(small | (variables <= 1)))


def _holds_by_declaration(planner: JoinPlanner, node: Quantified) -> bool:
    """Whether `node` says "exactly one" of just the arguments that are the predicate's states."""
    atom = node.parts[0]
    if node.operator != EXACTLY_ONE or not isinstance(atom, Atom):
        return False
    counted = [
        isinstance(term, VariableTerm) and term.name in node.variables for term in atom.parts
    ]
    marks = "".join("!" if is_counted else " " for is_counted in counted)
    declared = planner.universe.evidence[atom.predicate].predicate.marks
    return marks == declared and sum(counted) == len(node.variables)
