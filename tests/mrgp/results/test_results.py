import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import mlxgp_pymc as mx
from mlxgp_pymc.mrgp.results import ranking
from tests.mrgp.data import BETWEEN, WITHIN, bare, communities, likes, ratings, social


@pytest.fixture(scope="module", params=["auto", "paper"])
def fit(request):
    return social(structure=request.param).fit()


def every_prediction(result):
    new = {"user": pd.DataFrame({"age": [33.0], "job": ["never seen"]}, index=[99])}
    targets = result.model.targets
    asked = [result.predict(name, result.model.observations(name)) for name in targets]
    return [
        *asked,
        result.predict("plan", new=new),
        result.predict("trusts", pd.DataFrame({"a": [99], "b": [0]}), new=new),
    ]


def test_predictions_are_labelled_and_in_the_callers_order(fit):
    asked = pd.DataFrame({"movie_id": [3, 0, 3], "user_id": [5, 2, 5]}, index=["c", "a", "c"])
    predicted = fit.predict("likes", asked)
    assert (list(predicted), predicted["row"].to_numpy().tolist()) == (
        ["probability", "mean", "sd"],
        ["c", "a", "c"],
    )
    assert predicted["probability"][1] == pytest.approx(
        fit.predict("likes", asked[1:2])["probability"].item()
    )
    assert fit.predict("likes", asked[:0]).sizes == {"row": 0}
    assert fit.predict("plan")["probability"].sizes == {"user": 12, "plan": 3}
    np.testing.assert_allclose(
        fit.predict("plan", [7, 2])["probability"], fit.predict("plan")["probability"][[7, 2]]
    )
    assert list(fit.predict("budget")) == ["mean", "sd", "lower", "upper"]


def test_log_density_is_the_log_of_the_predicted_probability(fit):
    rows = fit.model.observations("plan")
    probability = fit.predict("plan", rows)["probability"].to_pandas()
    expected = [probability.loc[user, plan] for user, plan in rows.to_numpy()]
    np.testing.assert_allclose(np.exp(fit.log_density("plan", rows)), expected, atol=1e-5)
    with pytest.raises(ValueError, match="'gold' is not one of"):
        fit.log_density("plan", rows.assign(value="gold"))


