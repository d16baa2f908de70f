"""Loopy belief propagation between the regions and the variables of a wide core."""

from typing import NamedTuple

import numpy as np
from numba import njit

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.inference.ragged import ranges, softmax_rows, starts_of
from mlxgp_pymc.logic.inference.scopes import Nesting, Scopes

TOLERANCE = 1e-6
# (damping, sweeps): full steps are fastest where they settle, and damping calms the rest.
SCHEDULE = ((0.0, 60), (0.5, 240), (0.85, 700))
# A state this far below the best, in logs, no longer has to settle.
NEGLIGIBLE = -30.0
# Round a loop of hard rules messages grow without bound, and must not overflow into false zeros.
FLOOR = -1e9


class Channels(NamedTuple):
    """Where the messages of a graph of packed regions lie.

    Attributes
    ----------
    cardinalities : (variables,)
    offsets : (variables + 1,)
    regions
    slots : (total arity + 1,)
        The stretch of all messages that each region sends to each of its variables.
    states : (message entries,)
        The state to which each entry speaks.
    """

    cardinalities: Ints
    offsets: Ints
    regions: Scopes
    slots: Ints
    states: Ints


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
    converged = False
    for damping, sweeps in SCHEDULE:
        finite, zeros = beliefs_of(channels, unary, messages)
        if converged := _sweep(channels, tables, messages, finite, zeros, damping, sweeps):
            break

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


@njit(cache=True, error_model="numpy")
def _sweep(
    channels: Channels,
    tables: Floats,
    messages: Floats,
    finite: Floats,
    zeros: Floats,
    damping: float,
    sweeps: int,
) -> bool:
    """Update regions one by one, forwards then backwards, skipping those whose inputs stood still.

    `finite` and `zeros` are the variables' beliefs, and follow the messages.
    """
    cardinalities, offsets, regions, slots, states = channels
    starts, variables, strides, firsts = regions
    count, largest, longest = len(firsts), 1, 1
    for region in range(count):
        end = firsts[region + 1] if region + 1 < count else len(tables)
        largest = max(largest, end - firsts[region])
        longest = max(longest, slots[starts[region + 1]] - slots[starts[region]])
    scores, cavities, fresh = np.empty(largest), np.empty(longest), np.empty(longest)
    # How far each variable's belief has travelled in all, and how far when each region last looked.
    travelled, seen = np.zeros(len(cardinalities)), np.full(count, -1.0)

    for sweep in range(sweeps):
        settled = True
        for step in range(count):
            region = count - 1 - step if sweep % 2 else step
            first, last = starts[region], starts[region + 1]
            distance = 0.0
            for item in range(first, last):
                distance += travelled[variables[item]]
            if distance - seen[region] <= TOLERANCE * (1.0 - damping) or first == last:
                continue
            base, table = slots[first], firsts[region]
            size = strides[last - 1] * cardinalities[variables[last - 1]]
            for slot in range(base, slots[last]):
                state, own = states[slot], messages[slot]
                if zeros[state] > (own == -np.inf):
                    cavities[slot - base] = -np.inf
                else:
                    cavities[slot - base] = finite[state] - (own if own > -np.inf else 0.0)

            moved = 0.0
            for item in range(first, last):
                width, stride = slots[item + 1] - slots[item], strides[item]
                if last - first == 2:
                    other = first + last - 1 - item
                    for k in range(width):
                        others = slots[other + 1] - slots[other]
                        for j in range(others):
                            entry = table + k * stride + j * strides[other]
                            scores[j] = tables[entry] + cavities[slots[other] - base + j]
                        fresh[k] = _log_sum(scores, 0, others, others, others)
                else:
                    for entry in range(size):
                        scores[entry] = tables[table + entry]
                    for other in range(first, last):
                        if other != item:
                            _add_along(
                                scores, size, strides[other], cavities,
                                slots[other] - base, slots[other + 1] - base,
                            )  # fmt: skip
                    for k in range(width):
                        fresh[k] = _log_sum(scores, k * stride, size, stride, stride * width)
                change = _replace(
                    messages, slots[item], fresh, width, damping,
                    finite, zeros, offsets[variables[item]],
                )  # fmt: skip
                travelled[variables[item]] += change
                moved += change
            # An undamped region has nothing to learn from its own messages.
            seen[region] = distance if damping else distance + moved
            settled = settled and moved <= TOLERANCE * (1.0 - damping)
        if settled:
            return True
    return False


@njit(inline="always")
def _add_along(
    scores: Floats, size: int, stride: int, terms: Floats, first: int, last: int
) -> None:
    """Add `terms[first:last]` along the axis of a table that has this stride."""
    entry = 0
    while entry < size:
        for term in range(first, last):
            for _ in range(stride):
                scores[entry] += terms[term]
                entry += 1


@njit(inline="always")
def _log_sum(scores: Floats, first: int, size: int, run: int, period: int) -> float:
    """Log-sum-exp over runs of `run` entries, one every `period` from `first`."""
    top, total = -np.inf, 0.0
    while first < size:
        for entry in range(first, first + run):
            if scores[entry] > top:
                total = 1.0 + total * np.exp(top - scores[entry]) if total else 1.0
                top = scores[entry]
            elif scores[entry] > top - 37.0:
                total += np.exp(scores[entry] - top)
        first += period
    return top + np.log(total) if total > 1.0 else top


@njit(inline="always")
def _replace(
    messages: Floats,
    slot: int,
    fresh: Floats,
    width: int,
    damping: float,
    finite: Floats,
    zeros: Floats,
    state: int,
) -> float:
    """Move one message towards `fresh`, keep its variable's belief in step, and say how far."""
    peak, best = FLOOR, -np.inf
    for k in range(width):
        peak = fresh[k] if k == 0 or fresh[k] > peak else peak
        if not zeros[state + k]:
            best = max(best, finite[state + k])
    change = 0.0
    for k in range(width):
        old = messages[slot + k]
        if old == -np.inf:
            continue
        if fresh[k] == -np.inf:
            messages[slot + k], change = -np.inf, 1.0
            finite[state + k] -= old
            zeros[state + k] += 1
            continue
        step = (1.0 - damping) * (max(fresh[k] - peak, FLOOR) - old)
        messages[slot + k] += step
        finite[state + k] += step
        if max(old, finite[state + k] - step - best) + max(step, 0.0) > NEGLIGIBLE:
            change = max(change, min(abs(step), 1.0))
    return change
