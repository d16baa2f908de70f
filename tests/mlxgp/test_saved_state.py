"""A saved result holds all that its answers depend on, so no later default can change them."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import mlxgp_pymc as mx
from mlxgp_pymc.gp.solvers import choice
from mlxgp_pymc.logic.inference import choice as engine_choice
from mlxgp_pymc.logic.inference import loopy_engine
from mlxgp_pymc.mlxgp import process
from mlxgp_pymc.mlxgp.gate import gate, neighbours
from models import regimes
from tests.storage.keep import KEPT

SERIES = regimes.simulate_series(60)
GROUND = regimes.simulate_ground(6)
MAKERS = {
    "series": lambda: mx.MLxGP(SERIES, "time", "value", ["A", "B"]).fit(),
    "paper": lambda: mx.MLxGP(SERIES[:30], "time", "value", ["A", "B"]).fit(method="paper"),
    "map": lambda: mx.MLxGP(GROUND, ["east", "north"], "height", ["A", "B"]).fit(),
}


def answers(result):
    model = result.model
    new = model.data[::4].assign(**{model.x[0]: lambda rows: rows[model.x[0]] + 0.01})
    hidden = model.with_rows_hidden(np.arange(len(model.data)) % 3 == 0)
    return {
        "assignments": result.assignments,
        "hyperparameters": result.hyperparameters,
        "predictions": result.predict(new)["upper"],
        "by the paper's gate": result.predict(new, gate="paper")["upper"],
        "refitted": model.fit(solver="exact").hyperparameters,
        "with rows hidden": hidden.fit(solver="exact").hyperparameters,
    }


def change_defaults(monkeypatch):
    monkeypatch.setattr(gate, "DEFAULT_RULE_IN_SEQUENCE", "0.1 expert(e, t) => expert(e, t+1)")
    monkeypatch.setattr(gate, "DEFAULT_RULE_IN_SPACE", "")
    monkeypatch.setattr(choice, "DENSE_POINTS_PER_INPUT", 1)
    monkeypatch.setattr(neighbours, "_units", lambda points: np.array([1.0, 50.0]))
    for budget in ("BUDGET_FOR_REUSE", "BUDGET_PER_VARIABLE"):
        monkeypatch.setattr(engine_choice, budget, 0)
    doubled = {name: 2 * value for name, value in process.CONSTANTS.items()}
    monkeypatch.setattr(process, "CONSTANTS", doubled | {"noise_floor": 0.5})
    _, *others = mx.Expert.__init__.__defaults__
    monkeypatch.setattr(mx.Expert.__init__, "__defaults__", (pm.gp.cov.Matern12, *others))


def assert_same(found, expected):
    for question, answer in expected.items():
        np.testing.assert_allclose(found[question], answer, 1e-6, 1e-9, err_msg=question)


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_new_defaults_change_a_new_fit_but_not_a_loaded_one(make, monkeypatch, tmp_path):
    result = make()
    expected, view = answers(result), repr(result) + repr(result.model)
    result.save(tmp_path / "fit.nc")
    change_defaults(monkeypatch)
    assert not np.allclose(make().hyperparameters, result.hyperparameters, rtol=0.01)
    loaded = mx.load(tmp_path / "fit.nc")
    assert repr(loaded) + repr(loaded.model) == view
    assert_same(answers(loaded), expected)


def test_new_defaults_do_not_change_a_file_of_format_1(monkeypatch):
    path = KEPT / "format-1" / "mlxgp-fitted.nc"
    expected = answers(mx.load(path))
    change_defaults(monkeypatch)
    assert_same(answers(mx.load(path)), expected)


@pytest.mark.filterwarnings("ignore:.*too few draws")
def test_a_loaded_model_draws_what_the_original_draws(monkeypatch, tmp_path):
    def draws(model):
        options = {"tune": 5, "chains": 1, "random_seed": 0, "progressbar": False}
        return model.sample(5, **options).idata["posterior"]["A_noise"]

    result = MAKERS["series"]()
    result.save(tmp_path / "fit.nc")
    expected = draws(result.model)
    change_defaults(monkeypatch)
    np.testing.assert_allclose(draws(mx.load(tmp_path / "fit.nc").model), expected, 1e-6)


def test_hidden_rows_keep_their_sites_where_places_repeat(tmp_path):
    """Such sites are ordered by `y`, which the saved data of hidden rows do not have."""
    data = pd.concat([GROUND, GROUND.assign(height=GROUND["height"][::-1].to_numpy())])
    model = mx.MLxGP(data.reset_index(drop=True), ["east", "north"], "height", ["A", "B"])
    result = model.with_rows_hidden(np.arange(len(data)) % 3 == 0).fit()
    result.save(tmp_path / "fit.nc")
    np.testing.assert_allclose(mx.load(tmp_path / "fit.nc").assignments, result.assignments)


def test_a_loaded_wide_fit_does_not_simulate_again(monkeypatch, tmp_path):
    for budget in ("BUDGET_FOR_REUSE", "BUDGET_PER_VARIABLE"):
        monkeypatch.setattr(engine_choice, budget, 1)
    result = MAKERS["map"]()
    assert result.beliefs.method == "Monte Carlo"
    result.save(tmp_path / "fit.nc")
    monkeypatch.delattr(loopy_engine, "simulate")
    loaded, new = mx.load(tmp_path / "fit.nc"), GROUND[::4].eval("east = east + 0.01")
    assert loaded.predict(new).equals(result.predict(new))
    pd.testing.assert_frame_equal(loaded.rule_report(), result.rule_report())
    assert loaded.beliefs.error == result.beliefs.error
