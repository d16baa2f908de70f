"""First guesses: at which sites belong together, and at the hyperparameters of each part."""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.means import slope_name
from mlxgp_pymc.gp.priors import unconstrain
from mlxgp_pymc.mlxgp.output import Output
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.process import Process

NEIGHBOURS = 15
BLOCKS_PER_PART, MOST_BLOCKS = 8, 120
LEAST_VARIANCE = 1e-3  # of a block, beside that of all the values
QUICK, REACH = 1.0, 3.0  # in prior standard deviations


def first_guess(process: Process, weights: Floats) -> Floats:
    """Hyperparameters to climb from: at the level and spread of the rows with `weights`.

    Lengthscales start short. From there a smooth fit is easily reached, while a smooth start can
    take a quick signal for noise.
    """
    parameters, guesses = process.parameters, dict[str, Any]()
    for (prefix, output), own in zip(process.outputs.items(), weights, strict=True):
        y = output.points.y[own[output.points.row] > 0]
        if len(y) > 1 and not output.likelihood.link and not output.observations.columns:
            spread = y.std() + 1e-3 * output.likelihood.spread
            found = {"mean": y.mean(), "amplitude": spread, "noise": spread / 3}
            guesses |= {prefix + name: value for name, value in found.items()}
    shifts = np.zeros(parameters.size)
    for name, place in parameters.slices.items() if weights.any() else ():
        if name in guesses:
            prior = parameters.priors[name]
            guess = unconstrain(
                np.clip(guesses[name], prior.lower, prior.upper), prior.lower, prior.upper
            )
            shifts[place] = np.clip((guess - prior.centre) / prior.scale, -REACH, REACH)
        elif name.endswith("lengthscale") or name.rpartition("_")[2] == "ls":
            shifts[place] = -QUICK
    return parameters.start + parameters.scale * shifts


def site_features(problem: Problem) -> dict[str, Floats]:
    """Each feature, (sites, outputs), is NaN where a site has no measurement."""
    each = [_features(output) for output in problem.processes[0].outputs.values()]
    return {
        name: np.column_stack([own[name] for own in each if name in own])
        for name in max(each, key=len)
    }


def _features(output: Output) -> dict[str, Floats]:
    points, rows = output.points.select(output.typical[output.points.row])[0], output.observations
    y = np.bincount(points.point, points.y) / np.bincount(points.point) / output.likelihood.spread
    x, group = rows.x[points.row[np.searchsorted(points.point, np.arange(len(y)))]], points.group
    around = nearest_points(x, group, NEIGHBOURS)
    near, nearest = around[:, : 3 * x.shape[1] + 6], around[:, 1 : 2 * x.shape[1] + 1]
    features = {"value": y}
    if nearest.size:
        # A median, so that a jump between two smooth stretches does not pass for roughness.
        bends = np.median(np.abs(y - y[nearest].mean(axis=1))[near], axis=1)
        features["roughness"] = np.log(bends + 1e-3)
    first, stop = (np.searchsorted(group, group, side) for side in ("left", "right"))
    features["position"] = (np.arange(len(y)) - first) / (stop - first)
    features["layer"] = y - y[around].mean(axis=1)
    for name, column in rows.columns.items():
        column = np.bincount(points.point, column[points.row]) / np.bincount(points.point)
        gaps = column[around] - column[around].mean(axis=1, keepdims=True)
        squares = (gaps**2).sum(axis=1) + 1e-12 * column.var() + np.finfo(float).tiny
        features[slope_name(name)] = (gaps * y[around]).sum(axis=1) / squares
    counts = np.bincount(points.site, minlength=rows.n_sites)
    return {
        name: np.bincount(points.site, feature, rows.n_sites) / np.where(counts, counts, np.nan)
        for name, feature in features.items()
    }


