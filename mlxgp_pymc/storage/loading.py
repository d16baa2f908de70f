"""Read a saved result of either model."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from mlxgp_pymc import mrgp
from mlxgp_pymc.mlxgp.fitted import FittedMLxGP
from mlxgp_pymc.mlxgp.mcmc import SampledMLxGP
from mlxgp_pymc.results import netcdf

RESTORERS: dict[str, Callable[..., Any]] = {
    FittedMLxGP.kind: FittedMLxGP.restore,
    SampledMLxGP.kind: SampledMLxGP.restore,
    "mrgp": mrgp.restore,
}


def load(path: str | os.PathLike[str], kernels: Mapping[str, Any] | None = None) -> Any:
    """Read the result that `save` wrote. Nothing is refitted, and nothing in the file is run.

    Parameters
    ----------
    path
        The netCDF file.
    kernels
        A file holds no code, so pass each custom kernel again: by expert for an MLxGP, and under
        its key in `kernels=` for an MRGP.

    Returns
    -------
    MLxGPResult or MRGPResult
        With the methods of the result that was saved, and its `model`.
    """
    if not isinstance(kernels, Mapping | None):
        raise TypeError("Pass kernels by name, as in load(path, kernels={'Walk': my_kernel}).")
    kind, tree, state, _ = netcdf.read(path)
    if kind not in RESTORERS:
        raise ValueError(f"{path} holds a {kind!r}, which needs a newer release of mlxgp_pymc.")
    return RESTORERS[kind](tree, state, kernels or {})
