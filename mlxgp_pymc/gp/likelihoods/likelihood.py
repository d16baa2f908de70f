"""What every likelihood offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.random import Generator

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.data.column import Column
from mlxgp_pymc.gp.mixture import Mixture
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.priors import Prior, PriorRecipe


@dataclass(frozen=True, eq=False)
class Likelihood(ABC):
    """p(y | f) for each row. `mean` and `variance`, (rows,), are a Normal belief about f.

    Its fields are all that it takes from the data. `constants` are those of its default priors,
    and a saved model brings its own `recipe`.

    Attributes
    ----------
    level, spread
        Of the measurements. Default priors follow them.
    link
        Tells compiled code which kind of count it is; 0 if the noise is Normal.
    """

    level: float
    spread: float

    name: ClassVar[str]
    constants: ClassVar[PriorRecipe]
    link: ClassVar[int] = 0

    @property
    def is_normal(self) -> bool:
        return not self.link

    @staticmethod
    def read(column: Column) -> Floats:
        """The measurements, with NaN where one is missing."""
        return column.numbers

    @classmethod
    @abstractmethod
    def of(cls, y: Floats) -> Self:
        """For these measurements, in the order of their inputs."""

    def among_outputs(self) -> Self:
        """The same likelihood, for one of several outputs."""
        return self

    def for_one_expert(self, y: Floats) -> Self:
        """The same likelihood, where no other expert could take a stretch of `y`."""
        return self

    @abstractmethod
    def default_priors(self, recipe: PriorRecipe) -> dict[str, Prior]:
        """They include `noise`."""

    @abstractmethod
    def pseudo_observations(self, y: Floats) -> tuple[Floats, Floats]:
        """Each row's value and own variance: solvers see N(value; f, noise^2 + variance).

        For counts they are only a first guess.
        """

    def log_outlier(self, y: Floats) -> Floats:
        """The prior log odds of an outlier, plus the log density of each `y` as one."""
        return np.full(len(y), -np.inf)

    @property
    def log_inlier(self) -> float:
        """The prior log probability that a row is no outlier."""
        return 0.0

    @abstractmethod
    def predictive(self, values: Values, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """The Normal that `mixture` and `log_predictive` take: that of f plus any noise."""

    @abstractmethod
    def mixture(self, weights: Floats, mean: Floats, variance: Floats) -> Mixture:
        """Of new measurements that are no outliers. The arrays are (rows, components)."""

    @abstractmethod
    def log_predictive(self, y: Floats, mean: Floats, variance: Floats) -> Floats:
        """log p(y), (..., rows), with f integrated out."""

    def log_density(self, values: Values, y: Floats, mean: Floats, variance: Floats) -> Floats:
        """The same from a belief about f alone."""
        return self.log_predictive(y, *self.predictive(values, mean, variance))

    @abstractmethod
    def draw(self, values: Values, function: Floats, rng: Generator) -> Floats:
        """A measurement for each value of the function."""
