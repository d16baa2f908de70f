"""Time a call, run it in a new process, or run a peer in the peers' own environment."""

import multiprocessing
import os
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ROOT = Path(__file__).parents[1]
PEER_PYTHON = ROOT / ".venv-bench" / "bin" / "python"
ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "NUMBA_NUM_THREADS"], "1"
)
NO_BARS = {"TQDM_DISABLE": "1"}


class Measured(NamedTuple):
    """What a call returned, its CPU seconds, and the peak memory of its process so far."""

    value: Any
    seconds: float
    peak_gb: float


def cpu_seconds() -> float:
    """CPU time of this process and its finished children. Other load changes it little."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def peak_gb() -> float:
    """The most memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def timed(call: Callable[[], Any], repeats: int = 1) -> Measured:
    """Measure `call()`. With several `repeats` the time is the median, so it is a warm one."""
    times = []
    for _ in range(repeats):
        started = cpu_seconds()
        value = call()
        times.append(cpu_seconds() - started)
    return Measured(value, statistics.median(times), peak_gb())


def isolated(function: Callable[..., Any], *arguments: Any) -> Measured:
    """Measure a module-level `function(*arguments)` in a new process, with its own peak memory."""
    # A process inherits its parent's peak, so this one descends from a small server process.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(timed, partial(function, *arguments)).result()


def peer(name: str, **inputs: Any) -> dict[str, Any]:
    """Call `run(**inputs)` of `benchmarks/peers/<name>.py` in the peers' environment.

    Inputs and the returned dict hold numbers, text and arrays. The peer times itself with `timed`.
    """
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "exchange.npz")
        np.savez(exchange, **inputs)
        command = [PEER_PYTHON, "-m", "benchmarks.peers", name, exchange]
        subprocess.run(command, cwd=ROOT, env=os.environ | ONE_THREAD | NO_BARS, check=True)
        return read_exchange(exchange)


def read_exchange(path: Path) -> dict[str, Any]:
    """The values in a file that passes between the two environments."""
    with np.load(path) as arrays:
        return {name: array if array.ndim else array.item() for name, array in arrays.items()}


def report(title: str, rows: Iterable[Mapping[str, Any]]) -> None:
    """Print `rows` as a Markdown table."""
    rows = list(rows)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    body = [[_cell(row.get(column, "")) for column in columns] for row in rows]
    lines = [f"| {' | '.join(cells)} |" for cells in [columns, ["---"] * len(columns), *body]]
    print(f"\n## {title}\n", *lines, sep="\n", flush=True)


def _cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)


def machine() -> str:
    """The hardware and Python that the figures belong to."""
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}. Times are CPU seconds on one thread."
    )
