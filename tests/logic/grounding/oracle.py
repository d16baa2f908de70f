"""Markov logic by brute force, sharing no code with the package.

A formula is a nested tuple, and a term is a constant or `(variable, steps)`. The first letter of
a variable gives its type. Sites are `(series, value)`.
"""

import operator
from itertools import product

import numpy as np

TYPE_OF = {"p": "person", "e": "expert", "c": "colour", "t": "site"}
COMPARE = {"=": operator.eq, "!=": operator.ne, "<": operator.lt, ">=": operator.ge}
CONNECT = {"^": operator.and_, "v": operator.or_, "=>": operator.le, "<=>": operator.eq}


def text(formula):
    """The formula in the rule language, fully bracketed."""

    def term(item):
        if not isinstance(item, tuple):
            return str(item)
        return f"{item[0]}{item[1]:+}" if item[1] else item[0]

    match formula:
        case ("atom", predicate, terms):
            return f"{predicate}({', '.join(map(term, terms))})"
        case ("one", variable, ("atom", predicate, terms)):
            marked = [term(item) + "!" * (item == (variable, 0)) for item in terms]
            return f"{predicate}({', '.join(marked)})"
        case ("compare", sign, terms):
            return f"({term(terms[0])} {sign} {term(terms[1])})"
        case ("level", bound, terms):
            return f"(level({term(terms[0])}) < {bound})"
        case ("!", inner):
            return f"!{text(inner)}"
        case ("EXIST" | "FORALL" as word, variable, body):
            return f"({word} {variable} {text(body)})"
        case (sign, left, right):
            return f"({text(left)} {sign} {text(right)})"


def rule_text(rules):
    return "\n".join(f"{text(f)}." if w == np.inf else f"{w} {text(f)}" for w, f in rules)


def random_formula(rng, signatures, constants, depth, *, levels=False):
    """A formula over `signatures`, {predicate: types}, in which every variable has a type."""

    def pick(options):
        return options[rng.integers(len(options))]

    def term(kind):
        if rng.random() < 0.15:
            return pick(constants[kind])
        return f"{kind[0].replace('s', 't')}{rng.integers(2)}", (
            pick([0, 0, 0, 1, -1, 2]) if kind == "site" else 0
        )

    def atom():
        predicate = pick(list(signatures))
        return "atom", predicate, tuple(map(term, signatures[predicate]))

    def build(depth):
        choice = rng.random()
        if depth == 0 or choice < 0.1:
            leaf = atom()
            variables = [item for item in leaf[2] if isinstance(item, tuple)]
            extra = rng.random()
            if variables and extra < 0.1:
                name = pick(variables)[0]
                once = [item for item in variables if item[0] == name] == [(name, 0)]
                return ("one", name, leaf) if once else leaf
            if variables and extra < 0.3:
                left = pick(variables)
                kind = TYPE_OF[left[0][0]]
                signs = list(COMPARE) if kind == "site" and not left[1] else ["=", "!="]
                right = term(kind)
                if left[1] and not isinstance(right, tuple):
                    return leaf
                if isinstance(right, tuple) and right[1]:
                    signs = ["=", "!="]
                return pick(list(CONNECT)), ("compare", pick(signs), (left, right)), leaf
            return ("level", 0.5, (term("site"),)) if levels and extra > 0.9 else leaf
        if choice < 0.25:
            return "!", build(depth - 1)
        if choice < 0.45:
            body = build(depth - 1)
            names = sorted(free_variables(body, in_atoms=True))
            return (pick(["EXIST", "EXIST", "FORALL"]), pick(names), body) if names else body
        return pick(["^", "^", "v", "=>", "=>", "<=>"]), build(depth - 1), build(depth - 1)

    while True:
        formula = build(depth)
        if free_variables(formula) == free_variables(formula, True):
            return formula


def uses(formula):
    """(leaf kind, term) for the constants and the free variables of a formula."""
    if formula[0] in {"atom", "compare", "level"}:
        return [(formula[0], item) for item in formula[2]]
    if formula[0] in {"EXIST", "FORALL", "one"}:
        inner = uses(formula[2])
        return [(k, t) for k, t in inner if not (isinstance(t, tuple) and t[0] == formula[1])]
    return [use for part in formula[1:] for use in uses(part)]


