"""Plots along the inputs: the fit, the gate, a map of the experts, and beliefs."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mlxgp_pymc import display
from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.data.column import Column
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.logic import Beliefs
from mlxgp_pymc.mlxgp.posterior import GateName, MixturePosterior
from mlxgp_pymc.mlxgp.predictive import expert_weights, summarise
from mlxgp_pymc.mlxgp.problem import Problem
from mlxgp_pymc.wording import label, suggestion

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CURVE_POINTS = 400
DRAWN_WEIGHT = 0.1  # below which an expert's curve is left out
MOST_BANDS = 40
MOST_TICKS = 12


def plot_fit(posterior: MixturePosterior, ax: Any, group: object, output: str | None) -> Any:
    """A panel for each output along one input, or a map over the first two."""
    problem, roles = posterior.problem, posterior.problem.roles
    rows, shown = _rows_of(problem, group), roles.outputs if output is None else [output]
    if shown[0] not in roles.outputs:
        hint = suggestion(output, roles.outputs)
        raise ValueError(f"{output!r} is not among the outputs {roles.outputs}.{hint}")
    if len(roles.x) > 1:
        ax = display.axes(ax, (6.5, 5.0))
        _scatter_by_expert(posterior, ax, rows, _plottable(problem.table[roles.x[1]]), 60_000)
        return _finish(problem, ax, roles.x[1], rows)
    panels, along = _panels(ax, len(shown)), _along(problem, rows)
    predicted, x = summarise(posterior, along), _plottable(along[roles.x[0]])
    for panel, name in zip(panels, shown, strict=True):
        o = roles.outputs.index(name)
        band = predicted.lower[:, o], predicted.upper[:, o]
        panel.fill_between(x, *band, color="0.88", lw=0, label="95% band")
        panel.plot(x, predicted.mean[:, o], color="0.2", lw=0.8, label="mean", zorder=3)
        curves = np.where(predicted.weight > DRAWN_WEIGHT, predicted.expert_mean[..., o], np.nan)
        for k, curve in enumerate(curves.T):
            panel.plot(x, curve, color=display.colour(k), lw=1.8, zorder=4)
        _scatter_by_expert(posterior, panel, rows, problem.outputs[name].y, 4_000)
        _finish(problem, panel, name, rows)
    for upper, lower in pairwise(panels):
        upper.set_xlabel("")
        lower.set_title("", loc="left")
        lower.get_legend().remove()
    return panels if len(panels) > 1 else panels[0]


def plot_gate(
    posterior: MixturePosterior, ax: "Axes | None", group: object, gate: GateName | None
) -> "Axes":
    """Each expert's weight along the one input."""
    problem = posterior.problem
    if len(problem.roles.x) > 1:
        raise ValueError("plot_gate draws along one input. With several, plot() maps the experts.")
    rows = _rows_of(problem, group)
    ax, along = display.axes(ax, (8.0, 2.5)), _along(problem, rows)
    weights = expert_weights(posterior, along, gate)
    x = _plottable(along[problem.roles.x[0]])
    for k, name in enumerate(problem.names):
        ax.plot(x, weights[:, k], color=display.colour(k), label=display.plain(name))
        ax.fill_between(x, weights[:, k], color=display.colour(k), alpha=0.12, lw=0)
    ax.set_ylim(-0.03, 1.03)
    return _finish(problem, ax, "weight", rows)


