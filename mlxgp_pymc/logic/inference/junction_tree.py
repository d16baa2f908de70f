"""Build a junction tree, by bucket elimination (Dechter 1999), for all that is narrow enough.

Each clique sums out one variable and hands a message over the rest, its separator, to its parent.
Variables that cannot be summed out within the budget form the loopy subgraph. Its factors and the
messages to it are gathered in regions: parentless cliques that sum out nothing.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.compiled import interrupted, jit
from mlxgp_pymc.logic.inference.elimination import HUB_DEGREE, Elimination, eliminate, sweep_levels
from mlxgp_pymc.logic.inference.scopes import Nesting, Scopes
from mlxgp_pymc.logic.inference.sum_product import Collected, TreeLayout, pick
from mlxgp_pymc.ragged import items_of, reduce_rows, rows_of, starts_of

LARGEST_CLIQUE = 2**25
# Up to this many entries a variable, a second ordering would cost more than it could save.
SMALL_CLIQUE = 300
LARGEST_LEAF_SEPARATOR = 256


class JunctionTree(NamedTuple):
    """A junction tree.

    Attributes
    ----------
    cardinalities : (variables,)
    order
        The variable that each clique before the regions sums out.
    loopy
        The other variables.
    cliques, separators
    homes : (factors,)
        The clique that holds each factor.
    layout
    """

    cardinalities: Ints
    order: Ints
    loopy: Ints
    cliques: Scopes
    separators: Scopes
    homes: Ints
    layout: TreeLayout

    def nest(self, factors: Scopes, first: int = 0) -> Nesting:
        """Each in its clique: the tree's own `factors`, or a run of them from the `first`."""
        homes = self.homes[first : first + len(factors.firsts)]
        return Nesting(self.cardinalities, factors, self.cliques, homes)

    def descend(self, collected: Collected, uniforms: Floats, loopy: Ints | int = 0) -> Ints:
        """(worlds, variables) draw what the tree sums out, given the `loopy` variables' states.

        `uniforms` is (worlds, variables summed out).
        """
        worlds = np.zeros((len(uniforms), len(self.cardinalities)), dtype=np.int64)
        worlds[:, self.loopy] = loopy
        _descend(self.cliques, self.cardinalities, collected.conditionals, uniforms, worlds)
        return worlds


def build_tree(
    cardinalities: Ints, factors: Scopes, summing: Scopes, *, keep_singles: bool = False
) -> JunctionTree:
    """The tree of these `summing_cliques`, with regions for what they leave.

    With `keep_singles`, a table over one variable is not gathered into a larger region.
    """
    order = summing.variables[summing.starts[:-1]]
    separating = summing.only(_after_first(summing.starts))

    # Factors and separators alike go to the first clique that sums out one of their variables.
    tables = Scopes.joined([factors, separating])
    homes = _first_steps(len(cardinalities), order, tables.starts, tables.variables)
    sends_nothing = np.concatenate([np.zeros(len(factors.firsts), bool), separating.arities == 0])
    in_loopy = np.flatnonzero((homes == len(order)) & ~sends_nothing)
    regions, region_of = merge_tables(len(cardinalities), tables.take(in_loopy), keep_singles)
    homes[in_loopy] += region_of
    homes[sends_nothing] = -1

    cliques, separators = (
        Scopes.packed(cardinalities, *Scopes.joined([part, regions])[:2])
        for part in (summing, separating)
    )
    parents = np.concatenate([homes[len(factors.firsts) :], np.full(len(regions.firsts), -1)])
    layout = _lay_out(cardinalities, order, cliques, separators, parents)
    loopy = np.flatnonzero(np.bincount(order, minlength=len(cardinalities)) == 0)
    return JunctionTree(
        cardinalities, order, loopy, cliques, separators, homes[: len(factors.firsts)], layout
    )


def summing_cliques(
    cardinalities: Ints,
    factors: Scopes,
    budget: int,
    most_neighbours: int = HUB_DEGREE,
    largest_separator: int = 0,
) -> Scopes:
    """Cliques of at most `budget` entries in all, each of which sums out its first variable.

    They come from plain minimum fill, or from a sweep if that sums out more, or more cheaply.
    """
    count = len(cardinalities)
    attempt = partial(
        eliminate, cardinalities, factors, min(budget, LARGEST_CLIQUE), most_neighbours
    )
    steps = attempt()
    options = [_affordable_cliques(cardinalities, steps, budget, largest_separator)]
    if not is_small(options[0], count) and (steps.fills > 1).any():
        steps = attempt(sweep_levels(count, factors))
        options.append(_affordable_cliques(cardinalities, steps, budget, largest_separator))
    return min(options, key=lambda each: (-len(each.firsts), each.sizes(cardinalities).sum()))


def is_small(cliques: Scopes, variables: int) -> bool:
    """Whether summing cliques cover all the variables too cheaply to look for better."""
    size = int(cliques.firsts[-1:].sum())
    return len(cliques.firsts) == variables and size <= SMALL_CLIQUE * variables


def _after_first(starts: Ints) -> Bools:
    after = np.ones(starts[-1], dtype=bool)
    after[starts[:-1]] = False
    return after


