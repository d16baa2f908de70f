"""One expert's density on its rows, with the means non-centred (Papaspiliopoulos et al. 2007).

The larger the amplitude, the less the data say of the mean, so no one step size suits both. But
the likelihood is exactly quadratic in the mean. The *non-centred* vector is the unconstrained one
with each mean standardised by its conditional distribution, and so independent of everything else.
"""

import math
from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.mlxgp.density import Powers
from mlxgp_pymc.mlxgp.log_marginal import log_marginal
from mlxgp_pymc.mlxgp.process import Process


class ExpertState(NamedTuple):
    """Hyperparameters and rows, with what it cost a factorisation to learn of them.

    Attributes
    ----------
    unconstrained, noncentred : (size,)
        The hyperparameters on the unconstrained scale, and with the means non-centred too.
    rows : (outputs, rows)
    log_density
        Log prior of `unconstrained` plus the rows' terms; -inf where that is no number.
    log_jacobian
        What a density over `noncentred` adds to it.
    """

    unconstrained: Floats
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
    means
        By output, the entry that is non-centred, if the mean moves, unbounded, under Normal noise.
    centred
        The other entries that move.
    """

    def __init__(self, process: Process, moving: Ints, powers: Powers, index: int) -> None:
        self._salt = index * len(process.outputs)  # so that each function has a seed of its own
        self.process, self.moving, self.powers = process, moving, powers
        self.means: dict[int, int] = {}
        for o, (prefix, output) in enumerate(process.outputs.items()):
            prior = process.parameters.priors[prefix + "mean"]
            is_unbounded = not prior.fixed and prior.lower == -np.inf and prior.upper == np.inf
            if is_unbounded and output.likelihood.is_normal:
                place = process.parameters.slices[prefix + "mean"].start
                self.means |= {o: place} if place in moving else {}
        self.centred = np.setdiff1d(moving, np.array([*self.means.values()], int))

    def at(
        self, point: Floats, rows: Bools, seed: int, *, is_noncentred: bool = False
    ) -> ExpertState:
        """Evaluate at `point`, which is an unconstrained vector unless it `is_noncentred`."""
        parameters, other = self.process.parameters, point.copy()
        for place in self.means.values():
            other[place] = parameters.start[place]
        total = log_jacobian = 0.0
        for o, (output, values) in enumerate([*self.process.each(other)]):
            y, seeds = output.observations.y, [seed + self._salt + o]
            terms = log_marginal(output, values, y, rows[o], self.powers, seeds)
            total, slope, curvature = total + terms[0], *terms[1:]
            if (mean := self.means.get(o)) is None:
                continue
            start, given = other.item(mean), point.item(mean)
            sd = (max(curvature, 0) + parameters.scale.item(mean) ** -2) ** -0.5
            centre = start + slope * sd**2
            value = centre + sd * given if is_noncentred else given
            other[mean] = value if is_noncentred else (value - centre) / sd
            total += (value - start) * (slope - 0.5 * curvature * (value - start))
            log_jacobian += math.log(sd)
        unconstrained, noncentred = (other, point) if is_noncentred else (point, other)
        total += parameters.log_prior(unconstrained)[0]
        if not math.isfinite(total + log_jacobian):
            total, log_jacobian = -np.inf, 0.0
        return ExpertState(unconstrained, noncentred, rows, total, log_jacobian)
