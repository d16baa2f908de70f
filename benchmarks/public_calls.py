"""Time every public call of both models, on simulated data of two sizes ten times apart.

Each size runs in a new process. "Cold" is a call's first run there, with the compiled code that
is on disk; "warm" is its second. Peak memory is that of the process up to the end of the call.
With `--empty-caches` the first run also compiles everything, as after installing.
"""

import argparse
import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import isolated, report, timed

type Calls = dict[str, Callable[[], Any]]

BRIEFLY = {"draws": 20, "tune": 20, "chains": 1, "random_seed": 0, "quiet": True}


def mlxgp_calls(n_rows: int, made: dict[str, Any], file: Path) -> Calls:
    """A series with three regimes. Each call may use what the earlier ones `made`."""
    import mlxgp_pymc as mx
    from models import regimes

    data = regimes.simulate_series(n_rows)
    new = data.assign(time=data["time"] + 0.5)
    return {
        "construct": lambda: mx.MLxGP(data, "time", "value", ["A", "B", "C"], regimes.PERSISTENCE),
        "fit": lambda: made["construct"].fit(progressbar=False),
        "predict": lambda: made["fit"].predict(new),
        "log_density": lambda: made["fit"].log_density(new),
        "query": lambda: made["fit"].query("expert"),
        "probability": lambda: made["fit"].probability("expert(A, 150)", given="expert(B, 3)"),
        "change_points": lambda: made["fit"].change_points(),
        "explain": lambda: made["fit"].explain(),
        "rule_report": lambda: made["fit"].rule_report(),
        "plot": lambda: made["fit"].plot().figure.canvas.draw(),
    } | shared_calls(made, file)


def mrgp_calls(n_ratings: int, made: dict[str, Any], file: Path) -> Calls:
    """Likes between users and films of three hidden tastes, with 20 ratings a user."""
    import mlxgp_pymc as mx

    rng = np.random.default_rng(0)
    sizes = {"user": n_ratings // 20, "film": 20 + n_ratings // 50}
    pairs = np.unravel_index(
        rng.choice(sizes["user"] * sizes["film"], n_ratings, replace=False), list(sizes.values())
    )
    tastes = {name: rng.normal(size=(size, 3)) for name, size in sizes.items()}
    affinity = (tastes["user"][pairs[0]] * tastes["film"][pairs[1]]).sum(axis=1)
    ratings = pd.DataFrame(
        {"user": pairs[0], "film": pairs[1], "liked": rng.logistic(affinity) > 0}
    )
    entities = {name: pd.DataFrame({"clue": taste[:, 0]}) for name, taste in tastes.items()}
    likes = mx.Relation(ratings, between={"user": "user", "film": "film"}, value="liked")
    return {
        "construct": lambda: mx.MRGP(entities, {"likes": likes}),
        "fit": lambda: made["construct"].fit(progressbar=False),
        "predict": lambda: made["fit"].predict("likes", ratings),
        "log_density": lambda: made["fit"].log_density("likes", ratings),
        "top": lambda: made["fit"].top("likes"),
        "plot_calibration": lambda: made["fit"].plot_calibration().figure.canvas.draw(),
    } | shared_calls(made, file)


def shared_calls(made: dict[str, Any], file: Path) -> Calls:
    """The calls that look the same for both models."""
    import mlxgp_pymc as mx

    return {
        "save": lambda: made["fit"].save(file),
        "load": lambda: mx.load(file),
        "cross_validate, 2 folds": lambda: mx.cross_validate(
            made["construct"], folds=2, progressbar=False
        ),
        "build": lambda: made["construct"].build(),
        "sample, 20 + 20 draws": lambda: made["construct"].sample(**BRIEFLY),
        "compare": lambda: mx.compare(made["fit"], made["sample, 20 + 20 draws"]),
    }


def measure(calls_of: Callable[..., Calls], size: int) -> dict[str, dict[str, float]]:
    """Each call's cold and warm seconds and peak memory. It must run in a new process."""
    warnings.simplefilter("ignore")  # Twenty draws do not converge.
    start = timed(lambda: __import__("mlxgp_pymc"))
    figures = {"import": {"cold": start.seconds, "peak GB": start.peak_gb}}
    made: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, call in calls_of(size, made, Path(folder, "result.nc")).items():
            cold, warm = timed(call), timed(call)
            made[name] = warm.value
            figures[name] = {"cold": cold.seconds, "warm": warm.seconds, "peak GB": warm.peak_gb}
    return figures


def compare_sizes(title: str, calls_of: Callable[..., Calls], size: int) -> None:
    """Print a row for each call, with the factor by which its warm time grows."""
    found = {n: isolated(measure, calls_of, n).value for n in (size, 10 * size)}
    rows = []
    for name, small in found[size].items():
        row = {"call": name} | {
            f"{figure} at {n:,}": round(value, 3)
            for n in found
            for figure, value in found[n][name].items()
        }
        if "warm" in small:
            row["growth"] = round(found[10 * size][name]["warm"] / small["warm"], 1)
        rows.append(row)
    report(title, rows[1:] + rows[:1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--empty-caches", action="store_true")
    with tempfile.TemporaryDirectory() as caches:
        os.environ["MPLBACKEND"] = "Agg"
        if parser.parse_args().empty_caches:
            os.environ |= {"NUMBA_CACHE_DIR": caches, "PYTENSOR_FLAGS": f"base_compiledir={caches}"}
        compare_sizes("MLxGP, by rows", mlxgp_calls, 300)
        compare_sizes("MRGP, by ratings", mrgp_calls, 500)
