"""A gate applied to other rows, against one that is made for them."""

import numpy as np
import pandas as pd
import pytest

from mlxgp_pymc.data.table import Table
from mlxgp_pymc.mlxgp.gate.gate import Gate

OLD = pd.DataFrame({"run": "a", "x": [1, 2, 3, 4], "z": [0, 5, 1, 2], "y": 0.0})
OLD["ground"] = ["Rock", "Grass", "Rock", None]
NEW = pd.DataFrame({"run": list("bbbcc"), "x": [3, 8, 9, 8, 9], "z": [1, 7, 2, 3, 3], "y": 0.0})
NEW["ground"] = ["Rock", "Sand", None, "Rock", "Rock"]
RULES = """
    awake(person)
    storm
    2? expert(e, t) => expert(e, t+1)
    1 ground(Grass, t) => expert(A, t)
    1 wet(t) => expert(B, t)
    0.3 awake(p) ^ storm => expert(A, t)
    1.5 expert(B, 3)
"""
SHARED = "person = {Cy}\n0.8 awake(Ann)\n!awake(Bob)\n?awake(Dee)\nstorm\n"


def gate(data, x=("x",), **options):
    return Gate.of(Table(data), x, "y", "AB", group="run", **options)


@pytest.mark.parametrize("evidence", [None, "wet(8)\nexpert(B, 9)"])
def test_weights_settings_and_facts_without_a_site_carry_over(evidence):
    options = {"closed": ["wet"], "min_durations": {"A": 2}}
    rules, facts = RULES + "expert(A, 1).", SHARED + "wet(3)\nexpert(A, 2)"
    old = gate(OLD, rules=rules, evidence=facts, **options)
    old = old.with_weights(np.r_[0.5, old.network.weights[1:]])
    expected = gate(
        NEW.astype({"ground": pd.CategoricalDtype(["Grass", "Rock", "Sand"])}),
        rules="wet(site)\n" + RULES.replace("2?", "0.5"),
        evidence=SHARED + (evidence or ""),
        **options,
    )
    applied = old.applied(Table(NEW), evidence)
    assert applied.network.weights.tolist() == old.network.weights.tolist()
    loaded, again = (
        Gate.from_state(Table(NEW), applied.to_state()),
        applied.applied(Table(NEW), evidence),
    )
    for each in (applied, loaded, again):
        assert each.variable_names == expected.variable_names
        np.testing.assert_allclose(each.engine.solve().marginals, expected.engine.solve().marginals)


def test_neighbours_are_found_in_the_first_units():
    old = gate(OLD, ["x", "z"])
    applied = old.applied(Table(NEW))
    assert applied.neighbourhood.settings is old.neighbourhood.settings
    assert applied.neighbourhood.pairs.tolist() == [[0, 1], [0, 2], [1, 2], [3, 4]]  # acute angles


def test_a_column_that_the_rules_read_is_needed():
    old = gate(OLD, rules="1 ground(Grass, t) => expert(A, t)")
    with pytest.raises(ValueError, match="no column 'ground'"):
        old.applied(Table(NEW.drop(columns="ground")))
