"""Factors as conjunctions that are matched one variable at a time.

A grounding is false where one of a few disjoint conjunctions holds. Once the first variables of a
world are set, all that matters for the rest is which tails of conjunctions are still matched. Equal
tails of hard rules are one tail, whichever grounding they came from.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Bools, Ints
from mlxgp_pymc.compiled import interrupted, jit
from mlxgp_pymc.ragged import items_of, starts_of

BROKEN = 0  # the term that every hard rule's conjunctions end in
STATE, SLOT, OUTCOME, TAIL = range(4)

type Cube = dict[int, tuple[int, ...]]


class Patterns(NamedTuple):
    """Tables that each add a term to the log score wherever `matches` is true.

    Attributes
    ----------
    layers : (tables, arity)
        When each variable is set.
    matches : (states of the first variable, ..., states of the last)
    terms : (tables,)
    """

    layers: Ints
    matches: Bools
    terms: Ints


class Conjunctions(NamedTuple):
    """All tails, each known by its first test and the tail that follows.

    Attributes
    ----------
    layers : (tests,)
        Ascending.
    tests : (tests, 4)
        A row for each STATE that passes a TAIL's first test. SLOT is the bit that says the tail is
        matched so far, or -1. OUTCOME is the next tail's slot, or -1 - term at the end.
    heads, tables : (conjunctions,)
        Each whole conjunction as a tail, and its table's place among all the patterns' tables.
    tails, words
        How many tails there are, and how many words of 64 bits hold all slots.
    """

    layers: Ints
    tests: Ints
    heads: Ints
    tables: Ints
    tails: int
    words: int

    def openings(self) -> Ints:
        """(tails,) how many whole conjunctions each is. Those are matched from the start."""
        return np.bincount(self.heads, minlength=self.tails)


def cubes(matches: Bools, axis: int = 0) -> Iterator[Cube]:
    """Cover the true entries by disjoint cubes, each a set of states for some of the axes."""
    if matches.all():
        yield {}
    elif matches.any():
        alike: dict[bytes, list[int]] = {}
        for state, rest in enumerate(matches):
            alike.setdefault(rest.tobytes(), []).append(state)
        for states in alike.values():
            own = {axis: tuple(states)} if len(alike) > 1 else {}
            yield from (own | cube for cube in cubes(matches[states[0]], axis + 1))


def conjunctions_of(patterns: Iterable[Patterns], most: float = np.inf) -> Conjunctions | None:
    """The patterns' conjunctions, with equal tails shared; None if they hold over `most` tests."""
    sets: dict[tuple[int, ...], int] = {}
    parts, first = [], 0
    for layers, matches, terms in patterns:
        for cube in cubes(matches):
            cube = cube or {0: tuple(range(len(matches)))}
            if (most := most - len(layers) * len(cube)) < 0:
                return None
            codes = [sets.setdefault(states, len(sets)) for states in cube.values()]
            parts.append((layers[:, list(cube)], codes, terms, first + np.arange(len(layers))))
        first += len(layers)

    # Tails are numbered from the shortest up, so that each can name the one that follows it.
    nothing = np.zeros(0, dtype=np.int64)
    literals = [np.sort(layers * len(sets) + codes, axis=1) for layers, codes, _, _ in parts]
    heads = np.concatenate([nothing, *(-1 - terms for _, _, terms, _ in parts)])
    lengths = np.repeat([part.shape[1] for part in literals], [len(part) for part in literals])
    firsts, follows = nothing, nothing
    for length in range(1, int(lengths.max(initial=0)) + 1):
        own = np.concatenate([part[:, -length] for part in literals if part.shape[1] >= length])
        rests = heads[lengths >= length]
        keys = np.ravel_multi_index(
            (own, rests - rests.min()), (own.max(initial=0) + 1, np.ptp(rests) + 1)
        )
        _, examples, tail_of = np.unique(keys, return_index=True, return_inverse=True)
        heads[lengths >= length] = len(firsts) + tail_of
        firsts, follows = np.append(firsts, own[examples]), np.append(follows, rests[examples])

    layers, set_of = np.divmod(firsts, max(len(sets), 1))
    order = np.argsort(layers, kind="stable")
    slots = _allot_slots(order, layers, follows)
    outcomes = np.where(follows < 0, follows, slots[follows.clip(0)])
    set_starts = starts_of(np.array([len(states) for states in sets], dtype=np.int64))
    tails = order.repeat(np.diff(set_starts)[set_of[order]])
    tests = np.empty((len(tails), 4), dtype=np.int32)
    tests[:, STATE] = np.concatenate([nothing, *sets])[items_of(set_starts, set_of[order])]
    tests[:, SLOT], tests[:, OUTCOME], tests[:, TAIL] = slots[tails], outcomes[tails], tails
    tables = np.concatenate([nothing, *(tables for _, _, _, tables in parts)])
    words = int(slots.max(initial=0)) // 64 + 1
    return Conjunctions(layers[tails], tests, heads, tables, len(order), words)


