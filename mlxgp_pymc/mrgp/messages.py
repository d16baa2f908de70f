"""What the observations of a target say about each entity, given the current beliefs.

Latents here are measured from the centre of the prior on the target's mean.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.mrgp import edges
from mlxgp_pymc.mrgp.domain import main_effects
from mlxgp_pymc.mrgp.likelihoods import Tilted
from mlxgp_pymc.mrgp.matrices import leading_directions
from mlxgp_pymc.mrgp.sites import Normal, Sites
from mlxgp_pymc.mrgp.structure import Part
from mlxgp_pymc.mrgp.targets import Values


class Moments(NamedTuple):
    """Each entity's mean, (n, k), and covariance, (n, k, k)."""

    mean: Floats
    covariance: Floats


class Update(NamedTuple):
    """The summed sites of each entity in a role, and the predictions that they came from."""

    precision: Floats
    shift: Floats
    left_out: Normal
    tilted: Tilted
    log_overlap: float


class LabelMessages:
    """A site on each class of each labelled entity."""

    def __init__(self, part: Part, centre: Floats) -> None:
        self.target, self.centre = part.target, centre
        self.sites = Sites(*np.zeros((2, len(part.target.y), part.width)))

    def update(self, role: str, moments: dict[str, Moments], values: Values, step: float) -> Update:
        mean, covariance = moments[role]
        at = self.target.rows[:, 0]
        cavity = self.sites.cavity(Normal(mean[at], np.einsum("nkk->nk", covariance)[at]))
        left_out = Normal(self.centre + cavity.mean, cavity.variance)
        tilted = self.target.tilted(values, *left_out)
        proposal = Sites.matching(cavity, tilted.slope, tilted.curvature, self.target.unit)
        self.sites = self.sites.towards(proposal, step)
        precision, shift = np.zeros((2, *mean.shape))
        np.add.at(precision, at, self.sites.precision)
        np.add.at(shift, at, self.sites.shift)
        matrices = precision[:, :, None] * np.eye(mean.shape[1])
        return Update(matrices, shift, left_out, tilted, self.sites.log_overlap(cavity))


@dataclass
class _Ends:
    """The ends of pairs that play one role: their entities, and a site along a direction each."""

    own: Ints
    other: Ints
    directions: Floats
    sites: Sites
    totals: tuple[Floats, Floats] | None = None


class PairMessages:
    """A site on each end of each observed pair. See `edges` for the notation."""

    def __init__(
        self, part: Part, centre: Floats, signs: Floats, moments: dict[str, Moments]
    ) -> None:
        self.target, self.centre, self.signs = part.target, centre, signs
        facts, (first, second) = part.target.facts, part.target.rows.T
        self.opposite = dict(zip(facts.roles, facts.roles[::-1], strict=True))
        pairs = (
            [(np.append(first, second), np.append(second, first))]
            if facts.symmetric
            else [(first.copy(), second.copy()), (second.copy(), first.copy())]
        )
        self.ends = {
            role: _Ends(
                own,
                other,
                _directions(moments[self.opposite[role]].mean[other], signs),
                Sites(*np.zeros((2, len(own)))),
            )
            for role, (own, other) in zip(self.opposite, pairs, strict=True)
        }

    def _mates(self, role: str) -> list[Floats]:
        """The direction, precision and shift at the other end of each pair."""
        mates = self.ends[self.opposite[role]]
        turn = len(self.target.y) * self.target.facts.symmetric
        arrays = [mates.directions, *mates.sites]
        return [np.roll(array, turn, axis=0) for array in arrays] if turn else arrays

    def update(self, role: str, moments: dict[str, Moments], values: Values, step: float) -> Update:
        ends, count = self.ends[role], len(self.target.y)
        own, other = moments[role], moments[self.opposite[role]]
        ends.directions, (mean, variance, rest, rest_variance) = edges.pair_moments(
            ends.own, ends.other, *own, *other, self.signs, *self._mates(role)
        )
        cavity = ends.sites.cavity(Normal(mean, variance), edges.LEAST_CAVITY_SHARE)
        total = Normal(self.centre + cavity.mean + rest, cavity.variance + rest_variance)
        halves = [
            Normal(*(side[start : start + count, None] for side in total))
            for start in range(0, len(mean), count)
        ]
        tilted = [self.target.tilted(values, *half) for half in halves]
        _, slope, curvature = (np.concatenate(side).ravel() for side in zip(*tilted, strict=True))
        ends.sites = Sites.matching(cavity, slope, curvature, self.target.unit)
        precision, shift = np.zeros_like(own.covariance), np.zeros_like(own.mean)
        edges.add_sites(ends.own, ends.directions, *ends.sites, precision, shift)
        ends.totals = Sites(*ends.totals or (precision, shift)).towards(
            Sites(precision, shift), step
        )
        return Update(*ends.totals, halves[0], tilted[0], ends.sites.log_overlap(cavity))


def pair_latent(rows: Ints, first: Moments, second: Moments, signs: Floats) -> Normal:
    """The mean and variance, (m, 1), of the latent of pairs whose ends are independent."""
    i, j = (np.ascontiguousarray(end) for end in rows.T)
    directions, no_site = _directions(first.mean[i], signs), np.zeros(len(rows))
    _, moments = edges.pair_moments(i, j, *first, *second, signs, directions, no_site, no_site)
    return Normal((moments[0] + moments[2])[:, None], (moments[1] + moments[3])[:, None])


def _directions(vectors: Floats, signs: Floats) -> Floats:
    directions = vectors * np.append(0, signs)
    directions[:, 0] = 1
    return directions


def spectral_start(part: Part, sizes: tuple[int, ...]) -> tuple[list[Floats], Floats]:
    """Factors of unit variance for each end, (n, rank), from the residuals' leading directions.

    Zero is a fixed point of the factors, so they must start elsewhere. An undirected relation
    has one set of factors, and also gets the sign of each: like with like, or with unlike.
    """
    target, symmetric = part.target, part.target.facts.symmetric
    _, residual = main_effects(target.rows, target.y / target.unit, sizes, symmetric)
    for end, size in zip(target.rows.T, sizes, strict=True):
        counts = np.bincount(target.rows.ravel() if symmetric else end, minlength=size)
        residual = residual / np.sqrt(counts + counts.mean())[end]
    matrix = sparse.csr_array((residual, tuple(target.rows.T)), sizes)
    matrix = matrix + matrix.T if symmetric else matrix
    right, signs = leading_directions(matrix, part.rank, passes=4), np.ones(part.rank)
    if symmetric:
        eigenvalues, rotation = np.linalg.eigh(right.T @ (matrix @ right))
        order = np.argsort(-np.abs(eigenvalues))
        right = right @ rotation[:, order]
        signs[: len(order)] = np.where(eigenvalues[order] < 0, -1, 1)
    factors = [right] if symmetric else [matrix @ right, right]
    scaled = (found / np.sqrt((found**2).mean(axis=0) + 1e-300) for found in factors)
    return [np.pad(found, ((0, 0), (0, part.rank - right.shape[1]))) for found in scaled], signs
