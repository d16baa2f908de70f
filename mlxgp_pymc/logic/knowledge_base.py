"""Markov logic on its own: read rules, infer from evidence, learn weights."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from mlxgp_pymc import display
from mlxgp_pymc.logic.beliefs import Beliefs
from mlxgp_pymc.logic.errors import RuleError
from mlxgp_pymc.logic.grounding import Context, closed_by_default, ground
from mlxgp_pymc.logic.inference import Contradiction, engine_for
from mlxgp_pymc.logic.language.databases import (
    Database,
    EvidenceLike,
    read_database,
    read_databases,
)
from mlxgp_pymc.logic.language.dialects import dialect_named
from mlxgp_pymc.logic.language.program import Program, read_program, read_query
from mlxgp_pymc.logic.language.source import SourceText
from mlxgp_pymc.logic.language.syntax import Atom, find
from mlxgp_pymc.logic.language.writing import write_formula, write_program
from mlxgp_pymc.logic.learning import PRIOR_SD, LearnedWeights
from mlxgp_pymc.logic.pymc.build import build
from mlxgp_pymc.logic.solved import SolvedBeliefs
from mlxgp_pymc.logic.training import train

type Names = str | Collection[str]


class KnowledgeBase(display.Displayed):
    """Weighted and hard first-order rules: equation 1 of the MLxGP paper.

    `str(kb)` is rule text that reads back to the same model.

    Parameters
    ----------
    rules
        Rule text, the `Path` of a rule file, or a list of those to be read in turn.
    dialect
        "default", "prolog", "alchemy", "pracmln" or "tuffy".

    Attributes
    ----------
    learning
        After `learn`, its `method` and whether it `converged`.
    """

    def __init__(self, rules: str | Path | Sequence[str | Path], dialect: str = "default") -> None:
        parts = rules if isinstance(rules, list | tuple) else [rules]
        sources = [SourceText.of(part, "rules") for part in parts]  # type: ignore[arg-type]
        for source in sources:
            if source.path is not None and not source.text.strip():
                raise RuleError(f"The rule file {source.path} is empty.")
        self.program = read_program(sources, dialect_named(dialect))
        self.learning: LearnedWeights | None = None

    @classmethod
    def of_program(cls, program: Program) -> "KnowledgeBase":
        """The knowledge base of rules that are already parsed."""
        knowledge_base = cls("")
        knowledge_base.program = program
        return knowledge_base

    @property
    def rules(self) -> pd.DataFrame:
        """A row for each rule: its `weight` (`inf` if it is hard), `formula` and `line`."""
        rows = [
            (rule.weight, write_formula(rule.formula, self.program.dialect), rule.place.line)
            for rule in self.program.rules
        ]
        return pd.DataFrame(rows, columns=["weight", "formula", "line"]).astype({"weight": float})

    def infer(
        self,
        evidence: EvidenceLike = None,
        closed: Names = (),
        *,
        query: Names | None = None,
        method: str = "auto",
    ) -> Beliefs:
        """The distribution over worlds, given the evidence.

        Parameters
        ----------
        evidence
            `.db` text, a `Path`, `{predicate: DataFrame}`, or a list of those.
        closed
            Predicates whose unlisted atoms are false rather than unknown.
        query
            In the alchemy dialect, the predicates that stay open although they have evidence.
            By default each question opens those that it asks about.
        method
            "auto" is exact wherever that is affordable; or "exact", or "approximate".
        """
        database = read_database(evidence)
        by_default = closed_by_default(self.program, database) - as_names(closed)
        solve = partial(_infer, self.program, database, as_names(closed), method)
        if query is None and by_default:
            return _OpenedWhenAsked(solve, by_default)
        beliefs = solve(by_default - as_names(query or ()))
        for name in as_names(query or ()):
            beliefs.grounding.numbering.predicate(name)
        return beliefs

    def build(
        self,
        evidence: EvidenceLike = None,
        closed: Names = (),
        weights: Mapping[int, Any] | None = None,
        *,
        query: Names = (),
    ) -> dict[str, Any]:
        """Add the rules to the current PyMC model, as a prior over atoms given the evidence.

        Parameters
        ----------
        evidence, closed, query
            As in `infer`, but in the alchemy dialect only `query` opens a predicate.
        weights
            Numbers, `pm.Data` or random variables to replace weights, by the rule's row in
            `rules`, counted from 1. A template takes a scalar, or a vector for its copies.

        Returns
        -------
        dict
            For each predicate a tensor of 0 and 1, with a named dimension for each argument.
            Those with over a million atoms are left out.
        """
        database = read_database(evidence)
        by_default = closed_by_default(self.program, database) - as_names(query)
        return build(self.program, database, as_names(closed) | by_default, weights or {})

    def learn(
        self,
        databases: EvidenceLike,
        query: Names | None = None,
        *,
        hidden: Names = (),
        prior_sd: float = PRIOR_SD,
    ) -> "KnowledgeBase":
        """A copy whose weights are the posterior mode, given labelled worlds.

        Rules marked `?` or without a weight are learned; if there are none, all soft rules are.

        Parameters
        ----------
        databases
            Evidence, or a list with one entry for each world; `---` lines also separate worlds.
            An unlisted atom is false, and one written `?Atom` is unknown.
        query
            The predicates to explain, given all the others. By default, all that are not closed
            by their declaration.
        hidden
            Predicates whose unlisted atoms are unknown rather than false.
        prior_sd
            Of the Gaussian prior on each weight, whose mean is the weight as written, or 0.
        """
        each = databases if isinstance(databases, list | tuple) else [databases]
        worlds = [database for evidence in each for database in read_databases(evidence)]
        asked = None if query is None else as_names(query)
        program, learning = train(self.program, worlds, asked, as_names(hidden), prior_sd)
        learned = KnowledgeBase.of_program(program)
        learned.learning = learning
        return learned

    def write(self, path: str | Path) -> None:
        """Save the rules as a UTF-8 text file."""
        Path(path).write_text(f"{self}\n", encoding="utf-8")

    def __str__(self) -> str:
        return write_program(self.program)

    def _view(self) -> tuple[str, display.Sections]:
        sections = {
            "Declarations": write_program(replace(self.program, rules=())),
            "Rules": write_program(replace(self.program, domains={}, declarations={})),
        }
        if self.learning is not None:
            outcome = "converged" if self.learning.converged else "not converged"
            sections["Weights"] = f"Learned by {self.learning.method}, {outcome}."
        return "KnowledgeBase", {heading: text for heading, text in sections.items() if text}


def as_names(names: Names) -> set[str]:
    """One predicate's name, or several."""
    return {names} if isinstance(names, str) else set(names)


