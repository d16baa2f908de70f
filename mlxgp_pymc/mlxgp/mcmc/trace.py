"""Draws of an MLxGP as plain arrays, and their place in an ArviZ group."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.mlxgp.labels import observed_name
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.process import Process
from mlxgp_pymc.mlxgp.pymc_model import ATOMS, EXPERT, OUTLIER, prefixed

type Variables = dict[str, tuple[list[str], np.ndarray]]  # dimensions and values, by name


@dataclass(frozen=True)
class DrawArrays:
    """Every draw, chain after chain.

    Attributes
    ----------
    worlds : (draws, variables)
    outliers : (draws, measurements that may be one)
    unconstrained
        For each expert, its unconstrained hyperparameters: (draws, size).
    """

    n_chains: int
    worlds: Ints
    outliers: Bools
    unconstrained: tuple[Floats, ...]

    @classmethod
    def read(cls, problem: Problem, group: xr.Dataset, prefix: str = "") -> "DrawArrays":
        """Take the model's variables from a `posterior` or `prior` group."""
        n_sites, n_variables = problem.gate.sites.count, len(problem.gate.network.cardinalities)
        sizes = {EXPERT: n_sites, ATOMS: n_variables - n_sites}
        parts = [_column(group, prefixed(prefix, n), (size,)) for n, size in sizes.items() if size]
        worlds = np.concatenate(parts, axis=1, dtype=np.int32)
        unconstrained = []
        for process in problem.processes:
            parameters = process.parameters
            values = {
                name: _column(group, prefixed(prefix, process.variable(name)[0]), prior.shape)
                for name, prior in parameters.priors.items()
                if not prior.fixed
            }
            unconstrained.append(
                parameters.unconstrained(values).reshape(len(worlds), parameters.size)
            )
        outliers = np.zeros((len(worlds), 0), bool)
        if count := int(problem.may_be_outlier.sum()):
            outliers = _column(group, prefixed(prefix, OUTLIER), (count,)) > 0
        return cls(group.sizes["chain"], worlds, outliers, tuple(unconstrained))

    def __len__(self) -> int:
        return len(self.worlds)

    def unconstrained_at(self, draw: int) -> tuple[Floats, ...]:
        return tuple(unconstrained[draw] for unconstrained in self.unconstrained)

    def at(self, problem: Problem, draw: int) -> Iterator[tuple[Process, Floats, Floats]]:
        """Each expert in one draw, with its unconstrained vector and its `row_weights`."""
        weights = self.row_weights(problem, draw)
        return zip(problem.processes, self.unconstrained_at(draw), weights, strict=True)

    def row_weights(self, problem: Problem, draw: int) -> Floats:
        """(experts, outputs, rows): 1 where the row is the expert's, and is no outlier."""
        flags = problem.may_be_outlier.copy()
        flags[problem.may_be_outlier] = self.outliers[draw]
        owners = self.worlds[draw, problem.observations.site]
        return np.eye(len(problem.processes))[:, None, owners] * ~flags

    def by_chain[Array: np.ndarray](self, values: Array) -> Array:
        """(draws, ...) to (chains, draws of each, ...)."""
        return values.reshape(self.n_chains, len(self) // self.n_chains, *values.shape[1:])  # type: ignore[return-value]

    def variables(self, problem: Problem, prefix: str = "") -> Variables:
        """The hyperparameters, in the data's units, and the world."""
        found: Variables = {}
        for process, unconstrained in zip(problem.processes, self.unconstrained, strict=True):
            values = process.parameters.values(self.by_chain(unconstrained))
            for parameter in process.parameters.slices:
                name, dim = process.variable(parameter)
                found[prefixed(prefix, name)] = _dims(prefix, dim), values[parameter]
        experts, atoms = np.split(self.by_chain(self.worlds), [problem.gate.sites.count], axis=-1)
        for name, dim, part in (EXPERT, "site", experts), (ATOMS, "atom", atoms):
            if part.size:
                found[prefixed(prefix, name)] = _dims(prefix, dim), part
        return found


def by_output(problem: Problem, values: Floats, rows: Bools) -> Variables:
    """`values`, (chains, draws, outputs, rows), as a variable for each output at those `rows`."""
    return {
        observed_name(problem, column): (["chain", "draw", "row"], values[:, :, o, rows])
        for o, column in enumerate(problem.outputs)
    }


def entry(idata: xr.DataTree, group: str, name: str) -> np.ndarray:
    """A variable's values; an empty array if a user's `idata` does not have it."""
    is_there = group in idata.children and name in idata[group]
    return idata[group][name].to_numpy() if is_there else np.empty(0)


def _dims(prefix: str, dim: str | None) -> list[str]:
    return ["chain", "draw", prefixed(prefix, dim)] if dim else ["chain", "draw"]


def _column(group: xr.Dataset, name: str, shape: tuple[int, ...]) -> np.ndarray:
    if name not in group:
        raise ValueError(
            f"The draws have no variable {name!r}. They must come from a PyMC model that this "
            "MLxGP built, and `var_names` must not leave it out. If it was built in a named "
            "model, pass that name as `prefix`."
        )
    values = group[name].transpose("chain", "draw", ...).to_numpy()
    if values.shape[2:] != shape:
        raise ValueError(
            f"A draw of {name!r} has shape {values.shape[2:]}; this model needs {shape}."
        )
    return values.reshape(-1, *shape)
