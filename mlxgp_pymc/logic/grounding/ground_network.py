"""A ground network, together with what its variables and factors stand for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.errors import RuleError
from mlxgp_pymc.logic.grounding.algebra import CASE, Bindings, distinct_rows, position_in
from mlxgp_pymc.logic.grounding.explanations import (
    RuleContradiction,
    describe_atoms,
    describe_grounding,
    quote_grounding,
)
from mlxgp_pymc.logic.grounding.plans import Compiler, Plan
from mlxgp_pymc.logic.grounding.truth_tables import GroundBlock
from mlxgp_pymc.logic.grounding.tseitin import OrChains
from mlxgp_pymc.logic.grounding.types.predicates import Predicate
from mlxgp_pymc.logic.grounding.types.schema import unknown_predicate
from mlxgp_pymc.logic.grounding.universe import Universe
from mlxgp_pymc.logic.inference import Contradiction
from mlxgp_pymc.logic.language.program import Program
from mlxgp_pymc.logic.language.syntax import Rule
from mlxgp_pymc.logic.language.writing import write_formula
from mlxgp_pymc.logic.network import Edits, Factors, LogTables, Network


@dataclass(frozen=True)
class Numbering:
    """Every possible variable has an id; the network's variables are some of them, in order.

    Auxiliary variables have the ids after those of the predicates, up to `next_id`.
    """

    predicates: dict[str, Predicate]
    ids: Ints
    next_id: int

    def predicate(self, name: str) -> Predicate:
        """The predicate that a user names."""
        if name not in self.predicates:
            hint = " For one atom or a formula, use probability()." if "(" in str(name) else ""
            raise RuleError(unknown_predicate(name, self.predicates) + hint)
        return self.predicates[name]

    def variables(self, predicate: Predicate, keys: Ints) -> Ints:
        """The network's variable for each of a predicate's keys; -1 if it has none."""
        return position_in(self.ids, keys + predicate.first_id)

    def keys(self, predicate: Predicate) -> Ints:
        """The keys of a predicate's variables in the network."""
        first = predicate.first_id
        low, high = np.searchsorted(self.ids, [first, first + predicate.key_span])
        return self.ids[low:high] - first

    def cardinalities(self, ids: Ints) -> Ints:
        """How many states each of these variables has."""
        ends = [predicate.first_id + predicate.key_span for predicate in self.predicates.values()]
        sizes = [predicate.cardinality for predicate in self.predicates.values()]
        return np.array([*sizes, 2])[np.searchsorted(ends, ids, "right")]


