"""A set of named priors, seen as one unconstrained vector."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.gp.priors import Prior, constrain, unconstrain

type Values = Mapping[str, Any]


class Parameters:
    """Maps between named values and the unconstrained vector of those that are not fixed.

    Attributes
    ----------
    start, scale : (size,)
        The priors' centres and spreads on the unconstrained scale.
    slices
        Where each name that is not fixed lies in the unconstrained vector.
    """

    def __init__(self, priors: Mapping[str, Prior]) -> None:
        self.priors = dict(priors)
        learned = {name: prior for name, prior in self.priors.items() if not prior.fixed}
        self.slices = _slices(learned)
        self.start = _joined([prior.centre for prior in learned.values()])
        self.scale = _joined([prior.scale for prior in learned.values()])
        self.size = len(self.start)
        self.is_hierarchical = any(prior.is_hierarchical for prior in learned.values())
        self._places = {
            name: (..., place if self.priors[name].shape else place.start)
            for name, place in _slices(self.priors).items()
        }
        self._flat = _joined([prior.centre for prior in self.priors.values()])
        self._is_learned = _joined([prior.scale for prior in self.priors.values()]) > 0
        lower = _joined([np.full(prior.size, prior.lower) for prior in learned.values()])
        self.is_bounded = np.isfinite(lower)
        self._is_log = lower == 0
        # Plain Normal and LogNormal priors are handled for the whole vector at once.
        self._unusual = [
            name
            for name, prior in learned.items()
            if prior.source is not None or prior.upper < np.inf or prior.lower not in (0, -np.inf)
        ]
        self._log_normaliser = -np.log(np.sqrt(2 * np.pi) * self.scale)
        self._total_normaliser = float(self._log_normaliser.sum())

    def flat(self, unconstrained: Floats) -> Floats:
        """All values, fixed ones included, end to end: (..., size) to (..., total size)."""
        learned = np.exp(unconstrained, out=np.array(unconstrained, float), where=self._is_log)
        for name in self._unusual:
            prior, place = self.priors[name], self.slices[name]
            learned[..., place] = constrain(unconstrained[..., place], prior.lower, prior.upper)
        if self.size == len(self._flat):
            return learned
        flat = np.empty((*unconstrained.shape[:-1], len(self._flat)))
        flat[...] = self._flat
        flat[..., self._is_learned] = learned
        return flat

    def named(self, flat: Floats) -> dict[str, Floats]:
        """Split what `flat` returned by name."""
        return {name: flat[place] for name, place in self._places.items()}

    def values(self, unconstrained: Floats) -> dict[str, Floats]:
        """Every value by name. Leading axes of `unconstrained` are kept."""
        return self.named(self.flat(unconstrained))

    def unconstrained(self, values: Mapping[str, ArrayLike]) -> Floats:
        """The inverse of `values`."""
        parts = []
        for name in self.slices:
            prior = self.priors[name]
            part = unconstrain(np.asarray(values[name], float), prior.lower, prior.upper)
            parts.append(part if prior.shape else part[..., None])
        return np.concatenate(parts, axis=-1) if parts else np.empty(0)

    def log_prior(self, unconstrained: Floats) -> tuple[float, Floats]:
        """The log density of the unconstrained vector, Jacobian included, and its gradient."""
        standard = (unconstrained - self.start) / self.scale
        if not self._unusual:
            return self._total_normaliser - 0.5 * float(standard @ standard), -standard / self.scale
        terms, gradient = self._log_normaliser - 0.5 * standard**2, -standard / self.scale
        for name in self._unusual:
            if density := self.priors[name].exact_log_density:
                place = self.slices[name]
                total, gradient[place] = density(unconstrained[place])
                terms[place] = total / self.priors[name].size
        return float(terms.sum()), gradient

    def pull_back(self, unconstrained: Floats, gradients: Mapping[str, ArrayLike]) -> Floats:
        """Turn gradients by value into one by the vector. Absent names count as zero."""
        values, pulled = self.values(unconstrained), np.zeros(self.size)
        for name in self.slices.keys() & gradients.keys():
            prior = self.priors[name]
            to_bounds = values[name] - prior.lower, prior.upper - values[name]
            gaps = [gap for gap in to_bounds if np.isfinite(gap).all()]
            slope = np.prod(gaps, axis=0) / (prior.upper - prior.lower if len(gaps) == 2 else 1)
            pulled[self.slices[name]] = slope * np.asarray(gradients[name])
        return pulled

    def draw(self, rng: np.random.Generator) -> Floats:
        """A vector from the Normal summary of the priors, which disperses starting points."""
        return self.start + self.scale * rng.standard_normal(self.size)


def _slices(priors: Mapping[str, Prior]) -> dict[str, slice]:
    ends = np.cumsum([prior.size for prior in priors.values()], dtype=int).tolist()
    return {
        name: slice(end - prior.size, end)
        for (name, prior), end in zip(priors.items(), ends, strict=True)
    }


def _joined(arrays: list[Floats]) -> Floats:
    return np.concatenate([np.empty(0), *map(np.ravel, arrays)])
