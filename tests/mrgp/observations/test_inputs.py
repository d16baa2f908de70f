"""Tables as people have them: each gives the clean result, or an error that names the cause."""

import io

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import sparse

import mlxgp_pymc as mx
from mlxgp_pymc.mrgp.observations.entities import EntityTable
from mlxgp_pymc.scores import auc
from tests.mrgp.data import BETWEEN, WITHIN, bare, communities, likes, ratings

both_structures = pytest.mark.parametrize("structure", ["auto", "paper"])
ENTITIES, ROWS = ratings()


def probabilities(entities=ENTITIES, rows=ROWS, asked=ROWS, **options):
    return likes(entities, rows, **options).fit().predict("likes", asked)["probability"].to_numpy()


@pytest.mark.parametrize(
    "spell",
    [
        lambda v: v.astype(int),
        lambda v: 2.0 * v - 1,
        lambda v: v.astype("boolean"),
        lambda v: v.astype("bool[pyarrow]"),
        lambda v: v.map({True: " yes", False: "No"}).astype("category"),
        lambda v: v.map({True: "TRUE", False: False}),
    ],
)
def test_every_spelling_of_true_and_false_gives_the_same_fit(spell):
    np.testing.assert_array_equal(
        probabilities(rows=ROWS.assign(liked=spell(ROWS["liked"]))), probabilities()
    )


@both_structures
def test_the_order_of_rows_and_entities_does_not_matter(structure):
    entities = {name: table.sample(frac=1, random_state=0) for name, table in ENTITIES.items()}
    rows = ROWS.sample(frac=1, random_state=0).set_axis(["same"] * len(ROWS))
    np.testing.assert_allclose(
        probabilities(entities, rows, structure=structure),
        probabilities(structure=structure),
        atol=1e-6,
    )


@pytest.mark.parametrize("route", ["csv", "excel", "nullable"])
def test_tables_read_from_files_give_the_same_fit(route):
    def through(table):
        if route == "excel":
            table.to_excel(buffer := io.BytesIO(), index=False)
            return pd.read_excel(buffer)
        # A spreadsheet's export often ends in a row of commas.
        text = table.to_csv(index=False) + "," * (table.shape[1] - 1) * ("liked" in table) + "\n"
        return pd.read_csv(
            io.StringIO(text), **({"dtype_backend": "pyarrow"} if route == "nullable" else {})
        )

    entities = {
        name: through(table.reset_index()).set_index("index") for name, table in ENTITIES.items()
    }
    np.testing.assert_allclose(probabilities(entities, through(ROWS)), probabilities(), atol=1e-8)


def test_text_ids_may_carry_stray_spaces():
    users = ENTITIES["user"].rename(index="u{} ".format)
    rows = ROWS.assign(user_id=ROWS["user_id"].map(" u{}".format))
    np.testing.assert_array_equal(
        probabilities(ENTITIES | {"user": users}, rows, rows), probabilities()
    )


def test_attributes_may_be_dates_or_in_any_unit():
    year = ENTITIES["movie"]["year"]
    for column in (1.7e9 + 1e3 * year, pd.to_datetime(year, unit="D", utc=True), year.astype(str)):
        found = probabilities(ENTITIES | {"movie": column.to_frame()})
        np.testing.assert_allclose(found, probabilities(), atol=1e-6)


def test_attributes_are_encoded_by_their_kind():
    table = pd.DataFrame(
        {"age": [20, None, 40, 30], "job": ["a", "a", None, "once"], "same": 1, "empty": None}
    )
    features = EntityTable.read("people", table).attributes
    np.testing.assert_array_equal(
        features.original, [[20, 1, 1, 0], [30, 1, 1, 0], [40, 0, 1, 0], [30, 0, 1, 0]]
    )
    standard = 10 / (2 * np.std([20, 40, 30]))
    expected = [[-standard, 0.5, 0], [0, 0.5, 0.5], [standard, -0.5, 0], [0, -0.5, 0]]
    np.testing.assert_allclose(features.attributes, expected)


@both_structures
def test_word_counts_give_one_fit_whether_sparse_or_dense(structure):
    rng, topic = np.random.default_rng(0), pd.Series(np.arange(120) % 2 == 0)
    counts = rng.poisson(np.where(topic.to_numpy()[:, None] == (np.arange(200) < 100), 0.12, 0.02))
    tables = pd.DataFrame(counts), pd.DataFrame.sparse.from_spmatrix(sparse.csr_array(counts * 1.0))
    first, second = (
        mx.MRGP({"page": table}, labels={"t": mx.Label("page", topic[:40])}, structure=structure)
        .fit()
        .predict()
        for table in tables
    )
    assert first.equals(second)
    assert auc(topic[40:], first["probability"].sel(t=True)[40:]) > 0.95


