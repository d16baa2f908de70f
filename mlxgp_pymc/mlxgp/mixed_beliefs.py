"""Beliefs that are a weighted average of others over the same atoms."""

from collections.abc import Sequence

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic import Beliefs
from mlxgp_pymc.logic.queries import Question


class MixedBeliefs(Beliefs):
    """The first of `parts` gives the most probable world."""

    def __init__(self, parts: Sequence[Beliefs], probabilities: Floats) -> None:
        marginals = np.minimum(probabilities @ [part.marginals for part in parts], 1.0)
        super().__init__(parts[0].grounding, marginals, parts[0].method, converged=True, error=0.0)
        self._parts, self._probabilities = parts, probabilities

    def _best_world(self) -> Ints:
        return self._parts[0]._best_world()

    def _probability(self, asked: Question, supposed: Question | None) -> float:
        weights = self._probabilities
        if supposed is not None:
            weights = weights * [part._probability(supposed, None) for part in self._parts]
        if not weights.any():
            return self._parts[0]._probability(asked, supposed)
        pairs = zip(self._parts, weights / weights.sum(), strict=True)
        return sum(share * part._probability(asked, supposed) for part, share in pairs if share)
