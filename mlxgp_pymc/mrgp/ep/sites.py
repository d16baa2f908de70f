"""The Gaussian sites of expectation propagation, one for each latent value of an observation."""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mrgp.records import record

LEAST_PRECISION = 1e-9
LEAST_CAVITY_SHARE = 1e-12


@record
class Normals(NamedTuple):
    """Independent Gaussians."""

    mean: Floats
    variance: Floats


@record
class EPSites(NamedTuple):
    """The factors exp(shift * xi - precision * xi^2 / 2)."""

    precision: Floats
    shift: Floats

    @classmethod
    def matching(
        cls, cavity: Normals, slope: Floats, curvature: Floats, unit: Floats | float
    ) -> "EPSites":
        """The sites that give `cavity` the moments of the tilted distribution.

        `slope` and `curvature` are those of `Tilted`, and `unit` is the size of the latent.
        """
        curvature = np.maximum(curvature, LEAST_PRECISION / unit**2)
        kept = np.maximum(1 - cavity.variance * curvature, LEAST_CAVITY_SHARE)
        return cls(curvature / kept, (slope + cavity.mean * curvature) / kept)

    def cavity(self, marginal: Normals) -> Normals:
        """What `marginal` would be without its site."""
        kept = np.maximum(1 - self.precision * marginal.variance, LEAST_CAVITY_SHARE)
        variance = marginal.variance / kept
        return Normals(marginal.mean - variance * self.about(marginal.mean).shift, variance)

    def towards(self, other: "EPSites", step: float) -> "EPSites":
        """A damped move."""
        return EPSites(*(old + step * (new - old) for old, new in zip(self, other, strict=True)))

    def about(self, origin: Floats | float) -> "EPSites":
        """The same sites as functions of xi - origin."""
        return EPSites(self.precision, self.shift - self.precision * origin)

    def log_overlap(self, cavity: Normals) -> float:
        """The summed log expectation of each site under its cavity."""
        mean, variance = cavity
        growth = self.precision * variance
        exponent = variance * self.shift**2 + 2 * mean * self.shift - self.precision * mean**2
        return float(0.5 * (exponent / (1 + growth) - np.log1p(growth)).sum())
