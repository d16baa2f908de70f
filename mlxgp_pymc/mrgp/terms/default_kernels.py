"""The default covariances: what attributes, relations and labels say of an entity."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pymc as pm
from scipy import sparse

from mlxgp_pymc.arrays import Bools, Floats
from mlxgp_pymc.gp import graphs
from mlxgp_pymc.gp.kernels import Kernel
from mlxgp_pymc.mrgp.matrices import Matrix, dense, leading_directions, scale_rows, unit_rows
from mlxgp_pymc.mrgp.observations.dataset import RelationalData, main_effects
from mlxgp_pymc.mrgp.observations.values import ObservedValues
from mlxgp_pymc.mrgp.terms.covariances import (
    BasisCovariance,
    KernelCovariance,
    linear,
    typical_distance,
)

DENSE_NUMBERS = 8_000_000
FEW_ATTRIBUTES = 4
COMMUNITIES = 32
TASTES = 16


def attribute_kernels(
    data: RelationalData, entity: str, landmarks: int
) -> Iterator[BasisCovariance]:
    """Linear kernels on the attributes, and Gaussian ones at one or two lengthscales."""
    features = data.entities[entity].attributes
    inputs = features.attributes
    yield linear("attributes", entity, inputs, "attributes")
    yield linear("counts", entity, features.counts, "counts")
    yield linear("topics", entity, features.topics, "topics")
    if not np.ptp(inputs, axis=0).any():
        return
    shares = {"smooth": 0.6} | ({"local": 0.2} if inputs.shape[1] <= FEW_ATTRIBUTES else {})
    for name, share in shares.items():
        kernel = Kernel(pm.gp.cov.ExpQuad, ls=(lengthscale := share * typical_distance(inputs)))
        centre = np.zeros(inputs.shape[1])
        covariance = KernelCovariance(
            f"attributes_{name}", entity, kernel, inputs, "attributes", centre, "", landmarks
        )
        yield covariance.at({"_ls": lengthscale})


def pattern_kernels(
    data: RelationalData, observed: ObservedValues, end: int
) -> Iterator[BasisCovariance]:
    """From which pairs are listed: how many an entity is in, with whom, and with whose like."""
    links = data.pattern(observed, end)
    name, degree, popularity = observed.name_at(end), links.sum(axis=1), links.sum(axis=0)
    if not links.nnz:
        return
    # Having no link is informative. Having no known value is not.
    seen = degree > 0
    if observed.lists_links:
        unknown = data.matrix(observed, end, ~observed.known).sum(axis=1)
        seen |= unknown < links.shape[1] - observed.within_type
    kernel = partial(BasisCovariance, origin=observed.name, leftover=1.0 * ~seen)
    if not (observed.is_directed and end):
        degrees = [degree, popularity] if observed.is_directed else [degree]
        bumps = kernel(f"{observed.name}_degree", basis=_degree_features(degrees, seen))
        if standard := bumps.standardised():
            yield standard.compressed(6 * len(degrees))
    yield kernel(f"{name}_partners", basis=unit_rows(links))
    # A well-connected partner says more of an entity's kind than an obscure one.
    weighted = sparse.csr_array(links * np.sqrt(popularity))
    mean_of = scale_rows(weighted, 1 / np.maximum(weighted.sum(axis=1), 1))
    for covariance in _spreadable(data, observed.entities[1 - end], len(degree)):
        basis = mean_of @ covariance.basis
        basis = unit_rows(basis) if covariance.name == "topics" else basis
        yield kernel(f"{name}_partner_{covariance.name}", basis=basis)


def value_kernels(
    data: RelationalData, observed: ObservedValues, end: int
) -> Iterator[BasisCovariance]:
    """From a relation's values: an entity's level in it, and what sets its values apart."""
    name, known = observed.name_at(end), observed.known
    if not np.ptp(observed.values[known]):
        return
    sizes = data.sizes(observed)
    effects, residual = main_effects(
        observed.rows[known], observed.values[known], sizes, observed.symmetric
    )
    yield BasisCovariance(f"{name}_level", observed.name, effects[end][:, None])
    count = data.matrix(observed, end, known).sum(axis=1)
    tastes = scale_rows(data.matrix(observed, end, known, residual), (count + 1) ** -0.5)
    yield BasisCovariance(f"{name}_tastes", observed.name, tastes).compressed(TASTES)


def graph_kernels(data: RelationalData, observed: ObservedValues) -> Iterator[BasisCovariance]:
    """From links within one type: who is near, the communities, and attributes spread around."""
    spreadable = list(_spreadable(data, observed.entities[0], data.sizes(observed)[0]))
    for suffix, links in data.graphs(observed, 0).items():
        name, graph = observed.name + suffix, graphs.undirected(links)
        if not graph.nnz:
            continue
        yield BasisCovariance(f"{name}_nearby", observed.name, unit_rows(graphs.short_walks(graph)))
        # Spread topics are wide enough to trace the communities themselves.
        if not any(covariance.name == "topics" for covariance in spreadable):
            yield BasisCovariance(f"{name}_communities", observed.name, _communities(graph))
        for covariance in spreadable:
            spread = graphs.diffuse(graph, dense(covariance.basis))
            basis = unit_rows(spread) if covariance.name == "topics" else spread
            title = f"{name}_spread_{covariance.name}"
            yield replace(covariance, name=title, origin=observed.name, basis=basis)


def label_kernel(data: RelationalData, observed: ObservedValues) -> BasisCovariance:
    """From another label: its value where that is known, and its average elsewhere."""
    rows, values = observed.rows[observed.known, 0], observed.values[observed.known]
    coded = values[:, None]
    if observed.kind != "real":
        coded = 1.0 * (coded == np.arange(len(observed.classes)))
    basis = np.zeros((data.sizes(observed)[0], coded.shape[1]))
    basis[rows] = coded - coded.mean(axis=0)
    return BasisCovariance(observed.name, observed.name, basis)


def _communities(graph: sparse.csr_array) -> Matrix:
    """Each node's direction in the span of the graph's leading eigenvectors."""
    # The extra degree stops small components and dangling chains from taking every direction.
    walk = graphs.normalised(graph, extra_degree=graph.sum() / graph.shape[0])
    scores = walk @ leading_directions(walk, COMMUNITIES, passes=10)
    return unit_rows(scores * np.linalg.norm(scores, axis=0) ** 3)


def _spreadable(data: RelationalData, entity: str, size: int) -> Iterator[BasisCovariance]:
    """The attributes of `entity`, narrow enough for a dense row for each of `size` entities."""
    features = data.entities[entity].attributes
    for block in ("attributes", "topics"):
        covariance = linear(block, entity, getattr(features, block), block)
        if covariance.width * size > DENSE_NUMBERS:
            covariance = covariance.compressed(int(np.clip(DENSE_NUMBERS // size, 32, 256)))
        if covariance.width:
            yield covariance


def _degree_features(degrees: list[Floats], seen: Bools) -> Floats:
    """A grid of bumps over the standardised log degrees, which amounts to a Gaussian kernel."""
    features = np.ones((len(seen), 1))
    for level in np.log1p(degrees):
        level = np.clip((level - level[seen].mean()) / max(level[seen].std(), 0.1), -4, 5)
        bumps = np.exp(-(((level[:, None] - np.arange(-5, 7, 1.5)) / 1.5) ** 2))
        features = (features[:, :, None] * bumps[:, None, :]).reshape(len(seen), -1)
    return features
