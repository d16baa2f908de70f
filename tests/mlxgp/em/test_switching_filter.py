"""The filter against a sum over every path, each scored by dense Gaussian algebra."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import mlxgp_pymc as mx
from mlxgp_pymc.mlxgp.em.em import EM

X = np.array([0.0, 1, 1, 2.5, 3, 4, 6, 7])
Y = np.array([0.1, 0.4, 0.3, np.nan, 2.2, 1.6, 0.9, 0.2])
EXPERTS = {"A": (0.0, 0.5, 2.0, 0.3), "B": (2.0, 0.8, 1.0, 0.4)}
PERSISTENCE = "1.5 expert(e, t) => expert(e, t+1)"
SKIPPING = PERSISTENCE + "\n 1 expert(A, t) => expert(B, t+2)"


def model(rules, n_rows=None, **options):
    experts = {name: mx.Expert(pm.gp.cov.Matern52, *values) for name, values in EXPERTS.items()}
    return mx.MLxGP(
        pd.DataFrame({"x": X, "y": Y})[:n_rows], "x", "y", experts, rules, site="x", **options
    )


def enumerated(problem):
    """The log evidence, and the probability of the second expert at each site."""
    rows, network, (process, level) = problem.observations, problem.gate.network, problem.powers
    paths = np.array(list(product([0, 1], repeat=rows.n_sites)))
    priors = special.log_softmax([network.log_score(path) for path in paths])
    logs = priors.copy()
    for (i, path), (k, values) in product(enumerate(paths), enumerate(EXPERTS.values())):
        mean, amplitude, lengthscale, noise = values
        if (own := rows.observed & (path[rows.site] == k)).any():
            d = np.sqrt(5) * np.abs(rows.x[own] - rows.x[own].T) / lengthscale
            total = amplitude**2 * (1 + d + d**2 / 3) * np.exp(-d) + noise**2 * np.eye(len(d))
            logs[i] += process * stats.multivariate_normal.logpdf(rows.y[own] - mean, cov=total)
            logs[i] += (
                level * stats.norm.logpdf(rows.y[own], mean, np.hypot(amplitude, noise)).sum()
            )
    units = (process + level - 1) * rows.observed.sum() * np.log(rows.likelihood.spread)
    return special.logsumexp(logs) + units, special.softmax(logs) @ paths


@pytest.mark.parametrize("levels", [False, True])
@pytest.mark.parametrize(
    ("rules", "n_rows", "tolerance"),
    [(PERSISTENCE, 3, 1e-9), (PERSISTENCE, None, 0.02), (SKIPPING, None, 0.02), ("", None, 0.02)],
    ids=["two sites, which are exact", "a chain", "no chain", "no rules"],
)
def test_evidence_and_probabilities_match_enumeration(rules, n_rows, tolerance, levels):
    fit = model(rules, n_rows, levels=levels, likelihood="normal").fit()
    log_evidence, second = enumerated(fit.problem)
    assert fit.log_evidence == pytest.approx(log_evidence, abs=tolerance)
    assert fit.site_probabilities[:, 1] == pytest.approx(second, abs=tolerance)


@pytest.mark.parametrize("levels", [False, True])
def test_with_every_expert_known_the_m_step_is_that_of_the_plain_solver(levels):
    rng, x = np.random.default_rng(0), np.arange(90) // 2
    truth = x // 10 % 2
    data = pd.DataFrame({"x": x, "y": 3 * truth + np.sin(x / 5) + rng.normal(0, 0.3, 90)})
    data.loc[50, "y"] = np.nan
    facts = "\n".join(f"expert({'AB'[k]}, {t})" for t, k in zip(x[::2], truth[::2], strict=True))
    options = {"evidence": facts, "levels": levels, "likelihood": "normal"}
    problem = mx.MLxGP(data, "x", "y", ["A", "B"], PERSISTENCE, **options).problem
    em = EM(problem)
    state = em.begin(truth[::2], em.e_step)
    point = state.unconstrained[1] + 0.3
    found = em.e_step.objective(1, point, state.expectation).score(point)
    expected = problem.processes[1].objective(1.0 * truth, problem.powers).score(point)
    for part, exact in zip(found, expected, strict=True):
        np.testing.assert_allclose(part, exact, rtol=1e-4)
