"""Decide `levels="auto"`: the paper's model is kept unless the data plainly depart from it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pymc as pm
from scipy import special
from scipy.stats import contingency

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.solvers.points import Points
from mlxgp_pymc.mlxgp.em.em import FIRST_GAIN, EMState
from mlxgp_pymc.mlxgp.em.initialisation import divide, nearest_points
from mlxgp_pymc.mlxgp.output import Output
from mlxgp_pymc.mlxgp.problem import Problem

BLOCK = 4
# Errors are uneven if Bartlett's statistic is this many times its mean, and this unlikely.
TOLERATED, SIGNIFICANCE = 1.3, 0.005
TRIFLING_ERROR = 2e-3  # of the spread of y. Noise-free data has uneven errors, which do no harm.
# Two levels are apart if their gap is so many times the sum of their standard deviations, and
# neighbours jump such a share of it. A field has far more neighbours to show that by.
IN_A_SERIES, IN_A_FIELD = (2.5, 0.5), (1.75, 0.6)
STRAY_SHARE = 0.15
LASTING = 5  # rows in a level's average stretch
MANY_LEVELS = 5
ROUGHER_NATS = 5.0  # "very strong" evidence, on the scale of Kass and Raftery (1995)
BRIEF = 0.3  # the share of sites at which the expert changes


def may_have_levels(problem: Problem) -> bool:
    """Whether there are several stationary experts, along a sequence or over several inputs."""
    is_usual = all(
        o.kernel.stationary_class and o.kernel.has_distances and not o.has_nugget
        for o in problem.all_outputs
    )
    is_normal = not any(rows.likelihood.link for rows in problem.outputs.values())
    has_neighbours = is_field(problem) or problem.gate.sites.in_sequence
    is_mixture = problem.shape[1] > 1 and not problem.is_plain
    return is_usual and is_normal and has_neighbours and is_mixture


def is_field(problem: Problem) -> bool:
    return len(problem.roles.x) > 1


def find_levels(problem: Problem) -> Ints:
    """(outputs, rows) which separate and lasting level each measurement keeps to, or -1.

    There is at most one for each expert. The paper's model saves an expert by letting another
    wander from level to level.
    """
    outputs = problem.processes[0].outputs.values()
    return np.array([_levels_of(output, problem.shape[1]) for output in outputs])


def count_levels(levels: Ints) -> int:
    return max(len(np.unique(own[own >= 0])) for own in levels)


def _levels_of(output: Output, n_experts: int) -> Ints:
    points = output.points.select(output.typical[output.points.row])[0]
    y, parts, found = points.y, divide(points.y, n_experts), np.full(len(output.typical), -1)
    (apart, jump), sizes = IN_A_SERIES if output.is_series else IN_A_FIELD, np.bincount(parts)
    means = np.bincount(parts, y) / sizes
    sds = np.sqrt(np.bincount(parts, (y - means[parts]) ** 2) / sizes)
    sds = np.maximum(sds, np.sqrt(output.likelihood.pseudo_observations(y)[1].min()))
    level = np.r_[0, np.cumsum(np.diff(means) > apart * (sds[:-1] + sds[1:]))][parts]
    if not level.any():
        return found
    neighbours = _neighbours(points)
    crosses = level[neighbours] != level[:, None]
    steps, gaps = (np.abs(v[neighbours] - v[:, None])[crosses].sum() for v in (y, means[parts]))
    if steps > jump * gaps:  # or else a curve glides between them
        stretches = np.bincount(level, crosses.mean(axis=1) + (np.arange(len(y)) == 0))
        found[points.row] = np.where((np.bincount(level) > LASTING * stretches)[level], level, -1)
    return found


def _neighbours(points: Points) -> Ints:
    """(measurements, count) the one before in a series, or two of the nearest for each input."""
    x, group = points.x[points.point], points.group[points.point]
    if x.shape[1] == 1:
        return np.arange(-1, len(x) - 1).clip(0)[:, None]
    return nearest_points(x, group, 1 + 2 * x.shape[1])[:, 1:]


def departs(problem: Problem, state: EMState, levels: Ints) -> bool:
    """Whether this fit of the paper's model lumps separate levels together, or has uneven errors.

    Regimes that hardly last keep to no level, and tempering would wash them out.
    """
    if is_field(problem):
        experts = state.labels[problem.observations.site]
        return any(_stray_share(own[own >= 0], experts[own >= 0]) > STRAY_SHARE for own in levels)
    if state.share_of_changes > BRIEF:
        return False
    is_lumped = count_levels(levels) > len(np.unique(state.labels))
    return is_lumped or _errors_are_uneven(problem, state)


def _stray_share(levels: Ints, experts: Ints) -> float:
    """The largest share of a level's rows whose experts belong mostly to another level."""
    if not len(levels):
        return 0.0
    counts = contingency.crosstab(levels, experts).count
    is_own = counts.argmax(axis=0) == np.arange(len(counts))[:, None]
    return float((counts.sum(axis=1, where=~is_own) / counts.sum(axis=1)).max())


