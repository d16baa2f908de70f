"""Correct predictions when the observations were chosen class by class.

The rate at which a relation's unlisted pairs were sampled is known. For a label, twenty examples
of each class say nothing of how common the classes are, but the unlabelled entities do. Bayes'
rule then swaps the shares in the sample for the shares at large (Saerens, Latinne and Decaestecker
2002).
"""

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mrgp.posterior import LatentPosterior
from mlxgp_pymc.mrgp.results.predictive import predictives
from mlxgp_pymc.mrgp.terms.structure import Predictor

MOST_ENTITIES, MOST_DRAWS, ITERATIONS = 3000, 20, 50
# Weak predictions leave the shares unidentified, so the sample keeps a say in them.
SAMPLE_WEIGHT = 0.25


def class_weights(posterior: LatentPosterior, predictor: Predictor) -> Floats | None:
    """Each class's share at large, by EM for a label, over its share among the observations.

    None if the observations were not chosen by class.
    """
    target = predictor.target
    if target.offset:
        return np.array([1, np.exp(-target.offset)])
    if not target.stratified:
        return None
    unlabelled = np.setdiff1d(np.arange(predictor.size(target.observed.roles[0])), target.rows)
    if not len(unlabelled):
        return None
    rows = np.random.default_rng(0).permutation(unlabelled)[:MOST_ENTITIES, None]
    runs = predictives(posterior.thinned(MOST_DRAWS), predictor, rows)
    probabilities = np.vstack([predictive.probabilities() for _, predictive in runs])
    counts = 0.5 + target.class_counts
    weights, sample_shares = np.ones(len(counts)), counts / counts.sum()
    for _ in range(ITERATIONS):
        shares = weights * (probabilities / (probabilities @ weights)[:, None]).mean(axis=0)
        weights = SAMPLE_WEIGHT + (1 - SAMPLE_WEIGHT) * shares / sample_shares
    return 1 + target.stratified * (weights - 1)
