"""Read a saved result of either model."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import xarray as xr

from mlxgp_pymc import mrgp
from mlxgp_pymc.mlxgp.fitted import FittedMLxGP
from mlxgp_pymc.mlxgp.mcmc import SampledMLxGP
from mlxgp_pymc.mlxgp.model import restore
from mlxgp_pymc.results import netcdf
from mlxgp_pymc.storage.format_1 import mlxgp as mlxgp_1
from mlxgp_pymc.storage.format_1 import mrgp as mrgp_1

type Reading[T] = Callable[[xr.DataTree, dict[str, Any], Mapping[str, Any]], T]

# For each kind of result: what restores it, and what brings each older format up to the next.
RESTORERS: dict[str, Reading[Any]] = {
    FittedMLxGP.kind: partial(restore, FittedMLxGP),
    SampledMLxGP.kind: partial(restore, SampledMLxGP),
    "mrgp": mrgp.restore,
}
MIGRATIONS: dict[int, dict[str, Reading[dict[str, Any]]]] = {
    1: {
        FittedMLxGP.kind: mlxgp_1.migrate_fitted,
        SampledMLxGP.kind: mlxgp_1.migrate_sampled,
        "mrgp": mrgp_1.migrate,
    },
}


def load(
    path: str | os.PathLike[str],
    kernels: Mapping[str, Any] | None = None,
    priors: Mapping[str, Any] | None = None,
) -> Any:
    """Read the result that `save` wrote. Nothing is refitted, and nothing in the file is run.

    Parameters
    ----------
    path
        The netCDF file.
    kernels
        A file holds no code, so pass each custom kernel again: by expert for an MLxGP, and under
        its key in `kernels=` for an MRGP.
    priors
        Likewise each prior that holds code, such as a `pm.CustomDist`, by its variable's name.

    Returns
    -------
    MLxGPResult or MRGPResult
        With the methods of the result that was saved, and its `model`.
    """
    if not isinstance(kernels, Mapping | None):
        raise TypeError("Pass kernels by name, as in load(path, kernels={'Walk': my_kernel}).")
    if not isinstance(priors, Mapping | None):
        raise TypeError("Pass priors by name, as in load(path, priors={'Walk_noise': my_prior}).")
    supplied = {**(kernels or {}), **(priors or {})}
    kind, tree, state, written_in = netcdf.read(path)
    if kind not in RESTORERS:
        raise ValueError(f"{path} holds a {kind!r}, which needs a newer release of mlxgp_pymc.")
    for version in range(written_in, netcdf.FORMAT_VERSION):
        state = MIGRATIONS[version][kind](tree, state, supplied)
    return RESTORERS[kind](tree, state, supplied)
