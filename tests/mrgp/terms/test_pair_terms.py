"""A pair term that is declared in `terms/` alone is fitted, built, ranked by and saved."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

import mlxgp_pymc as mx
from mlxgp_pymc.mrgp.records import record
from mlxgp_pymc.mrgp.terms.default_pairs import DefaultPairs
from mlxgp_pymc.mrgp.terms.pair_features import PairFeatures
from tests.mrgp.data import bare, likes, ratings
from tests.mrgp.test_pymc_model import assert_graph_has_the_reported_likelihood


@record
@dataclass(frozen=True)
class Remainders(PairFeatures):
    def __call__(self, rows, covariates):
        return np.eye(self.width)[rows.sum(axis=1) % self.width]


SEVENS = Remainders("remainders", [0] * 7)

ENTITIES = {"user": bare(30), "movie": bare(20)}
ROWS = ratings(users=30, movies=20, count=400, effects=0.3)[1]
ROWS["stars"] += 2 * ((ROWS["user_id"] + ROWS["movie_id"]) % 7 == 0)


@pytest.fixture(autouse=True)
def with_remainders(monkeypatch):
    monkeypatch.setattr(DefaultPairs, "features", lambda *_: [SEVENS])


def test_the_fit_is_close_to_the_dense_gaussian_answer():
    values = likes(ENTITIES, ROWS, "stars", rank=0).fit().hyperparameters
    model = likes(ENTITIES, ROWS, "stars", rank=0, priors=values)
    rows, y = ROWS[["user_id", "movie_id"]].to_numpy(), ROWS["stars"].to_numpy()
    covariance = values["likes_pair_remainders"] ** 2 * SEVENS(rows, None) @ SEVENS(rows, None).T
    for term in model.problem.predictor("likes").terms:
        at = rows[:, int(term.role == "movie")]
        covariance += values[term.loading] ** 2 * term.covariance.block(values, at, at)
    noisy, mean = covariance + values["likes_noise"] ** 2 * np.eye(400), values["likes_mean"]
    fit = model.fit()
    expected = mean + covariance @ np.linalg.solve(noisy, y - mean)
    np.testing.assert_allclose(fit.predict(ROWS)["mean"], expected, atol=0.02)
    exact = stats.multivariate_normal.logpdf(y - mean, cov=noisy)
    assert fit.log_evidence == pytest.approx(exact, abs=6)


def test_it_is_reported_and_saved(tmp_path):
    fit = likes(ENTITIES, ROWS, "stars", rank=0).fit()
    assert fit.variance_by_source().index[0] == ("pair", "remainders")
    best = fit.top(k=1, include_known=True)
    assert ((best["user_id"] + best["movie_id"]) % 7 == 0).all()
    fit.save(tmp_path / "fit.nc")
    assert mx.load(tmp_path / "fit.nc").predict(ROWS).equals(fit.predict(ROWS))


def test_it_is_part_of_the_graph():
    model = likes(ENTITIES, ROWS, "stars", rank=0)
    assert "likes_pair_remainders_field" in model.build().named_vars
    assert_graph_has_the_reported_likelihood(model)
