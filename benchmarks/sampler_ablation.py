"""MLxGP's sampler with each of its moves, and each part of its adaptation, switched off in turn.

The score is the smallest bulk ESS over the hyperparameters, the rule weights and the experts'
shares of the sites, from short runs. One seed leaves it uncertain by about a third.
"""

import argparse
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest import mock

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import mlxgp_pymc as mx
from benchmarks.harness import report, timed
from models import kitchen
from tests.mlxgp.mcmc import motorcycle


def recurring(kernel: type, rows: int) -> mx.MLxGP:
    """Simulated: two smooth regimes with small noise, which take turns about every 20 rows."""
    rng, x = np.random.default_rng(0), np.arange(rows)
    regime = np.cumsum(rng.random(rows) < 0.05) % 2
    y = np.where(regime, 0.8 + np.sin(x / 4), np.cos(x / 9)) + rng.normal(0, 0.15, rows)
    experts = dict.fromkeys("AB", mx.Expert(kernel))
    return mx.MLxGP(pd.DataFrame({"x": x, "y": y}), "x", "y", experts, levels=False)


def unchanged(rng: Any, target: Any, state: Any, *_: Any) -> Any:
    return state


CASES: dict[str, Callable[[], mx.MLxGP]] = {
    "motorcycle": lambda: motorcycle.model("robust"),
    "recurring, ExpQuad": lambda: recurring(pm.gp.cov.ExpQuad, 100),
    "recurring, Matern": lambda: recurring(pm.gp.cov.Matern52, 100),
    "kitchen": lambda: kitchen.model(kitchen.simulate()),
}
WITHOUT: dict[str, dict[str, Any]] = {
    "nothing": {},
    "blocked Gibbs": {"chain.blocked_gibbs": unchanged},
    "collapsed Gibbs": {"chain.collapsed_gibbs": unchanged},
    "cluster moves": {"chain.CLUSTERS_PER_REPLICA": 0},
    "segment swaps": {"chain.MOST_SEGMENTS": 0},
    "draws from the prior": {"chain.redraw_from_prior": unchanged},
    "a second slice": {"chain.SLICES": 1},
    "candidates": {"chain.LEAST_LOG_RATIO": np.inf},
    "mixture proposals": {"chain.MOST_PROPOSALS": 0},
}


def measure(model: mx.MLxGP, patches: dict[str, Any], draws: int, seed: int) -> str:
    """The smallest ESS, and the CPU seconds."""
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        for name, value in patches.items():
            stack.enter_context(mock.patch(f"mlxgp_pymc.mlxgp.mcmc.{name}", value))
        options: dict[str, Any] = {"tune": 100, "chains": 2, "cores": 1, "quiet": True}
        result, seconds, _ = timed(lambda: model.sample(draws, random_seed=seed, **options))
    posterior = result.sampled["posterior"].to_dataset()
    shares = {name: (posterior["expert"] == k).mean("site") for k, name in enumerate(model.experts)}
    watched = posterior.drop_vars(["expert", "atoms", "outlier"], errors="ignore").assign(shares)
    return f"{min(float(ess.min()) for ess in az.ess(watched).values()):.0f} in {seconds:.1f} s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=CASES)
    parser.add_argument("--without", nargs="+", default=list(WITHOUT), choices=WITHOUT)
    given = parser.parse_args()
    models = {name: CASES[name]() for name in given.cases}
    for model in models.values():
        measure(model, {}, 8, 0)  # compiles
    rows = [
        {"without": part}
        | {name: measure(m, WITHOUT[part], given.draws, given.seed) for name, m in models.items()}
        for part in given.without
    ]
    report("Effective draws, with a part of the sampler switched off", rows)
