"""The sources of the default structure: what attributes, relations and labels say of an entity."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from mlxgp_pymc.arrays import Bools, Floats
from mlxgp_pymc.gp import graphs
from mlxgp_pymc.mrgp.domain import Domain, main_effects
from mlxgp_pymc.mrgp.facts import Facts
from mlxgp_pymc.mrgp.matrices import Matrix, dense, leading_directions, scale_rows, unit_rows
from mlxgp_pymc.mrgp.sources import GaussianKernel, KernelSource, Source, linear, typical_distance

DENSE_NUMBERS = 8_000_000
FEW_ATTRIBUTES = 4
COMMUNITIES = 32
TASTES = 16


def attribute_sources(domain: Domain, entity: str, landmarks: int) -> Iterator[Source]:
    """Linear kernels on the attributes, and Gaussian ones at one or two lengthscales."""
    features = domain.entities[entity].features
    inputs = features.attributes
    yield linear("attributes", entity, inputs, "attributes")
    yield linear("counts", entity, features.counts, "counts")
    yield linear("topics", entity, features.topics, "topics")
    if not np.ptp(inputs, axis=0).any():
        return
    shares = {"smooth": 0.6} | ({"local": 0.2} if inputs.shape[1] <= FEW_ATTRIBUTES else {})
    for name, share in shares.items():
        kernel = GaussianKernel(lengthscale := share * typical_distance(inputs))
        centre = np.zeros(inputs.shape[1])
        source = KernelSource(
            f"attributes_{name}", entity, kernel, inputs, "attributes", centre, "", landmarks
        )
        yield source.at({"_ls": lengthscale})


def pattern_sources(domain: Domain, facts: Facts, end: int) -> Iterator[Source]:
    """From which pairs are listed: how many an entity is in, with whom, and with whose like."""
    links = domain.pattern(facts, end)
    name, degree, popularity = facts.name_at(end), links.sum(axis=1), links.sum(axis=0)
    if not links.nnz:
        return
    # Having no link is informative. Having no known value is not.
    seen = np.ones(len(degree), bool) if facts.lists_links else degree > 0
    if not (facts.is_directed and end):
        degrees = [degree, popularity] if facts.is_directed else [degree]
        basis = _centred(_degree_features(degrees, seen), seen)
        yield Source(f"{facts.name}_degree", facts.name, basis).compressed(6 * len(degrees))
    yield Source(f"{name}_partners", facts.name, unit_rows(links))
    # A well-connected partner says more of an entity's kind than an obscure one.
    weighted = sparse.csr_array(links * np.sqrt(popularity))
    mean_of = scale_rows(weighted, 1 / np.maximum(weighted.sum(axis=1), 1))
    for source in _spreadable(domain, facts.entities[1 - end], len(degree)):
        basis = mean_of @ source.basis
        basis = unit_rows(basis) if source.name == "topics" else basis
        yield Source(f"{name}_partner_{source.name}", facts.name, _centred(basis, seen))


def value_sources(domain: Domain, facts: Facts, end: int) -> Iterator[Source]:
    """From a relation's values: an entity's level in it, and what sets its values apart."""
    name, known = facts.name_at(end), facts.known
    if not np.ptp(facts.values[known]):
        return
    sizes = domain.sizes(facts)
    effects, residual = main_effects(facts.rows[known], facts.values[known], sizes, facts.symmetric)
    yield Source(f"{name}_level", facts.name, effects[end][:, None])
    count = domain.matrix(facts, end, known).sum(axis=1)
    tastes = scale_rows(domain.matrix(facts, end, known, residual), (count + 1) ** -0.5)
    yield Source(f"{name}_tastes", facts.name, tastes).compressed(TASTES)


def graph_sources(domain: Domain, facts: Facts) -> Iterator[Source]:
    """From links within one type: who is near, the communities, and attributes spread around."""
    spreadable = list(_spreadable(domain, facts.entities[0], domain.sizes(facts)[0]))
    for suffix, links in domain.graphs(facts, 0).items():
        name, graph = facts.name + suffix, graphs.undirected(links)
        if not graph.nnz:
            continue
        yield Source(f"{name}_nearby", facts.name, unit_rows(graphs.short_walks(graph)))
        # Spread topics are wide enough to trace the communities themselves.
        if not any(source.name == "topics" for source in spreadable):
            yield Source(f"{name}_communities", facts.name, _communities(graph))
        for source in spreadable:
            spread = graphs.diffuse(graph, dense(source.basis))
            basis = unit_rows(spread) if source.name == "topics" else spread
            yield replace(source, name=f"{name}_spread_{source.name}", basis=basis)


def label_source(domain: Domain, facts: Facts) -> Source:
    """From another label: its value where that is known, and its average elsewhere."""
    rows, values = facts.rows[facts.known, 0], facts.values[facts.known]
    coded = (
        values[:, None] if facts.kind == "real" else np.eye(len(facts.classes))[values.astype(int)]
    )
    basis = np.zeros((domain.sizes(facts)[0], coded.shape[1]))
    basis[rows] = coded - coded.mean(axis=0)
    return Source(facts.name, facts.name, basis)


def _communities(graph: sparse.csr_array) -> Matrix:
    """Each node's direction in the span of the graph's leading eigenvectors."""
    # The extra degree stops small components and dangling chains from taking every direction.
    walk = graphs.normalised(graph, extra_degree=graph.sum() / graph.shape[0])
    scores = walk @ leading_directions(walk, COMMUNITIES, passes=10)
    return unit_rows(scores * np.linalg.norm(scores, axis=0) ** 3)


def _spreadable(domain: Domain, entity: str, size: int) -> Iterator[Source]:
    """The attributes of `entity`, narrow enough for a dense row for each of `size` entities."""
    features = domain.entities[entity].features
    for block in ("attributes", "topics"):
        source = linear(block, entity, getattr(features, block), block)
        if source.basis.shape[1] * size > DENSE_NUMBERS:
            source = source.compressed(int(np.clip(DENSE_NUMBERS // size, 32, 256)))
        if source.basis.shape[1]:
            yield source


def _degree_features(degrees: list[Floats], seen: Bools) -> Floats:
    """A grid of bumps over the standardised log degrees, which amounts to a Gaussian kernel."""
    features = np.ones((len(seen), 1))
    for level in np.log1p(degrees):
        level = np.clip((level - level[seen].mean()) / max(level[seen].std(), 0.1), -4, 5)
        bumps = np.exp(-(((level[:, None] - np.arange(-5, 7, 1.5)) / 1.5) ** 2))
        features = (features[:, :, None] * bumps[:, None, :]).reshape(len(seen), -1)
    return features


def _centred(basis: Floats, seen: Bools) -> Floats:
    """`basis` about its mean over the entities `seen`, with the others put at that mean."""
    return (basis - basis[seen].mean(axis=0)) * seen[:, None]


def pooled(name: str, sources: list[Source]) -> Source:
    """One source whose covariance is the sum of those of `sources`."""
    bases = [sparse.csr_array(source.basis) for source in sources]
    return Source(name, name, sparse.hstack(bases, format="csr"))
