"""Time the public calls of 0.1.0 in that release and in this code, turn and turn about.

`python -m benchmarks.release [case ...]` runs only some of `released_calls.CASES`. Each version has
a process of its own. A case is run several times from its start, and a call's time is its least.
"""

import io
import logging
import multiprocessing
import subprocess
import sys
import tarfile
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import ROOT, report, timed

COMMIT = "6558991"
RELEASE = ROOT / ".venv-bench" / COMMIT  # kept, with its compiled code
ROUNDS = 8
SLOW_SECONDS, SLOW_ROUNDS = 1.5, 3  # a slow call is made once a round, in only so many


def compare(case: str, versions: list[ProcessPoolExecutor], folder: Path) -> list[dict[str, Any]]:
    """A row for each call: its first use on new objects, and then its second."""
    file = folder / "result.nc"
    names = versions[0].submit(_names, case, file).result()
    least = {name: np.full((2, len(versions)), np.inf) for name in names}
    for done in range(ROUNDS):
        for name, times in least.items():
            is_slow = done and times[0].max() > SLOW_SECONDS
            for use in range(int(done < SLOW_ROUNDS) if is_slow else 2):
                for at, version in enumerate(versions):
                    seconds = version.submit(_time, case, file, name).result()
                    times[use, at] = min(times[use, at], seconds)
    return [
        {"call": name, "0.1.0, ms": 1e3 * old, "now, ms": 1e3 * new}
        | {"ratio": round(new / old, 2), "ratio, second use": round(again[1] / again[0], 2)}
        for name, ((old, new), again) in least.items()
    ]


def _use(package_folder: Path) -> None:
    sys.path.insert(0, str(package_folder))
    warnings.simplefilter("ignore")  # Twenty draws do not converge.
    logging.disable(logging.WARNING)


@cache
def _case(case: str, file: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    from benchmarks.released_calls import CASES

    made: dict[str, Any] = {}
    own = file.with_stem(multiprocessing.current_process().name)
    return CASES[case](made, own), made


def _cases() -> list[str]:
    from benchmarks.released_calls import CASES

    return list(CASES)


def _names(case: str, file: Path) -> list[str]:
    return list(_case(case, file)[0])


def _time(case: str, file: Path, name: str) -> float:
    import matplotlib.pyplot as plt

    plt.switch_backend("Agg")
    calls, made = _case(case, file)
    made[name], seconds, _ = timed(calls[name])
    plt.close("all")
    return seconds


if __name__ == "__main__":
    if not RELEASE.exists():
        command = ["git", "archive", COMMIT, "mlxgp_pymc"]
        archive = subprocess.run(command, cwd=ROOT, check=True, capture_output=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(RELEASE, filter="data")
    context = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, context, _use, (RELEASE,)) as old,
        ProcessPoolExecutor(1, context, _use, (ROOT,)) as new,
        tempfile.TemporaryDirectory() as folder,
    ):
        for case in sys.argv[1:] or new.submit(_cases).result():
            report(case, compare(case, [old, new], Path(folder)))
