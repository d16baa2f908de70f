"""One prior on one hyperparameter, in the forms that optimisers and PyMC models need."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from scipy import special

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp import distributions, recipes, tensors
from mlxgp_pymc.gp.tensors import Tensor

type PriorLike = float | ArrayLike | Tensor | Prior
type PriorRecipe = Mapping[str, float]  # the constants that scale default priors to the data

SUMMARY_DRAWS = 500


class Live(NamedTuple):
    """A `tensor` that depends on `pm.Data`, how it was read, and what that data held then."""

    tensor: Tensor
    name: str
    positive: bool
    data: list[Floats]


@dataclass(frozen=True, eq=False)
class Prior:
    """A fixed value or a distribution, for a number or a vector.

    Optimisers work on the *unconstrained* scale, where the support is the whole real line: the
    log of a positive value, the logit of a bounded one.

    Attributes
    ----------
    centre, scale : () or (size,)
        Location and spread on that scale. They define a Normal or LogNormal prior, and summarise
        any other. A fixed value is its own centre, with scale 0.
    lower, upper
        The support.
    source
        The PyMC distribution or expression, unless the prior is fixed, Normal or LogNormal.
    is_hierarchical
        Whether the density involves other random variables, or is that of a model's variable.
        The summary then stands in for it, except in a PyMC model and in `hierarchy`.
    live
        Set if it depends on `pm.Data`. The other attributes do not change with that data.
    """

    centre: Floats
    scale: Floats
    lower: float = -np.inf
    upper: float = np.inf
    source: Tensor | None = field(default=None, repr=False)
    is_hierarchical: bool = False
    live: Live | None = field(default=None, repr=False)

    @classmethod
    def normal(cls, mu: ArrayLike, sigma: ArrayLike, lower: float = -np.inf) -> "Prior":
        """A prior that is Normal on the unconstrained scale."""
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
            with tensors.exclusive():
                prior = cls._of_tensor(tensors.with_observations(value), name, positive)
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
    def _of_tensor(cls, given: Tensor, name: str, positive: bool) -> "Prior":
        if not tensors.random_inputs(given):
            prior = cls._of_number(tensors.evaluate(given)[()], name, positive)
        elif not given.dtype.startswith("float") or distributions.family(given) == "Censored":
            raise TypeError(f"The prior on {name} must be a continuous distribution.")
        else:
            try:
                prior = cls._of_distribution(given, positive)
            except (NotImplementedError, ValueError) as error:
                raise ValueError(
                    f"The prior on {name} must be a proper distribution with valid parameters. "
                    + str(error).partition("\n")[0]
                ) from error
        if not (data := tensors.data_inputs(given)):
            return prior
        live = Live(given, name, positive, [each.get_value() for each in data])
        source = None if prior.source is None else tensors.frozen(prior.source)
        return replace(prior, source=source, live=live)

    @classmethod
    def _of_distribution(cls, source: Tensor, positive: bool) -> "Prior":
        is_alone, family = distributions.has_own_density(source), distributions.family(source)
        if is_alone and (family == "LogNormal" or (family == "Normal" and not positive)):
            mu, sigma = map(tensors.evaluate, distributions.arguments(source))
            if not (np.isfinite(mu + sigma).all() and (sigma > 0).all()):
                raise ValueError("It needs a finite mu and a positive sigma.")
            mu = mu + np.zeros(distributions.shape(source))
            return cls.normal(mu, sigma, 0.0 if family == "LogNormal" else -np.inf)
        lower, upper = distributions.support(source)
        if positive and lower < 0:
            lower, source = 0.0, distributions.above_zero(source)
        (draws,) = distributions.draw([source], [(lower, upper)], SUMMARY_DRAWS, 0)
        inside = unconstrain(np.where(draws > lower, draws, np.nan), lower, upper)
        low, middle, high = np.nanquantile(inside, [0.16, 0.5, 0.84], axis=0)
        if not (np.isfinite(high - low) & (high > low)).all():
            raise ValueError("It puts next to no mass on usable values.")
        return cls(np.array(middle), np.array((high - low) / 2), lower, upper, source, not is_alone)

    def current(self) -> "Prior":
        """The prior at the values that its `pm.Data` has now: itself, unless they have changed."""
        if self.live is None:
            return self
        tensor, name, positive, then = self.live
        now = [each.get_value() for each in tensors.data_inputs(tensor)]
        is_same = all(map(np.array_equal, now, then))
        return self if is_same else self.of(tensor, name, positive=positive)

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
        """Whether this is, or depends on, a variable of a PyMC model. Those have names."""
        return self.is_hierarchical and any(v.name for v in distributions.lineage(self.source))

    @cached_property
    def has_discrete_parent(self) -> bool:
        """Whether it depends on a discrete variable, which an optimiser cannot follow."""
        lineage = distributions.lineage(self.source) if self.is_hierarchical else []
        return not all(variable.dtype.startswith("float") for variable in lineage)

    @cached_property
    def exact_log_density(self) -> Callable[[Floats], list[Floats]] | None:
        """Log density and gradient, unconstrained; None where the Normal form serves.

        A distribution that PyMC cannot truncate at zero is not renormalised.
        """
        if self.source is None or self.is_hierarchical:
            return None
        return distributions.compile_density(self.source, self.lower, self.upper)

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        """`n` values, (n, ...)."""
        if self.source is not None:
            return distributions.draw([self.source], [(self.lower, self.upper)], n, rng)[0]
        drawn = rng.normal(self.centre, self.scale, (n, *self.shape))
        return constrain(drawn, self.lower, self.upper)

    def register(self, name: str, dims: str | None = None) -> Tensor:
        """Add the prior to the current PyMC model. A fixed number becomes a constant."""
        dims, source = dims if self.shape else None, self.source
        if self.live:
            source = self.live.tensor
            if self.fixed:
                return pm.Deterministic(name, source.astype("float64"), dims=dims)
            if self.live.positive and distributions.support(source)[0] < 0:
                source = distributions.above_zero(source)
        if self.fixed:
            return pt.as_tensor_variable(self.centre)
        if source is None:
            family = pm.LogNormal if self.lower == 0 else pm.Normal
            return family(name, self.centre, self.scale, dims=dims)
        if self.is_hierarchical or distributions.has_own_bounds(source, (self.lower, self.upper)):
            return distributions.register(source, name, dims)
        middle = constrain(self.centre, self.lower, self.upper)
        return pm.CustomDist(
            name,
            logp=lambda value: pm.logp(source, value).sum() / self.size + pt.zeros_like(value),
            random=lambda rng, size: self._draws_like(size, rng),
            support_point=lambda variable, size: pt.zeros_like(variable) + middle,
            shape=self.shape,
            dims=dims,
            default_transform=distributions.interval(self.lower, self.upper),
        )

    def _draws_like(self, size: tuple[int, ...] | None, rng: np.random.Generator) -> Floats:
        shape = self.shape if size is None else tuple(size)
        return self.draw(int(np.prod(shape)) // self.size, rng).reshape(shape)

    @cached_property
    def definition(self) -> str:
        """Equal for two priors that are the same distribution."""
        source = self.live.tensor if self.live else self.source
        try:
            recipe = None if self.source is None else recipes.write(self.source)
        except NotImplementedError:
            recipe = id(source)
        data = self.live and list(map(id, tensors.data_inputs(source)))
        return repr((self.centre.tolist(), self.scale.tolist(), self.lower, recipe, data))

    def to_state(self) -> dict[str, Any]:
        """Plain data for `from_state`. A distribution that holds code is marked "custom"."""
        source = None if self.source is None else recipes.checked(self.source) or "custom"
        return {
            "centre": self.centre.tolist(),
            "scale": self.scale.tolist(),
            "support": [str(self.lower), str(self.upper)],
            "source": source,
            "is_hierarchical": self.is_hierarchical,
            "sample": self._sample() if source == "custom" else None,
        }

    @classmethod
    def from_state(
        cls, state: Mapping[str, Any], name: str, supplied: Mapping[str, Any]
    ) -> "Prior":
        """Rebuild the prior of the variable `name`. A custom one must be among the `supplied`."""
        lower, upper = map(float, state["support"])
        saved = cls(np.array(state["centre"]), np.array(state["scale"]), lower, upper)
        if state["source"] is None:
            return saved
        saved = replace(saved, is_hierarchical=state["is_hierarchical"])
        if state["source"] != "custom":
            return replace(saved, source=recipes.read(state["source"]))
        if name not in supplied:
            raise ValueError(
                f"A saved result holds no code, and {name!r} has a custom prior. Pass it again: "
                f"mx.load(path, priors={{{name!r}: prior}})."
            )
        given = cls.of(supplied[name], name, positive=lower >= 0)
        prior = replace(saved, source=given.source)
        is_alike = (
            (given.shape, given.lower, given.upper) == (saved.shape, lower, upper)
            and given.source is not None
            and given.is_hierarchical == saved.is_hierarchical
            and (abs(given.centre - saved.centre) < saved.scale / 2).all()
        )
        if not (is_alike and np.allclose(prior._sample(), state["sample"])):
            raise ValueError(f"The prior passed for {name!r} is not the one that was saved.")
        return prior

    def _sample(self) -> list[float]:
        """The density at a few points, by which to know a custom prior again."""
        density, points = self.exact_log_density, (self.centre + z * self.scale for z in (-1, 0, 1))
        return [float(density(np.ravel(point))[0]) for point in points] if density else []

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
        name = distributions.family(self.source) or "transformed"
        return f"{name}, mostly from {_short(low)} to {_short(high)}"


def constrain(point: Floats, lower: float, upper: float) -> Floats:
    """Map the real line onto the support."""
    if np.isfinite(lower) and np.isfinite(upper):
        return lower + (upper - lower) * special.expit(point)
    if np.isfinite(lower):
        return lower + np.exp(point)
    return upper - np.exp(-point) if np.isfinite(upper) else point


def unconstrain(value: Any, lower: float, upper: float) -> Any:
    """The inverse of `constrain`, for an array or a tensor."""
    log = pt.log if isinstance(value, pt.TensorVariable) else np.log
    with np.errstate(divide="ignore"):
        above = log(value - lower) if np.isfinite(lower) else 0.0
        below = log(upper - value) if np.isfinite(upper) else 0.0
    return above - below if np.isfinite([lower, upper]).any() else value


def _short(numbers: Floats) -> str:
    return np.array2string(np.asarray(numbers), separator=", ", formatter={"all": "{:.4g}".format})
