"""The paper's additive model (sections 3.2 to 3.4), with signed loadings on shared fields."""

from dataclasses import replace
from functools import cache

import numpy as np
import pymc as pm
from scipy import linalg, sparse
from scipy.sparse import csgraph

from mlxgp_pymc.gp import graphs
from mlxgp_pymc.gp.kernels import Kernel
from mlxgp_pymc.gp.priors import Prior
from mlxgp_pymc.mrgp.observations.dataset import RelationalData
from mlxgp_pymc.mrgp.observations.targets import TrainingSet
from mlxgp_pymc.mrgp.observations.values import ObservedValues
from mlxgp_pymc.mrgp.terms.covariances import (
    BasisCovariance,
    EntityCovariance,
    KernelCovariance,
    individual,
)
from mlxgp_pymc.mrgp.terms.settings import TermSettings, lengthscale_prior
from mlxgp_pymc.mrgp.terms.structure import Component, EntityTerm, Predictor, add_prior, new_term
from mlxgp_pymc.resources import require_memory

MOST_EIGENVECTORS = 500


def components(
    data: RelationalData, targets: list[TrainingSet], settings: TermSettings
) -> list[Component]:
    """The paper's model for `targets`, split into groups that share no field."""
    builder = _PaperTerms(data, settings)
    # Relations come first and multi-class labels last, so that a number anchors each shared field.
    ordered = sorted(targets, key=lambda target: (-target.rows.shape[1], target.likelihood.width))
    built = [builder.predictor(target) for target in ordered]
    fields = [{term.field for term in predictor.terms} for predictor, _ in built]
    overlaps = np.array([[bool(a & b) for a in fields] for b in fields])
    _, group = csgraph.connected_components(overlaps)
    return [
        Component(
            tuple(built[at][0] for at in members),
            {name: prior for at in members for name, prior in built[at][1].items()},
            dims=builder.dims,
        )
        for members in (np.flatnonzero(group == code) for code in np.unique(group))
    ]


