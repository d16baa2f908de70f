"""`near(s, t)`: the natural neighbours among the sites of a series.

Two places are neighbours when no other place lies within the ball that has them at its poles
(Gabriel and Sokal 1969), and one is among the other's nearest few. This is symmetric and needs no
radius. On a line it links consecutive places, and on a grid those that share an edge.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from mlxgp_pymc.arrays import Bools, Floats, Ints
from mlxgp_pymc.logic.grounding import Join, distinct_rows, row_keys
from mlxgp_pymc.ragged import runs

PLACES_AT_ONCE = 8192


class GabrielSettings(NamedTuple):
    """What decides whether two places are linked.

    Attributes
    ----------
    units : (inputs,)
        The length by which each input is divided.
    nearest, candidates
        How many may be linked to a place; and how many are looked at, to see those that tie.
    """

    units: Floats
    nearest: int = 10
    candidates: int = 16
    tolerance: float = 1e-6


class Neighbourhood:
    """Links between sites, given their `points` (sites, inputs) and `series` (sites,).

    Sites that share a place form a chain, and are paired off with those of a neighbouring place.
    `links`, of shape (links, 2), joins places by their sorted order; by default it is worked out.
    """

    def __init__(
        self,
        points: Floats,
        series: Ints,
        settings: GabrielSettings | None = None,
        links: Ints | None = None,
    ) -> None:
        self.origin, self.settings = points.min(axis=0), settings or GabrielSettings(_units(points))
        scaled = (points - self.origin) / self.settings.units
        columns = [series, *(np.unique_inverse(column)[1] for column in scaled.T)]
        keys = row_keys(columns, len(series))
        self.members = np.argsort(keys, kind="stable")
        _, self.firsts, self.counts = np.unique(
            keys[self.members], return_index=True, return_counts=True
        )
        self.places = scaled[self.members[self.firsts]]
        self.place_series = series[self.members[self.firsts]]
        self.links = self._find_links() if links is None else links

    def to_state(self) -> dict[str, Any]:
        return {"settings": self.settings._asdict(), "links": self.links}

    @classmethod
    def from_state(cls, points: Floats, series: Ints, state: Mapping[str, Any]) -> "Neighbourhood":
        return cls(points, series, GabrielSettings(**state["settings"]), state["links"])

    @cached_property
    def pairs(self) -> Ints:
        """(links, 2) each pair of neighbouring sites once."""
        _, between = self._between_sites(self.links)
        follows = np.delete(np.arange(len(self.members)), self.firsts)
        within = np.column_stack([self.members[follows - 1], self.members[follows]])
        return np.concatenate([between, within])

    def changes(self, points: Floats, series: Ints) -> tuple[Ints, Ints]:
        """What adding each point alone does: rows of (case, site) that it is linked to, and rows
        of (case, site, site) whose link it cuts by standing between them."""
        scaled = (points - self.origin) / self.settings.units
        case, place = self._neighbours_of(scaled, series)
        at, sites = runs(self.firsts[place], self.counts[place])
        linked = np.column_stack([case[at], self.members[sites]])

        links = self.links
        ends = [Join([(place, end)], len(place), len(links)).rows() for end in links.T]
        cases = np.concatenate([case[left] for left, _ in ends])
        tested = np.concatenate([right for _, right in ends])
        first, second = (self.places[links[tested, end]] - scaled[cases] for end in (0, 1))
        squares = (first**2).sum(axis=1), (second**2).sum(axis=1)
        cut = _is_between((first * second).sum(axis=1), *squares, self.settings.tolerance)
        cuts = np.unique(np.column_stack([cases[cut], tested[cut]]), axis=0)
        link, between = self._between_sites(links[cuts[:, 1]])
        return linked, np.column_stack([cuts[link, 0], between])

    def _find_links(self) -> Ints:
        """(links, 2) neighbouring places."""
        if self.places.shape[1] == 1:
            left = np.flatnonzero(np.diff(self.place_series) == 0)
            return np.column_stack([left, left + 1])
        found = np.column_stack(self._neighbours_of(self.places, self.place_series))
        found = np.sort(found[found[:, 0] != found[:, 1]], axis=1)
        return found[distinct_rows(list(found.T), len(found))[0]]

    def _between_sites(self, links: Ints) -> tuple[Ints, Ints]:
        """The pairs of sites that links between places stand for, each with its link."""
        counts = self.counts[links]
        link, rank = runs(np.zeros(len(links), int), counts.max(axis=1, initial=0))
        return link, self.members[self.firsts[links[link]] + rank[:, None] % counts[link]]

    def _neighbours_of(self, points: Floats, series: Ints) -> tuple[Ints, Ints]:
        """Pairs of a point and a place of its series that is a neighbour, or is the same place."""
        nothing = np.zeros(0, np.int64)
        found = [(nothing, nothing)]
        for each in np.intersect1d(series, self.place_series):
            low, high = np.searchsorted(self.place_series, [each, each + 1])
            asking, places = np.flatnonzero(series == each), self.places[low:high]
            if points.shape[1] == 1:
                row, place = _on_a_line(places[:, 0], points[asking, 0])
                found.append((asking[row], low + place))
                continue
            tree = KDTree(places)
            for batch in np.array_split(asking, 1 + len(asking) // PLACES_AT_ONCE):
                row, place = _in_space(tree, points[batch], self.settings)
                found.append((batch[row], low + place))
        rows, neighbours = zip(*found, strict=True)
        return np.concatenate(rows), np.concatenate(neighbours)


def _units(points: Floats) -> Floats:
    """A length for each input: the step if the points fill a grid, or else their spread."""
    levels = [np.unique(column) for column in points.T]
    if np.prod([float(len(values)) for values in levels]) <= 2 * len(points):
        return np.array([np.median(np.diff(values)) if len(values) > 1 else 1 for values in levels])
    return np.array([column.std() or 1 for column in np.sort(points, axis=0).T])


def _on_a_line(places: Floats, points: Floats) -> tuple[Ints, Ints]:
    low = np.maximum(np.searchsorted(places, points, "left") - 1, 0)
    high = np.minimum(np.searchsorted(places, points, "right") + 1, len(places))
    return runs(low, high - low)


def _in_space(tree: KDTree, points: Floats, settings: GabrielSettings) -> tuple[Ints, Ints]:
    count = min(settings.candidates, tree.n)
    distances, candidates = tree.query(points, k=list(range(1, count + 1)))
    last = np.minimum(settings.nearest - (distances[:, 0] > 0), count - 1)
    close = distances <= distances[np.arange(len(points)), last, None] * (1 + settings.tolerance)
    # With the point at the origin, place b lies between it and place a if b.(b - a) <= 0.
    offsets, squares = tree.data[candidates] - points[:, None], distances**2
    products = offsets @ offsets.swapaxes(1, 2)
    to_origin = np.broadcast_to(squares[:, None, :], products.shape)
    to_other = squares[:, :, None] + to_origin - 2 * products
    between = _is_between(to_origin - products, to_origin, to_other, settings.tolerance)
    between &= ~np.eye(count, dtype=bool)
    rows, ranks = np.nonzero(close & ~between.any(axis=2))
    return rows, candidates[rows, ranks]


def _is_between(
    product: Floats, first_square: Floats, second_square: Floats, tolerance: float
) -> Bools:
    """Whether the offsets from a place to two others are at a right angle or more."""
    lengths = np.sqrt(np.maximum(first_square * second_square, 0))
    return (lengths > 0) & (product <= tolerance * lengths)
