"""Random small gates: two series, with columns of each kind and hidden atoms."""

import numpy as np
import pandas as pd

from mlxgp_pymc.data.table import Table
from mlxgp_pymc.mlxgp.gate.gate import Gate
from tests.logic.grounding import oracle

CONSTANTS = {"person": ["Ann"], "expert": ["A", "B"], "colour": ["Red", "Blue"], "site": [2, 5]}
SIGNATURES = {
    "expert": ("expert", "site"),
    "rough": ("site",),
    "paint": ("colour", "site"),
    "hidden": ("site",),
    "shared": ("person",),
    "first": ("site",),
    "last": ("site",),
    "near": ("site", "site"),
}
HEADER = "person = {Ann}\nhidden(site)\nshared(person)\n"
SERIES = [[1, 2, 4, 5], [2, 7]]


def random_rows(rng, series, values):
    count = len(values)
    return pd.DataFrame(
        {
            "run": series,
            "x": values,
            "y": 0.0,
            "rough": rng.choice(np.array([True, False, True, False, None]), count),
            "paint": pd.Categorical(
                rng.choice(np.array(["Red", "Blue", "Red", "Blue", None]), count), ["Red", "Blue"]
            ),
            "level": rng.choice([0.0, 1.0, 0.0, np.nan], count),
        }
    )


def random_data(rng):
    series = [number for number, values in enumerate(SERIES) for _ in values]
    return random_rows(rng, series, np.concatenate(SERIES))


def random_rules(rng, hard_share):
    """Each mentions `expert`, so that it matters."""
    rules = []
    while len(rules) < 3:
        formula = oracle.random_formula(rng, SIGNATURES, CONSTANTS, rng.integers(1, 4), levels=True)
        if "expert" in oracle.text(formula):
            rules.append((np.inf if rng.random() < hard_share else round(rng.normal(), 2), formula))
    return rules


def gate_of(data, rules, closed=()):
    text = HEADER + oracle.rule_text(rules)
    closed = [name for name in closed if f"{name}(" in text]
    return Gate.of(
        Table(data), ["x"], "y", CONSTANTS["expert"], group="run", rules=text, closed=closed
    )


def enumerate_worlds(data, rules, log_likelihood):
    """`data` has one row for each site, in order."""
    sites = list(zip(data.run, data.x, strict=True))
    known, choices = {}, [[None, ("shared", "Ann")]]
    for site, row in zip(sites, data.itertuples(), strict=True):
        values = SERIES[site[0]]
        rank = values.index(site[1])
        known |= {("first", site): rank == 0, ("last", site): rank == len(values) - 1}
        known |= {("near", site, (site[0], v)): abs(at - rank) == 1 for at, v in enumerate(values)}
        choices += [[("expert", e, site) for e in CONSTANTS["expert"]], [None, ("hidden", site)]]
        if pd.isna(row.rough):
            choices.append([None, ("rough", site)])
        else:
            known["rough", site] = bool(row.rough)
        if pd.isna(row.paint):
            choices.append([("paint", colour, site) for colour in CONSTANTS["colour"]])
        else:
            known["paint", row.paint, site] = True
    worlds = oracle.Worlds(
        CONSTANTS, SERIES, known, choices, dict(zip(sites, data.level, strict=True))
    )
    for site, row in zip(sites, log_likelihood, strict=True):
        for expert, value in zip(CONSTANTS["expert"], row, strict=True):
            worlds.weigh(("expert", expert, site), value)
    return worlds, [worlds.add_rule(*rule)[1] for rule in rules]


def weights_at(gate, new, solution):
    """(rows, experts) at new rows, under one solution."""
    return gate.weights_by_solution(new, [solution])[:, 0]
