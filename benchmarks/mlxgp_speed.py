"""How quickly MLxGP fits, beside its peers and as the data grow."""

import subprocess
import sys

import numpy as np

import mlxgp_pymc as mx
from benchmarks.harness import ROOT, isolated, peer, report, timed
from models import motorcycle, regimes

FIRST_FIT = "from models import motorcycle; motorcycle.model().fit()"

NOTHING_COMPILED = (
    "import os, tempfile; empty = tempfile.TemporaryDirectory(); "
    "os.environ['NUMBA_CACHE_DIR'] = empty.name; "
)


def in_new_process(code: str) -> float:
    return timed(
        lambda: subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True), 5
    ).seconds


def small() -> list[dict[str, object]]:
    data = mx.datasets.motorcycle()
    x, y = data["times"].to_numpy(), data["accel"].to_numpy()
    series = regimes.simulate_series(4_000)
    pairs = {
        "motorcycle: define and fit, warm; hetGPy": (
            timed(lambda: motorcycle.model().fit(), 15).seconds,
            peer("hetgpy_fit", x=x, y=y, folds=np.arange(len(y)) % 2)["seconds"],
        ),
        "new process: import and that fit; import pymc": (
            in_new_process(FIRST_FIT),
            in_new_process("import pymc"),
        ),
        "the same, with nothing compiled; import pymc": (
            in_new_process(NOTHING_COMPILED + FIRST_FIT),
            in_new_process("import pymc"),
        ),
        "4,000 rows, three experts; scikit-learn's one GP": (
            timed(lambda: fit_series(4_000), 3).seconds,
            peer("sklearn_gp", x=series["time"], y=series["value"])["seconds"],
        ),
    }
    return [
        {"task; peer": task, "ours, s": ours, "peer, s": theirs, "ratio": ours / theirs}
        for task, (ours, theirs) in pairs.items()
    ]


def fit_series(n_rows: int, rules: str | None = None) -> dict[str, object]:
    data = regimes.simulate_series(n_rows)
    fit = mx.MLxGP(data, "time", "value", ["A", "B", "C"], rules).fit(progressbar=False)
    return {"solver": fit.solver, "right": regimes.share_right(fit, data["regime"], relabel=True)}


def fit_ground(side: int) -> dict[str, object]:
    data = regimes.simulate_ground(side)
    fit = mx.MLxGP(data, ["east", "north"], "height", ["A", "B"]).fit(progressbar=False)
    return {"solver": fit.solver, "right": regimes.share_right(fit, data["regime"], relabel=True)}


def warm(kind: str, size: int) -> dict[str, object]:
    """The fit's own time, after a small one has loaded the compiled code."""
    fit, little = (fit_series, 300) if kind == "series" else (fit_ground, 10)
    fit(little)
    measured = timed(lambda: fit(size))
    return measured.value | {"seconds": measured.seconds}


def large() -> list[dict[str, object]]:
    rows = []
    for kind, size in [("series", 10_000), ("series", 100_000), ("grid", 50), ("grid", 142)]:
        measured = isolated(warm, kind, size)
        n_rows = size if kind == "series" else size**2
        rows.append({"data": kind, "rows": n_rows} | measured.value | {"peak GB": measured.peak_gb})
    return rows


if __name__ == "__main__":
    report("MLxGP beside its peers", small())
    report("MLxGP on large simulated data, with default rules", large())
