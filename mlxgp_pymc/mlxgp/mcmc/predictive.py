"""Prior and posterior predictive draws. Each comes from a whole world, so it obeys the rules."""

import numpy as np
import xarray as xr
from pymc.util import RandomState

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.checks import require_count
from mlxgp_pymc.gp import hierarchy
from mlxgp_pymc.gp.pymc_private import get_random_generator
from mlxgp_pymc.logic.learning import PRIOR_SD
from mlxgp_pymc.mlxgp import labels
from mlxgp_pymc.mlxgp.estimate import estimate
from mlxgp_pymc.mlxgp.in_use import InUsePrior
from mlxgp_pymc.mlxgp.mcmc.trace import DrawArrays, Variables, by_output
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.mlxgp.pymc_model import (
    LEARNED_WEIGHTS,
    dimensions,
    draws_weights,
    priors_by_variable,
)
from mlxgp_pymc.progress import track


def sample_prior_predictive(problem: Problem, draws: int, random_seed: RandomState) -> xr.DataTree:
    """The groups `prior` and `prior_predictive`, with the data's."""
    require_count(draws, "draws")
    if problem.gate.learned.any() and not draws_weights(problem):
        problem = estimate(problem).problem
    problem, rng = problem.current().with_solver("exact"), get_random_generator(random_seed)
    worlds, weights = _draw_worlds(rng, problem, draws)
    outliers = np.zeros((draws, problem.may_be_outlier.sum()), bool)  # no function is given data
    trace = DrawArrays(1, worlds, outliers, _draw_hyperparameters(rng, problem, draws))
    coords = {"chain": [0], "draw": np.arange(draws), **dimensions(problem)}
    coords.pop("row")
    measured = simulate(rng, problem, trace, given_data=False)[None]
    return xr.DataTree.from_dict(
        {
            "prior": xr.Dataset(trace.variables(problem) | weights, coords),
            "prior_predictive": xr.Dataset(
                by_output(problem, measured, problem.measured),
                {"chain": [0], "draw": coords["draw"], "row": labels.coords(problem)["row"]},
            ),
            **labels.data_groups(problem),
        }
    )


def simulate(
    rng: np.random.Generator, problem: Problem, trace: DrawArrays, *, given_data: bool
) -> Floats:
    """(draws, outputs, rows): new measurements, on functions from the posterior or the prior."""
    site = problem.observations.site
    measured = np.empty((len(trace), len(problem.outputs), len(site)))
    for draw in track(range(len(trace)), "Simulating", total=len(trace)):
        for k, (process, unconstrained, own) in enumerate(trace.at(problem, draw)):
            rows = trace.worlds[draw, site] == k
            for o, (output, values) in enumerate(process.each(unconstrained)):
                function = output.draw_function(values, own[o] * given_data, rng)[rows]
                measured[draw, o, rows] = output.likelihood.draw(values, function, rng)
    return measured


def _draw_worlds(rng: np.random.Generator, problem: Problem, n: int) -> tuple[Ints, Variables]:
    """Worlds from the rules, and the weights that each was drawn under, if those are drawn."""
    gate, in_use, drawn = problem.gate, InUsePrior(problem), draws_weights(problem)
    if not (drawn or in_use.members):
        return gate.engine.infer().sample(rng, n), {}
    weights, worlds = np.tile(gate.network.weights, (n, 1)), []
    weights[:, gate.learned] = learned = rng.normal(weights[:, gate.learned], PRIOR_SD)
    for each in weights:
        unary = gate.network.unary + gate.exclusions(in_use.draw(rng))
        worlds.append(gate.engine.solve(unary, each).sample(rng, 1))
    variable = ["chain", "draw", "learned_rule"], learned[None]
    return np.vstack(worlds), {LEARNED_WEIGHTS: variable} if drawn else {}


def _draw_hyperparameters(rng: np.random.Generator, problem: Problem, n: int) -> tuple[Floats, ...]:
    """Each expert's unconstrained vectors, (n, size), from the priors themselves."""
    priors = priors_by_variable(problem)
    tied = hierarchy.draw({name: p for name, p in priors.items() if p.is_hierarchical}, n, rng)
    drawn = []
    for process in problem.processes:
        parameters = process.parameters
        values = parameters.values(
            rng.normal(parameters.start, parameters.scale, (n, parameters.size))
        )
        for name, prior in parameters.priors.items():
            if prior.source is not None:
                variable = process.variable(name)[0]
                values[name] = tied[variable] if variable in tied else prior.draw(n, rng)
        drawn.append(parameters.unconstrained(values).reshape(n, parameters.size))
    return tuple(drawn)
