"""Fit one target by EP that keeps a Gaussian for each entity, in time linear in the data.

This is the solver for latent factors, and for more labels than the exact solver can hold.
"""

from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.mrgp import exact
from mlxgp_pymc.mrgp.beliefs import Beliefs, RolePrior
from mlxgp_pymc.mrgp.edges import Moments
from mlxgp_pymc.mrgp.layout import Layout
from mlxgp_pymc.mrgp.matrices import chunks
from mlxgp_pymc.mrgp.messages import (
    pair_latent,
)
from mlxgp_pymc.mrgp.posterior import Fitted, Report
from mlxgp_pymc.mrgp.sites import Normal
from mlxgp_pymc.mrgp.structure import Component, Part
from mlxgp_pymc.mrgp.sweeps import Sweeper
from mlxgp_pymc.progress import track

FEWEST_SWEEPS, MOST_SWEEPS = 5, 300
SWEEPS_BEFORE_LEARNING = 2
FIRST_FACTOR_LOADING = 0.7

# The change in predictions, in units of their noise, at which to stop. Factors can go on
# rotating slowly at no cost, so the tolerance widens as the sweeps go by.
FIRST_TOLERANCE, LAST_TOLERANCE = 0.005, 0.05


def fit(component: Component, progressbar: bool) -> "LowRankPosterior":
    """Sweep until the leave-one-out predictions stop moving, learning the scales on the way."""
    (part,) = component.parts
    sweeper = Sweeper(component, _starting_values(component, progressbar))
    converged, sweeps = False, 0
    for sweeps in track(range(1, MOST_SWEEPS + 1), f"EP: {part.target.name}", show=progressbar):
        if sweeps > SWEEPS_BEFORE_LEARNING:
            sweeper.learn()
        tolerance = np.interp(sweeps, [0, MOST_SWEEPS], [FIRST_TOLERANCE, LAST_TOLERANCE])
        is_still = sweeper.sweep() < float(tolerance)
        if converged := is_still and sweeps >= FEWEST_SWEEPS and not sweeper.is_deciding:
            break
    solver = "low-rank EP" + f" with {part.rank} latent factors" * bool(part.rank)
    report = Report(solver, bool(converged), sweeps, sweeper.log_evidence)
    return LowRankPosterior(
        component, sweeper.estimates(), sweeper.beliefs, sweeper.left_out, report
    )


def _starting_values(component: Component, progressbar: bool) -> dict[str, Floats]:
    """The priors' centres. A user's kernel gets its parameters from exact EP on a sample."""
    parameters = component.parameters
    values = parameters.values(parameters.start)
    (part,) = component.parts
    # Factors that start too small to see a pattern stay at zero, whereas idle large ones shrink.
    for term in part.factor_terms:
        prior = component.priors[term.loading]
        if term.source.is_individual and not prior.fixed and prior.source is None:
            values[term.loading] = np.full(part.rank, FIRST_FACTOR_LOADING * part.target.unit**0.5)
    of_kernels = [name for term in part.terms for name in term.source.priors]
    if parameters.slices.keys() & of_kernels and component.learn_from:
        sample = component.additive_subset(component.learn_from)
        learned, _ = exact.Search(sample, Layout(sample.parts), progressbar).run()
        values |= {name: learned[name] for name in of_kernels}
    return values


class LowRankPosterior(Fitted):
    """Independent Gaussian `beliefs` about the entities of each role."""

    def __init__(
        self,
        component: Component,
        point: dict[str, Floats],
        beliefs: dict[str, Beliefs],
        left_out: Normal,
        report: Report,
    ) -> None:
        self.component, self.point, self.report = component, point, report
        self.beliefs, self._left_out = beliefs, left_out

    def state(self) -> dict[str, Any]:
        return {
            "point": self.point,
            "beliefs": {role: tuple(beliefs) for role, beliefs in self.beliefs.items()},
            "left_out": tuple(self._left_out),
            "report": tuple(self.report),
        }

    @classmethod
    def restore(cls, component: Component, state: dict[str, Any]) -> "LowRankPosterior":
        beliefs = {role: Beliefs(*arrays) for role, arrays in state["beliefs"].items()}
        left_out, report = Normal(*state["left_out"]), Report(*state["report"])
        return cls(component, state["point"], beliefs, left_out, report)

    def _moments(self, part: Part, role: str) -> Moments:
        beliefs = self.beliefs[role]
        known = Moments(beliefs.mean, beliefs.covariance)
        if part.size(role) == len(known.mean):
            return known
        prior = RolePrior(part, role, self.point)
        new = prior.unobserved(prior.scales(self.point, np.zeros(1)), beliefs, len(known.mean))
        return Moments(*map(np.concatenate, zip(known, new, strict=True)))

    def latent(self, part: Part, rows: Ints) -> Normal:
        ends = [self._moments(part, role) for role in part.target.facts.roles]
        if len(ends) == 1:
            variance = np.einsum("nkk->nk", ends[0].covariance)[rows[:, 0]]
            mean = ends[0].mean[rows[:, 0]]
        else:
            signs = np.array(self.signs(part)[0])
            runs = chunks(len(rows), 2 * part.rank + 8)
            pieces = [pair_latent(rows[run], ends[0], ends[1], signs) for run in runs]
            mean, variance = map(np.concatenate, zip(*pieces, strict=True))
        centre = self.component.priors[part.target.variable("mean")].centre
        return Normal((centre + mean)[None], variance[None])

    def embedding(self, part: Part, role: str) -> Floats:
        return self._moments(part, role).mean[None]

    def duals(self, part: Part, role: str) -> Floats:
        return self.beliefs[role].duals

    def left_out(self, part: Part) -> Normal:
        return self._left_out
