"""The regression on pair features, against scikit-learn's."""

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import mlxgp_pymc as mx
from mlxgp_pymc.mrgp.ep.low_rank.pair_regression import PairRegression
from mlxgp_pymc.mrgp.ep.sites import Normals
from mlxgp_pymc.mrgp.matrices import dense
from tests.mrgp.data import BETWEEN, drawn_values, ratings


def test_cross_fitted_terms_are_a_ridge_regression_on_the_other_folds():
    entities, rows = ratings()
    rows = rows.assign(distance=np.random.default_rng(0).normal(size=len(rows)))
    relation = mx.Relation(rows, BETWEEN, "stars", covariates=["distance"])
    model = mx.MRGP(entities, {"likes": relation})
    predictor, values = model.problem.predictor("likes"), drawn_values(model)
    regression, zeros = PairRegression(predictor, np.array(2.0)), np.zeros((len(rows), 1))
    regression.update(Normals(zeros, zeros), values, 1.0)
    sd = [values[predictor.pair_terms[group].loading] for group in predictor.pair_groups] + [2.0]
    x, y, folds = dense(regression.design) * sd, predictor.target.y, np.arange(len(rows)) % 3
    ridge = Ridge(alpha=float(predictor.target.noise_variance(values)), fit_intercept=False)
    expected = cross_val_predict(ridge, x, y, cv=PredefinedSplit(folds))
    np.testing.assert_allclose(regression.cross_fitted(values, folds)[:, 0], expected, atol=1e-6)
