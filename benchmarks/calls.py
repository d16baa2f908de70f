"""Time a set of calls at a usual size, and then with ten times as much along each axis.

Each size runs in a new process. "Cold" is a call's first run there, with the compiled code that is
on disk, and "warm" is its second. The data are simulated.
"""

import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlxgp_pymc as mx
from benchmarks.harness import isolated, timed

type Calls = dict[str, Callable[[], Any]]
type CallsOf = Callable[[Any, dict[str, Any], Path], Calls]

SAMPLE = "sample, 20 + 20 draws"
BRIEFLY = {"draws": 20, "tune": 20, "chains": 1, "random_seed": 0, "quiet": True}


def shared_calls(made: dict[str, Any], file: Path, target: str | None = None) -> Calls:
    """The calls that both models have. They follow those named "construct" and "fit"."""
    return {
        "save": lambda: made["fit"].save(file),
        "load": lambda: mx.load(file),
        "cross_validate, 2 folds": lambda: mx.cross_validate(
            made["construct"], target, folds=2, progressbar=False
        ),
        "build": lambda: made["construct"].build(),
        "sample_prior_predictive": lambda: made["construct"].sample_prior_predictive(20),
        SAMPLE: lambda: made["construct"].sample(**BRIEFLY),
        "result_from": lambda: made["construct"].result_from(made[SAMPLE].idata),
        "compare": lambda: mx.compare(made["fit"], made[SAMPLE]),
    }


def every_call(calls_of: CallsOf, usual: Any) -> list[dict[str, str]]:
    """A row for each call. `usual` is a named tuple with a size for each axis.

    `calls_of` takes a size, what the earlier calls have made, and a file to save to.
    """
    os.environ["MPLBACKEND"] = "Agg"
    larger = {
        f"{axis} x 10": usual._replace(**{axis: 10 * n}) for axis, n in usual._asdict().items()
    }
    found = {
        title: isolated(_measure, calls_of, size).value
        for title, size in ({"usual": usual} | larger).items()
    }
    return [{"call": c} | {title: each[c] for title, each in found.items()} for c in found["usual"]]


def _measure(calls_of: CallsOf, size: Any) -> dict[str, str]:
    warnings.simplefilter("ignore")  # Twenty draws do not converge.
    figures, made = {}, dict[str, Any]()
    with tempfile.TemporaryDirectory() as folder:
        for name, call in calls_of(size, made, Path(folder, "result.nc")).items():
            cold, warm = timed(call), timed(call)
            made[name], figures[name] = warm.value, f"{cold.seconds:.2f}, {warm.seconds:.3f}"
    return figures | {"peak GB": f"{warm.peak_gb:.2f}"}
