"""Learn rule weights from worlds that are observed fully, partly, or through data.

On a narrow network the objective is the exact log probability of the observations,
log Z(observations, w) - log Z(w). On a wide one Z is out of reach, and belief propagation misjudges
it just where rules are strong. There the objective is the pseudo-likelihood (Besag 1975), which
is consistent and needs no Z, averaged over worlds drawn given the observations (Monte Carlo EM).
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.inference import Engine, Solution, feasible_world
from mlxgp_pymc.logic.inference.factor_graph import FactorGraph
from mlxgp_pymc.logic.inference.propagating_moves import all_moves, changes
from mlxgp_pymc.logic.inference.scopes import Scopes, log_tables
from mlxgp_pymc.progress import track

PRIOR_SD = 5.0
MOST_ITERATIONS = 1000
ITERATIONS_IN_EM = 8
MOST_ROUNDS = 100
# Drawn worlds should hold about this many variables in all, within these bounds on their number.
DRAWN_VARIABLES, FEWEST_WORLDS, MOST_WORLDS = 50_000, 2, 100
BURN_IN = 8
# A step that gains less than this, in nats, only follows the noise in the drawn worlds.
LEAST_GAIN = 0.01


class Example(NamedTuple):
    """One independent world, and what is known of it.

    Attributes
    ----------
    engine
        For the network before the observations. Atoms that are only conditioned on are not in it.
    observed : (total states,)
        The log likelihood of the observations: 0 or -inf for a label, 0 throughout if hidden.
    pairwise : (pairs, states, states)
        The log likelihood of observations of the network's `pairs`, if it has any.
    """

    engine: Engine
    observed: Floats
    pairwise: Floats | None = None


class LearnedWeights(NamedTuple):
    """(rules,) weights at the posterior mode, the objective used, and whether it settled."""

    weights: Floats
    method: str
    converged: bool


def learn_weights(
    examples: Sequence[Example], learned: Bools, prior_sd: float = PRIOR_SD
) -> LearnedWeights:
    """Maximise the examples' log probability plus a Gaussian prior, over the `learned` rules.

    The examples' networks share their weights, which are the start and the prior's mean.
    """
    if not 0 < prior_sd < np.inf:
        raise ValueError(f"prior_sd must be a positive number, not {prior_sd!r}.")
    weights = centre = examples[0].engine.network.weights
    exact = all(example.engine.exact for example in examples)
    method = "likelihood" if exact else "pseudo-likelihood"
    is_drawn = any(
        not engine.exact and not _is_complete(engine, seen) for engine, seen, _ in examples
    )
    for _ in track(range(MOST_ROUNDS), "Learning weights", total=MOST_ROUNDS, show=is_drawn):
        each = track(examples, "Reading worlds", total=len(examples), show=not is_drawn)
        terms = [_objective(example, weights, all_exact=exact) for example in each]
        steps = track(itertools.count(), "Learning weights", show=not is_drawn)
        with closing(step for step in steps) as shown:
            found = _maximise(terms, weights, learned, centre, prior_sd, MOST_ITERATIONS, shown)
        weights = found.weights
        if not is_drawn or found.gain < LEAST_GAIN:
            return LearnedWeights(weights, method, found.converged)
    return LearnedWeights(weights, method, False)


def reweigh(posterior: Solution, learned: Bools) -> Floats:
    """EM's step for the weights: (rules,) under which the posterior's unary terms are likelier.

    All the unary terms, evidence included, count as observations. The prior is centred on the
    network's own weights. At the mode, the posterior's weights come back unchanged.
    """
    engine, weights = posterior.engine, posterior.weights
    if not learned.any():
        return weights
    if engine.exact:
        term: LogLikelihood = ExactLikelihood(Example(engine, posterior.unary, posterior.pairwise))
    else:
        term = PseudoLikelihood(engine, weights, _completions(posterior))
    step = _maximise([term], weights, learned, engine.network.weights, PRIOR_SD, ITERATIONS_IN_EM)
    return step.weights if engine.exact or step.gain >= LEAST_GAIN else weights


class ExactLikelihood:
    """The exact log probability of an example's observations, and its gradient."""

    def __init__(self, example: Example) -> None:
        self.engine, self.observed, self.pairwise = example
        network = self.engine.network
        self.curvature = np.zeros(len(network.weights))
        for block in network.factors:
            self.curvature[block.rule] += len(block.variables) / 16

    def __call__(self, weights: Floats) -> tuple[float, Floats]:
        given = self.engine.solve(self.observed, weights, pairwise=self.pairwise)
        silent = np.zeros_like(given.pairwise)
        free = self.engine.solve(np.zeros(len(self.observed)), weights, pairwise=silent)
        return given.log_z - free.log_z, given.expected_counts() - free.expected_counts()


