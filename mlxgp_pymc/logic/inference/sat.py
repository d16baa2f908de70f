"""What the hard rules allow: a feasible world, or the reason there is none.

States are literals in the direct encoding (Walsh 2000), for Glucose (Audemard and Simon 2009).
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.inference.ragged import argmax_rows, rows_of
from mlxgp_pymc.logic.network import Network

MOST_CONFLICTS = 500_000
MOST_ROUNDS = 100
CLAUSES_AT_ONCE = 2**16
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
    chosen = _choose(_solver_of(network), wished)
    if chosen is None:
        raise find_contradiction(network)
    return argmax_rows(chosen * (1.0 + wished), network.offsets)


def impossible_states(network: Network) -> Bools:
    """(total states,) states that no feasible world has, as far as a bounded search proves it."""
    unseen, solver = np.ones(len(network.unary), dtype=bool), _solver_of(network)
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
    # Each variable's evidence, and each grounding, gets a switch that the solver may blame.
    states, count = len(network.unary), len(network.cardinalities)
    solver = _solver_of(network, switched=True)
    facts = np.unique(rows_of(network.offsets)[network.unary == -np.inf]).tolist()
    groundings = [
        (block, grounding)
        for block in _hard_blocks(network)
        for grounding in range(len(network.factors[block].variables))
    ]
    switches = [states + 1 + place for place in [*facts, *range(count, count + len(groundings))]]
    blamed = _small_core(solver, switches)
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


def _solver_of(network: Network, *, switched: bool = False) -> Any:
    """A solver with one literal for each state.

    Every clause forbids a combination of states, so nothing has to stop a variable from having
    several: any one of them will do. If `switched`, a clause holds only under a further literal:
    one for each variable's evidence, then one for each hard grounding.
    """
    from pysat.solvers import Glucose4

    def forbid(states: Ints, switches: Ints) -> None:
        clauses = -1 - (np.column_stack([states, switches]) if switched else states)
        for first in range(0, len(clauses), CLAUSES_AT_ONCE):
            solver.append_formula(clauses[first : first + CLAUSES_AT_ONCE].tolist())

    offsets, excluded = network.offsets, np.flatnonzero(network.unary == -np.inf)
    solver = Glucose4(bootstrap_with=(range(*ends) for ends in pairwise((offsets + 1).tolist())))
    forbid(excluded[:, None], offsets[-1] + rows_of(offsets)[excluded])
    switch = offsets[-1] + len(network.cardinalities)
    for block in (network.factors[index] for index in _hard_blocks(network)):
        (count, arity), false = block.variables.shape, np.argwhere(~block.truth)
        states = (offsets[block.variables][:, None, :] + false).reshape(count * len(false), arity)
        forbid(states, switch + np.arange(count).repeat(len(false)))
        switch += count
    return solver


def _choose(solver: Any, wished: Bools) -> Bools | None:
    """The states of a solution that tries `wished` ones first, or None if there is no solution."""
    literals = np.arange(1, len(wished) + 1)
    solver.set_phases(np.where(wished, literals, -literals).tolist())
    return np.array(solver.get_model()) > 0 if _satisfiable(solver, []) else None


def _satisfiable(solver: Any, switches: list[int]) -> bool:
    solver.conf_budget(MOST_CONFLICTS)
    # On the main thread PySAT would take over Ctrl-C, and Glucose stops only at its next restart.
    solver.clear_interrupt()
    searcher = ThreadPoolExecutor(1)
    try:
        answer = searcher.submit(solver.solve_limited, switches, expect_interrupt=True).result()
    finally:
        solver.interrupt()
        searcher.shutdown(wait=False)
    if answer is None:
        raise ValueError(
            f"Could not tell whether any world obeys the hard rules within {MOST_CONFLICTS:,} "
            "dead ends of search. Give some of them a weight instead."
        )
    return answer


def _hard_blocks(network: Network) -> list[int]:
    return [i for i, block in enumerate(network.factors) if network.weights[block.rule] == np.inf]
