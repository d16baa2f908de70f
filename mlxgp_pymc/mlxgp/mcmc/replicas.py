"""Proposals shaped by the rules: pieces of a second world.

Take the chain's world and a replica drawn from the same rules. The variables on which they differ
fall into pieces that no factor joins. Trading one piece between the two worlds changes neither the
product of their MLN weights nor the pieces, so the trade is its own reverse and breaks no hard rule
(Houdayer 2001). A piece is whatever the rules make it: a shifted boundary, a whole stretch, or an
atom with every site that follows from it.
"""

from collections.abc import Sequence
from itertools import permutations

import numpy as np
from scipy import optimize, sparse

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.logic.network import Network
from mlxgp_pymc.mlxgp.mcmc.target import Target

# The ridge keeps the guide broader than the worlds that it has seen.
GUIDE_RIDGE = 0.05
GUIDE_ITERATIONS = 30


class Replica:
    """A second world, drawn from MLN(world) exp(`guide`), where `guide` is (total states,)."""

    def __init__(self, target: Target, guide: Floats, world: Ints) -> None:
        self.guide, self.world, self._engine = guide, world, target.engine
        self._unary = target.network.unary + guide
        self._solution = self._engine.solve(self._unary) if self._engine.exact else None

    def redraw(self, rng: np.random.Generator) -> None:
        if self._solution:
            self.world = self._solution.sample(rng, 1)[0]
        else:
            self.world = self._engine.draw(rng, self.world, self._unary)


def variable_graph(network: Network) -> sparse.csr_array:
    """(variables, variables): which variables share a factor."""
    pairs = [
        factors.variables[:, columns]
        for factors in network.factors
        for columns in permutations(range(factors.variables.shape[1]), 2)
    ]
    ends = np.concatenate([np.empty((0, 2), np.int64), *pairs]).T
    size = len(network.cardinalities)
    return sparse.csr_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(size, size))


def pieces(graph: sparse.csr_array, differs: Bools) -> Ints:
    """(variables,): the connected piece of each variable that `differs`, and -1 for the rest."""
    return _flood(graph.indptr, graph.indices, differs)


@jit()
def _flood(starts: Ints, neighbours: Ints, differs: Bools) -> Ints:
    piece = np.full(len(differs), -1)
    stack = np.empty(len(differs), np.int64)
    count = 0
    for seed in range(len(differs)):
        if not differs[seed] or piece[seed] >= 0:
            continue
        piece[seed], stack[0], height = count, seed, 1
        while height:
            height -= 1
            variable = stack[height]
            for other in neighbours[starts[variable] : starts[variable + 1]]:
                if differs[other] and piece[other] < 0:
                    piece[other], stack[height] = count, other
                    height += 1
        count += 1
    return piece


def fit_guide(target: Target, worlds: Sequence[Ints], shares: Floats) -> Floats:
    """(total states,): terms under which the rules draw replicas that resemble `worlds`.

    They maximise the likelihood of `worlds`, weighted by `shares`, less a ridge. Any terms would
    leave the sampler exact.
    """
    unary = target.network.unary
    positions = target.positions(np.array(worlds))
    frequencies = np.bincount(positions.ravel(), shares.repeat(positions.shape[1]), len(unary))

    def loss(guide: Floats) -> tuple[float, Floats]:
        solution = target.engine.solve(unary + guide)
        value = solution.log_z - guide @ frequencies + 0.5 * GUIDE_RIDGE * guide @ guide
        return float(value), solution.marginals - frequencies + GUIDE_RIDGE * guide

    options = {"maxiter": GUIDE_ITERATIONS}
    return optimize.minimize(
        loss, np.zeros(len(unary)), jac=True, options=options, method="L-BFGS-B"
    ).x
