"""Hamilton's (1989) switching mean: is an economy growing, or in recession?"""

import pandas as pd
import pymc as pm

import mlxgp_pymc as mx

RULES = "? expert(+e, t) ^ expert(+e, t+1)"  # a recession is shorter than the growth between two


def model(data: pd.DataFrame, x: str, y: str) -> mx.MLxGP:
    """`y` is the growth in percent. The regimes share one noise, and differ only in their means."""
    with pm.Model():
        noise = pm.HalfNormal("noise", 2)
    means = {"Growth": pm.Normal.dist(1, 1), "Recession": pm.Normal.dist(-1, 1)}
    experts = {name: mx.Expert(mean=mean, amplitude=0, noise=noise) for name, mean in means.items()}
    return mx.MLxGP(data, x, y, experts, RULES)
