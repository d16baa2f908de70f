"""Filtering: each variable's marginal from only the likelihoods up to it, under all the factors.

In a decision diagram that sets the variables in order, it is the forward message with the
likelihoods times the backward message without them (Rabiner 1989).
"""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.logic.inference.choice import LARGEST_BUDGET
from mlxgp_pymc.logic.inference.decision_diagram import compile_diagram, order_around, term_values
from mlxgp_pymc.logic.inference.scopes import Scopes
from mlxgp_pymc.logic.inference.sum_product import TreeLayout, collect
from mlxgp_pymc.logic.network import Network


def filtered_marginals(network: Network, log_likelihood: Floats) -> Floats | None:
    """(steps, states) for the first variables, or None if the factors are too wide in that order.

    `log_likelihood` has the same shape. The network's `pairwise` terms are likelihoods too, and
    each counts from its later variable.
    """
    scopes = Scopes.of_blocks(network.factors).with_pairs(network)
    sequence = order_around(np.arange(len(network.cardinalities)) < len(log_likelihood), scopes)
    if (diagram := compile_diagram(network, scopes, LARGEST_BUDGET, sequence)) is None:
        return None
    silent = replace(network, pairwise=np.zeros_like(network.pairwise))
    without, given = ((diagram.endings @ term_values(n))[diagram.kinds] for n in (silent, network))
    backward = collect(diagram, without, network.unary).messages
    unary = network.unary_plus(log_likelihood)
    logs = _forward(diagram.layout, given, unary, backward)[: log_likelihood.size]
    return softmax(logs.reshape(log_likelihood.shape), axis=1)


@jit()
def _forward(layout: TreeLayout, edges: Floats, unary: Floats, backward: Floats) -> Floats:
    """(total states,) unnormalised logs. The first layer is the last clique."""
    logs, forward = np.full(len(unary), -np.inf), np.full(len(backward), -np.inf)
    forward[-1] = 0.0
    for clique in range(len(layout.widths) - 1, -1, -1):
        for edge in range(layout.tables[clique + 1] - layout.tables[clique]):
            node, state = divmod(edge, layout.widths[clique])
            state += layout.states[clique]
            weight = forward[layout.messages[clique] + node] + unary[state]
            weight += edges[layout.tables[clique] + edge]
            if clique:
                child = layout.entries[layout.links[clique - 1] + edge]
                forward[child] = np.logaddexp(forward[child], weight)
                weight += backward[child]
            logs[state] = np.logaddexp(logs[state], weight)
        if clique:
            following = forward[layout.messages[clique - 1] : layout.messages[clique]]
            following -= following.max()
    return logs
