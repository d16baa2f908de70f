"""pyAgrum's junction tree on a ground network: build it, and find every marginal."""

import numpy as np
import pyagrum as gum

from benchmarks.harness import timed


def run(cardinalities, starts, variables, firsts, values):
    """A factor's scope is a stretch of `variables`, and its table one of `values`, in C order."""
    scopes = [scope.tolist() for scope in np.split(variables, starts[1:-1])]
    tables = [table.tolist() for table in np.split(values, firsts[1:-1])]
    measured = timed(lambda: solve(cardinalities.tolist(), scopes, tables))
    return {"marginals": measured.value, "seconds": measured.seconds}


def solve(cardinalities, scopes, tables):
    field = gum.MarkovRandomField()
    for variable, states in enumerate(cardinalities):
        field.add(gum.RangeVariable(f"v{variable}", "", 0, states - 1))
    field.beginTopologyTransformation()
    for scope, table in zip(scopes, tables, strict=True):
        factor = gum.Tensor()
        for variable in reversed(scope):
            factor.add(field.variable(variable))
        field.addFactor(factor.fillWith(table))
    field.endTopologyTransformation()
    inference = gum.ShaferShenoyMRFInference(field)
    inference.setNumberOfThreads(1)
    inference.makeInference()
    return np.concatenate([inference.posterior(i).toarray() for i in range(len(cardinalities))])
