"""The prior of an additive model as xi = mean + A u, with u ~ N(0, K) and A sparse.

u stacks one block for each role and class of each target: the summed effects of the entities that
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
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.mrgp.terms.covariances import EntityCovariance, KernelCovariance
from mlxgp_pymc.mrgp.terms.structure import EntityTerm, Predictor


class EffectBlock(NamedTuple):
    """The effects of some `entities` in one role, for one class, at `place` in a vector."""

    terms: tuple[EntityTerm, ...]
    channel: int
    entities: Ints
    place: slice

    def weight(self, term: EntityTerm, values: Values) -> float:
        weight = term.weight(values)
        return weight[self.channel] if np.ndim(weight) else weight

    def prior_variance(self, values: Values) -> Floats:
        each = [term.covariance.variance(values, self.entities) for term in self.terms]
        return np.square([self.weight(term, values) for term in self.terms]) @ each


def blocks_of(
    predictor: Predictor, rows: Ints, channel: int, start: int = 0
) -> tuple[list[EffectBlock], Ints]:
    """The blocks that `rows` of `predictor` need, and each end's place among them, (m, ends)."""
    blocks, places = [], np.empty_like(rows)
    for role in predictor.roles:
        ends = [end for end, name in enumerate(predictor.target.observed.roles) if name == role]
        entities, within = np.unique(rows[:, ends], return_inverse=True)
        places[:, ends] = start + within.reshape(len(rows), len(ends))
        terms = tuple(term for term in predictor.terms if term.role == role)
        blocks.append(EffectBlock(terms, channel, entities, slice(start, start + len(entities))))
        start += len(entities)
    return blocks, places


def couplings(
    left: Sequence[EffectBlock], right: Sequence[EffectBlock]
) -> Iterator[tuple[EffectBlock, EntityTerm, EffectBlock, EntityTerm]]:
    """Each two terms that share a draw, with their blocks."""
    for a, b in product(left, right):
        theirs = {term.field: term for term in b.terms}
        for term in a.terms:
            other = theirs.get(term.field)
            if other and (term.shared or other.shared or a.channel == b.channel):
                yield a, term, b, other


def covariance_between(
    left: Sequence[EffectBlock], right: Sequence[EffectBlock], values: Values
) -> Floats:
    """The prior covariance between two stacks of blocks."""
    matrix = np.zeros((left[-1].place.stop, right[-1].place.stop))
    for a, term, b, other in couplings(left, right):
        block = term.covariance.block(values, a.entities, b.entities)
        matrix[a.place, b.place] += a.weight(term, values) * b.weight(other, values) * block
    return matrix


class AdditivePrior:
    """A and K for the predictors of a component.

    The classes of a lone label are independent and have one covariance, so they are `copies` of
    one prior. Arrays over observations are (rows of A, copies).
    """

    def __init__(self, predictors: Sequence[Predictor]) -> None:
        self.predictors = predictors
        self.copies = predictors[0].width if len(predictors) == 1 else 1
        self.blocks: list[EffectBlock] = []
        self.places: list[Ints] = []
        for predictor in predictors:
            for channel in range(predictor.width // self.copies):
                blocks, ends = blocks_of(predictor, predictor.target.rows, channel, self.size)
                self.blocks += blocks
                self.places.append(ends)
        self.count = sum(map(len, self.places))
        self._grams: dict[EntityCovariance, Floats] = {}

    @property
    def size(self) -> int:
        return self.blocks[-1].place.stop if self.blocks else 0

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
        """An array over observations as one (m, width) array for each predictor."""
        if len(self.predictors) == 1:
            return [stacked]
        ends = np.cumsum([len(p.target.y) * p.width for p in self.predictors])
        pieces = zip(np.split(stacked, ends[:-1]), self.predictors, strict=True)
        return [piece.reshape(predictor.width, -1).T for piece, predictor in pieces]

    def join(self, pieces: Sequence[Floats]) -> Floats:
        """The inverse of `split`."""
        if len(self.predictors) == 1:
            return pieces[0]
        return np.concatenate([piece.T.ravel() for piece in pieces])[:, None]

    def mean(self, values: Values) -> Floats:
        """The prior mean of each observation's latent."""
        means = [values[p.target.variable("mean")] for p in self.predictors]
        zeros = [np.zeros((len(p.target.y), p.width)) for p in self.predictors]
        return self.join(list(map(np.add, means, zeros)))

    @cached_property
    def _couplings(self) -> list[tuple[EffectBlock, EntityTerm, EffectBlock, EntityTerm]]:
        return list(couplings(self.blocks, self.blocks))

    @cached_property
    def _supports(self) -> dict[EntityCovariance, Ints]:
        """The entities at which each covariance is needed."""
        needed = defaultdict(list)
        for effects in self.blocks:
            for term in effects.terms:
                needed[term.covariance].append(effects.entities)
        return {covariance: np.unique(np.hstack(each)) for covariance, each in needed.items()}

    def _within(self, covariance: EntityCovariance, a: EffectBlock, b: EffectBlock) -> Any:
        """Where two blocks lie in `covariance` on its support."""
        support = self._supports[covariance]
        if len(a.entities) == len(b.entities) == len(support):
            return ...
        return np.ix_(support.searchsorted(a.entities), support.searchsorted(b.entities))

    def covariance(self, values: Values) -> Floats:
        """K, of shape (size, size)."""
        for covariance, support in self._supports.items():
            if covariance.priors or covariance not in self._grams:
                self._grams[covariance] = covariance.block(values, support, support)
        matrix = np.zeros((self.size, self.size))
        for a, term, b, other in self._couplings:
            block = self._grams[term.covariance][self._within(term.covariance, a, b)]
            matrix[a.place, b.place] += a.weight(term, values) * b.weight(other, values) * block
        return matrix

    def gradient(self, values: Values, cotangent: Floats) -> dict[str, Any]:
        """The gradient of sum(cotangent * K), after `covariance` has run at the same `values`."""
        gradient: dict[str, Any] = defaultdict(float)
        by_kernel: dict[KernelCovariance, Floats] = {}
        for a, term, b, other in self._couplings:
            covariance, block = term.covariance, cotangent[a.place, b.place]
            within = self._within(covariance, a, b)
            # The couplings come in mirror pairs, so each answers twice for its left weight.
            slope = 2 * b.weight(other, values) * (block * self._grams[covariance][within]).sum()
            stretch = values[term.stretch] if term.stretch else 1.0
            loading = values[term.loading]
            chosen = np.arange(len(loading)) == a.channel if np.ndim(loading) else 1.0
            gradient[term.loading] += slope * stretch**0.5 * chosen
            if term.stretch:
                gradient[term.stretch] += slope * a.weight(term, values) / (2 * stretch)
            if isinstance(covariance, KernelCovariance):
                total = by_kernel.setdefault(covariance, np.zeros_like(self._grams[covariance]))
                total[within] += a.weight(term, values) * b.weight(other, values) * block
        for covariance, total in by_kernel.items():
            gradient.update(covariance.gradient(values, self._supports[covariance], total))
        return gradient


def _rows_of_ones(blocks: Sequence[Ints], width: int) -> sparse.csr_array:
    """A sparse matrix with a row for each row of the `blocks`, which list its ones."""
    lengths = np.concatenate([np.full(len(block), block.shape[1]) for block in blocks])
    columns = np.concatenate([block.ravel() for block in blocks])
    pointers = np.append(0, np.cumsum(lengths))
    return sparse.csr_array((np.ones(len(columns)), columns, pointers), (len(lengths), width))
