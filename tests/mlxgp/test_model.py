"""Data as people really hold it gives the clean answer, or an error that names the cause."""

import datetime
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pymc as pm
import pytest
import xarray as xr
from matplotlib.dates import num2date

import mlxgp_pymc as mx
from models import motorcycle

DATA = mx.datasets.motorcycle()
EPOCH = pd.Timestamp("2024-03-31 00:59:30")  # clocks in Europe change within the minute


def fitted(data, experts=motorcycle.PHASES):
    return mx.MLxGP(data, "times", "accel", experts, motorcycle.RULES).fit()


@pytest.fixture(scope="module")
def clean():
    return fitted(DATA)


def dates(seconds):
    return EPOCH + pd.to_timedelta(seconds, unit="s")


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t + 1.7e9,
        lambda t: t * 1e-6,
        dates,
        lambda t: dates(t).dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin"),
        lambda t: dates(t).astype(object),
        lambda t: pd.to_timedelta(t, unit="s"),
        lambda t: t.astype("Float64"),
        lambda t: t.astype("category"),
        lambda t: t.astype("float64[pyarrow]"),
        lambda t: dates(t).astype("timestamp[ns][pyarrow]"),
        lambda t: " " + t.astype(str),
    ],
)
def test_the_form_of_x_does_not_matter(clean, convert):
    result = fitted(DATA.assign(times=convert(DATA["times"])))
    np.testing.assert_allclose(result.assignments, clean.assignments, atol=1e-3)
    between = pd.DataFrame({"times": [1.0, 14.1, 30.05]})
    found = result.predict(between.assign(times=convert(between["times"])))
    np.testing.assert_allclose(found["mean"], clean.predict(between)["mean"], atol=0.01)
    assert result.plot().get_xlabel() == "times"


@pytest.mark.parametrize(("scale", "shift"), [(1e4, 3e7), (1e-8, 0), (-1, 0)])
def test_predictions_scale_with_y(clean, scale, shift):
    result = fitted(DATA.assign(accel=DATA["accel"] * scale + shift))
    np.testing.assert_allclose(result.assignments, clean.assignments, atol=5e-3)
    np.testing.assert_allclose(
        (result.predict()["mean"] - shift) / scale, clean.predict()["mean"], atol=0.1
    )


