"""Normal noise as real measurements have it: with outliers, rounding and repeated values."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.gp.likelihoods.gaussian import Gaussian
from mlxgp_pymc.gp.parameters import Values

OUTLIER_SHARE = 1e-3
SUDDEN_STEPS = 4  # a jump, in typical steps from row to row
NEVER = -1e4  # log odds, which must be finite
# Among several outputs: the share of outliers, and the widest interval of a value, in spreads.
SHARE_AMONG_OUTPUTS, WIDEST_AMONG_OUTPUTS = 1e-20, 0.5
# The bulk of the values leaves out this share at each end, unless they come in runs.
TAIL_SHARE, STRICT_TAIL_SHARE, RUN_WINDOW = 0.02, 0.1, 5
# Values lie on a lattice if this share of their steps is so near a multiple of its spacing.
ON_LATTICE, JITTER = 0.95, 0.05


@dataclass(frozen=True, eq=False)
class Robust(Gaussian):
    """y is an outlier, from Cauchy(level, spread), or else y ~ N(f, noise^2 + rounding(y)).

    A value that occurs m times stands for an interval as wide as the distance to the m-th nearest
    other measurement, and `rounding` is the variance of that interval. So an expert gains nothing
    by shrinking onto it.

    Attributes
    ----------
    outlier_share
    repeated, variances : (repeated values,)
        In order, with the rounding of each.
    least_variance
        The rounding of any other value: that of their resolution, if any repeat.
    lasting : (lasting values,)
        Those that are never outliers.
    """

    outlier_share: float
    repeated: Floats
    variances: Floats
    least_variance: float
    lasting: Floats

    name = "robust"

    @classmethod
    def of(cls, y: Floats) -> Self:
        bulk, ordered = Gaussian.of(y[is_typical(y)]), np.sort(y)
        values, first, counts = np.unique(ordered, return_index=True, return_counts=True)
        tied = (counts > 1) & (counts < len(y))
        widths = _distance_to_others(ordered, first[tied], counts[tied])
        least = 0.0
        if tied.any():
            # A Normal of variance h^2 / 12 peaks above 1 / h, which pays experts to take turns.
            on_lattice = _lattice_spacing(y) ** 2 / (2 * np.pi)
            least = max(float(np.diff(values).min()) ** 2 / 12, on_lattice)
        rounding = values[tied], np.maximum(widths**2 / 12, least), least
        return cls(bulk.level, bulk.spread, OUTLIER_SHARE, *rounding, np.empty(0))

    def among_outputs(self) -> Self:
        """An output that is easily passed over loses its say, while the others hold the rows.

        An expert would then call its whole tail outliers, and a sensor at rest on one value would
        count for nothing. So outliers begin at about ten deviations, and intervals stay narrow.
        """
        most = max((WIDEST_AMONG_OUTPUTS * self.spread) ** 2 / 12, self.least_variance)
        variances = np.minimum(self.variances, most)
        return replace(self, outlier_share=SHARE_AMONG_OUTPUTS, variances=variances)

    def for_one_expert(self, y: Floats) -> Self:
        """It would pass over a plateau sooner than bend to it. So if `y` has a lasting jump, the
        only outliers are values that stand out from their neighbours, and far ones that repeat."""
        medians = ndimage.median_filter(y, RUN_WINDOW + 2, mode="mirror")
        sudden = SUDDEN_STEPS * np.median(np.abs(np.diff(y, prepend=y[0])))
        if np.abs(np.diff(medians)).max(initial=0) <= sudden:
            return self
        is_error_code = np.isin(y, self.repeated) & ~is_typical(y, strict=True)
        is_suspect = is_error_code | (np.abs(y - medians) > sudden)
        return replace(self, lasting=np.setdiff1d(y, y[is_suspect]))

    def pseudo_observations(self, y: Floats) -> tuple[Floats, Floats]:
        variance, tied = np.full(len(y), self.least_variance), np.isin(y, self.repeated)
        variance[tied] = self.variances[np.searchsorted(self.repeated, y[tied])]
        return y, variance

    def log_predictive(self, y: Floats, mean: Floats, variance: Floats) -> Floats:
        total = variance + (self.pseudo_observations(y)[1] - self.least_variance)
        as_inlier = super().log_predictive(y, mean, total)
        return np.logaddexp(as_inlier, self.log_outlier(y)) + self.log_inlier

    def log_outlier(self, y: Floats) -> Floats:
        log_cauchy = np.log(self.spread / np.pi) - 2 * np.log(np.hypot(y - self.level, self.spread))
        log_odds = np.log(self.outlier_share) - self.log_inlier
        return log_cauchy + np.where(np.isin(y, self.lasting), NEVER, log_odds)

    @property
    def log_inlier(self) -> float:
        return float(np.log1p(-self.outlier_share))

    def predictive(self, values: Values, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        return super().predictive(values, mean, variance + self.least_variance)

    def draw(self, values: Values, function: Floats, rng: Generator) -> Floats:
        mean, variance = self.predictive(values, function, np.zeros(function.shape))
        wild = self.level + self.spread * rng.standard_cauchy(function.shape)
        is_outlier = rng.random(function.shape) < self.outlier_share
        return np.where(is_outlier, wild, rng.normal(mean, np.sqrt(variance)))


def is_typical(y: Floats, *, strict: bool = False) -> Bools:
    """Whether each value lies no further from the bulk than the bulk is wide.

    The `strict` bulk leaves out more at each end, runs included.
    """
    share = STRICT_TAIL_SHARE if strict else TAIL_SHARE
    tail = int(np.ceil(share * len(y))) if len(y) > 2 * RUN_WINDOW else 0
    low, high = np.sort(y)[[tail, -1 - tail]]
    if not strict:
        lasting = ndimage.median_filter(y, RUN_WINDOW, mode="mirror")
        low, high = min(low, lasting.min()), max(high, lasting.max())
    return (low == high) | ((y >= 2 * low - high) & (y <= 2 * high - low))


def _lattice_spacing(y: Floats) -> float:
    """The spacing of three or more evenly spaced values that `y` often steps between; or else 0.

    Arithmetic on rounded numbers, such as a difference or a calibration, leaves them nearly equal.
    """
    steps = np.abs(np.diff(y))
    hops = steps[steps > JITTER * np.quantile(steps, 0.9)]
    spacing = float(np.quantile(hops, 0.1)) if len(hops) > 2 * RUN_WINDOW else 0.0
    if not 0 < spacing < np.ptp(y) / 1.5 or len(hops) < 0.1 * len(steps):
        return 0.0
    spacing = float(np.median(hops[hops < 1.5 * spacing]))
    is_near = np.abs(steps / spacing - np.round(steps / spacing)) < JITTER
    return spacing if is_near.mean() > ON_LATTICE else 0.0


def _distance_to_others(ordered: Floats, first: Ints, counts: Ints) -> Floats:
    """From each run of m equal values in `ordered` to the m-th nearest other value.

    If the others are few, it is to the middle one by distance, which an outlier cannot move.
    """
    distances = np.empty(len(first))
    for i, (start, m) in enumerate(zip(first, counts, strict=True)):
        others = np.concatenate([ordered[max(start - m, 0) : start], ordered[start + m :][:m]])
        nearest = np.sort(np.abs(others - ordered[start]))
        distances[i] = nearest[min(m, (len(ordered) - m + 1) // 2) - 1]
    return distances
