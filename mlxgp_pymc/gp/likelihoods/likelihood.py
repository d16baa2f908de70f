"""What every likelihood offers."""

from abc import ABC, abstractmethod
from typing import ClassVar

from numpy.random import Generator

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.priors import Prior, PriorRecipe


class Likelihood(ABC):
    """p(y | f) for each row. `mean` and `variance`, (rows,), are a Normal belief about f.

    `constants` are those of its default priors. A saved model brings its own `recipe`.
    """

    constants: ClassVar[PriorRecipe]

    @abstractmethod
    def default_priors(self, spread: float, recipe: PriorRecipe) -> dict[str, Prior]:
        """For data of this standard deviation. They include `noise`, which may be fixed at 1."""

    @abstractmethod
    def pseudo_observations(self, y: Floats) -> tuple[Floats, Floats]:
        """Each row's value and precision: solvers see N(value; f, noise^2 / precision)."""

    @abstractmethod
    def moments(self, values: Values, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of a new measurement."""

    @abstractmethod
    def log_density(self, values: Values, y: Floats, mean: Floats, variance: Floats) -> Floats:
        """log p(y), with f integrated out."""

    @abstractmethod
    def draw(self, values: Values, function: Floats, rng: Generator) -> Floats:
        """A measurement for each value of the function."""
