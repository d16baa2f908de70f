"""The multi-relational Gaussian process of Xu, Kersting and Tresp (2009), and its extensions."""

import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike
from pymc.util import RandomState

from mlxgp_pymc import display
from mlxgp_pymc.data.table import Frame, Table
from mlxgp_pymc.gp.kernels import Kernel, Recipe
from mlxgp_pymc.gp.priors import Prior, PriorLike
from mlxgp_pymc.gp.tensors import INTERPRETED, exclusive
from mlxgp_pymc.mrgp import nuts, records
from mlxgp_pymc.mrgp.ep import solvers
from mlxgp_pymc.mrgp.observations.dataset import RelationalData
from mlxgp_pymc.mrgp.observations.schema import Label, Relation
from mlxgp_pymc.mrgp.posterior import LatentPosterior
from mlxgp_pymc.mrgp.problem import RelationalProblem
from mlxgp_pymc.mrgp.pymc_model import PyMCGraph
from mlxgp_pymc.mrgp.results import validation
from mlxgp_pymc.mrgp.results.base import MRGPResult, Refittable
from mlxgp_pymc.mrgp.results.fitted import FittedMRGP
from mlxgp_pymc.mrgp.results.sampled import SampledMRGP
from mlxgp_pymc.mrgp.terms.settings import TermSettings
from mlxgp_pymc.progress import progress_bars
from mlxgp_pymc.results.diagnostics import verdict
from mlxgp_pymc.results.validation.task import Task


