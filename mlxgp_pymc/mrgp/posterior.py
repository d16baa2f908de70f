"""What every way of fitting gives for a component."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.mrgp.ep.sites import Normals
from mlxgp_pymc.mrgp.records import record
from mlxgp_pymc.mrgp.terms.structure import Component, Predictor


@record
class EPReport(NamedTuple):
    """How a deterministic fit went."""

    solver: str
    converged: bool
    iterations: int
    log_evidence: float


class LatentPosterior(ABC):
    """A mixture of `draws` Gaussians over latents. A deterministic fit has one.

    Attributes
    ----------
    values
        The hyperparameters by name, each with a leading axis for the draws.
    """

    values: Values
    draws: int = 1

    @abstractmethod
    def latent(
        self, predictor: Predictor, rows: Ints, covariates: pd.DataFrame | None = None
    ) -> Normals:
        """The latent at `rows` of `predictor`, which may have new entities: (draws, m, width)."""

    @abstractmethod
    def embedding(self, predictor: Predictor, role: str) -> Floats:
        """The mean effects, then factors, of every entity in `role`: (draws, n, width + rank)."""

    def thinned(self, draws: int) -> "LatentPosterior":
        """The same posterior with about `draws` draws at most."""
        return self

    def signs(self, predictor: Predictor) -> Floats:
        """What multiplies each product of factors: (draws, rank)."""
        name = predictor.target.variable("factor_weights")
        return self.values[name] if name in self.values else np.ones((self.draws, predictor.rank))


@dataclass(eq=False)
class EPPosterior(LatentPosterior):
    """The posterior of a `component` at the hyperparameters `point`."""

    component: Component
    point: dict[str, Floats]
    report: EPReport

    @property
    def values(self) -> Values:  # type: ignore[override]
        return {name: np.asarray(value)[None] for name, value in self.point.items()}

    @abstractmethod
    def left_out(self, predictor: Predictor) -> Normals:
        """The latent of each observation, (m, width), had that observation been left out."""

    @abstractmethod
    def duals(self, predictor: Predictor, role: str) -> Floats:
        """alpha, (n, width + rank): a term's field has the mean weight * covariance @ alpha."""

    def fields(self) -> dict[str, Floats]:
        """The posterior mean of each field's standard Normal weights."""
        means: dict[str, Floats] = {}
        for predictor in self.component.predictors:
            for role in predictor.roles:
                duals = self.duals(predictor, role)
                for term, columns in predictor.columns(role):
                    pull = duals[:, columns] * term.weight(self.point)
                    weights = term.covariance.at(self.point).basis.T @ pull
                    if term.shared or (predictor.width == 1 and term in predictor.terms):
                        weights = weights.sum(axis=1)
                    means[term.field] = means.get(term.field, 0) + weights
        return means
