"""One sweep of the low-rank solver: sites from the posterior, then the reverse, role by role."""

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.mrgp.ep.low_rank.damping import Damping, ScaleGradient, ScaleLearner
from mlxgp_pymc.mrgp.ep.low_rank.messages import LabelMessages, PairMessages, spectral_start
from mlxgp_pymc.mrgp.ep.low_rank.pair_regression import LARGEST_MOVE, PairRegression
from mlxgp_pymc.mrgp.ep.low_rank.pair_sites import EntityMoments
from mlxgp_pymc.mrgp.ep.low_rank.regression import RolePosterior, RolePrior
from mlxgp_pymc.mrgp.ep.sites import Normals
from mlxgp_pymc.mrgp.terms.structure import Component
from mlxgp_pymc.resources import require_memory

# A factor that adds less than this to the leave-one-out log score, for so many sweeps running,
# only chases noise and would never settle. Its loadings are then scaled down for good.
LEAST_GAIN, LEAST_MEAN_GAIN = 10.0, 1e-4
IDLE_SWEEPS, SWITCHED_OFF = 6, 1e-3


class LowRankEP:
    """The state of a fit: sites, `posterior` and hyperparameter `values`.

    `left_out` and `log_evidence` are those of the last sweep.
    """

    left_out: Normals
    log_evidence: float

    def __init__(self, component: Component, values: dict[str, Floats]) -> None:
        (self.predictor,) = component.predictors
        predictor, target = self.predictor, self.predictor.target
        self.values, self.mean_prior = values, component.priors[target.variable("mean")]
        scales = [term.loading for term in predictor.all_terms]
        scales += [target.variable("noise")] if target.is_real else []
        self.learner = ScaleLearner({name: component.priors[name] for name in scales})
        self.damping = Damping(target)
        self.is_idle = np.zeros(predictor.rank, bool)
        self.idle_sweeps = np.zeros(predictor.rank, int)
        of_factors = (component.priors[term.loading] for term in predictor.factor_terms)
        self.may_switch_off = all(not prior.fixed and prior.lower == 0 for prior in of_factors)
        is_individual = [term.covariance.is_individual for term in predictor.factor_terms]
        self.has_only_smooth_factors = predictor.rank and not any(is_individual)
        self.gradients: dict[str, ScaleGradient] = {}
        self.priors = {role: RolePrior(predictor, role, values) for role in predictor.roles}
        self._require_memory()
        self.posterior = {role: self._prior_moments(role) for role in predictor.roles}
        # The mean is a sum of two halves, so that both regressions have an intercept to move.
        self.mean_sd = self.mean_prior.scale / np.sqrt(1 + bool(predictor.pair_terms))
        self.pairs = PairRegression(predictor, self.mean_sd) if predictor.pair_terms else None
        self.messages = self._first_messages(component)

    def _require_memory(self) -> None:
        columns = self.predictor.width + self.predictor.rank
        by_entity = sum(
            p.size * (10 * columns * (1 + self.predictor.rank) + 3 * p.basis.shape[1])
            for p in self.priors.values()
        )
        require_memory(
            8.0 * (by_entity + len(self.predictor.target.y) * (6 * columns + 60)),
            f"Fitting {self.predictor.target.name!r} with {columns} latent values for each entity",
            "Lower `rank`, or use fewer observations.",
        )

    def _prior_moments(self, role: str) -> RolePosterior:
        prior = self.priors[role]
        variance = (prior.scales(self.values, 0 * self.mean_prior.scale) ** 2).sum(axis=0)
        zeros, width = np.zeros((prior.size, prior.columns)), prior.basis.shape[1]
        covariance = prior.covariances(np.tile(variance / 2, (prior.size, 1)))
        weights = np.zeros((width, prior.columns))
        return RolePosterior(zeros, covariance, zeros, weights, np.empty(0))

    def _first_messages(self, component: Component) -> LabelMessages | PairMessages:
        predictor, target = self.predictor, self.predictor.target
        if not target.observed.is_relation:
            return LabelMessages(predictor, self.mean_prior.centre)
        sizes = tuple(predictor.size(role) for role in target.observed.roles)
        factors, signs = spectral_start(predictor, sizes)
        name = target.variable("factor_weights")
        if name in self.values:
            # The data chooses the signs, unless the prior has a view of them.
            is_neutral = component.priors[name].lower < 0 and not self.values[name].any()
            is_free = is_neutral and not component.priors[name].fixed
            signs = self.values[name] = signs if is_free else self.values[name]
        for (role, posterior), start in zip(self.posterior.items(), factors, strict=True):
            level = target.level - self.mean_prior.centre
            posterior.mean[:, 0] = self.priors[role].mean_share * level
            posterior.mean[:, 1:] = start * np.sqrt(posterior.covariance[0].diagonal()[1:])
        if self.has_only_smooth_factors:
            for role, posterior in self.posterior.items():
                # The start must be one that the covariances can express.
                basis = self.priors[role].basis[:, :-1]
                posterior.weights[:-1, 1:] = np.linalg.lstsq(basis, posterior.mean[:, 1:])[0]
                posterior.mean[:, 1:] = basis @ posterior.weights[:-1, 1:]
        return PairMessages(predictor, self.mean_prior.centre, signs, self.pairs)

    def resume(self, earlier: dict[str, RolePosterior]) -> None:
        """Start the first entities of each role from an `earlier` posterior. Others start at 0."""
        for role, old in earlier.items():
            now, count = self.posterior[role], len(old.mean)
            if old.mean.shape[1] == now.mean.shape[1]:
                now.mean[:count], now.mean[count:] = old.mean - old.weights[-1], 0
                now.covariance[:count] = old.covariance

    def sweep(self) -> float:
        """Update each role in turn, and return how much the predictions changed."""
        self.log_evidence = 0.0
        for role, prior in self.priors.items():
            moments = {r: EntityMoments(p.mean, p.covariance) for r, p in self.posterior.items()}
            update = self.messages.update(role, moments, self.values, self.damping.step)
            scales = prior.scales(self.values, self.mean_sd)
            scales[:, self.predictor.width :] *= self.idle_sweeps < IDLE_SWEEPS
            proposal, gradients, log_integral = prior.combine(
                scales, update.precision, update.shift, self.posterior[role].weights
            )
            self.posterior[role] = self._within_trust_region(role, proposal)
            self.gradients |= prior.by_loading(gradients)
            self.log_evidence += log_integral - update.log_overlap
        self.log_evidence += float(update.tilted.log_z.sum())
        self.left_out = update.left_out
        if self.pairs:
            self.log_evidence += self.pairs.log_evidence
            self.gradients |= self.pairs.gradients
        if self.predictor.target.is_real:
            _, slope, curvature = update.tilted
            noise = self.predictor.target.variable("noise")
            variance = self.values[noise] ** 2
            explained, freedom = variance * (slope**2).sum(), variance * curvature.sum()
            self.gradients[noise] = ScaleGradient(explained, freedom)
        if isinstance(self.messages, PairMessages) and self.may_switch_off:
            least = max(LEAST_GAIN, LEAST_MEAN_GAIN * len(self.predictor.target.y))
            self.is_idle = self.messages.factor_gains(update.tilted) < least
        return self.damping.change(update.left_out.mean, update.tilted)

    def _within_trust_region(self, role: str, proposal: RolePosterior) -> RolePosterior:
        """Factors with no individual terms move all entities at once, and would overshoot."""
        target, old = self.predictor.target, self.posterior[role]
        if not (self.has_only_smooth_factors and isinstance(self.messages, PairMessages)):
            return proposal
        latents = []
        for posterior in (self.posterior, self.posterior | {role: proposal}):
            ends = zip(target.observed.roles, target.rows.T, strict=True)
            left, right = (posterior[name].mean[at] for name, at in ends)
            latents.append(left[:, 0] + right[:, 0] + (left * right) @ self.messages.signs)
        share = LARGEST_MOVE / np.abs(latents[1] - latents[0]).max(initial=LARGEST_MOVE)
        return proposal._replace(
            mean=old.mean + share * (proposal.mean - old.mean),
            weights=old.weights + share * (proposal.weights - old.weights),
        )

    def balance(self) -> None:
        """Make the two halves of the mean equal, as they are at the fixed point.

        The data see only their sum, so the sweeps would take hundreds of turns to find that.
        """
        if self.pairs and isinstance(self.messages, PairMessages):
            role, prior = next(iter(self.priors.items()))
            posterior, ends = self.posterior[role], self.messages.ends[role]
            excess = (posterior.weights[-1, 0] - prior.mean_share * self.pairs.weights.mean[-1]) / 2
            posterior.weights[-1, 0] -= excess
            posterior.mean[:, 0] -= excess
            ends.shift[:] -= excess * ends.precision
            self.pairs.move(excess / prior.mean_share)

    def learn(self) -> None:
        """Update the loadings and the noise from the last sweep, and switch off idle factors."""
        before = self.values
        self.values = before | self.learner.step(before, self.gradients)
        was_off = self.idle_sweeps >= IDLE_SWEEPS
        self.idle_sweeps = np.where(was_off | self.is_idle, self.idle_sweeps + 1, 0)
        for name in (term.loading for term in self.predictor.factor_terms):
            kept = np.where(was_off, before[name], SWITCHED_OFF * before[name])
            self.values[name] = np.where(self.idle_sweeps >= IDLE_SWEEPS, kept, self.values[name])

    @property
    def is_deciding(self) -> bool:
        """Whether some factor is idle but not yet switched off."""
        return bool((self.is_idle & (self.idle_sweeps < IDLE_SWEEPS)).any())

    def estimates(self) -> dict[str, Floats]:
        """The hyperparameters, with the posterior mean of the target's mean."""
        role, prior = next(iter(self.priors.items()))
        moved = self.posterior[role].weights[-1, : self.predictor.width] / prior.mean_share
        moved = moved + (self.pairs.weights.mean[-1] if self.pairs else 0)
        mean = self.mean_prior.centre + moved.reshape(self.mean_prior.shape)
        return self.values | {self.predictor.target.variable("mean"): mean}

    def approximate_log_evidence(self, values: Values) -> tuple[float, dict[str, Floats]]:
        """Up to a constant, with its gradients, as some scales or the mean move to `values`."""
        total, gradients = 0.0, {}
        for name, value in values.items():
            if name in self.gradients:
                explained, freedom = self.gradients[name]
                fit = explained * (self.values[name] / value) ** 2
                total -= np.sum(freedom * np.log(np.abs(value)) + fit / 2)
                gradients[name] = (fit - freedom) / value
            else:
                (role, prior), estimate = next(iter(self.priors.items())), self.estimates()[name]
                variance = self.posterior[role].weight_covariance[: self.predictor.width, -1, -1]
                curvature = prior.mean_share**2 / variance.reshape(value.shape) - self.mean_sd**-2
                slope = (estimate - self.mean_prior.centre) / self.mean_prior.scale**2
                gradients[name] = slope - curvature * (value - estimate)
                total += np.sum((value - estimate) * (slope + gradients[name]) / 2)
        return float(total), gradients
