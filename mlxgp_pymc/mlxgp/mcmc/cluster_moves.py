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

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.mlxgp.mcmc.target import TargetDensity

# The ridge keeps the guide broader than the worlds that it has seen.
GUIDE_RIDGE = 0.01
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
    """(variables,): the cluster of each variable that `differs`, from 0, and -1 for the rest."""
    return _flood_fill(graph.indptr, graph.indices, differs)


@jit()
def _flood_fill(starts: Ints, neighbours: Ints, differs: Bools) -> Ints:
    """SciPy's connected components would take longer to set up than a whole move takes."""
    labels, count = np.full(len(differs), -1), 0
    for root in range(len(differs)):
        if differs[root] and labels[root] < 0:
            labels[root], stack = count, [root]
            while stack:
                variable = stack.pop()
                for other in neighbours[starts[variable] : starts[variable + 1]]:
                    if differs[other] and labels[other] < 0:
                        labels[other] = count
                        stack.append(np.int64(other))  # type: ignore[arg-type]
            count += 1
    return labels


def fit_guide(target: TargetDensity, worlds: Sequence[Ints]) -> Floats:
    """(total states,): terms under which the rules draw replicas that resemble `worlds`.

    They maximise the likelihood of `worlds`, less a ridge. Any terms would leave the sampler exact.
    """
    unary = target.network.unary
    positions = target.positions(np.array(worlds))
    frequencies = np.bincount(positions.ravel(), minlength=len(unary)) / len(worlds)

    def loss(guide: Floats) -> tuple[float, Floats]:
        solution = target.engine.solve(unary + guide)
        value = solution.log_z - guide @ frequencies + 0.5 * GUIDE_RIDGE * guide @ guide
        return float(value), solution.marginals - frequencies + GUIDE_RIDGE * guide

    options = {"maxiter": GUIDE_ITERATIONS}
    return optimize.minimize(
        loss, np.zeros(len(unary)), jac=True, options=options, method="L-BFGS-B"
    ).x
