"""Compile a rule against the typed predicates: constants become codes, variables get ranges."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mlxgp_pymc.logic.constants import Value, write_constant
from mlxgp_pymc.logic.errors import RuleError
from mlxgp_pymc.logic.grounding.algebra import SERIES
from mlxgp_pymc.logic.grounding.types.context import Context
from mlxgp_pymc.logic.grounding.types.domains import Constants, SiteDomain, TypeDomain
from mlxgp_pymc.logic.grounding.types.predicates import Predicate
from mlxgp_pymc.logic.grounding.types.scales import Scale, single
from mlxgp_pymc.logic.grounding.types.variables import type_variables, unknown_function
from mlxgp_pymc.logic.language.dialects import Dialect
from mlxgp_pymc.logic.language.normal_form import normal_form, plain_name, shifted_variable
from mlxgp_pymc.logic.language.syntax import (
    NOT,
    Arithmetic,
    Atom,
    Compared,
    Constant,
    Measurement,
    Node,
    Quantified,
    Rule,
    compound,
    find,
    map_parts,
    walk,
)
from mlxgp_pymc.wording import suggestion

UNORDERED = (
    "With several inputs the sites are rows, which have no order. Link them with near(s, t), or "
    "name a column that orders them with site=."
)
_IN_C = {"/": "quotient", "%": "remainder"}


@dataclass(frozen=True)
class VariableTerm(Node):
    """A variable, moved `steps` places along its domain."""

    name: str
    steps: int = 0


@dataclass(frozen=True)
class Code(Node):
    """A constant, as its index in its domain."""

    code: int


@dataclass(frozen=True)
class Number(Node):
    """A constant in a comparison."""

    value: float


@dataclass(frozen=True)
class Same(Node):
    """Whether two terms are the same constant."""


@dataclass
class Range:
    """The constants that a variable takes: those for which all its terms have a value.

    Attributes
    ----------
    steps
        The shifts that the rule applies to it.
    measurements
        The numeric columns that the rule reads, each with its shift.
    pin
        A site that is written as a constant is a variable held to one value, in every series.
    """

    domain: TypeDomain
    steps: set[int] = field(default_factory=set)
    measurements: set[tuple[str, int]] = field(default_factory=set)
    pin: int | None = None


@dataclass(frozen=True, eq=False)
class Plan:
    """A rule, ready to be grounded. It has no grounding where one of its `conditions` fails."""

    rule: Rule
    formula: Node
    ranges: dict[str, Range]
    conditions: tuple[Node, ...]

    def free(self, node: Node) -> list[str]:
        """The variables to bind before `node` has a truth value; the series, if it has sites."""
        inner = [name for found in find(node, Quantified) for name in found.variables]
        names = dict.fromkeys(term.name for term in find(node, VariableTerm))
        has_sites = any(self.is_site(name) for name in [*names, *inner])
        return [name for name in names if name not in inner] + [SERIES] * has_sites

    def quantifies_sites(self, node: Node) -> bool:
        """Whether a quantifier in `node` ranges over sites."""
        return any(
            self.is_site(name) for found in find(node, Quantified) for name in found.variables
        )

    @property
    def site_ranges(self) -> list[Range]:
        """Those of the variables that range over sites."""
        return [each for each in self.ranges.values() if isinstance(each.domain, SiteDomain)]

    def is_site(self, name: str) -> bool:
        """Whether the variable ranges over sites."""
        return name in self.ranges and isinstance(self.ranges[name].domain, SiteDomain)


@dataclass(frozen=True)
class Compiler:
    """Compiles rules and queries, and refuses those that do not fit the predicates."""

    predicates: dict[str, Predicate]
    context: Context
    dialect: Dialect

    @cached_property
    def _functions(self) -> set[str]:
        return {name for name, predicate in self.predicates.items() if predicate.function}

    def compile(self, rule: Rule, *, query: bool = False) -> Plan:
        """The plan for a rule, in which a template's variables are ordinary ones."""
        formula, conditions = normal_form(rule.formula, rule.place, self._functions, query=query)
        domains = type_variables(formula, rule.place, self.predicates, self.context, self.dialect)
        ranges = {name: Range(domain) for name, domain in domains.items()}
        formula = _Translation(self, rule, ranges).formula(formula)
        return Plan(rule, formula, ranges, tuple(p.parts[0] for p in formula.parts[:conditions]))


