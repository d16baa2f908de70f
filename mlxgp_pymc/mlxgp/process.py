"""One expert bound to the data: a sum of independent Gaussian processes, one for each output."""

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp import hierarchy
from mlxgp_pymc.gp.kernels import Recipe, variable_name
from mlxgp_pymc.gp.means import LinearMean
from mlxgp_pymc.gp.optimise import Innovations, Mode, Objective
from mlxgp_pymc.gp.parameters import Parameters, Values
from mlxgp_pymc.gp.priors import Prior, PriorRecipe
from mlxgp_pymc.mlxgp.count_output import CountOutput
from mlxgp_pymc.mlxgp.density import PAPER, Powers
from mlxgp_pymc.mlxgp.expert import CONSTANTS, Expert
from mlxgp_pymc.mlxgp.observations import Observations
from mlxgp_pymc.mlxgp.output import Cavity, Output

type Outputs = Observations | Mapping[str, Observations]


class Process:
    """Methods take the `unconstrained` vector of `parameters`, and a weight for each row.

    Weights are (outputs, rows), or (rows,) if the outputs share them.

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
        given = _by_prefix(observations)
        constants = (item for rows in given.values() for item in rows.likelihood.constants.items())
        self.recipe = recipe = recipe or {**dict(constants), **CONSTANTS}
        own = [expert] if "" in given else expert.for_outputs(list(observations))  # type: ignore[arg-type]
        pairs = zip(given.items(), own, strict=True)
        self._bind({prefix: _output(each, rows, recipe) for (prefix, rows), each in pairs})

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
        """Of the first output. All have the same inputs, sites and groups."""
        return self._parts[0][0].observations

    def with_solver(self, wanted: str) -> "Process":
        """The same process under another solver; "exact" rules out approximations."""
        other = copy.copy(self)
        other._bind({prefix: output.with_solver(wanted) for prefix, output in self.outputs.items()})
        return other

    def with_observations(self, rows: Outputs) -> "Process":
        """The same expert on other data, to which its default priors are scaled afresh."""
        return Process(self.name, self.expert, rows, self.recipe)

    def applied(self, rows: Outputs) -> "Process":
        """On other rows, with its priors and the meaning of its hyperparameters as they are."""
        pairs = zip(self.outputs.items(), _by_prefix(rows).values(), strict=True)
        outputs = {prefix: self._rebuilt(old, new, {}) for (prefix, old), new in pairs}
        return self._of(self.name, self.recipe, rows, outputs, self.expert.min_duration)

    def current(self) -> "Process":
        """At the values that its `pm.Data` has now: itself, unless they have changed."""
        priors = self.parameters.priors
        now = {name: prior.current() for name, prior in priors.items()}
        return self._with_priors({name: p for name, p in now.items() if p is not priors[name]})

    def with_fixed(self, values: Values) -> "Process":
        """The same process with some hyperparameters fixed at plain numbers."""
        return self._with_priors({name: Prior.of(value, name) for name, value in values.items()})

    def _with_priors(self, priors: Mapping[str, Prior]) -> "Process":
        if not priors:
            return self
        outputs = {}
        for prefix, old in self.outputs.items():
            own = {n: priors[prefix + n] for n in old.parameters.priors if prefix + n in priors}
            new = self._rebuilt(old, old.observations, own)
            outputs[prefix] = new.with_solver("auto" if old.is_plain else old.solver_class.name)
        return self._of(self.name, self.recipe, self._given, outputs, self.expert.min_duration)

    def _rebuilt(self, old: Output, rows: Observations, priors: Mapping[str, Prior]) -> Output:
        expert = old.expert.with_priors({n: priors[n] for n in priors if n not in old.unused})
        completed = {**old.parameters.priors, **priors}
        return _output(expert, rows, self.recipe, completed, old.has_nugget, old.linear)

    @classmethod
    def _of(
        cls,
        name: str,
        recipe: PriorRecipe,
        given: Outputs,
        outputs: dict[str, Output],
        min_duration: Any,
    ) -> "Process":
        process, names = cls.__new__(cls), given if isinstance(given, Mapping) else [""]
        experts = [replace(each.expert, min_duration=min_duration) for each in outputs.values()]
        process.name, process.recipe, process._given = name, recipe, given
        process.expert = Expert.joined(dict(zip(names, experts, strict=True)))
        process._bind(outputs)
        return process

    def to_state(self) -> dict[str, Any]:
        """Plain data that holds all that the answers depend on, but for custom code."""
        outputs = {}
        for prefix, output in self.outputs.items():
            priors, given = output.parameters.priors, output.expert.priors
            outputs[prefix] = {
                "expert": output.expert.to_state(),
                "defaults": {n: p.to_state() for n, p in priors.items() if p is not given.get(n)},
                "linear": vars(output.linear),
                "has_nugget": output.has_nugget,
                "solver": output.solver_class.name,
                "sample": output.kernel_sample() if output.kernel.name == "custom" else None,
            }
        return {"name": self.name, "recipe": dict(self.recipe), "outputs": outputs}

    @classmethod
    def from_state(
        cls,
        state: Mapping[str, Any],
        observations: Outputs,
        supplied: Mapping[str, Any],
        min_duration: float | None = None,
    ) -> "Process":
        """The inverse of `to_state`, given the custom kernels and priors again.

        A kernel is supplied under the expert's name: for all its outputs, or as a dict by output.
        """
        name, recipe, outputs = state["name"], state["recipe"], {}
        for prefix, rows in _by_prefix(observations).items():
            saved, owner = state["outputs"][prefix], f"{name}_{prefix}"[:-1]
            kernel = supplied.get(name)
            kernel = kernel.get(prefix[:-1]) if isinstance(kernel, Mapping) else kernel
            known = supplied if kernel is None else {owner: kernel, **supplied}
            expert = Expert.from_state(saved["expert"], owner, known)
            priors = {key: Prior.from_state(p, key, {}) for key, p in saved["defaults"].items()}
            linear, sample = LinearMean(**saved["linear"]), saved["sample"]
            output = _output(expert, rows, recipe, priors, saved["has_nugget"], linear)
            if sample is not None and not np.allclose(output.kernel_sample(), sample, atol=0):
                raise ValueError(f"The kernel passed for {owner!r} is not the one that was saved.")
            outputs[prefix] = output.with_solver(saved["solver"])
        return cls._of(name, recipe, observations, outputs, min_duration)

    def with_kernel(self, kernel: Recipe) -> "Process":
        """A process of this stationary class with the same priors, as far as they apply."""
        outputs = {}
        for prefix, output in self.outputs.items():
            own = output.expert
            if not (isinstance(own.kernel, type) or own.is_plain):
                own = replace(own, amplitude=None)
            outputs[prefix] = _output(replace(own, kernel=kernel), output.observations, self.recipe)
        return self._of(self.name, self.recipe, self._given, outputs, self.expert.min_duration)

    @cached_property
    def definition(self) -> Hashable:
        """Equal for two processes with the same kernels and priors."""
        kernels, priors = [output.kernel for output, _ in self._parts], self.parameters.priors
        texts = [kernel.options for kernel in kernels], {n: p.definition for n, p in priors.items()}
        return *(kernel.recipe for kernel in kernels), repr(texts)

    def variable(self, parameter: str) -> tuple[str, str | None]:
        """A hyperparameter's name in PyMC and ArviZ, and its dimension if it is a vector."""
        name = variable_name(self.name, parameter)
        if not (prior := self.parameters.priors[parameter]).shape:
            return name, None
        by_input = any(
            parameter == f"{prefix}lengthscale"
            and isinstance(output.expert.kernel, type)
            and prior.size == output.inputs.shape[1]
            for prefix, output in self.outputs.items()
        )
        return name, "input" if by_input else f"{name}_entry"

    def hyperparameters(self, unconstrained: Floats) -> dict[str, Floats]:
        """By name, as solvers take them. Leading axes are kept."""
        return {
            prefix + name: value
            for prefix, (_, values) in zip(self.outputs, self.each(unconstrained), strict=True)
            for name, value in values.items()
        }

    def labelled(self, unconstrained: Floats) -> dict[str, float]:
        """The hyperparameters by name, with a vector's entries as `name[i]`."""
        return {
            prefix + name: value
            for prefix, (output, values) in zip(self.outputs, self.each(unconstrained), strict=True)
            for name, value in output.labelled(values).items()
        }

    def described(self) -> dict[str, str]:
        """Each output's kernel and priors, and any least duration, in words."""
        found, duration = dict[str, str](), self.expert.min_duration
        for prefix, output in self.outputs.items():
            own = {n: str(p) for n, p in output.parameters.priors.items() if n not in output.unused}
            own = {"kernel": "none" if output.is_plain else output.kernel.name} | own
            found |= {prefix + name: text for name, text in own.items()}
        return found | ({"min_duration": str(duration)} if duration else {})

    def objective(self, weights: Floats, powers: Powers = PAPER) -> Objective:
        """The hyperparameters' log posterior, but for the outliers' terms.

        Keep it to evaluate one set of weights often.
        """
        given = zip(self.outputs.values(), self._by_output(weights), strict=True)
        return self.objective_of([output.innovations(own, powers) for output, own in given])

    def objective_of(self, factored: Sequence[Callable[[Floats], list[Innovations]]]) -> Objective:
        """From a function for each output, which takes trials of that output's own parameters."""
        parts = [(f, place) for f, (_, place) in zip(factored, self._parts, strict=True)]
        return Objective(
            self.parameters, lambda trials: [terms for f, at in parts for terms in f(trials[:, at])]
        )

    def optimise(
        self, start: Floats, weights: Floats, steps: int = 50, tolerance: float = 1e-3
    ) -> Mode:
        """The posterior mode of the hyperparameters nearest to `start`, in the paper's model."""
        return self.objective(weights).optimise(start, steps, tolerance)

    def cavity(
        self, unconstrained: Floats, weights: Floats, inliers: Floats, powers: Powers
    ) -> Cavity:
        """`Output.cavity`, with the sites' parts summed over the outputs."""
        given = self.each(unconstrained), self._by_output(weights), self._by_output(inliers)
        each = [o.cavity(v, w, i, powers) for (o, v), w, i in zip(*given, strict=True)]
        terms, leverage, *by_row = map(np.array, zip(*each, strict=True))
        return Cavity(terms.sum(axis=0), leverage.sum(axis=0), *by_row)

    def leave_site_out(
        self, unconstrained: Floats, weights: Floats, *, powers: Powers = PAPER
    ) -> Floats:
        """(sites,) each one's log term given the other sites; 0 where it has no `y`."""
        typical = np.array([output.typical for output in self.outputs.values()], float)
        return self.cavity(unconstrained, weights, typical, powers).terms

    def leave_row_out(self, unconstrained: Floats, weights: Floats) -> Floats:
        """log p(a row's measurements | the other rows), for every row; NaN where it has none."""
        given = zip(self.each(unconstrained), self._by_output(weights), strict=True)
        each = [output.leave_row_out(values, own) for (output, values), own in given]
        return np.where(np.isnan(each).all(axis=0), np.nan, np.nansum(each, axis=0))

    def predict(self, unconstrained: Floats, weights: Floats, rows: Observations) -> Floats:
        """(outputs, 2, rows): see `Output.predict`."""
        given = zip(self.each(unconstrained), self._by_output(weights), strict=True)
        return np.array([output.predict(values, own, rows) for (output, values), own in given])

    def each(self, unconstrained: Floats) -> Iterator[tuple[Output, Values]]:
        """Each output, with its own hyperparameters."""
        for output, place in self._parts:
            yield output, output.hyperparameters(unconstrained[..., place])

    def _by_output(self, weights: Floats) -> Sequence[Floats]:
        return list(weights) if weights.ndim > 1 else [weights] * len(self._parts)


def optimise_together(objectives: Sequence[Objective], starts: Sequence[Floats]) -> list[Floats]:
    """The joint mode of experts whose priors are hierarchical.

    A variable that several hyperparameters depend on takes one value.
    """
    sets = [objective.parameters for objective in objectives]
    ends = np.cumsum([parameters.size for parameters in sets])[:-1]

    def log_likelihood(point: Floats) -> tuple[float, Floats]:
        pairs = zip(objectives, np.split(point, ends), strict=True)
        try:
            values, gradients, _ = zip(*(o.likelihood_score(own) for o, own in pairs), strict=True)
        except np.linalg.LinAlgError:
            return -np.inf, np.zeros(len(point))
        return sum(values), np.concatenate(gradients)

    return np.split(hierarchy.maximise(sets, log_likelihood, np.concatenate(starts)), ends)


def _output(expert: Expert, rows: Observations, *settings: Any) -> Output:
    return (Output if rows.likelihood.is_normal else CountOutput)(expert, rows, *settings)


def _by_prefix(observations: Outputs) -> dict[str, Observations]:
    if isinstance(observations, Observations):
        return {"": observations}
    return {f"{name}_": rows for name, rows in observations.items()}
