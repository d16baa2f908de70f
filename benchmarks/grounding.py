"""The gate on simulated sites: grounding, and adding 1,000 new rows, at two sizes."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.harness import report, timed
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.mlxgp.gate.gate import Gate

MODELS = {
    "t+1 and a column": (["a"], "3 expert(e, t) => expert(e, t+1)\n1 rough(t) => expert(A, t)"),
    "EXIST over sites": (["a"], "3 expert(e, t) => expert(e, t+1)\nEXIST t expert(A, t)."),
    "near, two inputs": (["a", "b"], "0.5 near(s, t) ^ expert(e, s) => expert(e, t)"),
}


def rows(rng, count):
    columns = {"a": rng.random(count), "b": rng.random(count), "rough": rng.random(count) < 0.3}
    return Table(pd.DataFrame(columns).assign(y=0.0))


def measure(name, sites):
    rng, (x, rules) = np.random.default_rng(0), MODELS[name]
    built = timed(
        partial(Gate.of, rows(rng, sites), x, "y", ["A", "B", "C"], rules=rules), repeats=3
    )
    solution = built.value.solve(rng.normal(size=(sites, 3)))
    added = timed(partial(built.value.weights_by_solution, rows(rng, 1000), [solution]), 3)
    return {"rules": name, "sites": sites, "ground, s": built.seconds, "new rows, s": added.seconds}


if __name__ == "__main__":
    report("Grounding", (measure(name, sites) for name in MODELS for sites in (10_000, 100_000)))
