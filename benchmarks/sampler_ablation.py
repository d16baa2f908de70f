"""MLxGP's sampler with each of its moves, and each part of its adaptation, switched off in turn.

The score is the bulk ESS over the hyperparameters, the rule weights and the experts' shares of the
sites, from short runs: its smallest, and its geometric mean. One seed leaves the first uncertain
by about a third where the chains mix well, and by much more where they do not.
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
from scipy import stats

import mlxgp_pymc as mx
from benchmarks.harness import report, timed
from models import kitchen
from models.motorcycle import PHASES, RULES
from tests.mlxgp.mcmc import motorcycle


def recurring() -> mx.MLxGP:
    """Simulated: two smooth regimes with small noise, which take turns about every 20 rows."""
    rng, x = np.random.default_rng(0), np.arange(100)
    regime = np.cumsum(rng.random(100) < 0.05) % 2
    y = np.where(regime, 0.8 + np.sin(x / 4), np.cos(x / 9)) + rng.normal(0, 0.15, 100)
    experts = dict.fromkeys("AB", mx.Expert(pm.gp.cov.ExpQuad))
    return mx.MLxGP(pd.DataFrame({"x": x, "y": y}), "x", "y", experts, levels=False)


def unchanged(rng: Any, target: Any, state: Any, *_: Any) -> Any:
    return state


ORDERED, RECURRING, ATOMS, MARKOV = "motorcycle, ExpQuad", "recurring", "kitchen", "motorcycle"
CASES: dict[str, Callable[[], mx.MLxGP]] = {
    ORDERED: lambda: motorcycle.model("robust"),
    RECURRING: recurring,
    ATOMS: lambda: kitchen.model(kitchen.simulate()),
    MARKOV: lambda: mx.MLxGP(mx.datasets.motorcycle(), "times", "accel", list(PHASES), RULES),
}
# What to replace, and the cases that it bears on.
WITHOUT: dict[str, tuple[dict[str, Any], list[str]]] = {
    "nothing": ({}, [*CASES]),
    "particle Gibbs": ({"chain.has_markov_experts": lambda target: False}, [MARKOV]),
    "mixture proposals": ({"chain.PROPOSALS": 0}, [MARKOV]),
    "several sizes of mixture": ({"mixture_proposal.SIZES": [1]}, [MARKOV]),
    "collapsed Gibbs": ({"chain.collapsed_gibbs": unchanged}, [ORDERED, RECURRING, ATOMS]),
    "cluster moves": ({"chain.CLUSTERS_PER_REPLICA": 0}, [ORDERED, RECURRING, ATOMS]),
    "guides for replicas": ({"cluster_moves.GUIDE_RIDGE": 1e6}, [ORDERED, RECURRING]),
    "segment swaps": ({"chain.MOST_SEGMENTS": 0}, [RECURRING]),
    "draws from the prior": ({"chain.redraw_from_prior": unchanged}, [ORDERED, MARKOV]),
    "a second slice": ({"chain.SLICES": 1}, [ORDERED, MARKOV]),
    "widening": ({"laplace.WIDENING": 1}, [ORDERED, MARKOV]),
    "tempered pilots": ({"chain.PILOT_POWER": 1}, [ORDERED, RECURRING]),
    "caching proposed rows": ({"chain.PROPOSED": (0, 0)}, [ORDERED, RECURRING]),
    "leaving negligible modes": ({"warm_up.NEGLIGIBLE_LOG_MASS": np.inf}, [RECURRING, MARKOV]),
}


def measure(model: mx.MLxGP, patches: dict[str, Any], draws: int, seed: int) -> str:
    """The smallest ESS, its geometric mean, and the CPU seconds."""
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        for name, value in patches.items():
            stack.enter_context(mock.patch(f"mlxgp_pymc.mlxgp.mcmc.{name}", value))
        options: dict[str, Any] = {"chains": 2, "cores": 1, "quiet": True}
        result, seconds, _ = timed(lambda: model.sample(draws, random_seed=seed, **options))
    posterior = result.sampled["posterior"].to_dataset()
    shares = {name: (posterior["expert"] == k).mean("site") for k, name in enumerate(model.experts)}
    watched = posterior.drop_vars(["expert", "atoms", "outlier"], errors="ignore").assign(shares)
    ess = [float(values.min()) for values in az.ess(watched).values()]
    return f"{min(ess):.0f} / {stats.gmean(ess):.0f}, {seconds:.1f} s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=400)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without", nargs="+", default=list(WITHOUT), choices=WITHOUT)
    given = parser.parse_args()
    models, rows = {name: make() for name, make in CASES.items()}, []
    for model in models.values():
        model.sample(8, tune=0, chains=1, quiet=True)  # compiles
    for part in given.without:
        patches, cases = WITHOUT[part]
        found = {name: measure(models[name], patches, given.draws, given.seed) for name in cases}
        rows.append({"without": part} | dict.fromkeys(CASES, "") | found)
    report("Effective draws, with a part of the sampler switched off", rows)
