"""Sample a model, or turn the draws of a user's own `pm.sample` into a result."""

import time
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from pymc.blocking import PointType, StatsType
from pymc.util import RandomState, get_random_generator

from mlxgp_pymc.mlxgp import labels
from mlxgp_pymc.mlxgp.mcmc import alignment
from mlxgp_pymc.mlxgp.mcmc.binding import prefixed
from mlxgp_pymc.mlxgp.mcmc.result import SampledMLxGP
from mlxgp_pymc.mlxgp.mcmc.step import TUNE, MLxGPStep
from mlxgp_pymc.mlxgp.mcmc.trace import DrawArrays, entry
from mlxgp_pymc.mlxgp.pymc_model import add_model, require_standalone, with_learned_weights
from mlxgp_pymc.resources import require_memory

if TYPE_CHECKING:
    from mlxgp_pymc.mlxgp.model import MLxGP

BYTES_PER_VALUE = 32  # PyMC's trace and its copy, our trace, and the pointwise log likelihood


def sample(
    model: "MLxGP",
    draws: int,
    tune: int | None,
    chains: int,
    random_seed: RandomState,
    options: dict[str, Any],
) -> SampledMLxGP:
    """Run `pm.sample`, with its further `options`, on the built model."""
    started, tune = time.perf_counter(), TUNE if tune is None else tune
    for name, count, least in (("draws", draws, 1), ("tune", tune, 0), ("chains", chains, 1)):
        if not isinstance(count, int | np.integer) or count < least:
            raise ValueError(f"{name} must be a whole number, at least {least}, not {count!r}.")
    require_standalone(model, "pm.sample(), and pass its draws to result_from()")
    require_memory(
        float(BYTES_PER_VALUE * chains * (draws + tune) * len(model.gate.network.cardinalities)),
        f"Keeping {chains * draws:,} draws of every site and atom",
        "Ask for fewer draws or chains, or use fit().",
    )
    model.with_solver("exact")  # refuses data too large for exact algebra, before EM spends time
    pilots_rng, chains_rng = get_random_generator(random_seed).spawn(2)
    progressbar = bool(options.get("progressbar", not options.get("quiet")))
    fitted = model.fit(progressbar=progressbar)
    with pm.Model(model=None) as pymc_model:
        add_model(pymc_model, fitted)
        step = InterruptibleMLxGPStep(rng=pilots_rng, tune=tune, progressbar=progressbar)
        counts = {"draws": draws, "tune": tune, "chains": chains, "random_seed": chains_rng}
        idata = _run_pymc(pymc_model, step, counts | options)
    idata["posterior"].attrs["requested_draws"] = int(chains * draws)
    return _result(fitted.model, idata, "", time.perf_counter() - started)


def _run_pymc(pymc_model: pm.Model, step: MLxGPStep, options: dict[str, Any]) -> xr.DataTree:
    # PyMC would otherwise compile, for every model, the few exponentials that record a draw.
    flags = {"mode": "FAST_COMPILE"} if len(step.vars) == len(pymc_model.free_RVs) else {}
    try:
        with pytensor.config.change_flags(**flags):
            return pm.sample(step=step, **{"compute_convergence_checks": False} | options)
    except ValueError as error:
        if "Not enough samples" in str(error):
            raise KeyboardInterrupt("Sampling was stopped before its first draw.") from None
        raise


def result_from(model: "MLxGP", idata: xr.DataTree, prefix: str) -> SampledMLxGP:
    """The result that `idata`, from a PyMC model that `model` built, amounts to."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise TypeError("result_from takes what pm.sample returns: a DataTree with a posterior.")
    seconds = float(idata["posterior"].attrs.get("sampling_time", 0.0))
    return _result(with_learned_weights(model), idata.copy(), prefix, seconds)


def _result(model: "MLxGP", idata: xr.DataTree, prefix: str, seconds: float) -> SampledMLxGP:
    model, posterior = model.with_solver("exact"), idata["posterior"].to_dataset()
    trace = DrawArrays.read(model, posterior, prefix)
    _check_belongs(model, idata, trace, prefix)
    if entry(idata, "sample_stats", "symmetric").all() and (alike := model.interchangeable):
        trace = alignment.aligned(model, trace, alike)
        idata["posterior"] = posterior.assign(trace.variables(model, prefix))
    if entry(idata, "sample_stats", "mlxgp_lp").size and "lp" not in idata["sample_stats"]:
        idata["sample_stats"] = idata["sample_stats"].to_dataset().rename(mlxgp_lp="lp")
    result = SampledMLxGP(model, idata, prefix, seconds)
    if not result.converged:
        warnings.warn(" ".join(result.notes()), stacklevel=4)
    return result


def _check_belongs(model: "MLxGP", idata: xr.DataTree, trace: DrawArrays, prefix: str) -> None:
    rows, network = model.observations, model.gate.network
    observed = entry(idata, "observed_data", prefixed(prefix, labels.observed_name(model)))
    if observed.size and not np.array_equal(observed, rows.y[rows.observed]):
        raise ValueError("These draws were made for other measurements than this model's.")
    ends = trace.by_chain(trace.worlds)[:, -1]
    if (ends >= network.cardinalities).any() or min(map(network.log_score, ends)) == -np.inf:
        raise ValueError("These draws break this model's hard rules, so they are not from it.")


class InterruptibleMLxGPStep(MLxGPStep):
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
