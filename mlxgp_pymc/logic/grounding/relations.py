"""What the evidence says about each variable of one predicate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.errors import RuleError
from mlxgp_pymc.logic.grounding.predicates import Predicate
from mlxgp_pymc.logic.grounding.statements import Statements
from mlxgp_pymc.logic.grounding.tuples import position_in, row_keys, runs
from mlxgp_pymc.resources import require_memory

UNKNOWN = -1
ROUNDING = 1e-9


@dataclass(frozen=True)
class Relation:
    """The evidence on a predicate.

    Attributes
    ----------
    keys, states : (listed,)
        The variables that have evidence, sorted, and the state of each or `UNKNOWN`.
    likelihoods : (listed and unknown, cardinality)
    default
        The state of the variables that are not listed.
    complete
        Whether every atom that may be true belongs to a listed variable.
    """

    predicate: Predicate
    statements: Statements
    keys: Ints
    states: Ints
    likelihoods: Floats
    default: int
    complete: bool

    @cached_property
    def informative(self) -> bool:
        """Whether any atom's truth is known."""
        return self.default != UNKNOWN or bool((self.states != UNKNOWN).any())

    @cached_property
    def possible(self) -> list[Ints]:
        """The listed atoms that may be true, as a column for each argument."""
        return possible_atoms(self.predicate, self.keys, self.states)[1]

    def known_states(self, keys: Ints) -> Ints:
        """The state of each variable, or `UNKNOWN`."""
        return np.append(self.states, self.default)[position_in(self.keys, keys)]


def possible_atoms(predicate: Predicate, keys: Ints, states: Ints) -> tuple[Ints, list[Ints]]:
    """The atoms that may be true in these variables: the variable's row, and the arguments."""
    unknown = states == UNKNOWN
    counts = np.where(unknown, len(predicate.atom_states), states != predicate.false_state)
    rows, true_states = runs(np.where(unknown, 0 if predicate.marked else 1, states), counts)
    return rows, predicate.arguments(keys[rows], true_states)


def relate(statements: Statements, *, closed: bool, kept: bool, covers_new_sites: bool) -> Relation:
    """Combine the facts about each variable into a known state or a likelihood.

    Variables are `kept` if they must stay in the network even when they are known.
    """
    predicate = statements.predicate
    keys, variable = np.unique_inverse(statements.keys)
    stated = _distinct(statements, variable)
    variable, state = variable[stated], statements.states[stated]
    probability = statements.probability[stated]
    _check_totals(statements, stated, variable, len(keys))

    states = np.full(len(keys), UNKNOWN)
    if not kept:
        alone = np.bincount(variable, probability, len(keys)) == 1
        certain = (probability == 1) & alone[variable]
        states[variable[certain]] = state[certain]
    unknown = np.flatnonzero(states == UNKNOWN)
    row = position_in(unknown, variable)
    listed = row >= 0
    likelihoods = _likelihoods(
        predicate, len(unknown), row[listed], state[listed], probability[listed]
    )
    if not kept:
        settled = np.count_nonzero(likelihoods, axis=1) == 1
        states[unknown[settled]] = np.nonzero(likelihoods[settled])[1]
        likelihoods = likelihoods[~settled]

    default = predicate.false_state if closed else UNKNOWN
    all_listed = len(keys) == predicate.variable_count and not kept
    complete = default != UNKNOWN or (all_listed and covers_new_sites and bool(predicate.marked))
    return Relation(predicate, statements, keys, states, likelihoods, default, complete)


def _distinct(statements: Statements, variable: Ints) -> Ints:
    """One statement for each atom that has a probability. Repeats must agree."""
    stated = np.flatnonzero(~np.isnan(statements.probability))
    atoms = row_keys([variable[stated], statements.states[stated]], len(stated))
    _, first, atom = np.unique(atoms, return_index=True, return_inverse=True)
    probability = statements.probability[stated]
    differs = np.abs(probability - probability[first[atom]]) > ROUNDING
    if differs.any():
        second = int(np.argmax(differs))
        both = stated[[first[atom[second]], second]]
        raise _error(statements, both, "The evidence contradicts itself.")
    return stated[first]


def _check_totals(statements: Statements, stated: Ints, variable: Ints, count: int) -> None:
    predicate, probability = statements.predicate, statements.probability[stated]
    total = np.bincount(variable, probability, count)
    all_listed = np.bincount(variable, minlength=count) == predicate.cardinality
    problems = {
        "several are true": np.bincount(variable, probability == 1, count) > 1,
        "all are false": all_listed & (total == 0),
        "their probabilities add up to more than 1": ~all_listed & (total > 1 + 1e-6),
    }
    for problem, wrong in problems.items():
        if wrong.any():
            rows = stated[variable == np.argmax(wrong)]
            message = f"One of these atoms of {predicate.name} holds, but {problem}."
            raise _error(statements, rows, message)


def _likelihoods(
    predicate: Predicate, count: int, row: Ints, state: Ints, probability: Floats
) -> Floats:
    """The listed probabilities, with the remainder shared among the states that are not listed."""
    remedy = "List only what is true, or give its marked argument fewer constants."
    require_memory(24.0 * count * predicate.cardinality, f"Evidence on {predicate.name}", remedy)
    remainder = 1 - np.bincount(row, probability, count)
    if predicate.marked:
        remainder[remainder < ROUNDING] = 0
    unlisted = np.maximum(predicate.cardinality - np.bincount(row, minlength=count), 1)
    likelihoods = np.repeat((remainder / unlisted)[:, None], predicate.cardinality, axis=1)
    likelihoods[row, state] = probability
    return likelihoods


def _error(statements: Statements, rows: Ints, problem: str) -> RuleError:
    return RuleError("\n  ".join([problem, *statements.quote(rows)]))
