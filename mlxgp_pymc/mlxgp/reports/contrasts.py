"""How the experts differ, in sentences: levels, rates, slopes, noise, pace and durations."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.means import slope_name
from mlxgp_pymc.mlxgp.observations import Observations
from mlxgp_pymc.mlxgp.posterior import MixturePosterior
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.ragged import run_starts
from mlxgp_pymc.wording import SECONDS, amount, duration, label, listed, percent

LEVEL = 0.95
NOTABLE_RATIO = 1.5


def contrasts(posterior: MixturePosterior) -> Iterator[str]:
    """For each output, among the experts that have any of it."""
    problem = posterior.problem
    for (output, rows), prefix in zip(
        problem.outputs.items(), problem.processes[0].outputs, strict=True
    ):
        seen, shares, draws = rows[rows.observed], {}, {}
        for k, process in enumerate(problem.processes):
            if (share := posterior.site_probabilities[seen.site, k]).sum() >= 0.5:
                table = pd.DataFrame(
                    [process.labelled(d.unconstrained[k]) for d in posterior.draws]
                )
                own = {prefix + name: name for name in process.outputs[prefix].parameters.priors}
                shares[process.name] = share
                draws[process.name] = table.filter(items=list(own)).rename(columns=own)
        if shares:
            of = f" of {output}" * (len(problem.outputs) > 1)
            yield _levels(output, seen, shares)
            yield from _slopes(problem, output, rows, draws)
            yield from _textures(problem, of, draws)


def durations(problem: Problem, path: Ints) -> Iterator[str]:
    """The mean length of the stretches of each expert that recurs along a `path` of sites."""
    sites, parts = problem.gate.sites, []
    starts = run_starts(path, sites.group)
    first, after = starts[:-2], starts[1:-1]
    # The length of a stretch that its series cuts short is not known.
    is_whole = sites.group[first] == sites.group[after]
    place = sites.domain.numbers if sites.has_distances else np.arange(sites.count)
    is_timed = sites.has_distances and sites.domain.scale.values.dtype.kind in "mM"
    for k, name in enumerate(problem.names):
        lengths = (place[after] - place[first])[is_whole & (path[first] == k)]
        if len(lengths) > 1:
            say = duration if is_timed else amount
            parts.append(f"{say(float(lengths.mean()))} for {name}")
    if parts:
        unit = f", in {sites.domain.name if sites.has_distances else 'sites'}," * (not is_timed)
        yield f"The typical duration of a stretch{unit} is {listed(parts)}."


def _levels(output: str, seen: Observations, shares: dict[str, Floats]) -> str:
    means = {name: float(np.average(seen.y, weights=own)) for name, own in shares.items()}
    if seen.likelihood.name == "poisson":
        claim, told = "has a rate of", [amount(mean) for mean in means.values()]
    elif seen.likelihood.name == "bernoulli":
        claim, told = "is true at a rate of", [percent(mean) for mean in means.values()]
    else:
        claim, told = "averages", [_level(seen.y, means[name], shares[name]) for name in shares]
    parts = [f"{level} under {name}" for level, name in zip(told, shares, strict=True)]
    return f"{output} {claim} {listed(parts)}."


def _level(y: Floats, mean: float, weights: Floats) -> str:
    spread = float(np.sqrt(np.average((y - mean) ** 2, weights=weights)))
    if spread <= 1e-9 * abs(mean):
        return label(mean)
    return f"{amount(mean, spread)} (sd {amount(spread)})"


def _slopes(
    problem: Problem, output: str, rows: Observations, draws: dict[str, pd.DataFrame]
) -> Iterator[str]:
    scale = {"poisson": "the log rate of ", "bernoulli": "the log odds of "}
    for column, values in rows.columns.items():
        size, each = 1.0, ""
        if problem.table[column].kind != "numbers":
            unit = next((u for u, s in SECONDS.items() if np.ptp(values) >= 10 * s), "seconds")
            size, each = SECONDS[unit], f", per {unit.removesuffix('s')},"
        parts = [
            f"{_estimate(size * table[slope_name(column)])} under {name}"
            for name, table in draws.items()
            if slope_name(column) in table
        ]
        if parts:
            subject = f"{scale.get(rows.likelihood.name, '')}{output}"
            yield f"The slope of {subject} on {column}{each} is {listed(parts)}."


def _textures(problem: Problem, of: str, draws: dict[str, pd.DataFrame]) -> Iterator[str]:
    noises = pd.DataFrame(
        {name: table["noise"] for name, table in draws.items() if "noise" in table}
    )
    if not noises.empty:
        alike = f"The noise{of} is about {_estimate(noises.mean(axis=1))} throughout."
        yield _extremes(noises, f"is the noisiest: its noise{of}") or alike
    # The data cannot tell a lengthscale beyond their range, or of a function lost in its noise.
    extent = problem.observations.spacing_and_extent[1].max()
    lengthscales = {
        name: table["lengthscale"]
        for name, table in draws.items()
        if {"lengthscale", "noise"} <= {*table}
        and table["amplitude"].median() > table["noise"].median()
        and table["lengthscale"].median() < extent
    }
    say = duration if problem.lengthscale_in_seconds and len(problem.roles.x) == 1 else amount
    claim = f"varies most slowly: its lengthscale{of}"
    if pace := _extremes(pd.DataFrame(lengthscales), claim, say):
        yield pace


def _extremes(draws: pd.DataFrame, claim: str, say: Callable[[float], str] = amount) -> str | None:
    """Compare the experts, one a column, with the most and the least of something, if notable."""
    medians = draws.median()
    if draws.empty or medians.max() <= NOTABLE_RATIO * medians.min():
        return None
    low, high = medians.idxmin(), medians.idxmax()
    most, least = _estimate(draws[high], say), _estimate(draws[low], say)
    return f"{high} {claim} is {most}, against {least} for {low}."


def _estimate(draws: pd.Series, say: Callable[[float], str] = amount) -> str:
    """The median, with an interval if the draws differ."""
    lower, middle, upper = map(say, draws.quantile([(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2]))
    return middle if lower == upper else f"{middle} ({lower} to {upper})"
