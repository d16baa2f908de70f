"""The E-step for any kernel and any inputs: each expert predicts each site from all the others.

This is expectation propagation (Minka, 2001) between the experts' functions and the rules.
"""

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mlxgp.em.expectation import RECOVERY, Expectation, Membership
from mlxgp_pymc.mlxgp.em.rule_prior import RulePrior
from mlxgp_pymc.mlxgp.problem import Problem


class LeaveOneOut:
    """An `EStep` for any problem."""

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
        unary, leverage = np.zeros((2, *problem.shape))
        inliers, cavities = np.ones_like(membership.inliers), {}
        for k in np.flatnonzero(prior.in_use).tolist():
            influence = membership.of_rows(k, site)[1]
            cavities[k] = cavity = problem.processes[k].cavity(
                unconstrained[k], influence, membership.inliers[k], problem.powers
            )
            unary[:, k], leverage[:, k], inliers[k] = cavity.terms, cavity.leverage, cavity.inliers
        solution = prior.solve(unary, start=last.solution if last else None)
        found = Membership(prior.marginals(solution), leverage, inliers)

        # Sites that predict one another count each link twice. A factored likelihood does not.
        log_z = solution.log_z
        for k, cavity in cavities.items():
            weights, influence = found.of_rows(k, site)
            factored = problem.processes[k].objective(weights, problem.powers, influence)
            log_z += factored.log_likelihood(unconstrained[k])
            log_z -= np.vdot(weights * (influence > 0), cavity.as_inlier)

        # All sites move at once, so neighbours can swap back and forth. Those that do are slowed.
        wanted, pace = found.weights - membership.weights, np.ones((len(unary), 1))
        if last:
            turned = (wanted * last.move).sum(axis=1, keepdims=True) < 0
            pace = np.where(turned, 0.5 * last.pace, np.minimum(RECOVERY * last.pace, 1.0))
        damped = Membership(np.clip(membership.weights + pace * wanted, 0, 1), leverage, inliers)
        return Expectation(log_z, damped, unary, None, solution, pace * wanted, pace)
