"""What the hard rules allow: a feasible world, or the reason there is none.

States are literals in the direct encoding (Walsh 2000), for Glucose (Audemard and Simon 2009).
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.inference.factor_graph import FactorGraph, ScoredWorld, gibbs_sweep
from mlxgp_pymc.logic.inference.scopes import Scopes, log_tables
from mlxgp_pymc.logic.network import Network
from mlxgp_pymc.ragged import argmax_rows, rows_of

MOST_CONFLICTS = 500_000
# What a search may spend when there is another way to go on.
FEW_CONFLICTS = 5_000
MOST_ROUNDS = 100
MOST_REPAIR_SWEEPS = 1000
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


class Undecided(ValueError):
    """A search gave up."""


def feasible_world(network: Network, rng: np.random.Generator | None = None) -> Ints:
    """A world that obeys the hard rules: a random one, or one that leans to the unary terms."""
    return world_like(network, network.unary if rng is None else rng.random(len(network.unary)))


def world_like(network: Network, liking: Floats) -> Ints:
    """A feasible world, trying first the states with the most `liking`: (total states,)."""
    return next(worlds_like(network, [liking]))


def worlds_like(network: Network, likings: Iterable[Floats]) -> Iterator[Ints]:
    """`world_like` for each of `likings`."""
    allowed, solver = network.unary > -np.inf, None
    for liking in likings:
        wish = argmax_rows(np.where(allowed, liking, -np.inf), network.offsets)
        if network.log_score(wish) > -np.inf:
            yield wish
            continue
        wished, solver = np.zeros(len(allowed), dtype=bool), solver or _solver_of(network)
        wished[network.offsets[:-1] + wish] = True
        try:
            chosen = _choose(solver, wished, FEW_CONFLICTS)
        except Undecided:
            # A learning solver cannot count, and is lost among exclusions that local search is not.
            if _repair(network, wish):
                yield wish
                continue
            chosen = _choose(solver, wished, MOST_CONFLICTS)
        if chosen is None:
            raise find_contradiction(network)
        yield argmax_rows(chosen * (1.0 + wished), network.offsets)


def impossible_states(network: Network, suspects: Bools | None = None) -> Bools:
    """(total states,) states that no feasible world has, as far as a bounded search proves it.

    With `suspects`, the other states are known to be possible.
    """
    impossible = network.unary == -np.inf
    unseen = np.ones(len(impossible), dtype=bool) if suspects is None else suspects.copy()
    if not network.hard_blocks or not (unseen & ~impossible).any():
        return impossible
    solver = _solver_of(network)
    with suppress(Undecided):
        for _ in range(MOST_ROUNDS):
            if not unseen.all():
                solver.add_clause((np.flatnonzero(unseen) + 1).tolist())
            if (chosen := _choose(solver, unseen, FEW_CONFLICTS)) is None:
                if unseen.all():
                    raise find_contradiction(network)
                return unseen
            unseen &= ~chosen
    if suspects is None:
        feasible_world(network)
    else:  # by unit propagation alone
        solver, states = _solver_of(network), np.flatnonzero(unseen).tolist()
        impossible[states] |= _off_main_thread(
            solver, lambda: [not solver.propagate([state + 1])[0] for state in states]
        )
    return impossible


def find_contradiction(network: Network) -> Contradiction:
    """A small set of hard groundings and facts that an infeasible network cannot satisfy."""
    # Each variable's evidence, and each grounding, gets a switch that the solver may blame.
    states, count = len(network.unary), len(network.cardinalities)
    solver = _solver_of(network, switched=True)
    facts = np.unique(rows_of(network.offsets)[network.unary == -np.inf]).tolist()
    groundings = [
        (block, grounding)
        for block, factors in enumerate(network.factors)
        if network.weights[factors.rule] == np.inf
        for grounding in range(len(factors.variables))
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
    for block in network.hard_blocks:
        (count, arity), false = block.variables.shape, np.argwhere(~block.truth)
        states = (offsets[block.variables][:, None, :] + false).reshape(count * len(false), arity)
        forbid(states, switch + np.arange(count).repeat(len(false)))
        switch += count
    return solver


def _repair(network: Network, world: Ints) -> bool:
    """Min-conflicts search in place (Minton et al. 1992), with noise. Says whether it succeeded."""
    rng = np.random.default_rng(world)
    tables = Scopes.of_blocks(network.hard_blocks)
    graph = FactorGraph.of(np.array(network.cardinalities, dtype=np.int64), tables)
    values = np.maximum(log_tables(network.hard_blocks, network.weights), -1.0)
    chain = ScoredWorld.at(graph, values, np.where(network.unary > -np.inf, 0.0, -np.inf), world)
    for beta in np.resize([4.0, 8.0, 16.0, 32.0], MOST_REPAIR_SWEEPS):
        gibbs_sweep(chain, beta, rng.random(len(world)))
        if not values[chain.entries].any():
            return True
    return False


def _choose(solver: Any, wished: Bools, conflicts: int) -> Bools | None:
    """The states of a solution that tries `wished` ones first, or None if there is no solution."""
    literals = np.arange(1, len(wished) + 1)
    solver.set_phases(np.where(wished, literals, -literals).tolist())
    return np.array(solver.get_model()) > 0 if _satisfiable(solver, [], conflicts) else None


def _satisfiable(solver: Any, switches: list[int], conflicts: int = MOST_CONFLICTS) -> bool:
    solver.conf_budget(conflicts)
    answer = _off_main_thread(solver, lambda: solver.solve_limited(switches, expect_interrupt=True))
    if answer is None:
        raise Undecided(
            f"Could not tell whether any world obeys the hard rules within {conflicts:,} "
            "dead ends of search. Give some of them a weight instead."
        )
    return answer


def _off_main_thread(solver: Any, search: Callable[[], Any]) -> Any:
    """On the main thread PySAT would take over Ctrl-C, and Glucose stops only at a restart."""
    solver.clear_interrupt()
    searcher = ThreadPoolExecutor(1)
    try:
        return searcher.submit(search).result()
    finally:
        solver.interrupt()
        searcher.shutdown(wait=False)
