"""The posterior as a small mixture: rival modes, and draws of the hyperparameters about each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.inference import Engine, Solution
from mlxgp_pymc.mlxgp.em.em import EM, EMState
from mlxgp_pymc.mlxgp.em.expectation import Expectation
from mlxgp_pymc.mlxgp.em.rule_prior import RulePrior
from mlxgp_pymc.mlxgp.gate.gate import Gate
from mlxgp_pymc.mlxgp.problem import Problem

# EM that leaves sites out ends further from the mode, so its importance weights need more draws.
FILTERED_DRAWS, LEFT_OUT_DRAWS = 32, 96
# Beyond these sizes the draws would cost more than the fit, and the data leave little doubt.
MOST_FILTERED, MOST_LEFT_OUT = 3000, 500  # rows times experts
MOST_ENTRIES = 100_000  # of the rules' tables, which every later prediction solves for each draw
# A rival is left out below this, or below the second if it needs more experts than the best mode.
LEAST_PROBABILITY, LEAST_WITH_MORE = 0.005, 0.05
DROPPED_SHARE = 0.05  # of the weight, in draws that every later call would pay for
WIDENING = 1.25  # the information is that of known assignments, so it understates the doubt


@dataclass(frozen=True)
class FittedParameters:
    """What a fit learns that does not belong to any row, so it can be taken to other data.

    Attributes
    ----------
    hyperparameters
        By expert and then by name, in the data's own units.
    rule_weights : (weights,)
        None stands for the gate's own.
    in_use : (experts,)
    """

    hyperparameters: dict[str, dict[str, Floats]]
    rule_weights: Floats | None
    in_use: Bools

    def unconstrained(self, problem: Problem) -> tuple[Floats, ...]:
        """The vector that each of the problem's experts takes."""
        values = self.hyperparameters
        return tuple(p.parameters.unconstrained(values[p.name]) for p in problem.processes)

    def prior(self, gate: Gate, engine: Engine) -> RulePrior:
        weights = gate.network.weights if self.rule_weights is None else self.rule_weights
        return RulePrior(gate, engine, weights, self.in_use)


@dataclass(frozen=True)
class ModeComponent:
    """One setting of the hyperparameters, with the worlds that follow from it.

    Attributes
    ----------
    probability
    unconstrained
        Each expert's hyperparameters.
    influence : (sites, experts)
        The factor on the precision of a site's rows, when an expert predicts.
    outliers : (3, outliers)
        The expert, the output and the row of each measurement that is passed over.
    prior, unary, stay, solution
        What `RulePrior.solve` was given, and its answer.
    """

    probability: float
    unconstrained: tuple[Floats, ...]
    influence: Floats
    outliers: Ints
    prior: RulePrior
    unary: Floats
    stay: Floats | None
    solution: Solution

    @classmethod
    def of(
        cls, unconstrained: Sequence[Floats], prior: RulePrior, found: Expectation
    ) -> "ModeComponent":
        influence = found.membership.of_sites()
        outliers = np.array(np.nonzero(found.membership.inliers < 0.5))
        terms = found.unary, found.stay, found.solution
        return cls(1.0, tuple(unconstrained), influence, outliers, prior, *terms)

    def row_weights(self, problem: Problem) -> Floats:
        """(experts, outputs, rows)."""
        by_row = self.influence[problem.observations.site].T[:, None]
        weights = np.repeat(by_row, len(problem.outputs), axis=1)
        weights[*self.outliers] = 0.0
        return weights

    def parameters(self, problem: Problem) -> FittedParameters:
        pairs = zip(problem.processes, self.unconstrained, strict=True)
        values = {process.name: process.parameters.values(vector) for process, vector in pairs}
        return FittedParameters(values, self.prior.weights, self.prior.in_use)

    def to_state(self, problem: Problem) -> dict[str, Any]:
        names = "probability", "influence", "outliers", "unary", "stay"
        state = {name: getattr(self, name) for name in names}
        state["simulated"] = self.solution.to_state()
        return state | {"parameters": vars(self.parameters(problem))}

    @classmethod
    def from_state(
        cls, problem: Problem, engine: Engine, state: Mapping[str, Any]
    ) -> "ModeComponent":
        parameters = FittedParameters(**state["parameters"])
        prior = parameters.prior(problem.gate, engine)
        return cls(
            state["probability"],
            parameters.unconstrained(problem),
            state["influence"],
            state["outliers"],
            prior,
            state["unary"],
            state["stay"],
            prior.solve(state["unary"], state["stay"]).refined(state["simulated"]),
        )


