"""The wide core of a junction tree, as a factor graph of its own."""

from functools import cached_property

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.logic.inference.passes import Collected, distribute
from mlxgp_pymc.logic.inference.propagation import Propagated, channels_of, propagate
from mlxgp_pymc.logic.inference.ragged import items_of, starts_of
from mlxgp_pymc.logic.inference.sweeps import Channels
from mlxgp_pymc.logic.inference.tree import Tree


class Core:
    """The variables that a tree could not sum out, numbered from 0, and the regions over them.

    Attributes
    ----------
    states : (core states,)
        Their places among the states of the whole graph.
    first_message
        Where the regions' tables start among the tree's messages.
    """

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.cardinalities = tree.cardinalities[tree.core]
        self.states = items_of(starts_of(tree.cardinalities), tree.core)
        self.first_message = tree.wiring.messages[len(tree.order)]
        regions = tree.separators.take(np.arange(len(tree.order), len(tree.wiring.widths)))
        self.regions = regions._replace(
            variables=np.searchsorted(tree.core, regions.variables),
            firsts=regions.firsts - self.first_message,
        )

    @cached_property
    def channels(self) -> Channels:
        return channels_of(self.cardinalities, self.regions)

    def tables(self, collected: Collected) -> Floats:
        """The regions' log tables, with everything outside the core summed into them."""
        return collected.messages[self.first_message :]

    def propagate(
        self, collected: Collected, unary: Floats, start: Floats | None = None
    ) -> Propagated:
        """Belief propagation, given the unary terms of the whole graph."""
        return propagate(self.channels, self.tables(collected), unary[self.states], start)

    def distribute(self, collected: Collected, propagated: Propagated) -> tuple[Floats, Floats]:
        """The probabilities of all clique entries and all states of the whole graph."""
        joints, marginals = distribute(self.tree, collected, propagated.joints)
        marginals[self.states] = propagated.marginals
        return joints, marginals
