"""A result in a few plain sentences."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.data.tables import tidy
from mlxgp_pymc.mlxgp.reports.belief_updates import changed_beliefs
from mlxgp_pymc.mlxgp.reports.segmentation import Boundary, Segmentation, run_starts, segment
from mlxgp_pymc.wording import amount, counted, duration, label, listed, percent

if TYPE_CHECKING:
    from mlxgp_pymc.mlxgp.result import MLxGPResult

LEVEL = 0.95
SURE = 0.9
MOST_LISTED = 3
NOTABLE_RATIO = 1.5


def explain(result: "MLxGPResult") -> str:
    """Where each expert holds, how the experts differ, and which beliefs the data changed."""
    if result.model.gate.sites.in_sequence:
        found = segment(result, LEVEL)
        coverage = [*_stretches(result, found), *_changes(result, found.boundaries)]
    else:
        coverage = list(_regions(result))
    paragraphs = [
        [*coverage, *_doubt(result)],
        list(_contrasts(result)),
        list(changed_beliefs(result)),
        list(_cautions(result)),
    ]
    return "\n\n".join("\n".join(sentences) for sentences in paragraphs if sentences)


def _site(result: "MLxGPResult", site: int) -> str:
    return label(result.model.gate.sites.table.iloc[site, -1])


def _series(result: "MLxGPResult", site: int) -> str:
    sites = result.model.gate.sites
    return sites.domain.series_named(sites.group[site])


def _stretches(result: "MLxGPResult", found: Segmentation) -> Iterator[str]:
    sites = result.model.gate.sites
    starts = run_starts(found.path, sites.group)
    lengths, axis = np.diff(starts), sites.domain.name

    def span(run: int) -> str:
        ends = dict.fromkeys([_site(result, starts[run]), _site(result, starts[run + 1] - 1)])
        return " to ".join(ends) + _series(result, starts[run])

    for k, name in enumerate(result.model.experts):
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


def _changes(result: "MLxGPResult", boundaries: list[Boundary]) -> Iterator[str]:
    names = list(result.model.experts)

    def told(boundary: Boundary) -> str:
        at, lower, upper = (_site(result, site) for site in boundary[2:5])
        interval = f"{LEVEL:.0%} sure of that site"
        if lower != upper:
            interval = f"{LEVEL:.0%} interval {lower} to {upper}"
        if boundary.probability < LEVEL:
            interval += f", if it does: the chance is {percent(boundary.probability)}"
        return (
            f"{names[boundary.after]} takes over from {names[boundary.before]} at {at}"
            f"{_series(result, boundary.site)} ({interval})."
        )

    if len(boundaries) <= MOST_LISTED:
        yield from map(told, boundaries)
        return
    widths = [boundary.upper - boundary.lower + 1 for boundary in boundaries]
    typical = counted(int(np.median(widths)), "site")
    yield f"There are {len(boundaries):,} changes; a typical {LEVEL:.0%} interval spans {typical}."
    vaguest = min(boundaries, key=lambda b: b.probability / (b.upper - b.lower + 1))
    if vaguest.probability < LEVEL or vaguest.upper > vaguest.lower:
        yield f"The least certain: {told(vaguest)}"


def _regions(result: "MLxGPResult") -> Iterator[str]:
    model, leaders = result.model, result.site_probabilities.argmax(axis=1)
    for k, name in enumerate(model.experts):
        led = leaders[model.observations.site] == k
        rows = model.data[led]
        if rows.empty:
            yield f"{name} leads at no site."
            continue
        # The cells may be text or unordered categories, so their numbers pick the ends.
        inputs = model.observations.x[led]
        ranges = [
            f"{x} from {label(tidy(rows[x]).iloc[values.argmin()])} "
            f"to {label(tidy(rows[x]).iloc[values.argmax()])}"
            for x, values in zip(model.x[:MOST_LISTED], inputs.T, strict=False)
        ]
        yield f"{name} covers {percent(np.mean(leaders == k))} of the sites, with {listed(ranges)}."


def _doubt(result: "MLxGPResult") -> Iterator[str]:
    best = result.site_probabilities.max(axis=1)
    if doubtful := np.count_nonzero(best < SURE):
        yield f"At {doubtful:,} of {counted(len(best), 'site')}, no expert is {SURE:.0%} sure."
    elif len(result.model.experts) > 1:
        yield f"The expert is at least {SURE:.0%} sure at every site."


def _contrasts(result: "MLxGPResult") -> Iterator[str]:
    model = result.model
    rows = model.observations[model.observations.observed]
    shares, hyperparameters = {}, {}
    for k, process in enumerate(model.processes):
        if (share := result.site_probabilities[rows.site, k]).sum() >= 0.5:
            shares[process.name] = share
            labelled = [process.labelled(draw.free[k]) for draw in result.draws]
            hyperparameters[process.name] = pd.DataFrame(labelled)
    if not shares:
        return
    levels = [f"{_level(rows.y, share)} under {name}" for name, share in shares.items()]
    yield f"{model.y} averages {listed(levels)}."

    noises = pd.DataFrame({name: table["noise"] for name, table in hyperparameters.items()})
    alike = f"The noise is about {_estimate(noises.mean(axis=1))} throughout."
    yield _extremes(noises, "is the noisiest: its noise") or alike
    # The lengthscale of a function that is lost in its noise says nothing.
    lengthscales = {
        name: table["lengthscale"]
        for name, table in hyperparameters.items()
        if "lengthscale" in table and table["amplitude"].median() > table["noise"].median()
    }
    say = duration if model.lengthscale_in_seconds and len(model.x) == 1 else amount
    if pace := _extremes(pd.DataFrame(lengthscales), "varies most slowly: its lengthscale", say):
        yield pace


def _extremes(draws: pd.DataFrame, claim: str, say: Callable[[float], str] = amount) -> str | None:
    """Compare the experts, one a column, with the most and the least of something, if notable."""
    medians = draws.median()
    if draws.empty or medians.max() <= NOTABLE_RATIO * medians.min():
        return None
    low, high = medians.idxmin(), medians.idxmax()
    most, least = _estimate(draws[high], say), _estimate(draws[low], say)
    return f"{high} {claim} is {most}, against {least} for {low}."


def _level(y: Floats, weights: Floats) -> str:
    mean = float(np.average(y, weights=weights))
    spread = float(np.sqrt(np.average((y - mean) ** 2, weights=weights)))
    if spread <= 1e-9 * abs(mean):
        return label(mean)
    return f"{amount(mean, spread)} (sd {amount(spread)})"


def _estimate(draws: pd.Series, say: Callable[[float], str] = amount) -> str:
    """The median, with an interval if the draws differ."""
    lower, middle, upper = map(say, draws.quantile([(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2]))
    return middle if lower == upper else f"{middle} ({lower} to {upper})"


def _cautions(result: "MLxGPResult") -> Iterator[str]:
    if not result.converged:
        yield "The computation did not converge, so treat all of this with caution."
    if len(result.draws) == 1:
        yield "All this takes the fitted experts as known; sample() allows for their uncertainty."
    if result.beliefs.method == "belief propagation":
        yield "The rules are too densely linked for exact inference, so beliefs are approximate."
