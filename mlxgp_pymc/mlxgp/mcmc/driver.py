"""`pm.sample` as `MLxGP.sample` calls it: options checked first, and Ctrl-C keeps the draws."""

import inspect
import threading
from contextlib import ExitStack
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors

from mlxgp_pymc.compiled import interruptible
from mlxgp_pymc.gp import tensors
from mlxgp_pymc.mlxgp.estimate import Estimate
from mlxgp_pymc.mlxgp.mcmc.step import MLxGPStep, claim
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.pymc_model import add_model, priors_by_variable, variable_names
from mlxgp_pymc.progress import wants_bars
from mlxgp_pymc.results.interrupts import sample_until_interrupted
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
    has_sources = any(prior.source is not None for prior in priors_by_variable(problem).values())
    if not has_sources and (unused := sorted(options.keys() & NUTS_OPTIONS)):
        raise ValueError(f"{unused[0]} tunes NUTS, which samples no variable of this model.")
    if (chosen := options.get("var_names")) is not None:
        needed = variable_names(problem)
        if set(chosen) != set(needed):
            raise ValueError(
                f"The result needs every variable, so var_names can only be {needed}. "
                'Choose among them afterwards, in result.idata["posterior"].'
            )


def check_enclosing_model(problem: Problem) -> None:
    """Refuse to overlook what the current PyMC model says of a variable that a prior uses."""
    if (enclosing := pm.Model.get_context(error_if_none=False)) is None:
        return
    priors = [prior for prior in priors_by_variable(problem).values() if prior.in_model]
    sources = [prior.live.tensor if prior.live else prior.source for prior in priors]
    used = {variable.name for variable in ancestors(sources)} & {
        rv.name for rv in enclosing.free_RVs
    }
    for term in (*enclosing.observed_RVs, *enclosing.potentials):
        if shared := sorted(used & {variable.name for variable in ancestors([term])}):
            raise ValueError(
                f"sample() would leave out {term.name!r}, which bears on {shared[0]!r}. {USE_BUILD}"
            )


def run_chains(
    problem: Problem,
    found: Estimate,
    rng: np.random.Generator,
    options: dict[str, Any],
) -> xr.DataTree:
    """What `pm.sample` draws under its `options`. `rng` seeds the pilot runs."""
    options = {"compute_convergence_checks": False} | options
    if threading.current_thread() is not threading.main_thread():
        options.setdefault("cores", 1)  # a fork would inherit the locks that other threads hold
    with tensors.exclusive(), _InterpretedTraceModel(model=None) as pymc_model:
        claim(*add_model(problem, found))
    with interruptible(), pymc_model, ExitStack() as compiling:
        # Our step evaluates a hierarchical prior often enough to be worth compiling.
        compile_kwargs = {"mode": None} | (options.get("compile_kwargs") or {})
        ours = MLxGPStep(
            rng=rng,
            tune=options["tune"],
            progressbar=wants_bars(options),
            compile_kwargs=compile_kwargs,
        )
        compiling.enter_context(tensors.exclusive())

        def callback(**draw: Any) -> None:
            compiling.close()  # PyMC has compiled all that it needs by its first draw
            if theirs := options.get("callback"):
                theirs(**draw)

        steps = [ours, *_nuts_for_the_rest(pymc_model, ours, options)]
        passed = {name: value for name, value in options.items() if name not in NUTS_OPTIONS}
        idata = sample_until_interrupted(passed | {"step": steps, "callback": callback})
    if "posterior" not in idata.children or not idata["posterior"].sizes.get("draw"):
        raise KeyboardInterrupt("Sampling was stopped before its first draw.")
    return idata


def _nuts_for_the_rest(
    pymc_model: pm.Model, ours: MLxGPStep, options: dict[str, Any]
) -> list[pm.NUTS]:
    others = [value for value in pymc_model.continuous_value_vars if value not in ours.vars]
    chosen = {name: options[name] for name in options.keys() & {"compile_kwargs", "target_accept"}}
    return [pm.NUTS(others, **chosen | options.get("nuts", {}))] if others else []


class _InterpretedTraceModel(pm.Model):
    """PyMC would otherwise compile, for every model, the few exponentials that record a draw."""

    def compile_fn(self, *arguments: Any, mode: Any = tensors.INTERPRETED, **named: Any) -> Any:
        return super().compile_fn(*arguments, mode=mode, **named)
