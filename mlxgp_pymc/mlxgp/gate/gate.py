"""The gate: rules and evidence, grounded on the sites of the data."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.logic import Beliefs, KnowledgeBase, RuleError
from mlxgp_pymc.logic.grounding import (
    RuleContradiction,
    cases_at_once,
    closed_by_default,
    describe_numbering,
    ground,
    insert_sites,
    renumber,
    runs,
)
from mlxgp_pymc.logic.inference import (
    Contradiction,
    Engine,
    Solution,
    engine_for,
    feasible_world,
    weights_after,
)
from mlxgp_pymc.logic.knowledge_base import Names, as_names
from mlxgp_pymc.logic.language.databases import Database, EvidenceLike, read_database
from mlxgp_pymc.logic.language.program import Program
from mlxgp_pymc.logic.network import Edits, Network
from mlxgp_pymc.logic.sampled import SampledBeliefs
from mlxgp_pymc.logic.solved import SolvedBeliefs
from mlxgp_pymc.mlxgp.gate.built_ins import built_in_context, check_uses, moved_ends, moved_links
from mlxgp_pymc.mlxgp.gate.columns import add_column, named_columns
from mlxgp_pymc.mlxgp.gate.neighbours import Neighbourhood
from mlxgp_pymc.mlxgp.gate.new_rows import dummy_insertion, insertions_for
from mlxgp_pymc.mlxgp.gate.sites import Placement, Sites
from mlxgp_pymc.mlxgp.gate.symmetry import interchangeable

# Neighbouring sites tend to share an expert. A link of `near` counts once in each direction.
DEFAULT_RULE_IN_SEQUENCE = "3? expert(e, t) => expert(e, t+1)"
DEFAULT_RULE_IN_SPACE = "0.5 near(s, t) ^ expert(e, s) => expert(e, t)"
STARTING_WEIGHT = 1.0  # of a rule that is marked `?` with no number


class Gate:
    """The Markov logic network of an MLxGP.

    The first variables of `network` are the sites' experts. Evidence on them stays in the unary
    terms, where a likelihood from the experts can be added.

    The constructor takes every choice as made: `of` makes them from a model's arguments and the
    defaults, and `from_state` reads them from a file.

    Parameters
    ----------
    neighbourhood
        The links of `near`; None if no rule uses it.
    method, budget
        As in `engine_for`. The budget may be a function of the network.
    """

    def __init__(
        self,
        table: Table,
        sites: Sites,
        neighbourhood: Neighbourhood | None,
        program: Program,
        database: Database,
        y: str,
        experts: Sequence[str],
        closed: Collection[str],
        method: str = "auto",
        budget: int | Callable[[Network], int] | None = None,
    ) -> None:
        self.sites, self.neighbourhood, self.n_experts = sites, neighbourhood, len(experts)
        self._y, self._experts, self._database, self._closed = y, list(experts), database, closed
        check_uses(sites.domain, program, database)
        self.columns = named_columns(program, table, y)
        context = built_in_context(sites.domain, experts, neighbourhood)
        context.other_names.extend(label for label in table.frame.columns if isinstance(label, str))
        for name, named in self.columns.items():
            add_column(context, name, named, table, sites.of_row)
        self.grounding = ground(program, database, closed, context)
        self._method, self._budget = method, budget(self.network) if callable(budget) else budget
        self._check_feasible()

    @classmethod
    def of(
        cls,
        table: Table,
        x: Sequence[str],
        y: str,
        experts: Sequence[str],
        site: str | None = None,
        group: str | None = None,
        rules: str | Path | KnowledgeBase | None = None,
        evidence: EvidenceLike = None,
        closed: Names = (),
    ) -> "Gate":
        """The gate for a model's arguments."""
        if "expert" in as_names(closed):
            raise RuleError("expert cannot be closed: exactly one expert holds at every site.")
        sites = Sites.of(table, x, y, site, group)
        program, database = _program(rules, sites, len(experts)), read_database(evidence)
        near = Neighbourhood(sites.points, sites.group) if "near" in program.predicates else None
        closed = as_names(closed) | closed_by_default(program, database)
        return cls(table, sites, near, program, database, y, experts, closed)

    def to_state(self) -> dict[str, Any]:
        """All that the gate's answers depend on but the data, as plain values and tables."""
        return {
            "y": self._y,
            "experts": self._experts,
            "sites": self.sites.to_state(),
            "neighbourhood": self.neighbourhood and self.neighbourhood.to_state(),
            "rules": str(self.knowledge_base),
            "evidence": self._database.to_state(),
            "closed": sorted(self._closed),
            "method": "exact" if self.engine.exact else self._method,
            "budget": self.engine.budget,
            "numbering": describe_numbering(self.grounding),
        }

    @classmethod
    def from_state(cls, table: Table, state: Mapping[str, Any]) -> "Gate":
        """The gate that gave `state`, on the same data. No default is consulted."""
        sites, near = Sites.from_state(table, state["sites"]), None
        program, database = KnowledgeBase(state["rules"]).program, read_database(state["evidence"])
        if "near" in program.predicates:
            near = Neighbourhood.from_state(sites.points, sites.group, state["neighbourhood"])
        plain = {name: state[name] for name in ("y", "experts", "closed", "method", "budget")}
        return cls(table, sites, near, program, database, **plain)

    def restore_worlds(self, state: Mapping[str, Any], worlds: Ints, atoms: Sequence[str]) -> Ints:
        """Worlds (..., variables) that were drawn from the gate of `state`, as this one has them.

        `atoms` are that gate's `variable_names` after the sites'. Variables that the worlds lack,
        such as other auxiliary ones, are drawn given the rest.
        """
        restored = renumber(self.grounding, state["numbering"], worlds, atoms)
        if restored is not worlds:
            sizes, rng = self.network.cardinalities, np.random.default_rng(0)
            _, states = runs(np.zeros_like(sizes), sizes)
            for world in (w for w in restored.reshape(-1, len(sizes)) if (w < 0).any()):
                held = np.repeat(world, sizes)
                unary = np.where((held < 0) | (held == states), self.network.unary, -np.inf)
                world[:] = self.engine.solve(unary).sample(rng, 1)[0]
        return restored

    @property
    def network(self) -> Network:
        return self.grounding.network

    @cached_property
    def engine(self) -> Engine:
        return engine_for(self.network, self._method, reused=True, budget=self._budget)

    @property
    def knowledge_base(self) -> KnowledgeBase:
        """The rules in force, with templates expanded and the current weights."""
        return KnowledgeBase.of_program(self.grounding.program)

    @cached_property
    def variable_names(self) -> list[str]:
        return self.grounding.variable_names()

    @cached_property
    def learned(self) -> Bools:
        """(weights,) which of the network's weights EM learns."""
        return np.array([rule.learned for rule in self.grounding.rules] + [False])

    def solve(
        self, log_likelihood: Floats, weights: Floats | None = None, start: Solution | None = None
    ) -> Solution:
        """Solve with `log_likelihood`, of shape (sites, experts), added to the evidence."""
        unary = self.network.unary.copy()
        unary[: log_likelihood.size] += log_likelihood.ravel()
        return self.engine.solve(unary, weights, start)

    def with_weights(self, weights: Floats) -> "Gate":
        """A gate with other weights, which shares this one's grounding and junction tree."""
        other = copy.copy(self)
        other.grounding, other.engine = self.grounding.with_weights(weights), copy.copy(self.engine)
        other.engine.network = other.network
        return other

    def beliefs(self, solution: Solution) -> Beliefs:
        return SolvedBeliefs(self.grounding, solution)

    def sampled_beliefs(self, worlds: Ints, *, converged: bool = True) -> Beliefs:
        """Beliefs from `worlds`, of shape (draws, variables)."""
        return SampledBeliefs(self.grounding, worlds, converged=converged)

    def edits(self, new: Table, *, splice: bool = False) -> Edits:
        """One case for each row: its site added alone, with its evidence columns.

        Edits that `splice` may change what auxiliary variables mean, so they suit a solution,
        and not worlds that are already drawn.
        """
        placed = self.sites.place(new)
        return self._edits(
            new, placed, splice=splice, lone_ends=self._allows_lone_ends(new, placed)
        )

    def weights_at(self, new: Table, solution: Solution) -> Floats:
        """(rows, experts) the probability of each expert at each new row."""
        weights: list[Floats] = [np.zeros((0, self.n_experts))]
        for rows in self._batches(new):
            with self._naming_rows(rows):
                weights.append(solution.marginals_after(self.edits(rows, splice=True)))
        return np.concatenate(weights)

    def log_weights_at(self, new: Table, worlds: Ints) -> Floats:
        """(draws, rows, experts) unnormalised log weights at each new row, given each world."""
        logs: list[Floats] = [np.zeros((len(worlds), 0, self.n_experts))]
        for rows in self._batches(new):
            with self._naming_rows(rows):
                logs.append(weights_after(self.network, self.edits(rows), worlds))
                if impossible := np.flatnonzero(logs[-1].max(axis=(0, 2)) == -np.inf).tolist():
                    raise Contradiction(cases=impossible)
        return np.concatenate(logs, axis=1)

    def dummy_belief(self) -> Floats:
        """(experts,) what the rules alone say of a site about which nothing is known.

        If hard rules forbid a site without evidence, it is their average over the real sites.
        """
        prior = self.engine.solve()
        try:
            # The dummy is no series of its own, so rules about whole series do not bind it.
            dummy = dummy_insertion(self.grounding)
            edits = insert_sites(self.grounding, dummy, splice=False, whole_series=False)
            return prior.marginals_after(edits)[0]
        except Contradiction:
            at_sites = prior.marginals[: self.sites.count * self.n_experts]
            return at_sites.reshape(-1, self.n_experts).mean(axis=0)

    def interchangeable(self) -> list[list[int]]:
        """A partition of the experts into classes that the rules and evidence treat alike."""
        return interchangeable(self.network, self.sites.count)

    def _edits(self, new: Table, placed: Placement, *, splice: bool, lone_ends: bool) -> Edits:
        insertions = insertions_for(self.grounding, self.columns, new, placed)
        if self.sites.ordered:
            insertions.facts.update(moved_ends(self.sites.domain, insertions, lone_ends=lone_ends))
        if self.neighbourhood is not None:
            near, points = self.grounding.numbering.predicates["near"], self.sites.inputs(new)
            insertions.facts["near"] = moved_links(near, self.neighbourhood, insertions, points)
        return insert_sites(self.grounding, insertions, splice=splice)

    def _allows_lone_ends(self, new: Table, placed: Placement) -> bool:
        """Whether the hard rules let an unseen group's one site be both first and last."""
        unseen = new.frame.iloc[np.flatnonzero(placed.series < 0)[:1]]
        if unseen.empty:
            return True
        placing = [*self.sites.x, self.sites.domain.name, self.sites.domain.group_name]
        bare = Table(unseen.loc[:, unseen.columns.isin(placing)], (), new.title)
        try:
            edits = self._edits(bare, self.sites.place(bare), splice=True, lone_ends=True)
            self.engine.solve().marginals_after(edits)
        except Contradiction:
            return False
        return True

    def _batches(self, new: Table) -> list[Table]:
        size = cases_at_once(self.grounding)
        return [new.take(slice(first, first + size)) for first in range(0, len(new), size)]

    def _check_feasible(self) -> None:
        network = self.network
        if any(network.weights[block.rule] == np.inf for block in network.factors):
            with self.grounding.explaining():
                self.engine.solve() if self.engine.exact else feasible_world(network)

    @contextmanager
    def _naming_rows(self, new: Table) -> Iterator[None]:
        try:
            yield
        except Contradiction as error:
            row = new.take(np.array(error.cases[:1], int))
            hard = [str(rule.place) for rule in self.grounding.rules if rule.hard]
            alone = " Its group is new, so it is a series of one site."
            heading = (
                f"Row {row.frame.index.tolist()[0]!r} of the new rows cannot be added: with its "
                "evidence, no expert obeys the hard rules."
            ) + (alone if self.sites.group_codes(row)[0] < 0 else "")
            raise RuleContradiction("\n  ".join([heading, *hard[:20]])) from None


def _program(rules: str | Path | KnowledgeBase | None, sites: Sites, n_experts: int) -> Program:
    """The rules, or else the default one, with a starting value for each weight to be learned."""
    if rules is None:
        default = DEFAULT_RULE_IN_SEQUENCE if sites.in_sequence else DEFAULT_RULE_IN_SPACE
        rules = default if n_experts > 1 else ""
    program = (rules if isinstance(rules, KnowledgeBase) else KnowledgeBase(rules)).program
    started = (
        replace(rule, weight=STARTING_WEIGHT) if rule.learned and rule.weight is None else rule
        for rule in program.rules
    )
    return replace(program, rules=tuple(started))
