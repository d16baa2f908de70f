"""What the default pair terms should find in simulated data, and what they must not."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import mlxgp_pymc as mx
from mlxgp_pymc.mrgp.matrices import dense
from mlxgp_pymc.mrgp.terms import auto
from mlxgp_pymc.scores import auc
from tests.mrgp.data import BETWEEN, WITHIN, bare, communities, matrix_rows, ring, similar
from tests.mrgp.test_pymc_model import assert_graph_has_the_reported_likelihood

both_directions = pytest.mark.parametrize("directed", [True, False])


def noise(seed, size=40, rate=0.15, directed=True):
    rows = matrix_rows(np.random.default_rng(seed).random((size, size)) < rate, WITHIN)
    return rows[rows["a"] != rows["b"]] if directed else rows[rows["a"] < rows["b"]]


def everything(rows, between, **options):
    """A target among every kind of thing that its pair terms read."""
    rng, directed = np.random.default_rng(0), options.get("directed")
    users = pd.DataFrame({"age": rng.normal(size=9), "job": list("xyz") * 3})
    others = {
        "knows": mx.Relation(noise(1, 9, 0.3).query("y"), WITHIN, directed=True),
        "rates": mx.Relation(matrix_rows(rng.normal(size=(9, 9)))[::3], BETWEEN, "y"),
    }
    relation = mx.Relation(rows, between, "y", **options | {"directed": directed})
    kernels = {"user": similar(rng.normal(size=(9, 2))), "movie": similar(rng.normal(size=(9, 2)))}
    return mx.MRGP(
        {"user": users, "movie": bare(9)}, {"r": relation} | others, kernels=kernels, rank=1
    )


@pytest.mark.parametrize("directed", [True, False, None])
@pytest.mark.parametrize("step", [1, 3])
def test_no_feature_of_a_pair_depends_on_its_own_value(directed, step):
    rows, between = noise(0, 9, 0.25, directed is not False)[::step], WITHIN
    if directed is None:
        rows, between = matrix_rows(np.random.default_rng(0).random((9, 9)) < 0.25)[::step], BETWEEN

    def predictor(table):
        return everything(table, between, directed=directed).problem.predictor("r")

    given = predictor(rows)
    # Centring a valued relation's values moves every pair's features alike.
    kept = [
        t.features.name not in ("reverse", "similar_pairs") or step == 1 for t in given.pair_terms
    ]
    kept = np.append(np.array(kept)[given.pair_groups], True)
    for at in [*np.flatnonzero(rows["y"])[:3], *np.flatnonzero(~rows["y"])[:2]]:
        flipped = predictor(rows.assign(y=rows["y"] ^ (np.arange(len(rows)) == at)))
        pair = rows.iloc[[at], :2].to_numpy()
        before, after = (dense(p.design(pair, None))[0, kept] for p in (given, flipped))
        np.testing.assert_allclose(before, after, atol=1e-12)


@both_directions
@pytest.mark.parametrize("inverted", [False, True])
def test_a_copy_of_the_target_gives_it_away(directed, inverted):
    rows = noise(0, directed=directed)
    copy = rows.assign(y=rows["y"] ^ inverted)
    relations = {
        "r": mx.Relation(rows[::2], WITHIN, "y", directed=directed),
        "copy": mx.Relation(copy.query("y"), {"b": "user", "a": "user"}, directed=directed),
    }
    fit = mx.MRGP({"user": bare(40)}, relations).fit()
    assert auc(rows["y"][1::2], fit.predict(rows[1::2])["probability"]) > 0.99
    assert fit.variance_by_source().index[0] == ("pair", "copy")


@both_directions
@pytest.mark.parametrize("rate", [0.04, 0.3])
def test_pure_noise_gives_chance_in_cross_validation(directed, rate):
    links = noise(2, 90, rate, directed).query("y")
    relation = mx.Relation(links, WITHIN, directed=directed, unlisted="false")
    model = mx.MRGP({"user": bare(90)}, {"r": relation})
    found = mx.cross_validate(model, folds=3)
    assert found.scores["AUC"] == pytest.approx(0.5, abs=0.06)
    assert (
        found.scores["NLPD"]
        < 1.04 * special.entr([r := model.observations()["value"].mean(), 1 - r]).sum()
    )
    rows = model.observations()
    assert auc(rows["value"], model.fit().predict(rows)["probability"]) < 0.65


def test_a_link_is_predicted_from_its_reverse():
    links = noise(0, directed=False).query("y")
    both = pd.concat([links, links.rename(columns={"a": "b", "b": "a"})])
    model = mx.MRGP(relations={"r": mx.Relation(both, WITHIN, directed=True, unlisted="false")})
    assert mx.cross_validate(model, folds=5).scores["average precision"] > 0.8


def test_paths_predict_a_sparse_graph_where_factors_cannot(monkeypatch):
    model = mx.MRGP(
        relations={"r": mx.Relation(ring(200), WITHIN, directed=False, unlisted="false")}
    )
    hidden = np.random.default_rng(0).random(len(rows := model.observations())) < 0.1
    found = model.with_hidden("r", hidden).fit().predict(rows[hidden])["probability"]
    assert auc(rows["value"][hidden], found) > 0.97
    assert found.sum() == pytest.approx(rows["value"][hidden].sum(), rel=0.35)
    monkeypatch.setattr(auto, "FEW_LINKS", 0)
    assert "r_user_individual" in model.with_hidden("r", hidden).problem.priors


def test_a_sparse_graph_of_large_communities_keeps_its_factors():
    links = communities(size=3000, links=12_000)[1]
    relation = mx.Relation(links, WITHIN, directed=False, unlisted="false")
    assert mx.MRGP(relations={"r": relation}).problem.predictor("r").rank == 10


def test_factors_from_a_label_alone_converge_on_a_sparse_graph():
    groups, links = communities(size=900, links=1800)
    relation = mx.Relation(links, WITHIN, directed=False, unlisted="false")
    fit = mx.MRGP(
        relations={"r": relation},
        entities={"user": bare(900)},
        labels={"g": mx.Label("user", groups[:90])},
    ).fit()
    assert fit.converged


def test_a_prior_on_an_individual_term_brings_that_term_back():
    relation = mx.Relation(ring(30), WITHIN, directed=False, unlisted="false")
    fit = mx.MRGP(relations={"r": relation}, priors={"r_user_individual": 0.5}).fit()
    assert fit.variance_by_source()["user", "individual"] > 0.4


@pytest.mark.parametrize("shape", [(30, 20), (70, 60)])
def test_a_matrix_of_values_and_its_links_give_one_answer(shape):
    rng = np.random.default_rng(0)
    latent = 2 * rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1])) - 2
    rows, entities = (
        matrix_rows(latent > rng.logistic(size=shape)),
        dict(zip(BETWEEN.values(), map(bare, shape), strict=True)),
    )
    relations = (
        mx.Relation(rows, BETWEEN, "y"),
        mx.Relation(rows.query("y"), BETWEEN, unlisted="false"),
    )
    first, second = (mx.MRGP(entities, {"r": relation}).fit() for relation in relations)
    assert first.converged
    np.testing.assert_allclose(
        *(f.predict(rows)["probability"] for f in (first, second)), atol=1e-4
    )


@both_directions
def test_new_entities_link_to_their_like_at_the_right_rate(directed):
    rng = np.random.default_rng(0)
    users = pd.DataFrame(
        {"club": rng.choice(list("abcdefghijkl"), 200), "age": rng.normal(size=200)}
    )
    alike = users["club"].to_numpy()[:, None] == users["club"].to_numpy()
    rows = matrix_rows(rng.random((200, 200)) < np.where(alike, 0.25, 0.003), WITHIN).query("a < b")
    known, new = rows.query("b < 150 and y"), rows.query("a < 150 <= b")
    relation = mx.Relation(known, WITHIN, directed=directed, unlisted="false")
    fit = mx.MRGP({"user": users[:150]}, {"r": relation}).fit()
    found = fit.predict(new, new={"user": users[150:]})["probability"]
    assert auc(new["y"], found) > 0.88
    assert found.sum() * (1 + directed) == pytest.approx(new["y"].sum(), rel=0.25)


@pytest.mark.parametrize("listed", [True, False])
def test_similarity_matrices_predict_the_links_of_new_entities(listed):
    rng = np.random.default_rng(0)
    users, movies = rng.normal(size=(60, 2)), rng.normal(size=(30, 2))
    rows = matrix_rows(3 * users @ movies.T - 5 > rng.logistic(size=(60, 30)))
    known, new = rows.query("user_id < 45"), rows.query("user_id >= 45")
    kernels = {"user": similar(users).sample(frac=1, random_state=0), "movie": similar(movies)}
    entities = {"user": bare(60 if listed else 45)}
    fit = mx.MRGP(entities, {"r": mx.Relation(known, BETWEEN, "y")}, kernels=kernels).fit()
    found = fit.predict(new, new=None if listed else {"user": bare(60)[45:]})["probability"]
    assert auc(new["y"], found) > 0.9
    assert found.sum() == pytest.approx(new["y"].sum(), rel=0.3)
    assert ("pair", "similarity_product") in fit.variance_by_source()
    with pytest.raises(ValueError, match="has no row for 77"):
        fit.predict(new.assign(user_id=77), new={"user": pd.DataFrame(index=[77])})


def test_attributes_predict_the_few_links_of_new_entities():
    rng = np.random.default_rng(0)
    kinds = np.arange(100) % 10
    users = pd.DataFrame(3 * np.eye(10)[kinds] + 0.5 * rng.normal(size=(100, 10)))
    rows = matrix_rows((kinds[:, None] == np.arange(30) % 10) & (rng.random((100, 30)) < 0.8))
    known, new = rows.query("user_id < 80"), rows.query("user_id >= 80")
    entities = {"user": users[:80], "movie": pd.DataFrame(rng.normal(size=30))}
    fit = mx.MRGP(entities, {"r": mx.Relation(known, BETWEEN, "y")}).fit()
    found = fit.predict(new, new={"user": users[80:]})["probability"]
    assert auc(new["y"], found) > 0.95
    assert found.sum() == pytest.approx(new["y"].sum(), rel=0.25)


def test_a_similarity_matrix_is_the_papers_profile():
    matrix, labels = (
        similar(np.arange(6.0)[:, None]),
        {"y": mx.Label("user", pd.Series([0.5, 1.5]))},
    )
    model = mx.MRGP({"user": bare(6)}, labels=labels, kernels={"user": matrix}, structure="paper")
    (term,) = model.problem.predictor("y").terms
    np.testing.assert_allclose(
        term.covariance.block({}, np.arange(6), np.arange(6)), matrix, atol=1e-9
    )


def trips():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": rng.integers(20, size=600), "b": rng.integers(20, size=600)})
    rows = rows.assign(km=rng.uniform(1, 100, 600), mode=rng.choice(["rail", "road"], 600))
    return rows.assign(y=np.log(rows["km"]) + (rows["mode"] == "road") + 0.1 * rng.normal(size=600))


@both_directions
def test_covariates_belong_to_rows(directed, tmp_path):
    rows = trips()
    relation = mx.Relation(rows[:500], WITHIN, "y", directed=directed, covariates=["km", "mode"])
    model = mx.MRGP(relations={"r": relation}, rank=0)
    model.fit().save(tmp_path / "fit.nc")
    fit = mx.load(tmp_path / "fit.nc")
    assert abs(fit.predict(rows[500:])["mean"] - rows["y"][500:].to_numpy()).mean() < 0.15
    assert mx.cross_validate(model, folds=2).scores["RMSE"] < 0.25
    assert fit.top(k=1, among=rows[500:], include_known=True)["mean"].min() > 4
    assert len(fit.apply({"r": rows[500:]}).model.observations()) == 600
    with pytest.raises(ValueError, match="no column 'km'"):
        fit.predict(rows[["a", "b"]])
    with pytest.raises(ValueError, match="`among`"):
        fit.top()


def test_every_pair_term_is_part_of_the_graph_and_is_saved(tmp_path):
    rows = noise(0, 9, 0.25).assign(km=np.arange(72.0))
    model = everything(rows, WITHIN, directed=True, covariates=["km"])
    fit = model.fit()
    fit.save(tmp_path / "fit.nc")
    assert mx.load(tmp_path / "fit.nc").predict("r", rows).equals(fit.predict("r", rows))
    alone = {"r": mx.Relation(rows, WITHIN, "y", directed=True, covariates=["km"])}
    assert_graph_has_the_reported_likelihood(mx.MRGP(relations=alone))


def test_each_of_many_relations_is_reported_by_name():
    relations = {
        f"r{n}": mx.Relation(noise(n).query("y"), WITHIN, directed=True) for n in range(25)
    }
    relations["reverse"] = mx.Relation(noise(7)[::2], WITHIN, "y", directed=True)
    relations["target"] = mx.Relation(noise(13)[::2], WITHIN, "y", directed=True)
    variance = mx.MRGP(relations=relations).fit().variance_by_source("target")
    assert variance.index[0] == ("pair", "r13")
    assert {("a", "r20_degree"), ("pair", "reverse_")} <= set(variance.index)


def test_attributes_get_the_credit_for_the_factors_that_they_shape():
    rng = np.random.default_rng(0)
    age, taste = rng.normal(size=(60, 1)), rng.normal(size=40)
    rows = matrix_rows(age * taste + 0.3 * rng.normal(size=(60, 40)))
    fit = mx.MRGP({"user": pd.DataFrame(age)}, {"r": mx.Relation(rows, BETWEEN, "y")}).fit()
    variance = fit.variance_by_source()
    assert variance["user"].filter(like="attributes").sum() > 0.7 * variance.sum()


@pytest.mark.parametrize("seed", range(3))
def test_half_of_the_ties_within_circles_converge(seed):
    """Undamped, EP goes round a cycle of several sweeps on these."""
    ends = [(a, b) for a in range(60) for b in range(60) if a != b and a // 20 == b // 20]
    ties = pd.DataFrame(ends, columns=["head", "tail"]).assign(relation="knows")
    fit = mx.MRGP.from_triples(ties.sample(frac=0.5, random_state=seed)).fit()
    best = fit.top("knows", k=1)
    assert fit.converged
    assert (best["head"] // 20 == best["tail"] // 20).all()
