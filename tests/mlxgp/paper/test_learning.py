"""The paper's method against its printed formulas."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.optimize import approx_fprime

import mlxgp_pymc as mx
from mlxgp_pymc.mlxgp.paper.learning import PaperExpert, artificial_noise
from models import motorcycle


@pytest.fixture(scope="module")
def result():
    return motorcycle.model().fit(method="paper")


def test_objective_is_equation_5_and_has_its_gradient():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.integers(0, 9, 14) * 1.0, "y": rng.normal(size=14)})
    process = mx.MLxGP(
        data, "x", "y", {"A": mx.Expert(pm.gp.cov.ExpQuad, mean=0.0)}
    ).problem.processes[0]
    expert, free = PaperExpert(process.output, noise=0.4), process.parameters.start
    weights, psi, values = rng.random(14), rng.exponential(size=14), process.parameters.values(free)
    x, y = data["x"].to_numpy(), data["y"].to_numpy()
    K = values["amplitude"] ** 2 * np.exp(-0.5 * ((x[:, None] - x) / values["lengthscale"]) ** 2)
    K += np.diag(psi + 0.16)
    expected = 0.0
    for i, rest in enumerate(~np.eye(14, dtype=bool)):
        gain = np.linalg.solve(K[np.ix_(rest, rest)], K[rest, i])
        expected += weights[i] * stats.norm(
            gain @ y[rest], np.sqrt(K[i, i] - gain @ K[rest, i])
        ).logpdf(y[i])

    def objective(free):
        return expert.objective(free, weights, 0.16 / (0.16 + psi))

    assert objective(free)[0] == pytest.approx(expected)
    assert objective(free)[1] == pytest.approx(
        approx_fprime(free, lambda f: objective(f)[0]), abs=1e-5
    )


def test_artificial_noise_runs_from_zero_to_infinity():
    psi = artificial_noise(np.array([[1.0], [0.25], [0.0]]), np.array([[1.0], [2.0], [9.0]]))
    assert psi[:, 0] == pytest.approx([0, 3 * (1 + 0.25 * 4) / 3, np.inf])


def test_experts_are_refitted_on_the_sites_above_the_threshold(result):
    model = result.model
    rows = model.data[result.assignments.sel(expert="Impact").to_numpy() > 0.5]
    priors = model.problem.processes[1].parameters.priors
    alone = mx.MLxGP(rows, "times", "accel", {"Impact": mx.Expert(**priors)}).fit()
    columns = ["amplitude", "lengthscale", "noise"]
    found, expected = (fit.hyperparameters.loc["Impact", columns] for fit in (result, alone))
    assert found.to_numpy() == pytest.approx(expected.to_numpy(), rel=0.03)
