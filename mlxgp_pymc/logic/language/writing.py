"""Write rules as text that reads back to the same model."""

from mlxgp_pymc.logic.constants import Value, write_constant
from mlxgp_pymc.logic.language.dialects import DEFAULT, Dialect
from mlxgp_pymc.logic.language.program import Declaration, Program
from mlxgp_pymc.logic.language.syntax import (
    AND,
    NOT,
    OR,
    Arithmetic,
    Atom,
    Compared,
    Compound,
    Constant,
    Measurement,
    Node,
    Quantified,
    Rule,
    Variable,
)


def write_program(program: Program) -> str:
    """Domains, declarations and rules, one to a line, in the program's own dialect."""
    dialect = program.dialect
    sections = (
        [f"#dialect {dialect.name}"] * (dialect != DEFAULT),
        [_write_domain(name, values, dialect) for name, values in program.domains.items()],
        [_write_declaration(declaration) for declaration in program.declarations.values()],
        [write_rule(rule, dialect) for rule in program.rules],
    )
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def write_rule(rule: Rule, dialect: Dialect) -> str:
    """The rule with its weight, to full precision, or with its full stop."""
    formula = write_formula(rule.formula, dialect)
    unique = f"#unique{{+{', +'.join(rule.unique)}}}\n" if rule.unique else ""
    if rule.hard:
        return f"{unique}{formula}."
    weight = "" if rule.weight is None else repr(rule.weight).removesuffix(".0")
    prefix = "@" * rule.fixed + weight + "?" * rule.learned
    if formula[0] in "+-" or (not prefix and isinstance(rule.formula, Atom)):
        formula = f"({formula})"  # or it would be read as part of the weight, or as a declaration
    return f"{unique}{prefix} {formula}" if prefix else f"{unique}{formula}"


def write_formula(node: Node, dialect: Dialect = DEFAULT) -> str:
    """A formula or a term, bracketed wherever dialects disagree about precedence."""
    parts = [
        f"({write_formula(part, dialect)})"
        if _needs_brackets(node, part)
        else write_formula(part, dialect)
        for part in node.parts
    ]
    match node:
        case Variable(name, template):
            return "+" * template + name
        case Constant(value):
            return write_constant(value, lower_case=dialect.upper_case_variables)
        case Atom(predicate, marks):
            return _call(predicate, parts, marks)
        case Measurement(column):
            return f"{column}({', '.join(parts)})"
        case Quantified(operator, variables):
            return f"{operator} {', '.join(variables)} {parts[0]}"
        case Compound("!"):
            return NOT + parts[0]
        case Arithmetic(operator, parts=[Variable(), Constant(int(steps))]) if steps >= 0:
            return operator.join(parts)
        case Arithmetic(operator) | Compared(operator) | Compound(operator):
            return f" {operator} ".join(parts)
    raise TypeError(node)


def _needs_brackets(outer: Node, inner: Node) -> bool:
    match outer, inner:
        case (Quantified(), _) | (_, Quantified()) | (Arithmetic(), Arithmetic()):
            return True
        case Compound("!"), Compared():
            return True
        case Compound(above), Compound(below):
            return below != NOT and (above in {NOT, AND, OR} or below not in {AND, OR})
    return False


def _call(name: str, arguments: list[str], marks: str = "") -> str:
    if marks:
        arguments = [text + mark.strip() for text, mark in zip(arguments, marks, strict=True)]
    return f"{name}({', '.join(arguments)})" if arguments else name


def _write_declaration(declaration: Declaration) -> str:
    types = [str(name) for name in declaration.types]
    if declaration.function:
        return f"{types[-1]} {declaration.predicate}({', '.join(types[:-1])})"
    return "*" * declaration.closed + _call(declaration.predicate, types, declaration.marks)


def _write_domain(name: str, values: list[Value], dialect: Dialect) -> str:
    first = values[0] if values else None
    is_range = isinstance(first, int) and values == [*range(first, first + len(values))]
    if is_range and len(values) > 3:
        return f"{name} = {{{first}, ..., {values[-1]}}}"
    lower_case = dialect.upper_case_variables
    return f"{name} = {{{', '.join(write_constant(v, lower_case=lower_case) for v in values)}}}"
