"""Read evidence, from `.db` text or from tables, into columns of facts."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.data.column import Column
from mlxgp_pymc.data.table import Frame, Table, is_frame
from mlxgp_pymc.logic.constants import NAME, PLAIN_NAME, STRING, Value, canonical, read_constant
from mlxgp_pymc.logic.errors import Place, RuleError
from mlxgp_pymc.logic.language.source import SourceText, read_domain, split_items, statements

type EvidencePart = str | Path | Mapping[str, Frame]
type EvidenceLike = EvidencePart | Sequence[EvidencePart] | None

_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_FACT = re.compile(
    rf"(?:(?P<probability>{_NUMBER})\s+)?(?P<sign>[!¬?]?)\s*(?P<predicate>{NAME})\s*+"
    rf"(?:\((?P<arguments>.*)\))?\s*(?P<value>{_NUMBER})?\.?"
)
_FUNCTION_VALUE = re.compile(
    rf"(?P<value>{STRING}|[^\s=!?(),]++)\s*=\s*(?P<function>{NAME})\s*\((?P<arguments>.*)\)\.?"
)


@dataclass(frozen=True)
class Facts:
    """Statements about one predicate, from one source.

    Attributes
    ----------
    arguments
        A column for each argument, by its header. A table may also give the group column.
    probability : (facts,)
        1 for true, 0 for false, NaN for unknown, and otherwise a likelihood.
    origin
        The statement of each fact, or the name of their table.
    sites_coded
        Whether sites are given by their index instead of their value.
    """

    predicate: str
    arguments: dict[Hashable, Column]
    probability: Floats
    origin: Sequence[Place] | str
    sites_coded: bool = False

    @property
    def columns(self) -> list[Column]:
        return list(self.arguments.values())

    def where(self, row: int) -> str:
        """Where the fact in `row` was stated."""
        if not isinstance(self.origin, str):
            return str(self.origin[row])
        labels = self.columns[0].given.index[row : row + 1].tolist() if self.arguments else [row]
        return f"{self.origin}, row {labels[0]!r}"

    def error(self, row: int, problem: str) -> RuleError:
        """The error to raise for a `problem` with the fact in `row`."""
        return RuleError(f"{problem}\n  {self.where(row)}")


@dataclass
class Database:
    """The evidence about one world.

    Attributes
    ----------
    domains, domain_places
        Constants that the evidence adds to types, and where it does.
    bare_names
        The first use of each constant that is written without quotes.
    parts
        The texts and tables from which it was read.
    """

    facts: list[Facts] = field(default_factory=list)
    domains: dict[str, list[Value]] = field(default_factory=dict)
    domain_places: dict[str, Place] = field(default_factory=dict)
    bare_names: dict[str, Place] = field(default_factory=dict)
    parts: list[SourceText | dict[str, Table]] = field(default_factory=list)

    def to_state(self) -> list[str | dict[str, pd.DataFrame]]:
        """Evidence that reads back to this database without any file."""
        return [
            {name: table.frame for name, table in part.items()}
            if isinstance(part, dict)
            else part.with_includes()
            for part in self.parts
        ]


def read_database(evidence: EvidenceLike) -> Database:
    """The evidence about a single world."""
    database, *others = read_databases(evidence)
    if others:
        raise RuleError(
            f"The evidence holds {1 + len(others)} databases, separated by --- lines. Inference "
            "takes one; only learning takes several."
        )
    return database


def written(constants: Iterable[Value]) -> Column:
    """Constants as a column. They are read already, and "" among them is no empty cell."""
    column = Column(pd.Series(list(constants), dtype=object))
    column.cells = column.given
    return column


def read_databases(evidence: EvidenceLike) -> list[Database]:
    """The evidence as one database, or as several where `---` lines separate them."""
    if not isinstance(evidence, list | tuple):
        return read_databases([] if evidence is None else [evidence])  # type: ignore[list-item]
    databases = [Database()]
    for part in evidence:
        if isinstance(part, Mapping) and all(map(is_frame, part.values())):
            tables = {name: Table(part[name], (), f"the evidence table {name!r}") for name in part}
            databases[-1].parts.append(tables)
            databases[-1].facts += [_read_table(name, table) for name, table in tables.items()]
            continue
        if not isinstance(part, str | Path):
            raise TypeError(
                "Expected the evidence as text, a Path, {predicate: DataFrame}, or a list of those."
            )
        databases[-1].parts.append(source := SourceText.of(part, "evidence"))
        sections = groupby(statements(source), lambda place: place.text != "---")
        for number, section in enumerate(places for are_facts, places in sections if are_facts):
            if number:
                databases.append(Database())
            _read_text(section, databases[-1])
    return databases


def _read_text(places: Iterable[Place], database: Database) -> None:
    found: dict[tuple[str, int], list[tuple[list[Value], float, Place]]] = defaultdict(list)
    constants: dict[str, Value] = {}
    for place in places:
        if domain := read_domain(place):
            database.domains.setdefault(domain[0], []).extend(domain[1])
            database.domain_places[domain[0]] = place
            continue
        predicate, tokens, probability = _read_fact(place)
        for token in tokens:
            if token not in constants:
                constants[token] = read_constant(token)
                if re.fullmatch(rf"\??{PLAIN_NAME}", token):
                    database.bare_names.setdefault(token, place)
        found[predicate, len(tokens)].append(([constants[t] for t in tokens], probability, place))
    for (predicate, _), facts in found.items():
        arguments, probabilities, origin = zip(*facts, strict=True)
        columns = map(written, zip(*arguments, strict=True))
        database.facts.append(
            Facts(predicate, dict(enumerate(columns)), np.array(probabilities), origin)
        )


def _read_fact(place: Place) -> tuple[str, list[str], float]:
    fact = _FACT.fullmatch(place.text)
    if not fact and (value := _FUNCTION_VALUE.fullmatch(place.text)):
        return value["function"], [*split_items(value["arguments"], place), value["value"]], 1.0
    if not fact:
        raise place.error(
            "Syntax error. Write one fact to a line, such as Smokes(Anna), !Smokes(Bob), "
            "?Smokes(Chris), 0.8 Smokes(Dana) or Anna = mother(Bob)."
        )
    if fact["value"]:
        raise place.error(
            "Hybrid (real-valued) facts are not supported. A probability goes before the atom."
        )
    probability = float(fact["probability"] or 1)
    if not 0 <= probability <= 1:
        raise place.error("A probability must lie between 0 and 1.")
    signed = {"": probability, "?": math.nan}.get(fact["sign"], 1 - probability)
    return fact["predicate"], split_items(fact["arguments"] or "", place), signed


def _read_table(predicate: str, table: Table) -> Facts:
    empty = table.frame.isna()
    table = table.take(~empty.all(axis="columns").to_numpy())
    arguments: dict[Hashable, Column] = {}
    probability: Floats = np.ones(len(table))
    try:
        for label, is_empty in empty.all().items():
            if str(label).strip().lower() == "probability":
                probability = table[label].numbers
                table[label].reject((probability < 0) | (probability > 1), "is not a probability")
            # A separator at the end of each line of a file leaves an empty, unnamed column.
            elif not (is_empty and str(label).startswith("Unnamed: ")):
                arguments[label] = table[label].complete()
    except ValueError as error:
        raise RuleError(f"In {table.title}: {error}") from None
    return Facts(str(canonical(predicate)), arguments, probability, table.title)
