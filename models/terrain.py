"""Terrain (Schiegg et al. 2012, section 6): predict the ground that a wall hides. Simulated."""

from pathlib import Path

import numpy as np
import pandas as pd

import mlxgp_pymc as mx

RULES = Path(__file__).with_suffix(".mln")
WALL_START, WALL_END, SHADOW_END = 8.0, 11.0, 15.0
HEAD_DEPTH = 11.25


def simulate(seed: int = 0) -> pd.DataFrame:
    """The `height` in metres at each `depth`, missing in the shadow of a wall.

    The evidence is `rough`, known at every fourth visible place, and one `head_height` seen just
    behind the wall. `true_height` and `surface` are the truth, which the model does not read.
    """
    rng = np.random.default_rng(seed)
    depth = np.arange(0, 20, 0.25)
    wall = (depth >= WALL_START) & (depth < WALL_END)
    visible = (depth < WALL_END) | (depth >= SHADOW_END)
    height = np.where(wall, rng.normal(1.4, 0.12, depth.size), rng.normal(0, 0.02, depth.size))
    height += 0.05 * np.sin(depth / 3)
    return pd.DataFrame(
        {
            "depth": depth,
            "height": np.where(visible, height, np.nan),
            "rough": pd.Series(wall, dtype="boolean").where(visible & (depth % 1 == 0)),
            "head_height": np.where(depth == HEAD_DEPTH, 1.75, np.nan),
            "true_height": height,
            "surface": np.where(wall, "Wall", "Flat"),
        }
    )


def model(data: pd.DataFrame) -> mx.MLxGP:
    """Flat ground and a wall, told apart by texture and by who can stand where."""
    return mx.MLxGP(data, x="depth", y="height", experts=["Flat", "Wall"], rules=RULES)
