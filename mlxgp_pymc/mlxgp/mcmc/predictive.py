"""Prior and posterior predictive draws. Each comes from a whole world, so it obeys the rules."""

from typing import TYPE_CHECKING

import numpy as np
import pymc as pm
import xarray as xr
from pymc.util import RandomState, get_random_generator

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.distributions import INTERPRETED
from mlxgp_pymc.gp.solvers.solver import NOISE
from mlxgp_pymc.mlxgp import labels
from mlxgp_pymc.mlxgp.mcmc.trace import DrawArrays, site_weights
from mlxgp_pymc.mlxgp.pymc_model import dimensions, require_standalone, with_learned_weights
from mlxgp_pymc.progress import track

if TYPE_CHECKING:
    from mlxgp_pymc.mlxgp.model import MLxGP


def sample_prior_predictive(model: "MLxGP", draws: int, random_seed: RandomState) -> xr.DataTree:
    """The groups `prior` and `prior_predictive`, with the data's."""
    if draws < 1:
        raise ValueError(f"draws must be at least 1, not {draws!r}.")
    require_standalone(model, "pm.sample_prior_predictive()")
    model, rng = with_learned_weights(model).with_solver("exact"), get_random_generator(random_seed)
    worlds = model.gate.engine.solve().sample(rng, draws)
    trace = DrawArrays(1, worlds, _draw_hyperparameters(rng, model, draws))
    coords = {"chain": [0], "draw": np.arange(draws), **dimensions(model)}
    del coords["row"]
    measured = simulate(rng, model, trace, given_data=False)[:, model.observations.observed]
    return xr.DataTree.from_dict(
        {
            "prior": xr.Dataset(trace.variables(model), coords),
            "prior_predictive": xr.Dataset(
                {labels.observed_name(model): (("chain", "draw", "row"), measured[None])},
                {"chain": [0], "draw": coords["draw"], "row": labels.coords(model)["row"]},
            ),
            **labels.data_groups(model),
        }
    )


def simulate(
    rng: np.random.Generator, model: "MLxGP", trace: DrawArrays, *, given_data: bool
) -> Floats:
    """(draws, rows): new measurements, on functions from the posterior or from the prior."""
    site = model.observations.site
    measured = np.empty((len(trace), len(site)))
    for draw in track(range(len(trace)), "Simulating", total=len(trace)):
        weights = site_weights(model, trace.worlds[draw])
        for process, free, own in zip(model.processes, trace.free_at(draw), weights.T, strict=True):
            rows = own[site] > 0
            function = process.draw_function(free, own * given_data, rng)[rows]
            measured[draw, rows] = rng.normal(function, process.thetas(free)[NOISE])
    return measured


def _draw_hyperparameters(rng: np.random.Generator, model: "MLxGP", n: int) -> tuple[Floats, ...]:
    """Each expert's free vectors, (n, size), from the priors themselves."""
    drawn = []
    for process in model.processes:
        parameters = process.parameters
        values = parameters.values(
            rng.normal(parameters.start, parameters.scale, (n, parameters.size))
        )
        for name, prior in parameters.priors.items():
            if prior.source is not None:
                value = pm.draw(prior.source, n, random_seed=rng, mode=INTERPRETED)
                values[name] = np.reshape(value, (n, *prior.shape))
        drawn.append(parameters.free(values).reshape(n, parameters.size))
    return tuple(drawn)
