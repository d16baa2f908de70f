"""Segments of one expert, and the boundaries between them, from posterior worlds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.checks import require_level
from mlxgp_pymc.logic.inference import engine_for
from mlxgp_pymc.logic.network import Factors, Network
from mlxgp_pymc.mlxgp.gate.gate import Gate
from mlxgp_pymc.mlxgp.posterior import MixturePosterior
from mlxgp_pymc.ragged import run_starts

# In expected correct sites. It stops a path from flickering where two experts are level.
COST_OF_A_CHANGE = 0.1
CHANCE_SHARE, FEW_CHANGES = 0.7, 10


class Boundary(NamedTuple):
    """A change of expert. `site`, `lower` and `upper` each index the first site of the new one."""

    before: int
    after: int
    site: int
    lower: int
    upper: int
    probability: float


class Segmentation(NamedTuple):
    """One expert for each site, how sure each of that path's boundaries is, and the paths drawn."""

    path: Ints
    boundaries: list[Boundary]
    draws: Ints


def change_points(posterior: MixturePosterior, level: float = 0.95) -> pd.DataFrame:
    """Each boundary between experts, in order within each series.

    Under the default rule there are none if the experts last no longer than by chance.

    Returns
    -------
    pandas.DataFrame
        The group, if any; the experts `before` and `after`; `at`, the first site of the new
        expert, between `lower` and `upper` with probability `level`; and the `probability` that
        this change happens at all.
    """
    problem, sites = posterior.problem, posterior.problem.gate.sites
    require_level(level)
    if not sites.ordered:
        raise ValueError(
            "Change points need sites in an order: one input column, or `site=`. "
            "With several inputs, plot() maps the experts' regions."
        )
    found = pd.DataFrame(segment(posterior, level).boundaries, columns=list(Boundary._fields))
    found = found.astype(dict.fromkeys(Boundary._fields[:-1], int) | {"probability": float})
    names, values = np.array(problem.names, dtype=object), sites.table.iloc[:, -1].array
    report = pd.DataFrame(
        {
            "before": names[found["before"]],
            "after": names[found["after"]],
            "at": values[found["site"].to_numpy()],
            "lower": values[found["lower"].to_numpy()],
            "upper": values[found["upper"].to_numpy()],
            "probability": found["probability"].to_numpy(),
        }
    )
    if problem.roles.group is not None:
        series = sites.table.iloc[:, 0].array[found["site"].to_numpy()]
        report.insert(0, problem.roles.group, series, allow_duplicates=True)
    return report


def segment(posterior: MixturePosterior, level: float) -> Segmentation:
    """Divide a result's ordered sites among its experts."""
    gate = posterior.problem.gate
    draws = posterior.worlds()[:, : gate.sites.count].astype(np.min_scalar_type(gate.n_experts))
    found = segment_draws(draws, posterior.site_probabilities, gate.sites.group, level)
    return found._replace(boundaries=[]) if is_mixture(gate, draws) else found


def is_mixture(gate: Gate, draws: Ints) -> bool:
    """Whether experts that were to persist change about as often as by chance, or more.

    They are then parts of one distribution, such as that of skewed noise, and no regimes.
    """
    if not (gate.has_default_rule and gate.settings.notices_mixtures):
        return False
    within = np.diff(gate.sites.group) == 0
    if (changes := np.count_nonzero(np.diff(draws) * within) / len(draws)) <= FEW_CHANGES:
        return False
    shares = np.array([(draws == k).mean(axis=1) for k in range(gate.n_experts)])
    by_chance = within.sum() * (1 - (shares**2).sum(axis=0).mean())
    return bool(changes > CHANCE_SHARE * by_chance)


def segment_draws(draws: Ints, probabilities: Floats, series: Ints, level: float) -> Segmentation:
    """Find a central path, then each of its boundaries in every draw.

    Parameters
    ----------
    draws : (draws, sites)
    probabilities : (sites, experts)
    series : (sites,)
        Sorted codes. No boundary lies between two series.
    """
    path = _central_path(draws, probabilities, series)
    boundaries = []
    for site, window in _windows(path, series):
        before, after = int(path[site - 1]), int(path[site])
        places = window.start + _locate(draws[:, window], before, after)
        if len(places):
            tails = [(1 - level) / 2, (1 + level) / 2]
            lower, upper = np.quantile(places, tails, method="inverted_cdf").tolist()
            interval = min(lower, site), max(upper, site)
            boundaries.append(Boundary(before, after, site, *interval, len(places) / len(draws)))
    return Segmentation(path, boundaries, draws)


def _central_path(draws: Ints, probabilities: Floats, series: Ints) -> Ints:
    """The path with the most expected correct sites, using only changes that some draw makes.

    This is risk-based decoding (Lember and Koloydenko, 2014), by max-product on a chain.
    """
    count, experts = probabilities.shape
    within, stays = np.diff(series) == 0, np.eye(experts, dtype=bool)
    before, after, seen = draws[:, :-1], draws[:, 1:], stays.copy()
    changes = (before != after) & within
    seen[before[changes], after[changes]] = True
    pairs = np.flatnonzero(within)[:, None] + np.arange(2)
    factors = Factors(0, pairs, stays), Factors(1, pairs, seen)
    weights = np.array([COST_OF_A_CHANGE, np.inf])
    network = Network(np.full(count, experts), probabilities.ravel(), factors, weights)
    return engine_for(network).solve().best_world()


def _windows(path: Ints, series: Ints) -> Iterator[tuple[int, slice]]:
    """Each boundary, with the sites among which a draw's like change counts as the same one.

    They reach back to where the new expert last held, and on to where the old one next holds.
    """
    starts = run_starts(path, series)
    experts, groups = path[starts[:-1]], series[starts[:-1]]
    for run in np.flatnonzero(np.diff(groups) == 0) + 1:
        first, last = run - 1, run + 1
        while first > 0 and groups[first - 1] == groups[run] and experts[first - 1] != experts[run]:
            first -= 1
        while (
            last < len(experts)
            and groups[last] == groups[run]
            and experts[last] != experts[run - 1]
        ):
            last += 1
        yield int(starts[run]), slice(starts[first], starts[last])


def _locate(draws: Ints, before: int, after: int) -> Ints:
    """In each draw that changes from `before` to `after`, the change that best parts the two."""
    was, becomes = draws[:, :-1] == before, draws[:, 1:] == after
    parted = np.cumsum(was.astype(np.int32) - (draws[:, :-1] == after), axis=1)
    changes = was & becomes
    best = np.where(changes, parted, -draws.shape[1]).argmax(axis=1)
    return 1 + best[changes.any(axis=1)]
