"""An unknown number of one-off changes in level and slope.

Each stretch is a straight line with noise of its own, and no stretch comes back. Read the changes
with `model(data, x, y).fit().change_points()`.
"""

from itertools import combinations

import numpy as np
import pandas as pd
import pymc as pm
from scipy.stats import median_abs_deviation

import mlxgp_pymc as mx

LAGS_IN_SERIES = 40


def model(
    data: pd.DataFrame, x: str, y: str, *, most_changes: int = 9, resolution: float = 0.3
) -> mx.MLxGP:
    """A change costs 2 log n, which is Schwarz's penalty for a place, a level, a slope and a noise.

    In a smooth series no stretch's noise is under `resolution` standard deviations of `y`, so that
    small wiggles are no changes. That floor falls away as the wiggles become white noise.
    """
    values = pd.Series(data.sort_values(x)[y], dtype=float).dropna().to_numpy()
    spread = values.std() or 1.0
    floor = resolution * spread * max(_smoothness(values), 0.05)
    line = mx.Expert(amplitude=0, linear=[x], noise=floor + pm.HalfNormal.dist(spread / 2))
    names = [f"Stretch{k + 1}" for k in range(most_changes + 1)]
    rules = [f"{2 * np.log(len(values)):.3f} expert(e, t) => expert(e, t+1)"]
    rules += [f"expert({b}, t) => !expert({a}, t+1)." for a, b in combinations(names, 2)]
    return mx.MLxGP(data, x, y, dict.fromkeys(names, line), "\n".join(rules))


def _smoothness(y: np.ndarray) -> float:
    """About 0 for white noise around straight stretches, and near 1 for a smooth curve."""
    lag = max(len(y) // LAGS_IN_SERIES, 2)
    far = median_abs_deviation(y[lag:] - y[:-lag]) if len(y) > lag else 0.0
    return 1 - median_abs_deviation(np.diff(y)) / far if far else 1.0
