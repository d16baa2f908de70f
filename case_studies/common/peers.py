"""Other libraries, set up for the case studies' questions."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import ruptures
from hmmlearn.hmm import GaussianHMM


class ClosedHoursHMM(GaussianHMM):
    """hmmlearn's model, with state 1 forbidden at the rows where `closed` is true."""

    closed: np.ndarray

    def _compute_log_likelihood(self, X: np.ndarray) -> np.ndarray:
        log_likelihood = super()._compute_log_likelihood(X)
        log_likelihood[self.closed, 1] = -np.inf
        return log_likelihood


def hmm_with_closed_hours(
    training: pd.DataFrame, sensors: list[str], covariance: str = "diag", starts: int = 5
) -> Callable[[pd.DataFrame], np.ndarray]:
    """Fit two states, keeping the likeliest start. The result gives any recording's P(occupied)."""

    def readings(recording: pd.DataFrame) -> np.ndarray:
        return (
            (recording[sensors] - training[sensors].mean()) / training[sensors].std()
        ).to_numpy()

    def fitted(seed: int) -> ClosedHoursHMM:
        hmm = ClosedHoursHMM(2, covariance, n_iter=100, random_state=seed)
        hmm.closed = training["closed"].to_numpy()
        return hmm.fit(readings(training))

    best = max(map(fitted, range(starts)), key=lambda hmm: hmm.score(readings(training)))

    def occupied(recording: pd.DataFrame) -> np.ndarray:
        best.closed = recording["closed"].to_numpy()
        return best.predict_proba(readings(recording))[:, 1]

    return occupied


def pelt(y: pd.Series) -> list[int]:
    """The rows at which PELT starts a new mean, in standardised `y` with a penalty of 3 log n."""
    filled = y.interpolate(limit_direction="both").to_numpy()
    search = ruptures.KernelCPD("linear")  # PELT with squared error, compiled.
    search.fit((filled - filled.mean()) / filled.std())
    return [int(row) for row in search.predict(pen=3 * np.log(len(y)))[:-1]]
