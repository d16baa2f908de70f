"""Blocked Gibbs sampling in the loopy subgraph, with the rest of the tree summed out.

Each block is a forest, and is drawn exactly given the others (Hamze and de Freitas 2004).
"""

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.compiled import interrupted, jit
from mlxgp_pymc.logic.inference.belief_propagation import LoopySubgraph
from mlxgp_pymc.logic.inference.elimination import eliminate
from mlxgp_pymc.logic.inference.factor_graph import ScoredWorld, cluster_move
from mlxgp_pymc.logic.inference.junction_tree import LARGEST_CLIQUE, build_tree, summing_cliques
from mlxgp_pymc.logic.inference.propagating_moves import all_moves, make_moves, moves_of
from mlxgp_pymc.logic.inference.scopes import Scopes
from mlxgp_pymc.logic.inference.sum_product import Collected, collect
from mlxgp_pymc.ragged import grouped, items_of, starts_of

PARTITIONS = 3
MOST_ASCENTS = 20
LARGEST_TIED_CLIQUE = 2**12


class BlockedGibbs:
    """Moves among the loopy subgraph's worlds that leave their distribution unchanged.

    Variables that hard rules tie together share a block, so every feasible world is within reach.
    Where such a set is too wide for a block, its variables also make propagating moves.

    Parameters
    ----------
    collected
        The upward pass for the network's own numbers, which shows which regions are hard.
    clusters
        Whether a sweep also makes a cluster move, which can cross from one mode to another.
    """

    def __init__(self, loopy: LoopySubgraph, collected: Collected, *, clusters: bool) -> None:
        rng = np.random.default_rng(0)
        hard = np.minimum.reduceat(loopy.tables(collected), loopy.regions.firsts) == -np.inf
        units, too_wide = tied_units(loopy.cardinalities, loopy.regions, hard)
        self.loopy, self.tangled, self.clusters = loopy, np.flatnonzero(too_wide), clusters
        self.partitions = [
            split_into_blocks(loopy.cardinalities, loopy.regions, units, rng)
            for _ in range(PARTITIONS)
        ]

    def sweep(
        self, rng: np.random.Generator, world: Ints, collected: Collected, unary: Floats
    ) -> None:
        """Move the subgraph's `world` in place. The order is random, which makes it reversible."""
        values, own = self.loopy.tables(collected), unary[self.loopy.states]
        graph, blocks = self.loopy.factor_graph, self.partitions[rng.integers(PARTITIONS)]
        for turn in rng.permutation(len(blocks) + 1 + self.clusters):
            if turn < len(blocks):
                blocks[turn].update(world, values, own, rng)
            elif turn > len(blocks):
                cluster_move(
                    ScoredWorld.at(graph, *self.loopy.centred(collected, unary), world), 1.0, rng
                )
            elif len(self.tangled):
                variables = rng.permutation(self.tangled)
                turns = rng.integers(1, self.loopy.cardinalities[variables])
                moves = moves_of(variables, turns, rng.random(len(turns)))
                make_moves(
                    ScoredWorld.at(graph, values, own, world), moves, rng.logistic(size=len(moves))
                )

    def maximise(self, world: Ints, collected: Collected, unary: Floats) -> None:
        """Improve the subgraph's `world` in place, until no block or move can."""
        values, unary = self.loopy.tables(collected), unary[self.loopy.states]
        graph, rng = self.loopy.factor_graph, np.random.default_rng(0)
        for _ in range(MOST_ASCENTS):
            before = world.copy()
            if len(self.tangled):
                moves = all_moves(graph, self.tangled, rng)
                make_moves(ScoredWorld.at(graph, values, unary, world), moves, np.zeros(len(moves)))
            for blocks in self.partitions:
                for block in blocks:
                    block.update(world, values, unary, None)
            if (world == before).all():
                return


