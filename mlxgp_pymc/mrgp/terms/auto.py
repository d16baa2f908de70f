"""The default structure: every target is a model of its own, given all the other data.

Other relations and labels reach a target through its kernels and its pair terms. A relation also
gets latent factors, whose priors are built from the same covariances as its effects.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.data.table import is_frame
from mlxgp_pymc.gp.priors import Prior
from mlxgp_pymc.mrgp.matrices import squared_norms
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
from mlxgp_pymc.mrgp.terms.default_pairs import MANY_RELATIONS, OWN_PATHS, DefaultPairs
from mlxgp_pymc.mrgp.terms.pair_features import PairValues
from mlxgp_pymc.mrgp.terms.settings import TermSettings
from mlxgp_pymc.mrgp.terms.structure import (
    Component,
    EntityTerm,
    PairTerm,
    Predictor,
    add_prior,
    new_term,
)

EXACT_LABELS = 2500
LEARN_FROM = 600
FEW_LABELS = 15
CALIBRATION_ROWS = 20_000

# The most columns in the basis of one covariance, and of how many all other relations get in all.
RELATION_WIDTH, LABEL_WIDTH, WIDTHS_OF_OTHERS = 48, 128, 4

# Individual factors need so many links for each entity, and a graph so dense that it has few
# communities. Otherwise paths and degrees say more, as they do beside many other relations.
FEW_LINKS, TOO_FEW_LINKS, LOW_DENSITY = 10, 5, 0.01

# The prior medians of a factor's summed loadings and of a pair term's, and the spreads of the
# loadings' logs. Most factors are idle, so theirs is small.
# A few labels, or a few links, cannot pin a loading down, so theirs are narrower.
FACTOR_LOADING, PAIR_LOADING = 0.05, 0.5
RELATION_SPREAD, LABEL_SPREAD, FACTOR_SPREAD, PATH_SPREAD = 1.5, 1.0, 1.3, 0.6
# The mean and spread of the log of a relation's relevance to a label that has attributes.
RELEVANCE = -1.0, 3.0


def components(
    data: RelationalData, targets: list[TrainingSet], settings: TermSettings
) -> list[Component]:
    """One component for each of `targets`."""
    defaults = _DefaultTerms(data.with_links(), settings)
    return [defaults.component(target) for target in targets]


class _DefaultTerms:
    """Makes each covariance once, however many targets use it."""

    def __init__(self, data: RelationalData, settings: TermSettings) -> None:
        self.data, self.settings = data, settings
        self.pairs = DefaultPairs(data, {n: k for n, k in settings.kernels.items() if is_frame(k)})
        self.similarities = self.pairs.similarities
        self.of_attributes, self.of_relation = cache(self._of_attributes), cache(self._of_relation)
        self.narrowed = cache(_narrowed)

    def component(self, target: TrainingSet) -> Component:
        observed, priors = self.data.observed[target.name], target.priors()
        exact = not observed.is_relation and len(target.y) <= EXACT_LABELS
        width = None if exact else RELATION_WIDTH if observed.is_relation else LABEL_WIDTH
        roles = observed.role_types
        found = {role: self._covariances(target, role, width) for role in roles}
        is_one_sided = len({bool(own + others) for own, others in found.values()}) > 1
        # What is known of only one end needs individual factors at the other, to multiply.
        by_paths = not is_one_sided and self._is_told_by_paths(observed, target)
        rank = min(self.settings.rank, min(target.sizes) - 1) if observed.is_relation else 0
        spread = RELATION_SPREAD if observed.is_relation else LABEL_SPREAD
        spread = PATH_SPREAD if by_paths else spread
        terms, factor_terms = [], []
        for role, (own, others) in found.items():
            # A label has one value for each entity, so its individual variation is its noise.
            if not by_paths and (observed.is_relation or not own + others):
                own.insert(0, individual(roles[role], len(self.data.entities[roles[role]])))
            if by_paths and self.similarities.keys() >= set(roles.values()):
                own.pop(0)  # The product of the similarities is a pair term.
            if by_paths:  # A basis nearly as wide as it is long would act as individual terms.
                own = [c for wide in own for c in self.narrowed(wide, max(8, wide.size // 4))]
            shares = self._shares(target, roles[role], len(own), others)
            effects = _effect_terms(target, role, own + others, shares, spread, priors)
            if exact and own:
                effects[len(own) :] = self._pooled(target, effects[len(own) :], priors)
            shaping = effects[: len(own)]
            if self.pairs.are_few:
                shaping = effects
            elif not by_paths:  # Of many relations, only what tells entities' tastes apart.
                shaping += filter(_is_taste, effects[len(own) :])
            factor_terms += _factor_terms(target, shaping, rank, priors) if rank else []
            terms += effects
        if {term.role for term in factor_terms} != roles.keys():
            priors = {n: p for n, p in priors.items() if n not in {t.loading for t in factor_terms}}
            rank, factor_terms = 0, []
        dims = {term.loading: target.variable("factor") for term in factor_terms}
        if rank and observed.symmetric:
            name = add_prior(priors, target.variable("factor_weights"), Prior.normal([0] * rank, 1))
            dims[name] = target.variable("factor")
        predictor = Predictor(
            target,
            tuple(terms),
            tuple(factor_terms),
            rank,
            self._pair_terms(target, by_paths, spread, priors) if observed.is_relation else (),
            calibration_rows=CALIBRATION_ROWS * (observed.is_relation and not target.is_real),
            factors_by_source=True,
        )
        return Component((predictor,), priors, "exact" if exact else "low-rank", LEARN_FROM, dims)

    def _shares(
        self, target: TrainingSet, entity: str, own: int, others: list[EntityCovariance]
    ) -> Floats:
        """The relative prior variances of `own` sources, and then of `others`.

        A few labels cannot show which sources help. One that rests on fewer values than the
        attributes do then counts for less.
        """
        origins, counts = Counter(covariance.origin for covariance in others), {}
        for name, sources in origins.items():
            other = self.data.observed[name]
            known = other.values == 1 if other.lists_links else other.known
            counts[name] = known.sum() * (1 + other.within_type) / sources
        usual = max(self.data.entities[entity].attributes.size / max(own, 1), 1e-9)
        shortfall = np.maximum(1 - np.array([counts[c.origin] for c in others]) / usual, 0)
        doubt = 1 / (1 + (len(target.y) / FEW_LABELS) ** 2)
        return np.append(np.ones(own), 1 - doubt * shortfall)

    def _pooled(
        self, target: TrainingSet, terms: list[EntityTerm], priors: dict[str, Prior]
    ) -> list[EntityTerm]:
        """With one factor on the variances of all terms from a relation, so that what a few labels
        say against it adds up. It is 1 if the user has a prior for any of their loadings."""
        names = {term: target.variable(term.covariance.origin, "relevance") for term in terms}
        given = {name for term, name in names.items() if term.loading in self.settings.priors}
        for name in dict.fromkeys(names.values()):
            prior = Prior.normal(1.0, 0.0, 0.0) if name in given else Prior.lognormal(*RELEVANCE)
            add_prior(priors, name, prior)
        return [replace(term, stretch=name) for term, name in names.items()]

    def _is_told_by_paths(self, observed: ObservedValues, target: TrainingSet) -> bool:
        """Whether a relation gets terms on its own paths and degrees, in place of individual terms.

        It cannot have both. A pair's link is in the paths of other pairs, from which individual
        terms would learn it.
        """
        individuals = tuple(target.variable(role, "individual") for role in observed.roles)
        paths = tuple(target.variable("pair", name) for name in OWN_PATHS)
        is_graph = observed.closed or (observed.within_type and observed.kind == "binary")
        if not is_graph or any(name.startswith(individuals) for name in self.settings.priors):
            return False
        links, (first, second) = self.data.pattern(observed, 0).nnz, target.sizes
        degree = 2 * links / (first + second) * (1 + observed.is_directed)
        alongside = [other.entities for other in self.pairs.relations].count(observed.entities)
        is_sparse = degree < FEW_LINKS or links < LOW_DENSITY * first * second
        if is_sparse and degree >= TOO_FEW_LINKS:
            # Large communities leave few short cycles, and only factors can find them.
            is_sparse = self.pairs.share_in_short_cycles(observed) > 0.5
        is_asked_for = any(name.startswith(paths) for name in self.settings.priors)
        return is_sparse or alongside > MANY_RELATIONS or is_asked_for

    def _pair_terms(
        self, target: TrainingSet, by_paths: bool, spread: float, priors: dict[str, Prior]
    ) -> tuple[PairTerm, ...]:
        terms, centre = [], np.log(PAIR_LOADING * target.unit)
        of_paths, of_values = (Prior.lognormal(centre, s) for s in (spread, RELATION_SPREAD))
        for features in self.pairs.features(target, by_paths):
            # A relation or a covariate may have the name of another term.
            while (loading := target.variable("pair", features.name)) in priors:
                features = replace(features, name=f"{features.name}_")
            # Another value on the pair may settle it, which takes a weight far above the usual.
            prior = of_values if isinstance(features, PairValues) else of_paths
            both_ways = target.observed.symmetric and not features.is_symmetric
            add_prior(priors, loading, prior)
            terms.append(PairTerm(features, f"{loading}_field", loading, both_ways))
        return tuple(terms)

    def _covariances(
        self, target: TrainingSet, role: str, width: int | None
    ) -> tuple[list[EntityCovariance], list[EntityCovariance]]:
        """Those from attributes and the target's own pattern, and those from all else."""
        observed = self.data.observed[target.name]
        entity = observed.role_types[role]
        own, others = list(self.of_attributes(entity, width)), list[EntityCovariance]()
        for other, end in self.data.ends_at(entity):
            if other is not observed:
                others += self.of_relation(other, end, width, True)
            elif not observed.closed:
                own += self.of_relation(other, end, width, False)
        for other in self.data.observed.values():
            if other is not observed and other.entities == (entity,):
                others += _finished([default_kernels.label_kernel(self.data, other)], width)
        if width and len(others) > 2 * WIDTHS_OF_OTHERS:
            share = max(1, WIDTHS_OF_OTHERS * width // len(others))
            others = [c for other in others for c in self.narrowed(other, share)]
        if width and len(others) > WIDTHS_OF_OTHERS * width:
            others = self._screened(target, role, others, WIDTHS_OF_OTHERS * width)
        return own, others

    def _screened(
        self, target: TrainingSet, role: str, sources: list[EntityCovariance], count: int
    ) -> list[EntityCovariance]:
        """The `count` sources, of one column each, that agree best with the target's values.

        This is sure independence screening (Fan and Lv 2008). What the user set up is kept.
        """
        observed, scores = self.data.observed[target.name], np.full(len(sources), np.inf)
        if observed.is_relation:
            values = self.data.vectors(observed, observed.roles.index(role), with_values=True)
        else:
            values = default_kernels.label_kernel(self.data, observed).basis
        given = {name.removesuffix("_factors") for name in self.settings.priors}
        columns = {
            at: source.basis
            for at, source in enumerate(sources)
            if isinstance(source, BasisCovariance)
            and target.variable(role, source.name) not in given
        }
        if columns:
            basis = np.hstack(list(columns.values()))
            by_chance = squared_norms(values) @ basis**2
            scores[list(columns)] = ((values.T @ basis) ** 2).sum(axis=0) / (by_chance + 1e-300)
        count = max(count, len(sources) - len(columns))
        return [sources[at] for at in np.sort(np.argsort(-scores, kind="stable")[:count])]

    def _of_attributes(self, entity: str, width: int | None) -> list[EntityCovariance]:
        if entity in self.settings.kernels and entity not in self.similarities:
            return [self.settings.attribute_kernel(self.data, entity)]
        given = [self.similarities[entity]] if entity in self.similarities else []
        defaults = default_kernels.attribute_kernels(self.data, entity, 2 * width if width else 400)
        return _finished([*given, *defaults], width)

    def _of_relation(
        self, observed: ObservedValues, end: int, width: int | None, with_values: bool
    ) -> list[EntityCovariance]:
        if observed.name in self.settings.kernels:
            name, vectors = observed.name_at(end), self.data.vectors(observed, end, with_values)
            return [self.settings.vector_kernel(f"{name}_vectors", observed, vectors)]
        if not with_values:
            return _finished(default_kernels.pattern_kernels(self.data, observed, end), width)
        # The target may have observed an entity that this relation has not.
        pattern = self.of_relation(observed, end, width, False)
        found: list[Any] = [
            replace(c, leftover=None) for c in pattern if isinstance(c, BasisCovariance)
        ]
        if not observed.lists_links:
            found += _finished(default_kernels.value_kernels(self.data, observed, end), width)
        if observed.within_type and end == 0 and (not width or self.pairs.are_few):
            found += _finished(default_kernels.graph_kernels(self.data, observed), width)
        return found


def _effect_terms(
    target: TrainingSet,
    role: str,
    covariances: list[EntityCovariance],
    shares: Floats,
    spread: float,
    priors: dict[str, Prior],
) -> list[EntityTerm]:
    sizes = target.usual_loading * np.sqrt(shares / shares.sum())
    by_size = {size: Prior.lognormal(np.log(size), spread) for size in set(sizes)}
    return [
        new_term(target, role, covariance, by_size[size], priors)
        for covariance, size in zip(covariances, sizes, strict=True)
    ]


def _factor_terms(
    target: TrainingSet, effects: list[EntityTerm], rank: int, priors: dict[str, Prior]
) -> list[EntityTerm]:
    size = FACTOR_LOADING * np.sqrt(target.unit / (len(effects) or 1))
    prior = Prior.lognormal(np.full(rank, np.log(size)), FACTOR_SPREAD)
    names = [add_prior(priors, f"{term.loading}_factors", prior) for term in effects]
    return [
        replace(term, field=f"{name}_field", loading=name)
        for term, name in zip(effects, names, strict=True)
    ]


def _is_taste(term: EntityTerm) -> bool:
    return term.covariance.name.endswith(("_tastes", "_partners"))


def _narrowed(covariance: EntityCovariance, width: int) -> list[EntityCovariance]:
    if isinstance(covariance, KernelCovariance):
        return [covariance]
    return _finished([covariance], width)


def _finished(covariances: Iterable[BasisCovariance], width: int | None) -> list[Any]:
    """Those that vary between entities, with unit variance and at most `width` columns."""
    finished = []
    for covariance in covariances:
        is_kernel = covariance.attribute_map and covariance.attribute_map.through
        if (standard := covariance if is_kernel else covariance.standardised()) and width:
            standard = standard.compressed(width)
            standard = standard if is_kernel else standard.standardised()
        if standard:
            finished.append(standard)
    return finished
