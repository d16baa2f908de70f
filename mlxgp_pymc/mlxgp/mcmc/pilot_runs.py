"""Find the posterior's modes with short pilot runs, before the real chains start.

A flexible expert explains whatever it is first given, so a chain from a random start can settle
where the posterior has no mass to speak of. The pilots' best states give such a chain somewhere to
go during warm-up, and the proposals adapt to their draws. None of those draws is kept.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mlxgp.mcmc.adaptation import Adaptation, History
from mlxgp_pymc.mlxgp.mcmc.alignment import relabelled_like
from mlxgp_pymc.mlxgp.mcmc.chain import MarkovChain
from mlxgp_pymc.mlxgp.mcmc.gibbs import leave_site_out
from mlxgp_pymc.mlxgp.mcmc.laplace import VISITED
from mlxgp_pymc.mlxgp.mcmc.mixture_proposal import MixtureProposal
from mlxgp_pymc.mlxgp.mcmc.particle_gibbs import has_markov_experts
from mlxgp_pymc.mlxgp.mcmc.target import ChainState, TargetDensity
from mlxgp_pymc.progress import track

PILOT_CHAINS = 5
FEWEST_ROUNDS, MARKOV_ROUNDS, MOST_ROUNDS = 2, 4, 6  # the mixture proposal needs many draws
SWEEPS_PER_CACHING, SWEEPS_PER_MASS = 5, 10
NEGLIGIBLE_LOG_MASS = 15.0


class PilotRun(NamedTuple):
    """What one pilot chain found in one round."""

    history: History
    log_mass: float


def run_pilots(
    rng: np.random.Generator,
    target: TargetDensity,
    start: ChainState,
    alike: list[list[int]],
    sweeps: int,
) -> tuple[Adaptation, list[ChainState]]:
    """Explore from `start` and from random places: what was learned, and the best states.

    After each round, chains in modes of negligible mass start afresh. It ends when none has to.
    """
    adaptation, survivors = Adaptation.of_start(target, start, alike), [start]
    runs: list[PilotRun] = []
    has_particles = has_markov_experts(target)
    fewest = MARKOV_ROUNDS if has_particles else FEWEST_ROUNDS
    for finished in range(1, MOST_ROUNDS + 1):
        starts = survivors + [
            dispersed(rng, target, start) for _ in range(PILOT_CHAINS - len(survivors))
        ]
        shown = track(starts, "Looking for modes", total=PILOT_CHAINS)
        latest = [_explore(rng, target, adaptation, state, sweeps) for state in shown]
        runs += latest
        best = max(latest, key=lambda run: run.log_mass)
        least = best.log_mass - NEGLIGIBLE_LOG_MASS
        like_best = partial(relabelled_like, target, other=best.history[-1], alike=alike)
        named = [run._replace(history=list(map(like_best, run.history))) for run in runs]
        kept = [state for run in named if run.log_mass >= least for state in run.history]
        adaptation = adaptation.adapted_to(target, kept)
        if has_particles and (len(target.drawn) or any(len(e.moving) for e in target.experts)):
            # A mode's mass is known only roughly, so the mixture has all, and the chains judge.
            visited = [state.at for run in named for state in run.history]
            adaptation = replace(adaptation, mixture=MixtureProposal(target, visited, alike))
        survivors = [run.history[-1] for run in named[-PILOT_CHAINS:] if run.log_mass >= least]
        if finished >= fewest and len(survivors) == PILOT_CHAINS:
            break
    return adaptation, survivors


def dispersed(rng: np.random.Generator, target: TargetDensity, start: ChainState) -> ChainState:
    """A world from the rules alone, and hyperparameters from their priors."""
    at = start.at._replace(world=target.rules_alone.sample(rng, 1)[0], unused=frozenset())
    at = at._replace(world=target.draw_world(rng, at, target.tilt))
    unconstrained: list[Floats] = []
    for expert, known, rows in zip(target.experts, at.unconstrained, target.rows(at), strict=True):
        drawn = known.copy()
        drawn[expert.moving] = expert.process.parameters.draw(rng)[expert.moving]
        unconstrained.append(
            drawn if expert.at(drawn, rows, at.seed).log_density > -np.inf else known
        )
    return target.state(at._replace(unconstrained=unconstrained), start)


def log_mass(target: TargetDensity, adaptation: Adaptation, states: History) -> float:
    """Roughly, the log posterior mass of the mode around `states`, up to a constant.

    The density alone would favour narrow modes. As in Chib (1995) it is divided by an estimate of
    the mode's own normalised density: the rules with each site's leave-site-out likelihood for
    the world, and the Laplace approximations for the hyperparameters.
    """
    estimates = []
    for state in states:
        terms = target.with_sites(leave_site_out(target, state, np.zeros(target.n_sites, bool))[0])
        rules = target.rules(state.at.weights)
        log_z = target.engine.solve(target.unary(state.at) + terms, rules.weights).log_z
        per_expert = zip(adaptation.caches, state.fits, strict=True)
        volume = sum(cache.nearest(fit.rows).log_volume for cache, fit in per_expert)
        claimed = terms[target.positions(state.at.world)].sum()
        estimates.append(state.noncentred_log_density + volume + log_z - claimed)
    return float(np.median(estimates))


def _explore(
    rng: np.random.Generator,
    target: TargetDensity,
    adaptation: Adaptation,
    start: ChainState,
    sweeps: int,
) -> PilotRun:
    """A short run, during which the caches grow. Its first part is forgotten."""
    chain, history = MarkovChain(target, adaptation, start, rng, is_pilot=True), []
    # Jumps gain from an entry wherever they land, but regimes that recur would soon fill a cache.
    is_thinned = has_markov_experts(target) or adaptation.n_switches >= target.n_experts
    period = SWEEPS_PER_CACHING if is_thinned else 1
    for sweep in range(sweeps):
        if sweep % period == 0:
            for cache, fit in zip(adaptation.caches, chain.state.fits, strict=True):
                cache.cover(fit.rows, VISITED, fit.unconstrained)
        chain.sweep()
        history.append(chain.state)
    history = history[sweeps // 4 :]
    return PilotRun(history, log_mass(target, adaptation, history[::-SWEEPS_PER_MASS]))