@jit()
def _allot_slots(order: Ints, layers: Ints, follows: Ints) -> Ints:
    """A bit for each tail, from when it can first be reached until its own layer."""
    slots, free, used, first = np.full(len(order), -1), [0][:0], 0, 0
    while first < len(order):
        last = first
        while last < len(order) and layers[order[last]] == layers[order[first]]:
            if slots[order[last]] >= 0:
                free.append(slots[order[last]])
            last += 1
        for tail in order[first:last]:
            if follows[tail] >= 0 and slots[follows[tail]] < 0:
                if not free:
                    free.append(used)
                    used += 1
                slots[follows[tail]] = free.pop()
        first = last
    return slots


@jit()
def advance(nodes: Ints, tests: Ints, opens: Bools, width: int) -> tuple[Ints, Ints, Ints, Ints]:
    """Set the next variable to each of its states, from each node.

    Parameters
    ----------
    nodes : (nodes, words)
        The slots of the tails that are matched.
    tests, opens : (tests, 4), (tests,)
        Of this layer, and whether each starts a whole conjunction.

    Returns
    -------
    following : (next nodes, words)
    children, kinds : (nodes * width,)
        Each edge's next node, or 0 if it breaks a hard rule. Edges of a kind end the same terms.
    ended : (endings, 2)
        Rows of a kind and a term.
    """
    words, one = nodes.shape[1], np.int64(1)
    waiting = np.zeros(words, np.int64)
    for slot in tests[:, SLOT]:
        if slot >= 0:
            waiting[slot >> 6] |= one << (slot & 63)

    # The tests are run once for each distinct set of the tails that wait for this variable.
    group_of, examples = number_rows(nodes & waiting)
    reached = np.zeros((len(examples) * width, words), np.int64)
    broken, ended = np.zeros(len(reached), np.bool_), [0][:0]
    for group, node in enumerate(examples):
        if interrupted():
            break
        for test in range(len(tests)):
            slot, outcome = tests[test, SLOT], tests[test, OUTCOME]
            if opens[test] or (slot >= 0 and nodes[node, slot >> 6] >> (slot & 63) & 1):
                kind = group * width + tests[test, STATE]
                if outcome >= 0:
                    reached[kind, outcome >> 6] |= one << (outcome & 63)
                elif not broken[kind]:
                    broken[kind] = outcome == -1 - BROKEN
                    ended.append(kind)
                    ended.append(-1 - outcome)

    kinds, children = np.empty(len(nodes) * width, np.int32), np.zeros(len(nodes) * width, np.int32)
    following, edges, count = np.zeros((len(kinds), words), np.int64), np.empty_like(kinds), 0
    for node in range(len(nodes)):
        for state in range(width):
            kinds[node * width + state] = kind = group_of[node] * width + state
            if not broken[kind]:
                for word in range(words):
                    following[count, word] = (
                        nodes[node, word] & ~waiting[word] | reached[kind, word]
                    )
                edges[count] = node * width + state
                count += 1
    node_of, examples = number_rows(following[: max(count, 1)])
    for edge in range(count):
        children[edges[edge]] = node_of[edge]
    return following[examples], children, kinds, np.array(ended, np.int32).reshape(-1, 2)


@jit()
def number_rows(rows: Ints) -> tuple[Ints, Ints]:
    """Number the rows by first appearance, with a hash table: (numbers, a row for each number)."""
    size = 2
    while size < 2 * len(rows):
        size *= 2
    table, numbers = np.full(size, -1, np.int32), np.empty(len(rows), np.int32)
    examples, count = np.empty(len(rows), np.int32), 0
    for row in range(len(rows)):
        code = 0
        for word in range(rows.shape[1]):
            code = (code ^ rows[row, word]) * 0x2545F4914F6CDD1D
            code = (code ^ code >> 32) * 0x2545F4914F6CDD1D
        place = (code ^ code >> 32) & (size - 1)
        while table[place] >= 0:
            differences = 0
            for word in range(rows.shape[1]):
                differences |= rows[row, word] ^ rows[examples[table[place]], word]
            if not differences:
                break
            place = (place + 1) & (size - 1)
        if table[place] < 0:
            table[place], examples[count] = count, row
            count += 1
        numbers[row] = table[place]
    return numbers, examples[:count]
