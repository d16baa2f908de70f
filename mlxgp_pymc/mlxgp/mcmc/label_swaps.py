"""Label-switching proposals: two experts exchange their sites, and the atoms stay as they are.

Where the data jump, the expert has to change, but the data may say little of which one comes
before and which after. An exchange over a segment keeps every switch inside it.
"""

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.mlxgp.em.moves import exchanged
from mlxgp_pymc.mlxgp.mcmc.target import TargetDensity

SHORTEST_WINDOW = 10


def propose_series(
    rng: np.random.Generator, target: TargetDensity, world: Ints, alike: list[list[int]]
) -> Ints:
    """Exchange two experts in one series, or in all. The proposal is symmetric."""
    pair, series = rng.permutation(target.n_experts)[:2], target.gate.sites.group
    chosen = (series == series[rng.integers(len(series))]) | (rng.random() < 0.5)
    only_renames = chosen.all() and any(set(pair) <= set(members) for members in alike)
    return world if only_renames else exchanged(world, pair[0], pair[1], np.flatnonzero(chosen))


def propose_segment(
    rng: np.random.Generator, target: TargetDensity, world: Ints, n_switches: float
) -> tuple[Ints, float]:
    """Exchange two experts between two cuts. Also return log q(reverse) - log q(forward).

    The cuts lie in a random window. If the world has the usual `n_switches`, a cut is as likely
    to fall on one of them, or on the end of a series, as anywhere else.
    """
    n_sites, is_end = target.n_sites, np.diff(target.gate.sites.group) != 0
    length = int(np.exp(rng.uniform(*np.log([min(SHORTEST_WINDOW, n_sites), 2 * n_sites]))))
    first = int(rng.integers(1 - length, n_sites))
    window = slice(max(first, 0), first + length + 1)

    def chances(world: Ints) -> Floats:
        weights = np.full(n_sites + 1, 1 + n_switches / n_sites)
        weights[1:-1] -= ~is_end & (world[1:n_sites] == world[: n_sites - 1])
        return weights[window] / weights[window].sum()

    forward = chances(world)
    ends = np.sort(np.searchsorted(forward[:-1].cumsum(), rng.random(2)))
    sites = np.arange(*(window.start + ends))
    if len(sites) in (0, n_sites):
        return world, 0.0
    j, k = rng.permutation(target.n_experts)[:2]
    new = exchanged(world, j, k, sites)
    return new, np.log(chances(new)[ends] / forward[ends]).sum()
