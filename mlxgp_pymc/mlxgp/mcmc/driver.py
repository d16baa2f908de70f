"""`pm.sample` as `MLxGP.sample` calls it: options checked first, and Ctrl-C keeps the draws."""

import inspect
import threading
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.blocking import PointType, StatsType

from mlxgp_pymc.compiled import interruptible
from mlxgp_pymc.gp.distributions import INTERPRETED
from mlxgp_pymc.mlxgp.estimate import Estimate
from mlxgp_pymc.mlxgp.mcmc.step import MLxGPStep, claim
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.pymc_model import add_model, variable_names
from mlxgp_pymc.wording import suggestion

USE_BUILD = "Call build(), then pm.sample() and result_from()."
NUTS_OPTIONS = ("nuts", "target_accept")
# Options that have one possible value here, and why.
SETTLED = {
    "step": (None, f"it chooses the steps itself. {USE_BUILD}"),
    "model": (None, f"it makes a PyMC model of its own. {USE_BUILD}"),
    "nuts_sampler": ("pymc", "other samplers cannot draw the experts, which are discrete."),
    "return_inferencedata": (True, "its result needs the draws as a DataTree."),
}


def check_options(problem: Problem, options: dict[str, Any]) -> None:
    """Refuse what `pm.sample`, or the result, would refuse only after long work."""
    known = [*inspect.signature(pm.sample).parameters, *NUTS_OPTIONS]
    for name, value in options.items():
        if name not in known:
            raise TypeError(f"sample() has no option {name!r}.{suggestion(name, known)}")
        if name in SETTLED and value not in (None, SETTLED[name][0]):
            raise ValueError(f"sample() cannot take {name}={value!r}: {SETTLED[name][1]}")
    has_sources = any(
        q.source is not None for p in problem.processes for q in p.parameters.priors.values()
    )
    if not has_sources and (unused := sorted(options.keys() & NUTS_OPTIONS)):
        raise ValueError(f"{unused[0]} tunes NUTS, which samples no variable of this model.")
    if (chosen := options.get("var_names")) is not None:
        needed = variable_names(problem)
        if set(chosen) != set(needed):
            raise ValueError(
                f"The result needs every variable, so var_names can only be {needed}. "
                'Choose among them afterwards, in result.idata["posterior"].'
            )


def run_chains(
    found: Estimate, rng: np.random.Generator, progressbar: bool, options: dict[str, Any]
) -> xr.DataTree:
    """What `pm.sample` draws under its `options`. `rng` seeds the pilot runs."""
    options = {"compute_convergence_checks": False} | options
    if threading.current_thread() is not threading.main_thread():
        options.setdefault("cores", 1)  # a fork would inherit the locks that other threads hold
    with interruptible(), _InterpretedTraceModel(model=None) as pymc_model:
        claim(*add_model(found))
        ours = _StoppingStep(rng=rng, tune=options["tune"], progressbar=progressbar)
        others = [value for value in pymc_model.continuous_value_vars if value not in ours.vars]
        nuts = {"compile_kwargs": options.get("compile_kwargs"), **options.pop("nuts", {})}
        if "target_accept" in options:
            nuts["target_accept"] = options.pop("target_accept")
        steps = [_InterruptibleNUTS(others, **nuts)] if others else []
        try:
            idata = pm.sample(**options | {"step": [ours, *steps], "model": pymc_model})
        except ValueError as error:
            if "Not enough samples" not in str(error):
                raise
            idata = xr.DataTree()
    if "posterior" not in idata.children or not idata["posterior"].sizes.get("draw"):
        raise KeyboardInterrupt("Sampling was stopped before its first draw.")
    return idata


class _InterpretedTraceModel(pm.Model):
    """PyMC would otherwise compile, for every model, the few exponentials that record a draw."""

    def compile_fn(self, *arguments: Any, mode: Any = INTERPRETED, **named: Any) -> Any:
        return super().compile_fn(*arguments, mode=mode, **named)


class _InterruptibleNUTS(pm.NUTS):
    """Lets PyMC see a Ctrl-C that falls within compiled code, so that it keeps the draws."""

    def step(self, point: PointType) -> tuple[PointType, StatsType]:
        with interruptible():
            return super().step(point)


class _StoppingStep(MLxGPStep):
    """Makes one Ctrl-C end every chain. When they run in turn, PyMC would go on to the next."""

    _steps_left, _was_cut_short = 0, False

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        self._was_cut_short, self._steps_left = self._steps_left > 0, tune + draws
        super().setup_chain(rng, tune, draws)

    def step(self, point: PointType) -> tuple[PointType, StatsType]:
        if self._was_cut_short:
            raise KeyboardInterrupt
        stepped = super().step(point)
        self._steps_left -= 1
        return stepped
