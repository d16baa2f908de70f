"""Many small tables over discrete variables, laid out in flat arrays."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.compiled import interrupted, jit
from mlxgp_pymc.logic.network import Factors, Network, log_values
from mlxgp_pymc.ragged import items_of, ranges, reduce_rows, rows_of, starts_of


class Scopes(NamedTuple):
    """Which variables each table is over, and where its entries lie in an array of values.

    The entry of a table for a world is at `first + sum(stride * state)`. Tables may share values.

    Attributes
    ----------
    starts : (tables + 1,)
        Each table's stretch of `variables` and `strides`.
    variables, strides : (total arity,)
    firsts : (tables,)
    """

    starts: Ints
    variables: Ints
    strides: Ints
    firsts: Ints

    @classmethod
    def packed(cls, cardinalities: Ints, starts: Ints, variables: Ints) -> Self:
        """Tables that follow each other, in each of which the first variable runs fastest."""
        states = cardinalities[variables]
        strides = np.ones(len(variables), dtype=np.int64)
        longer, place = np.arange(len(starts) - 1), 1
        while len(longer := longer[starts[longer + 1] - starts[longer] > place]):
            items = starts[longer] + place
            strides[items] = strides[items - 1] * states[items - 1]
            place += 1
        sizes = reduce_rows(np.multiply, states, starts, 1)
        return cls(starts, variables, strides, starts_of(sizes)[:-1])

    @classmethod
    def of_blocks(cls, blocks: Sequence[Factors]) -> Self:
        """One table for each grounding, over the blocks' truth tables laid end to end."""
        variables: list[Ints] = [np.zeros(0, np.int64)]
        strides = variables.copy()
        sizes = np.zeros((3, len(blocks)), dtype=np.int64)
        for at, block in enumerate(blocks):
            free, steps = _free_axes(block.truth.shape)
            variables.append(block.variables[:, free].ravel())
            strides.append(steps[None].repeat(len(block.variables), axis=0).ravel())
            sizes[:, at] = len(block.variables), len(free), block.truth.size
        counts, arities, entries = sizes
        starts, firsts = starts_of(arities.repeat(counts)), starts_of(entries)[:-1].repeat(counts)
        return cls(starts, np.concatenate(variables), np.concatenate(strides), firsts)

    @classmethod
    def of_pairs(cls, network: Network) -> Self:
        """One table for each of the network's `pairs`, over its flattened `pairwise`."""
        count, rows, columns = network.pairwise.shape
        strides, firsts = np.tile([columns, 1], count), rows * columns * np.arange(count)
        return cls(2 * np.arange(count + 1), network.pairs.ravel(), strides, firsts)

    @classmethod
    def singles(cls, variables: Ints, firsts: Ints) -> Self:
        """One table over each of `variables`."""
        count = len(variables)
        return cls(np.arange(count + 1), variables, np.ones(count, dtype=np.int64), firsts)

    @classmethod
    def joined(cls, parts: Sequence["Scopes"]) -> Self:
        """The tables of all `parts`, which index one array of values."""
        nothing = np.zeros(0, dtype=np.int64)
        return cls(
            starts_of(np.concatenate([nothing, *(part.arities for part in parts)])),
            np.concatenate([nothing, *(part.variables for part in parts)]),
            np.concatenate([nothing, *(part.strides for part in parts)]),
            np.concatenate([nothing, *(part.firsts for part in parts)]),
        )

    @property
    def arities(self) -> Ints:
        return np.diff(self.starts)

    def sizes(self, cardinalities: Ints) -> Ints:
        """The number of entries of each table."""
        return reduce_rows(np.multiply, cardinalities[self.variables], self.starts, 1)

    def take(self, tables: Ints) -> "Scopes":
        """The chosen tables, over the same values."""
        items = items_of(self.starts, tables)
        starts = starts_of(self.starts[tables + 1] - self.starts[tables])
        return Scopes(starts, self.variables[items], self.strides[items], self.firsts[tables])

    def only(self, items: Bools) -> "Scopes":
        """The same tables with some of their variables; the others stay at state 0."""
        starts = starts_of(items.astype(np.int64))[self.starts]
        return Scopes(starts, self.variables[items], self.strides[items], self.firsts)

    def with_pairs(self, network: Network) -> "Scopes":
        """These tables, and then those of the network's `pairs`."""
        return Scopes.joined([self, Scopes.of_pairs(network)]) if len(network.pairs) else self

    def stride_matrix(self, variables: int) -> sparse.csr_array:
        """(tables, variables) each variable's stride in each table."""
        shape = len(self.firsts), variables
        return sparse.csr_array((self.strides, self.variables, self.starts), shape=shape)

    def entries_of(self, worlds: Ints) -> Ints:
        """Where worlds fall in each table: (..., variables) to (..., tables)."""
        return np.add(self.firsts, worlds @ self.stride_matrix(worlds.shape[-1]).T, order="C")

    def sharing(self, values: Floats) -> "Scopes":
        """These packed tables, each pointing to the first that has the same `values`."""
        sizes = np.diff(self.firsts, append=len(values))
        codes = np.random.default_rng(0).integers(2**64, size=sizes.max(initial=0), dtype=np.uint64)
        bits = values.astype(np.float32).view(np.uint32) + np.uint64(1)
        keys = np.add.reduceat(bits * codes[ranges(np.zeros_like(sizes), sizes)], self.firsts)
        _, examples, kinds = np.unique(keys, return_index=True, return_inverse=True)
        return self._replace(firsts=self.firsts[examples[kinds]])

    def adjacency(self, variables: int) -> sparse.csr_array:
        """(variables, variables) the primal graph: nonzero where two variables share a table."""
        incidence = self.stride_matrix(variables).astype(bool)
        return (incidence.T @ incidence).tocsr()

    def components(self, variables: int) -> Ints:
        """(variables,) a label for each set of variables that the tables connect."""
        return connected_components(self.adjacency(variables), directed=False)[1].astype(np.int64)

    def table_of_items(self) -> Ints:
        """The table to which each item of `variables` belongs."""
        return rows_of(self.starts)


