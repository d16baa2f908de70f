"""Infer the type of every argument, and gather the constants of every type."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from mlxgp_pymc.logic.constants import Value, canonical, natural_order, resembles
from mlxgp_pymc.logic.errors import RuleError
from mlxgp_pymc.logic.grounding.types.context import Context
from mlxgp_pymc.logic.grounding.types.domains import Constants, TypeDomain
from mlxgp_pymc.logic.grounding.types.predicates import column_names
from mlxgp_pymc.logic.language.databases import Database, Facts, written
from mlxgp_pymc.logic.language.normal_form import normal_form, plain_name, shifted_variable
from mlxgp_pymc.logic.language.program import Declaration, Program
from mlxgp_pymc.logic.language.syntax import Atom, Compared, Constant, Measurement, Node, find
from mlxgp_pymc.wording import suggestion


@dataclass(eq=False)
class _Kind:
    """What is known of one type.

    `name` and `declared` come from declarations, and `given` from the context. Constants are
    `added` by the evidence, `categories` of a column, or `mentioned` in the rules.
    """

    name: str | None = None
    variable_name: str | None = None
    given: TypeDomain | None = None
    declared: list[Value] | None = None
    added: list[Value] = field(default_factory=list)
    categories: list[object] = field(default_factory=list)
    mentioned: list[Value] = field(default_factory=list)

    @property
    def title(self) -> Hashable:
        return self.given.name if self.given else self.name or self.variable_name or "argument"

    def clashes(self, other: "_Kind") -> bool:
        both_named = self.name and other.name
        both_given = self.given and other.given and self.given is not other.given
        return bool(both_named or both_given or self._differs(other) or other._differs(self))

    def _differs(self, other: "_Kind") -> bool:
        """Whether this type lists constants and the other, a built-in one, has none of them."""
        if not (self.declared and other.given):
            return False
        return bool((other.given.scale.codes(written(self.declared)) < 0).all())

    def absorb(self, other: "_Kind") -> None:
        self.name, self.variable_name = (
            self.name or other.name,
            self.variable_name or other.variable_name,
        )
        self.given, self.declared = self.given or other.given, self.declared or other.declared
        self.mentioned += other.mentioned

    def domain(self, seen: list[object], *, is_open: bool) -> TypeDomain:
        if self.given:
            return self.given
        if self.declared is not None:
            others = [*self.mentioned, *seen] if is_open else []
            used = sorted(map(canonical, others), key=natural_order)
            return Constants(str(self.title), [*self.declared, *self.added, *used], declared=True)
        given = [*self.added, *seen, *self.categories]
        # A column holds all the constants of its type, so another one in a rule is a typo.
        is_typo = self.categories or (not is_open and _is_one_slip(self.mentioned, given))
        constants = given if is_typo else [*self.mentioned, *given]
        return Constants(str(self.title), constants, declared=False)


def _is_one_slip(mentioned: list[Value], given: list[object]) -> bool:
    """Whether the rules name just one constant that the evidence lacks, and it has a near twin."""
    known = set(map(canonical, given)) if mentioned else set()
    match list(set(mentioned) - known):
        case [str(name)] if name[:1].isupper():
            twins = [c for c in known if isinstance(c, str) and abs(len(c) - len(name)) <= 1]
            return resembles(name, twins)
    return False


class TypeUnifier:
    """Classes of argument positions and variables that must have the same type, by union-find.

    Two declared types never merge: the rule that asks for it is refused when it is compiled. A
    type that the context supplies may take one declared name, as sites do in `at(person, day)`.
    """

    def __init__(
        self, program: Program, declarations: dict[str, Declaration], context: Context
    ) -> None:
        self.program, self.declarations, self.context = program, declarations, context
        self._kinds: dict[Hashable, _Kind] = {}
        self._merged_into: dict[_Kind, _Kind] = {}
        for column in context.categories:
            self._kind((column, 0)).variable_name = column
            if column in program.domains:
                self._merge(self._named(column), (column, 0))
        for declared in (*context.declarations.values(), *program.declarations.values()):
            for at, name in enumerate(declared.types):
                if name is not None:
                    self._merge(self._named(name), (declared.predicate, at))
        for number, rule in enumerate(program.rules):
            self._read_formula(number, normal_form(rule.formula, rule.place, program.functions)[0])

    def arranged(self, facts: Facts) -> Facts:
        """A table's facts with the arguments in order, followed by the group if it is given."""
        group, labels = self.context.group_name, list(facts.arguments)
        kinds = self._kinds_of(facts.predicate)
        groups = [group] if group in labels and len(labels) == len(kinds) + 1 else []
        listed = [label for label in labels if label not in groups]
        if len(listed) != len(kinds):
            problem = f"{facts.predicate} takes {len(kinds)} argument(s), not {len(listed)}."
            if isinstance(facts.origin, str):
                raise RuleError(
                    f"{problem} The columns of {facts.origin} are {labels}; it needs one for each "
                    "argument, in order, and may have a `probability` column."
                )
            raise facts.error(0, problem)
        names = column_names([kind.title for kind in kinds], groups)
        order = [*(names if set(names) == set(listed) else listed), *groups]
        return replace(facts, arguments={label: facts.arguments[label] for label in order})

    def domains(self, databases: Sequence[Database]) -> dict[str, tuple[TypeDomain, ...]]:
        """The domain of each predicate's arguments, from databases whose facts are arranged."""
        seen: dict[_Kind, list[object]] = defaultdict(list)
        for database in databases:
            for facts in database.facts:
                own = self._kinds_of(facts.predicate)
                for kind, column in zip(own, facts.columns, strict=False):
                    if kind.given is None:
                        seen[kind].extend(column.cells.unique())
            for name, constants in database.domains.items():
                if ("#type", name) not in self._kinds:
                    known = [t for d in self.declarations.values() for t in d.types if t]
                    problem = f"No declared predicate takes the type {name!r}."
                    raise database.domain_places[name].error(problem + suggestion(name, known))
                self._kind(("#type", name)).added += constants
        for predicate, categories in self.context.categories.items():
            self._kind((predicate, 0)).categories += categories
        kinds = {name: self._kinds_of(name) for name in self.declarations}
        distinct = {kind for each in kinds.values() for kind in each}
        made = {
            kind: kind.domain(seen[kind], is_open=self.program.dialect.open_types)
            for kind in distinct
        }
        return {name: tuple(made[kind] for kind in each) for name, each in kinds.items()}

    def _read_formula(self, number: int, formula: Node) -> None:
        for atom in find(formula, Atom):
            for at, term in enumerate(atom.parts):
                self._link(number, (atom.predicate, at), term)
        for measurement in find(formula, Measurement):
            for term in measurement.parts if self.context.sites else ():
                self._link(number, self._named("site"), term)
        for comparison in find(formula, Compared):
            for one, other in (comparison.parts, comparison.parts[::-1]):
                variable = shifted_variable(one)
                is_number = isinstance(other, Constant) and not isinstance(other.value, str)
                if variable and comparison.operator in {"=", "!="} and not is_number:
                    self._link(number, (number, variable[0]), other)

    def _link(self, number: int, member: Hashable, term: Node) -> None:
        """Note that `term`, in rule `number`, has the type of `member`."""
        if isinstance(term, Constant):
            self._kind(member).mentioned.append(term.value)
        elif variable := shifted_variable(term):
            self._merge(member, (number, variable[0]))
            kind = self._kind(member)
            kind.variable_name = kind.variable_name or plain_name(variable[0]).lstrip("?")

    def _named(self, name: str) -> Hashable:
        if ("#type", name) not in self._kinds:
            given = self.context.domains.get(name)
            declared = self.program.domains.get(name)
            self._kinds["#type", name] = _Kind(None if given else name, None, given, declared)
        return "#type", name

    def _kind(self, member: Hashable) -> _Kind:
        kind = self._kinds.setdefault(member, _Kind())
        while kind in self._merged_into:
            kind = self._merged_into[kind]
        return kind

    def _kinds_of(self, predicate: str) -> list[_Kind]:
        arity = len(self.declarations[predicate].types)
        return [self._kind((predicate, at)) for at in range(arity)]

    def _merge(self, first: Hashable, second: Hashable) -> None:
        kept, other = self._kind(first), self._kind(second)
        if kept is not other and not kept.clashes(other):
            kept.absorb(other)
            self._merged_into[other] = kept
