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
from mlxgp_pymc.storage.format_1 import gate, priors
from mlxgp_pymc.storage.format_1.priors import Record

BY_WINDOWS = (
    "Sites were scored by windows of neighbours, and not by the model that sample() follows."
)


def migrate_fitted(tree: xr.DataTree, state: Record, supplied: Mapping[str, Any]) -> Record:
    estimate, model = dict(state["estimate"]), state["model"]
    table = Table(model["arguments"]["data"])
    completed = _completed_priors(model["arguments"], table, tree, "")
    vectors = zip(completed.items(), estimate.pop("free"), strict=True)
    influence = estimate["influence"]
    component = {
        "probability": 1.0,
        "parameters": {
            "hyperparameters": {name: _values(own, free) for (name, own), free in vectors},
            "rule_weights": None,
            "in_use": np.ones(len(completed), bool),
        },
        "influence": np.where(influence > 1e-3, influence, 0.0),
        "outliers": np.zeros((3, 0), int),
        "unary": estimate["log_likelihood"],
        "stay": None,
        "simulated": None,
    }
    kept = {
        key: estimate[key]
        for key in ("probabilities", "method", "iterations", "settled", "seconds")
    }
    notes = [BY_WINDOWS] if estimate["scoring"] == "windows" and estimate["method"] == "em" else []
    return {
        "model": _problem(model, table, completed, estimate["solver"]),
        "estimate": kept | {"components": [component], "log_evidence": None, "notes": notes},
        "gating": None,
    }


def migrate_sampled(tree: xr.DataTree, state: Record, supplied: Mapping[str, Any]) -> Record:
    model, table = state["model"], Table(state["model"]["arguments"]["data"])
    completed = _completed_priors(model["arguments"], table, tree, state["prefix"])
    problem = _problem(model, table, completed, "exact")
    return state | {"model": problem, "gating": None, "prediction_draws": 500, "diagnostics": None}


def _problem(model: Record, table: Table, completed: Record, wanted: str) -> Record:
    """The state of a `Problem`. `wanted` is the solver that was asked for."""
    arguments, processes = model["arguments"], []
    is_chain, is_large = _layout(arguments, table)
    level, spread = _level_and_spread(table[arguments["y"]].numbers)
    for name, expert in arguments["experts"].items():
        kernel = expert.get("kernel_class") or expert["kernel"].get("name", "graph")
        if wanted not in ("auto", "exact"):
            solver = wanted
        elif is_chain and kernel in priors.MARKOV:
            solver = "state-space"
        else:
            is_approximate = wanted == "auto" and is_large and kernel != "graph"
            solver = "neighbours" if is_approximate else "dense"
        sample = model["kernel_samples"].get(name)
        processes.append(priors.process(name, expert, completed[name], solver, sample, is_chain))
    return {
        "data": arguments["data"],
        "roles": {role: arguments[role] for role in ("x", "y", "site", "group")},
        "processes": processes,
        "gate": gate.migrate(arguments),
        "likelihoods": [{"name": "normal", "fields": {"level": level, "spread": spread}}],
        "levels": False,
        "tempering": 1.0,
        "has_default_kernels": False,
    }


def _layout(arguments: Record, table: Table) -> tuple[bool, bool]:
    """Whether the measured rows have one input value a site, and a series too long to factorise."""
    x, site = arguments["x"], arguments["site"]
    rows = _inputs(arguments, table)
    if site is not None:
        rows["site"] = pd.factorize(table[site].cells)[0]
    else:
        rows["site"] = rows[0] if len(x) == 1 else np.arange(len(rows))
    points = rows[~table[arguments["y"]].missing].drop_duplicates()
    is_chain = len(x) == 1 and not points.duplicated(["series", "site"]).any()
    return is_chain, points["series"].value_counts().max() > 750 * np.clip(len(x), 2, 4)


def _inputs(arguments: Record, table: Table) -> pd.DataFrame:
    """The inputs as columns 0, 1 and so on, and a code for each row's `series`."""
    inputs = table.coordinates(arguments["x"])
    group = arguments["group"]
    series = 0 if group is None else pd.factorize(table[group].cells)[0]
    return pd.DataFrame(inputs).assign(series=series)


def _completed_priors(arguments: Record, table: Table, tree: xr.DataTree, prefix: str) -> Record:
    """The records of each expert's priors, in the order of its unconstrained vector."""
    level, spread = _level_and_spread(table[arguments["y"]].numbers)
    completed, lengthscale = {}, _lengthscale(_inputs(arguments, table))
    for name, expert in arguments["experts"].items():
        own = {
            "mean": _normal(level, spread),
            "noise": _normal(np.log(spread) - 1.5, 1.5, lower=0.0),
            "amplitude": _normal(np.log(spread) - 0.5, 1.5, lower=0.0),
        }
        # A kernel with a scale of its own had its amplitude fixed, and so not in the posterior.
        variable = f"{name}_amplitude".replace("/", "_").replace("::", "_")
        if (f"{prefix}::{variable}" if prefix else variable) not in tree["posterior"]:
            own["amplitude"] = _normal(1.0, 0.0)
        if "kernel_class" in expert:
            own["lengthscale"] = lengthscale
        if expert.get("kernel_class") == "RatQuad":
            own["alpha"] = _normal(1.0, 1.0, lower=0.0)
        given = {key: expert[key] for key in own if key in expert}
        completed[name] = own | given | expert.get("kernel", {}).get("priors", {})
    return completed


def _level_and_spread(measured: Floats) -> tuple[float, float]:
    y = np.sort(measured[~np.isnan(measured)])
    level = float(y.mean())
    return level, float(y.std()) if y[0] < y[-1] else 1e-3 * (abs(level) or 1.0)


def _lengthscale(rows: pd.DataFrame) -> Record:
    by_series = rows.groupby("series")
    extent = (by_series.max() - by_series.min()).max().to_numpy()
    extent = np.where(extent > 0, extent, 1.0)
    n_distinct = len(rows.drop_duplicates())
    spacing = extent / (n_distinct / by_series.ngroups) ** (1 / len(extent))
    centre, scale = np.log(2 * spacing * extent) / 2, np.maximum(np.log(extent / spacing) / 4, 1.0)
    return _normal(centre.squeeze(), scale.squeeze(), lower=0.0)


def _normal(centre: ArrayLike, scale: ArrayLike, lower: float = -np.inf) -> Record:
    """The format 1 record of a prior that is Normal on the unconstrained scale."""
    return {"centre": centre, "scale": scale, "support": [str(lower), "inf"], "source": None}


def _values(records: Record, free: Floats) -> dict[str, Floats]:
    """The hyperparameters by name, from the unconstrained vector of those that are not fixed."""
    values = {}
    for name, prior in records.items():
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
