"""The observations of a relation or a label that the model learns to predict."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.priors import Prior
from mlxgp_pymc.mrgp import likelihoods
from mlxgp_pymc.mrgp.likelihoods import Tilted, ValueLikelihood
from mlxgp_pymc.mrgp.observations.values import ObservedValues
from mlxgp_pymc.mrgp.records import record

ALL_PAIRS_UP_TO = 200_000
NEGATIVES_PER_LINK = 5
NOISE_FLOOR = 1e-3
CLEARLY_EQUAL = 5  # examples of each class; fewer are often equal by chance


@record
@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Known values `y`, (m,), at `rows`, (m, ends).

    Attributes
    ----------
    listed
        Where the first observations are in `observed`. The rest are unlisted pairs, and false.
    offset
        Added to the latent of an observed row. If only a share r of the unlisted pairs stand as
        negatives, an offset of -log r makes the logistic likelihood exact for that sample.
    sizes
        The number of entities at each end.
    stratified
        From 0 to 1, how far the examples are taken to have been chosen class by class.
    noise_floor
        The least standard deviation of a real value's noise, as a share of `unit`.
    """

    observed: ObservedValues
    rows: Ints
    y: Floats
    likelihood: ValueLikelihood
    listed: Ints
    offset: float
    sizes: tuple[int, ...]
    stratified: float
    noise_floor: float
    covariates: pd.DataFrame | None = None

    @property
    def name(self) -> str:
        return self.observed.name

    @property
    def is_real(self) -> bool:
        return self.observed.kind == "real"

    @cached_property
    def unit(self) -> float:
        """The size of the latent, to which default priors and tolerances are scaled."""
        if not self.is_real:
            return 1.0
        return float(self.y.std() if np.ptp(self.y) else abs(self.y[0]) or 1.0)

    @property
    def usual_loading(self) -> float:
        """The prior median of the standard deviation of an entity's summed effects."""
        if self.is_real:
            return self.unit * (0.25 if self.observed.is_relation else 0.7)
        return self.likelihood.noise_sd * (0.12 if self.observed.is_relation else 1.5)

    @property
    def level(self) -> float:
        """Roughly the constant latent that best explains a real or binary target."""
        if self.is_real:
            return float(self.y.mean())
        log_odds = np.log((self.y.sum() + 0.5) / (len(self.y) - self.y.sum() + 0.5))
        scale = self.likelihood.noise_sd / likelihoods.LogisticLink.noise_sd
        return float(log_odds * scale - self.offset)

    @property
    def class_counts(self) -> Ints:
        return np.bincount(self.y.astype(int), minlength=len(self.observed.classes))

    def has_seen(self, rows: Ints) -> Bools:
        """Whether each entity of `rows`, (m, ends), has an observation in that role."""
        ends = zip(self._seen, rows.T, strict=True)
        return np.column_stack([seen.take(at, mode="clip") for seen, at in ends])

    @cached_property
    def _seen(self) -> list[Bools]:
        """For each end, whether each entity has an observation, and last False for new ones."""
        ends = [self.rows.ravel()] * 2 if self.observed.symmetric else self.rows.T
        return [
            np.bincount(at, minlength=n + 1) > 0 for at, n in zip(ends, self.sizes, strict=True)
        ]

    def variable(self, *words: str) -> str:
        """The name of one of this target's variables. xarray allows no slash in it."""
        return "_".join([self.name, *words]).replace("/", "|")

    def priors(self) -> dict[str, Prior]:
        """The default priors on the mean and, for a real value, on the noise."""
        if self.is_real:
            return {
                self.variable("mean"): Prior.normal(self.y.mean(), self.unit),
                self.variable("noise"): Prior.lognormal(np.log(0.5 * self.unit), 1.0),
            }
        centre = np.zeros(self.likelihood.width if self.observed.kind == "classes" else ())
        # A sample of negatives has a base rate far above that of all pairs.
        return {self.variable("mean"): Prior.normal(centre - self.offset, 2.0)}

    def noise_variance(self, values: Values) -> Any:
        """The variance of a real value about its latent. A floor keeps exact data solvable."""
        if not self.is_real:
            return 0.0
        return values[self.variable("noise")] ** 2 + (self.noise_floor * self.unit) ** 2

    def tilted(
        self, values: Values, mean: Floats, variance: Floats, quickly: bool = False
    ) -> Tilted:
        """Average the likelihood of the observations over Gaussian latents."""
        average = self.likelihood.quickly_tilted if quickly else self.likelihood.tilted
        return average(self.y, mean + self.offset, variance + self.noise_variance(values))

    def subset(self, size: int) -> "TrainingSet":
        """A seeded sample of at most `size` observations, whatever order they came in."""
        if len(self.y) <= size:
            return self
        order = np.lexsort(self.rows.T)
        kept = order[np.random.default_rng(0).choice(len(order), size, replace=False)]
        covariates = covariates_at(self.covariates, kept)
        return replace(self, rows=self.rows[kept], y=self.y[kept], covariates=covariates)

    def hiding(self, hidden: Bools) -> ObservedValues:
        """The values, with the observations that `hidden` marks listed as unknown."""
        observed = self.observed
        is_listed = np.arange(len(self.y)) < len(self.listed)
        values = observed.values.copy()
        values[self.listed[hidden[is_listed]]] = np.nan
        implied = self.rows[hidden & ~is_listed]
        values = np.append(values, np.full(len(implied), np.nan))
        return replace(observed, rows=np.vstack([observed.rows, implied]), values=values)


