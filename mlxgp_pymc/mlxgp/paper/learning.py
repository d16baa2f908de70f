"""Learning as printed in section 5.3 of Schiegg, Neumann and Kersting (2012)."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.conditioning import inverse, normal_log_density
from mlxgp_pymc.gp.optimise import quasi_newton
from mlxgp_pymc.gp.solvers.dense import Dense
from mlxgp_pymc.gp.solvers.points import Points
from mlxgp_pymc.mlxgp.em.components import ModeComponent
from mlxgp_pymc.mlxgp.em.em import EMState
from mlxgp_pymc.mlxgp.em.expectation import NEGLIGIBLE_WEIGHT
from mlxgp_pymc.mlxgp.expert import Expert
from mlxgp_pymc.mlxgp.output import Output
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.process import Process, optimise_together
from mlxgp_pymc.progress import track
from mlxgp_pymc.ragged import split_by

THRESHOLD = 0.5  # the paper's t
TOLERANCE = 1e-3
REACH = 4.0  # the objective has no prior, so it is searched within this many prior deviations
MOST_LOG_ODDS = 500.0


class PaperExpert:
    """One expert during the paper's EM: row by row, with the noise of one GP on all the data.

    `precision` is sigma^2 / (sigma^2 + psi) for each row, which is finite where psi is not.
    """

    def __init__(self, output: Output, noise: float) -> None:
        self.output, self.noise = output, noise
        rows, seen = output.observations, output.observations.observed
        # Each row is its own site here, so none are pooled.
        places = output.inputs[seen], rows.group[seen], np.arange(seen.sum())
        self.points = Points.of(*places, rows.y[seen], np.zeros(seen.sum()))

    def hyperparameters(self, unconstrained: Floats) -> dict[str, Floats]:
        return self.output.hyperparameters(unconstrained) | {"noise": np.array(self.noise)}

    def predictive(self, unconstrained: Floats, precision: Floats) -> tuple[Floats, Floats]:
        """Equations 2 and 3, leaving out each row as equation 5 does: two of shape (rows,)."""
        weights = np.where(precision > NEGLIGIBLE_WEIGHT, precision, 0.0)
        solver = Dense(self.output.kernel, self.points, weights)
        moments = np.array(solver.leave_point_out(self.hyperparameters(unconstrained)))
        mean, variance = moments[:, np.argsort(self.points.row)]
        return mean, variance + self.noise**2

    def objective(
        self, unconstrained: Floats, weights: Floats, precision: Floats
    ) -> tuple[float, Floats]:
        """The expert's part of equation 5, and its gradient. The mean is held as it is."""
        values = self.hyperparameters(unconstrained)
        kernel = self.output.kernel
        points = self.points
        residual, signal = points.y - values["mean"], values["amplitude"] ** 2
        weights, precision = weights[points.site], precision[points.site]
        kept = np.flatnonzero(precision > NEGLIGIBLE_WEIGHT)
        value, gradients = 0.0, dict.fromkeys(["amplitude", *kernel.priors], np.zeros(()))
        for rows in (kept[members] for members in split_by(points.group[kept])):
            correlation, w = kernel.matrix(values, points.x[rows]), weights[rows]
            K_inverse, _ = inverse(signal * correlation + np.diag(self.noise**2 / precision[rows]))
            alpha, diagonal = K_inverse @ residual[rows], K_inverse.diagonal()
            value += float(w @ normal_log_density(alpha / diagonal, 1 / diagonal))
            # The printed gradient, collected into the derivative by each entry of K.
            pull, spread = w * alpha / diagonal, 0.5 * w * (1 + alpha**2 / diagonal) / diagonal
            by_entry = np.outer(K_inverse @ pull, alpha) - (K_inverse * spread) @ K_inverse
            parts = kernel.gradient(values, points.x[rows], signal * by_entry)
            parts["amplitude"] = 2 * values["amplitude"] * np.sum(by_entry * correlation)
            gradients = {name: total + parts[name] for name, total in gradients.items()}
        return value, self.output.parameters.pull_back(unconstrained, gradients)

    def maximise(self, start: Floats, weights: Floats, precision: Floats) -> Floats:
        objective = partial(self.objective, weights=weights, precision=precision)
        return quasi_newton(objective, self.output.parameters, start, REACH)


