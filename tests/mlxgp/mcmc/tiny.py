"""Tiny models, and their posteriors worked out by enumeration with nothing of the library's."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special

import mlxgp_pymc as mx

DATA = pd.DataFrame(
    {"x": [0.0, 1, 1, 2, 3, 4, 5], "y": [0.1, 0.5, 0.3, 0.9, np.nan, 1.4, 0.6]},
    index=list("abcdefg"),
)
RULES = """
    tired(person)
    person = {Anna}
    0.8 expert(e, t) => expert(e, t+1)
    expert(Low, 1) <=> expert(Low, 4).
    1.2 tired(Anna) => expert(High, 5)
    tired(Anna) => expert(Low, 0).
"""
FIXED = {
    "Low": {"mean": 0.2, "amplitude": 0.4, "lengthscale": 2.0, "noise": 0.3},
    "High": {"mean": 1.0, "amplitude": 0.5, "lengthscale": 1.0, "noise": 0.25},
}
PAPER = {"likelihood": "normal", "levels": False}
WORLDS = np.array(list(product([0, 1], repeat=7)))


def model(**changes):
    """Six sites, one with two rows and one with no `y`; sites 1 and 4 are tied; one hidden atom.

    A keyword such as `High_mean` replaces that fixed value.
    """
    experts = {name: mx.Expert(pm.gp.cov.ExpQuad, **values_of(name, changes)) for name in FIXED}
    return mx.MLxGP(DATA, "x", "y", experts, RULES, **PAPER)


def values_of(name, changes):
    return {key: changes.get(f"{name}_{key}", value) for key, value in FIXED[name].items()}


def log_rules(world):
    """The weighted count of true groundings. `world` is the six experts, then tired(Anna)."""
    *z, tired = world
    if z[1] != z[4] or (tired and z[0] != 0):
        return -np.inf
    persistence = sum(z[t] != e or z[t + 1] == e for e in (0, 1) for t in range(5))
    return 0.8 * persistence + 1.2 * (not tired or z[5] == 1)


def log_marginal(x, y, mean, amplitude, lengthscale, noise):
    if not len(x):
        return 0.0
    covariance = amplitude**2 * np.exp(-0.5 * ((x[:, None] - x) / lengthscale) ** 2)
    covariance += noise**2 * np.eye(len(x))
    squares = (y - mean) @ np.linalg.solve(covariance, y - mean)
    return -0.5 * (squares + np.linalg.slogdet(2 * np.pi * covariance)[1])


def log_joints(data=DATA, **changes):
    """(worlds,): the rules' score and the log marginal likelihood, for each row of `WORLDS`."""
    x, y = data.dropna().to_numpy().T
    logs = np.array([log_rules(world) for world in WORLDS])
    for index in np.flatnonzero(np.isfinite(logs)):
        owner = WORLDS[index, x.astype(int)]
        for k, name in enumerate(FIXED):
            logs[index] += log_marginal(x[owner == k], y[owner == k], **values_of(name, changes))
    return logs


def marginals(logs):
    """The probability that each variable is 1, from log weights of shape (..., worlds)."""
    return special.softmax(logs).reshape(-1, len(WORLDS)).sum(axis=0) @ WORLDS


def sampled_marginals(group):
    worlds = np.concatenate([group["expert"], group["atoms"]], axis=-1)
    return worlds.mean(axis=(0, 1))
