"""pyAgrum's approximate engines on a ground network.

They take only Bayesian networks, so each factor becomes an observed child of its variables.
"""

import numpy as np
import pyagrum as gum

ENGINES = {"propagation": gum.LoopyBeliefPropagation, "Gibbs": gum.GibbsSampling}


def run(cardinalities, starts, variables, firsts, values, seconds):
    """Each engine's marginals after at most `seconds`. Factors are as in `pyagrum_tree`."""
    network, count = gum.BayesNet(), len(cardinalities)
    for variable, states in enumerate(cardinalities.tolist()):
        network.add(gum.RangeVariable(f"v{variable}", "", 0, states - 1))
        network.cpt(variable).fillWith(1 / states)
    factors = zip(np.split(variables, starts[1:-1]), np.split(values, firsts[1:-1]), strict=True)
    for number, (scope, table) in enumerate(factors):
        child = network.add(gum.RangeVariable(f"f{number}", "", 0, 1))
        for variable in scope[::-1].tolist():
            network.addArc(variable, child)
        network.cpt(child).fillWith(np.column_stack([1 - table, table]).ravel().tolist())

    answers = {}
    for name, make in ENGINES.items():
        gum.initRandom(1)
        engine = make(network)
        engine.setEvidence(dict.fromkeys(range(count, network.size()), 1))
        engine.setMaxTime(seconds)
        try:
            engine.makeInference()
            answers[name] = np.concatenate([engine.posterior(i).toarray() for i in range(count)])
        except gum.GumException:
            answers[name] = np.full(cardinalities.sum(), np.nan)
    return answers
