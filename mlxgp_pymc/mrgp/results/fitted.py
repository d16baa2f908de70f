"""The result of the deterministic fit."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mlxgp_pymc.mrgp import variables
from mlxgp_pymc.mrgp.ep.sites import Normals
from mlxgp_pymc.mrgp.posterior import EPPosterior
from mlxgp_pymc.mrgp.problem import RelationalProblem
from mlxgp_pymc.mrgp.results import comparison
from mlxgp_pymc.mrgp.results.base import MRGPResult, Refittable
from mlxgp_pymc.mrgp.results.predictive import Predictive
from mlxgp_pymc.mrgp.terms.structure import Predictor
from mlxgp_pymc.results.base import FittedResult
from mlxgp_pymc.results.comparison.answers import Answers


class FittedMRGP[M: Refittable](MRGPResult[M], FittedResult[M]):
    """A result of `MRGP.fit`.

    Attributes
    ----------
    log_evidence
        EP's approximation to the log probability of the data, given the hyperparameters.
    """

    sampled = False

    def __init__(
        self,
        model: M,
        problem: RelationalProblem,
        seconds: float,
        posteriors: tuple[EPPosterior, ...],
    ) -> None:
        super().__init__(model, problem, seconds)
        self.posteriors = posteriors
        reports = [posterior.report for posterior in posteriors]
        self.algorithm = " and ".join(dict.fromkeys(report.solver for report in reports))
        self.converged = all(report.converged for report in reports)
        self.log_evidence = sum(report.log_evidence for report in reports)
        self._by_target = {p.target.name: q for q in posteriors for p in q.component.predictors}

    @property
    def report(self) -> pd.DataFrame:
        """For each group of targets fitted together: its solver, convergence and log evidence."""
        names = [", ".join(p.target.name for p in c.predictors) for c in self.problem.components]
        reports = [posterior.report for posterior in self.posteriors]
        return pd.DataFrame(reports, pd.Index(names, name="targets"))

    def posterior(self, target: str) -> EPPosterior:
        return self._by_target[target]

    @cached_property
    def idata(self) -> xr.DataTree:  # type: ignore[override]
        problem, values = self.problem, self.hyperparameters
        arrays = {
            name: (dims, np.asarray(values[name]))
            for name, dims in variables.hyperparameter_dims(problem).items()
            if not problem.priors[name].fixed
        }
        for name, predictor in problem.predictors.items():
            for role in predictor.roles:
                (means,) = self.posterior(name).embedding(predictor, role)
                effect, dims = variables.effect(predictor, role)
                arrays[effect] = dims, means if predictor.width > 1 else means[:, 0]
                if predictor.rank:
                    factors, dims = variables.factors(predictor, role)
                    arrays[factors] = dims, means[:, 1:]
        posterior = variables.dataset(problem, arrays).expand_dims(chain=[0], draw=[0])
        targets = [predictor.target for predictor in problem.predictors.values()]
        known = {t.variable(): ((t.variable("row"),), variables.observed(t)) for t in targets}
        groups = {"posterior": posterior, "observed_data": variables.dataset(problem, known)}
        tree = xr.DataTree.from_dict(groups)
        tree["posterior"].attrs.update(algorithm=self.algorithm, log_evidence=self.log_evidence)
        return tree

    def answers_beside(self, mcmc: Any, new: Any) -> Answers:
        return comparison.answers(self, mcmc, new)

    def _left_out(self, predictor: Predictor) -> Iterator[tuple[slice, Predictive]]:
        posterior = self.posterior(predictor.target.name)
        mean, variance = posterior.left_out(predictor)
        latent = Normals(mean[None], variance[None])
        yield slice(None), Predictive.of(predictor.target, posterior, latent)

    def _status(self) -> pd.DataFrame:
        return self.report

    def _state(self) -> dict[str, Any]:
        return {"posteriors": self.posteriors}
