"""Look inside a PyMC covariance, and compile it once for each structure."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp import distributions, pymc_private, tensors
from mlxgp_pymc.gp.graph_kernel import Combined, GraphKernel, SelfCombining
from mlxgp_pymc.gp.tensors import Tensor

cov = pm.gp.cov

type Covariance = pm.gp.cov.BaseCovariance
type Quantity = Literal["square", "cross", "diagonal", "gradient"]

RESERVED_NAMES = {"mean", "amplitude", "noise"}


class SymbolicKernel:
    """A covariance at symbolic parameters, with what can be told about it for certain.

    Attributes
    ----------
    variables
        By name, the random variables and `pm.Data` within it, which are parameters too.
    graph
        The `GraphKernel` among its terms, if there is one.
    is_stationary
        True only if shifting every input by the same amount is known to change nothing.
    n_columns
        How many inputs it reads.
    input_dim
        How many it was written for, if it says.
    """

    def __init__(self, covariance: Covariance, symbols: Mapping[str, Tensor]) -> None:
        terms = list(_terms(covariance))
        self.input_dim = getattr(covariance, "input_dim", None)
        self._covariance, self._X, self._X2 = covariance, pt.dmatrix(), pt.dmatrix()
        self._functions: dict[Quantity, Callable[..., list[Floats]]] = {}
        square = covariance(self._X)
        graphs = {term for term in terms if isinstance(term, GraphKernel)}
        used = any(variable.name == GraphKernel.__name__ for variable in ancestors([square]))
        if len(graphs) > 1 or (used and not graphs):
            raise ValueError("A kernel may hold one GraphKernel, in sums and products only.")
        self.graph = next(iter(graphs), None)
        self.is_stationary = all(map(_is_stationary, terms))
        self.n_columns = max(np.max(getattr(term, "active_dims", -1)) + 1 for term in terms)
        random = tensors.random_inputs(square)
        self.variables: dict[str, Tensor] = {}
        for variable in random + tensors.data_inputs(square, blockers=random):
            name = (variable.name or f"parameter{len(self.variables) + 1}").replace("::", "_")
            while name in {*symbols, *self.variables, *RESERVED_NAMES}:
                name = f"kernel_{name}"
            self.variables[name] = variable
        self._symbols = dict(symbols) | {
            name: pt.tensor(shape=distributions.shape(variable), dtype="float64")
            for name, variable in self.variables.items()
        }

    def at(self, values: Mapping[str, Any], quantity: Quantity, X: Any, X2: Any = None) -> Tensor:
        """The `quantity` as a tensor."""
        given = {symbol: values[name] for name, symbol in self._symbols.items()}
        inputs = {self._X: X} | ({} if X2 is None else {self._X2: X2})
        return tensors.substitute(self._expression(quantity), given | inputs)

    def evaluate(
        self, values: Mapping[str, Any], quantity: Quantity, X: Floats, other: Floats | None = None
    ) -> list[Floats]:
        """The `quantity`. `other` is the second inputs, or the cotangent of a gradient."""
        matrices = (np.ascontiguousarray(m, float) for m in (X, X if other is None else other))
        with tensors.exclusive():
            if quantity not in self._functions:
                self._functions[quantity] = self._compile(quantity)
            parameters = (np.array(values[name], float) for name in self._symbols)
            return self._functions[quantity](*matrices, *parameters)

    def _expression(self, quantity: Quantity) -> Tensor:
        second = self._X2 if quantity == "cross" else None
        expression = self._covariance(self._X, second, diag=quantity == "diagonal")
        # Floats become float64 whatever they were, as finite differences need the digits.
        symbols = {
            old: self._symbols[name].astype("float64" if "float" in old.dtype else old.dtype)
            for name, old in self.variables.items()
        }
        return clone_replace(expression, symbols, rebuild_strict=False) if symbols else expression

    def _compile(self, quantity: Quantity) -> Callable[..., list[Floats]]:
        outputs, symbols = [self._expression(quantity)], list(self._symbols.values())
        if quantity == "gradient":
            total = (outputs[0] * self._X2).sum()
            outputs = pytensor.grad(total, symbols, disconnected_inputs="ignore")
        return pytensor.function(
            [self._X, self._X2, *symbols],
            [pt.cast(result, "float64") for result in outputs],
            on_unused_input="ignore",
            trust_input=True,
        )


class Substituted(SelfCombining):
    """A `SymbolicKernel` at some values."""

    def __init__(self, kernel: SymbolicKernel, values: Mapping[str, Any]) -> None:
        self.kernel, self.values, self.input_dim = kernel, values, kernel.input_dim

    def full(self, X: Any, Xs: Any = None) -> Tensor:
        return self.kernel.at(self.values, "square" if Xs is None else "cross", X, Xs)

    def diag(self, X: Any) -> Tensor:
        return self.kernel.at(self.values, "diagonal", X)


def _terms(covariance: Any) -> Iterator[Covariance]:
    """The covariances that sums, products and powers are made of."""
    if type(covariance) in (cov.Add, cov.Prod, Combined):
        is_ours = isinstance(covariance, Combined)
        for factor in covariance.factors if is_ours else pymc_private.factors(covariance):
            yield from _terms(factor)
    elif type(covariance) is cov.Exponentiated:
        yield from _terms(covariance.kernel)
    elif isinstance(covariance, cov.BaseCovariance):
        yield covariance
    elif not isinstance(covariance, int | float | np.number | np.ndarray | pt.TensorVariable):
        raise TypeError(
            f"A covariance combines with numbers and finished covariances, not {covariance!r}. To "
            "give a term priors, write the sum as a function: Kernel(lambda ls: ..., ls=prior)."
        )
    elif any(size != 1 for size in distributions.shape(pt.as_tensor(covariance))):
        raise ValueError("A kernel is a function of the inputs, so an array cannot be its factor.")


def _is_stationary(term: Covariance) -> bool:
    """A subclass counts only if it leaves the reading of its inputs to PyMC."""
    if isinstance(term, cov.Stationary):
        kind, readers = type(term), ("__call__", "full", "diag", "square_dist", "euclidean_dist")
        bases = cov.Stationary, cov.Periodic
        return any(all(getattr(kind, m) is getattr(base, m) for m in readers) for base in bases)
    return type(term) in (cov.Constant, cov.WhiteNoise, GraphKernel)
