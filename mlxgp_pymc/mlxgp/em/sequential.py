"""Each site's terms given only the earlier ones, for kernels that have no state-space form.

It is assumed-density filtering (Maybeck, 1982): a measurement informs an expert as far as it was
thought to be that expert's when it arrived. A block of sites is conditioned on the latest rows.
"""

import numpy as np
from scipy import special

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.conditioning import Conditioned, cholesky
from mlxgp_pymc.gp.likelihoods import Discrete
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.mlxgp.density import Powers, row_term
from mlxgp_pymc.mlxgp.em.expectation import NEGLIGIBLE_WEIGHT
from mlxgp_pymc.mlxgp.em.rule_prior import RulePrior
from mlxgp_pymc.mlxgp.output import Output
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.ragged import split_by

BLOCK_SITES, CONTEXT_ROWS = 64, 500


def sequential_terms(
    problem: Problem, unconstrained: tuple[Floats, ...], prior: RulePrior
) -> Floats:
    """(sites, experts) log terms, none of which depends on a later site's measurements."""
    rows_at, terms = split_by(problem.observations.site), np.zeros(problem.shape)
    beliefs = [
        (k, RunningBelief(output, values, problem.powers))
        for k in np.flatnonzero(prior.in_use)
        for output, values in problem.processes[k].each(unconstrained[k])
    ]
    filtered = np.full(problem.shape[1], 1 / problem.shape[1])
    for site, rows in enumerate(rows_at):
        for k, belief in beliefs:
            if site % BLOCK_SITES == 0:
                belief.begin(np.concatenate(rows_at[site : site + BLOCK_SITES]))
            terms[site, k] += belief.score(rows)
        predicted = np.maximum(filtered @ prior.transitions[site], np.finfo(float).tiny)
        filtered = special.softmax(np.where(prior.in_use, np.log(predicted) + terms[site], -np.inf))
        for k, belief in beliefs:
            belief.absorb(rows, filtered[k])
    return terms


class RunningBelief:
    """One output's function, less its mean, at the rows of a block that are still to come."""

    def __init__(self, output: Output, values: Values, powers: Powers) -> None:
        self.output, self.values, self.powers = output, values, powers
        self.level, self.known = output.mean(values), list[int]()
        self.y, own = output.likelihood.pseudo_observations(output.observations.y)
        self.y, self.noise = self.y - self.level, values["noise"] ** 2 + own
        self.inliers = np.zeros(len(own))

    def begin(self, block: Ints) -> None:
        output, context = self.output, np.array(self.known[-CONTEXT_ROWS:], int)
        rows, n = np.concatenate([context, block]), len(context)
        prior = self.values["amplitude"] ** 2 * output.kernel.matrix(
            self.values, output.inputs[rows]
        )
        prior *= np.equal.outer(*[output.observations.group[rows]] * 2)
        factor = cholesky(prior[:n, :n] + np.diag(self.noise[context]))
        self.mean, projected = Conditioned(factor, self.y[context]).project(prior[n:, :n].copy())
        self.covariance = prior[n:, n:] - projected.T @ projected
        self.signal = dict(zip(block, prior.diagonal()[n:], strict=True))

    def score(self, rows: Ints) -> float:
        """The log term of the next site, were it this expert's."""
        likelihood, measured, total = self.output.likelihood, self.output.observations.y, 0.0
        mean, covariance = self.mean[: len(rows)], self.covariance[: len(rows), : len(rows)]
        for i, row in enumerate(rows):
            if np.isnan(measured[row]):
                continue
            y, noise, variance = self.y[row], self.noise[row], max(covariance[i, i], 0.0)
            if isinstance(likelihood, Discrete):
                term, y, noise = likelihood.sites(
                    measured[row], self.level[row] + mean[i], variance
                )
                self.y[row], self.noise[row], self.inliers[row] = y - self.level[row], noise, 1.0
            else:
                alone = y, self.signal[row] + noise, likelihood.log_outlier(measured[[row]])[0]
                term, self.inliers[row] = row_term(
                    y - mean[i], variance + noise, *alone, self.powers
                )
            mean, covariance, _ = self._updated(mean, covariance, i, row, self.inliers[row])
            total += term
        return total

    def absorb(self, rows: Ints, probability: float) -> None:
        """Pass the site that was scored, which is this expert's with some `probability`."""
        mean, covariance = self.mean, self.covariance
        for i, row in enumerate(rows):
            if (weight := probability * self.inliers[row]) > NEGLIGIBLE_WEIGHT:
                mean, covariance, self.noise[row] = self._updated(mean, covariance, i, row, weight)
                self.known.append(row)
        self.mean, self.covariance = mean[len(rows) :], covariance[len(rows) :, len(rows) :]

    def _updated(
        self, mean: Floats, covariance: Floats, i: int, row: int, weight: float
    ) -> tuple[Floats, Floats, float]:
        """After the share `weight` of a measurement's update, with the noise that amounts to."""
        total = (covariance[i, i] + self.noise[row]) / max(weight, 1e-100)
        gain = covariance[i] / total
        moved = mean + gain * (self.y[row] - mean[i])
        return moved, covariance - np.outer(gain, covariance[i]), total - covariance[i, i]
