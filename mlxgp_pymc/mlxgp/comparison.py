"""What is compared between two results of an MLxGP."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mlxgp_pymc.data import tables
from mlxgp_pymc.mlxgp.mcmc.alignment import best_order
from mlxgp_pymc.results.comparison.answers import (
    Answers,
    Predictions,
    Probabilities,
    estimates,
    name_row,
    paired_scores,
    scores_of_real,
)

BY_WINDOWS = (
    "The fit scored sites by windows, not by the joint model that MCMC follows, so the two may "
    "divide the data differently. fit(scoring='joint') approximates the same posterior."
)


def answers(fast: Any, full: Any, new: pd.DataFrame | None) -> Answers:
    """Predictions are made for `new`, or else for the model's own rows."""
    model, gate = full.model, full.model.gate
    n_sites, names = gate.sites.count, gate.variable_names
    # The fit and the chains may have named interchangeable experts differently.
    order = best_order(full.site_probabilities.T @ fast.site_probabilities, model.interchangeable)
    points = {
        full.name_in_idata(process.variable(parameter)[0]): fast.idata["posterior"].to_dataset()[
            model.processes[k].variable(parameter)[0]
        ]
        for process, k in zip(model.processes, order, strict=True)
        for parameter in process.parameters.slices
    }
    by_site = np.array([fast.site_probabilities[:, order], full.site_probabilities])
    probabilities = {
        "assignments": Probabilities.of_table(by_site, partial(name_row, gate.sites.table))
    }
    if len(names) > n_sites:
        offsets = gate.network.offsets[n_sites:]
        states = (offsets[:-1] + full.worlds()[:, n_sites:]).ravel()
        sampled = np.bincount(states, minlength=offsets[-1]) / len(full.trace)
        both = np.array([fast.solution.marginals, sampled])[:, offsets[0] :]
        label = names[n_sites:].__getitem__
        probabilities["atoms"] = Probabilities(both, offsets[:-1] - offsets[0], label)

    rows = model.trimmed(new)
    predicted = fast.predict(rows), full.predict(rows)
    means, sds = (np.array([each[name] for each in predicted]) for name in ("mean", "sd"))
    predictions = {"predictions": Predictions(means, sds, partial(name_row, rows[model.x]))}
    y = tables.numbers(tables.column(rows, model.y, "the new rows"), allow_missing=True)
    if np.isnan(y).all():
        raise ValueError(f"The new rows have no values of {model.y!r} to score.")
    seen = ~np.isnan(y)
    scores = [
        {"NLPD": -float(result.log_density(rows[seen]).mean())}
        | scores_of_real(y[seen], each.isel(row=seen))
        for result, each in zip((fast, full), predicted, strict=True)
    ]
    return Answers(
        estimates(points, full.sampled["posterior"].to_dataset()),
        probabilities,
        predictions,
        paired_scores(*scores),
        (BY_WINDOWS,) if fast.estimate.scoring == "windows" else (),
    )
