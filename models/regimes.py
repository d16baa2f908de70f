"""Regimes that recur: a runner's pace, a speaker's hand, and simulated series and ground."""

import numpy as np
import pandas as pd
import pymc as pm
from scipy.optimize import linear_sum_assignment

import mlxgp_pymc as mx

PERSISTENCE = "4 expert(e, t) => expert(e, t+1)"
LEARNED_PERSISTENCE = "? expert(e, t) => expert(e, t+1)"
NEIGHBOURS_AGREE = "0.5 near(s, t) ^ expert(e, s) => expert(e, t)"


def run_log(data: pd.DataFrame, rules: str = PERSISTENCE) -> mx.MLxGP:
    """Walking is about 16 minutes a mile, and running about 9."""
    experts = {
        "Walk": mx.Expert(mean=pm.Normal.dist(16, 2)),
        "Run": mx.Expert(mean=pm.Normal.dist(9, 2)),
    }
    return mx.MLxGP(data, x="seconds", y="pace", experts=experts, rules=rules)


def gesture(video: pd.DataFrame, rules: str = PERSISTENCE) -> mx.MLxGP:
    """A resting hand moves little and slowly; a gesturing one, far and fast."""
    log_normal = pm.LogNormal.dist
    experts = {
        "Rest": mx.Expert(amplitude=log_normal(-2, 1), lengthscale=log_normal(1, 1)),
        "Gesture": mx.Expert(amplitude=log_normal(0, 1), lengthscale=log_normal(-1, 1)),
    }
    return mx.MLxGP(video.assign(height=-video["rhy"]), "seconds", "height", experts, rules)


def simulate_series(n_rows: int, seed: int = 0) -> pd.DataFrame:
    """Three regimes of about 100 rows: calm, raised and wavy, and noisy at the calm one's level."""
    rng = np.random.default_rng(seed)
    turns = np.cumsum(rng.integers(1, 3, n_rows // 50 + 1)) % 3
    regime = np.repeat(turns, rng.integers(50, 150, len(turns)))[:n_rows]
    time = np.arange(n_rows, dtype=float)
    signals = [0.5 * np.sin(time / 40), 2 + np.sin(time / 5), 0.5 * np.cos(time / 25)]
    value = np.choose(regime, signals) + rng.normal(0, np.array([0.1, 0.15, 0.6])[regime])
    return pd.DataFrame({"time": time, "value": value, "regime": regime})


def simulate_ground(side: int = 50, seed: int = 0) -> pd.DataFrame:
    """A square grid of gently rolling grass, with patches of rock that stand out and are bumpy."""
    rng = np.random.default_rng(seed)
    east, north = np.indices((side, side), float).reshape(2, -1)

    def wave(length: float) -> np.ndarray:
        first, second = rng.uniform(0, 2 * np.pi, 2)
        return np.sin(east / length + first) * np.cos(north / length + second)

    is_rock = wave(7) + 0.6 * wave(11) > 0.25
    grass = 0.5 * wave(12) + rng.normal(0, 0.05, east.size)
    rock = 0.6 + 0.6 * wave(2) + rng.normal(0, 0.15, east.size)
    height = np.where(is_rock, rock, grass)
    return pd.DataFrame({"east": east, "north": north, "height": height, "regime": is_rock * 1})


def share_right(result: mx.MLxGPResult, truth: pd.Series, *, relabel: bool = False) -> float:
    """The share of rows whose likeliest expert has the index `truth`, perhaps up to relabelling."""
    found, n_experts = result.assignments.argmax("expert").to_numpy(), len(result.model.experts)
    table = np.zeros((n_experts, n_experts))
    np.add.at(table, (found, truth.to_numpy(int)), 1)
    matches = table[linear_sum_assignment(table, maximize=True)] if relabel else table.diagonal()
    return float(matches.sum() / len(found))
