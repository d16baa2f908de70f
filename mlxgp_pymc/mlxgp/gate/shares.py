"""Terms for sites without a measurement, by which beliefs fade to each expert's share."""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.logic.language.program import Program
from mlxgp_pymc.logic.language.writing import write_formula

LEAST_SHARE = 1e-12
MOST_ITERATIONS, TOLERANCE = 500, 1e-6


class ShareTerms(NamedTuple):
    """(experts,) log terms for each site, and for each end of a series besides."""

    site: Floats
    end: Floats


def is_learned_persistence(program: Program) -> bool:
    """Whether it is just the default rule of a sequence, from any starting weight."""
    rules = [(rule.learned, write_formula(rule.formula)) for rule in program.rules[:2]]
    return rules == [(True, "expert(e, t) => expert(e, t+1)")]


def share_terms(persistence: float, shares: Floats) -> ShareTerms:
    """The terms that make the default rule a Markov chain that is stationary at `shares`.

    The rule's matrix L is scaled until g_a L_ab g_b has `shares` as its margins (Sinkhorn 1964).
    The chain then moves from a to b with probability L_ab g_b / (L g)_a.
    """
    shares = np.maximum(shares, LEAST_SHARE)
    link = np.exp(persistence * np.eye(len(shares)) - max(persistence, 0))
    scales = np.sqrt(shares)
    for _ in range(MOST_ITERATIONS):
        correction = shares / (scales * (link @ scales))
        scales *= np.sqrt(correction)
        if abs(correction - 1).max() < TOLERANCE:
            break
    return ShareTerms(np.log(scales / (link @ scales)), np.log(link @ scales))