def _infer(
    program: Program, database: Database, closed: set[str], method: str, also_closed: set[str]
) -> SolvedBeliefs:
    grounding = ground(program, database, closed | also_closed, Context())
    with grounding.explaining():
        return SolvedBeliefs(grounding, [engine_for(grounding.network, method).infer()])


class _OpenedWhenAsked(SolvedBeliefs):
    """Alchemy's default: a predicate that has evidence is closed, unless it is queried."""

    def __init__(self, solve: Callable[[set[str]], SolvedBeliefs], closed: set[str]) -> None:
        self._solve, self._closed = solve, closed
        self._solved: dict[frozenset[str], SolvedBeliefs] = {}
        try:
            shown = self._opening(set())
        except Contradiction:  # which may pass once the queried predicate is open
            shown = self._opening(closed)
        super().__init__(shown.grounding, [shown.solution])

    def query(self, predicate: str) -> pd.DataFrame:
        return self._opening({predicate}).query(predicate)

    def probability(self, formula: str, given: str | None = None, group: object = None) -> float:
        texts = [formula] if given is None else [formula, given]
        formulas = [read_query(text, self.grounding.program.dialect).formula for text in texts]
        asked = {atom.predicate for each in formulas for atom in find(each, Atom)}
        return self._opening(asked).probability(formula, given, group)

    def _opening(self, asked: set[str]) -> SolvedBeliefs:
        opened = frozenset(asked & self._closed)
        if opened not in self._solved:
            self._solved[opened] = self._solve(self._closed - opened)
        return self._solved[opened]
