"""Compile a formula that is asked about, and ground it in one or many cases."""

from dataclasses import dataclass, replace

import numpy as np

from mlxgp_pymc.logic.errors import RuleError
from mlxgp_pymc.logic.grounding import (
    CASE,
    SERIES,
    Bindings,
    Circuit,
    Grounding,
    JoinPlanner,
    Labels,
    Plan,
    TseitinEncoder,
    Universe,
)
from mlxgp_pymc.logic.language.program import read_query
from mlxgp_pymc.logic.language.syntax import Constant, Variable, find, substitute


@dataclass(frozen=True)
class Question:
    """A ground formula, and the one row that binds its sites."""

    plan: Plan
    row: Bindings

    def circuit(
        self, universe: Universe, encoder: TseitinEncoder, cases: range = range(1)
    ) -> Circuit:
        """The formula's circuit, with a grounding for each case."""
        rows = self.row.take(np.zeros(len(cases), int)).with_column(CASE, np.array(cases))
        return encoder.circuit(JoinPlanner(universe, self.plan), self.plan.formula, rows)

    def impossible(self) -> RuleError:
        """The error for supposing a formula that cannot hold."""
        return self.plan.rule.place.error("What is given has probability zero.")


def pose(grounding: Grounding, text: str, group: object) -> Question:
    """Compile `text`, whose sites lie in the series `group`."""
    dialect = grounding.program.dialect
    query = read_query(text, dialect)
    # A query has no free variables, so a bare name that is a constant can only mean that constant.
    scales = {d.scale for p in grounding.numbering.predicates.values() for d in p.domains}
    constants = {
        variable.name: Constant(variable.name)
        for variable in find(query.formula, Variable)
        if any(isinstance(scale, Labels) and variable.name in scale.index for scale in scales)
    }
    query = replace(query, formula=substitute(query.formula, constants))
    plan = grounding.compiler.compile(query, query=True)
    place, names = plan.rule.place, plan.free(plan.formula)
    if variables := [name for name in names if name[0] != "#"]:
        raise place.error(
            f"{variables[0]} is a free variable. Replace it with a constant, or bind it with "
            f"EXIST or FORALL. {dialect.convention}"
        )
    series = _series(grounding.universe, group, needed=SERIES in names)
    start = Bindings(1, {SERIES: np.array([series])})
    planner = JoinPlanner(grounding.universe, plan)
    for condition in plan.conditions:
        start = planner.candidates(start, condition, True)
    row = planner.extend(start, names)
    if not row.size:
        where = grounding.universe.sites.series_named(series) if SERIES in names else ""
        raise place.error(
            f"The formula needs a function's value, a site, or a number at a site, that is "
            f"missing{where}."
        )
    return Question(plan, row)


def _series(universe: Universe, group: object, *, needed: bool) -> int:
    sites = universe.context.sites
    if sites is None or sites.groups is None:
        if group is not None:
            raise RuleError(f"group={group!r} was given, but there are no groups.")
        return 0
    if group is None and (sites.series_count == 1 or not needed):
        return 0
    series = sites.groups.code(group)
    if series < 0:
        raise RuleError(
            f"Say which {sites.group_name} the formula is about with group=, one of "
            f"{sites.groups.values[:10].tolist()}; {group!r} is not."
        )
    return series
