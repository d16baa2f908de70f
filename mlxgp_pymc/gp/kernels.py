"""Any PyMC covariance with priors on its parameters."""

import copy
import inspect
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp import tensors
from mlxgp_pymc.gp.covariances import Covariance, Substituted, SymbolicKernel
from mlxgp_pymc.gp.graph_kernel import GraphKernel
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.priors import Prior
from mlxgp_pymc.gp.stationary import CLOSED_FORMS

type Recipe = Callable[..., Any]

POSITIVE_ARGUMENTS = {"ls", "ls_inv", "alpha", "period", "sigma"}
OPTIONS = ("active_dims", "input_dim")
ALPHA = 1.0, 1.0  # of the LogNormal prior on the rational quadratic's shape


class Kernel:
    """A PyMC covariance with priors of its own.

    Parameters
    ----------
    recipe
        A `pm.gp.cov` class, a finished covariance, or a function from the named parameters to a
        covariance. Sums and products with priors need the function. A random variable within the
        covariance is a parameter too, and `pm.Data` there is a fixed one.
    **priors
        For each parameter, a number that fixes it or a PyMC distribution. A class also takes
        `active_dims`.

    Examples
    --------
    >>> seasonal = Kernel(
    ...     lambda period, decay: pm.gp.cov.Periodic(1, period, 1) * pm.gp.cov.ExpQuad(1, decay),
    ...     period=pm.LogNormal.dist(2.5, 0.1),
    ...     decay=100,
    ... )
    """

    def __init__(self, recipe: Recipe, /, **priors: Any) -> None:
        if not callable(recipe):
            raise TypeError(
                f"A kernel is a pm.gp.cov class, a covariance or a function, not {recipe!r}."
            )
        self.recipe, self.name = recipe, name_of(recipe)
        options = [name for name in OPTIONS if name in priors and _is_class(recipe)]
        self.options = {name: np.asarray(priors.pop(name)).tolist() for name in options}
        self.priors = {
            name: Prior.of(prior, name, positive=name in POSITIVE_ARGUMENTS)
            for name, prior in priors.items()
        }
        # The recipe's argument for each prior, and whether Vecchia's distances are measured.
        self._arguments, self._probes = {name: name for name in priors}, True
        # `pm.Data` within the covariance that a saved result did not list as a parameter.
        self.unlisted: list[str] = []
        try:
            if not isinstance(recipe, pm.gp.cov.BaseCovariance):
                inputs = {"input_dim": 1} if _is_class(recipe) else {}
                inspect.signature(recipe).bind(**inputs | self.options, **priors)
            elif priors:
                raise TypeError("a finished covariance takes none")
        except TypeError as error:
            raise TypeError(f"The priors do not match the kernel {self.name}: {error}.") from None
        self.graph = recipe if isinstance(recipe, GraphKernel) else None
        if not (self.graph or _is_class(recipe)):
            self.graph, variables = self._symbolic(0).graph, self._symbolic(0).variables
            self.priors |= {name: Prior.of(each, name) for name, each in variables.items()}

    @classmethod
    def of(
        cls,
        given: "Recipe | Kernel",
        lengthscale: Prior,
        name: str = "ls",
        alpha: tuple[float, float] = ALPHA,
    ) -> "Kernel":
        """What a user gave as a kernel. If it is a stationary class with no lengthscale, that
        becomes the parameter `name`, with the prior `lengthscale` over all the inputs."""
        if not isinstance(given, Kernel):
            takes_alpha = _is_class(given) and "alpha" in inspect.signature(given).parameters
            given = cls(given, **({"alpha": Prior.lognormal(*alpha)} if takes_alpha else {}))
        is_stationary = _is_class(given.recipe, pm.gp.cov.Stationary)
        if not is_stationary or {"ls", "ls_inv"} & {*given._arguments.values()}:
            return given
        if lengthscale.shape and (active := given.options.get("active_dims")):
            active = np.minimum(active, lengthscale.size - 1)  # `check` refuses any beyond
            lengthscale = Prior.lognormal(lengthscale.centre[active], lengthscale.scale[active])
        kernel = copy.copy(given)
        kernel.priors = {name: lengthscale} | given.priors
        kernel._arguments = {name: "ls"} | given._arguments
        vars(kernel).pop("stationary_class", None)
        return kernel

    def with_priors(self, priors: Mapping[str, Prior]) -> "Kernel":
        """The same kernel with those of `priors` that are its own; itself, if nothing changes."""
        other = copy.copy(self)
        other.priors = {name: priors.get(name, prior) for name, prior in self.priors.items()}
        return self if other.priors == self.priors else other

    def current(self) -> "Kernel":
        """As `Prior.current`."""
        return self.with_priors({name: prior.current() for name, prior in self.priors.items()})

    @property
    def has_distances(self) -> bool:
        return self.graph is None

    @cached_property
    def stationary_class(self) -> Any:
        """The class of `pm.gp.cov`, if the kernel is that alone and has only a lengthscale."""
        is_plain = list(self._arguments.values()) in (["ls"], ["ls_inv"]) and not self.options
        return self.recipe if is_plain and self.name != "custom" else None

    def lengthscale(self, values: Values) -> Floats:
        """Of a `stationary_class`."""
        ((name, argument),) = self._arguments.items()
        return np.asarray(1 / values[name] if argument == "ls_inv" else values[name], float)

    def check(self, n_inputs: int) -> None:
        """Refuse a kernel that was written for other inputs."""
        needed, active = 0, self.options.get("active_dims") or range(n_inputs)
        if _is_class(self.recipe):
            needed = max(max(active) + 1, self.options.get("input_dim", 0))
            for name, argument in self._arguments.items():
                size = self.priors[name].size
                if argument in ("ls", "ls_inv") and size not in (1, len(active)):
                    raise ValueError(f"{name} has {size} values for {len(active)} input(s).")
        elif self.name != "graph":
            needed = self._symbolic(0).n_columns
        if needed > n_inputs:
            raise ValueError(f"The kernel reads {needed} inputs, but there are only {n_inputs}.")

    def is_stationary(self, n_inputs: int) -> bool:
        """Whether shifting every input by the same amount is known to leave it as it is."""
        is_known = self.stationary_class or self.name == "graph"
        return bool(is_known) or self._symbolic(n_inputs).is_stationary

    def has_nugget(self, values: Values, X: Floats) -> bool:
        """Whether two rows at one of the inputs X can differ, as under `WhiteNoise`."""
        if self.stationary_class or self.name == "graph":
            return False
        matrix = self.matrix(values, X[:: len(X) // 100 + 1].repeat(2, axis=0))
        return not np.allclose(matrix.diagonal()[::2], matrix.diagonal(1)[::2], rtol=1e-9, atol=0)

    def lengthscales(self, values: Values, X: Floats) -> Floats:
        """For each input, a distance over which the function changes by as much as for the others.

        It is read off the variogram, unless the kernel is known. An unused input gets a vast one.
        """
        if self.stationary_class:
            return self.lengthscale(values)
        extent = np.where((spread := np.ptp(X, axis=0)) > 0, spread, 1.0)
        is_bare_class = self._arguments.get("lengthscale") == "ls" and not self.options
        if X.shape[1] == 1 or not self._probes or is_bare_class:
            return values.get("lengthscale", values.get("ls", extent))
        lags = 2.0 ** np.linspace(-14, 0, 57)
        variogram = np.empty((len(extent), len(lags)))
        for d, step in enumerate(np.diag(extent)):
            line = X.min(axis=0) + np.append(0, lags)[:, None] * step
            matrix = self.matrix(values, line, line)
            variogram[d] = matrix[0, 0] + matrix.diagonal()[1:] - 2 * matrix[0, 1:]
        level = max(0.1 * variogram.max(), np.finfo(float).tiny)
        reached = np.where(
            (variogram >= level).any(axis=1), (variogram >= level).argmax(axis=1), -1
        )
        change = np.maximum(variogram[np.arange(len(extent)), reached], 1e-12 * level)
        return extent * lags[reached] * np.sqrt(level / change)

    def covariance(self, values: Values, n_inputs: int) -> Covariance:
        """The PyMC covariance at `values`, which may be symbolic."""
        return Substituted(self._symbolic(n_inputs), values)

    def matrix(self, values: Values, X: Floats, X2: Floats | None = None) -> Floats:
        """k(X, X2), of shape (n, m), for inputs of shape (n, d) and (m, d)."""
        second = X if X2 is None else X2
        if form := CLOSED_FORMS.get(self.stationary_class):
            return form.matrix(self.lengthscale(values), X, second)
        if isinstance(self.recipe, GraphKernel):
            return self.recipe.between(X[:, -1], second[:, -1])
        symbolic = self._symbolic(X.shape[1])
        return symbolic.evaluate(values, "square" if X2 is None else "cross", X, X2)[0]

    def diagonal(self, values: Values, X: Floats) -> Floats:
        """k(x, x) for each row of X."""
        if self.stationary_class or self.name == "graph":
            return np.ones(len(X))
        return self._symbolic(X.shape[1]).evaluate(values, "diagonal", X)[0]

    def gradient(self, values: Values, X: Floats, cotangent: Floats) -> dict[str, Floats]:
        """The gradient of sum(cotangent * k(X, X)) by each parameter."""
        if not self.priors:
            return {}
        if form := CLOSED_FORMS.get(self.stationary_class):
            ((name, argument),), ls = self._arguments.items(), self.lengthscale(values)
            chain = -(ls**2) if argument == "ls_inv" else 1
            return {name: form.gradient(ls, X, cotangent) * chain}
        gradients = self._symbolic(X.shape[1]).evaluate(values, "gradient", X, cotangent)
        return dict(zip(self.priors, gradients, strict=True))

    def sample(self, values: Values, X: Floats) -> Floats:
        """The matrix on the first few inputs and a few spread-out ones, by which to know it."""
        return self.matrix(values, np.vstack([X[:3], X[:: len(X) // 3 + 1]]))

    def to_state(self) -> dict[str, Any]:
        """Plain data for `from_state`. A custom kernel's code is left out."""
        if isinstance(self.recipe, GraphKernel):
            return {"links": self.recipe.links, "smoothness": self.recipe.smoothness}
        return {
            "name": self.name,
            "options": self.options,
            "arguments": self._arguments,
            "priors": {
                name: prior.to_state()
                for name, prior in self.priors.items()
                if name not in self.unlisted
            },
            "probes": self._probes,
        }

    @classmethod
    def from_state(
        cls, state: Mapping[str, Any], owner: str, supplied: Mapping[str, Any]
    ) -> "Kernel":
        """Rebuild the kernel of `owner`, taking custom code from what was `supplied`."""
        if "links" in state:
            return cls(GraphKernel(**state))
        recipe, given = recipe_named(state["name"], owner, supplied), supplied.get(owner)
        own = given.priors if isinstance(given, Kernel) else {}
        if given is not None and not state["arguments"]:
            own = cls(recipe).priors
        supplied = {variable_name(owner, name): own[name] for name in own} | dict(supplied)
        priors = {
            name: Prior.from_state(prior, variable_name(owner, name), supplied)
            for name, prior in state["priors"].items()
        }
        arguments = {argument: priors[name] for name, argument in state["arguments"].items()}
        kernel = cls(recipe, **state["options"], **arguments)
        within = {name: p for name, p in kernel.priors.items() if name not in arguments}
        learned = {name for name, prior in within.items() if not prior.fixed}
        if not learned <= priors.keys() - state["arguments"].keys() <= within.keys():
            raise ValueError(f"The kernel passed for {owner!r} is not the one that was saved.")
        kernel.priors = {name: priors[name] for name in state["arguments"]} | within | priors
        kernel._arguments, kernel._probes = dict(state["arguments"]), state["probes"]
        kernel.unlisted = [name for name in within if name not in priors]
        return kernel

    def _symbolic(self, n_inputs: int) -> SymbolicKernel:
        shapes = tuple((name, a, self.priors[name].shape) for name, a in self._arguments.items())
        options = tuple(
            (k, tuple(v) if isinstance(v, list) else v) for k, v in self.options.items()
        )
        with tensors.exclusive():
            return _symbolic(self.recipe, shapes, options, n_inputs * _is_class(self.recipe))


def variable_name(owner: str, parameter: str) -> str:
    """What a hyperparameter is called in PyMC, ArviZ and `load`."""
    return f"{owner}_{parameter}".replace("/", "_").replace("::", "_")


def name_of(recipe: Recipe) -> str:
    """The name of a `pm.gp.cov` class, "graph" for a `GraphKernel`, and otherwise "custom"."""
    if isinstance(recipe, GraphKernel):
        return "graph"
    name = getattr(recipe, "__name__", "")
    return name if getattr(pm.gp.cov, name, None) is recipe else "custom"


def recipe_named(name: str, owner: str, supplied: Mapping[str, Any]) -> Recipe:
    """The inverse of `name_of`. A custom recipe is the one that was `supplied` for `owner`."""
    known = getattr(pm.gp.cov, name, None)
    if isinstance(known, type) and issubclass(known, pm.gp.cov.BaseCovariance):
        return known
    if owner not in supplied:
        raise ValueError(
            f"A saved result holds no code, and {owner!r} has a custom kernel. Pass it again: "
            f"mx.load(path, kernels={{{owner!r}: kernel}})."
        )
    given = supplied[owner]
    return given.recipe if isinstance(given, Kernel) else given


def _is_class(recipe: Any, base: type = pm.gp.cov.Covariance) -> bool:
    return isinstance(recipe, type) and issubclass(recipe, base)


def _assemble(recipe: Recipe, arguments: Mapping[str, Any], n_inputs: int) -> Covariance:
    if isinstance(recipe, pm.gp.cov.BaseCovariance):
        return recipe
    covariance = recipe(**{"input_dim": n_inputs, **arguments} if _is_class(recipe) else arguments)
    if not isinstance(covariance, pm.gp.cov.BaseCovariance):
        raise TypeError(f"A kernel function must return a PyMC covariance, not {covariance!r}.")
    return covariance


@lru_cache(maxsize=256)
def _symbolic(
    recipe: Recipe,
    shapes: tuple[tuple[str, str, tuple[int, ...]], ...],
    options: tuple[tuple[str, Any], ...],
    n_inputs: int,
) -> SymbolicKernel:
    symbols = {name: pt.tensor(shape=shape, dtype="float64") for name, _, shape in shapes}
    arguments = {argument: symbols[name] for name, argument, _ in shapes}
    return SymbolicKernel(_assemble(recipe, dict(options) | arguments, n_inputs), symbols)
