"""hetGPy's heteroskedastic GP with a Matern 5/2 kernel: its time, and its held-out NLPD."""

import numpy as np
from hetgpy import hetGP

from benchmarks.harness import timed


def fit(x: np.ndarray, y: np.ndarray) -> hetGP:
    model = hetGP()
    model.mle(X=x[:, None], Z=y, covtype="Matern5_2")
    return model


def run(x: np.ndarray, y: np.ndarray, folds: np.ndarray) -> dict[str, float]:
    losses = np.empty(len(y))
    for fold in np.unique(folds):
        held = folds == fold
        predicted = fit(x[~held], y[~held]).predict(x[held, None])
        variance = predicted["sd2"] + predicted["nugs"]
        losses[held] = 0.5 * (
            (y[held] - predicted["mean"]) ** 2 / variance + np.log(2 * np.pi * variance)
        )
    return {"seconds": timed(lambda: fit(x, y), 15).seconds, "nlpd": losses.mean()}
