"""The values of a rule's terms, comparisons and atoms, in every row of some bindings."""

from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.grounding.algebra import Bindings
from mlxgp_pymc.logic.grounding.circuits import KNOWN, GroundLiteral
from mlxgp_pymc.logic.grounding.evidence import UNKNOWN
from mlxgp_pymc.logic.grounding.plans import Code, Number, Plan, Same, VariableTerm
from mlxgp_pymc.logic.grounding.types.domains import Constants
from mlxgp_pymc.logic.grounding.universe import NUMBER, VALUE, Universe
from mlxgp_pymc.logic.language.syntax import Arithmetic, Atom, Compared, Measurement, Node

_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "%": np.mod}
_AS_IN_C = {"quotient": lambda a, b: np.trunc(a / b), "remainder": np.fmod}
_EQUALITIES = {"=": np.equal, "!=": np.not_equal}
_ORDERS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_OPERATORS: dict[str, Any] = {**_ARITHMETIC, **_AS_IN_C, **_EQUALITIES, **_ORDERS}


class LeafEvaluator:
    """Evaluates the leaves of one plan."""

    def __init__(self, universe: Universe, plan: Plan) -> None:
        self.universe, self.plan = universe, plan

    def literal(self, leaf: Node, rows: Bindings) -> GroundLiteral:
        """An atom or a comparison, with the evidence applied."""
        if isinstance(leaf, Same):
            left, right = (self.codes(term, rows) for term in leaf.parts)
            return GroundLiteral.known(left == right)
        if not isinstance(leaf, Atom):
            return GroundLiteral.known(self._numbers(leaf, rows).astype(bool))
        predicate = self.universe.evidence[leaf.predicate].predicate
        arguments = [self.codes(term, rows) for term in leaf.parts]
        keys, states = predicate.keys(arguments, rows.size), predicate.states(arguments, rows.size)
        variables = keys + predicate.first_id
        if self.universe.informative(leaf.predicate):
            known = self.universe.known_states(leaf.predicate, keys, rows)
            variables = np.where(known == UNKNOWN, variables, KNOWN)
            states = np.where(known == UNKNOWN, states, known == states)
        return GroundLiteral(variables, states.astype(np.int32), predicate.cardinality)

    def codes(self, term: Node, rows: Bindings) -> Ints:
        """The constant that an argument stands for; -1 if it runs off the end."""
        if isinstance(term, Code):
            return np.full(rows.size, term.code)
        assert isinstance(term, VariableTerm)
        if not term.steps:
            return rows[term.name]
        domain = self.plan.ranges[term.name].domain
        if isinstance(domain, Constants):
            return domain.shift(rows[term.name], term.steps)
        return self.universe.shift(rows[term.name], term.steps, rows)

    def in_range(self, name: str, rows: Bindings) -> Bindings:
        """The rows in which all the terms of the variable `name` have a value."""
        needs = self.plan.ranges[name]
        if needs.pin is not None:
            rows = rows.where(self.universe.attribute(VALUE, rows[name], rows) == needs.pin)
        for steps in needs.steps:
            rows = rows.where(self.codes(VariableTerm(name, steps), rows) >= 0)
        for column, steps in needs.measurements:
            sites = self.codes(VariableTerm(name, steps), rows)
            rows = rows.where(~np.isnan(self.universe.attribute(column, sites, rows)))
        return rows

    def _numbers(self, term: Node, rows: Bindings) -> Floats | Bools:
        match term:
            case Number(value):
                return np.full(rows.size, value)
            case VariableTerm(name):
                domain = self.plan.ranges[name].domain
                if isinstance(domain, Constants):
                    return domain.numbers[self.codes(term, rows)]
                return self.universe.attribute(NUMBER, self.codes(term, rows), rows)
            case Measurement(column, parts=[site]):
                return self.universe.attribute(column, self.codes(site, rows), rows)
        assert isinstance(term, Arithmetic | Compared)
        with np.errstate(all="ignore"):
            return _OPERATORS[term.operator](*(self._numbers(part, rows) for part in term.parts))