@dataclass(frozen=True)
class Grounding:
    """The result of grounding.

    The network has one weight more than there are rules. It is infinite, and belongs to the
    factors that define auxiliary variables.

    Attributes
    ----------
    program
        The rules in force, with their templates expanded.
    copies
        How many of them stand for each rule as it was written.
    bindings
        For each block of `network.factors`, the constants of each grounding.
    totals, settled : (weights,)
        How many groundings each rule has, and how many of them the evidence alone makes true.
        Those that it makes true or false are not in the network.
    """

    program: Program
    copies: list[int]
    compiler: Compiler
    plans: list[Plan]
    universe: Universe
    numbering: Numbering
    network: Network
    bindings: tuple[Bindings, ...]
    chains: OrChains
    totals: Floats
    settled: Floats

    @property
    def rules(self) -> list[Rule]:
        """The rule of each of the network's weights, but for the last."""
        implied = self.plans[len(self.program.rules) :]
        return [*self.program.rules, *(plan.rule for plan in implied)]

    @property
    def definitions(self) -> int:
        """The index of the last weight."""
        return len(self.plans)

    def formula(self, rule: int) -> str:
        """The text of a rule, without its weight."""
        return write_formula(self.plans[rule].rule.formula, self.program.dialect)

    def with_weights(self, weights: Floats) -> "Grounding":
        """The same grounding with other weights for the soft rules."""
        weights = np.array(weights, dtype=float)
        if not np.array_equal(np.isfinite(weights), np.isfinite(self.network.weights)):
            raise ValueError("Expected a finite weight for each soft rule, and inf for the others.")
        pairs = zip(self.program.rules, weights.tolist(), strict=False)
        rules = tuple(replace(rule, weight=weight) for rule, weight in pairs)
        network = replace(self.network, weights=weights)
        return replace(self, program=replace(self.program, rules=rules), network=network)

    def describe(self, block: int, row: int) -> str:
        """The constants of one grounding, as in "e = Riding, t = 2.4"."""
        plan, rows = self.plans[self.network.factors[block].rule], self.bindings[block]
        return describe_grounding(
            self.universe, plan, rows.take(np.array([row])), self.program.dialect
        )

    def sites_of(self, block: int) -> Ints:
        """(groundings, the rule's free site variables) the sites that a block's rule binds."""
        rule, rows = self.network.factors[block].rule, self.bindings[block]
        names = [n for n in rows.columns if rule < self.definitions and self.plans[rule].is_site(n)]
        return np.array([rows[name] for name in names], np.int64).reshape(-1, rows.size).T

    def variable_names(self, first: int = 0) -> list[str]:
        """An atom for each variable from `first` on; an exactly-one argument is shown as `?`."""
        numbering, names = self.numbering, []
        for predicate in numbering.predicates.values():
            keys = numbering.keys(predicate)
            keys = keys[numbering.variables(predicate, keys) >= first]
            atoms = predicate.arguments(keys, np.zeros_like(keys))
            names += describe_atoms(
                predicate, atoms, len(keys), self.program.dialect, predicate.marked
            )
        return names + [f"auxiliary {n}" for n in range(len(numbering.ids) - first - len(names))]

    def edits(
        self,
        blocks: list[GroundBlock],
        targets: Ints,
        removed: Ints | None = None,
        tables: Sequence[LogTables] = (),
    ) -> Edits:
        """Edits from blocks with a case for each row. Targets and variables are given by id."""
        scopes: list[tuple[Ints, Ints]] = [(targets[:, None], np.arange(len(targets)))]
        scopes += [(block.variables, block.rows[CASE]) for block in blocks]
        scopes += [(each.variables, each.cases) for each in tables]
        ids = np.concatenate([scope.ravel() for scope, _ in scopes])
        case = np.concatenate([np.repeat(cases, scope.shape[1]) for scope, cases in scopes])
        variables = position_in(self.numbering.ids, ids)
        new = np.flatnonzero(variables < 0)
        first, number = distinct_rows([case[new], ids[new]], len(new))
        variables[new] = len(self.numbering.ids) + number
        flat = np.split(variables, np.cumsum([scope.size for scope, _ in scopes])[:-1])
        numbered = (
            each.reshape(scope.shape) for each, (scope, _) in zip(flat, scopes, strict=True)
        )
        return Edits(
            self.numbering.cardinalities(ids[new[first]]),
            next(numbered)[:, 0],
            tuple((Factors(b.rule, next(numbered), b.truth), b.rows[CASE]) for b in blocks),
            np.zeros((0, 3), np.int64) if removed is None else removed,
            tuple(each._replace(variables=next(numbered)) for each in tables),
        )

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn a `Contradiction` in this network into an error that quotes rules and facts."""
        try:
            yield
        except RuleContradiction:
            raise
        except Contradiction as error:
            raise RuleContradiction.quoting(*self._culprits(error)) from None

    def _culprits(self, error: Contradiction) -> tuple[list[str], list[str]]:
        rules: dict[int, str] = {}
        facts: list[str] = []
        for block, row in error.factors:
            rule = self.network.factors[block].rule
            if rule < self.definitions:
                rows = self.bindings[block].take(np.array([row]))
                text, stated = quote_grounding(
                    self.universe, self.plans[rule], rows, self.program.dialect
                )
                rules.setdefault(rule, text)
                facts += stated
        ids = self.numbering.ids[np.array(error.variables, dtype=int)]
        for evidence in self.universe.evidence.values():
            blamed = np.isin(evidence.statements.keys + evidence.predicate.first_id, ids)
            facts += evidence.statements.quote(np.flatnonzero(blamed))
        return [rules[rule] for rule in sorted(rules)], facts
