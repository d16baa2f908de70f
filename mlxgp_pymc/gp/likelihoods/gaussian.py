"""Normal noise of one size."""

from typing import ClassVar, Self

import numpy as np
from numpy.random import Generator

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.conditioning import normal_log_density
from mlxgp_pymc.gp.likelihoods.likelihood import Likelihood
from mlxgp_pymc.gp.mixture import Mixture
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.priors import Prior, PriorRecipe


class Gaussian(Likelihood):
    """y ~ N(f, noise^2), so each row is its own pseudo-observation."""

    name = "normal"
    constants: ClassVar[PriorRecipe] = {"noise_offset": -1.5, "noise_sd": 1.5}

    @classmethod
    def of(cls, y: Floats) -> Self:
        """With the mean and standard deviation of `y`. A constant `y` gets a small spread."""
        y = np.sort(y)
        level = float(y.mean())
        return cls(level, float(y.std()) if y[0] < y[-1] else 1e-3 * (abs(level) or 1.0))

    def default_priors(self, recipe: PriorRecipe) -> dict[str, Prior]:
        centre = np.log(self.spread) + recipe["noise_offset"]
        return {"noise": Prior.lognormal(centre, recipe["noise_sd"])}

    def pseudo_observations(self, y: Floats) -> tuple[Floats, Floats]:
        return y, np.zeros(len(y))

    def predictive(self, values: Values, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        return mean, variance + values["noise"] ** 2

    def mixture(self, weights: Floats, mean: Floats, variance: Floats) -> Mixture:
        return Mixture(weights, mean, np.sqrt(variance))

    def log_predictive(self, y: Floats, mean: Floats, variance: Floats) -> Floats:
        return normal_log_density(y - mean, variance)

    def draw(self, values: Values, function: Floats, rng: Generator) -> Floats:
        return rng.normal(function, values["noise"])
