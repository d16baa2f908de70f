"""Mean functions of a Gaussian process."""

from typing import Any, ClassVar, Protocol

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.priors import Prior, PriorRecipe


class MeanFunction(Protocol):
    """`constants` are those of its default priors. A saved model brings its own `recipe`."""

    constants: ClassVar[PriorRecipe]

    def default_priors(self, level: float, spread: float, recipe: PriorRecipe) -> dict[str, Prior]:
        """For data of this mean and standard deviation."""

    def __call__(self, values: Values, x: Floats) -> Any:
        """The mean at `x`, (rows, inputs), in a shape that broadcasts to (..., rows).

        `values` are arrays, whose leading axes are kept, or PyTensor variables.
        """


class ConstantMean:
    """The hyperparameter `mean`, at every input."""

    constants: ClassVar[PriorRecipe] = {"mean_sd": 1.0}

    def default_priors(self, level: float, spread: float, recipe: PriorRecipe) -> dict[str, Prior]:
        return {"mean": Prior.normal(level, recipe["mean_sd"] * spread)}

    def __call__(self, values: Values, x: Floats) -> Any:
        return values["mean"][..., None]
