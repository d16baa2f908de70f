"""Correct a label's predictions when its examples were chosen class by class.

Twenty examples of each class say nothing of how common the classes are. The unlabelled entities
do, and Bayes' rule then swaps the shares of the sample for theirs.
"""

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mrgp.posterior import Posterior
from mlxgp_pymc.mrgp.predictive import predictives
from mlxgp_pymc.mrgp.structure import Part

MOST_ENTITIES, MOST_DRAWS, ITERATIONS = 3000, 20, 50
# Weak predictions leave the shares unidentified, so the sample keeps a say in them.
SAMPLE_WEIGHT = 0.25


def class_weights(posterior: Posterior, part: Part) -> Floats | None:
    """Each class's share among the unlabelled, by EM, over its share among the examples.

    None if the examples were not chosen by class.
    """
    target = part.target
    if not target.is_chosen_by_class:
        return None
    unlabelled = np.setdiff1d(np.arange(part.size(target.facts.roles[0])), target.rows)
    if not len(unlabelled):
        return None
    rows = np.random.default_rng(0).permutation(unlabelled)[:MOST_ENTITIES, None]
    runs = predictives(posterior.thinned(MOST_DRAWS), part, rows)
    probabilities = np.vstack([predictive.probabilities() for _, predictive in runs])
    counts = 0.5 + target.class_counts
    weights, sample_shares = np.ones(len(counts)), counts / counts.sum()
    for _ in range(ITERATIONS):
        shares = weights * (probabilities / (probabilities @ weights)[:, None]).mean(axis=0)
        weights = SAMPLE_WEIGHT + (1 - SAMPLE_WEIGHT) * shares / sample_shares
    return weights
