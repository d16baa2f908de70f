"""Expand `+x` into one rule for each constant."""

import math
from dataclasses import replace
from itertools import product

from mlxgp_pymc.logic.domains import SiteDomain
from mlxgp_pymc.logic.grounding.normal_form import normal_form
from mlxgp_pymc.logic.grounding.plans import Compiler
from mlxgp_pymc.logic.language.syntax import Constant, Rule, Variable, find, substitute
from mlxgp_pymc.logic.limits import MAX_RULES


def expand_templates(rules: tuple[Rule, ...], compiler: Compiler) -> tuple[Rule, ...]:
    """The rules, with each template replaced by its copies."""
    expanded: list[Rule] = []
    for rule in rules:
        expanded += _copies(rule, compiler, room=MAX_RULES - len(expanded))
    return tuple(expanded)


def _copies(rule: Rule, compiler: Compiler, room: int) -> list[Rule]:
    names = list(dict.fromkeys(v.name for v in find(rule.formula, Variable) if v.template))
    if not set(rule.unique) <= set(names):
        raise rule.place.error("#unique names a variable that the rule does not mark with +.")
    if not names:
        return [rule]
    typed = compiler.variables(rule, normal_form(rule.formula, rule.place))
    if any(name not in typed or isinstance(typed[name], SiteDomain) for name in names):
        raise rule.place.error("Neither a site nor a quantified variable can be marked with +.")
    if math.prod(typed[name].size for name in names) > room:
        raise rule.place.error(f"The template makes more than the limit of {MAX_RULES:,} rules.")
    copies = []
    for codes in product(*(range(typed[name].size) for name in names)):
        chosen = dict(zip(names, codes, strict=True))
        in_one_order = [chosen[name] for name in rule.unique]
        if in_one_order == sorted(in_one_order):
            terms = {name: Constant(typed[name].constant(code)) for name, code in chosen.items()}
            copies.append(replace(rule, formula=substitute(rule.formula, terms), unique=()))
    return copies
