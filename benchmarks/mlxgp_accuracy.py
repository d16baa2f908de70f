"""How well MLxGP predicts, and how often it finds the right regime."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pymc as pm

import mlxgp_pymc as mx
from benchmarks.harness import peer, report
from case_studies import loaders
from models import motorcycle, regimes


def held_out_nlpd(model: mx.MLxGP, folds: np.ndarray, **options: str) -> float:
    """The mean negative log density of the rows in each fold, refitting without their `y`."""
    densities = [
        model.with_rows_hidden(folds == fold)
        .fit(progressbar=False, **options)
        .log_density(model.data[folds == fold])
        for fold in np.unique(folds[folds >= 0])
    ]
    return float(-np.concatenate(densities).mean())


def motorcycle_scores() -> list[dict[str, object]]:
    model, rng, rows = motorcycle.model(), np.random.default_rng(0), []
    x, y = model.data["times"].to_numpy(), model.data["accel"].to_numpy()
    splits = {"row i in fold i mod 10": [np.arange(len(y)) % 10]}
    splits["mean of 10 random splits"] = [rng.permutation(len(y)) % 10 for _ in range(10)]
    one_gp = mx.MLxGP(model.data, "times", "accel", ["All"])
    scorers: dict[str, Callable[[np.ndarray], float]] = {
        "MLxGP": lambda folds: held_out_nlpd(model, folds),
        "one GP": lambda folds: held_out_nlpd(one_gp, folds),
        "hetGPy": lambda folds: peer("hetgpy_fit", x=x, y=y, folds=folds)["nlpd"],
    }
    for name, foldings in splits.items():
        rows.append(
            {"folds": name}
            | {who: np.mean(list(map(score, foldings))) for who, score in scorers.items()}
        )
    rows[0]["method='paper'"] = held_out_nlpd(model, np.arange(len(y)) % 10, method="paper")
    return rows


def real_regimes() -> list[dict[str, object]]:
    run, frames = loaders.run_log(), loaders.gestures().query("frame % 3 == 0")
    running = run["stage"].isin(list("1234"))
    cases: dict[str, tuple[Callable[[str], mx.MLxGP], pd.Series]] = {
        "run-log": (lambda rules: regimes.run_log(run, rules), running),
        "run-log, names alone": (
            lambda rules: mx.MLxGP(run, "seconds", "pace", ["A", "B"], rules),
            running,
        ),
    }
    for name, video in frames.groupby("video"):
        cases[f"gesture {name}"] = (
            lambda rules, v=video: regimes.gesture(v, rules),
            video["phase"] != "Rest",
        )
    settings = {"weight 4": regimes.PERSISTENCE, "learned weight": regimes.LEARNED_PERSISTENCE}
    return [
        {"data": name}
        | {
            setting: regimes.share_right(build(rules).fit(), truth, relabel="names" in name)
            for setting, rules in settings.items()
        }
        for name, (build, truth) in cases.items()
    ]


def solvers() -> list[dict[str, object]]:
    """Every tenth row is held out."""
    series, ground, rng = (
        regimes.simulate_series(3_000),
        regimes.simulate_ground(),
        np.random.default_rng(0),
    )
    smooth = dict.fromkeys("ABC", mx.Expert(pm.gp.cov.ExpQuad))
    cloud = pd.DataFrame(rng.uniform(0, 3, (4_000, 5)), columns=list("abcde"))
    cloud["y"] = (
        np.sin(cloud["a"] + cloud["b"])
        + cloud["c"] * np.cos(cloud["d"])
        + rng.normal(0, 0.1, len(cloud))
    )
    models = {
        "series, Matern 5/2": mx.MLxGP(
            series, "time", "value", ["A", "B", "C"], regimes.PERSISTENCE
        ),
        "series, ExpQuad": mx.MLxGP(series, "time", "value", smooth, regimes.PERSISTENCE),
        "50 x 50 ground": mx.MLxGP(
            ground, ["east", "north"], "height", ["A", "B"], regimes.NEIGHBOURS_AGREE
        ),
        "50 x 50 ground, one GP": mx.MLxGP(ground, ["east", "north"], "height", ["All"]),
        "five inputs, one GP": mx.MLxGP(cloud, list("abcde"), "y", ["All"]),
    }
    rows = []
    for name, model in models.items():
        folds = np.where(np.arange(len(model.data)) % 10 == 3, 0, -1)
        fast, dense = (held_out_nlpd(model, folds, solver=solver) for solver in ("auto", "dense"))
        rows.append(
            {
                "data": name,
                "solver": model.problem.processes[0].output.solver_class.name,
                "its NLPD": fast,
                "dense": dense,
            }
        )
    return rows


if __name__ == "__main__":
    report("Motorcycle, held-out NLPD", motorcycle_scores())
    report("Share of rows in the right regime", real_regimes())
    report("Fast solvers against the dense one, on simulated data", solvers())
