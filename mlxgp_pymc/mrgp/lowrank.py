"""Fit one target by EP that keeps a Gaussian for each entity, in time linear in the data.

This is the solver for latent factors, and for more labels than the exact solver can hold.
"""

from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.parameters import Parameters
from mlxgp_pymc.mrgp import exact
from mlxgp_pymc.mrgp.beliefs import Beliefs, RolePrior, Usage
from mlxgp_pymc.mrgp.layout import Layout
from mlxgp_pymc.mrgp.matrices import chunks
from mlxgp_pymc.mrgp.messages import (
    LabelMessages,
    Moments,
    PairMessages,
    Update,
    pair_latent,
    spectral_start,
)
from mlxgp_pymc.mrgp.posterior import Fitted, Report
from mlxgp_pymc.mrgp.sites import Normal
from mlxgp_pymc.mrgp.structure import Component, Part
from mlxgp_pymc.progress import track
from mlxgp_pymc.resources import require_memory

MOST_SWEEPS = 200
TOLERANCE = 0.004
LARGEST_STEP = 0.5


def fit(component: Component, progressbar: bool) -> "LowRankPosterior":
    """Sweep until the leave-one-out predictions stop moving, learning the scales on the way."""
    (part,) = component.parts
    sweeper = Sweeper(component, _starting_values(component, progressbar))
    converged, sweeps = False, 0
    for sweeps in track(range(1, MOST_SWEEPS + 1), f"EP: {part.target.name}", show=progressbar):
        if sweeps > 1:
            sweeper.learn()
        if converged := sweeper.sweep() < TOLERANCE:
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
    of_kernels = [name for term in component.parts[0].terms for name in term.source.priors]
    if parameters.slices.keys() & of_kernels and component.learn_from:
        sample = component.additive_subset(component.learn_from)
        learned, _ = exact.Search(sample, Layout(sample.parts), progressbar).run()
        values |= {name: learned[name] for name in of_kernels}
    return values


class Sweeper:
    """The state of the fit: sites, beliefs and hyperparameters."""

    def __init__(self, component: Component, values: dict[str, Floats]) -> None:
        (self.part,) = component.parts
        part, target = self.part, self.part.target
        self.values, self.mean_prior = values, component.priors[target.variable("mean")]
        scales = [term.loading for term in (*part.terms, *part.factor_terms)]
        scales += [target.variable("noise")] * target.is_real
        self.scales = Parameters({name: component.priors[name] for name in scales})
        self.priors = {role: RolePrior(part, role, values) for role in part.roles}
        self._require_memory()
        self.beliefs = {role: self._prior_beliefs(role) for role in part.roles}
        self.messages = self._first_messages(component)
        self.usage: dict[str, Usage] = {}
        self.left_out = Normal(*np.full((2, len(target.y), part.width), np.inf))
        self.log_evidence, self.step, self.last_move = (
            np.nan,
            1.0,
            np.zeros(self.left_out.mean.size),
        )

    def _require_memory(self) -> None:
        columns = self.part.width + self.part.rank
        by_entity = sum(
            p.size * (10 * columns**2 + 3 * p.basis.shape[1]) for p in self.priors.values()
        )
        require_memory(
            8.0 * (by_entity + len(self.part.target.y) * (6 * columns + 60)),
            f"Fitting {self.part.target.name!r} with {columns} latent values for each entity",
            "Lower `rank`, or use fewer observations.",
        )

    def _prior_beliefs(self, role: str) -> Beliefs:
        prior = self.priors[role]
        variance = (prior.scales(self.values, 0 * self.mean_prior.scale) ** 2).sum(axis=0)
        zeros, width = np.zeros((prior.size, prior.columns)), prior.basis.shape[1]
        covariance = np.tile(np.diag(variance / 2), (prior.size, 1, 1))
        return Beliefs(zeros, covariance, zeros, np.zeros((width, prior.columns)), np.empty(0))

    def _first_messages(self, component: Component) -> LabelMessages | PairMessages:
        part, facts = self.part, self.part.target.facts
        if not facts.is_relation:
            return LabelMessages(part, self.mean_prior.centre)
        factors, signs = spectral_start(part, tuple(self.priors[role].size for role in facts.roles))
        name = part.target.variable("factor_weights")
        if name in self.values:
            signs = self.values[name] = self.values[name] if component.priors[name].fixed else signs
        for beliefs, start in zip(self.beliefs.values(), factors, strict=True):
            beliefs.mean[:, 1:] = start * np.sqrt(beliefs.covariance[0].diagonal()[1:])
        return PairMessages(part, self.mean_prior.centre, np.array(signs), self._moments())

    def _moments(self) -> dict[str, Moments]:
        return {role: Moments(b.mean, b.covariance) for role, b in self.beliefs.items()}

    def sweep(self) -> float:
        """Update each role in turn. Returns how far predictions moved, in units of their noise."""
        self.log_evidence = 0.0
        for role, prior in self.priors.items():
            update = self.messages.update(role, self._moments(), self.values, self.step)
            scales = prior.scales(self.values, self.mean_prior.scale)
            self.beliefs[role], usage, log_integral = prior.combine(
                scales, update.precision, update.shift, self.beliefs[role].weights
            )
            explained, freedom = (prior.by_loading(side, self.values) for side in usage)
            self.usage |= {name: Usage(explained[name], freedom[name]) for name in explained}
            self.log_evidence += log_integral - update.log_overlap
        self.log_evidence += update.tilted.log_z.sum()
        return self._finish_sweep(update)

    def _finish_sweep(self, update: Update) -> float:
        target, (_, slope, curvature) = self.part.target, update.tilted
        if target.is_real:
            variance = self.values[target.variable("noise")] ** 2
            usage = Usage(variance * (slope**2).sum(), variance * curvature.sum())
            self.usage[target.variable("noise")] = usage
        is_first = np.isinf(self.left_out.mean).all()
        before, self.left_out = self.left_out.mean, update.left_out
        if is_first:
            self.step = 0.7 if target.facts.symmetric else 1.0
            return np.inf
        information = np.maximum(curvature, 0)
        move = ((update.left_out.mean - before) * np.sqrt(information)).ravel()
        # Moves that undo each other call for shorter steps.
        reverses = move @ self.last_move < -0.3 * np.linalg.norm(move) * np.linalg.norm(
            self.last_move
        )
        self.step = max(0.2, 0.7 * self.step) if reverses else self.step
        self.last_move = move
        return float(np.sqrt(np.mean(move**2))) / self.step

    def learn(self) -> None:
        """Move each scale towards where its evidence and prior balance (MacKay's update)."""
        free = self.scales.free(self.values)
        explained, freedom = (
            self.scales.pull_back(
                free, {name: usage[side] / self.values[name] for name, usage in self.usage.items()}
            )
            for side in (0, 1)
        )
        _, pull = self.scales.log_prior(free)
        calm = self.scales.scale**-2
        ratio = (explained + calm + np.maximum(pull, 0)) / (freedom + calm + np.maximum(-pull, 0))
        step = np.clip(0.5 * np.log(ratio), -LARGEST_STEP, LARGEST_STEP)
        self.values |= self.scales.values(free + step)

    def estimates(self) -> dict[str, Floats]:
        """The hyperparameters, with the posterior mean of the target's mean."""
        role, prior = next(iter(self.priors.items()))
        moved = self.beliefs[role].weights[-1, : self.part.width] / prior.mean_share
        mean = self.mean_prior.centre + moved.reshape(self.mean_prior.shape)
        return self.values | {self.part.target.variable("mean"): mean}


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
