"""Simplify a network by its hard rules over pairs: drop what is implied, and merge what is equal.

A rule such as `s < t ^ late(s) => late(t).` links every pair, yet says no more than its links
between successive sites. Without the rest, the network is a chain and can be solved exactly.
"""

from collections import defaultdict

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mlxgp_pymc.arrays import Bools, Ints
from mlxgp_pymc.logic.inference.scopes import Scopes
from mlxgp_pymc.logic.network import Factors, Network
from mlxgp_pymc.ragged import items_of, reduce_rows, starts_of


def without_redundant(network: Network, factors: Scopes) -> tuple[Scopes, list[int]]:
    """The network's `factors` with implied ones made constant, and the rules that this rests on."""
    blocks, count = network.factors, len(network.cardinalities)
    rows = starts_of(np.array([len(block.variables) for block in blocks], dtype=np.int64))
    implied, firsts, rules = np.zeros(rows[-1], dtype=bool), factors.firsts.copy(), set[int]()
    for family in _families(network):
        pairs = _implied_pairs([blocks[index] for index in family], count)
        for index in family if len(pairs) else []:
            places = rows[index] + np.flatnonzero(np.isin(_keys(blocks[index], count), pairs))
            implied[places] = True
            firsts[places] += blocks[index].truth.argmax()
            rules.add(blocks[index].rule)
    return factors.only(~implied[factors.table_of_items()])._replace(firsts=firsts), sorted(rules)


def with_equals_merged(network: Network, factors: Scopes) -> Scopes:
    """The `factors` over one leader for each set of variables that hard rules make equal.

    Those sets are strong components of the implications between states (Aspvall, Plass and Tarjan
    1979). The factors within a set stay, so the others hang from their leader.
    """
    offsets, count, arcs = network.offsets, len(network.cardinalities), [np.zeros((0, 2), int)]
    for block in network.hard_blocks:
        if block.truth.ndim == 2 and len(block.truth) == len(block.truth.T):
            differing = block.truth & ~np.eye(len(block.truth), dtype=bool)
            pairs = offsets[block.variables]
            arcs += [pairs + state for state in np.flatnonzero(~differing.any(axis=1))]
            arcs += [pairs[:, ::-1] + state for state in np.flatnonzero(~differing.any(axis=0))]
    ends = np.concatenate(arcs).T
    implications = sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), (offsets[-1],) * 2)
    labels = connected_components(implications, connection="strong")[1]
    _, firsts, sets = np.unique(labels[offsets[:-1]], return_index=True, return_inverse=True)
    differs = labels != labels[items_of(offsets, firsts[sets])]
    leaders = np.where(np.logical_or.reduceat(differs, offsets[:-1]), range(count), firsts[sets])

    led, owners = leaders[factors.variables], factors.table_of_items()
    spans_sets = reduce_rows(np.add, 1 * (led != led[factors.starts[owners]]), factors.starts, 0)
    variables = np.where(spans_sets[owners] > 0, led, factors.variables)
    merged = sparse.csr_array((factors.strides, (owners, variables)), (len(factors.firsts), count))
    return Scopes(
        merged.indptr.astype(int), merged.indices.astype(int), merged.data, factors.firsts
    )


def _families(network: Network) -> list[list[int]]:
    """Hard blocks over pairs, gathered where their rules link the very same pairs.

    Rules over other pairs, such as `t, t+1`, do not vouch for them: a new site removes those links.
    """
    by_rule = defaultdict(list)
    families: dict[object, list[int]] = defaultdict(list)
    for index, block in enumerate(network.factors):
        shape = block.truth.shape
        is_square = len(shape) == 2 and shape[0] == shape[1]
        if is_square and network.weights[block.rule] == np.inf and block.truth.any():
            by_rule[block.rule, shape].append(index)
    for (_, shape), indices in by_rule.items():
        keys = [_keys(network.factors[index], len(network.cardinalities)) for index in indices]
        families[shape, np.unique(np.concatenate(keys)).tobytes()] += indices
    return list(families.values())


def _keys(block: Factors, count: int) -> Ints:
    return block.variables.min(axis=1).astype(np.int64) * count + block.variables.max(axis=1)


def _implied_pairs(blocks: list[Factors], count: int) -> Ints:
    """Keys of pairs (u, v) whose table follows from those of (u, w) and (w, v), for u < w < v.

    Each rests on pairs that are closer together, so all of them can go at once.
    """
    keys = np.unique(np.concatenate([_keys(block, count) for block in blocks]))
    allowed: Bools = np.ones((len(keys), *blocks[0].truth.shape), dtype=bool)
    for block in blocks:
        places = np.searchsorted(keys, _keys(block, count))
        ascending = block.variables[:, 0] < block.variables[:, 1]
        allowed[places[ascending]] &= block.truth
        allowed[places[~ascending]] &= block.truth.T
    lows, highs = np.divmod(keys, count)
    pairs = 1 + np.flatnonzero(np.diff(lows) == 0)  # w is the neighbour of u just before v
    onward = highs[pairs - 1] * count + highs[pairs]
    pairs, onward = (column[np.isin(onward, keys)] for column in (pairs, onward))
    reachable = allowed[pairs - 1] @ allowed[np.searchsorted(keys, onward)]
    return keys[pairs[(allowed[pairs] >= reachable).all(axis=(1, 2))]]
