"""Answer many small what-if changes to a network at once, each with work local to it.

Every case becomes a small factor graph of its own, and all are solved side by side in one tree.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.inference.belief_propagation import LoopySubgraph
from mlxgp_pymc.logic.inference.junction_tree import (
    LARGEST_CLIQUE,
    build_tree,
    merge_tables,
    summing_cliques,
)
from mlxgp_pymc.logic.inference.local_update import CalibratedTree, CaseTables
from mlxgp_pymc.logic.inference.scopes import Nesting, Scopes, log_tables
from mlxgp_pymc.logic.inference.sum_product import collect, distribute
from mlxgp_pymc.logic.network import Edits, Factors, Network
from mlxgp_pymc.ragged import grouped, items_of, starts_of

GROWTH = 16
ENTRIES_AT_ONCE = 2**21
TABLES_AT_ONCE = 2**19


class SideBySide:
    """One tree over the separate graphs of many cases.

    Attributes
    ----------
    keys : (variables of the tree,)
        Sorted `case * count + variable`, for `count` variables in the original numbering.
    """

    def __init__(self, cardinalities: Ints, local: CaseTables) -> None:
        count, constant = len(cardinalities), local.tables.arities == 0
        tables = local.tables.take(np.flatnonzero(~constant))
        keys = local.cases[~constant][tables.table_of_items()] * count + tables.variables
        self.keys, variables = np.unique(keys, return_inverse=True)
        tables, widths = tables._replace(variables=variables), cardinalities[self.keys % count]
        # A rule may have a table for each state, so those are summed before they meet a clique.
        merged, homes = merge_tables(len(widths), tables, keep_singles=False)
        merged = Scopes.packed(widths, merged.starts, merged.variables)
        values = np.zeros((len(local.values), merged.sizes(widths).sum()))
        self._values = Nesting(widths, tables, merged, homes).add(local.values, values)
        self.tree = build_tree(widths, merged, summing_cliques(widths, merged, LARGEST_CLIQUE))
        self._nesting, self._constants = self.tree.nest(merged), _constants(local)
        self._cases = self.keys // count

    def solve(self, solution: int) -> tuple[Floats, Floats]:
        """(cases,) log Z, and the marginals of all the tree's states, under one row of values."""
        tree, cases = self.tree, self._cases
        unary, log_z = np.zeros(tree.cardinalities.sum()), self._constants[solution].copy()
        potentials = self._nesting.add(self._values[solution], np.zeros(tree.layout.size))
        collected = collect(tree, potentials, unary)
        np.add.at(log_z, cases[tree.cliques.variables[tree.cliques.starts[:-1]]], collected.shifts)
        if not len(tree.loopy):
            return log_z, distribute(tree, collected)[1]
        loopy = LoopySubgraph(tree)
        found = loopy.propagate(collected, unary)
        np.add.at(log_z, cases[tree.loopy], found.log_z)
        return log_z, loopy.distribute(collected, found.joints, found.marginals)[1]