class GibbsBlock:
    """Some variables of a graph, with a junction tree over the `tables` that touch them."""

    def __init__(self, cardinalities: Ints, members: Ints, tables: Scopes) -> None:
        inside = np.isin(tables.variables, members)
        inner = tables.only(inside)
        self.members = members
        self.states = items_of(starts_of(cardinalities), members)
        self.inner = inner._replace(variables=np.searchsorted(members, inner.variables))
        self.outside = tables.only(~inside).stride_matrix(len(cardinalities))
        cliques = summing_cliques(cardinalities[members], self.inner, 16 * LARGEST_CLIQUE)
        self.tree = build_tree(cardinalities[members], self.inner, cliques)

    def update(
        self, world: Ints, values: Floats, unary: Floats, rng: np.random.Generator | None
    ) -> None:
        """Redraw the members in `world`; with no `rng`, give them their best states."""
        given = self.inner._replace(firsts=self.inner.firsts + self.outside @ world)
        potentials = self.tree.nest(given).add(values, np.zeros(self.tree.layout.size))
        collected = collect(self.tree, potentials, unary[self.states], maximise=rng is None)
        shape = 1, len(self.members)
        uniforms = np.zeros(shape) if rng is None else rng.random(shape)
        world[self.members] = self.tree.descend(collected, uniforms)[0]


def tied_units(cardinalities: Ints, tables: Scopes, hard: Bools) -> tuple[Ints, Bools]:
    """Label the sets of variables that hard tables tie together, which a block should keep whole.

    Returns the labels, and which variables lie in sets too wide for that. Those stand alone.
    """
    count = len(cardinalities)
    units = tables.take(np.flatnonzero(hard)).components(count)
    pieces = tables.table_of_items() * count + units[tables.variables]
    lengths = np.unique(pieces, return_counts=True)[1]
    within_units = tables.variables[np.argsort(pieces, kind="stable")]
    within = Scopes.packed(cardinalities, starts_of(lengths), within_units)
    steps = eliminate(cardinalities, within, LARGEST_TIED_CLIQUE)
    stuck = np.ones(count, dtype=bool)
    stuck[steps.variables[steps.starts[:-1]]] = False
    too_wide = np.isin(units, units[stuck])
    units[too_wide] = count + np.flatnonzero(too_wide)
    return np.unique(units, return_inverse=True)[1], too_wide


def split_into_blocks(
    cardinalities: Ints, tables: Scopes, units: Ints, rng: np.random.Generator
) -> list[GibbsBlock]:
    """A random partition of the variables, in which each block is a forest of whole units."""
    owners, count = tables.table_of_items(), units.max() + 1
    touches = np.unique(units[tables.variables] * len(tables.firsts) + owners)
    touching, touched = np.divmod(touches, len(tables.firsts))
    colours = _colour_forests(
        rng.permutation(count),
        starts_of(np.bincount(touching, minlength=count)),
        touched,
        tables.starts,
        units[tables.variables],
    )[units]
    member_starts, members = grouped(colours, colours.max() + 1)
    item_starts, items = grouped(colours[tables.variables], colours.max() + 1)
    return [
        GibbsBlock(cardinalities, variables, tables.take(np.unique(owners[own])))
        for variables, own in zip(
            np.split(members, member_starts[1:-1]), np.split(items, item_starts[1:-1]), strict=True
        )
    ]


@jit()
def _colour_forests(
    order: Ints, unit_starts: Ints, unit_tables: Ints, table_starts: Ints, table_units: Ints
) -> Ints:
    """Give each unit the first colour in which it closes no cycle of tables."""
    count = len(order)
    colours, roots = np.full(count, -1), np.arange(count)
    barred_for = np.full(count + 1, -1)
    met_by, met_through, met = np.full(count, -1), np.full(count, -1), np.empty(count, np.int64)
    for unit in order:
        if interrupted():
            break
        found = 0
        for table in unit_tables[unit_starts[unit] : unit_starts[unit + 1]]:
            for root in table_units[table_starts[table] : table_starts[table + 1]]:
                if colours[root] < 0:
                    continue
                while roots[root] != root:
                    roots[root] = roots[roots[root]]
                    root = roots[root]
                if met_by[root] != unit:
                    met_by[root], met_through[root], met[found] = unit, table, root
                    found += 1
                elif met_through[root] != table:
                    barred_for[colours[root]] = unit
        colour = 0
        while barred_for[colour] == unit:
            colour += 1
        colours[unit] = colour
        for root in met[:found]:
            if colours[root] == colour:
                roots[root] = unit
    return colours
