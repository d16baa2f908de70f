"""Compiled loops that read a sparse matrix, or walk a graph, for each of m pairs (i, j).

A position past the end of a matrix is an entity with no links.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.mrgp.matrices import chunks

WORK_PER_PAIR = 100  # Short calls let Ctrl-C through.


class SparseRows(NamedTuple):
    """A CSR matrix with sorted columns, and one more row that is empty."""

    starts: Ints
    columns: Ints
    cells: Floats

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "SparseRows":
        matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
        starts = np.append(matrix.indptr, matrix.nnz).astype(np.int64)
        return cls(starts, matrix.indices.astype(np.int64), matrix.data.astype(float))


def cells_at(matrix: sparse.csr_array, rows: Ints) -> Floats:
    """matrix[i, j], (m,)."""
    return _cells_at(SparseRows.of(matrix), *_ends(rows, *matrix.shape))


def walks(chain: tuple[sparse.csr_array, ...], rows: Ints) -> Floats:
    """The summed weight of the walks from i to j, (m,), for a `chain` of two or three matrices.

    It is (F L')[i, j] for two. For three it is (F M L')[i, j], without the walks that take the
    first step to j or the last from i.
    """
    first, *middle, last = chain
    matrices = [SparseRows.of(matrix) for matrix in (first, *(middle or [first[:0]]), last)]
    i, j = _ends(rows, first.shape[0], last.shape[0])
    order, sums = np.argsort(i, kind="stable"), np.empty(len(rows))
    for at in (order[run] for run in chunks(len(rows), WORK_PER_PAIR)):
        sums[at] = _walks(*matrices, bool(middle), last.shape[1], i[at], j[at])
    return sums


def distances(graph: sparse.csr_array, rows: Ints, most_visits: int) -> Floats:
    """The length of the shortest path between i and j besides their own link, (m,).

    The search runs from both ends (Pohl 1971). It gives infinity if there is no path, and NaN if
    none turns up among `most_visits` nodes.
    """
    links, (i, j) = SparseRows.of(graph), _ends(np.sort(rows, axis=1), *graph.shape)
    runs = chunks(len(rows), WORK_PER_PAIR)
    return np.concatenate([_distances(links, i[run], j[run], most_visits) for run in runs])


def _ends(rows: Ints, *sizes: int) -> list[Ints]:
    return [np.minimum(end, size).astype(np.int64) for end, size in zip(rows.T, sizes, strict=True)]


@jit(inline="always")
def _cell(matrix: SparseRows, i: int, j: int) -> float:
    low, high = matrix.starts[i], matrix.starts[i + 1]
    while low < high:
        middle = (low + high) // 2
        if matrix.columns[middle] == j:
            return matrix.cells[middle]
        low, high = (middle + 1, high) if matrix.columns[middle] < j else (low, middle)
    return 0.0


@jit()
def _cells_at(matrix: SparseRows, first: Ints, second: Ints) -> Floats:
    cells = np.empty(len(first))
    for pair in range(len(first)):
        cells[pair] = _cell(matrix, first[pair], second[pair])
    return cells


@jit()
def _walks(
    first: SparseRows,
    middle: SparseRows,
    last: SparseRows,
    has_middle: bool,
    size: int,
    sources: Ints,
    ends: Ints,
) -> Floats:
    sums, reached, owner = np.zeros(len(ends)), np.zeros(size), np.full(size, -1)
    for pair in range(len(ends)):
        i, j = sources[pair], ends[pair]
        if pair == 0 or i != sources[pair - 1]:
            for step in range(first.starts[i], first.starts[i + 1]):
                k = first.columns[step]
                if not has_middle:
                    reached[k], owner[k] = first.cells[step], i
                    continue
                for onward in range(middle.starts[k], middle.starts[k + 1]):
                    node = middle.columns[onward]
                    before = reached[node] if owner[node] == i else 0.0
                    reached[node] = before + first.cells[step] * middle.cells[onward]
                    owner[node] = i
        own = _cell(first, i, j) if has_middle else 0.0
        for step in range(last.starts[j], last.starts[j + 1]):
            node = last.columns[step]
            if owner[node] == i and not (has_middle and node == i):
                through_j = own * _cell(middle, j, node) if own else 0.0
                sums[pair] += (reached[node] - through_j) * last.cells[step]
    return sums


@jit()
def _distances(graph: SparseRows, first: Ints, second: Ints, most_visits: int) -> Floats:
    size, lengths = len(graph.starts), np.zeros(len(first))
    # A node that the search from an end has reached is marked 2 * pair + that end.
    marks, queues = np.full(size, -1), np.empty((2, size), np.int64)
    heads, tails = np.zeros(2, np.int64), np.zeros(2, np.int64)
    for pair in range(len(first)):
        i, j, have_met = first[pair], second[pair], False
        queues[0, 0], queues[1, 0], marks[i], marks[j] = i, j, 2 * pair, 2 * pair + 1
        heads[:], tails[:] = 0, 1
        while not have_met:
            side = int(tails[1] - heads[1] < tails[0] - heads[0])
            if heads[side] == tails[side] or tails[0] + tails[1] > most_visits:
                lengths[pair] = np.inf if heads[side] == tails[side] else np.nan
                break
            mark, head, tail = 2 * pair + side, heads[side], tails[side]
            while head < tails[side] and not have_met:
                node = queues[side, head]
                for step in range(graph.starts[node], graph.starts[node + 1]):
                    other = graph.columns[step]
                    if marks[other] < 2 * pair:
                        marks[other], queues[side, tail] = mark, other
                        tail += 1
                    elif marks[other] != mark and (min(node, other), max(node, other)) != (i, j):
                        have_met = True
                head += 1
            heads[side], tails[side] = head, tail
            lengths[pair] += 1
    return lengths
