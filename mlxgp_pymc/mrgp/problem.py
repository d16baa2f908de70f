"""A model as its algorithms see it: checked data, and terms with their priors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.data.table import Frame
from mlxgp_pymc.gp import distributions, hierarchy
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.priors import Prior
from mlxgp_pymc.gp.tensors import Tensor, identity, random_inputs
from mlxgp_pymc.mrgp.observations.dataset import RelationalData
from mlxgp_pymc.mrgp.observations.targets import target_of
from mlxgp_pymc.mrgp.records import record
from mlxgp_pymc.mrgp.terms import auto, paper
from mlxgp_pymc.mrgp.terms.covariances import KernelCovariance
from mlxgp_pymc.mrgp.terms.settings import TermSettings
from mlxgp_pymc.mrgp.terms.structure import Component, Predictor
from mlxgp_pymc.resources import one_blas_thread
from mlxgp_pymc.wording import suggestion


@record
@dataclass(frozen=True, eq=False)
class RelationalProblem:
    """The `components` that `settings` give for `data`. Only `of` consults a default."""

    data: RelationalData
    settings: TermSettings
    components: tuple[Component, ...]

    @classmethod
    def of(cls, data: RelationalData, settings: TermSettings) -> "RelationalProblem":
        """Choose each target's observations, terms and priors."""
        settings.check(data)
        targets = [
            target_of(observed, data.sizes(observed), settings.likelihood)
            for observed in data.observed.values()
            if observed.kind != "links"
        ]
        if not targets:
            raise ValueError(
                "There is nothing to predict. Add a label, name a relation's `value` column, or "
                'pass unlisted="false" to make the pairs that a relation does not list negatives.'
            )
        structure = auto if settings.structure == "auto" else paper
        with one_blas_thread():
            components = settings.with_priors(structure.components(data, targets, settings))
        priors = cls(data, settings, components).priors
        for name in settings.priors:
            if name not in priors:
                raise ValueError(f"There is no hyperparameter {name!r}.{suggestion(name, priors)}")
        given = {name: priors[name] for name in settings.priors}
        return cls(data, replace(settings, priors=given), components)

    @cached_property
    def priors(self) -> dict[str, Prior]:
        return {name: prior for c in self.components for name, prior in c.priors.items()}

    @cached_property
    def predictors(self) -> dict[str, Predictor]:
        """By target, in the order of the data."""
        found = {p.target.name: p for c in self.components for p in c.predictors}
        return {name: found[name] for name in self.data.observed if name in found}

    @property
    def identified(self) -> list[str]:
        """The learned hyperparameters that the order and signs of the factors leave unchanged."""
        of_factors = {term.loading for p in self.predictors.values() for term in p.factor_terms}
        of_factors |= {p.target.variable("factor_weights") for p in self.predictors.values()}
        learned = (name for name, prior in self.priors.items() if not prior.fixed)
        return [name for name in learned if name not in of_factors]

    def predictor(self, target: str | None) -> Predictor:
        """The terms of `target`, which may be None if there is only one."""
        names = list(self.predictors)
        if target is None and len(names) == 1:
            target = names[0]
        if not isinstance(target, str):
            raise TypeError(f"First name the relation or label, one of {names}.")
        if target in self.predictors:
            return self.predictors[target]
        if target in self.data.observed:
            raise ValueError(
                f"{target!r} lists only the links that exist, so the model has seen no negatives. "
                'To predict it, pass unlisted="false" to its Relation, which makes the other '
                "pairs negatives."
            )
        hint = suggestion(target, names) or f" The targets are {names}."
        raise ValueError(f"There is no relation or label {target!r}.{hint}")

    def observations(self, target: str | None) -> pd.DataFrame:
        """The id columns, covariates and `value` of each observation of `target`."""
        found = self.predictor(target).target
        ids = self.data.ids(found.observed, found.rows)
        if found.covariates is not None:
            ids = ids.join(found.covariates.reset_index(drop=True))
        return ids.assign(value=found.observed.decoded(found.y))

    def with_hidden(self, target: str, hidden: ArrayLike) -> "RelationalProblem":
        """The problem built anew, with the observations that a Boolean mask marks made unknown."""
        found, mask = self.predictor(target).target, np.asarray(hidden)
        if mask.dtype != bool or mask.shape != found.y.shape:
            raise ValueError(f"`hidden` needs a Boolean for each of {len(found.y):,} observations.")
        observed = self.data.observed | {found.name: found.hiding(mask)}
        return self.of(replace(self.data, observed=observed), self.settings)

    def with_rows(
        self, rows: Mapping[str, Any], new: Mapping[str, Frame], values: Values
    ) -> "RelationalProblem":
        """The problem built anew on more data, with its hyperparameters fixed at `values`."""
        free = self.of(self.data.with_rows(rows, new), replace(self.settings, priors={}))
        shapes = {name: prior.shape for name, prior in free.priors.items()}
        held = {n: Prior.normal(v, 0) for n, v in values.items() if shapes.get(n) == np.shape(v)}
        settings = replace(self.settings, priors=held)
        return RelationalProblem(free.data, settings, settings.with_priors(free.components))

    def kernel_samples(self, values: Values) -> dict[str, Floats]:
        """A few covariances of each kernel that holds code, by which to know it again."""
        samples = {}
        for predictor in self.predictors.values():
            for covariance in (term.covariance for term in predictor.terms):
                if isinstance(covariance, KernelCovariance) and covariance.kernel.name == "custom":
                    inputs, own = covariance.inputs - covariance.centre, covariance.own(values)
                    samples[covariance.origin] = covariance.kernel.sample(own, inputs)
        return samples

    def for_fit(self, target: str | None = None) -> "RelationalProblem":
        """`current`, if EP can learn its hyperparameters. With a `target`, only its component."""
        hierarchy.require_mode(self.priors)
        self._require_separate_priors()
        kept = (c for c in self.components if not target or self.predictor(target) in c.predictors)
        return replace(self, components=tuple(kept)).current()

    def _require_separate_priors(self) -> None:
        """Refuse a random variable behind the priors of two components, which are fitted apart."""
        users: dict[str, tuple[Component, str]] = {}
        for component in self.components:
            for name, prior in component.priors.items():
                for variable in _shared_variables(prior):
                    owner, other = users.setdefault(identity(variable), (component, name))
                    if owner is not component:
                        raise ValueError(
                            f"{other} and {name} both depend on {variable.name or 'one parent'}, "
                            "but fit learns their targets one by one. Use sample or build, which "
                            "draw it once, or fix it, or give each target a variable of its own."
                        )

    def current(self) -> "RelationalProblem":
        """With each `pm.Data` among the priors at its present value."""
        components = tuple(
            replace(c, priors={name: prior.current() for name, prior in c.priors.items()})
            for c in self.components
        )
        return replace(self, components=components)


def _shared_variables(prior: Prior) -> list[Tensor]:
    """What `prior` has in common with any other that uses it: a model's variables, and parents."""
    if prior.source is None or not prior.is_hierarchical:
        return []
    own = [variable for variable in random_inputs(prior.source) if not variable.name]
    return [variable for variable in distributions.lineage(prior.source) if variable not in own]
