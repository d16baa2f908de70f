"""The dimensions and data groups that every MLxGP result's `idata` shares."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

if TYPE_CHECKING:
    from mlxgp_pymc.mlxgp.model import MLxGP

RESERVED = re.compile(r"chain|draw|row|site|input|expert|expert_name|atoms?|rule_\d+")


def coords(model: "MLxGP") -> dict[str, Any]:
    """Labels for each dimension. A `row` is a position among the data's rows that has a `y`."""
    sites = model.gate.sites.table
    labels = sites.iloc[:, 0] if sites.shape[1] == 1 else sites.astype(str).agg(", ".join, axis=1)
    if labels.dtype.kind not in "iuf":
        labels = labels.astype(str)
    return {
        "row": np.flatnonzero(model.observations.observed),
        "site": labels.to_numpy(),
        "input": [str(name) for name in model.x],
        "expert_name": list(model.experts),
    }


def data_groups(model: "MLxGP") -> dict[str, xr.Dataset]:
    """`observed_data` and `constant_data`, for the rows that have a `y`."""
    rows, labels = model.observations[model.observations.observed], coords(model)
    return {
        "observed_data": xr.Dataset(
            {observed_name(model): ("row", rows.y)}, {"row": labels["row"]}
        ),
        "constant_data": xr.Dataset(
            {"x": (("row", "input"), rows.x), "site_index": ("row", rows.site)},
            {name: labels[name] for name in ("row", "input")},
        ),
    }


def observed_name(model: "MLxGP") -> str:
    """The name of `y`, changed only where netCDF, PyMC or our own names require it."""
    name = str(model.y).replace("/", "_").replace("::", "_")
    taken = {p.variable(parameter)[0] for p in model.processes for parameter in p.parameters.priors}
    return f"{name}_observed" if name in taken or RESERVED.fullmatch(name) else name
