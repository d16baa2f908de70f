"""An independence proposal of the hyperparameters, weights and experts in use, from earlier draws.

It is a mixture of Student t's, as in adaptive independent Metropolis-Hastings (Giordani and Kohn
2010). Experts that are alike may have any labels, and a proposal keeps those that the chain has.
"""

from collections.abc import Sequence
from copy import copy
from itertools import pairwise, permutations, product
from math import factorial, prod
from typing import NamedTuple

import numpy as np
from scipy import special

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.mlxgp.mcmc.target import Position, TargetDensity

DEGREES_OF_FREEDOM = 10.0
DRAWS_PER_COMPONENT = 50
SIZES = 1, 3, 6, 12  # a mixture of each size is fitted, and their average is proposed from
EM_STEPS = 15
LEAST_SPREAD = 0.01  # in prior standard deviations
MOST_ORDERS = 24


class StudentMixture(NamedTuple):
    """Each component has a scale matrix root root', and `chances` that each expert is unused."""

    means: Floats
    roots: Floats
    inverse_roots: Floats
    log_shares: Floats
    log_volumes: Floats
    chances: Floats

    @classmethod
    def of(cls, points: Floats, unused: Bools, shares: Floats, floor: Floats) -> "StudentMixture":
        """The M-step. Few draws say little of correlations, so those are shrunk."""
        counts, size = shares.sum(axis=0), points.shape[1]
        means = shares.T @ points / counts[:, None]
        strayed = points - means[:, None]
        scatter = (strayed * shares.T[:, :, None]).swapaxes(1, 2) @ strayed
        variances = np.einsum("jaa->ja", scatter) / counts[:, None] + floor
        scatter += size * variances[:, :, None] * np.eye(size)
        roots = np.linalg.cholesky(scatter / (counts + size)[:, None, None])
        log_volumes = np.log(np.einsum("jaa->ja", roots)).sum(axis=1)
        log_shares, chances = np.log(counts / counts.sum()), shares.T @ unused / counts[:, None]
        return cls(means, roots, np.linalg.inv(roots), log_shares, log_volumes, chances)

    def log_densities(self, points: Floats, unused: Bools) -> Floats:
        """(points, components), each with its share, up to one constant."""
        standard = self.inverse_roots @ (points - self.means[:, None]).swapaxes(1, 2)
        tails = np.log1p(np.einsum("jap,jap->pj", standard, standard) / DEGREES_OF_FREEDOM)
        exponent = 0.5 * (DEGREES_OF_FREEDOM + points.shape[1])
        by_use = np.log(abs(~unused[:, None] - self.chances).prod(axis=2) + 1e-300)
        return self.log_shares - self.log_volumes - exponent * tails + by_use


class MixtureProposal:
    """Fitted to `draws`, in which the `alike` experts should keep their roles."""

    def __init__(
        self,
        target: TargetDensity,
        draws: Sequence[Position],
        alike: list[list[int]],
    ) -> None:
        scales = [np.ones(len(target.drawn)), *(p.parameters.scale for p in target.processes)]
        ends = np.cumsum([0, *map(len, scales)]).tolist()
        self._parts = [slice(*pair) for pair in pairwise(ends)]
        per_expert = zip(self._parts[1:], target.experts, strict=True)
        places = [part.start + expert.moving for part, expert in per_expert]
        self._experts, weights = _orders(target.n_experts, alike), np.arange(len(target.drawn))
        self._entries = np.array(
            [np.concatenate([weights, *(places[k] for k in order)]) for order in self._experts]
        )
        self._floor = (LEAST_SPREAD * np.concatenate(scales)[self._entries[0]]) ** 2
        sizes = [size for size in SIZES if size <= max(len(draws) // DRAWS_PER_COMPONENT, 1)]
        self._mixture = _together([self._fitted(draws, size) for size in sizes])

    def including(self, draws: Sequence[Position]) -> "MixtureProposal":
        """With one more component. A chain could never leave a mode that the mixture lacks."""
        other = copy(self)
        other._mixture = _together([self._mixture, self._fitted(draws, 1)])
        return other

    def propose(self, rng: np.random.Generator, at: Position) -> tuple[Position, float]:
        """Another position, and log q(reverse) - log q(forward)."""
        point, unused, mixture = _joined(at), self._flags(at), self._mixture
        before = self._by_order(point, unused)
        order = np.argmax(before + rng.gumbel(size=len(before)))
        j = np.argmax(mixture.log_shares + rng.gumbel(size=len(mixture.log_shares)))
        stretch = (DEGREES_OF_FREEDOM / rng.chisquare(DEGREES_OF_FREEDOM)) ** 0.5
        strayed = stretch * mixture.roots[j] @ rng.standard_normal(self._entries.shape[1])
        point[self._entries[order]] = mixture.means[j] + strayed
        unused[self._experts[order]] = rng.random(len(unused)) < mixture.chances[j]
        weights, *unconstrained = (point[part] for part in self._parts)
        at = at._replace(
            weights=weights, unconstrained=unconstrained, unused=frozenset(unused.nonzero()[0])
        )
        return at, np.logaddexp.reduce(before) - np.logaddexp.reduce(self._by_order(point, unused))

    def _by_order(self, point: Floats, unused: Bools) -> Floats:
        """(orders,) the log density under each relabelling."""
        logs = self._mixture.log_densities(point[self._entries], unused[self._experts])
        return np.logaddexp.reduce(logs, axis=1)

    def _flags(self, at: Position) -> Bools:
        return np.array([k in at.unused for k in range(self._experts.shape[1])])

    def _fitted(self, draws: Sequence[Position], size: int) -> StudentMixture:
        """By EM, from runs of consecutive draws, which tend to share a mode."""
        points = np.array([_joined(at)[self._entries[0]] for at in draws])
        unused = np.array([self._flags(at) for at in draws])
        shares = np.eye(size)[np.arange(len(points)) * size // len(points)]
        for _ in range(EM_STEPS):
            fitted = StudentMixture.of(points, unused, shares + 1e-9, self._floor)
            shares = special.softmax(fitted.log_densities(points, unused), axis=1)
        return fitted


def _joined(at: Position) -> Floats:
    """The rule weights and the hyperparameters, end to end."""
    return np.concatenate([at.weights, *at.unconstrained])


def _together(mixtures: Sequence[StudentMixture]) -> StudentMixture:
    return StudentMixture(*map(np.concatenate, zip(*mixtures, strict=True)))


def _orders(n_experts: int, alike: list[list[int]]) -> Ints:
    """(orders, experts): every relabelling, the identity first; or that alone, if they are many."""
    if prod(factorial(len(members)) for members in alike) > MOST_ORDERS:
        alike = []
    orders: list[Ints] = []
    for chosen in product(*map(permutations, alike)):
        orders.append(np.arange(n_experts))
        for members, permuted in zip(alike, chosen, strict=True):
            orders[-1][members] = permuted
    return np.array(orders)
