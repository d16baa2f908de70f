"""The paper's additive model (sections 3.2 to 3.4), with signed loadings on shared fields."""

from dataclasses import replace
from functools import cache

import numpy as np
import pymc as pm
from scipy import linalg, sparse
from scipy.sparse import csgraph

from mlxgp_pymc.gp import graphs
from mlxgp_pymc.gp.priors import Prior
from mlxgp_pymc.mrgp.domain import Domain
from mlxgp_pymc.mrgp.facts import Facts
from mlxgp_pymc.mrgp.settings import Settings, lengthscale_prior
from mlxgp_pymc.mrgp.sources import AnySource, GaussianKernel, KernelSource, Source, individual
from mlxgp_pymc.mrgp.structure import Component, Part, Term, add_prior
from mlxgp_pymc.mrgp.targets import Target
from mlxgp_pymc.resources import require_memory

MOST_EIGENVECTORS = 500


def components(domain: Domain, targets: list[Target], settings: Settings) -> list[Component]:
    """The paper's model for `targets`, split into groups that share no field."""
    builder = _Builder(domain, settings)
    # Relations come first and multi-class labels last, so that a number anchors each shared field.
    ordered = sorted(targets, key=lambda target: (-target.rows.shape[1], target.likelihood.width))
    built = [builder.part(target) for target in ordered]
    fields = [{term.field for term in part.terms} for part, _ in built]
    _, group = csgraph.connected_components(
        np.array([[bool(a & b) for a in fields] for b in fields])
    )
    return [
        Component(
            tuple(built[at][0] for at in members),
            {name: prior for at in members for name, prior in built[at][1].items()},
            dims=builder.dims,
        )
        for members in (np.flatnonzero(group == code) for code in np.unique(group))
    ]


class _Builder:
    """Makes each source once, and remembers which fields earlier targets have opened to others."""

    def __init__(self, domain: Domain, settings: Settings) -> None:
        self.domain, self.settings = domain, settings
        self.shared: dict[str, dict[str, Term]] = {entity: {} for entity in domain.entities}
        self.dims: dict[str, str] = {}
        self.profile, self.neighbourhood = cache(self._profile), cache(self._neighbourhood)

    def part(self, target: Target) -> tuple[Part, dict[str, Prior]]:
        """The terms of `target`, and the priors that they bring."""
        priors, terms, facts = target.priors(), [], target.facts
        for role, entity in dict(zip(facts.roles, facts.entities, strict=True)).items():
            borrowed = {
                name: term
                for name, term in self.shared[entity].items()
                if name == "profile" or not facts.is_relation
            }
            own = self._own_sources(target, role, entity, has_profile="profile" in borrowed)
            size = target.usual_loading / np.sqrt(len(own) + len(borrowed))
            terms += [self._borrow(target, role, *item, size, priors) for item in borrowed.items()]
            for source in own:
                terms.append(term := self._open(target, role, source, size, priors))
                is_profile = source is self.profile(entity)
                if target.likelihood.width == 1 and (is_profile or source.origin == facts.name):
                    self.shared[entity]["profile" if is_profile else source.name] = term
        return Part(target, tuple(terms)), priors

    def _own_sources(
        self, target: Target, role: str, entity: str, has_profile: bool
    ) -> list[AnySource]:
        facts = target.facts
        # One shared profile cannot tell three or more classes apart.
        own = [] if has_profile and target.likelihood.width == 1 else [self.profile(entity)]
        for other, end in self.domain.ends_at(entity):
            if other is facts and other.roles[end] == role:
                own.append(self._role(other, end))
            elif other is not facts and (other.kind == "links" or not facts.is_relation):
                own += self.neighbourhood(other, end)
        return own

    def _open(
        self, target: Target, role: str, source: AnySource, size: float, priors: dict[str, Prior]
    ) -> Term:
        """The first use of a field, whose loading is positive because the field has no sign."""
        prior = Prior.lognormal(np.log(size), 1.0)
        loading = add_prior(priors, target.variable(role, source.name), prior)
        if isinstance(source, KernelSource):
            source = replace(source, prefix=loading)
            for name, prior in source.priors.items():
                add_prior(priors, name, prior)
        stretch = None
        if freedom := self.settings.wishart.get(source.origin):
            spread = Prior.of(pm.InverseGamma.dist(freedom / 2, freedom / 2 - 1), "wishart")
            stretch = add_prior(priors, f"{loading}_wishart", spread)
        return Term(role, source, f"{loading}_field", loading, stretch=stretch)

    def _borrow(
        self,
        target: Target,
        role: str,
        name: str,
        term: Term,
        size: float,
        priors: dict[str, Prior],
    ) -> Term:
        """A later use of a field, with a loading of either sign for each class."""
        width = target.likelihood.width
        prior = Prior.normal(np.zeros(width if width > 1 else ()), 2 * size)
        loading = add_prior(priors, target.variable(role, "shared", name), prior)
        self.dims[loading] = target.variable("class")
        return replace(term, role=role, loading=loading, shared=True)

    def _profile(self, entity: str) -> AnySource:
        """The covariance of f: a Gaussian kernel on the attributes, or the identity if none."""
        if entity in self.settings.kernels:
            return replace(self.settings.attribute_kernel(self.domain, entity), name="profile")
        inputs = self.domain.entities[entity].features.standardised
        if not np.ptp(inputs, axis=0).any():
            return replace(individual(entity, len(inputs)), name="profile")
        kernel, centre = GaussianKernel(lengthscale_prior(inputs)), inputs.mean(axis=0)
        return KernelSource("profile", entity, kernel, inputs, "standardised", centre)

    def _role(self, facts: Facts, end: int) -> AnySource:
        """The covariance of g, from which pairs have a value and never from the values."""
        name = f"{facts.name_at(end)}_role"
        if facts.closed:
            return replace(individual(facts.name, self.domain.sizes(facts)[end]), name=name)
        return self._relation_kernel(name, facts, self.domain.pattern(facts, end))

    def _neighbourhood(self, facts: Facts, end: int) -> list[AnySource]:
        """Covariances from what a relation says, for other targets."""
        name = facts.name_at(end)
        if facts.name in self.settings.kernels:
            vectors = self.domain.vectors(facts, end, with_values=True)
            return [self.settings.vector_kernel(f"{name}_vectors", facts, vectors)]
        sources = []
        for suffix, links in self.domain.graphs(facts, end).items():
            sources.append(self._relation_kernel(f"{name}{suffix}_graph", facts, links))
            if facts.is_directed and end == 0:
                sources.append(_graph_source(f"{facts.name}{suffix}_graph", facts, links))
        return sources

    def _relation_kernel(self, name: str, facts: Facts, links: sparse.csr_array) -> AnySource:
        if facts.name in self.settings.kernels:
            return self.settings.vector_kernel(name, facts, links)
        require_memory(
            64.0 * links.shape[0] ** 2,
            f"The paper's graph kernel for {facts.name!r}",
            'Use structure="auto", whose covariances are sparse or of low rank.',
        )
        return _graph_source(name, facts, links if facts.symmetric else graphs.projection(links))


def _graph_source(name: str, facts: Facts, graph: sparse.csr_array) -> Source:
    kernel = graphs.laplacian_kernel(graph)
    if len(kernel) > MOST_EIGENVECTORS:
        return Source(name, facts.name, linalg.cholesky(kernel, lower=True))
    # Any root gives the same model, but the data constrain an eigenbasis almost axis by axis,
    # which suits NUTS.
    variances, directions = np.linalg.eigh(kernel)
    return Source(name, facts.name, directions * np.sqrt(variances))
