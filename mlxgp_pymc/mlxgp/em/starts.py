"""Starting states for EM.

A flexible expert explains whatever it is first given, so EM on the full model keeps most of its
start. Here each site is scored instead by the likelihood of a small window of neighbours, whoever
they belong to. That model has no memory of its start, and costs linear time.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations, permutations

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mlxgp.em import em
from mlxgp_pymc.mlxgp.em.initialisation import Partition, partitions
from mlxgp_pymc.mlxgp.em.window_scorer import WindowScorer
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.parallel import map_jobs

WINDOW_ITERATIONS, WINDOW_SLACK = 8, 30.0
ROUGH_GAIN = 0.05
MOST_PERMUTED = 4
SAME_SHARE = 0.97
INSISTENT = 50.0  # a log likelihood that only hard rules and strong evidence overrule


def starts(problem: Problem, rule_weights: Floats, progressbar: bool) -> list[em.EMState]:
    """States to run EM from, no two of them nearly the same."""
    processes, states = problem.processes, []
    if len(processes) > 1:
        guesses = list(partitions(processes[0].stand_in().output.points, len(processes)))
        improve = partial(_improved, problem, rule_weights)
        states = map_jobs(improve, guesses, "Finding starts", progressbar)
    from_priors = [process.parameters.start for process in processes]
    states += [
        em.initial_state(from_priors, w, rule_weights) for w in _by_rules(problem, rule_weights)
    ]
    return distinct(states)


def distinct(states: list[em.EMState]) -> list[em.EMState]:
    """The states, without those that nearly repeat an earlier one."""
    kept: list[em.EMState] = []
    for state in states:
        if not any(agree(state.weights, other.weights) for other in kept):
            kept.append(state)
    return kept


def agree(first: Floats, second: Floats, share: float = SAME_SHARE) -> bool:
    """Whether two sets of weights give nearly every site to the same experts."""
    return bool(np.abs(first - second).sum() / 2 <= (1 - share) * len(first))


def _improved(problem: Problem, rule_weights: Floats, partition: Partition) -> em.EMState:
    """The start that EM on windows makes of a partition."""
    labels, windows, interleaved = partition
    processes, gate = problem.processes, problem.gate
    scorers = [WindowScorer(process.stand_in(), windows) for process in processes]
    counts = np.zeros(problem.shape)
    np.add.at(counts, (windows.points.site, labels), 1)
    weights = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    state = em.initial_state([scorer.parameters.start for scorer in scorers], weights, rule_weights)
    # Naming is surer once the parts are clean, so it is done again after the windows' EM.
    for iterations in (0,) if interleaved else (WINDOW_ITERATIONS, 1):
        state = em.run(
            scorers, gate, match_experts(problem, scorers, state), iterations, WINDOW_SLACK
        )
    saw_shape = windows.width > 1
    unconstrained = [
        state.unconstrained[k] if saw_shape and process.is_plain else process.parameters.start
        for k, process in enumerate(processes)
    ]
    return em.initial_state(unconstrained, state.weights, rule_weights)


def _by_rules(problem: Problem, rule_weights: Floats) -> Iterator[Floats]:
    """Weights that ignore the data: one expert for everything, and the rules alone."""
    shape = problem.shape
    for k in range(shape[1]) if problem.priors_differ else [0]:
        insistence = np.tile(INSISTENT * (np.arange(shape[1]) == k), (shape[0], 1))
        weights = em.expert_marginals(problem.gate.solve(insistence, rule_weights), shape)
        if weights[:, k].min() > 0.5:
            yield weights
    if problem.priors_differ:
        yield em.expert_marginals(problem.gate.solve(np.zeros(shape), rule_weights), shape)


def match_experts(
    problem: Problem, scorers: Sequence[WindowScorer], state: em.EMState
) -> em.EMState:
    """Give each of the state's parts to the expert whose priors and rules suit it best."""
    n_experts = len(scorers)
    if any(len(alike) == n_experts for alike in problem.interchangeable):
        return state
    # fits[part][k] is expert k fitted to that part, with the sites' log likelihoods under it.
    fits = [_fits(scorers, state, part) for part in range(n_experts)]

    def suitability(order: Sequence[int]) -> float:
        chosen = [fits[part][k] for k, part in enumerate(order)]
        log_prior = sum(
            s.parameters.log_prior(fit[0])[0] for s, fit in zip(scorers, chosen, strict=True)
        )
        log_likelihood = np.column_stack([fit[1] for fit in chosen])
        return log_prior + problem.gate.solve(log_likelihood, state.rule_weights).log_z

    order = tuple(range(n_experts))
    best, improved = suitability(order), True
    while improved:
        improved = False
        for other in _reorderings(order):
            if (value := suitability(other)) > best + 1e-6:
                order, best, improved = other, value, n_experts > MOST_PERMUTED
    if state.iterations and order == tuple(range(n_experts)):
        return state
    unconstrained = [fits[part][k][0] for k, part in enumerate(order)]
    return em.initial_state(unconstrained, state.weights[:, order], state.rule_weights)


def _fits(
    scorers: Sequence[WindowScorer], state: em.EMState, part: int
) -> list[tuple[Floats, Floats]]:
    by_definition, weights = {}, state.weights[:, part]
    for scorer in scorers:
        if (definition := scorer.process.definition) not in by_definition:
            is_owner = definition == scorers[part].process.definition
            unconstrained = (
                state.unconstrained[part]
                if is_owner
                else _inherited(scorer, scorers[part], state, part)
            )
            if not (is_owner and state.iterations):
                unconstrained = scorer.optimise(
                    unconstrained, weights, em.FIRST_M_STEPS, ROUGH_GAIN
                ).unconstrained
            by_definition[definition] = unconstrained, scorer.cavity(unconstrained, weights)[0]
    return [by_definition[scorer.process.definition] for scorer in scorers]


def _inherited(taker: WindowScorer, owner: WindowScorer, state: em.EMState, part: int) -> Floats:
    """The owner's fitted values where the taker's priors allow them, so that it starts level."""
    start, values = taker.parameters.start, owner.parameters.values(state.unconstrained[part])
    fits = all(values[name].shape == prior.shape for name, prior in taker.parameters.priors.items())
    if not (state.iterations and fits):
        return start
    with np.errstate(invalid="ignore"):
        unconstrained = taker.parameters.unconstrained(values)
    return np.where(np.isfinite(unconstrained), unconstrained, start)


def _reorderings(order: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Every other order of a few experts; for many, those one swap away."""
    if len(order) <= MOST_PERMUTED:
        return list(permutations(order))[1:]
    swaps = ({a: b, b: a} for a, b in combinations(order, 2))
    return [tuple(swap.get(part, part) for part in order) for swap in swaps]
