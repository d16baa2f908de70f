"""The choices that fix one model for a domain."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pymc as pm

from mlxgp_pymc.gp.kernels import Kernel, Recipe, name_of, recipe_named
from mlxgp_pymc.gp.priors import Prior, PriorLike
from mlxgp_pymc.mrgp.domain import Domain
from mlxgp_pymc.mrgp.facts import Facts
from mlxgp_pymc.mrgp.schema import check_choice
from mlxgp_pymc.mrgp.sources import KernelSource, typical_distance
from mlxgp_pymc.resources import require_memory
from mlxgp_pymc.wording import suggestion


@dataclass(frozen=True, eq=False)
class Settings:
    """The keyword arguments of `MRGP`, which describes them."""

    structure: str
    likelihood: str
    rank: int
    kernels: dict[str, Kernel | Recipe]
    wishart: dict[str, float]
    priors: dict[str, PriorLike]

    def check(self, domain: Domain) -> None:
        """Raise an error for a setting that makes no sense for `domain`."""
        check_choice(self.structure, ("auto", "paper"), "`structure`")
        check_choice(self.likelihood, ("logistic", "probit"), "`likelihood`")
        if not isinstance(self.rank, Integral) or self.rank < 0:
            raise ValueError(f"`rank` must be a whole number from 0, not {self.rank!r}.")
        origins = [*domain.entities, *(f.name for f in domain.facts.values() if f.is_relation)]
        for name in [*self.kernels, *self.wishart]:
            if name not in origins:
                raise ValueError(
                    f"`kernels` and `wishart` take the names of entity types and relations, and "
                    f"{name!r} is neither.{suggestion(name, origins)}"
                )
        if self.wishart and self.structure != "paper":
            raise ValueError('The inverse-Wishart prior needs structure="paper".')
        for name, freedom in self.wishart.items():
            if not isinstance(freedom, Real) or not 2 < freedom < np.inf:
                raise ValueError(f"wishart[{name!r}] must be a number above 2, not {freedom!r}.")

    def state(self) -> dict[str, Any]:
        """Plain data, without the code of any custom kernel."""
        kernels = {
            name: kernel.to_state() if isinstance(kernel, Kernel) else name_of(kernel)
            for name, kernel in self.kernels.items()
        }
        priors = {name: Prior.of(prior, name).to_state() for name, prior in self.priors.items()}
        return vars(self) | {"kernels": kernels, "priors": priors}

    @classmethod
    def restore(cls, state: Mapping[str, Any], custom: Mapping[str, Any]) -> "Settings":
        """The inverse of `state`, given the `custom` kernels again."""
        kernels = {
            name: (recipe_named if isinstance(saved, str) else Kernel.from_state)(
                saved, name, custom
            )
            for name, saved in state["kernels"].items()
        }
        priors = {
            name: Prior.from_state(saved, name, custom) for name, saved in state["priors"].items()
        }
        return cls(**{**state, "kernels": kernels, "priors": priors})

    def attribute_kernel(self, domain: Domain, entity: str) -> KernelSource:
        """The user's kernel on the attributes of `entity`."""
        features = domain.entities[entity].features
        if not features.coded.shape[1]:
            raise ValueError(f"There is a kernel for {entity!r}, but it has no usable attributes.")
        block = "standardised" if isinstance(self.kernels[entity], type) else "original"
        return self._source("attributes", entity, getattr(features, block), block)

    def vector_kernel(self, name: str, facts: Facts, links: Any) -> KernelSource:
        """The user's kernel on the rows of `links`, which are relation vectors (section 3.4)."""
        work = f"A kernel on the relation vectors of {facts.name!r}"
        require_memory(24.0 * links.shape[0] * links.shape[1], work, "Use the default kernels.")
        return self._source(name, facts.name, links.toarray(), None)

    def _source(self, name: str, origin: str, inputs: Any, block: str | None) -> KernelSource:
        kernel = self.kernels[origin]
        if isinstance(kernel, type) and issubclass(kernel, pm.gp.cov.Stationary):
            kernel = Kernel(kernel, ls=lengthscale_prior(inputs))
        elif not isinstance(kernel, Kernel):
            kernel = Kernel(kernel)
        expected = getattr(kernel.covariance(_typical(kernel), inputs.shape[1]), "input_dim", None)
        if expected not in (None, inputs.shape[1]):
            raise ValueError(
                f"The kernel for {origin!r} has input_dim={expected}, but its inputs have "
                f"{inputs.shape[1]} columns (a category takes one for each of its values)."
            )
        centre = inputs.mean(axis=0) * kernel.is_stationary(inputs.shape[1])
        return KernelSource(name, origin, kernel, inputs, block, centre)

    def with_priors(self, defaults: Mapping[str, Prior]) -> dict[str, Prior]:
        """`defaults`, with the user's own priors in their place."""
        priors = dict(defaults)
        for name in self.priors.keys() & defaults.keys():
            default = defaults[name]
            prior = Prior.of(self.priors[name], name, positive=default.lower == 0)
            if prior.shape != default.shape:
                raise ValueError(f"{name} has the shape {default.shape}, not {prior.shape}.")
            priors[name] = prior
        return priors


def lengthscale_prior(inputs: Any) -> Prior:
    """A prior around the usual distance between entities."""
    return Prior.lognormal(np.log(0.7 * typical_distance(inputs)), 1.0)


def _typical(kernel: Kernel) -> dict[str, Any]:
    return {name: np.ones(prior.shape) for name, prior in kernel.priors.items()}
