"""What a user says about one expert, and the priors that fill in the rest."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, ClassVar

import numpy as np
import pymc as pm

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.covariances import RESERVED_NAMES
from mlxgp_pymc.gp.kernels import ALPHA, Kernel, Recipe, name_of, recipe_named, variable_name
from mlxgp_pymc.gp.means import ConstantMean, MeanFunction
from mlxgp_pymc.gp.parameters import Parameters
from mlxgp_pymc.gp.priors import Prior, PriorLike, PriorRecipe
from mlxgp_pymc.mlxgp.observations import Observations

HYPERPARAMETERS = ("mean", "amplitude", "lengthscale", "noise")
CONSTANTS = {
    "amplitude_offset": -0.5,
    "amplitude_sd": 1.5,
    # The lengthscale's prior reaches from a few spacings to the whole range.
    "lengthscale_spacings": 2.0,
    "lengthscale_sds_in_range": 4.0,
    "lengthscale_least_sd": 1.0,
    "alpha_mu": ALPHA[0],
    "alpha_sd": ALPHA[1],
    # The least noise, relative to the signal, at which a Cholesky factor is still reliable.
    "noise_floor": 1e-5,
}


@dataclass(frozen=True, eq=False)
class Expert:
    """One Gaussian process: y = mean + amplitude * f(x) + noise, with f ~ GP(0, kernel).

    Each hyperparameter takes a number, which fixes it, or a PyMC distribution such as
    `pm.LogNormal.dist(4, 1)`, in the data's own units. One left out gets a broad prior scaled to
    the data; printing the model shows it. `pm.Data`, a variable of a PyMC model and expressions of
    these serve too.

    Parameters
    ----------
    kernel
        A stationary `pm.gp.cov` class, or a `Kernel` for any other covariance.
    mean
    amplitude
        The function's standard deviation. It defaults to 1 for a `Kernel` with a scale of its own.
    lengthscale
        One for all inputs, or one for each. In seconds for dates, or as a `timedelta`.
    noise
        The standard deviation of a measurement.
    """

    kernel: Recipe | Kernel = pm.gp.cov.Matern52
    mean: PriorLike | None = None
    amplitude: PriorLike | None = None
    lengthscale: PriorLike | timedelta | None = None
    noise: PriorLike | None = None

    mean_function: ClassVar[MeanFunction] = ConstantMean()

    def __post_init__(self) -> None:
        for name in HYPERPARAMETERS:
            given = getattr(self, name)
            if isinstance(given, timedelta):
                given = given.total_seconds()
            if given is not None:
                prior = Prior.of(given, name, positive=name != "mean")
                if prior.shape and name != "lengthscale":
                    raise ValueError(f"An expert's {name} is one number, not {prior.size}.")
                object.__setattr__(self, name, prior)
        if isinstance(self.kernel, type):
            _check_class(self.kernel)
            return
        if not isinstance(self.kernel, Kernel):
            object.__setattr__(self, "kernel", Kernel(self.kernel))
        if self.lengthscale is not None:
            raise ValueError("Give the lengthscale of a Kernel among its own priors.")
        if clash := sorted(self.kernel.priors.keys() & RESERVED_NAMES):  # type: ignore[union-attr]
            raise ValueError(f"A Kernel's parameter cannot be named {clash[0]!r}; rename it.")

    @property
    def recipe(self) -> PriorRecipe:
        """The constants of the default priors, but for the likelihood's."""
        return {**self.mean_function.constants, **CONSTANTS}

    @property
    def priors(self) -> dict[str, Prior]:
        """Those that were given, the kernel's included."""
        own = self.kernel.priors if isinstance(self.kernel, Kernel) else {}
        return {name: p for name in HYPERPARAMETERS if (p := getattr(self, name))} | own

    def with_priors(self, priors: Mapping[str, Prior]) -> "Expert":
        """The expert with other priors, by the names that `priors` has."""
        own: dict[str, Any] = {name: priors[name] for name in priors.keys() & RESERVED_NAMES}
        if isinstance(self.kernel, Kernel):
            return replace(self, kernel=self.kernel.with_priors(priors), **own)
        return replace(self, lengthscale=priors.get("lengthscale", self.lengthscale), **own)

    def complete_kernel(self, observations: Observations, recipe: PriorRecipe) -> Kernel:
        """The kernel, with default priors for a stationary class."""
        if not isinstance(lengthscale := self.lengthscale, Prior):
            spacing, extent = observations.spacing_and_extent
            centre = np.log(recipe["lengthscale_spacings"] * spacing * extent) / 2
            sd = np.log(extent / spacing) / recipe["lengthscale_sds_in_range"]
            sd = np.maximum(sd, recipe["lengthscale_least_sd"])
            lengthscale = Prior.lognormal(centre.squeeze(), sd.squeeze())
        alpha = recipe["alpha_mu"], recipe["alpha_sd"]
        kernel = Kernel.of(self.kernel, lengthscale, "lengthscale", alpha)
        kernel.check(observations.x.shape[1])
        return kernel

    def complete_priors(
        self, observations: Observations, recipe: PriorRecipe, kernel: Kernel, inputs: Floats
    ) -> dict[str, Prior]:
        """Those of the mean function, the likelihood, the amplitude and `kernel`, in that order."""
        likelihood = observations.likelihood
        level, spread = likelihood.level, likelihood.spread
        amplitude = Prior.of(1.0, "amplitude")
        if _has_unit_variance(kernel, inputs):
            centre = np.log(spread) + recipe["amplitude_offset"]
            amplitude = Prior.lognormal(centre, recipe["amplitude_sd"])
        defaults = self.mean_function.default_priors(level, spread, recipe)
        defaults |= likelihood.default_priors(recipe) | {"amplitude": amplitude}
        return defaults | kernel.priors | self.priors

    def to_state(self) -> dict[str, Any]:
        """Plain data, without the code of a custom kernel or prior."""
        state = {name: p.to_state() for name in HYPERPARAMETERS if (p := getattr(self, name))}
        if isinstance(self.kernel, Kernel):
            return state | {"kernel": self.kernel.to_state()}
        return state | {"kernel_class": name_of(self.kernel)}

    @classmethod
    def from_state(
        cls, state: Mapping[str, Any], name: str, supplied: Mapping[str, Any]
    ) -> "Expert":
        """Rebuild the expert called `name`, taking custom code from what was `supplied`."""
        priors: dict[str, Any] = {
            key: Prior.from_state(state[key], variable_name(name, key), supplied)
            for key in state.keys() & HYPERPARAMETERS
        }
        if "kernel" in state:
            return cls(Kernel.from_state(state["kernel"], name, supplied), **priors)
        return cls(recipe_named(state["kernel_class"], name, supplied), **priors)


def _check_class(kernel: type) -> None:
    needed = {
        name
        for name, argument in inspect.signature(kernel).parameters.items()
        if argument.default is argument.empty and name not in ("input_dim", "alpha")
    }
    if needed or not issubclass(kernel, pm.gp.cov.Stationary):
        priors = "".join(f", {name}=..." for name in sorted(needed))
        raise ValueError(
            f"{kernel.__name__} has parameters of its own. Give them numbers or priors: "
            f"Expert(kernel=Kernel({kernel.__name__}{priors}, ...))."
        )


def _has_unit_variance(kernel: Kernel, inputs: Floats) -> bool:
    """Whether k(x, x) is 1 whatever the parameters, so that the kernel needs an amplitude."""
    if kernel.stationary_class:
        return True
    parameters = Parameters(kernel.priors)
    trials = [parameters.values(parameters.start + z * parameters.scale) for z in (0, 1)]
    data = {n: 1.5 * p.centre for n, p in kernel.priors.items() if p.fixed and p.live}
    return all(np.allclose(kernel.diagonal(t, inputs), 1) for t in [*trials, trials[0] | data])
