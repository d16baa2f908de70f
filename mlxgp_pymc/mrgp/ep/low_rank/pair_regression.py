"""EP for the weights of the pair terms: a Bayesian regression with a site for each observation."""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.conditioning import inverse
from mlxgp_pymc.mrgp.ep.low_rank.damping import ScaleGradient
from mlxgp_pymc.mrgp.ep.sites import EPSites, Normals
from mlxgp_pymc.mrgp.matrices import Matrix, quadratic_forms, side_by_side, weighted_gram
from mlxgp_pymc.mrgp.observations.targets import Values
from mlxgp_pymc.mrgp.records import record
from mlxgp_pymc.mrgp.terms.structure import Predictor


@record
class PairWeights(NamedTuple):
    """A Gaussian over q weights, loadings included, and last an intercept."""

    mean: Floats
    covariance: Floats

    def marginals(self, design: Matrix) -> Normals:
        """The sum of the terms, (m, 1), at a `design`, (m, q + 1)."""
        variance = quadratic_forms(design, self.covariance)
        return Normals((design @ self.mean)[:, None], variance[:, None])

    def added_to(self, rest: Normals, features: Matrix) -> Normals:
        """The whole latent, (m, 1), given its other terms and `features`, (m, q)."""
        own = self.marginals(_with_intercept(features))
        return Normals(rest.mean + own.mean, rest.variance + own.variance)


class PairRegression:
    """The sites, and the `weights`, `gradients` and share of the log evidence that they give."""

    weights: PairWeights
    gradients: dict[str, ScaleGradient]
    log_evidence: float

    def __init__(self, predictor: Predictor, intercept_sd: Floats) -> None:
        self.predictor, self.intercept_sd = predictor, intercept_sd
        self.design = _with_intercept(predictor.design(predictor.target.rows))
        self.sites = EPSites(*np.zeros((2, self.design.shape[0], 1)))
        self.cavity = Normals(*np.zeros((2, self.design.shape[0], 1)))

    def added_to(self, rest: Normals) -> Normals:
        """The whole latent of each observation, had it been left out, given its other terms."""
        return Normals(rest.mean + self.cavity.mean, rest.variance + self.cavity.variance)

    def update(self, rest: Normals, values: Values, step: float) -> None:
        """Match moments given the cavity of the other terms, then solve for the weights."""
        target, terms = self.predictor.target, self.predictor.pair_terms
        _, slope, curvature = target.tilted(values, *self.added_to(rest))
        proposal = EPSites.matching(self.cavity, slope, curvature, target.unit)
        self.sites = self.sites.towards(proposal, step if self.sites.precision.any() else 1.0)
        groups, loadings = self.predictor.pair_groups, [values[term.loading] for term in terms]
        sd = np.append(np.array(loadings)[groups], self.intercept_sd)
        gram = weighted_gram(self.design, self.sites.precision[:, 0])
        solved, log_determinant = inverse(np.eye(len(sd)) + sd * gram * sd[:, None])
        pull = sd * (self.design.T @ self.sites.shift[:, 0])
        white = solved @ pull
        self.weights = PairWeights(sd * white, sd * solved * sd[:, None])
        self.cavity = self.sites.cavity(self.weights.marginals(self.design))
        explained = np.bincount(groups, white[:-1] ** 2)
        freedom = np.bincount(groups, 1 - solved.diagonal()[:-1])
        self.gradients = {
            term.loading: ScaleGradient(explained[at], freedom[at]) for at, term in enumerate(terms)
        }
        log_integral = 0.5 * (white @ pull - log_determinant)
        self.log_evidence = float(log_integral) - self.sites.log_overlap(self.cavity)


def _with_intercept(features: Matrix) -> Matrix:
    return side_by_side([features, np.ones((features.shape[0], 1))], features.shape[0])
