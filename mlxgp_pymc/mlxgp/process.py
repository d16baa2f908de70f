"""One expert bound to the data: a sum of independent Gaussian processes, one for each output."""

import copy
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property, reduce
from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.optimise import Mode, Objective
from mlxgp_pymc.gp.parameters import Parameters, Values
from mlxgp_pymc.mlxgp.expert import Expert
from mlxgp_pymc.mlxgp.observations import Observations
from mlxgp_pymc.mlxgp.output import Output


class Process:
    """Methods take the `unconstrained` vector of `parameters`, and a weight for each site.

    Parameters
    ----------
    observations
        Of the one output, or of several by name. Those share their rows' inputs and sites.

    Attributes
    ----------
    outputs
        By the prefix of their hyperparameters' names, which is empty if there is only one.
    parameters
        The outputs' own, end to end.
    """

    def __init__(
        self, name: str, expert: Expert, observations: Observations | Mapping[str, Observations]
    ) -> None:
        self.name, self.expert, self._given = name, expert, observations
        self._bind({p: Output(expert, rows) for p, rows in _by_prefix(observations).items()})

    def _bind(self, outputs: dict[str, Output]) -> None:
        self.outputs, priors = outputs, {}
        self._parts: list[tuple[Output, slice]] = []
        for prefix, output in outputs.items():
            first = self._parts[-1][1].stop if self._parts else 0
            self._parts.append((output, slice(first, first + output.parameters.size)))
            priors |= {prefix + name: prior for name, prior in output.parameters.priors.items()}
        self.parameters = outputs[""].parameters if "" in outputs else Parameters(priors)

    @property
    def output(self) -> Output:
        """The only one."""
        (output,) = self.outputs.values()
        return output

    @property
    def observations(self) -> Observations:
        return self.output.observations

    def with_solver(self, wanted: str) -> "Process":
        """The same process under another solver; "exact" rules out approximations."""
        other = copy.copy(self)
        other._bind({prefix: output.with_solver(wanted) for prefix, output in self.outputs.items()})
        return other

    def with_observations(self, rows: Observations | Mapping[str, Observations]) -> "Process":
        """The same expert on other data, to which its default priors are scaled afresh."""
        return Process(self.name, self.expert, rows)

    @property
    def is_plain(self) -> bool:
        """Whether the kernel is a stationary class whose only parameter is the lengthscale."""
        kernel = self._parts[0][0].kernel
        return isinstance(self.expert.kernel, type) and len(kernel.priors) == 1

    def stand_in(self) -> "Process":
        """Itself if it is plain; otherwise a Matern process with its mean and noise."""
        if self.is_plain:
            return self
        plain = Expert(mean=self.expert.mean, noise=self.expert.noise)
        return Process(self.name, plain, self._given)

    def wiggly_start(self) -> Floats:
        """An unconstrained vector with a short lengthscale and little noise."""
        start = self.parameters.start.copy()
        for output, place in self._parts:
            slices, scale = output.parameters.slices, output.parameters.scale
            for name in slices.keys() & {"noise", "lengthscale", "ls"}:
                start[place][slices[name]] -= 1.5 * scale[slices[name]]
        return start

    @cached_property
    def definition(self) -> Hashable:
        """Equal for two processes with the same kernel and priors."""
        priors = self.parameters.priors.values()
        return self.kernel.recipe, repr(
            [id(p.source) if p.in_model else p.to_json() for p in priors]
        )

    def variable(self, parameter: str) -> tuple[str, str | None]:
        """A hyperparameter's name in PyMC and ArviZ, and its dimension if it is a vector."""
        name = variable_name(self.name, parameter)
        prior, n_inputs = self.parameters.priors[parameter], self._parts[0][0].inputs.shape[1]
        if not prior.shape:
            return name, None
        by_input = parameter.endswith("lengthscale") and isinstance(self.expert.kernel, type)
        return name, "input" if by_input and prior.size == n_inputs else f"{name}_entry"

    def hyperparameters(self, unconstrained: Floats) -> dict[str, Floats]:
        """By name, as solvers take them. Leading axes are kept."""
        return {
            prefix + name: value
            for prefix, (_, values) in zip(self.outputs, self._each(unconstrained), strict=True)
            for name, value in values.items()
        }

    def labelled(self, unconstrained: Floats) -> dict[str, float]:
        """The hyperparameters by name, with a vector's entries as `name[i]`."""
        return {
            f"{name}[{i}]" if value.ndim else name: float(entry)
            for name, value in self.hyperparameters(unconstrained).items()
            for i, entry in enumerate(value.flat)
        }

    def objective(self, site_weights: Floats) -> Objective:
        """The hyperparameters' log posterior. Keep it to evaluate one set of weights often."""
        terms = [(output.innovations(site_weights), place) for output, place in self._parts]
        return Objective(self.parameters, lambda trials: [f(trials[:, at]) for f, at in terms])

    def log_marginal(self, unconstrained: Floats, site_weights: Floats) -> float:
        """The log marginal likelihood; -inf where the covariance is not valid."""
        return self.objective(site_weights).log_likelihood(unconstrained)

    def optimise(
        self, start: Floats, site_weights: Floats, steps: int = 50, tolerance: float = 1e-3
    ) -> Mode:
        """The posterior mode of the hyperparameters nearest to `start`."""
        return self.objective(site_weights).optimise(start, steps, tolerance)

    def leave_site_out(self, unconstrained: Floats, site_weights: Floats) -> Floats:
        """log p(a site's rows | the other sites), for every site; 0 where it has no `y`."""
        return self.cavity(unconstrained, site_weights)[0]

    def cavity(self, unconstrained: Floats, site_weights: Floats) -> tuple[Floats, Floats]:
        """`leave_site_out`, and each site's leverage: its precision over that of its prediction."""
        each = [output.cavity(values, site_weights) for output, values in self._each(unconstrained)]
        density, leverage = (reduce(np.add, terms) for terms in zip(*each, strict=True))
        return density, leverage

    def leave_row_out(self, unconstrained: Floats, site_weights: Floats) -> Floats:
        """log p(a row's measurements | the other rows), for every row; NaN where it has none."""
        each = [o.leave_row_out(values, site_weights) for o, values in self._each(unconstrained)]
        return np.where(np.isnan(each).all(axis=0), np.nan, np.nansum(each, axis=0))

    def predict(
        self, unconstrained: Floats, site_weights: Floats, rows: Observations
    ) -> tuple[Floats, Floats]:
        """`Output.predict` for the only output."""
        return self.output.predict(self.output.hyperparameters(unconstrained), site_weights, rows)

    def draw_function(
        self, unconstrained: Floats, site_weights: Floats, rng: np.random.Generator
    ) -> Floats:
        """`Output.draw_function` for the only output."""
        values = self.output.hyperparameters(unconstrained)
        return self.output.draw_function(values, site_weights, rng)

    def _each(self, unconstrained: Floats) -> Iterator[tuple[Output, Values]]:
        for output, place in self._parts:
            yield output, output.hyperparameters(unconstrained[..., place])

    # TRANSITIONAL
    climb = optimise

    def thetas(self, free: Floats) -> Floats:
        thetas = self.parameters.flat(free)
        thetas[..., 1] = np.maximum(thetas[..., 1], self.output.noise_floor(thetas[..., 2]))
        return thetas

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("output", "outputs"):
            raise AttributeError(name)
        return getattr(self.output, name)

    # END


def variable_name(expert: str, parameter: str) -> str:
    return f"{expert}_{parameter}".replace("/", "_").replace("::", "_")


def _by_prefix(observations: Observations | Mapping[str, Observations]) -> dict[str, Observations]:
    if isinstance(observations, Observations):
        return {"": observations}
    return {f"{name}_": rows for name, rows in observations.items()}
