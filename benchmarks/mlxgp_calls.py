"""Time every public call of MLxGP, cold and warm, along each axis."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import mlxgp_pymc as mx
from benchmarks.calls import Calls, every_call, shared_calls
from benchmarks.harness import report


class Size(NamedTuple):
    """The `groups` share the `rows`."""

    rows: int = 400
    experts: int = 2
    outputs: int = 1
    groups: int = 2


def simulate(size: Size, seed: int) -> pd.DataFrame:
    """Stretches of 20 rows. Each expert has a level and a wave of its own in each output."""
    rng, row = np.random.default_rng(seed), np.arange(size.rows)
    regime = rng.permutation(size.rows // 20)[row // 20, None] % size.experts
    waves = np.sin(row[:, None] / (3 + regime + np.arange(size.outputs)))
    data = pd.DataFrame(rng.normal(4 * regime + waves, 0.2)).add_prefix("y")
    return data.assign(series=row // (size.rows // size.groups), t=row % (size.rows // size.groups))


def result_calls(result: Callable[[], Any], new: pd.DataFrame, asked: tuple[Any, ...]) -> Calls:
    """What every result answers. `asked` has a formula, what is given, and their group."""
    formula, given, group = asked
    return {
        "print": lambda: repr(result()),
        "predict": lambda: result().predict(new),
        "log_density": lambda: result().log_density(new),
        "query": lambda: result().query("expert"),
        "probability": lambda: result().probability(formula, None, group),
        "probability, given": lambda: result().probability(formula, given, group),
        "explain": lambda: result().explain(),
        "rule_report": lambda: result().rule_report(),
        "plot": lambda: np.ravel(result().plot())[0].figure.canvas.draw(),
    }


def series_calls(result: Callable[[], Any]) -> Calls:
    """What a result answers if its sites are in order."""
    return {
        "change_points": lambda: result().change_points(),
        "plot_gate": lambda: result().plot_gate().figure.canvas.draw(),
        "plot_beliefs": lambda: result().plot_beliefs().figure.canvas.draw(),
    }


def calls(size: Size, made: dict[str, Any], file: Path) -> Calls:
    data, later = simulate(size, 0), simulate(size, 1)
    new, y = data.assign(t=data["t"] + 0.5), list(data.filter(like="y"))
    asked = "expert(Expert1, 15)", "expert(Expert2, 3)", 0
    return {
        "construct": lambda: mx.MLxGP(data, "t", y, size.experts, group="series"),
        "fit": lambda: made["construct"].fit(progressbar=False),
        **result_calls(lambda: made["fit"], new, asked),
        **series_calls(lambda: made["fit"]),
        "predict, far ahead": lambda: made["fit"].predict(new.assign(t=new["t"] + size.rows)),
        "apply": lambda: made["fit"].apply(later),
        "apply, then filtered": lambda: made["fit"].apply(later).filtered,
    } | shared_calls(made, file)


if __name__ == "__main__":
    report("MLxGP: every public call, cold and warm", every_call(calls, Size()))
