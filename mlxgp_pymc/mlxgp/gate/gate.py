"""The gate: rules and evidence, grounded on the sites of the data."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic import Beliefs, KnowledgeBase, RuleError
from mlxgp_pymc.logic.grounding.explanations import RuleContradiction
from mlxgp_pymc.logic.grounding.grounder import closed_by_default, ground
from mlxgp_pymc.logic.inference import (
    Contradiction,
    Engine,
    Solution,
    engine_for,
    feasible_world,
    weights_after,
)
from mlxgp_pymc.logic.knowledge_base import Names, as_names
from mlxgp_pymc.logic.language.databases import EvidenceLike, evidence_parts, read_database
from mlxgp_pymc.logic.language.program import Program
from mlxgp_pymc.logic.network import Edits, Network
from mlxgp_pymc.logic.sampled import SampledBeliefs
from mlxgp_pymc.logic.solved import SolvedBeliefs
from mlxgp_pymc.mlxgp.gate.built_ins import check_evidence, context_of
from mlxgp_pymc.mlxgp.gate.columns import named_columns
from mlxgp_pymc.mlxgp.gate.new_rows import edits_for_dummy, edits_for_rows, rows_at_once
from mlxgp_pymc.mlxgp.gate.sites import Sites
from mlxgp_pymc.mlxgp.gate.symmetry import interchangeable

# Neighbouring sites tend to share an expert. A link of `near` counts once in each direction.
DEFAULT_RULE_IN_SEQUENCE = "3? expert(e, t) => expert(e, t+1)"
DEFAULT_RULE_IN_SPACE = "0.5 near(s, t) ^ expert(e, s) => expert(e, t)"
STARTING_WEIGHT = 1.0  # of a rule that is marked `?` with no number


class Gate:
    """The Markov logic network of an MLxGP. Its arguments are the model's.

    The first variables of `network` are the sites' experts. Evidence on them stays in the unary
    terms, where a likelihood from the experts can be added.
    """

    def __init__(
        self,
        data: pd.DataFrame,
        x: Sequence[str],
        y: str,
        experts: Sequence[str],
        site: str | None = None,
        group: str | None = None,
        rules: str | Path | KnowledgeBase | None = None,
        evidence: EvidenceLike = None,
        closed: Names = (),
    ) -> None:
        if "expert" in as_names(closed):
            raise RuleError("expert cannot be closed: exactly one expert holds at every site.")
        self.sites, self.n_experts = Sites(data, x, y, site, group), len(experts)
        self._evidence = evidence_parts(evidence)
        self._settings: dict[str, Any] = {
            "x": list(x),
            "y": y,
            "experts": list(experts),
            "site": site,
        }
        self._settings |= {"group": group, "closed": sorted(as_names(closed))}
        program, database = self._program(rules), read_database(self._evidence)
        check_evidence(database)
        self.columns = named_columns(program, data, y)
        context = context_of(data, self.sites, experts, program, self.columns)
        closed = as_names(closed) | closed_by_default(program, database)
        self.grounding = ground(program, database, closed, context)
        self._check_feasible()

    @property
    def network(self) -> Network:
        return self.grounding.network

    @cached_property
    def engine(self) -> Engine:
        return engine_for(self.network, reused=True)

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

    @cached_property
    def neighbours(self) -> Ints:
        """(pairs, 2) adjacent sites: consecutive ones, or `near` ones if there is no sequence."""
        if not self.sites.in_sequence:
            return self.sites.neighbourhood.pairs
        left = np.flatnonzero(np.diff(self.sites.group) == 0)
        return np.column_stack([left, left + 1])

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

    def edits(self, new: pd.DataFrame, *, splice: bool = False) -> Edits:
        """One case for each row: its site added alone, with its evidence columns.

        Edits that `splice` may change what auxiliary variables mean, so they suit a solution,
        and not worlds that are already drawn.
        """
        with self._naming_rows(new):
            return self._edits(new, splice=splice, lone_ends=self._allows_lone_ends(new))

    def weights_at(self, new: pd.DataFrame, solution: Solution) -> Floats:
        """(rows, experts) the probability of each expert at each new row."""
        weights: list[Floats] = [np.zeros((0, self.n_experts))]
        for rows in self._batches(new):
            with self._naming_rows(rows):
                weights.append(solution.marginals_after(self.edits(rows, splice=True)))
        return np.concatenate(weights)

    def log_weights_at(self, new: pd.DataFrame, worlds: Ints) -> Floats:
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
            return prior.marginals_after(edits_for_dummy(self.grounding, self.sites))[0]
        except Contradiction:
            at_sites = prior.marginals[: self.sites.count * self.n_experts]
            return at_sites.reshape(-1, self.n_experts).mean(axis=0)

    def interchangeable(self) -> list[list[int]]:
        """A partition of the experts into classes that the rules and evidence treat alike."""
        return interchangeable(self.network, self.sites.count)

    def arguments(self) -> dict[str, Any]:
        """Text, lists and tables that rebuild this gate, given the same data."""
        evidence = [part if isinstance(part, dict) else part.text for part in self._evidence]
        return self._settings | {"rules": str(self.knowledge_base), "evidence": evidence}

    def _program(self, rules: str | Path | KnowledgeBase | None) -> Program:
        if rules is None:
            default = DEFAULT_RULE_IN_SEQUENCE if self.sites.in_sequence else DEFAULT_RULE_IN_SPACE
            rules = default if self.n_experts > 1 else ""
        program = (rules if isinstance(rules, KnowledgeBase) else KnowledgeBase(rules)).program
        started = (
            replace(rule, weight=STARTING_WEIGHT) if rule.learned and rule.weight is None else rule
            for rule in program.rules
        )
        return replace(program, rules=tuple(started))

    def _edits(self, new: pd.DataFrame, **options: bool) -> Edits:
        return edits_for_rows(self.grounding, self.sites, self.columns, new, **options)

    def _allows_lone_ends(self, new: pd.DataFrame) -> bool:
        """Whether the hard rules let an unseen group's one site be both first and last."""
        unseen = new.iloc[np.flatnonzero(self.sites.group_codes(new) < 0)[:1]]
        if unseen.empty:
            return True
        placing = [*self._settings["x"], self._settings["site"], self._settings["group"]]
        try:
            bare = self._edits(
                unseen.loc[:, unseen.columns.isin(placing)], splice=True, lone_ends=True
            )
            self.engine.solve().marginals_after(bare)
        except Contradiction:
            return False
        return True

    def _batches(self, new: pd.DataFrame) -> list[pd.DataFrame]:
        size = rows_at_once(self.grounding)
        return [new.iloc[first : first + size] for first in range(0, len(new), size)]

    def _check_feasible(self) -> None:
        network = self.network
        if any(network.weights[block.rule] == np.inf for block in network.factors):
            with self.grounding.explaining():
                self.engine.solve() if self.engine.exact else feasible_world(network)

    @contextmanager
    def _naming_rows(self, new: pd.DataFrame) -> Iterator[None]:
        try:
            yield
        except RuleContradiction:
            raise
        except Contradiction as error:
            row = new.iloc[error.cases[:1]]
            hard = [str(rule.place) for rule in self.grounding.rules if rule.hard]
            alone = " Its group is new, so it is a series of one site."
            heading = (
                f"Row {row.index.tolist()[0]!r} of the new rows cannot be added: with its "
                "evidence, no expert obeys the hard rules."
            ) + (alone if self.sites.group_codes(row)[0] < 0 else "")
            raise RuleContradiction("\n  ".join([heading, *hard[:20]])) from None