class _PaperTerms:
    """Makes each covariance once, and remembers which fields earlier targets share."""

    def __init__(self, data: RelationalData, settings: TermSettings) -> None:
        self.data, self.settings = data, settings
        self.shared: dict[str, dict[str, EntityTerm]] = {entity: {} for entity in data.entities}
        self.dims: dict[str, str] = {}
        self.profile, self.neighbourhood = cache(self._profile), cache(self._neighbourhood)

    def predictor(self, target: TrainingSet) -> tuple[Predictor, dict[str, Prior]]:
        """The terms of `target`, and the priors that they bring."""
        priors, terms, observed = target.priors(), [], target.observed
        for role, entity in observed.role_types.items():
            borrowed = {
                name: term
                for name, term in self.shared[entity].items()
                if name == "profile" or not observed.is_relation
            }
            own = self._own_covariances(target, role, entity, has_profile="profile" in borrowed)
            size = target.usual_loading / np.sqrt(len(own) + len(borrowed))
            terms += [self._borrow(target, role, *item, size, priors) for item in borrowed.items()]
            # A field has no sign, so the loading of its first use is positive.
            prior = Prior.lognormal(np.log(size), 1.0)
            for covariance in own:
                term = self._with_wishart(new_term(target, role, covariance, prior, priors), priors)
                terms.append(term)
                is_profile = covariance is self.profile(entity)
                is_lent = is_profile or covariance.origin == observed.name
                if is_lent and target.likelihood.width == 1:
                    self.shared[entity]["profile" if is_profile else covariance.name] = term
        return Predictor(target, tuple(terms)), priors

    def _own_covariances(
        self, target: TrainingSet, role: str, entity: str, has_profile: bool
    ) -> list[EntityCovariance]:
        observed = target.observed
        # One shared profile cannot tell three or more classes apart.
        own = [] if has_profile and target.likelihood.width == 1 else [self.profile(entity)]
        for other, end in self.data.ends_at(entity):
            if other is observed and other.roles[end] == role:
                own.append(self._role(other, end))
            elif other is not observed and (other.kind == "links" or not observed.is_relation):
                own += self.neighbourhood(other, end)
        return own

    def _with_wishart(self, term: EntityTerm, priors: dict[str, Prior]) -> EntityTerm:
        if not (freedom := self.settings.wishart.get(term.covariance.origin)):
            return term
        spread = Prior.of(pm.InverseGamma.dist(freedom / 2, freedom / 2 - 1), "wishart")
        return replace(term, stretch=add_prior(priors, f"{term.loading}_wishart", spread))

    def _borrow(
        self,
        target: TrainingSet,
        role: str,
        name: str,
        term: EntityTerm,
        size: float,
        priors: dict[str, Prior],
    ) -> EntityTerm:
        """A later use of a field, with a loading of either sign for each class."""
        width = target.likelihood.width
        prior = Prior.normal(np.zeros(width if width > 1 else ()), 2 * size)
        loading = add_prior(priors, target.variable(role, "shared", name), prior)
        self.dims[loading] = target.variable("class")
        return replace(term, role=role, loading=loading, shared=True)

    def _profile(self, entity: str) -> EntityCovariance:
        """The covariance of f: a Gaussian kernel on the attributes, or the identity if none."""
        if entity in self.settings.kernels:
            return replace(self.settings.attribute_kernel(self.data, entity), name="profile")
        inputs = self.data.entities[entity].attributes.standardised
        if not np.ptp(inputs, axis=0).any():
            return replace(individual(entity, len(inputs)), name="profile")
        kernel = Kernel(pm.gp.cov.ExpQuad, ls=lengthscale_prior(inputs))
        centre = inputs.mean(axis=0)
        return KernelCovariance("profile", entity, kernel, inputs, "standardised", centre)

    def _role(self, observed: ObservedValues, end: int) -> EntityCovariance:
        """The covariance of g, from which pairs have a value and never from the values."""
        name = f"{observed.name_at(end)}_role"
        if observed.closed:
            return replace(individual(observed.name, self.data.sizes(observed)[end]), name=name)
        return self._relation_kernel(name, observed, self.data.pattern(observed, end))

    def _neighbourhood(self, observed: ObservedValues, end: int) -> list[EntityCovariance]:
        """Covariances from what a relation says, for other targets."""
        name = observed.name_at(end)
        if observed.name in self.settings.kernels:
            vectors = self.data.vectors(observed, end, with_values=True)
            return [self.settings.vector_kernel(f"{name}_vectors", observed, vectors)]
        covariances = []
        for suffix, links in self.data.graphs(observed, end).items():
            covariances.append(self._relation_kernel(f"{name}{suffix}_graph", observed, links))
            if observed.is_directed and end == 0:
                covariances.append(_laplacian(f"{observed.name}{suffix}_graph", observed, links))
        return covariances

    def _relation_kernel(
        self, name: str, observed: ObservedValues, links: sparse.csr_array
    ) -> EntityCovariance:
        if observed.name in self.settings.kernels:
            return self.settings.vector_kernel(name, observed, links)
        require_memory(
            64.0 * links.shape[0] ** 2,
            f"The paper's graph kernel for {observed.name!r}",
            'Use structure="auto", whose covariances are sparse or of low rank.',
        )
        return _laplacian(name, observed, links if observed.symmetric else graphs.projection(links))


def _laplacian(name: str, observed: ObservedValues, graph: sparse.csr_array) -> BasisCovariance:
    kernel = graphs.laplacian_kernel(graph)
    if len(kernel) > MOST_EIGENVECTORS:
        return BasisCovariance(name, observed.name, linalg.cholesky(kernel, lower=True))
    # Any root gives the same model, but the data constrain an eigenbasis almost axis by axis,
    # which suits NUTS.
    variances, directions = np.linalg.eigh(kernel)
    return BasisCovariance(name, observed.name, directions * np.sqrt(variances))
