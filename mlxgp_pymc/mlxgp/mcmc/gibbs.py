"""A collapsed Gibbs move (Liu 1994) of the world and the outliers."""

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats
from mlxgp_pymc.mlxgp.mcmc.target import ChainState, Position, TargetDensity, accepts

LONGEST_RUN = 4
MOST_SITES = 1000
LEAST_CHANCE = 1e-6  # so that a move away from a very unlikely flag can be reversed


def collapsed_gibbs(
    rng: np.random.Generator, target: TargetDensity, state: ChainState
) -> ChainState:
    """Redraw scattered sites, their outliers and every atom, from what the other sites predict.

    Where the noise is small, a drawn function almost never passes close enough to another
    expert's observation to win it. Here the functions are integrated out instead. Plain experts
    have none, so all their sites are redrawn at once.
    """
    old, chosen = state.at, _scattered_sites(rng, target.n_sites) | target.is_plain
    predicted, inliers = leave_site_out(target, state, chosen)
    held = np.where(old.world[: target.n_sites, None] == np.arange(target.n_experts), 0, -np.inf)
    terms = target.with_sites(np.where(chosen[:, None], predicted, held))
    world = target.draw_world(rng, old, terms)

    is_free = chosen[target.site] & (target.log_outlier > -np.inf)
    chances = np.clip(1 - inliers, LEAST_CHANCE, 1 - LEAST_CHANCE)
    flags = rng.random(is_free.shape) < _of_owner(target, world, chances)
    proposal = target.changed(state, world=world, outliers=np.where(is_free, flags, old.outliers))

    def log_chance(at: Position) -> float:
        own = _of_owner(target, at.world, chances)
        return float(np.log(np.where(at.outliers, own, 1 - own)[is_free]).sum())

    foreseen = target.gain(terms, old.world, world) + log_chance(proposal.at) - log_chance(old)
    return proposal if accepts(rng, proposal.log_density - state.log_density - foreseen) else state


def leave_site_out(
    target: TargetDensity, state: ChainState, hidden: Bools
) -> tuple[Floats, Floats]:
    """Each site's log term, (sites, experts), given the others that are not `hidden`, (sites,).

    Also the chance that each measurement is then no outlier: (experts, outputs, rows).
    """
    is_shown, typical = ~hidden[target.site], target.typical * 1.0
    cavities = [
        process.cavity(fit.unconstrained, (fit.rows & is_shown) * 1.0, typical, target.powers)
        for process, fit in zip(target.processes, state.fits, strict=True)
    ]
    return np.column_stack([c.terms for c in cavities]), np.array([c.inliers for c in cavities])


def _of_owner(target: TargetDensity, world: np.ndarray, by_expert: Floats) -> Floats:
    """(experts, outputs, rows) to (outputs, rows)."""
    return by_expert[world[target.site], :, np.arange(len(target.site))].T


def _scattered_sites(rng: np.random.Generator, n_sites: int) -> Bools:
    """(sites,): evenly spaced short runs, far enough apart to say little about one another."""
    run = min(rng.geometric(0.5), LONGEST_RUN)
    period = run + rng.integers(1, 5)
    # The chance of acceptance falls with the number of runs, so a long series gets a part.
    along = (np.arange(n_sites) + rng.integers(n_sites)) % n_sites
    return (along % period < run) & (along < MOST_SITES)
