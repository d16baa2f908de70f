"""Find the groundings that the evidence leaves open, without forming the cross product.

This is bottom-up grounding by relational joins (Niu, Re, Doan and Shavlik 2011, "Tuffy"), with
the joins ordered greedily by their estimated size.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from mlxgp_pymc.arrays import Bools, Ints
from mlxgp_pymc.logic.grounding.algebra import CASE, SERIES, Bindings, Join, stack
from mlxgp_pymc.logic.grounding.circuits import Circuit, Connective, GroundLiteral, bounds
from mlxgp_pymc.logic.grounding.leaves import LeafEvaluator
from mlxgp_pymc.logic.grounding.plans import Code, Plan, Same, VariableTerm
from mlxgp_pymc.logic.grounding.universe import Universe
from mlxgp_pymc.logic.language.syntax import (
    AND,
    IFF,
    OR,
    Atom,
    Compared,
    Compound,
    Node,
    Quantified,
    walk,
)
from mlxgp_pymc.logic.limits import MAX_GROUNDINGS
from mlxgp_pymc.ragged import runs
from mlxgp_pymc.resources import require_memory

type Goal = tuple[Node, bool]

_REMEDY = (
    "Join its variables through a closed predicate, near(s, t) or a step such as t+1, or use "
    "fewer variables."
)


class JoinPlanner:
    """Binds the variables of one plan, as a database would run a query.

    A goal is a subformula and a truth value. Goals that closed predicates and equalities make
    rare are joined first; the others only filter.
    """

    def __init__(self, universe: Universe, plan: Plan) -> None:
        self.universe, self.plan, self.leaves = universe, plan, LeafEvaluator(universe, plan)

    def rarer_truth(self) -> bool:
        """The truth value to search for. Every other grounding surely has the opposite one."""
        formula = self.plan.formula
        return not self.plan.rule.hard and self._share(formula, True) < self._share(formula, False)

    def candidates(self, rows: Bindings, node: Node, truth: bool) -> Bindings:
        """Extend `rows` to all the variables of `node`, in at least every way to reach `truth`."""
        pending = [goal for goal in _conjuncts(node, truth) if self._informative(goal[0])]
        facts = {id(goal): (self.plan.free(goal[0]), self._share(*goal)) for goal in pending}

        def growth(goal: Goal) -> float:
            names, share = facts[id(goal)]
            unbound = [name for name in names if name not in rows.columns]
            return share * self._combinations(unbound) if unbound else -1

        while pending:
            goal = pending.pop(min(range(len(pending)), key=lambda at: growth(pending[at])))
            rows = self._satisfy(rows, *goal)
        return self.extend(rows, self.plan.free(node))

    def extend(self, rows: Bindings, names: Iterable[str]) -> Bindings:
        """`rows` with every combination of constants for the variables not yet bound."""
        unbound = [name for name in names if name not in rows.columns]
        needs_series = SERIES in unbound or any(map(self.plan.is_site, unbound))
        if needs_series and SERIES not in rows.columns:
            unbound = [SERIES, *(name for name in unbound if name != SERIES)]
        self._check(rows.size * self._combinations(unbound))
        for name in sorted(unbound, key=lambda name: (name != SERIES, self._choices(name))):
            if self.plan.is_site(name):
                pin, lengths = self.plan.ranges[name].pin, np.diff(self.universe.sites.starts)
                self._check(lengths.take(rows[SERIES], mode="clip").sum() * (pin is None))
                at, codes = self.universe.sites_in_series(rows, pin)
            else:
                counts = np.full(rows.size, int(self._choices(name)))
                at, codes = runs(np.zeros_like(counts), counts)
            rows = rows.take(at).with_column(name, codes)
            rows = rows if name == SERIES else self.leaves.in_range(name, rows)
        return rows

    def bind(self, rows: Bindings, term: VariableTerm, codes: Ints) -> Bindings:
        """The rows in which `term` can be `codes`, with its variable bound to make it so."""
        if term.name in rows.columns:
            return rows.where(self.leaves.codes(term, rows) == codes)
        if self.plan.is_site(term.name):
            series = self.universe.attribute(SERIES, codes, rows)
            rows = rows if SERIES in rows.columns else rows.with_column(SERIES, series)
            rows = rows.with_column(term.name, codes).where(rows[SERIES] == series)
        else:
            rows = rows.with_column(term.name, codes)
        if term.steps:
            origin = self.leaves.codes(VariableTerm(term.name, -term.steps), rows)
            rows = rows.with_column(term.name, origin).where(origin >= 0)
        return self.leaves.in_range(term.name, rows)

    def _satisfy(self, rows: Bindings, node: Node, truth: bool) -> Bindings:
        names = self.plan.free(node)
        unbound = [name for name in names if name not in rows.columns]
        if unbound and self._share(node, truth) < 1:
            rows = self._generate(rows, node, truth)
        elif unbound and rows.size > 1 and set(names) - {SERIES} <= set(unbound):
            # Filter the new variables on their own, before they multiply the rows.
            shared = [name for name in (SERIES, CASE) if name in rows.columns]
            alone = self.extend(rows.distinct(shared), names)
            alone = alone.where(self._may_be(node, truth, alone))
            left, right = self._join([(rows[n], alone[n]) for n in shared], rows.size, alone.size)
            return Bindings(len(left), rows.take(left).columns | alone.take(right).columns)
        rows = self.extend(rows, names)
        return rows.where(self._may_be(node, truth, rows))

    def _generate(self, rows: Bindings, node: Node, truth: bool) -> Bindings:
        """Bind the variables of a rare goal from the facts that could satisfy it."""
        names = list(dict.fromkeys([*rows.columns, *self.plan.free(node)]))
        if isinstance(node, Atom):
            tables = self.universe.possible(node.predicate)
            found = [self._match(rows, node, *table) for table in tables]
            return found[0] if len(found) == 1 else stack(found).distinct(names)
        if isinstance(node, Same):
            known, other = sorted(node.parts, key=lambda term: not _is_bound(term, rows))
            assert isinstance(other, VariableTerm)
            rows = self.extend(rows, self.plan.free(known))
            return self.bind(rows, other, self.leaves.codes(known, rows))
        ways = [self.candidates(rows, part, truth) for part in node.parts]
        if isinstance(node, Quantified):
            return self.extend(ways[0], names).distinct(names)
        return stack([self.extend(way, names) for way in ways]).distinct(names)

    def _match(self, rows: Bindings, atom: Atom, facts: list[Ints], cases: Ints | None) -> Bindings:
        terms = list(zip(atom.parts, facts, strict=True))
        pairs = [(self.leaves.codes(t, rows), codes) for t, codes in terms if _is_bound(t, rows)]
        unbound = [
            (t, codes)
            for t, codes in terms
            if isinstance(t, VariableTerm) and not _is_bound(t, rows)
        ]
        sites = [codes for term, codes in unbound if self.plan.is_site(term.name)]
        if cases is not None:
            pairs.append((rows[CASE], cases))
        elif sites and SERIES in rows.columns:
            pairs.append((rows[SERIES], self.universe.sites.series[sites[0]]))
        left, right = self._join(pairs, rows.size, len(facts[0]))
        rows = rows.take(left).with_column("#fact", right)
        for term, codes in unbound:
            rows = self.bind(rows, term, codes[rows["#fact"]])
        return rows.only(name for name in rows.columns if name != "#fact")

    def _join(self, pairs: Sequence[tuple[Ints, Ints]], left: int, right: int) -> tuple[Ints, Ints]:
        join = Join(pairs, left, right)
        self._check(join.size)
        return join.rows()

    def _may_be(self, node: Node, truth: bool, rows: Bindings) -> Bools:
        """False only where the evidence rules `truth` out. Quantifiers are not looked into."""
        surely, possibly = bounds(self._outline(node, rows))
        return possibly if truth else ~surely

    def _outline(self, node: Node, rows: Bindings) -> Circuit:
        if isinstance(node, Quantified):
            return GroundLiteral.of_booleans(np.zeros(rows.size, np.int64))
        if isinstance(node, Compound):
            return Connective(node.operator, tuple(self._outline(p, rows) for p in node.parts))
        return self.leaves.literal(node, rows)

    def _share(self, node: Node, truth: bool) -> float:
        """An estimate of the share of groundings that `_generate` would produce for a goal."""
        match node:
            case Compound("!", parts=[inner]):
                return self._share(inner, not truth)
            case Compound(operator, parts=parts) if operator != IFF:
                shares = [self._share(part, truth) for part in parts]
                return math.prod(shares) if (operator == AND) == truth else min(1, sum(shares))
            case Quantified(variables=variables, parts=[body]) if truth:
                share = self._share(body, True)
                return 1 if share == 1 else min(1, share * self._combinations(variables))
            case Same(parts=[VariableTerm(name), _] | [_, VariableTerm(name)]) if truth:
                return 1 / max(self._choices(name), 1)
            case Atom(name, parts=[_, *_]) if truth and self.universe.evidence[name].complete:
                evidence = self.universe.evidence[name]
                atoms = evidence.predicate.variable_count * len(evidence.predicate.atom_states)
                return (len(evidence.possible[0]) + 0.5) / (atoms + 1)
        return 1

    def _informative(self, node: Node) -> bool:
        return any(
            isinstance(found, Compared | Same)
            or (isinstance(found, Atom) and self.universe.informative(found.predicate))
            for found in walk(node)
        )

    def _choices(self, name: str) -> float:
        """How many constants a variable takes; for a site, in a typical series."""
        if name == SERIES:
            return self.universe.sites.series_count
        needs = self.plan.ranges[name]
        if not self.plan.is_site(name):
            return needs.domain.size
        return needs.domain.size / self.universe.sites.series_count if needs.pin is None else 1

    def _combinations(self, names: Iterable[str]) -> float:
        return math.prod(float(self._choices(name)) for name in names)

    def _check(self, size: float) -> None:
        place = self.plan.rule.place
        if size > MAX_GROUNDINGS:
            raise place.error(
                f"The rule needs at least {size:.2g} groundings that the evidence does not settle, "
                f"and the limit is {MAX_GROUNDINGS:,}. {_REMEDY}"
            )
        if size > 100_000:
            arrays = sum(isinstance(node, Atom | VariableTerm) for node in walk(self.plan.formula))
            require_memory(16.0 * size * arrays, f"Grounding {place}", _REMEDY)


def _conjuncts(node: Node, truth: bool) -> list[Goal]:
    """Goals that must all be met for `node` to have this `truth`."""
    match node:
        case Compound("!", parts=[inner]):
            return _conjuncts(inner, not truth)
        case Compound(operator, parts=parts) if operator == (AND if truth else OR):
            return [goal for part in parts for goal in _conjuncts(part, truth)]
    return [(node, truth)]


def _is_bound(term: Node, rows: Bindings) -> bool:
    return isinstance(term, Code) or (isinstance(term, VariableTerm) and term.name in rows.columns)