def _first_steps(count: int, order: Ints, starts: Ints, variables: Ints) -> Ints:
    """For each row of variables, the first step that sums one out; `len(order)` if none does."""
    steps = np.full(count, len(order))
    steps[order] = np.arange(len(order))
    return reduce_rows(np.minimum, steps[variables], starts, len(order))


def _affordable_cliques(
    cardinalities: Ints, steps: Elimination, budget: int, largest_separator: int
) -> Scopes:
    """Keep whole components, and the pieces that hang from the loopy subgraph by a small separator.

    Summing out more than that would leave large, overlapping regions, on which belief propagation
    is slower and no more accurate.
    """
    order = steps.variables[steps.starts[:-1]]
    sizes = reduce_rows(np.multiply, cardinalities[steps.variables], steps.starts, 1)
    parents = _first_steps(
        len(cardinalities),
        order,
        steps.starts - np.arange(len(steps.starts)),
        steps.variables[_after_first(steps.starts)],
    )
    limits = np.maximum(LARGEST_LEAF_SEPARATOR * (steps.fills == 0), largest_separator)
    may_hang = (sizes // cardinalities[order] <= limits) | (np.diff(steps.starts) <= 3)
    parent_sizes = np.append(sizes, 0)[parents]
    largest = sizes.max(initial=1)
    while True:
        kept = sizes <= largest
        if len(order) < len(cardinalities) or not kept.all():
            kept = _hanging_subtrees(parents, kept, may_hang)
        # An entry costs seven times as much memory as its link to a child.
        if sizes[kept].sum() + parent_sizes[kept].sum() // 7 <= budget:
            starts = starts_of(np.diff(steps.starts)[kept])
            members = steps.variables[items_of(steps.starts, np.flatnonzero(kept))]
            return Scopes.packed(cardinalities, starts, members)
        largest //= 2


@jit()
def _hanging_subtrees(parents: Ints, small: Bools, may_hang: Bools) -> Bools:
    """The steps at or below a step that may hang and has only small cliques under it."""
    count = len(parents)
    kept = small.copy()
    for step in range(count):
        if parents[step] < count and not kept[step]:
            kept[parents[step]] = False
    for step in range(count - 1, -1, -1):
        under_kept = parents[step] < count and kept[parents[step]]
        kept[step] = under_kept or (kept[step] and may_hang[step])
    return kept


def merge_tables(count: int, tables: Scopes, keep_singles: bool) -> tuple[Scopes, Ints]:
    """Gather tables over the same variables, or over all but one of another's, into regions.

    Belief propagation would count the evidence that such tables share once for each of them.
    """
    if not len(tables.firsts):
        return tables, tables.firsts
    # A set of variables is known by the sum of its members' random 64-bit codes.
    codes = np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64)
    keys = reduce_rows(np.add, codes[tables.variables], tables.starts, 0)
    keys, examples, key_of = np.unique(keys, return_index=True, return_inverse=True)
    distinct = tables.take(examples)
    owners = rows_of(distinct.starts)
    less_one = keys[owners] - codes[distinct.variables]
    places = np.searchsorted(keys, less_one) % len(keys)
    found = (keys[places] == less_one) & (distinct.arities[owners] > 2 * keep_singles)
    hosts = np.arange(len(keys))
    hosts[places[found]] = owners[found]
    while (hosts != hosts[hosts]).any():
        hosts = hosts[hosts]
    # In the order of the factors, which keeps neighbours together in memory and in a sweep.
    leaders, region_of = np.unique(examples[hosts], return_inverse=True)
    return tables.take(leaders), region_of[key_of]


def _lay_out(
    cardinalities: Ints, order: Ints, cliques: Scopes, separators: Scopes, parents: Ints
) -> TreeLayout:
    sizes, message_sizes = cliques.sizes(cardinalities), separators.sizes(cardinalities)
    states = np.full(len(parents), -1)
    states[: len(order)] = starts_of(cardinalities)[order]
    # Along a series, cliques lie alike in their parents if their variables are numbered alike.
    children, links = np.flatnonzero(parents >= 0), np.zeros(len(parents), np.int64)
    gaps = order[children] - cliques.variables[cliques.starts[parents[children]]]
    children = children[np.lexsort((gaps, sizes[children], sizes[parents[children]]))]
    nesting = Nesting(cardinalities, separators.take(children), cliques, parents[children])
    links[children], entries = nesting.entries()
    return TreeLayout(
        widths=sizes // message_sizes,
        states=states,
        tables=starts_of(sizes),
        messages=starts_of(message_sizes),
        links=links,
        parents=parents,
        entries=entries,
    )


@jit()
def _descend(
    cliques: Scopes, cardinalities: Ints, conditionals: Floats, uniforms: Floats, worlds: Ints
) -> None:
    for world in range(len(worlds)):
        if interrupted():
            return
        for clique in range(uniforms.shape[1] - 1, -1, -1):
            row, variable = cliques.firsts[clique], cliques.variables[cliques.starts[clique]]
            for item in range(cliques.starts[clique] + 1, cliques.starts[clique + 1]):
                row += cliques.strides[item] * worlds[world, cliques.variables[item]]
            width = cardinalities[variable]
            worlds[world, variable] = pick(conditionals, row, width, uniforms[world, clique])
