"""Entities with no observations, and labels whose counts are nearly equal."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import mlxgp_pymc as mx
from benchmarks.mrgp_links import drug_scores
from tests.mrgp.data import bare, likes


def matrix(seed, level):
    """Every pair of 60 users and 30 movies, with strong factors."""
    rng = np.random.default_rng(seed)
    latent = level + 2 * rng.normal(size=(60, 2)) @ rng.normal(size=(2, 30))
    liked = pd.DataFrame(latent > rng.logistic(size=latent.shape))
    return liked.rename_axis(index="user_id", columns="movie_id").stack().reset_index(name="liked")


@pytest.mark.parametrize(("seed", "level"), [(0, -6), (1, -3), (2, 4)])
def test_an_entity_with_no_rows_gets_the_base_rate_as_a_new_one_does(seed, level):
    rows = matrix(seed, level)
    known, cold = rows[rows["user_id"] < 55], rows[rows["user_id"] >= 55]
    listed = likes({"user": bare(60), "movie": bare(30)}, known).fit().predict(cold)
    fit = likes({"user": bare(55), "movie": bare(30)}, known).fit()
    new = fit.predict(cold, new={"user": bare(60)[55:]})
    assert listed["probability"].mean() == pytest.approx(known["liked"].mean(), rel=0.1)
    np.testing.assert_allclose(listed["probability"], new["probability"], atol=0.02)


@pytest.mark.slow
def test_new_drugs_are_calibrated(shared):
    """Similarities let the pair terms learn each known drug's own links, which new ones lack."""
    binds, drug, target = (
        pd.read_csv(shared / "data" / "drug-targets" / f"{name}.csv", index_col=0)
        for name in ("interactions", "drug_similarity", "target_similarity")
    )
    scores = drug_scores(binds, {"drug": drug, "target": target}, "drugs")
    assert 0.85 < scores["slope"] < 1.15
    assert scores["average precision"] > 0.5


def test_a_real_value_of_an_entity_with_no_rows_is_the_usual_one():
    rng = np.random.default_rng(0)
    rows = matrix(0, 0).assign(stars=lambda t: 3 + rng.normal(size=60)[t["user_id"]])
    rows["stars"] += 0.3 * rng.normal(size=len(rows))
    fit = likes({"user": bare(63), "movie": bare(30)}, rows, "stars").fit()
    cold = fit.predict(pd.DataFrame({"user_id": [60, 61], "movie_id": [0, 1]}))
    np.testing.assert_allclose(cold["mean"], rows["stars"].mean(), atol=0.1)
    np.testing.assert_allclose(cold["sd"], rows["stars"].std(), rtol=0.2)


def test_one_more_label_barely_moves_the_class_shares():
    rng = np.random.default_rng(0)
    kind = pd.Series(rng.choice(3, 400, p=[0.1, 0.7, 0.2]))
    things = {"thing": pd.DataFrame(2.5 * np.eye(3)[kind] + rng.normal(size=(400, 3)))}
    place = kind.groupby(kind).cumcount()

    def shares(counts, by_class=None):
        label = mx.Label("thing", kind[place < np.array(counts)[kind]], by_class=by_class)
        return mx.MRGP(things, labels={"k": label}).fit().predict()["probability"].mean("thing")

    steps = [[4, 4, 4], [5, 4, 4], [5, 5, 4], [5, 5, 5], [6, 5, 5], [7, 5, 5]]
    correction = abs(shares([5, 5, 5]) - shares([5, 5, 5], False)).max()
    assert max(abs(a - b).max() for a, b in pairwise(map(shares, steps))) < correction / 2
