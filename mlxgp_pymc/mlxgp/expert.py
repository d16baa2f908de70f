"""What a user says about one expert, and the priors that fill in the rest."""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.covariances import RESERVED_NAMES
from mlxgp_pymc.gp.kernels import ALPHA, Kernel, Recipe, name_of, recipe_named, variable_name
from mlxgp_pymc.gp.means import MEAN_CONSTANTS, LinearMean, slope_name
from mlxgp_pymc.gp.parameters import Parameters
from mlxgp_pymc.gp.priors import Prior, PriorLike, PriorRecipe
from mlxgp_pymc.mlxgp.observations import Observations
from mlxgp_pymc.wording import suggestion

type ByOutput[T] = T | Mapping[str, T]

HYPERPARAMETERS = ("mean", "amplitude", "lengthscale", "noise", "slope")
CONSTANTS = MEAN_CONSTANTS | {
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
    these serve too. For counts, mean + amplitude * f(x) is the log rate, and for Booleans the log
    odds. With several outputs, any argument but `min_duration` may be a dict by output.

    Parameters
    ----------
    kernel
        A stationary `pm.gp.cov` class, or a `Kernel` for any other covariance. It defaults to
        `Matern52`, which `levels="auto"` exchanges for `Matern12` in a series like a random walk.
    mean
    amplitude
        The function's standard deviation. It defaults to 1 for a `Kernel` with a scale of its own.
        With 0 the expert is plain: it has no function, and so no use for a kernel or lengthscale.
    lengthscale
        One for all inputs, or one for each. In seconds for dates, or as a `timedelta`.
    noise
        The standard deviation of a measurement.
    linear
        Columns in which the mean is linear. `mean` is then its value at their averages, and each
        has a hyperparameter `slope_{column}`, for each second if it holds dates.
    slope
        The number or prior for each of those.
    min_duration
        Once begun, a stretch of this expert lasts so long, or to the end of its series. It is in
        the units of the sites, or a `timedelta`.
    """

    kernel: ByOutput[Recipe | Kernel] | None = None
    mean: ByOutput[PriorLike] | None = None
    amplitude: ByOutput[PriorLike] | None = None
    lengthscale: ByOutput[PriorLike | timedelta] | None = None
    noise: ByOutput[PriorLike] | None = None
    linear: ByOutput[str | Sequence[str]] = ()
    slope: ByOutput[PriorLike] | None = None
    min_duration: float | timedelta | None = None
    has_default_kernel: bool = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "has_default_kernel", self.kernel is None)
        for name in (*HYPERPARAMETERS, "kernel", "linear"):
            given = getattr(self, name)
            if isinstance(given, Mapping):
                given = {output: _read(name, each) for output, each in given.items()}
            else:
                given = _read(name, given)
            object.__setattr__(self, name, given)
        if self.slope is not None and not self.linear:
            raise ValueError("A slope needs linear=, the columns that it is for.")
        if isinstance(self.kernel, Kernel) and isinstance(self.lengthscale, Prior):
            raise ValueError("Give the lengthscale of a Kernel among its own priors.")

    def for_outputs(self, outputs: Sequence[Hashable]) -> list["Expert"]:
        """One expert without dicts for each output. The other methods are for those."""
        dicts = {name: given for name, given in vars(self).items() if isinstance(given, dict)}
        for name, given in dicts.items():
            if unknown := [output for output in given if output not in outputs]:
                raise ValueError(
                    f"An Expert's {name} names {unknown[0]!r}, which is not among the outputs "
                    f"{list(outputs)}.{suggestion(unknown[0], outputs)}"
                )
        found = []
        for output in outputs:
            own = {name: given.get(output, getattr(Expert, name)) for name, given in dicts.items()}
            # An argument for all outputs is meant for those that have a use for it.
            if "slope" not in own and not own.get("linear", True):
                own["slope"] = None
            if "lengthscale" not in own and isinstance(own.get("kernel"), Kernel):
                own["lengthscale"] = None
            found.append(replace(self, **own) if own else self)
        return found

    @classmethod
    def joined(cls, by_output: Mapping[Hashable, "Expert"]) -> "Expert":
        """The inverse of `for_outputs`."""
        first, *others = by_output.values()
        dicts: dict[str, Any] = {
            name: {output: getattr(expert, name) for output, expert in by_output.items()}
            for name in (each.name for each in fields(cls) if each.init)
            if any(getattr(other, name) != getattr(first, name) for other in others)
        }
        return replace(first, **dicts) if dicts else first

    @property
    def columns(self) -> list[Hashable]:
        """All that `linear` names."""
        lists = self.linear.values() if isinstance(self.linear, dict) else [self.linear]
        return list(dict.fromkeys(column for own in lists for column in own))

    @property
    def is_plain(self) -> bool:
        amplitude = self.amplitude
        return isinstance(amplitude, Prior) and amplitude.fixed and not amplitude.centre

    @property
    def priors(self) -> dict[str, Prior]:
        """Those that were given and have a use, the kernel's included."""
        given = {name: p for name in HYPERPARAMETERS if (p := getattr(self, name))}
        if slope := given.pop("slope", None):
            given |= {slope_name(column): slope for column in self.columns}
        if self.is_plain:
            return {name: prior for name, prior in given.items() if name != "lengthscale"}
        return given | (self.kernel.priors if isinstance(self.kernel, Kernel) else {})

    def with_priors(self, priors: Mapping[str, Prior]) -> "Expert":
        """The expert with other priors, by the names that `priors` has, but for the slopes'."""
        own: dict[str, Any] = {name: priors[name] for name in priors.keys() & RESERVED_NAMES}
        if isinstance(self.kernel, Kernel):
            return replace(self, kernel=self.kernel.with_priors(priors), **own)
        return replace(self, lengthscale=priors.get("lengthscale", self.lengthscale), **own)

    def complete_kernel(self, observations: Observations, recipe: PriorRecipe) -> Kernel:
        """The kernel, with default priors for a stationary class. Any serves a plain expert."""
        assert not isinstance(self.kernel, Mapping | None)
        if self.is_plain:
            return Kernel.of(pm.gp.cov.Matern12, Prior.of(1.0, "lengthscale"), "lengthscale")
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
        self,
        observations: Observations,
        recipe: PriorRecipe,
        mean: LinearMean,
        kernel: Kernel,
        inputs: Floats,
    ) -> dict[str, Prior]:
        """Those of the mean function, the likelihood, the amplitude and `kernel`, in that order."""
        likelihood = observations.likelihood
        level, spread = likelihood.level, likelihood.spread
        amplitude = Prior.of(1.0, "amplitude")
        if _has_unit_variance(kernel, inputs):
            centre = np.log(spread) + recipe["amplitude_offset"]
            amplitude = Prior.lognormal(centre, recipe["amplitude_sd"])
        defaults = mean.default_priors(level, spread, recipe)
        defaults |= likelihood.default_priors(recipe) | {"amplitude": amplitude}
        return defaults | kernel.priors | self.priors

    def to_state(self) -> dict[str, Any]:
        """Plain data, without the code of a custom kernel or prior. The gate keeps durations."""
        state: dict[str, Any] = {
            name: p.to_state() for name in HYPERPARAMETERS if (p := getattr(self, name))
        }
        state["linear"] = self.columns
        kernel: Any = pm.gp.cov.Matern52 if self.is_plain else self.kernel
        if isinstance(kernel, Kernel):
            return state | {"kernel": kernel.to_state()}
        return state | {"kernel_class": name_of(kernel)}

    @classmethod
    def from_state(
        cls, state: Mapping[str, Any], name: str, supplied: Mapping[str, Any]
    ) -> "Expert":
        """Rebuild the expert called `name`, taking custom code from what was `supplied`."""
        priors: dict[str, Any] = {
            key: Prior.from_state(state[key], variable_name(name, key), supplied)
            for key in state.keys() & HYPERPARAMETERS
        }
        priors["linear"] = state["linear"]
        if "kernel" in state:
            return cls(Kernel.from_state(state["kernel"], name, supplied), **priors)
        return cls(recipe_named(state["kernel_class"], name, supplied), **priors)


def _read(name: str, given: Any) -> Any:
    """One argument of an expert, for one output."""
    if name == "linear":
        return tuple(given) if pd.api.types.is_list_like(given) else (given,) * (given is not None)
    if name == "kernel":
        return _read_kernel(given)
    if given is None:
        return None
    if isinstance(given, timedelta):
        given = given.total_seconds()
    is_plain = name == "amplitude" and isinstance(given, Real) and given == 0
    prior = Prior.of(given, name, positive=name not in ("mean", "slope") and not is_plain)
    if prior.shape and name != "lengthscale":
        raise ValueError(f"An expert's {name} is one number, not {prior.size}.")
    return prior


def _read_kernel(given: Recipe | Kernel | None) -> Recipe | Kernel:
    if given is None:
        return pm.gp.cov.Matern52
    if isinstance(given, type):
        _check_class(given)
        return given
    kernel = given if isinstance(given, Kernel) else Kernel(given)
    if clash := sorted(kernel.priors.keys() & RESERVED_NAMES):
        raise ValueError(f"A Kernel's parameter cannot be named {clash[0]!r}; rename it.")
    return kernel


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
