"""Fit an additive model by EP, learn its hyperparameters (equation 11), and predict."""

import itertools
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.hierarchy import LARGEST_LOSS
from mlxgp_pymc.gp.optimise import Maximum, maximise
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.mrgp.ep.exact.conditioning import space_for
from mlxgp_pymc.mrgp.ep.exact.prior import AdditivePrior, EffectBlock, blocks_of, covariance_between
from mlxgp_pymc.mrgp.ep.exact.propagation import AdditiveModel, EPState, propagate
from mlxgp_pymc.mrgp.ep.sites import EPSites, Normals
from mlxgp_pymc.mrgp.matrices import chunks
from mlxgp_pymc.mrgp.posterior import EPPosterior, EPReport
from mlxgp_pymc.mrgp.records import record
from mlxgp_pymc.mrgp.terms.structure import Component, Predictor
from mlxgp_pymc.progress import track
from mlxgp_pymc.resources import require_memory

SEARCH_TOLERANCE, FINAL_TOLERANCE = 1e-3, 1e-5
ENTITIES_AT_ONCE = 4000


def fit(component: Component) -> "ExactPosterior":
    """Maximise the evidence times the priors, then run EP to convergence there."""
    additive = _checked_prior(component)
    size = component.learn_from
    sample = additive
    if size and any(len(predictor.target.y) > size for predictor in component.predictors):
        sample = AdditivePrior(component.additive_subset(size).predictors)
    best, sites = maximise_evidence(component, sample)
    model = AdditiveModel(additive, best.values)
    start = (sample is additive and sites) or model.first_sites()
    state, settled = propagate(model, start, FINAL_TOLERANCE)
    solver = f"EP in {space_for(additive).name}"
    report = EPReport(solver, best.converged and settled, best.steps, state.log_evidence())
    posterior = ExactPosterior(component, best.values, report, state.sites)
    posterior.solved = state
    return posterior


def _checked_prior(component: Component) -> AdditivePrior:
    additive = AdditivePrior(component.predictors)
    sizes = {t.covariance: len(block.entities) for block in additive.blocks for t in block.terms}
    cells = (6 + 3 * additive.copies) * additive.size**2 + sum(n**2 for n in sizes.values())
    require_memory(
        8.0 * cells + 600.0 * additive.count,
        f"Exact EP on {additive.count:,} observations of {additive.size:,} latent values",
        'Use structure="auto", which moves to a low-rank solver.',
    )
    return additive


def maximise_evidence(
    component: Component, additive: AdditivePrior
) -> tuple[Maximum, EPSites | None]:
    """The hyperparameters' mode, and the last sites. Each step runs EP from those before."""
    names = ", ".join(predictor.target.name for predictor in component.predictors)
    progress, sites = track(itertools.count(), f"EP: {names}"), None

    def log_evidence(values: Values) -> tuple[float, dict[str, Any]]:
        nonlocal sites
        next(progress)
        try:
            model = AdditiveModel(additive, values)
            state, settled = propagate(model, sites or model.first_sites(), SEARCH_TOLERANCE)
        except np.linalg.LinAlgError:  # The line search has gone too far, and can step back.
            return -LARGEST_LOSS, {}
        sites = state.sites if settled else sites
        return state.log_evidence(), state.gradient()

    with closing(progress):  # type: ignore[type-var]
        return maximise(component.parameters, log_evidence), sites


@record
@dataclass(eq=False)
class ExactPosterior(EPPosterior):
    """The Gaussian that EP's `sites` give."""

    sites: EPSites

    @cached_property
    def solved(self) -> EPState:
        additive = AdditivePrior(self.component.predictors)
        return EPState(AdditiveModel(additive, self.point), self.sites)

    def latent(
        self, predictor: Predictor, rows: Ints, covariates: pd.DataFrame | None = None
    ) -> Normals:
        additive = self.solved.model.additive
        mean, variance = np.empty((2, len(rows), predictor.width))
        is_relation = predictor.target.observed.is_relation
        runs = list(chunks(len(rows), ENTITIES_AT_ONCE / 2 if is_relation else additive.size))
        if is_relation and sum(len(np.unique(end)) for end in rows.T) <= ENTITIES_AT_ONCE:
            runs = [slice(None)]
        channels = range(predictor.width // additive.copies if len(rows) else 0)
        for run, channel in itertools.product(runs, channels):
            at = run, slice(channel, channel + additive.copies)
            mean[at], variance[at] = self._moments(predictor, rows[run], channel)
        mean += self.point[predictor.target.variable("mean")]
        return Normals(mean[None], np.maximum(variance, 0)[None])

    def _moments(self, predictor: Predictor, rows: Ints, channel: int) -> tuple[Floats, Floats]:
        """The mean and variance of the summed effects at `rows`, (m, copies)."""
        state, values = self.solved, self.point
        blocks, places = blocks_of(predictor, rows, channel)
        cross = covariance_between(blocks, state.model.additive.blocks, values)
        mean = (cross @ state.duals)[places].sum(axis=1)
        if rows.shape[1] == 1:
            prior = blocks[0].prior_variance(values)
            learned = [np.einsum("ij,ij->i", cross @ gain, cross) for gain in state.gains]
            return mean, (prior[:, None] - np.column_stack(learned))[places[:, 0]]
        joint = covariance_between(blocks, blocks, values) - cross @ state.gains[0] @ cross.T
        return mean, joint[places[:, :, None], places[:, None, :]].sum(axis=(1, 2))[:, None]

    def _blocks(self, predictor: Predictor, role: str) -> list[EffectBlock]:
        additive = self.solved.model.additive
        terms = tuple(term for term in predictor.terms if term.role == role)
        return [effects for effects in additive.blocks if effects.terms == terms]

    def embedding(self, predictor: Predictor, role: str) -> Floats:
        state, blocks = self.solved, self._blocks(predictor, role)
        everyone, observed = np.arange(predictor.size(role)), state.model.additive.blocks
        pieces = []
        for run in chunks(len(everyone), state.model.additive.size):
            some, place = everyone[run], slice(0, len(everyone[run]))
            asked = (effects._replace(entities=some, place=place) for effects in blocks)
            crosses = (covariance_between([effects], observed, self.point) for effects in asked)
            pieces.append(np.hstack([cross @ state.duals for cross in crosses]))
        return np.vstack(pieces)[None]

    def duals(self, predictor: Predictor, role: str) -> Floats:
        blocks = self._blocks(predictor, role)
        duals = np.zeros((predictor.size(role), predictor.width))
        duals[blocks[0].entities] = np.hstack([self.solved.duals[block.place] for block in blocks])
        return duals

    def left_out(self, predictor: Predictor) -> Normals:
        at = self.component.predictors.index(predictor)
        return Normals(*(self.solved.model.additive.split(side)[at] for side in self.solved.cavity))
