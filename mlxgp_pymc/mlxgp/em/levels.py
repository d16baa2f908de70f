"""Decide `levels="auto"`: the paper's model is kept unless the data plainly depart from it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pymc as pm
from scipy import special

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mlxgp.em.em import FIRST_GAIN, EMState
from mlxgp_pymc.mlxgp.em.initialisation import divide
from mlxgp_pymc.mlxgp.output import Output
from mlxgp_pymc.mlxgp.problem import Problem

BLOCK = 4
# Errors are uneven if Bartlett's statistic is this many times its mean, and this unlikely.
TOLERATED, SIGNIFICANCE = 1.3, 0.005
TRIFLING_ERROR = 2e-3  # of the spread of y. Noise-free data has uneven errors, which do no harm.
# Two levels are apart if their gap is this many times the sum of their standard deviations.
APART = 2.5
LASTING = 5  # rows in a level's average stretch
MANY_LEVELS = 5
ROUGHER_NATS = 5.0  # "very strong" evidence, on the scale of Kass and Raftery (1995)
BRIEF = 0.3  # the share of sites at which the expert changes


def may_have_levels(problem: Problem) -> bool:
    """Whether there are several stationary experts along one input, as the tests assume."""
    is_usual = all(
        o.is_series and o.kernel.stationary_class and not o.likelihood.link
        for o in problem.all_outputs
    )
    return (
        is_usual
        and not problem.is_plain
        and problem.shape[1] > 1
        and problem.gate.sites.in_sequence
    )


def count_levels(problem: Problem) -> int:
    """How many separate and lasting levels the measurements keep to, up to one for each expert.

    The paper's model saves an expert by letting another wander from level to level.
    """
    outputs = problem.processes[0].outputs.values()
    return max(_count_levels(output, problem.shape[1]) for output in outputs)


def _count_levels(output: Output, n_experts: int) -> int:
    y = output.points.y[output.typical[output.points.row]]
    parts = divide(y, n_experts)
    sizes = np.bincount(parts)
    means = np.bincount(parts, y) / sizes
    sds = np.sqrt(np.bincount(parts, (y - means[parts]) ** 2) / sizes)
    sds = np.maximum(sds, np.sqrt(output.likelihood.pseudo_observations(y)[1].min()))
    is_apart = np.diff(means) > APART * (sds[:-1] + sds[1:])
    level = np.r_[0, np.cumsum(is_apart)][parts]
    begins = np.flatnonzero(np.diff(level, prepend=-1))
    steps, centred = np.diff(y)[begins[1:] - 1], np.diff(means[parts])[begins[1:] - 1]
    if np.abs(steps).sum() < np.abs(centred).sum() / 2:  # a curve that glides between them
        return 1
    return int(np.count_nonzero(np.bincount(level) > LASTING * np.bincount(level[begins])))


def departs(problem: Problem, state: EMState, n_levels: int) -> bool:
    """Whether this fit of the paper's model lumps separate levels together, or has uneven errors.

    Regimes that hardly last keep to no level, and tempering would wash them out.
    """
    if state.share_of_changes > BRIEF:
        return False
    return n_levels > len(np.unique(state.labels)) or _errors_are_uneven(problem, state)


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
