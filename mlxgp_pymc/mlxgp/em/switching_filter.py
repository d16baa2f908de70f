"""The E-step along one input: an assumed-density switching Kalman filter.

Each expert keeps two Gaussian beliefs about its function: given that the last site was its own,
and given that it was not. They predict a site at which the expert stays, and one at which it
enters. After each site the histories are merged by matching moments, as in the generalised
pseudo-Bayesian filters (Bar-Shalom and Li, 1993), at a cost that is linear in the experts. The
two predictions become terms on pairs of consecutive sites, so the rules may be of any kind.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.compiled import jit
from mlxgp_pymc.gp.likelihoods.counts import Discrete, tilt
from mlxgp_pymc.gp.optimise import Innovations, Objective
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.solvers import kalman
from mlxgp_pymc.gp.solvers.kalman import elapsed, predict, set_transition, update
from mlxgp_pymc.gp.solvers.points import in_order
from mlxgp_pymc.mlxgp.density import Powers, row_term
from mlxgp_pymc.mlxgp.em.expectation import NEGLIGIBLE_WEIGHT, Expectation, Membership
from mlxgp_pymc.mlxgp.em.rule_prior import RulePrior
from mlxgp_pymc.mlxgp.output import Output
from mlxgp_pymc.mlxgp.problem import Problem

STAY, ENTER = 0, 1
TINY = 1e-280
HELD = np.empty((0, 0, 0))  # in place of transitions


class Series(NamedTuple):
    """Rows in order. `y`, its own `variance` and `log_outlier` are (outputs, rows).

    `link`, (outputs,), is each likelihood's. A count's own variance is only a guess.
    """

    x: Floats
    group: Ints
    site: Ints
    y: Floats
    variance: Floats
    log_outlier: Floats
    link: Ints


class Functions(NamedTuple):
    """Every array begins with the axes (experts, outputs), and `mean` ends with the rows."""

    mean: Floats
    noise: Floats
    speed: Floats
    signal: Floats
    series: Floats
    stationary: Floats

    @classmethod
    def blank(cls, n_experts: int, n_outputs: int, n_rows: int) -> "Functions":
        tails = (n_rows,), (), (), (), (3, 3, 3), (3, 3)
        return cls._make([np.empty((n_experts, n_outputs, *tail)) for tail in tails])

    def fill(self, experts: slice, o: int, output: Output, values: Values, rows: Ints) -> None:
        form = kalman.state_space_form(output.kernel, values)
        parts = output.mean(values, rows), values["noise"] ** 2, *form
        for array, part in zip(self, parts, strict=True):
            array[experts, o] = part


class Histories(NamedTuple):
    """How the filter weighed each expert's two cases, which the M-step holds fixed.

    Attributes
    ----------
    shares : (sites, 2, experts)
        The chance that the expert held the last site: if it holds this one, and if it does not.
    inliers : (experts, outputs, rows, 2)
        The chance that a measurement is no outlier, if the expert stays and if it enters.
    """

    shares: Floats
    inliers: Floats


class Scratch(NamedTuple):
    """The filter's working arrays. `beliefs` has not seen the present site, and then has."""

    beliefs: Floats
    moves: Floats
    shocks: Floats
    times: Floats
    work: Floats
    filtered: Floats
    likelihoods: Floats


@dataclass(frozen=True, kw_only=True)
class FilteredExpectation(Expectation):
    histories: Histories


class SwitchingFilter:
    """An `EStep` for a problem that it `suits`."""

    def __init__(self, problem: Problem) -> None:
        self.problem, rows = problem, problem.observations
        self.order = order = in_order(rows.x, rows.group, rows.site, rows.y)
        measured = [(each.likelihood, each.y[order]) for each in problem.outputs.values()]
        self.series = Series(
            rows.x[order, 0],
            rows.group[order],
            rows.site[order],
            np.array([y for _, y in measured]),
            np.array([likelihood.pseudo_observations(y)[1] for likelihood, y in measured]),
            np.array([likelihood.log_outlier(y) for likelihood, y in measured]),
            np.array([likelihood.link for likelihood, _ in measured]),
        )

    @staticmethod
    def suits(problem: Problem) -> bool:
        """Whether every kernel is Markov, on one input along which the sites come in order."""
        rows = problem.observations
        if not all(o.is_series and kalman.is_markov(o.kernel) for o in problem.all_outputs):
            return False
        if problem.is_plain:
            return False
        along = np.lexsort((rows.site, rows.x[:, 0], rows.group))
        return bool((np.diff(rows.site[along]) >= 0).all())

    def __call__(
        self,
        unconstrained: tuple[Floats, ...],
        prior: RulePrior,
        membership: Membership,
        last: Expectation | None,
    ) -> FilteredExpectation:
        (n_sites, n_experts), series = self.problem.shape, self.series
        shape = n_experts, len(series.y)
        functions = Functions.blank(*shape, len(series.x))
        for k, process in enumerate(self.problem.processes):
            for o, (output, values) in enumerate(process.each(unconstrained[k])):
                functions.fill(slice(k, k + 1), o, output, values, self.order)
        histories = Histories(
            np.zeros((n_sites, 2, n_experts)), np.ones((*shape, len(series.x), 2))
        )
        terms, _, variance = _filter(
            series, functions, histories, prior.transitions, prior.in_use, self.problem.powers
        )
        stay = (terms[:, STAY] - terms[:, ENTER])[prior.engine.network.pairs[:, 1]]
        solution = prior.solve(terms[:, ENTER], stay, last.solution if last else None)
        summary = _summarise(series, self.order, functions.noise, histories, variance)
        membership = Membership(prior.marginals(solution), *summary)
        found = solution.log_z, membership, terms[:, ENTER], stay, solution
        return FilteredExpectation(*found, histories=histories)

    def objective(self, expert: int, unconstrained: Floats, found: Expectation) -> Objective:
        """The expected log terms, as the filter gives them while it weighs histories as it did."""
        assert isinstance(found, FilteredExpectation)
        process, powers = self.problem.processes[expert], self.problem.powers
        weights = np.ascontiguousarray(found.membership.weights[:, expert])
        parts = []
        for o, output in enumerate(process.outputs.values()):
            rows, series, held, power = _held(self.series, found.histories, weights, expert, o)
            factored = partial(_innovations, output, self.order[rows], series, held, power, powers)
            parts.append(factored)
        return process.objective_of(parts)


