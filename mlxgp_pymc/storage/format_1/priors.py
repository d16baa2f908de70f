"""Priors, kernels and experts of format 1, as the states of format 2.

The constants here are those that its files relied on, and must never change.
"""

from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Floats

type Record = dict[str, Any]

RECIPE = {
    "mean_sd": 1.0,
    "noise_offset": -1.5,
    "noise_sd": 1.5,
    "amplitude_offset": -0.5,
    "amplitude_sd": 1.5,
    "lengthscale_spacings": 2.0,
    "lengthscale_sds_in_range": 4.0,
    "lengthscale_least_sd": 1.0,
    "alpha_mu": 1.0,
    "alpha_sd": 1.0,
    "noise_floor": 1e-5,
}
MARKOV = ("Exponential", "Matern12", "Matern32", "Matern52")
MULTIVARIATE = ("MvNormal", "MvStudentT")


def prior(record: Record) -> dict[str, Any]:
    """A record with no source holds a number, or a Normal on the unconstrained scale."""
    source, recipe = record["source"], _constrained_normal(record)
    if source:
        size = source["shape"][:-1] if source["family"] in MULTIVARIATE else source["shape"]
        recipe = {"family": source["family"], "arguments": source["arguments"], "size": size}
        if "truncated" in source:
            recipe = {"family": "Truncated", "arguments": [recipe, *source["truncated"]]}
    return {**record, "source": recipe, "is_hierarchical": False, "sample": None}


def _constrained_normal(record: Record) -> dict[str, Any] | None:
    lower, upper = map(float, record["support"])
    if upper == np.inf and lower in (0, -np.inf):
        return None
    arguments = [np.asarray(record[key]).astype(str).tolist() for key in ("centre", "scale")]
    normal = {"family": "Normal", "arguments": arguments, "size": []}
    if upper == np.inf:
        return _apply("add", str(lower), _apply("exp", normal))
    if lower == -np.inf:
        return _apply("sub", str(upper), _apply("exp", _apply("neg", normal)))
    return _apply("add", str(lower), _apply("mul", str(upper - lower), _apply("sigmoid", normal)))


def _apply(operation: str, *arguments: Any) -> dict[str, Any]:
    return {"operation": operation, "arguments": list(arguments)}


def kernel(record: Record, is_state_space: bool = False) -> dict[str, Any]:
    """The state-space solver took a kernel's one parameter for `ls`, whatever it was called."""
    if "links" in record:
        return dict(record)
    is_misread = is_state_space and record["name"] in MARKOV
    return {
        "name": record["name"],
        "options": {},
        "arguments": {name: "ls" if is_misread else name for name in record["priors"]},
        "priors": {name: prior(each) for name, each in record["priors"].items()},
        "probes": False,
    }


def process(
    name: str, expert: Record, completed: Record, solver: str, sample: Floats | None, is_chain: bool
) -> dict[str, Any]:
    """An expert bound to its data.

    Parameters
    ----------
    completed
        The records of all its priors, default ones included.
    solver
        The one that was asked for.
    sample
        The saved values of a custom kernel.
    is_chain
        Whether there is one input, with one value at each site.
    """
    state = {key: prior(expert[key]) for key in expert if not key.startswith("kernel")}
    given = [*state, *expert.get("kernel", {}).get("priors", ())]
    if "kernel" in expert:
        state["kernel"] = kernel(
            expert["kernel"], is_chain and solver not in ("dense", "neighbours")
        )
    else:
        state["kernel_class"] = expert["kernel_class"]
    defaults = {key: prior(record) for key, record in completed.items() if key not in given}
    output = {
        "expert": state | {"linear": []},
        "defaults": defaults,
        "linear": {"names": [], "centres": [], "sds": []},
        "has_nugget": False,
        "solver": solver,
        "sample": sample,
    }
    return {"name": name, "recipe": RECIPE, "outputs": {"": output}}
