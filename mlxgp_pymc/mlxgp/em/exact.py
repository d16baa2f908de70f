"""The E-step of plain experts. Their rows are independent, so one solve of the rules is exact."""

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.optimise import Objective
from mlxgp_pymc.mlxgp.em.expectation import Expectation, Membership
from mlxgp_pymc.mlxgp.em.rule_prior import RulePrior
from mlxgp_pymc.mlxgp.problem import Problem


class ExactStep:
    """An `EStep` for a problem that `is_plain`. On a chain, EM is then Baum and Welch's."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def __call__(
        self,
        unconstrained: tuple[Floats, ...],
        prior: RulePrior,
        membership: Membership,
        last: Expectation | None,
    ) -> Expectation:
        problem, site = self.problem, self.problem.observations.site
        unary, inliers = np.zeros(problem.shape), np.ones(membership.inliers.shape)
        for k in np.flatnonzero(prior.in_use):
            for o, (output, values) in enumerate(problem.processes[k].each(unconstrained[k])):
                terms, inliers[k, o] = output.plain_terms(values, problem.powers)
                unary[:, k] += np.bincount(site, terms, len(unary))
        solution = prior.solve(unary, start=last.solution if last else None)
        found = Membership(prior.marginals(solution), np.zeros(unary.shape), inliers)
        return Expectation(solution.log_z, found, unary, None, solution)

    def objective(self, expert: int, unconstrained: Floats, found: Expectation) -> Objective:
        problem, membership = self.problem, found.membership
        weights = membership.weights[problem.observations.site, expert] * membership.inliers[expert]
        return problem.processes[expert].objective(weights, problem.powers)
