"""What a user says about one expert, and the priors that fill in the rest."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar

import numpy as np
import pymc as pm

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.graph_kernel import GraphKernel
from mlxgp_pymc.gp.kernels import Kernel, Recipe, name_of, other_priors, recipe_named
from mlxgp_pymc.gp.likelihoods import Gaussian, Likelihood
from mlxgp_pymc.gp.means import ConstantMean, MeanFunction
from mlxgp_pymc.gp.parameters import Parameters
from mlxgp_pymc.gp.priors import Prior, PriorLike
from mlxgp_pymc.mlxgp.observations import Observations

HYPERPARAMETERS = ("mean", "amplitude", "lengthscale", "noise")


@dataclass(frozen=True, eq=False)
class Expert:
    """One Gaussian process: y = mean + amplitude * f(x) + noise, with f ~ GP(0, kernel).

    Each hyperparameter takes a number, which fixes it, or a PyMC distribution such as
    `pm.LogNormal.dist(4, 1)`, in the data's own units. One left out gets a broad prior scaled to
    the data; printing the model shows it.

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
    likelihood: ClassVar[Likelihood] = Gaussian()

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

    def complete(self, observations: Observations) -> tuple[Kernel, Parameters]:
        """The kernel, and every prior in the order that solvers take them."""
        level, spread = observations.level_and_spread
        amplitude = Prior.lognormal(np.log(spread) - 0.5, 1.5)
        kernel: Kernel
        own: dict[str, Prior]
        if isinstance(self.kernel, GraphKernel):
            kernel, own = self.kernel.covering(observations.label), {}
        elif isinstance(self.kernel, Kernel):
            kernel, own = self.kernel, self.kernel.priors
            if clash := sorted(own.keys() & {"mean", "amplitude", "noise"}):
                raise ValueError(f"A Kernel's parameter cannot be named {clash[0]!r}; rename it.")
            if not _has_unit_variance(kernel, observations.x):
                amplitude = Prior.of(1.0, "amplitude")
        else:
            own = {"lengthscale": self._lengthscale(observations)} | other_priors(self.kernel)
            kernel = Kernel(self.kernel, **own)
        defaults = self.mean_function.default_priors(level, spread)
        defaults |= self.likelihood.default_priors(spread) | {"amplitude": amplitude}
        priors = {name: getattr(self, name) or prior for name, prior in defaults.items()}
        return kernel, Parameters(priors | own)

    def _lengthscale(self, observations: Observations) -> Prior:
        spacing, extent = observations.spacing_and_extent
        if not isinstance(self.lengthscale, Prior):
            # Two standard deviations reach from a few spacings to the whole range.
            centre = np.log(2 * spacing * extent) / 2
            spread = np.maximum(np.log(extent / spacing) / 4, 1.0)
            return Prior.lognormal(centre.squeeze(), spread.squeeze())
        if self.lengthscale.size not in (1, len(extent)):
            raise ValueError(
                f"lengthscale has {self.lengthscale.size} values for {len(extent)} input(s)."
            )
        return self.lengthscale

    def to_json(self) -> dict[str, Any]:
        """Plain data, without the code of a custom kernel."""
        saved = {name: getattr(self, name) for name in HYPERPARAMETERS}
        saved = {name: prior.to_json() for name, prior in saved.items() if prior is not None}
        if isinstance(self.kernel, Kernel):
            return saved | {"kernel": self.kernel.to_json()}
        return saved | {"kernel_class": name_of(self.kernel)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], name: str, kernels: Mapping[str, Any]) -> "Expert":
        """Rebuild the expert called `name`, taking the code of a custom kernel from `kernels`."""
        priors = {key: Prior.from_json(saved[key]) for key in HYPERPARAMETERS if key in saved}
        if "links" in saved.get("kernel", ()):
            return cls(GraphKernel(**saved["kernel"]), **priors)
        if "kernel" in saved:
            return cls(Kernel.from_json(saved["kernel"], name, kernels), **priors)
        return cls(recipe_named(saved["kernel_class"], name, kernels), **priors)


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
    parameters = Parameters(kernel.priors)
    trials = (parameters.start, parameters.start + parameters.scale)
    return all(np.allclose(kernel.diagonal(parameters.values(t), inputs), 1) for t in trials)
