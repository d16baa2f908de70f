"""Regression in linear time with any kernel and several inputs.

The known points are cut into compact tiles. The likelihood conditions each tile on the nearest
points of earlier tiles (a block form of Vecchia, 1988), and a prediction uses the points around
its nearest tile.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from mlxgp_pymc.arrays import Floats, Ints
from mlxgp_pymc.gp.parameters import Values
from mlxgp_pymc.gp.solvers.dense import Dense
from mlxgp_pymc.ragged import split_by

TILE_POINTS, NEAR_TILES = 96, 8


class Vecchia(Dense):
    """Dense algebra on overlapping neighbourhoods."""

    name = "neighbours"
    _links: list[tuple[Ints, int]] | None = None

    @property
    def _tile_points(self) -> int:
        # Neighbourhoods must be larger to surround a tile in more dimensions.
        return TILE_POINTS * (1 if self.points.x.shape[1] <= 2 else 3)

    def _chain(self, values: Values) -> list[tuple[Ints, int]]:
        # Kept from the first call, so that an optimiser sees one smooth function.
        if self._links is None:
            self._links = [
                link
                for members, _ in super()._chain(values)
                for link in self._link(values, members)
            ]
        return self._links

    def _link(self, values: Values, members: Ints) -> Iterator[tuple[Ints, int]]:
        x = self.known.x[members] / self.kernel.lengthscales(values, self.points.x)
        tiles = _tiles(x, np.arange(len(members)), self._tile_points)
        lows, highs = (
            np.array([end(x[tile], axis=0) for tile in tiles]) for end in (np.min, np.max)
        )
        for at, (tile, low, high) in enumerate(zip(tiles, lows, highs, strict=True)):
            near = _by_gap(lows[:at], highs[:at], low, high)[:NEAR_TILES]
            around = np.concatenate([tile[:0], *(tiles[other] for other in near)])
            earlier = around[_by_gap(x[around], x[around], low, high)[: self._tile_points]]
            yield members[np.concatenate([earlier, tile])], len(tile)

    def _contexts(
        self, values: Values, x: Floats, group: Ints, *, generous: bool = False
    ) -> Iterator[tuple[Ints, Ints]]:
        # Predictions are made once and can afford more; EM scores every site again and again.
        tile_points = self._tile_points * (2 if generous else 1)
        units, size = self.kernel.lengthscales(values, self.points.x), 3 * tile_points
        for members, asked in super()._contexts(values, x, group):
            if len(members) <= 2 * size:
                yield members, asked
                continue
            tree = KDTree(self.known.x[members] / units)
            tiles = _tiles(tree.data, np.arange(len(members)), tile_points)
            tile_of = np.empty(len(members), int)
            tile_of[np.concatenate(tiles)] = np.repeat(np.arange(len(tiles)), list(map(len, tiles)))
            nearest_tile = tile_of[tree.query(x[asked] / units)[1]]
            for rows in split_by(nearest_tile):
                tile = tiles[nearest_tile[rows[0]]]
                yield members[np.union1d(tile, _nearest(tree, tile, size))], asked[rows]


def _tiles(x: Floats, members: Ints, size: int) -> list[Ints]:
    """Cut `members` along the widest input, again and again, into nearly equal tiles."""
    n_tiles = -(-len(members) // size)
    if n_tiles <= 1:
        return [members]
    widest = np.ptp(x[members], axis=0).argmax()
    ordered = members[np.argsort(x[members, widest], kind="stable")]
    cut = len(members) * (n_tiles // 2) // n_tiles
    return _tiles(x, ordered[:cut], size) + _tiles(x, ordered[cut:], size)


def _nearest(tree: KDTree, tile: Ints, count: int) -> Ints:
    """The points nearest to a tile's bounding box, nearest first."""
    low, high = tree.data[tile].min(axis=0), tree.data[tile].max(axis=0)
    candidates = np.atleast_1d(tree.query((low + high) / 2, min(2 * count, tree.n))[1])
    inputs = tree.data[candidates]
    return candidates[_by_gap(inputs, inputs, low, high)[:count]]


def _by_gap(lows: Floats, highs: Floats, low: Floats, high: Floats) -> Ints:
    """Boxes, (boxes, inputs), in the order of their distance from one other."""
    gaps = np.maximum(np.maximum(lows - high, low - highs), 0)
    return np.argsort(np.linalg.norm(gaps, axis=1), kind="stable")
