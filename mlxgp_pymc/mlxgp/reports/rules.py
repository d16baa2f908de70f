"""How each rule fares: how often and where it is broken, and whether the data support it."""

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.logic.inference import Solution
from mlxgp_pymc.logic.sampled import STATES_AT_ONCE
from mlxgp_pymc.mlxgp.em.rule_prior import RulePrior
from mlxgp_pymc.mlxgp.gate.gate import Gate
from mlxgp_pymc.mlxgp.posterior import MixturePosterior
from mlxgp_pymc.progress import track

MOST_DRAWS = 5
DECISIVE_LOG_FACTOR = 2.0
PLACES_SHOWN = 3
LEAST_CHANCE_SHOWN = 0.1


def rule_report(posterior: MixturePosterior) -> pd.DataFrame:
    """A row for each rule.

    Returns
    -------
    pandas.DataFrame
        `rule`, `weight`, and the `groundings` that the evidence does not already make true.
        `broken` is the expected number of false ones, and `broken_by_rules_alone` the same without
        the measurements. `where` lists the likeliest. `log_bayes_factor` compares the probability
        of the measurements with the rule and without it, and `verdict` puts that in a word. The
        experts are held as fitted, which favours the rule.
    """
    gate = posterior.problem.gate
    grounding, count = gate.grounding, len(gate.grounding.rules)
    before = _without_data(gate, gate.network.weights)
    chances = _chances_of_breaking(posterior)
    at_stake = grounding.totals - grounding.settled
    broken = at_stake.copy()
    for block, chance in zip(gate.network.factors, chances, strict=True):
        broken[block.rule] -= len(chance) - chance.sum()
    broken_before = at_stake - before.expected_counts()
    factors = _log_bayes_factors(posterior, before)
    verdicts = np.where(factors > 0, "supported", "contradicted")
    return pd.DataFrame(
        {
            "rule": [grounding.formula(rule) for rule in range(count)],
            "weight": gate.network.weights[:count],
            "groundings": at_stake[:count].astype(np.int64),
            "broken": broken[:count].round(6).clip(0) + 0.0,
            "broken_by_rules_alone": broken_before[:count].round(6).clip(0) + 0.0,
            "log_bayes_factor": factors.round(6) + 0.0,
            "verdict": np.where(np.abs(factors) < DECISIVE_LOG_FACTOR, "undecided", verdicts),
            "where": [_where(gate, rule, chances) for rule in range(count)],
        }
    )


def _chances_of_breaking(posterior: MixturePosterior) -> list[Floats]:
    """For each block of factors, the posterior probability that each grounding is false."""
    blocks = posterior.problem.gate.network.factors
    if posterior.solutions:
        shares, solutions = zip(*posterior.solutions, strict=True)
        return [1 - np.dot(shares, [s.truth_probabilities(b) for s in solutions]) for b in blocks]
    worlds = posterior.worlds()
    batches = np.array_split(worlds, 1 + worlds.size // STATES_AT_ONCE)
    holding = (np.sum([block.hold(b).sum(axis=0) for b in batches], axis=0) for block in blocks)
    return [1 - count / len(worlds) for count in holding]


def _log_bayes_factors(posterior: MixturePosterior, before: Solution) -> Floats:
    """(rules,) at a fit's best mode, or else the median over a few draws."""
    draws = posterior.draws[:1] if posterior.solutions else posterior.draws
    gate, processes = posterior.problem.gate, posterior.problem.processes
    likelihoods = [
        np.column_stack(
            [
                process.leave_site_out(
                    draw.unconstrained[k], draw.weights[k], powers=posterior.problem.powers
                )
                for k, process in enumerate(processes)
            ]
        )
        for draw in draws[:: -(-len(draws) // MOST_DRAWS)]
    ]

    def log_evidence(prior: Solution) -> Floats:
        return (
            np.array([gate.solve(each, prior.weights).log_z for each in likelihoods]) - prior.log_z
        )

    with_all, factors = log_evidence(before), np.zeros(len(gate.grounding.rules))
    in_network = sorted({block.rule for block in gate.network.factors} & set(range(len(factors))))
    for rule in track(in_network, "Weighing rules", total=len(in_network)):
        weights = np.where(np.arange(len(before.weights)) == rule, 0.0, before.weights)
        without = _without_data(gate, weights)
        factors[rule] = np.median(with_all - log_evidence(without))
    return factors


def _without_data(gate: Gate, weights: Floats) -> Solution:
    return RulePrior(gate, gate.engine, weights, np.ones(gate.n_experts, bool)).solution


def _where(gate: Gate, rule: int, chances: list[Floats]) -> str:
    """The groundings most likely to be false, with their probabilities."""
    grounding, blocks = gate.grounding, gate.network.factors
    own = [index for index, block in enumerate(blocks) if block.rule == rule]
    worst = sorted(
        (-chances[block][row], block, int(row))
        for block in own
        for row in np.argsort(-chances[block], kind="stable")[:PLACES_SHOWN]
        if chances[block][row] >= LEAST_CHANCE_SHOWN
    )[:PLACES_SHOWN]
    places = [f"{grounding.describe(b, row)} ({-chance:.0%})".strip() for chance, b, row in worst]
    if others := sum(np.count_nonzero(chances[b] >= LEAST_CHANCE_SHOWN) for b in own) - len(worst):
        places.append(f"{others:,} more")
    still_open = sum(len(chances[block]) for block in own)
    if refuted := grounding.totals[rule] - grounding.settled[rule] - still_open:
        places.append(f"{refuted:,.0f} by the evidence alone")
    return "; ".join(places)
