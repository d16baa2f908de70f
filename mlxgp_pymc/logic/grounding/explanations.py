"""Put groundings, variables and contradictions into the user's own words."""

from collections.abc import Collection

import numpy as np

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.logic.constants import write_constant
from mlxgp_pymc.logic.errors import RuleError
from mlxgp_pymc.logic.grounding.algebra import SERIES, Bindings
from mlxgp_pymc.logic.grounding.evidence import UNKNOWN
from mlxgp_pymc.logic.grounding.leaves import LeafEvaluator
from mlxgp_pymc.logic.grounding.plans import Plan, VariableTerm
from mlxgp_pymc.logic.grounding.types.domains import SiteDomain, TypeDomain
from mlxgp_pymc.logic.grounding.types.predicates import Predicate
from mlxgp_pymc.logic.grounding.universe import Universe
from mlxgp_pymc.logic.inference import Contradiction
from mlxgp_pymc.logic.language.dialects import Dialect
from mlxgp_pymc.logic.language.syntax import Atom, find

MAX_LINES = 20


class RuleContradiction(RuleError, Contradiction):
    """No world obeys the hard rules and the evidence; the message quotes those that clash."""

    def __init__(self, message: str) -> None:
        Contradiction.__init__(self)
        self.args = (message,)

    def __str__(self) -> str:
        return str(self.args[0])

    @classmethod
    def quoting(cls, rules: list[str], facts: list[str]) -> "RuleContradiction":
        """The error for these rules and facts."""
        lines = [*rules[:MAX_LINES], *list(dict.fromkeys(facts))[:MAX_LINES]]
        culprits = "hard rules and the evidence" if facts else "hard rules"
        heading = f"The {culprits} contradict each other. These cannot all hold:"
        return cls("\n  ".join([heading, *lines]))


def describe_grounding(universe: Universe, plan: Plan, row: Bindings, dialect: Dialect) -> str:
    """The constants of the free variables in one grounding."""
    names = [name for name in plan.free(plan.formula) if name[0] != "#"]
    constants = [_write(plan.ranges[name].domain, row[name], dialect)[0] for name in names]
    series = universe.sites.series_named(row[SERIES][0]) if SERIES in row.columns else ""
    return (", ".join(map("{} = {}".format, names, constants)) + series).strip()


def quote_grounding(
    universe: Universe, plan: Plan, row: Bindings, dialect: Dialect
) -> tuple[str, list[str]]:
    """One grounding's rule with its constants, and where the evidence settles its atoms."""
    leaves, quoted = LeafEvaluator(universe, plan), []
    for atom in find(plan.formula, Atom):
        if atom.predicate in universe.context.derived:
            continue
        evidence = universe.evidence[atom.predicate]
        statements, predicate = evidence.statements, evidence.predicate
        arguments = predicate.arguments(statements.keys, statements.states)
        matches = evidence.known_states(statements.keys) != UNKNOWN
        for at in predicate.unmarked:
            term = atom.parts[at]
            if not isinstance(term, VariableTerm) or term.name in row.columns:
                matches &= arguments[at] == leaves.codes(term, row)[0]
        quoted += statements.quote(np.flatnonzero(matches))
        if evidence.default != UNKNOWN and not matches.any():
            quoted.append(f"{atom.predicate} is closed, so its atoms that are not listed are false")
    where = describe_grounding(universe, plan, row, dialect)
    return f"{plan.rule.place}   (with {where})" if where else str(plan.rule.place), quoted


def describe_atoms(
    predicate: Predicate,
    arguments: list[Ints],
    count: int,
    dialect: Dialect,
    blank: Collection[int] = (),
) -> list[str]:
    """The text of each atom, with ? for its `blank` arguments, and its series if it has one."""
    columns = [
        ["?"] * count if at in blank else _write(domain, arguments[at], dialect)
        for at, domain in enumerate(predicate.domains)
    ]
    if not columns:
        return [predicate.name] * count
    atoms = [
        f"{predicate.name}({', '.join(constants)})" for constants in zip(*columns, strict=True)
    ]
    for at in predicate.site_positions[:1]:
        sites = predicate.domains[at]
        assert isinstance(sites, SiteDomain)
        named = [sites.series_named(series) for series in range(sites.series_count)]
        atoms = [
            atom + named[s] for atom, s in zip(atoms, sites.series[arguments[at]], strict=True)
        ]
    return atoms


def _write(domain: TypeDomain, codes: Ints, dialect: Dialect) -> list[str]:
    distinct, index = np.unique_inverse(codes)
    lower_case = dialect.upper_case_variables
    texts = [
        write_constant(domain.constant(code), lower_case=lower_case) for code in distinct.tolist()
    ]
    return [texts[at] for at in index]
