"""What every way of fitting gives for a component."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.mrgp.sites import Normal
from mlxgp_pymc.mrgp.structure import Part
from mlxgp_pymc.mrgp.targets import Values


class Report(NamedTuple):
    """How a deterministic fit went."""

    solver: str
    converged: bool
    iterations: int
    log_evidence: float


class Posterior(ABC):
    """A mixture of `draws` Gaussians over latents. A deterministic fit has one.

    Attributes
    ----------
    values
        The hyperparameters by name, each with a leading axis for the draws.
    """

    values: Values
    draws: int = 1

    @abstractmethod
    def latent(self, part: Part, rows: Ints) -> Normal:
        """The latent at `rows` of `part`, which may have new entities: (draws, m, width)."""

    @abstractmethod
    def embedding(self, part: Part, role: str) -> Floats:
        """The mean effects, then factors, of every entity in `role`: (draws, n, width + rank)."""

    def thinned(self, draws: int) -> "Posterior":
        """The same posterior with about `draws` draws at most."""
        return self

    def signs(self, part: Part) -> Floats:
        """What multiplies each product of factors: (draws, rank)."""
        name = part.target.variable("factor_weights")
        return self.values[name] if name in self.values else np.ones((self.draws, part.rank))


class Fitted(Posterior):
    """The posterior of a deterministic fit."""

    report: Report
    point: dict[str, Floats]

    @property
    def values(self) -> Values:  # type: ignore[override]
        return {name: np.asarray(value)[None] for name, value in self.point.items()}

    @abstractmethod
    def left_out(self, part: Part) -> Normal:
        """The latent of each observation, (m, width), had that observation been left out."""

    @abstractmethod
    def duals(self, part: Part, role: str) -> Floats:
        """alpha, (n, width + rank): a term's field has the mean weight * covariance @ alpha."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Arrays from which the class's `restore` rebuilds the posterior."""
