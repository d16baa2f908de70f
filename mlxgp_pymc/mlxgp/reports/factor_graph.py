"""A drawing of the ground network as a factor graph."""

from collections import defaultdict
from textwrap import shorten
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse.csgraph import shortest_path

from mlxgp_pymc import display
from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.mlxgp.gate.gate import Gate

if TYPE_CHECKING:
    from matplotlib.axes import Axes


MOST_NODES = 150
RULES_IN_KEY = 12
LAYOUT_STEPS = 300


def plot_network(gate: Gate, ax: "Axes | None", sites: int) -> "Axes":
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


def _factors_within(gate: Gate, sites: int) -> dict[tuple[int, ...], set[int]]:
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


def _number(gate: Gate, rule: int) -> str:
    """A rule's number, or "=" for the definition of an auxiliary variable."""
    return str(rule + 1) if rule < len(gate.grounding.rules) else "="


def _key(gate: Gate, rules: set[int]) -> str:
    grounding, lines = gate.grounding, []
    for rule in sorted(rules & set(range(len(grounding.rules))))[:RULES_IN_KEY]:
        weight = gate.network.weights[rule]
        strength = "hard" if weight == np.inf else f"weight {weight:.3g}"
        lines.append(f"{rule + 1}:  {shorten(grounding.formula(rule), 120)}   ({strength})")
    return display.plain("\n".join(lines))


def _layout(count: int, links: Ints) -> Floats:
    """(nodes, 2) points whose distances follow those in the graph.

    By stress majorisation (Gansner, Koren and North, 2004).
    """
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
