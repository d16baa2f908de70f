"""What the hard rules allow, by a SAT solver: a feasible world, or the reason there is none."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.inference.ragged import argmax_rows, rows_of
from mlxgp_pymc.logic.network import Network

MOST_CONFLICTS = 500_000
MOST_ROUNDS = 100
LARGEST_CORE_TO_SHRINK = 500


class Contradiction(ValueError):
    """No world obeys the hard rules and the evidence.

    Attributes
    ----------
    factors
        (index into `Network.factors`, grounding) of hard groundings that cannot all hold.
    variables
        The variables whose excluded states take part.
    cases
        For edits, the cases that have no possible world.
    """

    def __init__(
        self,
        factors: Sequence[tuple[int, int]] = (),
        variables: Sequence[int] = (),
        cases: Sequence[int] = (),
    ) -> None:
        super().__init__(factors, variables, cases)
        self.factors, self.variables, self.cases = list(factors), list(variables), list(cases)

    def __str__(self) -> str:
        return "No world obeys the hard rules and the evidence."


def feasible_world(network: Network, rng: np.random.Generator | None = None) -> Ints:
    """A world that obeys the hard rules: a random one, or one that leans to the unary terms."""
    return world_like(network, network.unary if rng is None else rng.random(len(network.unary)))


def world_like(network: Network, liking: Floats) -> Ints:
    """A feasible world, trying first the states with the most `liking`: (total states,)."""
    allowed, firsts = network.unary > -np.inf, network.offsets[:-1]
    wish = argmax_rows(np.where(allowed, liking, -np.inf), network.offsets)
    if network.log_score(wish) > -np.inf:
        return wish
    wished = np.zeros(len(allowed), dtype=bool)
    wished[firsts + wish] = True
    with _solver_of(network) as solver:
        chosen = _choose(solver, wished)
    if chosen is None:
        raise find_contradiction(network)
    return argmax_rows(chosen * (1.0 + wished), network.offsets)


def impossible_states(network: Network) -> Bools:
    """(total states,) states that no feasible world has, as far as a bounded search proves it."""
    unseen = np.ones(len(network.unary), dtype=bool)
    with _solver_of(network) as solver:
        for _ in range(MOST_ROUNDS):
            chosen = _choose(solver, unseen)
            if chosen is None:
                if unseen.all():
                    raise find_contradiction(network)
                return unseen
            unseen &= ~chosen
            solver.add_clause((np.flatnonzero(unseen) + 1).tolist())
    return network.unary == -np.inf


def find_contradiction(network: Network) -> Contradiction:
    """A small set of hard groundings and facts that an infeasible network cannot satisfy."""
    from pysat.solvers import Glucose4

    # Each grounding, and each variable's evidence, gets a switch that the solver may blame.
    states, count = len(network.unary), len(network.cardinalities)
    excluded = np.flatnonzero(network.unary == -np.inf)
    fact_switches = states + 1 + rows_of(network.offsets)[excluded]
    groundings: list[tuple[int, int]] = []
    with Glucose4(bootstrap_with=_some_state(network)) as solver:
        solver.append_formula(np.column_stack([-excluded - 1, -fact_switches]).tolist())
        for block in _hard_blocks(network):
            clauses = _forbidden(network, block)
            switches = states + count + len(groundings) + 1 + np.arange(len(clauses))
            switches = np.broadcast_to(switches[:, None, None], (*clauses.shape[:2], 1))
            solver.append_formula(_as_lists(np.concatenate([clauses, -switches], axis=2)))
            groundings += [(block, grounding) for grounding in range(len(clauses))]
        rule_switches = range(states + count + 1, states + count + len(groundings) + 1)
        blamed = _small_core(solver, [*np.unique(fact_switches).tolist(), *rule_switches])
    places = sorted(switch - states - 1 for switch in blamed)
    return Contradiction(
        [groundings[place - count] for place in places if place >= count],
        [place for place in places if place < count],
    )


def _small_core(solver: Any, switches: list[int]) -> list[int]:
    if _satisfiable(solver, switches):
        raise FloatingPointError(
            "The log score overflowed: some weight or likelihood is too large."
        )
    core = solver.get_core()
    for switch in list(core) if len(core) <= LARGEST_CORE_TO_SHRINK else []:
        if switch in core and not _satisfiable(solver, [s for s in core if s != switch]):
            core = solver.get_core()
    return core


@contextmanager
def _solver_of(network: Network) -> Iterator[Any]:
    """A solver with one literal for each state.

    Every constraint forbids a combination of states, so nothing has to stop a variable from having
    several: any one of them will do.
    """
    from pysat.solvers import Glucose4

    with Glucose4(bootstrap_with=_some_state(network)) as solver:
        solver.append_formula((-np.argwhere(network.unary == -np.inf) - 1).tolist())
        for block in _hard_blocks(network):
            solver.append_formula(_as_lists(_forbidden(network, block)))
        yield solver


def _choose(solver: Any, wished: Bools) -> Bools | None:
    """The states of a solution that tries `wished` ones first, or None if there is no solution."""
    literals = np.arange(1, len(wished) + 1)
    solver.set_phases(np.where(wished, literals, -literals).tolist())
    return np.array(solver.get_model()) > 0 if _satisfiable(solver, []) else None


def _satisfiable(solver: Any, switches: list[int]) -> bool:
    solver.conf_budget(MOST_CONFLICTS)
    answer = solver.solve_limited(assumptions=switches)
    if answer is None:
        raise ValueError(
            f"Could not tell whether any world obeys the hard rules within {MOST_CONFLICTS:,} "
            "dead ends of search. Give some of them a weight instead."
        )
    return answer


def _hard_blocks(network: Network) -> list[int]:
    return [i for i, block in enumerate(network.factors) if network.weights[block.rule] == np.inf]


def _some_state(network: Network) -> list[list[int]]:
    bounds = (network.offsets + 1).tolist()
    return [list(range(first, last)) for first, last in pairwise(bounds)]


def _forbidden(network: Network, block: int) -> Ints:
    """(groundings, false entries, arity) a clause against each false entry of each grounding."""
    factors = network.factors[block]
    return -(network.offsets[factors.variables][:, None, :] + np.argwhere(~factors.truth) + 1)


def _as_lists(clauses: Ints) -> list[list[int]]:
    return clauses.reshape(clauses.shape[0] * clauses.shape[1], clauses.shape[2]).tolist()
