"""The default pair terms: the reverse pair, other relations, paths, likeness and covariates."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse

from mlxgp_pymc.gp import graphs
from mlxgp_pymc.mrgp.matrices import scale_rows
from mlxgp_pymc.mrgp.observations.attributes import encode
from mlxgp_pymc.mrgp.observations.dataset import RelationalData
from mlxgp_pymc.mrgp.observations.entities import EntityTable, whole_table
from mlxgp_pymc.mrgp.observations.targets import TrainingSet
from mlxgp_pymc.mrgp.observations.values import ObservedValues
from mlxgp_pymc.mrgp.terms import pair_features as features
from mlxgp_pymc.mrgp.terms import paths
from mlxgp_pymc.mrgp.terms.covariances import BasisCovariance, similarity
from mlxgp_pymc.mrgp.terms.pair_features import OTHER, OWN, Chain, NearestNeighbours, PairFeatures

OWN_PATHS = "shared_partners", "three_steps", "path_length", "degrees"
PATH_SCALES, MOST_VISITS = (1.5, 8.0), 600
MANY_RELATIONS = 8  # Walks along two different relations grow with the square of their number.
MOST_ATTRIBUTES_COMPARED, MOST_ENTITIES_COMPARED = 30, 3000
COVARIATE_KNOTS = 7
NEIGHBOURS, NEIGHBOUR_DECAY = 10, 0.8
MOST_PRODUCTS, PRODUCT_NUMBERS = 200, 8_000_000


class DefaultPairs:
    """Makes each relation's matrices once, however many targets read them.

    `matrices` has the user's similarities by entity type, and `similarities` their covariances.
    """

    def __init__(self, data: RelationalData, matrices: Mapping[str, pd.DataFrame]) -> None:
        self.data, self.matrices, self.neighbours = data, matrices, cache(self._neighbours)
        self.similarities = {n: similarity(m, data.entities[n]) for n, m in matrices.items()}
        self.relations = [observed for observed in data.observed.values() if observed.is_relation]
        self.are_few = len(self.relations) <= MANY_RELATIONS
        self.values, self.graphs = cache(self._values), cache(self._graphs)

    def features(self, target: TrainingSet, with_own_paths: bool) -> Iterator[PairFeatures]:
        """What each pair term of the relation `target` regresses on."""
        own = self.data.observed[target.name]
        others = [other for other in self.relations if other is not own]
        if own.is_directed:
            reverse = tuple(map(_without_self_links, self.values(own, 1)))
            yield features.PairValues("reverse", [sum(OWN)] * len(reverse), reverse)
        for other in others:
            orders = other.entities, other.entities[::-1]
            ends = [end for end in (0, 1) if orders[end] == own.entities]
            ends = ends[:1] if own.symmetric or other.symmetric else ends
            if found := tuple(matrix for end in ends for matrix in self.values(other, end)):
                yield features.PairValues(other.name, [sum(OTHER)] * len(found), found)
        if with_own_paths:
            yield from self._own_paths(own)
        if self.are_few:
            for other in others:
                yield from self._paths_through(other, own)
        if own.within_type:
            yield from _likeness(self.data.entities[own.entities[0]])
        # Beside paths, attributes shape the factors too weakly to serve new entities.
        nearest = [
            self.neighbours(e) if with_own_paths or e in self.matrices else None
            for e in own.entities
        ]
        if any(nearest):
            yield self._similar_pairs(own, *nearest)
        if self.similarities.keys() >= set(own.entities):
            yield _product([self.similarities[entity] for entity in own.entities], target)
        yield from _covariates(target)

    def share_in_short_cycles(self, observed: ObservedValues) -> float:
        """Among a sample of a relation's links, the share that lie on a cycle of three or four."""
        graph = _undirected(self.data.pattern(observed, 0), observed)
        rows = np.column_stack(graph.nonzero())[:: graph.nnz // 2000 + 1]
        return float(np.mean(paths.distances(graph, rows, graph.shape[0]) <= 3))

    def _values(self, observed: ObservedValues, end: int) -> Chain:
        """A relation's links and its unknown pairs, or else its standardised values and pattern."""
        data, known = self.data, observed.known
        if observed.lists_links:
            unknown = [] if known.all() else [data.matrix(observed, end, ~known)]
            return data.pattern(observed, end), *unknown
        counts = data.matrix(observed, end, known, np.ones(known.sum()))
        return sparse.csr_array(data.vectors(observed, end, True) * counts.power(-1)), counts.sign()

    def _graphs(self, observed: ObservedValues, end: int) -> dict[str, sparse.csr_array]:
        found = self.data.graphs(observed, end)
        if not observed.within_type:
            return found
        return {suffix: _without_self_links(graph) for suffix, graph in found.items()}

    def _own_paths(self, own: ObservedValues) -> Iterator[PairFeatures]:
        first, second, both = *OWN, sum(OWN)
        for suffix, links in self.graphs(own, 0).items():
            back = self.graphs(own, 1)[suffix]
            graph, three = _undirected(links, own), [(links, _normalised(back), back)]
            if own.within_type:
                two = [(graph, graph), (_by_rarity(graph), graph)]
                if own.is_directed:
                    two += product((links, back), (links, back))
                    three.append((graph, _normalised(graph), graph))
                yield features.WalkCounts(f"shared_partners{suffix}", [both] * len(two), tuple(two))
            yield features.WalkCounts(f"three_steps{suffix}", [both] * len(three), tuple(three))
            offset, scales = 0 if own.within_type else links.shape[0], np.array(PATH_SCALES)
            reads = [both] * (len(scales) + 1)
            name = f"path_length{suffix}"
            yield features.PathLength(name, reads, graph, offset, scales, MOST_VISITS)
            # That an end has no other link says little of a partner that is itself unknown.
            reads = [both, both, first, both, both, second, both, both]
            reads += [first, second] * own.is_directed
            yield features.Degrees(f"degrees{suffix}", reads, links)

    def _paths_through(self, other: ObservedValues, own: ObservedValues) -> Iterator[PairFeatures]:
        """Walks of two steps along `other` and a later relation, and along it and `own`."""
        later = [r for r in self.relations[self.relations.index(other) :] if r is not own]
        for name, seconds in {f"{other.name}_paths": later, f"{other.name}_and_own": [own]}.items():
            chains, reads = [], []
            orders = [order for second in seconds for order in ((other, second), (second, other))]
            for order in dict.fromkeys(orders):
                flags = sum((OWN if step is own else OTHER)[end] for end, step in enumerate(order))
                steps = map(self._steps, order, own.entities)
                for (first, via), (last, through) in product(*steps):
                    if via == through:
                        chains.append((first, last))
                        reads.append(flags)
            if chains:
                yield features.WalkCounts(name, reads, tuple(chains))

    def _steps(self, observed: ObservedValues, entity: str) -> list[tuple[sparse.csr_array, str]]:
        """The graphs of `observed` that lead from the type `entity`, and the types they reach."""
        ends = [end for found, end in self.data.ends_at(entity) if found is observed]
        return [
            (g, observed.entities[1 - end])
            for end in ends
            for g in self.graphs(observed, end).values()
        ]

    def _neighbours(self, entity: str) -> NearestNeighbours | None:
        entities, decays = self.data.entities[entity], NEIGHBOUR_DECAY ** np.arange(NEIGHBOURS)
        has_attributes = entities.attributes.size and len(entities) <= MOST_ENTITIES_COMPARED
        if entity in self.matrices or has_attributes:
            return NearestNeighbours.of(entities, self.matrices.get(entity), decays)
        return None

    def _similar_pairs(
        self, own: ObservedValues, first: NearestNeighbours | None, second: NearestNeighbours | None
    ) -> PairFeatures:
        values, *unknown = self.values(own, 0)
        if own.lists_links:  # An unknown pair counts as the usual one.
            rate = values.nnz / max(np.prod(values.shape) - sum(u.nnz for u in unknown), 1)
            # An average of neighbours' links stays well short of one, even where it is decisive.
            values = 5 * sum((rate * matrix for matrix in unknown), values)
        choices = {OWN[1]: (first, None), OWN[0]: (None, second)}
        # Within one type, the neighbours of both ends could swap them, and so read the pair.
        choices |= {0: (first, second)} if first and second and not own.within_type else {}
        found = {reads: ends for reads, ends in choices.items() if any(ends)}
        return features.SimilarPairs("similar_pairs", list(found), values, tuple(found.values()))


def _undirected(links: sparse.csr_array, observed: ObservedValues) -> sparse.csr_array:
    """The graph of `links`. Between two types, the second's nodes follow the first's."""
    if observed.within_type:
        return graphs.undirected(links)
    return sparse.block_array([[None, links], [links.T, None]], format="csr")


def _normalised(links: sparse.csr_array) -> sparse.csr_array:
    """Each link over the root of the product of the degrees at its ends."""
    rows, columns = (np.maximum(links.sum(axis=axis), 1) ** -0.5 for axis in (1, 0))
    return sparse.csr_array(scale_rows(links, rows) * columns)


def _by_rarity(links: sparse.csr_array) -> sparse.csr_array:
    """Each link over the number of links at its far end (Zhou, Lu and Zhang 2009)."""
    return sparse.csr_array(links / np.maximum(links.sum(axis=0), 1))


def _without_self_links(matrix: sparse.csr_array) -> sparse.csr_array:
    return matrix - sparse.diags_array(matrix.diagonal()) if matrix.diagonal().any() else matrix


def _likeness(entities: EntityTable) -> Iterator[PairFeatures]:
    """Each attribute is compared on its own, unless there are many."""
    encoded = entities.attributes
    origins = encoded.encoder.origins
    groups: np.ndarray = 2.0 * (origins[:, None] == np.unique(origins))
    if groups.shape[1] > MOST_ATTRIBUTES_COMPARED:
        groups = groups.mean(axis=1, keepdims=True)
    groups = np.pad(groups, ((0, encoded.attributes.shape[1] - len(groups)), (0, 0)))
    if width := groups.shape[1] + 2 * bool(encoded.counts.shape[1]):
        yield features.Likeness("likeness", [0] * width, (entities,), groups)


def _product(ends: list[BasisCovariance], target: TrainingSet) -> PairFeatures:
    """The leading eigenfunctions of the product, as many as the observations leave room for."""
    variances = np.outer(*((end.basis**2).sum(axis=0) for end in ends))
    width = int(np.clip(PRODUCT_NUMBERS // len(target.y), 16, MOST_PRODUCTS))
    leading = np.argsort(-variances, axis=None, kind="stable")[:width]
    columns = np.column_stack(np.unravel_index(leading, variances.shape))
    return features.KernelProduct("similarity_product", [0] * len(leading), tuple(ends), columns)


def _covariates(target: TrainingSet) -> Iterator[PairFeatures]:
    """A linear term for each, and a smooth one if it has many values."""
    for column, cells in () if target.covariates is None else target.covariates.items():
        encoded = encode(whole_table(cells.to_frame(), f"the relation {target.name!r}"))
        if width := encoded.attributes.shape[1] + encoded.counts.shape[1]:
            yield features.Covariate(str(column), [0] * width, column, encoded.encoder)
        if len(distinct := np.unique(encoded.attributes[:, :1])) > COVARIATE_KNOTS:
            knots = np.quantile(distinct, np.linspace(0, 1, COVARIATE_KNOTS))
            reads = [0] * len(knots)
            yield features.Covariate(f"{column}_smooth", reads, column, encoded.encoder, knots)
