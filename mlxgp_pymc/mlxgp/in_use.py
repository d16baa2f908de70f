"""The prior on which of several alike experts are in use, as `fit` weighs its modes by it.

Each further expert has fixed prior odds, and the rules are normalised over those in use alone.
Without that, copies of an expert would gain by sharing its switches. The paper's model, with Normal
noise, has no such prior, and in a wide network the normaliser is out of reach.
"""

import math
from contextlib import suppress
from functools import cached_property
from itertools import product

import numpy as np

from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.logic.inference import Contradiction
from mlxgp_pymc.mlxgp.problem import Problem

type Unused = frozenset[int]

# Of one more among alike experts: about what the default rule gives a series that has any change.
LOG_ODDS_OF_USE = 1.0


def log_chance_of_using(count: int, among: int) -> float:
    """The prior probability that `count` of so many alike experts, whichever, are in use."""
    return LOG_ODDS_OF_USE * count - np.logaddexp.reduce(LOG_ODDS_OF_USE * np.arange(1, among + 1))


class InUsePrior:
    """The prior over sets of experts, as the sampler and the PyMC model need it.

    Attributes
    ----------
    classes, members
        The alike experts that it covers: by class, and all together. There may be none.
    """

    def __init__(self, problem: Problem) -> None:
        self._gate, names = problem.gate, {o.likelihood.name for o in problem.outputs.values()}
        is_papers = names == {"normal"} and problem.levels is not True and problem.tempering == 1
        self.classes = problem.interchangeable if self._gate.engine.exact and not is_papers else []
        self.members = [k for members in self.classes for k in members]

    @cached_property
    def choices(self) -> dict[tuple[int, ...], Unused]:
        """Each count in use, by class, that the hard rules allow, with one set that gives it."""
        found = {}
        for counts in product(*(range(1, len(members) + 1) for members in self.classes)):
            pairs = zip(self.classes, counts, strict=True)
            unused = frozenset(k for members, count in pairs for k in members[count:])
            with suppress(Contradiction):
                self._gate.engine.solve(self._gate.network.unary + self._gate.exclusions(unused))
                found[counts] = unused
        return found

    def log_odds(self, unused: Unused) -> float:
        """Of this set, against that in which all are in use."""
        counts = tuple(len(set(members) - unused) for members in self.classes)
        if unused and counts not in self.choices:
            return -np.inf
        n_sets = math.prod(map(math.comb, map(len, self.classes), counts))
        return -LOG_ODDS_OF_USE * len(unused) - math.log(n_sets)

    def draw(self, rng: np.random.Generator) -> Unused:
        shares = np.exp([LOG_ODDS_OF_USE * sum(counts) for counts in self.choices])
        counts = [*self.choices][rng.choice(len(shares), p=shares / shares.sum())]
        pairs = zip(self.classes, counts, strict=True)
        return frozenset(k for members, count in pairs for k in rng.permutation(members)[count:])

    def empty_in(self, world: Ints) -> Unused:
        """The members that have no site."""
        counts = np.bincount(world[: self._gate.sites.count], minlength=self._gate.n_experts)
        return frozenset(k for k in self.members if not counts[k])
