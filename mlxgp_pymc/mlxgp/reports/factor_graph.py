"""Pictures of the logic: beliefs along the sites, and a small ground network."""

from collections import defaultdict
from textwrap import shorten
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import shortest_path

from mlxgp_pymc import display
from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.logic import Beliefs
from mlxgp_pymc.mlxgp.reports.plots import plottable, rows_of
from mlxgp_pymc.wording import label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mlxgp_pymc.mlxgp.gate.gate import Gate
    from mlxgp_pymc.mlxgp.result import MLxGPResult

MOST_BANDS = 40
MOST_NODES = 150
MOST_TICKS = 12
RULES_IN_KEY = 12
LAYOUT_STEPS = 300


def plot_beliefs(
    result: "MLxGPResult", beliefs: Beliefs, predicate: str, ax: "Axes | None", group: object
) -> "Axes":
    """One band for each atom of a predicate, shaded by its probability at each site."""
    from matplotlib.dates import ConciseDateFormatter

    model = result.model
    sites, layout = model.gate.sites, model.gate.grounding.numbering.predicate(predicate)
    if len(layout.site_positions) != 1 or not sites.ordered:
        raise ValueError(
            f"plot_beliefs needs ordered sites, and a predicate with one site argument. "
            f"query({predicate!r}) gives the beliefs as a table."
        )
    own = np.flatnonzero(sites.group == model.observations.group[rows_of(result, group)[0]])
    values, atoms = sites.table.iloc[own, -1], beliefs.query(predicate)
    if model.group is not None:
        atoms = atoms[atoms[model.group] == sites.table.iloc[own[0], 0]]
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
    x = plottable(values) if is_measure else np.arange(len(own), dtype=float)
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


def _edges_around(x: Floats) -> Floats:
    """Halfway between successive sites, which may be dates."""
    if len(x) == 1:
        return x[0] + np.array([-0.5, 0.5])
    halves = np.diff(x) / 2
    return np.concatenate([[x[0] - halves[0]], x[:-1] + halves, [x[-1] + halves[-1]]])


def plot_network(gate: "Gate", ax: "Axes | None", sites: int) -> "Axes":
    """The factor graph of the groundings within the first `sites` sites."""
    if sites < 1:
        raise ValueError(f"sites must be at least 1, not {sites!r}.")
    factors = _factors_within(gate, sites)
    experts = range(min(sites, gate.sites.count))
    variables = sorted({*experts, *(variable for scope in factors for variable in scope)})
    count = len(variables) + len(factors)
    if count > MOST_NODES:
        raise ValueError(f"The picture would have {count:,} nodes; at most {MOST_NODES} fit.")
    links = [
        (variables.index(variable), len(variables) + index)
        for index, scope in enumerate(factors)
        for variable in scope
    ]
    points = _layout(count, np.array(links, dtype=int).reshape(-1, 2))

    ax = display.axes(ax, (10.0, 2.5 + min(0.1 * count, 6.0)))
    for link in links:
        ax.plot(*points[list(link)].T, color="0.7", lw=0.8, zorder=1)
    for (x, y), variable in zip(points, variables, strict=False):
        colour = display.colour(int(variable < gate.sites.count))
        box = {"boxstyle": "round,pad=0.3", "facecolor": "white", "edgecolor": colour}
        name = display.plain(gate.variable_names[variable])
        ax.text(x, y, name, ha="center", va="center", size=8, bbox=box)
    for (x, y), rules in zip(points[len(variables) :], factors.values(), strict=True):
        hard = np.isinf(gate.network.weights[sorted(rules)]).any()
        box = {
            "boxstyle": "square,pad=0.2",
            "facecolor": "0.15" if hard else "0.85",
            "edgecolor": "none",
        }
        numbers = ",".join(_number(gate, rule) for rule in sorted(rules))
        ink = "white" if hard else "black"
        ax.text(x, y, numbers, ha="center", va="center", size=7, color=ink, bbox=box)
    ax.update_datalim(points)
    ax.margins(0.1)
    ax.set(xticks=[], yticks=[], frame_on=False)
    ax.set_xlabel(_key(gate, set().union(*factors.values())), loc="left", ma="left", size=8)
    return ax


def _factors_within(gate: "Gate", sites: int) -> dict[tuple[int, ...], set[int]]:
    """The rules on each set of variables, of which none belongs to a later site."""
    numbering, network = gate.grounding.numbering, gate.network
    shown = np.ones(len(network.cardinalities), dtype=bool)
    for predicate in numbering.predicates.values():
        keys = numbering.keys(predicate)
        arguments = predicate.arguments(keys, np.zeros_like(keys))
        for at in predicate.site_positions:
            shown[numbering.variables(predicate, keys[arguments[at] >= sites])] = False
    factors = defaultdict(set)
    for index, block in enumerate(network.factors):
        within = shown[block.variables].all(axis=1)
        within &= (gate.grounding.sites_of(index) < sites).all(axis=1)
        for scope in block.variables[within].tolist():
            factors[tuple(sorted(scope))].add(block.rule)
    return factors


def _number(gate: "Gate", rule: int) -> str:
    """A rule's number, or "=" for the definition of an auxiliary variable."""
    return str(rule + 1) if rule < len(gate.grounding.rules) else "="


def _key(gate: "Gate", rules: set[int]) -> str:
    grounding, lines = gate.grounding, []
    for rule in sorted(rules & set(range(len(grounding.rules))))[:RULES_IN_KEY]:
        weight = gate.network.weights[rule]
        strength = "hard" if weight == np.inf else f"weight {weight:.3g}"
        lines.append(f"{rule + 1}:  {shorten(grounding.formula(rule), 120)}   ({strength})")
    return display.plain("\n".join(lines))


def _layout(count: int, links: Ints) -> Floats:
    """(nodes, 2) points whose distances follow those in the graph, by stress majorisation."""
    adjacency = np.zeros((count, count))
    adjacency[tuple(links.T)] = 1
    hops = shortest_path(adjacency, directed=False)
    hops[hops == np.inf] = hops[hops < np.inf].max() / 2 + 1
    weights = np.divide(1, hops**2, out=np.zeros_like(hops), where=hops > 0)
    solve = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights)
    points = np.random.default_rng(0).normal(size=(count, 4))
    for step in range(LAYOUT_STEPS):
        if step in (LAYOUT_STEPS // 2, LAYOUT_STEPS - 1):
            # Knots come undone in four dimensions. Then keep the two along which it is longest.
            points = points @ np.linalg.svd(points)[2][:2].T
        distances = np.linalg.norm(points[:, None] - points, axis=2)
        pull = weights * hops / np.maximum(distances, 1e-9)
        points = solve @ (np.diag(pull.sum(axis=1)) - pull) @ points
    return points
