"""The dimensions and data groups that every MLxGP result's `idata` shares."""

import re
from typing import Any

import numpy as np
import xarray as xr

from mlxgp_pymc.mlxgp.problem import Problem

RESERVED = re.compile(
    r"chain|draw|row|site|input|output|expert|expert_name|atoms?|outlier|rule_\d+"
)


def coords(problem: Problem) -> dict[str, Any]:
    """Labels for each dimension. A `row` is a position among the data's rows that has a `y`."""
    labels, *others = (column for _, column in problem.gate.sites.table.items())
    if others or labels.dtype.kind not in "iuf":
        labels = labels.astype(str)
    for column in others:
        labels = labels + ", " + column.astype(str)
    return {
        "row": np.flatnonzero(problem.measured),
        "site": labels.to_numpy(),
        "input": [str(name) for name in problem.roles.x],
        "expert_name": problem.names,
    }


def data_groups(problem: Problem) -> dict[str, xr.Dataset]:
    """`observed_data` and `constant_data`, for the rows that have a `y`."""
    rows, labels = problem.observations[problem.measured], coords(problem)
    observed = {
        observed_name(problem, name): ("row", own.y[problem.measured])
        for name, own in problem.outputs.items()
    }
    return {
        "observed_data": xr.Dataset(observed, {"row": labels["row"]}),
        "constant_data": xr.Dataset(
            {"x": (("row", "input"), rows.x), "site_index": ("row", rows.site)},
            {name: labels[name] for name in ("row", "input")},
        ),
    }


def observed_name(problem: Problem, output: str | None = None) -> str:
    """The name of an output, or else of all together, changed only where netCDF, PyMC or our own
    names require it."""
    outputs = problem.roles.outputs if output is None else [output]
    name = "_".join(map(str, outputs)).replace("/", "_").replace("::", "_")
    taken = {
        p.variable(parameter)[0] for p in problem.processes for parameter in p.parameters.priors
    }
    return f"{name}_observed" if name in taken or RESERVED.fullmatch(name) else name
