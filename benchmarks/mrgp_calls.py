"""Time every public call of MRGP, along rows, entities, relations and classes."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import mlxgp_pymc as mx
from benchmarks.calls import Calls, every_call, shared_calls
from benchmarks.harness import report

BETWEEN = {"user": "user", "film": "film"}
NEW = {"user": pd.DataFrame({"clue": [0.5]}, index=[-1])}


class Size(NamedTuple):
    """`rows` are those of each relation. A third of the entities are films."""

    rows: int = 1500
    entities: int = 240
    relations: int = 1
    classes: int = 3


def simulate(size: Size) -> tuple[dict[str, Any], ...]:
    """Likes that follow three hidden tastes, and a class for 60 users that follows the first."""
    rng, counts = np.random.default_rng(0), (2 * size.entities // 3, size.entities // 3)
    users, films = (rng.normal(size=(count, 3)) for count in counts)
    entities = {"user": pd.DataFrame({"clue": users[:, 0]}), "film": pd.DataFrame(films[:, :1])}
    tables = {}
    for number in range(size.relations):
        i, j = (rng.integers(count, size=size.rows) for count in counts)
        liked = rng.logistic((users[i] * films[j]).sum(axis=1)) > 0
        tables[f"likes{number}"] = pd.DataFrame({"user": i, "film": j, "liked": liked})
    kinds = pd.qcut(pd.Series(rng.normal(users[:60, 0], 0.5)), size.classes, labels=False)
    return entities, tables, {"kind": mx.Label("user", kinds, kind="classes")}


def released_calls(size: Size, made: dict[str, Any], file: Path) -> Calls:
    """Those that 0.1.0 has too."""
    entities, tables, labels = simulate(size)
    relations = {name: mx.Relation(rows, BETWEEN, "liked") for name, rows in tables.items()}
    rows, first = tables["likes0"], tables["likes0"][:5].assign(user=-1)
    return {
        "construct": lambda: mx.MRGP(entities, relations, labels),
        "observations": lambda: made["construct"].observations("likes0"),
        "with_hidden": lambda: made["construct"].with_hidden("likes0", rows.index % 5 == 0),
        "fit": lambda: made["construct"].fit(progressbar=False),
        "print": lambda: repr(made["construct"]) + repr(made["fit"]),
        "predict": lambda: made["fit"].predict("likes0", rows),
        "predict, a label": lambda: made["fit"].predict("kind"),
        "predict, a new user": lambda: made["fit"].predict("likes0", first, new=NEW),
        "log_density": lambda: made["fit"].log_density("likes0", rows),
        "top": lambda: made["fit"].top("likes0"),
        "soft_evidence": lambda: made["fit"].soft_evidence("likes0", rows),
        "variance_by_source": lambda: made["fit"].variance_by_source("likes0"),
        "plot_variance": lambda: made["fit"].plot_variance("likes0").figure.canvas.draw(),
        "plot_calibration": lambda: made["fit"].plot_calibration("likes0").figure.canvas.draw(),
        "sample_posterior_predictive": lambda: made["fit"].sample_posterior_predictive(draws=50),
    } | shared_calls(made, file, "likes0")


def calls(size: Size, made: dict[str, Any], file: Path) -> Calls:
    first = simulate(size)[1]["likes0"][:5].assign(user=-1)
    return released_calls(size, made, file) | {
        "top, a new user": lambda: made["fit"].top("likes0", new=NEW),
        "apply": lambda: made["fit"].apply({"likes0": first}, new=NEW),
    }


if __name__ == "__main__":
    report("MRGP: every public call, cold and warm", every_call(calls, Size()))
