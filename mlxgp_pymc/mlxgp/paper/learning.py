"""Learning as printed in section 5.3 of Schiegg, Neumann and Kersting (2012)."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import linalg, special
from scipy.optimize import minimize

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.solvers.dense import Dense, split_by
from mlxgp_pymc.gp.solvers.points import LOG_2PI, Points
from mlxgp_pymc.gp.solvers.solver import AMPLITUDE, KERNEL, MEAN, NEGLIGIBLE_WEIGHT, NOISE
from mlxgp_pymc.mlxgp.em import em
from mlxgp_pymc.mlxgp.expert import Expert
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.process import Process
from mlxgp_pymc.progress import track

THRESHOLD = 0.5  # the paper's t
TOLERANCE = 1e-3
REACH = 4.0  # the objective has no prior, so it is searched within this many prior deviations
MOST_LOG_ODDS = 500.0


class PaperExpert:
    """One expert during the paper's EM: row by row, with the noise of one GP on all the data.

    `precision` is sigma^2 / (sigma^2 + psi) for each row, which is finite where psi is not.
    """

    def __init__(self, process: Process, noise: float) -> None:
        self.process, self.noise = process, noise
        rows = process.observations
        seen, n = rows.observed, int(rows.observed.sum())
        # Each row is its own site here, so none are pooled.
        self.points = Points.pool(
            process.inputs[seen], rows.group[seen], np.arange(n), rows.y[seen]
        )

    def theta(self, free: Floats) -> Floats:
        theta = self.process.thetas(free)
        theta[NOISE] = self.noise
        return theta

    def predictive(self, free: Floats, precision: Floats) -> tuple[Floats, Floats]:
        """Equations 2 and 3, leaving out each row as equation 5 does."""
        solver = Dense(self.process.kernel, self.points, precision[self.points.site])
        mean, variance = solver.leave_point_out(self.theta(free))
        return mean[self.points.of_row], variance[self.points.of_row] + self.noise**2

    def objective(self, free: Floats, weights: Floats, precision: Floats) -> tuple[float, Floats]:
        """The expert's part of equation 5, and its gradient by `free`."""
        theta, kernel, points = self.theta(free), self.process.kernel, self.points
        own, signal = kernel.named(theta[KERNEL]), theta[AMPLITUDE] ** 2
        weights, precision = weights[points.site], precision[points.site]
        kept = np.flatnonzero(precision > NEGLIGIBLE_WEIGHT)
        value, by_amplitude, by_own = 0.0, 0.0, dict.fromkeys(own, np.zeros(()))
        for rows in (kept[members] for members in split_by(points.group[kept])):
            correlation, w = kernel.matrix(own, points.x[rows]), weights[rows]
            total = signal * correlation + np.diag(self.noise**2 / precision[rows])
            inverse = linalg.cho_solve(linalg.cho_factor(total), np.eye(len(rows)))
            alpha, diagonal = inverse @ (points.y[rows] - theta[MEAN]), inverse.diagonal()
            value += 0.5 * w @ (np.log(diagonal) - alpha**2 / diagonal - LOG_2PI)
            # The printed gradient, collected into the derivative by each entry of K.
            pull, spread = w * alpha / diagonal, 0.5 * w * (1 + alpha**2 / diagonal) / diagonal
            by_entry = np.outer(inverse @ pull, alpha) - (inverse * spread) @ inverse
            by_amplitude += 2 * theta[AMPLITUDE] * np.sum(by_entry * correlation)
            for name, gradient in kernel.gradient(own, points.x[rows], signal * by_entry).items():
                by_own[name] = by_own[name] + gradient
        parameters = self.process.parameters
        named = dict(zip(list(parameters.priors)[KERNEL], by_own.values(), strict=True))
        return value, parameters.pull_back(free, named | {"amplitude": by_amplitude})

    def maximise(self, free: Floats, weights: Floats, precision: Floats) -> Floats:
        start, scale = self.process.parameters.start, self.process.parameters.scale

        def loss(standard: Floats) -> tuple[float, Floats]:
            value, gradient = self.objective(start + scale * standard, weights, precision)
            return -value, -scale * gradient

        if not len(free):
            return free
        standard = (free - start) / scale
        bounds = [(min(-REACH, entry), max(REACH, entry)) for entry in standard]
        return (
            start + scale * minimize(loss, standard, jac=True, method="L-BFGS-B", bounds=bounds).x
        )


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
    free = (p.climb(start.free[k], chosen[:, k]).free for k, p in enumerate(problem.processes))
    return replace(state, free=tuple(free), influence=chosen)


def artificial_noise(belief: Floats, errors: Floats) -> Floats:
    """psi for each row and expert, from the rules' belief pi and the prediction errors."""
    with np.errstate(divide="ignore", over="ignore"):
        odds_against = (1 - belief) / belief
    return odds_against * np.maximum((belief * errors**2).mean(axis=0), np.finfo(float).tiny)


def _steps(problem: Problem, state: em.EMState) -> Iterator[em.EMState]:
    rows, shape = problem.observations[problem.observations.observed], state.weights.shape
    noise = _common_noise(problem)
    experts = [PaperExpert(process, noise) for process in problem.processes]
    precision, state = state.weights[rows.site], replace(state, iterations=0)
    while True:
        moments = [e.predictive(state.free[k], precision[:, k]) for k, e in enumerate(experts)]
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
        free = (
            expert.maximise(state.free[k], weights[rows.site, k], precision[:, k])
            for k, expert in enumerate(experts)
        )
        state = replace(
            state,
            free=tuple(free),
            weights=weights,
            log_likelihood=unary,
            solution=solution,
            change=np.abs(weights - state.weights).max() / TOLERANCE,
            iterations=state.iterations + 1,
        )
        yield state


def _common_noise(problem: Problem) -> float:
    """The noise of one standard GP on all the data."""
    kernel = problem.processes[0].expert.kernel
    process = Process("all", Expert(kernel), problem.observations)
    mode = process.climb(process.parameters.start, np.ones(problem.gate.sites.count))
    return float(process.thetas(mode.free)[NOISE])