def _innovations(
    output: Output,
    rows: Ints,
    series: Series,
    held: Histories,
    power: Floats,
    powers: Powers,
    unconstrained: Floats,
) -> list[Innovations]:
    """The filter's terms for one expert, whose trials take the place of the experts."""
    n_trials, functions = len(unconstrained), Functions.blank(len(unconstrained), 1, len(rows))
    functions.fill(slice(None), 0, output, output.hyperparameters(unconstrained), rows)
    _, *moments = _filter(series, functions, held, HELD, np.ones(n_trials, bool), powers)
    error, variance = (each.reshape(n_trials, power.size) for each in moments)
    if isinstance(output.likelihood, Discrete):
        y, own = np.nan_to_num(series.y[0]).repeat(2), series.variance[0].repeat(2)
        at = power.ravel() > 0
        belief = (y - error)[:, at], (variance - own)[:, at]
        return [output.likelihood.innovations(y[at], *belief, power.ravel()[at])]
    terms = [Innovations(error, variance, powers.process * power.ravel())]
    if powers.level:
        alone = (
            series.y - functions.mean[:, 0],
            functions.noise + functions.signal + series.variance,
        )
        terms.append(Innovations(*alone, powers.level * power.sum(axis=1)))
    return terms


def _held(
    rows: Series, histories: Histories, weights: Floats, expert: int, output: int
) -> tuple[Ints, Series, Histories, Floats]:
    """The rows that bear on an expert, with its histories there, and each term's weight, (rows, 2).

    They include the first site after each stretch, where its belief passes to the other case.
    """
    shares, bears = histories.shares[:, :, expert].copy(), weights > NEGLIGIBLE_WEIGHT
    shares[weights * shares[:, STAY] > 1 - NEGLIGIBLE_WEIGHT] = 1.0
    shares[1:][~bears[:-1]] = shares[0] = 0.0
    cases = (weights * bears)[:, None] * np.column_stack([shares[:, STAY], 1 - shares[:, STAY]])
    bears[1:] |= bears[:-1].copy()
    kept = np.flatnonzero(bears[rows.site])
    site, inliers = rows.site[kept], histories.inliers[expert, output].take(kept, axis=0)
    y, own = rows.y[output].take(kept)[None], rows.variance[output].take(kept)[None]
    power = cases.take(site, axis=0) * inliers * ~np.isnan(y.T)
    series = Series(rows.x[kept], rows.group[kept], site, y, own, own, rows.link[[output]])
    return kept, series, Histories(shares[..., None], inliers[None, None]), power


def _filter(
    rows: Series,
    functions: Functions,
    histories: Histories,
    transitions: Floats,
    in_use: Bools,
    powers: Powers,
) -> tuple[Floats, Floats, Floats]:
    """The log terms, (sites, 2, experts), and each error and variance, (experts, outputs, rows, 2).

    It fills `histories`. If they are `HELD`, every expert follows the first one's instead.
    """
    n_experts, n_outputs, n_rows = functions.mean.shape
    terms, shape = np.zeros((len(transitions), 2, n_experts)), (n_experts, n_outputs)
    errors, variances = np.zeros((*shape, n_rows, 2)), np.ones((*shape, n_rows, 2))
    scratch = Scratch(
        beliefs=np.zeros((2, *shape, 2, 3, 4)),
        moves=np.zeros((*shape, 3, 3)),
        shocks=np.zeros((*shape, 3, 4)),
        times=np.zeros(shape),
        work=np.zeros((2, 3, 4)),
        filtered=np.ones(n_experts) / n_experts,
        likelihoods=np.empty((2, n_experts)),
    )
    links = rows.link if rows.link.any() else None  # numba then skips the code for counts
    given = rows, links, functions, histories, transitions, in_use, powers
    _run(*given, scratch, terms, errors, variances)
    return terms, errors, variances


