"""The paper's gate against its printed formulas."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mlxgp_pymc as mx
from mlxgp_pymc.mlxgp.process import Process
from models import motorcycle


@pytest.fixture(scope="module")
def result():
    return motorcycle.model().fit(method="paper")


def test_the_gate_turns_certainty_into_the_softmax_of_six(result):
    certain = result.model.data.query("times == 20.2")
    assert result.predict(certain)["weight"].max() == pytest.approx(
        np.exp(6) / (np.exp(6) + 2), abs=1e-3
    )
    assert result.predict(certain, gate="joint")["weight"].max() == pytest.approx(1)


def test_far_from_the_data_the_gate_follows_the_dummy_constant():
    data = pd.DataFrame({"x": range(20), "y": np.repeat([0.0, 5.0], 10) + np.sin(range(20)) / 5})
    fit = mx.MLxGP(data, "x", "y", ["A", "B"], "1 expert(A, t)").fit()
    belief = np.e / (1 + np.e)
    weight = fit.predict(pd.DataFrame({"x": [1e6]}), gate="paper")["weight"][0, 0]
    assert weight == pytest.approx(1 / (1 + np.exp(-6 * (2 * belief - 1))))


def test_the_gate_of_a_released_file_with_repeated_inputs_is_as_it_was():
    fit = mx.load(Path(__file__).with_name("motorcycle-format-1.nc"))
    released = [[0.903238418, 0.084901832, 0.01185975], [0.08252253, 0.904062903, 0.013414567]]
    np.testing.assert_allclose(fit.predict(fit.model.data[20:22])["weight"], released, atol=1e-8)


def test_a_saved_gate_is_not_fitted_again(result, tmp_path, monkeypatch):
    result.save(tmp_path / "paper.nc")
    expected = result.predict()["weight"]
    monkeypatch.delattr(Process, "optimise")
    assert mx.load(tmp_path / "paper.nc").predict()["weight"].equals(expected)
