"""Columns that the rules name, read as evidence about their sites."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.data import tables
from mlxgp_pymc.logic.constants import canonical
from mlxgp_pymc.logic.errors import Place
from mlxgp_pymc.logic.language.program import Program
from mlxgp_pymc.logic.language.syntax import Atom, Measurement, walk

BUILT_IN = ("expert", "first", "last", "near")

type Use = Literal["truth", "category", "number"]

_FORMS = {"truth": "{}(t)", "category": "{}(Value, t)", "number": "{}(t) < 10"}


@dataclass(frozen=True)
class NamedColumn:
    """A column of the data, and how the rule at `place` uses it."""

    label: str
    use: Use
    place: Place


def named_columns(program: Program, data: pd.DataFrame, y: str) -> dict[str, NamedColumn]:
    """The columns that the rules use, by predicate. A built-in predicate is never a column."""
    labels = {canonical(label): label for label in data.columns if isinstance(label, str)}
    found: dict[str, NamedColumn] = {}
    for rule in program.rules:
        for node in walk(rule.formula):
            name = getattr(node, "column", None) or getattr(node, "predicate", None)
            if name not in labels or name in BUILT_IN:
                continue
            assert isinstance(node, Atom | Measurement)
            if labels[name] == y:
                raise rule.place.error(
                    f"A rule cannot name {name}, which is y: the experts already explain it, and "
                    "it would count twice."
                )
            use = _use(node, rule.place)
            first = found.setdefault(name, NamedColumn(labels[name], use, rule.place))
            if first.use != use:
                raise rule.place.error(
                    f"The column {name!r} is used as {_FORMS[use].format(name)} here, and as "
                    f"{_FORMS[first.use].format(name)} on line {first.place.line}."
                )
    return found


def _use(node: Atom | Measurement, place: Place) -> Use:
    if isinstance(node, Measurement):
        return "number"
    if len(node.parts) not in {1, 2}:
        raise place.error(
            f"{node.predicate} is a column, so it takes 1 or 2 arguments. {_how(node.predicate)}"
        )
    return "truth" if len(node.parts) == 1 else "category"


def _how(name: str) -> str:
    truth, category, number = (form.format(name) for form in _FORMS.values())
    return f"Write {truth} for true or false, {category} for a category, and {number} for a number."


def read_cells(named: NamedColumn, cells: pd.Series) -> pd.Series:
    """A column as 1 and 0, as labels, or as numbers or times; an empty cell is missing."""
    try:
        if named.use == "truth":
            return pd.Series(tables.truths(cells), cells.index, name=cells.name)
        tidied = tables.tidy(cells)
        is_time = pd.api.types.infer_dtype(tidied).startswith(("date", "timedelta"))
        if named.use == "category" or is_time or tidied.dtype.kind in "mM":
            return tidied
        numbers = tables.numbers(cells, allow_missing=True)
        return (
            tidied if tidied.dtype.kind == "f" else pd.Series(numbers, cells.index, name=cells.name)
        )
    except ValueError as error:
        raise named.place.error(f"{error} {_how(named.label)}") from None


def row_of_each_site(cells: pd.Series, codes: Ints | Floats, of_row: Ints) -> Ints:
    """(sites,) a row whose cell speaks for the site; -1 if all are empty, that is, NaN `codes`."""
    stated = np.flatnonzero(~np.isnan(codes))
    speaker = np.full(of_row.max() + 1, -1)
    speaker[of_row[stated[::-1]]] = stated[::-1]
    differs = stated[codes[stated] != codes[speaker[of_row[stated]]]]
    if len(differs):
        pair = cells.iloc[[speaker[of_row[differs[0]]], differs[0]]]
        (first, second), (one, other) = pair.index.tolist(), pair.tolist()
        raise ValueError(
            f"Column {cells.name!r}: rows {first!r} and {second!r} are at one site but disagree, "
            f"with {one!r} and {other!r}. A column that a rule names is evidence about the site."
        )
    return speaker
