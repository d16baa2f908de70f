import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import mlxgp_pymc as mx
from mlxgp_pymc.mlxgp.reports.segmentation import segment_draws
from tests.mlxgp.reports.examples import STICKY, fitted, steps


def boundaries_of(draws, experts):
    probabilities = np.eye(experts)[draws].mean(axis=0)
    return segment_draws(draws, probabilities, np.zeros(draws.shape[1], int), 0.9).boundaries


def test_each_recurring_boundary_has_the_quantiles_of_its_own_draws():
    rng = np.random.default_rng(0)
    cuts = np.array([20, 50, 80, 110]) + rng.binomial([2, 8, 16, 0], 0.5, (999, 4))
    draws = (np.arange(130) >= cuts[:, :, None]).sum(axis=1) % 2
    draws[::3, 5] = 1  # a blip is no boundary, and must not be taken for the first
    found = boundaries_of(draws, 2)
    assert [(b.before, b.after, b.probability) for b in found] == [(0, 1, 1), (1, 0, 1)] * 2
    expected = np.quantile(cuts, [0.5, 0.05, 0.95], axis=0, method="inverted_cdf")
    assert_array_equal([b[2:5] for b in found], expected.T)


def test_an_interval_spans_a_far_second_mode():
    cuts = np.array([[30, 70]] * 90 + [[10, 20]] * 10)
    draws = (np.arange(100) >= cuts[:, :, None]).sum(axis=1)
    assert boundaries_of(draws, 3) == [(0, 1, 30, 10, 30, 1), (1, 2, 70, 20, 70, 1)]


def test_a_doubtful_change_has_its_probability():
    draws = np.zeros((100, 20), int)
    draws[:70, 12:] = 1
    assert boundaries_of(draws, 2) == [(0, 1, 12, 12, 12, 0.7)]


def test_change_points_are_in_the_datas_units_and_within_series():
    data = pd.concat([steps(10, 15, 10).assign(g="a"), steps(5, 20).assign(g="b")])
    start = pd.Timestamp("2024-03-01", tz="Europe/Paris")
    data["x"] = start + pd.to_timedelta(data["x"], unit="min")
    experts = {name: mx.Expert(mean=mean) for name, mean in (("Low", 0.0), ("High", 6.0))}
    result = mx.MLxGP(
        data.sample(frac=1, random_state=0), "x", "y", experts, STICKY, group="g"
    ).fit()
    found = result.change_points()
    assert found[["g", "after"]].values.tolist() == [["a", "High"], ["a", "Low"], ["b", "High"]]
    assert list(found["at"] - start) == list(pd.to_timedelta([110, 260, 60], unit="min"))
    assert "in g 'b'" in result.explain()
    assert result.plot_beliefs(group="b").collections[0].get_array().shape == (2, 25)
    plt.close("all")


def test_a_gap_in_the_data_widens_the_interval():
    data = steps(20, 20)
    data.loc[15:24, "y"] = np.nan
    (found,) = fitted(data).change_points(level=0.99).itertuples()
    assert (found.lower, found.upper) == (160, 260)
    assert 190 <= found.at <= 230


def test_one_expert_has_no_change_points_and_still_reads():
    result = mx.MLxGP(steps(20), "x", "y", ["Only"]).fit()
    assert result.change_points().empty
    assert result.rule_report().empty
    assert result.explain().startswith("Only covers x 10 to 200.")


@pytest.mark.parametrize("kind", ["exponential", "uniform"])
def test_noise_that_is_not_normal_has_no_change(kind):
    y = getattr(np.random.default_rng(0), kind)(size=300)
    fit = mx.MLxGP(pd.DataFrame({"t": range(300), "y": y}), "t", "y", 2).fit()
    assert fit.change_points().empty
    assert "no change of regime" in fit.explain()


def test_brief_regimes_keep_their_changes():
    rng = np.random.default_rng(0)
    path = np.cumsum(rng.random(300) < 0.25) % 2
    data = pd.DataFrame({"t": range(300), "y": rng.normal(8 * path)})
    found = mx.MLxGP(data, "t", "y", 2).fit().change_points()
    assert found["at"].tolist() == (1 + np.flatnonzero(np.diff(path))).tolist()
