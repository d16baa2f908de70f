"""Simulated steps between two known levels."""

import numpy as np
import pandas as pd

import mlxgp_pymc as mx

STICKY = "4 expert(e, t) => expert(e, t+1)"
LEVELS = {
    name: mx.Expert(mean=mean, amplitude=0.01, lengthscale=5.0, noise=1.0)
    for name, mean in (("Low", 0.0), ("High", 6.0))
}


def steps(*lengths, seed=0):
    """Simulated: Low and High in turn, at x = 10, 20, ..."""
    high = np.repeat(np.arange(len(lengths)) % 2, lengths)
    y = 6 * high + 0.7 * np.random.default_rng(seed).normal(size=len(high))
    return pd.DataFrame({"x": 10.0 * (1 + np.arange(len(y))), "y": y})


def fitted(data, rules=STICKY, **options):
    return mx.MLxGP(data, "x", "y", LEVELS, rules, **options).fit()
