"""Read evidence, from `.db` text or from tables, into columns of facts."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.data.tables import column, numbers, reject_rows, tidy, trimmed
from mlxgp_pymc.logic.constants import NAME, Value, canonical, read_constant
from mlxgp_pymc.logic.errors import Place, RuleError
from mlxgp_pymc.logic.language.source import SourceText, read_domain, split_items, statements

type EvidencePart = str | Path | SourceText | Mapping[str, pd.DataFrame]
type EvidenceLike = EvidencePart | Sequence[EvidencePart] | None

_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_FACT = re.compile(
    rf"(?:(?P<probability>{_NUMBER})\s+)?(?P<sign>[!¬?]?)\s*(?P<predicate>{NAME})\s*+"
    rf"(?:\((?P<arguments>.*)\))?\s*(?P<value>{_NUMBER})?\.?"
)


@dataclass(frozen=True)
class Facts:
    """Statements about one predicate, from one source.

    Attributes
    ----------
    arguments
        A row for each fact. From a table it may also hold the group column.
    probability : (facts,)
        1 for true, 0 for false, NaN for unknown, and otherwise a likelihood.
    origin
        The statement of each fact, or the name of their table.
    sites_coded
        Whether sites are given by their index instead of their value.
    """

    predicate: str
    arguments: pd.DataFrame
    probability: Floats
    origin: Sequence[Place] | str
    sites_coded: bool = False

    def where(self, row: int) -> str:
        """Where the fact in `row` was stated."""
        if not isinstance(self.origin, str):
            return str(self.origin[row])
        return f"{self.origin}, row {self.arguments.index[row : row + 1].tolist()[0]!r}"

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
    """

    facts: list[Facts] = field(default_factory=list)
    domains: dict[str, list[Value]] = field(default_factory=dict)
    domain_places: dict[str, Place] = field(default_factory=dict)
    bare_names: dict[str, Place] = field(default_factory=dict)


def evidence_parts(evidence: EvidenceLike) -> list[SourceText | dict[str, pd.DataFrame]]:
    """The evidence as texts and copies of tables, with any files read."""
    given = (
        [] if evidence is None else evidence if isinstance(evidence, list | tuple) else [evidence]
    )
    parts: list[SourceText | dict[str, pd.DataFrame]] = []
    for part in given:
        if isinstance(part, str | Path | SourceText):
            parts.append(SourceText.of(part, "evidence"))
        elif isinstance(part, Mapping) and all(isinstance(t, pd.DataFrame) for t in part.values()):
            parts.append({predicate: table.copy() for predicate, table in part.items()})
        else:
            raise TypeError(
                "Expected the evidence as text, a Path, {predicate: DataFrame}, or a list of those."
            )
    return parts


def read_databases(evidence: EvidenceLike) -> list[Database]:
    """The evidence as one database, or as several where `---` lines separate them."""
    databases = [Database()]
    for part in evidence_parts(evidence):
        if isinstance(part, dict):
            databases[-1].facts += [_read_table(name, table) for name, table in part.items()]
            continue
        sections: list[list[Place]] = [[]]
        for place in statements(part):
            if place.text == "---":
                sections.append([])
            else:
                sections[-1].append(place)
        for number, section in enumerate(filter(None, sections)):
            databases += [Database()] if number else []
            _read_text(section, databases[-1])
    return databases


def read_database(evidence: EvidenceLike) -> Database:
    """The evidence about a single world."""
    databases = read_databases(evidence)
    if len(databases) > 1:
        raise RuleError(
            f"The evidence holds {len(databases)} databases, separated by --- lines. Inference "
            "takes one; only learning takes several."
        )
    return databases[0]


def _read_text(places: list[Place], database: Database) -> None:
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
                if re.fullmatch(rf"\??{NAME}", token):
                    database.bare_names.setdefault(token, place)
        found[predicate, len(tokens)].append(([constants[t] for t in tokens], probability, place))
    for (predicate, _), facts in found.items():
        arguments, probabilities, origin = zip(*facts, strict=True)
        table = pd.DataFrame(list(arguments), dtype=object)
        database.facts.append(Facts(predicate, table, np.array(probabilities), origin))


def _read_fact(place: Place) -> tuple[str, list[str], float]:
    fact = _FACT.fullmatch(place.text)
    if not fact and re.match(r"\w+\s*=\s*\w+\(", place.text):
        raise place.unsupported("Function mappings")
    if not fact:
        raise place.error(
            "Syntax error. Write one fact to a line, such as Smokes(Anna), !Smokes(Bob), "
            "?Smokes(Chris) or 0.8 Smokes(Dana)."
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


def _read_table(predicate: str, table: pd.DataFrame) -> Facts:
    name = f"the evidence table {predicate!r}"
    table = trimmed(table, (), name).dropna(how="all")
    # A separator at the end of each line of a file leaves an empty, unnamed column.
    blank = table.columns.astype(str).str.startswith("Unnamed: ") & table.isna().all().to_numpy()
    table = table.loc[:, ~blank]
    arguments: dict[Hashable, pd.Series] = {}
    probability: Floats = np.ones(len(table))
    try:
        for label in table.columns:
            values = column(table, label, name)
            if str(label).strip().lower() == "probability":
                probability = numbers(values, allow_missing=True)
                reject_rows(values, (probability < 0) | (probability > 1), "is not a probability")
            else:
                arguments[label] = tidy(values).reset_index(drop=True)
                reject_rows(values, arguments[label].isna().to_numpy(), "is missing")
    except ValueError as error:
        raise RuleError(f"In {name}: {error}") from None
    frame = pd.DataFrame(arguments, index=pd.RangeIndex(len(table))).set_axis(table.index)
    return Facts(str(canonical(predicate)), frame, probability, name)