def variable_graph(network: Network) -> sparse.csr_array:
    """(variables, variables) nonzero where two variables share a factor."""
    return Scopes.of_blocks(network.factors).adjacency(len(network.cardinalities)).sorted_indices()


@cache
def _free_axes(shape: tuple[int, ...]) -> tuple[Ints, Ints]:
    """A table's axes, but for those with one state, which link nothing; and their strides."""
    lengths = np.array(shape, dtype=np.int64)
    return np.flatnonzero(lengths > 1), (lengths.prod() // lengths.cumprod())[lengths > 1]


def log_tables(blocks: Sequence[Factors], weights: Floats) -> Floats:
    """The values that `Scopes.of_blocks` indexes. Leading axes of `weights` are kept."""
    truths = np.concatenate([np.zeros(0, bool), *(block.truth.ravel() for block in blocks)])
    rules = np.array([block.rule for block in blocks], np.int64)
    each = weights.take(rules.repeat([block.truth.size for block in blocks]), axis=-1)
    return log_values(truths, each)


# One kernel serves all the jobs, because compiling the walk for each would multiply its cost.
_ADD, _AVERAGE, _MARGINALISE, _LIST = range(4)
_NO_FLOATS = np.zeros(0)
_NO_ENTRIES = np.zeros(0, dtype=np.int32)


class Nesting(NamedTuple):
    """Inner tables, each within the variables of one of the packed outer tables: its home."""

    cardinalities: Ints
    inner: Scopes
    outer: Scopes
    homes: Ints

    def add(self, values: Floats, totals: Floats) -> Floats:
        """Add the inner tables' `values` to the outer tables' `totals`, and return these.

        Both are contiguous, and may have the same leading axes.
        """
        self._run(_ADD, values, totals)
        return totals

    def expectations(self, values: Floats, probabilities: Floats) -> Floats:
        """The mean of each inner table under the `probabilities` of its home."""
        means = np.zeros(len(self.homes))
        self._run(_AVERAGE, values, probabilities, means)
        return means

    def marginalise(self, probabilities: Floats, size: int) -> Floats:
        """(size,) the `probabilities` of the homes' entries, summed into the inner tables'."""
        sums = np.zeros(size)
        self._run(_MARGINALISE, sums, probabilities)
        return sums

    def entries(self) -> tuple[Ints, Ints]:
        """For each inner table, a list of its entry at each entry of its home: (starts, lists).

        A table that lies in its home as the one before does shares that one's list.
        """
        entries = np.empty(self.outer.sizes(self.cardinalities)[self.homes].sum(), dtype=np.int32)
        starts = np.zeros(len(self.homes))
        written = self._run(_LIST, _NO_FLOATS, _NO_FLOATS, starts, entries)
        return starts.astype(np.int64), entries[:written]

    def _run(
        self,
        job: int,
        inner: Floats,
        outer: Floats,
        answers: Floats = _NO_FLOATS,
        listed: Ints = _NO_ENTRIES,
    ) -> int:
        rows = math.prod(outer.shape[:-1])
        return _visit(*self, job, inner.reshape(rows, -1), outer.reshape(rows, -1), answers, listed)


@jit()
def _visit(
    cardinalities: Ints,
    inner: Scopes,
    outer: Scopes,
    homes: Ints,
    job: int,
    inner_values: Floats,
    outer_values: Floats,
    answers: Floats,
    listed: Ints,
) -> int:
    """Pair each entry of each home with its inner table's entry, and do `job` with the pairs."""
    largest = 1
    for item in range(len(outer.variables)):
        largest = max(largest, outer.strides[item] * cardinalities[outer.variables[item]])
    # The entries are listed again only from the first axis that differs from the last table's.
    entries, axes = np.empty(largest, np.int64), np.empty(len(outer.variables) + 1, np.int64)
    entries[0], known, written, last = 0, 0, 0, 0
    for table in range(len(homes)):
        if not table % 16 and interrupted():
            break
        home, base, size = homes[table], inner.firsts[table], 1
        for axis, item in enumerate(range(outer.starts[home], outer.starts[home + 1])):
            variable, stride = outer.variables[item], 0
            for own in range(inner.starts[table], inner.starts[table + 1]):
                if inner.variables[own] == variable:
                    stride = inner.strides[own]
            code = stride << 32 | cardinalities[variable]
            if axis >= known or axes[axis] != code:
                axes[axis], known, last = code, axis + 1, 0
                for entry in range(size, size * cardinalities[variable]):
                    entries[entry] = entries[entry - size] + stride
            size *= cardinalities[variable]
        first = outer.firsts[home]
        if job == _ADD:
            for row in range(len(outer_values)):
                for entry in range(size):
                    outer_values[row, first + entry] += inner_values[row, base + entries[entry]]
        elif job == _AVERAGE:
            mean = 0.0
            for entry in range(size):
                mean += outer_values[0, first + entry] * inner_values[0, base + entries[entry]]
            answers[table] = mean
        elif job == _MARGINALISE:
            for entry in range(size):
                inner_values[0, base + entries[entry]] += outer_values[0, first + entry]
        else:
            if size != last:
                for entry in range(size):
                    listed[written + entry] = entries[entry]
                written, last = written + size, size
            answers[table] = written - size
    return written
