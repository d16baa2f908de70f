"""Columns that the rules name, read as evidence about their sites."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.data.column import Column
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.logic.constants import canonical
from mlxgp_pymc.logic.errors import Place
from mlxgp_pymc.logic.grounding import Context, Scale
from mlxgp_pymc.logic.language.databases import Facts
from mlxgp_pymc.logic.language.program import Declaration, Program
from mlxgp_pymc.logic.language.syntax import Atom, Measurement, walk
from mlxgp_pymc.mlxgp.gate.built_ins import BUILT_IN

type Use = Literal["truth", "category", "number"]

_FORMS = {"truth": "{}(t)", "category": "{}(Value, t)", "number": "{}(t) < 10"}


@dataclass(frozen=True)
class NamedColumn:
    """A column of the data, and how the rule at `place` uses it."""

    label: str
    use: Use
    place: Place

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Blame the rule for a cell that cannot be read as the rule needs."""
        try:
            yield
        except ValueError as error:
            raise self.place.error(f"{error} {_how(self.label)}") from None


def named_columns(program: Program, table: Table, y: Sequence[str]) -> dict[str, NamedColumn]:
    """The columns that the rules use, by predicate. A built-in predicate is never a column."""
    labels = {canonical(label): label for label in table.frame.columns if isinstance(label, str)}
    found: dict[str, NamedColumn] = {}
    for rule in program.rules:
        for node in walk(rule.formula):
            name = getattr(node, "column", None) or getattr(node, "predicate", None)
            if name not in labels or name in BUILT_IN or name in program.functions:
                continue
            assert isinstance(node, Atom | Measurement)
            if labels[name] in y:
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


def add_column(context: Context, name: str, named: NamedColumn, table: Table, of_row: Ints) -> None:
    """Add what a column says of each site to `context`. `of_row` (rows,) is each row's site."""
    column = table[named.label]
    if named.use == "number":
        with named.reading():
            scale = Scale.of_quantities(column)
        sites, rows = _one_row_for_each_site(column, scale.ranks(column), of_row)
        numbers = np.full(of_row.max() + 1, np.nan)
        numbers[sites] = scale.numbers_of(column.take(rows))
        context.measurements[name] = scale, numbers
        return
    if named.use == "truth":
        with named.reading():
            truths = column.truths
        sites, rows = _one_row_for_each_site(column, truths, of_row)
        arguments, probability = [], truths[rows]
        context.declarations[name] = Declaration(name, ("site",))
    else:
        scale = Scale.of(column)
        sites, rows = _one_row_for_each_site(column, scale.ranks(column), of_row)
        arguments, probability = [column.take(rows)], np.ones(len(rows))
        context.declarations[name] = Declaration(name, (None, "site"), "! ")
        context.categories[name] = [*context.categories.get(name, []), *_categories(column, scale)]
    arguments.append(Column(pd.Series(sites, table.frame.index[rows])))
    origin = f"column {name!r}"
    context.facts.append(
        Facts(name, dict(enumerate(arguments)), probability, origin, sites_coded=True)
    )


def _categories(column: Column, scale: Scale) -> list[object]:
    """Those that the column holds; all that it declares, if it is a Categorical."""
    column.require_one_case()
    if isinstance(column.given.dtype, pd.CategoricalDtype):
        return Column(pd.Series(column.given.cat.categories)).cells.dropna().tolist()
    return scale.values.tolist()


def _one_row_for_each_site(column: Column, codes: Floats, of_row: Ints) -> tuple[Ints, Ints]:
    """The sites with a filled cell, and the first such row of each. Empty cells have NaN codes."""
    stated = np.flatnonzero(~np.isnan(codes))
    sites, first, site = np.unique(of_row[stated], return_index=True, return_inverse=True)
    rows = stated[first]
    differs = np.flatnonzero(codes[stated] != codes[rows[site]])
    if len(differs):
        pair = column.given.iloc[[rows[site[differs[0]]], stated[differs[0]]]]
        (first_label, second_label), (one, other) = pair.index.tolist(), pair.tolist()
        raise ValueError(
            f"Column {pair.name!r}: rows {first_label!r} and {second_label!r} are at one site but "
            f"disagree, with {one!r} and {other!r}. A column that a rule names is evidence about "
            "the site."
        )
    return sites, rows
