"""What an MLxGP's diagnostics watch: hyperparameters, and assignments and atoms too."""

import numpy as np

from mlxgp_pymc.arrays import Bools
from mlxgp_pymc.mlxgp import labels
from mlxgp_pymc.mlxgp.in_use import InUsePrior
from mlxgp_pymc.mlxgp.mcmc.trace import DrawArrays
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.results.diagnostics import STUCK_DRAWS, Watched, halves

SUSPECTS = 30
STUCK_DOUBT, DOUBT_PROBES, SELDOM = 0.2, 6, 0.05


def watched(problem: Problem, trace: DrawArrays, *, rules_are_all: bool) -> dict[str, Watched]:
    """Each hyperparameter, the worst assignments and the worst atoms.

    Sticking can be judged only if the `rules_are_all`: no other term bears on the world.
    """
    found = {
        process.variable(parameter)[0]: Watched(trace.by_chain(unconstrained[:, place]))
        for process, unconstrained in zip(problem.processes, trace.unconstrained, strict=True)
        for parameter, place in process.parameters.slices.items()
    }
    stuck = _stuck(problem, trace) if rules_are_all else np.zeros(trace.worlds.shape[1], bool)
    names = [f"site {site}" for site in labels.coords(problem)["site"]]
    n_sites = len(names)
    names += problem.gate.variable_names[n_sites:]
    for name, part in {"assignments": slice(n_sites), "atoms": slice(n_sites, None)}.items():
        if len(stuck[part]):
            suspects, indicators = _suspects(trace.by_chain(trace.worlds[:, part]))
            worst = [*np.flatnonzero(stuck[part]), *suspects]
            where = names[part][worst[0]] if worst else ""
            found[name] = Watched(indicators, True, bool(stuck[part].any()), where)
    return found


def _suspects(states: np.ndarray) -> tuple[list[int], Bools]:
    """The variables on whose states the half chains differ most, with those states' indicators."""
    split = halves(states) if states.shape[1] > 1 else states
    shares = np.stack([(split == state).mean(axis=1) for state in range(states.max() + 1)], -1)
    overall = shares.mean(axis=0)
    varies = (overall > 0) & (overall < 1)
    disagreement = shares.var(axis=0)[varies] / (overall * (1 - overall))[varies]
    variables, values = np.argwhere(varies)[np.argsort(-disagreement)[:SUSPECTS]].T
    return variables.tolist(), states[:, :, variables] == values


def _stuck(problem: Problem, trace: DrawArrays) -> Bools:
    """(variables,): never changed within a chain, although the rules and data leave it in doubt.

    R-hat cannot see chains that are all stuck at one value. The doubt is approximate, so it is
    overruled by chains that do change the variable, and seldom.
    """
    stuck = np.zeros(trace.worlds.shape[1], bool)
    starts, in_use = problem.gate.network.offsets[:-1], InUsePrior(problem)
    chains = trace.by_chain(trace.worlds)
    moves = np.ptp(chains, axis=1) > 0
    for chain, draws in enumerate(np.split(np.arange(len(trace)), trace.n_chains)):
        if len(draws) < STUCK_DRAWS:
            break
        doubts = []
        for draw in draws[np.linspace(0, len(draws) - 1, DOUBT_PROBES).astype(int)]:
            world = trace.worlds[draw]
            fits = np.column_stack(
                [
                    p.leave_site_out(unconstrained, rows, powers=problem.powers)
                    for p, unconstrained, rows in trace.at(problem, draw)
                ]
            )
            fits[:, [*in_use.empty_in(world)]] = -np.inf
            doubts.append(1 - problem.gate.solve(fits).marginals[starts + world])
        differs = (chains != chains[chain, 0]).mean(axis=1)
        is_seldom = (moves & (differs < SELDOM)).any(axis=0)
        stuck |= ~moves[chain] & ~is_seldom & (np.min(doubts, axis=0) > STUCK_DOUBT)
    return stuck
