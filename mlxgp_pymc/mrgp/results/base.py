"""What a user can ask of a model that has been fitted or sampled."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from pymc.util import RandomState

from mlxgp_pymc import display
from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.checks import require_level
from mlxgp_pymc.data.table import Frame, is_frame
from mlxgp_pymc.gp.pymc_private import get_random_generator
from mlxgp_pymc.mrgp import records, variables
from mlxgp_pymc.mrgp.posterior import LatentPosterior
from mlxgp_pymc.mrgp.problem import RelationalProblem
from mlxgp_pymc.mrgp.results import plots
from mlxgp_pymc.mrgp.results.cold_start import ColdStart
from mlxgp_pymc.mrgp.results.label_shift import class_weights
from mlxgp_pymc.mrgp.results.predictive import Predictive, predictives
from mlxgp_pymc.mrgp.results.queries import NewEntities, read_query, read_values
from mlxgp_pymc.mrgp.results.ranking import Ranker
from mlxgp_pymc.mrgp.results.variance import variance_by_source
from mlxgp_pymc.mrgp.terms.structure import Predictor
from mlxgp_pymc.resources import require_memory
from mlxgp_pymc.results.base import Model, Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COSTLY_DRAWS = 400


class Refittable(Model):
    """What a result needs of its model."""

    @abstractmethod
    def _fit_from(self, problem: RelationalProblem, starts: Mapping[str, LatentPosterior]) -> Any:
        """The fit of another `problem`, from earlier posteriors of its targets."""


class MRGPResult[M: Refittable](Result[M]):
    """The result of `MRGP.fit` or `MRGP.sample`.

    Where a method takes a `target`, it may be left out if the model has only one.

    Attributes
    ----------
    model, algorithm, sampled, converged, seconds
    idata
        An `xarray.DataTree` for ArviZ. A deterministic fit is one draw.
    """

    kind = "mrgp"
    sampled: bool

    def __init__(self, model: M, problem: RelationalProblem, seconds: float) -> None:
        self.model, self.problem, self.seconds = model, problem, seconds
        self._weights: dict[str, Floats | None] = {}

    @abstractmethod
    def posterior(self, target: str) -> LatentPosterior:
        """The posterior of the component that holds `target`."""

    @abstractmethod
    def _left_out(self, predictor: Predictor) -> Iterator[tuple[slice, Predictive]]:
        """The prediction of each observation from all the others."""

    @abstractmethod
    def _status(self) -> str | pd.DataFrame:
        """How the computation went."""

    @abstractmethod
    def _state(self) -> dict[str, Any]:
        """What a saved file needs besides the problem and `idata`."""

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """Each hyperparameter (its median, if sampled). As `MRGP(priors=...)`, they are fixed."""
        posteriors = dict.fromkeys(map(self.posterior, self.problem.predictors))
        drawn = {name: d for posterior in posteriors for name, d in posterior.values.items()}
        middles = {n: d[0] if len(d) == 1 else np.median(d, axis=0) for n, d in drawn.items()}
        return {name: np.array(middles[name])[()] for name in self.problem.priors}

    def predict(
        self,
        target: str | Frame | None = None,
        rows: Any = None,
        *,
        new: NewEntities = None,
        level: float = 0.95,
    ) -> xr.Dataset:
        """Predict a relation at some pairs, or a label.

        Parameters
        ----------
        target
            The name of a relation or a label. If the model has only one, the rows may come first.
        rows
            For a relation, a frame with its id columns and covariates. For a label, ids; by default
            every entity, or every new one.
        new
            Entities that the model has not seen, by type: tables with the same attributes.
        level
            The mass of the central interval of a real value.

        Returns
        -------
        xarray.Dataset
            Over `row` for a relation, and over the entity type for a label. A discrete value has
            `probability` (of true for a relation, of each class for a label) and the `mean` and
            `sd` of its latent. A real value has `mean`, `sd`, `lower` and `upper`, noise included.
        """
        require_level(level)
        name, rows = _name_and_rows(target, rows)
        query = read_query(self.problem.data, self.problem.predictor(name), rows, new)
        runs = self._predictives(query.predictor, query.rows, query.covariates)
        pieces = [predictive.summary(level) for _, predictive in runs]
        return query.labelled({key: np.concatenate([p[key] for p in pieces]) for key in pieces[0]})

    def log_density(
        self, target: str | Frame | None = None, rows: Any = None, *, new: NewEntities = None
    ) -> xr.DataArray:
        """The log predictive probability, or density, of the value in each of `rows`."""
        name, rows = _name_and_rows(target, rows)
        query = read_query(self.problem.data, self.problem.predictor(name), rows, new)
        y = read_values(query.predictor, rows)
        runs = self._predictives(query.predictor, query.rows, query.covariates)
        logs = [predictive.log_density(y[run]) for run, predictive in runs]
        return query.labelled({"log_density": np.concatenate(logs)})["log_density"]

    def top(
        self,
        relation: str | None = None,
        k: int = 10,
        *,
        per: Hashable | None = None,
        ids: Any = None,
        include_known: bool = False,
        new: NewEntities = None,
        among: Any = None,
    ) -> pd.DataFrame:
        """The `k` best partners of each entity, best first.

        Parameters
        ----------
        per
            The id column whose entities get a list each. By default the first.
        ids
            Only these entities. By default all, or the new ones if there are any.
        include_known
            Whether pairs whose value is known may appear. No entity is its own partner.
        new
            Entities that the model has not seen, as for `predict`.
        among
            The ids of the candidate partners, or a frame of candidate pairs. A relation with
            covariates needs the frame.

        Returns
        -------
        pandas.DataFrame
            The two id columns, `rank` from 1, and `probability` or, for a real value, `mean`.
        """
        predictor = self._relation(relation)
        posterior = self.posterior(predictor.target.name)
        ranker = Ranker(self.problem.data, predictor, posterior, self._scores, per, new)
        return ranker.top(k, ids, among, include_known)

    def apply(
        self, rows: Mapping[str, Any] | None = None, *, new: NewEntities = None
    ) -> "MRGPResult[M]":
        """A fit that has also seen more rows, with the hyperparameters held at `hyperparameters`.

        Parameters
        ----------
        rows
            By relation or label, in the form that the model was given.
        new
            Entities that the model has not seen, by type. They join the result's model.
        """
        if not isinstance(rows, Mapping | None):
            raise TypeError("Pass the rows by relation or label, as in apply({'likes': rows}).")
        problem = self.problem.with_rows(rows or {}, new or {}, self.hyperparameters)
        starts = {name: self.posterior(name) for name in problem.predictors}
        return self.model._fit_from(problem, starts)

    def soft_evidence(
        self, relation: str | None = None, pairs: Frame | None = None
    ) -> pd.DataFrame:
        """Links as the frame that `MLxGP(evidence={predicate: frame})` takes.

        It has the two id columns and `probability`, for `pairs` or else for every ordered pair of
        distinct entities. A pair that is listed with a value keeps that value.
        """
        predictor, data = self._relation(relation), self.problem.data
        observed = predictor.target.observed
        if predictor.target.is_real:
            raise ValueError(f"{observed.name!r} holds real numbers, which are not true or false.")
        if pairs is None:
            sizes = data.sizes(observed)
            require_memory(200.0 * sizes[0] * sizes[1], "Listing every pair", "Pass `pairs`.")
            rows = np.indices(sizes).reshape(2, -1).T
            rows = rows[rows[:, 0] != rows[:, 1]] if observed.within_type else rows
            pairs = data.ids(observed, rows)
        query = read_query(data, predictor, pairs)
        predicted = self._scores(predictor, query.rows, query.covariates)
        true, listed = (
            data.matrix(observed, 0, observed.known, weights)[tuple(query.rows.T)]
            for weights in (observed.values[observed.known], np.ones(observed.known.sum()))
        )
        probability = np.divide(true, listed, out=predicted, where=listed > 0)
        return data.ids(observed, query.rows).assign(probability=probability)

    def variance_by_source(self, target: str | None = None) -> pd.Series:
        """The variance that each role and source gives the latent, at `hyperparameters`."""
        return variance_by_source(self.problem.predictor(target), self.hyperparameters)

    def plot_variance(self, target: str | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw `variance_by_source` as shares."""
        name = self.problem.predictor(target).target.name
        return plots.plot_variance(self.variance_by_source(target), name, ax)

    def plot_calibration(
        self,
        target: str | None = None,
        held_out: Frame | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Predicted against observed frequency: on `held_out` rows, or else leave-one-out."""
        predictor = self.problem.predictor(target)
        if held_out is None:
            y, runs, kind = predictor.target.y, self._left_out(predictor), "leave-one-out"
        else:
            query = read_query(self.problem.data, predictor, held_out)
            y = read_values(predictor, held_out)
            runs = self._predictives(query.predictor, query.rows, query.covariates)
            kind = "held-out"
        points = [plots.calibration_points(predictive, y[run]) for run, predictive in runs]
        stated, happened = map(np.concatenate, zip(*points, strict=True))
        title = f"{predictor.target.name}: {kind} calibration"
        return plots.plot_calibration(stated, happened, title, predictor.target.is_real, ax)

    def sample_posterior_predictive(
        self, random_seed: RandomState = None, *, draws: int = 500
    ) -> xr.DataTree:
        """`idata` with new values of every observation in its group `posterior_predictive`.

        A sampled result gives one for each of its draws. A deterministic fit gives `draws`, and
        takes each observation from its own marginal.
        """
        rng, drawn = get_random_generator(random_seed), {}
        chains, length = (self.idata["posterior"].sizes[dim] for dim in ("chain", "draw"))
        for name, predictor in self.problem.predictors.items():
            target, posterior = predictor.target, self.posterior(name)
            count = draws if posterior.draws == 1 else chains * length
            require_memory(40.0 * count * len(target.y), "Simulating", "Ask for fewer draws.")
            pieces: list[Floats] = []
            for _, p in predictives(posterior, predictor, target.rows, target.covariates):
                shape = count, *p.mean.shape[1:]
                latent = rng.normal(p.mean + target.offset, np.sqrt(p.variance), shape)
                pieces.append(target.likelihood.draw(rng, latent))
            values = np.hstack(pieces).astype(variables.observed(target).dtype)
            dims = "chain", "draw", target.variable("row")
            drawn[target.variable()] = dims, values.reshape(chains, -1, len(target.y))
        tree = self.idata.copy()
        tree["posterior_predictive"] = variables.dataset(self.problem, drawn)
        return tree

    def to_state(self) -> dict[str, Any]:
        saved = {
            "problem": self.problem,
            "seconds": self.seconds,
            "class_weights": {name: self._class_weights(name) for name in self.problem.predictors},
            "kernel_samples": self.problem.kernel_samples(self.hyperparameters),
        }
        return records.to_state(saved | self._state())

    def _relation(self, name: str | None) -> Predictor:
        predictor = self.problem.predictor(name)
        if not predictor.target.observed.is_relation:
            raise ValueError(f"{predictor.target.name!r} is a label, and this needs a relation.")
        return predictor

    def _predictives(
        self, predictor: Predictor, rows: Ints, covariates: pd.DataFrame | None = None
    ) -> Iterator[tuple[slice, Predictive]]:
        name = predictor.target.name
        posterior = self.posterior(name)
        if predictor.width > 1 or any(predictor.added):
            posterior = posterior.thinned(COSTLY_DRAWS)
        latent = partial(self._cold_starts[name].latent, posterior)
        weights = self._class_weights(name)
        return predictives(posterior, predictor, rows, covariates, weights, latent)

    def _scores(
        self, predictor: Predictor, rows: Ints, covariates: pd.DataFrame | None = None
    ) -> Floats:
        runs = self._predictives(predictor, rows, covariates)
        return np.concatenate([predictive.score() for _, predictive in runs])

    def _class_weights(self, target: str) -> Floats | None:
        """What corrects predictions for how the observations of `target` were chosen."""
        if target not in self._weights:
            predictor = self.problem.predictor(target)
            self._weights[target] = class_weights(self.posterior(target), predictor)
        return self._weights[target]

    @cached_property
    def _cold_starts(self) -> dict[str, ColdStart]:
        data, predictors = self.problem.data, self.problem.predictors
        return {name: ColdStart(data, p, self.posterior(name)) for name, p in predictors.items()}

    def _view(self) -> tuple[str, display.Sections]:
        sections = {"Status": self._status()}
        for name, predictor in self.problem.predictors.items():
            if predictor.target.stratified > 0.5:
                sections[f"Classes of {name}"] = (
                    "The examples look chosen class by class, so predictions use class shares "
                    "estimated from the unlabelled entities. Label(by_class=False) turns this off."
                )
            sections[f"Variance of {name} by source"] = self.variance_by_source(name).reset_index()
        return f"{self.model.title}, by {self.algorithm}", sections


def _name_and_rows(target: Any, rows: Any) -> tuple[str | None, Any]:
    return (None, target) if is_frame(target) and rows is None else (target, rows)
