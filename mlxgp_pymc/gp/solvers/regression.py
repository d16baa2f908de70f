"""The textbook formulas of GP regression (Rasmussen and Williams, chapters 2 and 5)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.kernels import Kernel
from mlxgp_pymc.gp.solvers.solver import AMPLITUDE, KERNEL, MEAN

ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Regression:
    """A GP conditioned on (x, y), perhaps on nothing. `factor` is L, with L L' = K + noise."""

    kernel: Kernel
    theta: Floats
    x: Floats
    y: Floats
    factor: Floats

    @cached_property
    def whitened(self) -> Floats:
        """L^-1 (y - mean)."""
        residual = self.y - self.theta[MEAN]
        return blas.dtrsv(self.factor, residual, lower=True) if len(residual) else residual

    def moments(self, x: Floats) -> tuple[Floats, Floats]:
        """The function's mean and variance at each row of `x`."""
        mean = np.full(len(x), self.theta[MEAN])
        variance = self.theta[AMPLITUDE] ** 2 * self.kernel.diagonal(self._values, x)
        for first in range(0, len(x), ROWS_AT_ONCE):
            rows = slice(first, first + ROWS_AT_ONCE)
            projected = self._projected(x[rows])
            mean[rows] += self.whitened @ projected
            variance[rows] -= np.einsum("ij,ij->j", projected, projected)
        return mean, np.maximum(variance, 0.0)

    def joint(self, x: Floats) -> tuple[Floats, Floats]:
        """The function's mean and covariance over the rows of `x`."""
        projected = self._projected(x)
        prior = self.theta[AMPLITUDE] ** 2 * self.kernel.matrix(self._values, x)
        return self.theta[MEAN] + self.whitened @ projected, prior - projected.T @ projected

    def each_left_out(self) -> tuple[Floats, Floats]:
        """The error and variance, noise included, of each `y` predicted from the rest (5.12)."""
        variance = 1 / np.einsum("ij,ij->j", self._inverse, self._inverse)
        return variance * (self.whitened @ self._inverse), variance

    def left_out_together(self, leaving: Ints) -> tuple[Floats, Floats]:
        """The errors and covariance of `y[leaving]`, predicted together from the rest."""
        columns = self._inverse[:, leaving]
        covariance = np.linalg.inv(columns.T @ columns)
        return covariance @ (self.whitened @ columns), covariance

    @property
    def _values(self) -> dict[str, Floats]:
        return self.kernel.named(self.theta[KERNEL])

    @cached_property
    def _inverse(self) -> Floats:
        return lapack.dtrtri(self.factor, lower=True)[0] if len(self.y) else self.factor

    def _projected(self, x: Floats) -> Floats:
        """L^-1 K(self.x, x)."""
        if not len(self.y):
            return np.empty((0, len(x)))
        cross = self.kernel.matrix(self._values, x, self.x).T
        signal = self.theta[AMPLITUDE] ** 2
        return blas.dtrsm(signal, self.factor, cross, lower=True, overwrite_b=True)