class PseudoLikelihood:
    """The log probability of each world against each of its neighbours, averaged over `worlds`.

    A neighbour differs in one variable, and in those that hard rules make follow it. For free
    Boolean atoms these are Besag's conditionals.
    """

    def __init__(self, engine: Engine, weights: Floats, worlds: Ints) -> None:
        self.hard, self.worlds = weights == np.inf, len(worlds)
        self.changes = sparse.vstack(list(_count_changes(engine, weights, worlds)), "csr")
        self.curvature = self.changes.power(2).sum(axis=0) / (16 * len(worlds))

    def __call__(self, weights: Floats) -> tuple[float, Floats]:
        gains = self.changes @ np.where(self.hard, 0.0, weights)
        value, gradient = log_expit(-gains).sum(), -expit(gains) @ self.changes
        return float(value) / self.worlds, gradient / self.worlds


type LogLikelihood = ExactLikelihood | PseudoLikelihood


class Ascent(NamedTuple):
    weights: Floats
    gain: float
    converged: bool


def _maximise(
    terms: Sequence[LogLikelihood],
    start: Floats,
    learned: Bools,
    centre: Floats,
    prior_sd: float,
    iterations: int,
    progress: Iterator[int] | None = None,
) -> Ascent:
    """L-BFGS, in units of each weight's rough standard error: rules differ hugely in groundings."""
    learned = learned & (start < np.inf)
    if not learned.any():
        return Ascent(start, 0.0, True)
    scale = (np.sum([term.curvature for term in terms], axis=0)[learned] + prior_sd**-2) ** -0.5
    losses = []

    def moved(shift: Floats) -> Floats:
        weights = np.array(start, dtype=float)
        weights[learned] += scale * shift
        return weights

    def loss(shift: Floats) -> tuple[float, Floats]:
        if progress:
            next(progress)
        weights = moved(shift)
        values, gradients = zip(*(term(weights) for term in terms), strict=True)
        strayed = weights[learned] - centre[learned]
        pull = strayed / prior_sd**2
        losses.append(float(pull @ strayed) / 2 - sum(values))
        return losses[-1], scale * (pull - np.sum(gradients, axis=0)[learned])

    options = {"maxiter": iterations, "gtol": 1e-4, "ftol": 1e-14, "maxcor": 30}
    found = minimize(loss, np.zeros(learned.sum()), jac=True, method="L-BFGS-B", options=options)
    return Ascent(moved(found.x), losses[0] - found.fun, bool(np.abs(found.jac).max() < 1e-2))


def _objective(example: Example, weights: Floats, *, all_exact: bool) -> LogLikelihood:
    """Beside wide worlds, the exact ones are the costliest, and add little if all is observed."""
    engine, observed, pairwise = example
    if engine.exact and (all_exact or not _is_complete(engine, observed)):
        return ExactLikelihood(example)
    if _is_complete(engine, observed):
        worlds = feasible_world(engine.network_with(observed, weights))[None]
    else:
        worlds = _completions(engine.solve(observed, weights, pairwise=pairwise))
    return PseudoLikelihood(engine, weights, worlds)


def _is_complete(engine: Engine, observed: Floats) -> bool:
    return bool(np.count_nonzero(observed > -np.inf) <= len(engine.network.cardinalities))


def _completions(posterior: Solution) -> Ints:
    """Worlds given the observations. One seed for every call keeps learning deterministic."""
    variables = len(posterior.engine.network.cardinalities)
    size = int(np.clip(DRAWN_VARIABLES // variables, FEWEST_WORLDS, MOST_WORLDS))
    return posterior.sample(np.random.default_rng(0), size, burn_in=BURN_IN)


def _count_changes(engine: Engine, weights: Floats, worlds: Ints) -> Iterator[sparse.csr_array]:
    """For each world, (neighbours, rules) how much each rule's count is higher in a neighbour."""
    blocks, tables = engine.network.factors, Scopes.of_blocks(engine.network.factors)
    graph = FactorGraph.of(np.array(engine.network.cardinalities, dtype=np.int64), tables)
    truths = log_tables(blocks, np.ones(len(weights)))
    rules = np.repeat([block.rule for block in blocks], [len(block.variables) for block in blocks])
    values, strides = log_tables(blocks, weights), tables.stride_matrix(worlds.shape[1])
    rng = np.random.default_rng(0)
    for world in worlds:
        moves = all_moves(graph, np.arange(len(world)), rng)
        shifts = (strides @ changes(graph, moves, values, world)).tocoo()
        entries = tables.entries_of(world)[shifts.row]
        gains = truths[entries + shifts.data] - truths[entries]
        places = shifts.col[gains != 0], rules[shifts.row[gains != 0]].astype(np.int64)
        yield sparse.csr_array((gains[gains != 0], places), shape=(len(moves), len(weights)))
