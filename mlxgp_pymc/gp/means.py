"""The mean of a Gaussian process: a level, and a slope along each of some columns."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mlxgp_pymc.arrays import Bools, Floats
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.priors import Prior, PriorRecipe

type Columns = Mapping[Hashable, Floats]

# A regression's coefficients are as broad as in Gelman, Hill and Vehtari (2020, section 9.5).
MEAN_CONSTANTS = {"mean_sd": 1.0, "regression_sd": 2.5}


def slope_name(column: Hashable) -> str:
    return f"slope_{column}"


@dataclass(frozen=True)
class LinearMean:
    """`mean`, plus a slope times each of the named columns less its centre.

    `values` are arrays, whose leading axes are kept, or PyTensor variables.
    """

    names: list[Hashable]
    centres: list[float]
    sds: list[float]

    @classmethod
    def of(cls, names: list[Hashable], columns: Columns, measured: Bools) -> Self:
        """Centred on the average of the `measured` rows."""
        own = [np.sort(columns[name][measured]) for name in names]
        sds = [float(column.std()) if column[0] < column[-1] else 1.0 for column in own]
        return cls(names, [float(column.mean()) for column in own], sds)

    def default_priors(self, level: float, spread: float, recipe: PriorRecipe) -> dict[str, Prior]:
        """For a function of about this mean and standard deviation."""
        broad = spread * recipe["regression_sd" if self.names else "mean_sd"]
        return {"mean": Prior.normal(level, broad)} | {
            slope_name(name): Prior.normal(0.0, broad / sd)
            for name, sd in zip(self.names, self.sds, strict=True)
        }

    def trend(self, values: Values, columns: Columns) -> Any:
        """What the slopes add at each row, (..., rows); the number 0 if there are none."""
        return sum(
            values[slope_name(name)][..., None] * (columns[name] - centre)
            for name, centre in zip(self.names, self.centres, strict=True)
        )
