"""The rows of the data as validated arrays, with the scales that default priors follow."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.gp.likelihoods import Likelihood
from mlxgp_pymc.gp.means import Columns
from mlxgp_pymc.gp.solvers.points import in_order


@dataclass(frozen=True)
class Observations:
    """One output, with an entry for each row, in the caller's order.

    Attributes
    ----------
    x : (rows, inputs)
    y : (rows,)
        NaN where it is missing.
    site, group : (rows,)
        Indices. Among new rows, -1 marks a site or group that the model has not seen.
    likelihood
        With what it took from the rows that were fitted.
    label : (rows,)
        The value that names the row's site, if one column does.
    columns
        Those in which a mean is linear, each (rows,).
    """

    x: Floats
    y: Floats
    site: Ints
    group: Ints
    likelihood: Likelihood
    label: NDArray[Any] | None = None
    columns: Columns = field(default_factory=dict)

    def __getitem__(self, rows: slice | Bools | Ints) -> "Observations":
        label = None if self.label is None else self.label[rows]
        arrays = self.x[rows], self.y[rows], self.site[rows], self.group[rows]
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Observations(*arrays, self.likelihood, label, columns)

    @cached_property
    def observed(self) -> Bools:
        return ~np.isnan(self.y)

    @cached_property
    def order(self) -> Ints:
        return in_order(self.x, self.group, self.site, self.y)

    @cached_property
    def n_sites(self) -> int:
        return int(self.site.max()) + 1

    @cached_property
    def spacing_and_extent(self) -> tuple[Floats, Floats]:
        """For each input, the typical distance between neighbours and the range of one group."""
        order = np.argsort(self.group, kind="stable")
        firsts = np.flatnonzero(np.diff(self.group[order], prepend=-1))
        x = self.x[order]
        extent = (np.maximum.reduceat(x, firsts) - np.minimum.reduceat(x, firsts)).max(axis=0)
        n_distinct = len(pd.DataFrame(np.column_stack([self.group, self.x])).drop_duplicates())
        extent = np.where(extent > 0, extent, 1.0)
        return extent / (n_distinct / len(firsts)) ** (1 / x.shape[1]), extent


@dataclass(frozen=True)
class ColumnRoles:
    """The columns that are a model's inputs, measurements, sites and groups.

    Answers have the dimension `output` if `y` is a list. Some expert's mean is linear in each of
    `linear`.
    """

    x: list[str]
    y: str | list[str]
    site: str | None = None
    group: str | None = None
    linear: Sequence[Hashable] = ()

    def __post_init__(self) -> None:
        names = [*self.x, *self.outputs]
        if not self.x or not self.outputs or len(set(names)) < len(names):
            raise ValueError(f"x and y must be different columns, not {self.x} and {self.y!r}.")
        if both := [name for name in self.outputs if name in self.linear]:
            raise ValueError(f"A mean cannot be linear in {both[0]!r}, which is an output.")

    @property
    def outputs(self) -> list[str]:
        return self.y if isinstance(self.y, list) else [self.y]

    @property
    def has_output_axis(self) -> bool:
        return isinstance(self.y, list)

    @property
    def names(self) -> list[Hashable]:
        return [*self.x, *self.outputs, self.site, self.group, *self.linear]

    def labels(self, table: Table) -> NDArray[Any] | None:
        """(rows,) the value that names each row's site, if one column does."""
        if self.site is None and len(self.x) > 1:
            return None
        return table[self.x[0] if self.site is None else self.site].cells.to_numpy()

    def rows(self, table: Table, site: Ints, group: Ints, likelihood: Likelihood) -> Observations:
        """Without their `y`, given the index of each one's site and group."""
        columns = {name: table[name].coordinates for name in self.linear}
        y = np.full(len(table), np.nan)
        return Observations(
            table.coordinates(self.x), y, site, group, likelihood, self.labels(table), columns
        )

    def observations(
        self, table: Table, site: Ints, group: Ints, likelihoods: Sequence[Any], n_experts: int
    ) -> dict[str, Observations]:
        """By output. Each has a likelihood, or a class of one to be scaled to these rows."""
        rows, found = self.rows(table, site, group, likelihoods[0]), {}
        for name, likelihood in zip(self.outputs, likelihoods, strict=True):
            y = likelihood.read(table[name])
            if isinstance(likelihood, type):
                if np.isnan(y).all():
                    raise ValueError(f"Column {name!r} has no values to fit.")
                ordered = y[in_order(rows.x, group, site, y)]
                ordered = ordered[~np.isnan(ordered)]
                likelihood = likelihood.of(ordered)  # type: ignore[attr-defined]
                likelihood = likelihood.for_one_expert(ordered) if n_experts == 1 else likelihood
                likelihood = likelihood.among_outputs() if len(self.outputs) > 1 else likelihood
            found[name] = replace(rows, y=y, likelihood=likelihood)
        return found
