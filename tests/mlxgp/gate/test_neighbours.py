"""`near` with several inputs."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

from mlxgp_pymc.data.table import Table
from mlxgp_pymc.mlxgp.gate.gate import Gate
from mlxgp_pymc.mlxgp.gate.neighbours import Neighbourhood
from tests.mlxgp.gate.problems import weights_at

RULE = "0.7 near(s, t) ^ expert(e, s) => expert(e, t)"


def links(points, series=None):
    series = np.zeros(len(points), int) if series is None else series
    pairs = Neighbourhood(np.array(points, float), series).pairs
    assert len(pairs) == len({frozenset(pair) for pair in pairs.tolist()})
    return {tuple(sorted(pair)) for pair in pairs.tolist()}


@pytest.mark.parametrize("shape", [(6, 6), (60, 3), (4, 3, 5)])
def test_a_grid_links_the_cells_that_share_an_edge(shape):
    cells = np.array(list(product(*map(range, shape))))
    steps = np.abs(cells[:, None] - cells).sum(axis=2)
    expected = set(map(tuple, np.argwhere(np.triu(steps == 1)).tolist()))
    assert links(cells * [0.1, 1e4, 3][: len(shape)] + 1e5) == expected


def test_scattered_points_give_gabriels_graph():
    points = np.random.default_rng(0).random((11, 2)) * [1, 1000]
    scaled = points / points.std(axis=0)
    expected = {
        (a, b)
        for a, b in combinations(range(11), 2)
        if all((scaled[a] - c) @ (scaled[b] - c) > 0 for c in np.delete(scaled, [a, b], axis=0))
    }
    assert links(points) == expected


def test_series_are_not_linked_and_repeats_are():
    points = [[0, 0], [0, 0], [1, 0], [0, 0], [1, 0]]
    assert links(points, np.array([0, 0, 0, 1, 1])) == {(0, 1), (0, 2), (1, 2), (3, 4)}


def test_row_order_and_index_do_not_matter():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.integers(5, size=(40, 2)), columns=["a", "b"]).assign(y=rng.random(40))
    order = rng.permutation(40)
    first = Gate.of(Table(data), ["a", "b"], "y", ["A", "B"])
    second = Gate.of(Table(data.iloc[order].set_axis(["same"] * 40)), ["a", "b"], "y", ["A", "B"])
    np.testing.assert_array_equal(first.sites.of_row[order], second.sites.of_row)
    np.testing.assert_array_equal(first.neighbourhood.pairs, second.neighbourhood.pairs)
    np.testing.assert_array_equal(first.sites.locate(Table(data)), first.sites.of_row)


def test_a_row_is_written_as_its_label():
    data = pd.DataFrame({"a": [3, 1, 2], "b": [0, 5, 1], "y": 0.0}, index=["P", "Q", "R"])
    gate = Gate.of(Table(data), ["a", "b"], "y", ["A", "B"], rules="", evidence="expert(B, P)")
    assert weights_at(gate, Table(data), gate.engine.solve())[:, 1].tolist() == [1, 0.5, 0.5]


def test_new_places_equal_grounding_afresh():
    rng = np.random.default_rng(2)
    grid = pd.DataFrame(list(product(range(4), range(3))), columns=["a", "b"]).assign(y=0.0)
    data, new = grid.drop([0, 4, 5, 7]), grid.loc[[0, 4, 5, 7]]
    gate = Gate.of(Table(data), ["a", "b"], "y", ["A", "B"], rules=RULE)
    log_likelihood = rng.normal(size=(len(data), 2))
    for row, weights in enumerate(weights_at(gate, Table(new), gate.solve(log_likelihood))):
        larger = Gate.of(
            Table(pd.concat([data, new.iloc[[row]]])), ["a", "b"], "y", ["A", "B"], rules=RULE
        )
        moved = np.zeros((len(data) + 1, 2))
        moved[larger.sites.of_row[:-1]] = log_likelihood[gate.sites.of_row]
        expected = larger.solve(moved).marginals.reshape(-1, 2)[larger.sites.of_row[-1]]
        np.testing.assert_allclose(weights, expected, atol=1e-9)
