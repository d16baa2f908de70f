"""Any PyMC covariance with priors on its parameters, compiled once for each structure."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.parameters import Parameters
from mlxgp_pymc.gp.priors import Prior, PriorLike
from mlxgp_pymc.gp.stationary import CLOSED_FORMS

type Covariance = pm.gp.cov.BaseCovariance
type Recipe = Callable[..., Any]
type Output = Literal["matrix", "diagonal", "gradient"]

POSITIVE_ARGUMENTS = {"lengthscale", "ls", "ls_inv", "alpha", "period", "sigma"}


class Kernel:
    """A PyMC covariance with priors of its own.

    Parameters
    ----------
    recipe
        A `pm.gp.cov` class, a finished covariance, or a function from the named parameters to a
        covariance. Sums and products need the function.
    **priors
        For each parameter, a number that fixes it or a PyMC distribution.

    Examples
    --------
    >>> seasonal = Kernel(
    ...     lambda period, decay: pm.gp.cov.Periodic(1, period, 1) * pm.gp.cov.ExpQuad(1, decay),
    ...     period=pm.LogNormal.dist(2.5, 0.1),
    ...     decay=100,
    ... )
    """

    has_distances = True

    def __init__(self, recipe: Recipe, /, **priors: PriorLike) -> None:
        if not callable(recipe):
            raise TypeError(
                f"A kernel is a pm.gp.cov class, a covariance or a function, not {recipe!r}."
            )
        self.recipe = recipe
        self.priors = {
            name: Prior.of(prior, name, positive=name in POSITIVE_ARGUMENTS)
            for name, prior in priors.items()
        }
        self._layout = Parameters(self.priors)
        try:
            if not isinstance(recipe, pm.gp.cov.BaseCovariance):
                inspect.signature(recipe).bind(**_arguments(recipe, priors, 1))
        except TypeError as error:
            raise TypeError(f"The priors do not match the kernel {self.name}: {error}.") from None

    @classmethod
    def of(cls, given: "Recipe | Kernel", lengthscale: Prior) -> "Kernel":
        """What a user gave as a kernel. A stationary class gets the prior `lengthscale`."""
        if isinstance(given, type) and issubclass(given, pm.gp.cov.Stationary):
            return cls(given, ls=lengthscale, **other_priors(given))
        return given if isinstance(given, Kernel) else cls(given)

    @cached_property
    def stationary_class(self) -> Any:
        """The class of `pm.gp.cov`, if the kernel is that alone and has only a lengthscale."""
        is_plain = list(self.priors) in (["lengthscale"], ["ls"], ["ls_inv"])
        return self.recipe if is_plain and self.name != "custom" else None

    def lengthscale(self, values: Mapping[str, Any]) -> Floats:
        """Of a `stationary_class`."""
        (name,) = self.priors
        return np.asarray(1 / values[name] if name == "ls_inv" else values[name], float)

    def lengthscales(self, values: Mapping[str, Any], X: Floats) -> Floats:
        spread = np.ptp(X, axis=0)
        return values.get("lengthscale", values.get("ls", np.where(spread > 0, spread, 1.0)))

    @property
    def name(self) -> str:
        return name_of(self.recipe)

    def covariance(self, values: Mapping[str, Any], n_inputs: int) -> Covariance:
        """The PyMC covariance at `values`, which may be symbolic."""
        return _assemble(self.recipe, {name: values[name] for name in self.priors}, n_inputs)

    def named(self, flat: Floats) -> dict[str, Floats]:
        """Split the parameters' values, given end to end in the order of `priors`."""
        return self._layout.named(flat)

    def is_stationary(self, n_inputs: int) -> bool:
        """Whether shifting every input by the same amount leaves the covariance as it is."""
        return bool(self.stationary_class) or _is_stationary(
            self.covariance(_symbols(self._structure()), n_inputs)
        )

    def matrix(self, values: Mapping[str, Any], X: Floats, X2: Floats | None = None) -> Floats:
        """k(X, X2), of shape (n, m), for inputs of shape (n, d) and (m, d)."""
        if form := CLOSED_FORMS.get(self.stationary_class):
            return form.matrix(self.lengthscale(values), X, X if X2 is None else X2)
        return self._call("matrix", values, *([X] if X2 is None else [X, X2]))[0]

    def diagonal(self, values: Mapping[str, Any], X: Floats) -> Floats:
        """k(x, x) for each row of X."""
        if self.stationary_class:
            return np.ones(len(X))
        return self._call("diagonal", values, X)[0]

    def sample(self, values: Mapping[str, Any], X: Floats) -> Floats:
        """The matrix on the first few inputs and a few spread-out ones, by which to know it."""
        return self.matrix(values, np.vstack([X[:3], X[:: len(X) // 3 + 1]]))

    def gradient(
        self, values: Mapping[str, Any], X: Floats, cotangent: Floats
    ) -> dict[str, Floats]:
        """The gradient of sum(cotangent * k(X, X)) by each parameter."""
        if not self.priors:
            return {}
        if form := CLOSED_FORMS.get(self.stationary_class):
            (name,), ls = self.priors, self.lengthscale(values)
            return {name: form.gradient(ls, X, cotangent) * (-(ls**2) if name == "ls_inv" else 1)}
        return dict(zip(self.priors, self._call("gradient", values, X, cotangent), strict=True))

    def to_json(self) -> dict[str, Any]:
        """The name and priors. A custom kernel's code is left out."""
        return {"name": self.name, "priors": {n: p.to_json() for n, p in self.priors.items()}}

    @classmethod
    def from_json(
        cls, saved: Mapping[str, Any], owner: str, kernels: Mapping[str, Any]
    ) -> "Kernel":
        """Rebuild the kernel of `owner`, taking the code of a custom one from `kernels`."""
        priors = {name: Prior.from_json(prior) for name, prior in saved["priors"].items()}
        return cls(recipe_named(saved["name"], owner, kernels), **priors)

    def _structure(self) -> tuple[tuple[str, tuple[int, ...]], ...]:
        return tuple((name, prior.shape) for name, prior in self.priors.items())

    def _call(self, output: Output, values: Mapping[str, Any], *matrices: Floats) -> list[Floats]:
        n_inputs = matrices[0].shape[1]
        function = _compile(self.recipe, self._structure(), n_inputs, output, len(matrices))
        return function(
            *(np.ascontiguousarray(matrix, float) for matrix in matrices),
            *(np.array(values[name], float) for name in self.priors),
        )


def other_priors(stationary: type) -> dict[str, Prior]:
    """Default priors for what a stationary class takes besides its lengthscale."""
    takes_alpha = "alpha" in inspect.signature(stationary).parameters
    return {"alpha": Prior.lognormal(1.0, 1.0)} if takes_alpha else {}


def name_of(recipe: Recipe) -> str:
    """The name of a `pm.gp.cov` class, or "custom" for anything else."""
    name = getattr(recipe, "__name__", "")
    return name if getattr(pm.gp.cov, name, None) is recipe else "custom"


def recipe_named(name: str, owner: str, kernels: Mapping[str, Any]) -> Recipe:
    """The inverse of `name_of`. A custom recipe is the one that `kernels` gives for `owner`."""
    if name in pm.gp.cov.__all__:
        return getattr(pm.gp.cov, name)
    if owner not in kernels:
        raise ValueError(
            f"A saved result holds no code, and {owner!r} has a custom kernel. Pass it again: "
            f"mx.load(path, kernels={{{owner!r}: kernel}})."
        )
    given = kernels[owner]
    return given.recipe if isinstance(given, Kernel) else given


def _arguments(recipe: Recipe, values: Mapping[str, Any], n_inputs: int) -> dict[str, Any]:
    if not (isinstance(recipe, type) and issubclass(recipe, pm.gp.cov.Covariance)):
        return dict(values)
    renamed = {"ls" if name == "lengthscale" else name: value for name, value in values.items()}
    return {"input_dim": n_inputs} | renamed


def _assemble(recipe: Recipe, values: Mapping[str, Any], n_inputs: int) -> Covariance:
    if isinstance(recipe, pm.gp.cov.BaseCovariance):
        return recipe
    covariance = recipe(**_arguments(recipe, values, n_inputs))
    if not isinstance(covariance, pm.gp.cov.BaseCovariance):
        raise TypeError(f"A kernel function must return a PyMC covariance, not {covariance!r}.")
    return covariance


def _is_stationary(covariance: Any) -> bool:
    cov = pm.gp.cov
    if isinstance(covariance, cov.Combination):
        return all(map(_is_stationary, covariance._factor_list))
    if isinstance(covariance, cov.Exponentiated):
        return _is_stationary(covariance.kernel)
    is_scalar_factor = not isinstance(covariance, cov.BaseCovariance)
    return is_scalar_factor or isinstance(
        covariance, cov.Stationary | cov.Constant | cov.WhiteNoise
    )


def _symbols(structure: tuple[tuple[str, tuple[int, ...]], ...]) -> dict[str, pt.TensorVariable]:
    return {name: pt.tensor(name, shape=shape, dtype="float64") for name, shape in structure}


@lru_cache(maxsize=256)
def _compile(
    recipe: Recipe,
    structure: tuple[tuple[str, tuple[int, ...]], ...],
    n_inputs: int,
    output: Output,
    n_matrices: int,
) -> Callable[..., list[Floats]]:
    parameters = _symbols(structure)
    covariance = _assemble(recipe, parameters, n_inputs)
    matrices = [pt.tensor(shape=(None, n_inputs), dtype="float64") for _ in range(n_matrices)]
    if output == "gradient":
        matrices[1] = pt.dmatrix()
        total = (covariance(matrices[0]) * matrices[1]).sum()
        outputs = pytensor.grad(total, list(parameters.values()), disconnected_inputs="ignore")
    else:
        outputs = [covariance(*matrices, diag=output == "diagonal")]
    return pytensor.function(
        [*matrices, *parameters.values()],
        [pt.cast(result, "float64") for result in outputs],
        on_unused_input="ignore",
        trust_input=True,
    )
