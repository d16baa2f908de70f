"""Motorcycle (Schiegg et al. 2012, section 6): the three phases of a crash."""

from pathlib import Path

import pandas as pd

import mlxgp_pymc as mx

RULES = Path(__file__).with_suffix(".mln")
PHASES = ["Riding", "Impact", "After"]


def soft_evidence(data: pd.DataFrame, confidence: float = 0.6) -> dict[str, pd.DataFrame]:
    """A first guess at each time's phase: the impact lasts from 14 ms to 35 ms.

    The paper does not print its own guess. This one is model-labelled, from the look of the curve.
    """
    times = data["times"].unique()
    guess = [PHASES[int(time > 14) + int(time > 35)] for time in times]
    return {"expert": pd.DataFrame({"expert": guess, "site": times, "probability": confidence})}


def model(*, with_soft_evidence: bool = False) -> mx.MLxGP:
    """Three experts in order on Silverman's data; the paper adds soft evidence."""
    data = mx.datasets.motorcycle()
    evidence = soft_evidence(data) if with_soft_evidence else None
    return mx.MLxGP(data, x="times", y="accel", experts=PHASES, rules=RULES, evidence=evidence)
