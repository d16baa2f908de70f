"""How a row's terms combine into its share of the model's density.

A row is an outlier, or else it has two Normal terms: the Gaussian process's, given the expert's
other rows, and the level term, given none of them. The paper's model is the first alone. When
regimes keep to their levels, the density is a tempered product of both, which is a composite
likelihood (Varin, Reid and Firth, 2011).
"""

from typing import NamedTuple

import numpy as np

from mlxgp_pymc.compiled import jit
from mlxgp_pymc.gp.conditioning import LOG_2PI

DECIDED = 30.0  # log odds beyond which the less likely side adds nothing


class Powers(NamedTuple):
    """The powers on the two terms. An outlier's density takes their sum."""

    process: float
    level: float


PAPER, LEVELS = Powers(1.0, 0.0), Powers(0.5, 0.2)


@jit(forceinline=True, error_model="numpy")
def row_term(
    error: float,
    variance: float,
    level_error: float,
    level_variance: float,
    log_outlier: float,
    powers: Powers,
) -> tuple[float, float]:
    """A row's log term, with its being an outlier summed out, and the chance that it is none."""
    term = -0.5 * powers.process * (error**2 / variance + np.log(variance) + LOG_2PI)
    if powers.level > 0:
        level = level_error**2 / level_variance + np.log(level_variance) + LOG_2PI
        term -= 0.5 * powers.level * level
    as_outlier = (powers.process + powers.level) * log_outlier
    if term - as_outlier > DECIDED:
        return term, 1.0
    if as_outlier - term > DECIDED:
        return as_outlier, 0.0
    total = 1 + np.exp(as_outlier - term)
    return term + np.log(total), 1 / total
