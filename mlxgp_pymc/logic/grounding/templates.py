"""Expand `+x` into one rule for each constant."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.logic.grounding.plans import Compiler
from mlxgp_pymc.logic.grounding.types.domains import Constants
from mlxgp_pymc.logic.language.syntax import (
    Constant,
    Node,
    Rule,
    Variable,
    find,
    map_parts,
    substitute,
)
from mlxgp_pymc.logic.limits import MAX_RULES


@dataclass(frozen=True)
class Template:
    """A rule and its copies. One without `+` has a single copy.

    Attributes
    ----------
    domains
        Those of the variables marked `+`.
    choices : (copies, marked variables)
        The constants of each copy.
    """

    rule: Rule
    domains: dict[str, Constants]
    choices: Ints

    def copies(self) -> list[Rule]:
        """The rules that the template stands for."""
        if not self.domains:
            return [self.rule]
        copies = []
        for codes in self.choices:
            pairs = zip(self.domains.items(), codes, strict=True)
            terms = {name: Constant(domain.constant(code)) for (name, domain), code in pairs}
            copies.append(
                replace(self.rule, formula=substitute(self.rule.formula, terms), unique=())
            )
        return copies

    def unmarked(self) -> Rule:
        """One rule with the groundings of all the copies."""
        return replace(self.rule, formula=_unmarked(self.rule.formula), unique=())


def read_templates(rules: tuple[Rule, ...], compiler: Compiler) -> list[Template]:
    """Each rule as a template."""
    templates, room = [], MAX_RULES
    for rule in rules:
        templates.append(_template(rule, compiler, room))
        room -= len(templates[-1].choices)
    return templates


def _template(rule: Rule, compiler: Compiler, room: int) -> Template:
    names = list(dict.fromkeys(v.name for v in find(rule.formula, Variable) if v.template))
    if not set(rule.unique) <= set(names):
        raise rule.place.error("#unique names a variable that the rule does not mark with +.")
    ranges = compiler.compile(rule).ranges if names else {}
    domains = {n: d for n in names if n in ranges and isinstance(d := ranges[n].domain, Constants)}
    if len(domains) < len(names):
        raise rule.place.error("Neither a site nor a quantified variable can be marked with +.")
    sizes = [domain.size for domain in domains.values()]
    if math.prod(sizes) > room:
        raise rule.place.error(f"The template makes more than the limit of {MAX_RULES:,} rules.")
    choices = np.indices(sizes).reshape(len(sizes), math.prod(sizes)).T
    in_one_order = choices[:, [names.index(name) for name in rule.unique]]
    return Template(rule, domains, choices[(np.diff(in_one_order, axis=1) >= 0).all(axis=1)])


def _unmarked(node: Node) -> Node:
    return Variable(node.name) if isinstance(node, Variable) else map_parts(node, _unmarked)