def test_results_survive_saving_and_pickling(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    for other in (mx.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert other.model.same_as(fit.model)
        assert (other.algorithm, other.log_evidence) == (fit.algorithm, fit.log_evidence)
        for found, expected in zip(every_prediction(other), every_prediction(fit), strict=True):
            np.testing.assert_allclose(found.to_dataarray(), expected.to_dataarray(), atol=1e-12)
    assert not fit.model.same_as(social(1, structure=fit.model.problem.settings.structure))


def test_a_custom_kernel_is_passed_again_to_load(tmp_path):
    entities, rows = ratings()
    kernel = pm.gp.cov.ExpQuad(1, 8.0)
    fit = likes(entities, rows, kernels={"movie": kernel}, structure="paper").fit()
    fit.save(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="kernels="):
        mx.load(tmp_path / "fit.nc")
    loaded = mx.load(tmp_path / "fit.nc", kernels={"movie": kernel})
    np.testing.assert_allclose(
        loaded.predict("likes", rows)["mean"], fit.predict("likes", rows)["mean"]
    )


def test_idata_holds_the_effects_that_add_up_to_the_prediction():
    entities, rows = ratings()
    fit = likes(entities, rows, structure="paper").fit()
    point = fit.idata["posterior"].to_dataset().isel(chain=0, draw=0)
    user, movie = point["likes_user_effect"].to_numpy(), point["likes_movie_effect"].to_numpy()
    expected = point["likes_mean"].item() + user[rows["user_id"]] + movie[rows["movie_id"]]
    np.testing.assert_allclose(fit.predict("likes", rows)["mean"], expected, atol=1e-9)
    np.testing.assert_array_equal(fit.idata["observed_data"]["likes"], rows["liked"])


@pytest.mark.parametrize(("value", "score"), [("liked", "probability"), ("stars", "mean")])
@pytest.mark.parametrize(("per", "other"), [("user_id", "movie_id"), ("movie_id", "user_id")])
def test_top_equals_a_ranking_of_all_unknown_pairs(value, score, per, other, monkeypatch):
    monkeypatch.setattr(ranking, "SHORTLIST_MARGIN", 10)
    entities, rows = ratings(users=50, movies=40, count=900, interaction=1.5)
    fit = likes(entities, rows, value).fit()
    everything = pd.MultiIndex.from_product([range(50), range(40)], names=list(BETWEEN))
    unknown = everything.difference(pd.MultiIndex.from_frame(rows[list(BETWEEN)])).to_frame(
        index=False
    )
    unknown[score] = fit.predict("likes", unknown)[score]
    expected = unknown.sort_values([per, score], ascending=[True, False]).groupby(per).head(3)
    found = fit.top(k=3, per=per)
    pd.testing.assert_frame_equal(found.drop(columns="rank"), expected.reset_index(drop=True))
    assert found["rank"].tolist() == [1, 2, 3] * found[per].nunique()


@pytest.fixture(scope="module")
def friendships():
    _, links = communities(size=12, links=25)
    relation = mx.Relation(links, WITHIN, directed=False, unlisted="false")
    return mx.MRGP({"user": bare(12)}, {"friends": relation}).fit(), {
        frozenset(pair) for pair in links.to_numpy()
    }


def test_top_offers_neither_oneself_nor_a_known_link(friendships):
    fit, known = friendships
    offered = fit.top(k=50, ids=[4])
    assert set(offered["b"]) == {b for b in range(12) if b != 4 and frozenset({4, b}) not in known}
    assert len(fit.top(k=50, ids=[4], include_known=True)) == 11


def test_predicted_links_serve_as_soft_evidence(friendships):
    fit, known = friendships
    evidence = fit.soft_evidence()
    is_known = [frozenset(pair) in known for pair in evidence[["a", "b"]].to_numpy()]
    assert len(evidence) == 12 * 11
    assert ((evidence["probability"] == 1) == is_known).all()
    beliefs = mx.KnowledgeBase("friends(person, person)").infer({"friends": evidence})
    a, b, probability = evidence[~np.array(is_known)].iloc[0]
    assert beliefs.probability(f"friends({a:.0f}, {b:.0f})") == pytest.approx(probability)


def test_variance_by_source_finds_the_source_of_simulated_effects():
    entities, rows = ratings(users=80, movies=60, count=2000)
    variance = likes(entities, rows, "stars").fit().variance_by_source()
    assert variance["pair", "noise"] == pytest.approx(0.3**2, rel=0.15)
    assert variance["user", "individual"] == pytest.approx(0.3**2, rel=0.5)
    assert variance["movie", "individual"] == pytest.approx(1, rel=0.4)
    assert variance["pair", "latent factors"] < 0.01


@pytest.mark.parametrize("value", ["liked", "stars"])
def test_the_calibration_plot_follows_the_diagonal(value):
    entities, rows = ratings(users=80, movies=60, count=4000)
    fit = likes(entities, rows[:2000], value).fit()
    for held_out in (None, rows[2000:]):
        stated, observed = fit.plot_calibration(held_out=held_out).lines[-1].get_data()
        assert len(stated) == 10
        assert np.abs(stated - observed).mean() < 0.04


def test_predictive_draws_follow_the_predictions(fit):
    drawn = fit.sample_posterior_predictive(random_seed=0, draws=4000)["posterior_predictive"]
    for name, variable in {"likes": "probability", "trusts": "mean"}.items():
        expected = fit.predict(name, fit.model.observations(name))[variable]
        np.testing.assert_allclose(drawn[name].mean(("chain", "draw")), expected, atol=0.06)


def test_users_names_stay_text():
    name, (entities, rows) = "<script>/$x_$", ratings()
    relation = mx.Relation(rows, {"user_id": "a/b $_$", "movie_id": "movie"}, "liked")
    fit = mx.MRGP({"a/b $_$": entities["user"], "movie": entities["movie"]}, {name: relation}).fit()
    for view in (fit._repr_html_(), fit.model._repr_html_()):
        assert "<script>" not in view
        assert "&lt;script&gt;" in view
    for ax in (fit.plot_variance(), fit.plot_calibration()):
        ax.figure.canvas.draw()
        assert r"\$x_\$" in ax.get_title()
    assert "a|b $_$" in fit.idata["posterior"].dims
