"""Loopy belief propagation, and Bethe's log Z (Yedidia, Freeman and Weiss 2005).

Messages pass between the variables that a junction tree leaves and the regions over them.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats
from mlxgp_pymc.logic.inference.factor_graph import FactorGraph
from mlxgp_pymc.logic.inference.junction_tree import JunctionTree
from mlxgp_pymc.logic.inference.message_updates import MessageState, RegionGraph, sweep
from mlxgp_pymc.logic.inference.scopes import Nesting, Scopes
from mlxgp_pymc.logic.inference.sum_product import Collected, distribute
from mlxgp_pymc.ragged import items_of, ranges, softmax_rows, starts_of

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

    def touches(self, marked: Bools) -> Bools:
        """(variables,) whether each is in a region with one of the `marked` entries."""
        regions = self.regions.take(
            np.flatnonzero(np.maximum.reduceat(marked, self.regions.firsts))
        )
        return np.bincount(regions.variables, minlength=len(self.cardinalities)) > 0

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

    def distribute(
        self, collected: Collected, joints: Floats, marginals: Floats | float
    ) -> tuple[Floats, Floats]:
        """The probabilities of all separator entries and all states, given the subgraph's own."""
        separators, all_marginals = distribute(self.tree, collected, joints)
        all_marginals[self.states] = marginals
        return separators, all_marginals

    @cached_property
    def factor_graph(self) -> FactorGraph:
        return FactorGraph.of(self.cardinalities, self.regions)

    def centred(self, collected: Collected, unary: Floats) -> tuple[Floats, Floats]:
        """The subgraph's tables and unary terms, with main effects moved from those to these.

        Effects that cancel between tables would otherwise hold every cluster in place.
        """
        interactions, effects = self._interactions(collected)
        unary = unary[self.states] + np.bincount(self.graph.states, effects, len(self.states))
        return interactions, unary

    def propagation_error(self, collected: Collected) -> float:
        """An estimate of the largest error that belief propagation makes; 1 if it may be anything.

        A table's spread bounds how far one of its variables can sway another. If the total sway on
        each variable is below 1 there is one mode (Dobrushin 1968), and the correlations that
        messages neglect are bounded by a geometric series.
        """
        if not len(self.regions.firsts):
            return 0.0
        regions, (interactions, _) = self.regions, self._interactions(collected)
        highest = np.maximum.reduceat(interactions, regions.firsts)
        sways = np.tanh((highest - np.minimum.reduceat(interactions, regions.firsts)) / 2)
        sways *= regions.arities - 1
        total = np.bincount(regions.variables, sways[regions.table_of_items()]).max()
        return min(float(total * sways.max() / (2 - 2 * total)), 1.0) if total < 1 else 1.0

    def _interactions(self, collected: Collected) -> tuple[Floats, Floats]:
        """The tables less their main effects, and (message entries,) those; 0 in a hard table."""
        tables, regions, graph = self.tables(collected), self.regions, self.graph
        sizes = np.diff(regions.firsts, append=len(tables))
        is_soft = np.minimum.reduceat(tables, regions.firsts) > -np.inf
        shares = np.where(is_soft.repeat(sizes), tables / sizes.repeat(sizes), 0.0)
        nesting, widths = _message_nesting(graph), np.diff(graph.slots)
        effects = nesting.marginalise(shares, len(graph.states)) * widths.repeat(widths)
        return nesting.add(-effects, tables.copy()), effects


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
    cavities = join_zeros(beliefs.take(graph.states, axis=1) - split_zeros(messages))
    return _message_nesting(graph).add(cavities, tables)


def _message_nesting(graph: RegionGraph) -> Nesting:
    """Each message as a table within its region."""
    each = Scopes.singles(graph.regions.variables, graph.slots[:-1])
    return Nesting(graph.cardinalities, each, graph.regions, graph.regions.table_of_items())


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
