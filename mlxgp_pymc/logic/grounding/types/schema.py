"""Decide which predicates exist and how they are typed; anything else is a typo."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from mlxgp_pymc.logic.constants import resembles
from mlxgp_pymc.logic.errors import Place, RuleError
from mlxgp_pymc.logic.grounding.types.context import Context
from mlxgp_pymc.logic.grounding.types.domains import SiteDomain, TypeDomain
from mlxgp_pymc.logic.grounding.types.predicates import Predicate
from mlxgp_pymc.logic.grounding.types.unification import TypeUnifier
from mlxgp_pymc.logic.language.databases import Database, Facts
from mlxgp_pymc.logic.language.program import Declaration, Program
from mlxgp_pymc.logic.language.syntax import Atom, Rule, Variable, find
from mlxgp_pymc.logic.limits import MAX_GROUNDINGS
from mlxgp_pymc.wording import suggestion

NO_WEIGHT = (
    "The rule has no weight. Put a number before it, or a full stop after it to make it hard, "
    "or ? before it to have its weight learned."
)


@dataclass(frozen=True)
class Schema:
    """The typed predicates of some rules and databases.

    Attributes
    ----------
    databases
        The same databases, with the columns of their tables in the order of the arguments.
    declarations
        One for every predicate, whether or not the user wrote it.
    closed
        The predicates that are declared closed.
    implied
        Hard rules that stand in for marks on sites, which cannot be the states of one variable.
    next_id
        The first id that no predicate's variable has.
    """

    predicates: dict[str, Predicate]
    databases: list[Database]
    declarations: dict[str, Declaration]
    closed: set[str]
    implied: tuple[Rule, ...]
    next_id: int


def infer_schema(program: Program, databases: Sequence[Database], context: Context) -> Schema:
    """Type the predicates of `program`, with the constants of all `databases`."""
    declarations = _declared(program, context)
    _add_undeclared(declarations, program, [f for d in databases for f in d.facts], context)
    types = TypeUnifier(program, declarations, context)
    arranged = [replace(d, facts=[types.arranged(f) for f in d.facts]) for d in databases]
    domains = types.domains(arranged)
    stated = dict(filter(None, map(_stated_marks, program.rules)))

    predicates, implied, next_id = {}, [], 0
    for name in sorted(declarations, key=lambda name: name != context.leading):
        declaration = declarations[name]
        marks = declaration.marks or stated.get(name, "")
        if _marks_a_site(marks, domains[name]):
            implied += [_as_rule(declaration)] if declaration.marks else []
            marks = ""
        predicates[name] = Predicate(name, domains[name], marks, next_id, declaration.function)
        next_id += predicates[name].key_span
        _check_size(predicates[name], next_id)
    closed = {
        d.predicate for d in (*program.declarations.values(), *declarations.values()) if d.closed
    }
    return Schema(predicates, arranged, declarations, closed, tuple(implied), next_id)


def unknown_predicate(name: str, known: Iterable[str]) -> str:
    """A sentence saying that there is no predicate `name`, with the nearest that there is."""
    return f"Unknown predicate {name!r}.{suggestion(name, known)}"


def check_arity(atom: Atom, arity: int, place: Place) -> None:
    """Refuse an atom with the wrong number of arguments."""
    if len(atom.parts) != arity:
        raise place.error(f"{atom.predicate} takes {arity} argument(s), not {len(atom.parts)}.")


def _declared(program: Program, context: Context) -> dict[str, Declaration]:
    """The user's declarations and the built-in ones. Declaring a built-in names its types."""
    for name, declaration in program.declarations.items():
        built_in, place = context.declarations.get(name), declaration.place
        if built_in is None or place is None:
            continue
        if len(declaration.types) != len(built_in.types):
            raise place.error(f"{name} takes {len(built_in.types)} argument(s).")
        for written, actual in zip(declaration.types, built_in.types, strict=True):
            domain = context.domains.get(actual or "")
            if domain and domain.scale.code(written) >= 0:
                raise place.error(NO_WEIGHT)
    return {**program.declarations, **context.declarations}


def _add_undeclared(
    declarations: dict[str, Declaration], program: Program, facts: list[Facts], context: Context
) -> None:
    """Add the predicates of the evidence. Rules that declare nothing at all may add their own."""
    declares_nothing = not declarations
    in_evidence = {each.predicate: each for each in facts}
    for rule in program.rules:
        for atom in find(rule.formula, Atom):
            name = atom.predicate
            if name not in declarations and name not in in_evidence:
                known = [*declarations, *in_evidence, *context.other_names]
                if not declares_nothing or resembles(name, known):
                    raise rule.place.error(
                        f"{unknown_predicate(name, known)} If it is new, declare it on a line of "
                        f"its own, with the types of its arguments, as in {name}(person)."
                    )
            declarations.setdefault(name, Declaration(name, (None,) * len(atom.parts)))
            check_arity(atom, len(declarations[name].types), rule.place)
    used = list(declarations)
    for name, each in in_evidence.items():
        if name not in used and resembles(name, used):
            problem = f"{unknown_predicate(name, used)} If it is new, declare it in the rules."
            raise each.error(0, problem) if len(each.probability) else RuleError(problem)
        declarations.setdefault(name, Declaration(name, (None,) * len(each.arguments)))


def _stated_marks(rule: Rule) -> tuple[str, str] | None:
    """The marks of a hard rule such as `segment(o!, t).`, which says what a declaration would."""
    atom = rule.formula
    if not (rule.hard and isinstance(atom, Atom) and atom.marks):
        return None
    variables = {term.name for term in atom.parts if isinstance(term, Variable)}
    return (atom.predicate, atom.marks) if len(variables) == len(atom.parts) else None


def _marks_a_site(marks: str, domains: tuple[TypeDomain, ...]) -> bool:
    pairs = zip(marks, domains, strict=False)
    return any(mark != " " and isinstance(domain, SiteDomain) for mark, domain in pairs)


def _as_rule(declaration: Declaration) -> Rule:
    assert declaration.place is not None
    variables = tuple(Variable(f"?x{at}") for at in range(len(declaration.types)))
    atom = Atom(declaration.predicate, declaration.marks, parts=variables)
    return Rule(atom, float("inf"), declaration.place)


def _check_size(predicate: Predicate, next_id: int) -> None:
    if next_id >= 2**61 or predicate.cardinality > MAX_GROUNDINGS:
        raise RuleError(f"{predicate.name} has too many atoms to number. Give it fewer arguments.")
    if not predicate.cardinality and predicate.variable_count:
        raise RuleError(
            f"Exactly one atom of {predicate.name} must hold, but the type of its marked argument "
            "has no constants. List them, as in colour = {Red, Green}."
        )