@both_structures
@pytest.mark.parametrize("directed", [True, False])
def test_isolated_nodes_self_links_and_missing_attributes_fall_back_on_the_prior(
    structure, directed
):
    people = pd.DataFrame({"age": [1.0, 2, 3, 4, 5, 6, None, None]})
    links = pd.DataFrame({"a": [0, 1, 1, 3, 4], "b": [1, 2, 1, 4, 5]})
    relation = mx.Relation(links, WITHIN, directed=directed, unlisted="false")
    label = mx.Label("user", pd.Series({0: True, 1: True, 4: False, 5: False}))
    fit = mx.MRGP({"user": people}, {"r": relation}, {"y": label}, structure=structure).fit()
    probability = fit.predict("y")["probability"].sel(y=True)
    assert probability[2] > 0.5 > probability[3]
    np.testing.assert_allclose(probability[6:], 0.5, atol=0.1)
    assert np.isfinite(
        fit.predict("r", pd.DataFrame({"a": [6, 7], "b": [7, 7]})).to_dataarray()
    ).all()


@both_structures
@pytest.mark.parametrize("options", [{}, {"unlisted": "false"}, {"value": "close"}])
def test_an_undirected_link_may_be_listed_once_or_both_ways(structure, options):
    groups, links = communities(size=21, links=40)
    links = links[links["a"] < links["b"]].drop_duplicates().assign(close=lambda t: t["a"] % 2 == 0)
    mirrored = links.rename(columns={"a": "b", "b": "a"})
    once, reversed_, twice = (
        mx.MRGP(
            {"user": bare(21)},
            {"r": mx.Relation(table, WITHIN, directed=False, **options)},
            {"g": mx.Label("user", groups[:6])},
            structure=structure,
        )
        for table in (links, mirrored, pd.concat([links, mirrored]))
    )
    assert once.same_as(reversed_)
    assert once.same_as(twice)
    if options:
        fit = once.fit()
        np.testing.assert_allclose(*(fit.predict("r", t)["probability"] for t in (links, mirrored)))


@both_structures
def test_a_pair_listed_twice_is_two_observations(structure):
    contradicted = pd.concat([ROWS, ROWS[:1].assign(liked=~ROWS["liked"][:1])])
    assert len(likes(ENTITIES, contradicted, structure=structure).observations()) == len(ROWS) + 1
    change = probabilities(rows=contradicted, structure=structure) - probabilities(
        structure=structure
    )
    assert change[0] * (-1 if ROWS["liked"][0] else 1) > 0.01


@both_structures
@pytest.mark.parametrize("count", [1, 60])
def test_one_observed_class_gives_finite_probabilities(structure, count):
    found = probabilities(rows=ROWS[:count].assign(liked=False), structure=structure)
    assert ((found > 0) & (found < 0.5)).all()


@both_structures
def test_constant_real_values_are_predicted_as_that_constant(structure):
    fit = likes(ENTITIES, ROWS.assign(stars=4.0), "stars", structure=structure).fit()
    np.testing.assert_allclose(fit.predict("likes", ROWS)["mean"], 4, atol=1e-3)


def test_a_model_neither_changes_its_inputs_nor_follows_later_changes():
    entities, rows = ratings()
    model = likes(entities, rows)
    before = model.fit().predict("likes", ROWS)
    pd.testing.assert_frame_equal(rows, ROWS)
    pd.testing.assert_frame_equal(entities["user"], ENTITIES["user"])
    rows.loc[len(rows)] = ROWS.iloc[0]
    entities["user"].loc[0, "age"] = 99.0
    assert model.fit().predict("likes", ROWS).equals(before)
    refit, fresh = (
        likes(entities, table).fit().predict("likes", ROWS) for table in (rows, rows.copy())
    )
    assert refit.equals(fresh)
    assert not refit.equals(before)


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        ([True, None, False], [False, True]),
        (["yes", "no", " "], ["no", "yes"]),
        (["yes", "TRUE", "No"], [False, True]),
        ([True, True], [False, True]),
        (["M", "F", "F"], ["F", "M"]),
        ([-1, 0, 1], [-1, 0, 1]),
        ([2.0, np.nan, 0.0, 1.0], [0, 1, 2]),
        (pd.Categorical(["b", "b"], ["c", "b", "a"]), ["c", "b", "a"]),
        ([0.5, 1.5, 2.0], None),
        ([31, 45, 27], None),
    ],
)
def test_a_label_is_read_as_classes_or_as_numbers(values, classes):
    predicted = mx.MRGP(ENTITIES, labels={"y": mx.Label("user", pd.Series(values))}).fit().predict()
    assert (predicted["y"].to_numpy().tolist() if "probability" in predicted else None) == classes