class PaperFit(NamedTuple):
    """`weights`, (sites, experts), are the paper's w."""

    component: ModeComponent
    weights: Floats
    iterations: int
    settled: bool


def require_scope(problem: Problem) -> None:
    is_beyond = any(
        o.is_plain or o.linear.names or not o.likelihood.is_normal for o in problem.all_outputs
    )
    if is_beyond or problem.roles.has_output_axis:
        raise ValueError(
            "The paper's method fits one column with Normal noise, by Gaussian processes with "
            "constant means. Leave out method= for anything else."
        )


def learn(problem: Problem, start: EMState, max_iterations: int) -> PaperFit:
    """The paper's EM from `start`, then each expert refitted on the sites above the threshold."""
    rows, prior = problem.observations[problem.observations.observed], start.prior
    noise = _common_noise(problem)
    experts = [PaperExpert(process.output, noise) for process in problem.processes]
    unconstrained, weights, solution = start.unconstrained, start.weights, None
    precision, iterations, settled = weights[rows.site], 0, False
    for _ in track(range(max_iterations), "The paper's EM"):
        moments = [e.predictive(unconstrained[k], precision[:, k]) for k, e in enumerate(experts)]
        mean, variance = np.array(moments).transpose(1, 2, 0)
        errors, log_likelihood = rows.y[:, None] - mean, np.zeros(problem.shape)
        np.add.at(log_likelihood, rows.site, -0.5 * (errors**2 / variance + np.log(variance)))
        # Each atom expert(k, x) has the feature g or 1 - g, so the true one gains g's odds.
        log_odds = special.logit(special.softmax(log_likelihood, axis=1))
        unary = np.clip(log_odds, -MOST_LOG_ODDS, MOST_LOG_ODDS)
        solution = prior.solve(unary, start=solution)
        belief, last = np.clip(prior.marginals(solution), 0.0, 1.0), weights
        with np.errstate(divide="ignore"):
            weights = special.softmax(np.log(belief) + log_likelihood, axis=1)
        precision = noise**2 / (noise**2 + artificial_noise(belief[rows.site], errors))
        unconstrained = tuple(
            expert.maximise(unconstrained[k], weights[rows.site, k], precision[:, k])
            for k, expert in enumerate(experts)
        )
        iterations += 1
        if settled := bool(np.abs(weights - last).max() < TOLERANCE):
            break
    chosen = (weights > THRESHOLD).astype(float)
    refit = replace(
        ModeComponent.of(start.unconstrained, prior, start.expectation),
        influence=chosen,
        unary=unary,
        stay=None,
        solution=prior.solve(unary),
    )
    return PaperFit(
        replace(refit, unconstrained=_refitted(problem, refit)), weights, iterations, settled
    )


def _refitted(problem: Problem, start: ModeComponent) -> tuple[Floats, ...]:
    given = zip(problem.processes, start.unconstrained, start.row_weights(problem), strict=True)
    modes = [process.optimise(point, weights).unconstrained for process, point, weights in given]
    if problem.is_hierarchical:
        pairs = zip(problem.processes, start.row_weights(problem), strict=True)
        modes = optimise_together([process.objective(weights) for process, weights in pairs], modes)
    return tuple(modes)


def artificial_noise(belief: Floats, errors: Floats) -> Floats:
    """psi for each row and expert, from the rules' belief pi and the prediction errors."""
    with np.errstate(divide="ignore", over="ignore"):
        odds_against = (1 - belief) / belief
    return odds_against * np.maximum((belief * errors**2).mean(axis=0), np.finfo(float).tiny)


def _common_noise(problem: Problem) -> float:
    """The noise of one standard GP on all the data."""
    first = problem.processes[0]
    process = Process("all", Expert(first.expert.kernel), problem.observations, first.recipe)
    mode = process.optimise(process.parameters.start, 1.0 * process.output.typical)
    return float(process.hyperparameters(mode.unconstrained)["noise"])