def free_variables(formula, in_atoms=False):
    return {
        item[0]
        for kind, item in uses(formula)
        if isinstance(item, tuple) and not (in_atoms and kind == "compare")
    }


class Worlds:
    """Every world over some atoms, each with a log score.

    `known` maps atoms, `(predicate, *constants)`, to their truth. Each of `choices` is a list of
    atoms of which exactly one holds; None among them stands for none. All other atoms are false.
    """

    def __init__(self, constants, series, known, choices, levels=None):
        self.constants, self.series, self.levels = constants, series, levels
        picks = np.array(list(product(*(range(len(atoms)) for atoms in choices))), int)
        self.scores = np.zeros(len(picks))
        self.truth = {atom: np.full(len(picks), value) for atom, value in known.items()}
        for column, atoms in zip(picks.T, choices, strict=True):
            self.truth |= {atom: column == at for at, atom in enumerate(atoms) if atom}

    def weigh(self, atom, likelihood):
        self.scores[self.truth[atom]] += likelihood

    def add_rule(self, weight, formula):
        """Score the worlds, and return each world's true groundings and the number of all."""
        while formula[0] == "FORALL":
            formula = formula[2]
        names, truths = sorted(free_variables(formula)), []
        for series in range(len(self.series)) if self._has_sites(formula) else [0]:
            if self._constants_exist(formula, series):
                for values in product(*(self._range(name, formula, series) for name in names)):
                    truths.append(
                        self.holds(formula, dict(zip(names, values, strict=True)), series)
                    )
        count = np.sum(truths, axis=0) + np.zeros(len(self.scores))
        self.scores += (
            np.where(count < len(truths), -np.inf, 0) if weight == np.inf else weight * count
        )
        return count, len(truths)

    def mean(self, values, given=True):
        weights = np.exp(self.scores - self.scores.max()) * given
        return weights @ values / weights.sum()

    def holds(self, formula, bound, series):
        nowhere = np.zeros(len(self.scores), bool)
        match formula:
            case ("atom", predicate, terms):
                values = [self._value(item, bound, series) for item in terms]
                return self.truth.get((predicate, *values), nowhere)
            case ("compare", sign, terms):
                return nowhere | COMPARE[sign](*(self._value(t, bound, series) for t in terms))
            case ("level", limit, terms):
                return nowhere | (self.levels[self._value(terms[0], bound, series)] < limit)
            case ("!", inner):
                return ~self.holds(inner, bound, series)
            case ("EXIST" | "FORALL" | "one" as word, name, body):
                values = self._range(name, body, series)
                count = sum(
                    (self.holds(body, bound | {name: v}, series) for v in values), 0 * nowhere
                )
                return {"EXIST": count > 0, "FORALL": count == len(values), "one": count == 1}[word]
            case (sign, left, right):
                return CONNECT[sign](
                    self.holds(left, bound, series), self.holds(right, bound, series)
                )

    def _value(self, item, bound, series):
        if not isinstance(item, tuple):
            return item if isinstance(item, str) else (series, item)
        if not item[1]:
            return bound[item[0]]
        values = self.series[series]
        rank = values.index(bound[item[0]][1]) + item[1]
        return (series, values[rank]) if 0 <= rank < len(values) else None

    def _range(self, name, formula, series):
        if name[0] != "t":
            return self.constants[TYPE_OF[name[0]]]
        own = [use for use in uses(formula) if isinstance(use[1], tuple) and use[1][0] == name]
        sites = [(series, value) for value in self.series[series]]
        return [s for s in sites if all(self._usable(*use, {name: s}, series) for use in own)]

    def _usable(self, kind, item, bound, series):
        site = self._value(item, bound, series)
        exists = site is not None and site[1] in self.series[series]
        return exists and not (kind == "level" and np.isnan(self.levels[site]))

    def _constants_exist(self, formula, series):
        numbers = [use for use in uses(formula) if not isinstance(use[1], tuple | str)]
        return all(self._usable(*use, {}, series) for use in numbers if use[0] != "compare")

    def _has_sites(self, formula):
        if formula[0] in {"atom", "compare", "level"}:
            return any(
                t[0][0] == "t" if isinstance(t, tuple) else not isinstance(t, str)
                for t in formula[2]
            )
        return any(self._has_sites(part) for part in formula[1:] if isinstance(part, tuple))
