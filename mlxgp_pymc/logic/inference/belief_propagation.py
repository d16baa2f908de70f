"""Loopy belief propagation, and Bethe's log Z (Yedidia, Freeman and Weiss 2005).

Messages pass between the variables that a junction tree leaves and the regions over them.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.logic.inference.junction_tree import JunctionTree
from mlxgp_pymc.logic.inference.message_updates import MessageState, RegionGraph, sweep
from mlxgp_pymc.logic.inference.ragged import items_of, ranges, softmax_rows, starts_of
from mlxgp_pymc.logic.inference.scopes import Nesting, Scopes
from mlxgp_pymc.logic.inference.sum_product import Collected, distribute

SWEEPS_IN_A_STAGE = 16
MOST_STAGES = 125
# Full steps are fastest. Each stage in which messages only swing to and fro moves on to the next
# damping, and after the last the run gives up.
DAMPINGS = (0.0, 0.0, 0.5, 0.5, 0.5, 0.75, 0.75, 0.75, *[0.9] * 6, *[0.97] * 6)
LEAST_PROGRESS = 0.25
# A slow run has also settled once a whole stage moves no log message by this much.
STAGE_TOLERANCE = 5e-5


class LoopyBeliefs(NamedTuple):
    """Beliefs at the end of a run.

    Attributes
    ----------
    messages : (message entries,)
        In logs, from regions to variables.
    marginals : (total states,)
    joints : (region entries,)
    log_z : (variables,)
        Each variable's share of Bethe's approximation; -inf where no state is possible.
    converged
    """

    messages: Floats
    marginals: Floats
    joints: Floats
    log_z: Floats
    converged: bool


class LoopySubgraph:
    """The variables that a tree could not sum out, numbered from 0, and the regions over them.

    Attributes
    ----------
    states : (loopy states,)
        Their places among the states of the whole graph.
    first_message
        Where the regions' tables start among the tree's messages.
    """

    def __init__(self, tree: JunctionTree) -> None:
        self.tree = tree
        self.cardinalities = tree.cardinalities[tree.loopy]
        self.states = items_of(starts_of(tree.cardinalities), tree.loopy)
        self.first_message = tree.layout.messages[len(tree.order)]
        regions = tree.separators.take(np.arange(len(tree.order), len(tree.layout.widths)))
        self.regions = regions._replace(
            variables=np.searchsorted(tree.loopy, regions.variables),
            firsts=regions.firsts - self.first_message,
        )

    @cached_property
    def graph(self) -> RegionGraph:
        offsets, widths = starts_of(self.cardinalities), self.cardinalities[self.regions.variables]
        states = ranges(offsets[self.regions.variables], widths)
        return RegionGraph(self.cardinalities, offsets, self.regions, starts_of(widths), states)

    def tables(self, collected: Collected) -> Floats:
        """(region entries,) in logs, with the rest of the tree summed into them."""
        return collected.messages[self.first_message :]

    def propagate(
        self, collected: Collected, unary: Floats, start: Floats | None = None
    ) -> LoopyBeliefs:
        """Pass messages until they settle.

        Parameters
        ----------
        unary : (total states,)
            Of the whole graph.
        start : (message entries,)
            Messages of an earlier run. Their zeros are dropped, since they may no longer hold.
        """
        return _propagate(self.graph, self.tables(collected), unary[self.states], start)

    def distribute(self, collected: Collected, beliefs: LoopyBeliefs) -> tuple[Floats, Floats]:
        """The probabilities of all clique entries and all states of the whole graph."""
        joints, marginals = distribute(self.tree, collected, beliefs.joints)
        marginals[self.states] = beliefs.marginals
        return joints, marginals


def split_zeros(logs: Floats) -> Floats:
    """(2, ...) the finite part and a count of zeros: a form of logs that can be subtracted."""
    is_zero = logs == -np.inf
    return np.stack([np.where(is_zero, 0.0, logs), is_zero])


def join_zeros(parts: Floats) -> Floats:
    """Undo `split_zeros`."""
    return np.where(parts[1] > 0, -np.inf, parts[0])


def beliefs_of(graph: RegionGraph, unary: Floats, messages: Floats) -> Floats:
    """(2, total states) each state's unary term and messages together, with zeros split."""
    arriving = [np.bincount(graph.states, part, len(unary)) for part in split_zeros(messages)]
    return split_zeros(unary) + np.array(arriving)


def add_cavities(graph: RegionGraph, beliefs: Floats, messages: Floats, tables: Floats) -> Floats:
    """Add to each region's table what the rest of the graph says of its variables."""
    regions = graph.regions
    cavities = join_zeros(beliefs.take(graph.states, axis=1) - split_zeros(messages))
    each = Scopes.singles(regions.variables, graph.slots[:-1])
    nesting = Nesting(graph.cardinalities, each, regions, regions.table_of_items())
    return nesting.add(cavities, tables)


def _propagate(
    graph: RegionGraph, tables: Floats, unary: Floats, start: Floats | None
) -> LoopyBeliefs:
    messages = np.zeros(len(graph.states)) if start is None else split_zeros(start)[0]
    converged = _settle(graph, tables, unary, messages)
    beliefs = beliefs_of(graph, unary, messages)
    joints = add_cavities(graph, beliefs, messages, tables.copy())
    with np.errstate(invalid="ignore"):
        joints, region_logs = softmax_rows(joints, np.append(graph.regions.firsts, len(tables)))
        marginals, variable_logs = softmax_rows(join_zeros(beliefs), graph.offsets)
    # log Z = sum of the regions' logs + sum over variables of (1 - degree) * their logs
    regions = graph.regions
    owners = regions.table_of_items()
    shares = region_logs[owners] / regions.arities[owners] - variable_logs[regions.variables]
    log_z = variable_logs + np.bincount(regions.variables, shares, len(variable_logs))
    log_z[np.isnan(log_z)] = -np.inf
    return LoopyBeliefs(messages, marginals, joints, log_z, converged)


def _settle(graph: RegionGraph, tables: Floats, unary: Floats, messages: Floats) -> bool:
    """Update `messages` in place, and say whether they came to rest."""
    finite, zeros = beliefs_of(graph, unary, messages)
    travelled = np.zeros(len(graph.cardinalities))
    seen = np.full(len(graph.regions.firsts), -1.0)
    swings = 0
    for _ in range(MOST_STAGES):
        before, paths = messages.copy(), np.zeros(len(messages))
        state = MessageState(messages, finite, zeros, paths, travelled, seen)
        if sweep(graph, tables, state, DAMPINGS[swings], SWEEPS_IN_A_STAGE):
            return True
        if paths.max() < STAGE_TOLERANCE and not np.isinf(messages[before > -np.inf]).any():
            return True
        moving = (paths > 0) & (messages > -np.inf)
        progress = np.abs(messages[moving] - before[moving]).sum()
        swings += bool(progress < LEAST_PROGRESS * paths.sum())
        if swings == len(DAMPINGS):
            break
    return False
