"""Filtering: each variable's marginal from only the likelihoods up to it, under all the factors.

In a decision diagram that sets the variables in order, it is the forward message with the
likelihoods times the backward message without them (Rabiner 1989).
"""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.logic.inference.choice import LARGEST_BUDGET
from mlxgp_pymc.logic.inference.decision_diagram import compile_diagram, order_around, term_values
from mlxgp_pymc.logic.inference.diagram_engine import forward_pass
from mlxgp_pymc.logic.inference.scopes import Scopes
from mlxgp_pymc.logic.inference.sum_product import collect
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
    logs = forward_pass(diagram.layout, given, unary, backward)[1][: log_likelihood.size]
    return softmax(logs.reshape(log_likelihood.shape), axis=1)
