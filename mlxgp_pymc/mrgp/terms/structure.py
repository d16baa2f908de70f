"""One description of a model, from which the solvers and the PyMC graph are all built.

For a row (i, j) of a target,

    xi = mean + z[role 1][i] + z[role 2][j] + sum over k of u[role 1][i, k] u[role 2][j, k]
         + sum over t of x[t](i, j) . beta[t],

where each effect z and each factor u is a sum of entity terms, a loading times a draw from a
covariance, and each x . beta is a pair term. With effects alone this is equation 1 of Xu, Kersting
and Tresp (2009). A label has one role, and only effects.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import chain
from typing import Any, Literal

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.parameters import Parameters, Values
from mlxgp_pymc.gp.priors import Prior
from mlxgp_pymc.mrgp.matrices import Matrix, side_by_side
from mlxgp_pymc.mrgp.observations.entities import EntityTable
from mlxgp_pymc.mrgp.observations.targets import TrainingSet
from mlxgp_pymc.mrgp.records import record
from mlxgp_pymc.mrgp.terms.covariances import EntityCovariance, KernelCovariance
from mlxgp_pymc.mrgp.terms.pair_features import PairFeatures


@record
@dataclass(frozen=True, eq=False)
class EntityTerm:
    """A loading times a field, which is a draw from a covariance over the entities of one role.

    Attributes
    ----------
    field, loading
        Their names. Terms that name the same field share one draw, which couples their targets.
    shared
        Whether all classes see that one draw, each through a loading of its own. Otherwise each
        class, or each factor, has its own draw.
    stretch
        The name of a factor on the field's variance: its relation's relevance, or what an
        inverse-Wishart prior leaves.
    """

    role: str
    covariance: EntityCovariance
    field: str
    loading: str
    shared: bool = False
    stretch: str | None = None

    def weight(self, values: Values) -> Any:
        """What multiplies the field: a number, or one for each class or factor."""
        loading = values[self.loading]  # Its first axis may be that of draws.
        return (loading.T * values[self.stretch] ** 0.5).T if self.stretch else loading


@record
@dataclass(frozen=True, eq=False)
class PairTerm:
    """A loading times a regression on `features` of the pair, with standard Normal weights.

    `field` names the weights, and `loading` the loading. With `both_ways`, the features are
    averaged over both orders of the pair.
    """

    features: PairFeatures
    field: str
    loading: str
    both_ways: bool = False
    stretch = None

    def weight(self, values: Values) -> Any:
        return values[self.loading]

    def design(self, rows: Ints, covariates: pd.DataFrame | None) -> Floats:
        """(m, width)."""
        found = self.features(rows, covariates)
        return (found + self.features(rows[:, ::-1], covariates)) / 2 if self.both_ways else found


@record
@dataclass(frozen=True, eq=False)
class Predictor:
    """The latent of one target: `terms` make up its effects, and `factor_terms` its factors.

    Attributes
    ----------
    calibration_rows
        How many observations calibrate the links of unobserved entities, if any.
    factors_by_source
        Whether `variance_by_source` divides the factors among their sources.
    added
        How many new entities follow the others, at each end.
    """

    target: TrainingSet
    terms: tuple[EntityTerm, ...]
    factor_terms: tuple[EntityTerm, ...] = ()
    rank: int = 0
    pair_terms: tuple[PairTerm, ...] = ()
    calibration_rows: int = 0
    factors_by_source: bool = False
    added: tuple[int, ...] = (0, 0)

    @property
    def roles(self) -> dict[str, str]:
        """The entity type of each distinct role."""
        return self.target.observed.role_types

    @property
    def width(self) -> int:
        return self.target.likelihood.width

    @property
    def all_terms(self) -> tuple[EntityTerm | PairTerm, ...]:
        return *self.terms, *self.factor_terms, *self.pair_terms

    def size(self, role: str) -> int:
        """The number of entities that can play `role`."""
        end = self.target.observed.roles.index(role)
        return self.target.sizes[end] + self.added[end]

    def design(self, rows: Ints, covariates: pd.DataFrame | None) -> Matrix:
        """The features of all pair terms at `rows`, (m, 2), side by side, and last a one."""
        blocks = (term.design(rows, covariates) for term in self.pair_terms)
        return side_by_side(chain(blocks, [np.ones((len(rows), 1))]))

    @cached_property
    def pair_groups(self) -> Ints:
        """Which of the pair terms each column of `design` belongs to, but the last."""
        widths = [term.features.width for term in self.pair_terms]
        return np.repeat(np.arange(len(widths)), np.array(widths, int))

    def columns(self, role: str) -> list[tuple[EntityTerm, slice]]:
        """The terms of `role`, each with its columns in a vector of effects followed by factors."""
        effects = [(term, slice(self.width)) for term in self.terms]
        factors = [(term, slice(self.width, None)) for term in self.factor_terms]
        return [(term, columns) for term, columns in effects + factors if term.role == role]

    def extended(self, new: Mapping[str, EntityTable]) -> "Predictor":
        """The same predictor with `new` entities, by type, after the others."""
        extend = cache(lambda covariance, entity: covariance.extended(new[entity]))

        def grown(term: EntityTerm) -> EntityTerm:
            if (entity := self.roles[term.role]) not in new:
                return term
            return replace(term, covariance=extend(term.covariance, entity))

        terms, factor_terms = tuple(map(grown, self.terms)), tuple(map(grown, self.factor_terms))
        added = tuple(len(new.get(entity, ())) for entity in self.target.observed.entities)
        pair_terms = tuple(replace(t, features=t.features.extended(new)) for t in self.pair_terms)
        return replace(
            self, terms=terms, factor_terms=factor_terms, pair_terms=pair_terms, added=added
        )


@record
@dataclass(frozen=True, eq=False)
class Component:
    """Predictors that share fields, and so are fitted together, with all their hyperparameters.

    Attributes
    ----------
    solver
        "exact" keeps the whole Gaussian posterior. "low-rank" keeps one for each entity.
    learn_from
        If set, the exact solver learns the hyperparameters from so many observations.
    dims
        The dimension of each hyperparameter that is a vector over classes or factors.
    """

    predictors: tuple[Predictor, ...]
    priors: dict[str, Prior]
    solver: Literal["exact", "low-rank"] = "exact"
    learn_from: int | None = None
    dims: dict[str, str] = field(default_factory=dict)

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.priors)

    def additive_subset(self, size: int) -> "Component":
        """The model with effects alone, on at most `size` observations of each target."""
        predictors = tuple(Predictor(p.target.subset(size), p.terms) for p in self.predictors)
        return Component(predictors, self.priors)


def new_term(
    target: TrainingSet,
    role: str,
    covariance: EntityCovariance,
    prior: Prior,
    priors: dict[str, Prior],
) -> EntityTerm:
    """A term with a field of its own. Its loading's `prior`, and its kernel's, join `priors`."""
    loading = add_prior(priors, target.variable(role, covariance.name), prior)
    if isinstance(covariance, KernelCovariance):
        covariance = replace(covariance, prefix=loading)
    for name, of_kernel in covariance.priors.items():
        add_prior(priors, name, of_kernel)
    return EntityTerm(role, covariance, f"{loading}_field", loading)


def add_prior(priors: dict[str, Prior], name: str, prior: Prior) -> str:
    """Put `prior` among `priors` under a `name` that must be new, and return the name."""
    if name in priors:
        raise ValueError(
            f"Two hyperparameters would both be called {name!r}. Rename one of the entity types, "
            "relations, labels or id columns that the name is made of."
        )
    priors[name] = prior
    return name
