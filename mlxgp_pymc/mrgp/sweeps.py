"""One sweep of the low-rank solver: sites from beliefs, then beliefs from sites, role by role."""

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.parameters import Parameters
from mlxgp_pymc.mrgp.beliefs import Beliefs, RolePrior
from mlxgp_pymc.mrgp.edges import Moments
from mlxgp_pymc.mrgp.messages import LabelMessages, PairMessages, spectral_start
from mlxgp_pymc.mrgp.pacing import Monitor, ScaleLearner, Usage
from mlxgp_pymc.mrgp.sites import Normal
from mlxgp_pymc.mrgp.structure import Component
from mlxgp_pymc.resources import require_memory

# A factor that adds less than this to the leave-one-out log score, for so many sweeps running,
# only chases noise and would never settle. Its loadings are then scaled down for good.
LEAST_GAIN, LEAST_MEAN_GAIN = 10.0, 1e-4
IDLE_SWEEPS, SWITCHED_OFF = 6, 1e-3


class Sweeper:
    """The state of a fit: sites, `beliefs` and hyperparameter `values`.

    `left_out` and `log_evidence` are those of the last sweep.
    """

    left_out: Normal
    log_evidence: float

    def __init__(self, component: Component, values: dict[str, Floats]) -> None:
        (self.part,) = component.parts
        part, target = self.part, self.part.target
        self.values, self.mean_prior = values, component.priors[target.variable("mean")]
        scales = [term.loading for term in (*part.terms, *part.factor_terms)]
        scales += [target.variable("noise")] * target.is_real
        self.learner = ScaleLearner(Parameters({name: component.priors[name] for name in scales}))
        self.monitor = Monitor(target)
        self.is_idle, self.idle_sweeps = np.zeros(part.rank, bool), np.zeros(part.rank, int)
        of_factors = (component.priors[term.loading] for term in part.factor_terms)
        self.may_switch_off = all(not prior.fixed and prior.lower == 0 for prior in of_factors)
        self.usage: dict[str, Usage] = {}
        self.priors = {role: RolePrior(part, role, values) for role in part.roles}
        self._require_memory()
        self.beliefs = {role: self._prior_beliefs(role) for role in part.roles}
        self.messages = self._first_messages(component)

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
        part, target = self.part, self.part.target
        if not target.facts.is_relation:
            return LabelMessages(part, self.mean_prior.centre)
        sizes = tuple(part.size(role) for role in target.facts.roles)
        factors, signs = spectral_start(part, sizes)
        name = target.variable("factor_weights")
        if name in self.values:
            signs = self.values[name] = self.values[name] if component.priors[name].fixed else signs
        for (role, beliefs), start in zip(self.beliefs.items(), factors, strict=True):
            beliefs.mean[:, 0] = self.priors[role].mean_share * (
                target.level - self.mean_prior.centre
            )
            beliefs.mean[:, 1:] = start * np.sqrt(beliefs.covariance[0].diagonal()[1:])
        return PairMessages(part, self.mean_prior.centre, signs)

    def sweep(self) -> float:
        """Update each role in turn, and return how much the predictions changed."""
        self.log_evidence = 0.0
        for role, prior in self.priors.items():
            moments = {name: Moments(b.mean, b.covariance) for name, b in self.beliefs.items()}
            update = self.messages.update(role, moments, self.values, self.monitor.step)
            scales = prior.scales(self.values, self.mean_prior.scale)
            scales[:, self.part.width :] *= self.idle_sweeps < IDLE_SWEEPS
            self.beliefs[role], usage, log_integral = prior.combine(
                scales, update.precision, update.shift, self.beliefs[role].weights
            )
            explained, freedom = (prior.by_loading(side, self.values) for side in usage)
            self.usage |= {name: Usage(explained[name], freedom[name]) for name in explained}
            self.log_evidence += log_integral - update.log_overlap
        self.log_evidence += float(update.tilted.log_z.sum())
        self.left_out = update.left_out
        if self.part.target.is_real:
            _, slope, curvature = update.tilted
            noise = self.part.target.variable("noise")
            variance = self.values[noise] ** 2
            self.usage[noise] = Usage(variance * (slope**2).sum(), variance * curvature.sum())
        if isinstance(self.messages, PairMessages) and self.may_switch_off:
            least = max(LEAST_GAIN, LEAST_MEAN_GAIN * len(self.part.target.y))
            self.is_idle = self.messages.factor_gains(update.tilted) < least
        return self.monitor.change(update.left_out.mean, update.tilted)

    def learn(self) -> None:
        """Update the loadings and the noise from the last sweep, and switch off idle factors."""
        before, self.values = self.values, self.values | self.learner.step(self.values, self.usage)
        was_off = self.idle_sweeps >= IDLE_SWEEPS
        self.idle_sweeps = np.where(was_off | self.is_idle, self.idle_sweeps + 1, 0)
        for name in (term.loading for term in self.part.factor_terms):
            kept = np.where(was_off, before[name], SWITCHED_OFF * before[name])
            self.values[name] = np.where(self.idle_sweeps >= IDLE_SWEEPS, kept, self.values[name])

    @property
    def is_deciding(self) -> bool:
        """Whether some factor is idle but not yet switched off."""
        return bool((self.is_idle & (self.idle_sweeps < IDLE_SWEEPS)).any())

    def estimates(self) -> dict[str, Floats]:
        """The hyperparameters, with the posterior mean of the target's mean."""
        role, prior = next(iter(self.priors.items()))
        moved = self.beliefs[role].weights[-1, : self.part.width] / prior.mean_share
        mean = self.mean_prior.centre + moved.reshape(self.mean_prior.shape)
        return self.values | {self.part.target.variable("mean"): mean}
