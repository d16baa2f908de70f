"""Expectation maximisation for MLxGP: one step from state to state, and the evidence of each."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.gp.optimise import Mode
from mlxgp_pymc.gp.solvers.vecchia import Vecchia
from mlxgp_pymc.mlxgp.em.exact import ExactStep
from mlxgp_pymc.mlxgp.em.expectation import EStep, Expectation, Membership
from mlxgp_pymc.mlxgp.em.initialisation import first_guess
from mlxgp_pymc.mlxgp.em.leave_one_out import LeaveOneOut
from mlxgp_pymc.mlxgp.em.rule_prior import RulePrior, paired_engine
from mlxgp_pymc.mlxgp.em.switching_filter import SwitchingFilter
from mlxgp_pymc.mlxgp.in_use import log_chance_of_using
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.process import optimise_together

# The scoring steps that an expert takes on a new set of rows, unless one gains under this.
FIRST_STEPS, FIRST_GAIN = 8, 1.0
NEGLIGIBLE_SHARE = 0.05  # of the last step's gain: a move that promises less is not made
EXPERTS_PER_STEP = 8  # an E-step's cost grows faster with the experts, so more take longer M-steps
PATCHES, PATCH_SITES = 6, 100
# Steps that keep their direction grow, as in adaptive overrelaxed EM (Salakhutdinov, 2003).
GROWTH, MOST_PACE = 1.5, 3.0
# A state has settled when a step moves so many nats and sites for each expert, and for each site.
SETTLED, SETTLED_PER_SITE = 0.01, 5e-5
# Vecchia's tiles shift at each step, which jolts the evidence by a few nats and the sites a little.
VECCHIA_SLACK = 4.0


class Stride(NamedTuple):
    """The change that an M-step asked for, and the multiple of it that was made."""

    wanted: Floats
    pace: float


@dataclass(frozen=True)
class EMState:
    """Where EM stands.

    Attributes
    ----------
    modes
        Each expert's hyperparameters, with their information.
    e_step, expectation
        The kind of E-step that this run takes, and the last one's result.
    log_evidence
        Laplace's approximation over the hyperparameters, with the experts and atoms summed out.
    gain, change
        What the last step added to it; and its size, in nats or in sites that changed hands.
    strides
        Each expert's last step, if it took one.
    """

    modes: tuple[Mode, ...]
    prior: RulePrior
    e_step: EStep
    expectation: Expectation
    log_evidence: float
    gain: float = np.inf
    change: float = np.inf
    iterations: int = 1
    strides: Mapping[int, Stride] = field(default_factory=dict)

    @property
    def unconstrained(self) -> tuple[Floats, ...]:
        return tuple(mode.unconstrained for mode in self.modes)

    @property
    def weights(self) -> Floats:
        return self.expectation.membership.weights

    @cached_property
    def labels(self) -> Ints:
        """(sites,) the likeliest expert."""
        return self.weights.argmax(axis=1)

    @property
    def share_of_changes(self) -> float:
        """Of the sites whose likeliest expert is not that of the site before."""
        return np.count_nonzero(np.diff(self.labels)) / len(self.labels)

    @property
    def tolerance(self) -> float:
        return SETTLED * len(self.modes) + SETTLED_PER_SITE * len(self.weights)

    @property
    def settled(self) -> bool:
        return self.change < self.tolerance


class EM:
    """EM on one problem.

    Attributes
    ----------
    e_step
        The exact one or the switching filter where they apply, and otherwise `leave_one_out`.
    prior
        Of the rules at their given weights, with every expert in use.
    alike : (experts, experts)
        Whether neither the rules nor the priors tell two apart.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, gate, n_experts = problem, problem.gate, problem.shape[1]
        self.leave_one_out = LeaveOneOut(problem)
        self.e_step: EStep = ExactStep(problem) if problem.is_plain else self.leave_one_out
        engine = paired_engine(gate) if SwitchingFilter.suits(problem) else None
        if engine and (engine.exact or not gate.engine.exact):
            self.e_step = SwitchingFilter(problem)
        else:
            engine = gate.engine
        self.prior = RulePrior(gate, engine, gate.network.weights, np.ones(n_experts, bool))
        self.alike = np.eye(n_experts, dtype=bool)
        for members in problem.interchangeable:
            self.alike[np.ix_(members, members)] = True
        rows = problem.observations
        self._rank = np.empty(rows.n_sites, int)
        self._in_order = pd.unique(rows.site[np.lexsort((*rows.x.T[::-1], rows.group))])
        self._rank[self._in_order] = np.arange(rows.n_sites)
        self._typical = problem.typical.astype(float)
        self._is_vecchia = any(o.solver_class is Vecchia for o in problem.all_outputs)

    def with_typical(self, typical: Bools) -> "EM":
        """The same EM, whose starts take all but these, (outputs, rows), for outliers."""
        other = copy.copy(self)
        other._typical = typical.astype(float)
        return other

    def fit_to(self, expert: int, sites: Bools) -> Mode:
        """One expert fitted, roughly, to those sites alone, or to a few patches of them."""
        process, counted = self.problem.processes[expert], np.cumsum(sites[self._in_order])
        stride = max(counted[-1] // PATCHES, PATCH_SITES)
        sites = sites & (counted % stride < PATCH_SITES)[self._rank]
        weights = sites[self.problem.observations.site] * self._typical
        objective = process.objective(weights, self.problem.powers)
        return objective.optimise(first_guess(process, weights), FIRST_STEPS, FIRST_GAIN)

    def begin(self, labels: Ints, e_step: EStep, last: EMState | None = None) -> EMState:
        """Fit the experts to a division of the sites, and take an E-step.

        `labels` is -1 where it has no opinion. An expert whose sites are as in `last` is not fitted
        again. Nor is one that takes them all, since that fit was a start, and may have stalled.
        One that has no sites goes out of use, unless it is the last of its kind.
        """
        owns = labels == np.arange(len(self.alike))[:, None]
        modes = tuple(
            last.modes[k]
            if last and (own.all() or (own == (last.labels == k)).all())
            else self.fit_to(k, own)
            for k, own in enumerate(owns)
        )
        has_sites, is_first = owns.any(axis=1), ~np.tril(self.alike, -1).any(axis=1)
        in_use = has_sites | (is_first & ~(self.alike & has_sites).any(axis=1))
        inliers = np.broadcast_to(self._typical, (len(owns), *self._typical.shape))
        membership = Membership(1.0 * owns.T, np.zeros(owns.T.shape), inliers)
        prior = (last.prior if last else self.prior).using(in_use)
        return self._expect(modes, prior, e_step, membership, None)

    def step(self, state: EMState, *, together: bool = False) -> EMState:
        """An M-step of Fisher scoring for each expert, then an E-step.

        A prior that depends on other variables is taken alone, as a Normal, unless `together`.
        """
        last, modes, strides, promised = state.expectation, list(state.modes), {}, 0.0
        steps = 1 + len(modes) // EXPERTS_PER_STEP
        least = NEGLIGIBLE_SHARE * max(state.tolerance, np.nan_to_num(state.gain, posinf=0))
        for k in np.flatnonzero(state.prior.in_use).tolist():
            point, before = modes[k].unconstrained, state.strides.get(k)
            mode = state.e_step.objective(k, point, last).optimise(point, steps, least)
            wanted, pace = mode.unconstrained - point, 1.0
            if before:
                has_turned = wanted @ mode.information @ before.wanted < 0
                pace = before.pace / 2 if has_turned else min(GROWTH * before.pace, MOST_PACE)
            modes[k] = mode._replace(unconstrained=point + pace * wanted)
            strides[k] = Stride(wanted, pace)
            promised += pace * mode.gain
        if together:
            everyone = [
                state.e_step.objective(k, u, last) for k, u in enumerate(state.unconstrained)
            ]
            joint = optimise_together(everyone, state.unconstrained)
            modes = [mode._replace(unconstrained=u) for mode, u in zip(modes, joint, strict=True)]
        prior = state.prior.stepped(last.solution, least)
        moved = self._expect(tuple(modes), prior, state.e_step, last.membership, last)
        gain = moved.log_evidence - state.log_evidence
        if gain < -FIRST_GAIN and any(stride.pace > 1 for stride in strides.values()):
            return self.step(replace(state, strides={}), together=together)  # it overshot
        sites = np.abs(moved.weights - state.weights).sum() / 2
        seen = sites / VECCHIA_SLACK if self._is_vecchia else max(sites, abs(gain))
        change = max(seen, least, 0 if together else promised)
        return replace(
            moved, gain=gain, change=change, iterations=state.iterations + 1, strides=strides
        )

    def relabelled(self, state: EMState, order: Ints) -> EMState:
        """The state in which expert k has the part of expert `order[k]`, which is alike."""
        weights, leverage, inliers = vars(state.expectation.membership).values()
        membership = Membership(weights[:, order], leverage[:, order], inliers[order])
        modes, in_use = tuple(state.modes[k] for k in order), state.prior.in_use[order]
        prior = replace(state.prior, in_use=in_use)
        moved = self._expect(modes, prior, state.e_step, membership, None)
        if prior.gate.learned.any() and moved.log_evidence < state.log_evidence - FIRST_GAIN:
            # The learned weights have come to tell these experts apart, so they start again.
            return self._expect(modes, self.prior.using(in_use), state.e_step, membership, None)
        return replace(moved, gain=state.gain, change=state.change, iterations=state.iterations)

    def _expect(
        self,
        modes: tuple[Mode, ...],
        prior: RulePrior,
        e_step: EStep,
        membership: Membership,
        last: Expectation | None,
    ) -> EMState:
        expectation = e_step(tuple(mode.unconstrained for mode in modes), prior, membership, last)
        log_evidence = expectation.log_z - prior.log_normaliser
        for k in np.flatnonzero(prior.in_use):
            # The Occam factor: the prior's density, times the posterior's volume.
            parameters = self.problem.processes[k].parameters
            log_evidence += parameters.log_prior(modes[k].unconstrained)[0] + modes[k].log_volume
        for members in self.problem.interchangeable:
            count = int(prior.in_use[members].sum())
            log_evidence += math.lgamma(1 + count)  # each naming is a mode
            log_evidence += log_chance_of_using(count, len(members))
        return EMState(modes, prior, e_step, expectation, float(log_evidence))
