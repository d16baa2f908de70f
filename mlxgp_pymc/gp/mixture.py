"""A mixture of Normals for each row: the form that predictions take."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.conditioning import LOG_2PI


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
        def excess(y: Floats, rows: Ints) -> Floats:
            below = special.ndtr((y[:, None] - self.means[rows]) / self.sds[rows])
            return (self.weights[rows] * below).sum(axis=1) - probability

        # The mixture's quantile lies between those of its components.
        quantiles, counts = self.means + special.ndtri(probability) * self.sds, self.weights > 0
        low = (quantiles - self.sds).min(axis=1, where=counts, initial=np.inf)
        high = (quantiles + self.sds).max(axis=1, where=counts, initial=-np.inf)
        rows = np.arange(len(low))
        return elementwise.find_root(excess, (low, high), args=(rows,)).x if len(rows) else low
