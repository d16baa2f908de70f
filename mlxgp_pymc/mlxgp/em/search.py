"""Search for the modes with the most evidence: EM from a few starts, then local moves."""

from collections.abc import Iterable, Iterator

import numpy as np
import pymc as pm
from scipy.optimize import linear_sum_assignment

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.mlxgp.em import moves
from mlxgp_pymc.mlxgp.em.em import EM, EMState
from mlxgp_pymc.mlxgp.em.initialisation import agglomerate, divide, site_features
from mlxgp_pymc.mlxgp.em.switching_filter import SwitchingFilter
from mlxgp_pymc.progress import track

MOVES = moves.merges, moves.renamings, moves.splits, moves.tail_exchanges, moves.shifts
MOST_ITERATIONS = 30  # of one run
SLACK = 2.0  # how much sooner a run of the search has settled than the final one
RIVAL_NATS = 5.0
# A run is dropped if this many more steps like its last would not make it a rival. Under the filter
# a run may stall and then climb again. Sites that predict one another change hands only one by one.
FILTER_LOOKAHEAD, LEAVE_ONE_OUT_LOOKAHEAD = 15.0, 5.0
# In nats: a base, more for each site, and what a learned weight may yet save on each change.
MOST_HEADROOM, HEADROOM_PER_SITE, HEADROOM_PER_CHANGE = 300.0, 0.1, 3.0
DIFFERING_SHARE = 0.015
LEAST_GAIN = 0.5
MANY_OUTLIERS = 0.005  # the share of rows, beyond those that are plainly outliers


def search(em: EM) -> list[EMState]:
    """Distinct modes whose evidence is comparable, the best first."""
    features = site_features(em.problem)
    guided = _stand_in_labels(em)
    runs = _run_together(em, (em.begin(labels, em.e_step) for labels in guided))
    if runs and all(isinstance(output.expert.kernel, type) for output in em.problem.all_outputs):
        return runs
    runs = _run_together(em, [*runs, *_starts(em, features)])
    for _ in range(2 * len(em.alike)):
        best = runs[0]
        for move in MOVES:
            proposed = (em.begin(labels, best.e_step, best) for labels in move(em, best, features))
            runs = _run_together(em, [*runs, *proposed])
            if runs[0].log_evidence > best.log_evidence + LEAST_GAIN:
                break
        else:
            break
    return runs


def matching(em: EM, state: EMState, other: EMState) -> Ints:
    """The order of the state's alike experts that agrees best with `other`."""
    overlap = np.where(em.alike, other.weights.T @ state.weights, -np.inf)
    return linear_sum_assignment(overlap, maximize=True)[1]


def _starts(em: EM, features: dict[str, Floats]) -> Iterator[EMState]:
    """One expert for everything, and a division by each feature."""
    n_sites, n_experts = em.problem.shape
    alone = (np.full(n_sites, k) for k in np.unique(em.alike.argmax(axis=1)))
    yield from (em.begin(labels, em.e_step) for labels in alone if moves.is_possible(em, labels))
    for name, feature in features.items() if n_experts > 1 else ():
        # A filter cannot tell apart two like curves that run side by side; the other rows can.
        e_step = em.leave_one_out if name == "layer" and not em.problem.is_plain else em.e_step
        yield em.begin(moves.named(em, divide(feature, n_experts)), e_step)
    # Two copies of every regime are a mode that no one merge can leave.
    for count in fewer_parts(n_experts) if em.problem.interchangeable else ():
        yield em.begin(moves.named(em, divide(features["value"], count)), em.e_step)
    # Many outliers could pass for a regime, and leave too few experts for the real ones.
    bulk = np.array([o.in_bulk(strict=True) for o in em.problem.processes[0].outputs.values()])
    if (em.problem.typical & ~bulk).mean(axis=1).max() > MANY_OUTLIERS:
        values, strict = features["value"].copy(), em.with_typical(bulk)
        values[em.problem.observations.site[~bulk.all(axis=0)]] = np.nan
        yield strict.begin(moves.named(strict, divide(values, n_experts)), em.e_step)
    # Cuts along one axis after another part many outputs badly.
    if n_experts > 2 and len(em.problem.outputs) > 1 and em.problem.gate.sites.in_sequence:
        yield em.begin(moves.named(em, agglomerate(features["value"], n_experts)), em.e_step)


def fewer_parts(n_experts: int) -> list[int]:
    return sorted({2, 3, n_experts // 2}) if n_experts > 3 else []


def _stand_in_labels(em: EM) -> list[Ints]:
    """What Matern experts find, if the filter applies to them but not to the problem's own."""
    problem = em.problem
    if em.e_step is not em.leave_one_out or problem.shape[1] == 1:
        return []
    if not all(o.is_series for o in problem.all_outputs):
        return []
    other = problem.with_kernel(pm.gp.cov.Matern52)
    if not SwitchingFilter.suits(other) or SwitchingFilter.suits(problem):
        return []
    return [moves.named(em, state.labels) for state in search(EM(other))]


def _run_together(em: EM, states: Iterable[EMState]) -> list[EMState]:
    """Step the runs together until they settle, dropping duplicates and those far behind."""
    runs = _promising(em, states)
    for _ in track(range(MOST_ITERATIONS), "Comparing modes"):
        if all(map(_has_finished, runs)):
            break
        runs = _promising(em, (s if _has_finished(s) else em.step(s) for s in runs))
    return runs


def _has_finished(state: EMState) -> bool:
    return state.change < SLACK * state.tolerance or state.iterations >= MOST_ITERATIONS


def _promising(em: EM, states: Iterable[EMState]) -> list[EMState]:
    ranked = sorted(states, key=lambda state: -round(state.log_evidence, 4))
    kept: list[EMState] = []
    for state in ranked:
        can_rival = state.log_evidence + _headroom(em, state) > ranked[0].log_evidence - RIVAL_NATS
        if can_rival and not any(_is_same(em, state, other) for other in kept):
            kept.append(state)
    return kept


def _headroom(em: EM, state: EMState) -> float:
    """The most evidence that the run is likely to gain."""
    if _has_finished(state):
        return 0.0
    steps = LEAVE_ONE_OUT_LOOKAHEAD if state.e_step is em.leave_one_out else FILTER_LOOKAHEAD
    per_site = HEADROOM_PER_SITE + HEADROOM_PER_CHANGE * state.share_of_changes
    most = len(em.problem.outputs) * (MOST_HEADROOM + per_site * len(state.labels))
    return min(steps * abs(state.gain), most)


def _is_same(em: EM, state: EMState, other: EMState) -> bool:
    """Whether as many experts are in use, and the two flatly disagree on next to no site."""
    if state.prior.in_use.sum() != other.prior.in_use.sum():
        return False
    differences = np.abs(state.weights[:, matching(em, state, other)] - other.weights)
    return bool(np.count_nonzero(differences > 0.5) <= 2 * DIFFERING_SHARE * len(differences))
