"""From latents to predictions in the data's own terms."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.mixture import Mixture
from mlxgp_pymc.mrgp.ep.sites import Normals
from mlxgp_pymc.mrgp.matrices import chunks
from mlxgp_pymc.mrgp.observations.targets import TrainingSet, covariates_at
from mlxgp_pymc.mrgp.posterior import LatentPosterior
from mlxgp_pymc.mrgp.terms.structure import Predictor


@dataclass(frozen=True)
class Predictive:
    """A mixture over draws for each of m rows.

    Attributes
    ----------
    mean, variance : (draws, m, width)
        Of the latent, with the noise of a real value included.
    weights : (draws, m)
    class_weights : (classes,)
        How much more common each class is at large than among the observations. With None, the
        predictions are of rows that were sampled as the observations were.
    """

    target: TrainingSet
    mean: Floats
    variance: Floats
    weights: Floats
    class_weights: Floats | None = None

    @classmethod
    def of(
        cls,
        target: TrainingSet,
        posterior: LatentPosterior,
        latent: Normals,
        class_weights: Floats | None = None,
    ) -> "Predictive":
        noise = np.reshape(target.noise_variance(posterior.values), (-1, 1, 1))
        weights = np.full(latent.mean.shape[:2], 1 / posterior.draws)
        return cls(target, latent.mean, latent.variance + noise, weights, class_weights)

    def _flat(self) -> tuple[Floats, Floats]:
        width = self.mean.shape[2]
        return self.mean.reshape(-1, width) + self.target.offset, self.variance.reshape(-1, width)

    def mixture(self, column: int = 0) -> Mixture:
        """The distribution of one latent, or of a real value."""
        mean, variance = self.mean[..., column], self.variance[..., column]
        return Mixture(self.weights.T, mean.T, np.sqrt(variance.T))

    def probabilities(self) -> Floats:
        """(m, classes)."""
        each = self.target.likelihood.probabilities(*self._flat())
        by_draw = each.reshape(*self.weights.shape, each.shape[1])
        tilted = np.einsum("dm,dmc->mc", self.weights, by_draw)
        if self.class_weights is not None:
            tilted *= self.class_weights / (tilted @ self.class_weights)[:, None]
        return tilted

    def log_likelihoods(self, y: Floats) -> Floats:
        """log p(y | draw), (draws, m)."""
        tilted = self.target.likelihood.tilted(np.tile(y, len(self.weights)), *self._flat())
        return tilted.log_z.reshape(self.weights.shape)

    def log_density(self, y: Floats) -> Floats:
        """(m,)."""
        if self.class_weights is not None:
            return np.log(self.probabilities()[np.arange(len(y)), y.astype(int)] + 1e-300)
        return special.logsumexp(self.log_likelihoods(y), b=self.weights, axis=0)

    def score(self) -> Floats:
        """What pairs are ranked by, (m,): the probability of true, or the expected value."""
        return self.mixture().mean() if self.target.is_real else self.probabilities()[:, 1]

    def summary(self, level: float) -> dict[str, Floats]:
        """The variables of a prediction, each (m,) or (m, classes)."""
        mixtures = [self.mixture(column) for column in range(self.mean.shape[2])]
        mean = np.column_stack([mixture.mean() for mixture in mixtures])
        sd = np.column_stack([mixture.sd() for mixture in mixtures])
        if len(mixtures) > 1:
            return {"probability": self.probabilities(), "mean": mean, "sd": sd}
        moments = {"mean": mean[:, 0], "sd": sd[:, 0]}
        if self.target.is_real:
            lower, upper = (mixtures[0].quantile((1 + side * level) / 2) for side in (-1, 1))
            return moments | {"lower": lower, "upper": upper}
        both = self.probabilities()
        return {"probability": both[:, 1] if self.target.observed.is_relation else both} | moments


def predictives(
    posterior: LatentPosterior,
    predictor: Predictor,
    rows: Ints,
    covariates: pd.DataFrame | None = None,
    class_weights: Floats | None = None,
    latent: Callable[..., Normals] | None = None,
) -> Iterator[tuple[slice, Predictive]]:
    """The predictions at `rows`, as many at a time as memory comfortably holds.

    `latent` may stand in for `posterior.latent`.
    """
    per_row = posterior.draws * (predictor.width + predictor.rank) if posterior.draws > 1 else 2
    for run in chunks(len(rows), per_row + len(predictor.pair_groups)):
        found = (latent or posterior.latent)(predictor, rows[run], covariates_at(covariates, run))
        yield run, Predictive.of(predictor.target, posterior, found, class_weights)
