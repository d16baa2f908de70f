"""Sampling by NUTS from the EP solution, and its result."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy import special

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.priors import constrain
from mlxgp_pymc.mrgp import variables
from mlxgp_pymc.mrgp.draws import SampledPosterior
from mlxgp_pymc.mrgp.fitted import FittedMRGP
from mlxgp_pymc.mrgp.predictive import Predictive, predictives
from mlxgp_pymc.mrgp.result import MRGPResult
from mlxgp_pymc.mrgp.structure import Part
from mlxgp_pymc.resources import require_memory
from mlxgp_pymc.results.base import SampledResult

if TYPE_CHECKING:
    from mlxgp_pymc.mrgp.model import MRGP

R_HAT_LIMIT, FEWEST_EFFECTIVE_DRAWS, MOST_DIVERGENT = 1.05, 100, 0.01
WATCHED_ROWS = 200


def sample(model: "MRGP", draws: int, chains: int, options: dict[str, Any]) -> "SampledMRGP":
    """Run `pm.sample` on the built model. PyMC uses nutpie if it is installed."""
    for name, count in {"draws": draws, "chains": chains}.items():
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"{name} must be a whole number, at least 1, not {count!r}.")
    started = time.perf_counter()
    with pm.Model(model=None) as pymc_model:
        model.build()
        kept = pymc_model.free_RVs + pymc_model.deterministics + pymc_model.observed_RVs
        lengths = {name: len(labels) for name, labels in pymc_model.coords.items()}
        dims = (pymc_model.named_vars_to_dims.get(variable.name, ()) for variable in kept)
        numbers = sum(np.prod([lengths[dim] for dim in own]) for own in dims)
        work = f"Keeping {chains * draws:,} draws of {numbers:,.0f} numbers"
        require_memory(32.0 * numbers * chains * draws, work, "Ask for fewer draws, or use fit().")
        start = _start(model.fit(progressbar=bool(options.get("progressbar", True))))
        defaults = {"target_accept": 0.9, "compute_convergence_checks": False, "initvals": start}
        idata = pm.sample(draws, chains=chains, **defaults | options)
    result = result_from(model, idata, "", time.perf_counter() - started)
    if not result.converged:
        warnings.warn(
            f"The chains have not converged:\n{result.diagnostics}", RuntimeWarning, stacklevel=3
        )
    return result


def _start(fit: FittedMRGP) -> dict[str, Floats]:
    """The fit's hyperparameters, and the posterior mean of every field's weights."""
    values = fit.hyperparameters
    start = {name: values[name] for name, prior in fit.model.priors.items() if not prior.fixed}
    for name, part in fit.model.parts.items():
        # A factor that the fit switched off starts low in its prior, not far below it.
        for loading in start.keys() & {term.loading for term in part.factor_terms}:
            prior = fit.model.priors[loading]
            low = constrain(prior.centre - 2 * prior.scale, prior.lower, prior.upper)
            start[loading] = np.maximum(start[loading], low)
        for role in part.roles:
            duals = fit.posterior(name).duals(part, role)
            for term, columns in part.columns(role):
                weights = term.source.at(values).basis.T @ (duals[:, columns] * term.weight(values))
                is_vector = term.shared or (part.width == 1 and term in part.terms)
                start[term.field] = start.get(term.field, 0) + (
                    weights.sum(axis=1) if is_vector else weights
                )
    return start


def result_from(model: "MRGP", idata: xr.DataTree, prefix: str, seconds: float) -> "SampledMRGP":
    """The result that draws of the built model amount to, with their pointwise log-likelihood."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise TypeError("result_from takes what pm.sample returns: a DataTree with a posterior.")
    result = SampledMRGP(model, idata.copy(), prefix, seconds)
    group, logs = idata["posterior"].to_dataset(), {}
    for part in model.parts.values():
        target = part.target
        for role in part.roles:
            name = prefix + variables.effect(part, role)[0]
            if name not in group or group[name].shape[2] != part.size(role):
                raise ValueError(f"These draws are not of this model: they lack its {name!r}.")
        runs = predictives(result.draws, part, target.rows)
        pointwise = np.hstack([p.log_likelihoods(target.y[run]) for run, p in runs])
        shape = group.sizes["chain"], group.sizes["draw"], -1
        logs[prefix + target.variable()] = (
            ("chain", "draw", target.variable("row")),
            pointwise.reshape(shape),
        )
    labels = {dim: group[dim] for dim in ("chain", "draw")}
    result.idata["log_likelihood"] = variables.dataset(model, logs).assign_coords(labels)
    return result


