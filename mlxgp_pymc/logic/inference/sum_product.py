"""Sum-product on a junction tree (Lauritzen and Spiegelhalter 1988; Dawid 1992).

The upward pass works in logs. The downward pass gives probabilities, or draws worlds.
"""

from typing import NamedTuple, Protocol

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import interrupted, jit


class TreeLayout(NamedTuple):
    """What the passes over a tree read. Children come before parents, and regions come last.

    Attributes
    ----------
    widths : (cliques,)
        States of the variable summed out, which runs fastest in the clique's table; 1 in a region.
    states : (cliques,)
        Where that variable's states start among all states; -1 in a region.
    tables, messages : (cliques + 1,)
        Each clique's stretch of all clique tables, and of all messages.
    links : (cliques,)
        Where each clique's `entries` start. Cliques that lie alike in their parents share them.
    parents : (cliques,)
        -1 for none.
    entries
        For each entry of the parent's table, the matching entry of the clique's message.
    """

    widths: Ints
    states: Ints
    tables: Ints
    messages: Ints
    links: Ints
    parents: Ints
    entries: Ints

    @property
    def size(self) -> int:
        """The entries of all clique tables."""
        return int(self.tables[-1])


class SummingTree(Protocol):
    """A junction tree or a decision diagram, which sums out the variables in `order`."""

    @property
    def cardinalities(self) -> Ints: ...
    @property
    def order(self) -> Ints: ...
    @property
    def layout(self) -> TreeLayout: ...


class Collected(NamedTuple):
    """What the upward pass leaves.

    Attributes
    ----------
    conditionals : (clique entries,)
        The probability of each clique's own variable given its separator.
    messages : (separator entries,)
        In logs, each with a maximum of 0. A region's message is its whole table.
    shifts : (cliques,)
        What was taken out of each message. With no regions, they sum to log Z.
    """

    conditionals: Floats
    messages: Floats
    shifts: Floats


def collect(
    tree: SummingTree, potentials: Floats, unary: Floats, *, maximise: bool = False
) -> Collected:
    """Sum the variables out, or with `maximise` pick their best states, from the leaves up.

    Parameters
    ----------
    potentials : (clique entries,)
        The sum of the log factors in each clique. They are overwritten.
    unary : (total states,)
    """
    layout = tree.layout
    collected = Collected(potentials, np.empty(layout.messages[-1]), np.empty(len(layout.widths)))
    _collect(layout, unary, maximise, *collected)
    return collected


def distribute(
    tree: SummingTree, collected: Collected, regions: Floats | float = 1.0
) -> tuple[Floats, Floats]:
    """The probabilities of all separator entries and all states, given those of the regions.

    The states of the loopy variables are left at zero.
    """
    layout = tree.layout
    separators, marginals = np.zeros(layout.messages[-1]), np.zeros(tree.cardinalities.sum())
    separators[layout.messages[len(tree.order)] :] = regions
    _distribute(layout, len(tree.order), collected.conditionals, separators, marginals)
    return separators, marginals


@jit(_nrt=False, error_model="numpy")
def _collect(
    layout: TreeLayout,
    unary: Floats,
    maximise: bool,
    tables: Floats,
    messages: Floats,
    shifts: Floats,
) -> None:
    for clique in range(len(layout.widths)):
        if not clique % 16 and interrupted():
            return
        width, state = layout.widths[clique], layout.states[clique]
        # Unary terms lose their maximum first, or a common -1e6 would cost six digits.
        level = 0.0 if state < 0 else -np.inf
        for k in range(width if state >= 0 else 0):
            if not unary[state + k] <= level and level == level:  # a NaN stays, to be reported
                level = unary[state + k]
        offset = level if level > -np.inf else 0.0

        row, peak = layout.tables[clique], -np.inf
        for slot in range(layout.messages[clique], layout.messages[clique + 1]):
            top, best = -np.inf, 0
            for k in range(width):
                if state >= 0:
                    tables[row + k] += unary[state + k] - offset
                if tables[row + k] > top:
                    top, best = tables[row + k], k
            total = 1.0
            for k in range(width):
                if k == best:
                    tables[row + k] = 1.0
                elif maximise or tables[row + k] == -np.inf:
                    tables[row + k] = 0.0
                else:
                    tables[row + k] = np.exp(tables[row + k] - top)
                    total += tables[row + k]
            if total != 1.0:
                top += np.log(total)
                scale = 1.0 / total
                for k in range(width):
                    tables[row + k] *= scale
            messages[slot] = top
            peak = max(peak, top)
            row += width

        shifts[clique] = peak + level
        if peak > -np.inf:
            for slot in range(layout.messages[clique], layout.messages[clique + 1]):
                messages[slot] -= peak
        parent, own = layout.parents[clique], layout.messages[clique]
        to_link = layout.links[clique] - layout.tables[parent]
        for entry in range(layout.tables[parent], layout.tables[parent + 1] if parent >= 0 else 0):
            tables[entry] += messages[own + layout.entries[to_link + entry]]


@jit(_nrt=False, error_model="numpy")
def _distribute(
    layout: TreeLayout, steps: int, conditionals: Floats, separators: Floats, marginals: Floats
) -> None:
    for clique in range(steps - 1, -1, -1):
        parent, link, own = layout.parents[clique], layout.links[clique], layout.messages[clique]
        if parent < 0:
            separators[own] = 1.0
        else:
            to_parent, width = layout.tables[parent] - link, layout.widths[parent]
            for slot in range(layout.messages[parent], layout.messages[parent + 1]):
                for each in range(link, link + width):
                    joint = separators[slot] * conditionals[to_parent + each]
                    separators[own + layout.entries[each]] += joint
                link += width

        width, state, total = layout.widths[clique], layout.states[clique], 0.0
        for k in range(width):
            entry, marginal = layout.tables[clique] + k, 0.0
            for slot in range(layout.messages[clique], layout.messages[clique + 1]):
                marginal, entry = marginal + separators[slot] * conditionals[entry], entry + width
            marginals[state + k], total = marginal, total + marginal
        # Rounding must not lift a certain state above 1, nor leave it below.
        for k in range(width):
            marginals[state + k] /= total


@jit(inline="always")
def pick(conditionals: Floats, row: int, width: int, uniform: float) -> int:
    """The state in which a `uniform` number falls, given one row of probabilities."""
    state = 0
    for k in range(width):
        if uniform >= 0.0 and conditionals[row + k] > 0.0:
            state, uniform = k, uniform - conditionals[row + k]
    return state
