"""Small ground networks, and their exact answers by listing every world."""

import itertools
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from mlxgp_pymc.logic.inference import engine_for
from mlxgp_pymc.logic.inference.decision_diagram import compile_diagram
from mlxgp_pymc.logic.inference.diagram_engine import DiagramEngine
from mlxgp_pymc.logic.inference.scopes import Scopes
from mlxgp_pymc.logic.network import Factors, Network


def random_blocks(rng, cardinalities, rules, groundings, pool=None):
    """Blocks of arity 0 to 3 over the variables in `pool`, with mostly true tables."""
    pool = np.arange(len(cardinalities)) if pool is None else pool
    blocks = []
    for rule in range(rules):
        arity = min(rng.choice(4, p=[0.05, 0.15, 0.5, 0.3]), len(pool))
        rows = np.array([rng.choice(pool, arity, replace=False) for _ in range(groundings)])
        shape = cardinalities[rows[0]]
        rows = rows[(cardinalities[rows] == shape).all(axis=1)]
        blocks.append(Factors(rule, rows, np.array(rng.random(tuple(shape)) < 0.75)))
    return tuple(blocks)


def random_network(seed, variables=7, rules=6, groundings=5, hard=0.25, scale=1.5):
    rng = np.random.default_rng(seed)
    cardinalities = rng.choice([1, 2, 3], variables, p=[0.1, 0.6, 0.3])
    unary = rng.normal(size=cardinalities.sum())
    unary[rng.random(len(unary)) < hard / 6] = -np.inf
    weights = np.where(rng.random(rules) < hard, np.inf, scale * rng.normal(size=rules))
    blocks = random_blocks(rng, cardinalities, rules, groundings)
    return Network(cardinalities, unary, blocks, weights)


def pairwise(pairs, unary, weight, truth=None):
    """One rule over `pairs`, by default that they agree; `unary` is (variables, states)."""
    count, states = unary.shape
    truth = np.eye(states, dtype=bool) if truth is None else truth
    block = Factors(0, np.asarray(pairs), truth)
    return Network(np.full(count, states), unary.ravel(), (block,), np.array([float(weight)]))


def chain_pairs(count):
    return np.column_stack([np.arange(count - 1), np.arange(1, count)])


def complete_pairs(count):
    return np.column_stack(np.triu_indices(count, 1))


def grid_pairs(rows, columns):
    cells = np.arange(rows * columns).reshape(rows, columns)
    across = np.column_stack([cells[:, :-1].ravel(), cells[:, 1:].ravel()])
    return np.vstack([across, np.column_stack([cells[:-1].ravel(), cells[1:].ravel()])])


def frequencies(network, worlds, weights=None):
    """How often each state occurs, laid out like the unary terms."""
    weights = np.full(len(worlds), 1 / len(worlds)) if weights is None else weights
    states = (network.offsets[:-1] + worlds).ravel()
    return np.bincount(states, np.repeat(weights, worlds.shape[1]), len(network.unary))


class Enumeration:
    def __init__(self, network):
        self.worlds = np.array(list(itertools.product(*map(range, network.cardinalities))))
        self.scores = network.unary[network.offsets[:-1] + self.worlds].sum(axis=1)
        for (one, other), table in zip(network.pairs, network.pairwise, strict=True):
            self.scores += table[self.worlds[:, one], self.worlds[:, other]]
        for block in network.factors:
            weight = network.weights[block.rule]
            for row in block.variables:
                holds = block.truth[tuple(self.worlds[:, row].T)]
                self.scores += np.where(holds, 0, -np.inf) if np.isinf(weight) else weight * holds
        self.feasible = bool(np.isfinite(self.scores).any())
        if self.feasible:
            self.log_z = logsumexp(self.scores)
            self.probabilities = np.exp(self.scores - self.log_z)
            self.marginals = frequencies(network, self.worlds, self.probabilities)


def noise(variables, states, seed=0):
    return np.random.default_rng(seed).normal(size=(variables, states))


def with_hard(network, pairs, truth):
    factors = (*network.factors, Factors(len(network.weights), np.asarray(pairs), truth))
    return replace(network, factors=factors, weights=np.append(network.weights, np.inf))


def wide_cases(count, **options):
    for seed in range(count):
        network = random_network(seed, variables=8, rules=9, **options)
        engine, truth = engine_for(network, "approximate"), Enumeration(network)
        if truth.feasible and not engine.exact:
            yield network, engine, truth


def diagram_for(network):
    """The engine of a decision diagram, even where a junction tree would be chosen."""
    diagram = compile_diagram(network, Scopes.of_blocks(network.factors).with_pairs(network), 2**24)
    hard_rules = {block.rule for block in network.hard_blocks}
    settings = engine_for(network).settings._replace(hard_rules=hard_rules)
    return DiagramEngine(network, diagram, settings)


def simulator_for(network):
    """An engine with the budget to sum out next to nothing."""
    return engine_for(network, budget=4)
