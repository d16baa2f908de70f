"""Blocked and collapsed Gibbs moves (Liu 1994) of the world, at fixed hyperparameters."""

import numpy as np

from mlxgp_pymc.arrays import Bools
from mlxgp_pymc.mlxgp.mcmc.target import ChainState, TargetDensity, accepts

LONGEST_RUN = 4
MOST_SITES = 1000


def blocked_gibbs(rng: np.random.Generator, target: TargetDensity, state: ChainState) -> ChainState:
    """Draw every expert's function, then the whole world given the functions."""
    observations = target.observations
    y, site = observations.y[observations.observed], observations.site[observations.observed]
    log_likelihood = np.empty((target.n_sites, target.n_experts))
    for k, (process, fit) in enumerate(zip(target.processes, state.fits, strict=True)):
        weights = fit.rows[observations.site] * 1.0
        function = process.draw_function(fit.theta, weights, rng)[observations.observed]
        values = process.hyperparameters(fit.theta)
        by_row = process.output.likelihood.log_density(values, y, function, np.zeros(len(y)))
        log_likelihood[:, k] = np.bincount(site, by_row, target.n_sites)
    world = target.draw_world(rng, state.world, target.with_sites(log_likelihood))
    proposal = target.state(world, state.theta, state)
    # Only a user's extra terms can reject this draw, and only by what the tilt did not foresee.
    surprise = proposal.extra - state.extra - target.gain(target.tilt, state.world, world)
    return proposal if accepts(rng, surprise) and proposal.log_density > -np.inf else state


def collapsed_gibbs(
    rng: np.random.Generator, target: TargetDensity, state: ChainState
) -> ChainState:
    """Redraw scattered sites, and every atom, from what the other sites predict for them.

    Where the noise is small, a drawn function almost never passes close enough to another
    expert's observation to win it. Here the functions are integrated out instead.
    """
    chosen = _scattered_sites(rng, target.n_sites)
    predicted = target.leave_site_out(state.theta, state.rows & ~chosen)
    held = np.where(state.world[: target.n_sites, None] == np.arange(target.n_experts), 0, -np.inf)
    terms = target.with_sites(np.where(chosen[:, None], predicted, held))
    world = target.draw_world(rng, state.world, terms)
    proposal = target.state(world, state.theta, state)
    surprise = proposal.log_density - state.log_density - target.gain(terms, state.world, world)
    return proposal if accepts(rng, surprise) else state


def _scattered_sites(rng: np.random.Generator, n_sites: int) -> Bools:
    """(sites,): evenly spaced short runs, far enough apart to say little about one another."""
    run = min(rng.geometric(0.5), LONGEST_RUN)
    period = run + rng.integers(1, 5)
    # The chance of acceptance falls with the number of runs, so a long series gets a part.
    along = (np.arange(n_sites) + rng.integers(n_sites)) % n_sites
    return (along % period < run) & (along < MOST_SITES)
