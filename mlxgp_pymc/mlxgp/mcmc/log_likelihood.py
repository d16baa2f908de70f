"""A pointwise log likelihood that is valid for marginal Gaussian processes.

The rows are not independent given a draw, so the term of row i is its density given the other
rows. Its reciprocal is the importance weight that removes row i from the posterior, which is what
`az.loo` needs (Burkner, Gabry and Vehtari 2021). When regimes keep to their levels the density is
tempered, so that weight removes somewhat more than the row.
"""

from functools import lru_cache

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mlxgp.in_use import InUsePrior
from mlxgp_pymc.mlxgp.mcmc.trace import DrawArrays
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.progress import track

TIE_BREAK = 1e-10


def log_likelihood(problem: Problem, trace: DrawArrays, *, rules_are_all: bool) -> Floats:
    """log p(y_i | the other rows, draw): (draws, rows that have a `y`).

    A row that is alone at its site also decides that site's expert, and the draws may never show
    the expert that would hold without it. Its expert is therefore summed out, given the rest of the
    world. That needs `rules_are_all`: no other term of the model may bear on the experts.
    """
    seen, network, in_use = problem.measured, problem.gate.network, InUsePrior(problem)
    n_sites, n_experts = problem.shape
    site, rows = problem.observations.site[seen], np.arange(seen.sum())
    is_summed = (np.bincount(site)[site] == 1) & rules_are_all

    @lru_cache
    def by_rules(key: bytes) -> Floats:
        """(rows, experts) log probabilities, given the rest of the world."""
        world = np.frombuffer(key, trace.worlds.dtype)
        logs = network.conditionals(world) + problem.gate.exclusions(in_use.empty_in(world))
        logs = logs[: n_sites * n_experts].reshape(n_sites, n_experts)[site]
        return logs - np.logaddexp.reduce(logs, axis=1, keepdims=True)

    terms = np.empty((len(trace), len(site)))
    for draw in track(range(len(trace)), "Pointwise log likelihood", total=len(trace)):
        world = trace.worlds[draw]
        by_expert = np.column_stack(
            [process.leave_row_out(*given)[seen] for process, *given in trace.at(problem, draw)]
        )
        summed = np.logaddexp.reduce(by_expert + by_rules(world.tobytes()), axis=1)
        terms[draw] = np.where(is_summed, summed, by_expert[rows, world[site]])
    # With fixed hyperparameters many draws tie, and ArviZ refuses to fit a tail of equal weights.
    return terms + TIE_BREAK * np.random.default_rng(0).random((len(trace), 1))
