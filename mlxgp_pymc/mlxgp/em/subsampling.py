"""An expert that learns its hyperparameters from a sample, while starts are being compared."""

from dataclasses import dataclass

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.optimise import Mode
from mlxgp_pymc.mlxgp.process import Process

PATCHES, PATCH_POINTS = 6, 200


@dataclass(frozen=True)
class SubsampledExpert:
    """Fitted on a few compact patches of its points. It scores sites on all of them."""

    process: Process

    def optimise(
        self, unconstrained: Floats, site_weights: Floats, steps: int, tolerance: float
    ) -> Mode:
        return self.process.optimise(unconstrained, self._patches(site_weights), steps, tolerance)

    def cavity(self, unconstrained: Floats, site_weights: Floats) -> tuple[Floats, Floats]:
        return self.process.cavity(unconstrained, site_weights)

    def _patches(self, site_weights: Floats) -> Floats:
        points = self.process.output.points
        own = np.flatnonzero(site_weights[points.site] > 0.5)
        if len(own) < 2 * PATCHES * PATCH_POINTS or not self.process.output.kernel.has_distances:
            return site_weights
        places, sampled = points[own].places(), np.zeros_like(site_weights)
        for anchor in places[len(own) // (2 * PATCHES) :: len(own) // PATCHES]:
            distances = np.einsum("ij,ij->i", places - anchor, places - anchor)
            sites = points.site[own[np.argpartition(distances, PATCH_POINTS)[:PATCH_POINTS]]]
            sampled[sites] = site_weights[sites]
        return sampled
