import joblib
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import mlxgp_pymc as mx
from mlxgp_pymc.data.column import Column
from mlxgp_pymc.results.validation import folds
from tests import small_models

Y, LIKES = "load $x_$", "likes/dislikes"
CODES = st.lists(st.integers(0, 7), min_size=4, max_size=40).map(np.array)


@pytest.fixture(scope="module")
def regression():
    return small_models.mlxgp()


@given(CODES, st.integers(2, 4))
def test_random_folds_share_out_every_class_evenly(classes, count):
    fold = folds.random(classes, count, np.random.default_rng(0))
    for members in [fold, *(fold[classes == each] for each in set(classes))]:
        assert np.ptp(np.bincount(members, minlength=count)) <= 1


@given(CODES.filter(lambda codes: len(set(codes)) >= 3))
def test_blocks_and_groups_never_split_a_value(values):
    column = Column(pd.Series(values))
    blocked, grouped = folds.blocked(column, 3), folds.grouped(column, 3)
    for fold in (blocked, grouped):
        assert set(fold) == {0, 1, 2}
        assert pd.Series(fold).groupby(values).nunique().max() == 1
    assert (np.diff(blocked[np.argsort(values)]) >= 0).all()


def test_regression_equals_a_loop_over_fresh_models():
    data = small_models.steps()
    data.iloc[4, data.columns.get_loc(Y)] = np.nan
    fold, seen = np.arange(len(data)) % 2, data[Y].notna().to_numpy()
    log_density, mean, lower, upper = np.zeros((4, len(data)))
    for each in range(2):
        hidden = (fold == each) & seen
        fit = small_models.mlxgp(data.assign(**{Y: data[Y].mask(hidden)})).fit()
        predicted = fit.predict(data[hidden], level=0.5)
        log_density[hidden] = fit.log_density(data[hidden])
        mean[hidden], lower[hidden], upper[hidden] = predicted[["mean", "lower", "upper"]].values()

    found = mx.cross_validate(small_models.mlxgp(data), folds=fold, level=0.5, truth="regime")

    y = data[Y].to_numpy()
    assert found.predictions.index.equals(data.index[seen])
    np.testing.assert_allclose(found.predictions["log_density"], log_density[seen])
    error = metrics.root_mean_squared_error(y[seen], mean[seen])
    assert found.scores["NLPD"] == pytest.approx(-log_density[seen].mean())
    assert found.scores["NRMSE"] == pytest.approx(error / np.ptp(y[seen]))
    assert found.scores["coverage"] == ((lower <= y) & (y <= upper))[seen].mean()
    assert found.scores["accuracy"] > 0.8
    assert len(y) * np.log(0.5) < found.scores["CMLL"] < 0


def test_links_equal_a_loop_over_fresh_models():
    table = small_models.ratings()
    fold, probability = np.arange(len(table)) % 5 % 2, np.zeros(len(table))
    for each in range(2):
        known = table.assign(liked=table["liked"].astype("boolean").mask(fold == each))
        fit = small_models.mrgp(known, structure="paper").fit()
        probability[fold == each] = fit.predict(LIKES, table[fold == each])["probability"]

    found = mx.cross_validate(small_models.mrgp(structure="paper"), LIKES, folds=fold)

    np.testing.assert_allclose(found.predictions["probability"], probability)
    assert found.scores["AUC"] == pytest.approx(metrics.roc_auc_score(table["liked"], probability))
    loss = metrics.log_loss(table["liked"], probability, normalize=False)
    assert found.scores["CMLL"] == pytest.approx(-loss)


def test_stars_and_classes_get_their_own_measures():
    model = small_models.mrgp(value="stars")
    stars = mx.cross_validate(model, LIKES, folds=2, split="group", by="user")
    assert stars.predictions.groupby("user")["fold"].nunique().max() == 1
    assert stars.scores["RMSE"] == pytest.approx(0.7, abs=0.2)
    plans = mx.cross_validate(model, "plan", folds=2)
    assert list(plans.scores.index) == ["NLPD", "CMLL", "accuracy"]
    assert plans.scores["accuracy"] > 0.5


def test_a_models_own_series_are_its_groups(regression):
    found = mx.cross_validate(regression, split="group")
    assert found.predictions["fold"].tolist() == [0] * 12 + [1] * 12
    assert "2 folds of 24 observations" in repr(found)


def test_a_dask_cluster_gives_the_same_result(regression):
    from distributed import Client

    alone = mx.cross_validate(regression, folds=3)
    cluster = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(host="127.0.0.1", **cluster) as client, joblib.parallel_config("dask"):
        spread = mx.cross_validate(regression, folds=3)
        tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
        fit = regression.fit()
    assert sum(tasks.values()) > 0
    assert fit.predict().identical(regression.fit().predict())
    pd.testing.assert_frame_equal(spread.predictions, alone.predictions, check_exact=True)


def test_a_dask_worker_with_two_threads_gives_the_serial_answer():
    from distributed import Client

    model = small_models.mlxgp(kernel=pm.gp.cov.ExpQuad)
    alone = mx.cross_validate(model, folds=4)
    cluster = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with Client(host="127.0.0.1", **cluster), joblib.parallel_config("dask"):
        spread = mx.cross_validate(model, folds=4)
    pd.testing.assert_frame_equal(spread.predictions, alone.predictions, check_exact=True)


@pytest.mark.slow
def test_relations_do_not_depend_on_the_number_of_workers():
    one, two = (mx.cross_validate(small_models.mrgp(), LIKES, folds=2, n_jobs=n) for n in (1, 2))
    pd.testing.assert_frame_equal(one.predictions, two.predictions, check_exact=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"folds": 1}, "at least 2 folds"),
        ({"folds": 25}, "25 observations, not 24"),
        ({"folds": [0, 1]}, "each of 24 rows"),
        ({"folds": [0] * 24}, "fold labels"),
        ({"folds": [0, 1, None] * 8}, "belongs to no fold"),
        ({"folds": "run", "split": "blocked"}, "not both"),
        ({"split": "blocks"}, "Did you mean 'blocked'"),
        ({"by": "run"}, "by= needs"),
        ({"split": "group", "folds": 3}, "3 groups, not 2"),
        ({"split": "group", "by": "runs"}, "Did you mean 'run'"),
        ({"truth": "run"}, "not one of the experts"),
        ({"target": 5}, "folds="),
        ({"level": 95}, "level is a probability"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(regression, arguments, message):
    with pytest.raises(ValueError, match=message):
        mx.cross_validate(regression, **arguments)
