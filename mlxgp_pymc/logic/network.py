"""A ground Markov logic network as plain arrays, which every inference method reads."""

from dataclasses import dataclass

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
    """

    cardinalities: Ints
    unary: Floats
    factors: tuple[Factors, ...]
    weights: Floats


@dataclass(frozen=True)
class Edits:
    """Many separate small changes to one network. Each case is applied alone.

    Attributes
    ----------
    cardinalities, unary
        As in `Network`, for the new variables, numbered on from the network's own. Each new
        variable belongs to one case.
    targets : (cases,)
        The variable whose marginal each case asks for. All have the same cardinality.
    added
        New factors, each with the case of every grounding.
    removed : (removals, 3)
        Rows of (case, index into `Network.factors`, grounding).
    """

    cardinalities: Ints
    unary: Floats
    targets: Ints
    added: tuple[tuple[Factors, Ints], ...]
    removed: Ints
