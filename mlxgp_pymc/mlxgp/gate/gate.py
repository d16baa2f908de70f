"""The gate: rules and evidence, grounded on the sites of the data."""

import copy
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.logic import Beliefs, KnowledgeBase, RuleError
from mlxgp_pymc.logic.grounding import closed_by_default, ground
from mlxgp_pymc.logic.inference import (
    Engine,
    Solution,
    engine_for,
    feasible_world,
)
from mlxgp_pymc.logic.knowledge_base import Names, as_names
from mlxgp_pymc.logic.language.databases import Database, EvidenceLike, read_database
from mlxgp_pymc.logic.language.program import Program
from mlxgp_pymc.logic.network import Network
from mlxgp_pymc.logic.sampled import SampledBeliefs
from mlxgp_pymc.logic.solved import SolvedBeliefs
from mlxgp_pymc.mlxgp.gate.built_ins import built_in_context, check_uses
from mlxgp_pymc.mlxgp.gate.carried_evidence import carried_evidence
from mlxgp_pymc.mlxgp.gate.columns import add_column, named_columns
from mlxgp_pymc.mlxgp.gate.durations import Duration, duration_rules, read_durations, with_durations
from mlxgp_pymc.mlxgp.gate.neighbours import Neighbourhood
from mlxgp_pymc.mlxgp.gate.new_rows import NewRows
from mlxgp_pymc.mlxgp.gate.prediction import (
    dummy_belief,
    log_weights_from_worlds,
    weights_from_solutions,
)
from mlxgp_pymc.mlxgp.gate.settings import GateSettings
from mlxgp_pymc.mlxgp.gate.shares import is_learned_persistence, share_terms
from mlxgp_pymc.mlxgp.gate.sites import Sites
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
    """

    def __init__(
        self,
        table: Table,
        sites: Sites,
        neighbourhood: Neighbourhood | None,
        program: Program,
        database: Database,
        settings: GateSettings,
    ) -> None:
        self.sites, self.neighbourhood, self.n_experts = sites, neighbourhood, len(settings.experts)
        self.settings, self._database = settings, database
        check_uses(sites.domain, program, database)
        self.columns = named_columns(program, table, settings.y)
        context = built_in_context(sites.domain, settings.experts, neighbourhood)
        context.other_names.extend(label for label in table.frame.columns if isinstance(label, str))
        if settings.first_categories is not None:
            categories = {n: c for n, c in settings.first_categories.items() if n in self.columns}
            context = replace(context, categories=categories, lenient=True)
        for name, named in self.columns.items():
            add_column(context, name, named, table, sites.of_row)
        if settings.min_durations:
            context = with_durations(context, settings.min_durations)
            program = replace(program, rules=program.rules + duration_rules())
        self.grounding = ground(program, database, settings.closed, context)
        if self.network.hard_blocks:
            with self.grounding.explaining():
                if self.engine.exact:
                    self.engine.solve()
                else:
                    feasible_world(self.network)

    @classmethod
    def of(
        cls,
        table: Table,
        x: Sequence[str],
        y: str | list[str],
        experts: Sequence[str],
        site: str | None = None,
        group: str | None = None,
        rules: str | Path | KnowledgeBase | None = None,
        evidence: EvidenceLike = None,
        closed: Names = (),
        min_durations: Mapping[str, Duration | None] | None = None,
    ) -> "Gate":
        """The gate for a model's arguments."""
        if "expert" in as_names(closed):
            raise RuleError("expert cannot be closed: exactly one expert holds at every site.")
        y = y if isinstance(y, list) else [y]
        sites = Sites.of(table, x, y, site, group)
        program, database = _program(rules, sites, len(experts)), read_database(evidence)
        near = Neighbourhood(sites.points, sites.group) if "near" in program.predicates else None
        closed = as_names(closed) | closed_by_default(program, database)
        durations = read_durations(min_durations or {}, sites)
        settings = GateSettings(y, list(experts), sorted(closed), durations)
        gate = cls(table, sites, near, program, database, settings)
        if site is None and len(experts) > 1 and sites.count < len(table) and gate._ignores_sites():
            warnings.warn(
                f"Rows with the same {x[0]!r} are one site, so they must share an expert, though "
                "no rule links the sites. To let each row choose, number the rows in a column and "
                f"name it with site=. To keep them together, pass site={x[0]!r}.",
                stacklevel=3,
            )
        return gate

    def applied(self, table: Table, evidence: EvidenceLike = None) -> "Gate":
        """The same rules, weights and settings on other rows, with other evidence.

        Facts that name no site carry over. A rule that names a site binds only rows that have it.
        """
        database = read_database(evidence)
        for name, named in self.columns.items():
            if name not in {facts.predicate for facts in database.facts}:
                table.require(named.label)
        carried = carried_evidence(self._database, self.grounding)
        database = read_database([*carried, *database.to_state()])
        sites, near = self.sites.like(table, self.settings.y), self.neighbourhood
        near = near and Neighbourhood(sites.points, sites.group, near.settings)
        categories = self.grounding.universe.context.categories
        settings = replace(self.settings, first_categories=categories, method="auto", budget=None)
        return Gate(table, sites, near, self.knowledge_base.program, database, settings)

    def to_state(self) -> dict[str, Any]:
        """All that the gate's answers depend on but the data, as plain values and tables."""
        method = self.settings.method
        method = "exact" if method == "auto" and self.engine.exact else method
        return {
            "settings": vars(replace(self.settings, method=method, budget=self.engine.budget)),
            "sites": self.sites.to_state(),
            "neighbourhood": self.neighbourhood and self.neighbourhood.to_state(),
            "rules": str(self.knowledge_base),
            "evidence": self._database.to_state(),
        }

    @classmethod
    def from_state(cls, table: Table, state: Mapping[str, Any]) -> "Gate":
        """The gate that gave `state`, on the same data. No default is consulted."""
        sites, near = Sites.from_state(table, state["sites"]), None
        program, database = KnowledgeBase(state["rules"]).program, read_database(state["evidence"])
        if "near" in program.predicates:
            near = Neighbourhood.from_state(sites.points, sites.group, state["neighbourhood"])
        return cls(table, sites, near, program, database, GateSettings(**state["settings"]))

    @property
    def network(self) -> Network:
        return self.grounding.network

    def exclusions(self, experts: Iterable[int]) -> Floats:
        """(total states,): -inf where a site would take one of these experts, and otherwise 0."""
        terms = np.zeros(len(self.network.unary))
        for k in experts:
            terms[k : self.sites.count * self.n_experts : self.n_experts] = -np.inf
        return terms

    @cached_property
    def engine(self) -> Engine:
        method, budget = self.settings.method, self.settings.budget
        budget = budget(self.network) if callable(budget) else budget
        return engine_for(self.network, method, reused=True, budget=budget)

    @property
    def knowledge_base(self) -> KnowledgeBase:
        """The rules in force, with templates expanded and the current weights.

        Those of minimum durations are left out, since they come from the experts.
        """
        program = self.grounding.program
        count = len(program.rules) - (len(duration_rules()) if self.settings.min_durations else 0)
        return KnowledgeBase.of_program(replace(program, rules=program.rules[:count]))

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
        return self.engine.solve(self.network.unary_plus(log_likelihood), weights, start)

    def with_weights(self, weights: Floats) -> "Gate":
        """A gate with other weights, which shares this one's grounding and junction tree."""
        other = copy.copy(self)
        other.grounding, other.engine = self.grounding.with_weights(weights), copy.copy(self.engine)
        other.engine.network = other.network
        vars(other).pop("rules_alone", None)
        return other

    def beliefs(self, solution: Solution) -> Beliefs:
        return SolvedBeliefs(self.grounding, [solution])

    @cached_property
    def rules_alone(self) -> Beliefs:
        """The beliefs that the rules and evidence give without the measurements."""
        return self.beliefs(self.engine.solve())

    def sampled_beliefs(self, worlds: Ints) -> Beliefs:
        """Beliefs from `worlds`, of shape (draws, variables)."""
        return SampledBeliefs(self.grounding, worlds)

    def weights_by_solution(self, new: Table, solutions: Sequence[Solution]) -> Floats:
        """(rows, solutions, experts) each expert's probability at new rows, by one engine."""
        return weights_from_solutions(self._new_rows, new, solutions)

    def log_weights_at(self, new: Table, worlds: Ints) -> Floats:
        """(draws, rows, experts) unnormalised log weights at each new row, given each world."""
        return log_weights_from_worlds(self._new_rows, new, worlds)

    def share_terms(self, probabilities: Floats, measured: Bools, weights: Floats) -> Floats:
        """(sites, experts) log terms by which sites that are not `measured` fade as new rows do.

        They fade to the measured sites' mean `probabilities`, under the default rule only.
        """
        logs, starts = np.zeros_like(probabilities), self.sites.domain.starts
        if self._fades_to_shares and 0 < measured.sum() < len(measured):
            terms = share_terms(weights[0], probabilities[measured].mean(axis=0))
            logs += terms.site
            logs[starts[:-1]] += terms.end
            logs[starts[1:] - 1] += terms.end
        return logs * ~measured[:, None]

    def dummy_belief(self) -> Floats:
        """(experts,) what the rules alone say of a site about which nothing is known."""
        return dummy_belief(self._new_rows)

    def interchangeable(self) -> list[list[int]]:
        """A partition of the experts into classes that the rules and evidence treat alike."""
        return interchangeable(self.network, self.sites.count)

    @property
    def _new_rows(self) -> NewRows:
        parts = self.grounding, self.engine, self.sites, self.columns, self.neighbourhood
        return NewRows(*parts, self.settings, self._fades_to_shares)

    @cached_property
    def _fades_to_shares(self) -> bool:
        """The user's rules say themselves what beliefs fade to; the default rule does not."""
        return self.settings.distance_counts and self.has_default_rule

    @cached_property
    def has_default_rule(self) -> bool:
        """Whether all that the rules say is that experts persist, to a degree that is learned."""
        return is_learned_persistence(self.grounding.program)

    def _ignores_sites(self) -> bool:
        """Whether no rule links two sites or names one, and no fact names one."""
        for plan in self.grounding.plans:
            ranges = plan.site_ranges
            ties = any(needs.steps or needs.pin is not None for needs in ranges)
            if ties or len(ranges) > 1 or plan.quantifies_sites(plan.formula):
                return False
        predicates = self.grounding.numbering.predicates
        return not any(predicates[f.predicate].site_positions for f in self._database.facts)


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
