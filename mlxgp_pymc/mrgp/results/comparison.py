"""What is compared between two results of an MRGP."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from mlxgp_pymc.data.table import Frame, to_pandas
from mlxgp_pymc.mrgp.results.base import MRGPResult
from mlxgp_pymc.mrgp.results.queries import read_values
from mlxgp_pymc.results.comparison.answers import (
    Answers,
    Predictions,
    Probabilities,
    estimates,
    name_row,
    paired_scores,
    scores_of_real,
)
from mlxgp_pymc.scores import auc


def answers(fast: MRGPResult, full: MRGPResult, new: Mapping[str, Frame] | None) -> Answers:
    """Predictions are made for the rows of `new`, or else for every target's observations."""
    problem = full.problem
    if new is None:
        new = {target: problem.observations(target) for target in problem.predictors}
    if not isinstance(new, Mapping) or not new:
        raise TypeError(
            f"For an MRGP, new is a dict of rows by target: {list(problem.predictors)}."
        )
    probabilities, predictions, scores = {}, {}, dict[str, tuple[float, float]]()
    for target, given in new.items():
        rows = to_pandas(given)
        predicted = fast.predict(target, rows), full.predict(target, rows)
        label = partial(name_row, rows.filter(problem.predictor(target).target.observed.columns))
        means, sds = (np.array([each[name] for each in predicted]) for name in ("mean", "sd"))
        if "probability" in predicted[0]:
            table = np.array([each["probability"] for each in predicted])
            table = table if table.ndim == 3 else np.stack([1 - table, table], axis=-1)
            probabilities[f"probabilities of {target}"] = Probabilities.of_table(table, label)
            # Of a latent for each class, that of the class which the fit favours stands for all.
            if means.ndim == 3:
                favoured = means[0].argmax(axis=1)
                means, sds = (each[:, np.arange(len(rows)), favoured] for each in (means, sds))
        kind = "latents" if "probability" in predicted[0] else "predictions"
        predictions[f"{kind} of {target}"] = Predictions(means, sds, label)
        pair = map(partial(_scores, target, rows), (fast, full), predicted)
        scores |= paired_scores(*pair)
    posterior = fast.idata["posterior"].to_dataset()
    points = posterior[[name for name in problem.identified if name in posterior]]
    found = estimates(points, full.idata["posterior"].to_dataset())
    return Answers(found, probabilities, predictions, scores)


def _scores(
    target: str, rows: pd.DataFrame, result: MRGPResult, predicted: xr.Dataset
) -> dict[str, float]:
    found = {"NLPD": -float(result.log_density(target, rows).mean())}
    y = read_values(result.problem.predictor(target), rows)
    if "probability" not in predicted:
        found |= scores_of_real(y, predicted)
    elif predicted["probability"].ndim == 1 and np.ptp(y) > 0:
        found["AUC"] = auc(y > 0, predicted["probability"])
    return {f"{target}: {name}": score for name, score in found.items()}
