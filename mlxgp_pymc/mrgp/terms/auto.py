"""The default structure: every target is a model of its own, given all the other data.

Other relations and labels reach a target through its kernels, and a relation also gets latent
factors whose priors are built from the same sources as its effects.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from mlxgp_pymc.gp.priors import Prior
from mlxgp_pymc.mrgp.observations.dataset import RelationalData
from mlxgp_pymc.mrgp.observations.targets import TrainingSet
from mlxgp_pymc.mrgp.observations.values import ObservedValues
from mlxgp_pymc.mrgp.terms import default_kernels
from mlxgp_pymc.mrgp.terms.covariances import (
    BasisCovariance,
    EntityCovariance,
    KernelCovariance,
    individual,
)
from mlxgp_pymc.mrgp.terms.pair_features import PairFeatures
from mlxgp_pymc.mrgp.terms.settings import TermSettings
from mlxgp_pymc.mrgp.terms.structure import Component, EntityTerm, PairTerm, Predictor, add_prior

EXACT_LABELS = 2500
LEARN_FROM = 600
CALIBRATION_ROWS = 5000
RELATION_SOURCE_RANK, LABEL_SOURCE_RANK = 48, 128
MOST_LOW_RANK_SOURCES = 20

# The prior median of a factor's summed loadings, and the spreads of the loadings' logs. A few
# labels cannot choose among many sources, so their loadings are held closer together.
FACTOR_LOADING, PAIR_LOADING = 0.3, 0.5
RELATION_SPREAD, LABEL_SPREAD, FACTOR_SPREAD = 1.5, 1.0, 1.0


def components(
    data: RelationalData, targets: list[TrainingSet], settings: TermSettings
) -> list[Component]:
    """One component for each of `targets`."""
    catalogue = _Catalogue(data, settings)
    return [_component(catalogue, target, settings.rank) for target in targets]


def _component(catalogue: "_Catalogue", target: TrainingSet, rank: int) -> Component:
    observed, priors, dims = target.observed, target.priors(), {}
    exact = not observed.is_relation and len(target.y) <= EXACT_LABELS
    rank = min(rank, min(catalogue.data.sizes(observed)) - 1) if observed.is_relation else 0
    terms, factor_terms = [], []
    for role, entity in dict(zip(observed.roles, observed.entities, strict=True)).items():
        covariances = catalogue.covariances(target, role, entity, exact)
        size, spread = (
            target.usual_loading,
            RELATION_SPREAD if observed.is_relation else LABEL_SPREAD,
        )
        effect_prior = Prior.lognormal(np.log(size / np.sqrt(len(covariances))), spread)
        centre = np.log(FACTOR_LOADING * np.sqrt(target.unit / len(covariances)))
        factor_prior = Prior.lognormal(np.full(rank, centre), FACTOR_SPREAD)
        for covariance in covariances:
            name = target.variable(role, covariance.name)
            if isinstance(covariance, KernelCovariance):
                covariance = replace(covariance, prefix=name)
                for parameter, prior in covariance.priors.items():
                    add_prior(priors, parameter, prior)
            terms.append(
                EntityTerm(role, covariance, f"{name}_field", add_prior(priors, name, effect_prior))
            )
            if rank:
                loading = add_prior(priors, f"{name}_factors", factor_prior)
                factor_terms.append(EntityTerm(role, covariance, f"{loading}_field", loading))
                dims[loading] = target.variable("factor")
    if rank and observed.symmetric:
        weights = add_prior(
            priors, target.variable("factor_weights"), Prior.normal(np.zeros(rank), 1)
        )
        dims[weights] = target.variable("factor")
    pair_terms = []
    for features in pair_features(catalogue.data, target) if observed.is_relation else ():
        prior = Prior.lognormal(np.log(PAIR_LOADING * target.unit), RELATION_SPREAD)
        loading = add_prior(priors, target.variable("pair", features.name), prior)
        pair_terms.append(PairTerm(features, f"{loading}_field", loading))
    calibration = CALIBRATION_ROWS * (observed.is_relation and not target.is_real)
    predictor = Predictor(
        target, tuple(terms), tuple(factor_terms), rank, tuple(pair_terms), calibration
    )
    return Component((predictor,), priors, "exact" if exact else "low-rank", LEARN_FROM, dims)


def pair_features(data: RelationalData, target: TrainingSet) -> Iterator[PairFeatures]:
    """What each pair term of a relation regresses on."""
    yield from ()


class _Catalogue:
    """Makes each covariance once, however many targets use it."""

    def __init__(self, data: RelationalData, settings: TermSettings) -> None:
        self.data, self.settings = data, settings
        self.made: dict[tuple[object, ...], list[EntityCovariance]] = {}

    def covariances(
        self, target: TrainingSet, role: str, entity: str, exact: bool
    ) -> list[EntityCovariance]:
        """The covariances of one role of `target`, none of which depends on the target's values."""
        observed, size = target.observed, len(self.data.entities[entity])
        rank = (
            None if exact else RELATION_SOURCE_RANK if observed.is_relation else LABEL_SOURCE_RANK
        )
        own = self._attributes(entity, rank)
        others: list[EntityCovariance] = []
        for other, end in self.data.ends_at(entity):
            if other is not observed:
                others += self._relation(other, end, rank, with_values=True)
            elif not observed.closed:
                own += self._relation(other, end, rank, with_values=False)
        for other in self.data.observed.values():
            if other is not observed and other.entities == (entity,):
                others += _finished([default_kernels.label_kernel(self.data, other)], rank)
        if rank and len(others) > MOST_LOW_RANK_SOURCES:
            fixed = [covariance for covariance in others if isinstance(covariance, BasisCovariance)]
            others = [
                covariance for covariance in others if not isinstance(covariance, BasisCovariance)
            ]
            others += _finished([default_kernels.pooled("other_relations", fixed)], 4 * rank)
        # A label has one value for each entity, so its individual variation is its noise.
        covariances = [*own, *others]
        return (
            [individual(entity, size), *covariances]
            if observed.is_relation or not covariances
            else covariances
        )

    def _attributes(self, entity: str, rank: int | None) -> list[EntityCovariance]:
        if entity in self.settings.kernels:
            return [self.settings.attribute_kernel(self.data, entity)]
        landmarks = 2 * rank if rank else 400
        return self._once(default_kernels.attribute_kernels, (entity, landmarks), rank)

    def _relation(
        self, observed: ObservedValues, end: int, rank: int | None, with_values: bool
    ) -> list[EntityCovariance]:
        if observed.name in self.settings.kernels:
            vectors = self.data.vectors(observed, end, with_values)
            return [
                self.settings.vector_kernel(f"{observed.name_at(end)}_vectors", observed, vectors)
            ]
        covariances = self._once(default_kernels.pattern_kernels, (observed, end), rank)
        if with_values:  # The target may have observed an entity that this relation has not.
            covariances = [
                replace(c, leftover=None) for c in covariances if isinstance(c, BasisCovariance)
            ]
        if with_values and not observed.lists_links:
            covariances += self._once(default_kernels.value_kernels, (observed, end), rank)
        if with_values and observed.within_type and end == 0:
            covariances += self._once(default_kernels.graph_kernels, (observed,), rank)
        return covariances

    def _once(
        self,
        make: Callable[..., Iterator[BasisCovariance]],
        arguments: tuple[object, ...],
        rank: int | None,
    ) -> list[EntityCovariance]:
        key = (make, *arguments, rank)
        if key not in self.made:
            self.made[key] = _finished(make(self.data, *arguments), rank)
        return list(self.made[key])


def _finished(covariances: Iterable[BasisCovariance], rank: int | None) -> list[EntityCovariance]:
    """Those that vary between entities, with unit variance and at most `rank` columns."""
    finished: list[EntityCovariance] = []
    for covariance in covariances:
        is_kernel = (
            covariance.attribute_map is not None and covariance.attribute_map.through is not None
        )
        if (standard := covariance if is_kernel else covariance.standardised()) and rank:
            standard = standard.compressed(rank)
            standard = standard if is_kernel else standard.standardised()
        if standard:
            finished.append(standard)
    return finished
