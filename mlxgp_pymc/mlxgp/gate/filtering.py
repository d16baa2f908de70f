"""Each site's experts, given only the measurements up to it."""

from collections.abc import Sequence

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.logic.grounding import UNORDERED, SiteDomain
from mlxgp_pymc.logic.inference import engine_for, filtered_marginals
from mlxgp_pymc.logic.network import Network
from mlxgp_pymc.progress import track

MOST_SOLVES = 1000


def filtered(networks: Sequence[Network], sites: SiteDomain, log_likelihoods: Floats) -> Floats:
    """(networks, sites, experts) as `filtered_marginals`, or else by a solve for each step."""
    if not sites.ordered:
        raise ValueError(UNORDERED)
    if (found := filtered_marginals(networks, log_likelihoods)) is not None:
        return found
    terms = zip(networks, log_likelihoods, strict=True)
    return np.array([_step_by_step(network, sites, logs) for network, logs in terms])


def _step_by_step(network: Network, sites: SiteDomain, log_likelihood: Floats) -> Floats:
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
