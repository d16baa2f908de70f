"""What is known of a pair itself, as columns of numbers.

To add a pair term, write a `PairFeatures` here, mark it as a `record`, and yield it from
`default_pairs.py`. Fitting, sampling, ranking, saving and `variance_by_source` then include it.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import matmul
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.stationary import squared_distances
from mlxgp_pymc.mrgp.matrices import Matrix, chunks, dense
from mlxgp_pymc.mrgp.observations.attributes import AttributeEncoder
from mlxgp_pymc.mrgp.observations.entities import EntityTable, whole_table
from mlxgp_pymc.mrgp.records import record
from mlxgp_pymc.mrgp.terms import paths
from mlxgp_pymc.mrgp.terms.covariances import BasisCovariance, places_among, typical_distance

type Chain = tuple[sparse.csr_array, ...]

# What a feature reads: the target's other values at each end, or another relation's.
OWN, OTHER = (1, 2), (4, 8)


@dataclass(frozen=True, eq=False)
class PairFeatures(ABC):
    """Features of about unit size. None may depend on the value of its own pair.

    `reads` has an entry for each: the sum of the flags `OWN` and `OTHER` that apply to it. A pair
    with an entity that has no such values is predicted without that feature.
    """

    name: str
    reads: list[int]

    @property
    def width(self) -> int:
        return len(self.reads)

    @property
    def is_symmetric(self) -> bool:
        """Whether both orders of a pair are known to give the same, in an undirected relation."""
        return False

    @abstractmethod
    def __call__(self, rows: Ints, covariates: pd.DataFrame | None) -> Floats:
        """(m, width) at `rows`, (m, 2). A position past the end of its table is a new entity."""

    def extended(self, new: Mapping[str, EntityTable]) -> Self:
        """The same features, given `new` entities by type, which follow the others."""
        return self

    def near(self, end: int, owners: Ints) -> list[Matrix]:
        """Weights on the partners that may stand out for `owners`, who are at `end`."""
        return []


@record
@dataclass(frozen=True, eq=False)
class PairValues(PairFeatures):
    """The pair's cell in each of some `matrices`."""

    matrices: Chain

    def __call__(self, rows: Ints, covariates: pd.DataFrame | None) -> Floats:
        return np.column_stack([paths.cells_at(matrix, rows) for matrix in self.matrices])

    def near(self, end: int, owners: Ints) -> list[Matrix]:
        return [abs(_rows(matrix.T if end else matrix, owners)) for matrix in self.matrices]


@record
@dataclass(frozen=True, eq=False)
class WalkCounts(PairFeatures):
    """log(1 + the weight of the walks between the ends) along each of `chains`.

    Two steps count shared partners (Liben-Nowell and Kleinberg 2007). Three also find the links
    between unlike entities (Kovacs et al. 2019). See `paths.walks`.
    """

    chains: tuple[Chain, ...]

    @property
    def is_symmetric(self) -> bool:
        return set(self.reads) == {sum(OWN)}

    def __call__(self, rows: Ints, covariates: pd.DataFrame | None) -> Floats:
        return np.log1p(np.column_stack([paths.walks(chain, rows) for chain in self.chains]))

    def near(self, end: int, owners: Ints) -> list[Matrix]:
        return [_reached(chain, end, owners) for chain in self.chains]


@record
@dataclass(frozen=True, eq=False)
class PathLength(PairFeatures):
    """How far apart the ends are in `graph`, from 0 to 1 at each of `scales`, and whether no path
    joins them. One cycle sets the distance of all its links, so a free curve would overfit.

    The second end's nodes start at `offset`.
    """

    graph: sparse.csr_array
    offset: int
    scales: Floats
    most_visits: int
    is_symmetric = True

    def __call__(self, rows: Ints, covariates: pd.DataFrame | None) -> Floats:
        size, nodes = self.graph.shape[0], rows + np.array([0, self.offset])
        nodes[rows[:, 0] >= (self.offset or size), 0] = size
        found = paths.distances(self.graph, nodes, self.most_visits)
        beyond = np.nan_to_num(found, nan=1e6, posinf=1e6) - (3 if self.offset else 2)
        curves = -np.expm1(-np.maximum(beyond, 0)[:, None] / self.scales)
        return np.column_stack([curves, np.isinf(found)])


