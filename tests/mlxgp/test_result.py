"""Predictions, pictures and views of a fitted result."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import integrate

import mlxgp_pymc as mx
from models import motorcycle, regimes


@pytest.fixture(scope="module")
def result():
    return motorcycle.model().fit()


def test_summaries_are_those_of_the_density():
    """At 14.2 ms two very different experts share the weight. Summaries leave outliers out."""
    given = "times", "accel", motorcycle.PHASES, motorcycle.RULES
    result = mx.MLxGP(mx.datasets.motorcycle(), *given, likelihood="normal").fit()
    y = np.linspace(-250, 250, 50_001)
    density = np.exp(result.log_density(pd.DataFrame({"times": 14.2, "accel": y})).to_numpy())
    below = integrate.cumulative_trapezoid(density, y, initial=0)
    mean = integrate.trapezoid(y * density, y)
    sd = np.sqrt(integrate.trapezoid((y - mean) ** 2 * density, y))
    found = result.predict(pd.DataFrame({"times": [14.2]}), level=0.8).isel(row=0)
    assert found["weight"].max() < 0.9
    expected = [mean, sd, *np.interp([0.1, 0.9], below, y)]
    assert [found[name].item() for name in ("mean", "sd", "lower", "upper")] == pytest.approx(
        expected, abs=1e-3
    )


def test_a_prediction_does_not_depend_on_the_other_rows(result):
    new = pd.DataFrame({"times": [14.1, 14.2, 14.3, 70.0, 80.0]})
    together = result.predict(new)
    for row in range(len(new)):
        alone = result.predict(new.iloc[[row]])
        np.testing.assert_allclose(alone["upper"], together["upper"][[row]], rtol=1e-9)


def test_known_sites_use_their_posterior_and_hard_rules_do_not_leak(result):
    np.testing.assert_allclose(result.predict()["weight"], result.assignments, atol=1e-12)
    outside = result.predict(pd.DataFrame({"times": [-5.0, 90.0]}))["weight"]
    np.testing.assert_array_equal(outside, [[1, 0, 0], [0, 0, 1]])


def test_an_unseen_group_gets_the_prior_function():
    data = regimes.simulate_series(100).assign(series=lambda rows: rows["time"] // 50)
    experts = {"All": mx.Expert(mean=1.0, amplitude=4.0, noise=3.0)}
    fit = mx.MLxGP(data, "time", "value", experts, group="series").fit()
    found = fit.predict(pd.DataFrame({"time": [10.0], "series": [7.0]}))
    assert (found["mean"].item(), found["sd"].item()) == pytest.approx((1, 5))


def test_no_rows_give_no_predictions(result):
    assert result.predict(result.model.data[:0]).sizes == {"row": 0, "expert": 3}


def test_nothing_is_compiled_after_the_first_prediction(monkeypatch):
    data = mx.datasets.motorcycle()
    fit = mx.MLxGP(data, "times", "accel", {"All": mx.Expert(pm.gp.cov.ExpQuad)}).fit()
    fit.predict(data[:2])
    monkeypatch.delattr(pytensor, "function")
    for size in range(1, 101):
        assert fit.predict(data[:size] + 0.01).sizes["row"] == size
    assert mx.MLxGP(data[:70], "times", "accel", fit.model.experts).fit().converged


def test_names_stay_text_in_views_and_pictures():
    data = regimes.simulate_series(200).rename(columns={"time": "$x_$", "value": "<script>"})
    fit = mx.MLxGP(data, "$x_$", "<script>", ["<b>", "_$y^$"]).fit()
    for page in (fit._repr_html_(), fit.model._repr_html_()):
        assert "&lt;script&gt;" in page
        assert "<b>" not in page
    for ax in (fit.plot(), fit.plot_gate()):
        ax.figure.canvas.draw()
        assert sum("y^" in text.get_text() for text in ax.get_legend().get_texts()) == 1


def test_the_map_draws_every_row_on_the_given_axes():
    import matplotlib.pyplot as plt

    fit = mx.MLxGP(regimes.simulate_ground(8), ["east", "north"], "height", ["A", "B"]).fit()
    ax = plt.subplots()[1]
    assert fit.plot(ax) is ax
    assert sum(len(points.get_offsets()) for points in ax.collections) == 64


def test_loading_refuses_another_kernel_than_the_saved_one(tmp_path):
    kernel = mx.Kernel(lambda ls: pm.gp.cov.ExpQuad(1, ls), ls=5.0)
    model = mx.MLxGP(mx.datasets.motorcycle(), "times", "accel", {"All": mx.Expert(kernel)})
    model.fit().save(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="not the one that was saved"):
        mx.load(tmp_path / "fit.nc", kernels={"All": lambda ls: pm.gp.cov.ExpQuad(1, 2 * ls)})


def test_an_unseen_group_is_predicted_though_its_ends_would_conflict():
    data = mx.datasets.motorcycle().assign(crash="first")
    model = mx.MLxGP(data, "times", "accel", motorcycle.PHASES, motorcycle.RULES, group="crash")
    weight = model.fit().predict(pd.DataFrame({"times": [20.0], "crash": ["second"]}))["weight"]
    np.testing.assert_allclose(weight, 1 / 3)
