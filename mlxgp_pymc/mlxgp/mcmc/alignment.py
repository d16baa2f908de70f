"""Give experts that the model does not tell apart the same role in every draw."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.mlxgp.mcmc.target import ChainState, TargetDensity
from mlxgp_pymc.mlxgp.mcmc.trace import DrawArrays
from mlxgp_pymc.mlxgp.problem import Problem

MAX_PASSES = 20
VARIANCE_FLOOR = 1e-2  # in prior variances


def relabelled(target: TargetDensity, state: ChainState, order: Ints) -> ChainState:
    """The state in which expert `order[k]` has become expert k."""
    at, renamed = state.at, np.argsort(order)
    world = np.concatenate([renamed[at.world[: target.n_sites]], at.world[target.n_sites :]])
    unconstrained, unused = [at.unconstrained[k] for k in order], frozenset(renamed[[*at.unused]])
    return target.changed(state, world=world, unconstrained=unconstrained, unused=unused)


def transpositions(alike: list[list[int]], n_experts: int) -> Iterator[Ints]:
    """Orders that swap two experts. Together they generate every order within the classes."""
    for first, *others in alike:
        for other in others:
            order = np.arange(n_experts)
            order[[first, other]] = other, first
            yield order


def relabelled_like(
    target: TargetDensity, state: ChainState, other: ChainState, alike: list[list[int]]
) -> ChainState:
    """`state`, with its interchangeable experts named as in `other`."""
    theirs, ours = (np.array([fit.rows.ravel() for fit in each.fits]) for each in (other, state))
    order = best_order(theirs @ (ours.T * 1.0), alike)
    return state if (np.diff(order) == 1).all() else relabelled(target, state, order)


def aligned(problem: Problem, trace: DrawArrays, alike: list[list[int]]) -> DrawArrays:
    """The draws, with each class of `alike` experts permuted so that each keeps one role.

    Stephens' (2000) relabelling: alternate between describing each role, by its sites and its
    hyperparameters, and giving each draw the order that fits those descriptions best. Roles are
    then named in the order in which they first lead, as in `fit`.
    """
    worlds, unconstrained = trace.worlds.copy(), list(trace.unconstrained)
    experts, draws = worlds[:, : problem.gate.sites.count], np.arange(len(trace))[:, None]
    for members in alike:
        given = experts[:, None] == np.array(members)[:, None]
        stacked = np.stack([unconstrained[k] for k in members], axis=1)
        order = _align_class(given, stacked / problem.processes[members[0]].parameters.scale)
        given, stacked = given[draws, order], stacked[draws, order]
        for role, k in enumerate(members):
            experts[given[:, role]], unconstrained[k] = k, stacked[:, role]
    return replace(trace, worlds=worlds, unconstrained=tuple(unconstrained))


def _align_class(given: Bools, features: Floats) -> Ints:
    """`given` is (draws, members, sites), and `features` is (draws, members, size)."""
    draws = np.arange(len(given))[:, None]
    # The first description is one draw: the average of unaligned draws tells no role from another.
    roles_given, roles_features = given[-1:], features[-1:]
    order = np.zeros(given.shape[:2], int)
    for _ in range(MAX_PASSES):
        share = (roles_given.sum(axis=0) + 0.5) / (len(roles_given) + 1)
        variance = roles_features.var(axis=0) + VARIANCE_FLOOR + 1 / len(roles_features)
        misfit = (features[:, None] - roles_features.mean(axis=0)[:, None]) ** 2 / variance[:, None]
        agreement = np.einsum("rs,des->dre", np.log(share), given) - 0.5 * misfit.sum(axis=-1)
        previous = order
        order = np.array([linear_sum_assignment(table, maximize=True)[1] for table in agreement])
        roles_given, roles_features = given[draws, order], features[draws, order]
        if np.array_equal(order, previous):
            break
    leads = roles_given.mean(axis=0) > 0.5
    first = np.where(leads.any(axis=1), leads.argmax(axis=1), leads.shape[1])
    return order[:, np.argsort(first, kind="stable")]


def best_order(agreement: Floats, alike: list[list[int]]) -> Ints:
    """For each role, the expert that should take it, given `agreement` (roles, experts)."""
    order = np.arange(len(agreement))
    for members in map(np.array, alike):
        within = agreement[np.ix_(members, members)]
        order[members] = members[linear_sum_assignment(within, maximize=True)[1]]
    return order
