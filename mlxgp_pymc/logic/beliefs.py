"""Answers in the user's own names: a table for a predicate, a number for a formula."""

from abc import abstractmethod

import numpy as np
import pandas as pd

from mlxgp_pymc import display
from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.grounding import UNKNOWN, Grounding, Predicate, column_names, describe_atoms
from mlxgp_pymc.logic.limits import MAX_LISTED_ATOMS
from mlxgp_pymc.logic.queries import Question, pose

PREDICATES_SHOWN = 8


class Beliefs(display.Displayed):
    """A distribution over the worlds of some rules and evidence.

    Attributes
    ----------
    method
        How it was computed, such as "junction tree".
    converged
        Whether an iterative method settled. An exact one always does.
    marginals : (total states,)
        The probability of each state of the ground network.
    """

    def __init__(
        self, grounding: Grounding, marginals: Floats, method: str, *, converged: bool
    ) -> None:
        self.grounding, self.marginals = grounding, marginals
        self.method, self.converged = method, converged

    @property
    @abstractmethod
    def error(self) -> float:
        """An estimate of the largest error in an atom's probability; 0 if inference was exact."""

    def query(self, predicate: str) -> pd.DataFrame:
        """Each atom of a predicate: a column for each argument, the group, and `probability`.

        Past a million atoms, those that no fact and no grounding mentions are left out.
        """
        layout = self.grounding.numbering.predicate(predicate)
        arguments, probability = self._atoms(layout, self._keys(layout), self.marginals)
        columns = [d.labels(codes) for d, codes in zip(layout.domains, arguments, strict=True)]
        groups = []
        for at in layout.site_positions[:1]:
            sites = self.grounding.universe.sites
            if sites.groups is not None:
                groups.append(sites.group_name)
                columns.append(sites.groups.values[sites.series[arguments[at]]])
        names = [*column_names([domain.name for domain in layout.domains], groups), *groups]
        return pd.DataFrame({**dict(zip(names, columns, strict=True)), "probability": probability})

    def probability(self, formula: str, given: str | None = None, group: object = None) -> float:
        """The probability of a formula that has no free variables.

        Parameters
        ----------
        given
            A formula that is supposed to hold.
        group
            The series in which the formulas' sites lie.
        """
        asked = pose(self.grounding, formula, group)
        supposed = None if given is None else pose(self.grounding, given, group)
        return float(np.clip(self._probability(asked, supposed), 0, 1))

    def most_likely(self) -> pd.Series:
        """The most probable world: true or false for each atom, indexed by the atom's text.

        The unlisted atoms of closed predicates, which are false, are left out.
        """
        network, universe = self.grounding.network, self.grounding.universe
        chosen = np.zeros(len(network.unary))
        chosen[network.offsets[:-1] + self._best_world()] = 1
        atoms, truths = [], [np.zeros(0, bool)]
        for name, relation in universe.evidence.items():
            if name not in universe.context.derived:
                keys = self._mentioned_keys(relation.predicate)
                arguments, probability = self._atoms(relation.predicate, keys, chosen)
                dialect = self.grounding.program.dialect
                atoms += describe_atoms(relation.predicate, arguments, len(probability), dialect)
                truths.append(probability == 1)
        return pd.Series(np.concatenate(truths), pd.Index(atoms, name="atom"), name="true")

    @abstractmethod
    def _probability(self, asked: Question, supposed: Question | None) -> float: ...

    @abstractmethod
    def _best_world(self) -> Ints: ...

    def _view(self) -> tuple[str, display.Sections]:
        numbering = self.grounding.numbering
        unknown = [name for name, p in numbering.predicates.items() if len(numbering.keys(p))]
        title = f"Beliefs by {self.method}" + ("" if self.converged else ", not converged")
        title += f", to within about {self.error:.2g}" if 0 < self.error < 1 else ""
        sections: dict[str, str | pd.DataFrame] = {
            name: Beliefs.query(self, name) for name in unknown[:PREDICATES_SHOWN]
        }
        if others := unknown[PREDICATES_SHOWN:]:
            sections["Other predicates"] = ", ".join(others)
        return title, sections

    def _keys(self, predicate: Predicate) -> Ints:
        if predicate.variable_count <= MAX_LISTED_ATOMS:
            return predicate.all_keys()
        return self._mentioned_keys(predicate)

    def _mentioned_keys(self, predicate: Predicate) -> Ints:
        listed = self.grounding.universe.evidence[predicate.name].keys
        return np.union1d(listed, self.grounding.numbering.keys(predicate))

    def _atoms(
        self, predicate: Predicate, keys: Ints, by_state: Floats
    ) -> tuple[list[Ints], Floats]:
        """The arguments of these variables' atoms, and each atom's entry in `by_state`."""
        grounding, states = self.grounding, predicate.atom_states
        known = grounding.universe.evidence[predicate.name].known_states(keys)[:, None]
        probability = np.where(known == UNKNOWN, 1 / max(predicate.cardinality, 1), known == states)
        variables = grounding.numbering.variables(predicate, keys)
        inferred = variables >= 0
        probability[inferred] = by_state[
            grounding.network.offsets[variables[inferred], None] + states
        ]
        arguments = predicate.arguments(np.repeat(keys, len(states)), np.tile(states, len(keys)))
        return arguments, probability.ravel().clip(0, 1)
