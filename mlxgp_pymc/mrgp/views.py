"""The sources of the default structure: what attributes, relations and labels say of an entity."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from mlxgp_pymc.arrays import Bools, Floats
from mlxgp_pymc.gp import graphs
from mlxgp_pymc.mrgp.domain import Domain, main_effects
from mlxgp_pymc.mrgp.facts import Facts
from mlxgp_pymc.mrgp.matrices import dense, leading_directions, scale_rows, unit_rows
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
    lists_links = facts.kind == "links" or facts.closed
    links = domain.links(facts, end) if lists_links else domain.matrix(facts, end, facts.known)
    name, degree = facts.name_at(end), links.sum(axis=1)
    # Having no link is informative. Having no known value is not.
    seen = np.ones(len(degree), bool) if lists_links else degree > 0
    yield Source(f"{name}_degree", facts.name, _centred(_degree_features(degree), seen))
    yield Source(f"{name}_partners", facts.name, unit_rows(links))
    mean_of = scale_rows(links, 1 / np.maximum(degree, 1))
    for source in _spreadable(domain, facts.entities[1 - end], len(degree)):
        basis = dense(mean_of @ source.basis)
        basis = unit_rows(basis) if source.name == "counts" else basis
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
    graph = graphs.undirected(domain.links(facts, 0))
    if not graph.nnz:
        return
    size = graph.shape[0]
    yield Source(f"{facts.name}_nearby", facts.name, unit_rows(graphs.short_walks(graph)))
    # The extra degree stops small components and dangling chains from taking every direction.
    walk = graphs.normalised(graph, extra_degree=graph.sum() / size)
    directions = leading_directions(walk, COMMUNITIES, passes=10)
    strength = np.linalg.norm(walk @ directions, axis=0)
    yield Source(
        f"{facts.name}_communities", facts.name, unit_rows(walk @ directions * strength**3)
    )
    for source in _spreadable(domain, facts.entities[0], size):
        spread = graphs.diffuse(graph, dense(source.basis))
        spread = unit_rows(spread) if source.name == "counts" else spread
        yield replace(source, name=f"{facts.name}_spread_{source.name}", basis=spread)


def label_source(domain: Domain, facts: Facts) -> Source:
    """From another label: its value where that is known, and its average elsewhere."""
    rows, values = facts.rows[facts.known, 0], facts.values[facts.known]
    coded = (
        values[:, None] if facts.kind == "real" else np.eye(len(facts.classes))[values.astype(int)]
    )
    basis = np.zeros((domain.sizes(facts)[0], coded.shape[1]))
    basis[rows] = coded - coded.mean(axis=0)
    return Source(facts.name, facts.name, basis)


def _spreadable(domain: Domain, entity: str, size: int) -> Iterator[Source]:
    """The attributes of `entity`, narrow enough for a dense row for each of `size` entities."""
    features = domain.entities[entity].features
    for block in ("attributes", "counts"):
        source = linear(block, entity, getattr(features, block), block)
        if source.basis.shape[1] * size > DENSE_NUMBERS:
            source = source.compressed(int(np.clip(DENSE_NUMBERS // size, 32, 256)))
        if source.basis.shape[1]:
            yield source


def _degree_features(degree: Floats) -> Floats:
    """The log degree, and bumps along it that let its effect bend."""
    level = np.log1p(degree)
    level = (level - level.mean()) / (level.std() or 1.0)
    bumps = np.exp(-0.5 * (level[:, None] - np.arange(-2, 4)) ** 2 / 0.7**2)
    return np.column_stack([level, bumps])


def _centred(basis: Floats, seen: Bools) -> Floats:
    """`basis` about its mean over the entities `seen`, with the others put at that mean."""
    return (basis - basis[seen].mean(axis=0)) * seen[:, None]


def pooled(name: str, sources: list[Source]) -> Source:
    """One source whose covariance is the sum of those of `sources`."""
    bases = [sparse.csr_array(source.basis) for source in sources]
    return Source(name, name, sparse.hstack(bases, format="csr"))
