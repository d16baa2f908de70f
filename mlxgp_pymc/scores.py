"""The papers' measures of predictions. NLPD needs no function: it is minus the mean log density."""

import numpy as np
from numpy.typing import ArrayLike


def rmse(observed: ArrayLike, predicted: ArrayLike) -> float:
    """The root mean squared error."""
    return float(np.sqrt(np.mean((np.asarray(observed) - np.asarray(predicted)) ** 2)))


def nrmse(observed: ArrayLike, predicted: ArrayLike) -> float:
    """The root mean squared error over the range of `observed`.

    Schiegg et al. (2012) do not say what they divide by, so their figures may not be comparable.
    """
    spread = float(np.ptp(np.asarray(observed)))
    if spread == 0:
        raise ValueError("NRMSE is undefined when all observed values are equal.")
    return rmse(observed, predicted) / spread


def cmll(truth: ArrayLike, probability: ArrayLike) -> float:
    """The conditional marginal log-likelihood: the summed log probability of atoms' true values.

    `truth` and `probability` give each atom's value, and the belief that it is true. A perfect
    prediction scores 0, and certainty in a wrong value scores minus infinity.
    """
    belief = np.clip(np.asarray(probability), 0, 1)
    with np.errstate(divide="ignore"):
        return float(np.log(np.where(np.asarray(truth, bool), belief, 1 - belief)).sum())


def auc(truth: ArrayLike, score: ArrayLike) -> float:
    """The area under the ROC curve: how often a true case outscores a false one; ties are half."""
    from sklearn.metrics import roc_auc_score  # slow to import

    if len(np.unique(positive := np.asarray(truth, bool))) < 2:
        raise ValueError("AUC is undefined unless there are both true and false cases.")
    return float(roc_auc_score(positive, np.clip(np.asarray(score), -1e300, 1e300)))
