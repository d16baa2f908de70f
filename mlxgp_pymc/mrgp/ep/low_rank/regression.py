"""Combine what the observations say of each entity with a low-rank GP prior over the entities.

Each of the k columns of an entity's vector has the prior Phi w + individual variation. The
individual part is integrated out exactly, which leaves a regression on Phi for each column.
"""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.mrgp.ep.low_rank.damping import ScaleGradient
from mlxgp_pymc.mrgp.matrices import dense, quadratic_forms, ridge, weighted_gram
from mlxgp_pymc.mrgp.records import record
from mlxgp_pymc.mrgp.terms.structure import Predictor


@record
class RolePosterior(NamedTuple):
    """A Gaussian over each entity's vector, and over the weights w behind them.

    Attributes
    ----------
    mean, duals : (n, k)
        The duals are the derivative of the log evidence by the prior mean.
    covariance : (n, k, k)
        The classes of a label are independent, so it has only their variances, (n, k, 1).
    weights : (r, k)
    weight_covariance : (k, r, r)
    """

    mean: Floats
    covariance: Floats
    duals: Floats
    weights: Floats
    weight_covariance: Floats


class RolePrior:
    """The prior over the entities of one role of `predictor`.

    Its groups of variance are the covariances, and last the target's mean, which the first role
    carries as the weight of a column of ones.

    Attributes
    ----------
    basis : (n, r)
    groups : (r,)
    individual : (n, groups)
        The variance that each entity has on its own, before the loadings.
    """

    def __init__(self, predictor: Predictor, role: str, values: Values) -> None:
        self.predictor, self.terms = predictor, predictor.columns(role)
        covariances = list(dict.fromkeys(term.covariance for term, _ in self.terms))
        self.group_of = {covariance: group for group, covariance in enumerate(covariances)}
        low_rank = [covariance.low_rank(values) for covariance in covariances]
        self.size, self.columns = predictor.size(role), predictor.width + predictor.rank
        bases = [
            np.empty((self.size, 0)) if covariance.is_individual else dense(covariance.basis)
            for covariance in low_rank
        ]
        bases.append(np.ones((self.size, 1)))
        self.basis = np.hstack(bases)
        self.groups = np.repeat(np.arange(len(bases)), [basis.shape[1] for basis in bases])
        self.individual = np.zeros((self.size, len(bases)))
        for group, covariance in enumerate(low_rank):
            if covariance.is_individual or covariance.leftover is not None:
                self.individual[:, group] = 1 if covariance.is_individual else covariance.leftover
        roles = predictor.target.observed.roles
        self.mean_share = (role == roles[0]) / roles.count(role)

    def scales(self, values: Values, mean_sd: Floats) -> Floats:
        """The prior standard deviation of each group in each column."""
        scales = np.zeros((self.individual.shape[1], self.columns))
        for term, columns in self.terms:
            scales[self.group_of[term.covariance], columns] = term.weight(values)
        scales[-1, : self.predictor.width] = self.mean_share * mean_sd
        return scales

    def by_loading(self, by_group: ScaleGradient) -> dict[str, ScaleGradient]:
        """Arrays shaped like `scales`, under the names of the loadings. Classes share a loading."""
        width, (explained, freedom) = self.predictor.width, by_group
        of_effects = list(map(ScaleGradient, *(side[:, :width].sum(axis=1) for side in by_group)))
        found = {}
        for term, columns in self.terms:
            at = self.group_of[term.covariance]
            of_factors = ScaleGradient(explained[at, columns], freedom[at, columns])
            found[term.loading] = of_factors if columns.start else of_effects[at]
        return found

    def covariances(self, variances: Floats) -> Floats:
        """Independent columns, (n, k), in the form of `RolePosterior.covariance`."""
        return variances[:, :, None] * (np.eye(self.columns) if self.predictor.rank else 1)

    def unobserved(
        self, scales: Floats, posterior: RolePosterior, first: int
    ) -> tuple[Floats, Floats]:
        """The means and covariances of the entities from `first` on, which have no observations."""
        basis = self.basis[first:]
        variance = np.column_stack([quadratic_forms(basis, c) for c in posterior.weight_covariance])
        variance += self.individual[first:] @ scales**2
        return basis @ posterior.weights, self.covariances(variance)

    def combine(
        self, scales: Floats, precision: Floats, shift: Floats, weights: Floats
    ) -> tuple[RolePosterior, ScaleGradient, float]:
        """The posterior given each entity's summed sites, by a pass over the columns of `weights`.

        `precision` is shaped as the covariance, and `shift` is (n, k). Also returns the gradient
        by each scale, and the log of the integral of the prior times the sites.
        """
        if precision.shape[1] > precision.shape[2]:
            runs = (slice(column, column + 1) for column in range(self.columns))
            each = [
                self.combine(scales[:, c], precision[:, c], shift[:, c], weights[:, c])
                for c in runs
            ]
            posteriors, gradients, logs = zip(*each, strict=True)
            *by_entity, by_column = zip(*posteriors, strict=True)
            posterior = RolePosterior._make([*map(np.hstack, by_entity), np.vstack(by_column)])
            gradient = ScaleGradient(*map(np.hstack, zip(*gradients, strict=True)))
            return posterior, gradient, sum(logs)
        own = self.individual @ scales**2
        growth = np.eye(shift.shape[1]) + own[:, :, None] * precision
        passed = np.linalg.inv(growth)  # The share of a move in the prior mean that gets through.
        stiffness = precision @ passed
        weights = weights.copy()
        duals = np.einsum("nlk,nl->nk", passed, shift) - _times(stiffness, self.basis @ weights)
        weight_covariance = np.zeros((shift.shape[1], len(weights), len(weights)))
        explained, freedom = np.zeros((2, *scales.shape))
        log_integral = 0.0
        spread = np.zeros_like(shift)
        for column, every_sd in enumerate(scales[self.groups].T):
            if not len(used := np.flatnonzero((every_sd != 0) | (weights[:, column] != 0))):
                continue
            basis = self.basis if len(used) > 0.9 * len(every_sd) else self.basis[:, used]
            used = np.arange(len(every_sd)) if basis is self.basis else used
            sd, old = every_sd[used], weights[used, column]
            gram = weighted_gram(basis, stiffness[:, column, column])
            solved, log_determinant = ridge(gram, sd)
            white = solved @ (sd * (basis.T @ duals[:, column] + gram @ old))
            duals -= stiffness[:, :, column] * (basis @ (sd * white - old))[:, None]
            weights[used, column], among = sd * white, sd * solved * sd[:, None]
            weight_covariance[column][... if basis is self.basis else np.ix_(used, used)] = among
            spread[:, column] = quadratic_forms(basis, among)
            explained[:, column] = np.bincount(self.groups[used], white**2, len(scales))
            freedom[:, column] = np.bincount(self.groups[used], 1 - solved.diagonal(), len(scales))
            log_integral -= 0.5 * (white @ white + log_determinant)
        prior_mean = self.basis @ weights
        mean = prior_mean + own * duals
        covariance = passed * own[:, None] + (passed * spread[:, None, :]) @ passed.mT
        diagonal = np.einsum("nkk->nk", stiffness)
        explained += scales**2 * (self.individual.T @ duals**2)
        freedom += scales**2 * (self.individual.T @ (diagonal - diagonal**2 * spread))
        log_integral += np.vdot(shift - 0.5 * _times(precision, mean), mean)
        log_integral -= 0.5 * ((own * duals**2).sum() + np.linalg.slogdet(growth)[1].sum())
        posterior = RolePosterior(mean, covariance, duals, weights, weight_covariance)
        return posterior, ScaleGradient(explained, freedom), float(log_integral)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.einsum("nkl,nl->nk", matrices, vectors)
