"""Filtering: each variable's marginal from only the likelihoods up to it, under all the factors.

In a decision diagram that sets the variables in order, it is the forward message with the
likelihoods times the backward message without them (Rabiner 1989).
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.logic.inference.choice import LARGEST_BUDGET
from mlxgp_pymc.logic.inference.decision_diagram import compile_diagram, order_around
from mlxgp_pymc.logic.inference.diagram_engine import forward_pass
from mlxgp_pymc.logic.inference.scopes import Scopes
from mlxgp_pymc.logic.inference.sum_product import collect
from mlxgp_pymc.logic.network import Network


def filtered_marginals(networks: Sequence[Network], log_likelihoods: Floats) -> Floats | None:
    """(networks, steps, states) for the first variables; None if they are too wide in that order.

    The networks differ only in their numbers, and `log_likelihoods` has the shape of the answer.
    `pairwise` terms are likelihoods too, and each counts from its later variable.
    """
    first, logs = networks[0], np.empty_like(log_likelihoods)
    scopes = Scopes.of_blocks(first.factors).with_pairs(first)
    sequence = order_around(np.arange(len(first.cardinalities)) < logs.shape[1], scopes)
    if (diagram := compile_diagram(first, scopes, LARGEST_BUDGET, sequence)) is None:
        return None
    for network, log_likelihood, own in zip(networks, log_likelihoods, logs, strict=True):
        silent = replace(network, pairwise=np.zeros_like(network.pairwise))
        backward = collect(diagram, diagram.edges(silent), network.unary).messages
        unary = network.unary_plus(log_likelihood)
        own.flat = forward_pass(diagram.layout, diagram.edges(network), unary, backward)[1]
    return softmax(logs, axis=2)
