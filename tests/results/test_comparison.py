"""`compare` reports the differences that the two results really have."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import mlxgp_pymc as mx
from mlxgp_pymc.results.comparison.answers import Probabilities
from mlxgp_pymc.results.comparison.figure import draw_comparison
from tests.mlxgp.mcmc import tiny

pytestmark = pytest.mark.filterwarnings("ignore:.*converge")


@pytest.fixture(scope="module")
def results():
    model = tiny.model(High_mean=pm.Normal.dist(1, 3), High_noise=pm.LogNormal.dist(-1.5, 1.5))
    return model.fit(), model.sample(300, tune=50, chains=2, random_seed=0, quiet=True)


def test_the_table_holds_the_results_own_numbers(results):
    em, mcmc = results
    new = pd.DataFrame({"x": [0.5, 3.0], "y": [0.2, 1.0]})
    table = mx.compare(em, mcmc, new).table
    point, draws = em.hyperparameters.loc["High", "mean"], mcmc.idata["posterior"]["High_mean"]
    row = table.loc["hyperparameters", "High_mean"]
    assert [row["fast"], row["quantile"]] == pytest.approx([point, float((draws <= point).mean())])
    largest = table["largest"]["differences"]
    assert largest["assignments"] == pytest.approx(abs(em.assignments - mcmc.assignments).max())
    assert largest["atoms"] == pytest.approx(
        abs(em.probability("tired(Anna)") - mcmc.probability("tired(Anna)"))
    )
    assert table.loc[("scores", "NLPD"), "mcmc"] == pytest.approx(-mcmc.log_density(new).mean())
    assert table.loc[("scores", "seconds"), "fast"] == em.seconds


def test_it_says_where_the_fit_is_overconfident(results):
    em, mcmc = results
    comparison = mx.compare(em, mcmc)
    narrow = (em.predict()["sd"] < 0.8 * mcmc.predict()["sd"]).to_numpy()
    found = comparison.overconfident.query("of == 'predictions'")
    assert narrow.any()
    assert set(found["where"]) == {f"x = {x:g}" for x in tiny.DATA["x"][narrow]}
    assert f"overconfident in {narrow.sum()} of 7 predictions" in repr(comparison)


def test_only_a_sure_answer_that_mcmc_doubts_is_overconfident():
    fast, full = [0.0, 0.99, 0.6, 0.99], [0.09, 0.98, 0.5, 0.1]
    table = np.stack([np.subtract(1, [fast, full]), [fast, full]], axis=-1)
    assert Probabilities.of_table(table, str).overconfident.tolist() == [True, False, False, True]


def test_the_figure_takes_the_place_of_an_axes(results):
    figure, (kept, given) = plt.subplots(2)
    assert mx.compare(*results).plot(given) is figure
    assert kept in figure.axes
    assert [label.get_text() for label in figure.axes[1].get_yticklabels()] == [
        "High_mean",
        "High_noise",
    ]


def test_results_of_different_models_are_refused(results):
    with pytest.raises(ValueError, match="different models"):
        mx.compare(tiny.model().fit(), results[1])
    with pytest.raises(TypeError, match=r"fit\(\) and then"):
        mx.compare(*results[::-1])


def test_mrgp_results_are_compared():
    rng = np.random.default_rng(0)
    pairs = pd.DataFrame(np.indices((6, 5)).reshape(2, -1).T, columns=["user", "film"])
    pairs["value"] = rng.normal(pairs["film"] - 2) > 0
    entities = {name: pd.DataFrame(index=pairs[name].unique()) for name in ("user", "film")}
    likes = mx.Relation(pairs, {"user": "user", "film": "film"}, value="value")
    model = mx.MRGP(entities, {"likes": likes}, structure="paper")
    fit, mcmc = model.fit(), model.sample(100, tune=100, chains=1, random_seed=0, progressbar=False)
    comparison = mx.compare(fit, mcmc)
    gap = abs(
        fit.predict("likes", pairs)["probability"] - mcmc.predict("likes", pairs)["probability"]
    )
    assert comparison.differences.loc["probabilities of likes", "largest"] == pytest.approx(
        gap.max()
    )
    assert comparison.scores.loc["likes: AUC"].min() > 0.8
    assert len(comparison.plot().axes) == 3


def test_real_values_get_no_empty_panel_of_probabilities(results):
    answers = replace(results[0].answers_beside(results[1], None), probabilities={})
    titles = [panel.get_title() for panel in draw_comparison(answers, "", None).axes]
    assert titles == ["Point estimates", "Standard deviation"]
