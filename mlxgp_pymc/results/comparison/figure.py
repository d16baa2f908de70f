"""The picture of a comparison."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from mlxgp_pymc import display
from mlxgp_pymc.results.comparison.answers import (
    NARROW_SD,
    NOTABLE_RISK,
    RISK_RATIO,
    TAILS,
    Answers,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_ESTIMATES = 30
SHADE: dict[str, Any] = {"color": "0.9", "linewidth": 0, "zorder": 0}


def draw_comparison(answers: Answers, title: str, ax: "Axes | None") -> "Figure":
    """A panel for each kind of answer, side by side, in the place of `ax` or in a new figure."""
    height = max(4.8, 1.8 + 0.22 * min(len(answers.estimates), MOST_ESTIMATES))
    whole: Any = display.axes(ax, (13.0, height))
    figure, place = whole.get_figure(root=True), whole.get_subplotspec()
    whole.remove()
    drawings = [_estimates, _confidence, _spreads]
    if not answers.probabilities:
        drawings.remove(_confidence)
    panels = [figure.add_subplot(cell) for cell in place.subgridspec(1, len(drawings))]
    for panel, draw in zip(panels, drawings, strict=True):
        panel.spines[["top", "right"]].set_visible(False)
        draw(panel, answers)
    if ax is None:
        figure.suptitle(display.plain(title))
    return figure


def _estimates(ax: "Axes", answers: Answers) -> None:
    """Each point estimate at its quantile of the posterior, on a probit scale."""
    names = list(answers.estimates)
    place = special.ndtri(
        np.clip([each.quantile for each in answers.estimates.values()], 1e-3, 1 - 1e-3)
    )
    shown = np.sort(np.argsort(-np.abs(place))[:MOST_ESTIMATES])
    ax.axvspan(*special.ndtri(TAILS), label="95% interval", **SHADE)
    ax.axvspan(
        *special.ndtri([0.25, 0.75]), label="50% interval", color="0.78", linewidth=0, zorder=0
    )
    ax.plot(place[shown], np.arange(len(shown)), "o", color=display.colour(0), label="fit")
    ax.set_yticks(np.arange(len(shown)), [display.plain(names[index]) for index in shown])
    ticks = [0.001, 0.025, 0.25, 0.75, 0.975, 0.999]
    ax.set_xticks(special.ndtri(ticks), [f"{100 * tick:g}" for tick in ticks])
    ax.set(xlim=(-3.3, 3.3), ylim=(max(len(shown), 1) - 0.5, -0.5))
    ax.set(title="Point estimates", xlabel="Percentile of the posterior")
    _legend(ax)


def _confidence(ax: "Axes", answers: Answers) -> None:
    claimed = np.linspace(0, 1, 201)
    limit = np.maximum(1 - np.maximum(RISK_RATIO * (1 - claimed), NOTABLE_RISK), 0)
    ax.fill_between(claimed, 0, limit, label="fit overconfident", **SHADE)
    ax.axline((0, 0), (1, 1), color="0.5", linewidth=0.8)
    lowest = 0.5
    for index, (name, family) in enumerate(answers.probabilities.items()):
        _scatter(ax, family.confidence, name, index)
        lowest = min(lowest, float(family.confidence.min()))
    limits = lowest - 0.03, 1.03
    ax.set(
        xlim=limits,
        ylim=limits,
        title="Probability of the fit's answer",
        xlabel="Fit",
        ylabel="MCMC",
    )
    _legend(ax)


def _spreads(ax: "Axes", answers: Answers) -> None:
    everything = np.concatenate([family.sds for family in answers.predictions.values()], axis=1)
    limits = np.array([0.0, 1.08 * everything.max()])
    ax.fill_between(limits, limits / NARROW_SD, 2 * limits[1], label="fit overconfident", **SHADE)
    ax.plot(limits, limits, color="0.5", linewidth=0.8)
    for index, (name, family) in enumerate(answers.predictions.items()):
        _scatter(ax, family.sds, name, index)
    ax.set(xlim=limits, ylim=limits, title="Standard deviation", xlabel="Fit", ylabel="MCMC")
    _legend(ax)


def _scatter(ax: "Axes", pairs: np.ndarray, name: str, index: int) -> None:
    style: dict[str, Any] = {"color": display.colour(index), "marker": display.marker(index)}
    ax.plot(*pairs, linestyle="", markersize=4, alpha=0.6, label=display.plain(name), **style)


def _legend(ax: "Axes") -> None:
    """Below the panel, where it hides no point."""
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), frameon=False)
