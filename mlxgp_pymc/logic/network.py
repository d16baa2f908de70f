"""A ground Markov logic network as plain arrays, which every inference method reads."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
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
        return log_values(self.truth, weight)


def log_values(truths: Bools, weights: Floats | float) -> Floats:
    """A soft rule adds its weight where it holds, and a hard one excludes where it does not."""
    is_hard = weights == np.inf
    return np.where(truths, np.where(is_hard, 0.0, weights), np.where(is_hard, -np.inf, 0.0))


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
    auxiliary
        The variables that only stand for parts of formulas, and whose error is of no interest.
    """

    cardinalities: Ints
    unary: Floats
    factors: tuple[Factors, ...]
    weights: Floats
    pairs: Ints = field(default_factory=lambda: np.zeros((0, 2), dtype=np.int64))
    pairwise: Floats = field(default_factory=lambda: np.zeros((0, 1, 1)))
    auxiliary: range = range(0)

    @cached_property
    def offsets(self) -> Ints:
        """(variables + 1,) where each variable's states start in `unary`."""
        return np.concatenate([[0], np.cumsum(self.cardinalities, dtype=np.int64)])

    @property
    def hard_blocks(self) -> list[Factors]:
        return [block for block in self.factors if self.weights[block.rule] == np.inf]

    def unary_plus(self, terms: Floats) -> Floats:
        """(total states,) `unary`, with `terms`, (variables, states), added to the first ones."""
        unary = self.unary.copy()
        unary[: terms.size] += terms.ravel()
        return unary

    def unary_holding(self, variables: Ints, states: Ints) -> Floats:
        """(total states,) `unary`, with these variables held in these states."""
        is_free = np.ones(len(self.cardinalities), bool)
        is_free[variables] = False
        allowed = np.repeat(is_free, self.cardinalities)
        allowed[self.offsets[variables] + states] = True
        return np.where(allowed, self.unary, -np.inf)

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
    runs : (cases, 2)
        If known, an old variable and how many of the case's first new ones follow it in a chain.
    """

    cardinalities: Ints
    targets: Ints
    added: tuple[tuple[Factors, Ints], ...]
    removed: Ints
    tables: tuple[LogTables, ...] = ()
    runs: Ints | None = None

    def only(self, first: int, last: int) -> "Edits":
        """The cases from `first` up to `last`, numbered from 0."""
        added, tables = [], []
        for block, cases in self.added:
            if (own := (cases >= first) & (cases < last)).any():
                added.append((replace(block, variables=block.variables[own]), cases[own] - first))
        for variables, logs, cases in self.tables:
            own = (cases >= first) & (cases < last)
            tables.append(LogTables(variables[own], logs[own], cases[own] - first))
        removed = self.removed[(self.removed[:, 0] >= first) & (self.removed[:, 0] < last)]
        removed[:, 0] -= first
        targets = self.targets[first:last]
        return Edits(self.cardinalities, targets, tuple(added), removed, tuple(tables))

    def unchanged(self, network: Network) -> Bools:
        """(cases,) which only ask about a variable that the network has."""
        changed = np.concatenate(
            [self.removed[:, 0], *(part[-1] for part in self.added + self.tables)]
        )
        is_old = self.targets < len(network.cardinalities)
        return is_old & ~np.isin(np.arange(len(self.targets)), changed)

    def scopes(self, network: Network) -> Iterator[tuple[Ints, Ints]]:
        """What the cases ask about, add or remove: variables, (rows, arity), and cases, (rows,)."""
        yield self.targets[:, None], np.arange(len(self.targets))
        yield from ((block.variables, cases) for block, cases in self.added)
        yield from ((variables, cases) for variables, _, cases in self.tables)
        cases, blocks, groundings = self.removed.reshape(-1, 3).T
        for block in np.unique(blocks):
            own = blocks == block
            yield network.factors[block].variables[groundings[own]], cases[own]

    def removed_groundings(self, network: Network) -> Ints:
        """(removals, 2) sorted, distinct rows of a case and a place among all the groundings."""
        firsts = np.cumsum([0, *(len(block.variables) for block in network.factors)])
        cases, blocks, groundings = self.removed.astype(np.int64).T
        keys = np.unique(cases * firsts[-1] + firsts[blocks] + groundings)
        return np.column_stack(np.divmod(keys, max(firsts[-1], 1)))

    def applied_to(self, network: Network) -> Network:
        """The network with all cases applied at once."""
        _, blocks, groundings = self.removed.T
        kept = (
            replace(block, variables=np.delete(block.variables, groundings[blocks == at], axis=0))
            for at, block in enumerate(network.factors)
        )
        added, weights = [block for block, _ in self.added], network.weights.tolist()
        for variables, logs, _ in self.tables:  # each entry is a rule of its own
            for (table, *states), log in np.ndenumerate(logs):
                elsewhere = np.ones(logs.shape[1:], dtype=bool)
                elsewhere[*states] = False
                added.append(Factors(len(weights), variables[[table]], elsewhere))
                weights.append(-log)
        return replace(
            network,
            cardinalities=np.concatenate([network.cardinalities, self.cardinalities]),
            unary=np.concatenate([network.unary, np.zeros(self.cardinalities.sum())]),
            factors=(*kept, *added),
            weights=np.array(weights),
        )
