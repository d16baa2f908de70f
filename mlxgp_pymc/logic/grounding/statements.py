"""Facts with their constants coded, each still able to say where it came from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.domains import SiteDomain
from mlxgp_pymc.logic.errors import RuleError
from mlxgp_pymc.logic.evidence import Facts
from mlxgp_pymc.logic.grounding.predicates import Predicate
from mlxgp_pymc.logic.grounding.tuples import Join
from mlxgp_pymc.wording import suggestion

MAX_QUOTED = 8


@dataclass(frozen=True)
class Statements:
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
    def of(cls, predicate: Predicate, facts: Sequence[Facts]) -> "Statements":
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
        given = facts.arguments.iloc[:, at]
        is_index = facts.sites_coded and isinstance(domain, SiteDomain)
        codes = given.to_numpy() if is_index else domain.scale.codes(given)
        if (codes < 0).any():
            row = int(np.argmax(codes < 0))
            raise facts.error(row, domain.unknown(given.iloc[row]))
        arguments.append(codes)
    if facts.sites_coded or not predicate.site_positions:
        if facts.arguments.shape[1] > len(arguments):
            raise RuleError(
                f"{predicate.name} has no site, so it is shared by all the series. Drop the "
                f"column {facts.arguments.columns[-1]!r} from {facts.origin}."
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
    homeless = np.bincount(rows[exists], minlength=size) == 0
    if homeless.any():
        row = int(np.argmax(homeless))
        where = " in any one series" if named is None else sites.series_named(named[row])
        raise facts.error(
            row, f"There is no such site{where}. Add a row for it to the data, with y missing."
        )
    return rows[exists], [codes[exists] for codes in arguments]


def _series(facts: Facts, sites: SiteDomain, arity: int) -> Ints | None:
    """The series of each fact. Text names none, and holds in every series that has its sites."""
    if sites.groups is not None and facts.arguments.shape[1] > arity:
        given = facts.arguments.iloc[:, arity]
        series = sites.groups.codes(given)
        if (series < 0).any():
            row = int(np.argmax(series < 0))
            label, known = given.iloc[row : row + 1].tolist()[0], sites.groups.values.tolist()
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
