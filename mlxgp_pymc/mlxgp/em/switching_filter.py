"""The E-step along one input: an assumed-density switching Kalman filter.

Each expert keeps two Gaussian beliefs about its function: given that the last site was its own,
and given that it was not. They predict a site at which the expert stays, and one at which it
enters. After each site the histories are merged by matching moments, as in the generalised
pseudo-Bayesian filters (Bar-Shalom and Li, 1993), at a cost that is linear in the experts. The
two predictions become terms on pairs of consecutive sites, so the rules may be of any kind.
"""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.gp.solvers import kalman
from mlxgp_pymc.gp.solvers.kalman import elapsed, predict, set_transition, update
from mlxgp_pymc.gp.solvers.points import in_order
from mlxgp_pymc.mlxgp.density import Powers, row_term
from mlxgp_pymc.mlxgp.em.expectation import Expectation, Membership
from mlxgp_pymc.mlxgp.em.rule_prior import RulePrior
from mlxgp_pymc.mlxgp.problem import Problem

STAY, ENTER = 0, 1
TINY = 1e-280  # no history that the rules allow is ever quite ruled out


class Series(NamedTuple):
    """The rows in order. `variance` and `log_outlier` are (outputs, rows)."""

    row: Ints
    x: Floats
    group: Ints
    starts: Ints  # (sites + 1,) where each site's rows begin
    variance: Floats
    log_outlier: Floats


class Functions(NamedTuple):
    """Every array begins with the axes (experts, outputs). `residual` is NaN where y is missing."""

    residual: Floats
    noise: Floats
    speed: Floats
    signal: Floats
    series: Floats
    stationary: Floats


class SwitchingFilter:
    """An `EStep` for a problem that it `suits`."""

    def __init__(self, problem: Problem) -> None:
        self.problem, rows = problem, problem.observations
        order = in_order(rows.x, rows.group, rows.site, rows.y)
        outputs = problem.processes[0].outputs.values()
        measured = [(output.likelihood, output.observations.y[order]) for output in outputs]
        self.y = np.array([y for _, y in measured])
        self.series = Series(
            order,
            rows.x[order, 0],
            rows.group[order],
            np.searchsorted(rows.site[order], np.arange(rows.n_sites + 1)),
            np.array([likelihood.pseudo_observations(y)[1] for likelihood, y in measured]),
            np.array([likelihood.log_outlier(y) for likelihood, y in measured]),
        )
        self.inputs = problem.processes[0].output.inputs[order]

    @staticmethod
    def suits(problem: Problem) -> bool:
        """Whether every kernel is Markov, on one input along which the sites come in order."""
        rows = problem.observations
        outputs = (output for process in problem.processes for output in process.outputs.values())
        if not all(output.is_series and kalman.is_markov(output.kernel) for output in outputs):
            return False
        return bool(
            (np.diff(rows.site[np.lexsort((rows.site, rows.x[:, 0], rows.group))]) >= 0).all()
        )

    def __call__(
        self,
        unconstrained: tuple[Floats, ...],
        prior: RulePrior,
        membership: Membership,
        last: Expectation | None,
    ) -> Expectation:
        functions, powers = self._functions(unconstrained), self.problem.powers
        terms, leverage, inliers = _filter(
            self.series, functions, prior.transitions, prior.in_use, powers
        )
        stay = (terms[STAY] - terms[ENTER])[prior.engine.network.pairs[:, 1]]
        solution = prior.solve(terms[ENTER], stay, last.solution if last else None)
        membership = Membership(prior.marginals(solution), leverage, inliers)
        return Expectation(solution.log_z, membership, terms[ENTER], stay, solution)

    def _functions(self, unconstrained: tuple[Floats, ...]) -> Functions:
        shape = len(unconstrained), len(self.y)
        tails = self.y.shape[1:], (), (), (), (3, 3, 3), (3, 3)
        found = Functions._make(np.empty(shape + tail) for tail in tails)
        for k, process in enumerate(self.problem.processes):
            for o, (output, values) in enumerate(process.each(unconstrained[k])):
                speed, signal, *dynamics = kalman.state_space_form(output.kernel, values)
                residual = self.y[o] - output.mean(values, self.inputs)
                parts = residual, values["noise"] ** 2, speed[0], signal[0], *dynamics
                for array, part in zip(found, parts, strict=True):
                    array[k, o] = part
        return found


