"""Measurements pooled by input, which is all that a Gaussian likelihood needs of them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints

LOG_2PI = float(np.log(2 * np.pi))


@dataclass(frozen=True)
class Points:
    """The distinct (group, input, site) combinations, sorted in that order.

    Attributes
    ----------
    x : (points, inputs)
    group : (points,)
        Each group has a function of its own.
    site : (points,)
        Points at one site share a weight, and are left out together.
    y, count, scatter : (points,)
        The mean of the pooled rows, their number, and their squared deviations from the mean.
    of_row : (rows,)
        The point that each row was pooled into. A selection of points does not keep it.
    """

    x: Floats
    group: Ints
    site: Ints
    y: Floats
    count: Floats
    scatter: Floats
    of_row: Ints = field(default_factory=lambda: np.empty(0, int))

    @classmethod
    def pool(cls, x: Floats, group: Ints, site: Ints, y: Floats) -> "Points":
        """Pool rows. Sorting on `y` too makes every sum independent of the rows' order."""
        order = np.lexsort((y, site, *x.T[::-1], group))
        x, group, site, y = x[order], group[order], site[order], y[order]
        is_first = np.ones(len(y), bool)
        is_first[1:] = (np.diff(np.column_stack([group, x, site]), axis=0) != 0).any(axis=1)
        point = np.cumsum(is_first) - 1
        count = np.bincount(point).astype(float)
        mean = np.bincount(point, y) / count
        scatter = np.bincount(point, (y - mean[point]) ** 2)
        of_row = point[np.argsort(order)]
        return cls(x[is_first], group[is_first], site[is_first], mean, count, scatter, of_row)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, which: Ints | Bools) -> "Points":
        columns: tuple[Any, ...] = (self.x, self.group, self.site, self.y, self.count, self.scatter)
        return Points(*(column[which] for column in columns))

    @cached_property
    def one_per_site(self) -> bool:
        return len(np.unique(self.site)) == len(self)

    def places(self) -> Floats:
        """Coordinates for finding neighbours: each input on [0, 1], and the groups far apart."""
        extent = np.ptp(self.x, axis=0)
        scaled = (self.x - self.x.min(axis=0)) / np.where(extent > 0, extent, 1)
        # Rounded, so that a change of units cannot break the ties of a grid another way.
        return np.column_stack([np.round(scaled, 6), 1e3 * self.group])

    def log_density_of_scatter(self, noise: float) -> Floats:
        """What the rows' log density adds to that of their mean, for each point."""
        spare = self.count - 1
        return -0.5 * (
            self.scatter / noise**2 + spare * (LOG_2PI + 2 * np.log(noise)) + np.log(self.count)
        )

    def log_density(self, mean: Floats, variance: Floats, noise: float) -> Floats:
        """The log density of each point's rows, given a Normal belief about the function there."""
        total = variance + noise**2 / self.count
        of_mean = -0.5 * ((self.y - mean) ** 2 / total + np.log(total) + LOG_2PI)
        return of_mean + self.log_density_of_scatter(noise)