@record
@dataclass(frozen=True, eq=False)
class Degrees(PairFeatures):
    """How many other `links` each end has: three features of each, two of both and, for a directed
    graph, one of each for the links that run the other way."""

    links: sparse.csr_array

    def __call__(self, rows: Ints, covariates: pd.DataFrame | None) -> Floats:
        own, (i, j) = paths.cells_at(self.links, rows), rows.T
        out, into = (np.append(self.links.sum(axis=axis), 0) for axis in (1, 0))
        degrees = out.take(i, mode="clip") - own, into.take(j, mode="clip") - own
        first, second = np.log1p(degrees)
        each = [side for d in degrees for side in (d == 0, d == 1, np.log1p(d))]
        back = np.log1p([into.take(i, mode="clip"), out.take(j, mode="clip")])
        both = np.sqrt(first * second), np.abs(first - second)
        return np.column_stack([*each, *both, *back][: self.width])


@record
@dataclass(frozen=True, eq=False)
class NearestNeighbours:
    """`weights` on the most similar other `entities`, which fall with their rank as `decays` do.

    With a similarity matrix, they have a row for each of its `ids`, and `places` has each entity's
    row. Without one, attributes decide who is similar.
    """

    entities: EntityTable
    ids: pd.Index | None
    decays: Floats
    weights: sparse.csr_array
    places: Ints

    @classmethod
    def of(cls, entities: EntityTable, matrix: pd.DataFrame | None, decays: Floats) -> Self:
        places: Ints
        if matrix is None:
            ids, places, cells = None, np.arange(len(entities)), _alike(entities, entities)
        else:
            ids, places = matrix.index, places_among(matrix.index, entities)
            cells = np.maximum(matrix.to_numpy() + matrix.to_numpy().T, 0)[:, places]
        cells[places, np.arange(len(places))] = 0
        return cls(entities, ids, decays, _by_rank(cells, entities, decays), places)

    def extended(self, new: Mapping[str, EntityTable]) -> Self:
        if (added := new.get(self.entities.name)) is None:
            return self
        if self.ids is not None:
            return replace(self, places=np.append(self.places, places_among(self.ids, added)))
        rows = _by_rank(_alike(added, self.entities), self.entities, self.decays)
        weights = sparse.vstack([self.weights, rows], format="csr")
        return replace(self, weights=weights, places=np.arange(weights.shape[0]))


@record
@dataclass(frozen=True, eq=False)
class SimilarPairs(PairFeatures):
    """The average of the target's `values` once an end is replaced by its nearest neighbours
    (Ezzat et al. 2017). Each feature has the neighbours of each end, or None to keep that end."""

    values: sparse.csr_array
    neighbours: tuple[tuple[NearestNeighbours | None, ...], ...]

    def __call__(self, rows: Ints, covariates: pd.DataFrame | None) -> Floats:
        return np.column_stack([paths.walks(chain, rows) for chain in self._chains])

    def near(self, end: int, owners: Ints) -> list[Matrix]:
        return [_reached(chain, end, owners) for chain in self._chains]

    @cached_property
    def _chains(self) -> list[Chain]:
        chains = []
        for ends in self.neighbours:
            first, last = (None if end is None else end.weights[end.places] for end in ends)
            if last is None:
                chains.append((first, sparse.csr_array(self.values.T)))
            else:
                chains.append((self.values if first is None else first @ self.values, last))
        return chains

    def extended(self, new: Mapping[str, EntityTable]) -> Self:
        found = (tuple(end and end.extended(new) for end in ends) for ends in self.neighbours)
        return replace(self, neighbours=tuple(found))


@record
@dataclass(frozen=True, eq=False)
class KernelProduct(PairFeatures):
    """A basis of the Kronecker product of two covariances (Ben-Hur and Noble 2005).

    Each feature is the product of one of `columns`, (width, 2), of each end's basis.
    """

    ends: tuple[BasisCovariance, ...]
    columns: Ints

    def __call__(self, rows: Ints, covariates: pd.DataFrame | None) -> Floats:
        left, right = (end.basis[:, at] for end, at in zip(self.ends, self.columns.T, strict=True))
        return left[rows[:, 0]] * right[rows[:, 1]]

    def extended(self, new: Mapping[str, EntityTable]) -> Self:
        ends = (end.extended(new[end.origin]) if end.origin in new else end for end in self.ends)
        return replace(self, ends=tuple(ends))