@pytest.mark.parametrize("labels", [np.arange(133) // 2, [f"r{i}" for i in range(133)]])
def test_answers_come_in_the_callers_order(clean, labels):
    order = np.random.default_rng(0).permutation(133)
    shuffled = DATA.iloc[order].set_axis(labels)
    result = fitted(shuffled)
    assert list(result.assignments["row"]) == list(labels)
    np.testing.assert_allclose(result.assignments, clean.assignments[order], atol=1e-9)
    np.testing.assert_allclose(result.log_density(shuffled), clean.log_density(DATA)[order])


@pytest.mark.parametrize("kernel", [pm.gp.cov.Matern52, pm.gp.cov.ExpQuad])
@pytest.mark.parametrize("n_experts", [1, 2, 4])
@pytest.mark.parametrize(
    ("x", "y", "expected", "within"),
    [
        ([1, 1, 1, 1], [0, 1, 0, 1], [0.5] * 4, 0.05),
        (range(30), [7.0] * 30, [7.0] * 30, 1e-3),
        (range(30), [0.0] * 30, [0.0] * 30, 1e-3),
        (range(50), np.sin(np.arange(50) / 8), np.sin(np.arange(50) / 8), 0.02),
        ([0, 1, 2], [1, 3, 2], [2, 2, 2], 1.1),
        ([5], [3], [3], 0.01),
    ],
)
def test_degenerate_data_gives_sensible_predictions(kernel, n_experts, x, y, expected, within):
    experts = {f"E{k}": mx.Expert(kernel) for k in range(n_experts)}
    result = mx.MLxGP(pd.DataFrame({"x": x, "y": y}), "x", "y", experts).fit()
    predicted = result.predict()
    assert result.converged
    assert np.isfinite(predicted[["sd", "lower", "upper"]].to_dataarray()).all()
    np.testing.assert_allclose(predicted["mean"], expected, atol=within)


@pytest.mark.parametrize(
    ("column", "cell", "problem"),
    [
        ("accel", "1,5", "is not a number"),
        ("times", "n/a", "is not a number"),
        ("accel", np.inf, "is infinite"),
        ("times", -np.inf, "is infinite"),
        ("times", None, "is missing"),
    ],
)
def test_a_bad_cell_is_named(column, cell, problem):
    data = DATA.astype(object)
    data.loc[[7, 20], column] = cell
    with pytest.raises(ValueError, match=f"Column '{column}', row 7: .* {problem}"):
        fitted(data)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": "Accel "}, "Did you mean 'accel'"),
        ({"y": "times"}, "different columns"),
        ({"experts": "AB"}, "list of names"),
        ({"experts": ["A", "A"]}, "name of its own"),
        ({"experts": {"A": pm.gp.cov.ExpQuad}}, "mx.Expert"),
        ({"experts": {"A": mx.Expert(lengthscale=[1, 2])}}, "2 values for 1 input"),
        ({"data": DATA.assign(accel=np.nan)}, "no values"),
        ({"data": DATA[:0]}, "no rows"),
    ],
)
def test_a_bad_argument_is_explained(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mx.MLxGP(**{"data": DATA, "x": "times", "y": "accel", "experts": ["A"]} | arguments)


def test_dates_and_numbers_are_not_compared(clean):
    with pytest.raises(ValueError, match="dates in the new rows, but numbers"):
        clean.predict(pd.DataFrame({"times": [EPOCH]}))


def test_a_lengthscale_may_be_a_duration():
    experts = {"All": mx.Expert(lengthscale=datetime.timedelta(minutes=1))}
    result = mx.MLxGP(DATA.assign(times=dates(DATA["times"])), "times", "accel", experts).fit()
    assert result.hyperparameters.loc["All", "lengthscale"] == 60


def test_the_model_keeps_its_own_copy(clean):
    data = DATA.copy()
    model = mx.MLxGP(data, "times", "accel", motorcycle.PHASES, motorcycle.RULES)
    pd.testing.assert_frame_equal(data, DATA)
    data.iloc[:] = 0.0
    assert model.fit().predict().identical(clean.predict())


def test_a_result_survives_being_sent_to_a_worker():
    experts = {"All": mx.Expert(noise=pm.HalfNormal.dist(30))}
    result = mx.MLxGP(DATA, "times", "accel", experts).fit()
    assert pickle.loads(pickle.dumps(result)).model.fit().predict().identical(result.predict())


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_polars_and_arrow_tables_give_the_answers_of_pandas(clean, convert):
    result, new = fitted(convert(DATA)), DATA[::9].reset_index(drop=True) + 0.1
    xr.testing.assert_identical(result.predict(convert(new)), clean.predict(new))
    xr.testing.assert_identical(result.log_density(convert(new)), clean.log_density(new))
    found, expected = (mx.cross_validate(r.model, folds=2) for r in (result, clean))
    pd.testing.assert_frame_equal(found.predictions, expected.predictions)


@pytest.mark.parametrize(
    "convert",
    [
        lambda days: np.datetime64("1500-01-01", "s") + days.astype("timedelta64[D]"),
        lambda days: [datetime.date(1500, 1, 1) + datetime.timedelta(int(d)) for d in days],
    ],
)
def test_dates_before_1677_are_fitted_told_drawn_and_saved(convert, tmp_path):
    days = np.arange(40)
    data = pd.DataFrame({"day": convert(days), "y": 5.0 * (days >= 20) + np.sin(days) / 5})
    result = mx.MLxGP(data, "day", "y", ["A", "B"]).fit()
    assert "B takes over from A at 1500-01-21" in result.explain()
    assert str(result.change_points()["at"][0]).startswith("1500-01-21")
    for ax in (result.plot(), result.plot_gate(), result.plot_beliefs()):
        ax.figure.canvas.draw()
        assert num2date(np.mean(ax.get_xlim())).year == 1500
    result.save(tmp_path / "fit.nc")
    later = pd.DataFrame({"day": convert(np.array([40]))})
    assert mx.load(tmp_path / "fit.nc").predict(later)["mean"].item() == pytest.approx(5, abs=0.5)


def test_fits_of_one_model_on_threads_give_the_serial_answer():
    kernel = mx.Kernel(lambda ls: pm.gp.cov.ExpQuad(1, ls), ls=pm.Gamma.dist(5, 1))
    model = mx.MLxGP(DATA, "times", "accel", {"A": mx.Expert(kernel), "B": mx.Expert()})
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: model.fit().predict(DATA + 0.1), range(4)))
    expected = model.fit().predict(DATA + 0.1)
    for each in found:
        xr.testing.assert_allclose(each, expected, rtol=1e-9)
