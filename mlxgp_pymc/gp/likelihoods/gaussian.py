"""Normal noise of one size."""

from typing import ClassVar

import numpy as np
from numpy.random import Generator

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.conditioning import normal_log_density
from mlxgp_pymc.gp.likelihoods.likelihood import Likelihood
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.priors import Prior, PriorRecipe


class Gaussian(Likelihood):
    """y ~ N(f, noise^2), so each row is its own pseudo-observation."""

    constants: ClassVar[PriorRecipe] = {"noise_offset": -1.5, "noise_sd": 1.5}

    def default_priors(self, spread: float, recipe: PriorRecipe) -> dict[str, Prior]:
        return {
            "noise": Prior.lognormal(np.log(spread) + recipe["noise_offset"], recipe["noise_sd"])
        }

    def pseudo_observations(self, y: Floats) -> tuple[Floats, Floats]:
        return y, np.ones(len(y))

    def moments(self, values: Values, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        return mean, variance + values["noise"] ** 2

    def log_density(self, values: Values, y: Floats, mean: Floats, variance: Floats) -> Floats:
        return normal_log_density(y - mean, variance + values["noise"] ** 2)

    def draw(self, values: Values, function: Floats, rng: Generator) -> Floats:
        return rng.normal(function, values["noise"])
