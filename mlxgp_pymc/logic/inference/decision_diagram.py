"""Compile a network, from the top down, to a decision diagram (Huang and Darwiche 2004).

Variables are set in one order. Two beginnings of a world lead to the same node if they leave the
same demands on the rest, and one that breaks a hard rule leads nowhere. The size so follows the
feasible states and not the width. The layers form a junction tree in the shape of a chain, whose
separators are the nodes, so the same passes solve it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.inference.conjunctions import (
    BROKEN,
    TAIL,
    Conjunctions,
    Patterns,
    advance,
    conjunctions_of,
)
from mlxgp_pymc.logic.inference.elimination import HUB_DEGREE
from mlxgp_pymc.logic.inference.scopes import Scopes
from mlxgp_pymc.logic.inference.sum_product import TreeLayout
from mlxgp_pymc.logic.network import Factors, Network
from mlxgp_pymc.progress import track
from mlxgp_pymc.ragged import reduce_rows, starts_of

# Against the budget of entries, this many words that are kept, or tests that are run, count as one.
WORDS_AN_ENTRY, TESTS_AN_ENTRY = 4, 64
# Once under way, compiling stops if this share of the layers left would not fit at the pace so far.
FORESIGHT = 0.25
FORCE_ROUNDS = 8
REACH = 3  # tables, through which a variable follows a leading one


class DecisionDiagram(NamedTuple):
    """A layer for each variable. The edges of a layer are the entries of one clique.

    Attributes
    ----------
    cardinalities : (variables,)
    order : (variables,)
        As they are summed out: the last layer first.
    layout
    kinds : (entries,)
    endings : (kinds, terms)
        The terms that each kind of edge adds, as in `term_values`.
    nodes
        For each layer, and after the last, (nodes, words) the tails that are matched.
    conjunctions
    """

    cardinalities: Ints
    order: Ints
    layout: TreeLayout
    kinds: Ints
    endings: sparse.csr_array
    nodes: list[Ints]
    conjunctions: Conjunctions

    def edges(self, network: Network) -> Floats:
        """(entries,) the log weight of each, less that of a world in which all groundings hold."""
        return (self.endings @ term_values(network))[self.kinds]


def term_values(network: Network) -> Floats:
    """(terms,) what each adds: a broken hard rule, each false grounding, each entry of a pair."""
    return np.concatenate(
        [[-np.inf], *costs_of(network.factors, network.weights), network.pairwise.ravel()]
    )


def costs_of(blocks: Sequence[Factors], weights: Floats) -> Iterator[Floats]:
    """For each block, (groundings,) what a false one adds to the log score."""
    return (np.full(len(block.variables), -weights[block.rule]) for block in blocks)


def violations(
    block: Factors, weights: Floats, layers: Ints, first_term: int, anchor: tuple[Ints, int]
) -> Patterns:
    """Where a block is false, given the `layers` of its variables.

    Groundings with no variable are tested at the `anchor`: their layers, and its number of states.
    """
    count, false = len(block.variables), ~block.truth
    if not false.ndim:
        layers, false = np.broadcast_to(anchor[0], count)[:, None], np.full(anchor[1], false)
    is_hard = weights[block.rule] == np.inf
    terms = np.full(count, BROKEN) if is_hard else first_term + np.arange(count)
    return Patterns(layers, false, terms)


def compile_diagram(
    network: Network, scopes: Scopes, budget: int, sequence: Ints | None = None
) -> DecisionDiagram | None:
    """The diagram, or None if it would exceed `budget` entries. `scopes` are all the tables.

    The variables are set in the order of `sequence`, if it is given.
    """
    if sequence is None:
        sequence = _variable_order(len(network.cardinalities), scopes)
    widths = np.array(network.cardinalities, dtype=np.int64)[sequence]
    conjunctions = conjunctions_of(_patterns(network, sequence), budget)
    if conjunctions is None:
        return None
    starts = np.searchsorted(conjunctions.layers, np.arange(len(sequence) + 1)).tolist()
    opens, words = conjunctions.openings()[conjunctions.tests[:, TAIL]] > 0, conjunctions.words
    nodes: list[Ints] = [np.zeros((1, words), dtype=np.int64)]
    edges, spent = [], 0.0
    for layer in track(range(len(widths)), "Listing feasible states", total=len(widths)):
        tests, count = slice(starts[layer], starts[layer + 1]), len(nodes[-1])
        cost = count * max(widths[layer], words / WORDS_AN_ENTRY)
        foreseen = FORESIGHT * spent * (len(widths) / layer - 1) if spent > budget / 16 else 0
        if spent + cost + foreseen > budget or 2 * words * count * widths[layer] > budget:
            return None
        following, *found = advance(
            nodes[-1], conjunctions.tests[tests], opens[tests], widths[layer]
        )
        nodes.append(following)
        edges.append(found)
        groups = (found[1].max() + 1) // widths[layer]
        run = groups * (tests.stop - tests.start)
        spent += max(cost, run / TESTS_AN_ENTRY, found[2].size / 2 / WORDS_AN_ENTRY)
    return _assemble(network, sequence[::-1], edges[::-1], nodes, conjunctions)


def order_around(is_leading: Bools, scopes: Scopes) -> Ints:
    """The leading variables as numbered, each followed by those that it is the first to reach."""
    never, tables = len(is_leading), scopes.table_of_items()
    times = np.where(is_leading, np.arange(never), never)
    for _ in range(REACH):
        earliest = reduce_rows(np.minimum, times[scopes.variables], scopes.starts, never)
        unplaced = times[scopes.variables] == never
        np.minimum.at(times, scopes.variables[unplaced], earliest[tables[unplaced]])
    return np.argsort(times, kind="stable")


def _variable_order(count: int, scopes: Scopes) -> Ints:
    """As numbered, by Cuthill and McKee (1969), or by FORCE (Aloul, Markov and Sakallah 2003).

    The one whose tables span the fewest layers is taken.
    Hubs come first in all, and a chain runs the way that it is numbered.
    """
    links = scopes.adjacency(count)
    degrees = np.diff(links.indptr)
    is_hub = degrees > HUB_DEGREE + 4 * np.median(degrees)
    hubs, others = np.flatnonzero(is_hub), np.flatnonzero(~is_hub)
    banded = _cuthill_mckee(links[others][:, others])

    def span(sequence: Ints) -> int:
        layers = np.argsort(sequence)[scopes.variables]
        lasts = reduce_rows(np.maximum, layers, scopes.starts, 0)
        return int((lasts - reduce_rows(np.minimum, layers, scopes.starts, 0)).sum())

    # Each variable moves to the mean of the centres of its tables.
    incidence, forced = scopes.stride_matrix(count)[:, others].astype(bool), banded
    arities, tables = incidence.sum(axis=1).clip(1), incidence.sum(axis=0) + 1
    for _ in range(FORCE_ROUNDS):
        places = np.argsort(forced)
        centres = (incidence @ places / arities @ incidence + places) / tables
        forced = np.argsort(centres, kind="stable")
    orders = others, others[banded], others[forced]
    return min((np.append(hubs, order) for order in orders), key=span)


def _cuthill_mckee(links: sparse.csr_array) -> Ints:
    """Each component in turn, from one end, in the direction in which it is numbered."""
    (count, labels), size = connected_components(links, directed=False), links.shape[0]
    # SciPy starts at the least linked variable, and from the middle there would be two fronts. A
    # first pass finds an end of each component, and a leaf that is hung there starts the second.
    first = reverse_cuthill_mckee(links, symmetric_mode=True)
    ends = first[np.unique(labels[first], return_index=True)[1]]
    leaves = sparse.csr_array((np.ones(count, bool), (np.arange(count), ends)), (count, size))
    hung = sparse.block_array([[links, leaves.T], [leaves, None]], format="csr")
    banded = reverse_cuthill_mckee(hung, symmetric_mode=True)
    banded = banded[banded < size]
    component, places = labels[banded], np.arange(size)
    centred = places - (np.bincount(component, places) / np.bincount(component))[component]
    direction = np.where(np.bincount(component, centred * banded) < 0, -1, 1)
    return banded[np.lexsort((places * direction[component], component))]


def _patterns(network: Network, sequence: Ints) -> Iterator[Patterns]:
    layers, term = np.argsort(sequence), BROKEN + 1
    anchor = layers[sequence[0]], network.cardinalities[sequence[0]]
    for block in network.factors:
        yield violations(block, network.weights, layers[block.variables], term, anchor)
        term += len(block.variables)
    yield from entry_patterns(layers[network.pairs], network.pairwise, term)


def entry_patterns(layers: Ints, logs: Floats, first_term: int) -> Iterator[Patterns]:
    """Tables whose `logs`, (tables, *states), are terms in their own right."""
    for entry, only in enumerate(np.eye(logs[0].size, dtype=bool) if len(logs) else ()):
        terms = first_term + entry + len(only) * np.arange(len(logs))
        yield Patterns(layers, only.reshape(logs.shape[1:]), terms)


def _assemble(
    network: Network, order: Ints, edges: list[list[Ints]], nodes: list[Ints], found: Conjunctions
) -> DecisionDiagram:
    """Lay the layers' `edges`, last first, end to end."""
    children, kinds, ended = zip(*edges, strict=True)
    cardinalities = np.array(network.cardinalities, dtype=np.int64)
    sizes = np.array([len(each) for each in kinds])
    tables, messages = starts_of(sizes), starts_of(sizes // cardinalities[order])
    kind_starts = starts_of(np.array([each.max() + 1 for each in kinds]))
    for layer in range(len(order)):
        kinds[layer][:] += kind_starts[layer]
        ended[layer][:, 0] += kind_starts[layer]
    layout = TreeLayout(
        widths=cardinalities[order],
        states=network.offsets[order],
        tables=tables,
        messages=messages,
        links=tables[1:] - tables[1],
        parents=np.append(np.arange(1, len(order)), -1),
        entries=np.concatenate([kinds[0][:0], *children[1:]]),
    )
    places, shape = np.concatenate(ended).T, (kind_starts[-1], len(term_values(network)))
    endings = sparse.csr_array((np.ones(places.shape[1]), tuple(places)), shape)
    return DecisionDiagram(
        cardinalities, order, layout, np.concatenate(kinds), endings, nodes, found
    )
