"""Settle the bare names that one system reads as variables and another as constants."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from mlxgp_pymc.logic.constants import Value, canonical
from mlxgp_pymc.logic.grounding.types.context import Context
from mlxgp_pymc.logic.grounding.types.domains import Constants
from mlxgp_pymc.logic.language.databases import Database
from mlxgp_pymc.logic.language.dialects import PRAC_GRAMMAR, PRACMLN, STANDARD_GRAMMAR
from mlxgp_pymc.logic.language.program import Program
from mlxgp_pymc.logic.language.syntax import Constant, Quantified, Rule, Variable, find, substitute


def settle_bare_names(program: Program, databases: Sequence[Database], context: Context) -> Program:
    """Read `theme` in `role(?w, theme)` as pracmln does, as a constant.

    The exception is a model whose constants all keep the case convention: there, `?x` and `y`
    are both variables. A fact may hold a name like `theme` only if the rules make it a constant.
    """
    if program.dialect == PRACMLN:
        program = _choose_grammar(program, _constants(program, databases, context))
    dialect, marked = program.dialect, [_marks_variables(rule) for rule in program.rules]
    if not any(marked):
        _refuse_variables_in_facts(program, databases, context)
        return program
    names = [c for c in _constants(program, databases, context) if isinstance(c, str) and c]
    if names and not dialect.pracmln_rules and not any(map(dialect.reads_as_variable, names)):
        return program
    rules = zip(program.rules, marked, strict=True)
    return replace(
        program, rules=tuple(_as_constants(r) if is_marked else r for r, is_marked in rules)
    )


def _choose_grammar(program: Program, listed: set[Value]) -> Program:
    """Rules without `?x` are in the PRACGrammar if their bare names look like its constants.

    That needs constants in lower case, or none at all, and no other name such as `x` or `p1`.
    """
    variables = [variable for rule in program.rules for variable in find(rule.formula, Variable)]
    bare = {variable.name for variable in variables}
    in_lower_case = not listed or any(str(constant)[:1].islower() for constant in listed)
    are_words = all(sum(map(str.isalpha, name)) > 1 for name in bare - listed)
    binds = any(find(rule.formula, Quantified) for rule in program.rules)
    has_templates = any(variable.template for variable in variables)
    if bare and in_lower_case and are_words and not (binds or has_templates):
        return program.reread(PRAC_GRAMMAR)
    return replace(program, dialect=STANDARD_GRAMMAR)


def _marks_variables(rule: Rule) -> bool:
    return any(variable.name[0] == "?" for variable in find(rule.formula, Variable))


def _as_constants(rule: Rule) -> Rule:
    bare = [v.name for v in find(rule.formula, Variable) if v.name[0] != "?" and not v.template]
    return replace(rule, formula=substitute(rule.formula, {name: Constant(name) for name in bare}))


def _refuse_variables_in_facts(
    program: Program, databases: Sequence[Database], context: Context
) -> None:
    dialect = program.dialect
    suspects = {
        name: place
        for database in databases
        for name, place in database.bare_names.items()
        if name[0] == "?" or (dialect.reads_as_variable(name) and not dialect.pracmln_rules)
    }
    if not suspects:
        return
    tables = [
        replace(d, facts=[f for f in d.facts if isinstance(f.origin, str)]) for d in databases
    ]
    known = _constants(program, tables, context)
    known |= {constant.value for rule in program.rules for constant in find(rule.formula, Constant)}
    known.update(getattr(context.sites and context.sites.scale, "constants", ()))
    for name in (name for name in suspects if name not in known):
        raise suspects[name].error(
            f'A fact holds constants only, and {name} is read as a variable; write "{name}" if it '
            f"is a constant. {dialect.convention}"
        )


def _constants(program: Program, databases: Sequence[Database], context: Context) -> set[Value]:
    """The constants that are listed anywhere but in the formulas."""
    listed: list[Iterable[object]] = [
        *program.domains.values(),
        *context.categories.values(),
        *(d.scale.constants for d in context.domains.values() if isinstance(d, Constants)),
        *(constants for database in databases for constants in database.domains.values()),
        *(c.cells.unique() for d in databases for facts in d.facts for c in facts.columns),
    ]
    return {canonical(value) for values in listed for value in values}
