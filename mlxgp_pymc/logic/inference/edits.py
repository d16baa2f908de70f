"""Answer many small what-if changes to a network at once, each with work local to it.

Every case becomes a small factor graph of its own, and all are solved side by side in one tree.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.inference.belief_propagation import LoopyBeliefs, LoopySubgraph
from mlxgp_pymc.logic.inference.junction_tree import (
    LARGEST_CLIQUE,
    JunctionTree,
    build_tree,
    merge_tables,
    summing_cliques,
)
from mlxgp_pymc.logic.inference.local_update import CalibratedTree, CaseTables
from mlxgp_pymc.logic.inference.scopes import Nesting, Scopes, log_tables
from mlxgp_pymc.logic.inference.sum_product import Collected, collect, distribute
from mlxgp_pymc.logic.network import Edits, Factors, Network
from mlxgp_pymc.ragged import grouped, items_of, starts_of

FIRST_BATCH, GROWTH = 8, 16
ENTRIES_AT_ONCE = 2**21
TABLES_AT_ONCE = 2**19


class SideBySide(NamedTuple):
    """The upward pass over many separate graphs.

    Attributes
    ----------
    keys : (variables of the tree,)
        Sorted `case * count + variable`, for `count` variables in the original numbering.
    log_z : (cases,)
    """

    tree: JunctionTree
    keys: Ints
    collected: Collected
    propagated: LoopyBeliefs | None
    log_z: Floats

    def marginals(self) -> Floats:
        if self.propagated is None:
            return distribute(self.tree, self.collected)[1]
        _, marginals, joints, *_ = self.propagated
        return LoopySubgraph(self.tree).distribute(self.collected, joints, marginals)[1]


def marginals_after(network: Network, calibrated: CalibratedTree, edits: Edits) -> Floats:
    """(cases, states) the marginal of each case's target, had that case alone been applied.

    It is NaN for a case with no possible world.
    """
    cardinalities, count = _all_cardinalities(network, edits), len(edits.targets)
    added, removed = _additions(network, edits), edits.removed_groundings(network)
    answers = []
    first, size = 0, FIRST_BATCH
    while first < count:
        last = min(first + size, count)
        local = _batch(calibrated, added, removed, first, last)
        solved = _side_by_side(cardinalities, local)
        if calibrated.is_exact and solved.propagated and last - first > 1:
            size = (last - first) // 2  # fewer cases leave each more of the budget to stay exact
            continue
        targets = np.arange(last - first) * len(cardinalities) + edits.targets[first:last]
        offsets = starts_of(solved.tree.cardinalities)
        states = items_of(offsets, np.searchsorted(solved.keys, targets))
        answers.append(solved.marginals()[states].reshape(last - first, -1))
        answers[-1][solved.log_z == -np.inf] = np.nan
        # Some edits reach across the whole network, so a batch grows only while it stays small.
        entries = solved.tree.size + len(local.tables.variables)
        first, size = last, int(np.clip(size * ENTRIES_AT_ONCE // entries, 1, GROWTH * size))
    return np.concatenate(answers)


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


def weights_after(network: Network, edits: Edits, worlds: Ints) -> Floats:
    """(worlds, cases, states) the log weight of each state of each target, given each world.

    That is the added factors, summed over the other new variables, less the removed ones. Summed
    over worlds drawn from the network and normalised, the weights estimate `marginals_after`.
    """
    cardinalities, count = _all_cardinalities(network, edits), len(edits.targets)
    if not count:
        return np.zeros((len(worlds), 0, 0))
    added, old, width = _additions(network, edits), worlds.shape[1], cardinalities[edits.targets[0]]
    removed = edits.removed_groundings(network)
    dropped = Scopes.of_blocks(network.factors).take(removed[:, 1])
    values = log_tables(network.factors, network.weights)
    changes = CaseTables.joined(
        added, CaseTables(dropped, -np.where(values > -np.inf, values, 0), removed[:, 0])
    )

    # A case sees a world only through a few variables, so most worlds look alike to it.
    seen = changes.tables.only(changes.tables.variables < old)
    codes = np.random.default_rng(0).integers(2**64, size=len(seen.variables), dtype=np.uint64)
    viewer = sparse.csr_array(
        (codes, (changes.cases[seen.table_of_items()], seen.variables)), (count, old)
    )
    views = viewer @ worlds.T.astype(np.uint64) + np.arange(count, dtype=np.uint64)[:, None]
    _, examples, view_of = np.unique(views.ravel(), return_index=True, return_inverse=True)
    tables = np.cumsum(width * np.bincount(changes.cases)[examples // len(worlds)])
    batches = np.split(examples, 1 + np.flatnonzero(np.diff(tables // TABLES_AT_ONCE)))
    logs = np.concatenate(
        [
            _weigh(cardinalities, changes, edits.targets, worlds, *np.divmod(part, len(worlds)))
            for part in batches
        ]
    )
    return logs[view_of].reshape(count, len(worlds), width).swapaxes(0, 1)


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
    logs = _side_by_side(cardinalities, local).log_z if len(given.variables) else _constants(local)

    settled = np.flatnonzero(targets[cases] < old)
    differs = worlds[draws[settled], targets[cases[settled]]] != states[settled]
    logs[settled[differs]] = -np.inf
    return logs.reshape(-1, width)


def _all_cardinalities(network: Network, edits: Edits) -> Ints:
    return np.concatenate([network.cardinalities, edits.cardinalities]).astype(np.int64)


def _additions(network: Network, edits: Edits) -> CaseTables:
    """The added factors, and a table of ones for each target."""
    blocks, everyone = [block for block, _ in edits.added], np.arange(len(edits.targets))
    cases = np.concatenate([everyone[:0], *(cases for _, cases in edits.added)])
    ones = np.zeros(_all_cardinalities(network, edits).max(initial=1))
    return CaseTables.joined(
        CaseTables(Scopes.of_blocks(blocks), log_tables(blocks, network.weights), cases),
        CaseTables(Scopes.singles(edits.targets, 0 * everyone), ones, everyone),
        *(_valued(*each) for each in edits.tables),
    )


def _valued(variables: Ints, logs: Floats, cases: Ints) -> CaseTables:
    shape = np.ones(logs.shape[1:], bool)
    tables = Scopes.of_blocks([Factors(0, variables, shape)])
    return CaseTables(
        tables._replace(firsts=shape.size * np.arange(len(logs))), logs.ravel(), cases
    )


def _constants(local: CaseTables) -> Floats:
    """(cases,) the sum of the tables that have no variable."""
    constant = local.tables.arities == 0
    logs = local.values[local.tables.firsts[constant]]
    return np.bincount(local.cases[constant], logs, local.cases.max() + 1).astype(float)


def _side_by_side(cardinalities: Ints, local: CaseTables) -> SideBySide:
    count, log_z, constant = len(cardinalities), _constants(local), local.tables.arities == 0
    tables = local.tables.take(np.flatnonzero(~constant))
    keys = local.cases[~constant][tables.table_of_items()] * count + tables.variables
    keys, variables = np.unique(keys, return_inverse=True)
    tables, widths = tables._replace(variables=variables), cardinalities[keys % count]
    # A rule may have a table for each state, so they are summed before they meet a large clique.
    merged, homes = merge_tables(len(widths), tables, keep_singles=False)
    merged = Scopes.packed(widths, merged.starts, merged.variables)
    values = np.zeros(merged.sizes(widths).sum())
    Nesting(widths, tables, merged, homes).add(local.values, values)
    tree = build_tree(widths, merged, summing_cliques(widths, merged, LARGEST_CLIQUE))
    potentials = tree.nest(merged).add(values, np.zeros(tree.size))
    unary = np.zeros(tree.cardinalities.sum())
    collected = collect(tree, potentials, unary)
    members = tree.cliques.variables[tree.cliques.starts[:-1]]
    np.add.at(log_z, keys[members] // count, collected.shifts)
    propagated = None
    if len(tree.loopy):
        propagated = LoopySubgraph(tree).propagate(collected, unary)
        np.add.at(log_z, keys[tree.loopy] // count, propagated.log_z)
    return SideBySide(tree, keys, collected, propagated, log_z)
