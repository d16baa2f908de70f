"""Build and sample a problem, or turn the draws of a user's own `pm.sample` into a result."""

import logging
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.util import RandomState

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.checks import require_count
from mlxgp_pymc.gp import tensors
from mlxgp_pymc.gp.pymc_private import get_random_generator
from mlxgp_pymc.mlxgp import labels
from mlxgp_pymc.mlxgp.estimate import decide_levels, estimate
from mlxgp_pymc.mlxgp.mcmc import alignment
from mlxgp_pymc.mlxgp.mcmc.driver import check_enclosing_model, check_options, run_chains
from mlxgp_pymc.mlxgp.mcmc.result import HELD_WEIGHTS, SampledMLxGP
from mlxgp_pymc.mlxgp.mcmc.step import claim
from mlxgp_pymc.mlxgp.mcmc.trace import DrawArrays, entry
from mlxgp_pymc.mlxgp.mcmc.warm_up import TUNE
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.pymc_model import (
    KEEPS_LEVELS,
    LEARNED_WEIGHTS,
    LIKELIHOOD_POWER,
    ROUGH_KERNEL,
    add_model,
    are_measurements,
    draws_weights,
    prefixed,
    priors_by_variable,
    with_fixed,
)
from mlxgp_pymc.progress import progress_bars, wants_bars
from mlxgp_pymc.resources import require_memory
from mlxgp_pymc.results.base import Model

TUNE_WITH_NUTS = 200
BYTES_PER_VALUE = 32  # PyMC's trace and its copy, our trace, and the pointwise log likelihood
POWER_TOLERANCE = 0.005  # The tempering is estimated, and is printed to two decimals.


def build(problem: Problem) -> pm.Model:
    """Add the joint density to the current PyMC model, or to a new one, for our step to sample."""
    found = estimate(problem)
    if problem.gate.learned.any() and not draws_weights(problem):
        logging.getLogger("mlxgp_pymc").warning(HELD_WEIGHTS)
    with tensors.exclusive(), pm.Model.get_context(error_if_none=False) or pm.Model() as pymc_model:
        claim(*add_model(problem, found))
    return pymc_model


def sample[M: Model](
    problem: Problem,
    model_of: Callable[[Problem], M],
    draws: int,
    tune: int | None,
    chains: int,
    random_seed: RandomState,
    options: dict[str, Any],
) -> SampledMLxGP[M]:
    """Run `pm.sample`, with its further `options`. `model_of` gives the result its `model`."""
    started = time.perf_counter()
    if tune is None:
        tune = TUNE_WITH_NUTS if problem.is_hierarchical else TUNE
    require_count(draws, "draws")
    require_count(tune, "tune", least=0)
    require_count(chains, "chains")
    check_options(problem, options)
    check_enclosing_model(problem)
    n_values = len(problem.gate.network.cardinalities) + problem.may_be_outlier.sum() // 8
    require_memory(
        float(BYTES_PER_VALUE * chains * (draws + tune) * n_values),
        f"Keeping {chains * draws:,} draws of every site and atom",
        "Ask for fewer draws or chains, or use fit().",
    )
    problem.with_solver("exact")  # refuses data too large for exact algebra, before EM spends time
    pilots_rng, chains_rng = get_random_generator(random_seed).spawn(2)
    with progress_bars(wants_bars(options)):
        found = estimate(problem)
    counts = {"draws": draws, "tune": tune, "chains": chains, "random_seed": chains_rng}
    idata = run_chains(problem, found, pilots_rng, counts | options)
    idata["posterior"].attrs["requested_draws"] = int(chains * draws)
    decided = replace(found.problem, gate=problem.gate)
    return _result(decided, model_of, idata, "", time.perf_counter() - started)


