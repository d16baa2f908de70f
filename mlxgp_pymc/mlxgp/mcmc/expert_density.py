"""One expert's density on its rows, with the mean non-centred (Papaspiliopoulos et al. 2007).

The larger the amplitude, the less the data say of the mean, so no one step size suits both. But
the likelihood is exactly quadratic in the mean. The *non-centred* vector is the unconstrained one
with the mean standardised by its conditional distribution, and so independent of everything else.
"""

import math
from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.mlxgp.process import Process


class ExpertState(NamedTuple):
    """Hyperparameters and rows, with what it cost a factorisation to learn of them.

    Attributes
    ----------
    theta, noncentred : (size,)
        The hyperparameters on the unconstrained scale, and with the mean non-centred too.
    rows : (sites,)
    log_density
        Log prior of `theta` plus log marginal likelihood; -inf where that is no number.
    log_jacobian
        What a density over `noncentred` adds to it.
    """

    theta: Floats
    noncentred: Floats
    rows: Bools
    log_density: float
    log_jacobian: float


class ExpertDensity:
    """Evaluates one expert.

    Attributes
    ----------
    moving
        The entries of its unconstrained vector that may change.
    mean
        The entry that is non-centred, if the mean moves and has no bounds.
    """

    def __init__(self, process: Process, moving: Ints) -> None:
        self.process, self.moving = process, moving
        parameters, prior = process.parameters, process.parameters.priors["mean"]
        self.is_moving = np.isin(np.arange(parameters.size), moving)
        is_unbounded = not prior.fixed and prior.lower == -np.inf and prior.upper == np.inf
        place = parameters.slices["mean"].start if is_unbounded else None
        self.mean = place if place in moving else None
        self._prior_mean, self._prior_sd = float(prior.centre), float(prior.scale)
        self._key = b""

    def at(self, point: Floats, rows: Bools, *, is_noncentred: bool = False) -> ExpertState:
        """Evaluate at `point`, which is an unconstrained vector unless it `is_noncentred`."""
        if rows.tobytes() != self._key:
            weights = rows[self.process.observations.site] * 1.0
            self._key, self._objective = rows.tobytes(), self.process.objective(weights)
        if (mean := self.mean) is None:
            return ExpertState(
                point, point, rows, _or_impossible(self._objective.log_posterior(point)), 0.0
            )
        other = point.copy()
        other[mean] = self._prior_mean
        value, slope, curvature = self._objective.along_mean(other)
        variance = 1 / (curvature + self._prior_sd**-2)
        centre, sd = self._prior_mean + slope * variance, math.sqrt(variance)
        if is_noncentred:
            other[mean] = centre + sd * point[mean]
        else:
            other[mean] = (point[mean] - centre) / sd
        theta, noncentred = (other, point) if is_noncentred else (point, other)
        shift = theta[mean] - self._prior_mean
        value += (
            shift * (slope - 0.5 * curvature * shift) + self.process.parameters.log_prior(theta)[0]
        )
        return ExpertState(theta, noncentred, rows, _or_impossible(value), math.log(sd))


def _or_impossible(log_density: float) -> float:
    return log_density if math.isfinite(log_density) else -np.inf
