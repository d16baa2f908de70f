"""What the data add to the rules: sites, experts, built-in predicates and columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.data import tables
from mlxgp_pymc.logic.grounding.plans import UNORDERED
from mlxgp_pymc.logic.grounding.types.context import Context
from mlxgp_pymc.logic.grounding.types.domains import Constants, TypeDomain
from mlxgp_pymc.logic.grounding.types.scales import Scale
from mlxgp_pymc.logic.language.databases import Database, Facts
from mlxgp_pymc.logic.language.program import Declaration, Program
from mlxgp_pymc.logic.language.syntax import Atom, find
from mlxgp_pymc.mlxgp.gate.columns import BUILT_IN, NamedColumn, read_cells, row_of_each_site
from mlxgp_pymc.mlxgp.gate.sites import Sites

DERIVED = ("first", "last", "near")


def context_of(
    data: pd.DataFrame,
    sites: Sites,
    experts: Sequence[str],
    program: Program,
    columns: dict[str, NamedColumn],
) -> Context:
    """The context in which `program` is grounded."""
    context = Context(
        sites.domain,
        _domains(sites, experts),
        {"expert": Declaration("expert", ("expert", "site"), "! ")},
        leading="expert",
        derived=DERIVED,
        other_names=(*BUILT_IN, *(label for label in data.columns if isinstance(label, str))),
    )
    users = {a.predicate: r.place for r in program.rules[::-1] for a in find(r.formula, Atom)}
    for name in DERIVED:
        if name != "near" and name in users and not sites.ordered:
            raise users[name].error(UNORDERED)
        if name in users if name == "near" else sites.ordered:
            _add_derived(context, name, sites)
    for name, named in columns.items():
        _add_column(context, name, named, tables.column(data, named.label), sites)
    return context


def check_evidence(database: Database) -> None:
    """Refuse facts about the predicates that follow from the sites."""
    for facts in database.facts:
        if facts.predicate in DERIVED and len(facts.probability):
            problem = f"{facts.predicate} is built in. Give your own predicate another name."
            raise facts.error(0, problem)


def _domains(sites: Sites, experts: Sequence[str]) -> dict[str, TypeDomain]:
    names = Constants("expert", experts, declared=True)
    if names.size < len(experts):
        raise ValueError(f"Rules could not tell these experts apart: {list(experts)}.")
    return {str(sites.domain.name): sites.domain, "site": sites.domain, "expert": names}


def _add_derived(context: Context, name: str, sites: Sites) -> None:
    starts = sites.domain.starts
    if name == "near":
        atoms = np.concatenate([sites.neighbourhood.pairs, sites.neighbourhood.pairs[:, ::-1]])
    else:
        atoms = (starts[:-1] if name == "first" else starts[1:] - 1)[:, None]
    context.declarations[name] = Declaration(name, ("site",) * atoms.shape[1], closed=True)
    context.facts.append(Facts(name, pd.DataFrame(atoms), np.ones(len(atoms)), name, True))


def _add_column(
    context: Context, name: str, named: NamedColumn, given: pd.Series, sites: Sites
) -> None:
    cells = read_cells(named, given)
    scale = Scale.of(cells)
    speaker = row_of_each_site(given, scale.ranks(cells), sites.of_row)
    known = np.flatnonzero(speaker >= 0)
    stated = cells.iloc[speaker[known]]
    if named.use == "number":
        numbers = np.full(sites.count, np.nan)
        numbers[known] = scale.numbers_of(stated)
        context.measurements[name] = scale, numbers
    elif named.use == "truth":
        context.declarations[name] = Declaration(name, ("site",))
        context.facts.append(_facts(name, stated, known, stated.to_numpy(float), {}))
    else:
        tables.require_one_case(given)
        is_categorical = isinstance(given.dtype, pd.CategoricalDtype)
        listed = tables.tidy(pd.Series(given.cat.categories)) if is_categorical else scale.values
        context.categories[name] = listed.dropna().tolist()
        context.declarations[name] = Declaration(name, (None, "site"), "! ")
        context.facts.append(
            _facts(name, stated, known, np.ones(len(known)), {"value": stated.array})
        )


def _facts(
    name: str, cells: pd.Series, sites: Ints, probability: Floats, others: dict[str, object]
) -> Facts:
    arguments = pd.DataFrame({**others, "site": sites}, index=cells.index)
    return Facts(name, arguments, probability, f"column {name!r}", sites_coded=True)
