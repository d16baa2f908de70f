"""The choices that fix one model for its data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from mlxgp_pymc.data.table import is_frame
from mlxgp_pymc.gp.kernels import Kernel
from mlxgp_pymc.gp.priors import Prior, PriorLike
from mlxgp_pymc.mrgp.observations.conversions import read_similarity
from mlxgp_pymc.mrgp.observations.dataset import RelationalData
from mlxgp_pymc.mrgp.observations.schema import check_choice
from mlxgp_pymc.mrgp.observations.values import ObservedValues
from mlxgp_pymc.mrgp.records import record, to_state
from mlxgp_pymc.mrgp.terms.covariances import (
    EntityCovariance,
    KernelCovariance,
    similarity,
    typical_distance,
)
from mlxgp_pymc.mrgp.terms.structure import Component
from mlxgp_pymc.resources import require_memory
from mlxgp_pymc.results.codec import pack
from mlxgp_pymc.wording import suggestion


@record
@dataclass(frozen=True, eq=False)
class TermSettings:
    """The keyword arguments of `MRGP`, which describes them."""

    structure: str
    likelihood: str
    rank: int
    kernels: dict[str, Any]  # What `read_kernel` gives.
    wishart: dict[str, float]
    priors: Mapping[str, PriorLike]

    @staticmethod
    def read_kernel(given: Any, name: str) -> Kernel | type | pd.DataFrame:
        """An entry of `kernels`. A stationary class gets its priors from its inputs."""
        if is_frame(given):
            return read_similarity(given, f"the similarity matrix of {name!r}")
        if not callable(given) and np.ndim(given) == 2:
            raise TypeError(f"Give the similarities of {name!r} as a DataFrame labelled by id.")
        if isinstance(given, Kernel) and given.graph is not None:
            raise TypeError("A GraphKernel serves MLxGP. Give an MRGP the links as a Relation.")
        if isinstance(given, type) and issubclass(given, pm.gp.cov.Stationary):
            return given
        return given if isinstance(given, Kernel) else Kernel(given)

    def check(self, data: RelationalData) -> None:
        """Raise an error for a setting that makes no sense for `data`."""
        check_choice(self.structure, ("auto", "paper"), "`structure`")
        check_choice(self.likelihood, ("logistic", "probit"), "`likelihood`")
        if not isinstance(self.rank, Integral) or self.rank < 0:
            raise ValueError(f"`rank` must be a whole number from 0, not {self.rank!r}.")
        origins = [*data.entities, *(f.name for f in data.observed.values() if f.is_relation)]
        for name in [*self.kernels, *self.wishart]:
            if name not in origins:
                raise ValueError(
                    f"`kernels` and `wishart` take the names of entity types and relations, and "
                    f"{name!r} is neither.{suggestion(name, origins)}"
                )
        for name, kernel in self.kernels.items():
            if is_frame(kernel) and name not in data.entities:
                raise ValueError(
                    f"A similarity matrix is for an entity type, and {name!r} is none."
                )
        for observed in data.observed.values():
            if observed.covariates is not None and self.structure == "paper":
                raise ValueError(f'The covariates of {observed.name!r} need structure="auto".')
        if self.wishart and self.structure != "paper":
            raise ValueError('The inverse-Wishart prior needs structure="paper".')
        for name, freedom in self.wishart.items():
            if not isinstance(freedom, Real) or not 2 < freedom < np.inf:
                raise ValueError(f"wishart[{name!r}] must be a number above 2, not {freedom!r}.")

    def same_as(self, other: "TermSettings") -> bool:
        """Whether both make the same choices, as far as a saved file could tell."""
        return self._choices() == other._choices()

    def _choices(self) -> tuple[object, ...]:
        named = ({n: pack(to_state(v)) for n, v in d.items()} for d in (self.kernels, self.priors))
        return self.structure, self.likelihood, self.rank, self.wishart, *named

    def attribute_kernel(self, data: RelationalData, entity: str) -> EntityCovariance:
        """The user's kernel on the attributes of `entity`, or their similarity matrix."""
        if is_frame(self.kernels[entity]):
            return similarity(self.kernels[entity], data.entities[entity])
        features = data.entities[entity].attributes
        if not features.coded.shape[1]:
            raise ValueError(f"There is a kernel for {entity!r}, but it has no usable attributes.")
        encoding = "standardised" if isinstance(self.kernels[entity], type) else "original"
        return self._covariance("attributes", entity, getattr(features, encoding), encoding)

    def vector_kernel(self, name: str, observed: ObservedValues, links: Any) -> KernelCovariance:
        """The user's kernel on the rows of `links`, which are relation vectors (section 3.4)."""
        work = f"A kernel on the relation vectors of {observed.name!r}"
        require_memory(24.0 * links.shape[0] * links.shape[1], work, "Use the default kernels.")
        return self._covariance(name, observed.name, links.toarray(), None)

    def _covariance(
        self, name: str, origin: str, inputs: Any, encoding: str | None
    ) -> KernelCovariance:
        kernel = Kernel.of(self.kernels[origin], lengthscale_prior(inputs))
        ones = {parameter: np.ones(prior.shape) for parameter, prior in kernel.priors.items()}
        expected = getattr(kernel.covariance(ones, inputs.shape[1]), "input_dim", None)
        if expected not in (None, inputs.shape[1]):
            raise ValueError(
                f"The kernel for {origin!r} has input_dim={expected}, but its inputs have "
                f"{inputs.shape[1]} columns (a category takes one for each of its values)."
            )
        kernel.check(inputs.shape[1])
        centre = inputs.mean(axis=0) * kernel.is_stationary(inputs.shape[1])
        covariance = KernelCovariance(name, origin, kernel, inputs, encoding, centre)
        return replace(covariance, may_have_white_noise=not kernel.stationary_class)

    def with_priors(self, components: Iterable[Component]) -> tuple[Component, ...]:
        """`components`, with the user's own priors in place of the defaults."""
        return tuple(
            replace(c, priors={name: self._prior(name, p) for name, p in c.priors.items()})
            for c in components
        )

    def _prior(self, name: str, default: Prior) -> Prior:
        prior = Prior.of(self.priors.get(name, default), name, positive=default.lower == 0)
        if prior.shape != default.shape:
            raise ValueError(f"{name} has the shape {default.shape}, not {prior.shape}.")
        return prior


def lengthscale_prior(inputs: Any) -> Prior:
    """A prior around the usual distance between entities."""
    return Prior.lognormal(np.log(0.7 * typical_distance(inputs)), 1.0)
