"""Calibrate the links of entities that a target has not observed.

Their latent is a sum of products of unknown factors. It is far from Gaussian, and its mean and
variance alone misstate how often it is large. So the observations are predicted as if their
entities were unobserved too, and the latent is shifted until their rate comes out right: the
intercept of Platt (1999) scaling.
"""

import numpy as np
from scipy import optimize

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.mrgp.observations.dataset import RelationalData
from mlxgp_pymc.mrgp.posterior import LatentPosterior
from mlxgp_pymc.mrgp.terms.structure import Predictor

MOST_DRAWS = 10
LARGEST_SHIFT = 50.0


class ColdStart:
    """The shifts of one target. Each is found when first needed, and kept."""

    def __init__(
        self, data: RelationalData, predictor: Predictor, posterior: LatentPosterior
    ) -> None:
        self.data, self.predictor, self.posterior = data, predictor, posterior
        self._found = {(False, False): 0.0}

    def shifts(self, rows: Ints) -> Floats:
        """What to add to the latent at `rows`, (m,)."""
        shifts = np.zeros(len(rows))
        is_cold = ~self.predictor.target.has_seen(rows)
        if self.predictor.calibration_rows and is_cold.any():
            for ends in map(tuple, np.unique(is_cold[is_cold.any(axis=1)], axis=0)):
                if ends not in self._found:
                    self._found[ends] = self._shift(np.array(ends))
                shifts[(is_cold == ends).all(axis=1)] = self._found[ends]
        return shifts

    def _shift(self, is_cold: Ints) -> float:
        target = self.predictor.target
        doubled = self.predictor.extended(self.data.entities)
        rows = target.subset(self.predictor.calibration_rows).rows + is_cold * target.sizes
        latent = self.posterior.thinned(MOST_DRAWS).latent(doubled, rows)
        mean, variance = (side.reshape(-1, 1) for side in latent)
        rate = (target.y.sum() + 0.5) / (len(target.y) + 1)

        def excess(shift: float) -> float:
            predicted = target.likelihood.probabilities(mean + target.offset + shift, variance)
            return float(np.log(predicted[:, 1].mean() / rate + 1e-300))

        reach = LARGEST_SHIFT + np.abs(mean).max() + 10 * np.sqrt(variance.max())
        return optimize.brentq(excess, -reach, reach, xtol=1e-6)
