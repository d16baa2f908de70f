"""Find the experts that the rules and the evidence treat alike."""

from collections import Counter

import numpy as np

from mlxgp_pymc.arrays import Bools, Ints
from mlxgp_pymc.logic.grounding import row_keys
from mlxgp_pymc.logic.network import Network
from mlxgp_pymc.ragged import split_by


def interchangeable(network: Network, n_sites: int) -> list[list[int]]:
    """Classes of experts, any two of which can swap all their sites at no change in score."""
    experts = np.arange(network.cardinalities[0])
    unary = network.unary[: n_sites * len(experts)].reshape(n_sites, -1)
    blocks, classes = _fingerprints(network, n_sites), list[list[int]]()

    def alike(one: int, other: int) -> bool:
        swapped = experts.copy()
        swapped[[one, other]] = other, one
        same_evidence = np.allclose(unary[:, one], unary[:, other], rtol=0, atol=1e-12)
        return same_evidence and _factors(blocks, swapped) == _factors(blocks, experts)

    for expert in experts.tolist():
        home = next((members for members in classes if alike(members[0], expert)), None)
        if home is None:
            classes.append([expert])
        else:
            home.append(expert)
    return classes


type _Fingerprint = tuple[float, Bools, Ints, int]


def _fingerprints(network: Network, n_sites: int) -> list[_Fingerprint]:
    """For like groundings: their weight, table, axes that are experts, and a sum of hashes."""
    rng = np.random.default_rng(0)
    codes = rng.integers(2**64, size=len(network.cardinalities), dtype=np.uint64)
    found: list[_Fingerprint] = []
    for block in network.factors:
        axes = np.argsort(block.variables, axis=1)
        variables = np.take_along_axis(block.variables, axes, axis=1)
        for rows in split_by(row_keys([*axes.T, *(variables < n_sites).T], len(variables))):
            expert_axes = np.flatnonzero(variables[rows[0]] < n_sites)
            hashes = int((codes[variables[rows]] | np.uint64(1)).prod(axis=1).sum())
            table = block.truth.transpose(axes[rows[0]])
            found.append((float(network.weights[block.rule]), table, expert_axes, hashes))
    return found


def _factors(blocks: list[_Fingerprint], experts: Ints) -> Counter[tuple[float, bytes]]:
    """The factors as a multiset, after relabelling the experts."""
    sums: Counter[tuple[float, bytes]] = Counter()
    for weight, table, expert_axes, hashes in blocks:
        for axis in expert_axes:
            table = table.take(experts, axis)
        key = weight, table.tobytes()
        sums[key] = (sums[key] + hashes) % 2**64
    return sums
