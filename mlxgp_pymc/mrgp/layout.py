"""The prior of an additive model as xi = mean + A u, with u ~ N(0, K) and A sparse.

u stacks one slot for each role and class of each target: the summed effects of the entities that
it observes. A K A' is the covariance of equations 4, 6 and 8.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.mrgp.sources import AnySource, KernelSource
from mlxgp_pymc.mrgp.structure import Part, Term
from mlxgp_pymc.mrgp.targets import Values


class Slot(NamedTuple):
    """The effects of some `entities` in one role, for one class, at `place` in a vector."""

    terms: tuple[Term, ...]
    channel: int
    entities: Ints
    place: slice

    def weight(self, term: Term, values: Values) -> float:
        weight = term.weight(values)
        return weight[self.channel] if np.ndim(weight) else weight


def slots_of(part: Part, rows: Ints, channel: int, start: int = 0) -> tuple[list[Slot], Ints]:
    """The slots that `rows` of `part` need, and each end's place among them, (m, ends)."""
    slots, places = [], np.empty_like(rows)
    for role in part.roles:
        ends = [end for end, name in enumerate(part.target.facts.roles) if name == role]
        entities, within = np.unique(rows[:, ends], return_inverse=True)
        places[:, ends] = start + within.reshape(len(rows), len(ends))
        terms = tuple(term for term in part.terms if term.role == role)
        slots.append(Slot(terms, channel, entities, slice(start, start := start + len(entities))))
    return slots, places


def couplings(
    left: Sequence[Slot], right: Sequence[Slot]
) -> Iterator[tuple[Slot, Term, Slot, Term]]:
    """Each two terms that share a draw, with their slots."""
    for a, b in product(left, right):
        theirs = {term.field: term for term in b.terms}
        for term in a.terms:
            other = theirs.get(term.field)
            if other and (term.shared or other.shared or a.channel == b.channel):
                yield a, term, b, other


def covariance_between(left: Sequence[Slot], right: Sequence[Slot], values: Values) -> Floats:
    """The prior covariance between two stacks of slots."""
    matrix = np.zeros((left[-1].place.stop, right[-1].place.stop))
    for a, term, b, other in couplings(left, right):
        block = term.source.covariance(values, a.entities, b.entities)
        matrix[a.place, b.place] += a.weight(term, values) * b.weight(other, values) * block
    return matrix


class Layout:
    """A and K for the parts of a component.

    The classes of a lone label are independent and have one covariance, so they are `copies` of
    one layout. Arrays over observations are (rows of A, copies).
    """

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        self.copies = parts[0].width if len(parts) == 1 else 1
        self.slots: list[Slot] = []
        places = []
        for part in parts:
            for channel in range(part.width // self.copies):
                slots, ends = slots_of(part, part.target.rows, channel, self.size)
                self.slots += slots
                places.append(ends)
        self.places = places
        self.count = sum(map(len, places))
        self._grams: dict[AnySource, Floats] = {}

    @property
    def size(self) -> int:
        return self.slots[-1].place.stop if self.slots else 0

    @cached_property
    def design(self) -> sparse.csr_array:
        """A, of shape (count, size)."""
        return _rows_of_ones(self.places, self.size)

    @cached_property
    def outer(self) -> sparse.csr_array:
        """Row r is the flattened outer product of row r of A with itself."""
        cells = [
            (ends[:, :, None] * self.size + ends[:, None, :]).reshape(len(ends), -1)
            for ends in self.places
        ]
        return _rows_of_ones(cells, self.size**2)

    def split(self, stacked: Floats) -> list[Floats]:
        """An array over observations as one (m, width) array for each part."""
        if len(self.parts) == 1:
            return [stacked]
        ends = np.cumsum([len(part.target.y) * part.width for part in self.parts])
        pieces = zip(np.split(stacked, ends[:-1]), self.parts, strict=True)
        return [piece.reshape(part.width, -1).T for piece, part in pieces]

    def join(self, pieces: Sequence[Floats]) -> Floats:
        """The inverse of `split`."""
        if len(self.parts) == 1:
            return pieces[0]
        return np.concatenate([piece.T.ravel() for piece in pieces])[:, None]

    def mean(self, values: Values) -> Floats:
        """The prior mean of each observation's latent."""
        return self.join([
            values[part.target.variable("mean")] + np.zeros((len(part.target.y), part.width))
            for part in self.parts
        ])  # fmt: skip

    @cached_property
    def _couplings(self) -> list[tuple[Slot, Term, Slot, Term]]:
        return list(couplings(self.slots, self.slots))

    @cached_property
    def _supports(self) -> dict[AnySource, Ints]:
        """The entities at which each source is needed."""
        needed = defaultdict(list)
        for slot in self.slots:
            for term in slot.terms:
                needed[term.source].append(slot.entities)
        return {source: np.unique(np.concatenate(lists)) for source, lists in needed.items()}

    def _within(self, source: AnySource, a: Slot, b: Slot) -> Any:
        """Where two slots lie in the covariance of `source` on its support."""
        support = self._supports[source]
        if len(a.entities) == len(b.entities) == len(support):
            return ...
        return np.ix_(support.searchsorted(a.entities), support.searchsorted(b.entities))

    def covariance(self, values: Values) -> Floats:
        """K, of shape (size, size)."""
        for source, support in self._supports.items():
            if source.priors or source not in self._grams:
                self._grams[source] = source.covariance(values, support, support)
        matrix = np.zeros((self.size, self.size))
        for a, term, b, other in self._couplings:
            block = self._grams[term.source][self._within(term.source, a, b)]
            matrix[a.place, b.place] += a.weight(term, values) * b.weight(other, values) * block
        return matrix

    def gradient(self, values: Values, cotangent: Floats) -> dict[str, Any]:
        """The gradient of sum(cotangent * K), after `covariance` has run at the same `values`."""
        gradient: dict[str, Any] = defaultdict(float)
        by_kernel: dict[KernelSource, Floats] = {}
        for a, term, b, other in self._couplings:
            source, block = term.source, cotangent[a.place, b.place]
            within = self._within(source, a, b)
            # The couplings come in mirror pairs, so each answers twice for its left weight.
            slope = 2 * b.weight(other, values) * (block * self._grams[source][within]).sum()
            stretch = values[term.stretch] if term.stretch else 1.0
            loading = values[term.loading]
            chosen = np.arange(len(loading)) == a.channel if np.ndim(loading) else 1.0
            gradient[term.loading] += slope * stretch**0.5 * chosen
            if term.stretch:
                gradient[term.stretch] += slope * a.weight(term, values) / (2 * stretch)
            if isinstance(source, KernelSource):
                total = by_kernel.setdefault(source, np.zeros_like(self._grams[source]))
                total[within] += a.weight(term, values) * b.weight(other, values) * block
        for source, total in by_kernel.items():
            gradient.update(source.gradient(values, self._supports[source], total))
        return gradient


def _rows_of_ones(blocks: Sequence[Ints], width: int) -> sparse.csr_array:
    """A sparse matrix with a row for each row of the `blocks`, which list its ones."""
    lengths = np.concatenate([np.full(len(block), block.shape[1]) for block in blocks])
    columns = np.concatenate([block.ravel() for block in blocks])
    pointers = np.append(0, np.cumsum(lengths))
    return sparse.csr_array((np.ones(len(columns)), columns, pointers), (len(lengths), width))
