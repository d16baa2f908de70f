"""Moves between modes. Each proposes new labels for the sites of a state that has converged."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.mlxgp.em.em import EM, EMState
from mlxgp_pymc.mlxgp.em.initialisation import best_cut
from mlxgp_pymc.ragged import run_starts

MERGES, FEW_CHANGES = 2, 4
# Curves meet where this many sites in a row are, on average, this much in doubt.
CROSSINGS, CROSSING_WIDTH, CROSSING_DOUBT = 3, 15, 0.05
INTERLEAVED = 0.15  # the share of sites at which the expert changes
UNLIKELY = 1e-9


def named(em: EM, labels: Ints) -> Ints:
    """The same parts, each given to the expert whose priors and rules suit it best."""
    # Numbered as they appear, so that nothing depends on the sign of a feature.
    labels = pd.factorize(np.where(labels < 0, np.nan, labels))[0]
    if em.alike.all():
        return labels
    processes, parts = em.problem.processes, labels == np.arange(len(em.alike))[:, None]
    scores = parts @ np.log(em.prior.marginals(em.prior.solution) + UNLIKELY)
    kinds = {process.definition: k for k, process in enumerate(processes)}
    for part, sites in enumerate(parts if len(kinds) > 1 else ()):
        fits = {kind: em.fit_to(k, sites).log_posterior for kind, k in kinds.items()}
        scores[part] += [fits[process.definition] for process in processes]
    return np.append(linear_sum_assignment(scores, maximize=True)[1], -1)[labels]


def merges(em: EM, state: EMState, features: dict[str, Floats]) -> Iterator[Ints]:
    """Put out of use the experts that lead nowhere, or one that the others could stand in for."""
    if state.prior.in_use.sum() > len(np.unique(state.labels)):
        yield state.labels
    count = min(MERGES, len(np.unique(state.labels)) - 1)
    yield from (labels for _, labels in _emptied(em, state)[:count])


def renamings(em: EM, state: EMState, features: dict[str, Floats]) -> Iterator[Ints]:
    """Exchange the sites of two experts that are told apart."""
    everywhere = np.ones(len(state.labels), bool)
    for j, k in combinations(range(len(em.alike)), 2):
        labels = exchanged(state.labels, j, k, everywhere)
        if not em.alike[j, k] and (labels != state.labels).any() and is_possible(em, labels):
            yield labels


def splits(em: EM, state: EMState, features: dict[str, Floats]) -> Iterator[Ints]:
    """For each feature, halve the expert in which it varies most. If no expert is spare, one is
    emptied first. With two experts, that would only repeat the starts."""
    spare = [(k, state.labels) for k in np.setdiff1d(np.arange(len(em.alike)), state.labels)]
    for new, labels in (spare or _emptied(em, state))[:1] if len(em.alike) > 2 else ():
        for feature in (features[name] for name in features if name != "layer"):
            cuts = (best_cut(feature, np.flatnonzero(labels == k)) for k in np.unique(labels))
            divided = labels.copy()
            _, *halves = max(cuts, key=lambda cut: cut.removed)
            divided[min(halves, key=len)] = new
            yield named(em, divided)


def tail_exchanges(em: EM, state: EMState, features: dict[str, Floats]) -> Iterator[Ints]:
    """Where the curves of two interleaved experts meet, let each go on as the other."""
    x, rows = np.zeros(len(state.labels)), em.problem.observations
    x[rows.site] = rows.x[:, 0]
    series, order = em.problem.gate.sites.group, np.lexsort((x, em.problem.gate.sites.group))
    if rows.x.shape[1] > 1 or np.count_nonzero(np.diff(state.labels[order])) < INTERLEAVED * len(x):
        return
    shares = ndimage.uniform_filter1d(state.weights[order], CROSSING_WIDTH, axis=0)
    doubt = ndimage.uniform_filter1d(1 - state.weights[order].max(axis=1), CROSSING_WIDTH)
    peaks = np.flatnonzero(
        (doubt == ndimage.maximum_filter1d(doubt, CROSSING_WIDTH)) & (doubt > CROSSING_DOUBT)
    )
    for peak in peaks[np.argsort(-doubt[peaks], kind="stable")[:CROSSINGS]]:
        site, (j, k) = order[peak], np.argsort(-shares[peak], kind="stable")[:2]
        yield exchanged(state.labels, j, k, (series == series[site]) & (x > x[site]))


def shifts(em: EM, state: EMState, features: dict[str, Floats]) -> Iterator[Ints]:
    """Move the vaguest of a few changes well into the stretch on each side.

    A short stretch's hyperparameters suit the rows that it has, and so hold its ends in place.
    """
    sites, doubt = em.problem.gate.sites, 1 - state.weights.max(axis=1)
    starts = run_starts(state.labels, sites.group)
    after = 1 + np.flatnonzero(np.diff(sites.group[starts[:-1]]) == 0)  # the runs after a change
    if not sites.in_sequence or not 0 < len(after) <= FEW_CHANGES:
        return
    changes, thirds = starts[after], np.diff(starts) // 3
    reaches = np.column_stack([changes - thirds[after - 1], changes + thirds[after]])
    totals = [doubt[first:last].sum() for first, last in reaches]
    at, (first, last) = changes[np.argmax(totals)], reaches[np.argmax(totals)]
    if max(totals) <= 1:
        return
    for span, source in [(slice(first, at), at), (slice(at, last), at - 1)]:
        labels = state.labels.copy()
        labels[span] = labels[source]
        yield labels


def is_possible(em: EM, labels: Ints) -> bool:
    """Whether the hard rules allow each site its label, the other sites apart."""
    return bool(em.prior.marginals(em.prior.solution)[np.arange(len(labels)), labels].all())


def exchanged(labels: Ints, j: int, k: int, where: Bools | Ints) -> Ints:
    """A copy in which `j` and `k` have changed places at those sites."""
    new, own = labels.copy(), labels[where]
    new[where] = np.where(own == j, k, np.where(own == k, j, own))
    return new


def _emptied(em: EM, state: EMState) -> list[tuple[int, Ints]]:
    """Each expert that the rules can spare, with the labels after its sites have gone to whoever
    suits them next best. The one that would be missed least comes first."""
    used, unary, found = np.unique(state.labels), state.expectation.unary, []
    is_needed = em.prior.marginals(em.prior.solution).max(axis=0) > 1 - UNLIKELY
    for k in used[~is_needed[used]] if len(used) > 1 else ():
        own, others, labels = state.labels == k, used[used != k], state.labels.copy()
        offers = unary[own][:, others]
        labels[own] = others[offers.argmax(axis=1)]
        found.append(((unary[own, k] - offers.max(axis=1)).sum(), k, labels))
    return [(k, labels) for _, k, labels in sorted(found, key=lambda entry: entry[0])]
