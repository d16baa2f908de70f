"""The state of a gate from format 1's arguments, with the first release's defaults spelt out."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from mlxgp_pymc.arrays import Floats
from mlxgp_pymc.data.table import Table
from mlxgp_pymc.logic.grounding import Scale
from mlxgp_pymc.logic.language.databases import read_database
from mlxgp_pymc.logic.network import Network
from mlxgp_pymc.mlxgp.gate.sites import Sites


def migrate(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The state for `Gate.from_state`. The saved rules spell out the default one already.

    Format 1 names the atoms of its draws, but not their states nor what defines the auxiliary
    variables. Tests hold those, and the order of the sites, to what the first release gave.
    """
    x, y, site, group = (arguments[name] for name in ("x", "y", "site", "group"))
    table = Table(arguments["data"])
    if site is not None:
        sites = Sites.by_value(table, x, site, Scale.of(table[site]), group)
    elif len(x) == 1:
        sites = Sites.by_value(table, x, x[0], Scale.of_quantities(table[x[0]]), group)
    else:
        sites = Sites.by_row(table, x, [y], group)
    closed = set(arguments["closed"])
    if arguments["rules"].startswith("#dialect alchemy"):
        closed |= {facts.predicate for facts in read_database(arguments["evidence"]).facts}
    settings = {"units": _units(sites.points), "nearest": 10, "candidates": 16, "tolerance": 1e-6}
    return {
        "sites": sites.to_state(),
        "neighbourhood": {"settings": settings, "links": None},
        "rules": _rules(arguments["rules"]),
        "evidence": arguments["evidence"],
        "settings": {
            "y": [y],
            "experts": list(arguments["experts"]),
            "closed": sorted(closed),
            "min_durations": {},
            "distance_counts": False,
            "notices_mixtures": False,
            "first_categories": None,
            "method": "propagation",
            "budget": _budget,
        },
    }


def _rules(text: str) -> str:
    """Rules that mean what these did. They are fully bracketed, and split into clauses already."""
    if "/" in text or "%" in text:  # the alchemy dialect divided as the default one does
        text = text.removeprefix("#dialect alchemy\n")
    return re.sub(r"^#dialect pracmln\b", "#dialect pracmln-standard", text)


def _units(points: Floats) -> Floats:
    """Each input's step if the points fill a grid, or else its spread."""
    levels = [np.unique(column) for column in points.T]
    if np.prod([float(len(values)) for values in levels]) <= 2 * len(points):
        return np.array([np.median(np.diff(values)) if len(values) > 1 else 1 for values in levels])
    return np.array([column.std() or 1 for column in np.sort(points, axis=0).T])


def _budget(network: Network) -> int:
    """The table entries within which inference was exact."""
    budget = 2**19 + 2**11 * len(network.cardinalities)
    has_strong_rule = any(abs(network.weights[block.rule]) >= 5 for block in network.factors)
    return min(budget * (4 if has_strong_rule else 1), 2**26)
