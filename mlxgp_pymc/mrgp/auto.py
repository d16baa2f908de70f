"""The default structure: every target is a model of its own, given all the other data.

Other relations and labels reach a target through its kernels, and a relation also gets latent
factors whose priors are built from the same sources as its effects.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from mlxgp_pymc.gp.priors import Prior
from mlxgp_pymc.mrgp import views
from mlxgp_pymc.mrgp.domain import Domain
from mlxgp_pymc.mrgp.facts import Facts
from mlxgp_pymc.mrgp.settings import Settings
from mlxgp_pymc.mrgp.sources import AnySource, KernelSource, Source, individual
from mlxgp_pymc.mrgp.structure import Component, Part, Term, add_prior
from mlxgp_pymc.mrgp.targets import Target

EXACT_LABELS = 2500
LEARN_FROM = 600
RELATION_SOURCE_RANK, LABEL_SOURCE_RANK = 48, 128
MOST_LOW_RANK_SOURCES = 20

# The prior median of a factor's summed loadings, and the spreads of the loadings' logs. A few
# labels cannot choose among many sources, so their loadings are held closer together.
FACTOR_LOADING = 0.3
RELATION_SPREAD, LABEL_SPREAD, FACTOR_SPREAD = 1.5, 1.0, 1.0


def components(domain: Domain, targets: list[Target], settings: Settings) -> list[Component]:
    """One component for each of `targets`."""
    catalogue = _Catalogue(domain, settings)
    return [_component(catalogue, target, settings.rank) for target in targets]


def _component(catalogue: "_Catalogue", target: Target, rank: int) -> Component:
    facts, priors, dims = target.facts, target.priors(), {}
    exact = not facts.is_relation and len(target.y) <= EXACT_LABELS
    rank = min(rank, min(catalogue.domain.sizes(facts)) - 1) if facts.is_relation else 0
    terms, factor_terms = [], []
    for role, entity in dict(zip(facts.roles, facts.entities, strict=True)).items():
        sources = catalogue.sources(target, role, entity, exact)
        size, spread = target.usual_loading, RELATION_SPREAD if facts.is_relation else LABEL_SPREAD
        effect_prior = Prior.lognormal(np.log(size / np.sqrt(len(sources))), spread)
        centre = np.log(FACTOR_LOADING * np.sqrt(target.unit / len(sources)))
        factor_prior = Prior.lognormal(np.full(rank, centre), FACTOR_SPREAD)
        for source in sources:
            name = target.variable(role, source.name)
            if isinstance(source, KernelSource):
                source = replace(source, prefix=name)
                for parameter, prior in source.priors.items():
                    add_prior(priors, parameter, prior)
            terms.append(Term(role, source, f"{name}_field", add_prior(priors, name, effect_prior)))
            if rank:
                loading = add_prior(priors, f"{name}_factors", factor_prior)
                factor_terms.append(Term(role, source, f"{loading}_field", loading))
                dims[loading] = target.variable("factor")
    if rank and facts.symmetric:
        weights = add_prior(
            priors, target.variable("factor_weights"), Prior.normal(np.zeros(rank), 1)
        )
        dims[weights] = target.variable("factor")
    part = Part(target, tuple(terms), tuple(factor_terms), rank)
    return Component((part,), priors, "exact" if exact else "low-rank", LEARN_FROM, dims)


class _Catalogue:
    """Makes each view of the data once, however many targets use it."""

    def __init__(self, domain: Domain, settings: Settings) -> None:
        self.domain, self.settings = domain, settings
        self.made: dict[tuple[object, ...], list[AnySource]] = {}

    def sources(self, target: Target, role: str, entity: str, exact: bool) -> list[AnySource]:
        """The sources of one role of `target`, none of which depends on the target's values."""
        facts, size = target.facts, len(self.domain.entities[entity])
        rank = None if exact else RELATION_SOURCE_RANK if facts.is_relation else LABEL_SOURCE_RANK
        own = self._attributes(entity, rank)
        others: list[AnySource] = []
        for other, end in self.domain.ends_at(entity):
            if other is not facts:
                others += self._relation(other, end, rank, with_values=True)
            elif not facts.closed:
                own += self._relation(other, end, rank, with_values=False)
        for other in self.domain.facts.values():
            if other is not facts and other.entities == (entity,):
                others += _finished([views.label_source(self.domain, other)], rank)
        if rank and len(others) > MOST_LOW_RANK_SOURCES:
            fixed = [source for source in others if isinstance(source, Source)]
            others = [source for source in others if not isinstance(source, Source)]
            others += _finished([views.pooled("other_relations", fixed)], 4 * rank)
        # A label has one value for each entity, so its individual variation is its noise.
        sources = [*own, *others]
        return [individual(entity, size), *sources] if facts.is_relation or not sources else sources

    def _attributes(self, entity: str, rank: int | None) -> list[AnySource]:
        if entity in self.settings.kernels:
            return [self.settings.attribute_kernel(self.domain, entity)]
        landmarks = 2 * rank if rank else 400
        return self._once(views.attribute_sources, (entity, landmarks), rank)

    def _relation(
        self, facts: Facts, end: int, rank: int | None, with_values: bool
    ) -> list[AnySource]:
        if facts.name in self.settings.kernels:
            vectors = self.domain.vectors(facts, end, with_values)
            return [self.settings.vector_kernel(f"{facts.name_at(end)}_vectors", facts, vectors)]
        sources = self._once(views.pattern_sources, (facts, end), rank)
        if with_values and not facts.lists_links:
            sources += self._once(views.value_sources, (facts, end), rank)
        if with_values and facts.within_type and end == 0:
            sources += self._once(views.graph_sources, (facts,), rank)
        return sources

    def _once(
        self, view: Callable[..., Iterator[Source]], arguments: tuple[object, ...], rank: int | None
    ) -> list[AnySource]:
        key = (view, *arguments, rank)
        if key not in self.made:
            self.made[key] = _finished(view(self.domain, *arguments), rank)
        return list(self.made[key])


def _finished(sources: Iterable[Source], rank: int | None) -> list[AnySource]:
    """The `sources` that vary between entities, with unit variance and at most `rank` columns."""
    finished: list[AnySource] = []
    for source in sources:
        is_kernel = source.lift is not None and source.lift.through is not None
        if (standard := source if is_kernel else source.standardised()) and rank:
            standard = standard.compressed(rank)
            standard = standard if is_kernel else standard.standardised()
        if standard:
            finished.append(standard)
    return finished
