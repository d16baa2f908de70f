"""What a fit learns: parameters by name, and the PyMC objects that priors depend on."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import optimize, stats

import mlxgp_pymc as mx

X = np.arange(40.0)
LATE = X >= 20
DATA = pd.DataFrame({"x": X, "y": 9 * LATE + np.random.default_rng(0).normal(0, 0.3 + LATE / 2)})


def level(mean, **priors):
    return mx.Expert(mean=mean, amplitude=1e-3, lengthscale=5.0, **priors)


def test_parameters_are_the_same_numbers_under_other_datas_priors():
    model = mx.MLxGP(DATA, "x", "y", ["A", "B"])
    result, other = model.fit(), mx.MLxGP(3 * DATA[:25], "x", "y", ["B", "A"]).problem
    vectors = result.estimate.components[0].parameters(result.problem).unconstrained(other)
    for process, vector in zip(other.processes, vectors, strict=True):
        expected = result.hyperparameters.loc[process.name].drop("rows")
        assert process.labelled(vector) == pytest.approx(expected.to_dict())


@pytest.mark.parametrize("options", [{}, {"method": "paper"}])
def test_a_variable_that_two_experts_share_takes_its_joint_mode(options):
    with pm.Model():
        noise = pm.LogNormal("noise", 0, 1)
    experts = {"Low": level(0.0, noise=noise), "High": level(9.0, noise=noise)}
    found = mx.MLxGP(DATA, "x", "y", experts).fit(**options).hyperparameters["noise"]

    def loss(log_noise):
        errors = DATA["y"] - 9 * LATE
        return -stats.norm.logpdf(errors, 0, np.exp(log_noise)).sum() + log_noise**2 / 2

    assert found.to_numpy() == pytest.approx(np.exp(optimize.minimize_scalar(loss).x), rel=2e-3)


def test_a_variable_inside_a_finished_covariance_is_learned_as_its_prior_would_be():
    data = DATA.assign(y=np.sin(X / 3) + DATA["y"] * ~LATE)
    with pm.Model():
        inside = mx.Expert(pm.gp.cov.Matern52(1, pm.LogNormal("ls", 0, 1)))
    plain = mx.Expert(lengthscale=pm.LogNormal.dist(0, 1))
    found, expected = (
        mx.MLxGP(data, "x", "y", {"A": e}, likelihood="normal").fit() for e in (inside, plain)
    )
    np.testing.assert_allclose(found.predict()["mean"], expected.predict()["mean"], atol=0.01)


def test_each_fit_takes_the_value_that_data_has_then_and_keeps_it(tmp_path):
    with pm.Model():
        model = mx.MLxGP(DATA, "x", "y", {"A": level(0.0, noise=pm.Data("noise", 5.0))})
        first = model.fit()
        pm.set_data({"noise": 2.0})
    first.save(tmp_path / "fit.nc")
    results = first, mx.load(tmp_path / "fit.nc"), model.fit()
    assert [r.predict()["sd"][0] for r in results] == pytest.approx([5, 5, 2], rel=1e-4)


def test_an_expert_with_white_noise_is_fitted_beside_one_that_pools_repeats():
    white = mx.Expert(pm.gp.cov.Matern32(1, 9.0) + pm.gp.cov.WhiteNoise(0.3), mean=0.0)
    experts = {"Low": white, "High": level(9.0)}
    result = mx.MLxGP(DATA.assign(x=X // 2), "x", "y", experts).fit()
    np.testing.assert_allclose(result.assignments.sel(expert="High"), LATE, atol=0.01)
