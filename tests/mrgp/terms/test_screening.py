"""Among very many relations, a target keeps the sources that agree with its values."""

import numpy as np
import pytest

import mlxgp_pymc as mx
from mlxgp_pymc.mrgp.terms.auto import RELATION_WIDTH, WIDTHS_OF_OTHERS
from tests.mrgp.data import BETWEEN, pairs


@pytest.fixture(scope="module")
def relations():
    """The first and last share the users' tastes. The others are noise."""
    rng, found = np.random.default_rng(0), {}
    users, movies = rng.normal(size=(2, 30))
    for number in range(100):
        rows = pairs(rng, (30, 30), 300)
        signal = users[rows["user_id"]] * movies[rows["movie_id"]] * (number in (0, 99))
        rows["y"] = signal + rng.normal(0, 0.3, len(rows))
        found[f"r{number}"] = mx.Relation(rows, BETWEEN, "y")
    return found


def loadings(model, target):
    terms = model.problem.predictors[target].terms
    return {t.loading for t in terms if t.role == "user" and t.covariance.origin[1:].isdigit()}


def test_the_sources_are_bounded_and_the_telling_one_is_among_them(relations):
    model = mx.MRGP(relations=relations)
    kept = loadings(model, "r0")
    assert "r0_user_r99_tastes" in kept
    assert "r99_user_r0_tastes" in loadings(model, "r99")
    others = [name for name in kept if not name.startswith("r0_user_r0_")]
    assert len(others) == WIDTHS_OF_OTHERS * RELATION_WIDTH

    dropped = min({f"r0_user_r{number}_tastes" for number in range(1, 100)} - kept)
    assert dropped in loadings(mx.MRGP(relations=relations, priors={dropped: 1.0}), "r0")
