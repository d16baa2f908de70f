"""Step sizes and the stopping rule of the low-rank solver."""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.parameters import Parameters, Values
from mlxgp_pymc.gp.priors import Prior
from mlxgp_pymc.mrgp.likelihoods import Tilted
from mlxgp_pymc.mrgp.observations.targets import TrainingSet

LARGEST_LOG_STEP = 0.5
SHORTEST_STEP = 0.2
SCORE_WEIGHT = 10
PATIENCE = 10  # sweeps without a new smallest change, which suggest a cycle


class ScaleGradient(NamedTuple):
    """The evidence's derivative by the log of a scale is `explained` minus `freedom`."""

    explained: Floats
    freedom: Floats


class ScaleLearner:
    """Moves each of some scales towards where its evidence and its prior balance."""

    def __init__(self, priors: dict[str, Prior]) -> None:
        self.scales = Parameters({name: prior for name, prior in priors.items() if not prior.fixed})
        self.lower, self.upper = np.empty((2, self.scales.size))
        for name, place in self.scales.slices.items():
            self.lower[place], self.upper[place] = priors[name].lower, priors[name].upper
        self.pace, self.last_move = np.ones(self.scales.size), np.zeros(self.scales.size)

    def step(self, values: Values, gradients: dict[str, ScaleGradient]) -> dict[str, Floats]:
        """MacKay's (1992) fixed-point update, slowed for each scale that overshoots."""
        scale, explained, freedom = found = np.empty((3, self.scales.size))
        for name, place in self.scales.slices.items():
            scale[place], (explained[place], freedom[place]) = values[name], gradients[name]
        # A gap to a bound that is infinite plays no part in the unconstrained scale.
        above, below = (
            np.where(np.isinf(gap), 1, gap) for gap in (scale - self.lower, self.upper - scale)
        )
        span = np.where(np.isinf(self.upper - self.lower), 1, self.upper - self.lower)
        point = np.log(above / below)
        found[1:] *= above * below / span / scale
        _, pull = self.scales.log_prior(point)
        stiffness = self.scales.scale**-2
        up = np.maximum(explained, 0) + stiffness + np.maximum(pull, 0)
        down = np.maximum(freedom, 0) + stiffness + np.maximum(-pull, 0)
        move = np.clip(0.5 * np.log(up / down), -LARGEST_LOG_STEP, LARGEST_LOG_STEP)
        self.pace = np.minimum(1, self.pace * np.where(move * self.last_move < 0, 0.5, 1.15))
        self.last_move = move
        return self.scales.values(point + self.pace * move)


class Damping:
    """Watches the leave-one-out predictions, and sets the `step` by which sites are damped."""

    def __init__(self, target: TrainingSet) -> None:
        self.target = target
        # Both ends of an undirected pair move at once, so each should go only part of the way.
        self.step = self.longest_step = 0.6 if target.observed.symmetric else 1.0
        self.least_change, self.stalled = np.inf, 0
        self.last: tuple[Floats, float] | None = None
        self.last_move = np.zeros(len(target.y) * target.likelihood.width)

    def change(self, mean: Floats, tilted: Tilted) -> float:
        """How far the predictions' `mean`, and their log score, are from those of the last sweep.

        The distance is in units of the predictions' noise.
        """
        last, score = self.last, float(tilted.log_z.mean())
        self.last = mean, score
        if last is None:
            return np.inf
        information = np.maximum(tilted.curvature, 1e-300)
        # Rare links carry little information each, which would hide real moves in their rate.
        if self.target.observed.is_relation and not self.target.is_real:
            information /= information.mean() * self.target.likelihood.noise_sd**2
        move = ((mean - last[0]) * np.sqrt(information)).ravel()
        distance = float(np.sqrt(np.mean(move**2))) / self.step
        size = np.linalg.norm(move) * np.linalg.norm(self.last_move)
        reverses, self.last_move = move @ self.last_move < -0.3 * size, move
        # A cycle of more than two sweeps never reverses, and needs shorter steps for good.
        self.stalled = 0 if distance < self.least_change else self.stalled + 1
        self.least_change = min(distance, self.least_change)
        if self.stalled == PATIENCE:
            self.longest_step = max(0.7 * self.longest_step, SHORTEST_STEP)
            self.stalled = 0
        self.step *= 0.7 if reverses else 1.1
        self.step = np.clip(self.step, SHORTEST_STEP, self.longest_step)
        return max(distance, SCORE_WEIGHT * abs(score - last[1]))
