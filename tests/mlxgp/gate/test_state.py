"""A saved gate answers as it did, whatever the defaults have become."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mlxgp_pymc.data.table import Table
from mlxgp_pymc.logic.inference import choice
from mlxgp_pymc.mlxgp.gate import gate as gate_module
from mlxgp_pymc.mlxgp.gate import neighbours
from mlxgp_pymc.mlxgp.gate.gate import Gate
from mlxgp_pymc.mlxgp.gate.sites import Sites
from mlxgp_pymc.results.codec import pack, unpack
from mlxgp_pymc.storage.format_1.gate import migrate
from tests.mlxgp.gate.format_1_gates import COMMON, DATA, GATES, NEW, answers

RELEASED = json.loads(Path(__file__).with_name("format_1_gates.json").read_text())


def change_the_defaults(monkeypatch):
    monkeypatch.setattr(gate_module, "DEFAULT_RULE_IN_SEQUENCE", "")
    monkeypatch.setattr(gate_module, "DEFAULT_RULE_IN_SPACE", "")
    monkeypatch.setattr(gate_module, "closed_by_default", lambda *_: set())
    monkeypatch.setattr(neighbours.GabrielSettings.__new__, "__defaults__", (1, 2, 0.5))
    monkeypatch.setattr(neighbours, "_units", lambda points: np.ones(points.shape[1]))
    monkeypatch.setattr(choice, "LARGEST_BUDGET", 1)
    monkeypatch.delattr(Sites, "of")


def assert_same(gate, expected):
    found = answers(gate, Table(NEW))
    assert (found["sites"], found["names"]) == (expected["sites"], expected["names"])
    for kind in ("marginals", "new rows"):
        np.testing.assert_allclose(found[kind], expected[kind], atol=1e-9)


@pytest.mark.parametrize("name", GATES)
def test_format_1_answers_as_the_first_release_did(name, monkeypatch):
    change_the_defaults(monkeypatch)
    state = migrate(COMMON | GATES[name] | {"data": DATA})
    assert_same(Gate.from_state(Table(DATA), state), RELEASED[name])


@pytest.mark.parametrize("options", [*GATES.values(), {"x": ["a"]}, {"x": ["i", "j"]}])
def test_a_state_needs_neither_the_defaults_nor_y(options, monkeypatch):
    gate = Gate.of(Table(DATA), **(COMMON | options))
    expected, state = answers(gate, Table(NEW)), unpack(pack(gate.to_state()))
    change_the_defaults(monkeypatch)
    assert_same(Gate.from_state(Table(DATA.assign(y=0.0)), state), expected)


def test_a_wide_format_1_gate_keeps_its_method_when_it_is_saved_again():
    state = migrate(COMMON | GATES["a grid with repeats"] | {"data": DATA})
    state["settings"]["budget"] = 1
    assert Gate.from_state(Table(DATA), state).to_state()["settings"]["method"] == "propagation"


def test_an_approximate_gate_stays_approximate(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(choice, "LARGEST_BUDGET", 1)
        gate = Gate.of(Table(DATA), **(COMMON | GATES["a grid with repeats"]))
        state = gate.to_state()
    assert not Gate.from_state(Table(DATA), state).engine.exact


@pytest.mark.parametrize(
    "dates",
    [
        pd.date_range("2024-03-30", periods=3, tz="dateutil/Europe/Paris"),
        pd.date_range("1500-03-30", periods=3, unit="s"),
    ],
)
def test_a_date_names_the_same_site_after_saving(dates):
    table, evidence = Table(pd.DataFrame({"x": dates, "y": 0.0})), f"expert(B, {dates[1].date()})"
    gate = Gate.of(table, ["x"], "y", ["A", "B"], rules="", evidence=evidence)
    restored = Gate.from_state(table, unpack(pack(gate.to_state())))
    assert restored.engine.solve().marginals[1::2].tolist() == [0.5, 1, 0.5]
    assert restored.sites.table.x.tolist() == dates.tolist()


def test_included_evidence_is_kept(tmp_path):
    (tmp_path / "all.db").write_text('#include "part.db"\nexpert(A, 0.5)')
    (tmp_path / "part.db").write_text("expert(B, 0)")
    gate = Gate.of(Table(DATA), ["a"], "y", ["A", "B"], rules="", evidence=tmp_path / "all.db")
    restored = Gate.from_state(Table(DATA), gate.to_state())
    assert restored.engine.solve().marginals[:4].tolist() == [0, 1, 1, 0]
