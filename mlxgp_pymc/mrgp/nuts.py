"""Sample the PyMC graph by NUTS (Hoffman and Gelman 2014), starting from the EP solution."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.checks import require_count
from mlxgp_pymc.gp.priors import constrain
from mlxgp_pymc.gp.tensors import exclusive
from mlxgp_pymc.mrgp import variables
from mlxgp_pymc.mrgp.ep import solvers
from mlxgp_pymc.mrgp.posterior import EPPosterior
from mlxgp_pymc.mrgp.problem import RelationalProblem
from mlxgp_pymc.mrgp.pymc_model import PyMCGraph
from mlxgp_pymc.progress import progress_bars, wants_bars
from mlxgp_pymc.resources import require_memory
from mlxgp_pymc.results.interrupts import sample_until_interrupted

TARGET_ACCEPT = 0.9
# These options of `pm.sample` may refer to variables by name.
OPTIONS_BY_NAME = {"initvals", "var_names", "callback", "trace", "idata_kwargs"}


def sample(
    problem: RelationalProblem, draws: int, chains: int, options: dict[str, Any]
) -> xr.DataTree:
    """Run `pm.sample`, which uses nutpie if it is installed. Ctrl-C gives the draws so far."""
    require_count(draws, "draws")
    require_count(chains, "chains")
    needed = variables.needed(problem)
    if missing := [name for name in needed if name not in (options.get("var_names") or needed)]:
        raise ValueError(
            f"var_names leaves out {len(missing)} variables that predictions need, such as "
            f"{missing[0]!r}. To keep only some draws, call pm.sample on the model of build()."
        )
    with pm.Model(model=None) as model:
        graph = PyMCGraph(problem, is_packed=not OPTIONS_BY_NAME & options.keys())
        _require_memory(model, chains * draws)
        with progress_bars(wants_bars(options)):
            start = _start(solvers.fit(problem, {}))
        defaults: dict[str, Any] = {
            "compute_convergence_checks": False,
            "initvals": graph.pack(start),
        }
        accept = {} if "target_accept" in options else {"target_accept": TARGET_ACCEPT}
        options = options | {"nuts": accept | options.get("nuts", {})}
        options = defaults | options | {"draws": draws, "chains": chains}
        sampler = options.get("nuts_sampler") or ("nutpie" if find_spec("nutpie") else "pymc")
        with exclusive():
            tree = sample_until_interrupted(options) if sampler == "pymc" else pm.sample(**options)
    return _completed(graph.unpack(tree), needed[0])


def _require_memory(model: pm.Model, count: int) -> None:
    kept = model.free_RVs + model.deterministics + model.observed_RVs
    lengths = {name: len(labels) for name, labels in model.coords.items()}
    dims = (model.named_vars_to_dims.get(variable.name, ()) for variable in kept)
    numbers = sum(np.prod([lengths[dim] for dim in own]) for own in dims)
    work = f"Keeping {count:,} draws of {numbers:,.0f} numbers"
    require_memory(32.0 * numbers * count, work, "Ask for fewer draws, or use fit().")


def _start(posteriors: Sequence[EPPosterior]) -> dict[str, Floats]:
    """The fit's hyperparameters, and the posterior mean of every field's weights."""
    start: dict[str, Floats] = {}
    for posterior in posteriors:
        start |= posterior.point | posterior.fields()
        # A factor that the fit switched off starts low in its prior, not far below it.
        for predictor in posterior.component.predictors:
            for term in predictor.factor_terms:
                prior = posterior.component.priors[term.loading]
                low = constrain(prior.centre - 2 * prior.scale, prior.lower, prior.upper)
                start[term.loading] = np.maximum(start[term.loading], low)
    return start


def _completed(tree: xr.DataTree, name: str) -> xr.DataTree:
    """The most draws in chains of one length. After Ctrl-C, nutpie pads chains with NaN."""
    if "posterior" not in tree.children or not tree["posterior"][name].size:
        raise KeyboardInterrupt
    drawn = tree["posterior"][name].to_numpy()
    lengths = np.isfinite(drawn.reshape(*drawn.shape[:2], -1)[:, :, 0]).sum(axis=1)
    length = max(lengths, key=lambda length: length * (lengths >= length).sum())
    if not length:
        raise KeyboardInterrupt
    if lengths.min() == drawn.shape[1]:
        return tree
    for group in {"posterior", "sample_stats"} & tree.children.keys():
        tree[group] = tree[group].to_dataset().isel(chain=lengths >= length, draw=slice(length))
    return tree