@record
@dataclass(frozen=True, eq=False)
class Likeness(PairFeatures):
    """How alike two entities of one type are: exp(-distance) over each group of attributes, and
    the cosine of their counts and of their topics.

    `groups`, (attributes, groups), weighs the differences. `tables` has the entities, in order.
    """

    tables: tuple[EntityTable, ...]
    groups: Floats
    is_symmetric = True

    def __call__(self, rows: Ints, covariates: pd.DataFrame | None) -> Floats:
        (attributes, counts, topics), pieces = self._stacked, []
        for run in chunks(len(rows), attributes.shape[1] + topics.shape[1]):
            i, j = rows[run].T
            columns = [np.exp(-np.abs(attributes[i] - attributes[j]) @ self.groups)]
            if counts.shape[1]:
                columns.append(paths.walks((counts, counts), rows[run]))
                columns.append((topics[i] * topics[j]).sum(axis=1))
            pieces.append(np.column_stack(columns))
        return np.vstack(pieces)

    def near(self, end: int, owners: Ints) -> list[Matrix]:
        attributes, _, topics = self._stacked
        points = np.hstack([attributes, topics])
        return [1 / (1 + squared_distances(points[owners], points))]

    @cached_property
    def _stacked(self) -> tuple[Floats, sparse.csr_array, Floats]:
        each = [table.attributes for table in self.tables]
        counts = sparse.vstack([encoded.counts for encoded in each], format="csr")
        return np.vstack([e.attributes for e in each]), counts, np.vstack([e.topics for e in each])

    def extended(self, new: Mapping[str, EntityTable]) -> Self:
        name = self.tables[0].name
        return replace(self, tables=(*self.tables, new[name])) if name in new else self


@record
@dataclass(frozen=True, eq=False)
class Covariate(PairFeatures):
    """The user's `column`, encoded as an attribute is, or else Gaussian bumps at `knots` on it."""

    column: Hashable
    encoder: AttributeEncoder
    knots: Floats | None = None
    is_symmetric = True

    def __call__(self, rows: Ints, covariates: pd.DataFrame | None) -> Floats:
        if covariates is None:
            raise ValueError(f"These pairs lack the covariate {self.column!r}.")
        encoded = self.encoder.encode(whole_table(covariates[[self.column]], "the pairs"))
        if self.knots is None:
            return np.hstack([encoded.attributes, dense(encoded.counts)])
        places = np.arange(self.width)
        gaps = np.interp(encoded.attributes[:, :1], self.knots, places) - places
        return np.exp(-0.5 * gaps**2)


def _alike(some: EntityTable, others: EntityTable) -> Floats:
    """A Gaussian kernel on attributes, rounded so that ties stay ties."""
    left, right = (
        np.hstack([t.attributes.attributes, t.attributes.topics]) for t in (some, others)
    )
    return np.exp(-squared_distances(left, right) / typical_distance(right) ** 2).round(9)


def _by_rank(similarities: Floats, entities: EntityTable, decays: Floats) -> sparse.csr_array:
    """Rows that sum to one. Ties go by id, so that the order of the table does not matter."""
    by_id = np.argsort(entities.ids.map(str))
    nearest = by_id[np.argsort(-similarities[:, by_id], axis=1, kind="stable")[:, : len(decays)]]
    weights = np.take_along_axis(similarities, nearest, axis=1) * decays[: nearest.shape[1]]
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    owners = np.repeat(np.arange(len(nearest)), nearest.shape[1])
    return sparse.csr_array((weights.ravel(), (owners, nearest.ravel())), similarities.shape)


def _reached(chain: Chain, end: int, owners: Ints) -> sparse.csr_array:
    """The weight of the walks along `chain` between `owners`, at `end`, and every partner."""
    *steps, last = chain
    steps = [last, *(step.T for step in steps[::-1])] if end else [*steps, last.T]
    return reduce(matmul, steps[1:], _rows(steps[0], owners))


def _rows(matrix: Any, owners: Ints) -> sparse.csr_array:
    """The rows of `owners`, which are empty for new entities."""
    known = np.flatnonzero(owners < matrix.shape[0])
    choice = np.ones(len(known)), (known, owners[known])
    return sparse.csr_array(choice, (len(owners), matrix.shape[0])) @ matrix
