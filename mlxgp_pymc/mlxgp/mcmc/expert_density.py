"""One expert's density on its rows, with the mean non-centred (Papaspiliopoulos et al. 2007).

The larger the amplitude, the less the data say of the mean, so no one step size suits both. But
the likelihood is exactly quadratic in the mean. *Non-centred* coordinates are the free vector with
the mean standardised by its conditional distribution. There it is independent of everything else.
"""

import math
from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.gp.solvers.solver import MEAN
from mlxgp_pymc.mlxgp.process import Process


class ExpertState(NamedTuple):
    """Hyperparameters and rows, with what it cost a factorisation to learn of them.

    Attributes
    ----------
    free, noncentred : (size,)
    rows : (sites,)
    log_density
        Log prior of `free` plus log marginal likelihood; -inf where that is no number.
    log_jacobian
        What a density over `noncentred` adds to it.
    """

    free: Floats
    noncentred: Floats
    rows: Bools
    log_density: float
    log_jacobian: float


class ExpertDensity:
    """Evaluates one expert. `moving` lists the entries of its free vector that may change."""

    def __init__(self, process: Process, moving: Ints) -> None:
        self.process, self.moving = process, moving
        prior = process.parameters.priors["mean"]
        is_unbounded = prior.lower == -np.inf and prior.upper == np.inf
        self.standardises_mean = not prior.fixed and is_unbounded and MEAN in moving
        self._prior_mean, self._prior_sd = float(prior.centre), float(prior.scale)
        self.is_moving = np.isin(np.arange(process.parameters.size), moving)
        self._key = b""

    def at(self, point: Floats, rows: Bools, *, is_noncentred: bool = False) -> ExpertState:
        """Evaluate at `point`, which is a free vector unless it `is_noncentred`."""
        if rows.tobytes() != self._key:
            self._key, self._objective = rows.tobytes(), self.process.objective(rows * 1.0)
        if not self.standardises_mean:
            return ExpertState(
                point, point, rows, _or_impossible(self._objective.log_posterior(point)), 0.0
            )
        other = point.copy()
        other[MEAN] = self._prior_mean
        value, slope, curvature = self._objective.along_mean(other)
        variance = 1 / (curvature + self._prior_sd**-2)
        centre, sd = self._prior_mean + slope * variance, math.sqrt(variance)
        if is_noncentred:
            other[MEAN] = centre + sd * point[MEAN]
        else:
            other[MEAN] = (point[MEAN] - centre) / sd
        free, noncentred = (other, point) if is_noncentred else (point, other)
        shift = free[MEAN] - self._prior_mean
        value += (
            shift * (slope - 0.5 * curvature * shift) + self.process.parameters.log_prior(free)[0]
        )
        return ExpertState(free, noncentred, rows, _or_impossible(value), math.log(sd))


def _or_impossible(log_density: float) -> float:
    return log_density if math.isfinite(log_density) else -np.inf