# It allocates nothing, so it can do without counting references, which would halve its speed.
@jit(error_model="numpy", fastmath={"contract"}, _nrt=False)
def _run(
    rows: Series,
    link: Ints | None,
    functions: Functions,
    histories: Histories,
    transitions: Floats,
    in_use: Bools,
    powers: Powers,
    scratch: Scratch,
    terms: Floats,
    errors: Floats,
    variances: Floats,
) -> None:
    x, group, site, y, own, log_outlier, _ = rows
    mean, noise, speed, signal, series, stationary = functions
    (shares, inliers), is_held = histories, len(transitions) == 0
    beliefs, moves, shocks, times, both, filtered, likelihoods = scratch
    before, after, work, spare = beliefs[0], beliefs[1], both[0], both[1]
    n_experts, n_outputs, n_rows = mean.shape
    for t in range(n_rows):
        s = site[t]
        n_cases = 1 if is_held and shares[s, 0, 0] == shares[s, 1, 0] == 1 else 2
        for k in range(n_experts):
            for o in range(n_outputs if in_use[k] else 0):
                time = elapsed(x, group, t, speed[k, o])
                if time > 0 and time != times[k, o]:
                    times[k, o] = time
                    set_transition(moves[k, o], series[k, o], time)
                    for i in range(3):
                        for j in range(3):
                            shocks[k, o, i, j] = signal[k, o] * stationary[k, o, i, j]
                            spare[i, j] = -shocks[k, o, i, j]
                    predict(spare, moves[k, o], shocks[k, o], shocks[k, o], work)
                value, spread = y[o, t] - mean[k, o, t], noise[k, o] + own[o, t]
                for case in range(n_cases):
                    unseen, seen = before[k, o, case], after[k, o, case]
                    if time > 0:
                        predict(unseen, moves[k, o], shocks[k, o], unseen, work)
                    if t == 0 or s != site[t - 1]:
                        _merge(unseen, unseen, 1.0, seen)
                    elif time > 0:
                        predict(seen, moves[k, o], shocks[k, o], seen, work)
                    if np.isnan(value):
                        continue
                    error, variance = value - seen[0, 3], max(seen[0, 0], 0.0) + spread
                    errors[k, o, t, case], variances[k, o, t, case] = error, variance
                    if link is not None and link[o]:
                        centre = mean[k, o, t] + seen[0, 3]
                        term, pseudo, width = tilt(link[o], y[o, t], centre, seen[0, 0])
                        if not is_held:
                            terms[s, case, k] += term
                        update(seen, pseudo - mean[k, o, t], 1 / width, 1.0)
                        continue
                    if not is_held:
                        alone = signal[k, o] + spread
                        term, inliers[k, o, t, case] = row_term(
                            error, variance, value, alone, log_outlier[o, t], powers
                        )
                        terms[s, case, k] += term
                    update(seen, value, 1 / spread, inliers[0 if is_held else k, o, t, case])
        if t + 1 < n_rows and site[t + 1] == s:
            continue
        if not is_held:
            _advance(filtered, transitions[s], terms[s], in_use, shares[s], likelihoods)
        for k in range(n_experts):
            stayed, left = shares[s, 0, 0 if is_held else k], shares[s, 1, 0 if is_held else k]
            for o in range(n_outputs if in_use[k] else 0):
                _merge(before[k, o, STAY], before[k, o, ENTER], left, before[k, o, ENTER])
                _merge(after[k, o, STAY], after[k, o, ENTER], stayed, before[k, o, STAY])


def _summarise(
    rows: Series, order: Ints, noise: Floats, histories: Histories, variances: Floats
) -> tuple[Floats, Floats]:
    """The `leverage` and `inliers` of a `Membership`, averaged over the two cases."""
    stayed = histories.shares[rows.site, 0].T[:, None]

    def averaged(cases: Floats) -> Floats:
        return stayed * cases[..., STAY] + (1 - stayed) * cases[..., ENTER]

    inliers, counts = np.empty(variances.shape[:-1]), np.bincount(rows.site)
    inliers[..., order] = averaged(histories.inliers)
    ratios = averaged(variances) / (noise[..., None] + rows.variance)
    largest = ratios.max(axis=1, where=~np.isnan(rows.y), initial=1.0)
    leverage = counts * (np.maximum.reduceat(largest, counts.cumsum() - counts, axis=1) - 1)
    return leverage.T, inliers


@jit(forceinline=True, error_model="numpy")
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


@jit(forceinline=True)
def _merge(first: Floats, second: Floats, share: float, out: Floats) -> None:
    """Set `out`, which may be either, to the moments of a mixture with this `share` of `first`."""
    if share == 1:
        for i in range(3):
            for j in range(4):
                out[i, j] = first[i, j]
        return
    gaps = first[0, 3] - second[0, 3], first[1, 3] - second[1, 3], first[2, 3] - second[2, 3]
    for i in range(3):
        for j in range(3):
            within = share * first[i, j] + (1 - share) * second[i, j]
            out[i, j] = within + share * (1 - share) * gaps[i] * gaps[j]
        out[i, 3] = second[i, 3] + share * gaps[i]
