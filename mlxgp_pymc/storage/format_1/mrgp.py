"""Bring an MRGP of format 1 up to format 2.

Such a file holds the data, the settings and the posterior, but no terms. `mrgp_terms` rebuilds
those that the first release chose under "auto". The paper's terms, the encoding of attributes and
the sample of negatives come from the package: before one of them changes, copy it here. The kept
files of the tests fail until that is done.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from mlxgp_pymc.gp.kernels import Kernel, recipe_named
from mlxgp_pymc.gp.priors import Prior
from mlxgp_pymc.mrgp import MRGP, FittedMRGP, SampledMRGP
from mlxgp_pymc.mrgp.ep.exact.fit import ExactPosterior
from mlxgp_pymc.mrgp.ep.low_rank.fit import LowRankPosterior
from mlxgp_pymc.mrgp.ep.low_rank.regression import RolePosterior, RolePrior
from mlxgp_pymc.mrgp.ep.sites import EPSites, Normals
from mlxgp_pymc.mrgp.likelihoods import MultinomialProbit
from mlxgp_pymc.mrgp.observations.dataset import RelationalData
from mlxgp_pymc.mrgp.observations.entities import EntityTable
from mlxgp_pymc.mrgp.observations.targets import TrainingSet, target_of
from mlxgp_pymc.mrgp.observations.values import ObservedValues
from mlxgp_pymc.mrgp.posterior import EPPosterior, EPReport
from mlxgp_pymc.mrgp.problem import RelationalProblem
from mlxgp_pymc.mrgp.terms import paper
from mlxgp_pymc.mrgp.terms.covariances import KernelCovariance
from mlxgp_pymc.mrgp.terms.settings import TermSettings
from mlxgp_pymc.mrgp.terms.structure import Component
from mlxgp_pymc.resources import one_blas_thread
from mlxgp_pymc.storage.format_1 import mrgp_terms, priors


def migrate(
    tree: xr.DataTree, state: dict[str, Any], supplied: Mapping[str, Any]
) -> dict[str, Any]:
    """The state that `mrgp.restore` takes."""
    with one_blas_thread():
        problem = _problem(state["model"], supplied)
    common = MRGP._of(problem), problem, state["seconds"]
    if "posteriors" not in state:
        return SampledMRGP(*common, tree, state["prefix"]).to_state()
    posteriors = tuple(map(_posterior, problem.components, state["posteriors"]))
    kernels = state["model"]["settings"]["kernels"]
    custom = [name for name, kernel in kernels.items() if _is_custom(kernel)]
    if custom and not all(map(_follows_from_its_terms, posteriors)):
        raise ValueError(f"Among {custom}, a kernel is not the kernel that was saved.")
    return FittedMRGP(*common, posteriors).to_state()


def _problem(saved: Mapping[str, Any], supplied: Mapping[str, Any]) -> RelationalProblem:
    data = RelationalData(
        {name: EntityTable.read(name, table) for name, table in saved["domain"]["tables"].items()},
        {fields["name"]: ObservedValues(**fields) for fields in saved["domain"]["facts"]},
    )
    options = saved["settings"]
    kernels = {name: _kernel(kernel, name, supplied) for name, kernel in options["kernels"].items()}
    given = {
        name: Prior.from_state(priors.prior(prior), name, supplied)
        for name, prior in options["priors"].items()
    }
    settings = TermSettings(**options | {"kernels": kernels, "priors": given})
    predicted = (observed for observed in data.observed.values() if observed.kind != "links")
    targets = [_target(data, observed, settings.likelihood) for observed in predicted]
    structure = mrgp_terms if settings.structure == "auto" else paper
    components = structure.components(data, targets, _FirstSettings(**vars(settings)))
    return RelationalProblem(data, settings, settings.with_priors(components))


class _FirstSettings(TermSettings):
    def _covariance(self, *arguments: Any) -> KernelCovariance:
        return replace(super()._covariance(*arguments), may_have_white_noise=False)


def _kernel(saved: Any, name: str, supplied: Mapping[str, Any]) -> Any:
    if isinstance(saved, str):
        return TermSettings.read_kernel(recipe_named(saved, name, supplied), name)
    return Kernel.from_state(priors.kernel(saved), name, supplied)


def _is_custom(kernel: Any) -> bool:
    return (kernel if isinstance(kernel, str) else kernel["name"]) == "custom"


def _target(data: RelationalData, observed: ObservedValues, link: str) -> TrainingSet:
    """Examples counted as chosen by class only if three or more classes had one count, of five."""
    target = target_of(observed, data.sizes(observed), link)
    if observed.kind == "classes":
        count = len(observed.classes)
        target = replace(target, likelihood=MultinomialProbit(count, count, newton_steps=0))
    if observed.kind != "classes" or observed.by_class is not None:
        return target
    counts = target.class_counts
    return replace(target, stratified=float(counts.min() == counts.max() >= 5))


def _posterior(component: Component, saved: Mapping[str, Any]) -> EPPosterior:
    common = component, saved["point"], EPReport(*saved["report"])
    if "sites" in saved:
        return ExactPosterior(*common, EPSites(*saved["sites"]))
    roles = {role: RolePosterior(*arrays) for role, arrays in saved["beliefs"].items()}
    if not component.predictors[0].target.observed.is_relation:
        for role, old in roles.items():
            roles[role] = old._replace(covariance=np.einsum("nkk->nk", old.covariance)[..., None])
    centre = component.priors[component.predictors[0].target.variable("mean")].centre
    return LowRankPosterior(*common, centre, roles, None, Normals(*saved["left_out"]))


def _follows_from_its_terms(posterior: Any) -> bool:
    """A file held nothing by which to know a custom kernel, but its posterior betrays another."""
    if isinstance(posterior, ExactPosterior):
        return abs(posterior.solved.log_evidence() - posterior.report.log_evidence) < 1e-3
    (predictor,) = posterior.component.predictors
    for role, saved in posterior.roles.items():
        prior = RolePrior(predictor, role, posterior.point)
        individual = prior.individual @ prior.scales(posterior.point, np.zeros(1)) ** 2
        effects = (prior.basis @ saved.weights + individual * saved.duals)[:, 0]
        if not np.allclose(effects, saved.mean[:, 0], atol=1e-5 * predictor.target.unit):
            return False
    return True
