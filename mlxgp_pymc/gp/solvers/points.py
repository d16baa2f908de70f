"""Gaussian pseudo-observations, pooled by input."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.gp.conditioning import LOG_2PI, normal_log_density


@dataclass(frozen=True)
class Points:
    """The distinct (group, input, site) combinations, sorted in that order.

    A row of precision p observes the function with the variance noise^2 / p.

    Attributes
    ----------
    x : (points, inputs)
    group : (points,)
        Each group has a function of its own.
    site : (points,)
        Points at one site share a weight, and are left out together.
    y, scatter : (points,)
        The pooled rows' mean, and their squared deviations from it, both weighted by precision.
    count, precision, log_precision : (points,)
        The number of those rows, and the sums of their precisions and of the logs of those.
    of_row : (rows,)
        The point that each row was pooled into. A selection of points does not keep it.
    """

    x: Floats
    group: Ints
    site: Ints
    y: Floats
    scatter: Floats
    count: Floats
    precision: Floats
    log_precision: Floats
    of_row: Ints = field(default_factory=lambda: np.empty(0, int))

    @classmethod
    def pool(
        cls,
        x: Floats,
        group: Ints,
        site: Ints,
        y: Floats,
        precision: Floats | None = None,
        *,
        apart: bool = False,
    ) -> "Points":
        """Pool rows, whose precisions are positive, or keep them all `apart`."""
        # Sorting on `y` too makes every sum independent of the rows' order.
        order = np.lexsort((y, site, *x.T[::-1], group))
        x, group, site, y = x[order], group[order], site[order], y[order]
        precision = np.ones(len(y)) if precision is None else precision[order]
        first = np.ones(len(y), bool)
        first[1:] = apart | (np.diff(np.column_stack([group, x, site]), axis=0) != 0).any(axis=1)
        point = np.cumsum(first) - 1
        total = np.bincount(point, precision)
        mean = np.bincount(point, precision * y) / total
        return cls(
            x[first],
            group[first],
            site[first],
            mean,
            scatter=np.bincount(point, precision * (y - mean[point]) ** 2),
            count=np.bincount(point).astype(float),
            precision=total,
            log_precision=np.bincount(point, np.log(precision)),
            of_row=point[np.argsort(order)],
        )

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, which: Ints | Bools) -> "Points":
        places: tuple[Any, ...] = (self.x, self.group, self.site)
        sums = (self.y, self.scatter, self.count, self.precision, self.log_precision)
        return Points(*[column[which] for column in places + sums])

    @cached_property
    def one_per_site(self) -> bool:
        return len(np.unique(self.site)) == len(self)

    def places(self) -> Floats:
        """Coordinates for finding neighbours: each input on [0, 1], and the groups far apart."""
        extent = np.ptp(self.x, axis=0)
        scaled = (self.x - self.x.min(axis=0)) / np.where(extent > 0, extent, 1)
        # Rounded, so that a change of units cannot break the ties of a grid another way.
        return np.column_stack([np.round(scaled, 6), 1e3 * self.group])

    def variance(self, noise: Floats | float) -> Floats:
        """Of each `y` about the function: (..., points) for `noise` of shape (...)."""
        return np.square(noise)[..., None] / self.precision

    def log_density_of_scatter(self, noise: Floats | float) -> Floats:
        """What the rows' log density adds to that of their mean, for each point."""
        spare = (self.count - 1) * (LOG_2PI + 2 * np.log(noise))
        return -0.5 * (
            self.scatter / noise**2 + spare + np.log(self.precision) - self.log_precision
        )

    def log_density(self, mean: Floats, variance: Floats, noise: Floats | float) -> Floats:
        """The log density of each point's rows, given a Normal belief about the function there."""
        of_mean = normal_log_density(self.y - mean, variance + self.variance(noise))
        return of_mean + self.log_density_of_scatter(noise)
