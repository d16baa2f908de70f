"""Temper the likelihood where the noise oscillates, which no default kernel can follow.

Squared errors are then correlated, and each burst passes for a regime. The remedy is a power that
undoes the variance which this adds to their sum (Pauli, Racugno and Ventura 2011).
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.mlxgp.em.em import EMState
from mlxgp_pymc.mlxgp.em.levels import BRIEF, prediction_errors
from mlxgp_pymc.mlxgp.problem import Problem

# Errors oscillate if, within so many lags, a correlation is this far below zero.
LAGS, LEAST_CORRELATION, STANDARD_ERRORS = 10, 0.2, 4.0


def tempering_for(problem: Problem, state: EMState) -> float:
    """1, unless this fit's errors oscillate, and an autoregression has no use for its changes."""
    experts = np.unique(state.labels)
    if len(experts) == 1 or state.share_of_changes > BRIEF:
        return 1.0
    by_output = zip(*(prediction_errors(problem, state, k) for k in experts), strict=True)
    inflation = max(_inflation(np.concatenate([e.alone for e in errors])) for errors in by_output)
    if inflation == 1:
        return 1.0
    gain, share = 0.0, state.share_of_changes
    for output in problem.processes[0].outputs.values():
        points, is_kept = output.points, output.typical[output.points.row]
        labels = state.labels[points.site[points.point]]
        gain += _gain_of_regimes(points.y[is_kept], labels[is_kept])
    cost_of_changes = len(state.labels) * share * (1 - np.log(share))
    return 1.0 if gain > cost_of_changes else 1 / inflation


def _inflation(errors: Floats) -> float:
    """Of the variance of a sum of squares, by Bartlett's formula, if the errors oscillate."""
    if len(errors) <= 2 * LAGS or not errors.any():
        return 1.0
    lagged = np.array([errors[lag:] @ errors[:-lag] for lag in range(1, LAGS + 1)])
    correlations = lagged / (errors @ errors)
    if -correlations.min() < max(LEAST_CORRELATION, STANDARD_ERRORS / np.sqrt(len(errors))):
        return 1.0
    return float(1 + 2 * np.sum(correlations**2 - 1 / len(errors)))


def _gain_of_regimes(y: Floats, labels: Ints) -> float:
    """Schwarz's log evidence of an autoregression for each label, less that of one for all."""
    if len(y) <= 2 * LAGS:
        return 0.0
    windows, labels = sliding_window_view(y - y.mean(), LAGS + 1), labels[LAGS:]

    def log_evidence(rows: Floats) -> float:
        design = np.column_stack([np.ones(len(rows)), rows[:, :-1]])
        residuals = rows[:, -1] - design @ np.linalg.lstsq(design, rows[:, -1])[0]
        fit = -len(rows) / 2 * np.log(np.mean(residuals**2) + 1e-300)
        return float(fit - (LAGS + 2) / 2 * np.log(len(windows)))

    apart = sum(log_evidence(windows[labels == k]) for k in np.unique(labels))
    return apart - log_evidence(windows)