def marginals_after(calibrated: CalibratedTree, edits: Edits) -> Floats:
    """(cases, solutions, states) the marginal of each case's target, had it alone been applied.

    It is NaN where no world is possible.
    """
    network, count, solutions = calibrated.network, len(edits.targets), len(calibrated.weights)
    cardinalities, removed = _all_cardinalities(network, edits), edits.removed_groundings(network)
    added = _additions(network, edits, calibrated.weights)
    answers = np.empty((count, solutions, cardinalities[edits.targets[0]]))
    # Some edits reach across the whole network, so a batch grows only while it stays small.
    first, size = 0, 1 + ENTRIES_AT_ONCE // (1 + calibrated.totals.size)
    while first < count:
        last = min(first + size, count)
        local = _batch(calibrated, added, removed, first, last)
        graphs = SideBySide(cardinalities, local)
        if calibrated.is_exact and len(graphs.tree.loopy) and last - first > 1:
            size = (last - first) // 2  # fewer cases leave each more of the budget to stay exact
            continue
        targets = np.arange(last - first) * len(cardinalities) + edits.targets[first:last]
        states = items_of(starts_of(graphs.tree.cardinalities), graphs.keys.searchsorted(targets))
        for at in range(solutions):
            log_z, marginals = graphs.solve(at)
            answers[first:last, at] = marginals[states].reshape(last - first, -1)
            answers[first:last, at][log_z == -np.inf] = np.nan
        entries = graphs.tree.layout.size + len(local.tables.variables) + local.values.size
        first, size = last, int(np.clip(size * ENTRIES_AT_ONCE // entries, 1, GROWTH * size))
    return answers


def _batch(
    calibrated: CalibratedTree, added: CaseTables, removed: Ints, first: int, last: int
) -> CaseTables:
    """The old and the new tables of the cases from `first` to `last`, numbered from 0."""
    own = np.flatnonzero((added.cases >= first) & (added.cases < last))
    tables, cases = added.tables.take(own), added.cases[own] - first
    is_old = tables.variables < len(calibrated.tree.cardinalities)
    old = calibrated.cover(
        cases[tables.table_of_items()][is_old],
        tables.variables[is_old],
        removed[(removed[:, 0] >= first) & (removed[:, 0] < last)] - np.array([first, 0]),
    )
    return CaseTables.joined(old, CaseTables(tables, added.values, cases))


def weights_after(network: Network, edits: Edits, worlds: Ints) -> tuple[Floats, Ints]:
    """The log weight of each state of each target, given each world.

    That is the added factors, summed over the other new variables, less the removed ones. Summed
    over worlds drawn from the network and normalised, the weights estimate `marginals_after`.

    Returns
    -------
    logs : (views, states)
        A case sees a world only through a few variables, so most worlds look alike to it.
    view_of : (cases, worlds)
        Views are numbered as they first appear.
    """
    cardinalities, count = _all_cardinalities(network, edits), len(edits.targets)
    weights, old, width = network.weights[None], worlds.shape[1], cardinalities[edits.targets[0]]
    removed = edits.removed_groundings(network)
    dropped = Scopes.of_blocks(network.factors).take(removed[:, 1])
    values = log_tables(network.factors, weights)
    changes = CaseTables.joined(
        _additions(network, edits, weights),
        CaseTables(dropped, -np.where(values > -np.inf, values, 0), removed[:, 0]),
    )

    seen = changes.tables.only(changes.tables.variables < old)
    codes = np.random.default_rng(0).integers(2**64, size=len(seen.variables), dtype=np.uint64)
    used, columns = np.unique(seen.variables, return_inverse=True)
    places = changes.cases[seen.table_of_items()], columns
    views = sparse.csr_array((codes, places), (count, len(used))) @ worlds.T[used].astype(np.uint64)
    views += np.arange(count, dtype=np.uint64)[:, None]
    view_of, distinct = pd.factorize(views.ravel())
    examples = np.empty(len(distinct), np.int64)
    examples[view_of] = np.arange(len(view_of))
    tables = np.cumsum(width * np.bincount(changes.cases)[examples // len(worlds)])
    batches = np.split(examples, 1 + np.flatnonzero(np.diff(tables // TABLES_AT_ONCE)))
    logs = [
        _weigh(cardinalities, changes, edits.targets, worlds, *np.divmod(part, len(worlds)))
        for part in batches
    ]
    return np.concatenate(logs), view_of.reshape(count, -1)


def _weigh(
    cardinalities: Ints, changes: CaseTables, targets: Ints, worlds: Ints, cases: Ints, draws: Ints
) -> Floats:
    """(pairs, states) solve one copy of a case for each pair (case, draw) and target state."""
    old, width = worlds.shape[1], cardinalities[targets[0]]
    states = np.tile(np.arange(width), len(cases))
    cases, draws = np.repeat(cases, width), np.repeat(draws, width)
    starts, order = grouped(changes.cases, len(targets))
    tables = changes.tables.take(order[items_of(starts, cases)])
    copies = np.repeat(np.arange(len(cases)), np.diff(starts)[cases])

    owners = tables.table_of_items()
    is_old, is_target = tables.variables < old, tables.variables == targets[cases[copies[owners]]]
    known = np.where(is_target, states[copies[owners]], 0)
    known[is_old] = worlds[draws[copies[owners[is_old]]], tables.variables[is_old]]
    shifts = np.bincount(owners, known * tables.strides, len(copies)).astype(np.int64)
    given = tables.only(~is_old & ~is_target)._replace(firsts=tables.firsts + shifts)
    local = CaseTables(given, changes.values, copies)
    if len(given.variables):
        logs, _ = SideBySide(cardinalities, local).solve(0)
    else:
        [logs] = _constants(local)

    settled = np.flatnonzero(targets[cases] < old)
    differs = worlds[draws[settled], targets[cases[settled]]] != states[settled]
    logs[settled[differs]] = -np.inf
    return logs.reshape(-1, width)


def _all_cardinalities(network: Network, edits: Edits) -> Ints:
    return np.concatenate([network.cardinalities, edits.cardinalities]).astype(np.int64)


def _additions(network: Network, edits: Edits, weights: Floats) -> CaseTables:
    """The added factors under each row of `weights`, and a table of ones for each target."""
    blocks, everyone = [block for block, _ in edits.added], np.arange(len(edits.targets))
    cases = np.concatenate([everyone[:0], *(cases for _, cases in edits.added)])
    ones = np.zeros((len(weights), _all_cardinalities(network, edits).max(initial=1)))
    return CaseTables.joined(
        CaseTables(Scopes.of_blocks(blocks), log_tables(blocks, weights), cases),
        CaseTables(Scopes.singles(edits.targets, 0 * everyone), ones, everyone),
        *(_valued(*each, len(weights)) for each in edits.tables),
    )


def _valued(variables: Ints, logs: Floats, cases: Ints, solutions: int) -> CaseTables:
    shape = np.ones(logs.shape[1:], bool)
    tables = Scopes.of_blocks([Factors(0, variables, shape)])
    tables = tables._replace(firsts=shape.size * np.arange(len(logs)))
    return CaseTables(tables, np.tile(logs.ravel(), (solutions, 1)), cases)


def _constants(local: CaseTables) -> Floats:
    """(solutions, cases) the sum of the tables that have no variable."""
    constant, count = local.tables.arities == 0, local.cases.max() + 1
    cases, logs = local.cases[constant], local.values[:, local.tables.firsts[constant]]
    return np.array([np.bincount(cases, each, count) for each in logs], float)
