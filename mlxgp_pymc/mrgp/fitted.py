"""The deterministic fit and its result."""

import time
import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from mlxgp_pymc.mrgp import comparison, exact, lowrank, variables
from mlxgp_pymc.mrgp.posterior import Fitted
from mlxgp_pymc.mrgp.predictive import Predictive
from mlxgp_pymc.mrgp.result import MRGPResult
from mlxgp_pymc.mrgp.sites import Normal
from mlxgp_pymc.mrgp.structure import Part
from mlxgp_pymc.resources import one_blas_thread
from mlxgp_pymc.results.base import FittedResult
from mlxgp_pymc.results.comparison.answers import Answers

if TYPE_CHECKING:
    from mlxgp_pymc.mrgp.model import MRGP

POSTERIORS: dict[str, Any] = {"exact": exact.ExactPosterior, "low-rank": lowrank.LowRankPosterior}


def fit(model: "MRGP", progressbar: bool) -> "FittedMRGP":
    """Fit each component with the solver that its size calls for."""
    started = time.perf_counter()
    with one_blas_thread():
        posteriors = [
            (exact if component.solver == "exact" else lowrank).fit(component, progressbar)
            for component in model.components
        ]
    result = FittedMRGP(model, posteriors, time.perf_counter() - started)
    if not result.converged:
        warnings.warn(f"EP did not converge:\n{result.report}", RuntimeWarning, stacklevel=3)
    return result


class FittedMRGP(MRGPResult, FittedResult[Any]):
    """A result of `MRGP.fit`.

    Attributes
    ----------
    log_evidence
        EP's approximation to the log probability of the data, given the hyperparameters.
    """

    sampled = False

    def __init__(self, model: "MRGP", posteriors: list[Fitted], seconds: float) -> None:
        self.model, self.posteriors, self.seconds = model, posteriors, seconds
        reports = [posterior.report for posterior in posteriors]
        self.algorithm = " and ".join(dict.fromkeys(report.solver for report in reports))
        self.converged = all(report.converged for report in reports)
        self.log_evidence = sum(report.log_evidence for report in reports)
        self._by_target = {
            part.target.name: posterior
            for component, posterior in zip(model.components, posteriors, strict=True)
            for part in component.parts
        }

    @property
    def report(self) -> pd.DataFrame:
        """For each group of targets fitted together: its solver, convergence and log evidence."""
        names = [", ".join(p.target.name for p in c.parts) for c in self.model.components]
        reports = [posterior.report for posterior in self.posteriors]
        return pd.DataFrame(reports, pd.Index(names, name="targets"))

    def posterior(self, target: str) -> Fitted:
        return self._by_target[target]

    @cached_property
    def idata(self) -> xr.DataTree:  # type: ignore[override]
        model, values = self.model, self.hyperparameters
        learned = {
            n: d
            for n, d in variables.hyperparameter_dims(model).items()
            if not model.priors[n].fixed
        }
        arrays = {name: (dims, np.asarray(values[name])) for name, dims in learned.items()}
        for name, part in model.parts.items():
            for role in part.roles:
                (means,) = self.posterior(name).embedding(part, role)
                effect, dims = variables.effect(part, role)
                arrays[effect] = dims, means[:, : part.width] if part.width > 1 else means[:, 0]
                if part.rank:
                    factors, dims = variables.factors(part, role)
                    arrays[factors] = dims, means[:, 1:]
        posterior = variables.dataset(model, arrays).expand_dims(chain=[0], draw=[0])
        tree = xr.DataTree.from_dict(
            {"posterior": posterior, "observed_data": variables.observed_data(model)}
        )
        tree["posterior"].attrs.update(algorithm=self.algorithm, log_evidence=self.log_evidence)
        return tree

    def answers_beside(self, mcmc: Any, new: Any) -> Answers:
        return comparison.answers(self, mcmc, new)

    def _left_out(self, part: Part) -> Iterator[tuple[slice, Predictive]]:
        posterior = self.posterior(part.target.name)
        mean, variance = posterior.left_out(part)
        latent = Normal(mean[None], variance[None])
        yield slice(None), Predictive.of(part.target, posterior, latent)

    def _status(self) -> pd.DataFrame:
        return self.report

    def _state(self) -> dict[str, Any]:
        return {"posteriors": [posterior.state() for posterior in self.posteriors]}

    @classmethod
    def from_state(cls, model: "MRGP", state: Mapping[str, Any]) -> "FittedMRGP":
        saved = zip(model.components, state["posteriors"], strict=True)
        posteriors = [
            POSTERIORS[component.solver].restore(component, own) for component, own in saved
        ]
        return cls(model, posteriors, state["seconds"])
