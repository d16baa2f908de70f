"""Houdayer's (2001) cluster moves: proposals that the rules themselves shape.

Take the chain's world and a replica drawn from the same rules. The variables on which they differ
fall into clusters that no factor joins. Exchanging one cluster between the two worlds changes
neither the product of their MLN weights nor the clusters, so the move is its own reverse and breaks
no hard rule. A cluster is whatever the rules make it: a shifted boundary, a whole segment, or an
atom with every site that follows from it.
"""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, sparse
from scipy.sparse.csgraph import connected_components

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.mlxgp.mcmc.target import TargetDensity

# The ridge keeps the guide broader than the worlds that it has seen.
GUIDE_RIDGE = 0.05
GUIDE_ITERATIONS = 30


class Replica:
    """A second world, drawn from MLN(world) exp(`guide`), where `guide` is (total states,)."""

    def __init__(self, target: TargetDensity, guide: Floats, world: Ints) -> None:
        self.guide, self.world, self._engine = guide, world, target.engine
        self._unary = target.network.unary + guide
        self._solution = self._engine.solve(self._unary) if self._engine.exact else None

    def redraw(self, rng: np.random.Generator) -> None:
        if self._solution:
            self.world = self._solution.sample(rng, 1)[0]
        else:
            self.world = self._engine.draw(rng, self.world, self._unary)


def clusters(graph: sparse.csr_array, differs: Bools) -> Ints:
    """(variables,): the connected cluster of each variable that `differs`, and -1 for the rest."""
    is_kept = differs.repeat(np.diff(graph.indptr)) & differs[graph.indices]
    kept = np.flatnonzero(is_kept)
    links = np.ones(len(kept)), graph.indices[kept], np.searchsorted(kept, graph.indptr)
    # The graph is symmetric, so these are its plain components, found without a transpose.
    _, labels = connected_components(sparse.csr_array(links, graph.shape), connection="strong")
    return np.where(differs, labels, -1)


def fit_guide(target: TargetDensity, worlds: Sequence[Ints], shares: Floats) -> Floats:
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
