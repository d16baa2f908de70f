"""A ground Markov logic network as plain arrays, which every inference method reads."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Factors:
    """The groundings of one rule that share a truth table.

    Attributes
    ----------
    rule
        Index into `Network.weights`.
    variables : (groundings, arity)
        The variables of each grounding, distinct within a row.
    truth : (states of the first variable, ..., states of the last)
        Whether the formula holds. A true grounding adds the rule's weight to the world's log
        score. Under a hard rule a true one adds 0, and a false one makes the world impossible.
    """

    rule: int
    variables: Ints
    truth: Bools

    def hold(self, worlds: Ints) -> Bools:
        """Whether each grounding is true: (..., variables) to (..., groundings)."""
        states = np.moveaxis(worlds[..., self.variables], -1, 0)
        return np.broadcast_to(self.truth[tuple(states)], states.shape[1:])

    def log_table(self, weight: float) -> Floats:
        """What one grounding adds to the log score, in the shape of `truth`."""
        if weight == np.inf:
            return np.where(self.truth, 0.0, -np.inf)
        return np.where(self.truth, weight, 0.0)


@dataclass(frozen=True)
class Network:
    """Discrete variables and the factors over them: equation 1 of the MLxGP paper.

    A world is an integer array with one state for each variable. A Boolean atom has states
    0 (false) and 1 (true); an exactly-one predicate is one variable with a state for each value.

    Attributes
    ----------
    cardinalities : (variables,)
    unary : (total states,)
        Log likelihood of each state, variable after variable; -inf excludes a state.
    factors
    weights : (rules,)
        `inf` marks a hard rule.
    pairs : (pairs, 2)
    pairwise : (pairs, states, states)
        Finite log likelihoods of pairs of variables, such as a switching filter gives.
    """

    cardinalities: Ints
    unary: Floats
    factors: tuple[Factors, ...]
    weights: Floats
    pairs: Ints = field(default_factory=lambda: np.zeros((0, 2), dtype=np.int64))
    pairwise: Floats = field(default_factory=lambda: np.zeros((0, 1, 1)))

    @cached_property
    def offsets(self) -> Ints:
        """(variables + 1,) where each variable's states start in `unary`."""
        return np.concatenate([[0], np.cumsum(self.cardinalities, dtype=np.int64)])

    def counts(self, worlds: Ints) -> Ints:
        """The true groundings of each rule, n_i(x): (..., variables) to (..., rules)."""
        counts = np.zeros((*worlds.shape[:-1], len(self.weights)), dtype=np.int64)
        for block in self.factors:
            counts[..., block.rule] += block.hold(worlds).sum(axis=-1)
        return counts

    def log_score(self, world: Ints) -> float:
        """Log probability of a world plus log Z; -inf if the world is impossible."""
        score = self.unary[self.offsets[:-1] + world].sum()
        score += self.pairwise[np.arange(len(self.pairs)), *world[self.pairs].T].sum()
        for block in self.factors:
            table = block.log_table(self.weights[block.rule])
            scores = table[tuple(world[block.variables].T)]
            score += np.broadcast_to(scores, len(block.variables)).sum()
        return float(score)

    def conditionals(self, world: Ints) -> Floats:
        """(total states,) unnormalised log probability of each state, given all other variables."""
        logs = np.array(self.unary, dtype=float)
        for block in self.factors:
            current = list(world[block.variables].T[:, :, None])
            for place, count in enumerate(block.truth.shape):
                states = self.offsets[block.variables[:, place], None] + np.arange(count)
                holds = block.truth[(*current[:place], np.arange(count), *current[place + 1 :])]
                broken = states[~np.broadcast_to(holds, states.shape)]
                np.subtract.at(logs, broken, self.weights[block.rule])
        for place, tables in enumerate((self.pairwise.swapaxes(1, 2), self.pairwise)):
            given = tables[np.arange(len(tables)), world[self.pairs[:, 1 - place]]]
            states = self.offsets[self.pairs[:, place], None] + np.arange(given.shape[1])
            np.add.at(logs, states, given)
        return logs


class LogTables(NamedTuple):
    """Factors with a table each: `variables` (tables, arity) and `logs` (tables, *states)."""

    variables: Ints
    logs: Floats
    cases: Ints


@dataclass(frozen=True)
class Edits:
    """Many separate small changes to one network. Each case is applied alone.

    Attributes
    ----------
    cardinalities
        Of the new variables, numbered on from the network's own. Each belongs to one case.
    targets : (cases,)
        The variable whose marginal each case asks for. All have the same cardinality.
    added
        New factors, each with the case of every grounding.
    removed : (removals, 3)
        Rows of (case, index into `Network.factors`, grounding).
    tables
        New factors of any value.
    """

    cardinalities: Ints
    targets: Ints
    added: tuple[tuple[Factors, Ints], ...]
    removed: Ints
    tables: tuple[LogTables, ...] = ()
