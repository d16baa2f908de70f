"""The result of sampling."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from mlxgp_pymc.mrgp import variables
from mlxgp_pymc.mrgp.problem import RelationalProblem
from mlxgp_pymc.mrgp.results.base import MRGPResult, Refittable
from mlxgp_pymc.mrgp.results.draws import SampledPosterior
from mlxgp_pymc.mrgp.results.predictive import Predictive, predictives
from mlxgp_pymc.mrgp.terms.structure import Predictor
from mlxgp_pymc.results.base import SampledResult
from mlxgp_pymc.results.diagnostics import Watched, diagnose, verdict

MOST_DIVERGENT = 0.01
WATCHED_ROWS = 200
FEWEST_DRAWS_TO_SMOOTH = 100


class SampledMRGP[M: Refittable](MRGPResult[M], SampledResult[M]):
    """A result of `MRGP.sample`. Every answer is an average over the draws."""

    algorithm, sampled = "NUTS", True

    def __init__(
        self, model: M, problem: RelationalProblem, seconds: float, idata: xr.DataTree, prefix: str
    ) -> None:
        super().__init__(model, problem, seconds)
        self.idata, self.prefix = idata, prefix
        self.draws = SampledPosterior.read(problem, idata, prefix)

    def with_log_likelihood(self) -> "SampledMRGP[M]":
        """Itself, once `idata` has each observation's log-likelihood under each draw."""
        group, logs = self.idata["posterior"], {}
        for predictor in self.problem.predictors.values():
            target = predictor.target
            runs = predictives(self.draws, predictor, target.rows, target.covariates)
            pointwise = np.hstack([p.log_likelihoods(target.y[run]) for run, p in runs])
            by_chain = pointwise.reshape(group.sizes["chain"], group.sizes["draw"], -1)
            dims = "chain", "draw", target.variable("row")
            logs[self.prefix + target.variable()] = dims, by_chain
        labels = {dim: group[dim] for dim in ("chain", "draw")}
        self.idata["log_likelihood"] = variables.dataset(self.problem, logs).assign_coords(labels)
        return self

    def posterior(self, target: str) -> SampledPosterior:
        return self.draws

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """The worst R-hat and effective sample size of each target's latents and hyperparameters.

        Factors can be reordered and change sign without changing a prediction, so they are judged
        through the latents that they add up to.
        """
        drawn = {}
        for name, predictor in self.problem.predictors.items():
            some = predictor.target.subset(WATCHED_ROWS)
            drawn[f"{name} latents"] = self.draws.latent(predictor, some.rows, some.covariates).mean
        learned = (name for name in self.problem.identified if name not in self.draws.constants)
        drawn |= {name: self.draws.values[name] for name in learned}
        shape = self.draws.group.sizes["chain"], self.draws.group.sizes["draw"], -1
        # Every term has a loading, so each of them is one of many too.
        watched = {n: Watched(d.reshape(shape), worst_of_many=True) for n, d in drawn.items()}
        return diagnose(watched)

    @property
    def divergences(self) -> int:
        stats = self.idata.children.get("sample_stats")
        return int(stats.to_dataset().get("diverging", np.zeros(0)).sum()) if stats else 0

    @property
    def converged(self) -> bool:  # type: ignore[override]
        is_smooth = self.divergences <= MOST_DIVERGENT * self.draws.draws
        return bool(self.diagnostics["ok"].all()) and is_smooth

    def _left_out(self, predictor: Predictor) -> Iterator[tuple[slice, Predictive]]:
        """By Pareto-smoothed importance sampling (Vehtari et al. 2024)."""
        from arviz_stats.base import array_stats  # slow to import

        target = predictor.target
        for run, predictive in predictives(self.draws, predictor, target.rows, target.covariates):
            logs = predictive.log_likelihoods(target.y[run])
            if len(logs) < FEWEST_DRAWS_TO_SMOOTH:
                log_weights = -logs
            else:
                log_weights = array_stats.psislw(logs.T, axis=-1)[0].T
            yield run, replace(predictive, weights=special.softmax(log_weights, axis=0))

    def _status(self) -> str:
        return (
            f"{'Converged' if self.converged else 'Not converged'}: {self.draws.draws:,} draws, "
            f"{self.divergences} divergences. {verdict(self.diagnostics)}"
        )

    def _state(self) -> dict[str, Any]:
        return {"prefix": self.prefix}
