"""How the experts differ, in sentences: levels, rates, slopes, noise, pace and durations."""

from collections.abc import Callable, Iterator

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.means import slope_name
from mlxgp_pymc.mlxgp.observations import Observations
from mlxgp_pymc.mlxgp.posterior import MixturePosterior
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.ragged import run_starts
from mlxgp_pymc.wording import SECONDS, amount, duration, label, listed, percent

LEVEL = 0.95
NOTABLE_RATIO = 1.5

type ByExpert = dict[str, dict[str, Floats]]  # the draws of each single-valued hyperparameter


def contrasts(posterior: MixturePosterior) -> Iterator[str]:
    """For each output, among the experts that have any of it."""
    problem = posterior.problem
    shares = np.array([share for share, _ in posterior.solutions] or [1.0] * len(posterior.draws))
    vectors = zip(*(draw.unconstrained for draw in posterior.draws), strict=True)
    each = [p.each(np.array(own)) for p, own in zip(problem.processes, vectors, strict=True)]
    for (output, rows), *by_expert in zip(problem.outputs.items(), *each, strict=True):
        seen, weights, draws = rows[rows.observed], {}, {}
        for k, (name, (own, values)) in enumerate(zip(problem.names, by_expert, strict=True)):
            if (weight := posterior.site_probabilities[seen.site, k]).sum() >= 0.5:
                single = (n for n in values if values[n].ndim == 1 and n not in own.unused)
                weights[name], draws[name] = weight, {n: values[n] for n in single}
        if weights:
            of = f" of {output}" * (len(problem.outputs) > 1)
            yield _levels(output, seen, weights)
            yield from _slopes(problem, output, rows, draws, shares)
            yield from _textures(problem, of, draws, shares)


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


def _levels(output: str, seen: Observations, weights: dict[str, Floats]) -> str:
    means = {name: float(np.average(seen.y, weights=own)) for name, own in weights.items()}
    if seen.likelihood.name == "poisson":
        claim, told = "has a rate of", [amount(mean) for mean in means.values()]
    elif seen.likelihood.name == "bernoulli":
        claim, told = "is true at a rate of", [percent(mean) for mean in means.values()]
    else:
        claim, told = "averages", [_level(seen.y, means[name], weights[name]) for name in weights]
    parts = [f"{level} under {name}" for level, name in zip(told, weights, strict=True)]
    return f"{output} {claim} {listed(parts)}."


def _level(y: Floats, mean: float, weights: Floats) -> str:
    spread = float(np.sqrt(np.average((y - mean) ** 2, weights=weights)))
    if spread <= 1e-9 * abs(mean):
        return label(mean)
    return f"{amount(mean, spread)} (sd {amount(spread)})"


def _slopes(
    problem: Problem, output: str, rows: Observations, draws: ByExpert, shares: Floats
) -> Iterator[str]:
    scale = {"poisson": "the log rate of ", "bernoulli": "the log odds of "}
    for column, values in rows.columns.items():
        size, each = 1.0, ""
        if problem.table[column].kind != "numbers":
            unit = next((u for u, s in SECONDS.items() if np.ptp(values) >= 10 * s), "seconds")
            size, each = SECONDS[unit], f", per {unit.removesuffix('s')},"
        parts = [
            f"{_estimate(size * own[slope_name(column)], shares)} under {name}"
            for name, own in draws.items()
            if slope_name(column) in own
        ]
        if parts:
            subject = f"{scale.get(rows.likelihood.name, '')}{output}"
            yield f"The slope of {subject} on {column}{each} is {listed(parts)}."


def _textures(problem: Problem, of: str, draws: ByExpert, shares: Floats) -> Iterator[str]:
    if noises := {name: own["noise"] for name, own in draws.items() if "noise" in own}:
        overall = _estimate(np.mean([*noises.values()], axis=0), shares)
        alike = f"The noise{of} is about {overall} throughout."
        yield _extremes(noises, shares, f"is the noisiest: its noise{of}") or alike
    # The data cannot tell a lengthscale beyond their range, or of a function lost in its noise.
    extent = problem.observations.spacing_and_extent[1].max()
    lengthscales = {
        name: own["lengthscale"]
        for name, own in draws.items()
        if {"lengthscale", "noise"} <= {*own}
        and _quantile(own["amplitude"], shares) > _quantile(own["noise"], shares)
        and _quantile(own["lengthscale"], shares) < extent
    }
    say = duration if problem.lengthscale_in_seconds and len(problem.roles.x) == 1 else amount
    if pace := _extremes(lengthscales, shares, f"varies most slowly: its lengthscale{of}", say):
        yield pace


def _extremes(
    draws: dict[str, Floats], shares: Floats, claim: str, say: Callable[[float], str] = amount
) -> str | None:
    """Compare the experts with the most and the least of something, if that is notable."""
    medians = {name: _quantile(own, shares) for name, own in draws.items()}
    if not medians or max(medians.values()) <= NOTABLE_RATIO * min(medians.values()):
        return None
    low, high = (end(medians, key=medians.__getitem__) for end in (min, max))
    most, least = _estimate(draws[high], shares, say), _estimate(draws[low], shares, say)
    return f"{high} {claim} is {most}, against {least} for {low}."


def _estimate(draws: Floats, shares: Floats, say: Callable[[float], str] = amount) -> str:
    """The median, with an interval if the draws differ."""
    levels = (1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2
    lower, middle, upper = (say(_quantile(draws, shares, level)) for level in levels)
    return middle if lower == upper else f"{middle} ({lower} to {upper})"


def _quantile(draws: Floats, shares: Floats, level: float = 0.5) -> float:
    return float(np.quantile(draws, level, method="inverted_cdf", weights=shares))
