"""The probability of a formula, added to a solved network as a Boolean variable."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from mlxgp_pymc.logic.inference.engine import engine_for
from mlxgp_pymc.logic.inference.satisfiability import Contradiction
from mlxgp_pymc.logic.inference.solution import Solution
from mlxgp_pymc.logic.network import Edits


def probability_after(solution: Solution, edits: Edits) -> float:
    """The probability that the Boolean target of one case, which removes nothing, is true.

    In a wide network the stored messages would treat the formula's atoms as independent, and
    overlook the hard rules between them. So it is solved again with the target false and true, and
    the two values of Z are compared.
    """
    if solution.engine.exact:
        return float(solution.marginals_after(edits)[0, 1])
    old = solution.engine.network_with(solution.unary, solution.weights)
    network = replace(
        old,
        cardinalities=np.concatenate([old.cardinalities, edits.cardinalities]),
        unary=np.concatenate([old.unary, edits.unary]),
        factors=(*old.factors, *(factors for factors, _ in edits.added)),
    )
    engine, log_z = engine_for(network, reused=True), np.full(2, -np.inf)
    for state in (0, 1):
        unary = network.unary.copy()
        unary[network.offsets[edits.targets[0]] + 1 - state] = -np.inf
        with suppress(Contradiction):
            log_z[state] = engine.solve(unary).log_z
    if log_z.max() == -np.inf:
        raise Contradiction(cases=[0])
    return float(softmax(log_z)[1])