class MRGP(Refittable):
    """Predict the relations and labels of entities from their attributes and from each other.

    Parameters
    ----------
    entities
        For each entity type, a DataFrame indexed by id. Its columns, if any, are attributes.
        A frame of polars or Arrow has its ids in a column named as a relation names them.
        A type that is left out has the ids that the relations name, and no attributes.
    relations, labels
        By name. Each label, and each relation with values or `unlisted="false"`, is a *target*.
    structure
        "auto" adds latent factors, terms on pairs and kernels that follow the graph. "paper" is
        the paper's additive model, in which targets share each entity's profile.
    likelihood
        For true or false values: "logistic" (equation 10) or "probit".
    rank
        The number of latent factors of each relation under "auto". With 0 it is additive.
    kernels
        By entity type, a kernel on its attributes; by relation, a kernel on its relation vectors.
        Each replaces the default kernels, and is a stationary `pm.gp.cov` class, a finished
        covariance or a `Kernel`. An entity type may have a similarity matrix instead: a square
        DataFrame labelled by id both ways.
    wishart
        By entity type or relation, the degrees of freedom (above 2) of an inverse-Wishart prior
        on its covariances under "paper". The fewer, the less the kernel's scale is trusted.
    priors
        By hyperparameter, a PyMC distribution or a number that fixes it. Print a model for names.
    """

    def __init__(
        self,
        entities: Mapping[str, Frame] | None = None,
        relations: Mapping[str, Relation] | None = None,
        labels: Mapping[str, Label] | None = None,
        *,
        structure: Literal["auto", "paper"] = "auto",
        likelihood: Literal["logistic", "probit"] = "logistic",
        rank: int = 10,
        kernels: Mapping[str, Kernel | Recipe | Frame] | None = None,
        wishart: Mapping[str, float] | None = None,
        priors: Mapping[str, PriorLike] | None = None,
    ) -> None:
        named_tables: list[Any] = [{} if d is None else d for d in (entities, relations, labels)]
        data = RelationalData.read(*named_tables)
        given = {name: TermSettings.read_kernel(k, name) for name, k in dict(kernels or {}).items()}
        named = given, dict(wishart or {}), dict(priors or {})
        self.problem = RelationalProblem.of(data, TermSettings(structure, likelihood, rank, *named))

    @classmethod
    def from_triples(
        cls, frame: Frame, entities: Mapping[str, Frame] | None = None, **options: Any
    ) -> Self:
        """A knowledge graph, from the columns `head`, `relation` and `tail`.

        Each relation is directed, between entities of the type "entity", and its unlisted pairs
        are false. `options` are those of `MRGP`.
        """
        table = Table(frame, ["head", "relation", "tail"], "the triples")
        pairs = pd.concat([table["head"].given, table["tail"].given], axis="columns")
        names = table["relation"].complete().cells.astype(str).to_numpy()
        between = {"head": "entity", "tail": "entity"}
        relations = {
            str(name): Relation(rows, between, directed=True, unlisted="false")
            for name, rows in pairs.groupby(names)
        }
        return cls(entities, relations, **options)

    @classmethod
    def _of(cls, problem: RelationalProblem) -> Self:
        model = cls.__new__(cls)
        model.problem = problem
        return model

    def fit(self, *, progressbar: bool = True) -> FittedMRGP[Self]:
        """Fit by expectation propagation, learning the hyperparameters. It is deterministic."""
        with progress_bars(progressbar):
            return self._fit(self.problem.for_fit(), {})

    def _fit_from(
        self, problem: RelationalProblem, starts: Mapping[str, LatentPosterior]
    ) -> FittedMRGP[Self]:
        return self._of(problem)._fit(problem, starts)

    def _fit(
        self, problem: RelationalProblem, starts: Mapping[str, LatentPosterior]
    ) -> FittedMRGP[Self]:
        started = time.perf_counter()
        posteriors = solvers.fit(problem, starts)
        result = FittedMRGP(self, problem, time.perf_counter() - started, posteriors)
        if not result.converged:
            warnings.warn(f"EP did not converge:\n{result.report}", RuntimeWarning, stacklevel=3)
        return result

    def sample(
        self, draws: int = 1000, *, chains: int = 4, random_seed: RandomState = None, **options: Any
    ) -> SampledMRGP[Self]:
        """Sample by NUTS, starting from `fit`. Other `options` go to `pm.sample`."""
        started, problem = time.perf_counter(), self.problem.current()
        idata = nuts.sample(problem, draws, chains, options | {"random_seed": random_seed})
        result = SampledMRGP(self, problem, time.perf_counter() - started, idata, "")
        if not result.converged:
            status = f"{verdict(result.diagnostics)} There were {result.divergences} divergences."
            warnings.warn(status, RuntimeWarning, stacklevel=2)
        return result.with_log_likelihood()

    def build(self) -> pm.Model:
        """The same model as a `pm.Model`. Inside `with pm.Model():` it adds to that one."""
        return PyMCGraph(self.problem.current()).model

    def result_from(self, idata: xr.DataTree, prefix: str = "") -> SampledMRGP[Self]:
        """Turn draws of a model that `build` made or extended into a result.

        `prefix` is the name of that `pm.Model`, if it has one.
        """
        if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
            raise TypeError("result_from takes the DataTree that pm.sample returns.")
        seconds = float(idata["posterior"].attrs.get("sampling_time", 0.0))
        problem, prefix = self.problem.current(), f"{prefix}::" if prefix else ""
        return SampledMRGP(self, problem, seconds, idata.copy(), prefix).with_log_likelihood()

    def sample_prior_predictive(
        self, draws: int = 500, random_seed: RandomState = None
    ) -> xr.DataTree:
        """The groups `prior` and `prior_predictive`, given the kernels that the data shaped."""
        with exclusive(), pm.Model(model=None):
            graph = PyMCGraph(self.problem.current(), is_packed=True)
            options = {"random_seed": random_seed, "compile_kwargs": {"mode": INTERPRETED}}
            return graph.unpack(pm.sample_prior_predictive(draws, **options))

    @property
    def targets(self) -> list[str]:
        """The names of the relations and labels that can be predicted."""
        return list(self.problem.predictors)

    @property
    def identified(self) -> list[str]:
        """The learned hyperparameters that the order and signs of the factors leave unchanged."""
        return self.problem.identified

    def observations(self, target: str | None = None) -> pd.DataFrame:
        """What `target` is learned from: its id columns and `value`, implied negatives included."""
        return self.problem.observations(target)

    def with_hidden(self, target: str, hidden: ArrayLike) -> Self:
        """The same model with the `observations` that a Boolean mask marks made unknown."""
        return self._of(self.problem.with_hidden(target, hidden))

    def same_as(self, other: object) -> bool:
        """Whether `other` is an MRGP with the same data and settings."""
        return (
            isinstance(other, MRGP)
            and self.problem.settings.same_as(other.problem.settings)
            and self.problem.data.same_as(other.problem.data)
        )

    def validation_task(self, target: str | None, truth: str | None) -> Task:
        if truth is not None:
            raise ValueError("truth= names the true experts of an MLxGP. An MRGP has none.")
        found = self.problem.predictor(target).target
        fit_without = partial(self._fit_without, found.name)
        return validation.task(self.observations(found.name), found, fit_without)

    def _fit_without(self, target: str, hidden: ArrayLike, options: dict[str, Any]) -> MRGPResult:
        return self._fit(self.problem.with_hidden(target, hidden).for_fit(target), {}, **options)

    @property
    def title(self) -> str:
        return f"MRGP of {', '.join(self.targets)} ({self.problem.settings.structure} structure)"

    def _view(self) -> tuple[str, display.Sections]:
        data, predictors = self.problem.data, self.problem.predictors
        uses = {name: p.target.likelihood.name for name, p in predictors.items()}
        entities = [(name, len(e), e.table.shape[1]) for name, e in data.entities.items()]
        observed = [
            (name, o.description, int(o.known.sum()), uses.get(name, "informs targets"))
            for name, o in data.observed.items()
        ]
        priors = self.problem.current().priors
        return self.title, {
            "Entities": pd.DataFrame(entities, columns=["type", "count", "attributes"]),
            "Relations and labels": pd.DataFrame(
                observed, columns=["name", "over", "known", "likelihood"]
            ),
            "Priors": "\n".join(f"{name}: {_short(prior)}" for name, prior in priors.items()),
        }


def _short(prior: Prior) -> str:
    """A vector whose entries all have one prior is shown as that prior."""
    is_uniform = prior.shape and not np.ptp([prior.centre, prior.scale], axis=1).any()
    if is_uniform and prior.source is None:
        return f"{prior.size} of {replace(prior, centre=prior.centre[0], scale=prior.scale[0])}"
    return str(prior)


def restore(tree: xr.DataTree, state: Mapping[str, Any], supplied: Mapping[str, Any]) -> MRGPResult:
    """The result that `save` wrote. `supplied` has the kernels and priors that hold code."""
    saved = records.from_state(state, supplied)
    problem = saved["problem"]
    common = MRGP._of(problem), problem, saved["seconds"]
    result: MRGPResult
    if "posteriors" in saved:
        result = FittedMRGP(*common, saved["posteriors"])
    else:
        result = SampledMRGP(*common, tree, saved["prefix"])
    for name, sample in problem.kernel_samples(result.hyperparameters).items():
        if not np.allclose(sample, saved["kernel_samples"][name], rtol=1e-5, atol=1e-9):
            raise ValueError(f"kernels[{name!r}] is not the kernel that was saved.")
    result.idata, result._weights = tree, saved["class_weights"]
    return result
