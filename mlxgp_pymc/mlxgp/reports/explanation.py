"""A result in a few plain sentences."""

from collections.abc import Iterator

import numpy as np

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.mlxgp.gate.gate import Gate
from mlxgp_pymc.mlxgp.posterior import MixturePosterior
from mlxgp_pymc.mlxgp.reports.belief_updates import belief_updates
from mlxgp_pymc.mlxgp.reports.contrasts import LEVEL, contrasts, durations
from mlxgp_pymc.mlxgp.reports.segmentation import Boundary, Segmentation, is_mixture, segment
from mlxgp_pymc.ragged import run_starts
from mlxgp_pymc.wording import counted, label, listed, percent

SURE = 0.9
MOST_LISTED = 3
MOST_DRAWS = 50


def explain(posterior: MixturePosterior) -> str:
    """Where each expert holds, how the experts differ, and which beliefs the data changed."""
    if posterior.problem.gate.sites.in_sequence:
        found = segment(posterior, LEVEL)
        coverage = [*_segments(posterior, found), *_changes(posterior, found)]
        coverage += durations(posterior.problem, found.path)
    else:
        coverage = list(_regions(posterior))
    paragraphs = [
        [*coverage, *_doubt(posterior)],
        list(contrasts(posterior)),
        list(belief_updates(posterior)),
        list(_cautions(posterior)),
    ]
    return "\n\n".join("\n".join(sentences) for sentences in paragraphs if sentences)


def _site(posterior: MixturePosterior, site: int) -> str:
    return label(posterior.problem.gate.sites.table.iloc[site, -1])


def _series(posterior: MixturePosterior, site: int) -> str:
    sites = posterior.problem.gate.sites
    return sites.domain.series_named(sites.group[site])


def _segments(posterior: MixturePosterior, found: Segmentation) -> Iterator[str]:
    sites = posterior.problem.gate.sites
    starts = run_starts(found.path, sites.group)
    lengths, axis = np.diff(starts), sites.domain.name

    def span(run: int) -> str:
        ends = dict.fromkeys([_site(posterior, starts[run]), _site(posterior, starts[run + 1] - 1)])
        return " to ".join(ends) + _series(posterior, starts[run])

    for k, name in enumerate(posterior.problem.names):
        runs = np.flatnonzero(found.path[starts[:-1]] == k)
        if not len(runs):
            yield f"{name} leads at no site."
        elif len(runs) <= MOST_LISTED:
            yield f"{name} covers {axis} {listed([span(run) for run in runs.tolist()])}."
        else:
            yield (
                f"{name} covers {percent(lengths[runs].sum() / sites.count)} of the sites in "
                f"{len(runs):,} stretches; the longest is {axis} "
                f"{span(runs[lengths[runs].argmax()])}."
            )


def _changes(posterior: MixturePosterior, found: Segmentation) -> Iterator[str]:
    names, boundaries = posterior.problem.names, found.boundaries

    def told(boundary: Boundary) -> str:
        at, lower, upper = (_site(posterior, site) for site in boundary[2:5])
        interval = f"{LEVEL:.0%} sure of that site"
        if lower != upper:
            interval = f"{LEVEL:.0%} interval {lower} to {upper}"
        if boundary.probability < LEVEL:
            interval += f", if it does: the chance is {percent(boundary.probability)}"
        return (
            f"{names[boundary.after]} takes over from {names[boundary.before]} at {at}"
            f"{_series(posterior, boundary.site)} ({interval})."
        )

    if not boundaries and len(names) > 1:
        yield _no_change(posterior.problem.gate, found.draws)
    if len(boundaries) <= MOST_LISTED:
        yield from map(told, boundaries)
        return
    widths = [boundary.upper - boundary.lower + 1 for boundary in boundaries]
    typical = counted(int(np.median(widths)), "site")
    yield f"There are {len(boundaries):,} changes; a typical {LEVEL:.0%} interval spans {typical}."
    vaguest = min(boundaries, key=lambda b: b.probability / (b.upper - b.lower + 1))
    if vaguest.probability < LEVEL or vaguest.upper > vaguest.lower:
        yield f"The least certain: {told(vaguest)}"


def _no_change(gate: Gate, draws: Ints) -> str:
    changes = np.diff(draws)[:, np.diff(gate.sites.group) == 0]
    if is_mixture(gate, draws):
        return "There is no change of regime: the experts take turns, as parts of one mixture."
    if changes.any(axis=1).mean() < 0.5:
        return "There is no change of regime."
    return "The data show no change of regime, though the rules expect some."


def _regions(posterior: MixturePosterior) -> Iterator[str]:
    problem, leaders = posterior.problem, posterior.site_probabilities.argmax(axis=1)
    for k, name in enumerate(problem.names):
        led = np.flatnonzero(leaders[problem.observations.site] == k)
        if not len(led):
            yield f"{name} leads at no site."
            continue
        ranges = []
        for x in problem.roles.x[:MOST_LISTED]:
            # The cells may be text or unordered categories, so their numbers pick the ends.
            cells, values = problem.table[x].cells.iloc[led], problem.table[x].coordinates[led]
            low, high = cells.iloc[values.argmin()], cells.iloc[values.argmax()]
            ranges.append(f"{x} from {label(low)} to {label(high)}")
        yield f"{name} covers {percent(np.mean(leaders == k))} of the sites, with {listed(ranges)}."


def _doubt(posterior: MixturePosterior) -> Iterator[str]:
    best = posterior.site_probabilities.max(axis=1)
    if doubtful := np.count_nonzero(best < SURE):
        yield f"At {doubtful:,} of {counted(len(best), 'site')}, no expert is {SURE:.0%} sure."
    elif len(posterior.problem.names) > 1:
        yield f"The expert is at least {SURE:.0%} sure at every site."


def outliers(posterior: MixturePosterior) -> Iterator[str]:
    """A sentence on the measurements that no expert sees, if there are any."""
    draws = posterior.draws[:MOST_DRAWS]
    unseen = np.mean([~draw.weights.any(axis=0) for draw in draws], axis=0) > 0.5
    if count := int(np.count_nonzero(unseen & posterior.problem.may_be_outlier)):
        yield (
            f"Passed over as outliers: {counted(count, 'measurement')}. A run of them may be a "
            "regime that lacks an expert."
        )


def _cautions(posterior: MixturePosterior) -> Iterator[str]:
    yield from outliers(posterior)
    if not posterior.converged:
        yield "The computation did not converge, so treat all of this with caution."
    if len(posterior.draws) == 1:
        yield "All this takes the fitted experts as known; sample() allows for their uncertainty."
    if any(solution.error > 0 for _, solution in posterior.solutions):
        yield "The rules are too densely linked for exact inference, so beliefs are approximate."
