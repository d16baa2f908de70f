"""The rows of the data as validated arrays, with the scales that default priors follow."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.data import tables


def read_inputs(data: pd.DataFrame, x: Sequence[str], table_name: str = "the data") -> Floats:
    """The input columns, of shape (rows, inputs)."""
    return np.column_stack([tables.coordinates(tables.column(data, n, table_name)) for n in x])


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
    label : (rows,)
        The value that names the row's site, if one column does.
    """

    x: Floats
    y: Floats
    site: Ints
    group: Ints
    label: NDArray[Any] | None = None

    def __getitem__(self, rows: slice | Bools | Ints) -> "Observations":
        label = None if self.label is None else self.label[rows]
        return Observations(self.x[rows], self.y[rows], self.site[rows], self.group[rows], label)

    @cached_property
    def observed(self) -> Bools:
        return ~np.isnan(self.y)

    @cached_property
    def n_sites(self) -> int:
        return int(self.site.max()) + 1

    @cached_property
    def level_and_spread(self) -> tuple[float, float]:
        """The mean and standard deviation of `y`; a constant `y` gets a small spread."""
        y = np.sort(self.y[self.observed])
        level = float(y.mean())
        return level, float(y.std()) if y[0] < y[-1] else 1e-3 * (abs(level) or 1.0)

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