def nearest_points(x: Floats, group: Ints, count: int) -> Ints:
    """(points, count) the nearest, itself first, for points sorted by group and input."""
    count = min(count, len(x))
    if x.shape[1] == 1:
        offsets = np.array([(i + 1) // 2 * (-1) ** i for i in range(count)])
        return len(x) - 1 - np.abs(len(x) - 1 - np.abs(np.arange(len(x))[:, None] + offsets))
    # Rounded, so that a change of units cannot break the ties of a grid another way.
    scaled = np.round((x - x.min(axis=0)) / np.maximum(np.ptp(x, axis=0), 1e-300), 6)
    places = np.column_stack([scaled, 1e3 * group])
    return KDTree(places).query(places, np.arange(count) + 1)[1]


class Cut(NamedTuple):
    """The entries on each side of a threshold, and the squared error that it removes."""

    removed: float
    below: Ints
    above: Ints


def divide(feature: Floats, n_parts: int) -> Ints:
    """Cut the entries in two, again and again, where that removes most. NaN gets the label -1."""
    cuts, labels = [best_cut(feature, np.arange(len(feature)))], np.full(len(feature), -1)
    while len(cuts) < n_parts and (best := max(cuts, key=lambda cut: cut.removed)).removed > 0:
        at = [cut is best for cut in cuts].index(True)
        cuts[at : at + 1] = best_cut(feature, best.below), best_cut(feature, best.above)
    for part, cut in enumerate(cuts):
        labels[cut.below] = labels[cut.above] = part
    return labels


def agglomerate(values: Floats, n_parts: int) -> Ints:
    """Cut sites in order, (sites, outputs), into blocks, and merge those that one Normal for each
    output describes with the least loss, as in speaker clustering (Chen and Gopalakrishnan, 1998).
    """
    count = min(BLOCKS_PER_PART * n_parts, MOST_BLOCKS, len(values))
    block = np.arange(len(values)) * count // len(values)
    seen = np.isfinite(values)
    y = np.nan_to_num(values)
    firsts = np.searchsorted(block, np.arange(count))
    sums = np.add.reduceat(np.stack([seen, y, y**2], axis=-1), firsts)  # (parts, outputs, 3)
    part = np.arange(count)
    while len(sums) > n_parts:
        own = _misfit(sums)
        loss = _misfit(sums[:, None] + sums) - own[:, None] - own
        np.fill_diagonal(loss, np.inf)
        kept, gone = sorted(np.unravel_index(loss.argmin(), loss.shape))
        sums[kept] += sums[gone]
        sums = np.delete(sums, gone, axis=0)
        part = np.where(part == gone, kept, part - (part > gone))
    return part[block]


def _misfit(sums: Floats) -> Floats:
    count, total, squares = np.moveaxis(sums, -1, 0)
    scatter = np.maximum(squares - total**2 / np.maximum(count, 1), 0.0)
    return (count * np.log(scatter / np.maximum(count, 1) + LEAST_VARIANCE)).sum(axis=-1)


def best_cut(feature: Floats, members: Ints) -> Cut:
    """Of those `members` that have the feature, along its principal axis (Boley, 1998)."""
    own = feature.reshape(len(feature), -1)[members]
    has_any = ~np.isnan(own).all(axis=1)
    members, own = members[has_any], own[has_any]
    values = own[:, 0]
    if own.shape[1] > 1 and len(own):
        own = np.nan_to_num(
            own - np.nansum(own, axis=0) / np.maximum(np.isfinite(own).sum(axis=0), 1)
        )
        values = own @ np.linalg.eigh(own.T @ own)[1][:, -1]
    order = np.argsort(values, kind="stable")
    members, values, n = members[order], values[order], len(members)
    if n < 2 or values[0] == values[-1]:
        return Cut(0.0, members, members[:0])
    below = np.arange(1, n)
    removed = np.cumsum(values - values.mean())[:-1] ** 2 * n / (below * (n - below))
    at = int(removed.argmax()) + 1
    return Cut(float(removed.max()), members[:at], members[at:])
