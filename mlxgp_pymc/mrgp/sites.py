"""The Gaussian sites of expectation propagation, one for each latent value of an observation."""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats

LEAST_PRECISION = 1e-9
LEAST_CAVITY_SHARE = 1e-12


class Normal(NamedTuple):
    """Independent Gaussians."""

    mean: Floats
    variance: Floats


class Sites(NamedTuple):
    """The factors exp(shift * xi - precision * xi^2 / 2)."""

    precision: Floats
    shift: Floats

    @classmethod
    def matching(
        cls, cavity: Normal, slope: Floats, curvature: Floats, unit: Floats | float
    ) -> "Sites":
        """The sites that give `cavity` the moments of the tilted distribution.

        `slope` and `curvature` are those of `Tilted`, and `unit` is the size of the latent.
        """
        curvature = np.maximum(curvature, LEAST_PRECISION / unit**2)
        kept = np.maximum(1 - cavity.variance * curvature, LEAST_CAVITY_SHARE)
        return cls(curvature / kept, (slope + cavity.mean * curvature) / kept)

    def cavity(self, marginal: Normal) -> Normal:
        """What `marginal` would be without its site."""
        kept = np.maximum(1 - self.precision * marginal.variance, LEAST_CAVITY_SHARE)
        variance = marginal.variance / kept
        return Normal(marginal.mean - variance * self.about(marginal.mean).shift, variance)

    def towards(self, other: "Sites", step: float) -> "Sites":
        """A damped move."""
        return Sites(*(old + step * (new - old) for old, new in zip(self, other, strict=True)))

    def about(self, origin: Floats | float) -> "Sites":
        """The same sites as functions of xi - origin."""
        return Sites(self.precision, self.shift - self.precision * origin)

    def log_overlap(self, cavity: Normal) -> float:
        """The summed log expectation of each site under its cavity."""
        mean, variance = cavity
        growth = self.precision * variance
        exponent = variance * self.shift**2 + 2 * mean * self.shift - self.precision * mean**2
        return float(0.5 * (exponent / (1 + growth) - np.log1p(growth)).sum())
