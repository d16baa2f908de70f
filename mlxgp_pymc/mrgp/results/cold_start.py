"""Predict the links of entities that a target has not observed.

Such an entity lacks the features that its own links would give, and the weights of the other
features were learned beside those. And its latent, a sum of products of unknown factors, is far
from Gaussian. So the observations are predicted as if their entities were unobserved too: the
remaining features get weights of their own, and the latent is shrunk and shifted until it suits
entities that those weights have not seen, as in Platt (1999) scaling.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.gp.priors import Prior
from mlxgp_pymc.mrgp.ep.low_rank.damping import ScaleLearner
from mlxgp_pymc.mrgp.ep.low_rank.pair_regression import PairRegression, PairWeights
from mlxgp_pymc.mrgp.ep.sites import Normals
from mlxgp_pymc.mrgp.likelihoods import ValueLikelihood
from mlxgp_pymc.mrgp.observations.dataset import RelationalData
from mlxgp_pymc.mrgp.observations.targets import covariates_at
from mlxgp_pymc.mrgp.posterior import LatentPosterior
from mlxgp_pymc.mrgp.terms.pair_features import OTHER, OWN, PairFeatures
from mlxgp_pymc.mrgp.terms.structure import Predictor

SEEN, UNSEEN, NEW = 0, 1, 2  # An end is in the target, only in the model, or in neither.
MOST_DRAWS, SWEEPS, FOLDS = 10, 15, 10
INTERCEPT_SD, LARGEST_SHIFT = 10.0, 50.0
# Effects and factors have seen the observations, so a scale above 1 would be their overfitting.
SCALES = 0.25, 1.0


class _Calibration(NamedTuple):
    weights: PairWeights | None
    scale: float
    shift: float


@dataclass(frozen=True, eq=False)
class _SomeColumns(PairFeatures):
    features: PairFeatures
    kept: Bools

    def __call__(self, rows: Ints, covariates: pd.DataFrame | None) -> Floats:
        return self.features(rows, covariates)[:, self.kept]


class ColdStart:
    """The calibrations of one target, by the kinds of a pair's ends. Each is found once."""

    def __init__(
        self, data: RelationalData, predictor: Predictor, posterior: LatentPosterior
    ) -> None:
        self.data, self.predictor, self.posterior = data, predictor, posterior
        self._found: dict[tuple[int, ...], _Calibration] = {}

    def latent(
        self,
        posterior: LatentPosterior,
        predictor: Predictor,
        rows: Ints,
        covariates: pd.DataFrame | None,
    ) -> Normals:
        """As `posterior.latent`, for a `predictor` that may have new entities."""
        target, latent = predictor.target, posterior.latent(predictor, rows, covariates)
        kinds = 1 * ~target.has_seen(rows) + (rows >= target.sizes)
        if not (predictor.calibration_rows and kinds.any()):
            return latent
        if target.observed.symmetric:
            order = np.argsort(kinds, axis=1, kind="stable")
            rows, kinds = (np.take_along_axis(array, order, axis=1) for array in (rows, kinds))
        mean, variance = map(np.array, latent)
        for ends in map(tuple, np.unique(kinds[kinds.any(axis=1)], axis=0)):
            if ends not in self._found:
                self._found[ends] = self._calibrate(np.array(ends))
            weights, scale, shift = self._found[ends]
            at = np.flatnonzero((kinds == ends).all(axis=1))
            if weights:
                available = _available(predictor, np.array(ends))
                design = available.design(rows[at], covariates_at(covariates, at))
                rest = posterior.latent(replace(predictor, pair_terms=()), rows[at])
                mean[:, at], variance[:, at] = map(np.add, rest, weights.marginals(design))
            mean[:, at] = scale * mean[:, at] + shift
        return Normals(mean, variance)

    def _calibrate(self, kinds: Ints) -> _Calibration:
        whole = self.predictor.target
        target, weights = whole.subset(self.predictor.calibration_rows), None
        if target.observed.symmetric:
            is_odd = target.rows.sum(axis=1, keepdims=True) % 2 == 1
            target = replace(target, rows=np.where(is_odd, target.rows[:, ::-1], target.rows))
        doubled = replace(self.predictor, pair_terms=()).extended(self.data.entities)
        copies = target.rows + (kinds != SEEN) * target.sizes
        mean, variance = self.posterior.thinned(MOST_DRAWS).latent(doubled, copies)
        if self.predictor.pair_terms:
            rest = Normals(mean.mean(axis=0), variance.mean(axis=0) + mean.var(axis=0))
            available = _available(replace(self.predictor, target=target), kinds)
            weights, unseen = _regression(available, rest, target.rows[:, kinds.argmax()] % FOLDS)
            mean, variance = mean + unseen.mean, variance + unseen.variance
        y = np.tile(target.y, len(mean))
        mean, variance = mean.reshape(-1, 1), variance.reshape(-1, 1)
        scale = _scale(target.likelihood, y, Normals(mean + target.offset, variance))
        mean = scale * mean + target.offset
        rate, ones = (whole.y.sum() + 0.5) / (len(whole.y) + 1), np.ones(len(mean))

        def excess(shift: float) -> float:
            logs = target.likelihood.quickly_tilted(ones, mean + shift, variance).log_z
            return float(np.log(np.exp(logs).mean() / rate + 1e-300))

        reach = LARGEST_SHIFT + np.abs(mean).max() + 10 * np.sqrt(variance.max())
        return _Calibration(weights, scale, optimize.brentq(excess, -reach, reach, xtol=1e-6))


def _available(predictor: Predictor, kinds: Ints) -> Predictor:
    """`predictor` with only the features that ends of these `kinds` have."""
    lacking, terms = (kinds != SEEN) @ OWN + (kinds == NEW) @ OTHER, []
    for term in predictor.pair_terms:
        if (kept := np.array(term.features.reads) & lacking == 0).any():
            features = _SomeColumns(term.features.name, [0] * kept.sum(), term.features, kept)
            both_ways = term.both_ways and kinds[0] == kinds[1]
            terms.append(replace(term, features=features, both_ways=both_ways))
    return replace(predictor, pair_terms=tuple(terms))


def _regression(predictor: Predictor, rest: Normals, folds: Ints) -> tuple[PairWeights, Normals]:
    """The pair terms' weights beside the `rest` of the latent, and their sum out of `folds`."""
    priors = {term.loading: Prior.lognormal(-1.0, 1.5) for term in predictor.pair_terms}
    learner, regression = ScaleLearner(priors), PairRegression(predictor, np.array(INTERCEPT_SD))
    values = learner.scales.values(learner.scales.start)
    for _ in range(SWEEPS):
        regression.update(rest, values, 0.8)
        values = learner.step(values, regression.gradients)
    unseen = Normals(regression.cross_fitted(values, folds), regression.cavity.variance)
    return regression.weights, unseen


def _scale(likelihood: ValueLikelihood, y: Floats, latent: Normals) -> float:
    """The multiple of the latent's mean that, with some shift, makes `y` likeliest."""
    level, spread = latent.mean.mean(), latent.mean - latent.mean.mean()

    def loss(line: Floats) -> tuple[float, Floats]:
        log_z, slope, _ = likelihood.quickly_tilted(y, line[0] * spread + line[1], latent.variance)
        return -float(log_z.sum()), -np.array([np.vdot(slope, spread), slope.sum()])

    return optimize.minimize(loss, [1, level], jac=True, bounds=[SCALES, (None, None)]).x[0]
