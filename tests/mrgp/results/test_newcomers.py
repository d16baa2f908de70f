"""Rankings for new entities and among candidates, `apply`, and ranks in cross-validation."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import mlxgp_pymc as mx
from mlxgp_pymc.mrgp.results import ranking
from mlxgp_pymc.scores import rmse
from tests.mrgp.data import BETWEEN, WITHIN, bare, likes, matrix_rows, ratings, ring

ENTITIES, ROWS = ratings(users=60, movies=40, count=1600, interaction=1.0)
OLD, NEW = ENTITIES | {"user": ENTITIES["user"][:55]}, {"user": ENTITIES["user"][55:]}
KNOWN, LATER = ROWS.query("user_id < 55"), ROWS.query("user_id >= 55")


@pytest.fixture(scope="module")
def fit():
    return likes(OLD, KNOWN, "stars").fit()


def ranked(result, pairs, per, k, **new):
    predicted = result.predict(pairs, **new)
    scored = pairs.iloc[:, :2].assign(score=predicted.get("probability", predicted["mean"]))
    return scored.sort_values([per, "score"], ascending=[True, False]).groupby(per).head(k)


def test_top_ranks_for_new_entities_and_among_candidates(fit):
    pairs = matrix_rows(np.zeros((60, 40))).query("user_id >= 55")
    np.testing.assert_allclose(
        fit.top(k=3, new=NEW).drop(columns="rank"), ranked(fit, pairs, "user_id", 3, new=NEW)
    )
    some = pairs[pairs["movie_id"].isin([3, 9, 4, 20])]
    for among in ([3, 9, 4, 20], some):
        found = fit.top(k=2, new=NEW, among=among).drop(columns="rank")
        np.testing.assert_allclose(found, ranked(fit, some, "user_id", 2, new=NEW))
    found = fit.top(k=2, per="movie_id", new=NEW, among=NEW["user"].index).drop(columns="rank")
    np.testing.assert_allclose(found, ranked(fit, pairs, "movie_id", 2, new=NEW))
    assert fit.top(ids=[]).empty


@pytest.mark.parametrize("per", ["a", "b"])
def test_the_shortlist_holds_the_partners_that_paths_favour(per, monkeypatch):
    relation = mx.Relation(ring(150), WITHIN, directed=True, unlisted="false")
    result = mx.MRGP(relations={"r": relation}).fit()
    expected = result.top(k=2, per=per)
    monkeypatch.setattr(ranking, "EVERY_PAIR_UP_TO", 0)
    monkeypatch.setattr(ranking, "SHORTLIST_MARGIN", 5)
    assert (
        np.isclose(result.top(k=2, per=per)["probability"], expected["probability"]).mean() > 0.97
    )


def test_apply_learns_from_a_newcomers_first_rows(fit):
    first = LATER.groupby("user_id").head(10)
    rest, applied = LATER.drop(first.index), fit.apply({"likes": first}, new=NEW)
    errors = [
        rmse(rest["stars"], p["mean"]) for p in (fit.predict(rest, new=NEW), applied.predict(rest))
    ]
    assert errors[1] < 0.5 * errors[0]
    held = likes(ENTITIES, pd.concat([KNOWN, first]), "stars", priors=fit.hyperparameters).fit()
    assert abs(applied.predict(rest)["mean"] - held.predict(rest)["mean"]).mean() < 0.05
    assert abs(applied.predict(KNOWN)["mean"] - fit.predict(KNOWN)["mean"]).mean() < 0.03
    for name, value in fit.hyperparameters.items():
        np.testing.assert_array_equal(applied.hyperparameters[name], value)
    assert len(fit.model.observations()) == len(KNOWN)


@pytest.mark.parametrize("structure", ["auto", "paper"])
def test_apply_takes_links_labels_and_rows_that_are_all_true(structure, tmp_path):
    links = ring(30)
    relations = {
        "friends": mx.Relation(links, WITHIN, directed=False),
        "likes": mx.Relation(ratings(users=30, count=150)[1], BETWEEN, "liked"),
    }
    side = mx.Label("user", pd.Series(np.arange(30) < 15))
    result = mx.MRGP({"user": bare(30)}, relations, {"side": side}, structure=structure).fit()
    rows = {
        "friends": pd.DataFrame({"a": [98, 98, 99, 99], "b": [6, 7, 21, 22]}),
        "likes": pd.DataFrame({"user_id": 98, "movie_id": [0, 1, 2], "liked": True}),
        "side": pd.Series({97: True}),
    }
    result.apply(rows, new={"user": pd.DataFrame(index=[97, 98, 99])}).save(tmp_path / "fit.nc")
    applied = mx.load(tmp_path / "fit.nc")
    probability = applied.predict("side", [98, 99])["probability"].sel(side=True)
    assert probability[0] > 0.6 > 0.4 > probability[1]
    assert len(applied.model.observations("side")) == 31
    with pytest.raises(ValueError, match="Did you mean 'likes'"):
        result.apply({"like": rows["likes"]})


@pytest.mark.parametrize("closed", [True, False])
def test_cross_validation_ranks_each_link_among_the_false_pairs(closed):
    rows = ratings(users=25, movies=20, count=500)[1]
    relation = (
        mx.Relation(rows.query("liked"), BETWEEN, unlisted="false")
        if closed
        else mx.Relation(rows, BETWEEN, "liked")
    )
    model = mx.MRGP({"user": bare(25), "movie": bare(20)}, {"r": relation}, rank=0)
    table, ranks = model.observations(), []
    folds = np.arange(500) % 2
    for fold in (0, 1):
        table["p"] = model.with_hidden("r", folds == fold).fit().predict(table)["probability"]
        false = table[~table["value"] & (closed | (folds == fold))]
        for _, link in table[table["value"] & (folds == fold)].iterrows():
            for end in BETWEEN:
                rivals = false["p"][false[end] == link[end]]
                ranks.append(1 + (rivals > link["p"]).sum() + (rivals == link["p"]).sum() / 2)
    found = mx.cross_validate(model, folds=folds)
    assert found.scores["MRR"] == pytest.approx(np.mean(1 / np.array(ranks)), abs=1e-3)
    assert found.scores["hits at 10"] == pytest.approx(np.mean(np.array(ranks) <= 10), abs=1e-3)
    expected = average_precision_score(
        found.predictions["is_true"], found.predictions["probability"]
    )
    assert found.scores["average precision"] == pytest.approx(expected)
