"""The experts' weights at new rows, from a solution or from drawn worlds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import minimize

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.logic.grounding import insert_sites
from mlxgp_pymc.logic.inference import (
    Contradiction,
    Engine,
    Solution,
    weights_after,
)
from mlxgp_pymc.logic.network import Edits
from mlxgp_pymc.mlxgp.gate.new_rows import NewRows
from mlxgp_pymc.mlxgp.gate.new_sites import dummy_insertion
from mlxgp_pymc.mlxgp.gate.shares import share_terms
from mlxgp_pymc.ragged import split_by

MOST_SOLVES, TOLERANCE = 100, 1e-3  # in matching the worlds' frequencies


def weights_from_solutions(rows: NewRows, new: Table, solutions: Sequence[Solution]) -> Floats:
    """(rows, solutions, experts). Solutions with the same rule weights share their edits."""
    found = np.zeros((len(new), len(solutions), len(rows.settings.experts)))
    kinds = np.unique([each.weights for each in solutions], axis=0, return_inverse=True)[1]
    for members in split_by(kinds) if len(new) else ():
        alike = [solutions[at] for at in members]
        shares = np.mean([_mean_belief(rows, each) for each in alike], axis=0)
        own = replace(rows, grounding=rows.grounding.with_weights(alike[0].weights), splice=True)
        own = _with_shares(own, shares, alike[0].weights)
        found[:, members] = own.answers(new, partial(alike[0].marginals_after, others=alike[1:]))
    return found


def log_weights_from_worlds(rows: NewRows, new: Table, worlds: Ints) -> Floats:
    """(draws, rows, experts) up to a constant for each row.

    Worlds differ too much to solve a whole run of blank sites for each. A row that needs one gets
    the same weights in all, from a solution with the worlds' frequencies.
    """
    network, experts = rows.grounding.network, range(len(rows.settings.experts))

    def weigh(edits: Edits) -> Floats:
        logs, views = weights_after(network, edits, worlds)
        best = np.maximum.reduceat(logs.max(axis=1), views[:, 0])
        if impossible := np.flatnonzero(best == -np.inf).tolist():
            raise Contradiction(cases=impossible)
        return logs.take(views, axis=0)

    at_sites, logs = worlds[:, : rows.sites.count], np.zeros((len(worlds), len(new), len(experts)))
    frequencies = np.column_stack([(at_sites == k).mean(axis=0) for k in experts])
    if (is_far := rows.grounds_whole_runs(new)).any():
        solution = _projection(rows.engine, frequencies)
        weights = weights_from_solutions(rows, new.take(is_far), [solution])
        with np.errstate(divide="ignore"):
            logs[:, is_far] = np.log(weights[:, 0])
    if not is_far.all():
        rows = _with_shares(rows, frequencies.mean(axis=0), network.weights)
        logs[:, ~is_far] = rows.answers(new.take(~is_far), weigh).swapaxes(0, 1)
    return logs


def dummy_belief(rows: NewRows) -> Floats:
    """(experts,) at the paper's dummy site; if hard rules forbid one, the mean over real sites."""
    grounding, prior = rows.grounding, rows.engine.solve()
    try:
        # The dummy is no series of its own, so rules about whole series do not bind it.
        dummy = dummy_insertion(grounding)
        blocks, _ = insert_sites(grounding, dummy, splice=False, whole_series=False)
        return prior.marginals_after(grounding.edits(blocks, dummy.targets))[0, 0]
    except Contradiction:
        return _mean_belief(rows, prior)


def _mean_belief(rows: NewRows, solution: Solution) -> Floats:
    shape = rows.sites.count, len(rows.settings.experts)
    return solution.marginals[: shape[0] * shape[1]].reshape(shape).mean(axis=0)


def _with_shares(rows: NewRows, shares: Floats, weights: Floats) -> NewRows:
    return replace(rows, shares=share_terms(weights[0], shares)) if rows.fades_to_shares else rows


def _projection(engine: Engine, frequencies: Floats) -> Solution:
    """The solution nearest to the rules' own with these (sites, experts) marginals.

    It is their I-projection (Csiszar 1975), found by minimising the convex dual.
    """
    wanted = frequencies.ravel()

    def solve(logs: Floats) -> Solution:
        return engine.solve(engine.network.unary_plus(np.where(wanted > 0, logs, -np.inf)))

    def dual(logs: Floats) -> tuple[float, Floats]:
        solution = solve(logs)
        return solution.log_z - float(logs @ wanted), solution.marginals[: len(logs)] - wanted

    options = {"maxfun": MOST_SOLVES, "gtol": TOLERANCE, "ftol": 0}
    return solve(minimize(dual, 0 * wanted, jac=True, method="L-BFGS-B", options=options).x)
