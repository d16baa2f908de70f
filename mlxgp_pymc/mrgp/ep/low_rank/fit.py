"""Fit one target by EP that keeps a Gaussian for each entity, in time linear in the data.

This is the solver for latent factors, and for more labels than the exact solver can hold.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.optimise import maximise
from mlxgp_pymc.gp.parameters import Parameters
from mlxgp_pymc.gp.priors import Prior
from mlxgp_pymc.mrgp.ep.exact.fit import maximise_evidence
from mlxgp_pymc.mrgp.ep.exact.prior import AdditivePrior
from mlxgp_pymc.mrgp.ep.low_rank.messages import pair_latent
from mlxgp_pymc.mrgp.ep.low_rank.pair_regression import PairWeights
from mlxgp_pymc.mrgp.ep.low_rank.pair_sites import EntityMoments
from mlxgp_pymc.mrgp.ep.low_rank.regression import RolePosterior, RolePrior
from mlxgp_pymc.mrgp.ep.low_rank.sweeps import LowRankEP
from mlxgp_pymc.mrgp.ep.sites import Normals
from mlxgp_pymc.mrgp.matrices import chunks
from mlxgp_pymc.mrgp.posterior import EPPosterior, EPReport, LatentPosterior
from mlxgp_pymc.mrgp.records import record
from mlxgp_pymc.mrgp.terms.structure import Component, Predictor
from mlxgp_pymc.progress import track

FEWEST_SWEEPS, MOST_SWEEPS = 5, 300
SWEEPS_BEFORE_LEARNING = 2
FIRST_INDIVIDUAL_LOADING, FIRST_FACTOR_BOOST = 0.7, 6.0

# The change in predictions, in units of their noise, at which to stop. Factors can go on
# rotating slowly at no cost, so the tolerance widens as the sweeps go by.
FIRST_TOLERANCE, LAST_TOLERANCE = 0.005, 0.05
# The widest holds at once if the log evidence has moved by less than these in two sweeps.
FLAT_EVIDENCE, FLAT_BY_OBSERVATION = 3.0, 3e-4


def fit(component: Component, start: LatentPosterior | None) -> "LowRankPosterior":
    """The posterior, with the hyperparameters learned on the way.

    The sweeps know a Normal prior on the mean, and independent priors on scales. Under any other,
    a first run approximates the likelihood, and a second holds them at their mode given that.
    """
    (predictor,), priors = component.predictors, dict(component.priors)
    earlier = start.roles if isinstance(start, LowRankPosterior) else {}
    target, mean = predictor.target, predictor.target.variable("mean")
    unusual = {name: prior for name, prior in priors.items() if prior.is_hierarchical}
    if not priors[mean].fixed and (priors[mean].source is not None or priors[mean].lower == 0):
        unusual[mean], priors[mean] = priors[mean], target.priors()[mean]
    solver, report = _converge(replace(component, priors=priors), earlier)
    if unusual := {n: prior for n, prior in unusual.items() if n in solver.gradients or n == mean}:
        best = maximise(Parameters(unusual), solver.approximate_log_evidence)
        priors |= {name: Prior.normal(value, 0.0) for name, value in best.values.items()}
        solver, report = _converge(replace(component, priors=priors), earlier)
    weights = solver.pairs.weights if solver.pairs else None
    gaussians = solver.posterior, weights, solver.left_out
    return LowRankPosterior(component, solver.estimates(), report, priors[mean].centre, *gaussians)


def _converge(
    component: Component, earlier: dict[str, RolePosterior]
) -> tuple[LowRankEP, EPReport]:
    """Sweep until the leave-one-out predictions stop moving."""
    (predictor,) = component.predictors
    solver = LowRankEP(component, _starting_values(component))
    solver.resume(earlier)
    flat = min(FLAT_EVIDENCE, FLAT_BY_OBSERVATION * len(predictor.target.y))
    if any(term.covariance.is_individual for term in predictor.terms):
        flat = 0.0  # Individual factors go on improving across such plateaus.
    history: list[float] = []
    converged, sweeps, title = False, 0, f"EP: {predictor.target.name}"
    for sweeps in track(range(1, MOST_SWEEPS + 1), title):
        if sweeps > SWEEPS_BEFORE_LEARNING:
            solver.learn()
            solver.balance()
        tolerance = np.interp(sweeps, [0, MOST_SWEEPS], [FIRST_TOLERANCE, LAST_TOLERANCE])
        change = solver.sweep()
        history.append(solver.log_evidence)
        is_flat = change < LAST_TOLERANCE and max(history[-3:]) - min(history[-3:]) < flat
        is_still = change < float(tolerance) or is_flat
        if converged := is_still and sweeps >= FEWEST_SWEEPS and not solver.is_deciding:
            break
    name = "low-rank EP" + f" with {predictor.rank} latent factors" * bool(predictor.rank)
    return solver, EPReport(name, bool(converged), sweeps, solver.log_evidence)


def _starting_values(component: Component) -> dict[str, Floats]:
    """The priors' centres. A user's kernel gets its parameters from exact EP on a sample."""
    parameters = component.parameters
    values = parameters.values(parameters.start)
    (predictor,) = component.predictors
    # Factors that start too small to see a pattern stay at zero, whereas idle large ones shrink.
    for term in predictor.factor_terms:
        prior = component.priors[term.loading]
        if not prior.fixed and prior.source is None:
            individual = np.full(prior.shape, FIRST_INDIVIDUAL_LOADING * predictor.target.unit**0.5)
            boosted = FIRST_FACTOR_BOOST * values[term.loading]
            values[term.loading] = individual if term.covariance.is_individual else boosted
    of_kernels = [name for term in predictor.terms for name in term.covariance.priors]
    if parameters.slices.keys() & of_kernels and component.learn_from:
        sample = component.additive_subset(component.learn_from)
        best, _ = maximise_evidence(sample, AdditivePrior(sample.predictors))
        values |= {name: best.values[name] for name in of_kernels}
    return values


@record
@dataclass(eq=False)
class LowRankPosterior(EPPosterior):
    """Independent Gaussians over the entities of each role, and over the pair terms' weights.

    The latents that they add up to are measured from `centre`.
    """

    centre: Floats
    roles: dict[str, RolePosterior]
    pair_weights: PairWeights | None
    cavity: Normals

    def _moments(self, predictor: Predictor, role: str) -> EntityMoments:
        posterior = self.roles[role]
        known = EntityMoments(posterior.mean, posterior.covariance)
        if predictor.size(role) == len(known.mean):
            return known
        prior = RolePrior(predictor, role, self.point)
        new = prior.unobserved(prior.scales(self.point, np.zeros(1)), posterior, len(known.mean))
        return EntityMoments(*map(np.concatenate, zip(known, new, strict=True)))

    def latent(
        self, predictor: Predictor, rows: Ints, covariates: pd.DataFrame | None = None
    ) -> Normals:
        ends = [self._moments(predictor, role) for role in predictor.target.observed.roles]
        if len(ends) == 1:
            variance = ends[0].covariance[rows[:, 0], :, 0]
            mean = ends[0].mean[rows[:, 0]]
        else:
            signs = np.array(self.signs(predictor)[0])
            runs = chunks(len(rows), 2 * predictor.rank + 8)
            pieces = [pair_latent(rows[run], ends[0], ends[1], signs) for run in runs]
            mean, variance = map(np.concatenate, zip(*pieces, strict=True))
        if self.pair_weights and predictor.pair_terms:
            pairs = self.pair_weights.marginals(predictor.design(rows, covariates))
            mean, variance = mean + pairs.mean, variance + pairs.variance
        return Normals((self.centre + mean)[None], variance[None])

    def embedding(self, predictor: Predictor, role: str) -> Floats:
        return self._moments(predictor, role).mean[None]

    def duals(self, predictor: Predictor, role: str) -> Floats:
        return self.roles[role].duals

    def fields(self) -> dict[str, Floats]:
        (predictor,), means = self.component.predictors, super().fields()
        if self.pair_weights:
            for at, term in enumerate(predictor.pair_terms):
                weights = self.pair_weights.mean[:-1][predictor.pair_groups == at]
                means[term.field] = weights / self.point[term.loading]
        return means

    def left_out(self, predictor: Predictor) -> Normals:
        return self.cavity
