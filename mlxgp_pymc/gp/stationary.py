"""PyMC's commonest covariances in closed form, so that they need no compiling.

Each is a function of the squared distance in lengthscales, and has a slope by that distance.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
from scipy.spatial.distance import cdist

from mlxgp_pymc.arrays import Floats

FEW_INPUTS = 4  # with more, a matrix product gives distances sooner


def squared_distances(X: Floats, X2: Floats) -> Floats:
    """Between each row of X, (n, d), and each of X2, (m, d)."""
    if X.shape[1] == 1:
        return (X - X2.T) ** 2
    if X.shape[1] <= FEW_INPUTS:
        return cdist(X, X2, "sqeuclidean")
    squared = X @ (-2 * X2.T)
    squared += np.einsum("ij,ij->i", X, X)[:, None]
    squared += np.einsum("ij,ij->i", X2, X2)
    return np.maximum(squared, 0, out=squared)


def _matern52(squared: Floats) -> Floats:
    """(1 + r + r^2 / 3) exp(-r), in place: new arrays would cost more than the arithmetic."""
    r = np.sqrt(np.multiply(squared, 5, out=squared))
    squared *= 1 / 3
    squared += r
    squared += 1
    squared *= np.exp(np.negative(r, out=r), out=r)
    return squared


def _matern52_slope(squared: Floats) -> Floats:
    r = np.sqrt(5 * squared)
    return -5 / 6 * (1 + r) * np.exp(-r)


def _matern32(squared: Floats) -> Floats:
    r = np.sqrt(3 * squared)
    return (1 + r) * np.exp(-r)


class ClosedForm(NamedTuple):
    """`ls` is one lengthscale, or one for each input."""

    value: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]

    def matrix(self, ls: Floats, X: Floats, X2: Floats) -> Floats:
        return self.value(squared_distances(X / ls, X2 / ls))

    def gradient(self, ls: Floats, X: Floats, cotangent: Floats) -> Floats:
        """Of sum(cotangent * matrix(ls, X, X)) by `ls`."""
        X = X / ls
        weights = cotangent * self.slope(squared_distances(X, X))
        totals = weights.sum(axis=0) + weights.sum(axis=1)
        by_input = totals @ X**2 - 2 * np.einsum("ij,ij->j", X, weights @ X)
        return -2 * (by_input if ls.size > 1 else by_input.sum()) / ls


CLOSED_FORMS = {
    pm.gp.cov.ExpQuad: ClosedForm(lambda r2: np.exp(-0.5 * r2), lambda r2: -np.exp(-0.5 * r2) / 2),
    pm.gp.cov.Matern32: ClosedForm(_matern32, lambda r2: -1.5 * np.exp(-np.sqrt(3 * r2))),
    pm.gp.cov.Matern52: ClosedForm(_matern52, _matern52_slope),
}
