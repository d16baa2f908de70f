"""The paper's covariances, written out densely from the tables."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import mlxgp_pymc as mx
from mlxgp_pymc.gp import graphs
from mlxgp_pymc.mrgp.ep.exact.prior import AdditivePrior
from mlxgp_pymc.mrgp.matrices import leading_directions
from tests.mrgp.data import BETWEEN, WITHIN, drawn_values, pairs

RNG = np.random.default_rng(0)
AGE, YEAR = RNG.normal(size=9), RNG.normal(size=7)
ENTITIES = {"user": pd.DataFrame({"age": AGE}), "movie": pd.DataFrame({"year": YEAR})}


def gaussian(x, lengthscale):
    standard = x / (2 * x.std())
    return np.exp(-0.5 * (standard[:, None] - standard) ** 2 / lengthscale**2)


def laplacian(adjacency, smoothness=10):
    graph = 1.0 * ((adjacency + adjacency.T) > 0)
    np.fill_diagonal(graph, 0)
    scale = np.maximum(graph.sum(axis=1), 1) ** -0.5
    identity = np.eye(len(graph))
    kernel = np.linalg.inv(identity + smoothness * (identity - scale[:, None] * graph * scale))
    return kernel / np.sqrt(np.outer(kernel.diagonal(), kernel.diagonal()))


def case(between, sizes, directed=None):
    rows = pairs(np.random.default_rng(1), sizes, 14, between).assign(y=np.arange(14) % 2)
    relation = mx.Relation(rows, between, "y", directed=directed)
    model = mx.MRGP(ENTITIES, {"r": relation}, structure="paper")
    values, layout = drawn_values(model), AdditivePrior([model.problem.predictor("r")])
    i, j = model.observations().to_numpy(int)[:, :2].T
    listed = np.zeros(sizes)
    listed[i, j] = 1
    return layout.design @ layout.covariance(values) @ layout.design.T, values, listed, i, j


def test_bipartite_covariance_is_equation_4():
    implied, v, listed, i, j = case(BETWEEN, (9, 7))
    person = v["r_user_profile"] ** 2 * gaussian(AGE, v["r_user_profile_ls"])
    movie = v["r_movie_profile"] ** 2 * gaussian(YEAR, v["r_movie_profile_ls"])
    person_role = v["r_user_r_role"] ** 2 * laplacian(listed @ listed.T)
    movie_role = v["r_movie_r_role"] ** 2 * laplacian(listed.T @ listed)
    expected = (person + person_role)[np.ix_(i, i)] + (movie + movie_role)[np.ix_(j, j)]
    np.testing.assert_allclose(implied, expected, atol=1e-10)


def test_directed_covariance_is_equation_6():
    implied, v, listed, i, j = case(WITHIN, (9, 9), directed=True)
    f, first, second = gaussian(AGE, v["r_a_profile_ls"]), v["r_a_profile"], v["r_b_shared_profile"]
    expected = (
        first**2 * f[np.ix_(i, i)]
        + first * second * (f[np.ix_(i, j)] + f[np.ix_(j, i)])
        + second**2 * f[np.ix_(j, j)]
        + v["r_a_r_a_role"] ** 2 * laplacian(listed @ listed.T)[np.ix_(i, i)]
        + v["r_b_r_b_role"] ** 2 * laplacian(listed.T @ listed)[np.ix_(j, j)]
    )
    np.testing.assert_allclose(implied, expected, atol=1e-10)


def test_undirected_covariance_is_equation_8():
    implied, v, listed, i, j = case(WITHIN, (9, 9), directed=False)
    both = v["r_user_profile"] ** 2 * gaussian(AGE, v["r_user_profile_ls"])
    both += v["r_user_r_role"] ** 2 * laplacian(listed)
    expected = sum(both[np.ix_(left, right)] for left in (i, j) for right in (i, j))
    np.testing.assert_allclose(implied, expected, atol=1e-10)


def test_laplacian_kernel_ignores_directions_and_self_links():
    adjacency = np.array([[1, 1, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]])
    kernel = graphs.laplacian_kernel(sparse.coo_array(adjacency), smoothness=3)
    np.testing.assert_allclose(kernel, laplacian(adjacency, 3), atol=1e-12)
    np.testing.assert_allclose(kernel[3], [0, 0, 0, 1], atol=1e-12)


@pytest.mark.parametrize("adjacency", [np.ones((2, 3)), [[0, -1], [1, 0]], [[0, np.nan], [1, 0]]])
def test_a_bad_adjacency_matrix_is_refused(adjacency):
    with pytest.raises(ValueError, match="adjacency matrix"):
        graphs.laplacian_kernel(adjacency)


def test_diffusion_tends_to_personalised_pagerank():
    rng = np.random.default_rng(0)
    graph, features = graphs.undirected(rng.random((8, 8)) < 0.3), rng.normal(size=(8, 2))
    looped = graph.toarray() + np.eye(8)
    step = looped / np.sqrt(np.outer(looped.sum(axis=1), looped.sum(axis=1)))
    expected = 0.1 * np.linalg.solve(np.eye(8) - 0.9 * step, features)
    np.testing.assert_allclose(graphs.diffuse(graph, features, steps=300), expected, atol=1e-10)


def test_walks_stay_sparse_around_a_hub():
    star = sparse.csr_array(
        (np.ones(4999), (np.zeros(4999, int), np.arange(1, 5000))), (5000, 5000)
    )
    walks = graphs.short_walks(graphs.undirected(star))
    assert walks.nnz < 4 * 5000
    assert (walks.sum(axis=1) > 0).all()


@pytest.mark.parametrize("shape", [(30, 8), (8, 900), (600, 500)])
def test_leading_directions_are_singular_vectors(shape):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(shape[0], 3)) * [9, 6, 3] @ rng.normal(size=(3, shape[1]))
    matrix += 0.1 * rng.normal(size=shape)
    expected = np.linalg.svd(matrix, full_matrices=False)[2][:3]
    np.testing.assert_allclose(
        np.abs(expected @ leading_directions(matrix, 3)), np.eye(3), atol=1e-6
    )
