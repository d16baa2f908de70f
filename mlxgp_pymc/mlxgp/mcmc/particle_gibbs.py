"""Particle Gibbs (Andrieu, Doucet and Holenstein 2010): redraw every site's expert at once.

It applies to a sequence in which every expert's function is a Markov process.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.conditioning import normal_log_density
from mlxgp_pymc.gp.solvers import kalman
from mlxgp_pymc.logic.network import Network
from mlxgp_pymc.mlxgp.mcmc.particle_filter import SwitchingSystem, draw_backward, filter_forward
from mlxgp_pymc.mlxgp.mcmc.target import ChainState, TargetDensity, accepts


class Particles(NamedTuple):
    """The particles at one set of hyperparameters, and their estimate of log p(theta, y)."""

    theta: Sequence[Floats]
    system: SwitchingSystem
    filtered: tuple[Floats, Floats]
    log_evidence: float


def is_markov(target: TargetDensity) -> bool:
    """Whether every expert has a state-space form that runs in the order of the sites."""
    outputs = [process.output for process in target.processes]
    return len(outputs) > 1 and all(
        output.solver_class is kalman.StateSpace and (np.diff(output.points.site) > 0).all()
        for output in outputs
    )


def particle_gibbs(
    rng: np.random.Generator,
    target: TargetDensity,
    state: ChainState,
    proposed: Sequence[Floats] | None = None,
) -> ChainState:
    """Particle Gibbs under the rules between consecutive sites, then a test for all other terms.

    `proposed`, from a symmetric proposal, holds other hyperparameters. It is judged with the sites'
    experts summed out, so it need not suit the present ones.
    """
    network, n_sites = target.network, target.n_sites
    links = _links(network, state.world, n_sites)
    links += target.tilt[: n_sites * target.n_experts].reshape(n_sites, 1, -1)
    current = _filtered(rng, target, links, state.theta, state.world[:n_sites])
    if proposed is not None:
        other = _filtered(rng, target, links, proposed, state.world[:0])
        current = other if accepts(rng, other.log_evidence - current.log_evidence) else current
    path = draw_backward(current.system, *current.filtered, rng.random(n_sites))
    if proposed is None and np.array_equal(path, state.world[:n_sites]):
        return state
    proposal = target.state(np.concatenate([path, state.world[n_sites:]]), current.theta, state)
    new, old = (
        network.log_score(each.world) + each.extra - _sum_along(links, each.world[:n_sites])
        for each in (proposal, state)
    )
    return proposal if accepts(rng, new - old) and proposal.log_density > -np.inf else state


def _filtered(
    rng: np.random.Generator,
    target: TargetDensity,
    links: Floats,
    theta: Sequence[Floats],
    path: Ints,
) -> Particles:
    system = _system(target, links, theta)
    weights, filters = filter_forward(system, path, rng.random((*links.shape[:2], 2)))
    per_expert = zip(target.processes, theta, strict=True)
    log_prior = sum(process.parameters.log_prior(own)[0] for process, own in per_expert)
    return Particles(
        theta, system, (weights, filters), log_prior + np.logaddexp.reduce(weights[-1])
    )


def _sum_along(links: Floats, path: Ints) -> float:
    return links[np.arange(len(path)), np.concatenate([[0], path[:-1]]), path].sum()


def _links(network: Network, world: Ints, n_sites: int) -> Floats:
    """(sites, experts, experts): the factors on no sites but t - 1 and t, given the atoms."""
    n_experts = network.cardinalities[0]
    before, here = np.indices((n_experts, n_experts))
    links = network.unary[: n_sites * n_experts].reshape(n_sites, -1)[:, here]
    for block in network.factors:
        sites = np.where(block.variables < n_sites, block.variables, -1)
        last = sites.max(axis=1, initial=-1, keepdims=True)
        is_link = ((sites < 0) | (sites >= last - 1)).all(axis=1) & (last[:, 0] >= 0)
        sites, last, atoms = (
            a[is_link].T[..., None, None] for a in (sites, last, world[block.variables])
        )
        states = np.where(sites < 0, atoms, np.where(sites == last, here, before))
        table = block.log_table(network.weights[block.rule])
        np.add.at(links, last.ravel(), table[tuple(states)])
    return links


def _system(target: TargetDensity, links: Floats, theta: Sequence[Floats]) -> SwitchingSystem:
    """The experts in state-space form. A site with no `y` leaves every state as it is."""
    shape = target.n_sites, target.n_experts
    moves, shocks = np.zeros((*shape, 3, 3)) + np.eye(3), np.zeros((*shape, 3, 3))
    measured, constants = np.zeros((*shape, 2)), np.zeros(shape)
    for k, (process, own) in enumerate(zip(target.processes, theta, strict=True)):
        output, values = process.output, process.hyperparameters(own)
        points, at = output.points, (output.points.site, k)
        moves[at], shocks[at] = kalman.transitions(
            output.kernel, values, points.x.ravel(), points.group
        )
        y, precision = points.pooled(values["noise"], np.ones(len(points.y)))
        measured[*at, 0], measured[*at, 1] = y - output.mean(values, points.x), precision
        scatter = normal_log_density(
            points.y - y[points.point], values["noise"] ** 2 + points.variance
        )
        constants[at] = np.bincount(points.point, scatter)
    return SwitchingSystem(links + constants[:, None], moves, shocks, measured)
