"""One prior on one hyperparameter, in the forms that optimisers and PyMC models need."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.distributions.shape_utils import change_dist_size
from scipy import special

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp import distributions

type PriorLike = float | ArrayLike | pt.TensorVariable | Prior


@dataclass(frozen=True, eq=False)
class Prior:
    """A fixed value or a distribution, for a number or a vector.

    Optimisers work on the *free* scale, where the support is the whole real line: the log of a
    positive value, the logit of a bounded one.

    Attributes
    ----------
    centre, scale : () or (size,)
        Location and spread on the free scale. They define a Normal or LogNormal prior, and
        summarise any other. A fixed value is its own centre, with scale 0.
    lower, upper
        The support.
    source
        The PyMC distribution, unless the prior is fixed, Normal or LogNormal.
    """

    centre: Floats
    scale: Floats
    lower: float = -np.inf
    upper: float = np.inf
    source: pt.TensorVariable | None = field(default=None, repr=False)

    @classmethod
    def normal(cls, mu: ArrayLike, sigma: ArrayLike, lower: float = -np.inf) -> "Prior":
        """A prior that is Normal on the free scale."""
        centre, scale = np.broadcast_arrays(np.array(mu, float), np.array(sigma, float))
        return cls(centre, scale, lower)

    @classmethod
    def lognormal(cls, mu: ArrayLike, sigma: ArrayLike) -> "Prior":
        """A prior on a positive value whose log is Normal."""
        return cls.normal(mu, sigma, lower=0.0)

    @classmethod
    def of(cls, value: PriorLike, name: str, *, positive: bool = False) -> "Prior":
        """Read what a user gave for the hyperparameter `name`."""
        if isinstance(value, Prior):
            return value
        if isinstance(value, pt.TensorVariable):
            prior = cls._of_distribution(value, name, positive)
        else:
            prior = cls._of_number(value, name, positive)
        if prior.centre.ndim > 1:
            raise ValueError(f"{name} must be a number or a vector, not {prior.centre.shape}.")
        return prior

    @classmethod
    def _of_number(cls, value: Any, name: str, positive: bool) -> "Prior":
        number = np.asarray(value)
        if number.dtype.kind not in "iuf":
            raise TypeError(
                f"{name} takes a number or a PyMC distribution such as pm.LogNormal.dist(0, 1), "
                f"not {value!r}."
            )
        if not np.isfinite(number).all() or (positive and (number <= 0).any()):
            raise ValueError(f"{name} must be finite{' and positive' * positive}, not {value!r}.")
        return cls.normal(number, 0.0)

    @classmethod
    def _of_distribution(cls, source: pt.TensorVariable, name: str, positive: bool) -> "Prior":
        if not source.dtype.startswith("float"):
            raise TypeError(f"The prior on {name} must be a continuous distribution.")
        family = distributions.family(source)
        if family == "LogNormal" or (family == "Normal" and not positive):
            mu, sigma = distributions.arguments(source)
            if not (np.isfinite(mu + sigma).all() and (sigma > 0).all()):
                raise ValueError(f"The prior on {name} needs a finite mu and a positive sigma.")
            mu = mu + np.zeros(distributions.shape(source))
            return cls.normal(mu, sigma, 0.0 if family == "LogNormal" else -np.inf)
        if distributions.is_in_model(source):  # its bounds may be random too
            lower, upper = 0.0 if positive else -np.inf, np.inf
        else:
            lower, upper = distributions.support(source)
        if positive and lower < 0:
            lower, source = 0.0, pm.Truncated.dist(source, lower=0.0)
        draws = distributions.draws(source, name)
        free = unconstrain(np.where(draws > lower, draws, np.nan), lower, upper)
        low, middle, high = np.nanquantile(free, [0.16, 0.5, 0.84], axis=0)
        if not np.isfinite(high - low).all():
            raise ValueError(f"The prior on {name} puts next to no mass on usable values.")
        return cls(np.array(middle), np.array((high - low) / 2), lower, upper, source)

    @property
    def fixed(self) -> bool:
        return not self.scale.any()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.centre.shape

    @property
    def size(self) -> int:
        return self.centre.size

    @cached_property
    def in_model(self) -> bool:
        """Whether this is, or depends on, a variable of the user's own PyMC model.

        Only that model knows the density, so `centre` and `scale` stand in for it here.
        """
        return self.source is not None and distributions.is_in_model(self.source)

    @cached_property
    def exact_log_density(self) -> Callable[[Floats], list[Floats]] | None:
        """Log density and gradient on the free scale; None where the Normal form serves."""
        if self.source is None or self.in_model:
            return None
        return distributions.compile_free_density(self.source, self.lower, self.upper)

    def register(self, name: str, dims: str | None = None) -> pt.TensorVariable:
        """Add the prior to the current PyMC model. A fixed value becomes a constant."""
        dims = dims if self.shape else None
        if self.fixed:
            return pt.as_tensor_variable(self.centre)
        if self.source is None:
            family = pm.LogNormal if self.lower == 0 else pm.Normal
            return family(name, self.centre, self.scale, dims=dims)
        if distributions.family_of_op(self.source) is None or self.source.name:
            return pm.Deterministic(name, self.source, dims=dims)
        # Registering the user's own object would rename it, and break their other models.
        copy = change_dist_size(self.source, (), expand=True)
        return pm.modelcontext(None).register_rv(copy, name, dims=dims and (dims,))

    def to_json(self) -> dict[str, Any]:
        """Plain data from which `from_json` rebuilds the prior."""
        has_recipe = self.source is not None and not self.in_model
        return {
            "centre": self.centre.tolist(),
            "scale": self.scale.tolist(),
            "support": [str(self.lower), str(self.upper)],
            "source": distributions.to_recipe(self.source) if has_recipe else None,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Prior":
        lower, upper = map(float, saved["support"])
        source = saved["source"] and distributions.from_recipe(saved["source"])
        return cls(np.array(saved["centre"]), np.array(saved["scale"]), lower, upper, source)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "exact_log_density"}

    def __str__(self) -> str:
        if self.fixed:
            return f"fixed at {_short(self.centre)}"
        if self.source is None:
            family = "LogNormal" if self.lower == 0 else "Normal"
            return f"{family}({_short(self.centre)}, {_short(self.scale)})"
        if self.in_model:
            return "set by the enclosing PyMC model"
        low, high = (
            constrain(self.centre + z * self.scale, self.lower, self.upper) for z in (-2, 2)
        )
        name = distributions.family_of_op(self.source)
        return f"{name}, mostly from {_short(low)} to {_short(high)}"


def constrain(free: Floats, lower: float, upper: float) -> Floats:
    """Map the real line onto the support."""
    if np.isfinite(lower) and np.isfinite(upper):
        return lower + (upper - lower) * special.expit(free)
    if np.isfinite(lower):
        return lower + np.exp(free)
    return upper - np.exp(-free) if np.isfinite(upper) else free


def unconstrain(value: Floats, lower: float, upper: float) -> Floats:
    """The inverse of `constrain`."""
    with np.errstate(divide="ignore"):
        above = np.log(value - lower) if np.isfinite(lower) else 0.0
        below = np.log(upper - value) if np.isfinite(upper) else 0.0
    return np.asarray(above - below) if np.isfinite([lower, upper]).any() else value


from_free, to_free = constrain, unconstrain  # TRANSITIONAL


def _short(numbers: Floats) -> str:
    return np.array2string(np.asarray(numbers), separator=", ", formatter={"all": "{:.4g}".format})
