"""Condition xi = A u, u ~ N(0, K), on Gaussian sites, in whichever space is smaller.

Sites are exp(shift * xi - precision * xi^2 / 2), so a precision near zero is harmless.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.conditioning import inverse
from mlxgp_pymc.mrgp.ep.exact.prior import AdditivePrior

JITTER = 1e-8


class SiteMarginals(NamedTuple):
    """The marginals of xi, and log det(I + A K A' T), where T holds the sites' precisions.

    `gain()` gives Q = A' (A K A' + T^-1)^-1 A. The posterior covariance of u is K - K Q K.
    """

    mean: Floats
    variance: Floats
    log_determinant: float
    gain: Callable[[], Floats]


class ObservationSpace:
    """The paper's route, cubic in the number of observations."""

    name = "observation space"

    def __init__(self, additive: AdditivePrior, covariance: Floats) -> None:
        self.design = additive.design
        self.covariance = self.design @ (self.design @ covariance).T

    def condition(self, precision: Floats, shift: Floats) -> SiteMarginals:
        root = np.sqrt(precision)
        inner = self.covariance * root
        inner *= root[:, None]
        inner.flat[:: len(root) + 1] += 1
        solved, log_determinant = inverse(inner)
        mean = self.covariance @ (root * (solved @ (shift / root)))
        variance = np.maximum(1 - solved.diagonal(), 0) / precision
        return SiteMarginals(mean, variance, log_determinant, partial(self._gain, root, solved))

    def _gain(self, root: Floats, solved: Floats) -> Floats:
        scaled = self.design.T @ sparse.diags_array(root)
        return scaled @ (scaled @ solved).T


class EntitySpace:
    """Cubic in the number of entities and linear in the observations, through K^-1 + A' T A."""

    name = "entity space"

    def __init__(self, additive: AdditivePrior, covariance: Floats) -> None:
        self.design, self.outer = additive.design, additive.outer
        self.design_t, self.outer_t = self.design.T, self.outer.T
        jitter = JITTER * (covariance.diagonal() + covariance.diagonal().mean())
        self.prior_precision, self.prior_log_determinant = inverse(covariance + np.diag(jitter))

    def condition(self, precision: Floats, shift: Floats) -> SiteMarginals:
        total = (self.outer_t @ precision).reshape(self.prior_precision.shape)
        total += self.prior_precision
        posterior, log_determinant = inverse(total)
        mean = self.design @ (posterior @ (self.design_t @ shift))
        variance = self.outer @ posterior.ravel()
        log_determinant += self.prior_log_determinant
        gain = partial(self._gain, precision, posterior)
        return SiteMarginals(mean, variance, log_determinant, gain)

    def _gain(self, precision: Floats, posterior: Floats) -> Floats:
        added = self.design_t @ sparse.diags_array(precision) @ self.design
        if added.nnz > 0.02 * posterior.size:
            added = added.toarray()
        return added - added @ (added @ posterior).T


def space_for(additive: AdditivePrior) -> type[ObservationSpace] | type[EntitySpace]:
    """The cheaper of the two routes."""
    return ObservationSpace if additive.count <= additive.size else EntitySpace
