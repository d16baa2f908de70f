"""The compiled walks against dense algebra and SciPy, with each pair's own link taken out."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph

from mlxgp_pymc.mrgp.matrices import quadratic_forms, weighted_gram
from mlxgp_pymc.mrgp.terms import paths


def every_pair(*sizes):
    return np.random.default_rng(0).permutation(np.indices(sizes).reshape(2, -1).T)


def random_matrix(seed, *shape):
    rng = np.random.default_rng(seed)
    return rng.random(shape) * (rng.random(shape) < 0.3)


def test_cells_and_walks_of_two_steps_are_those_of_dense_matrices():
    first, last, rows = random_matrix(0, 7, 9), random_matrix(1, 5, 9), every_pair(9, 7)
    expected = np.pad(first @ last.T, (0, 2))[tuple(rows.T)]
    found = paths.walks((sparse.csr_array(first), sparse.csr_array(last)), rows)
    np.testing.assert_allclose(found, expected)
    np.testing.assert_allclose(paths.cells_at(sparse.csr_array(first @ last.T), rows), expected)


def test_walks_of_three_steps_leave_out_the_pairs_own_link():
    links, rows, expected = random_matrix(0, 8, 6), every_pair(8, 6), []
    for i, j in rows:
        others = links.copy()
        others[i, j] = 0
        expected.append((others @ others.T @ others)[i, j])
    chain = tuple(map(sparse.csr_array, (links, links.T, links.T)))
    np.testing.assert_allclose(paths.walks(chain, rows), expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_distances_leave_out_the_pairs_own_link(seed):
    upper = np.triu(np.random.default_rng(seed).random((20, 20)) < 0.11, 1)
    rows, expected = np.argwhere(~np.eye(20, dtype=bool)), []
    for i, j in rows:
        others = 1.0 * (upper | upper.T)
        others[i, j] = others[j, i] = 0
        expected.append(csgraph.shortest_path(others, unweighted=True, indices=i)[j])
    graph = sparse.csr_array(1.0 * (upper | upper.T))
    np.testing.assert_array_equal(paths.distances(graph, rows, 100), expected)
    limited = paths.distances(graph, rows, 6)
    assert np.isnan(limited).any()
    assert (np.isnan(limited) | (limited == expected)).all()


def test_sparse_products_are_the_dense_ones():
    matrix, weights, root = random_matrix(0, 12, 5), np.arange(12.0), random_matrix(1, 5, 5)
    stored, middle = sparse.csr_array(matrix), root @ root.T
    np.testing.assert_allclose(weighted_gram(stored, weights), matrix.T * weights @ matrix)
    np.testing.assert_allclose(quadratic_forms(stored, middle), np.diag(matrix @ middle @ matrix.T))
