"""Laplace approximations to an expert's hyperparameters, cached by the rows that it is given.

Hyperparameters that suit one set of rows are hopeless for a very different one, so a move between
modes has to carry them along. The cache holds approximations for some sets of rows and answers for
any other with the nearest. Once it stops growing, that answer depends on the rows alone, which
keeps the moves that use it exact.
"""

from dataclasses import dataclass

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.mlxgp.mcmc.expert_density import ExpertDensity

OPTIMISER_STEPS, OPTIMISER_TOLERANCE = 20, 0.02
# Posteriors of scales are skewed, and reach further than the curvature at the mode says.
WIDENING = 1.2
# For rows that pilots propose, and that they visit: a tolerance, and the most entries to hold.
PROPOSED, VISITED = (0.15, 40), (0.03, 100)


@dataclass(frozen=True, eq=False)
class Laplace:
    """A Gaussian over the `moving` noncentred coordinates, with covariance root root'.

    `mode` is (size,), and `root` is (moving, moving).
    """

    moving: Ints
    mode: Floats
    root: Floats
    inverse_root: Floats
    log_volume: float

    @classmethod
    def of(cls, moving: Ints, mode: Floats, covariance: Floats) -> "Laplace":
        inverse_root = np.linalg.cholesky(np.linalg.inv(covariance)).T
        log_volume = -np.log(inverse_root.diagonal()).sum()
        return cls(moving, mode, np.linalg.inv(inverse_root), inverse_root, log_volume)

    def standardise(self, noncentred: Floats) -> Floats:
        return self.inverse_root @ (noncentred[self.moving] - self.mode[self.moving])

    def place(self, standard: Floats, noncentred: Floats) -> Floats:
        """A copy of `noncentred` whose moving entries standardise to `standard`."""
        placed = noncentred.copy()
        placed[self.moving] = self.mode[self.moving] + self.root @ standard
        return placed


def laplace(expert: ExpertDensity, start: Floats, rows: Bools) -> Laplace:
    """The approximation at the mode nearest to `start` (size,), given `rows` (outputs, rows)."""
    objective = expert.process.objective(rows * 1.0, expert.powers)
    found = objective.optimise(start, OPTIMISER_STEPS, OPTIMISER_TOLERANCE)
    mode, covariance = found.unconstrained.copy(), WIDENING**2 * np.linalg.inv(found.information)
    means = [*expert.means.values()]  # once non-centred, they are standard Normal
    mode[means] = covariance[means] = covariance[:, means] = 0.0
    covariance[means, means] = 1.0
    return Laplace.of(expert.moving, mode, covariance[np.ix_(expert.moving, expert.moving)])


class LaplaceCache:
    """Laplace approximations for one expert, looked up by the overlap of their rows."""

    def __init__(self, expert: ExpertDensity, shape: tuple[int, ...]) -> None:
        self._expert, self._prior_centre = expert, expert.process.parameters.start
        no_rows = np.zeros(shape, bool)
        self._rows = np.packbits(no_rows)[None]
        self._counts, self._answers = np.zeros(1), dict[int, Laplace]()
        self._entries = [laplace(expert, self._prior_centre, no_rows)]

    def nearest(self, rows: Bools) -> Laplace:
        if (key := hash(rows.tobytes())) not in self._answers:
            self._answers[key] = self._entries[self._distances(rows).argmin()]
        return self._answers[key]

    def cover(self, rows: Bools, limits: tuple[float, int], start: Floats | None = None) -> None:
        """Add an entry for `rows`, unless one is within the tolerance or the cache is full."""
        tolerance, most = limits
        if len(self._entries) >= most or self._distances(rows).min() <= tolerance:
            return
        start = self._prior_centre if start is None else start
        self._entries.append(laplace(self._expert, start, rows))
        self._rows = np.vstack([self._rows, np.packbits(rows)])
        self._counts, self._answers = np.append(self._counts, np.count_nonzero(rows)), {}

    def _distances(self, rows: Bools) -> Floats:
        """The Dice distance from `rows` to each entry: 0 if equal, near 1 if disjoint."""
        differences = np.bitwise_count(self._rows ^ np.packbits(rows)).sum(axis=1)
        return differences / (self._counts + (np.count_nonzero(rows) + 1))
