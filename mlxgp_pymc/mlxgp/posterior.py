"""The posterior of a problem as arrays, which a fit and a sample both provide."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.logic import Beliefs
from mlxgp_pymc.logic.inference import Solution
from mlxgp_pymc.mlxgp.em.held import Held
from mlxgp_pymc.mlxgp.paper.gating import GatingGP, fit_gating
from mlxgp_pymc.mlxgp.problem import Problem

type GateName = Literal["joint", "paper"]


class Draw(NamedTuple):
    """One state of the experts: their hyperparameters, and each one's weights on the rows."""

    unconstrained: tuple[Floats, ...]
    weights: Floats


class MixturePosterior(ABC):
    """Reports and predictions read it, and a result labels it."""

    problem: Problem
    converged: bool
    default_gate: GateName = "joint"

    @property
    @abstractmethod
    def beliefs(self) -> Beliefs:
        """The posterior over all atoms."""

    @property
    @abstractmethod
    def site_probabilities(self) -> Floats:
        """The probability of each expert at each site: (sites, experts)."""

    @property
    @abstractmethod
    def draws(self) -> Sequence[Draw]:
        """The states that predictions average over."""

    @property
    def central(self) -> tuple[Floats, ...]:
        """One unconstrained vector for each expert: by default, the median of the `draws`."""
        by_expert = zip(*(draw.unconstrained for draw in self.draws), strict=True)
        return tuple(np.median(vectors, axis=0) for vectors in by_expert)

    @property
    def solutions(self) -> Sequence[tuple[float, Solution]]:
        """The solved networks that it is a mixture of, with their probabilities; none if drawn."""
        return []

    @property
    @abstractmethod
    def held(self) -> Held:
        """The settings of the parameters that other measurements are read under."""

    @cached_property
    def gating(self) -> list[GatingGP]:
        """The paper's gate, which is fitted when it is first used or saved."""
        return fit_gating(self.problem, self.site_probabilities)

    @abstractmethod
    def worlds(self) -> Ints:
        """Posterior draws of every variable of the ground network: (draws, variables)."""

    @abstractmethod
    def joint_weights(self, new: Table) -> Floats:
        """The probability of each of `draws` and expert at new rows: (rows, draws, experts)."""
