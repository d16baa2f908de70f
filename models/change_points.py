"""An unknown number of one-off changes in level and slope.

Each stretch is a straight line with noise of its own, and no stretch comes back. Read the changes
with `model(data, x, y).fit().change_points()`.
"""

from itertools import combinations

import numpy as np
import pandas as pd
import pymc as pm

import mlxgp_pymc as mx


def model(
    data: pd.DataFrame, x: str, y: str, *, most_changes: int = 9, resolution: float = 0.3
) -> mx.MLxGP:
    """A change costs 2 log n, which is Schwarz's penalty for a place, a level, a slope and a noise.

    No stretch's noise is under `resolution` standard deviations of `y`, so wiggles that are small
    beside the whole series are no changes. Lower it to find those too.
    """
    values = pd.Series(data[y], dtype=float).dropna()
    spread = values.std(ddof=0) or 1.0
    line = mx.Expert(
        amplitude=0, linear=[x], noise=resolution * spread + pm.HalfNormal.dist(spread / 2)
    )
    names = [f"Stretch{k + 1}" for k in range(most_changes + 1)]
    rules = [f"{2 * np.log(len(values)):.3f} expert(e, t) => expert(e, t+1)"]
    rules += [f"expert({b}, t) => !expert({a}, t+1)." for a, b in combinations(names, 2)]
    return mx.MLxGP(data, x, y, dict.fromkeys(names, line), "\n".join(rules))
