"""The rows of the data as validated arrays, with the scales that default priors follow."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.gp.likelihoods import Likelihood
from mlxgp_pymc.gp.solvers.points import in_order


@dataclass(frozen=True)
class Observations:
    """One entry for each row, in the caller's order.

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
    """

    x: Floats
    y: Floats
    site: Ints
    group: Ints
    likelihood: Likelihood
    label: NDArray[Any] | None = None

    def __getitem__(self, rows: slice | Bools | Ints) -> "Observations":
        label = None if self.label is None else self.label[rows]
        columns = self.x[rows], self.y[rows], self.site[rows], self.group[rows]
        return Observations(*columns, self.likelihood, label)

    @cached_property
    def observed(self) -> Bools:
        return ~np.isnan(self.y)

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
    """The columns that are a model's inputs, measurements, sites and groups."""

    x: list[str]
    y: str
    site: str | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        if not self.x or len({*self.x, self.y}) <= len(self.x):
            raise ValueError(f"x and y must be different columns, not {self.x} and {self.y!r}.")

    @property
    def names(self) -> list[str | None]:
        return [*self.x, self.y, self.site, self.group]

    def inputs(self, table: Table) -> Floats:
        """(rows, inputs)."""
        return np.column_stack([table[name].coordinates for name in self.x])

    def labels(self, table: Table) -> NDArray[Any] | None:
        """(rows,) the value that names each row's site, if one column does."""
        if self.site is None and len(self.x) > 1:
            return None
        return table[self.x[0] if self.site is None else self.site].cells.to_numpy()

    def observations(
        self, table: Table, site: Ints, group: Ints, likelihood: Likelihood | type[Likelihood]
    ) -> Observations:
        """The rows to fit, given the index of each one's site and group.

        A class of likelihood is scaled to these rows.
        """
        x, y = self.inputs(table), table[self.y].numbers
        if np.isnan(y).all():
            raise ValueError(f"Column {self.y!r} has no values to fit.")
        if isinstance(likelihood, type):
            ordered = y[in_order(x, group, site, y)]
            likelihood = likelihood.of(ordered[~np.isnan(ordered)])
        return Observations(x, y, site, group, likelihood, self.labels(table))