def plot_beliefs(
    problem: Problem, beliefs: Beliefs, predicate: str, ax: "Axes | None", group: object
) -> "Axes":
    """One band for each atom of a predicate, shaded by its probability at each site."""
    from matplotlib.dates import ConciseDateFormatter

    sites, layout = problem.gate.sites, problem.gate.grounding.numbering.predicate(predicate)
    if len(layout.site_positions) != 1 or not sites.ordered:
        raise ValueError(
            f"plot_beliefs needs ordered sites, and a predicate with one site argument. "
            f"query({predicate!r}) gives the beliefs as a table."
        )
    own = np.flatnonzero(sites.group == problem.observations.group[_rows_of(problem, group)[0]])
    values, atoms = sites.table.iloc[own, -1], beliefs.query(predicate)
    if problem.roles.group is not None:
        atoms = atoms[atoms[problem.roles.group] == sites.table.iloc[own[0], 0]]
    arguments = [
        ["t" if at in layout.site_positions else label(cell) for cell in atoms.iloc[:, at]]
        for at in range(len(layout.domains))
    ]
    bands, names = pd.factorize(pd.Series(map(", ".join, zip(*arguments, strict=True))))
    if len(names) > MOST_BANDS:
        raise ValueError(f"{predicate} has {len(names):,} atoms a site; at most {MOST_BANDS} fit.")
    grid = np.full((len(names), len(own)), np.nan)
    columns = pd.Index(values).get_indexer(pd.Index(atoms.iloc[:, layout.site_positions[0]]))
    grid[bands, columns] = atoms["probability"]

    ax = display.axes(ax, (8.0, 1.2 + 0.35 * len(names)))
    is_measure = values.dtype.kind in "iufMm" and len(own) > 1
    x = _plottable(Column(values)) if is_measure else np.arange(len(own), dtype=float)
    edges = _edges_around(x), np.arange(len(names) + 1) - 0.5
    mesh = ax.pcolormesh(*edges, grid, cmap="Blues", vmin=0, vmax=1, rasterized=True)
    for between in edges[1][1:-1]:
        ax.axhline(between, color="white", lw=3)
    if x.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    if not is_measure:
        step = -(-len(own) // MOST_TICKS)
        ax.set_xticks(x[::step], [display.plain(label(value)) for value in values[::step]])
    ax.set_yticks(range(len(names)), [display.plain(f"{predicate}({name})") for name in names])
    series = sites.domain.series_named(sites.group[own[0]])
    ax.set(xlabel=display.plain(f"{sites.domain.name}{series}"), ylim=(len(names) - 0.5, -0.5))
    ax.figure.colorbar(mesh, ax=ax, label="probability", ticks=[0, 0.5, 1], aspect=8, pad=0.02)
    return ax


def _panels(ax: Any, count: int) -> np.ndarray:
    """The caller's axes, or new ones above one another."""
    if ax is None and count > 1:
        import matplotlib.pyplot as plt

        size = 8.0, 1.0 + 1.8 * count
        ax = plt.subplots(count, sharex=True, figsize=size, layout="constrained")[1]
        for panel in ax:
            panel.spines[["top", "right"]].set_visible(False)
    if len(panels := np.ravel(np.array(display.axes(ax), object))) != count:
        raise ValueError(f"Pass axes for each of the {count} outputs, or name one with output=.")
    return panels


def _edges_around(x: Floats) -> Floats:
    """Halfway between successive sites, which may be dates."""
    if len(x) == 1:
        return x[0] + np.array([-0.5, 0.5])
    halves = np.diff(x) / 2
    return np.concatenate([[x[0] - halves[0]], x[:-1] + halves, [x[-1] + halves[-1]]])


def _rows_of(problem: Problem, group: object) -> Ints:
    """The positions of one series' rows: those of `group`, or of the first."""
    column = problem.roles.group
    if group is None:
        return np.flatnonzero(problem.observations.group == 0)
    if column is None:
        raise ValueError("This model has no groups, so leave out group=.")
    code = problem.gate.sites.group_codes(Table(pd.DataFrame({column: [group]})))[0]
    if code < 0:
        hint = suggestion(group, problem.table[column].given.unique())
        raise ValueError(f"Column {column!r} has no value {group!r}.{hint}")
    return np.flatnonzero(problem.observations.group == code)


def _along(problem: Problem, rows: Ints) -> Table:
    """Rows to draw a curve through: the data's own, with a grid between them if they are few."""
    roles = problem.roles
    known = problem.table.take(rows[problem.observations.x[rows, 0].argsort()])
    x = known[roles.x[0]].given
    needs_columns = roles.site is not None or {*roles.linear} - {*roles.x}
    if needs_columns or len(rows) > CURVE_POINTS or x.dtype.kind != "f":
        return known
    values = np.union1d(x, np.linspace(x.min(), x.max(), CURVE_POINTS))
    series = {} if roles.group is None else {roles.group: known[roles.group].given.iloc[0]}
    return Table(pd.DataFrame({roles.x[0]: values, **series}))


def _scatter_by_expert(
    posterior: MixturePosterior, ax: "Axes", rows: Ints, heights: Floats, ink: float
) -> None:
    """Mark each of `rows` by its likeliest expert, paler if in doubt. The marks share `ink`."""
    problem, area = posterior.problem, np.clip(ink / len(rows), 2, 22)
    probabilities = posterior.site_probabilities[problem.observations.site[rows]]
    x, y = _plottable(problem.table[problem.roles.x[0]])[rows], heights[rows]
    for k, name in enumerate(problem.names):
        own, marker = probabilities.argmax(axis=1) == k, display.marker(k)
        style: dict[str, Any] = {"color": display.colour(k), "marker": marker, "lw": 0}
        ax.scatter(x[:0], y[:0], 30, label=display.plain(name), **style)
        if own.any():
            alpha = np.clip(probabilities[own, k], 0.4, 1) ** 1.5
            ax.scatter(x[own], y[own], area, alpha=alpha, rasterized=len(rows) > 5000, **style)


def _plottable(column: Column) -> np.ndarray:
    """Dates as the clock showed them, and anything else as numbers."""
    if not column.kind.startswith("dates"):
        return column.coordinates
    if column.cells.dtype.kind == "M":
        return column.cells.dt.tz_localize(None).to_numpy("datetime64[us]")
    # Dates in several time zones have no one clock, so they are shown in UTC.
    return (1e6 * column.coordinates).round().astype("datetime64[us]")


def _finish(problem: Problem, ax: "Axes", y_label: str, rows: Ints) -> "Axes":
    roles = problem.roles
    ax.set(xlabel=display.plain(roles.x[0]), ylabel=display.plain(y_label))
    if roles.group is not None:
        shown = problem.table[roles.group].given.iloc[rows[0]]
        ax.set_title(display.plain(f"{roles.group}: {shown}"), loc="left")
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
