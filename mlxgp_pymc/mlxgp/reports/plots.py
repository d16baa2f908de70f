"""Pictures of an MLxGP result: the fit, the gate, and a map of regimes."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mlxgp_pymc import display
from mlxgp_pymc.arrays import Ints
from mlxgp_pymc.data import tables
from mlxgp_pymc.wording import suggestion

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mlxgp_pymc.mlxgp.result import GateName, MLxGPResult

CURVE_POINTS = 400
MARKERS = "os^DvP*X"


def plot_fit(result: "MLxGPResult", ax: "Axes | None", group: object) -> "Axes":
    """The prediction with its band over one input, or a map over the first two."""
    model, rows = result.model, rows_of(result, group)
    if len(model.x) > 1:
        ax = display.axes(ax, (6.5, 5.0))
        _scatter_by_expert(
            result, ax, rows, _input(result, 1, rows), _marker_area(len(rows), 60_000)
        )
        return _finish(result, ax, model.x[1], group)
    ax, along = display.axes(ax), _along(result, rows)
    prediction, x = result.predict(along), plottable(along[model.x[0]])
    ax.fill_between(
        x, prediction["lower"], prediction["upper"], color="0.88", lw=0, label="95% band"
    )
    ax.plot(x, prediction["mean"], color="0.2", lw=1.2, label="mean", zorder=3)
    _scatter_by_expert(result, ax, rows, model.observations.y[rows], _marker_area(len(rows), 4_000))
    return _finish(result, ax, model.y, group)


def plot_gate(
    result: "MLxGPResult", ax: "Axes | None", group: object, gate: "GateName | None"
) -> "Axes":
    """Each expert's weight along the one input."""
    model = result.model
    if len(model.x) > 1:
        raise ValueError("plot_gate draws along one input. With several, plot() maps the experts.")
    ax, along = display.axes(ax, (8.0, 2.5)), _along(result, rows_of(result, group))
    weights, x = (
        result.predict(along, gate=gate)["weight"].to_numpy(),
        plottable(along[model.x[0]]),
    )
    for k, name in enumerate(model.experts):
        ax.plot(x, weights[:, k], color=display.colour(k), label=display.plain(name))
        ax.fill_between(x, weights[:, k], color=display.colour(k), alpha=0.12, lw=0)
    ax.set_ylim(-0.03, 1.03)
    return _finish(result, ax, "weight", group)


def rows_of(result: "MLxGPResult", group: object) -> Ints:
    """The positions of one series' rows: those of `group`, or of the first."""
    model = result.model
    if group is None:
        return np.flatnonzero(model.observations.group == 0)
    if model.group is None:
        raise ValueError("This model has no groups, so leave out group=.")
    code = model.gate.sites.group_codes(pd.DataFrame({model.group: [group]}))[0]
    if code < 0:
        hint = suggestion(group, model.data[model.group].unique())
        raise ValueError(f"Column {model.group!r} has no value {group!r}.{hint}")
    return np.flatnonzero(model.observations.group == code)


def _along(result: "MLxGPResult", rows: Ints) -> pd.DataFrame:
    """Rows to draw a curve through: the data's own, with a grid between them if they are few."""
    model = result.model
    x, known = model.x[0], model.data.iloc[rows[np.argsort(model.observations.x[rows, 0])]]
    if model.site is not None or len(rows) > CURVE_POINTS or known[x].dtype.kind != "f":
        return known
    values = np.union1d(known[x], np.linspace(known[x].min(), known[x].max(), CURVE_POINTS))
    series = {} if model.group is None else {model.group: known[model.group].iloc[0]}
    return pd.DataFrame({x: values, **series})


def _scatter_by_expert(result: "MLxGPResult", ax: "Axes", rows: Ints, y: Any, area: float) -> None:
    """A colour and marker for each row's likeliest expert, paler where that is in doubt."""
    probabilities, x = result.assignments.to_numpy()[rows], _input(result, 0, rows)
    for k, name in enumerate(result.model.experts):
        own = probabilities.argmax(axis=1) == k
        style: dict[str, Any] = {
            "color": display.colour(k),
            "marker": MARKERS[k % len(MARKERS)],
            "lw": 0,
        }
        ax.scatter(x[:0], y[:0], 30, label=display.plain(name), **style)
        if own.any():
            alpha = np.clip(probabilities[own, k], 0.4, 1) ** 1.5
            ax.scatter(x[own], y[own], area, alpha=alpha, rasterized=len(rows) > 5000, **style)


def _marker_area(n_rows: int, ink: float) -> float:
    return float(np.clip(ink / n_rows, 2, 22))


def _input(result: "MLxGPResult", index: int, rows: Ints) -> Any:
    return plottable(result.model.data[result.model.x[index]].iloc[rows])


def plottable(values: pd.Series) -> Any:
    """Dates as the clock showed them, and anything else as numbers."""
    if tables.kind_of(values).startswith("dates"):
        cells = tables.tidy(values)
        # Dates in several time zones have no one clock.
        dates = cells if cells.dtype.kind == "M" else pd.to_datetime(cells, utc=True)
        return dates.dt.tz_localize(None).to_numpy("datetime64[us]")
    return tables.coordinates(values)


def _finish(result: "MLxGPResult", ax: "Axes", y_label: str, group: object) -> "Axes":
    model = result.model
    ax.set(xlabel=display.plain(model.x[0]), ylabel=display.plain(y_label))
    if model.group is not None:
        shown = model.data[model.group].iloc[rows_of(result, group)[0]]
        ax.set_title(display.plain(f"{model.group}: {shown}"), loc="left")
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
