"""Draws of an MLxGP as plain arrays, and their place in an ArviZ group."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.mlxgp.mcmc.binding import ATOMS, EXPERT, prefixed

if TYPE_CHECKING:
    from mlxgp_pymc.mlxgp.model import MLxGP


@dataclass(frozen=True)
class DrawArrays:
    """Every draw, chain after chain.

    Attributes
    ----------
    worlds : (draws, variables)
    free
        For each expert, (draws, size).
    """

    n_chains: int
    worlds: Ints
    free: tuple[Floats, ...]

    @classmethod
    def read(cls, model: "MLxGP", group: xr.Dataset, prefix: str = "") -> "DrawArrays":
        """Take the model's variables from a `posterior` or `prior` group."""
        n_sites, n_variables = model.gate.sites.count, len(model.gate.network.cardinalities)
        sizes = {EXPERT: n_sites, ATOMS: n_variables - n_sites}
        parts = [_column(group, prefixed(prefix, n), (size,)) for n, size in sizes.items() if size]
        worlds = np.concatenate(parts, axis=1, dtype=np.int32)
        free = []
        for process in model.processes:
            parameters = process.parameters
            values = {
                name: _column(group, prefixed(prefix, process.variable(name)[0]), prior.shape)
                for name, prior in parameters.priors.items()
                if not prior.fixed
            }
            free.append(parameters.free(values).reshape(len(worlds), parameters.size))
        return cls(group.sizes["chain"], worlds, tuple(free))

    def __len__(self) -> int:
        return len(self.worlds)

    def free_at(self, draw: int) -> tuple[Floats, ...]:
        return tuple(free[draw] for free in self.free)

    def by_chain[Array: np.ndarray](self, values: Array) -> Array:
        """(draws, ...) to (chains, draws of each, ...)."""
        return values.reshape(self.n_chains, len(self) // self.n_chains, *values.shape[1:])  # type: ignore[return-value]

    def variables(
        self, model: "MLxGP", prefix: str = ""
    ) -> dict[str, tuple[list[str], np.ndarray]]:
        """The inverse of `read`: dimensions and values by name, in the data's units."""
        n_sites = model.gate.sites.count
        found: dict[str, tuple[str | None, np.ndarray]] = {}
        for process, free in zip(model.processes, self.free, strict=True):
            values = process.parameters.values(free)
            for parameter in process.parameters.slices:
                name, dim = process.variable(parameter)
                found[name] = dim, values[parameter]
        found[EXPERT] = "site", self.worlds[:, :n_sites]
        if self.worlds.shape[1] > n_sites:
            found[ATOMS] = "atom", self.worlds[:, n_sites:]
        return {
            prefixed(prefix, name): (
                ["chain", "draw", *([prefixed(prefix, dim)] if dim else [])],
                self.by_chain(values),
            )
            for name, (dim, values) in found.items()
        }


def site_weights(model: "MLxGP", world: Ints) -> Floats:
    """(sites, experts): 1 where `world` gives the site to the expert."""
    return np.eye(len(model.processes))[world[: model.gate.sites.count]]


def entry(idata: xr.DataTree, group: str, name: str) -> np.ndarray:
    """A variable's values; an empty array if a user's `idata` does not have it."""
    is_there = group in idata.children and name in idata[group]
    return idata[group][name].to_numpy() if is_there else np.empty(0)


def _column(group: xr.Dataset, name: str, shape: tuple[int, ...]) -> np.ndarray:
    if name not in group:
        raise ValueError(
            f"The draws have no variable {name!r}. They must come from a PyMC model that this "
            "MLxGP built; if it was built in a named model, pass that name as `prefix`."
        )
    values = group[name].transpose("chain", "draw", ...).to_numpy()
    if values.shape[2:] != shape:
        raise ValueError(
            f"A draw of {name!r} has shape {values.shape[2:]}; this model needs {shape}."
        )
    return values.reshape(-1, *shape)
