"""A mixture of Normals for each row: the form that predictions take."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.conditioning import LOG_2PI

NEWTON_STEPS, MOST_STEPS = 12, 200  # after the first number, every other step is a bisection
TOLERANCE = 1e-9  # on the probit scale, before a last step


@dataclass(frozen=True)
class Mixture:
    """Each attribute has shape (rows, components), and each row's weights sum to one."""

    weights: Floats
    means: Floats
    sds: Floats

    def mean(self) -> Floats:
        return (self.weights * self.means).sum(axis=1)

    def sd(self) -> Floats:
        squares = self.sds**2 + (self.means - self.mean()[:, None]) ** 2
        return np.sqrt((self.weights * squares).sum(axis=1))

    def log_density(self, y: Floats) -> Floats:
        standard = (y[:, None] - self.means) / self.sds
        with np.errstate(divide="ignore"):
            terms = np.log(self.weights / self.sds) - 0.5 * (standard**2 + LOG_2PI)
        return special.logsumexp(terms, axis=1)

    def quantile(self, probability: float) -> Floats:
        """By Newton's method inside a bracket, on the probit scale, where one Normal is linear."""
        if probability > 0.5:  # the lower tail has more digits
            return -Mixture(self.weights, -self.means, self.sds).quantile(1 - probability)
        target, counts = special.ndtri(probability), self.weights > 0
        # The mixture's quantile lies between those of its components.
        quantiles = self.means + target * self.sds
        low = quantiles.min(axis=1, where=counts, initial=np.inf)
        high = quantiles.max(axis=1, where=counts, initial=-np.inf)
        found = (self.weights * quantiles).sum(axis=1).clip(low, high)
        rows = np.arange(len(found))
        for step in range(MOST_STEPS):
            y = found[rows]
            probit, slope = self._probit(rows, y)
            low[rows[probit < target]] = y[probit < target]
            high[rows[probit > target]] = y[probit > target]
            with np.errstate(all="ignore"):
                newton = y - (probit - target) / slope
            is_taken = (low[rows] <= newton) & (newton <= high[rows])
            is_taken &= step < NEWTON_STEPS or bool(step % 2)
            is_far = np.abs(probit - target) > TOLERANCE
            otherwise = np.where(is_far, (low[rows] + high[rows]) / 2, y)
            found[rows] = np.where(is_taken, newton, otherwise)
            has_moved = np.abs(found[rows] - y) > np.spacing(np.abs(y))
            if not len(rows := rows[is_far & has_moved]):
                break
        return found

    def _probit(self, rows: Ints, y: Floats) -> tuple[Floats, Floats]:
        """The Normal quantile of the probability below `y` at some rows, and its derivative."""
        weights, sds = self.weights[rows], self.sds[rows]
        standard = (y[:, None] - self.means[rows]) / sds
        probit = special.ndtri(np.vecdot(weights, special.ndtr(standard)).clip(max=1.0))
        with np.errstate(all="ignore"):
            return probit, np.vecdot(
                weights / sds, np.exp((probit[:, None] ** 2 - standard**2) / 2)
            )
