"""The multi-relational Gaussian process of Xu, Kersting and Tresp (2009), and its extensions."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike
from pymc.util import RandomState

from mlxgp_pymc import display
from mlxgp_pymc.gp.kernels import Kernel, Recipe
from mlxgp_pymc.gp.priors import Prior, PriorLike
from mlxgp_pymc.mrgp import auto, fitted, graph, paper, sampled, validation
from mlxgp_pymc.mrgp.domain import Domain
from mlxgp_pymc.mrgp.result import MRGPResult
from mlxgp_pymc.mrgp.schema import Label, Relation
from mlxgp_pymc.mrgp.settings import Settings
from mlxgp_pymc.mrgp.structure import Part
from mlxgp_pymc.mrgp.targets import target_of
from mlxgp_pymc.resources import one_blas_thread
from mlxgp_pymc.results.base import Model
from mlxgp_pymc.results.validation.task import Task
from mlxgp_pymc.wording import suggestion


class MRGP(Model):
    """Predict the relations and labels of entities from their attributes and from each other.

    Parameters
    ----------
    entities
        For each entity type, a DataFrame indexed by id. Its columns, if any, are attributes.
    relations, labels
        By name. Each label, and each relation with values or `unlisted="false"`, is a *target*.
    structure
        "auto" adds latent factors and kernels that follow the graph. "paper" is the paper's
        additive model, in which targets share each entity's profile.
    likelihood
        For true or false values: "logistic" (equation 10) or "probit".
    rank
        The number of latent factors of each relation under "auto". With 0 it is additive.
    kernels
        By entity type, a kernel on its attributes; by relation, a kernel on its relation vectors.
        Each replaces the default kernels, and is a stationary `pm.gp.cov` class, a finished
        covariance or a `Kernel`.
    wishart
        By entity type or relation, the degrees of freedom (above 2) of an inverse-Wishart prior
        on its covariances under "paper". The fewer, the less the kernel's scale is trusted.
    priors
        By hyperparameter, a PyMC distribution or a number that fixes it. Print a model for names.
    """

    def __init__(
        self,
        entities: Mapping[str, pd.DataFrame],
        relations: Mapping[str, Relation] | None = None,
        labels: Mapping[str, Label] | None = None,
        *,
        structure: Literal["auto", "paper"] = "auto",
        likelihood: Literal["logistic", "probit"] = "logistic",
        rank: int = 10,
        kernels: Mapping[str, Kernel | Recipe] | None = None,
        wishart: Mapping[str, float] | None = None,
        priors: Mapping[str, PriorLike] | None = None,
    ) -> None:
        named = dict(kernels or {}), dict(wishart or {}), dict(priors or {})
        domain = Domain.read(
            entities, {} if relations is None else relations, {} if labels is None else labels
        )
        self._assemble(domain, Settings(structure, likelihood, rank, *named))

    def _assemble(self, domain: Domain, settings: Settings) -> None:
        settings.check(domain)
        targets = [
            target_of(facts, domain.sizes(facts), settings.likelihood)
            for facts in domain.facts.values()
            if facts.kind != "links"
        ]
        if not targets:
            raise ValueError(
                "There is nothing to predict. Add a label, name a relation's `value` column, or "
                'pass unlisted="false" to make the pairs that a relation does not list negatives.'
            )
        with one_blas_thread():
            defaults = (auto if settings.structure == "auto" else paper).components(
                domain, targets, settings
            )
        self.components = [replace(c, priors=settings.with_priors(c.priors)) for c in defaults]
        self.priors = {name: prior for c in self.components for name, prior in c.priors.items()}
        for name in settings.priors.keys() - self.priors.keys():
            raise ValueError(f"There is no hyperparameter {name!r}.{suggestion(name, self.priors)}")
        parts = {part.target.name: part for c in self.components for part in c.parts}
        self.parts = {target.name: parts[target.name] for target in targets}
        self.domain = domain
        self.settings = replace(
            settings, priors={name: self.priors[name] for name in settings.priors}
        )

    def fit(self, *, progressbar: bool = True) -> fitted.FittedMRGP:
        """Fit by expectation propagation, learning the hyperparameters. It is deterministic."""
        return fitted.fit(self, progressbar)

    def sample(
        self, draws: int = 1000, *, chains: int = 4, random_seed: RandomState = None, **options: Any
    ) -> sampled.SampledMRGP:
        """Sample by NUTS, starting from `fit`. Other `options` go to `pm.sample`."""
        return sampled.sample(self, draws, chains, options | {"random_seed": random_seed})

    def build(self) -> pm.Model:
        """The same model as a `pm.Model`. Inside `with pm.Model():` it adds to that one."""
        return graph.build(self)

    def result_from(self, idata: xr.DataTree, prefix: str = "") -> sampled.SampledMRGP:
        """Turn draws of a model that `build` made or extended into a result.

        `prefix` is the name of that `pm.Model`, if it has one.
        """
        seconds = getattr(idata.get("posterior"), "attrs", {}).get("sampling_time", 0.0)
        return sampled.result_from(self, idata, f"{prefix}::" if prefix else "", float(seconds))

    def sample_prior_predictive(
        self, draws: int = 500, random_seed: RandomState = None
    ) -> xr.DataTree:
        """The groups `prior` and `prior_predictive`, given the kernels that the data shaped."""
        with pm.Model(model=None):
            self.build()
            return pm.sample_prior_predictive(draws, random_seed=random_seed)

    @property
    def targets(self) -> list[str]:
        """The names of the relations and labels that can be predicted."""
        return list(self.parts)

    @property
    def identified(self) -> list[str]:
        """The learned hyperparameters that the order and signs of the factors leave unchanged."""
        of_factors = {term.loading for part in self.parts.values() for term in part.factor_terms}
        of_factors |= {part.target.variable("factor_weights") for part in self.parts.values()}
        return [
            name
            for name, prior in self.priors.items()
            if not prior.fixed and name not in of_factors
        ]

    def part(self, target: str | None) -> Part:
        """The structure of `target`, which may be None if there is only one."""
        if target is None and len(self.parts) == 1:
            return next(iter(self.parts.values()))
        if not isinstance(target, str):
            raise TypeError(f"First name the relation or label, one of {self.targets}.")
        if target in self.parts:
            return self.parts[target]
        if target in self.domain.facts:
            raise ValueError(
                f"{target!r} lists only the links that exist, so the model has seen no negatives. "
                'To predict it, pass unlisted="false" to its Relation, which makes the other '
                "pairs negatives."
            )
        hint = suggestion(target, self.parts) or f" The targets are {self.targets}."
        raise ValueError(f"There is no relation or label {target!r}.{hint}")

    def observations(self, target: str | None = None) -> pd.DataFrame:
        """What `target` is learned from: its id columns and `value`, implied negatives included."""
        found = self.part(target).target
        return self.domain.ids(found.facts, found.rows).assign(value=found.facts.decoded(found.y))

    def with_hidden(self, target: str, hidden: ArrayLike) -> "MRGP":
        """The same model with the `observations` that a Boolean mask marks made unknown."""
        found, mask = self.part(target).target, np.asarray(hidden)
        if mask.dtype != bool or mask.shape != found.y.shape:
            raise ValueError(f"`hidden` needs a Boolean for each of {len(found.y):,} observations.")
        other = copy.copy(self)
        other._assemble(self.domain.with_facts(found.hiding(mask)), self.settings)
        return other

    def same_as(self, other: object) -> bool:
        """Whether `other` is an MRGP with the same data and settings."""
        return (
            isinstance(other, MRGP)
            and self.settings.state() == other.settings.state()
            and self.domain.same_as(other.domain)
        )

    def validation_task(self, target: str | None, truth: str | None) -> Task:
        if truth is not None:
            raise ValueError("truth= names the true experts of an MLxGP. An MRGP has none.")
        found = self.part(target).target
        fit_without = partial(self._fit_without, found.name)
        return validation.task(self.observations(found.name), found, fit_without)

    def _fit_without(self, target: str, hidden: ArrayLike, options: dict[str, Any]) -> MRGPResult:
        return self.with_hidden(target, hidden).fit(**options)

    def to_state(self) -> dict[str, Any]:
        """Plain data and tables from which `from_state` rebuilds the model."""
        return {"domain": self.domain.state(), "settings": self.settings.state()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], kernels: Mapping[str, Any]) -> "MRGP":
        """`kernels` holds each custom kernel again, since a file holds no code."""
        model = cls.__new__(cls)
        model._assemble(
            Domain.restore(state["domain"]), Settings.restore(state["settings"], kernels)
        )
        return model

    @property
    def title(self) -> str:
        return f"MRGP of {', '.join(self.targets)} ({self.settings.structure} structure)"

    def _view(self) -> tuple[str, display.Sections]:
        entities = [(name, len(e), e.table.shape[1]) for name, e in self.domain.entities.items()]
        facts = [
            (
                name,
                f.description,
                int(f.known.sum()),
                self.parts[name].target.likelihood.name if name in self.parts else "shapes kernels",
            )
            for name, f in self.domain.facts.items()
        ]
        return self.title, {
            "Entities": pd.DataFrame(entities, columns=["type", "count", "attributes"]),
            "Relations and labels": pd.DataFrame(
                facts, columns=["name", "over", "known", "likelihood"]
            ),
            "Priors": "\n".join(f"{name}: {_short(prior)}" for name, prior in self.priors.items()),
        }


def _short(prior: Prior) -> str:
    """A vector whose entries all have one prior is shown as that prior."""
    if (
        prior.source is None
        and prior.shape
        and not np.ptp([prior.centre, prior.scale], axis=1).any()
    ):
        return f"{prior.size} of {replace(prior, centre=prior.centre[0], scale=prior.scale[0])}"
    return str(prior)


def restore(tree: xr.DataTree, state: Mapping[str, Any], kernels: Mapping[str, Any]) -> MRGPResult:
    """The result that `MRGPResult.save` wrote, from what `storage.read` gives."""
    model = MRGP.from_state(state["model"], kernels)
    if "posteriors" not in state:
        return sampled.SampledMRGP(model, tree, state["prefix"], state["seconds"])
    result = fitted.FittedMRGP.from_state(model, state)
    result.idata = tree
    return result
