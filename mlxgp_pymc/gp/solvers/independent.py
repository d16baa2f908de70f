"""The solver of a process with amplitude 0, whose measurements are independent."""

import numpy as np
from numpy.random import Generator

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.solvers.solver import Solver


class Independent(Solver):
    """The function is its mean, whatever has been measured."""

    name = "independent"

    def leave_point_out(self, values: Values) -> tuple[Floats, Floats]:
        return self.predict(values, self.points.x, self.points.group)

    def predict(self, values: Values, x: Floats, group: Ints) -> tuple[Floats, Floats]:
        return np.full(len(x), values["mean"]), np.zeros(len(x))

    def _given_earlier(
        self, trials: Values, residual: Floats, precision: Floats
    ) -> tuple[Floats, Floats]:
        return np.zeros(residual.shape), np.zeros(residual.shape)

    def draw_prior(self, values: Values, x: Floats, group: Ints, rng: Generator) -> Floats:
        return np.zeros(len(x))
