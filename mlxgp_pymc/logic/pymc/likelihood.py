"""Find how much of a model's likelihood is a sum over single variables of a world."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic.grounding import position_in
from mlxgp_pymc.logic.network import Network

type LogTerms = Callable[[Ints], Floats]

CODE_BITS = 48


@dataclass(frozen=True)
class Factorisation:
    """Which variable each term of a log likelihood reads. Being wrong costs only efficiency.

    Attributes
    ----------
    owners : (terms,)
        The one variable that each term reads; -1 if it reads none or several. None if terms
        read several and are still a sum over them, so that each variable must be changed alone.
    """

    network: Network
    owners: Ints | None

    @classmethod
    def probe(cls, rng: np.random.Generator, network: Network, terms: LogTerms) -> "Factorisation":
        """By group testing: each variable has a random code, and changes where its bit is set.

        A term that reads one variable then changes in the pattern of that variable's code.
        """
        sizes = network.cardinalities
        codes, base = np.sort(rng.integers(1, 2**CODE_BITS, len(sizes))), terms(0 * sizes)
        patterns = np.zeros(len(base), np.int64)
        for state in range(1, sizes.max()):
            for bit in 2 ** np.arange(CODE_BITS):
                patterns[terms(state * ((codes & bit > 0) & (sizes > state))) != base] |= bit
        owners = position_in(codes, patterns)
        if patterns[owners < 0].any():
            additive, worlds = cls(network, None), rng.integers(sizes, size=(3, len(sizes)))
            predicted = additive.unary(terms)[network.offsets[:-1] + worlds].sum(axis=1)
            if np.allclose(predicted, [(terms(w) - base).sum() for w in worlds], atol=0.1):
                return additive
        return cls(network, owners)

    def unary(self, terms: LogTerms) -> Floats:
        """(total states,) what each state adds to the log likelihood, against the first state."""
        sizes, offsets = self.network.cardinalities, self.network.offsets
        logs, base = np.zeros(offsets[-1]), terms(0 * sizes)
        for state in range(1, sizes.max()):
            changed = np.flatnonzero(sizes > state)
            if self.owners is None:
                alone = (state * (np.arange(len(sizes)) == variable) for variable in changed)
                logs[offsets[changed] + state] = [(terms(world) - base).sum() for world in alone]
            else:
                gains = terms(state * (sizes > state)) - base
                totals = np.bincount(self.owners + 1, gains, len(sizes) + 1)
                logs[offsets[changed] + state] = totals[changed + 1]
        return logs
