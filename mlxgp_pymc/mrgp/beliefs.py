"""Combine what the observations say of each entity with a low-rank GP prior over the entities.

Each of the k columns of an entity's vector has the prior Phi w + individual variation. The
individual part is integrated out exactly, which leaves a regression on Phi for each column.
"""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mrgp.matrices import dense, inverse
from mlxgp_pymc.mrgp.pacing import Usage
from mlxgp_pymc.mrgp.sources import Source
from mlxgp_pymc.mrgp.structure import Part
from mlxgp_pymc.mrgp.targets import Values


class Beliefs(NamedTuple):
    """A Gaussian over each entity's vector, and over the weights w behind them.

    Attributes
    ----------
    mean, duals : (n, k)
        The duals are the derivative of the log evidence by the prior mean.
    covariance : (n, k, k)
    weights : (r, k)
    weight_covariance : (k, r, r)
    """

    mean: Floats
    covariance: Floats
    duals: Floats
    weights: Floats
    weight_covariance: Floats


class RolePrior:
    """The prior over the entities of one role of `part`.

    Its groups of variance are the sources, and last the target's mean, which the first role
    carries as the weight of a column of ones.
    """

    def __init__(self, part: Part, role: str, values: Values) -> None:
        self.part, self.terms = part, part.columns(role)
        sources = list(dict.fromkeys(term.source for term, _ in self.terms))
        self.group_of = {source: group for group, source in enumerate(sources)}
        self.sources: list[Source] = [source.low_rank(values) for source in sources]
        self.size, self.columns = sources[0].size, part.width + part.rank
        bases = [
            np.empty((self.size, 0)) if source.is_individual else dense(source.basis)
            for source in self.sources
        ]
        bases.append(np.ones((self.size, 1)))
        self.basis = np.hstack(bases)
        self.groups = np.repeat(np.arange(len(bases)), [basis.shape[1] for basis in bases])
        self.is_individual = np.array([*(source.is_individual for source in sources), False])
        roles = part.target.facts.roles
        self.mean_share = (role == roles[0]) / roles.count(role)

    def scales(self, values: Values, mean_sd: Floats) -> Floats:
        """The prior standard deviation of each group in each column."""
        scales = np.zeros((len(self.is_individual), self.columns))
        for term, columns in self.terms:
            scales[self.group_of[term.source], columns] = term.weight(values)
        scales[-1, : self.part.width] = self.mean_share * mean_sd
        return scales

    def by_loading(self, by_group: Floats, values: Values) -> Values:
        """Gather an array shaped like `scales` under the names of the loadings."""
        found = {
            term.loading: by_group[self.group_of[term.source], columns]
            for term, columns in self.terms
        }
        return {
            name: cells if np.ndim(values[name]) else cells.sum() for name, cells in found.items()
        }

    def unobserved(self, scales: Floats, beliefs: Beliefs, first: int) -> tuple[Floats, Floats]:
        """The means and covariances of the entities from `first` on, which have no observations."""
        basis = self.basis[first:]
        variance = _prior_mean_variance(basis, beliefs.weight_covariance)
        for source, scale in zip(self.sources, scales, strict=False):
            if source.is_individual:
                variance += scale**2
            elif source.leftover is not None:
                variance += source.leftover[first:, None] * scale**2
        return basis @ beliefs.weights, variance[:, :, None] * np.eye(self.columns)

    def combine(
        self, scales: Floats, precision: Floats, shift: Floats, weights: Floats
    ) -> tuple[Beliefs, Usage, float]:
        """Beliefs given each entity's summed sites, by one pass over the columns from `weights`.

        `precision` is (n, k, k) and `shift` is (n, k). Also returns what each group of variance
        was used for, and the log of the integral of the prior times the sites.
        """
        own = (scales[self.is_individual] ** 2).sum(axis=0)
        growth = np.eye(self.columns) + own[:, None] * precision
        passed = np.linalg.inv(growth)  # The share of a move in the prior mean that gets through.
        stiffness = precision @ passed
        weights = weights.copy()
        duals = np.einsum("nlk,nl->nk", passed, shift) - _times(stiffness, self.basis @ weights)
        weight_covariance = np.zeros((self.columns, len(weights), len(weights)))
        explained, freedom = np.zeros((2, *scales.shape))
        log_integral = 0.0
        for column, sd in enumerate(scales[self.groups].T):
            if not (sd.any() or weights[:, column].any()):
                continue
            scaled = self.basis * np.sqrt(np.maximum(stiffness[:, column, column], 0))[:, None]
            gram = scaled.T @ scaled
            solved, log_determinant = inverse(np.eye(len(sd)) + sd * gram * sd[:, None])
            white = solved @ (sd * (self.basis.T @ duals[:, column] + gram @ weights[:, column]))
            duals -= (
                stiffness[:, :, column] * (self.basis @ (sd * white - weights[:, column]))[:, None]
            )
            weights[:, column], weight_covariance[column] = sd * white, sd * solved * sd[:, None]
            explained[:, column] = np.bincount(self.groups, white**2)
            freedom[:, column] = np.bincount(self.groups, 1 - solved.diagonal())
            log_integral -= 0.5 * (white @ white + log_determinant)
        prior_mean = self.basis @ weights
        spread = _prior_mean_variance(self.basis, weight_covariance)
        mean = prior_mean + own * duals
        covariance = passed * own + (passed * spread[:, None, :]) @ passed.transpose(0, 2, 1)
        diagonal = np.einsum("nkk->nk", stiffness)
        shares = scales[self.is_individual] ** 2
        explained[self.is_individual] = shares * (duals**2).sum(axis=0)
        freedom[self.is_individual] = shares * (diagonal - diagonal**2 * spread).sum(axis=0)
        log_integral += np.vdot(shift - 0.5 * _times(precision, mean), mean)
        log_integral -= 0.5 * ((own * duals**2).sum() + np.linalg.slogdet(growth)[1].sum())
        beliefs = Beliefs(mean, covariance, duals, weights, weight_covariance)
        return beliefs, Usage(explained, freedom), float(log_integral)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.einsum("nkl,nl->nk", matrices, vectors)


def _prior_mean_variance(basis: Floats, weight_covariance: Floats) -> Floats:
    """The variance of Phi w, (n, k)."""
    variance = np.zeros((len(basis), len(weight_covariance)))
    for column in np.flatnonzero(weight_covariance.any(axis=(1, 2))):
        variance[:, column] = np.einsum("nr,nr->n", basis @ weight_covariance[column], basis)
    return variance
