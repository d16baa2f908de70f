"""Each solver against the Gaussian formulas written out on the raw rows."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.optimize import approx_fprime, minimize
from sklearn.gaussian_process.kernels import RBF, Matern

from mlxgp_pymc.gp.likelihoods import Gaussian, Robust
from mlxgp_pymc.mlxgp.density import Powers
from mlxgp_pymc.mlxgp.expert import Expert
from mlxgp_pymc.mlxgp.observations import Observations
from mlxgp_pymc.mlxgp.process import Process

cov = pm.gp.cov
PEERS = {
    cov.Matern52: lambda ls: Matern(ls, nu=2.5),
    cov.Matern32: lambda ls: Matern(ls, nu=1.5),
    cov.Matern12: lambda ls: Matern(ls, nu=0.5),
    cov.Exponential: lambda ls: Matern(2 * ls, nu=0.5),
    cov.ExpQuad: RBF,
}
CASES = [
    (cov.Matern52, "state-space", False),
    (cov.Matern32, "state-space", False),
    (cov.Matern12, "state-space", False),
    (cov.Exponential, "state-space", False),
    (cov.ExpQuad, "dense", False),
    (cov.ExpQuad, "dense", True),
]


class Case:
    """Two groups, tied inputs, repeated values, missing rows, and weights from zero to one."""

    def __init__(self, kernel, solver, wide_sites):
        rng = np.random.default_rng(0)
        x, group = rng.integers(0, 14, 40) * 0.7, rng.integers(0, 2, 40)
        key = np.column_stack([group, x // 2 if wide_sites else x])
        site = np.unique(key, axis=0, return_inverse=True)[1]
        y = np.where(rng.random(40) < 0.1, np.nan, np.sin(x) + rng.normal(3, 0.3, 40))
        y = y.round(1)
        likelihood = replace(Robust.of(y[~np.isnan(y)]), outlier_share=1e-100)
        self.rows, self.kernel = Observations(x[:, None], y, site, group, likelihood), kernel
        self.process = Process("A", Expert(kernel), self.rows).with_solver(solver)
        self.weights = rng.choice([0, 0.3, 1, 1], 40)
        self.free = self.process.parameters.start + 0.2
        self.values = self.process.parameters.values(self.free)
        self.noise = self.values["noise"] ** 2 + likelihood.pseudo_observations(y)[1]
        self.new_noise = self.values["noise"] ** 2 + likelihood.least_variance
        self.used = self.rows.observed & (self.weights > 0)
        peer = PEERS[kernel](float(self.values["lengthscale"]))
        self.K = self.values["amplitude"] ** 2 * peer(self.rows.x) * np.equal.outer(group, group)

    def posterior(self, used):
        noise = np.diag(self.noise[used] / self.weights[used])
        gain = np.linalg.solve(self.K[np.ix_(used, used)] + noise, self.K[used]).T
        mean = self.values["mean"] + gain @ (self.rows.y[used] - self.values["mean"])
        return mean, self.K - gain @ self.K[used]

    def held_out(self, rows):
        mean, covariance = self.posterior(self.used & ~rows)
        total = covariance[np.ix_(rows, rows)] + np.diag(self.noise[rows])
        return stats.multivariate_normal(mean[rows], total).logpdf(self.rows.y[rows])


@pytest.fixture(params=CASES, ids=lambda case: f"{case[0].__name__}-{case[1]}-{case[2]}")
def case(request):
    return Case(*request.param)


@pytest.mark.parametrize("powers", [Powers(1.0, 0.0), Powers(0.4, 0.2)])
def test_the_likelihood_is_the_tempered_product_of_the_process_and_the_levels(case, powers):
    used, mean = case.used, case.values["mean"]
    total, y = case.K[np.ix_(used, used)] + np.diag(case.noise[used]), case.rows.y[used]
    joint = stats.multivariate_normal(np.full(len(y), mean), total).logpdf(y)
    alone = stats.norm(mean, np.sqrt(total.diagonal())).logpdf(y).sum()
    found = case.process.objective(1.0 * used, powers).log_likelihood(case.free)
    assert found == pytest.approx(powers.process * joint + powers.level * alone, abs=1e-8)


def test_a_soft_row_counts_by_its_weight_and_informs_by_it_too(case):
    order, expected = case.process.output.points.row, 0.0
    for i, row in enumerate(order):
        earlier = case.used & np.isin(np.arange(40), order[:i])
        mean, covariance = case.posterior(earlier)
        normal = stats.norm(mean[row], np.sqrt(covariance[row, row] + case.noise[row]))
        expected += case.weights[row] * normal.logpdf(case.rows.y[row])
    objective = case.process.objective(case.weights)
    assert objective.log_likelihood(case.free) == pytest.approx(expected, abs=1e-8)


def test_leave_site_out(case):
    sites = [case.rows.observed & (case.rows.site == s) for s in range(case.rows.n_sites)]
    expected = [case.held_out(rows) if rows.any() else 0 for rows in sites]
    assert case.process.leave_site_out(case.free, case.weights) == pytest.approx(expected, abs=1e-8)


def test_leave_row_out(case):
    seen = case.rows.observed
    expected = [case.held_out(row) for row in np.eye(40, dtype=bool)[seen]]
    found = case.process.leave_row_out(case.free, case.weights)
    assert found[seen] == pytest.approx(expected, abs=1e-8)


def test_prediction(case):
    mean, covariance = case.posterior(case.used)
    (found,) = case.process.predict(case.free, case.weights, case.rows)
    np.testing.assert_allclose(found, [mean, covariance.diagonal() + case.new_noise], atol=1e-9)


def test_function_draws_have_the_posterior_moments(case):
    mean, covariance = case.posterior(case.used)
    rng = np.random.default_rng(1)
    draw = case.process.output.draw_function
    draws = np.array([draw(case.values, case.weights, rng) for _ in range(800)])
    sd = np.sqrt(covariance.diagonal())
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 0.15
    assert np.abs((np.cov(draws.T) - covariance) / np.outer(sd, sd)).max() < 0.2


def test_scoring_reaches_the_optimum_of_a_general_optimiser(case):
    objective = case.process.objective(case.weights)
    slope = approx_fprime(case.free, objective.log_posterior, 1e-7)
    assert objective.score(case.free)[1] == pytest.approx(slope, abs=2e-3)
    best = minimize(lambda free: -objective.log_posterior(free), case.free)
    assert objective.optimise(case.free, 50, 1e-6).log_posterior == pytest.approx(
        -best.fun, abs=1e-3
    )


def test_without_rows_a_process_is_its_prior(case):
    nothing = np.zeros(len(case.weights))
    assert case.process.objective(nothing).log_likelihood(case.free) == 0
    assert case.process.optimise(case.free, nothing).unconstrained == pytest.approx(
        case.process.parameters.start
    )
    ((mean, variance),) = case.process.predict(case.free, nothing, case.rows)
    assert mean == pytest.approx(float(case.values["mean"]))
    assert variance == pytest.approx(case.K.diagonal() + case.new_noise)


@pytest.mark.parametrize("n_inputs", [1, 2])
def test_neighbours_score_held_out_rows_as_the_dense_solver_does(n_inputs):
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 10, (1900, n_inputs))
    y = np.sin(2 * x).sum(axis=1) + rng.normal(0, 0.2, len(x))
    train, test = (
        Observations(
            x[part], y[part], np.arange(len(y[part])), np.zeros(len(y[part]), int), Gaussian.of(y)
        )
        for part in (slice(1500), slice(1500, None))
    )
    process, weights, scores = Process("A", Expert(cov.ExpQuad), train), np.ones(1500), {}
    free = (
        process.with_solver("neighbours")
        .optimise(process.parameters.start, weights, 20, 0.05)
        .unconstrained
    )
    for name in ("dense", "neighbours"):
        solved = process.with_solver(name)
        ((mean, variance),) = solved.predict(free, weights, test)
        held_out = stats.norm(mean, np.sqrt(variance)).logpdf(test.y).mean()
        scores[name] = held_out, solved.leave_site_out(free, weights).mean()
    assert scores["neighbours"] == pytest.approx(scores["dense"], abs=0.02)
    assert process.parameters.values(free)["noise"] == pytest.approx(0.2, rel=0.1)
