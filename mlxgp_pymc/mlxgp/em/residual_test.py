"""A test of the experts' standardised residuals for uneven variance.

It is the log-variance test of Bartlett and Kendall (1946), on blocks of innovations.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from mlxgp_pymc.mlxgp.em.em import EMState
from mlxgp_pymc.mlxgp.process import Process

BLOCK = 6
TRIFLING_ERROR = 2e-3  # of the spread of y. Noise-free data has uneven errors, which do no harm.
# The dispersion that is put down to small faults, and the standard errors allowed beyond it.
TOLERATED, STANDARD_ERRORS = 1.4, 2.0
VARIANCE_OF_A_SQUARED_TERM = 2.8  # of the squared log chi-square, relative to its mean


def errors_are_uneven(processes: Sequence[Process], state: EMState) -> bool:
    """Whether the size of the standardised errors varies, along the data, far beyond chance.

    Under the model, the log of their mean square over a block has a known variance.
    """
    deviations = [np.zeros(0)]
    for k, process in enumerate(processes):
        innovations = process.output.innovations(1.0 * (state.weights[:, k] > 0.5))
        terms = innovations(state.unconstrained[k][None])
        trifle = (TRIFLING_ERROR * process.observations.level_and_spread[1]) ** 2
        squares = (terms.error[0] ** 2 + trifle) / (terms.variance[0] + trifle)
        if n_blocks := len(squares) // BLOCK:
            logs = np.log(squares[: n_blocks * BLOCK].reshape(-1, BLOCK).mean(axis=1))
            deviations.append(logs - logs.mean())
    pooled = np.concatenate(deviations)
    if not len(pooled):
        return False
    dispersion = np.mean(pooled**2) / special.polygamma(1, BLOCK / 2)
    standard_error = np.sqrt(VARIANCE_OF_A_SQUARED_TERM / len(pooled))
    return bool(dispersion > TOLERATED + STANDARD_ERRORS * standard_error)
