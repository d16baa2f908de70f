"""Redraw all the experts of a sequence at once, where every function is a Markov process."""

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.solvers.solver import AMPLITUDE, KERNEL, MEAN, NOISE
from mlxgp_pymc.gp.solvers.state_space import DYNAMICS, FORGOTTEN, StateSpace
from mlxgp_pymc.logic.network import Network
from mlxgp_pymc.mlxgp.sampling.particles import redraw_path
from mlxgp_pymc.mlxgp.sampling.target import State, Target, accepts


def is_markov(target: Target) -> bool:
    """Whether every expert has a state-space form that runs in the order of the sites."""
    return target.n_experts > 1 and all(
        process.solver_class is StateSpace and (np.diff(process.points.site) > 0).all()
        for process in target.processes
    )


def redraw_sequence(rng: np.random.Generator, target: Target, state: State) -> State:
    """Particle Gibbs under the rules between consecutive sites, then a test for all other terms."""
    network, n_sites = target.network, target.n_sites
    links = _links(network, state.world, n_sites)
    links += target.tilt[: n_sites * target.n_experts].reshape(n_sites, 1, -1)
    *system, constants = _system(target, state)
    path, uniforms = state.world[:n_sites], rng.random((n_sites, target.n_experts, 3))
    drawn = redraw_path(path, links + constants[:, None], *system, uniforms)
    if np.array_equal(drawn, path):
        return state
    proposal = target.state(np.concatenate([drawn, state.world[n_sites:]]), state.free, state)
    new, old = (
        network.log_score(each.world) + each.extra - _sum_along(links, each.world[:n_sites])
        for each in (proposal, state)
    )
    return proposal if accepts(rng, new - old) and proposal.log_density > -np.inf else state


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


def _system(target: Target, state: State) -> tuple[Floats, Floats, Floats, Floats]:
    """`moves`, `shocks` and `measured` for `redraw_path`, and the rest of each log likelihood."""
    shape = target.n_sites, target.n_experts
    moves, shocks = np.zeros((*shape, 3, 3)) + np.eye(3), np.zeros((*shape, 3, 4))
    measured, constants = np.zeros((*shape, 2)), np.zeros(shape)
    for k, (process, free) in enumerate(zip(target.processes, state.free, strict=True)):
        theta, points = process.thetas(free), process.points
        rate, series, stationary = DYNAMICS[process.kernel.recipe]
        time = np.diff(points.x[:, 0], prepend=0.0) * rate / theta[KERNEL][0]
        time[(np.diff(points.group, prepend=-1) != 0) | (time > FORGOTTEN)] = FORGOTTEN
        move = np.tensordot(np.exp(-time)[:, None] * time[:, None] ** np.arange(3), series, 1)
        moves[points.site, k] = move
        shock = stationary - move @ stationary @ move.swapaxes(1, 2)
        shocks[points.site, k, :, :3] = theta[AMPLITUDE] ** 2 * shock
        measured[points.site, k, 0] = points.y - theta[MEAN]
        measured[points.site, k, 1] = points.count / theta[NOISE] ** 2
        constants[points.site, k] = points.log_density(points.y, 0.0, theta[NOISE])
    return moves, shocks, measured, constants
