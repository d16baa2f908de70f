"""The E-step for any kernel and any inputs: each expert predicts each site from all the others.

This is expectation propagation (Minka, 2001) between the experts' functions and the rules.
"""

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.optimise import Objective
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
            log_z += self._objective(k, unconstrained[k], found).log_likelihood(unconstrained[k])
            log_z -= np.vdot(found.of_rows(k, site)[0], cavity.as_inlier)

        # All sites move at once, so neighbours can swap back and forth. Those that do are slowed.
        wanted, pace = found.weights - membership.weights, np.ones((len(unary), 1))
        if last:
            turned = (wanted * last.move).sum(axis=1, keepdims=True) < 0
            pace = np.where(turned, 0.5 * last.pace, np.minimum(RECOVERY * last.pace, 1.0))
        damped = Membership(np.clip(membership.weights + pace * wanted, 0, 1), leverage, inliers)
        return Expectation(log_z, damped, unary, None, solution, pace * wanted, pace)

    def objective(self, expert: int, unconstrained: Floats, found: Expectation) -> Objective:
        """Each row predicted from the earlier ones, which inform it by their influence."""
        return self._objective(expert, unconstrained, found.membership)

    def _objective(self, expert: int, unconstrained: Floats, membership: Membership) -> Objective:
        process, site, parts = self.problem.processes[expert], self.problem.observations.site, []
        weights, leverage = membership.of_rows(expert, site)[0], membership.leverage[site, expert]
        for (output, values), own in zip(process.each(unconstrained), weights, strict=True):
            # As a variance that is held, since a share of the noise would drive the noise to zero.
            noise = (
                values["noise"] ** 2
                + output.likelihood.pseudo_observations(output.observations.y)[1]
            )
            parts.append(output.innovations(own, self.problem.powers, (1 - own) * leverage * noise))
        return process.objective_of(parts)
