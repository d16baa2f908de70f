"""New rows under many solutions at once, against each solution's own local update."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mlxgp_pymc.data.table import Table
from mlxgp_pymc.logic.inference import engine_for
from tests.mlxgp.gate.problems import weights_at
from tests.mlxgp.gate.test_new_rows import DATA, RULES, gate


@pytest.mark.parametrize("name", RULES)
def test_many_solutions_answer_as_each_does(name):
    made, rng = (
        gate(RULES[name], DATA.assign(run=DATA.x > 45), group="run"),
        np.random.default_rng(0),
    )
    pairs = np.delete(np.arange(19), 15)[:, None] + [0, 1]
    engine = engine_for(replace(made.network, pairs=pairs, pairwise=np.zeros((18, 3, 3))))
    unaries = made.network.unary + rng.normal(size=(6, len(made.network.unary)))
    solutions = [
        engine.solve(
            unary, made.network.weights * (1 + at % 2), pairwise=rng.normal(size=(18, 3, 3))
        )
        for at, unary in enumerate(unaries)
    ]
    new = pd.DataFrame(
        {"x": [-9, 0, 2.5, 3.5, 25, 46, 46.5, 45, 70], "run": [False] * 5 + [True] * 4}
    )
    new = Table(new)
    expected = [weights_at(made.with_weights(each.weights), new, each) for each in solutions]
    found = made.weights_by_solution(new, solutions)
    np.testing.assert_allclose(found.swapaxes(0, 1), expected, atol=1e-9)
