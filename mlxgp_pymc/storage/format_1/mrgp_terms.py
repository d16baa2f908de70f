"""The terms that the first release gave structure="auto". Saved weights refer to these bases.

This is frozen, faults and all: it must give the same numbers, whatever the defaults become.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import pymc as pm
from scipy import sparse

from mlxgp_pymc.arrays import Bools, Floats
from mlxgp_pymc.gp import graphs
from mlxgp_pymc.gp.kernels import Kernel
from mlxgp_pymc.gp.priors import Prior
from mlxgp_pymc.mrgp.matrices import dense, leading_directions, scale_rows, unit_rows
from mlxgp_pymc.mrgp.observations.dataset import RelationalData, main_effects
from mlxgp_pymc.mrgp.observations.targets import TrainingSet
from mlxgp_pymc.mrgp.observations.values import ObservedValues
from mlxgp_pymc.mrgp.terms.covariances import BasisCovariance as Basis
from mlxgp_pymc.mrgp.terms.covariances import (
    EntityCovariance,
    KernelCovariance,
    individual,
    linear,
    typical_distance,
)
from mlxgp_pymc.mrgp.terms.settings import TermSettings
from mlxgp_pymc.mrgp.terms.structure import Component, EntityTerm, Predictor


def components(
    data: RelationalData, targets: list[TrainingSet], settings: TermSettings
) -> list[Component]:
    """One component for each of `targets`."""
    recipe = _FirstRecipe(data, settings)
    return [recipe.component(target) for target in targets]


class _FirstRecipe:
    def __init__(self, data: RelationalData, settings: TermSettings) -> None:
        self.data, self.settings = data, settings
        self.of_attributes, self.of_relation = cache(self._of_attributes), cache(self._of_relation)

    def component(self, target: TrainingSet) -> Component:
        observed, priors, dims = target.observed, target.priors(), {}
        exact = not observed.is_relation and len(target.y) <= 2500
        rank = min(self.settings.rank, min(target.sizes) - 1) if observed.is_relation else 0
        width = None if exact else 48 if observed.is_relation else 128
        terms, factor_terms = [], []
        for role, entity in dict(zip(observed.roles, observed.entities, strict=True)).items():
            covariances = self._covariances(observed, entity, width)
            size = np.log(target.usual_loading / np.sqrt(len(covariances)))
            factor_size = np.log(0.3 * np.sqrt(target.unit / len(covariances)))
            for covariance in covariances:
                name = target.variable(role, covariance.name)
                if isinstance(covariance, KernelCovariance):
                    covariance = replace(covariance, prefix=name)
                priors |= covariance.priors
                priors[name] = Prior.lognormal(size, 1.5 if observed.is_relation else 1.0)
                terms.append(EntityTerm(role, covariance, f"{name}_field", name))
                if rank:
                    loading = f"{name}_factors"
                    priors[loading] = Prior.lognormal(np.full(rank, factor_size), 1.0)
                    factor_terms.append(EntityTerm(role, covariance, f"{loading}_field", loading))
                    dims[loading] = target.variable("factor")
        if rank and observed.symmetric:
            priors[target.variable("factor_weights")] = Prior.normal(np.zeros(rank), 1)
            dims[target.variable("factor_weights")] = target.variable("factor")
        predictor = Predictor(target, tuple(terms), tuple(factor_terms), rank)
        return Component((predictor,), priors, "exact" if exact else "low-rank", 600, dims)

    def _covariances(
        self, observed: ObservedValues, entity: str, width: int | None
    ) -> list[EntityCovariance]:
        own, others = list(self.of_attributes(entity, width)), list[EntityCovariance]()
        for other, end in self.data.ends_at(entity):
            if other is not observed:
                others += self.of_relation(other, end, width, True)
            elif not observed.closed:
                own += self.of_relation(other, end, width, False)
        for other in self.data.observed.values():
            if other is not observed and other.entities == (entity,):
                others += _finished([self._label(other)], width)
        if width and len(others) > 20:
            bases = [sparse.csr_array(c.basis) for c in others if isinstance(c, Basis)]
            pooled = Basis("other_relations", "other_relations", sparse.hstack(bases, format="csr"))
            others = [c for c in others if not isinstance(c, Basis)]
            others += _finished([pooled], 4 * width)
        if observed.is_relation or not own + others:
            own.insert(0, individual(entity, len(self.data.entities[entity])))
        return own + others

    def _of_attributes(self, entity: str, width: int | None) -> list[EntityCovariance]:
        if entity in self.settings.kernels:
            return [self.settings.attribute_kernel(self.data, entity)]
        encoded, names = self.data.entities[entity].attributes, ("attributes", "counts", "topics")
        found = _finished((linear(n, entity, getattr(encoded, n), n) for n in names), width)
        inputs, landmarks = encoded.attributes, 2 * width if width else 400
        shares = {"smooth": 0.6, "local": 0.2} if inputs.shape[1] <= 4 else {"smooth": 0.6}
        for name, share in shares.items() if np.ptp(inputs, axis=0).any() else ():
            ls, centre = share * typical_distance(inputs), np.zeros(inputs.shape[1])
            kernel = Kernel(pm.gp.cov.ExpQuad, ls=ls)
            basis = KernelCovariance(
                f"attributes_{name}", entity, kernel, inputs, "attributes", centre, "", landmarks
            ).at({"_ls": ls})
            found.append(basis.compressed(width) if width else basis)
        return found

    def _of_relation(
        self, observed: ObservedValues, end: int, width: int | None, with_values: bool
    ) -> list[EntityCovariance]:
        if observed.name in self.settings.kernels:
            name, vectors = observed.name_at(end), self.data.vectors(observed, end, with_values)
            return [self.settings.vector_kernel(f"{name}_vectors", observed, vectors)]
        bases = list(self._pattern(observed, end))
        if with_values and not observed.lists_links:
            bases += self._values(observed, end)
        if with_values and observed.within_type and end == 0:
            bases += self._graphs(observed)
        return _finished(bases, width)

    def _pattern(self, observed: ObservedValues, end: int) -> Iterator[Basis]:
        links, name, origin = self.data.pattern(observed, end), observed.name_at(end), observed.name
        if not links.nnz:
            return
        degree, popularity = links.sum(axis=1), links.sum(axis=0)
        seen = np.ones(len(degree), bool) if observed.lists_links else degree > 0
        if not (observed.is_directed and end):
            degrees = [degree, popularity] if observed.is_directed else [degree]
            grid = np.ones((len(seen), 1))
            for level in np.log1p(degrees):
                level = np.clip((level - level[seen].mean()) / max(level[seen].std(), 0.1), -4, 5)
                bumps = np.exp(-(((level[:, None] - np.arange(-5, 7, 1.5)) / 1.5) ** 2))
                grid = (grid[:, :, None] * bumps[:, None, :]).reshape(len(seen), -1)
            yield Basis(f"{origin}_degree", origin, _centred(grid, seen)).compressed(
                6 * len(degrees)
            )
        yield Basis(f"{name}_partners", origin, unit_rows(links))
        weighted = sparse.csr_array(links * np.sqrt(popularity))
        mean_of = scale_rows(weighted, 1 / np.maximum(weighted.sum(axis=1), 1))
        for own in self._spreadable(observed.entities[1 - end], len(degree)):
            basis = unit_rows(mean_of @ own.basis) if own.name == "topics" else mean_of @ own.basis
            yield Basis(f"{name}_partner_{own.name}", origin, _centred(basis, seen))

    def _values(self, observed: ObservedValues, end: int) -> Iterator[Basis]:
        data, name, known = self.data, observed.name_at(end), observed.known
        if np.ptp(values := observed.values[known]):
            rows, sizes = observed.rows[known], data.sizes(observed)
            effects, residual = main_effects(rows, values, sizes, observed.symmetric)
            yield Basis(f"{name}_level", observed.name, effects[end][:, None])
            count = data.matrix(observed, end, known).sum(axis=1)
            tastes = scale_rows(data.matrix(observed, end, known, residual), (count + 1) ** -0.5)
            yield Basis(f"{name}_tastes", observed.name, tastes).compressed(16)

    def _graphs(self, observed: ObservedValues) -> Iterator[Basis]:
        spreadable = list(self._spreadable(observed.entities[0], self.data.sizes(observed)[0]))
        for suffix, links in self.data.graphs(observed, 0).items():
            name, graph = observed.name + suffix, graphs.undirected(links)
            if not graph.nnz:
                continue
            walks = graphs.short_walks(graph, 4, 0.004)
            yield Basis(f"{name}_nearby", observed.name, unit_rows(walks))
            if not any(own.name == "topics" for own in spreadable):
                walk = graphs.normalised(graph, extra_degree=graph.sum() / graph.shape[0])
                scores = walk @ leading_directions(walk, 32, passes=10)
                scores = unit_rows(scores * np.linalg.norm(scores, axis=0) ** 3)
                yield Basis(f"{name}_communities", observed.name, scores)
            for own in spreadable:
                spread = graphs.diffuse(graph, dense(own.basis), 8, 0.1)
                basis = unit_rows(spread) if own.name == "topics" else spread
                yield replace(own, name=f"{name}_spread_{own.name}", basis=basis)

    def _label(self, observed: ObservedValues) -> Basis:
        values = observed.values[observed.known, None]
        coded = values if observed.kind == "real" else values == np.arange(len(observed.classes))
        basis = np.zeros((self.data.sizes(observed)[0], coded.shape[1]))
        basis[observed.rows[observed.known, 0]] = coded - coded.mean(axis=0)
        return Basis(observed.name, observed.name, basis)

    def _spreadable(self, entity: str, size: int) -> Iterator[Basis]:
        for name in ("attributes", "topics"):
            own = linear(name, entity, getattr(self.data.entities[entity].attributes, name), name)
            if own.basis.shape[1] * size > 8_000_000:
                own = own.compressed(int(np.clip(8_000_000 // size, 32, 256)))
            if own.basis.shape[1]:
                yield own


def _centred(basis: Floats, seen: Bools) -> Floats:
    return (basis - basis[seen].mean(axis=0)) * seen[:, None]


def _finished(bases: Iterable[Basis], width: int | None) -> list[EntityCovariance]:
    standard = [basis.standardised() for basis in bases]
    if width:
        standard = [basis.compressed(width).standardised() for basis in standard if basis]
    return [basis for basis in standard if basis]
