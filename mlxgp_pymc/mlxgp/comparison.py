"""What is compared between two results of an MLxGP."""

from functools import partial

import numpy as np
import xarray as xr

from mlxgp_pymc.arrays import Bools
from mlxgp_pymc.data.table import Frame
from mlxgp_pymc.mlxgp.mcmc import SampledMLxGP
from mlxgp_pymc.mlxgp.mcmc.alignment import best_order
from mlxgp_pymc.mlxgp.predictive import PredictiveSummary, summarise_and_score
from mlxgp_pymc.mlxgp.result import MLxGPResult
from mlxgp_pymc.results.base import Model
from mlxgp_pymc.results.comparison.answers import (
    Answers,
    Predictions,
    Probabilities,
    estimates,
    name_row,
    paired_scores,
    scores_of_real,
)
from mlxgp_pymc.results.validation.task import INTERVAL


def answers[M: Model](fast: MLxGPResult[M], full: SampledMLxGP[M], new: Frame | None) -> Answers:
    """Predictions are for `new`, or else the data's rows."""
    problem, gate = full.problem, full.problem.gate
    n_sites, names = gate.sites.count, gate.variable_names
    # The fit and the chains may have named interchangeable experts differently.
    overlap = full.site_probabilities.T @ fast.site_probabilities
    order, fitted = best_order(overlap, problem.interchangeable), fast.idata["posterior"].dataset
    points = {
        full.name_in_idata(process.variable(name)[0]): fitted[
            problem.processes[k].variable(name)[0]
        ]
        for process, k in zip(problem.processes, order, strict=True)
        for name in process.parameters.slices
    }
    by_site = np.array([fast.site_probabilities[:, order], full.site_probabilities])
    probabilities = {
        "assignments": Probabilities.of_table(by_site, partial(name_row, gate.sites.table))
    }
    if len(names) > n_sites:
        offsets = gate.network.offsets[n_sites:]
        states = (offsets[:-1] + full.worlds()[:, n_sites:]).ravel()
        sampled = np.bincount(states, minlength=offsets[-1]) / len(full.trace)
        both = np.array([fast.beliefs.marginals, sampled])[:, offsets[0] :]
        label = names[n_sites:].__getitem__
        probabilities["atoms"] = Probabilities(both, offsets[:-1] - offsets[0], label)

    rows, roles = problem.new_table(new), problem.roles
    measured, name_of = problem.new_measurements(rows), partial(name_row, rows.frame[roles.x])
    if not (seen := ~np.isnan(measured)).any():
        raise ValueError(f"The new rows have no values of {roles.y!r} to score.")
    scored = (summarise_and_score(result, rows, measured) for result in (fast, full))
    predicted, logs = zip(*scored, strict=True)
    scores = [{"NLPD": -float(own[seen.any(axis=0)].mean())} for own in logs]
    means, sds = np.array([p.mean for p in predicted]), np.array([p.sd for p in predicted])
    predictions = {}
    for o, output in enumerate(roles.outputs):
        suffix = f" of {output}" * (len(roles.outputs) > 1)
        predictions["predictions" + suffix] = Predictions(means[..., o], sds[..., o], name_of)
        for own, summary in zip(scores, predicted, strict=True) if seen[o].any() else ():
            found = scores_of_real(measured[o, seen[o]], _at(summary, seen[o], o))
            own.update({name + suffix: score for name, score in found.items()})
    return Answers(
        estimates(xr.Dataset(points), full.sampled["posterior"].to_dataset()),
        probabilities,
        predictions,
        paired_scores(*scores),
    )


def _at(summary: PredictiveSummary, rows: Bools, output: int) -> xr.Dataset:
    return xr.Dataset({name: ("row", getattr(summary, name)[rows, output]) for name in INTERVAL})
