"""Condition a Gaussian on observations (Rasmussen and Williams, 2006, chapters 2 and 5)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from mlxgp_pymc.arrays import Floats, Ints

LOG_2PI = float(np.log(2 * np.pi))


def normal_log_density(error: Floats, variance: Floats) -> Floats:
    return -0.5 * (error**2 / variance + np.log(variance) + LOG_2PI)


def cholesky(matrix: Floats) -> Floats:
    """The lower factor of a positive definite matrix, which is overwritten."""
    factor, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    if failed or not np.isfinite(factor.trace()):
        raise np.linalg.LinAlgError("A covariance is not positive definite on these inputs.")
    return factor


def inverse(matrix: Floats) -> tuple[Floats, float]:
    """The inverse and the log determinant of a positive definite matrix, which is overwritten."""
    factor = cholesky(matrix)
    log_determinant = 2 * float(np.log(factor.diagonal()).sum())
    lower = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    full = lower.T + lower
    np.fill_diagonal(full, lower.diagonal())
    return full, log_determinant


@dataclass(frozen=True)
class Conditioned:
    """A Gaussian of mean zero, given n observations. There may be none.

    Attributes
    ----------
    factor : (n, n)
        L, the `cholesky` factor of their covariance K, noise included.
    observed : (n,)
    """

    factor: Floats
    observed: Floats

    @cached_property
    def whitened(self) -> Floats:
        """L^-1 observed."""
        if not len(self.observed):
            return self.observed
        return blas.dtrsv(self.factor, self.observed, lower=True)

    def innovations(self) -> tuple[Floats, Floats]:
        """The error and variance of each observation, predicted from those before it."""
        pivots = self.factor.diagonal()
        return pivots * self.whitened, pivots**2

    def project(self, cross: Floats) -> tuple[Floats, Floats]:
        """For m other values whose covariance with the observations is `cross`, (m, n): their
        mean, and V, (n, m). Their covariance falls by V' V. `cross` is overwritten."""
        projected = cross.T
        if projected.size:
            projected = blas.dtrsm(1.0, self.factor, projected, lower=True, overwrite_b=True)
        return self.whitened @ projected, projected

    def each_left_out(self, first: int = 0) -> tuple[Floats, Floats]:
        """The error and variance of each observation from the `first` on, predicted from all the
        others (equation 5.12)."""
        inverse = _inverse_of(self.factor[first:, first:])
        variance = 1 / np.einsum("ij,ij->j", inverse, inverse)
        return variance * (self.whitened[first:] @ inverse), variance

    def project_without(self, cross: Floats, leaving: Ints) -> tuple[Floats, Floats]:
        """`project`, as if `observed[leaving]` had not been seen."""
        # After whitening, the other observations span what is orthogonal to these columns.
        basis, projected = np.linalg.qr(self._inverse[:, leaving])[0], self.project(cross)[1]
        projected -= basis @ (basis.T @ projected)
        return self.whitened @ projected, projected

    @cached_property
    def _inverse(self) -> Floats:
        return _inverse_of(self.factor)


def _inverse_of(factor: Floats) -> Floats:
    return lapack.dtrtri(factor, lower=True)[0] if len(factor) else factor
