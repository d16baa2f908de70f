"""Pictures of a result."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from mlxgp_pymc import display
from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.mrgp.results.predictive import Predictive

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_BARS = 14
BINS = 10


def plot_variance(variances: pd.Series, target: str, ax: "Axes | None") -> "Axes":
    """A bar for each source, coloured by role. The smallest sources share one bar."""
    shares = 100 * variances / variances.sum()
    if len(shares) > MOST_BARS:
        rest = shares.iloc[MOST_BARS - 1 :]
        shares = shares.iloc[: MOST_BARS - 1].copy()
        shares.loc[("several", f"{len(rest)} smaller sources")] = rest.sum()
    ax = display.axes(ax, (7.0, 1.4 + 0.28 * len(shares)))
    roles = shares.index.get_level_values("role")
    for index, role in enumerate(roles.unique()):
        at = np.flatnonzero(roles == role)
        bars = ax.barh(at, shares.iloc[at], color=display.colour(index), label=display.plain(role))
        ax.bar_label(bars, fmt="%.0f%%", padding=3, fontsize="small")
    ax.set_yticks(range(len(shares)), [display.plain(name) for _, name in shares.index])
    ax.set(xlabel="share of the variance (%)", ylim=(len(shares) - 0.4, -0.6))
    ax.set_title(display.plain(f"{target}: variance by source"))
    ax.margins(x=0.1)
    if roles.nunique() > 1:
        ax.legend(frameon=False, loc="lower right")
    return ax


def calibration_points(predictive: Predictive, y: Floats) -> tuple[Floats, Floats]:
    """Stated probabilities, and whether each event happened.

    The events are "true" for a binary value, each class for a multi-class one, and for a real
    value "inside the central interval" at ten levels.
    """
    if predictive.target.is_real:
        mixture, levels = predictive.mixture(), (np.arange(BINS) + 0.5) / BINS
        z = (y[:, None] - mixture.means) / mixture.sds
        below = (mixture.weights * special.ndtr(z)).sum(axis=1)
        return np.tile(levels, len(y)), 1.0 * (np.abs(2 * below - 1)[:, None] < levels).ravel()
    stated = predictive.probabilities()
    happened = 1.0 * (y[:, None] == np.arange(stated.shape[1]))
    first = 1 if stated.shape[1] == 2 else 0
    return stated[:, first:].ravel(), happened[:, first:].ravel()


def plot_calibration(
    stated: Floats, happened: Floats, title: str, is_real: bool, ax: "Axes | None"
) -> "Axes":
    """How often events happened against their stated probability, with 95% Wilson intervals."""
    events = pd.DataFrame({"stated": stated, "happened": happened})
    bins = events.groupby(np.minimum(stated * BINS, BINS - 1).astype(int))
    (x, share), count, z = bins.mean().to_numpy().T, bins.size().to_numpy(), 1.96
    centre = (share + z**2 / (2 * count)) / (1 + z**2 / count)
    half = z * np.sqrt(share * (1 - share) / count + z**2 / (4 * count**2)) / (1 + z**2 / count)
    ax = display.axes(ax, (4.8, 4.8))
    ax.plot([0, 1], [0, 1], color="0.6", linestyle="--", linewidth=1, label="perfect")
    colour = display.colour(0)
    ax.vlines(x, centre - half, centre + half, color=colour, alpha=0.5, label="95% interval")
    ax.plot(x, share, "o-", color=colour, label="observed")
    ax.set(
        xlabel="mass of the central interval" if is_real else "predicted probability",
        ylabel="share of values inside" if is_real else "observed frequency",
        xlim=(-0.02, 1.02),
        ylim=(-0.02, 1.02),
    )
    ax.set_title(display.plain(title))
    ax.legend(frameon=False, loc="upper left")
    return ax
