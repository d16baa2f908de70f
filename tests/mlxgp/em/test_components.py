"""A fit's probabilities allow for rival modes and for doubt about the hyperparameters."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import mlxgp_pymc as mx
from models import motorcycle


def test_the_motorcycle_is_divided_as_quadrature_divides_it(shared):
    exact = pd.read_csv(shared / "reference/motorcycle-change-points.csv").cumsum()
    expert = mx.Expert(
        pm.gp.cov.ExpQuad, -25.5459, lengthscale=pm.LogNormal.dist(np.log(9.2), 0.75)
    )
    experts = dict.fromkeys(motorcycle.PHASES, expert)
    fit = mx.MLxGP(mx.datasets.motorcycle(), "times", "accel", experts, motorcycle.RULES).fit()
    riding, _, after = fit.site_probabilities.T
    assert 1 - riding == pytest.approx(exact["first_of_impact"], abs=0.15)
    assert after == pytest.approx(exact["first_of_after"], abs=0.15)


@pytest.fixture(scope="module")
def ambiguous():
    """Two clear stretches, and priors that say next to nothing about which is whose."""
    y = np.random.default_rng(0).normal(np.repeat([-2, 2], 30), 0.3)
    experts = {n: mx.Expert(mean=pm.Normal.dist(m, 3)) for n, m in [("A", -0.5), ("B", 0.5)]}
    return mx.MLxGP(pd.DataFrame({"t": range(60), "y": y}), "t", "y", experts).fit()


def test_rival_namings_share_the_probability_by_their_priors(ambiguous):
    odds = np.exp((2.5**2 - 1.5**2) / 3**2)
    assert ambiguous.assignments[0, 0].item() == pytest.approx(odds / (1 + odds), abs=0.05)


def test_questions_keep_the_modes_apart(ambiguous):
    assert ambiguous.probability("expert(A, 0)") == pytest.approx(
        ambiguous.assignments[0, 0].item()
    )
    assert ambiguous.probability("expert(A, 0) ^ expert(A, 59)") < 0.01
    assert ambiguous.probability("expert(A, 59)", given="expert(B, 0)") > 0.99


def test_rows_with_no_y_fade_as_new_rows_do():
    y = np.random.default_rng(0).normal(5 * (np.arange(200) % 50 < 10))
    data = pd.DataFrame({"t": range(260), "y": np.r_[y, [np.nan] * 60]})
    padded = mx.MLxGP(data, "t", "y", 2).fit().assignments[200:]
    ahead = mx.MLxGP(data[:200], "t", "y", 2).fit().predict(data[200:][["t"]])["weight"]
    np.testing.assert_allclose(ahead, padded, atol=0.03)
    assert padded[-1, 0] == pytest.approx(0.2, abs=0.03)