def with_users(**columns):
    return likes(ENTITIES | {"user": ENTITIES["user"].assign(**columns)}, ROWS)


def with_relation(rows=ROWS, between=BETWEEN, value="liked", **options):
    return mx.MRGP(ENTITIES, {"likes": mx.Relation(rows, between, value, **options)})


def with_label(name, values):
    return likes(ENTITIES, ROWS, labels={name: mx.Label("user", values)})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: with_relation(ROWS.astype({"user_id": str})),
            r"id '\d+' in column 'user_id' of the relation 'likes'.*one type",
        ),
        (lambda: with_relation(ROWS.assign(movie_id=77)), "id 77 .* entity table 'movie'"),
        (lambda: with_relation(ROWS.assign(user_id=None)), "id is missing in column 'user_id'"),
        (lambda: with_relation(value="likd"), "Did you mean 'liked'"),
        (lambda: with_relation(ROWS.assign(liked="maybe")), "'maybe' is not true or false"),
        (lambda: with_relation(ROWS.assign(liked=np.arange(60) % 3 - 1)), "both 0 and -1"),
        (lambda: with_relation(ROWS.assign(liked=["1,5", "2"] * 30)), "'1,5' is not a number"),
        (lambda: with_relation(ROWS.assign(liked=["1,5", "2,5"] * 30)), "'1,5' is not a number"),
        (lambda: with_relation(ROWS.assign(liked=np.inf)), "infinite"),
        (lambda: with_relation(ROWS.assign(liked=None)), "no known value"),
        (lambda: with_relation(ROWS[:0]), "no known value"),
        (lambda: with_relation(ROWS.assign(liked=1)), 'true in every row.*unlisted="false"'),
        (lambda: with_relation(value=None), 'unlisted="false"'),
        (lambda: with_relation(unlisted=False), '"unknown" or "false"'),
        (lambda: with_relation(value="stars", unlisted="false"), "holds numbers"),
        (lambda: with_relation(between={"user_id": "user"}), "two id columns"),
        (lambda: with_relation(between={"user_id": "usr", "movie_id": "movie"}), "mean 'user'"),
        (lambda: with_relation(between={"user_id": "user", "movie_id": "user"}), "directed=True"),
        (lambda: with_users(age=["1,5"] * 12), "'age', row 0: '1,5' is not a number"),
        (lambda: with_users(age=["?", *range(11)]), r"'age', row 0: '\?' is not a number"),
        (lambda: with_users(age=np.inf), "'age', row 0: inf is infinite"),
        (lambda: with_users(user_id=range(1, 13)), r"set_index\('user_id'\)"),
        (lambda: likes(ENTITIES | {"movie": pd.DataFrame(index=[1, 1])}, ROWS), "1 appears twice"),
        (lambda: with_label("age", pd.Series([True])), "both a label and an attribute"),
        (lambda: with_label("likes", pd.Series([True])), "both `relations` and `labels`"),
        (lambda: with_label("plan", pd.Series(["pro", "pro"])), "Only the class 'pro'"),
        (lambda: with_label("plan", pd.Series({"1": True})), "id '1' in the label 'plan'"),
        (lambda: likes(ENTITIES, ROWS, structure="best"), '"auto" or "paper"'),
        (lambda: likes(ENTITIES, ROWS, priors={"likes_men": 0}), "Did you mean 'likes_mean'"),
        (lambda: likes(ENTITIES, ROWS, priors={"likes_user_individual": -1}), "positive"),
        (lambda: likes(ENTITIES, ROWS, wishart={"user": 5}), 'structure="paper"'),
        (lambda: likes(ENTITIES, ROWS, kernels={"movie": pm.gp.cov.ExpQuad(3, 1)}), "input_dim=3"),
    ],
)
def test_bad_input_is_refused_with_its_cause(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_work_beyond_memory_is_refused_before_it_starts():
    rows = pd.DataFrame({"user_id": [0, 1], "movie_id": [0, 1], "liked": [True, False]})
    with pytest.raises(MemoryError, match=r'needs about [\d,.]+ GB.*structure="auto"'):
        likes({"user": bare(10**6), "movie": bare(2)}, rows, structure="paper")
    with pytest.raises(MemoryError, match="Lower `rank`"):
        likes({"user": bare(10**5), "movie": bare(10**5)}, rows, rank=2000).fit()