def mixture(em: EM, modes: Sequence[EMState]) -> list[ModeComponent]:
    """Each mode has its share of the evidence, and of the draws. The best mode itself is first."""
    shares = special.softmax([mode.log_evidence for mode in modes])
    count = modes[0].prior.in_use.sum()
    return [
        replace(component, probability=share * component.probability)
        for mode, share in zip(modes, shares, strict=True)
        if share > (LEAST_WITH_MORE if mode.prior.in_use.sum() > count else LEAST_PROBABILITY)
        for component in _around(em, mode, share)
    ]


def completed(
    problem: Problem, components: Sequence[ModeComponent]
) -> tuple[list[ModeComponent], Floats]:
    """The components as they are reported, and each expert's probability: (sites, experts).

    Sites with no measurement fade as new rows do, and a wide network gives its best answer.
    """
    found, total = [], np.zeros(problem.shape)
    measured = np.bincount(problem.observations.site, problem.measured) > 0
    # Binary fractions add up exactly, so that what every component is sure of stays certain.
    ends = np.cumsum([0, *(component.probability for component in components)])
    for each, share in zip(
        components, np.diff(np.round(2**30 * ends / ends[-1])) / 2**30, strict=True
    ):
        prior, solution = each.prior, each.solution
        terms = prior.gate.share_terms(prior.marginals(solution), measured, prior.weights)
        solution = (
            prior.solve(each.unary + terms, each.stay) if terms.any() else solution
        ).refined()
        if share:
            found.append(
                replace(each, probability=share, unary=each.unary + terms, solution=solution)
            )
            total += share * prior.marginals(solution)
    return found, np.minimum(total, 1.0)


def _around(em: EM, mode: EMState, share: float) -> list[ModeComponent]:
    """The mode, and antithetic draws from its Laplace approximation, weighted by importance."""
    processes, prior = em.problem.processes, mode.prior
    count, limit = FILTERED_DRAWS, MOST_FILTERED
    if mode.e_step is em.leave_one_out:
        count, limit = LEFT_OUT_DRAWS, MOST_LEFT_OUT
    n_pairs = round(count * share / 2)
    size = len(em.problem.table) * prior.in_use.sum()
    is_cheap = size <= limit and prior.engine.exact and prior.engine.size <= MOST_ENTRIES
    is_worthwhile = prior.in_use.sum() > 1 and is_cheap
    draws = _draws(em, mode, n_pairs) if is_worthwhile and not em.problem.is_hierarchical else ()
    found, logs = list[ModeComponent](), []
    for unconstrained, log_proposal in [(mode.unconstrained, 0.0), *draws]:
        expectation = mode.expectation
        if found:
            expectation = mode.e_step(unconstrained, prior, expectation.membership, None)
        found.append(ModeComponent.of(unconstrained, prior, expectation))
        log_prior = sum(
            p.parameters.log_prior(u)[0] for p, u in zip(processes, unconstrained, strict=True)
        )
        logs.append(expectation.log_z + log_prior - log_proposal)
    # Truncated as in Ionides (2008), so that one lucky draw cannot stand for the whole mode.
    weights = np.minimum(special.softmax(logs[1:] or logs), len(found) ** -0.5)
    weights = np.r_[weights.mean(), weights][: len(found)]  # the mode itself is no draw
    lightest = 1 + np.argsort(weights[1:], kind="stable")
    weights[lightest[np.cumsum(weights[lightest]) < DROPPED_SHARE * weights.sum()]] = 0.0
    pairs = zip(found, weights / weights.sum(), strict=True)
    return [replace(component, probability=weight) for component, weight in pairs if weight]


def _draws(em: EM, mode: EMState, n_pairs: int) -> Iterator[tuple[tuple[Floats, ...], float]]:
    """From a Latin hypercube, each with its log density under the approximation less the mode's."""
    rng, shifts, logs = np.random.default_rng(0), [], np.zeros(2 * n_pairs)
    halves = special.ndtri(0.5 + (np.arange(n_pairs) + 0.5) / max(2 * n_pairs, 1))
    for process, own, used in zip(em.problem.processes, mode.modes, mode.prior.in_use, strict=True):
        shape = len(own.unconstrained), n_pairs
        normals = rng.permuted(np.broadcast_to(halves, shape), axis=1) * rng.choice([-1, 1], shape)
        # Each axis points away from the prior's centre, so that the draws follow a flip of y.
        normals *= used * np.copysign(1, own.unconstrained - process.parameters.start)[:, None]
        normals = np.hstack([normals, -normals])
        shifts.append(np.linalg.solve(np.linalg.cholesky(own.information).T, WIDENING * normals))
        logs -= (normals**2).sum(axis=0) / 2
    for draw in np.flatnonzero(logs):
        pairs = zip(mode.unconstrained, shifts, strict=True)
        yield tuple(point + shift[:, draw] for point, shift in pairs), logs[draw]