def covariates_at(covariates: pd.DataFrame | None, kept: Ints | slice) -> pd.DataFrame | None:
    """Some rows of the covariates, if there are any."""
    return None if covariates is None else covariates.iloc[kept]


def target_of(observed: ObservedValues, sizes: tuple[int, ...], link: str) -> TrainingSet:
    """The known values, with any implied negatives. The ends have `sizes` entities."""
    negatives, share = _unlisted_pairs(observed, sizes)
    if share < 1 and link != "logistic":
        raise ValueError(
            f"{observed.name!r} has too many unlisted pairs to use them all, and a sample of them "
            'can stand for the rest only with likelihood="logistic".'
        )
    # The offset is right only if listed negatives are thinned like the unlisted ones.
    chosen = np.random.default_rng(0).random(len(observed.values)) < share
    listed = np.flatnonzero(observed.known & (chosen | (observed.values == 1)))
    if not len(listed):
        raise ValueError(
            f"{observed.name!r} has no known value, so there is nothing to learn from."
        )
    rows = np.vstack([observed.rows[listed], negatives])
    y = np.append(observed.values[listed], np.zeros(len(negatives)))
    likelihood = likelihoods.of(observed.kind, len(observed.classes), link)
    offset, stratified = abs(float(np.log(share))), _stratified(observed)
    covariates = covariates_at(observed.covariates, listed)
    return TrainingSet(
        observed, rows, y, likelihood, listed, offset, sizes, stratified, NOISE_FLOOR, covariates
    )


def _stratified(observed: ObservedValues) -> float:
    """See `Label`. It falls smoothly as the counts of the classes become as unequal as chance
    would leave them, which Pearson's statistic measures."""
    if observed.kind == "real" or observed.by_class is not None:
        return float(observed.kind != "real" and bool(observed.by_class))
    if observed.kind != "classes":
        return 0.0
    known = observed.values[observed.known].astype(int)
    counts = np.bincount(known, minlength=len(observed.classes))
    dispersion = counts.var(ddof=1) / counts.mean()
    enough = np.clip((counts.mean() - 1) / (CLEARLY_EQUAL - 1), 0, 1)
    return float(enough * np.exp(-0.5 * dispersion**2))


def _unlisted_pairs(observed: ObservedValues, sizes: tuple[int, ...]) -> tuple[Ints, float]:
    """The false pairs with no row, or a seeded sample, and the share that they make up."""
    if not observed.closed:
        return observed.rows[:0], 1.0
    total = sizes[0] * sizes[1]
    wanted = max(ALL_PAIRS_UP_TO, NEGATIVES_PER_LINK * int((observed.values == 1).sum()))
    count = min(total, wanted * (2 if observed.symmetric else 1))
    codes = np.sort(np.random.default_rng(0).choice(total, count, replace=False))
    codes = codes[~np.isin(codes, np.ravel_multi_index(tuple(observed.rows.T), sizes))]
    first, second = np.unravel_index(codes, sizes)
    pairs = np.column_stack([first, second])
    if observed.within_type:
        pairs = pairs[first < second if observed.symmetric else first != second]
    return pairs, count / total
