"""The rules' side of EM: their normaliser, and the learning of the weights marked `?`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats
from mlxgp_pymc.logic.inference import Contradiction, Engine, Solution, engine_for
from mlxgp_pymc.logic.learning import PRIOR_SD
from mlxgp_pymc.mlxgp.gate.gate import Gate

LONGEST_STEP, HALVINGS = 3.0, 6
TILT = 5.0


def paired_engine(gate: Gate) -> Engine:
    """An engine for the gate that also takes terms on consecutive sites."""
    later = 1 + np.flatnonzero(np.diff(gate.sites.group) == 0)
    pairwise = np.zeros((len(later), gate.n_experts, gate.n_experts))
    network = replace(gate.network, pairs=np.column_stack([later - 1, later]), pairwise=pairwise)
    return engine_for(network, budget=gate.engine.budget)


@dataclass(frozen=True)
class RulePrior:
    """The distribution over worlds before any measurement, among the experts that are in use.

    Attributes
    ----------
    gate
        Its own weights are the centre of the learned weights' prior.
    engine
        The gate's own, or its `paired_engine`.
    weights : (rules,)
    in_use : (experts,)
    curvature : (learned, learned)
        Of log Z by the learned weights, as BFGS has estimated it; None before the first step.
    """

    gate: Gate
    engine: Engine
    weights: Floats
    in_use: Bools
    curvature: Floats | None = None

    def using(self, in_use: Bools) -> Self:
        """Among these experts, or among all if the hard rules need more."""
        if (in_use == self.in_use).all():
            return self
        other = replace(self, in_use=in_use, curvature=None)
        try:
            other.solution  # noqa: B018
        except Contradiction:
            if in_use.all():
                raise
            return self.using(np.ones_like(in_use))
        return other

    def solve(
        self, unary: Floats, stay: Floats | None = None, start: Solution | None = None
    ) -> Solution:
        """With log likelihoods: `unary`, (sites, experts), and for each pair of consecutive sites
        what `stay`, (pairs, experts), adds if both have that expert."""
        pairwise = None if stay is None else stay[:, :, None] * np.eye(len(self.in_use))
        total = self.gate.network.unary + self._exclusions
        total[: unary.size] += unary.ravel()
        return self.engine.solve(total, self.weights, start, pairwise=pairwise)

    def marginals(self, solution: Solution) -> Floats:
        """(sites, experts) the probabilities of the network's first variables."""
        n_sites = self.gate.sites.count
        return solution.marginals[: n_sites * len(self.in_use)].reshape(n_sites, -1)

    @cached_property
    def solution(self) -> Solution:
        """Of the rules and the evidence alone."""
        silent = np.zeros((self.gate.sites.count, len(self.in_use)))
        level = self.solve(silent)
        if self.engine.exact:
            return level
        # With nothing to break the tie between experts, belief propagation stays at a symmetric
        # point that can miss most of Z. So it also starts from one expert everywhere.
        tilted = self.solve(silent + TILT * (np.arange(len(self.in_use)) == self.in_use.argmax()))
        return max(level, self.solve(silent, start=tilted), key=lambda found: found.log_z)

    @cached_property
    def transitions(self) -> Floats:
        """(sites, experts, experts) the chance of each expert, given the one at the site before."""
        chances = np.repeat(self.marginals(self.solution)[:, None], len(self.in_use), axis=1)
        if len(pairs := self.engine.network.pairs):
            joint = self.solution.pair_marginals()
            total = np.einsum("sjk->sj", joint)[:, :, None]
            chances[pairs[:, 1]] = joint / np.where(total > 0, total, 1.0)
        return chances

    @cached_property
    def log_normaliser(self) -> float:
        """log Z, less the log Occam factor of the learned weights."""
        log_z = self.solution.log_z + float(self._strayed @ self._strayed) / (2 * PRIOR_SD**2)
        if self.curvature is None:
            return log_z
        narrowing = np.eye(len(self.curvature)) + PRIOR_SD**2 * self.curvature
        return log_z + np.linalg.slogdet(narrowing)[1] / 2

    def stepped(self, posterior: Solution, least_gain: float) -> Self:
        """After one BFGS step towards the weights under which `posterior` is typical.

        log Z is the same function at every step of EM, so its curvature is carried along.
        """
        learned, curvature = self.gate.learned, self.curvature
        if not (learned.any() and self.engine.exact):
            return self
        if curvature is None:
            curvature = np.diag(self._variances(self.solution) + self._variances(posterior)) / 2
        wanted = self._counts_in(posterior)
        gradient = wanted - self._counts - self._strayed / PRIOR_SD**2
        step = np.linalg.solve(curvature + np.eye(len(wanted)) / PRIOR_SD**2, gradient)
        step *= LONGEST_STEP / np.abs(step).max(initial=LONGEST_STEP)
        for _ in range(HALVINGS if gradient @ step > 2 * least_gain else 0):
            weights = self.weights.copy()
            weights[learned] += step
            # The copy is updated in place, so that `moved` keeps the solution that it has cached.
            moved = replace(self, weights=weights, curvature=(updated := curvature.copy()))
            if moved._fit_to(wanted) > self._fit_to(wanted):
                updated += _bfgs_update(curvature, step, moved._counts - self._counts)
                return moved
            step /= 2
        return self if curvature is self.curvature else replace(self, curvature=curvature)

    @cached_property
    def _exclusions(self) -> Floats:
        return self.gate.exclusions(np.flatnonzero(~self.in_use))

    @cached_property
    def _without_evidence(self) -> Solution:
        """The weights are learned from the evidence too, so it is no part of their normaliser."""
        if not self.gate.network.unary.any():
            return self.solution
        return self.engine.solve(self._exclusions, self.weights)

    @cached_property
    def _counts(self) -> Floats:
        return self._counts_in(self._without_evidence)

    def _counts_in(self, solution: Solution) -> Floats:
        """(learned,) the expected true groundings."""
        network, learned = self.engine.network, self.gate.learned
        blocks = [block for block in network.factors if learned[block.rule]]
        if not all(np.array_equal(block.variables, network.pairs) for block in blocks):
            return solution.expected_counts()[learned]
        # Persistence has a block for each expert, and one sum over the pairs serves them all.
        changes, counts = solution.pair_marginals().sum(axis=0), np.zeros(len(learned))
        for block in blocks:
            counts[block.rule] += changes[block.truth].sum()
        return counts[learned]

    @property
    def _strayed(self) -> Floats:
        return self.weights[self.gate.learned] - self.gate.network.weights[self.gate.learned]

    def _fit_to(self, counts: Floats) -> float:
        """The learned weights' log posterior, given these true groundings, up to a constant."""
        strayed = self._strayed
        return (
            float(strayed @ (counts - strayed / (2 * PRIOR_SD**2))) - self._without_evidence.log_z
        )

    def _variances(self, solution: Solution) -> Floats:
        """(learned,) of the counts of true groundings, were those independent."""
        totals = np.zeros(len(self.weights))
        for block in self.engine.network.factors:
            totals[block.rule] += len(block.variables)
        counts, totals = self._counts_in(solution), totals[self.gate.learned]
        return np.maximum(counts * (1 - counts / np.maximum(totals, 1)), 0.0)


def _bfgs_update(curvature: Floats, step: Floats, change: Floats) -> Floats | float:
    """What the `change` in the gradient over a `step` adds to the curvature."""
    expected = curvature @ step
    seen, foreseen = float(change @ step), float(expected @ step)
    if min(seen, foreseen) < 1e-9:
        return 0.0
    return np.outer(change, change) / seen - np.outer(expected, expected) / foreseen
