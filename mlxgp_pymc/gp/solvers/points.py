"""Gaussian pseudo-observations, gathered by input."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.compiled import jit


@dataclass(frozen=True)
class Points:
    """The distinct (group, input, site) combinations, sorted, and the measurements at each.

    A measurement observes the function with the variance noise^2 + its own `variance`.

    Attributes
    ----------
    x : (points, inputs)
    group : (points,)
        Each group has a function of its own.
    site : (points,)
        Points at one site are left out together.
    y, variance : (measurements,)
        For `pooled` and `in_turn`, `y` may have a leading axis of trials.
    row, point : (measurements,)
        Each one's row of the data, and its point. They are in the order of their points.
    """

    x: Floats
    group: Ints
    site: Ints
    y: Floats
    variance: Floats
    row: Ints
    point: Ints

    @classmethod
    def of(
        cls,
        x: Floats,
        group: Ints,
        site: Ints,
        y: Floats,
        variance: Floats,
        order: Ints | None = None,
        *,
        apart: bool = False,
    ) -> "Points":
        """From an entry for each row of the data. Rows whose `y` is NaN are left out.

        Rows that are kept `apart` each have a point of their own. `order` is `in_order`, if known.
        """
        row = in_order(x, group, site, y) if order is None else order
        row = row[~np.isnan(y[row])]
        is_first = np.ones(len(row), bool)
        is_first[1:] = apart | np.diff(np.column_stack([group, x, site])[row], axis=0).any(axis=1)
        first, point = row[is_first], np.cumsum(is_first) - 1
        return cls(x[first], group[first], site[first], y[row], variance[row], row, point)

    def __len__(self) -> int:
        return len(self.x)

    def select(self, chosen: Bools) -> tuple["Points", Ints]:
        """The `chosen` measurements alone, and the indices of the points that they are at."""
        (which,) = chosen.nonzero()
        point, is_first = self.point[which], np.ones(len(which), bool)
        is_first[1:] = point[1:] != point[:-1]
        kept, point = point[is_first], is_first.cumsum() - 1
        places = self.x.take(kept, axis=0), self.group[kept], self.site[kept]
        return Points(*places, self.y[which], self.variance[which], self.row[which], point), kept

    @cached_property
    def one_per_site(self) -> bool:
        return len(np.unique(self.site)) == len(self)

    @cached_property
    def _firsts(self) -> Ints:
        return np.searchsorted(self.point, np.arange(len(self)))

    def pooled(self, noise: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The one observation that each point's measurements amount to: its value and precision.

        `weights`, (measurements,), scale the precisions. Both results are (..., points), for
        `noise` of shape (...).
        """
        each = weights / (noise[..., None] ** 2 + self.variance)
        if len(self.point) == len(self):
            return np.broadcast_to(self.y, each.shape), each
        precision = np.add.reduceat(each, self._firsts, axis=-1)
        total = np.add.reduceat(each * self.y, self._firsts, axis=-1)
        return total / np.where(precision > 0, precision, 1.0), precision

    def in_turn(
        self, mean: Floats, variance: Floats, noise: Floats, weights: Floats
    ) -> tuple[Floats, Floats]:
        """Each measurement's error and variance, given the earlier ones at its point.

        `mean` and `variance`, (trials, points), describe the function before any of them, and
        `noise` is (trials,). The results are (trials, measurements).
        """
        y = np.atleast_2d(self.y)
        return _in_turn(y, self.variance, self.point, mean, variance, noise.ravel(), weights)


def in_order(x: Floats, group: Ints, site: Ints, y: Floats) -> Ints:
    """The rows by group, input and site. Ties go by `y`, from its middle outwards, so that nothing
    depends on the order in which they were given, or on the sign of `y`."""
    middle = 0.0 if np.isnan(y).all() else np.nanmedian(y)
    return np.lexsort((y, np.abs(y - middle), site, *x.T[::-1], group))


@jit(error_model="numpy")
def _in_turn(
    ys: Floats,
    own: Floats,
    point: Ints,
    means: Floats,
    variances: Floats,
    noise: Floats,
    weights: Floats,
) -> tuple[Floats, Floats]:
    error, total = np.empty((len(noise), len(own))), np.empty((len(noise), len(own)))
    mean = variance = 0.0
    for trial in range(len(noise)):
        y = ys[trial % len(ys)]
        for i, p in enumerate(point):
            if i == 0 or p != point[i - 1]:
                mean, variance = means[trial, p], max(variances[trial, p], 0.0)
            spread = noise[trial] ** 2 + own[i]
            error[trial, i], total[trial, i] = y[i] - mean, variance + spread
            if i + 1 < len(point) and p == point[i + 1]:
                kept = spread / (weights[i] * variance + spread)
                mean, variance = mean + (1 - kept) * error[trial, i], kept * variance
    return error, total
