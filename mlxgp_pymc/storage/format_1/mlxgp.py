"""MLxGP results of format 1, which held a model's arguments and left the rest to defaults.

Those defaults are written out here, and must never change.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy import special

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.storage.format_1 import gate
from mlxgp_pymc.storage.format_1.priors import process

type Record = dict[str, Any]


def migrate_fitted(tree: xr.DataTree, state: Record, kernels: Mapping[str, Any]) -> Record:
    estimate = dict(state["estimate"])
    priors = _completed_priors(state["model"]["arguments"], tree, "")
    vectors = zip(priors.items(), estimate.pop("free"), strict=True)
    estimate["hyperparameters"] = {name: _values(own, free) for (name, own), free in vectors}
    return {
        "model": _problem(state["model"], tree, "", estimate.pop("solver")),
        "estimate": estimate,
    }


def migrate_sampled(tree: xr.DataTree, state: Record, kernels: Mapping[str, Any]) -> Record:
    model = _problem(state["model"], tree, state["prefix"], "exact")
    return state | {"model": model, "prediction_draws": 500, "diagnostics": None}


def _problem(model: Record, tree: xr.DataTree, prefix: str, solver: str) -> Record:
    arguments, samples = model["arguments"], model["kernel_samples"]
    completed, is_chain = _completed_priors(arguments, tree, prefix), _is_chain(arguments)
    return {
        "data": arguments["data"],
        "roles": {role: arguments[role] for role in ("x", "y", "site", "group")},
        "gate": gate.migrate(arguments),
        "processes": [
            process(name, expert, completed[name], solver, samples.get(name), is_chain)
            for name, expert in arguments["experts"].items()
        ],
    }


def _is_chain(arguments: Record) -> bool:
    """Whether there is one input, with one measured value of it at each site."""
    table, (x, *others) = Table(arguments["data"]), arguments["x"]
    if others or arguments["site"] in (None, "row"):
        return not others
    keys = [name for name in (arguments["site"], arguments["group"]) if name is not None]
    measured = pd.DataFrame({name: table[name].cells for name in [x, *keys]})
    measured = measured[~table[arguments["y"]].missing].drop_duplicates()
    return not measured.duplicated(keys).any()


def _completed_priors(arguments: Record, tree: xr.DataTree, prefix: str) -> dict[str, Record]:
    """Each expert's priors, in the order of its unconstrained vector."""
    table = Table(arguments["data"])
    level, spread = _level_and_spread(table[arguments["y"]].numbers)
    completed = {}
    for name, expert in arguments["experts"].items():
        priors = {
            "mean": _normal(level, spread),
            "noise": _normal(np.log(spread) - 1.5, 1.5, lower=0.0),
            "amplitude": _normal(np.log(spread) - 0.5, 1.5, lower=0.0),
        }
        # A kernel with a scale of its own had its amplitude fixed, and so not in the posterior.
        variable = f"{name}_amplitude".replace("/", "_").replace("::", "_")
        if (f"{prefix}::{variable}" if prefix else variable) not in tree["posterior"]:
            priors["amplitude"] = _normal(1.0, 0.0)
        if "kernel_class" in expert:
            priors["lengthscale"] = _lengthscale(table, arguments["x"], arguments["group"])
        if expert.get("kernel_class") == "RatQuad":
            priors["alpha"] = _normal(1.0, 1.0, lower=0.0)
        given = {key: expert[key] for key in priors if key in expert}
        completed[name] = priors | given | expert.get("kernel", {}).get("priors", {})
    return completed


def _level_and_spread(measured: Floats) -> tuple[float, float]:
    y = np.sort(measured[~np.isnan(measured)])
    return y.mean(), y.std() if y[0] < y[-1] else 1e-3 * (abs(y.mean()) or 1.0)


def _lengthscale(table: Table, x: list[str], group: str | None) -> Record:
    inputs = pd.DataFrame(np.column_stack([table[name].coordinates for name in x]))
    series = np.zeros(len(table)) if group is None else pd.factorize(table[group].cells)[0]
    by_series = inputs.groupby(series)
    extent = (by_series.max() - by_series.min()).max().to_numpy()
    extent = np.where(extent > 0, extent, 1.0)
    n_distinct = len(inputs.assign(series=series).drop_duplicates())
    spacing = extent / (n_distinct / by_series.ngroups) ** (1 / len(x))
    centre, scale = np.log(2 * spacing * extent) / 2, np.maximum(np.log(extent / spacing) / 4, 1.0)
    return _normal(centre.squeeze(), scale.squeeze(), lower=0.0)


def _normal(centre: ArrayLike, scale: ArrayLike, lower: float = -np.inf) -> Record:
    """The format 1 record of a prior that is Normal on the unconstrained scale."""
    return {"centre": centre, "scale": scale, "support": [str(lower), "inf"], "source": None}


def _values(priors: Record, free: Floats) -> dict[str, Floats]:
    """The hyperparameters by name, from the unconstrained vector of those that are not fixed."""
    values = {}
    for name, prior in priors.items():
        values[name] = centre = np.array(prior["centre"], float)
        if np.any(prior["scale"]):
            own, free = np.split(free, [centre.size])
            values[name] = _constrain(own, *map(float, prior["support"])).reshape(centre.shape)
    return values


def _constrain(free: Floats, lower: float, upper: float) -> Floats:
    if np.isfinite(lower) and np.isfinite(upper):
        return lower + (upper - lower) * special.expit(free)
    if np.isfinite(lower):
        return lower + np.exp(free)
    return upper - np.exp(-free) if np.isfinite(upper) else free
