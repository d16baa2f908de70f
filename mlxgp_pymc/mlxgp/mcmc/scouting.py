"""Find the posterior's modes with short pilot chains, before the real ones start.

A flexible expert explains whatever it is first given, so a chain from a random start can settle
where the posterior has no mass to speak of. The scouts' best places give such a chain somewhere to
go during warm-up, and their draws teach the proposals. None of their draws is kept.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mlxgp.mcmc.alignment import relabelled_like
from mlxgp_pymc.mlxgp.mcmc.chain import Chain
from mlxgp_pymc.mlxgp.mcmc.survey import Lead, Survey
from mlxgp_pymc.mlxgp.mcmc.target import State, Target
from mlxgp_pymc.progress import track

SCOUTS = 5
FEWEST_ROUNDS, MOST_ROUNDS = 2, 6
SWEEPS_PER_LOOK = 5
LEADS_PER_SCOUT, STATES_PER_LEAD = 4, 5
NEGLIGIBLE_LOG_MASS = 15.0
DISPERSING_MOVES = 5


class Report(NamedTuple):
    """What one scout found in one round."""

    trail: list[State]
    leads: list[Lead]
    log_mass: float


def scout(
    rng: np.random.Generator,
    target: Target,
    start: State,
    alike: list[list[int]],
    sweeps: int,
    show: bool = False,
) -> tuple[Survey, list[State]]:
    """Explore from `start` and from random places: what was learned, and the best states.

    After each round, scouts in modes of negligible mass start afresh. It ends when none has to.
    """
    survey, survivors = Survey.of_start(target, start, alike), [start]
    reports: list[Report] = []
    for finished in range(1, MOST_ROUNDS + 1):
        fresh = [dispersed(rng, target, start) for _ in range(SCOUTS - len(survivors))]
        latest = [
            _explore(Chain(target, survey, state, rng), sweeps)
            for state in track(survivors + fresh, "Looking for modes", total=SCOUTS, show=show)
        ]
        reports += latest
        best = max(latest, key=lambda report: report.log_mass)
        least = best.log_mass - NEGLIGIBLE_LOG_MASS
        like_best = partial(relabelled_like, target, other=best.trail[-1], alike=alike)
        trails = [list(map(like_best, r.trail)) for r in latest if r.log_mass >= least]
        leads = [lead for report in reports if report.log_mass >= least for lead in report.leads]
        leads = [Lead(like_best(state), worth) for state, worth in leads]
        survey, survivors = survey.taught_by(target, trails, leads), [trail[-1] for trail in trails]
        if finished >= FEWEST_ROUNDS and len(survivors) == SCOUTS:
            break
    return survey, survivors


def dispersed(rng: np.random.Generator, target: Target, start: State) -> State:
    """A world from the rules alone, and hyperparameters from their priors."""
    world = start.world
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


def _explore(chain: Chain, sweeps: int) -> Report:
    """A short run, during which the atlases grow. Its first part is forgotten."""
    trail, leads = [], list[Lead]()
    for sweep in range(sweeps):
        if sweep in (0, sweeps // 4):
            chain.leads = leads = []
        if sweep % SWEEPS_PER_LOOK == 0:
            chain.chart()
        chain.sweep()
        trail.append(chain.state)
    trail = trail[sweeps // 2 :]
    mass = log_mass(chain.target, chain.survey, trail[::SWEEPS_PER_LOOK])
    leads.sort(key=lambda lead: -lead.worth)
    followed = [near for lead in leads[:LEADS_PER_SCOUT] for near in _follow(chain, lead)]
    return Report(trail, followed, mass)


def _follow(chain: Chain, lead: Lead) -> Iterator[Lead]:
    """States around a lead, which may lie at the very edge of its mode."""
    chain.state = lead.state
    for _ in range(STATES_PER_LEAD):
        chain.wander()
        yield Lead(chain.state, lead.worth / STATES_PER_LEAD)
    chain.chart()
