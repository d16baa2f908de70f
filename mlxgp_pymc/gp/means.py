"""Mean functions of a Gaussian process."""

from typing import Any, Protocol

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.priors import Prior


class MeanFunction(Protocol):
    def default_priors(self, level: float, spread: float) -> dict[str, Prior]:
        """For data of this mean and standard deviation."""

    def __call__(self, values: Values, x: Floats) -> Any:
        """The mean at `x`, (rows, inputs), in a shape that broadcasts to (..., rows).

        `values` are arrays, whose leading axes are kept, or PyTensor variables.
        """


class ConstantMean:
    """The hyperparameter `mean`, at every input."""

    def default_priors(self, level: float, spread: float) -> dict[str, Prior]:
        return {"mean": Prior.normal(level, spread)}

    def __call__(self, values: Values, x: Floats) -> Any:
        return values["mean"][..., None]
