"""Whether MLxGP finds regions over two or three inputs from names alone, in simulated data."""

import numpy as np
import pandas as pd

import mlxgp_pymc as mx
from benchmarks.harness import report
from models import regimes

# Each kind has so many regions, and its model so many experts.
KINDS = {
    "two levels": (2, 2),
    "three levels": (3, 3),
    "two levels, a spare expert": (2, 3),
    "two textures": (2, 2),
    "one smooth surface": (1, 2),
    "a step on a slope": (2, 2),
    "level and texture": (2, 2),
    "two textures and a level": (3, 3),
    "one surface with plateaus": (1, 2),
}
SEEDS = {"development": range(14), "unseen": range(100, 120)}
SIDE, WAVES = 30.0, 200


def simulate(kind: str, seed: int) -> pd.DataFrame:
    """200 to 600 points, scattered or on a grid: the inputs, `y` and the true `regime`."""
    rng, n_regions = np.random.default_rng([seed, list(KINDS).index(kind)]), KINDS[kind][0]
    n_rows, n_inputs = rng.choice([200, 400, 600]), 2 + (rng.random() < 0.2)
    x = rng.uniform(0, SIDE, (n_rows, n_inputs))
    if rng.random() < 0.4 and n_inputs == 2:
        side = int(n_rows**0.5)
        x = np.indices((side, side)).reshape(2, -1).T * SIDE / side

    def surface(lengthscale: float) -> np.ndarray:
        """Near a draw from ExpQuad, by random Fourier features."""
        angles = x @ rng.normal(size=(n_inputs, WAVES)) / lengthscale + rng.uniform(0, 6.3, WAVES)
        return np.sqrt(2 / WAVES) * np.cos(angles) @ rng.normal(size=WAVES)

    relief = surface(rng.uniform(9, 16))
    cuts = [[], rng.uniform(0.25, 0.75, 1), [0.33, 0.66]][n_regions - 1]
    z, e = np.searchsorted(np.quantile(relief, cuts), relief), rng.normal(size=len(x))
    amplitude, length, noise = rng.uniform([0.3, 3, 0.1], [0.9, 8, 0.5])
    match kind:
        case "two textures":
            y = np.where(z, surface(10) + 0.08 * e, surface(3.5) + 0.4 * e)
        case "one smooth surface":
            y = surface(length) + rng.uniform(0, 0.2) * x[:, 0] + noise * e * rng.uniform(0.3, 1.5)
        case "a step on a slope":
            y = rng.uniform(1.5, 3) * z + rng.uniform(0.1, 0.3) * x[:, 0]
            y += amplitude * surface(length) + 0.7 * noise * e
        case "level and texture":
            raised = rng.uniform(0.5, 1.5) + 0.35 * surface(3) + 0.15 * e
            y = np.where(z, raised, 0.3 * surface(12) + 0.05 * e)
        case "two textures and a level":
            textures = 0.5 * surface(10) + 0.05 * e, 0.5 * surface(3.5) + 0.35 * e
            y = np.choose(z, [*textures, 4 + amplitude * surface(length) + noise * e])
        case "one surface with plateaus":
            y = 2 * np.tanh(rng.uniform(1, 3) * surface(9)) + noise * e
        case _:
            order = rng.permutation(n_regions) if rng.random() < 0.5 else range(n_regions)
            y = np.choose(z, [3 * k + amplitude * surface(length) for k in order]) + noise * e
    return pd.DataFrame(x).add_prefix("x").assign(y=y, regime=z)


def share_right(kind: str, seed: int, **options: bool) -> float:
    """Up to relabelling, with `y` hidden in every tenth row."""
    data = simulate(kind, seed)
    data.loc[3::10, "y"] = np.nan
    model = mx.MLxGP(data, list(data.filter(like="x")), "y", KINDS[kind][1], **options)
    return regimes.share_right(model.fit(progressbar=False), data["regime"], relabel=True)


if __name__ == "__main__":
    for title, seeds in SEEDS.items():
        rows = [
            {
                "kind": kind,
                "default": np.mean([share_right(kind, seed) for seed in seeds]),
                "levels=False": np.mean([share_right(kind, seed, levels=False) for seed in seeds]),
            }
            for kind in KINDS
        ]
        report(f"Share of rows right, {title} seeds", rows)
