"""The inner loop of belief propagation: sequential, damped message updates, in logs."""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import interrupted, jit
from mlxgp_pymc.logic.inference.scopes import Scopes

TOLERANCE = 1e-6
# A state this far below the best, in logs, no longer has to settle.
NEGLIGIBLE = -30.0
# Round a loop of hard rules messages grow without bound, and must not overflow into false zeros.
FLOOR = -1e9


class RegionGraph(NamedTuple):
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


class MessageState(NamedTuple):
    """What sweeps update in place.

    Attributes
    ----------
    messages : (message entries,)
    finite, zeros : (total states,)
        The variables' beliefs: the sum of their finite logs, and how many are -inf.
    paths : (message entries,)
        The total length of each entry's steps.
    travelled : (variables,)
        How far each belief has moved in all.
    seen : (regions,)
        The sum of `travelled` over each region's variables, when it was last updated.
    """

    messages: Floats
    finite: Floats
    zeros: Floats
    paths: Floats
    travelled: Floats
    seen: Floats


@jit(error_model="numpy")
def sweep(
    graph: RegionGraph, tables: Floats, running: MessageState, damping: float, sweeps: int
) -> bool:
    """Update regions one by one, forwards then backwards, skipping those whose inputs stood still.

    Returns whether a sweep changed nothing.
    """
    cardinalities, offsets, regions, slots, states = graph
    starts, variables, strides, firsts = regions
    count, largest, longest = len(firsts), 1, 1
    for region in range(count):
        end = firsts[region + 1] if region + 1 < count else len(tables)
        largest = max(largest, end - firsts[region])
        longest = max(longest, slots[starts[region + 1]] - slots[starts[region]])
    scores, cavities, fresh = np.empty(largest), np.empty(longest), np.empty(longest)
    messages, finite, zeros, paths, travelled, seen = running

    for done in range(sweeps):
        settled = True
        for step in range(count):
            region = count - 1 - step if done % 2 else step
            first, last = starts[region], starts[region + 1]
            distance = 0.0
            for item in range(first, last):
                distance += travelled[variables[item]]
            if distance - seen[region] <= TOLERANCE * (1.0 - damping) or first == last:
                continue
            if not step % 64 and interrupted():
                return False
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
                    finite, zeros, paths, offsets[variables[item]],
                )  # fmt: skip
                travelled[variables[item]] += change
                moved += change
            # An undamped region has nothing to learn from its own messages.
            seen[region] = distance if damping else distance + moved
            settled = settled and moved <= TOLERANCE * (1.0 - damping)
        if settled:
            return True
    return False


@jit(inline="always")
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


@jit(inline="always")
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


@jit(inline="always")
def _replace(
    messages: Floats,
    slot: int,
    fresh: Floats,
    width: int,
    damping: float,
    finite: Floats,
    zeros: Floats,
    paths: Floats,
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
            paths[slot + k] += abs(step)
    return change
