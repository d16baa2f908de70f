"""What the model should learn from simulated data, and what it must not."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import mlxgp_pymc as mx
from mlxgp_pymc.mrgp.matrices import dense
from mlxgp_pymc.mrgp.observations import targets
from mlxgp_pymc.scores import auc, rmse
from tests.mrgp.data import BETWEEN, WITHIN, bare, communities, likes, pairs, ratings

both_structures = pytest.mark.parametrize("structure", ["auto", "paper"])


def held_out_auc(model, rows, target="likes"):
    return auc(rows["liked"], model.fit().predict(target, rows)["probability"])


@both_structures
def test_pure_noise_gives_chance_and_the_base_rate(structure):
    scores = []
    for seed in range(4):
        entities, rows = ratings(seed, 60, 50, 2400)
        rows["liked"] = np.random.default_rng(seed + 100).random(2400) < 0.3
        fit = likes(entities, rows[:1200], structure=structure).fit()
        probability = fit.predict("likes", rows[1200:])["probability"]
        assert abs(probability - 0.3).mean() < 0.04
        scores.append(auc(rows["liked"][1200:], probability))
    assert np.mean(scores) == pytest.approx(0.5, abs=0.025)


@both_structures
def test_no_kernel_of_a_target_depends_on_its_values(structure):
    entities, rows = ratings()
    models = [
        likes(entities, rows.assign(liked=values), structure=structure)
        for values in (rows["liked"], rows["liked"].to_numpy()[::-1])
    ]
    values = models[0].fit().hyperparameters
    for first, second in zip(
        *(model.problem.predictor("likes").terms for model in models), strict=True
    ):
        bases = (dense(term.covariance.at(values).basis) for term in (first, second))
        np.testing.assert_array_equal(*bases)


@both_structures
def test_a_hidden_row_is_as_good_as_absent_for_every_target(structure):
    entities, rows = ratings()
    labels = {"plan": mx.Label("user", pd.Series([True, False, True, False]))}
    hidden = np.arange(60) % 4 == 0
    blanked = rows.assign(liked=rows["liked"].astype("boolean").mask(hidden))
    models = [
        likes(entities, table, labels=labels, structure=structure)
        for table in (rows[~hidden], blanked)
    ]
    models.append(
        likes(entities, rows, labels=labels, structure=structure).with_hidden("likes", hidden)
    )
    absent, *others = (model.fit() for model in models)
    for fit in others:
        assert fit.predict("likes", rows).equals(absent.predict("likes", rows))
        assert fit.predict("plan").equals(absent.predict("plan"))


@both_structures
@pytest.mark.parametrize("flipped", ["likes", "friends", "plan"])
def test_recoding_true_as_false_gives_complementary_probabilities(structure, flipped):
    entities, rows = ratings(users=20, movies=10, count=120, interaction=1.0)
    groups, links = communities(size=20, groups=2, links=70, mixing=1)
    truth = {
        "likes": rows["liked"],
        "friends": links["a"] % 2 == links["b"] % 2,
        "plan": groups[:8] == 0,
    }

    def probabilities(values):
        relations = {
            "likes": mx.Relation(rows.assign(y=values["likes"]), BETWEEN, "y"),
            "friends": mx.Relation(links.assign(y=values["friends"]), WITHIN, "y", directed=False),
        }
        fit = mx.MRGP(
            entities, relations, {"plan": mx.Label("user", values["plan"])}, structure=structure
        ).fit()
        return {
            "likes": fit.predict("likes", rows)["probability"],
            "friends": fit.predict("friends", links)["probability"],
            "plan": fit.predict("plan")["probability"].sel(plan=True),
        }

    before, after = probabilities(truth), probabilities(truth | {flipped: ~truth[flipped]})
    np.testing.assert_allclose(after[flipped], 1 - before[flipped], atol=1e-3)
    for name in set(truth) - {flipped}:
        np.testing.assert_allclose(after[name], before[name], atol=1e-3)


def test_latent_factors_find_what_the_additive_model_cannot():
    entities, rows = ratings(users=60, movies=40, count=1800, interaction=2.0, effects=0.2)
    known, held_out = rows[:1400], rows[1400:]
    assert held_out_auc(likes(entities, known), held_out) > 0.8
    assert held_out_auc(likes(entities, known, structure="paper"), held_out) < 0.62


def test_star_ratings_are_accurate_calibrated_and_in_their_own_units():
    entities, rows = ratings(users=80, movies=50, count=2800, interaction=1.0)
    known, held_out = rows[:2000], rows[2000:]
    predicted = likes(entities, known, "stars").fit().predict("likes", held_out, level=0.9)
    assert rmse(held_out["stars"], predicted["mean"]) < 0.36
    inside = held_out["stars"].between(predicted["lower"].to_numpy(), predicted["upper"].to_numpy())
    assert inside.mean() == pytest.approx(0.9, abs=0.035)
    rescaled = likes(entities, known.assign(stars=1e4 * known["stars"] + 1e6), "stars").fit()
    np.testing.assert_allclose(
        (rescaled.predict("likes", held_out)["mean"] - 1e6) / 1e4, predicted["mean"], atol=1e-3
    )


@both_structures
@pytest.mark.parametrize("sign", [1, -1])
def test_a_dense_relation_informs_a_sparse_one_and_a_label(structure, sign):
    rng = np.random.default_rng(0)
    profile, entities = rng.normal(size=120), {"user": bare(120), "movie": bare(30)}
    often, seldom = pairs(rng, (120, 30), 2000), pairs(rng, (120, 30), 700)
    for rows, weight in ((often, 2), (seldom, 2 * sign)):
        rows["liked"] = weight * profile[rows["user_id"]] + rng.logistic(size=len(rows)) > 0
    alone = {"likes": mx.Relation(seldom[:80], BETWEEN, "liked")}
    together = alone | {"buys": mx.Relation(often, BETWEEN, "liked")}
    label = pd.Series(sign * profile > 0)
    fit = mx.MRGP(
        entities, together, {"plan": mx.Label("user", label[:15])}, structure=structure
    ).fit()
    helped = auc(seldom["liked"][80:], fit.predict("likes", seldom[80:])["probability"])
    assert helped > held_out_auc(mx.MRGP(entities, alone, structure=structure), seldom[80:]) + 0.1
    assert auc(label[15:], fit.predict("plan")["probability"].sel(plan=True)[15:]) > 0.9


@both_structures
@pytest.mark.parametrize("directed", [True, False])
def test_a_list_of_links_predicts_labels(structure, directed):
    groups, links = communities()
    relations = {"r": mx.Relation(links, WITHIN, directed=directed)}
    fit = mx.MRGP(
        {"user": bare(90)}, relations, {"g": mx.Label("user", groups[:9])}, structure=structure
    ).fit()
    probability = fit.predict("g")["probability"]
    assert probability.dims == ("user", "g")
    np.testing.assert_allclose(probability.sum("g"), 1)
    assert (probability.idxmax("g") == groups.to_numpy()).mean() > 0.9
    with pytest.raises(ValueError, match='unlisted="false"'):
        fit.predict("r", links)


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("all_pairs_up_to", [10**6, 100])
def test_a_list_of_links_predicts_links_at_their_true_rate(directed, all_pairs_up_to, monkeypatch):
    monkeypatch.setattr(targets, "ALL_PAIRS_UP_TO", all_pairs_up_to)
    _, links = communities(size=150, links=1200)
    relation = mx.Relation(links, WITHIN, directed=directed, unlisted="false")
    model = mx.MRGP({"user": bare(150)}, {"r": relation})
    assert (model.problem.predictor("r").target.offset > 0) == (all_pairs_up_to == 100)
    asked = pairs(np.random.default_rng(1), (150, 150), 3000, WITHIN)
    probability = model.fit().predict("r", asked)["probability"]
    assert auc(asked["a"] % 3 == asked["b"] % 3, probability) > 0.97
    true_rate = model.observations()["value"].sum() / 150**2 * (1 if directed else 2)
    assert probability.mean() == pytest.approx(true_rate, rel=0.2)


def test_links_between_unlike_entities_are_learned_too():
    _, links = communities(size=80, groups=2, links=600, mixing=0.05)
    relation = mx.Relation(links.assign(b=links["b"] ^ 1), WITHIN, directed=False, unlisted="false")
    asked = pairs(np.random.default_rng(1), (80, 80), 500, WITHIN)
    probability = (
        mx.MRGP({"user": bare(80)}, {"r": relation}).fit().predict("r", asked)["probability"]
    )
    assert auc(asked["a"] % 2 != asked["b"] % 2, probability) > 0.97


@pytest.mark.parametrize(
    "options", [{}, {"structure": "paper"}, {"kernels": {"point": pm.gp.cov.ExpQuad}}]
)
def test_a_curved_boundary_is_learned_and_extends_to_new_entities(options):
    points = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["x", "y"])
    inside = (points**2).sum(axis=1) < 1.4
    label = {"inside": mx.Label("point", inside[:100])}
    new = (
        mx.MRGP({"point": points[:100]}, labels=label, **options)
        .fit()
        .predict(new={"point": points[100:]})
    )
    listed = (
        mx.MRGP({"point": points}, labels=label, **options).fit().predict(rows=points.index[100:])
    )
    assert auc(inside[100:], new["probability"].sel(inside=True)) > 0.98
    assert abs(new["probability"] - listed["probability"]).mean() < 0.02


@pytest.mark.parametrize(
    "options", [{}, {"structure": "paper"}, {"kernels": {"user": pm.gp.cov.ExpQuad}}]
)
def test_a_new_user_is_predicted_from_attributes_with_more_doubt(options):
    entities, rows = ratings(users=60, movies=20, count=1000)
    is_new = rows["user_id"] >= 45
    fit = likes(entities | {"user": entities["user"][:45]}, rows[~is_new], "stars", **options).fit()
    new = fit.predict("likes", rows[is_new], new={"user": entities["user"][45:]})
    assert rmse(rows["stars"][is_new], new["mean"]) < 0.55
    assert new["sd"].mean() > 1.15 * fit.predict("likes", rows[~is_new])["sd"].mean()


def test_attributes_also_shape_the_factors_of_a_new_user():
    rng = np.random.default_rng(0)
    users, taste = pd.DataFrame({"age": rng.normal(size=80)}), rng.normal(size=30)
    rows = pairs(rng, (80, 30), 1500)
    rows["liked"] = 4 * users["age"].to_numpy()[rows["user_id"]] * taste[
        rows["movie_id"]
    ] > rng.logistic(size=1500)
    is_new = rows["user_id"] >= 60
    fit = likes({"user": users[:60], "movie": bare(30)}, rows[~is_new]).fit()
    new = fit.predict("likes", rows[is_new], new={"user": users[60:]})
    assert auc(rows["liked"][is_new], new["probability"]) > 0.82


def test_a_real_label_is_a_regression():
    x = np.linspace(0, 6, 80)
    height = pd.Series(100 + 20 * np.sin(x) + np.random.default_rng(0).normal(size=80))
    fit = mx.MRGP(
        {"tree": pd.DataFrame({"x": x})}, labels={"height": mx.Label("tree", height[::2])}
    ).fit()
    assert rmse(100 + 20 * np.sin(x), fit.predict()["mean"]) < 1
    assert fit.hyperparameters["height_noise"] == pytest.approx(1, rel=0.4)


def test_examples_chosen_by_class_do_not_set_the_class_shares():
    rng = np.random.default_rng(0)
    kind = pd.Series(rng.choice(3, 900, p=[0.7, 0.2, 0.1]))
    things = {"thing": pd.DataFrame(2 * np.eye(3)[kind] + rng.normal(size=(900, 3)))}
    known, rows = kind.groupby(kind).head(15), pd.DataFrame({"thing": kind.index, "kind": kind})
    found, ignored = (
        mx.MRGP(things, labels={"kind": mx.Label("thing", known, by_class=by_class)}).fit()
        for by_class in (None, False)
    )
    assert found.log_density("kind", rows).mean() > ignored.log_density("kind", rows).mean() + 0.05
    assert "chosen class by class" in repr(found)


def test_the_inverse_wishart_prior_lets_a_fixed_kernel_change_scale():
    entities, rows = ratings(users=30, movies=20, count=300, effects=5.0)
    priors = {"likes_movie_profile": 0.3, "likes_movie_likes_role": 0.3}
    firm, loose = (
        likes(entities, rows, "stars", structure="paper", priors=priors, wishart=wishart).fit()
        for wishart in ({}, {"likes": 4})
    )
    assert loose.hyperparameters["likes_movie_likes_role_wishart"] > 30
    assert loose.log_evidence > firm.log_evidence + 20


@both_structures
def test_a_kernel_on_relation_vectors_predicts_labels(structure):
    groups, links = communities(links=1200)
    fit = mx.MRGP(
        {"user": bare(90)},
        {"r": mx.Relation(links, WITHIN, directed=False)},
        {"g": mx.Label("user", groups[:12])},
        kernels={"r": pm.gp.cov.ExpQuad},
        structure=structure,
    ).fit()
    assert (fit.predict()["probability"].idxmax("g") == groups.to_numpy()).mean() > 0.9


def test_sixty_classes_with_one_example_each_are_fitted():
    users = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)))
    label = mx.Label("user", users[0][:60].rank().astype(int), kind="classes")
    fit = mx.MRGP({"user": users}, labels={"y": label}).fit(progressbar=False)
    assert fit.converged
    assert fit.predict()["probability"][60:].max() < 0.1


def test_an_unrelated_relation_does_little_harm_beside_a_few_labels():
    harms = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        users = pd.DataFrame(rng.normal(size=(150, 5)))
        truth = users[0] + users[1] > 0
        known = truth.groupby(truth).sample(3, random_state=seed)
        links = mx.Relation(pairs(rng, (150, 150), 500, WITHIN), WITHIN, directed=False)
        models = (
            mx.MRGP({"user": users}, relations, {"y": mx.Label("user", known)})
            for relations in ({}, {"links": links})
        )
        alone, beside = (auc(truth, m.fit().predict()["probability"][:, 1]) for m in models)
        harms.append(alone - beside)
    assert np.mean(harms) < 0.015


def test_a_prior_on_a_loading_is_not_scaled_by_its_relations_relevance():
    groups, links = communities()
    users = {"user": pd.DataFrame({"age": np.arange(90) % 7})}
    relations = {"r": mx.Relation(links, WITHIN, directed=False)}
    labels = {"y": mx.Label("user", groups[:12])}
    assert mx.MRGP(users, relations, labels).fit().hyperparameters["y_r_relevance"] > 1
    fit = mx.MRGP(users, relations, labels, priors={"y_user_r_nearby": 2.0}).fit()
    assert fit.variance_by_source()["user", "r_nearby"] == pytest.approx(4)
