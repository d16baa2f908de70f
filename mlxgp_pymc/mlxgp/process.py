"""One expert bound to the data: a sum of independent Gaussian processes, one for each output."""

import copy
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pymc as pm

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp import hierarchy
from mlxgp_pymc.gp.kernels import variable_name
from mlxgp_pymc.gp.optimise import Mode, Objective
from mlxgp_pymc.gp.parameters import Parameters, Values
from mlxgp_pymc.gp.priors import Prior, PriorRecipe
from mlxgp_pymc.mlxgp.expert import Expert
from mlxgp_pymc.mlxgp.observations import Observations
from mlxgp_pymc.mlxgp.output import Output

type Outputs = Observations | Mapping[str, Observations]


class Process:
    """Methods take the `unconstrained` vector of `parameters`, and a weight for each site.

    Parameters
    ----------
    observations
        Of the one output, or of several by name. Those share their rows' inputs and sites.
    recipe
        The constants of the default priors, if not the expert's own.

    Attributes
    ----------
    outputs
        By the prefix of their hyperparameters' names, which is empty if there is only one.
    parameters
        The outputs' own, end to end.
    """

    def __init__(
        self, name: str, expert: Expert, observations: Outputs, recipe: PriorRecipe | None = None
    ) -> None:
        self.name, self.expert, self._given = name, expert, observations
        self.recipe = recipe = recipe or expert.recipe
        self._bind(
            {p: Output(expert, rows, recipe) for p, rows in _by_prefix(observations).items()}
        )

    def _bind(self, outputs: dict[str, Output]) -> None:
        self.outputs, priors = outputs, dict[str, Prior]()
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

    def with_observations(self, rows: Outputs) -> "Process":
        """The same expert on other data, to which its default priors are scaled afresh."""
        return Process(self.name, self.expert, rows, self.recipe)

    def current(self) -> "Process":
        """At the values that its `pm.Data` has now: itself, unless they have changed."""
        now = {name: prior.current() for name, prior in self.expert.priors.items()}
        return self._with_priors({n: p for n, p in now.items() if p is not self.expert.priors[n]})

    def with_fixed(self, values: Values) -> "Process":
        """The same process with some hyperparameters fixed at plain numbers."""
        return self._with_priors({name: Prior.of(value, name) for name, value in values.items()})

    def _with_priors(self, priors: Mapping[str, Prior]) -> "Process":
        if not priors:
            return self
        other = copy.copy(self)
        other.expert = self.expert.with_priors(priors)
        other._bind(
            {
                prefix: Output(
                    other.expert, old.observations, self.recipe, {**old.parameters.priors, **priors}
                ).with_solver(old.solver_class.name)
                for prefix, old in self.outputs.items()
            }
        )
        vars(other).pop("definition", None)
        return other

    def to_state(self) -> dict[str, Any]:
        """Plain data that holds all that the answers depend on, but for custom code."""
        outputs, given = {}, self.expert.priors
        for prefix, output in self.outputs.items():
            priors = output.parameters.priors
            outputs[prefix] = {
                "defaults": {name: p.to_state() for name, p in priors.items() if name not in given},
                "has_nugget": output.has_nugget,
                "solver": output.solver_class.name,
                "sample": output.kernel_sample() if output.kernel.name == "custom" else None,
            }
        expert, recipe = self.expert.to_state(), dict(self.recipe)
        return {"name": self.name, "expert": expert, "recipe": recipe, "outputs": outputs}

    @classmethod
    def from_state(
        cls, state: Mapping[str, Any], observations: Outputs, supplied: Mapping[str, Any]
    ) -> "Process":
        """The inverse of `to_state`, given the custom kernels and priors again."""
        process, name, recipe = cls.__new__(cls), state["name"], state["recipe"]
        expert, outputs = Expert.from_state(state["expert"], name, supplied), {}
        for prefix, rows in _by_prefix(observations).items():
            saved = state["outputs"][prefix]
            priors = {key: Prior.from_state(p, key, {}) for key, p in saved["defaults"].items()}
            output = Output(expert, rows, recipe, priors, saved["has_nugget"])
            sample = saved["sample"]
            if sample is not None and not np.allclose(output.kernel_sample(), sample, atol=0):
                raise ValueError(f"The kernel passed for {name!r} is not the one that was saved.")
            outputs[prefix] = output.with_solver(saved["solver"])
        process.name, process.expert, process.recipe = name, expert, recipe
        process._given = observations
        process._bind(outputs)
        return process

    @property
    def is_plain(self) -> bool:
        """Whether the kernel is a stationary class whose only parameter is the lengthscale."""
        kernel = self._parts[0][0].kernel
        return isinstance(self.expert.kernel, type) and len(kernel.priors) == 1

    def stand_in(self) -> "Process":
        """Itself if it is plain; otherwise a Matern process with its mean and noise."""
        if self.is_plain:
            return self
        plain = Expert(pm.gp.cov.Matern52, mean=self.expert.mean, noise=self.expert.noise)
        return Process(self.name, plain, self._given, self.recipe)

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
        kernel, priors = self._parts[0][0].kernel, self.parameters.priors
        return kernel.recipe, repr([kernel.options, {n: p.definition for n, p in priors.items()}])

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


def optimise_together(
    processes: Sequence[Process], starts: Sequence[Floats], site_weights: Floats
) -> list[Floats]:
    """The joint mode of experts whose priors are hierarchical. `site_weights` is (sites, experts).

    A variable that several hyperparameters depend on takes one value.
    """
    objectives = [process.objective(site_weights[:, k]) for k, process in enumerate(processes)]
    ends = np.cumsum([process.parameters.size for process in processes])[:-1]

    def log_likelihood(point: Floats) -> tuple[float, Floats]:
        pairs = zip(objectives, np.split(point, ends), strict=True)
        try:
            values, gradients, _ = zip(*(o.likelihood_score(own) for o, own in pairs), strict=True)
        except np.linalg.LinAlgError:
            return -np.inf, np.zeros(len(point))
        return sum(values), np.concatenate(gradients)

    sets = [process.parameters for process in processes]
    return np.split(hierarchy.maximise(sets, log_likelihood, np.concatenate(starts)), ends)


def _by_prefix(observations: Outputs) -> dict[str, Observations]:
    if isinstance(observations, Observations):
        return {"": observations}
    return {f"{name}_": rows for name, rows in observations.items()}
