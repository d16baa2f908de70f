"""The domain of each variable of one formula."""

from collections.abc import Iterable

from mlxgp_pymc.logic.constants import write_constant
from mlxgp_pymc.logic.errors import Place
from mlxgp_pymc.logic.grounding.types.context import Context
from mlxgp_pymc.logic.grounding.types.domains import Constants, TypeDomain
from mlxgp_pymc.logic.grounding.types.predicates import Predicate
from mlxgp_pymc.logic.grounding.types.schema import check_arity, unknown_predicate
from mlxgp_pymc.logic.language.dialects import Dialect
from mlxgp_pymc.logic.language.normal_form import plain_name, shifted_variable
from mlxgp_pymc.logic.language.syntax import (
    Atom,
    Compared,
    Measurement,
    Node,
    Quantified,
    Variable,
    find,
)
from mlxgp_pymc.wording import suggestion


def type_variables(
    formula: Node,
    place: Place,
    predicates: dict[str, Predicate],
    context: Context,
    dialect: Dialect,
) -> dict[str, TypeDomain]:
    """Type each variable by the arguments that it fills, or by what it is compared with."""
    domains: dict[str, TypeDomain] = {}
    for term, domain, user in _arguments(formula, place, predicates, context):
        if not (variable := shifted_variable(term)):
            continue
        name = variable[0]
        if name not in domains:
            _check_case(plain_name(name), domain, place, dialect)
        if domains.setdefault(name, domain) is not domain:
            raise place.error(
                f"{plain_name(name)} has the type {domains[name].name}, but {user} takes the type "
                f"{domain.name} there."
            )
    # Twice, so that a type passes along comparisons in either order.
    for comparison in 2 * find(formula, Compared):
        names = [variable.name for variable in find(comparison, Variable)]
        if typed := [domains[name] for name in names if name in domains]:
            for name in set(names) - set(domains):
                _check_case(plain_name(name), typed[0], place, dialect)
            domains = dict.fromkeys(names, typed[0]) | domains
    used = [variable.name for variable in find(formula, Variable)]
    for name in used + [name for found in find(formula, Quantified) for name in found.variables]:
        if name not in domains:
            raise place.error(
                f"The variable {plain_name(name)} is not an argument of any atom, so it has no "
                f"type. {dialect.convention}"
            )
    return domains


def unknown_function(name: str, known: Iterable[str]) -> str:
    """A sentence saying that there is no function `name`."""
    return (
        f"Unknown function {name!r}.{suggestion(name, known)} Declare one with the type of its "
        f"value first, as in person {name}(person)."
    )


def _arguments(
    formula: Node, place: Place, predicates: dict[str, Predicate], context: Context
) -> list[tuple[Node, TypeDomain, str]]:
    """Each argument, with the domain that it must have and the name that takes it."""
    arguments: list[tuple[Node, TypeDomain, str]] = []
    for atom in find(formula, Atom):
        if atom.predicate not in predicates:
            raise place.error(unknown_predicate(atom.predicate, predicates))
        domains = predicates[atom.predicate].domains
        check_arity(atom, len(domains), place)
        arguments += [(t, d, atom.predicate) for t, d in zip(atom.parts, domains, strict=True)]
    for measurement in find(formula, Measurement):
        if context.sites is None or any(measurement is term for term, _, _ in arguments):
            functions = [name for name, predicate in predicates.items() if predicate.function]
            raise place.error(unknown_function(measurement.column, functions))
        arguments += [(term, context.sites, measurement.column) for term in measurement.parts]
    return arguments


def _check_case(name: str, domain: TypeDomain, place: Place, dialect: Dialect) -> None:
    """Refuse a variable that is spelt like a constant of its own type, such as `riding`.

    Names with one letter, such as `a` or `t1`, are variables whatever the constants are.
    """
    if not isinstance(domain, Constants) or sum(map(str.isalpha, name)) < 2:
        return
    for spelling in (name, name.capitalize(), name[0].swapcase() + name[1:], name.swapcase()):
        if spelling in domain.scale.index:
            constant = write_constant(spelling, lower_case=dialect.upper_case_variables)
            raise place.error(
                f"{name} is read as a variable; for the constant, write {constant}. "
                f"{dialect.convention}"
            )
