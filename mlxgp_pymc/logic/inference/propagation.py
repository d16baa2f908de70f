"""Loopy belief propagation between the regions and the variables of a wide core."""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.inference.ragged import ranges, softmax_rows, starts_of
from mlxgp_pymc.logic.inference.scopes import Nesting, Scopes
from mlxgp_pymc.logic.inference.sweeps import Channels, Sweeping, sweep

SWEEPS_IN_A_STAGE = 16
MOST_STAGES = 125
# Full steps are fastest. Each stage in which messages only swing to and fro moves on to the next
# damping, and after the last the run gives up.
DAMPINGS = (0.0, 0.0, 0.5, 0.5, 0.5, 0.75, 0.75, 0.75, *[0.9] * 6, *[0.97] * 6)
LEAST_PROGRESS = 0.25
# A slow run has also settled once a whole stage moves no log message by this much.
STAGE_TOLERANCE = 5e-5


class Propagated(NamedTuple):
    """Beliefs at the end of a run.

    Attributes
    ----------
    messages : (message entries,)
        In logs, from regions to variables.
    marginals : (total states,)
    joints : (region entries,)
    log_z : (variables,)
        Each variable's share of Bethe's approximation; -inf where no state is possible.
    converged
    """

    messages: Floats
    marginals: Floats
    joints: Floats
    log_z: Floats
    converged: bool


def channels_of(cardinalities: Ints, regions: Scopes) -> Channels:
    offsets, widths = starts_of(cardinalities), cardinalities[regions.variables]
    states = ranges(offsets[regions.variables], widths)
    return Channels(cardinalities, offsets, regions, starts_of(widths), states)


def split_zeros(logs: Floats) -> Floats:
    """(2, ...) the finite part and a count of zeros: a form of logs that can be subtracted."""
    is_zero = logs == -np.inf
    return np.stack([np.where(is_zero, 0.0, logs), is_zero])


def join_zeros(parts: Floats) -> Floats:
    """Undo `split_zeros`."""
    return np.where(parts[1] > 0, -np.inf, parts[0])


def beliefs_of(channels: Channels, unary: Floats, messages: Floats) -> Floats:
    """(2, total states) each state's unary term and messages together, with zeros split."""
    arriving = [np.bincount(channels.states, part, len(unary)) for part in split_zeros(messages)]
    return split_zeros(unary) + np.array(arriving)


def add_cavities(channels: Channels, beliefs: Floats, messages: Floats, tables: Floats) -> Floats:
    """Add to each region's table what the rest of the graph says of its variables."""
    regions = channels.regions
    cavities = join_zeros(beliefs.take(channels.states, axis=1) - split_zeros(messages))
    each = Scopes.singles(regions.variables, channels.slots[:-1])
    nesting = Nesting(channels.cardinalities, each, regions, regions.table_of_items())
    return nesting.add(cavities, tables)


def propagate(
    channels: Channels, tables: Floats, unary: Floats, start: Floats | None = None
) -> Propagated:
    """Pass messages until they settle.

    Parameters
    ----------
    tables : (region entries,)
    unary : (total states,)
    start
        Messages of an earlier run. Their zeros are dropped, since they may no longer hold.
    """
    messages = np.zeros(len(channels.states)) if start is None else split_zeros(start)[0]
    converged = _settle(channels, tables, unary, messages)
    beliefs = beliefs_of(channels, unary, messages)
    joints = add_cavities(channels, beliefs, messages, tables.copy())
    with np.errstate(invalid="ignore"):
        joints, region_logs = softmax_rows(joints, np.append(channels.regions.firsts, len(tables)))
        marginals, variable_logs = softmax_rows(join_zeros(beliefs), channels.offsets)
    # log Z = sum of the regions' logs + sum over variables of (1 - degree) * their logs
    regions = channels.regions
    owners = regions.table_of_items()
    shares = region_logs[owners] / regions.arities[owners] - variable_logs[regions.variables]
    log_z = variable_logs + np.bincount(regions.variables, shares, len(variable_logs))
    log_z[np.isnan(log_z)] = -np.inf
    return Propagated(messages, marginals, joints, log_z, converged)


def _settle(channels: Channels, tables: Floats, unary: Floats, messages: Floats) -> bool:
    """Update `messages` in place, and say whether they came to rest."""
    finite, zeros = beliefs_of(channels, unary, messages)
    travelled = np.zeros(len(channels.cardinalities))
    seen = np.full(len(channels.regions.firsts), -1.0)
    swings = 0
    for _ in range(MOST_STAGES):
        before, paths = messages.copy(), np.zeros(len(messages))
        state = Sweeping(messages, finite, zeros, paths, travelled, seen)
        if sweep(channels, tables, state, DAMPINGS[swings], SWEEPS_IN_A_STAGE):
            return True
        if paths.max() < STAGE_TOLERANCE and not np.isinf(messages[before > -np.inf]).any():
            return True
        moving = (paths > 0) & (messages > -np.inf)
        progress = np.abs(messages[moving] - before[moving]).sum()
        swings += bool(progress < LEAST_PROGRESS * paths.sum())
        if swings == len(DAMPINGS):
            break
    return False
