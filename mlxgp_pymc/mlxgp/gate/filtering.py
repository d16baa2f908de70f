"""Each site's experts, given only the measurements up to it."""

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.logic.grounding import UNORDERED, SiteDomain
from mlxgp_pymc.logic.inference import engine_for, filtered_marginals
from mlxgp_pymc.logic.network import Network
from mlxgp_pymc.progress import track

MOST_SOLVES = 1000


def filtered(network: Network, sites: SiteDomain, log_likelihood: Floats) -> Floats:
    """(sites, experts) in one pass if the rules are like a chain, or else a solve for each step."""
    if not sites.ordered:
        raise ValueError(UNORDERED)
    if (found := filtered_marginals(network, log_likelihood)) is not None:
        return found
    steps, found = np.arange(sites.size) - sites.starts[sites.series], np.empty_like(log_likelihood)
    if (count := int(steps.max()) + 1) > MOST_SOLVES:
        raise ValueError(
            f"The rules tie distant sites together, so filtering must solve them again for each of "
            f"{count:,} sites, and the limit is {MOST_SOLVES:,}."
        )
    engine, paired = engine_for(network, reused=True), steps[network.pairs].max(axis=1)
    for step in track(range(count), "Filtering", total=count):
        unary = network.unary_plus(np.where(steps[:, None] <= step, log_likelihood, 0))
        solution = engine.solve(unary, pairwise=network.pairwise * (paired <= step)[:, None, None])
        found[steps == step] = solution.marginals[: found.size].reshape(found.shape)[steps == step]
    return found
