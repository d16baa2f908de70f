"""Sum-product on a junction tree (Lauritzen and Spiegelhalter 1988; Dawid 1992).

The upward pass works in logs. The downward pass gives probabilities, or draws worlds.
"""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.logic.inference.interrupts import interrupted
from mlxgp_pymc.logic.inference.junction_tree import JunctionTree, TreeLayout
from mlxgp_pymc.logic.inference.scopes import Scopes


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
    tree: JunctionTree, potentials: Floats, unary: Floats, *, maximise: bool = False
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
    tree: JunctionTree, collected: Collected, regions: Floats | float
) -> tuple[Floats, Floats]:
    """The probabilities of all clique entries and all states, given those of the regions' entries.

    The states of the loopy variables are left at zero.
    """
    layout = tree.layout
    joints = collected.conditionals.copy()
    joints[layout.tables[len(tree.order)] :] = regions
    marginals = np.zeros(tree.cardinalities.sum())
    _distribute(layout, len(tree.order), joints, np.zeros(layout.messages[-1]), marginals)
    return joints, marginals


def descend(tree: JunctionTree, collected: Collected, worlds: Ints, uniforms: Floats) -> Ints:
    """Draw, in place, every variable of the tree given the loopy ones in `worlds`.

    Parameters
    ----------
    worlds : (worlds, variables)
    uniforms : (worlds, variables that the tree sums out)
    """
    _descend(tree.cliques, tree.cardinalities, collected.conditionals, uniforms, worlds)
    return worlds


@jit(error_model="numpy")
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
        to_parent = layout.tables[layout.parents[clique]] - layout.links[clique]
        for link in range(layout.links[clique], layout.links[clique + 1]):
            tables[to_parent + link] += messages[layout.entries[link]]


@jit(error_model="numpy")
def _distribute(
    layout: TreeLayout, steps: int, tables: Floats, separators: Floats, marginals: Floats
) -> None:
    for clique in range(steps - 1, -1, -1):
        if layout.parents[clique] < 0:
            separators[layout.messages[clique]] = 1.0
        to_parent = layout.tables[layout.parents[clique]] - layout.links[clique]
        for link in range(layout.links[clique], layout.links[clique + 1]):
            separators[layout.entries[link]] += tables[to_parent + link]

        width, state, row = layout.widths[clique], layout.states[clique], layout.tables[clique]
        for slot in range(layout.messages[clique], layout.messages[clique + 1]):
            for k in range(width):
                tables[row + k] *= separators[slot]
                marginals[state + k] += tables[row + k]
            row += width
        # Rounding must not lift a certain state above 1, nor leave it below.
        total = 0.0
        for k in range(width):
            total += marginals[state + k]
        for k in range(width):
            marginals[state + k] /= total


@jit()
def _descend(
    cliques: Scopes, cardinalities: Ints, conditionals: Floats, uniforms: Floats, worlds: Ints
) -> None:
    for world in range(len(worlds)):
        if interrupted():
            return
        for clique in range(uniforms.shape[1] - 1, -1, -1):
            row = cliques.firsts[clique]
            for item in range(cliques.starts[clique] + 1, cliques.starts[clique + 1]):
                row += cliques.strides[item] * worlds[world, cliques.variables[item]]
            variable, left = cliques.variables[cliques.starts[clique]], uniforms[world, clique]
            for k in range(cardinalities[variable]):
                if conditionals[row + k] > 0.0:
                    worlds[world, variable] = k
                    left -= conditionals[row + k]
                    if left < 0.0:
                        break
