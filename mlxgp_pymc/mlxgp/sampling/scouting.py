"""Find the posterior's modes with short pilot chains, before the real ones start.

A flexible expert explains whatever it is first given, so a chain from a random start can settle
where the posterior has no mass to speak of. The scouts' best places give such a chain somewhere to
go during warm-up, and their draws teach the proposals. None of their draws is kept.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.mlxgp.sampling.alignment import relabelled_like
from mlxgp_pymc.mlxgp.sampling.atlas import Atlas
from mlxgp_pymc.mlxgp.sampling.chain import Chain, Survey
from mlxgp_pymc.mlxgp.sampling.replicas import fit_guide, variable_graph
from mlxgp_pymc.mlxgp.sampling.swaps import cut_weights
from mlxgp_pymc.mlxgp.sampling.target import State, Target
from mlxgp_pymc.progress import track

RANDOM_SCOUTS = 4
ROUNDS = 2
SWEEPS_PER_LOOK = 5
NEGLIGIBLE_LOG_MASS = 15.0
DISPERSING_MOVES = 5


def scout(
    rng: np.random.Generator, target: Target, start: State, alike: list[list[int]], sweeps: int
) -> tuple[Survey, list[State]]:
    """Explore from `start` and from random places. Return what was learned, and the best states."""
    atlases = tuple(Atlas(expert, target.n_sites) for expert in target.experts)
    rules_alone = np.zeros_like(target.tilt)
    survey = Survey(
        atlases,
        variable_graph(target.network),
        (rules_alone,),
        cut_weights(target, [start.world]),
        alike,
    )
    states = [start, *(dispersed(rng, target, start) for _ in range(RANDOM_SCOUTS))]
    for _ in range(ROUNDS):
        trails = [
            _explore(Chain(target, survey, state, rng), sweeps)
            for state in track(states, "Looking for modes", total=len(states))
        ]
        masses = np.array([log_mass(target, survey, trail[::SWEEPS_PER_LOOK]) for trail in trails])
        cuts = cut_weights(target, [state.world for trail in trails for state in trail])
        best = trails[masses.argmax()][-1]
        trails = [
            [relabelled_like(target, state, best, alike) for state in trail]
            for trail, mass in zip(trails, masses, strict=True)
            if mass >= masses.max() - NEGLIGIBLE_LOG_MASS
        ]
        guide = fit_guide(target, [state.world for trail in trails for state in trail])
        survey = replace(survey, guides=(rules_alone, guide), cuts=cuts)
        states = [trails[index % len(trails)][-1] for index in range(len(states))]
    return survey, states


def dispersed(rng: np.random.Generator, target: Target, start: State) -> State:
    """A world from the rules alone, and hyperparameters from their priors."""
    world: Ints = start.world
    for _ in range(DISPERSING_MOVES):
        world = target.draw_world(rng, world, target.tilt)
    free: list[Floats] = []
    for expert, known, rows in zip(target.experts, start.free, target.rows(world), strict=True):
        drawn = known.copy()
        drawn[expert.moving] = expert.process.parameters.draw(rng)[expert.moving]
        free.append(drawn if expert.at(drawn, rows).log_density > -np.inf else known)
    return target.state(world, free)


def log_mass(target: Target, survey: Survey, states: Sequence[State]) -> float:
    """Roughly, the log posterior mass of the mode around `states`, up to a constant.

    The density alone would favour narrow modes. As in Chib (1995) it is divided by an estimate of
    the mode's own normalised density: the rules with each site's leave-site-out likelihood for
    the world, and the Laplace approximations for the hyperparameters.
    """
    estimates = []
    for state in states:
        terms = target.with_sites(target.leave_site_out(state.free, state.rows))
        log_z = target.engine.solve(target.network.unary + terms).log_z
        per_expert = zip(survey.atlases, state.rows, strict=True)
        volume = sum(atlas.nearest(rows).log_volume for atlas, rows in per_expert)
        claimed = terms[target.positions(state.world)].sum()
        estimates.append(state.sheared_log_density + volume + log_z - claimed)
    return float(np.median(estimates))


def _explore(chain: Chain, sweeps: int) -> list[State]:
    """The later half of a short run, during which the atlases grow."""
    chain.exploring = True
    trail = []
    for sweep in range(sweeps):
        if sweep % SWEEPS_PER_LOOK == 0:
            chain.chart()
        chain.sweep()
        trail.append(chain.state)
    return trail[sweeps // 2 :]
