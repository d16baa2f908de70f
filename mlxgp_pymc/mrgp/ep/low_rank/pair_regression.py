"""EP for the weights of the pair terms: a Bayesian regression with a site for each observation."""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.mrgp.ep.low_rank.damping import ScaleGradient
from mlxgp_pymc.mrgp.ep.sites import EPSites, Normals
from mlxgp_pymc.mrgp.matrices import Matrix, quadratic_forms, ridge, weighted_gram
from mlxgp_pymc.mrgp.records import record
from mlxgp_pymc.mrgp.terms.structure import Predictor

# An update is in effect a step of Newton's method, which overshoots on rare links. So it may move
# no latent further than this, but for those on the right side by a safe margin before and after.
LARGEST_MOVE, SAFE_MARGIN, MOST_STEPS = 4.0, 5.0, 4


@record
class PairWeights(NamedTuple):
    """A Gaussian over q weights, loadings included, and last an intercept."""

    mean: Floats
    covariance: Floats

    def marginals(self, design: Matrix) -> Normals:
        """The sum of the terms, (m, 1), at a `design`, (m, q + 1)."""
        variance = quadratic_forms(design, self.covariance)
        return Normals((design @ self.mean)[:, None], variance[:, None])


class PairRegression:
    """The sites, and the `weights`, `gradients` and share of the log evidence that they give."""

    weights: PairWeights
    gradients: dict[str, ScaleGradient]
    log_evidence: float

    def __init__(self, predictor: Predictor, intercept_sd: Floats) -> None:
        self.predictor, self.target, self.intercept_sd = predictor, predictor.target, intercept_sd
        self.design = predictor.design(self.target.rows, self.target.covariates)
        zeros = np.zeros((len(self.target.y), 1))
        self.mean: Floats = zeros
        self.sites, self.cavity = EPSites(zeros, zeros), Normals(zeros, zeros)

    def added_to(self, rest: Normals) -> Normals:
        """The whole latent of each observation, had it been left out, given its other terms."""
        return Normals(rest.mean + self.cavity.mean, rest.variance + self.cavity.variance)

    def update(self, rest: Normals, values: Values, step: float) -> None:
        """Match moments given the cavity of the other terms, then solve for the weights."""
        terms, groups = self.predictor.pair_terms, self.predictor.pair_groups
        sd = self._prior_sd(values)
        for _ in range(MOST_STEPS):
            _, slope, curvature = self.target.tilted(values, *self.added_to(rest), quickly=True)
            sites = EPSites.matching(self.cavity, slope, curvature, self.target.unit)
            sites = self.sites.towards(sites, step if self.sites.precision.any() else 1.0)
            gram = weighted_gram(self.design, sites.precision[:, 0])
            solved, log_determinant = ridge(gram, sd)
            covariance = sd * solved * sd[:, None]
            proposed = self.design @ (covariance @ (self.design.T @ sites.shift))
            share = self._safe_share(rest, proposed)
            # These shifts would keep the weights where they are, under the new precisions.
            staying = self.sites.shift + (sites.precision - self.sites.precision) * self.mean
            self.sites = EPSites(sites.precision, staying + share * (sites.shift - staying))
            pull = sd * (self.design.T @ self.sites.shift[:, 0])
            self.weights = PairWeights(sd * (white := solved @ pull), covariance)
            marginals = self.weights.marginals(self.design)
            self.mean, self.cavity = marginals.mean, self.sites.cavity(marginals)
            if share == 1:
                break
        # Many weights with an uncertain loading vary as its root mean square says, not its mode.
        # That is about the mode of its posterior times itself, whose slope by its log is one more.
        explained = np.bincount(groups, white[:-1] ** 2) + 1 - 1 / np.bincount(groups)
        freedom = np.bincount(groups, 1 - solved.diagonal()[:-1])
        self.gradients = {
            t.loading: ScaleGradient(explained[at], freedom[at]) for at, t in enumerate(terms)
        }
        log_integral = 0.5 * float(white @ pull - log_determinant)
        self.log_evidence = log_integral - self.sites.log_overlap(self.cavity)

    def move(self, by: float) -> None:
        """Add `by` to the intercept, and to what the sites say of it."""
        self.sites, self.mean = self.sites.about(-by), self.mean + by
        self.cavity = Normals(self.cavity.mean + by, self.cavity.variance)

    def cross_fitted(self, values: Values, folds: Ints) -> Floats:
        """The terms' mean at each observation, (m, 1), without the sites of its fold."""
        sd, (precision, shift), mean = self._prior_sd(values), self.sites, np.empty_like(self.mean)
        gram, pull = weighted_gram(self.design, precision[:, 0]), self.design.T @ shift[:, 0]
        for at in (np.flatnonzero(folds == fold) for fold in np.unique(folds)):
            own = self.design[at]
            solved, _ = ridge(gram - weighted_gram(own, precision[at, 0]), sd)
            mean[at, 0] = own @ (sd * (solved @ (sd * (pull - own.T @ shift[at, 0]))))
        return mean

    def _prior_sd(self, values: Values) -> Floats:
        loadings = np.array([values[term.loading] for term in self.predictor.pair_terms])
        return np.append(loadings[self.predictor.pair_groups], self.intercept_sd)

    def _safe_share(self, rest: Normals, mean: Floats) -> float:
        """How much of the way to a new `mean`, (m, 1), the terms may go."""
        if self.target.is_real:
            return 1.0
        sign, others = 2 * self.target.y[:, None] - 1, rest.mean + self.target.offset
        is_close = np.minimum(sign * (others + mean), sign * (others + self.mean)) < SAFE_MARGIN
        return LARGEST_MOVE / np.abs(mean - self.mean).max(where=is_close, initial=LARGEST_MOVE)
