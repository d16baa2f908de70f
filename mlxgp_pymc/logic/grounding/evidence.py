"""Code the facts about one predicate, and combine them into what is known of each variable."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.errors import RuleError
from mlxgp_pymc.logic.grounding.algebra import Join, distinct_rows, position_in
from mlxgp_pymc.logic.grounding.types.domains import SiteDomain
from mlxgp_pymc.logic.grounding.types.predicates import Predicate
from mlxgp_pymc.logic.language.databases import Facts
from mlxgp_pymc.ragged import runs
from mlxgp_pymc.resources import require_memory
from mlxgp_pymc.wording import suggestion

UNKNOWN = -1
ROUNDING = 1e-9
MAX_QUOTED = 8


@dataclass(frozen=True)
class CodedFacts:
    """All the facts about one predicate.

    Attributes
    ----------
    keys, states, probability : (statements,)
        The atom, as `Predicate` numbers it, and what is said of it.
    source, row : (statements,)
        The index into `facts`, and the row there.
    """

    predicate: Predicate
    facts: Sequence[Facts]
    keys: Ints
    states: Ints
    probability: Floats
    source: Ints
    row: Ints

    @classmethod
    def of(cls, predicate: Predicate, facts: Sequence[Facts]) -> "CodedFacts":
        """Code `facts`, refusing constants that the predicate's types do not have."""
        nothing = np.zeros(0, np.int64)
        coded: list[tuple[Ints, Ints, Floats, Ints, Ints]] = [
            (nothing, nothing, np.zeros(0), nothing, nothing)
        ]
        for source, each in enumerate(facts):
            rows, arguments = _coded(predicate, each)
            atoms = predicate.keys(arguments, len(rows)), predicate.states(arguments, len(rows))
            coded.append((*atoms, each.probability[rows], np.full(len(rows), source), rows))
        return cls(predicate, facts, *map(np.concatenate, zip(*coded, strict=True)))

    def quote(self, statements: Ints) -> list[str]:
        """Where the first few of these statements were made."""
        return [self.facts[self.source[at]].where(self.row[at]) for at in statements[:MAX_QUOTED]]


def _coded(predicate: Predicate, facts: Facts) -> tuple[Ints, list[Ints]]:
    """The row of each statement, and its arguments. One fact may hold in several series."""
    arguments = []
    for at, domain in enumerate(predicate.domains):
        given = facts.columns[at]
        is_index = facts.sites_coded and isinstance(domain, SiteDomain)
        codes = given.cells.to_numpy() if is_index else domain.scale.codes(given)
        if (codes < 0).any():
            row = int(np.argmax(codes < 0))
            raise facts.error(row, domain.unknown(given.cells.iloc[row]))
        arguments.append(codes)
    if facts.sites_coded or not predicate.site_positions:
        if len(facts.arguments) > len(arguments):
            raise RuleError(
                f"{predicate.name} has no site, so it is shared by all the series. Drop the "
                f"column {list(facts.arguments)[-1]!r} from {facts.origin}."
            )
        return np.arange(len(facts.probability)), arguments
    return _at_sites(predicate, facts, arguments)


def _at_sites(predicate: Predicate, facts: Facts, values: list[Ints]) -> tuple[Ints, list[Ints]]:
    first = predicate.site_positions[0]
    sites, size = predicate.domains[first], len(facts.probability)
    assert isinstance(sites, SiteDomain)
    named = _series(facts, sites, len(values))
    if named is None:
        rows, found = Join([(values[first], sites.value_codes)], size, sites.size).rows()
        series = sites.series[found]
    else:
        rows, series = np.arange(size), named
    arguments = [codes[rows] for codes in values]
    for at in predicate.site_positions:
        arguments[at] = sites.find(series, arguments[at])
    exists = np.all([arguments[at] >= 0 for at in predicate.site_positions], axis=0)
    is_unplaced = np.bincount(rows[exists], minlength=size) == 0
    if is_unplaced.any():
        row = int(np.argmax(is_unplaced))
        where = " in any one series" if named is None else sites.series_named(named[row])
        raise facts.error(
            row, f"There is no such site{where}. Add a row for it to the data, with y missing."
        )
    return rows[exists], [codes[exists] for codes in arguments]


def _series(facts: Facts, sites: SiteDomain, arity: int) -> Ints | None:
    """The series of each fact. Text names none, and holds in every series that has its sites."""
    if sites.groups is not None and len(facts.arguments) > arity:
        given = facts.columns[arity]
        series = sites.groups.codes(given)
        if (series < 0).any():
            row = int(np.argmax(series < 0))
            label, known = given.cells.iloc[row : row + 1].tolist()[0], sites.groups.values.tolist()
            problem = f"The data have no {sites.group_name} {label!r}.{suggestion(label, known)}"
            raise facts.error(row, problem)
        return series
    if sites.series_count == 1:
        return np.zeros(len(facts.probability), np.int64)
    if isinstance(facts.origin, str):
        raise RuleError(
            f"Sites are per series, so {facts.origin} needs a column {sites.group_name!r}."
        )
    return None


@dataclass(frozen=True)
class PredicateEvidence:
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
    statements: CodedFacts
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


def combine_facts(
    statements: CodedFacts, *, closed: bool, kept: bool, covers_new_sites: bool
) -> PredicateEvidence:
    """Combine the facts about each variable into a known state or a likelihood.

    Variables are `kept` if they must stay in the network even when they are known.
    """
    predicate = statements.predicate
    keys, variable = np.unique_inverse(statements.keys)
    stated = _distinct(statements, variable)
    variable, state = variable[stated], statements.states[stated]
    probability = statements.probability[stated]
    _check_totals(statements, stated, variable, len(keys))
    if predicate.function:
        _check_table(statements, stated)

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
    return PredicateEvidence(predicate, statements, keys, states, likelihoods, default, complete)


def _distinct(statements: CodedFacts, variable: Ints) -> Ints:
    """One statement for each atom that has a probability. Repeats must agree."""
    stated = np.flatnonzero(~np.isnan(statements.probability))
    first, atom = distinct_rows([variable[stated], statements.states[stated]], len(stated))
    probability = statements.probability[stated]
    differs = np.abs(probability - probability[first[atom]]) > ROUNDING
    if differs.any():
        second = int(np.argmax(differs))
        both = stated[[first[atom[second]], second]]
        raise _error(statements, both, "The evidence contradicts itself.")
    return stated[first]


def _check_totals(statements: CodedFacts, stated: Ints, variable: Ints, count: int) -> None:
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


def _check_table(statements: CodedFacts, stated: Ints) -> None:
    name, values = statements.predicate.name, statements.predicate.domains[-1]
    if len(doubted := np.flatnonzero(statements.probability != 1)):
        raise _error(statements, doubted, f"{name} is a function, so its values must be certain.")
    arguments = statements.keys[stated] // max(values.radix, 1)
    if len(repeated := np.flatnonzero(np.diff(arguments) == 0)):
        problem = f"{name} is a function, but it has two values for the same arguments."
        raise _error(statements, stated[repeated[0] :][:2], problem)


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


def _error(statements: CodedFacts, rows: Ints, problem: str) -> RuleError:
    return RuleError("\n  ".join([problem, *statements.quote(rows)]))
