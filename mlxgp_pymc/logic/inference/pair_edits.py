"""Answer the same edits for many solutions, which differ only in their likelihoods.

An edit reweighs the states of the variables that it touches. If those are one of the network's
pairs, the weights are worked out once, and each solution gives only its pair marginals.
"""

from collections.abc import Sequence

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.inference.edits import weights_after
from mlxgp_pymc.logic.inference.engine import Solution
from mlxgp_pymc.logic.network import Edits, Network

VIEWS_PER_SOLUTION = 4  # this many states of a pair cost as much as one solution's local update


def marginals_after_each(solutions: Sequence[Solution], edits: Edits) -> Floats:
    """(cases, solutions, states) as `Solution.marginals_after`."""
    network, width = solutions[0].network, solutions[0].pairwise.shape[1]
    is_quicker = len(solutions) > max(1, width**2 / VIEWS_PER_SOLUTION)
    if is_quicker and all(each.engine.exact and len(each.network.pairs) for each in solutions):
        pairs = _pairs_touched(network, edits)
        if pairs is not None and (found := _reweighed(solutions, edits, pairs)).any(axis=2).all():
            return found / found.sum(axis=2, keepdims=True)
    return np.stack([each.marginals_after(edits) for each in solutions], axis=1)


def _pairs_touched(network: Network, edits: Edits) -> Ints | None:
    """(cases,) a pair of consecutive variables that holds all the old ones of each case.

    None if a case has no such pair, or removes a hard factor, which revives impossible worlds.
    """
    old, count = len(network.cardinalities), len(edits.targets)
    removed = (network.factors[at] for at in np.unique(edits.removed[:, 1]))
    if any(network.weights[block.rule] == np.inf for block in removed):
        return None
    lowest, highest = np.full(count, old), np.zeros(count, np.int64)
    for variables, cases in edits.scopes(network):
        np.minimum.at(lowest, cases, variables.min(axis=1, initial=old))
        np.maximum.at(highest, cases, variables.max(axis=1, where=variables < old, initial=0))
    pairs = np.searchsorted(network.pairs[:, 1], highest).clip(max=len(network.pairs) - 1)
    first, second = network.pairs[pairs].T
    holds = (first <= lowest) & (highest <= second) & (second == first + 1)
    return pairs if holds.all() else None


def _reweighed(solutions: Sequence[Solution], edits: Edits, pairs: Ints) -> Floats:
    """Unnormalised. Worlds that alternate between two states show every pair all its states."""
    network, width = solutions[0].network, solutions[0].pairwise.shape[1]
    alternating = np.indices((width, width)).reshape(2, -1).T
    worlds = alternating[:, np.arange(len(network.cardinalities)) % 2]
    logs = weights_after(network, edits, worlds).reshape(width, width, len(pairs), -1)
    logs = np.where(network.pairs[pairs, :1] % 2, logs.swapaxes(0, 1), logs)
    peaks = np.nan_to_num(logs.max(axis=(0, 1, 3), keepdims=True), neginf=0)
    joints = np.array([each.pair_marginals()[pairs] for each in solutions])
    return np.einsum("scab,abck->csk", joints, np.exp(logs - peaks))
