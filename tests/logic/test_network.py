import numpy as np
from numpy.testing import assert_allclose

from mlxgp_pymc.ragged import softmax_rows
from tests.logic.networks import (
    wide_cases,
)


def test_conditionals_match_the_scores_of_changed_worlds():
    for network, _, truth in wide_cases(12):
        world = truth.worlds[truth.scores.argmax()]
        scores = [
            network.log_score(np.where(np.arange(len(world)) == variable, state, world))
            for variable, count in enumerate(network.cardinalities)
            for state in range(count)
        ]
        expected = softmax_rows(np.array(scores), network.offsets)[0]
        assert_allclose(softmax_rows(network.conditionals(world), network.offsets)[0], expected)
