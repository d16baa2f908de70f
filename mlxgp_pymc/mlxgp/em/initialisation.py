"""Initial partitions of the points, by divisive clustering on features of their neighbourhoods."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.solvers.points import Points
from mlxgp_pymc.mlxgp.em.windows import Windows

# A jump is a step this many times the usual second difference among the points around it.
JUMP, JUMP_SURROUNDINGS = 5.0, 11
LAYER_WIDTH = 15


class Partition(NamedTuple):
    """A part for each point, and the windows in which the parts are compared.

    Parts that are `interleaved` fill every window together, so windows cannot improve them.
    """

    labels: Ints
    windows: Windows
    interleaved: bool = False


def partitions(points: Points, n_parts: int) -> Iterator[Partition]:
    """Splits by level, by noise, by slope, by all of those, by position, and into layers."""
    pieces = _cut_at_jumps(points) if points.x.shape[1] == 1 else points
    single, narrow = Windows.around(points, 1), Windows.narrow(pieces)
    wide = Windows.around(pieces, 3 * points.x.shape[1] + 4)
    y = points.y[wide.members]
    level = np.median(y, axis=1)
    yield Partition(split(points.y[:, None], n_parts), single)
    yield Partition(split(np.median(points.y[narrow.members], axis=1)[:, None], n_parts), narrow)
    if y.shape[1] > 2:
        # Medians, so that a jump between two smooth stretches does not pass for roughness.
        least = 1e-6 * np.ptp(points.y) or 1.0
        slope, noise = (
            np.log(np.median(np.abs(d), axis=1) + least) for d in _differences(wide, narrow)
        )
        yield Partition(split(noise[:, None], n_parts), narrow)
        yield Partition(split(slope[:, None], n_parts), wide)
        features = np.column_stack([level, slope, noise])
        yield Partition(split(features / (features.std(axis=0) + 1e-9 * least), n_parts), wide)
    first, stop = (np.searchsorted(points.group, points.group, side) for side in ("left", "right"))
    yield Partition((np.arange(len(points)) - first) * n_parts // (stop - first), narrow)
    around = points.y[Windows.around(points, LAYER_WIDTH).members].mean(axis=1)
    yield Partition(split((points.y - around)[:, None], n_parts), single, interleaved=True)


def _cut_at_jumps(points: Points) -> Points:
    """A series with a new group after each jump, so that windows keep to one side of it."""
    steps = np.diff(points.y, prepend=points.y[0])
    surprise = np.abs(steps - ndimage.median_filter(steps, 3, mode="nearest"))
    bends = np.abs(np.diff(steps, prepend=0.0))
    is_jump = surprise > JUMP * ndimage.median_filter(bends, JUMP_SURROUNDINGS, mode="mirror")
    return replace(points, group=points.group + np.cumsum(is_jump))


def _differences(wide: Windows, narrow: Windows) -> tuple[Floats, Floats]:
    """First and second differences within each wide window."""
    y = wide.points.y
    if wide.points.x.shape[1] == 1:
        along = y[np.sort(wide.members)]
        return np.diff(along), np.diff(along, 2)
    return y[wide.members[:, 1:]] - y[:, None], (y - y[narrow.members].mean(axis=1))[wide.members]


def split(features: Floats, n_parts: int) -> Ints:
    """Cut the rows of `features` in two, again and again, where that removes most variance."""
    labels = np.zeros(len(features), int)
    for new_part in range(1, min(n_parts, len(features))):
        cuts = (_best_cut(features, np.flatnonzero(labels == part)) for part in range(new_part))
        labels[max(cuts, key=lambda cut: cut[0])[1]] = new_part
    return labels


def _best_cut(features: Floats, members: Ints) -> tuple[float, Ints]:
    """The squared error removed by the best threshold on one feature, and the rows above it."""
    best, n = (0.0, members[:0]), len(members)
    for column in features.T if n > 1 else ():
        ordered = members[np.argsort(column[members], kind="stable")]
        sums = np.cumsum(features[ordered] - features[ordered].mean(axis=0), axis=0)[:-1]
        below = np.arange(1, n)
        removed = (sums**2).sum(axis=1) * n / (below * (n - below))
        if removed.max() > best[0] * (1 + 1e-9):
            best = removed.max(), ordered[removed.argmax() + 1 :]
    return best