class _Translation:
    """Translates one formula, and notes in `ranges` what it needs of each variable."""

    def __init__(self, compiler: Compiler, rule: Rule, ranges: dict[str, Range]) -> None:
        self.compiler, self.place, self.ranges = compiler, rule.place, ranges

    def formula(self, node: Node) -> Node:
        if isinstance(node, Atom):
            domains = self.compiler.predicates[node.predicate].domains
            return replace(node, parts=tuple(map(self._argument, node.parts, domains)))
        if isinstance(node, Compared):
            return self._comparison(node)
        return map_parts(node, self.formula)

    def _argument(self, term: Node, domain: TypeDomain) -> Node:
        if variable := shifted_variable(term):
            return self._shifted(*variable)
        if not isinstance(term, Constant):
            raise self.place.error(f"A number stands where a {domain.name} should.")
        if isinstance(domain, Constants):
            if term.value not in domain.scale.index:
                raise self._unknown(term.value, domain)
            return Code(domain.scale.index[term.value])
        code = domain.scale.code(term.value)
        if code not in domain.value_codes:
            if not self.compiler.context.lenient:
                raise self._unknown(term.value, domain)
            code = len(domain.scale)
        self.ranges.setdefault(f"#{code}", Range(domain, pin=code))
        return VariableTerm(f"#{code}")

    def _unknown(self, value: Value, domain: TypeDomain) -> RuleError:
        hint = ""
        if isinstance(value, str) and value[:1].isalpha():
            if self.compiler.dialect.reads_as_variable(value) and "?" in self.place.text:
                hint = " This rule writes variables as ?x, so a name without ? is a constant."
            elif len(value) <= 2 or isinstance(domain, SiteDomain):
                hint = f" {self.compiler.dialect.convention}"
        return self.place.error(domain.unknown(value) + hint)

    def _shifted(self, name: str, steps: int) -> VariableTerm:
        if steps:
            self._require_order(name)
            self.ranges[name].steps.add(steps)
        return VariableTerm(name, steps)

    def _require_order(self, name: str) -> None:
        domain = self.ranges[name].domain
        if isinstance(domain, SiteDomain) and not domain.ordered:
            raise self.place.error(UNORDERED)
        if isinstance(domain, Constants) and not (domain.numeric or domain.declared):
            raise self.place.error(
                f"The type of {plain_name(name)} has no order. List its constants in order, as in "
                f"{domain.name} = {{First, Second}}."
            )

    def _comparison(self, node: Compared) -> Node:
        if node.operator in {"=", "!="} and (same := self._identity(*node.parts)):
            return same if node.operator == "=" else compound(NOT, same)
        scales = [scale for term in walk(node) if (scale := self._scale(term)) is not None]
        scale = scales[0] if scales else None
        # In `t - s < 3` the number is a difference, and not a value on the scale of `t`.
        direct = not any(isinstance(t, Arithmetic) and not shifted_variable(t) for t in node.parts)
        return map_parts(node, lambda term: self._number(term, scale, direct=direct))

    def _identity(self, left: Node, right: Node) -> Node | None:
        """An equality between constants of one type; None if it compares numbers."""
        if isinstance(left, Constant) and isinstance(right, Constant):
            return Same(parts=(Code(0), Code(int(left.value != right.value))))
        variables = [found for term in (left, right) if (found := shifted_variable(term))]
        domains = [self.ranges[name].domain for name, _ in variables]
        named = [d for d in domains if isinstance(d, Constants) and not d.numeric]
        if len(domains) == 2 and domains[0] is not domains[1] and named:
            raise self.place.error(f"A {domains[0].name} is compared with a {domains[1].name}.")
        if named or (len(domains) == 2 and domains[0] is domains[1]):
            return Same(parts=(self._argument(left, domains[0]), self._argument(right, domains[0])))
        return None

    def _scale(self, term: Node) -> Scale | None:
        """The scale on which constants that are compared with `term` are read."""
        if isinstance(term, Measurement):
            return self._measured(term)
        if variable := shifted_variable(term):
            domain = self.ranges[variable[0]].domain
            return None if isinstance(domain, Constants) and domain.numeric else domain.scale
        return None

    def _measured(self, term: Measurement) -> Scale:
        context = self.compiler.context
        if term.column in context.measurements and len(term.parts) == 1:
            return context.measurements[term.column][0]
        if term.column in self.compiler.predicates:
            raise self.place.error(unknown_function(term.column, ()))
        known = [*context.measurements, *context.other_names]
        raise self.place.error(
            f"{term.column}(...) is not a numeric column of the rules, with one site as its "
            f"argument.{suggestion(term.column, set(known) - {term.column})}"
        )

    def _number(self, term: Node, scale: Scale | None, *, direct: bool = False) -> Node:
        variable = shifted_variable(term)
        if variable and (not variable[1] or self._scale(term) is not None):
            self._require_order(variable[0])
            return self._shifted(*variable)
        if isinstance(term, Arithmetic):
            term = replace(term, parts=tuple(self._number(part, scale) for part in term.parts))
            if self.compiler.dialect.whole_numbers and all(map(self._is_whole, walk(term))):
                return replace(term, operator=_IN_C.get(term.operator, term.operator))
            return term
        if isinstance(term, Measurement):
            assert self.compiler.context.sites is not None
            site = self._argument(term.parts[0], self.compiler.context.sites)
            assert isinstance(site, VariableTerm)
            self.ranges[site.name].measurements.add((term.column, site.steps))
            return replace(term, parts=(site,))
        assert isinstance(term, Constant)
        if not isinstance(term.value, str) and (scale is None or not direct):
            return Number(float(term.value))
        number = np.nan if scale is None else scale.numbers_of(single(term.value))[0]
        if np.isnan(number):
            kind = write_constant(scale.constant(0)) if scale else "1.5"
            hint = f" {self.compiler.dialect.convention}" if str(term.value)[:1].isalpha() else ""
            raise self.place.error(
                f"{write_constant(term.value)} cannot be compared with values such as {kind}.{hint}"
            )
        return Number(float(number))

    def _is_whole(self, term: Node) -> bool:
        if isinstance(term, VariableTerm):
            return not (self.ranges[term.name].domain.numbers % 1).any()
        return isinstance(term, Arithmetic) or (isinstance(term, Number) and term.value % 1 == 0)
