"""What each start, move and constant of `fit` is worth: switch it off, and see what is lost.

The search is judged by the evidence that it reaches, and the density by the rows that it gets
right. The real series are those of `mlxgp_regimes`.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import pymc as pm

import mlxgp_pymc as mx
from benchmarks import mlxgp_regimes
from benchmarks.harness import report, timed
from mlxgp_pymc.gp.likelihoods import robust
from mlxgp_pymc.mlxgp import problem as problems
from mlxgp_pymc.mlxgp.density import Powers
from mlxgp_pymc.mlxgp.em import em, initialisation, levels, search
from mlxgp_pymc.mlxgp.em.initialisation import site_features
from mlxgp_pymc.mlxgp.problem import Problem
from models import motorcycle

type Switches = dict[str, AbstractContextManager[Any]]

NOTABLE_NATS = 3.0
PLAIN = mx.Expert(amplitude=0)


def search_switches() -> Switches:
    switches: Switches = {"as it is": nullcontext()}
    for name in ("value", "roughness", "position", "layer"):

        def others(problem: Problem, name: str = name) -> dict[str, np.ndarray]:
            features = site_features(problem)
            return features | {name: 0 * features[name]}

        switches[f"no division by {name}"] = patch.object(search, "site_features", others)
    for move in search.MOVES:
        kept = [other for other in search.MOVES if other is not move]
        switches[f"no {move.__name__.replace('_', ' ')}"] = patch.object(search, "MOVES", kept)
    return switches | {
        "no start with many outliers": patch.object(search, "MANY_OUTLIERS", 1.0),
        "no starts with fewer parts": patch.object(search, "fewer_parts", lambda _: []),
        "no agglomeration": patch.object(search, "agglomerate", initialisation.divide),
        "whole parts, not patches": patch.object(em, "PATCH_SITES", 10**9),
        "no overrelaxation": patch.object(em, "MOST_PACE", 1.0),
        "lengthscales start at their centre": patch.object(initialisation, "QUICK", 0.0),
        "levels and spreads start at theirs": patch.object(initialisation, "REACH", 0.0),
        "one first step": patch.object(em, "FIRST_STEPS", 1),
        "no lookahead": patch.object(search, "FILTER_LOOKAHEAD", 1.0),
        "no cap on headroom": patch.object(search, "MOST_HEADROOM", np.inf),
    }


def density_switches() -> Switches:
    return {
        "as it is": nullcontext(),
        "no level term, no tempering": patch.object(problems, "LEVELS", problems.PAPER),
        "no level term": patch.object(problems, "LEVELS", Powers(0.5, 0.0)),
        "no tempering": patch.object(problems, "LEVELS", Powers(1.0, 0.4)),
        "levels always": patch.object(levels, "MANY_LEVELS", 0),
        "no outliers": patch.object(robust, "OUTLIER_SHARE", 1e-300),
    }


def search_problems(n_simulated: int = 45) -> Iterator[Problem]:
    for _, case in mlxgp_regimes.labelled_series(None):
        data, (low, high) = case.model.data, case.model.data["y"].quantile([0.2, 0.8])
        told_apart = {f"At {m}": mx.Expert(mean=pm.Normal.dist(m, high - low)) for m in (low, high)}
        yield replace(case.model.problem, levels=True)
        yield mx.MLxGP(data, "t", "y", told_apart, levels=True).problem
        yield mx.MLxGP(data, "t", "y", dict.fromkeys("ABCD", PLAIN), levels=False).problem
    for seed in range(n_simulated):
        yield replace(mlxgp_regimes.simulated(seed).model.problem, levels=False)
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x, which = rng.uniform(0, 10, 200), rng.integers(2, size=200)
        crossing, parallel = np.where(which, 2 * x, 15 - x), 40 * np.sin(x) + 12 * which
        for curves, rules in [(crossing, ""), (parallel, ""), (20 * np.sin(15 * x), None)]:
            data = pd.DataFrame({"x": x, "y": rng.normal(curves, 0.7)})
            yield mx.MLxGP(data, "x", "y", 2, rules, levels=False).problem
        steps = rng.normal(4 * (np.arange(240) // (1 + 3 * seed) % (8 + 4 * seed)), 0.3)
        data = pd.DataFrame({"x": range(240), "y": steps})
        yield mx.MLxGP(data, "x", "y", 8 + 4 * seed, levels=True).problem
        quick = pd.DataFrame({"x": range(1000), "y": rng.normal(np.sin(range(1000)), 0.05)})
        yield mx.MLxGP(quick, "x", "y", 1, levels=False).problem
        coded = rng.normal(3 * (np.arange(300) // 50 % 2), 0.5) - 999 * (rng.random(300) < 0.05)
        data = pd.DataFrame({"x": range(300), "y": coded})
        yield mx.MLxGP(data, "x", "y", 2, levels=False).problem
        brief = rng.normal(2 * (np.cumsum(rng.random(300) < 0.12) % 2), 0.4)
        yield mx.MLxGP(data.assign(y=brief), "x", "y", 5, levels=False).problem
        hidden = rng.random(133) < 0.1
        yield replace(motorcycle.model().with_rows_hidden(hidden).problem, levels=False)
        sensors = pd.DataFrame(rng.normal(rng.normal(size=(5, 3))[np.arange(400) // 40 % 5], 0.7))
        plain = dict.fromkeys("ABCDE", PLAIN)
        yield mx.MLxGP(sensors.reset_index(), "index", [0, 1, 2], plain, levels=False).problem


def search_ablation() -> list[dict[str, object]]:
    given, runs = list(search_problems()), {}
    for name, switch in search_switches().items():
        with switch:
            runs[name] = timed(lambda: [search.search(em.EM(p))[0].log_evidence for p in given])
    best = np.max([run.value for run in runs.values()], axis=0)
    return [
        {
            "search": name,
            f"of {len(given)}, short of the best": int((best - run.value > NOTABLE_NATS).sum()),
            "nats lost": round((best - run.value).sum()),
            "seconds": round(run.seconds, 1),
        }
        for name, run in runs.items()
    ]


def density_ablation() -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for name, switch in density_switches().items():
        rows.append({"density": name})
        for column, rules in mlxgp_regimes.RULES.items():
            with switch:
                shares = [
                    mlxgp_regimes.is_right(case.model.fit().site_probabilities, case).mean()
                    for _, case in mlxgp_regimes.labelled_series(rules)
                ]
            rows[-1][column] = np.mean(shares) if shares else ""
    return rows


if __name__ == "__main__":
    report("The search", search_ablation())
    report("Share of rows right in the labelled series", density_ablation())
