"""The motorcycle model whose change points have a known posterior.

`motorcycle_change_points.csv` gives the probability that each time is the first of the Impact
phase, and of the After phase. Each possible segment's marginal likelihood was integrated over the
hyperparameters on a 21 x 21 x 81 grid, then summed over all splits. Quasi-Monte Carlo with 32,768
points agrees to 0.006 in both cumulative distributions. With probability 0.09 the After phase
starts by 17 ms, and otherwise near 40 ms.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import mlxgp_pymc as mx
from models.motorcycle import PHASES, RULES

MEAN, SPREAD = -25.5459, 48.14
PRIORS = {
    "amplitude": (np.log(SPREAD) - 0.5, 1.5),
    "noise": (np.log(SPREAD) - 1.5, 1.5),
    "lengthscale": (np.log(9.2), 0.75),
}
EXACT = pd.read_csv(Path(__file__).with_name("motorcycle_change_points.csv"), index_col="times")


def model(likelihood="normal"):
    priors = {name: pm.LogNormal.dist(*prior) for name, prior in PRIORS.items()}
    experts = dict.fromkeys(PHASES, mx.Expert(pm.gp.cov.ExpQuad, mean=MEAN, **priors))
    return mx.MLxGP(
        mx.datasets.motorcycle(),
        "times",
        "accel",
        experts,
        RULES,
        likelihood=likelihood,
        levels=False,
    )


def change_points(expert):
    """The index of each phase's first site, from draws of `expert`."""
    return {"first_of_impact": (expert < 1).sum("site"), "first_of_after": (expert < 2).sum("site")}


def cdf_error(draws):
    """The largest gap between the sampled and the exact cumulative distributions."""
    sampled = {name: np.bincount(np.ravel(draws[name]), minlength=len(EXACT)) for name in EXACT}
    return max(np.abs(np.cumsum(n / n.sum() - EXACT[name])).max() for name, n in sampled.items())
