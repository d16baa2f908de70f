import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import mlxgp_pymc as mx
from mlxgp_pymc.mlxgp.reports.segmentation import segment_draws
from mlxgp_pymc.wording import amount, percent
from models import friends_coffee, kitchen

STICKY = "4 expert(e, t) => expert(e, t+1)"
LEVELS = {
    name: mx.Expert(mean=mean, amplitude=0.01, lengthscale=5.0, noise=1.0)
    for name, mean in (("Low", 0.0), ("High", 6.0))
}


def steps(*lengths, seed=0):
    """Simulated: Low and High in turn, at x = 10, 20, ..."""
    high = np.repeat(np.arange(len(lengths)) % 2, lengths)
    y = 6 * high + 0.7 * np.random.default_rng(seed).normal(size=len(high))
    return pd.DataFrame({"x": 10.0 * (1 + np.arange(len(y))), "y": y})


def fitted(data, rules=STICKY, **options):
    return mx.MLxGP(data, "x", "y", LEVELS, rules, **options).fit()


def boundaries_of(draws, experts):
    probabilities = np.eye(experts)[draws].mean(axis=0)
    return segment_draws(draws, probabilities, np.zeros(draws.shape[1], int), 0.9).boundaries


@pytest.fixture(scope="module")
def coffee():
    return friends_coffee.model(friends_coffee.simulate()).fit()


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


def test_several_inputs_are_read_as_regions():
    u, v = np.divmod(np.arange(400.0), 20)
    y = 6 * (u >= 15) + 0.5 * np.random.default_rng(0).normal(size=400)
    result = mx.MLxGP(pd.DataFrame({"u": u, "v": v, "y": y}), ["u", "v"], "y", LEVELS).fit()
    assert "High covers 25% of the sites, with u from 15 to 19" in result.explain()
    assert result.rule_report()["verdict"].tolist() == ["supported"]
    with pytest.raises(ValueError, match="in an order"):
        result.change_points()


def test_the_rule_report_equals_enumeration():
    data = pd.DataFrame({"x": np.arange(8.0), "y": [0, 1, 2.9, 3.2, 6, 5, 3, 0]})
    result = fitted(data, "1.5 expert(e, t) => expert(e, t+1)\n0.5 expert(Low, t)")
    (draw,) = result.draws
    likelihood = np.column_stack(
        [
            process.leave_site_out(draw.free[k], draw.site_weights[:, k])
            for k, process in enumerate(result.model.processes)
        ]
    )
    worlds = (np.arange(256)[:, None] >> np.arange(8)) & 1
    fit = likelihood[np.arange(8), worlds].sum(axis=1)
    broken = np.column_stack([np.abs(np.diff(worlds)).sum(axis=1), worlds.sum(axis=1)])

    def evidence(weights):
        return logsumexp(fit - broken @ weights) - logsumexp(-broken @ weights)

    def expected(scores):
        return np.exp(scores - logsumexp(scores)) @ broken

    report, prior = result.rule_report(), -broken @ [1.5, 0.5]
    assert report["groundings"].tolist() == [14, 8]
    assert_allclose(report["broken_by_rules_alone"], expected(prior), atol=1e-5)
    assert_allclose(report["broken"], expected(prior + fit), atol=0.01)
    factors = evidence([1.5, 0.5]) - np.array([evidence([0, 0.5]), evidence([1.5, 0])])
    assert_allclose(report["log_bayes_factor"], factors, atol=1e-5)


def test_the_rule_report_tells_good_rules_from_bad_and_says_where():
    data = steps(20, 20).assign(wet=np.arange(40) < 2, cold=np.arange(40) < 1)
    rules = f"{STICKY}\n5 wet(t) => expert(High, t)\n1 wet(t) => cold(t)"
    report = fitted(data, rules).rule_report()
    assert report["verdict"].tolist() == ["supported", "contradicted", "undecided"]
    assert_allclose(report["broken"], [1, 2, 1], atol=0.01)
    assert report["where"][0].startswith("e = Low, t = 200")
    assert report["where"][2] == "1 by the evidence alone"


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
    assert_allclose(sampled.rule_report()["broken"], model.fit().rule_report()["broken"], atol=0.2)


def test_the_picture_of_beliefs_shows_the_query(coffee):
    ax = coffee.plot_beliefs("atWork")
    assert [t.get_text() for t in ax.get_yticklabels()] == ["atWork(Anna, t)", "atWork(Bob, t)"]
    table = coffee.query("atWork").pivot(index="person", columns="day", values="probability")
    assert_allclose(ax.collections[0].get_array(), table)
    with pytest.raises(ValueError, match="one site argument"):
        coffee.plot_beliefs("drinksCoffee")
    plt.close("all")


def test_the_picture_of_the_network_has_its_atoms_and_links(coffee):
    ax = coffee.model.plot_network(sites=2)
    names = {text.get_text() for text in ax.texts}
    assert {"drinksCoffee(Anna)", "atWork(Bob, 2)"} < names
    assert "atWork(Bob, 3)" not in names
    assert len(ax.lines) == 1 + 2 + 4  # the friends, day 1 with known attendance, and day 2
    plt.close("all")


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
