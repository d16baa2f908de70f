"""Two short series under the robust likelihood, and their density by enumeration.

They have uneven inputs, tied rows, a repeated value, a missing `y`, and a rule that reaches past
the next site. Outliers are made common, so that a test sees them.
"""

from itertools import combinations, product
from unittest import mock

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

import mlxgp_pymc as mx

DATA = pd.DataFrame(
    {
        "x": [0.0, 0.7, 2.0, 2.0, 2.5, 3.6, 0.0, 1.0],
        "y": [0.1, -0.3, 0.6, 0.4, np.nan, 0.1, 0.5, -0.2],
        "g": list("aaaaaabb"),
    }
)
SITE, SERIES = [0, 1, 2, 2, 4, 5, 6], [range(5), range(5, 7)]
BINARY = np.array(list(product([0, 1], repeat=7)))
OUTLIER_SHARE = 0.2
CORRELATIONS = {
    pm.gp.cov.ExpQuad: lambda r: np.exp(-(r**2) / 2),
    pm.gp.cov.Matern32: lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    pm.gp.cov.Matern52: lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
}


def model(kernels, levels, weight="1"):
    experts = {
        "A": mx.Expert(kernels[0], 0.0, 0.6, 3.0, pm.LogNormal.dist(-1.2, 0.5)),
        "B": mx.Expert(kernels[1], 0.3, 0.6, 1.0, 0.1),
    }
    rules = f"{weight} expert(e, t) => expert(e, t+1)\n0.6 expert(A, t) => expert(B, s) v !(t < s)"
    with mock.patch("mlxgp_pymc.gp.likelihoods.robust.OUTLIER_SHARE", OUTLIER_SHARE):
        options = {"group": "g", "likelihood": "robust", "levels": levels}
        return mx.MLxGP(DATA, "x", "y", experts, rules, **options)


def log_joints(model, log_noises, weights=None):
    """(noises of A, weights, worlds, outlier flags). Worlds and flags are rows of `BINARY`."""
    y, likelihood = DATA["y"].dropna().to_numpy(), model.problem.observations.likelihood
    wild = np.log(OUTLIER_SHARE) + stats.cauchy.logpdf(y, likelihood.level, likelihood.spread)
    by_flags = np.where(BINARY, wild, np.log(1 - OUTLIER_SHARE)).sum(axis=1)
    of_a, of_b = (
        ((BINARY[:, None, SITE] == k) & (BINARY == 0)) @ 2 ** np.arange(6, -1, -1) for k in (0, 1)
    )
    logs = np.array(
        [
            _by_subset(model, "A", 0.0, 3.0, np.exp(n))[of_a] + stats.norm.logpdf(n, -1.2, 0.5)
            for n in log_noises
        ]
    )
    logs += _by_subset(model, "B", 0.3, 1.0, 0.1)[of_b] + sum(model.problem.powers) * by_flags
    return logs[:, None] + _by_rules(weights)[:, :, None]


def posterior(model, log_noises, weights=None):
    """P(site is B), P(outlier), the mean log noise of A, and a tenth of any learned weight."""
    shares = special.softmax(log_joints(model, log_noises, weights))
    noise, weight, world, flags = (np.einsum(f"nwzo->{axis}", shares) for axis in "nwzo")
    learned = [] if weights is None else [weight @ weights / 10]
    return np.concatenate([world @ BINARY, flags @ BINARY, [noise @ log_noises], learned])


def _by_rules(weights):
    stays = sum(BINARY[:, t] == BINARY[:, t + 1] for sites in SERIES for t in sites[:-1])
    later = sum(BINARY[:, t] | BINARY[:, s] for sites in SERIES for t, s in combinations(sites, 2))
    if weights is None:
        return (stays + 0.6 * later)[None]
    normalised = special.log_softmax(np.outer(weights, stays) + 0.6 * later, axis=1)
    return normalised + stats.norm.logpdf(weights, 1, 5)[:, None]


def _by_subset(model, name, mean, lengthscale, noise):
    """The expert's two terms on each subset of the rows."""
    rows, (alpha, beta) = DATA.dropna(), model.problem.powers
    x, y, g = (rows[column].to_numpy() for column in DATA)
    rounding = model.problem.observations.likelihood.pseudo_observations(y)[1]
    correlation = CORRELATIONS[model.experts[name].kernel](abs(x[:, None] - x) / lengthscale)
    covariance = 0.36 * correlation * (g[:, None] == g) + np.diag(noise**2 + rounding)
    logs = beta * BINARY @ stats.norm.logpdf(y, mean, covariance.diagonal() ** 0.5)
    for i, own in enumerate(BINARY > 0):
        if own.any():
            normal = stats.multivariate_normal(cov=covariance[own][:, own])
            logs[i] += alpha * normal.logpdf(y[own] - mean)
    return logs
