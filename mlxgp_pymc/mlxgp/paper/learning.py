"""Learning as printed in section 5.3 of Schiegg, Neumann and Kersting (2012)."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.conditioning import inverse, normal_log_density
from mlxgp_pymc.gp.optimise import quasi_newton
from mlxgp_pymc.gp.solvers.dense import Dense, split_by
from mlxgp_pymc.gp.solvers.points import Points
from mlxgp_pymc.gp.solvers.solver import NEGLIGIBLE_WEIGHT
from mlxgp_pymc.mlxgp.em import em
from mlxgp_pymc.mlxgp.expert import Expert
from mlxgp_pymc.mlxgp.output import Output
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.process import Process, optimise_together
from mlxgp_pymc.progress import track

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
        self.points = Points.pool(*places, rows.y[seen])

    def hyperparameters(self, unconstrained: Floats) -> dict[str, Floats]:
        return self.output.hyperparameters(unconstrained) | {"noise": np.array(self.noise)}

    def predictive(self, unconstrained: Floats, precision: Floats) -> tuple[Floats, Floats]:
        """Equations 2 and 3, leaving out each row as equation 5 does: two of shape (rows,)."""
        points = self.points
        solver = Dense(self.output.kernel, points, precision[points.site], self.output.mean)
        mean, variance = solver.leave_point_out(self.hyperparameters(unconstrained))
        return mean[points.of_row], variance[points.of_row] + self.noise**2

    def objective(
        self, unconstrained: Floats, weights: Floats, precision: Floats
    ) -> tuple[float, Floats]:
        """The expert's part of equation 5, and its gradient. The mean is held as it is."""
        values, kernel, points = (
            self.hyperparameters(unconstrained),
            self.output.kernel,
            self.points,
        )
        residual, signal = points.y - self.output.mean(values, points.x), values["amplitude"] ** 2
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


def learn(
    problem: Problem, start: em.EMState, max_iterations: int, progressbar: bool
) -> em.EMState:
    """The paper's EM from `start`, then each expert refitted on the sites above the threshold."""
    state = start
    steps = zip(range(max_iterations), _steps(problem, start), strict=False)
    for _, state in track(steps, "The paper's EM", show=progressbar):
        if state.change < 1:
            break
    chosen = (state.weights > THRESHOLD).astype(float)
    unconstrained = [
        process.optimise(start.unconstrained[k], chosen[:, k]).unconstrained
        for k, process in enumerate(problem.processes)
    ]
    if problem.is_hierarchical:
        unconstrained = optimise_together(problem.processes, unconstrained, chosen)
    return replace(state, unconstrained=tuple(unconstrained), influence=chosen)


def artificial_noise(belief: Floats, errors: Floats) -> Floats:
    """psi for each row and expert, from the rules' belief pi and the prediction errors."""
    with np.errstate(divide="ignore", over="ignore"):
        odds_against = (1 - belief) / belief
    return odds_against * np.maximum((belief * errors**2).mean(axis=0), np.finfo(float).tiny)


def _steps(problem: Problem, state: em.EMState) -> Iterator[em.EMState]:
    rows, shape = problem.observations[problem.observations.observed], state.weights.shape
    noise = _common_noise(problem)
    experts = [PaperExpert(process.output, noise) for process in problem.processes]
    precision, state = state.weights[rows.site], replace(state, iterations=0)
    while True:
        moments = [
            e.predictive(state.unconstrained[k], precision[:, k]) for k, e in enumerate(experts)
        ]
        mean, variance = np.array(moments).transpose(1, 2, 0)
        errors, log_likelihood = rows.y[:, None] - mean, np.zeros(shape)
        np.add.at(log_likelihood, rows.site, -0.5 * (errors**2 / variance + np.log(variance)))
        # Each atom expert(k, x) has the feature g or 1 - g, so the true one gains g's odds.
        log_odds = special.logit(special.softmax(log_likelihood, axis=1))
        unary = np.clip(log_odds, -MOST_LOG_ODDS, MOST_LOG_ODDS)
        solution = problem.gate.solve(unary, state.rule_weights, start=state.solution)
        belief = np.clip(em.expert_marginals(solution, shape), 0.0, 1.0)
        with np.errstate(divide="ignore"):
            weights = special.softmax(np.log(belief) + log_likelihood, axis=1)
        precision = noise**2 / (noise**2 + artificial_noise(belief[rows.site], errors))
        unconstrained = (
            expert.maximise(state.unconstrained[k], weights[rows.site, k], precision[:, k])
            for k, expert in enumerate(experts)
        )
        state = replace(
            state,
            unconstrained=tuple(unconstrained),
            weights=weights,
            log_likelihood=unary,
            solution=solution,
            change=np.abs(weights - state.weights).max() / TOLERANCE,
            iterations=state.iterations + 1,
        )
        yield state


def _common_noise(problem: Problem) -> float:
    """The noise of one standard GP on all the data."""
    first = problem.processes[0]
    process = Process("all", Expert(first.expert.kernel), problem.observations, first.recipe)
    mode = process.optimise(process.parameters.start, np.ones(problem.gate.sites.count))
    return float(process.hyperparameters(mode.unconstrained)["noise"])
