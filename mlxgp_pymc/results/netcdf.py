"""Write and read the file: the groups that ArviZ reads, and one more for the result's state."""

import io
import os
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import xarray as xr

from mlxgp_pymc.results.atomic_write import replace_file
from mlxgp_pymc.results.codec import pack, unpack

FORMAT_VERSION = 2
STATE_GROUP = "mlxgp_pymc"
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# HDF5's cost grows with the square of the variables on one dimension, so many are stacked.
MANY_VARIABLES, SMALLEST_STACK, STACK = 500, 10, "mlxgp_pymc_stack_"


class Saved(NamedTuple):
    """What `write` was given, and the format in which it wrote."""

    kind: str
    tree: xr.DataTree
    state: dict[str, Any]
    format_version: int


def write(
    path: str | os.PathLike[str], kind: str, tree: xr.DataTree, state: dict[str, Any]
) -> None:
    """Save a result. An older file at `path` is replaced only once the new one is complete.

    Parameters
    ----------
    path
        The file to write.
    kind
        Tells `mx.load` which class restores the result.
    tree
        The result's `idata`.
    state
        Nested dicts, lists and tuples of scalars, arrays, sparse matrices and pandas objects.
    """
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {target}: there is no folder {target.parent}.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot save to {target}: it is a folder. Add a file name.")
    # HDF5 cannot recover from a failed write, so it writes to memory.
    buffer = io.BytesIO()
    for at, (name, group) in enumerate(_contents(kind, tree, state).items()):
        group.to_netcdf(buffer, "a" if at else "w", group=name, engine="h5netcdf")
    replace_file(target, buffer.getbuffer())


def read(path: str | os.PathLike[str]) -> Saved:
    """The contents of a file that `write` made. The file is closed again."""
    source = Path(path).expanduser()
    with source.open("rb") as file:
        if not HDF5_SIGNATURE.startswith(file.read(len(HDF5_SIGNATURE))):
            raise ValueError(f"{source} is not a netCDF-4 file, so `save` did not write it.")
    try:
        stored = xr.load_datatree(source, engine="h5netcdf")
        header = _header(stored, source)
        saved = unpack(stored[STATE_GROUP]["archive"].to_numpy().tobytes())
    except (OSError, KeyError, RuntimeError, BadZipFile) as error:
        raise ValueError(f"{source} is truncated or damaged. Copy or save it again.") from error
    portable = _groups(stored)
    groups = {name: _restore(portable[name], lost) for name, lost in saved["groups"].items()}
    tree = xr.DataTree.from_dict(groups)
    return Saved(header["kind"], tree, saved["state"], int(header["format_version"]))


def _groups(tree: xr.DataTree) -> dict[str, xr.Dataset]:
    return {node.path: node.to_dataset(inherit=False) for node in tree.subtree}


def _contents(kind: str, tree: xr.DataTree, state: dict[str, Any]) -> dict[str, xr.Dataset]:
    """The groups to write, parents first. A `DataTree` would put their coordinates last."""
    groups = _groups(tree)
    details = {name: _details(group) for name, group in groups.items()}
    archive = np.frombuffer(pack({"state": state, "groups": details}), np.uint8)
    contents = {name: _portable(_stacked(group)) for name, group in groups.items()}
    contents[STATE_GROUP] = xr.Dataset({"archive": ("byte", archive)})
    contents["/"].attrs |= {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "mlxgp_pymc_version": version("mlxgp_pymc"),
    }
    return contents


def _header(stored: xr.DataTree, source: Path) -> dict[Any, Any]:
    header = stored.attrs
    if "mlxgp_pymc_version" not in header:
        raise ValueError(
            f"{source} is a netCDF file, but `save` did not write it, so it holds no model. "
            "Open it with arviz.from_netcdf or xarray."
        )
    if header["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{source} has format version {header['format_version']}, which is newer than this "
            f"release can read ({FORMAT_VERSION}). Upgrade mlxgp_pymc: the file was written by "
            f"{header['mlxgp_pymc_version']}."
        )
    return header


def _is_numeric(variable: xr.Variable) -> bool:
    return isinstance(variable.dtype, np.dtype) and variable.dtype.kind in "biuf"


def _stacked(group: xr.Dataset) -> xr.Dataset:
    """Of many variables, those of one type and shape as one, with their names as a coordinate."""
    alike, variables = defaultdict(list), group.variables
    for name in group.data_vars if len(group.data_vars) > MANY_VARIABLES else ():
        if _is_numeric(variables[name]) and isinstance(name, str):
            alike[variables[name].dims, variables[name].dtype].append(name)
    for at, ((dims, _), names) in enumerate(alike.items()):
        if len(names) >= SMALLEST_STACK:
            dim, values = f"{STACK}{at}_name", np.stack([variables[n].values for n in names], -1)
            group = group.drop_vars(names).assign_coords({dim: names})
            group[f"{STACK}{at}"] = (*dims, dim), values
    return group


def _portable(group: xr.Dataset) -> xr.Dataset:
    """The group as netCDF can hold it: all but numbers as text, and plain attributes only."""
    # A coordinate that is written late has to be attached again to each variable before it.
    ordered = {**group.coords.variables, **group.variables}
    variables = {
        name: (variable.dims, variable.values if _is_numeric(variable) else _text(variable))
        for name, variable in ordered.items()
    }
    attributes = {key: v for key, v in group.attrs.items() if type(v) in (str, int, float)}
    return xr.Dataset(variables, attrs=attributes).set_coords(list(group.coords))


def _text(variable: xr.Variable) -> np.ndarray:
    return np.array([str(cell) for cell in _cells(variable).ravel()], str).reshape(variable.shape)


def _details(group: xr.Dataset) -> dict[str, Any]:
    """What `_portable` loses."""
    variables = group.variables.items()
    return {
        "attrs": group.attrs,
        "variable_attrs": {name: variable.attrs for name, variable in variables},
        "values": {name: _cells(v) for name, v in variables if not _is_numeric(v)},
    }


def _cells(variable: xr.Variable) -> np.ndarray | pd.Index:
    return variable.values if isinstance(variable.dtype, np.dtype) else variable.to_index()


def _restore(group: xr.Dataset, details: dict[str, Any]) -> xr.Dataset:
    stored = {name: (each.dims, each.values) for name, each in group.variables.items()}
    for stack in (name for name in group.data_vars if str(name).startswith(STACK)):
        (*dims, dim), values = stored[stack]
        stored |= {name: (dims, values[..., at]) for at, name in enumerate(stored[dim][1])}
    variables = {
        name: (stored[name][0], details["values"].get(name, stored[name][1]), attributes)
        for name, attributes in details["variable_attrs"].items()
    }
    coords = [name for name in group.coords if name in variables]
    return xr.Dataset(variables, attrs=details["attrs"]).set_coords(coords)
