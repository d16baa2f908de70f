"""One description of a model, from which the solvers and the PyMC graph are all built.

For a row (i, j) of a target,

    xi = mean + z[role 1][i] + z[role 2][j] + sum over k of u[role 1][i, k] u[role 2][j, k],

where each effect z and each factor u is a sum of terms: a loading times a draw from a source.
Without factors this is equation 1. A label has one role and no factors.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from mlxgp_pymc.gp.parameters import Parameters
from mlxgp_pymc.gp.priors import Prior
from mlxgp_pymc.mrgp.attributes import Features
from mlxgp_pymc.mrgp.sources import AnySource
from mlxgp_pymc.mrgp.targets import Target, Values


@dataclass(frozen=True, eq=False)
class Term:
    """A loading times a field, which is a draw from a source over the entities of one role.

    Attributes
    ----------
    field, loading
        Their names. Terms that name the same field share one draw, which couples their targets.
    shared
        Whether all classes see that one draw, each through a loading of its own. Otherwise each
        class, or each factor, has its own draw.
    stretch
        The name of the factor on the field's variance that an inverse-Wishart prior leaves.
    """

    role: str
    source: AnySource
    field: str
    loading: str
    shared: bool = False
    stretch: str | None = None

    def weight(self, values: Values) -> Any:
        """What multiplies the field: a number, or one for each class or factor."""
        return values[self.loading] * (values[self.stretch] ** 0.5 if self.stretch else 1.0)


@dataclass(frozen=True, eq=False)
class Part:
    """The latent of one target: `terms` make up its effects, and `factor_terms` its factors."""

    target: Target
    terms: tuple[Term, ...]
    factor_terms: tuple[Term, ...] = ()
    rank: int = 0

    @property
    def roles(self) -> dict[str, str]:
        """The entity type of each distinct role."""
        return dict(zip(self.target.facts.roles, self.target.facts.entities, strict=True))

    @property
    def width(self) -> int:
        return self.target.likelihood.width

    def size(self, role: str) -> int:
        """The number of entities that can play `role`."""
        return next(term.source.size for term in self.terms if term.role == role)

    def columns(self, role: str) -> list[tuple[Term, slice]]:
        """The terms of `role`, each with its columns in a vector of effects followed by factors."""
        effects = [(term, slice(self.width)) for term in self.terms]
        factors = [(term, slice(self.width, None)) for term in self.factor_terms]
        return [(term, columns) for term, columns in effects + factors if term.role == role]

    def extended(self, new: Mapping[str, Features]) -> "Part":
        """The same part with `new` entities, by type, after the others."""
        sources = {
            term.source: term.source.extended(new[self.roles[term.role]])
            for term in (*self.terms, *self.factor_terms)
            if self.roles[term.role] in new
        }
        terms, factor_terms = (
            tuple(replace(term, source=sources.get(term.source, term.source)) for term in group)
            for group in (self.terms, self.factor_terms)
        )
        return replace(self, terms=terms, factor_terms=factor_terms)


@dataclass(frozen=True, eq=False)
class Component:
    """Parts that share fields, and so are fitted together, with all their hyperparameters.

    Attributes
    ----------
    solver
        "exact" keeps the whole Gaussian posterior. "low-rank" keeps one for each entity.
    learn_from
        If set, the exact solver learns the hyperparameters from so many observations.
    dims
        The dimension of each hyperparameter that is a vector over classes or factors.
    """

    parts: tuple[Part, ...]
    priors: dict[str, Prior]
    solver: Literal["exact", "low-rank"] = "exact"
    learn_from: int | None = None
    dims: dict[str, str] = field(default_factory=dict)

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.priors)

    def additive_subset(self, size: int) -> "Component":
        """The model without factors, on at most `size` observations of each target."""
        parts = tuple(Part(part.target.subset(size), part.terms) for part in self.parts)
        return Component(parts, self.priors)


def add_prior(priors: dict[str, Prior], name: str, prior: Prior) -> str:
    """Put `prior` among `priors` under a `name` that must be new, and return the name."""
    if name in priors:
        raise ValueError(
            f"Two hyperparameters would both be called {name!r}. Rename one of the entity types, "
            "relations, labels or id columns that the name is made of."
        )
    priors[name] = prior
    return name
