"""What the observations of a target say about each entity, given the current posterior.

Latents here are measured from the centre of the prior on the target's mean.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.mrgp.ep.low_rank import pair_sites
from mlxgp_pymc.mrgp.ep.low_rank.pair_regression import PairRegression
from mlxgp_pymc.mrgp.ep.low_rank.pair_sites import EntityMoments
from mlxgp_pymc.mrgp.ep.sites import EPSites, Normals
from mlxgp_pymc.mrgp.likelihoods import Tilted
from mlxgp_pymc.mrgp.matrices import leading_directions
from mlxgp_pymc.mrgp.observations.dataset import main_effects
from mlxgp_pymc.mrgp.terms.structure import Predictor


class SummedSites(NamedTuple):
    """The summed sites of each entity in a role, and the predictions that they came from."""

    precision: Floats
    shift: Floats
    left_out: Normals
    tilted: Tilted
    log_overlap: float


class LabelMessages:
    """A site on each class of each labelled entity."""

    def __init__(self, predictor: Predictor, centre: Floats) -> None:
        self.target, self.centre = predictor.target, centre
        self.sites = EPSites(*np.zeros((2, len(predictor.target.y), predictor.width)))

    def update(
        self, role: str, moments: dict[str, EntityMoments], values: Values, step: float
    ) -> SummedSites:
        mean, covariance = moments[role]
        at = self.target.rows[:, 0]
        cavity = self.sites.cavity(Normals(mean[at], covariance[at, :, 0]))
        left_out = Normals(self.centre + cavity.mean, cavity.variance)
        tilted = self.target.tilted(values, *left_out)
        proposal = EPSites.matching(cavity, tilted.slope, tilted.curvature, self.target.unit)
        self.sites = self.sites.towards(proposal, step)
        precision, shift = np.zeros((2, *mean.shape))
        np.add.at(precision, at, self.sites.precision)
        np.add.at(shift, at, self.sites.shift)
        overlap = self.sites.log_overlap(cavity)
        return SummedSites(precision[:, :, None], shift, left_out, tilted, overlap)


class PairMessages:
    """A site on each end of each observed pair. See `pair_sites` for the notation.

    An undirected relation has one role, which holds all first ends and then all second ends.
    """

    def __init__(
        self, predictor: Predictor, centre: Floats, signs: Floats, pairs: PairRegression | None
    ) -> None:
        self.target, self.centre, self.pairs = predictor.target, centre, pairs
        self.signs = np.append(0.0, signs)
        observed, (first, second) = predictor.target.observed, predictor.target.rows.T
        self.opposite = dict(zip(observed.roles, observed.roles[::-1], strict=True))
        ends = [np.append(first, second)] if observed.symmetric else [first, second]
        self.ends = {
            role: _without_sites(entities, len(self.signs))
            for role, entities in zip(self.opposite, ends, strict=True)
        }

    def update(
        self, role: str, moments: dict[str, EntityMoments], values: Values, step: float
    ) -> SummedSites:
        count, opposite = len(self.target.y), self.opposite[role]
        old, mates = self.ends[role], self.ends[opposite]
        if opposite == role:
            mates = pair_sites.PairEnds._make(np.roll(array, count, axis=0) for array in mates)
        directions, (mean, variance, rest, rest_variance) = pair_sites.pair_moments(
            old, moments[role], mates, moments[opposite], self.signs
        )
        total = Normals(self.centre + mean + rest, variance + rest_variance)
        halves = [
            Normals(*(side[start : start + count, None] for side in total))
            for start in range(0, len(mean), count)
        ]
        if self.pairs:
            if role == self.target.observed.roles[0]:
                self.pairs.update(halves[0], values, step)
            halves = [self.pairs.added_to(half) for half in halves]
        tilted = [self.target.tilted(values, *half, quickly=True) for half in halves]
        _, slope, curvature = (np.concatenate(side).ravel() for side in zip(*tilted, strict=True))
        cavity = Normals(mean, variance)
        sites = EPSites.matching(cavity, slope, curvature, self.target.unit)
        if step < 1 and old.precision.any():
            sites = EPSites(old.precision, old.shift).towards(sites, step)
            directions += (1 - step) * (old.directions - directions)
        self.ends[role] = pair_sites.PairEnds(old.entity, directions, *sites)
        precision = np.zeros_like(moments[role].covariance)
        shift = np.zeros_like(moments[role].mean)
        pair_sites.add_sites(self.ends[role], precision, shift)
        return SummedSites(precision, shift, halves[0], tilted[0], sites.log_overlap(cavity))

    def factor_gains(self, tilted: Tilted) -> Floats:
        """What each factor adds to the summed leave-one-out log score, to second order."""
        stacked = [ends.directions for ends in self.ends.values()]
        first, second = stacked if len(stacked) == 2 else np.split(stacked[0], 2)
        terms = first[:, 1:] * second[:, 1:] * self.signs[1:]
        return tilted.slope[:, 0] @ terms + 0.5 * tilted.curvature[:, 0] @ terms**2


def _without_sites(entities: Ints, columns: int) -> pair_sites.PairEnds:
    """Ends whose sites say nothing."""
    count = len(entities)
    blank = np.zeros((count, columns)), np.zeros(count), np.zeros(count)
    return pair_sites.PairEnds(np.array(entities, np.int64), *blank)


def pair_latent(rows: Ints, first: EntityMoments, second: EntityMoments, signs: Floats) -> Normals:
    """The mean and variance, (m, 1), of the latent of pairs whose ends are independent."""
    left, right = (_without_sites(entities, 1 + len(signs)) for entities in rows.T)
    _, moments = pair_sites.pair_moments(left, first, right, second, np.append(0.0, signs))
    return Normals((moments[0] + moments[2])[:, None], (moments[1] + moments[3])[:, None])


def spectral_start(predictor: Predictor, sizes: tuple[int, ...]) -> tuple[list[Floats], Floats]:
    """Factors of unit variance for each end, (n, rank), from the residuals' leading directions.

    Zero is a fixed point of the factors, so they must start elsewhere. An undirected relation
    has one set of factors, and also gets the sign of each: like with like, or with unlike.
    """
    target, symmetric = predictor.target, predictor.target.observed.symmetric
    _, residual = main_effects(target.rows, target.y / target.unit, sizes, symmetric)
    for end, size in zip(target.rows.T, sizes, strict=True):
        counts = np.bincount(target.rows.ravel() if symmetric else end, minlength=size)
        residual = residual / np.sqrt(counts + counts.mean())[end]
    matrix = sparse.csr_array((residual, tuple(target.rows.T)), sizes)
    matrix = matrix + matrix.T if symmetric else matrix
    right, signs = leading_directions(matrix, predictor.rank, passes=4), np.ones(predictor.rank)
    if symmetric:
        eigenvalues, rotation = np.linalg.eigh(right.T @ (matrix @ right))
        order = np.argsort(-np.abs(eigenvalues))
        right = right @ rotation[:, order]
        signs[: len(order)] = np.where(eigenvalues[order] < 0, -1, 1)
    factors = [right] if symmetric else [matrix @ right, right]
    scaled = (found / np.sqrt((found**2).mean(axis=0) + 1e-300) for found in factors)
    missing = predictor.rank - right.shape[1]
    return [np.pad(found, ((0, 0), (0, missing))) for found in scaled], signs
