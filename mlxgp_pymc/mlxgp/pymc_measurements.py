"""The measurements of one output as a PyMC variable, at the cost of that output's own solver."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import grad_undefined
from pytensor.graph import Apply, Op

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.pymc_private import logprob_dispatch, run_in_python
from mlxgp_pymc.gp.tensors import Tensor
from mlxgp_pymc.mlxgp.density import Powers
from mlxgp_pymc.mlxgp.log_marginal import log_marginal
from mlxgp_pymc.mlxgp.output import Output

DIFFERENCE_STEP = 1e-5  # of a scale itself, or of another hyperparameter's prior deviation
SEEDS = range(32)  # for counts with an amplitude, whose log density is a smooth estimate


class MeasurementModel:
    """p(y | hyperparameters, experts, outliers) for one output, which every expert has.

    Methods take `flat`, the values of each expert's hyperparameters end to end; `expert`, (sites,);
    and `outlier` and `y`, which have an entry for each row that is measured.
    """

    def __init__(self, outputs: Sequence[Output], powers: Powers) -> None:
        self.outputs, self.powers = outputs, powers
        self.observations, self.likelihood = outputs[0].observations, outputs[0].likelihood
        sizes = [sum(p.size for p in output.parameters.priors.values()) for output in outputs]
        self._ends = np.cumsum(sizes)[:-1]

    def log_density(self, flat: Floats, expert: Ints, outlier: Ints, y: Floats) -> float:
        """With the outliers' own prior it makes the model's density, tempered or not."""
        total = sum(self._terms(*each, y) for each in self._each(flat, expert, outlier))
        if log_inlier := self.likelihood.log_inlier:
            log_prior = np.where(outlier, np.log(-np.expm1(log_inlier)), log_inlier).sum()
            odds = self.likelihood.log_outlier(y[outlier > 0]).sum()
            total += sum(self.powers) * (odds + len(y) * log_inlier) - log_prior
        return total

    def gradient(self, flat: Floats, expert: Ints, outlier: Ints, y: Floats) -> Floats:
        """By `flat`, from central differences. A fixed hyperparameter has none."""
        slopes = []
        for output, own, rows in self._each(flat, expert, outlier):
            priors = output.parameters.priors.values()
            is_scale = np.concatenate([np.full(p.size, p.lower >= 0) for p in priors])
            deviations = np.concatenate([np.ravel(p.scale) for p in priors])
            steps = DIFFERENCE_STEP * np.where(is_scale & (deviations > 0), own, deviations)
            for offset in np.diag(steps):
                ends = (own + offset, own - offset) if offset.any() else ()
                terms = [self._terms(output, end, rows, y) for end in ends]
                slopes.append((terms[0] - terms[1]) / (ends[0] - ends[1]).sum() if ends else 0.0)
        return np.array(slopes)

    def draw(self, rng: np.random.Generator, flat: Floats, expert: Ints, outlier: Ints) -> Floats:
        """From the generative part of the model, which has no level term."""
        seen, likelihood = self.observations.observed, self.likelihood
        if likelihood.log_inlier:
            likelihood = replace(likelihood, outlier_share=outlier)  # type: ignore[call-arg]
        y = np.empty(len(outlier))
        for output, own, rows in self._each(flat, expert, np.zeros_like(outlier)):
            values = _values(output, own)
            function = output.draw_function(values, np.zeros(len(seen)), rng)[seen]
            y[rows[seen]] = likelihood.draw(values, function, rng)[rows[seen]]
        return y

    def _each(
        self, flat: Floats, expert: Ints, outlier: Ints
    ) -> Iterator[tuple[Output, Floats, Any]]:
        """Each expert's output, its part of `flat`, and the rows that it has to explain."""
        inliers, owner = self.observations.observed.copy(), expert[self.observations.site]
        inliers[self.observations.observed] = outlier == 0
        for k, own in enumerate(np.split(flat, self._ends)):
            yield self.outputs[k], own, inliers & (owner == k)

    def _terms(self, output: Output, flat: Floats, rows: Any, y: Floats) -> float:
        by_row = np.zeros(len(rows))
        by_row[self.observations.observed] = y
        with np.errstate(all="ignore"):
            return log_marginal(output, _values(output, flat), by_row, rows, self.powers, SEEDS)[0]


class Measurements(pt.random.op.RandomVariable):
    """Its inputs are the arguments of `MeasurementModel.draw`."""

    __props__ = (*pt.random.op.RandomVariable.__props__, "model")
    name = "measurements"
    signature = "(p),(s),(r)->(r)"
    dtype = "float64"
    _print_name = ("GPExperts", r"\operatorname{GPExperts}")

    def __init__(self, model: MeasurementModel, **kwargs: Any) -> None:
        self.model = model
        super().__init__(**kwargs)

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> Floats:
        *given, size = arguments
        shape = np.broadcast_shapes(*(a.shape[:-1] for a in given), () if size is None else size)
        given = [np.broadcast_to(a, (*shape, a.shape[-1])) for a in given]
        draws = [self.model.draw(rng, *(a[at] for a in given)) for at in np.ndindex(shape)]
        return np.reshape(draws, (*shape, -1))

    def register(self, name: str, dim: str, *inputs: Tensor) -> Tensor:
        """Add the variable, with the model's own measurements, to the current PyMC model."""
        rows = self.model.observations
        _, variable = self(*inputs, rng=pt.random.shared_rng(seed=None), return_next_rng=True)
        y = rows.y[rows.observed]
        return pm.modelcontext(None).register_rv(variable, name, observed=y, dims=(dim,))


class LogDensity(Op):
    """`MeasurementModel.log_density`, or its gradient, in a graph."""

    __props__ = ("model", "is_gradient")

    def __init__(self, model: MeasurementModel, is_gradient: bool = False) -> None:
        self.model, self.is_gradient = model, is_gradient

    def make_node(self, flat: Tensor, expert: Tensor, outlier: Tensor, y: Tensor) -> Apply:
        run_in_python(LogDensity)
        inputs = [pt.cast(flat, "float64"), expert, outlier, pt.cast(y, "float64")]
        return Apply(self, inputs, [pt.dvector() if self.is_gradient else pt.dscalar()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        function = self.model.gradient if self.is_gradient else self.model.log_density
        outputs[0][0] = np.asarray(function(*inputs), float)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        if self.is_gradient:
            raise NotImplementedError("The measurements' log density has no second derivative.")
        by_flat = cotangents[0] * LogDensity(self.model, is_gradient=True)(*inputs)
        return [by_flat, *(grad_undefined(self, i, inputs[i]) for i in (1, 2, 3))]


@logprob_dispatch.register(Measurements)
def _log_density(op: Measurements, values: Any, rng: Any, size: Any, *inputs: Any, **_: Any) -> Any:
    return LogDensity(op.model)(*inputs, *values)


def _values(output: Output, flat: Floats) -> Values:
    values = output.parameters.named(flat)
    return values | {"noise": np.maximum(values["noise"], output.noise_floor(values["amplitude"]))}
