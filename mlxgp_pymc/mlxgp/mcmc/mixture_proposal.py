"""An independence proposal of all hyperparameters and rule weights, fitted to earlier draws.

It is a mixture of Student t's, as in adaptive independent Metropolis-Hastings (Giordani and Kohn
2010). Experts that are alike may have any labels, and a proposal keeps those that the chain has.
"""

from collections.abc import Sequence
from itertools import permutations, product
from math import factorial, prod

import numpy as np
from scipy import special

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.mlxgp.mcmc.target import Position, TargetDensity

DEGREES_OF_FREEDOM = 7.0
DRAWS_PER_COMPONENT, MOST_COMPONENTS = 60, 10
EM_STEPS = 15
LEAST_SPREAD = 0.01  # in prior standard deviations
MOST_ORDERS = 24


class MixtureProposal:
    """Fitted to `draws`, in which the `alike` experts should keep their roles."""

    def __init__(
        self,
        target: TargetDensity,
        draws: Sequence[Position],
        alike: list[list[int]],
    ) -> None:
        scales = [np.ones(len(target.drawn)), *(p.parameters.scale for p in target.processes)]
        self._ends = np.cumsum([len(scale) for scale in scales])[:-1]
        per_expert = zip(self._ends, target.experts, strict=True)
        places = [first + expert.moving for first, expert in per_expert]
        self._orders = np.array(
            [
                np.concatenate([np.arange(len(target.drawn)), *(places[k] for k in order)])
                for order in _orders(target.n_experts, alike)
            ]
        )
        self.size = self._orders.shape[1]
        points = np.array([_joined(at)[self._orders[0]] for at in draws])
        floor = (LEAST_SPREAD * np.concatenate(scales)[self._orders[0]]) ** 2
        count = int(np.clip(len(points) // DRAWS_PER_COMPONENT, 1, MOST_COMPONENTS))
        # EM starts from runs of consecutive draws, which tend to share a mode.
        shares = np.eye(count)[np.arange(len(points)) * count // len(points)]
        for _ in range(EM_STEPS):
            self._fit(points, shares + 1e-9, floor)
            shares = special.softmax(self._log_densities(points), axis=1)

    def propose(self, rng: np.random.Generator, at: Position) -> tuple[Position, float]:
        """Another position, and log q(reverse) - log q(forward)."""
        here = _joined(at)
        logs = np.logaddexp.reduce(self._log_densities(here[self._orders]), axis=1)
        order = self._orders[np.argmax(logs + rng.gumbel(size=len(logs)))]
        j = np.argmax(self._log_shares + rng.gumbel(size=len(self._log_shares)))
        stretch = (DEGREES_OF_FREEDOM / rng.chisquare(DEGREES_OF_FREEDOM)) ** 0.5
        here[order] = self._means[j] + stretch * self._roots[j] @ rng.standard_normal(self.size)
        there = np.logaddexp.reduce(self._log_densities(here[self._orders]), axis=None)
        weights, *theta = np.split(here, self._ends)
        return at._replace(weights=weights, theta=theta), np.logaddexp.reduce(logs) - there

    def _fit(self, points: Floats, shares: Floats, floor: Floats) -> None:
        """The M-step. Few draws say little of correlations, so those are shrunk."""
        counts = shares.sum(axis=0)
        self._means = shares.T @ points / counts[:, None]
        strayed = points - self._means[:, None]
        scatter = (strayed * shares.T[:, :, None]).swapaxes(1, 2) @ strayed
        variances = np.einsum("jaa->ja", scatter) / counts[:, None] + floor
        prior = self.size * variances[:, :, None] * np.eye(self.size)
        self._roots = np.linalg.cholesky((scatter + prior) / (counts + self.size)[:, None, None])
        self._inverse_roots = np.linalg.inv(self._roots)
        self._log_shares = np.log(counts / counts.sum())
        self._constants = self._log_shares - np.log(np.einsum("jaa->ja", self._roots)).sum(axis=1)

    def _log_densities(self, points: Floats) -> Floats:
        """(points, components), each with its share, up to one constant."""
        standard = self._inverse_roots @ (points - self._means[:, None]).swapaxes(1, 2)
        tails = np.log1p((standard**2).sum(axis=1).T / DEGREES_OF_FREEDOM)
        return self._constants - 0.5 * (DEGREES_OF_FREEDOM + self.size) * tails


def _joined(at: Position) -> Floats:
    return np.concatenate([at.weights, *at.theta])


def _orders(n_experts: int, alike: list[list[int]]) -> list[Ints]:
    """Every relabelling of the experts, the identity first; or that alone, if they are many."""
    if prod(factorial(len(members)) for members in alike) > MOST_ORDERS:
        alike = []
    orders = []
    for chosen in product(*map(permutations, alike)):
        orders.append(np.arange(n_experts))
        for members, permuted in zip(alike, chosen, strict=True):
            orders[-1][members] = permuted
    return orders
