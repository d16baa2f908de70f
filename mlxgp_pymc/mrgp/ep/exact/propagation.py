"""Expectation propagation with the whole Gaussian posterior, and its evidence (section 4).

All sites are updated at once (van Gerven et al. 2009). Arrays over observations are (m, copies).
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.mrgp.ep.exact.conditioning import space_for
from mlxgp_pymc.mrgp.ep.exact.prior import AdditivePrior
from mlxgp_pymc.mrgp.ep.sites import EPSites, Normals
from mlxgp_pymc.mrgp.likelihoods import Tilted

MOST_SWEEPS = 300


class AdditiveModel:
    """An additive model at fixed hyperparameters."""

    def __init__(self, additive: AdditivePrior, values: Values) -> None:
        self.additive, self.values = additive, values
        self.mean = additive.mean(values)
        self.space = space_for(additive)(additive, additive.covariance(values))
        units = [np.full((len(p.target.y), p.width), p.target.unit) for p in additive.predictors]
        self.unit = additive.join(units)

    def tilted(self, cavity: Normals) -> list[Tilted]:
        """The tilted moments of each predictor."""
        pieces = zip(self.additive.predictors, *map(self.additive.split, cavity), strict=True)
        return [p.target.tilted(self.values, mean, variance) for p, mean, variance in pieces]

    def matching(self, cavity: Normals, tilted: Sequence[Tilted]) -> EPSites:
        slope = self.additive.join([moments.slope for moments in tilted])
        curvature = self.additive.join([moments.curvature for moments in tilted])
        return EPSites.matching(cavity, slope, curvature, self.unit)

    def first_sites(self) -> EPSites:
        """Sites from the likelihood's curvature at the prior mean."""
        point = Normals(self.mean, np.zeros_like(self.mean))
        return self.matching(point, self.tilted(point))


class EPState:
    """The posterior that some `sites` give, and the sites that one parallel update proposes."""

    def __init__(self, model: AdditiveModel, sites: EPSites) -> None:
        self.model, self.sites = model, sites
        self.centred = sites.about(model.mean)
        copies = zip(self.centred.precision.T, self.centred.shift.T, strict=True)
        self.conditioned = [model.space.condition(*copy) for copy in copies]
        self.moved = np.column_stack([copy.mean for copy in self.conditioned])
        variance = np.column_stack([copy.variance for copy in self.conditioned])
        self.marginal = Normals(model.mean + self.moved, variance)
        self.cavity = sites.cavity(self.marginal)
        self.tilted = model.tilted(self.cavity)
        self.proposal = model.matching(self.cavity, self.tilted)
        if model.additive.copies > 1:
            # Moving all classes alike changes no likelihood, so at the fixed point their moves sum
            # to zero. Sites on single classes would take hundreds of sweeps to find that.
            self.proposal = self.proposal.about(self.moved.mean(axis=1, keepdims=True))

    @cached_property
    def residual(self) -> Floats:
        """How far each update would move its marginal's precision and mean, in relative terms."""
        change = EPSites(*(new - old for new, old in zip(self.proposal, self.sites, strict=True)))
        precision, shift = change.about(self.marginal.mean)
        variance = self.marginal.variance
        return np.append(precision * variance, shift * np.sqrt(variance))

    @cached_property
    def duals(self) -> Floats:
        """alpha, (size, copies), such that the posterior mean of u is K alpha."""
        return self.model.additive.design.T @ self.centred.about(self.moved).shift

    @cached_property
    def gains(self) -> list[Floats]:
        """Q for each copy."""
        return [copy.gain() for copy in self.conditioned]

    def log_evidence(self) -> float:
        """EP's approximation to the log of the integral in equation 11."""
        log_determinant = sum(copy.log_determinant for copy in self.conditioned)
        gaussian = 0.5 * (np.vdot(self.centred.shift, self.moved) - log_determinant)
        cavity = Normals(self.cavity.mean - self.model.mean, self.cavity.variance)
        likelihood = sum(moments.log_z.sum() for moments in self.tilted)
        return float(gaussian + likelihood - self.centred.log_overlap(cavity))

    def gradient(self) -> dict[str, Any]:
        """The gradient of `log_evidence` by each hyperparameter. It is exact at a fixed point."""
        additive, values = self.model.additive, self.model.values
        gradient = additive.gradient(values, 0.5 * (self.duals @ self.duals.T - sum(self.gains)))
        for predictor, (_, slope, curvature) in zip(additive.predictors, self.tilted, strict=True):
            mean, noise = predictor.target.variable("mean"), predictor.target.variable("noise")
            gradient[mean] = slope.sum(axis=0).reshape(np.shape(values[mean]))
            if predictor.target.is_real:
                gradient[noise] = values[noise] * (slope**2 - curvature).sum()
        return gradient


def propagate(model: AdditiveModel, sites: EPSites, tolerance: float) -> tuple[EPState, bool]:
    """Update all sites at once until none would move by `tolerance`, and say if that happened."""
    state, step = EPState(model, sites), 1.0
    for _ in range(MOST_SWEEPS):
        before = state.residual
        if np.abs(before).max() < tolerance:
            return state, True
        state = EPState(model, state.sites.towards(state.proposal, step))
        # The step that would have cancelled the residual, had it changed linearly (Aitken).
        change = before - state.residual
        step = float(np.clip(step * (before @ change) / (change @ change + 1e-300), 0.1, 1.0))
    return state, False
