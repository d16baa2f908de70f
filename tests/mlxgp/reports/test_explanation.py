from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mlxgp_pymc as mx
from mlxgp_pymc.wording import amount, percent
from models import friends_coffee, kitchen
from tests.mlxgp.reports.examples import LEVELS, STICKY, steps


def test_several_inputs_are_read_as_regions():
    u, v = np.divmod(np.arange(400.0), 20)
    y = 6 * (u >= 15) + 0.5 * np.random.default_rng(0).normal(size=400)
    result = mx.MLxGP(pd.DataFrame({"u": u, "v": v, "y": y}), ["u", "v"], "y", LEVELS).fit()
    assert "High covers 25% of the sites, with u from 15 to 19" in result.explain()
    assert result.rule_report()["verdict"].tolist() == ["supported"]
    with pytest.raises(ValueError, match="in an order"):
        result.change_points()


def test_the_data_settle_whether_anna_drinks_coffee(coffee):
    anna = "drinksCoffee(Anna)"
    assert 0.3 < coffee.model.rules_alone().probability(anna) < 0.7
    assert coffee.probability(anna) < 0.05
    assert f"The data move {anna} from 57% to under 1%." in coffee.explain()
    drinker = friends_coffee.model(friends_coffee.simulate(anna_drinks=True)).fit()
    assert drinker.probability(anna) > 0.95


def test_the_kitchen_reads_plate_knife_cup():
    data = kitchen.simulate()
    _, knife, cup = data.groupby("carried", sort=False)["time"].first()
    text = kitchen.model(data).fit().explain()
    assert f"segment as Plate from 0, then Knife from {knife}, then Cup from {cup}" in text


@pytest.mark.filterwarnings("ignore:.*have not converged")
def test_a_sampled_result_reads_like_the_fitted_one():
    model = mx.MLxGP(
        steps(15, 15), "x", "y", {"Low": mx.Expert(mean=0.0), "High": mx.Expert(mean=6.0)}, STICKY
    )
    sampled = model.sample(draws=100, tune=100, chains=2, random_seed=0, progressbar=False)
    assert sampled.change_points()["at"].tolist() == [160]
    assert "High takes over from Low at 160" in sampled.explain()
    assert "approximate" not in sampled.explain()
    assert_allclose(sampled.rule_report()["broken"], model.fit().rule_report()["broken"], atol=0.2)


def test_numbers_keep_the_digits_that_matter():
    assert [percent(p) for p in (0, 1e-9, 0.57, 0.999, 1)] == [
        "0%",
        "under 1%",
        "57%",
        "over 99%",
        "100%",
    ]
    assert [amount(0.04567), amount(123456), amount(1013.254, 0.5)] == [
        "0.046",
        "120,000",
        "1,013.25",
    ]


@pytest.mark.parametrize(("lengthscale", "is_told"), [(30.0, True), (3000.0, False)])
def test_a_lengthscale_beyond_the_data_is_left_out(lengthscale, is_told):
    x = np.arange(60.0)
    data = pd.DataFrame({"x": x, "y": np.where(x < 30, np.sin(x / 2), 5.0)})
    experts = {
        "Quick": mx.Expert(mean=0.0, amplitude=1.0, lengthscale=3.0, noise=0.1),
        "Slow": mx.Expert(mean=5.0, amplitude=1.0, lengthscale=lengthscale, noise=0.1),
    }
    assert ("lengthscale" in mx.MLxGP(data, "x", "y", experts).fit().explain()) == is_told


def test_a_fits_draws_count_by_their_probabilities():
    fit = mx.MLxGP(steps(20, 20), "x", "y", 2).fit()
    *others, last = fit.estimate.components
    assert len(others) > 5
    components = [replace(each, probability=0.01 / len(others)) for each in others]
    components.append(replace(last, probability=0.99))
    lopsided = type(fit)(fit.model, replace(fit.estimate, components=components))
    noises = [each["noise"] for each in last.parameters(fit.problem).hyperparameters.values()]
    assert max(noises) < 1.5 * min(noises)
    assert f"The noise is about {amount(np.mean(noises))} throughout." in lopsided.explain()