class SampledMRGP(MRGPResult, SampledResult[Any]):
    """A result of `MRGP.sample`. Every answer is an average over the draws."""

    algorithm, sampled = "NUTS", True

    def __init__(self, model: "MRGP", idata: xr.DataTree, prefix: str, seconds: float) -> None:
        self.model, self.idata, self.prefix, self.seconds = model, idata, prefix, seconds
        self.draws = SampledPosterior(model.priors, idata["posterior"].to_dataset(), prefix)

    def posterior(self, target: str) -> SampledPosterior:
        return self.draws

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """The worst R-hat and effective sample size of each target's latents and hyperparameters.

        Factors can be reordered and change sign without changing a prediction, so they are judged
        through the latents that they add up to.
        """
        watched = {}
        for name, part in self.model.parts.items():
            rows = part.target.subset(WATCHED_ROWS).rows
            watched[f"{name} latents"] = self.draws.latent(part, rows).mean
        watched |= {name: self.draws.values[name] for name in self.model.identified}
        chains = self.idata["posterior"].sizes["chain"]
        return pd.DataFrame.from_dict(
            {name: _mixing(d, chains) for name, d in watched.items()}, orient="index"
        )

    @property
    def divergences(self) -> int:
        stats = self.idata.children.get("sample_stats")
        return int(stats.to_dataset().get("diverging", np.zeros(0)).sum()) if stats else 0

    @property
    def converged(self) -> bool:  # type: ignore[override]
        table = self.diagnostics
        mixed = (table["r_hat"] <= R_HAT_LIMIT) & (table["ess_bulk"] >= FEWEST_EFFECTIVE_DRAWS)
        return bool(mixed.all()) and self.divergences <= MOST_DIVERGENT * self.draws.draws

    def _left_out(self, part: Part) -> Iterator[tuple[slice, Predictive]]:
        """By importance sampling, with the weights truncated so that no draw dominates."""
        target = part.target
        for run, predictive in predictives(self.draws, part, target.rows):
            weights = special.softmax(-predictive.log_likelihoods(target.y[run]), axis=0)
            weights = np.minimum(weights, len(weights) ** -0.5)
            yield run, replace(predictive, weights=weights / weights.sum(axis=0))

    def _status(self) -> str:
        table = self.diagnostics
        return (
            f"{'Converged' if self.converged else 'Not converged'}: {self.draws.draws:,} draws, "
            f"R-hat up to {table['r_hat'].max():.3f}, {table['ess_bulk'].min():,.0f} effective "
            f"draws or more, {self.divergences} divergences."
        )

    def _state(self) -> dict[str, Any]:
        return {"prefix": self.prefix}


def _mixing(draws: Floats, chains: int) -> dict[str, float]:
    from arviz_stats.base import array_stats

    by_chain = draws.reshape(chains, len(draws) // chains, -1)
    if (half := by_chain.shape[1] // 2) < 4:
        return {"r_hat": np.inf, "ess_bulk": 0.0}
    if chains == 1:
        by_chain = by_chain[:, : 2 * half].reshape(2, half, -1)
    axes = {"chain_axis": 0, "draw_axis": 1}
    r_hat, ess = (
        array_stats.rhat(by_chain, **axes),
        array_stats.ess(by_chain, method="bulk", **axes),
    )
    return {"r_hat": float(r_hat.max()), "ess_bulk": float(ess.min())}
