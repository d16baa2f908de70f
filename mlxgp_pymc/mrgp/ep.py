"""Expectation propagation with the whole Gaussian posterior, and its evidence (section 4)."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mrgp.gaussian import EntitySpace, ObservationSpace, space_for
from mlxgp_pymc.mrgp.layout import Layout
from mlxgp_pymc.mrgp.likelihoods import Tilted
from mlxgp_pymc.mrgp.sites import Normal, Sites
from mlxgp_pymc.mrgp.targets import Values

MOST_SWEEPS = 300


class Problem:
    """An additive model at fixed hyperparameters."""

    def __init__(self, layout: Layout, values: Values) -> None:
        self.layout, self.values = layout, values
        self.mean = layout.mean(values)
        self.space: ObservationSpace | EntitySpace = space_for(layout)(
            layout, layout.covariance(values)
        )
        self.unit = layout.join([
            np.full((len(part.target.y), part.width), part.target.unit) for part in layout.parts
        ])  # fmt: skip

    def tilted(self, cavity: Normal) -> list[Tilted]:
        """The tilted moments of each part."""
        pieces = zip(self.layout.parts, *map(self.layout.split, cavity), strict=True)
        return [part.target.tilted(self.values, mean, variance) for part, mean, variance in pieces]

    def matching(self, cavity: Normal, tilted: Sequence[Tilted]) -> Sites:
        slope = self.layout.join([moments.slope for moments in tilted])
        curvature = self.layout.join([moments.curvature for moments in tilted])
        return Sites.matching(cavity, slope, curvature, self.unit)

    def first_sites(self) -> Sites:
        """Sites from the likelihood's curvature at the prior mean."""
        point = Normal(self.mean, np.zeros_like(self.mean))
        return self.matching(point, self.tilted(point))


class State:
    """The posterior that some `sites` give, and the sites that one parallel update proposes."""

    def __init__(self, problem: Problem, sites: Sites) -> None:
        self.problem, self.sites = problem, sites
        self.centred = sites.about(problem.mean)
        copies = zip(self.centred.precision.T, self.centred.shift.T, strict=True)
        self.conditioned = [problem.space.condition(*copy) for copy in copies]
        self.moved = np.column_stack([copy.mean for copy in self.conditioned])
        variance = np.column_stack([copy.variance for copy in self.conditioned])
        self.marginal = Normal(problem.mean + self.moved, variance)
        self.cavity = sites.cavity(self.marginal)
        self.tilted = problem.tilted(self.cavity)
        self.proposal = problem.matching(self.cavity, self.tilted)

    @cached_property
    def residual(self) -> Floats:
        """How far each update would move its marginal's precision and mean, in relative terms."""
        change = Sites(*(new - old for new, old in zip(self.proposal, self.sites, strict=True)))
        precision, shift = change.about(self.marginal.mean)
        variance = self.marginal.variance
        return np.append(precision * variance, shift * np.sqrt(variance))

    @cached_property
    def duals(self) -> Floats:
        """alpha, (size, copies), such that the posterior mean of u is K alpha."""
        return self.problem.layout.design.T @ self.centred.about(self.moved).shift

    @cached_property
    def gains(self) -> list[Floats]:
        """Q for each copy."""
        return [copy.gain() for copy in self.conditioned]

    def log_evidence(self) -> float:
        """EP's approximation to the log of the integral in equation 11."""
        log_determinant = sum(copy.log_determinant for copy in self.conditioned)
        gaussian = 0.5 * (np.vdot(self.centred.shift, self.moved) - log_determinant)
        cavity = Normal(self.cavity.mean - self.problem.mean, self.cavity.variance)
        likelihood = sum(moments.log_z.sum() for moments in self.tilted)
        return float(gaussian + likelihood - self.centred.log_overlap(cavity))

    def gradient(self) -> dict[str, Any]:
        """The gradient of `log_evidence` by each hyperparameter. It is exact at a fixed point."""
        layout, values = self.problem.layout, self.problem.values
        gradient = layout.gradient(values, 0.5 * (self.duals @ self.duals.T - sum(self.gains)))
        for part, (_, slope, curvature) in zip(layout.parts, self.tilted, strict=True):
            mean, noise = part.target.variable("mean"), part.target.variable("noise")
            gradient[mean] = slope.sum(axis=0).reshape(np.shape(values[mean]))
            if part.target.is_real:
                gradient[noise] = values[noise] * (slope**2 - curvature).sum()
        return gradient


def propagate(problem: Problem, sites: Sites, tolerance: float) -> tuple[State, bool]:
    """Update all sites at once until none would move by `tolerance`, and say if that happened."""
    state, step = State(problem, sites), 1.0
    for _ in range(MOST_SWEEPS):
        before = state.residual
        if np.abs(before).max() < tolerance:
            return state, True
        state = State(problem, state.sites.towards(state.proposal, step))
        # The step that would have cancelled the residual, had it changed linearly (Aitken).
        change = before - state.residual
        step = float(np.clip(step * (before @ change) / (change @ change + 1e-300), 0.1, 1.0))
    return state, False