@jit(error_model="numpy")
def _filter(
    rows: Series, functions: Functions, transitions: Floats, in_use: Bools, powers: Powers
) -> tuple[Floats, Floats, Floats]:
    """The log terms, (2, sites, experts), and the `leverage` and `inliers` of a `Membership`."""
    row, x, group, starts, own, log_outlier = rows
    residual, noise, speed, signal, series, stationary = functions
    n_sites, (n_experts, n_outputs, n_rows) = len(transitions), residual.shape
    terms, leverages = np.zeros((2, n_sites, n_experts)), np.zeros((n_sites, n_experts))
    inliers = np.ones((n_experts, n_outputs, n_rows))
    # [0] has not seen the present site, and [1] has.
    beliefs = np.zeros((n_experts, n_outputs, 2, 2, 3, 4))
    moves, shocks = np.zeros((n_experts, n_outputs, 3, 3)), np.zeros((n_experts, n_outputs, 3, 4))
    times, work, spare = np.full((n_experts, n_outputs), -1.0), np.empty((3, 3)), np.zeros((3, 4))
    chance, leverage = np.empty((2, n_experts, n_outputs, n_rows)), np.empty((2, n_experts))
    filtered, shares = np.full(n_experts, 1 / n_experts), np.empty((2, n_experts))
    scratch = np.empty((2, n_experts))
    for site in range(n_sites):
        first, stop = starts[site], starts[site + 1]
        leverage[:] = 0.0
        for k in range(n_experts):
            for o in range(n_outputs if in_use[k] else 0):
                move, shock, both = moves[k, o], shocks[k, o], beliefs[k, o]
                for t in range(first, stop):
                    time = elapsed(x, group, t, speed[k, o])
                    if time > 0 and time != times[k, o]:
                        times[k, o] = time
                        set_transition(move, series[k, o], time)
                        for i in range(3):
                            for j in range(3):
                                work[i, j] = signal[k, o] * stationary[k, o, i, j]
                                spare[i, j], shock[i, j] = -work[i, j], work[i, j]
                        predict(spare, move, shock, shock, work)
                    y, spread = residual[k, o, t], noise[k, o] + own[o, t]
                    for case in range(2):
                        before, after = both[0, case], both[1, case]
                        if time > 0:
                            predict(before, move, shock, before, work)
                        if t == first:
                            _copy(before, after)
                        elif time > 0:
                            predict(after, move, shock, after, work)
                        chance[case, k, o, t] = 1.0
                        if np.isnan(y):
                            continue
                        variance, error = max(after[0, 0], 0.0), y - after[0, 3]
                        term, inlier = row_term(
                            error,
                            variance + spread,
                            y,
                            signal[k, o] + spread,
                            log_outlier[o, t],
                            powers,
                        )
                        terms[case, site, k] += term
                        chance[case, k, o, t] = inlier
                        leverage[case, k] = max(leverage[case, k], variance / spread)
                        _copy(after, spare)
                        update(after, y, 1 / spread)
                        _merge(after, spare, inlier, after)
        _advance(filtered, transitions[site], terms[:, site], in_use, shares, scratch)
        for k in range(n_experts):
            stayed, left = shares[0, k], shares[1, k]
            mixed = stayed * leverage[STAY, k] + (1 - stayed) * leverage[ENTER, k]
            leverages[site, k] = mixed * (stop - first)
            for o in range(n_outputs if in_use[k] else 0):
                both = beliefs[k, o]
                _merge(both[0, STAY], both[0, ENTER], left, both[0, ENTER])
                _merge(both[1, STAY], both[1, ENTER], stayed, both[0, STAY])
                for t in range(first, stop):
                    mixed = stayed * chance[STAY, k, o, t] + (1 - stayed) * chance[ENTER, k, o, t]
                    inliers[k, o, row[t]] = mixed
    return terms, leverages, inliers


@jit(inline="always", error_model="numpy")
def _advance(
    filtered: Floats,
    transition: Floats,
    terms: Floats,
    in_use: Bools,
    shares: Floats,
    likelihood: Floats,
) -> None:
    """Move the experts' `filtered` probabilities on by one site, in place.

    `shares` becomes the chance that each held the last site: if it holds this one, and if not.
    """
    n_experts, top = len(filtered), -np.inf
    for k in range(n_experts):
        if in_use[k]:
            top = max(top, terms[STAY, k], terms[ENTER, k])
    for k in range(n_experts):
        for case in range(2):
            likelihood[case, k] = np.exp(max(terms[case, k] - top, -300.0)) if in_use[k] else 0.0
        shares[0, k] = shares[1, k] = 0.0
    for j in range(n_experts):
        for k in range(n_experts):
            if j != k:
                change = filtered[j] * transition[j, k] * likelihood[ENTER, k]
                shares[0, k] += change
                shares[1, j] += change
    for k in range(n_experts):
        stay = filtered[k] * transition[k, k] * likelihood[STAY, k]
        filtered[k] = stay + shares[0, k]
        shares[0, k] = stay / (filtered[k] + TINY)
    total = TINY
    for k in range(n_experts):
        others = TINY
        for j in range(n_experts):
            if j != k:
                others += filtered[j]
        shares[1, k], total = min(shares[1, k] / others, 1.0), total + filtered[k]
    for k in range(n_experts):
        filtered[k] = max(filtered[k] / total, 1e-130) if filtered[k] > 0 else 0.0


@jit(inline="always")
def _copy(belief: Floats, out: Floats) -> None:
    for i in range(3):
        for j in range(4):
            out[i, j] = belief[i, j]


@jit(inline="always")
def _merge(first: Floats, second: Floats, share: float, out: Floats) -> None:
    """Set `out`, which may be either, to the moments of a mixture with this `share` of `first`."""
    gaps = first[0, 3] - second[0, 3], first[1, 3] - second[1, 3], first[2, 3] - second[2, 3]
    for i in range(3):
        for j in range(3):
            within = share * first[i, j] + (1 - share) * second[i, j]
            out[i, j] = within + share * (1 - share) * gaps[i] * gaps[j]
        out[i, 3] = second[i, 3] + share * gaps[i]
