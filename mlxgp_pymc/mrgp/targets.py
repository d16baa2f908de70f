"""The observations of a relation or a label that the model learns to predict."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.gp.priors import Prior
from mlxgp_pymc.mrgp import likelihoods
from mlxgp_pymc.mrgp.facts import Facts
from mlxgp_pymc.mrgp.likelihoods import Likelihood, Tilted

type Values = Mapping[str, Any]

ALL_PAIRS_UP_TO = 200_000
NEGATIVES_PER_LINK = 5
NOISE_FLOOR = 1e-3


@dataclass(frozen=True, eq=False)
class Target:
    """Known values `y`, (m,), at `rows`, (m, ends).

    Attributes
    ----------
    listed
        Where the first observations are in `facts`. The rest are unlisted pairs, and false.
    offset
        Added to the latent of an observed row. If only a share r of the unlisted pairs stand as
        negatives, an offset of -log r makes the logistic likelihood exact for that sample.
    """

    facts: Facts
    rows: Ints
    y: Floats
    likelihood: Likelihood
    listed: Ints
    offset: float = 0.0

    @property
    def name(self) -> str:
        return self.facts.name

    @property
    def is_real(self) -> bool:
        return self.facts.kind == "real"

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
            return self.unit * (0.25 if self.facts.is_relation else 0.7)
        return self.likelihood.noise_sd * (0.12 if self.facts.is_relation else 1.5)

    @property
    def level(self) -> float:
        """Roughly the constant latent that best explains a real or binary target."""
        if self.is_real:
            return float(self.y.mean())
        log_odds = np.log((self.y.sum() + 0.5) / (len(self.y) - self.y.sum() + 0.5))
        return float(
            log_odds * self.likelihood.noise_sd / likelihoods.Logistic.noise_sd - self.offset
        )

    @property
    def class_counts(self) -> Ints:
        return np.bincount(self.y.astype(int), minlength=len(self.facts.classes))

    @property
    def is_chosen_by_class(self) -> bool:
        """See `Label`. Equal counts of several classes hardly ever come about by chance."""
        if self.is_real or self.facts.by_class is not None:
            return not self.is_real and bool(self.facts.by_class)
        counts = self.class_counts
        return bool(len(counts) >= 3 and counts.min() == counts.max() >= 5)

    def variable(self, *parts: str) -> str:
        """The name of one of this target's variables. xarray allows no slash in it."""
        return "_".join([self.name, *parts]).replace("/", "|")

    def priors(self) -> dict[str, Prior]:
        """The default priors on the mean and, for a real value, on the noise."""
        if self.is_real:
            return {
                self.variable("mean"): Prior.normal(self.y.mean(), self.unit),
                self.variable("noise"): Prior.lognormal(np.log(0.5 * self.unit), 1.0),
            }
        centre = np.zeros(self.likelihood.width if self.facts.kind == "classes" else ())
        # A sample of negatives has a base rate far above that of all pairs.
        return {self.variable("mean"): Prior.normal(centre - self.offset, 2.0)}

    def noise_variance(self, values: Values) -> Any:
        """The variance of a real value about its latent. A floor keeps exact data solvable."""
        if not self.is_real:
            return 0.0
        return values[self.variable("noise")] ** 2 + (NOISE_FLOOR * self.unit) ** 2

    def tilted(self, values: Values, mean: Floats, variance: Floats, at: Any = ...) -> Tilted:
        """Average the likelihood of the observations `at` over Gaussian latents."""
        noisy = variance + self.noise_variance(values)
        return self.likelihood.tilted(self.y[at], mean + self.offset, noisy)

    def subset(self, size: int) -> "Target":
        """A seeded sample of at most `size` observations, whatever order they came in."""
        if len(self.y) <= size:
            return self
        order = np.lexsort(self.rows.T)
        kept = order[np.random.default_rng(0).choice(len(order), size, replace=False)]
        return replace(self, rows=self.rows[kept], y=self.y[kept])

    def hiding(self, hidden: Bools) -> Facts:
        """The facts, with the observations that `hidden` marks listed as unknown."""
        facts = self.facts
        is_listed = np.arange(len(self.y)) < len(self.listed)
        values = facts.values.copy()
        values[self.listed[hidden[is_listed]]] = np.nan
        implied = self.rows[hidden & ~is_listed]
        values = np.append(values, np.full(len(implied), np.nan))
        return replace(facts, rows=np.vstack([facts.rows, implied]), values=values)


def target_of(facts: Facts, sizes: tuple[int, ...], link: str) -> Target:
    """The known values of `facts`, whose ends have `sizes` entities, with any implied negatives."""
    negatives, share = _unlisted_pairs(facts, sizes) if facts.closed else (facts.rows[:0], 1.0)
    if share < 1 and link != "logistic":
        raise ValueError(
            f"{facts.name!r} has too many unlisted pairs to use them all, and a sample of them "
            'can stand for the rest only with likelihood="logistic".'
        )
    # The offset is right only if listed negatives are thinned like the unlisted ones.
    chosen = np.random.default_rng(0).random(len(facts.values)) < share
    listed = np.flatnonzero(facts.known & (chosen | (facts.values == 1)))
    if not len(listed):
        raise ValueError(f"{facts.name!r} has no known value, so there is nothing to learn from.")
    rows = np.vstack([facts.rows[listed], negatives])
    y = np.append(facts.values[listed], np.zeros(len(negatives)))
    return Target(facts, rows, y, _likelihood(facts, link), listed, abs(float(np.log(share))))


def _likelihood(facts: Facts, link: str) -> Likelihood:
    if facts.kind == "real":
        return likelihoods.Gaussian()
    if facts.kind == "classes":
        return likelihoods.MultinomialProbit(len(facts.classes))
    return likelihoods.Logistic() if link == "logistic" else likelihoods.Probit()


def _unlisted_pairs(facts: Facts, sizes: tuple[int, ...]) -> tuple[Ints, float]:
    """The pairs with no row, or a seeded sample of them, and the share that they make up."""
    total = sizes[0] * sizes[1]
    wanted = max(ALL_PAIRS_UP_TO, NEGATIVES_PER_LINK * int((facts.values == 1).sum()))
    count = min(total, wanted * (2 if facts.symmetric else 1))
    codes = np.sort(np.random.default_rng(0).choice(total, count, replace=False))
    codes = codes[~np.isin(codes, np.ravel_multi_index(tuple(facts.rows.T), sizes))]
    first, second = np.unravel_index(codes, sizes)
    pairs = np.column_stack([first, second])
    if facts.within_type:
        pairs = pairs[first < second if facts.symmetric else first != second]
    return pairs, count / total