def is_rough(problem: Problem, state: EMState) -> bool:
    """Whether one Ornstein-Uhlenbeck process has more evidence than this fit of smooth experts.

    Those follow a random walk badly, and gain by taking each excursion for a regime. That is no
    risk if the hard rules demand a change anyway.
    """
    may_be_alone = state.prior.marginals(state.prior.solution).all(axis=0).any()
    if not (problem.has_default_kernels and may_be_alone):
        return False
    process, typical = problem.processes[0].with_kernel(pm.gp.cov.Matern12), 1.0 * problem.typical
    mode = process.optimise(process.parameters.start, typical, tolerance=FIRST_GAIN)
    left_out = zip(problem.outputs.values(), ~problem.typical, strict=True)
    outliers = sum(rows.likelihood.log_outlier(rows.y[own]).sum() for rows, own in left_out)
    return bool(mode.log_posterior + mode.log_volume + outliers > state.log_evidence + ROUGHER_NATS)


def _errors_are_uneven(problem: Problem, state: EMState) -> bool:
    """Whether the prediction errors vary in size along the data, by Bartlett's (1937) test."""
    by_expert = (prediction_errors(problem, state, k) for k in np.unique(state.labels))
    squares = np.concatenate([each.squares for errors in by_expert for each in errors])
    if len(squares) < 2 * BLOCK:
        return False
    # The blocks overlap, so that nothing hangs on where they begin. That only lowers the variance.
    blocks = np.convolve(squares, np.ones(BLOCK), "valid")
    half = BLOCK / 2
    mean, variance = np.log(half) - special.digamma(half), special.polygamma(1, half) - 1 / half
    ratio = (np.log(blocks.mean()) - np.log(blocks).mean()) / mean
    shape = len(squares) / BLOCK * mean**2 / variance  # of a Gamma with those moments
    return bool(ratio > TOLERATED and special.gammaincc(shape, shape * ratio) < SIGNIFICANCE)


class Errors(NamedTuple):
    """Standardised and in order, at the rows whose error is not mostly rounding.

    Attributes
    ----------
    squares
        With a mean of 1.
    alone
        With their signs, at the inputs that have one row, since the order of the others is ours.
    """

    squares: Floats
    alone: Floats


def prediction_errors(problem: Problem, state: EMState, expert: int) -> Iterator[Errors]:
    """Of predicting each of an expert's rows from those before, output by output."""
    membership = state.expectation.membership
    weights = 1.0 * (membership.of_rows(expert, problem.observations.site)[0] > 0.5)
    each = problem.processes[expert].each(state.unconstrained[expert][None])
    for (output, values), own in zip(each, weights, strict=True):
        solver = output.solver(own, {name: value[0] for name, value in values.items()})
        (error,), (variance,), known = *solver.innovations(values), solver.known
        trifle = (TRIFLING_ERROR * output.likelihood.spread) ** 2
        is_telling = 2 * known.variance < variance
        squares = ((error**2 + trifle) / (variance + trifle))[is_telling]
        is_alone = is_telling & (np.bincount(known.point)[known.point] == 1)
        alone = (error / np.sqrt(variance + trifle))[is_alone]
        yield Errors(squares / squares.mean() if len(squares) else squares, alone)