def result_from[M: Model](
    problem: Problem, model_of: Callable[[Problem], M], idata: xr.DataTree, prefix: str
) -> SampledMLxGP[M]:
    """The result that `idata`, from a PyMC model that `problem` was built into, amounts to."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise TypeError("result_from takes what pm.sample returns: a DataTree with a posterior.")
    seconds = float(idata["posterior"].attrs.get("sampling_time", 0.0))
    return _result(problem, model_of, idata.copy(), prefix, seconds)


def _result[M: Model](
    problem: Problem,
    model_of: Callable[[Problem], M],
    idata: xr.DataTree,
    prefix: str,
    seconds: float,
) -> SampledMLxGP[M]:
    problem, posterior = _as_sampled(problem, idata, prefix), idata["posterior"].to_dataset()
    trace = DrawArrays.read(problem, posterior, prefix)
    _check_belongs(problem, idata, trace, prefix)
    if entry(idata, "sample_stats", "symmetric").all() and (alike := problem.interchangeable):
        trace = alignment.aligned(problem, trace, alike)
        idata["posterior"] = posterior.assign(trace.variables(problem, prefix))
    if entry(idata, "sample_stats", "mlxgp_lp").size and "lp" not in idata["sample_stats"]:
        idata["sample_stats"] = idata["sample_stats"].to_dataset().rename(mlxgp_lp="lp")
    result = SampledMLxGP(model_of(problem), problem, idata, prefix, seconds)
    with suppress(KeyboardInterrupt):  # Ctrl-C during the diagnostics must not cost the draws
        if not result.converged:
            warnings.warn(" ".join(result.notes()), stacklevel=4)
    return result


def _as_sampled(problem: Problem, idata: xr.DataTree, prefix: str) -> Problem:
    """The problem that the draws were made under, at the mean of any weights among them."""
    problem = _as_decided(problem, idata, prefix)
    learned, weights = problem.gate.learned, problem.gate.network.weights.copy()
    if learned.any():
        held = entry(idata, "constant_data", prefixed(prefix, LEARNED_WEIGHTS))
        if (drawn := entry(idata, "posterior", prefixed(prefix, LEARNED_WEIGHTS))).size:
            held = drawn.mean(axis=(0, 1))
        if held.size != learned.sum():
            held = estimate(problem).problem.gate.network.weights[learned]
        weights[learned] = held
        problem = problem.with_rule_weights(weights)
    return with_fixed(problem, _constants(problem, idata, prefix)).with_solver("exact")


def _as_decided(problem: Problem, idata: xr.DataTree, prefix: str) -> Problem:
    """With what `levels="auto"` chose for the draws, which their constants record."""
    levels, power, rough = (
        entry(idata, "constant_data", prefixed(prefix, name))
        for name in (KEEPS_LEVELS, LIKELIHOOD_POWER, ROUGH_KERNEL)
    )
    if not levels.size:
        return decide_levels(problem)
    found = replace(problem, levels=bool(levels.any()), tempering=float(power.prod()))
    if rough.size and problem.has_default_kernels and not problem.is_rough:
        found = found.with_kernel(pm.gp.cov.Matern12)
    drawn, asked = ((each.levels, each.tempering, each.is_rough) for each in (found, problem))
    if problem.levels != "auto" and not np.allclose(drawn, asked, rtol=0, atol=POWER_TOLERANCE):
        raise ValueError(f"These draws were not made with levels={problem.levels}.")
    return found


def _constants(problem: Problem, idata: xr.DataTree, prefix: str) -> dict[str, Floats]:
    """The values of the hyperparameters that `pm.Data`, `pm.do` or `pm.observe` fixed."""
    groups = idata.children.keys() & {"constant_data", "observed_data"}
    given = {name: values.to_numpy() for g in groups for name, values in idata[g].data_vars.items()}
    found = {}
    for local, prior in priors_by_variable(problem).items():
        name = prefixed(prefix, local)
        parents = [] if prior.source is None else tensors.random_inputs(prior.source)
        is_settled = prior.fixed or (parents and all(each.name in given for each in parents))
        if name in given:
            found[local] = given[name].reshape(prior.shape)
        elif is_settled and (draws := entry(idata, "posterior", name)).size:
            found[local] = draws[0, 0]
    return found


def _check_belongs(problem: Problem, idata: xr.DataTree, trace: DrawArrays, prefix: str) -> None:
    network = problem.gate.network
    for column, rows in problem.outputs.items():
        name = prefixed(prefix, labels.observed_name(problem, column))
        observed = entry(idata, "observed_data", name)
        if observed.size and not are_measurements(rows, observed):
            raise ValueError("These draws were made for other measurements than this model's.")
    if any(np.isnan(unconstrained).any() for unconstrained in trace.unconstrained):
        raise ValueError("These draws lie outside this model's priors, so they are not from it.")
    ends = trace.by_chain(trace.worlds)[:, -1]
    if (ends >= network.cardinalities).any() or min(map(network.log_score, ends)) == -np.inf:
        raise ValueError("These draws break this model's hard rules, so they are not from it.")
